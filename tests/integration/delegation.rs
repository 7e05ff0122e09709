//! Turns, and one app handing work to another.

use serde_json::json;

use crate::support::*;

on_both_engines!(
    dispatch_routes_by_description_and_the_conversation_goes_on,
    calls_in_one_reply_run_side_by_side,
    a_waiting_parent_is_parked_and_needs_no_room,
    a_cancel_reaches_the_whole_tree,
);

async fn dispatch_routes_by_description_and_the_conversation_goes_on(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.write("AGENTS.md", "Rules for all.");
    let server = site.serve().await;

    let first = server.ask("ask shop call charge").await;
    assert_eq!(answer(&first), "[[done]]");
    let seen = fake.record().seen.clone();
    assert_eq!(
        seen[0].tools,
        ["call-agent", "agent-teams", "resources", "manage-jobs", "read-more", "ask-user"]
    );
    assert_says!(seen[0].body["tools"], "shop: All about shop.");
    assert_says!(seen[1].instructions, "Rules for all.", "Be shop.");
    assert_eq!(first["metadata"]["usage"]["inputTokens"], 4000, "both agents' two calls");

    answer(&server.send(message_in(first["contextId"].as_str().unwrap(), "ask shop again")).await);
    assert_eq!(fake.record().seen[5].asked, ["call charge", "again"]);
    assert_eq!(fake.last().asked, ["ask shop call charge", "ask shop again"]);
    server.ask("elsewhere").await;
    assert_eq!(fake.last().asked, ["elsewhere"]);
    site.assert_settled(5).await;
}

async fn calls_in_one_reply_run_side_by_side(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.write(
        "apps/dispatch/actions/own.yaml",
        "description: Own.\nhttp: { url: '${env.FAKE}/tool/hold/own' }",
    );
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-charge\ncall own\nask shop call slow-charge\ncall own\nask shop quick")).await;
    fake.sees_runs("slow-charge", 2).await;
    fake.sees_runs("own", 2).await;
    fake.open_gate();
    assert_eq!(answer(&server.ended(&id).await), "[[done] | done | [done] | done | echo: quick]");
    site.assert_settled(4).await;
}

async fn a_waiting_parent_is_parked_and_needs_no_room(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure("openai-compatible", "", "limits: { workingTurns: 1 }");
    let server = site.serve().await;
    let first = server.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    assert_eq!(
        site.count("conversation WHERE app = 'dispatch' AND owner IS NULL AND wake_at IS NULL")
            .await,
        1
    );

    let second = server.begin(message("ask shop hi")).await;
    assert_eq!(site.count("conversation WHERE owner IS NOT NULL").await, 1);
    fake.open_gate();
    assert_eq!(answer(&server.ended(&first).await), "[[done]]");
    assert_eq!(answer(&server.ended(&second).await), "[echo: hi]");
}

async fn a_cancel_reaches_the_whole_tree(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.app("middle", "");
    let server = site.serve().await;
    let id = server.begin(message_in("c", "ask middle ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;

    assert_eq!(state(&server.rpc("CancelTask", json!({ "id": id })).await), "CANCELED");
    site.assert_settled(3).await;
    assert_eq!(site.count("task WHERE state = 'canceled'").await, 3);
    assert_eq!(server.rpc("CancelTask", json!({ "id": id })).await["code"], -32002);
    assert_eq!(fake.record().seen.len(), 3);
    assert_eq!(
        answer(&server.send(message_in("c", "ask middle ask shop hi")).await),
        "[[echo: hi]]"
    );
    assert_says!(fake.last().body, "This request was canceled");
}

#[tokio::test]
async fn canceling_a_child_tells_its_parent() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    let child = server.app("shop").rpc("ListTasks", json!({})).await["tasks"][0]["id"].clone();
    server.app("shop").rpc("CancelTask", json!({ "id": child })).await;
    assert_says!(answer(&server.ended(&id).await), "task was canceled");
}

#[tokio::test]
async fn a_call_that_cannot_be_made_is_explained_to_the_model() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "limits: { appHops: 2 }").app("a", "").app("b", "");
    site.action("hidden", "agentTool: false\nhttp: { url: '${env.FAKE}/tool/ok' }");
    let server = site.serve().await;
    for (text, cause) in [
        ("ask a ask b ask a hi", "a cycle (dispatch > a > b > a)"),
        ("ask a ask a hi", "a cycle (dispatch > a > a)"),
        ("ask a ask b ask shop hi", "limits.appHops"),
        ("ask nobody hi", "no agent named \"nobody\". The agents are: a, b, shop."),
        ("call call-agent {\"agent\": \"a\"}", "`message` must be text"),
        ("ask shop call refund", "no tool named \"refund\". The tools are: charge,"),
        ("ask shop call hidden", "no tool named \"hidden\""),
        ("ask shop call charge {\"cents\": 1}", "'cents' was unexpected"),
        ("ask shop call charge {\"cents\": ", "are not a JSON object"),
        ("ask shop call charge [1]", "must be a JSON object"),
    ] {
        assert_says!(answer(&server.ask(text).await), cause);
    }
    assert!(fake.record().tool_requests.is_empty());
    assert_eq!(answer(&server.ask("ask a ask b hi").await), "[[echo: hi]]");

    assert_says!(
        answer(&server.app("shop").ask(&"call charge\n".repeat(65)).await),
        "may make 64 calls"
    );
    assert_eq!(fake.runs("charge"), 64);
}

#[tokio::test]
async fn a_turn_that_never_ends_is_stopped_and_its_parent_gets_the_cause() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "limits: { modelCallsPerTurn: 3 }");
    let again = Act::Call(vec![("charge".into(), "{}".into())]);
    fake.will([Act::Follow, again.clone(), again.clone(), again]);
    assert_says!(
        answer(&site.serve().await.ask("ask shop go").await),
        "shop made 3 model calls",
        "limits.modelCallsPerTurn"
    );
}
