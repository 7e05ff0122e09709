//! However often an event comes, it makes one task.

use std::collections::BTreeSet;

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_hundred_copies_across_processes_and_a_restart_make_one_task,
    a_duplicate_with_another_body_is_flagged_and_not_acted_on,
    an_id_is_remembered_for_dedup_for_and_no_longer,
    a_refused_message_can_be_sent_again,
);

fn event(more: Value) -> Value {
    merged(json!({ "app": "shop", "source": "stripe", "id": "evt_1", "text": "call charge" }), more)
}

async fn a_hundred_copies_across_processes_and_a_restart_make_one_task(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let first = site.serve().await;
    // One process at a time has a data folder, so there the second is the restarted one.
    let second = if engine == Engine::Cluster { Some(site.serve().await) } else { None };
    let hundred = async |servers: [&Server; 2]| {
        join_all((0..100).map(|n| servers[n % 2].admin.call("PublishEvent", event(json!({})))))
            .await
    };

    let mut receipts = hundred([&first, second.as_ref().unwrap_or(&first)]).await;
    first.stop(Signal::KILL).await;
    let restarted = site.serve().await;
    receipts.extend(hundred([&restarted, second.as_ref().unwrap_or(&restarted)]).await);

    assert_eq!(BTreeSet::from_iter(column(&receipts, "/taskId")).len(), 1);
    assert_eq!(receipts.iter().filter(|receipt| receipt["duplicate"] == false).count(), 1);
    let record =
        restarted.admin.call("GetEvent", json!({ "source": "stripe", "id": "evt_1" })).await;
    assert_eq!((&record["duplicateCount"], &record["mismatchCount"]), (&json!(199), &json!(0)));
    site.assert_settled(1).await;
    assert!(fake.runs("charge") <= 1);
}

async fn a_duplicate_with_another_body_is_flagged_and_not_acted_on(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let publisher = server.admin.token("", "hooks@example.com", "MEMBER", &["publish"]).await;
    let publisher = server.admin.with_token(Some(&publisher));
    let data = r#"{"a": 1, "b": {"c": 2, "d": 3}}"#;
    let first = publisher.call("PublishEvent", event(json!({ "dataJson": data }))).await;
    for (copy, mismatch) in [
        (json!({ "dataJson": r#"{"b":{"d":3,"c":2},"a":1}"#, "contextId": "other" }), false),
        (json!({ "dataJson": r#"{"a": 2}"# }), true),
        (json!({ "dataJson": data, "app": "dispatch" }), true),
    ] {
        let receipt = server.admin.call("PublishEvent", event(copy)).await;
        assert_eq!(
            receipt,
            json!({ "taskId": first["taskId"], "duplicate": true, "mismatch": mismatch })
        );
    }
    assert_eq!(
        publisher.call("PublishEvent", event(json!({ "source": "other" }))).await["duplicate"],
        false
    );

    // A message is an event too. Our own envelopes are not copies of anything.
    let (ana, mut sent) = (server.member("ana@example.com"), message("ask shop hi"));
    let task = ana.send(sent.clone()).await;
    sent["parts"][0]["text"] = "another".into();
    assert_eq!(ana.send(sent).await["id"], task["id"]);
    let duplicated = server.admin.list("ListEvents", json!({ "duplicated": true })).await;
    assert_eq!(
        column(&duplicated, "/source"),
        ["dispatchd/a2a/dispatch/ana@example.com", "stripe"]
    );
    let counts =
        duplicated.iter().map(|event| json!([event["duplicateCount"], event["mismatchCount"]]));
    assert_eq!(Value::from_iter(counts), json!([[1, 1], [3, 2]]));
    assert_eq!(server.admin.list("ListEvents", json!({ "source": "other" })).await.len(), 1);
    site.assert_settled(4).await;
    assert_eq!(site.count("event").await, 3);

    for (wrong, cause) in [
        (json!({ "source": duplicated[0]["source"] }), "cannot start with dispatchd/"),
        (json!({ "id": "" }), "an event's id must be"),
        (json!({ "text": " " }), "needs text or data"),
        (json!({ "dataJson": "{" }), "not JSON"),
        (json!({ "dataJson": nested(65).to_string() }), "nested more than 64"),
    ] {
        assert_says!(
            publisher.refusal("PublishEvent", event(wrong)).await,
            "InvalidArgument",
            cause
        );
    }
}

async fn an_id_is_remembered_for_dedup_for_and_no_longer(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server =
        site.configure("openai-compatible", "", "limits: { dedupFor: 300ms }").serve().await;
    let publish =
        async |id: &str| server.admin.call("PublishEvent", event(json!({ "id": id }))).await;
    let (first, _) = (publish("again").await, publish("once").await);
    until("both are forgotten", async || {
        server.admin.list("ListEvents", json!({})).await.is_empty()
    })
    .await;
    let second = publish("again").await;
    assert!(second["duplicate"] == false && second["taskId"] != first["taskId"]);
    site.assert_settled(3).await;

    until("that one is forgotten", async || {
        server.admin.list("ListEvents", json!({})).await.is_empty()
    })
    .await;
    server.stop(Signal::TERM).await;
    let _restarted = site.serve().await;
    until("their rows are deleted", async || site.count("event").await == 0).await;
}

async fn a_refused_message_can_be_sent_again(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server =
        site.configure("openai-compatible", "", "limits: { queuedMessages: 0 }").serve().await;
    let busy = server.app("shop").begin(message_in("c", "call slow-charge")).await;
    let event = event(json!({ "contextId": "c" }));
    let refusal = server.admin.attempt("PublishEvent", event.clone()).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
    assert!(tonic_types::StatusExt::get_details_retry_info(&refusal).is_some());

    fake.open_gate();
    server.app("shop").ended(&busy).await;
    assert_eq!(server.admin.call("PublishEvent", event).await["duplicate"], false);
    fake.sees_runs("charge", 1).await;
}

#[tokio::test]
async fn with_no_server_the_command_does_the_work_itself() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let publish =
        ["events", "publish", "shop", "call charge", "--source", "s", "--id", "1", "--data", "-"];
    assert_says!(site.pipe(&publish, "\u{feff}{}\r\n").await.exits(0).stdout, "made the task");
    assert_eq!(fake.runs("charge"), 1);
    assert_says!(site.pipe(&publish, "[]").await.exits(0).stdout, "a duplicate, though its body");
    assert_eq!(
        site.run(&["events", "show", "s", "1", "--json"]).await.exits(0).json()["mismatchCount"],
        1
    );
    assert_says!(site.run(&["events", "show", "s", "2"]).await.exits(2).stderr, "limits.dedupFor");
    site.assert_settled(1).await;
}
