//! What is particular to Telegram.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{
    platform::{
        Fault,
        Person::*,
        Transport::{TelegramPolling, TelegramWebhook},
        telegram::{self, GROUP, TOKEN, WEBHOOK_SECRET, as_message},
    },
    *,
};

fn refusal(status: u16, description: &str, parameters: Value) -> Fault {
    Fault::Answer(
        status,
        merged(telegram::refusal(status, description), json!({ "parameters": parameters })),
    )
}

#[tokio::test]
async fn a_webhook_needs_its_secret_and_a_bad_update_stops_nothing() {
    let stage = Stage::start(TelegramWebhook).await;
    let post = async |secret: &str, body: String| {
        let request =
            stage.server.with_token(None).request(Method::POST, "/channels/telegram/webhook");
        request
            .header("x-telegram-bot-api-secret-token", secret)
            .body(body)
            .send()
            .await
            .unwrap()
            .status()
    };
    let update = stage.bot.telegram_message(Ana, "1", json!({ "text": "hi" }));
    assert_eq!(post("wrong", update.to_string()).await, 401);
    assert_eq!(stage.site.count("event").await, 0);
    let edited = json!({ "update_id": 70, "edited_message": update["message"] });
    let renumbered = json!({ "update_id": 71, "message": update["message"] });
    for body in [
        json!("{"),
        json!({ "update_id": 72, "widget_query": {} }),
        json!({ "update_id": 73, "message": {} }),
        update.clone(),
        update,
        edited,
        renumbered,
    ] {
        assert_eq!(
            post(WEBHOOK_SECRET, body.as_str().map_or(body.to_string(), str::to_owned)).await,
            200
        );
    }
    assert_eq!(stage.settled("1").await, ["echo: hi"]);
    until("the webhook is set", async || {
        stage.bot.world().webhook == "https://bot.example/channels/telegram/webhook"
    })
    .await;
}

#[tokio::test]
async fn polling_passes_what_it_cannot_use_and_follows_ids_that_start_over() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.will_fail("getUpdates", 1, Fault::Answer(502, json!("Bad Gateway")));
    bot.send(json!({ "update_id": 5000, "widget_query": {} }));
    stage.settled("1").await;
    // The call that confirmed it is ended, as its timeout would end it.
    bot.world().polls += 1;
    until("it polls afresh", async || {
        bot.calls("getUpdates").last().is_some_and(|call| call["offset"].is_null())
    })
    .await;
    bot.tell(Ana, "hi");
    assert_eq!(stage.settled("1").await, ["echo: hi"]);
    assert!(!stage.server.log().contains(TOKEN));
}

