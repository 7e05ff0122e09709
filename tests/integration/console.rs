//! The console's pages, as HTTP.

use reqwest::Method;
use serde_json::json;

use crate::support::{
    platform::{Person, Transport},
    *,
};

const ANA: &str = "ana@example.com";
const BEN: &str = "ben@example.com";
const TITLES: &str = r#"class="words"><strong>([^<]*)"#;
const TASK: &str = r#"href="(/tasks/[^"/]+)""#;

async fn a_thread_is_read_by_those_it_is_shared_with_and_by_no_others(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.report().serve().await;
    let (ana, ben, cy) = (
        server.signed_in("", ANA, "MEMBER").await,
        server.signed_in("", BEN, "MEMBER").await,
        server.signed_in("", "cy@example.com", "MEMBER").await,
    );
    let thread = ana.chat("dispatch", "ask shop call report {}").await;
    let page = ana.get(&thread).await;
    let (task, child) = (page.first(TASK), page.first(r#"class="chip agent" href="([^#]+)"#));
    let paths = [
        thread.clone(),
        format!("{thread}/stream"),
        task.clone(),
        child,
        format!("{task}/files/0"),
    ];
    let statuses = async |window: &Window| {
        futures::future::join_all(paths.iter().map(async |path| window.get(path).await.status))
            .await
    };
    assert_eq!(statuses(&ben).await, [404; 5]);

    let typo = ana.post(&thread, &[("do", "share"), ("party", "group:finanse")]).await.is(404);
    assert_says!(typo.text, "There is no group named", "value=\"group:finanse\"");
    ana.post(&thread, &[("do", "share"), ("party", "group:finance")]).await.is(303);
    assert_eq!((statuses(&ben).await, statuses(&cy).await), (vec![200; 5], vec![404; 5]));
    assert_eq!(ben.get("/threads?of=shared").await.all(TITLES), ["ask shop call report {}"]);
    assert_eq!(ben.get("/threads?of=shared&q=absent").await.all(TITLES), [""; 0]);
    ben.post(&thread, &[("do", "share"), ("party", "cy@example.com")]).await.is(403);
    ben.post(&thread, &[("do", "send"), ("text", "hi"), ("message", "1")]).await.is(403);
    ben.post(&task, &[("do", "stop"), ("task", &task["/tasks/".len()..])]).await.is(404);
    let file = ben.get(&paths[4]).await;
    assert_says!(file.header("content-disposition"), "attachment");
    assert_eq!(file.text.len(), 300_000);

    ana.post(&thread, &[("do", "unshare"), ("party", "group:finance")]).await.is(303);
    assert_eq!(statuses(&ben).await, [404; 5]);
    server.signed_in("", "ops@example.com", "ADMIN").await.get(&thread).await.is(200);
    assert_eq!(site.count("audit WHERE operation = 'thread.read'").await, 1);
}

async fn the_inbox_has_each_thread_once_and_pages_through_them(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (window, program) = (server.signed_in("", ANA, "MEMBER").await, server.member(ANA));
    for n in 0..52 {
        program.send(message_in(&format!("c{n}"), &format!("Number {n}"))).await;
    }
    program.send(message_in("c0", "ask shop about the CRÈME brûlée")).await;
    server.member(BEN).ask("Crème for someone else").await;
    for path in ["/threads", "/threads?by=A2A"] {
        let first = window.get(path).await;
        assert_eq!(first.all(TITLES)[..3], ["Number 0", "Number 51", "Number 50"]);
        let older = window.get(&first.first(r#"href="([^"]+)">Older"#).replace("&#38;", "&")).await;
        assert_eq!(older.all(TITLES)[..2], ["Number 2", "Number 1"]);
    }
    assert_eq!(window.get("/threads?q=brûlée+crème").await.all(TITLES), ["Number 0"]);
    assert_says!(window.get("/threads?q=principal").await.text, "Nothing matches");
    window.get("/threads?of=everyone").await.is(403);
}

async fn of_two_edits_of_one_version_one_is_a_conflict(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (ana, ben) =
        (server.signed_in("", ANA, "ADMIN").await, server.signed_in("", BEN, "ADMIN").await);
    for (base, query) in [("0", "new=document"), ("1", "layer=shared&path=context/a.md")] {
        let path = format!("/workspace/edit?{query}");
        let save = async |window: &Window, text: &str| {
            window
                .post(
                    &path,
                    &[
                        ("do", "save"),
                        ("path", "context/a.md"),
                        ("layer", "shared"),
                        ("base", base),
                        ("text", text),
                    ],
                )
                .await
        };
        let mut saved =
            <[_; 2]>::from(tokio::join!(save(&ana, "Words of Ana"), save(&ben, "Words of Ben")));
        saved.sort_by_key(|page| page.status);
        assert_eq!(saved.each_ref().map(|page| page.status), [303, 409]);
        assert_says!(saved[1].text, "Words of Ana", "Words of Ben", "meanwhile");
    }
    assert_eq!(site.count("resource").await, 2);
    let stale = json!({ "path": "context/a.md", "layer": "LAYER_SHARED", "baseVersion": 1 });
    assert_eq!(
        server.admin.attempt("WriteResource", stale).await.unwrap_err().code(),
        tonic::Code::Aborted
    );
}

on_both_engines!(
    a_thread_is_read_by_those_it_is_shared_with_and_by_no_others,
    the_inbox_has_each_thread_once_and_pages_through_them,
    of_two_edits_of_one_version_one_is_a_conflict
);

#[tokio::test]
async fn a_slack_thread_is_in_the_inbox_and_goes_on_only_there() {
    let stage = Stage::start(Transport::SlackSocket).await;
    stage.bot.mention(Person::Ana, "From Slack");
    stage.bot.shows(stage.bot.group(), "From Slack").await;
    let ana = stage.server.signed_in("", ANA, "MEMBER").await;
    ana.chat("dispatch", "From the web").await;
    assert_eq!(ana.get("/threads").await.all(r#"class="tag">([^<]*)"#), ["Web", "Slack"]);
    let thread = ana.get("/threads?by=slack").await.first(r#"href="(/threads/[^"]+)"#);
    assert_says!(ana.get(&thread).await.text, "From Slack", "goes on there");
    ana.post(&thread, &[("do", "send"), ("text", "hi"), ("message", "1")]).await.is(403);
    let context: String =
        sqlx::query_scalar("SELECT context_id FROM conversation ORDER BY id LIMIT 1")
            .fetch_one(&mut stage.site.database().await)
            .await
            .unwrap();
    ana.post("/chat/dispatch", &[("context", &context), ("text", "hi"), ("message", "1")])
        .await
        .is(403);

    let (user, ben) = (
        ana.get("/settings").await.first(r#"name="user" value="([^"]+)"#),
        stage.server.signed_in("", BEN, "MEMBER").await,
    );
    let unlink = [("do", "unlink"), ("channel", "slack"), ("user", &user)];
    ben.post("/settings", &unlink).await.is(403);
    ana.post("/settings", &unlink).await.is(303);
}

#[tokio::test]
async fn a_message_that_is_sent_twice_is_answered_once_and_an_app_can_be_named() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.app("private", "allow: []").profile("clerk", "").serve().await;
    let ana = server.signed_in("", ANA, "MEMBER").await;
    let offered = async |app| ana.get(&format!("/chat/{app}")).await.all(r#"data-text="([^"]+)"#);
    assert_eq!(
        (offered("dispatch").await, offered("shop").await),
        (vec!["@shop".to_owned()], vec!["@clerk".to_owned()])
    );
    let fields = [("context", "c"), ("message", "m"), ("text", "@shop hello")];
    let (first, second) =
        (ana.post("/chat/dispatch", &fields).await, ana.post("/chat/dispatch", &fields).await);
    assert_eq!(first.header("location"), second.header("location"));
    site.assert_settled(2).await;
    assert_eq!(site.count("task WHERE app = 'shop'").await, 1);
    assert_says!(
        ana.post("/chat/dispatch", &[("context", "c"), ("message", "n"), ("text", " ")])
            .await
            .is(400)
            .text,
        "Write a message"
    );
}

#[tokio::test]
async fn text_stays_text_on_every_page_and_in_an_export() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let server = site
        .action("rows", "input: { rows: array }\nchatUI: data-insights\ncommand: [cat]")
        .serve()
        .await;
    let (ana, odd) = (server.signed_in("", ANA, "ADMIN").await, "=1+1 '><marquee>");
    let calls = [
        calling("rows", json!({ "rows": [{ odd: odd, "n": -5 }] })),
        calling(odd.split(' ').next_back().unwrap(), json!({})),
        calling("refund", json!({ "note": odd })),
    ];
    let thread = ana.chat("shop", &calls.join("\n")).await;
    until("the table is there", async || site.count("artifact").await == 1).await;
    ana.post(
        "/workspace/edit",
        &[("do", "save"), ("path", odd), ("base", "0"), ("text", &format!("</textarea>{odd}"))],
    )
    .await
    .is(303);
    let (task, editor) = (
        ana.get(&thread).await.first(TASK),
        ana.get("/workspace").await.first(r#"href="([^"]+marquee[^"]+)"#).replace("&#38;", "&"),
    );
    for path in [
        &thread,
        &task,
        &editor,
        "/",
        "/threads?q=%3Cmarquee%3E",
        "/approvals?show=all",
        "/workspace",
        "/settings/audit",
    ] {
        let page = ana.get(path).await.is(200);
        assert!(
            page.text.contains("marquee") && !page.text.contains("<marquee"),
            "{path}: {}",
            page.text
        );
        assert_says!(
            page.header("content-security-policy"),
            "default-src 'none'",
            "script-src 'self';",
            "img-src 'self';"
        );
    }
    let table = ana.get(&format!("{task}/files/0")).await.text;
    assert_eq!(
        table.trim_start_matches('\u{feff}'),
        format!("\"'{odd}\",\"N\"\r\n\"'{odd}\",\"-5\"\r\n")
    );
    let log = ana.post("/settings/audit?operation=resource.write", &[]).await.is(200).text;
    assert_eq!(log.lines().count(), 2);
    assert_says!(log, format!("\"resource.write\",\"'{odd}\",\"OK\""));
    assert_says!(
        ana.get("/settings/audit?from=soon&who=ana").await.is(400).text,
        "`from`",
        "value=\"ana\""
    );
}

#[tokio::test]
async fn only_an_apps_pages_are_served_and_only_their_own_scripts_run() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.write(
        "apps/shop/pages/Q1 plan.html",
        "\u{feff}<!-- <script> --><SCRIPT type=module>\r\ngo()</SCRIPT>",
    )
    .write("apps/shop/pages/.env", "A=1");
    let server = site
        .write("apps/shop/pages/deep/index.html", "Deep")
        .write("apps/shop/pages/a.css", "a{}")
        .serve()
        .await;
    let ana = server.signed_in("", ANA, "MEMBER").await;
    for (path, source) in [
        ("", "Q1%20plan.html"),
        ("/Q1%20plan?n=1", "Q1%20plan.html?n=1"),
        ("/deep", "deep/index.html"),
    ] {
        assert_eq!(
            ana.get(&format!("/apps/shop/pages{path}"))
                .await
                .first(r#"data-source="/apps/shop/frame/([^"]+)"#),
            source
        );
    }
    let digest = base64::Engine::encode(
        &base64::prelude::BASE64_STANDARD,
        <sha2::Sha256 as sha2::Digest>::digest("\ngo()"),
    );
    assert_says!(
        ana.get("/apps/shop/frame/Q1%20plan.html").await.header("content-security-policy"),
        format!("script-src 'self' 'sha256-{digest}';")
    );
    assert_eq!(
        ana.get("/apps/shop/pages/a.css").await.header("content-type"),
        "text/css; charset=utf-8"
    );
    for path in [
        ".env",
        "..%2FAGENTS.md",
        "%2e%2e%2f%2e%2e%2f%2e%2e%2fdispatchd.yaml",
        "deep/..%2F..%2FAGENTS.md",
    ] {
        ana.get(&format!("/apps/shop/frame/{path}")).await.is(404);
    }
}

#[tokio::test]
async fn a_first_load_is_under_150_kb_even_with_no_compression() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site
        .write("apps/shop/pages/index.html", "<script src=/assets/page.js></script>")
        .serve()
        .await;
    let ana = server.signed_in("", ANA, "MEMBER").await;
    let (mut paths, mut bytes, mut next) =
        (vec!["/apps/shop/pages/".to_owned(), "/apps/shop/frame/index.html".to_owned()], 0, 0);
    while let Some(path) = paths.get(next) {
        let loaded = ana.get(path).await.is(200);
        for name in loaded.all(r"(?:/assets/|from '\./)([a-z]+\.(?:js|css|svg))") {
            let path = format!("/assets/{name}");
            paths.extend((!paths.contains(&path)).then_some(path));
        }
        (bytes, next) = (bytes + loaded.text.len(), next + 1);
    }
    println!("{} files, {bytes} bytes", paths.len());
    assert!(paths.len() > 12 && bytes < 150_000, "{paths:?}: {bytes}");
    let tag = ana.get("/assets/base.css").await.header("etag").to_owned();
    ana.send(ana.request(Method::GET, "/assets/base.css").header("if-none-match", tag))
        .await
        .is(304);
}
