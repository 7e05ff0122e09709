//! Serving AG-UI.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

async fn run(client: &Client, input: Value) -> (u16, String) {
    let input = merged(json!({ "threadId": "t", "runId": "r", "messages": [] }), input);
    let response = client
        .app("shop")
        .request(Method::POST, "/ag-ui")
        .body(input.to_string())
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

fn saying(text: &str) -> Value {
    json!({ "messages": [{ "id": "1", "role": "user", "content": text }] })
}

#[tokio::test]
#[ignore = "needs Node with the AG-UI client: use tests/run"]
async fn the_official_client_runs_an_agent_through_an_approval_a_question_and_a_tool_of_its_own() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.refund("needsApproval: true").serve().await;
    let url = format!("{}/apps/shop/ag-ui", server.url);
    Ran::from(
        site.client("tests/clients/ag_ui_client.js", &[&url, ADMIN_TOKEN]).output().await.unwrap(),
    )
    .exits(0);
    assert_eq!(
        (fake.runs("charge"), fake.runs("refund"), site.count("conversation").await),
        (1, 1, 1)
    );
}

#[tokio::test]
async fn a_run_that_is_sent_again_is_one_task_and_a_wrong_one_is_told_its_fault() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.refund("needsApproval: true").serve().await;
    let ana = server.member("ana@example.com");
    for _ in 0..2 {
        assert_says!(run(&ana, saying("call charge {}")).await.1, "ne]", "RUN_FINISHED");
    }
    assert_eq!(fake.runs("charge"), 1);

    for (input, cause) in [
        (json!({ "threadId": 7 }), "not valid"),
        (json!({}), "no message from the user"),
        (merged(saying("hi"), json!({ "tools": [{ "name": "a b" }] })), "commands are not valid"),
        (json!({ "resume": [{ "interruptId": "mine" }] }), "not the id of an interrupt"),
    ] {
        let (status, refusal) = run(&ana, input).await;
        assert_eq!(status, 400, "{refusal}");
        assert_says!(refusal, cause);
    }

    let (_, paused) =
        run(&ana, merged(saying("call refund {}"), json!({ "threadId": "other" }))).await;
    let interrupt =
        &regex::Regex::new(r#""interrupts":\[\{"id":"([^"]+)"#).unwrap().captures(&paused).unwrap()
            [1];
    let resume = json!({ "resume": [{ "interruptId": interrupt, "status": "resolved", "payload": { "approved": true } }] });
    assert_eq!(
        (
            run(&ana, resume.clone()).await.0,
            run(&server.member("ben@example.com"), resume).await.0,
            fake.runs("refund")
        ),
        (403, 404, 0)
    );

    let mistyped =
        json!({ "resume": [{ "interruptId": interrupt, "payload": { "approved": "true" } }] });
    assert_says!(run(&ana, mistyped).await.1, "true or false");

    let (_, asked) = run(
        &ana,
        merged(saying(r#"call ask-user {"question": "Which?"}"#), json!({ "threadId": "third" })),
    )
    .await;
    let interrupt =
        &regex::Regex::new(r#""interrupts":\[\{"id":"([^"]+)"#).unwrap().captures(&asked).unwrap()
            [1];
    let messages = json!([{ "id": "1", "role": "user", "content": "" }, { "id": "2", "role": "user", "content": "never mind" }]);
    let instead = json!({ "threadId": "third", "messages": messages, "resume": [{ "interruptId": interrupt, "status": "cancelled" }] });
    assert_says!(run(&ana, instead).await.1, "echo: ne", "RUN_FINISHED");
}

#[tokio::test]
async fn what_a_person_types_is_not_the_result_of_a_command() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let ana = server.member("ana@example.com");
    let input =
        merged(saying("call page__refresh {}"), json!({ "tools": [{ "name": "refresh" }] }));
    let (_, called) = run(&ana, input).await;
    let call =
        &regex::Regex::new(r#""toolCallId":"([^"]+)"#).unwrap().captures(&called).unwrap()[1];

    let typed = ana.app("shop").begin(message_in("t", "Are you there?")).await;
    let result =
        json!({ "id": "2", "role": "tool", "toolCallId": call, "content": "order 7 is new" });
    assert_says!(run(&ana, json!({ "messages": [result] })).await.1, "RUN_FINISHED");
    let typed = ana.app("shop").ended(&typed).await;
    assert_eq!(answer(&typed), "echo: Are you there?");
    assert_says!(fake.record().seen.last().unwrap().body.to_string(), "order 7 is new");
}
