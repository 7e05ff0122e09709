//! What holds on every platform.

use serde_json::json;

use crate::support::{
    platform::{Fault, Person::*, Platform, Transport},
    *,
};

on_transports!(
    a_message_gets_one_answer_and_its_conversation_goes_on,
    work_is_shown_as_it_goes_and_the_answer_takes_its_place,
    a_message_that_joins_a_turn_shares_its_one_answer,
    a_background_answer_and_a_failure_reach_their_thread,
    a_long_answer_is_split_and_pings_nobody,
    a_stranger_is_told_once_and_a_code_lets_them_in,
    a_flood_is_limited_and_its_sender_is_told,
    commands_start_over_report_and_stop,
    an_agent_writes_to_a_destination_and_sends_a_file,
    a_burst_keeps_its_order_and_the_rate_limit
    => [slack: SlackSocket, telegram: TelegramPolling]
);

async fn a_message_gets_one_answer_and_its_conversation_goes_on(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, chat) = (&stage.bot, &stage.bot.direct_chat(Ana));
    bot.tell(Ana, "1 < 2 & é😀");
    assert_eq!(stage.settled(chat).await, ["echo: 1 < 2 & é😀"]);
    bot.tell(Ana, "ask shop call charge");
    assert_eq!(stage.settled(chat).await[1..], ["[[done]]"]);
    assert_eq!(stage.fake.last().asked, ["1 < 2 & é😀", "ask shop call charge"]);
    assert_says!(stage.fake.last().instructions, "acting for ana@example.com");

    let asked = bot.mention(Ben, "hi");
    assert_eq!(stage.settled(bot.group()).await, ["echo: hi"]);
    assert_eq!(bot.replies(bot.group())[0].under, Some(asked));
    assert_says!(
        stage.fake.last().instructions,
        "acting for ben@example.com",
        "other people can read"
    );
    stage.site.assert_settled(4).await;
}

async fn work_is_shown_as_it_goes_and_the_answer_takes_its_place(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, group) = (&stage.bot, stage.bot.group());
    stage.fake.will([
        Act::Follow,
        Act::Follow,
        Act::Follow,
        Act::SayHalf("The first half, and the other"),
    ]);
    bot.mention(Ana, "ask shop call charge");
    let draft = bot.shows(group, "The first half").await;
    assert_says!(draft.text, "dispatch asks shop", "shop calls charge");
    let (first, ..) = bot
        .world()
        .calls
        .iter()
        .find(|(_, arguments, _)| arguments.to_string().contains(group))
        .unwrap()
        .clone();
    assert_eq!(
        first,
        if transport.is_slack() { "agents.sessions.setStatus" } else { "sendChatAction" }
    );

    stage.fake.open_gate();
    assert_eq!(stage.settled(group).await, ["The first half, and the other"]);
    assert_eq!(stage.site.count("draft").await, 0);
    if transport.is_slack() {
        assert_eq!(bot.replies(group)[0].id, draft.id);
        assert_eq!(
            column(&bot.calls("agents.sessions.setStatus"), "/status"),
            ["processing", "active"]
        );
    }
}

async fn a_message_that_joins_a_turn_shares_its_one_answer(transport: Transport) {
    let stage = Stage::with(transport, "app: shop", "").await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Ana));
    bot.tell(Ana, "call slow-charge");
    stage.fake.sees_runs("slow-charge", 1).await;
    bot.tell(Ana, "and this");
    until("it is accepted", async || {
        stage.site.count("conversation WHERE inbox_written = 2").await == 1
            && stage.site.count("lane").await == 0
    })
    .await;
    assert_eq!(stage.fake.record().seen.len(), 1, "a second turn has begun");
    stage.fake.open_gate();
    assert_eq!(stage.settled(own).await, ["echo: and this"]);
    stage.site.assert_settled(2).await;
}

async fn a_background_answer_and_a_failure_reach_their_thread(transport: Transport) {
    let mut stage = Stage::with(transport, "app: shop", "").await;
    let own = &stage.bot.direct_chat(Ana);
    stage.bot.tell(Ana, "detach - call slow-read");
    stage.fake.sees_runs("slow-read", 1).await;
    until("the first words are sent", async || {
        stage.site.count("parcel WHERE state = 'sent'").await == 1
    })
    .await;
    stage.kill_and_restart().await;
    stage.fake.open_gate();
    let texts = stage.settled(own).await;
    assert_eq!(texts.len(), 2, "{texts:?}");
    assert_says!(texts[1], "reports:", "[done]");

    stage.fake.will([Act::Fail(401, vec![], json!({ "error": { "message": "bad key" } }))]);
    stage.bot.tell(Ana, "hi");
    assert_says!(stage.settled(own).await[2], "I could not finish this.", "bad key");
}

