//! What model calls may spend. The fake counts 1,000 tokens in and 100 out for each call.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_tree_that_runs_out_pauses_until_an_admin_extends_it,
    parallel_sub_agents_cannot_overspend_together,
    shared_budgets_count_across_tasks,
    a_call_that_is_cut_off_holds_nothing,
);

/// One call costs $1.10. The fake's cached tokens cost the same as the rest.
const PRICE: &str = "price: { input: 1000, output: 1000 }";

async fn budgeted(engine: Engine, fake: &Fake, model: &str, budgets: &str) -> (Site, Server) {
    let mut site = Site::with_fake(engine, fake).await;
    site.configure("openai-compatible", model, &format!("budgets: {budgets}")).with_short_prompts();
    let server = site.serve().await;
    (site, server)
}

async fn a_tree_that_runs_out_pauses_until_an_admin_extends_it(engine: Engine) {
    let fake = Fake::start();
    let (site, server) = budgeted(engine, &fake, PRICE, "{ perTask: { usd: 2.5 } }").await;
    let task = server.member("ana@example.com").ask("ask shop call charge").await;
    assert_says!(said(&task), "budgets.perTask", "$2.20 of $2.50 spent");
    assert_says!(waits(&task, "budget")[0], r#""budget":"perTask","unit":"usd","limit":2.5"#);
    assert_eq!(fake.record().seen.len(), 2);

    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    let (ana, extend) =
        (server.member("ana@example.com"), |more| merged(json!({ "id": task["id"] }), more));
    let own = server.admin.token("", "ana@example.com", "MEMBER", &["admin", "approve"]).await;
    assert_says!(
        server.admin.with_token(Some(&own)).refusal("ExtendTask", extend(json!({}))).await,
        "FORBIDDEN"
    );
    assert_says!(
        server.admin.refusal("ExtendTask", extend(json!({ "tokens": 9 }))).await,
        "Give the amount in usd"
    );
    assert_says!(
        server.admin.refusal("ExtendTask", extend(json!({ "usd": -1 }))).await,
        "cannot be extended by -1"
    );

    assert_eq!(
        server.admin.call("ExtendTask", extend(json!({ "usd": 1.5 }))).await["state"],
        "WORKING"
    );
    assert_says!(said(&ana.paused(&task["id"], 1).await), "$3.30 of $4.00 spent");
    server.admin.call("ExtendTask", extend(json!({}))).await;
    assert_eq!(answer(&ana.ended(&task["id"]).await), "[[done]]");
    assert_says!(
        server.admin.refusal("ExtendTask", extend(json!({}))).await,
        "NOT_PENDING",
        "not waiting on a budget"
    );
    site.assert_settled(2).await;
    assert_eq!((fake.runs("charge"), site.count("reservation").await), (1, 0));
    assert_eq!(answer(&ana.ask("a task of its own").await), "echo: a task of its own");
}

async fn parallel_sub_agents_cannot_overspend_together(engine: Engine) {
    let fake = Fake::start();
    let (site, server) =
        budgeted(engine, &fake, "maxOutputTokens: 1000", "{ perTask: { tokens: 4500 } }").await;
    let id = server.begin(message(&"spawn - hi\n".repeat(8))).await;
    let task = server.paused(&id, 5).await;
    site.comes_to_rest().await;
    assert_eq!(fake.record().seen.len(), 4);
    assert_eq!(
        said(&task).matches("4400 tokens of 4500 tokens spent").count(),
        1,
        "said once for the tree"
    );

    server.admin.call("ExtendTask", json!({ "id": id, "tokens": 100_000 })).await;
    assert_eq!(server.ended(&id).await["metadata"]["usage"]["inputTokens"], 10_000);
    site.assert_settled(9).await;
    assert_eq!(site.count("ledger WHERE spent = 11000 AND extension = 100000").await, 1);
}

async fn shared_budgets_count_across_tasks(engine: Engine) {
    for (key, others_go_on, other_apps_go_on) in
        [("perUserDay", true, false), ("perAppDay", false, true), ("perMonth", false, false)]
    {
        let fake = Fake::start();
        let (site, server) =
            budgeted(engine, &fake, "", &format!("{{ {key}: {{ tokens: 2300 }} }}")).await;
        let (ana, ben) = (server.member("ana@example.com"), server.member("ben@example.com"));
        for _ in 0..2 {
            answer(&ana.ask("hi").await);
        }
        let held = ana.ask("hi").await;
        assert_eq!(waits(&held, "budget")[0]["budget"], key);
        assert_says!(waits(&held, "budget")[0]["expiresAt"], "T00:00:00.000Z");
        assert_eq!(state(&ben.ask("hi").await) == "COMPLETED", others_go_on, "{key}");
        assert_eq!(
            state(&ana.app("shop").ask("hi").await) == "COMPLETED",
            other_apps_go_on,
            "{key}"
        );

        // The period ends.
        site.execute("UPDATE ledger SET name = 'past ' || name").await.unwrap();
        site.execute(&format!("UPDATE pause SET expires_at = 1 WHERE root_id = '{}'", id(&held)))
            .await
            .unwrap();
        assert_eq!(answer(&ana.ended(&held["id"]).await), "echo: hi");
    }
}

async fn a_call_that_is_cut_off_holds_nothing(engine: Engine) {
    let fake = Fake::start();
    let (site, server) = budgeted(engine, &fake, "", "{ perMonth: { tokens: 9000 } }").await;
    fake.will([Act::SayHalf("never finished")]);
    let id = server.begin(message("hi")).await;
    fake.sees_prompts(1).await;
    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    assert_eq!(answer(&server.ended(&id).await), "echo: hi");
    assert_eq!(
        site.count("ledger WHERE spent > 1200 AND spent < 2200").await,
        1,
        "the lost call has paid for its prompt"
    );

    fake.will([Act::SayHalf("never finished")]);
    let id = server.begin(message("hi")).await;
    fake.sees_prompts(3).await;
    server.rpc("CancelTask", json!({ "id": id })).await;
    assert_eq!(answer(&server.ask("hi").await), "echo: hi");
    site.assert_settled(3).await;
    server.stop(Signal::KILL).await;
    let _server = site.serve().await;
    until("what was abandoned is deleted", async || site.count("reservation").await == 0).await;
}

#[tokio::test]
async fn the_output_limit_is_lowered_to_what_is_left() {
    for (provider, model, place) in [
        ("anthropic", "", "/max_tokens"),
        ("openai", "", "/max_output_tokens"),
        ("gemini", "", "/generationConfig/maxOutputTokens"),
        ("ollama", "", "/max_tokens"),
        ("openai-compatible", "options: { max_tokens: 99999 }", "/max_tokens"),
    ] {
        let fake = Fake::start();
        let mut site = Site::with_fake(Engine::Embedded, &fake).await;
        site.configure(provider, model, "budgets: { perTask: { tokens: 3000 } }");
        assert_eq!(site.run(&["invoke", "shop", "call charge"]).await.exits(0).stdout, "[done]\n");
        let limits = Vec::from_iter(
            fake.record()
                .seen
                .iter()
                .map(|seen| seen.body.pointer(place).and_then(Value::as_u64).unwrap()),
        );
        assert!(
            (1500..3000).contains(&limits[0]) && (16..900).contains(&limits[1]),
            "{provider}: {limits:?}"
        );
    }
}

#[tokio::test]
async fn a_call_that_the_budget_cuts_short_does_not_run() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "budgets: { perTask: { tokens: 2000 } }");
    let call = json!({ "index": 0, "id": "c", "function": { "name": "charge", "arguments": "{" } });
    fake.will([Act::Raw(vec![
        json!({ "choices": [{ "index": 0, "delta": { "tool_calls": [call] }, "finish_reason": "length" }] }),
        json!({ "choices": [], "usage": { "prompt_tokens": 900, "completion_tokens": 1000 } }),
        "[DONE]".into(),
    ])]);
    let task = site.run(&["invoke", "shop", "call charge", "--json"]).await.exits(0).json();
    assert_says!(said(&task), "1900 tokens of 2000 tokens spent");
    assert_eq!(fake.runs("charge"), 0);
    let extended = site.run(&["tasks", "extend", id(&task), "--tokens", "5000"]).await.exits(0);
    assert_says!(extended.stdout, "The budget is extended", "[done]");
}

