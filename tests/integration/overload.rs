//! More work than there is room for, and work that brings its node down.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

on_both_engines!(
    past_the_queues_bound_the_answer_is_429,
    a_full_node_serves_people_and_apps_in_turn
);

async fn past_the_queues_bound_the_answer_is_429(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure("openai-compatible", "", "limits: { workingTurns: 3, queuedTurns: 2 }");
    let server = site.serve().await;
    let shop = server.app("shop");
    // An idle node gives one person all its room.
    let taken = Vec::from_iter((0..5).map(|n| message_in(&format!("c{n}"), "call slow-charge")));
    for message in &taken {
        shop.begin(message.clone()).await;
    }
    fake.sees_runs("slow-charge", 3).await;

    let late = message("late");
    let refused = shop.rpc_request("SendMessage", json!({ "message": late })).send().await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()),
        (429, "2")
    );
    assert_says!(refused.text().await.unwrap(), "limits.queuedTurns");
    // Neither a second copy nor a message to a busy conversation makes the queue longer.
    shop.begin(taken[4].clone()).await;
    shop.begin(message_in("c0", "and thanks")).await;
    for (series, value) in
        [("working_turns", 3.0), ("queued_turns", 2.0), ("overload_refusals_total", 1.0)]
    {
        assert_eq!(server.metric(series).await, Some(value), "{series}");
    }
    assert_eq!(fake.runs("slow-charge"), 3);

    fake.open_gate();
    site.assert_settled(6).await;
    assert_eq!(answer(&shop.send(late).await), "echo: late");
}

async fn a_full_node_serves_people_and_apps_in_turn(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure("openai-compatible", "", "limits: { workingTurns: 1 }");
    let server = site.serve().await;
    let (ana, ben) = (server.member("ana@example.com"), server.member("ben@example.com"));
    fake.will([Act::SayHalf("the one that fills it")]);
    for _ in 0..30 {
        ana.app("shop").begin(message("flood")).await;
    }
    for _ in 0..2 {
        ben.app("shop").begin(message("another person")).await;
        ana.begin(message("another app")).await;
    }
    fake.record().latency = Duration::from_millis(100);
    fake.open_gate();
    site.assert_settled(34).await;

    let order = Vec::from_iter(fake.record().seen.iter().map(|seen| seen.asked[0].clone()));
    // In the order of their coming, the four would be last.
    assert!(order[20..].iter().all(|asked| asked == "flood"), "{order:?}");
}

#[tokio::test]
async fn a_task_that_keeps_killing_its_node_is_failed_and_its_neighbour_is_not() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.write(
        "apps/dispatch/actions/crash.yaml",
        "description: Kills its server.\nreadOnly: true\ncommand: [sh, -c, 'kill -9 $PPID']",
    );
    let mut server = site.serve().await;
    fake.will([Act::Follow, Act::HeldCall("crash")]);
    let innocent = server.app("shop").begin(message("call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;
    let guilty = server.begin(message("call crash")).await;
    fake.sees_prompts(2).await;
    server.process.kill().await.unwrap();

    // The neighbour's call ends only once it has a node to itself.
    let is_alone = "conversation WHERE owner = (SELECT owner FROM conversation WHERE app = 'shop' AND takeovers = 4)";
    while site.count("task WHERE state = 'working'").await > 0 {
        let mut process =
            site.program(PROGRAM, &["serve", "--listen", "127.0.0.1:0"]).spawn().unwrap();
        until("the server dies, or all has ended", async || {
            if site.count(is_alone).await == 1 {
                fake.open_gate();
            }
            process.try_wait().unwrap().is_some()
                || site.count("task WHERE state = 'working'").await == 0
        })
        .await;
    }
    let server = site.serve().await;
    assert_says!(said(&server.task(&guilty).await), "interrupted 5 times");
    assert_eq!(answer(&server.app("shop").task(&innocent).await), "[done]");
}

#[tokio::test]
async fn a_low_soft_limit_on_files_does_not_bound_the_turns() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let script = format!("ulimit -S -n 64 && exec {PROGRAM} serve --listen 127.0.0.1:0");
    let shop = site.start(site.program("sh", &["-c", &script])).await;
    for _ in 0..80 {
        shop.app("shop").begin(message("call slow-charge")).await;
    }
    fake.sees_runs("slow-charge", 80).await;
}
