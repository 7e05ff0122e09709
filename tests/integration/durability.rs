//! The answer comes back once, whatever fails on the way.

use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    commit_counts_are_pinned,
    a_kill_inside_an_unsafe_action_never_runs_it_twice,
    a_kill_inside_a_safe_action_repeats_it_with_the_same_key,
    a_stop_lets_a_call_finish_and_hands_the_turn_over,
    an_unreadable_journal_fails_its_task_and_comes_to_rest,
);

async fn commit_counts_are_pinned(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.refund("needsApproval: true");
    let server = site.serve_with(&[], &[LOG_COMMITS, ("FAILPOINTS", "sweep=return")]).await;
    let cases: [(&str, &str, &[&str]); 5] = [
        ("dispatch", "hello", &["accept", "step"]),
        ("shop", "call charge", &["accept", "step", "step", "step"]),
        ("dispatch", "ask shop hello", &["accept", "step", "claim", "step", "claim", "step"]),
        ("shop", "spawn - hello", &["accept", "step", "claim", "step", "claim", "step"]),
        (
            "dispatch",
            "ask shop call charge",
            &["accept", "step", "claim", "step", "step", "step", "claim", "step"],
        ),
    ];
    for (app, text, expected) in cases {
        let commits = server.commits(async { _ = answer(&server.app(app).ask(text).await) }).await;
        assert_eq!(commits, expected, "{text}");
    }
    let approved = async {
        let task = server.app("shop").ask("call refund").await;
        let mut stream =
            server.app("shop").stream("SubscribeToTask", json!({ "id": task["id"] })).await;
        server.decide(&waits(&task, "approval")[0], "approve").await;
        stream.finish().await;
    };
    assert_eq!(
        server.commits(approved).await,
        ["accept", "step", "resolve", "claim", "step", "step", "step"]
    );
}

async fn killed_inside(engine: Engine, fake: &Fake, action: &str) -> (Site, Server, Value) {
    let site = Site::with_fake(engine, fake).await;
    let server = site.serve().await;
    let id = server.begin(message_in("c", &format!("ask shop call {action}"))).await;
    fake.sees_runs(action, 1).await;
    server.stop(Signal::KILL).await;
    fake.open_gate();
    let server = site.serve().await;
    let task = server.ended(&id).await;
    (site, server, task)
}

async fn a_kill_inside_an_unsafe_action_never_runs_it_twice(engine: Engine) {
    let fake = Fake::start();
    let (site, server, task) = killed_inside(engine, &fake, "slow-charge").await;
    assert_says!(answer(&task), "its outcome is unknown");
    // The fake refuses a history in which the interrupted call has no result.
    assert_eq!(answer(&server.send(message_in("c", "ask shop hi")).await), "[echo: hi]");
    site.assert_settled(4).await;
    assert_eq!(fake.runs("slow-charge"), 1);
}

async fn a_kill_inside_a_safe_action_repeats_it_with_the_same_key(engine: Engine) {
    let fake = Fake::start();
    let (site, _server, task) = killed_inside(engine, &fake, "slow-read").await;
    assert_eq!(answer(&task), "[[done]]");
    site.assert_settled(2).await;
    let keys: Vec<_> = fake
        .record()
        .tool_requests
        .iter()
        .map(|request| request["headers"]["idempotency-key"].clone())
        .collect();
    assert!(keys.len() == 2 && keys[0].is_string() && keys[0] == keys[1], "{keys:?}");
}