#[tokio::test]
async fn an_album_is_one_turn_with_all_its_photos() {
    let stage = Stage::start(TelegramPolling).await;
    for (n, bytes) in ["one", "two", "six"].into_iter().enumerate() {
        stage.bot.world().files.insert(format!("big{n}"), ("", bytes.into()));
        let sizes = json!([{ "file_id": "small", "width": 90 }, { "file_id": format!("big{n}"), "width": 800 }]);
        let caption = (n == 1).then_some("😀 @acme_bot look");
        stage.bot.telegram_say(
            Ana,
            GROUP,
            json!({ "media_group_id": "g", "photo": sizes, "caption": caption }),
        );
        // The gap is the input here, and no wait for a result.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(stage.settled(GROUP).await, ["echo: 😀  look"]);
    assert_says!(stage.fake.last().body, "image/jpeg;base64,b25l", "base64,dHdv", "base64,c2l4");
    stage.site.assert_settled(1).await;
}

#[tokio::test]
async fn in_a_group_only_what_is_for_the_bot_gets_a_turn_and_each_topic_is_a_conversation() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    let from = |id: i64, is_bot: bool| json!({ "id": id, "is_bot": is_bot, "first_name": "X" });
    for unheard in [
        json!({ "text": "hello all" }),
        json!({ "text": "mail me@acme_bot or @acme_bots" }),
        json!({ "text": "/help@other_bot" }),
        json!({ "text": "@acme_bot hi", "from": from(77, true) }),
        json!({ "text": "@acme_bot hi", "from": from(1, false), "sender_chat": telegram::chat(GROUP) }),
        json!({ "new_chat_members": [from(5, false)] }),
    ] {
        bot.telegram_say(Ana, GROUP, unheard);
    }
    assert_eq!(stage.settled(GROUP).await, [""; 0]);

    bot.telegram_say(
        Ana,
        GROUP,
        json!({ "text": "@acme_bot, one", "message_thread_id": 7, "is_topic_message": true }),
    );
    let first = bot.shows(GROUP, "echo: one").await;
    assert_eq!(first.arguments["message_thread_id"], 7);
    bot.telegram_say(
        Ana,
        GROUP,
        json!({ "text": "two", "message_thread_id": 7, "reply_to_message": as_message(&first) }),
    );
    assert_eq!(bot.shows(GROUP, "two").await.arguments["message_thread_id"], Value::Null);
    assert_eq!(stage.fake.last().asked.len(), 1);
    assert_says!(stage.fake.last().asked[0], r#"{"author":"you, the bot","text":"echo: one"}"#);
}

#[tokio::test]
async fn a_marked_passage_is_quoted_and_no_passing_refusal_loses_the_answer() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.will_fail(
        "sendMessageDraft",
        0,
        refusal(429, "Too Many Requests", json!({ "retry_after": 3600 })),
    );
    bot.will_fail(
        "sendMessage",
        0,
        refusal(400, "Bad Request: CHAT is temporarily unavailable", json!({})),
    );
    let reply = json!({ "text": "true?", "external_reply": {}, "quote": { "text": "it rains" } });
    bot.telegram_say(Ana, "1", reply);
    assert_says!(stage.settled("1").await.concat(), r#"someone in another chat","text":"it rains"#);
}

#[tokio::test]
async fn a_draft_streams_and_its_stop_button_cancels() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    stage.fake.will([Act::SayHalf("**Half** of it and more"), Act::SayHalf("Half of it and more")]);
    bot.tell(Ana, "go");
    until("the draft has text", async || bot.calls("sendMessageDraft").len() == 2).await;
    let drafts = bot.calls("sendMessageDraft");
    assert_eq!(
        (column(&drafts, "/text"), &drafts[1]["can_stop"]),
        (vec![String::new(), "Half of".to_owned()], &json!(true))
    );
    bot.telegram_update(
        "stopped_message_generation",
        json!({ "chat": telegram::chat("1"), "draft_id": drafts[1]["draft_id"] }),
    );
    assert_eq!(stage.settled("1").await, ["Stopped."]);

    bot.mention(Ana, "go");
    let draft = bot.shows(GROUP, "Half of").await;
    bot.press(Ben, &draft, "Stop");
    bot.whispers("not working on anything for you").await;
    bot.press(Ana, &draft, "Stop");
    assert_eq!(stage.settled(GROUP).await, ["Stopped."]);
}

#[tokio::test]
async fn refused_markup_goes_as_plain_text_and_a_rate_limit_is_waited_out() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.will_fail(
        "sendMessage",
        0,
        refusal(400, "Bad Request: can't parse entities: unknown", json!({})),
    );
    bot.tell(Ana, "**bold** `@ben`");
    assert_eq!(stage.settled("1").await, ["echo: bold @\u{2060}ben"]);
    assert_eq!(
        Vec::from_iter(bot.calls("sendMessage").iter().map(|call| call["entities"].is_null())),
        [false, true]
    );

    bot.will_fail(
        "sendMessage",
        0,
        refusal(429, "Too Many Requests: retry after 3", json!({ "retry_after": 3 })),
    );
    bot.tell(Ben, "hi");
    stage.struck(2).await;
    bot.tell(Ben, "more");
    assert_eq!(stage.settled("2").await, ["echo: hi", "echo: more"]);
    let calls = Vec::from_iter(
        bot.world().calls.iter().filter(|(_, call, _)| call["chat_id"] == 2).cloned(),
    );
    let refused = calls.iter().position(|(method, ..)| method == "sendMessage").unwrap();
    assert!(calls[refused + 1].2 - calls[refused].2 >= Duration::from_secs(3), "{calls:?}");
}

