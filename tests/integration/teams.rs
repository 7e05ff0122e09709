//! Sub-agents.

use futures::StreamExt;
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    sub_agents_work_side_by_side_in_threads_of_their_own,
    a_background_result_reaches_the_asker_after_a_restart,
    a_parent_steers_its_sub_agents,
    a_parent_that_fails_takes_its_sub_agents_with_it,
    a_task_that_waits_on_anothers_sub_agent_shows_its_pause,
);

fn teams(input: Value) -> String {
    format!("call agent-teams {input}")
}

async fn sub_agents_work_side_by_side_in_threads_of_their_own(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let id = shop
        .begin(message("spawn - call slow-charge\nspawn - spawn - call slow-read\nspawn - quick"))
        .await;
    fake.sees_runs("slow-charge", 1).await;
    fake.sees_runs("slow-read", 1).await;
    fake.open_gate();

    let task = shop.ended(&id).await;
    assert_eq!(answer(&task), "[[done] | [[done]] | echo: quick]");
    assert_eq!(task["metadata"]["usage"]["inputTokens"], 9000);
    assert!(fake.record().seen.iter().all(|seen| seen.asked.len() == 1));
    site.assert_settled(5).await;
    assert_says!(server.admin.call("GetTaskTree", json!({ "id": id })).await, "shop/sub-agent");
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_sub_agent_is_started_by_its_envelope() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Cluster, &fake).await;
    let nats = nats().await;
    let mut envelopes = nats.subscribe(format!("dispatchd.{}.a2a.shop", site.name)).await.unwrap();
    nats.flush().await.unwrap();
    let server = site.serve_with(&[], &[("FAILPOINTS", "sweep=return")]).await;

    let task = server.app("shop").ask("spawn - call refund").await;
    server.approver("ben@example.com").await.decide(&waits(&task, "approval")[0], "approve").await;
    assert_eq!(answer(&server.app("shop").ended(&task["id"]).await), "[[done]]");

    let mut next =
        async || serde_json::from_slice::<Value>(&envelopes.next().await.unwrap().payload).unwrap();
    let (spawn, resume, result) = (next().await, next().await, next().await);
    assert_eq!(
        (&spawn["method"], &spawn["params"]["message"]["parts"]),
        (&json!("SendMessage"), &json!([{ "text": "call refund" }]))
    );
    assert_eq!(
        (&resume["method"], &resume["params"]["id"]),
        (&json!("GetTask"), &spawn["params"]["metadata"]["storedTaskId"])
    );
    assert_eq!((&result["id"], answer(&result["result"]["task"])), (&spawn["id"], "[done]"));
}

