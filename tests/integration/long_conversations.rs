//! Histories, results and lists of tools that are too long for a prompt.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(a_replay_starts_at_the_last_compaction, the_rest_of_a_long_result_can_be_read);

const COMPACTIONS: &str = r#"journal WHERE entry LIKE '{"compacted"%'"#;

/// With `talk`, whose result takes about 300 tokens.
async fn talkative(engine: Engine, fake: &Fake, provider: &str, model: &str) -> (Site, Server) {
    let mut site = Site::with_fake(engine, fake).await;
    site.configure(provider, model, "")
        .action("talk", &format!("command: [echo, {}]", "x".repeat(900)));
    let server = site.serve().await;
    (site, server)
}

async fn take_turns(shop: &Client, turns: std::ops::Range<usize>) {
    for turn in turns {
        let task =
            shop.send(message_in("c", &format!("turn {turn}\ncall talk\ncall charge"))).await;
        assert_says!(answer(&task), "xxx | done]");
    }
}

/// The fake refuses any request that holds a call without its result.
#[tokio::test]
async fn a_small_window_holds_ten_turns_with_two_calls_each() {
    for provider in fake::PROVIDERS {
        let fake = Fake::start();
        let (site, server) =
            talkative(Engine::Embedded, &fake, provider, "contextWindow: 6000").await;
        fake.record().window = Some(6000 * 3);
        take_turns(&server.app("shop"), 0..10).await;

        let asked = fake.last().asked;
        assert_says!(asked[0], "replaced by this summary:]\na summary of");
        assert_says!(asked.last().unwrap(), "turn 9");
        let summaries = Vec::from_iter(
            fake.record()
                .seen
                .iter()
                .filter(|seen| seen.is_summary())
                .map(|seen| seen.asked[0].clone()),
        );
        assert!((1..5).contains(&summaries.len()), "{provider}: {}", summaries.len());
        for turn in 0..10 {
            assert_says!(summaries.concat() + &asked.concat(), format!("turn {turn}\n"));
        }
        assert_eq!(fake.record().overflows, 0, "{provider}");
        assert_eq!(
            site.count(r#"journal WHERE entry LIKE '{"replied"%'"#).await,
            20,
            "the journal is whole"
        );
    }
}

#[tokio::test]
async fn signed_thinking_survives_a_compaction_and_then_new_instructions() {
    let fake = Fake::start();
    let (site, server) =
        talkative(Engine::Embedded, &fake, "anthropic", "contextWindow: 6000").await;
    take_turns(&server.app("shop"), 0..6).await;
    assert_ne!(site.count(COMPACTIONS).await, 0);
    assert_eq!(
        fake.record().rejections,
        [""; 0],
        "thinking from before the summary is not even tried"
    );
    assert_says!(fake.last().body, "\"signature\"");

    site.write("AGENTS.md", "New rules.");
    server.logs("reloaded").await;
    take_turns(&server.app("shop"), 6..12).await;
    assert!(std::mem::take(&mut fake.record().rejections).len() <= 1);
}

#[tokio::test]
async fn an_overflow_is_met_with_a_compaction() {
    let fake = Fake::start();
    let (site, server) = talkative(Engine::Embedded, &fake, "openai-compatible", "").await;
    let shop = server.app("shop");
    take_turns(&shop, 0..12).await;
    assert_eq!(site.count(COMPACTIONS).await, 0);

    let overflows = [
        (400, json!({ "code": "context_length_exceeded" })),
        (400, json!("Please reduce the length of the messages or completion.")),
        (422, json!("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096")),
        (413, json!("Request too large")),
    ];
    for (count, (status, error)) in (1..).zip(overflows) {
        fake.will([Act::Fail(status, vec![], json!({ "error": error }))]);
        take_turns(&shop, 12..13).await;
        assert_eq!(site.count(COMPACTIONS).await, count);
    }
    take_turns(&shop, 13..22).await;

    // Even the request for a summary does not fit at first.
    fake.record().window = Some(8000);
    take_turns(&shop, 22..25).await;
    assert!(fake.record().overflows > 2);

    let too_long = shop.send(message_in("c", &"word ".repeat(3000))).await;
    assert_says!(
        too_long["status"],
        "FAILED",
        "The prompt is too long, even without the earlier messages"
    );
    take_turns(&shop, 25..26).await;
}

#[tokio::test]
async fn a_long_turn_keeps_its_request_and_its_sub_agents_even_with_no_summary() {
    let fake = Fake::start();
    let (site, server) =
        talkative(Engine::Embedded, &fake, "openai-compatible", "contextWindow: 4000").await;
    let shop = server.app("shop");
    let id = shop.begin(message_in("c", "detach - call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;
    fake.sees_prompts(3).await;
    until("the parent is parked", async || {
        site.count("conversation WHERE wake_at IS NULL").await == 1
    })
    .await;

    // Each request for a summary takes one of these, and so gets a call and no text.
    fake.will(vec![Act::call("talk", json!({})); 12]);
    answer(&shop.send(message_in("c", "the long job")).await);
    let asked = fake.last().asked.join("\n\n");
    assert!(asked.ends_with("\n\ndetach - call slow-read\n\nthe long job"), "{asked}");
    let has_excerpts =
        |first: &String| first.contains("summary:]") && first.contains("Person: detach");
    assert!(fake.record().seen.iter().any(|seen| has_excerpts(&seen.asked[0])));
    fake.open_gate();
    assert_says!(answer(&shop.ended(&id).await), "reports:]\n[done]");
}

async fn a_replay_starts_at_the_last_compaction(engine: Engine) {
    let fake = Fake::start();
    let (site, server) = talkative(engine, &fake, "openai-compatible", "contextWindow: 6000").await;
    take_turns(&server.app("shop"), 0..8).await;
    let listed = server.admin.list("ListTasks", json!({})).await;
    let spent: u64 = listed.iter().map(|task| task["usage"]["inputTokens"].as_u64().unwrap()).sum();
    assert_eq!(spent, 1000 * fake.record().seen.len() as u64, "summaries are counted");
    assert_says!(
        server.admin.call("GetTaskTree", json!({ "id": listed[7]["id"] })).await,
        "turn 0",
        "xxx"
    );
    server.stop(Signal::KILL).await;

    site.execute("UPDATE journal SET entry = '{' WHERE position < (SELECT base FROM conversation)")
        .await
        .unwrap();
    assert!(site.count("journal WHERE entry = '{'").await > 20);
    take_turns(&site.serve().await.app("shop"), 8..9).await;
}

async fn the_rest_of_a_long_result_can_be_read(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let whole: String = (0..60_000).map(|n| format!("{n}é😀")).collect();
    site.configure("openai-compatible", "", "limits: { toolResultBytes: 200001 }");
    site.write("apps/shop/long.txt", &whole).action("long", "command: [cat, long.txt]");
    let server = site.serve().await;
    let shop = server.app("shop");

    let (mut read, mut next) = (String::new(), "call long".to_owned());
    let input = loop {
        fake.will([Act::Follow, Act::Say("ok".into())]);
        answer(&shop.send(message_in("c", &next)).await);
        let shown = fake.last().results.remove(0);
        let (text, note) = shown.split_once("\n[Cut: ").unwrap_or((&shown, ""));
        assert!(text.len() <= 200_001);
        read += text;
        match note.split_once("call read-more with ") {
            Some((_, input)) => next = format!("call read-more {}", input.trim_end_matches(']')),
            None => {
                break serde_json::from_str::<Value>(next.trim_start_matches("call read-more "))
                    .unwrap();
            }
        }
    };
    assert!(read == whole, "{} of {} bytes", read.len(), whole.len());

    for (context, more, cause) in [
        ("other", json!({}), "No result named"),
        ("c", json!({ "offset": u64::MAX }), "No result named"),
        ("c", json!({ "offset": whole.len() }), "No result named"),
        ("c", json!({ "offset": -1 }), "`offset` must be"),
    ] {
        let call = format!("call read-more {}", merged(input.clone(), more));
        assert_says!(answer(&shop.send(message_in(context, &call)).await), cause);
    }

    fake.will([Act::Follow, Act::Say(whole.clone())]);
    assert_says!(
        answer(&shop.send(message_in("d", "spawn - go")).await),
        r#"call read-more with {"result":"1:0""#
    );
    let end = format!(r#"call read-more {{"result": "1:0", "offset": {}}}"#, whole.len() - 11);
    assert_eq!(answer(&shop.send(message_in("d", &end)).await), "[59999é😀]");
}

#[tokio::test]
async fn results_are_cut_to_fit_a_small_window() {
    let fake = Fake::start();
    let (site, server) =
        talkative(Engine::Embedded, &fake, "openai-compatible", "contextWindow: 8192").await;
    site.action("count", "command: [seq, 9000]");
    server.logs("reloaded").await;
    fake.record().window = Some(8192 * 3);
    fake.will([Act::Follow, Act::Say("counted".into())]);
    assert_eq!(answer(&server.app("shop").ask(&"call count\n".repeat(5)).await), "counted");
    assert!(
        fake.last().results.iter().all(|result| result.contains("call read-more"))
            && fake.last().results.len() == 5
    );
    assert_eq!(fake.record().overflows, 0);
}

#[tokio::test]
async fn many_tools_are_searched_and_not_listed() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    for n in 0..50 {
        site.action(&format!("filler-{n}"), "command: [cat]");
    }
    site.action("secret-refund", "allow: [group:finance]\ncommand: [cat]");
    let server = site.serve().await;
    let ana = server.member("ana@example.com").app("shop");

    let found = ana.ask(r#"call tool-search {"query": "Does refunds"}"#).await;
    assert_eq!(
        fake.last().tools,
        [
            "tool-search",
            "call-tool",
            "agent-teams",
            "resources",
            "manage-jobs",
            "read-more",
            "ask-user"
        ]
    );
    let found: Value = serde_json::from_str(answer(&found)).unwrap();
    assert_eq!((&found[0][0]["name"], found[0].as_array().unwrap().len()), (&json!("refund"), 8));
    assert_eq!(found[0][0]["inputSchema"]["properties"]["cents"]["type"], "integer");
    let names = ana.ask("call tool-search").await;
    assert!(
        answer(&names).contains("filler-49")
            && !(found.to_string() + answer(&names)).contains("secret-refund")
    );

    for (input, outcome) in [
        (json!({ "name": "charge" }), "[done]"),
        (json!({ "name": "secret-refund", "input": {} }), "may not use the action"),
        (
            json!({ "name": "refund", "input": { "cents": "x" } }),
            "The input of refund is not valid",
        ),
        (
            json!({ "name": "call-tool", "input": { "name": "charge" } }),
            "`name` must be the name of a tool",
        ),
        (json!({}), "`name` must be the name of a tool"),
    ] {
        assert_says!(answer(&ana.ask(&format!("call call-tool {input}")).await), outcome);
    }
    let gated = ana.ask(r#"call call-tool {"name": "refund", "input": {"cents": 1}}"#).await;
    server.decide(&waits(&gated, "approval")[0], "approve").await;
    assert_eq!(answer(&ana.ended(&gated["id"]).await), "[done]");
    assert_eq!(
        server.admin.audit(json!({ "target": "shop/charge" })).await,
        ["ana@example.com [shop] action.call shop/charge OK"]
    );
}

#[tokio::test]
async fn a_compaction_does_not_hand_a_mention_on_again() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "").profile("payer", "");
    fake.record().window = Some(8000);
    fake.will([
        Act::call("charge", json!({})),
        Act::Say("word ".repeat(4000)),
        Act::Follow,
        Act::Say("paid".into()),
    ]);
    assert_eq!(answer(&site.serve().await.app("shop").ask("@payer pay").await), "paid");
    assert_eq!((site.count(COMPACTIONS).await, site.count("task").await), (1, 2));
}

#[tokio::test]
async fn the_history_outlasts_a_message_that_is_too_long_and_a_budget_that_is_too_low() {
    let fake = Fake::start();
    let (mut site, server) =
        talkative(Engine::Embedded, &fake, "openai-compatible", "contextWindow: 8000").await;
    let shop = server.app("shop");
    take_turns(&shop, 0..3).await;
    fake.record().window = Some(8000 * 3);
    assert_says!(
        shop.send(message_in("c", &"word ".repeat(20_000))).await,
        "The prompt is too long"
    );
    assert_eq!(site.count(COMPACTIONS).await, 0);

    site.configure(
        "openai-compatible",
        "contextWindow: 8000",
        "budgets: { perTask: { tokens: 1 } }",
    );
    server.logs("reloaded").await;
    let task = shop.send(message_in("c", &"word ".repeat(1500))).await;
    let needed = said(&task).split_once("needs ").unwrap().1.split_once(' ').unwrap().0;
    server.admin.call("ExtendTask", json!({ "id": task["id"], "tokens": needed })).await;
    shop.paused(&task["id"], 1).await;
    assert!(fake.last().is_summary() && fake.last().body["max_tokens"].as_u64() > Some(300));
}
