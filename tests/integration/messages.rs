//! Messages that come during a turn, and answers to questions.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

on_both_engines!(
    messages_that_come_mid_turn_are_given_at_the_next_step,
    a_question_at_any_depth_is_answered_by_the_next_message,
    a_message_behind_a_pause_shows_what_it_waits_for,
);

fn question(text: &str) -> String {
    format!("call ask-user {}", json!({ "question": text, "options": ["red", "blue"] }))
}

async fn messages_that_come_mid_turn_are_given_at_the_next_step(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure("openai-compatible", "", "limits: { queuedMessages: 3 }");
    let server = site.serve().await;
    let mut ids = Vec::new();
    for text in ["ask shop call slow-charge", "two", "withdrawn", "four"] {
        ids.push(server.begin(message_in("c", text)).await);
        fake.sees_runs("slow-charge", 1).await;
    }
    let refused = server
        .rpc_request("SendMessage", json!({ "message": message_in("c", "five") }))
        .send()
        .await
        .unwrap();
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_says!(refused.text().await.unwrap(), "limits.queuedMessages");

    server.rpc("CancelTask", json!({ "id": ids.remove(2) })).await;
    assert_eq!(fake.record().seen.len(), 2, "no second turn has begun");
    fake.open_gate();
    for id in ids {
        assert_eq!(answer(&server.ended(&id).await), "echo: two\n\nfour");
    }
    assert_eq!(fake.last().asked, ["ask shop call slow-charge", "two\n\nfour"]);
    assert_eq!(fake.record().seen.len(), 4, "one call took the result and both messages");
    site.assert_settled(5).await;
}

#[tokio::test]
async fn a_message_during_the_last_model_call_is_not_passed_over() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    fake.will([Act::SayHalf("the first answer"), Act::SayHalf("another first answer")]);
    let (named, unnamed) = (server.begin(message("one")).await, async {
        fake.sees_prompts(1).await;
        server.begin(message_in("c", "one")).await
    });
    let unnamed = unnamed.await;
    fake.sees_prompts(2).await;
    assert_eq!(server.begin(message_to(&json!({ "id": named }), "and this")).await, named);
    let next = server.begin(message_in("c", "two")).await;
    fake.open_gate();

    for (id, expected) in
        [(named, "echo: and this"), (unnamed, "another first answer"), (next, "echo: two")]
    {
        assert_eq!(answer(&server.ended(&id).await), expected);
    }
    site.assert_settled(4).await;
}

#[tokio::test]
async fn a_cancel_leaves_the_next_message_its_turn() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let first = shop.begin(message_in("c", "call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    shop.begin(message_to(&json!({ "id": first }), "twice, please")).await;
    let second = shop.begin(message_in("c", "something else")).await;
    shop.rpc("CancelTask", json!({ "id": first })).await;
    assert_eq!(answer(&shop.ended(&second).await), "echo: something else");
    assert_eq!(fake.last().asked, ["call slow-charge", "something else"]);
    site.assert_settled(3).await;
}

async fn a_question_at_any_depth_is_answered_by_the_next_message(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let send =
        json!({ "message": message(&format!("ask shop spawn - {}", question("Which colour?"))) });
    let update = server.stream("SendStreamingMessage", send).await.finish().await;
    assert_eq!(said(&update), "Which colour? (red / blue)");
    assert_says!(
        waits(&update, "question")[0],
        r#""question":"Which colour?","options":["red","blue"]"#
    );

    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    let task = server.task(&update["taskId"]).await;
    let elsewhere = merged(message_to(&task, "red"), json!({ "contextId": "other" }));
    assert_says!(server.send(elsewhere).await, "-32602", "is in the context");
    assert_eq!(
        server.member("ana@example.com").send(message_to(&task, "red")).await["code"],
        -32001
    );

    let reply = message_to(&task, "blue");
    for _ in 0..2 {
        let answered = server.send(reply.clone()).await;
        assert_eq!((id(&answered), answer(&answered)), (id(&task), "[[[blue]]]"));
    }
    assert_eq!(server.send(message_to(&task, "green")).await["code"], -32004);
    site.assert_settled(3).await;
}

#[tokio::test]
async fn questions_are_answered_in_order_by_messages_and_not_by_events() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let task = server
        .send(message_in("c", &format!("{}\n{}", question("First?"), question("Second?"))))
        .await;
    assert_eq!(waits(&task, "question").len(), 2);

    let event =
        json!({ "source": "s", "id": "1", "app": "dispatch", "text": "news", "contextId": "c" });
    let news = server.admin.call("PublishEvent", event).await;
    server.rpc("CancelTask", json!({ "id": news["taskId"] })).await;
    assert_eq!(
        column(&waits(&server.send(message_in("c", "one")).await, "question"), "/question"),
        ["Second?"]
    );
    let picture = json!([{ "text": "two" }, { "raw": "AAAA", "mediaType": "image/png" }]);
    let answered = server.send(merged(message_in("c", ""), json!({ "parts": picture }))).await;
    assert_eq!((id(&answered), state(&answered)), (id(&task), "COMPLETED"));
    assert_says!(
        fake.last().body["messages"],
        r#""content":"one""#,
        r#""two\n[image/png]""#,
        "data:image/png;base64,AAAA"
    );
    site.assert_settled(2).await;
}

#[tokio::test]
async fn invoke_says_how_to_answer() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let asked =
        site.run(&["invoke", "shop", &question("Which?"), "--context-id", "c"]).await.exits(0);
    assert_eq!(asked.stdout, "Which? (red / blue)\n");
    assert_says!(asked.stderr, "invoke shop ANSWER --context-id c");
    assert_eq!(
        site.run(&["invoke", "shop", "red", "--context-id", "c"]).await.exits(0).stdout,
        "[red]\n"
    );
}

async fn a_message_behind_a_pause_shows_what_it_waits_for(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let first = server.send(message_in("c", "ask shop call refund")).await;
    let second = server.send(message_in("c", "any news?")).await;
    assert_ne!(id(&first), id(&second));
    assert_eq!(waits(&second, "approval"), waits(&first, "approval"));

    server.approver("ben@example.com").await.decide(&waits(&first, "approval")[0], "approve").await;
    assert_eq!(answer(&server.ended(&second["id"]).await), "echo: any news?");
    assert_says!(fake.last().body, "[done]");
    site.assert_settled(3).await;
}

#[tokio::test]
async fn the_model_is_told_when_a_message_that_it_has_read_is_withdrawn() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let shop = server.app("shop");
    let first = shop.send(message_in("c", "call refund")).await;
    let second = shop.begin(message_in("c", "call slow-charge")).await;
    server.approver("ben@example.com").await.decide(&waits(&first, "approval")[0], "deny").await;
    fake.sees_runs("slow-charge", 1).await;
    shop.rpc("CancelTask", json!({ "id": second })).await;
    until("the turn has heard", async || site.count("inbox").await == 0).await;
    fake.open_gate();
    assert_says!(
        answer(&shop.ended(&first["id"]).await),
        "is withdrawn, so do no more for it: call slow-charge"
    );
}
