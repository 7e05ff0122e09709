//! Slack's own SDK and aiogram judge what we take and what we send.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{
    platform::{Fault, Person::*, Platform, Transport, slack},
    *,
};

async fn python(site: &Site, task: &str, input: Value) -> Ran {
    let script = repository().join("tests/clients/platform_sdks.py");
    site.write("input.json", input.to_string());
    site.program(&setting("DISPATCHD_TEST_PYTHON"), &[script.to_str().unwrap(), task, "input.json"])
        .output()
        .await
        .unwrap()
        .into()
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn a_signature_by_slacks_own_sdk_is_taken() {
    let stage = Stage::start(Transport::SlackWebhook).await;
    let (body, time) = (
        slack::envelope(&stage.bot.slack_message(Ana, "D1", json!({ "text": "héllo 😀" })))
            .to_string(),
        slack::now(),
    );
    for (secret, status) in [("another-secret", 401), (slack::SIGNING_SECRET, 200)] {
        let signature =
            python(&stage.site, "sign", json!({ "secret": secret, "time": time, "body": body }))
                .await
                .exits(0)
                .stdout;
        assert_eq!(signature.trim() == slack::signature(&body, time), status == 200);
        let request = stage
            .server
            .with_token(None)
            .request(Method::POST, "/channels/slack/webhook")
            .body(body.clone());
        let request = request
            .header("x-slack-request-timestamp", time)
            .header("x-slack-signature", signature.trim());
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(stage.settled("D1").await, ["echo: héllo 😀"]);
}

/// Has a bot make every kind of call. Gives each with its arguments.
async fn tour(transport: Transport) -> Vec<Value> {
    let (bot, fake) = (Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("app: shop", "")).await;
    site.action("report", "artifact: true\ninput: { name: string, text: string }\ncommand: [cat]");
    let stage = Stage::open(site, bot, fake).await;
    let (bot, group, own) = (&stage.bot, stage.bot.group(), &stage.bot.direct_chat(Ana));

    bot.mention(Ana, "call slow-read\ncall report {\"name\": \"a.csv\", \"text\": \"a,b\"}");
    bot.shows(group, "calls slow-read").await;
    stage.fake.will([
        Act::call("refund", json!({})),
        Act::Say("# Done\n\n> *a* **b** ~~c~~ `d` [e](https://a.example)\n\n```sh\nf\n```".into()),
    ]);
    stage.fake.open_gate();
    let card = bot.shows(&bot.direct_chat(Ben), "Approval needed").await;
    bot.press(Ben, &card, "Approve");
    stage.settled(group).await;

    let refusal =
        json!({ "ok": false, "error": "invalid_blocks", "description": "can't parse entities" });
    bot.will_fail(
        bot.post_method(),
        0,
        Fault::Answer(if transport.is_slack() { 200 } else { 400 }, refusal),
    );
    bot.will_fail(bot.post_method(), 0, Fault::Reset);
    bot.tell(Ana, r#"call ask-user {"question": "Which?", "options": ["a", "b", "c"]}"#);
    stage.settled(own).await;
    stage.cli(&format!("channels test {} --take-over", bot.name)).await.exits(0);
    Vec::from_iter(
        bot.world().calls.iter().map(|(method, arguments, _)| json!([method, arguments])),
    )
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn what_we_send_fits_the_models_of_slacks_sdk_and_of_aiogram() {
    let (slack, polled, hooked) = tokio::join!(
        tour(Transport::SlackSocket),
        tour(Transport::TelegramPolling),
        tour(Transport::TelegramWebhook)
    );
    let site = Site::empty();
    let mut slack = slack;
    slack.push(json!(["chat.postMessage", { "channel": "C1", "blocks": [{ "type": "markdown", "txet": "a" }] }]));
    let found = python(&site, "slack", json!(slack)).await.exits(0).json();
    assert_eq!(
        found["faults"].as_array().unwrap().len(),
        1,
        "only the planted one may fail: {found:#}"
    );
    for method in [
        "chat.postMessage",
        "chat.update",
        "chat.delete",
        "chat.startStream",
        "chat.stopStream",
        "agents.sessions.setStatus",
        "files.completeUploadExternal",
        "conversations.replies",
        "users.lookupByEmail",
    ] {
        assert_says!(found["methods"], method);
    }

    let planted = json!(["sendMessage", { "chat_id": 1, "text": "a", "reply_parameters": { "message_id": 1, "allow": true } }]);
    let found = python(&site, "telegram", json!([polled, hooked, vec![planted]].concat()))
        .await
        .exits(0)
        .json();
    assert_eq!(
        found["faults"].as_array().unwrap().len(),
        1,
        "only the planted one may fail: {found:#}"
    );
    for method in [
        "getUpdates",
        "setWebhook",
        "sendMessage",
        "sendMessageDraft",
        "editMessageText",
        "deleteMessage",
        "sendDocument",
        "answerCallbackQuery",
        "setMyCommands",
    ] {
        assert_says!(found["methods"], method);
    }
}