async fn a_stop_lets_a_call_finish_and_hands_the_turn_over(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let mut server = site.serve().await;
    let id = server.app("shop").begin(message("call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    signal(&server.process, Signal::TERM);
    server.logs("handing over").await;
    fake.open_gate();
    assert!(server.process.wait().await.unwrap().success());
    assert_eq!(site.count("node").await, 0);
    assert_eq!(site.count("conversation WHERE owner IS NULL AND wake_at IS NOT NULL").await, 1);
    assert_eq!(fake.record().seen.len(), 1);
    assert_eq!(answer(&site.serve().await.app("shop").ended(&id).await), "[done]");
    assert_eq!(fake.runs("slow-charge"), 1);
}

async fn an_unreadable_journal_fails_its_task_and_comes_to_rest(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    answer(&server.send(message_in("c", "hi")).await);
    sqlx::raw_sql("UPDATE journal SET entry = '{'")
        .execute(&mut site.database().await)
        .await
        .unwrap();
    assert_says!(
        server.send(message_in("c", "hi")).await,
        "TASK_STATE_FAILED",
        "interrupted 5 times"
    );
    site.comes_to_rest().await;
}

#[tokio::test]
async fn a_node_that_is_always_full_still_resumes_work() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.app("shop").begin(message("call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;
    server.stop(Signal::KILL).await;
    fake.open_gate();

    // The sweeper is held off until the callers have filled the node.
    site.configure("openai-compatible", "", "limits: { workingTurns: 1 }");
    let server = site.serve_with(&[], &[("FAILPOINTS", "sweep=2*return")]).await;
    let load = stream::repeat(()).for_each_concurrent(8, async |()| drop(server.ask("hi").await));
    let shop = server.app("shop");
    tokio::select! {
        () = load => unreachable!(),
        task = shop.ended(&id) => assert_eq!(answer(&task), "[done]"),
    }
}

#[tokio::test]
async fn a_panic_harms_no_other_conversation_and_its_asker_is_told() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("cursed", "");
    let server = site.serve_with(&[], &[("FAILPOINTS", "reply_to_cursed=panic")]).await;
    let bystander = server.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;

    assert_says!(answer(&server.ask("ask cursed hi").await), "interrupted 5 times");
    assert_eq!(server.log().matches("panicked").count(), 5);
    fake.open_gate();
    assert_eq!(answer(&server.ended(&bystander).await), "[[done]]");
    site.assert_settled(4).await;
}

#[tokio::test]
async fn a_locked_database_is_named_and_loses_nothing() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let (shop, message) = (server.app("shop"), message("call slow-charge"));
    let (waiting, mut lock) = tokio::join!(shop.send(message.clone()), async {
        fake.sees_runs("slow-charge", 1).await;
        let mut lock = site.database().await;
        sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut lock).await.unwrap();
        fake.open_gate();
        lock
    });
    assert_says!(waiting, "database is locked", "is stored and will go on");

    let refused = shop
        .rpc_request("SendMessage", json!({ "message": crate::support::message("hi") }))
        .send()
        .await
        .unwrap();
    assert!(refused.status() == 503 && refused.headers().contains_key("retry-after"));
    assert_says!(refused.text().await.unwrap(), "database is locked");
    assert_eq!(server.get("/healthz").await.0, 200);

    sqlx::raw_sql("ROLLBACK").execute(&mut lock).await.unwrap();
    assert_eq!(answer(&shop.send(message).await), "[done]");
    site.assert_settled(1).await;
}

/// A real file system of 4 MiB, in a mount namespace of the server's own.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs unshare and user namespaces: use tests/run"]
async fn a_full_disk_is_named_and_loses_nothing() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let script = format!(
        "mkdir .small && mount -t tmpfs -o size=4m none .small && exec {PROGRAM} serve --data-dir .small --listen 127.0.0.1:0"
    );
    let server = site
        .start(site.program("unshare", &["--map-root-user", "--mount", "sh", "-c", &script]))
        .await;
    let shop = server.app("shop");
    let id = shop.begin(message("call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;

    let filler = format!("/proc/{}/cwd/.small/filler", server.process.id().unwrap());
    assert_eq!(
        std::fs::write(&filler, vec![1; 8 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );
    fake.open_gate();
    assert_says!(shop.ask("hi").await, "STORE_UNAVAILABLE", "disk is full");
    server.logs("a step is waiting for the database").await;

    std::fs::remove_file(filler).unwrap();
    assert_eq!(answer(&shop.ended(&id).await), "[done]");
    assert_eq!(answer(&shop.ask("hi").await), "echo: hi");
}

#[tokio::test]
async fn work_for_a_removed_app_fails_with_the_cause() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;
    server.stop(Signal::KILL).await;
    std::fs::remove_dir_all(site.path("apps/shop")).unwrap();
    assert_says!(answer(&site.serve().await.ended(&id).await), "There is no app named \"shop\"");
}
