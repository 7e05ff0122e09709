//! Application state, the feed of changes, and the agent's view of the screen.

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const ANA: &str = "ana@example.com";

async fn put(client: &Client, key: &str, value: Value) -> (u16, Value) {
    fetch(client.request(Method::PUT, &format!("/state/{key}")).body(value.to_string())).await
}

/// Each as its source, its type and its key.
fn gist(events: &[Value]) -> Vec<String> {
    let words = |event: &Value| {
        ["source", "type", "key"].map(|field| event[field].as_str().unwrap_or_default()).join(" ")
    };
    events.iter().map(|event| words(event).trim().to_owned()).collect()
}

async fn polled(client: &Client, since: i64) -> Vec<String> {
    gist(client.get(&format!("/poll?since={since}")).await.1["events"].as_array().unwrap())
}

/// Reads this many events from a new stream, and hangs up. `meanwhile` runs once it is open.
async fn heard(
    client: &Client,
    last: Option<&Value>,
    count: usize,
    meanwhile: impl Future<Output = ()>,
) -> Vec<Value> {
    let request = last.into_iter().fold(client.request(Method::GET, "/events"), |request, last| {
        request.header("last-event-id", last.to_string())
    });
    let (mut response, mut text) = (request.send().await.unwrap(), String::new());
    meanwhile.await;
    loop {
        let whole = text.rsplit_once("\n\n").map_or("", |(whole, _)| whole);
        let events = whole
            .split("\n\n")
            .filter_map(|frame| frame.strip_prefix("id: ")?.split_once("\ndata: "));
        let events =
            Vec::from_iter(events.map(|(_, data)| serde_json::from_str(data).unwrap()).take(count));
        if events.len() == count {
            return events;
        }
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
}

async fn state_is_one_persons_in_one_app(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (ana, value) = (server.member(ANA).app("shop"), json!({ "z": "\u{0}é", "a": [1] }));
    assert_eq!(put(&ana, "draft:1", value.clone()).await, (200, value.clone()));
    assert_eq!(
        ana.get("/_agent-native/application-state/draft:1").await.1.to_string(),
        value.to_string()
    );
    let foreigner = server.with_token(Some(&jwt(json!({ "sub": ANA, "org_id": "acme" }), SECRET)));
    for other in
        [server.member(ANA), server.member("ben@example.com").app("shop"), foreigner.app("shop")]
    {
        assert_eq!(other.get("/state/draft:1").await, (200, Value::Null));
    }
    assert_eq!(fetch(ana.request(Method::DELETE, "/state/draft:1")).await.0, 200);
    assert_eq!(ana.get("/state/draft:1").await.1, Value::Null);
    assert_eq!(polled(&ana, 0).await, ["app-state change draft:1", "app-state delete draft:1"]);

    assert_eq!(put(&ana, "a%20b", json!(1)).await.0, 400);
    assert_eq!(put(&ana, "big", json!("a".repeat(70_000))).await.0, 413);
    join_all(
        (0..200).map(async |n| assert_eq!(put(&ana, &format!("k{n}"), json!(n)).await.0, 200)),
    )
    .await;
    assert_says!(put(&ana, "more", json!(1)).await.1, "200 keys");
    assert_eq!(put(&ana, "k1", json!("again")).await.0, 200);
    server.admin.call("EraseMember", json!({ "subject": ANA })).await;
    assert_eq!((site.count("app_state").await, site.count("feed").await), (0, 0));
}

async fn a_change_reaches_only_those_whom_it_concerns(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    site.app("private", "allow: []")
        .write("apps/private/actions/tidy.yaml", "description: Tidies.\ncommand: [cat]");
    let server = site.action("look", "readOnly: true\ncommand: [cat]").serve().await;
    let [ana, ben, cy] =
        [ANA, "ben@example.com", "cy@example.com"].map(|email| server.member(email));
    assert_eq!(ana.get("/poll").await.1, json!({ "version": 0, "events": [], "more": false }));
    for action in ["look", "charge", "refund"] {
        ana.app("shop").call(action, json!({})).await;
    }
    ana.ask("ask shop call charge {}").await;
    ana.app("shop").ask("call look {}\ncall refund {\"cents\": \"wrong\"}").await;
    server.app("private").call("tidy", json!({})).await;
    put(&ana, "a", json!(1)).await;

    let (charge, approvals) = ("action change charge", "approvals change");
    assert_eq!(polled(&ana, 0).await, [charge, approvals, charge, "app-state change a"]);
    assert_eq!(polled(&ana.app("shop"), 0).await, [charge, charge]);
    assert_eq!(polled(&ben, 0).await, [charge, approvals, charge]);
    assert_eq!(polled(&cy, 0).await, [charge, charge]);
    assert_eq!(
        polled(&server.with_token(Some(&jwt(json!({ "sub": ANA, "org_id": "acme" }), SECRET))), 0)
            .await,
        [""; 0]
    );
    assert_eq!(ana.get("/poll?since=soon").await.0, 400);
    // As after a restore, and after a long absence.
    assert_eq!(polled(&ana, 99).await, ["* reset"]);
    site.execute("UPDATE feed_head SET version = 200000").await.unwrap();
    assert_eq!(polled(&ana, 1).await, ["* reset"]);
}

on_both_engines!(state_is_one_persons_in_one_app, a_change_reaches_only_those_whom_it_concerns);

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_client_that_goes_from_replica_to_replica_misses_nothing() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let servers = [site.serve().await, site.serve().await];
    let nodes = servers.each_ref().map(|server| server.member(ANA).app("shop"));
    let mut events =
        heard(&nodes[0], None, 1, async { drop(nodes[1].ask("call charge {}").await) }).await;
    assert_eq!(
        events,
        [
            json!({ "version": 1, "source": "action", "type": "change", "app": "shop", "key": "charge" })
        ]
    );

    let writing = join_all((0..10).map(async |writer| {
        for n in 0..12 {
            put(&nodes[n % 2], &format!("k{writer}"), json!(n)).await;
        }
    }));
    let reading = async {
        for round in 0..12 {
            let more =
                heard(&nodes[round % 2], events.last().map(|last| &last["version"]), 10, async {})
                    .await;
            events.extend(more);
        }
    };
    tokio::join!(writing, reading);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event["version"].as_i64().unwrap())),
        Vec::from_iter(1..=121)
    );
}