async fn a_background_result_reaches_the_asker_after_a_restart(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let id = server.begin(message_in("c", "ask shop detach - call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;
    until("the parent has said its piece", async || {
        site.count(r#"journal WHERE entry LIKE '{"set_aside"%'"#).await == 1
    })
    .await;
    assert_eq!(state(&server.task(&id).await), "WORKING");

    server.stop(Signal::KILL).await;
    fake.open_gate();
    assert_says!(
        answer(&site.serve().await.ended(&id).await),
        "[echo: [The sub-agent with the taskId",
        "reports:]\n[done]]"
    );
    site.assert_settled(3).await;
}

/// The agent of `shop` with one sub-agent in the background, which is held in a call.
async fn with_one_at_work(site: &Site, shop: &Client, fake: &Fake) -> (Value, Value) {
    let task = shop.begin(message_in("c", "detach - call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    until("the parent is parked", async || {
        site.count("conversation WHERE wake_at IS NULL").await == 1
    })
    .await;
    let listed = shop.send(message_in("c", &teams(json!({ "action": "list" })))).await;
    (task, serde_json::from_str::<Value>(answer(&listed)).unwrap()[0][0]["taskId"].take())
}

async fn a_parent_steers_its_sub_agents(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let (first, sub_agent) = with_one_at_work(&site, &shop, &fake).await;
    let order = |action: &str, more: Value| {
        message_in("c", &teams(merged(json!({ "action": action, "taskId": sub_agent }), more)))
    };

    for action in ["status", "read-result"] {
        assert_says!(
            answer(&shop.send(order(action, json!({}))).await),
            r#""status":"working""#,
            "call slow-charge"
        );
    }
    let sent = shop.begin(order("send", json!({ "message": "hurry" }))).await;
    until("the sender is set aside", async || {
        site.count(r#"journal WHERE entry LIKE '{"set_aside"%'"#).await == 2
    })
    .await;
    let waiting = shop.begin(order("wait", json!({ "taskId": null }))).await;
    until("the call waits", async || {
        site.count(r#"journal WHERE entry LIKE '{"call_awaits"%'"#).await == 1
    })
    .await;
    fake.open_gate();
    for task in [first, sent, waiting] {
        assert_says!(answer(&shop.ended(&task).await), "reports:]\necho: hurry");
    }

    assert_says!(answer(&shop.send(order("read-result", json!({}))).await), "echo: hurry");
    assert_says!(answer(&shop.send(order("cancel", json!({}))).await), r#""status":"completed""#);
    assert_eq!(
        answer(&shop.send(order("send", json!({ "task": "again", "wait": true }))).await),
        "[echo: again]"
    );
    let thread = fake
        .record()
        .seen
        .iter()
        .rfind(|seen| seen.instructions.contains("a sub-agent"))
        .unwrap()
        .asked
        .clone();
    assert_eq!(thread, ["call slow-charge", "hurry", "again"]);
    site.assert_settled(12).await;
}

#[tokio::test]
async fn a_parent_cancels_a_sub_agent() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let (first, sub_agent) = with_one_at_work(&site, &shop, &fake).await;
    let cancel = teams(json!({ "action": "cancel", "taskId": sub_agent }));
    assert_says!(answer(&shop.send(message_in("c", &cancel)).await), "is canceled");
    assert_says!(answer(&shop.ended(&first).await), "gave no answer. It was canceled.");
    assert_eq!(state(&shop.task(&sub_agent).await), "CANCELED");
    site.assert_settled(4).await;
}

async fn a_parent_that_fails_takes_its_sub_agents_with_it(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let id = shop.begin(message("detach - call refund\ncall slow-charge")).await;
    shop.paused(&id, 1).await;
    fake.will([Act::Fail(401, vec![], json!({ "error": { "message": "bad key" } }))]);
    fake.open_gate();
    assert_says!(shop.ended(&id).await["status"], "FAILED", "bad key");
    site.assert_settled(2).await;
    assert_eq!(site.count("task WHERE state = 'canceled'").await, 1);
}

#[tokio::test]
async fn a_failed_sub_agent_gives_its_parent_the_cause() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    fake.will([Act::Follow, Act::Fail(401, vec![], json!({ "error": { "message": "bad key" } }))]);
    assert_says!(
        answer(&site.serve().await.ask("spawn - go").await),
        "[Error: The model",
        "bad key"
    );
}

#[tokio::test]
async fn a_profile_sets_the_model_and_limits_all_below_it() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let small = "  small: { provider: openai-compatible, model: small, baseUrl: '${env.FAKE}', apiKey: '${env.MODEL_KEY}' }";
    site.configure("openai-compatible", "", small).write("AGENTS.md", "Rules for all.");
    site.profile("reader", "model: small\ntools: slow-read, agent-teams")
        .profile("payer", "tools: [charge]\ndelegate-default: true");
    let server = site.serve().await;
    let shop = server.app("shop");
    let nth = |n: usize| fake.record().seen[n].clone();

    assert_says!(
        answer(&shop.ask("spawn reader spawn payer call charge").await),
        "no tool named \"charge\""
    );
    assert_says!(nth(0).body["tools"], "payer (the default): Does payer.", "reader: Does reader.");
    assert_eq!(nth(1).tools, ["slow-read", "agent-teams", "read-more"]);
    assert_says!(nth(1).instructions, "Rules for all.", "Be reader.");
    assert_eq!((nth(2).tools.len(), &nth(2).body["model"]), (0, &json!("small")));
    for sneak in [
        r#"call-tool {"name": "charge"}"#,
        r#"call-agent {"agent": "dispatch", "message": "ask shop call charge"}"#,
    ] {
        assert_says!(
            answer(&shop.ask(&format!("spawn reader call {sneak}")).await),
            "no tool named"
        );
    }
    assert_eq!(fake.runs("charge"), 0);

    assert_eq!(answer(&shop.ask("spawn - call charge").await), "[[done]]");
    assert_says!(answer(&shop.ask("spawn - call slow-read").await), "no tool named");
    assert_says!(answer(&shop.ask("spawn nobody hi").await), "The kinds are: payer, reader");
}

#[tokio::test]
async fn a_mention_addresses_a_profile_with_every_provider() {
    for provider in fake::PROVIDERS {
        let fake = Fake::start();
        let mut site = Site::with_fake(Engine::Embedded, &fake).await;
        site.configure(provider, "", "").profile("reader", "");
        let server = site.serve().await;
        assert_eq!(
            answer(&server.app("shop").ask("Hello, @Reader!").await),
            "[echo: Hello, @Reader!]"
        );
        assert_says!(fake.record().seen[0].instructions, "Be reader.");
        assert_eq!(
            answer(&server.app("shop").ask("ana@reader.example @other").await),
            "echo: ana@reader.example @other"
        );
    }
}

#[tokio::test]
async fn a_spawn_that_cannot_be_made_is_explained_to_the_model() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("plain", "toolsOff: [agent-teams, ask-user]").app("bare", "toolsOff: all");
    let server = site.serve().await;
    for (text, cause) in [
        (
            "ask shop spawn - spawn - spawn - hi".to_owned(),
            "[[[[Error: Sub-agents may be 2 levels deep (limits.subagentDepth)",
        ),
        (
            "spawn - ask shop spawn - spawn - hi".to_owned(),
            "you are at depth 2. Do this work yourself.",
        ),
        (
            "spawn - hi\n".repeat(9),
            "echo: hi | Error: You have 8 sub-agents working, which is the most (limits.liveChildren)",
        ),
        (
            "ask plain spawn - hi".to_owned(),
            "The tools are: call-agent, resources, manage-jobs, read-more.",
        ),
        ("ask bare ask shop hi".to_owned(), "You have no tools"),
        (teams(json!({ "action": "spawn" })), "`task` must be text"),
        (
            teams(json!({ "action": "spawn", "task": "hi", "wait": "no" })),
            "`wait` must be true or false",
        ),
        (teams(json!({ "action": "fly" })), "must be one of spawn, status,"),
        (
            teams(json!({ "action": "status", "taskId": "other" })),
            "You have no sub-agent with the taskId",
        ),
        (teams(json!({ "action": "wait" })), "No sub-agent is working"),
    ] {
        assert_says!(answer(&server.ask(&text).await), cause);
    }

    site.configure("openai-compatible", "", "limits: { subagentDepth: 0 }");
    server.logs("reloaded").await;
    assert_says!(answer(&server.ask("spawn - hi").await), "0 levels deep");
    assert!(!fake.last().tools.contains(&"agent-teams".to_owned()));
}

#[tokio::test]
async fn a_cancel_drops_the_streams_and_kills_the_commands_of_sub_agents() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("nap", "command: [sh, -c, 'echo $$ > pid.new; mv pid.new pid; exec sleep 600']");
    let server = site.serve().await;
    let shop = server.app("shop");
    let napping = shop.begin(message("detach - spawn - call nap")).await;
    until("the command runs", async || site.path("apps/shop/pid").exists()).await;
    fake.sees_prompts(4).await;
    fake.will([Act::Follow, Act::SayHalf("never finished")]);
    let speaking = shop.begin(message("spawn - speak")).await;
    fake.sees_prompts(6).await;

    for id in [napping, speaking] {
        shop.rpc("CancelTask", json!({ "id": id })).await;
    }
    let pid = std::fs::read_to_string(site.path("apps/shop/pid")).unwrap().trim().parse().unwrap();
    until("the command is gone", async || test_kill_process(Pid::from_raw(pid).unwrap()).is_err())
        .await;
    until("the stream is dropped", async || fake.record().hang_ups == 1).await;
    site.assert_settled(5).await;
    assert_eq!(fake.record().seen.len(), 6);
}

async fn a_task_that_waits_on_anothers_sub_agent_shows_its_pause(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let first =
        shop.send(message_in("c", r#"detach - call ask-user {"question": "Which?"}"#)).await;
    site.comes_to_rest().await;

    // An event, since a message would be taken for the answer.
    let publish = async |id: &str, text: &str| {
        let event =
            json!({ "source": "s", "id": id, "app": "shop", "text": text, "contextId": "c" });
        server.admin.call("PublishEvent", event).await["taskId"].take()
    };
    assert_eq!(answer(&shop.ended(&publish("1", "hi").await).await), "echo: hi");
    let second = shop.paused(&publish("2", &teams(json!({ "action": "wait" }))).await, 1).await;
    assert_eq!(waits(&second, "question"), waits(&first, "question"));
    assert_says!(answer(&shop.send(message_to(&second, "red")).await), "reports:]\n[red]");
    site.assert_settled(4).await;
}