async fn a_long_answer_is_split_and_pings_nobody(transport: Transport) {
    let stage = Stage::start(transport).await;
    let lines = Vec::from_iter((0..700).map(|n| format!("let line_{n} = \"😀\";")));
    stage.fake.will([Act::Say(format!(
        "<!channel> @here <@U2> @ben [x](tg://user?id=2)\n\n```rust\n{}\n```\n\nThe end.",
        lines.join("\n")
    ))]);
    stage.bot.tell(Ana, "go");
    let texts = stage.settled(&stage.bot.direct_chat(Ana)).await;
    let (whole, posts) = (texts.join("\n"), stage.bot.replies(&stage.bot.direct_chat(Ana)));
    assert_eq!(Vec::from_iter(whole.lines().filter(|line| line.starts_with("let "))), lines);
    assert!(whole.ends_with("The end.") && texts.len() > 2);
    let sent = json!(Vec::from_iter(posts.iter().map(|post| &post.arguments))).to_string();
    for ping in if transport.is_slack() {
        ["<!channel", "@here", "<@U2"]
    } else {
        ["@here", "@ben", "text_link"]
    } {
        assert!(!sent.contains(ping), "{ping}");
    }
    for post in posts.iter().filter(|post| post.text.contains("let ")) {
        assert!(if transport.is_slack() {
            post.text.matches("```").count() == 2
        } else {
            post.arguments["entities"][0]["language"] == "rust"
        });
    }
}

async fn a_stranger_is_told_once_and_a_code_lets_them_in(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Stranger));
    let link = |code: &str| format!("/link {code}");
    for text in ["hi", "hello?", &link("2222-2222-2222")] {
        bot.tell(Stranger, text);
    }
    let texts = stage.settled(own).await;
    assert_eq!((texts.len(), stage.site.count("task").await), (2, 0));
    assert_says!(texts[0], "dispatchd users link", "link CODE");
    assert_says!(texts[1], "wrong, used or expired");

    let code = stage.cli("users link Dee@example.com").await.exits(0).stdout;
    bot.tell(Stranger, &code.trim().to_lowercase());
    bot.tell(Stranger, &link(code.trim()));
    bot.tell(Stranger, "hi");
    let texts = stage.settled(own).await;
    assert_eq!(texts[2], "You are now linked as dee@example.com.");
    assert!(texts[4].starts_with("echo: ") && texts[4].ends_with("hi"));
    assert_says!(texts[3], "wrong, used or expired");
    assert_says!(stage.fake.last().instructions, "acting for dee@example.com");

    let listed = stage.cli("channels identities --user dee@example.com --json").await.json();
    stage
        .cli(&format!("channels unlink {} {}", bot.name, listed[0]["userId"].as_str().unwrap()))
        .await
        .exits(0);
    stage.cli("users add ana@example.com").await.exits(0);
    stage.cli("users disable ana@example.com").await.exits(0);
    bot.tell(Stranger, "again");
    bot.tell(Stranger, "/help");
    bot.tell(Ana, "hi");
    assert_eq!(stage.settled(&bot.direct_chat(Ana)).await, ["ana@example.com has been disabled."]);
    assert_eq!(stage.settled(own).await[5..], texts[..1]);
    assert_eq!(stage.site.count("task").await, 1);
}

async fn a_flood_is_limited_and_its_sender_is_told(transport: Transport) {
    let stage =
        Stage::with(transport, "allowGuests: true", "limits: { messagesPerMinute: 2 }").await;
    (0..20).for_each(|n| drop(stage.bot.tell(Ana, &format!("n{n}"))));
    stage.bot.tell(Stranger, "hi");
    let texts = stage.settled(&stage.bot.direct_chat(Ana)).await;
    // A minute may end in the middle of it.
    assert!(
        (1..=2).contains(
            &texts.iter().filter(|text| text.contains("limits.messagesPerMinute")).count()
        ),
        "{texts:?}"
    );
    assert_eq!(stage.site.count("task WHERE subject = 'ana@example.com'").await, 2);
    assert_eq!(stage.bot.texts(&stage.bot.direct_chat(Stranger)), ["echo: hi"]);
    assert_eq!(stage.site.count("task WHERE subject LIKE 'guest:%4'").await, 1);
}

