//! The cards of approvals, questions and budgets, on every platform.

use serde_json::json;

use crate::support::{
    platform::{Person::*, Platform, Transport},
    *,
};

on_transports!(
    only_an_approver_decides_and_the_action_runs_once,
    an_approval_is_asked_where_the_action_says,
    a_question_is_answered_by_its_button_or_in_words
    => [slack: SlackSocket, telegram: TelegramPolling]
);

on_both_engines!(a_budget_and_an_expiry_update_their_cards_and_old_records_go);

async fn only_an_approver_decides_and_the_action_runs_once(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, group) = (&stage.bot, stage.bot.group());
    bot.mention(Ana, r#"ask shop call refund {"cents": 9000, "note": "``` *x* \u202e"}"#);
    let card = bot.shows(group, "Approval needed").await;
    assert_says!(
        card.text,
        "shop/refund",
        "ana@example.com",
        r#""cents": 9000"#,
        r#""note": "``` *x* \u202e""#,
        "group:finance"
    );
    let direct = bot.shows(&bot.direct_chat(Ben), "Approval needed").await;

    bot.press(Stranger, &card, "Approve");
    bot.whispers("I do not know who you are").await;
    bot.press(Cai, &card, "Approve");
    bot.whispers("cai@example.com may not decide").await;
    bot.press(Ana, &card, "Approve");
    bot.whispers("someone else must decide").await;
    assert_eq!(stage.fake.runs("refund"), 0);

    bot.press(Ben, &card, "Approve");
    bot.press(Ben, &card, "Approve");
    bot.whispers("was already approved by ben@example.com").await;
    bot.press(Ben, &direct, "Deny");
    assert_eq!(stage.settled(group).await[1..], ["[[done]]"]);
    assert_eq!(stage.fake.runs("refund"), 1);
    for chat in [group, &bot.direct_chat(Ben)] {
        let card = &bot.replies(chat)[0];
        assert_says!(card.text, r#""cents": 9000"#, "Approved by ben@example.com");
        assert_eq!(card.buttons, []);
    }
    let records = stage
        .server
        .admin
        .list("ListAuditRecords", json!({ "filter": { "operation": "approval.approve" } }))
        .await;
    assert_eq!(column(&records, "/proof"), ["channel"; 2]);
}

async fn an_approval_is_asked_where_the_action_says(transport: Transport) {
    let (bot, fake) = (Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.refund(&format!(
        "needsApproval: true\napproval: {{ by: [group:finance], deliverTo: '{}:{}' }}",
        bot.name,
        bot.group()
    ));
    let stage = Stage::open(site, bot, fake).await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Ana));

    let note = "long ".repeat(2000);
    bot.tell(Ana, &format!("ask shop call refund {}", json!({ "note": note })));
    let card = bot.shows(bot.group(), "Approval needed").await;
    let whole: serde_json::Value =
        serde_json::from_slice(bot.replies(bot.group())[0].file.as_ref().unwrap()).unwrap();
    assert_eq!(whole, json!({ "note": note }));
    assert_eq!(bot.shows(own, "Approval needed").await.buttons, []);
    bot.tell(Ana, "and then?");
    bot.shows(own, "I will get to this once the approval").await;

    bot.press(Ben, &card, "Deny");
    bot.shows(own, "Denied by ben@example.com").await;
    assert_eq!(
        (stage.settled(&bot.direct_chat(Ben)).await, stage.fake.runs("refund")),
        (vec![], 0)
    );
}

async fn a_question_is_answered_by_its_button_or_in_words(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, group, own) = (&stage.bot, stage.bot.group(), &stage.bot.direct_chat(Ana));
    let long = "the other one ".repeat(9);
    bot.mention(
        Ana,
        &format!(
            "ask shop call ask-user {}",
            json!({ "question": "Which?", "options": ["red", long] })
        ),
    );
    let card = bot.shows(group, "Which?").await;
    assert_says!(card.text, long.trim());
    bot.press(Ben, &card, "1. red");
    bot.whispers("This question is for ana@example.com").await;
    bot.press(Ana, &card, "1. red");
    let texts = stage.settled(group).await;
    assert_says!(texts[0], "Answered by ana@example.com: red");
    assert_eq!(texts[1..], ["[[red]]"]);

    bot.tell(Ana, r#"call ask-user {"question": "New or used?"}"#);
    bot.shows(own, "New or used?").await;
    bot.tell(Ana, "new");
    assert_eq!(stage.settled(own).await[1..], ["[new]"]);
}

async fn a_budget_and_an_expiry_update_their_cards_and_old_records_go(engine: Engine) {
    let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
    let config = "budgets: { perTask: { tokens: 1 } }\nlimits: { dedupFor: 1ms }";
    let site = Stage::site(engine, &bot, &fake, ("app: shop", config)).await;
    site.refund("needsApproval: true\napproval: { expires: 2s }");
    let mut stage = Stage::open(site, bot, fake).await;
    let event = platform::slack::envelope(&stage.bot.slack_message(
        Ana,
        "D1",
        json!({ "text": "call refund" }),
    ));
    stage.bot.send(event.clone());
    assert_says!(stage.settled("D1").await.concat(), "perTask");

    // The card of an open pause is kept, since it is still to be updated.
    stage.kill_and_restart().await;
    until("the events are forgotten", async || stage.site.count("event").await == 0).await;
    let task = stage.server.admin.list("ListTasks", json!({})).await.remove(0);
    stage.server.admin.call("ExtendTask", json!({ "id": task["id"], "tokens": 50_000 })).await;
    stage.bot.shows("D1", "did not run").await;
    let texts = stage.settled("D1").await;
    assert_says!(texts[0], "The budget has room again.");
    assert_says!(texts[1], "Approval needed", "Expired, with no decision.");

    stage.kill_and_restart().await;
    until("the deliveries are forgotten", async || stage.site.count("parcel").await == 0).await;
    for tasks in [2, 3] {
        stage.bot.send(event.clone());
        stage.settled("D1").await;
        assert_eq!(stage.site.count("task").await, tasks);
    }
}

#[tokio::test]
async fn a_requester_is_told_when_the_place_to_ask_is_in_no_channel() {
    let (bot, fake) = (Platform::start(Transport::SlackSocket), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("app: shop", "")).await;
    site.refund("needsApproval: true\napproval: { deliverTo: 'slak:C1' }");
    let stage = Stage::open(site, bot, fake).await;
    stage.bot.tell(Ana, "call refund");
    let told = stage.bot.shows("D1", "I could not ask for the approval").await;
    assert_says!(told.text, "no channel named \"slak\"");
}