#[tokio::test]
async fn an_agent_that_repeats_a_failing_call_is_stopped() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("broken", "input: { n: integer }\ncommand: [sh, -c, 'echo out of order; exit 1']");
    let server = site.serve().await;
    let broken = |n: u32| Act::call("broken", json!({ "n": n }));

    fake.will([1, 2, 3, 1, 2].map(broken));
    assert_eq!(state(&server.app("shop").ask("go").await), "COMPLETED");
    fake.will([1, 2, 1, 2, 1].map(broken));
    let task = server.app("shop").send(message_in("c", "go")).await;
    assert_says!(task, "LIMIT_REACHED", "the same call of broken failed 3 times", "out of order");
    fake.will([broken(1)]);
    assert_eq!(state(&server.app("shop").send(message_in("c", "once more")).await), "COMPLETED");
}

#[tokio::test]
async fn a_provider_that_reports_no_usage_is_charged_by_estimate() {
    let fake = Fake::start();
    let (site, server) =
        budgeted(Engine::Embedded, &fake, "", "{ perMonth: { tokens: 100000 } }").await;
    let chunk = json!({ "choices": [{ "delta": { "content": "word ".repeat(3000) }, "finish_reason": "stop" }] });
    fake.will([Act::Raw(vec![chunk, "[DONE]".into()])]);
    answer(&server.ask("hi").await);
    assert_eq!(site.count("ledger WHERE spent BETWEEN 5300 AND 6500").await, 1);
}