async fn commands_start_over_report_and_stop(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Ana));
    let command = async |name: &str, phrase: &str| match transport.is_slack() {
        true => {
            bot.slack_command(Ana, own, name);
            bot.whispers(phrase).await;
        }
        false => {
            bot.tell(Ana, &format!("/{}@acme_bot", name.to_uppercase()));
            bot.shows(own, phrase).await;
        }
    };
    command("help", "shop: All about shop.").await;
    bot.tell(Ana, "ask shop call slow-charge");
    stage.fake.sees_runs("slow-charge", 1).await;
    command("status", "Working on: ask shop call slow-charge").await;
    command("stop", "Stopped.").await;
    assert_eq!(stage.settled(own).await.last().unwrap(), "Stopped.");
    assert_eq!(stage.site.count("task WHERE state = 'canceled'").await, 2);
    command("new", "starts a new conversation.").await;
    stage.settled(own).await;
    bot.tell(Ana, "hi");
    bot.shows(own, "echo: hi").await;
    assert_eq!(stage.fake.last().asked, ["hi"]);
}

async fn an_agent_writes_to_a_destination_and_sends_a_file(transport: Transport) {
    let (bot, fake) = (Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("app: shop", "")).await;
    site.action(
        "report",
        "artifact: true\ninput: { name: string, base64: string }\ncommand: [cat]",
    );
    let stage = Stage::open(site, bot, fake).await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Ana));
    let write = |to: &str| {
        format!(
            "call send-platform-message {}",
            json!({ "destination": to, "text": "All *is* well" })
        )
    };
    let shop = stage.server.app("shop");
    assert_says!(answer(&shop.ask(&write("ops")).await), "there is none");
    assert!(!stage.fake.last().tools.contains(&"send-platform-message".to_owned()));

    stage
        .cli(&format!(
            "channels destinations set ops {}:{} --description Incidents",
            bot.name,
            bot.group()
        ))
        .await
        .exits(0);
    stage
        .cli(&format!("channels destinations set other {}:{own} --app dispatch", bot.name))
        .await
        .exits(0);
    assert_says!(answer(&shop.ask(&write("other")).await), "must be a saved one (ops)");
    assert_says!(answer(&shop.ask(&write("ops")).await), "queued for ops");
    assert_says!(stage.fake.last().body, "ops: Incidents");
    assert_eq!(
        stage.settled(bot.group()).await,
        [if transport.is_slack() { "All *is* well" } else { "All is well" }]
    );

    bot.tell(Ana, r#"call report {"name": "../a.png", "base64": "iVBORwD/"}"#);
    assert_eq!(
        stage.settled(own).await,
        [".._a.png", "[The file .._a.png (6 bytes) is being sent to the person's chat.]"]
    );
    assert_eq!(bot.replies(own)[0].file.as_deref(), Some(&b"\x89PNG\0\xff"[..]));
    bot.tell(Ana, r#"call report {"name": "b", "base64": "?"}"#);
    bot.shows(own, "its result is not a file").await;
}

async fn a_burst_keeps_its_order_and_the_rate_limit(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (bot, own) = (&stage.bot, &stage.bot.direct_chat(Ana));
    stage.cli(&format!("channels destinations set ana {}:{own}", bot.name)).await.exits(0);
    bot.will_fail(bot.post_method(), 1, Fault::Answer(502, json!("Bad Gateway")));
    let texts = Vec::from_iter((0..10).map(|n| format!("n{n}")));
    for text in &texts {
        stage
            .server
            .ask(&format!(
                "call send-platform-message {}",
                json!({ "destination": "ana", "text": text })
            ))
            .await;
    }
    assert_eq!((stage.settled(own).await, bot.world().throttled), (texts, 0));
}

#[tokio::test]
async fn two_bots_of_one_kind_each_reach_their_own_app() {
    let (front, till, fake) = (
        Platform::start(Transport::SlackWebhook),
        Platform::named(Transport::SlackWebhook, "till"),
        Fake::start(),
    );
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let channels = format!(
        "channels:\n  {}\n  {}",
        front.settings(&mut site, ""),
        till.settings(&mut site, "app: shop")
    );
    site.configure("openai-compatible", "", &channels);
    let stage = Stage::open(site, front, fake).await;
    till.aim_at(&stage.server);

    // Two apps that one message mentions can be given the same event id.
    let event = platform::slack::envelope(&till.slack_message(
        Ana,
        "C1",
        json!({ "text": "<@UBOT> call charge" }),
    ));
    till.send(event.clone());
    till.shows("C1", "[done]").await;
    stage.bot.send(event);
    stage.bot.shows("C1", "There is no tool named").await;
}
