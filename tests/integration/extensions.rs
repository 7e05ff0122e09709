//! Extensions: who gets which, their data and their limits. `browser` runs one.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha384};

use crate::support::{stub::*, *};

const PAGE: &str = "/apps/shop/extensions/board";

on_both_engines!(its_data_is_each_viewers_own_or_everyones);

async fn ask(window: &Window, fields: &[(&str, &str)]) -> (u16, Value) {
    fetch(
        window
            .form(PAGE, fields)
            .header("accept", "application/json")
            .header("sec-fetch-site", "same-origin")
            .header("x-agent-native-tool-bridge", "1"),
    )
    .await
}

fn writing(content: &str) -> Value {
    json!({ "action": "write", "name": "Board", "content": content })
}

#[tokio::test]
async fn an_agent_makes_one_which_is_private_and_has_versions() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.app("shop", "tools: [extensions]").serve().await;
    let (ana, ben) = (
        server.signed_in("", "ana@example.com", "MEMBER").await,
        server.signed_in("", "ben@example.com", "ADMIN").await,
    );
    let talk = server.member("ana@example.com").talk();
    assert_says!(
        talk.say(&calling("extensions", writing("<p>One, one</p>"))).await,
        format!("Open board: {}{PAGE}", server.url)
    );
    let replacing =
        |find| json!({ "action": "replace", "name": "board", "find": find, "content": "Two" });
    assert_says!(talk.call("extensions", replacing("ne")).await, "2 times");
    assert_says!(talk.call("extensions", replacing("One")).await, "version 2");

    let frame = ana.get(&format!("{PAGE}/frame")).await.is(200);
    assert_says!(frame.text, "<p>Two, one</p>");
    assert!(
        frame
            .header("content-security-policy")
            .starts_with("sandbox allow-scripts allow-forms; default-src 'none';")
    );
    ana.send(
        ana.request(Method::GET, &format!("{PAGE}/frame")).header("sec-fetch-dest", "document"),
    )
    .await
    .is(303);
    ben.get(PAGE).await.is(404);
    assert_says!(
        ana.get("/apps/dispatch/extensions/board").await.is(404).text,
        "tools: [extensions]"
    );
    let elsewhere = calling(
        "resources",
        json!({ "action": "write", "path": "extensions/a.html", "content": "a" }),
    );
    assert_says!(
        server.member("ana@example.com").ask(&elsewhere).await,
        "may not change extensions"
    );

    let for_all = talk
        .say(&calling("extensions", merged(writing("<p>All</p>"), json!({ "scope": "shared" }))))
        .await;
    assert_eq!(waits(&for_all, "approval")[0]["by"], json!(["role:admin"]));
}

async fn its_data_is_each_viewers_own_or_everyones(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.app("shop", "tools: [extensions]").serve().await;
    let (ana, ben) = (
        server.signed_in("", "ana@example.com", "MEMBER").await,
        server.signed_in("", "ben@example.com", "MEMBER").await,
    );
    let own = server.own("ana@example.com").await;
    own.store("PERSONAL", "extensions/board.html", "<p>Board</p>").await;
    own.call(
        "ShareResource",
        json!({ "path": "extensions/board.html", "party": "ben@example.com" }),
    )
    .await;
    assert_eq!(
        [
            &ask(&ana, &[("do", "open")]).await.1["from"],
            &ask(&ben, &[("do", "open")]).await.1["from"]
        ],
        [&Value::Null, &json!("ana@example.com")]
    );

    let set = async |window, scope, id: &str, data: &str| {
        ask(
            window,
            &[("do", "set"), ("scope", scope), ("collection", "notes"), ("id", id), ("data", data)],
        )
        .await
        .0
    };
    let list = async |window| {
        column(
            ask(window, &[("do", "list"), ("scope", "all"), ("collection", "notes")])
                .await
                .1
                .as_array()
                .unwrap(),
            "/data",
        )
    };
    assert_eq!(
        [
            set(&ana, "user", "a", "old").await,
            set(&ana, "user", "a", " hers ").await,
            set(&ben, "org", "a", "ours").await
        ],
        [200; 3]
    );
    assert_eq!(
        (list(&ana).await, list(&ben).await),
        (vec![" hers ".to_owned(), "ours".to_owned()], vec!["ours".to_owned()])
    );
    assert_eq!(
        [
            set(&ana, "user", "", "a").await,
            set(&ana, "all", "a", "a").await,
            set(&ana, "user", "a", "\0").await,
            set(&ana, "user", "a", &"a".repeat(300_000)).await
        ],
        [400, 400, 400, 413]
    );

    site.execute("UPDATE extension_item SET bytes = 16777216 WHERE subject = ''").await.unwrap();
    assert_says!(
        ask(
            &ben,
            &[("do", "set"), ("scope", "org"), ("collection", "more"), ("id", "a"), ("data", "a")]
        )
        .await
        .1,
        "Remove some first"
    );
    server.admin.call("EraseMember", json!({ "subject": "ana@example.com" })).await;
    assert_eq!(site.count("extension_item").await, 0);
}