#[tokio::test]
async fn a_send_in_doubt_is_repeated_once_and_the_doubt_is_recorded() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.will_fail("sendMessage", 0, Fault::Reset);
    bot.tell(Ana, "hi");
    assert_eq!(stage.settled("1").await, ["echo: hi"; 2]);
    assert_says!(stage.cli("channels outbox").await.stdout, "sent", "It may have arrived twice.");

    (0..3).for_each(|_| bot.will_fail("sendMessage", 0, Fault::Reset));
    bot.tell(Ben, "hi");
    assert_eq!(stage.settled("2").await, ["echo: hi"; 2]);
    assert_says!(
        stage.cli("channels outbox --state parked").await.stdout,
        "telegram:2",
        "no telling"
    );
    assert_eq!(stage.fake.record().seen.len(), 2);
}

#[tokio::test]
async fn an_outage_does_not_use_up_the_second_copy_and_what_cannot_be_read_is_said() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.telegram_say(Ben, "2", json!({ "contact": { "phone_number": "1", "first_name": "A" } }));
    assert_says!(stage.settled("2").await.concat(), "I could not read that: it is a contact");
    for method in ["sendMessage", "getMe"] {
        bot.will_fail(method, 0, Fault::Answer(502, json!("Bad Gateway")));
    }
    let words = json!(["a ", { "type": "bold", "text": "b" }]);
    bot.telegram_say(
        Ana,
        "1",
        json!({ "rich_message": { "blocks": [{ "type": "paragraph", "text": words }] } }),
    );
    assert_eq!(stage.settled("1").await, ["echo: a b"]);
    let order = Vec::from_iter(
        bot.world()
            .calls
            .iter()
            .map(|(method, ..)| method.clone())
            .filter(|method| method != "getUpdates"),
    );
    assert_eq!(order[order.len() - 4..], ["sendMessage", "getMe", "getMe", "sendMessage"]);
}

#[tokio::test]
async fn a_lost_reply_link_and_a_moved_group_are_got_round_and_a_block_is_parked() {
    let stage = Stage::start(TelegramPolling).await;
    let bot = &stage.bot;
    bot.will_fail(
        "sendMessage",
        0,
        refusal(400, "Bad Request: message to be replied not found", json!({})),
    );
    bot.mention(Ana, "hi");
    assert_eq!(bot.shows(GROUP, "echo: hi").await.under, None);
    bot.will_fail(
        "sendMessage",
        0,
        refusal(
            400,
            "Bad Request: group chat was upgraded to a supergroup chat",
            json!({ "migrate_to_chat_id": -1009 }),
        ),
    );
    bot.mention(Ana, "moved");
    bot.shows("-1009", "echo: moved").await;

    for text in ["one", "two"] {
        bot.will_fail(
            "sendMessage",
            0,
            refusal(403, "Forbidden: bot was blocked by the user", json!({})),
        );
        bot.tell(Ben, text);
        stage.settled("2").await;
    }
    bot.tell(Ben, "three");
    assert_eq!(stage.settled("2").await, ["echo: three"]);
    assert_eq!(stage.cli("channels --json").await.json()[0]["parkedCount"], 2);
    let parked = stage.cli("channels outbox --state parked --json").await.json();
    assert_says!(parked, "blocked by the user");
    stage.cli(&format!("channels outbox discard {}", id(&parked[0]))).await.exits(0);
    assert_says!(
        stage.cli(&format!("channels outbox retry {}", id(&parked[0]))).await.exits(2).stderr,
        "is parked"
    );
    stage.cli("channels outbox retry --channel telegram").await.exits(0);
    assert_eq!(stage.settled("2").await, ["echo: three", "echo: one"]);
}