#[tokio::test]
async fn an_open_stream_does_not_hold_up_a_stop() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let stream = server.request(Method::GET, "/events").send().await.unwrap();
    assert!(server.stop(rustix::process::Signal::TERM).await.success());
    assert_says!(stream.text().await.unwrap(), "event: ready");
}

#[tokio::test]
async fn the_agent_sees_the_screen_and_moves_only_to_our_pages() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.write("apps/shop/pages/board.html", "")
        .app("private", "allow: []")
        .write("apps/private/pages/index.html", "");
    let server = site.serve().await;
    let ana = server.member(ANA);
    put(&ana.app("shop"), "navigation", json!({ "order": 7 })).await;
    put(&ana.app("shop"), "filter", json!("late")).await;
    let talk = ana.talk();
    assert_eq!(
        talk.call("view-screen", json!({})).await,
        r#"{"navigation":{"order":7},"state":{"filter":"late"}}"#
    );
    for (given, path) in
        [("board?order=7", "/apps/shop/pages/board?order=7"), ("/approvals", "/approvals")]
    {
        talk.call("navigate", json!({ "path": given })).await;
        assert_eq!(ana.app("shop").get("/state/navigate").await.1, json!({ "path": path }));
    }
    for path in [
        "https://evil.test",
        "//evil.test",
        "/\\evil.test",
        "absent",
        "/apps/private/pages/",
        "/threads/../auth/oidc",
        "/join/a",
    ] {
        assert_says!(
            talk.call("navigate", json!({ "path": path })).await,
            "must be that of a page here"
        );
    }

    ana.ask("hi").await;
    assert!(!fake.last().tools.contains(&"view-screen".to_owned()));
    let window = server.signed_in("", ANA, "MEMBER").await;
    window.chat("dispatch", "call view-screen {}").await;
    assert_eq!(fake.last().results, [r#"{"navigation":{"order":7},"state":{}}"#]);
}