#[tokio::test]
async fn a_marked_call_cannot_approve_administer_or_reach_what_is_private() {
    let (fake, listed, unlisted) =
        (Fake::start(), Stub::start(|_| ok(json!(1))), Stub::start(|_| ok(json!(2))));
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.allow(&listed.url)
        .app("shop", "tools: [extensions]\ndatabase: read")
        .refund("needsApproval: true");
    let server = site.action("wipe", "toolCallable: false\ncommand: [cat]").serve().await;
    let ana = server.signed_in("", "ana@example.com", "OWNER").await;
    server
        .own("ana@example.com")
        .await
        .store("PERSONAL", "extensions/board.html", "<p>Board</p>")
        .await;
    let post = async |path: &str, body: Value, mark| {
        fetch(
            ana.request(Method::POST, path)
                .header("sec-fetch-site", "same-origin")
                .header(mark, "1")
                .body(body.to_string()),
        )
        .await
    };
    let (marked, plain) = ("x-agent-native-tool-bridge", "x-nothing");
    for (action, mark, status) in [
        ("charge", marked, 200),
        ("wipe", marked, 403),
        ("wipe", plain, 200),
        ("db-schema", marked, 403),
        ("db-schema", plain, 200),
    ] {
        assert_eq!(
            post(&format!("/apps/shop/actions/{action}"), json!({}), mark).await.0,
            status,
            "{action} {mark}"
        );
    }
    let approval = format!(
        "/approvals/{}",
        id(&post("/apps/shop/actions/refund", json!({}), marked).await.1["approval"])
    );
    assert_eq!(post(&approval, json!({ "decision": "approve" }), marked).await.0, 403);
    ana.send(ana.request(Method::GET, "/settings/secrets").header(marked, "1")).await.is(403);
    assert_eq!(post(&approval, json!({ "decision": "approve" }), plain).await.0, 200);

    let get = async |url: &str| {
        ask(&ana, &[("do", "fetch"), ("request", &json!({ "url": url }).to_string())]).await.1
    };
    assert_eq!(get(&listed.url).await["body"], "1");
    assert_says!(get(&unlisted.url).await, "allowPrivate");
    assert!(unlisted.seen(|_| true).is_empty());
}

#[tokio::test]
#[ignore = "needs Alpine's npm package: use tests/run"]
async fn alpine_is_pinned_to_its_package() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.app("shop", "tools: [extensions]").serve().await;
    let ana = server.signed_in("", "ana@example.com", "MEMBER").await;
    server.own("ana@example.com").await.store("PERSONAL", "extensions/board.html", "").await;
    let file =
        std::fs::read(format!("{}/alpinejs/dist/cdn.min.js", setting("DISPATCHD_TEST_NODE_PATH")))
            .unwrap();
    assert_says!(
        ana.get(&format!("{PAGE}/frame")).await.text,
        "alpinejs@3.17.6/dist/cdn.min.js",
        format!("sha384-{}", STANDARD.encode(Sha384::digest(file)))
    );
}
