//! What a release has stored opens in this build, and its parked work is finished.
//!
//! `SAVE_FIXTURES=NAME tests/run fixtures::today` writes `tests/fixtures/NAME`. Those that are there are never changed.

use std::{fs, path::Path};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Row;

use crate::support::{
    platform::{Person::*, Platform, Transport},
    *,
};

on_both_engines!(
    each_release_opens_and_its_parked_work_is_finished,
    today_every_table_can_be_filled_and_opened_again
);

const ANA: &str = "ana@example.com";
const EXTENSION: &str = "/apps/shop/extensions/board";

/// The services around an installation. Its files name them only by variables.
async fn surroundings(engine: Engine) -> (Site, Platform, Fake) {
    let (bot, fake, mut site) =
        (Platform::start(Transport::SlackSocket), Fake::start(), Site::on(engine).await);
    let name = site.name.clone();
    bot.settings(&mut site, "");
    site.set("NAME", &name).set("BOT", &bot.url).set("FAKE", &fake.url).set("MODEL_KEY", fake::KEY);
    (site, bot, fake)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn store_in(fixture: &Path, engine: Engine) -> std::path::PathBuf {
    fixture.join(if engine == Engine::Embedded { "sqlite" } else { "postgres" })
}

async fn each_release_opens_and_its_parked_work_is_finished(engine: Engine) {
    let releases = Vec::from_iter(fs::read_dir(repository().join("tests/fixtures")).unwrap());
    assert!(!releases.is_empty());
    for release in releases {
        open(&release.unwrap().path(), engine).await;
    }
}

async fn today_every_table_can_be_filled_and_opened_again(engine: Engine) {
    let scratch = Site::empty();
    let fixture = optional_setting("SAVE_FIXTURES").map_or_else(
        || scratch.path("fixture"),
        |name| repository().join("tests/fixtures").join(name),
    );
    save(&fixture, engine).await;
    open(&fixture, engine).await;
}

async fn open(fixture: &Path, engine: Engine) {
    let ((site, bot, fake), stored) = (surroundings(engine).await, store_in(fixture, engine));
    copy(&fixture.join("workspace"), &site.path(""));
    match engine {
        Engine::Embedded => copy(&stored.join("data"), &site.path(".dispatchd")),
        Engine::Cluster => {
            drop(site.run(&["restore", stored.join("backup").to_str().unwrap()]).await.exits(0))
        }
    }
    let known: Value =
        serde_json::from_slice(&fs::read(stored.join("known.json")).unwrap()).unwrap();

    // An approval waits for a year at most, and a fixture for longer.
    let later = "UPDATE pause SET pause = replace(pause, CAST(expires_at AS TEXT), '99999999999999'), expires_at = 99999999999999 WHERE expires_at IS NOT NULL";
    site.execute(later).await.unwrap();
    let server = site.serve().await;
    bot.aim_at(&server);
    site.run(&["resume", "--grpc-url", &server.admin.url, "--server-token", ADMIN_TOKEN])
        .await
        .exits(0);

    let ana = server.with_token(known["token"].as_str()).app("shop");
    let approval = waits(&ana.task(&known["approval"]).await, "approval").remove(0);
    let (status, decided) =
        server.with_token(known["token"].as_str()).decide(&approval, "approve").await;
    assert_eq!(status, 200, "{decided}");
    assert_eq!((answer(&ana.ended(&known["approval"]).await), fake.runs("refund")), ("[done]", 1));
    assert_eq!(
        answer(&ana.send(message_to(&ana.task(&known["question"]).await, "Blue")).await),
        "[[Blue]]"
    );
    assert_eq!(answer(&ana.ended(&known["working"]).await), "[done]");
    assert_eq!(
        answer(&ana.send(message_in("files", r#"call bash {"command": "cat note"}"#)).await)
            .trim_matches(['[', ']', '\n']),
        "kept"
    );
    assert_eq!(ana.call("notes", json!({})).await.1, json!([{ "text": "kept" }]));
    assert_eq!(
        (ana.call("pay", json!({})).await.0, fake.bearer().as_str()),
        (200, "value-of-the-key")
    );
    assert_eq!(ana.get("/state/colour").await.1, "red");

    let window = server.window();
    window.sign_in(ANA, PASSWORD).await.is(303);
    assert_says!(
        window.post(EXTENSION, &[("do", "list"), ("collection", "notes")]).await.text,
        "kept"
    );
    until("nothing is left to do", async || site.count("task WHERE outcome IS NULL").await == 0)
        .await;
    bot.shows(bot.group(), "[done]").await;
}

fn furnish(site: &Site) {
    let config = "name: ${env.NAME}
models:
  default: { provider: openai-compatible, model: fake, baseUrl: '${env.FAKE}', apiKey: '${env.MODEL_KEY}' }
budgets: { perMonth: { tokens: 100000000 } }
retention: { audit: 99years }
egress: { allowPrivate: ['${env.FAKE}'] }
channels:
  slack: { kind: slack, apiUrl: '${env.BOT}/api', botToken: '${env.SLACK_BOT}', appToken: '${env.SLACK_APP}' }
";
    site.write("dispatchd.yaml", config)
        .app("shop", "tools: [sandbox, extensions]")
        .refund("needsApproval: true");
    site.write("apps/shop/migrations/0001_notes.sql", "CREATE TABLE notes (text TEXT);\n");
    site.action("note", "sql: INSERT INTO notes VALUES ('kept')")
        .action("notes", "readOnly: true\nsql: SELECT text FROM notes\nchatUI: data-table");
    site.action("charge", "http: { method: POST, url: '${env.FAKE}/tool/ok/charge' }");
    site.action("pay", "http: { method: POST, url: '${env.FAKE}/tool/ok/pay', headers: { Authorization: 'Bearer ${keys.PAY}' } }");
    site.action("other", "command: [cat]\nenv: { KEY: '${keys.OTHER}' }")
        .action("long", "readOnly: true\ncommand: [seq, '12000']");
}

async fn save(fixture: &Path, engine: Engine) {
    let ((site, bot, fake), stored) = (surroundings(engine).await, store_in(fixture, engine));
    furnish(&site);
    if engine == Engine::Embedded || optional_setting("SAVE_FIXTURES").is_none() {
        copy(&site.path(""), &fixture.join("workspace"));
    }
    let server = site.serve().await;
    bot.aim_at(&server);
    let token = server.admin.token("", ANA, "MEMBER", &["approve"]).await;
    let ana = server.with_token(Some(&token)).app("shop");
    administer(&server, &bot).await;
    browse(&server).await;

    ana.call("note", json!({})).await;
    fetch(ana.request(Method::PUT, "/state/colour").body(r#""red""#)).await;
    for text in [
        r#"call bash {"command": "echo kept > note"}"#,
        "call notes {}",
        "call long {}",
        r#"call request-secret {"name": "OTHER", "reason": "For a test."}"#,
    ] {
        answer(&ana.send(message_in("files", text)).await);
    }
    let (approval, question) = (
        ana.ask("call refund {}").await,
        ana.ask(r#"spawn - call ask-user {"question": "Which?"}"#).await,
    );
    ana.rpc(
        "CreateTaskPushNotificationConfig",
        json!({ "taskId": approval["id"], "url": format!("{}/tool/ok/push", fake.url) }),
    )
    .await;

    // These two are cut off in their model's call.
    let prompts = fake.record().seen.len();
    fake.will([
        Act::SayHalf("A first half, and a second."),
        Act::SayHalf("A first half, and a second."),
    ]);
    let working = ana.begin(message("call charge {}")).await;
    bot.mention(Ana, "ask shop call charge {}");
    fake.sees_prompts(prompts + 2).await;
    until("the work is shown", async || site.count("draft").await > 0).await;
    server.stop(Signal::KILL).await;

    let paused = site.serve_with(&["--paused"], &[]).await;
    let event = json!({ "source": "billing", "id": "1", "app": "shop", "text": "hi" });
    paused.admin.call("PublishEvent", event).await;
    paused.admin.call("CancelTask", json!({ "id": paused.app("shop").rpc("SendMessage", pushed(&fake)).await["task"]["id"] })).await;
    // Otherwise this comes only once a record has outlived its retention.
    site.execute(
        "INSERT INTO audit_horizon VALUES ('default', '00000000-0000-7000-8000-000000000000')",
    )
    .await
    .unwrap();
    assert_eq!(empty_tables(&site, engine).await, [""; 0]);
    paused.stop(Signal::KILL).await;

    match engine {
        Engine::Embedded => {
            site.run(&["backup", stored.join("data").to_str().unwrap()]).await.exits(0);
            fs::remove_file(stored.join("data/backup.json")).unwrap();
            fs::copy(site.path(".dispatchd/master-key"), stored.join("data/master-key")).unwrap();
        }
        Engine::Cluster => {
            drop(site.run(&["backup", stored.join("backup").to_str().unwrap()]).await.exits(0))
        }
    }
    let known = json!({ "token": token, "approval": approval["id"], "question": question["id"], "working": working });
    fs::write(stored.join("known.json"), format!("{known:#}\n")).unwrap();
}

/// Its end is owed to a webhook, which leaves a parcel.
fn pushed(fake: &Fake) -> Value {
    json!({ "message": message("hi"), "configuration": { "returnImmediately": true, "taskPushNotificationConfig": { "url": format!("{}/tool/ok/push", fake.url) } } })
}

async fn administer(server: &Server, bot: &Platform) {
    let (admin, own) = (&server.admin, server.own(ANA).await);
    admin.token("", "ben@example.com", "MEMBER", &[]).await;
    for (name, request) in [
        ("SetSecret", json!({ "name": "PAY", "value": "value-of-the-key" })),
        ("GrantSecret", json!({ "name": "PAY", "app": "shop" })),
        ("AddGroupMember", json!({ "group": "finance", "subject": ANA })),
        ("InviteMember", json!({ "email": "cai@example.com" })),
        ("CreateLinkCode", json!({ "email": "ben@example.com" })),
        ("SetDestination", json!({ "name": "ops", "address": "slack:C1" })),
    ] {
        admin.call(name, request).await;
    }
    let code = admin.call("CreateLinkCode", json!({ "email": ANA })).await;
    bot.tell(Ana, &format!("/link {}", code["code"].as_str().unwrap()));
    bot.shows(&bot.direct_chat(Ana), ANA).await;

    own.store("PERSONAL", "extensions/board.html", "<p>Board</p>").await;
    own.call(
        "ShareResource",
        json!({ "path": "extensions/board.html", "party": "ben@example.com" }),
    )
    .await;
    own.store("PERSONAL", "jobs/hers.md", "---\napp: shop\nevent: none\n---\nhi").await;
    own.call("RunJob", json!({ "name": "shop/hers" })).await;
    own.runs_closed("shop/hers", 1).await;
}

async fn browse(server: &Server) {
    let window = server.signed_in("", ANA, "MEMBER").await;
    window
        .post(&window.chat("shop", "hi").await, &[("do", "share"), ("party", "ben@example.com")])
        .await
        .is(303);
    window
        .post(EXTENSION, &[("do", "set"), ("collection", "notes"), ("id", "a"), ("data", "kept")])
        .await
        .is(200);
    window.post("/oauth/device", &[("client_id", "dispatchd")]).await.is(200);

    let registration = json!({ "redirect_uris": ["http://localhost/back"] }).to_string();
    let (_, client) =
        fetch(server.request(Method::POST, "/oauth/register").body(registration)).await;
    let page = format!(
        "/oauth/authorize?response_type=code&code_challenge_method=S256&code_challenge={}&client_id={}",
        "a".repeat(43),
        client["client_id"].as_str().unwrap()
    );
    window.post(&page, &[("do", "allow"), ("scope", "mcp:read")]).await.is(303);
}

async fn empty_tables(site: &Site, engine: Engine) -> Vec<String> {
    let list = match engine {
        // Only Postgres has logins and leases.
        Engine::Embedded => {
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('app_login', 'node')"
        }
        Engine::Cluster => {
            "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = current_schema()"
        }
    };
    let (tables, mut empty) =
        (sqlx::query(list).fetch_all(&mut site.database().await).await.unwrap(), Vec::new());
    assert!(tables.len() > 40);
    for table in tables.iter().map(|row| row.get::<String, _>(0)) {
        empty.extend((site.count(&table).await == 0).then_some(table));
    }
    empty
}
