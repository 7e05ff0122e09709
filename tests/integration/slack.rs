//! What is particular to Slack.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{
    platform::{
        Fault,
        Person::*,
        Transport::{SlackSocket, SlackWebhook},
        slack::{self, GROUP, as_mention, envelope},
    },
    *,
};

fn hook(stage: &Stage) -> reqwest::RequestBuilder {
    stage.server.with_token(None).request(Method::POST, "/channels/slack/webhook")
}

fn refusal(code: &str) -> Fault {
    Fault::Answer(200, json!({ "ok": false, "error": code }))
}

#[tokio::test]
async fn an_unsigned_stale_or_oversized_request_is_refused_and_an_unknown_one_is_skipped() {
    let stage = Stage::start(SlackWebhook).await;
    let body = envelope(&stage.bot.slack_message(Ana, "D1", json!({ "text": "hi" }))).to_string();
    let status =
        async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    let now = slack::now();
    assert_eq!(status(hook(&stage).body(body.clone())).await, 401);
    assert_eq!(
        status(slack::signed(hook(&stage), body.clone(), now).body(body.replace("hi", "ho"))).await,
        401
    );
    for time in [now - 400, now + 400] {
        assert_says!(
            fetch(slack::signed(hook(&stage), body.clone(), time)).await.1,
            "five minutes"
        );
    }
    assert_eq!(
        status(slack::signed(hook(&stage), body.clone() + &" ".repeat(1 << 20), now)).await,
        413
    );
    until("the refusals are logged, once", async || {
        stage.server.log().matches("a webhook is refused").count() == 1
    })
    .await;

    let odd = envelope(
        &json!({ "type": "message", "channel": "D1\0", "user": "U1", "ts": "1.1", "text": "hi" }),
    );
    for skipped in [
        json!({ "type": "new_kind" }),
        envelope(&json!({ "type": "reaction_added" })),
        envelope(&7.into()),
        odd,
        json!([]),
    ] {
        assert_eq!(status(slack::signed(hook(&stage), skipped.to_string(), now)).await, 200);
    }
    let challenge = json!({ "type": "url_verification", "challenge": "héllo" }).to_string();
    assert_eq!(
        fetch(slack::signed(hook(&stage), challenge, now)).await,
        (200, json!({ "challenge": "héllo" }))
    );
    assert_eq!((stage.site.count("parcel").await, stage.site.count("event").await), (0, 0));
}

#[tokio::test]
async fn a_mention_that_comes_twice_in_either_order_or_is_unfurled_gets_one_turn() {
    let stage = Stage::start(SlackWebhook).await;
    let bot = &stage.bot;
    let [first, second] = ["one", "<https://a.example>"]
        .map(|text| bot.slack_message(Ana, GROUP, json!({ "text": format!("<@UBOT> {text}") })));
    let unfurled = json!({ "type": "message", "subtype": "message_changed", "hidden": true, "channel": GROUP, "ts": "9.9", "message": second });
    let retyped = merged(first.clone(), json!({ "ts": "9.8" }));
    for event in [first.clone(), as_mention(&first), retyped, as_mention(&second), second, unfurled]
    {
        bot.send(envelope(&event));
    }
    bot.slack_say(Ana, GROUP, json!({ "text": "to <@U2>, and to no bot" }));
    let mut texts = stage.settled(GROUP).await;
    texts.sort();
    assert_eq!(texts, ["echo: https://a.example", "echo: one"]);
    stage.site.assert_settled(2).await;
}

#[tokio::test]
async fn an_event_first_seen_as_a_retry_is_answered_once_across_a_restart() {
    let mut stage = Stage::start(SlackWebhook).await;
    let body = envelope(&stage.bot.slack_message(Ana, "D1", json!({ "text": "hi" }))).to_string();
    for retry in [2, 3] {
        let request = slack::signed(hook(&stage), body.clone(), slack::now())
            .header("x-slack-retry-num", retry);
        assert_eq!(request.send().await.unwrap().status(), 200);
        assert_eq!(stage.settled("D1").await, ["echo: hi"]);
        stage.kill_and_restart().await;
    }
    assert_says!(stage.cli("events --duplicated").await.stdout, "dispatchd/channel/slack");
}

#[tokio::test]
async fn in_a_live_thread_each_person_has_a_conversation_and_hears_the_others() {
    let stage = Stage::start(SlackWebhook).await;
    let bot = &stage.bot;
    let root = bot.slack_say(Cai, GROUP, json!({ "text": "The shop is down" }));
    let reply = |person, more: Value| {
        bot.slack_say(person, GROUP, merged(json!({ "thread_ts": root }), more))
    };
    (0..6).for_each(|n| drop(reply(Cai, json!({ "text": format!("log {n}") }))));
    assert_eq!(stage.settled(GROUP).await, [""; 0]);

    stage.fake.will(["for Ana", "for Ben", "the file"].map(|text| Act::Say(text.into())));
    bot.slack_mention(Ana, "why?", json!({ "thread_ts": root }));
    stage.settled(GROUP).await;
    assert_says!(
        stage.fake.last().asked[0],
        r#"{"author":"@U3","text":"The shop is down"}"#,
        "log 5",
        "\nwhy?"
    );

    reply(Stranger, json!({ "text": "me too" }));
    reply(Cai, json!({ "text": "<@U1> lunch?" }));
    reply(Ben, json!({ "subtype": "thread_broadcast", "text": "and now?" }));
    stage.settled(GROUP).await;
    let seen = stage.fake.last();
    assert_eq!(seen.asked.len(), 1);
    assert_says!(seen.asked[0], "for Ana", "and now?");
    assert_says!(seen.instructions, "acting for ben@example.com");

    bot.world().files.insert("F1".into(), ("text/csv", "\u{feff}a,b".into()));
    let file = json!({ "name": "x.csv", "mimetype": "text/csv", "url_private": format!("{}/files/F1", bot.url) });
    reply(Ana, json!({ "subtype": "file_share", "text": "see", "files": [file] }));
    assert_eq!(stage.settled(GROUP).await, ["for Ana", "for Ben", "the file"]);
    assert!(bot.replies(GROUP).iter().all(|post| post.under.as_ref() == Some(&root)));
    let news = stage.fake.last().asked.remove(1);
    assert_says!(news, "and now?", "for Ben", "File \"x.csv\":\na,b");
    assert!(!news.contains("for Ana") && !news.contains("log 5"), "{news}");
}

#[tokio::test]
async fn what_is_attached_to_a_message_is_read_too() {
    let stage = Stage::start(SlackWebhook).await;
    let bot = &stage.bot;
    let alert = json!({ "title": "Disk &gt; 90%", "fields": [{ "title": "Host", "value": "db1" }], "fallback": "alert" });
    let root = bot.slack_say(Cai, GROUP, json!({ "text": "", "attachments": [alert] }));

    let rich = json!({ "elements": [{ "elements": [{ "type": "text", "text": "b" }] }] });
    let table = json!({ "blocks": [{ "type": "table", "rows": [[{ "type": "raw_text", "text": "a" }, rich]] }] });
    let preview = json!({ "from_url": "https://example.com", "text": "Buy now" });
    bot.world().files.insert("F1".into(), ("text/plain", "from afar".into()));
    let stub = json!({ "id": "F1", "file_access": "check_file_info" });
    let more = json!({ "thread_ts": root, "attachments": [table, preview], "files": [stub] });
    bot.will_fail(
        "chat.postMessage",
        0,
        Fault::Answer(200, json!({ "ok": false, "error": "team_added_to_org" })),
    );
    stage.fake.will([Act::Say("seen".into())]);
    bot.slack_mention(Ana, "why?", more);

    assert_eq!(stage.settled(GROUP).await, ["seen"]);
    let asked = stage.fake.last().asked.concat();
    assert_says!(asked, r"Disk > 90%\nHost: db1", r#"an attachment","text":"a | b"#, "from afar");
    assert!(!asked.contains("Buy now"), "{asked}");
}

#[tokio::test]
async fn old_sockets_are_closed_and_a_silent_one_is_noticed() {
    let stage = Stage::start(SlackSocket).await;
    let bot = &stage.bot;
    let only_open = async |number| {
        until("one socket is open", async || bot.world().sockets.open == [number].into()).await
    };
    for number in 1..=15 {
        only_open(number).await;
        let reason = if number % 2 == 0 { "warning" } else { "refresh_requested" };
        bot.world().sockets.order = Some(Some(json!({ "type": "disconnect", "reason": reason })));
    }
    only_open(16).await;
    assert!(!bot.world().sockets.had_gap);
    bot.world().sockets.order = Some(None);
    bot.tell(Ana, "hi");
    assert_eq!(stage.settled("D1").await, ["echo: hi"]);
    only_open(17).await;
}

#[tokio::test]
async fn another_bot_gets_no_turn_unless_allowed_and_then_cannot_loop() {
    let stage = Stage::with(
        SlackWebhook,
        "users: { BOK: 'service:alerts' }",
        "serviceAccounts: { alerts: {} }",
    )
    .await;
    let bot = &stage.bot;
    let root = bot.slack_mention(Ana, "hi", json!({}));
    bot.slack_mention(Ana, "own", json!({ "thread_ts": root, "user": "UBOT", "bot_id": "BBOT" }));
    bot.slack_mention(Ana, "ping", json!({ "thread_ts": root, "bot_id": "BOTHER" }));
    bot.slack_say(Ana, GROUP, json!({ "thread_ts": root, "subtype": "bot_message", "bot_id": "BOK", "text": "no mention" }));
    assert_eq!(stage.settled(GROUP).await, ["echo: hi"]);

    (0..15).for_each(|_| {
        drop(bot.slack_mention(Ana, "ping", json!({ "thread_ts": root, "bot_id": "BOK" })))
    });
    stage.settled(GROUP).await;
    assert_eq!(stage.site.count("task WHERE subject = 'service:alerts'").await, 10);
}

#[tokio::test]
async fn a_stream_that_breaks_or_overflows_still_gives_the_whole_answer_once() {
    let words = Vec::from_iter((0..5000).map(|n| format!("w{n}")));
    let (long, short) = (&*words.join(" ").leak(), "one two three four");
    for (fault, answer) in [("message_not_in_streaming_state", short), ("msg_too_long", long)] {
        let stage = Stage::with(SlackWebhook, "app: shop", "").await;
        let bot = &stage.bot;
        bot.will_fail("chat.appendStream", 2, refusal(fault));
        stage.site.action(
            "nap",
            "command: [sh, -c, 'until [ -e $0 ]; do sleep 0.05; done; rm $0', ../../go]",
        );
        stage.server.admin.call("ReloadWorkspace", json!({})).await;
        stage.fake.will(
            [(); 3].map(|()| Act::call("nap", json!({}))).into_iter().chain([Act::SayHalf(answer)]),
        );
        bot.mention(Ana, "go");
        for (method, count) in
            [("chat.startStream", 1), ("chat.appendStream", 1), ("chat.appendStream", 2)]
        {
            until("a step is shown", async || bot.calls(method).len() == count).await;
            stage.site.write("go", "");
        }
        stage.struck(1).await;
        stage.fake.open_gate();
        let texts = stage.settled(GROUP).await;
        assert_eq!(texts.join(" "), answer);
        assert!(bot.replies(GROUP).iter().all(|post| !post.is_streaming));
    }
}

#[tokio::test]
async fn a_mention_cannot_be_put_together_across_chunks() {
    let stage = Stage::start(SlackWebhook).await;
    stage.fake.will([Act::SayHalf("Hi <!channel> all")]);
    stage.bot.mention(Ana, "go");
    assert_eq!(stage.bot.shows(GROUP, "Hi").await.text, "Hi ");
    stage.fake.open_gate();
    assert_eq!(stage.settled(GROUP).await, ["Hi <\u{2060}!channel> all"]);
}

#[tokio::test]
async fn the_stop_button_drops_the_request_and_no_more_tools_run() {
    let stage = Stage::start(SlackSocket).await;
    let bot = &stage.bot;
    stage.fake.will([Act::SayHalf("I will now charge the card")]);
    let root = bot.mention(Ana, "go");
    let draft = bot.shows(GROUP, "I will").await;
    let stop = |user: &str| {
        envelope(
            &json!({ "type": "agent_session_stopped", "channel": GROUP, "thread_ts": root, "user": user, "streaming_message_ts": [draft.id] }),
        )
    };
    bot.world().posts.iter_mut().for_each(|post| post.is_streaming = false);
    bot.send(stop("U2"));
    until("the status is set again", async || bot.calls("agents.sessions.setStatus").len() == 2)
        .await;
    assert_eq!(stage.site.count("task WHERE state = 'working'").await, 1);

    bot.send(stop("U1"));
    until("the model's request is dropped", async || stage.fake.record().hang_ups == 1).await;
    assert_eq!(
        (stage.settled(GROUP).await, stage.fake.record().seen.len()),
        (vec!["Stopped.".to_owned()], 1)
    );
    assert_eq!(bot.calls("agents.sessions.setStatus").pop().unwrap()["status"], "active");
}

#[tokio::test]
async fn an_image_is_read_and_one_behind_a_sign_in_page_is_reported() {
    let stage = Stage::start(SlackWebhook).await;
    let bot = &stage.bot;
    bot.world().files.insert("F1".into(), ("image/png", b"png".into()));
    let file = |name: &str, kind: &str, url: String| json!({ "name": name, "mimetype": kind, "url_private_download": url });
    bot.slack_say(Ana, "D1", json!({ "subtype": "file_share", "text": "", "files": [file("a.png", "image/png", format!("{}/files/F2", bot.url))] }));
    assert_says!(stage.settled("D1").await.concat(), "I could not read a.png", "files:read");
    assert_eq!(stage.site.count("task").await, 0);

    let files = [
        file("b.png", "image/png", format!("{}/files/F1", bot.url)),
        file("c.png", "image/png", format!("{}/tool/ok/elsewhere", stage.fake.url)),
        file("d.zip", "application/zip", format!("{}/files/F1", bot.url)),
    ];
    bot.slack_say(Ana, "D1", json!({ "subtype": "file_share", "text": "look", "files": files }));
    assert_says!(
        stage.settled("D1").await[1],
        "c.png: it is not stored at Slack",
        "d.zip: it is application/zip"
    );
    assert_says!(stage.fake.last().body, "data:image/png;base64,cG5n", "could not read d.zip");
    assert_eq!(stage.fake.runs("elsewhere"), 0);
}

#[tokio::test]
async fn another_workspace_gets_no_turn_unless_it_is_allowed() {
    for (keys, tasks) in [("", 0), ("allowTeams: [T2]", 3)] {
        let stage = Stage::with(SlackWebhook, keys, "").await;
        let bot = &stage.bot;
        bot.slack_mention(Ana, "hi", json!({ "user": "UFAR", "user_team": "T2" }));
        bot.slack_mention(Ana, "hi", json!({ "user": "UFAR", "team": null }));
        bot.slack_mention(Ana, "hi", json!({ "user": "UGUEST" }));
        let mut installed_elsewhere =
            envelope(&bot.slack_message(Ana, "D1", json!({ "text": "hi" })));
        installed_elsewhere["authorizations"][0]["team_id"] = "T2".into();
        bot.send(installed_elsewhere);
        let told = stage.settled(GROUP).await.concat();
        assert_eq!(
            (
                stage.site.count("task").await,
                told.matches("add T2 to this bot's allowTeams").count()
            ),
            (tasks, usize::from(tasks == 0))
        );
        assert_says!(told, "Your id here is UGUEST");
    }
}

#[tokio::test]
async fn after_an_unknown_outcome_the_post_is_looked_for_and_bad_blocks_go_as_text() {
    let stage = Stage::start(SlackWebhook).await;
    let bot = &stage.bot;
    let faults = [
        (Fault::Reset, 1),
        (refusal("internal_error"), 2),
        (refusal("invalid_blocks"), 2),
        (Fault::Answer(429, json!({})), 2),
    ];
    for (n, (fault, posts)) in faults.into_iter().enumerate() {
        let (before, chat) = (bot.calls("chat.postMessage").len(), format!("C{n}"));
        bot.will_fail("chat.postMessage", 0, fault);
        bot.slack_say(Ana, &chat, json!({ "text": "<@UBOT> hi" }));
        assert_eq!(stage.settled(&chat).await, ["echo: hi"]);
        assert_eq!(bot.calls("chat.postMessage").len() - before, posts);
    }
    assert_eq!(
        (bot.calls("conversations.replies").len(), &bot.replies("C2")[0].arguments["blocks"]),
        (2, &Value::Null)
    );
    stage.site.assert_settled(4).await;
}

#[tokio::test]
async fn a_message_that_cannot_be_taken_in_is_parked_and_can_be_retried() {
    let stage = Stage::start(SlackWebhook).await;
    stage.bot.will_fail(
        "users.info",
        0,
        Fault::Answer(
            200,
            json!({ "ok": false, "error": "missing_scope", "needed": "users:read" }),
        ),
    );
    stage.bot.tell(Ana, "hi");
    assert_says!(
        stage.settled("D1").await.concat(),
        "I could not take this in",
        "add the scope users:read"
    );
    assert_says!(
        stage.cli("channels outbox --state parked").await.stdout,
        "incoming",
        "users:read"
    );
    stage.cli("channels outbox retry --all").await.exits(0);
    assert_eq!(stage.settled("D1").await[1..], ["echo: hi"]);
}

#[tokio::test]
async fn a_file_or_an_approver_that_cannot_be_reached_is_reported_to_the_asker() {
    let stage = Stage::with(SlackWebhook, "app: shop", "").await;
    stage.site.refund("needsApproval: true\napproval: { by: [nobody@example.com] }");
    stage
        .site
        .action("report", "artifact: true\ninput: { name: string, text: string }\ncommand: [cat]");
    stage.server.admin.call("ReloadWorkspace", json!({})).await;
    stage.bot.will_fail(
        "files.getUploadURLExternal",
        0,
        Fault::Answer(
            200,
            json!({ "ok": false, "error": "missing_scope", "needed": "files:write" }),
        ),
    );
    stage.bot.tell(Ana, r#"call report {"name": "a", "text": "b"}"#);
    assert_says!(stage.settled("D1").await.concat(), "I could not send a file", "files:write");
    stage.bot.tell(Ana, "call refund");
    stage.bot.shows("D1", "I could not ask for the approval: no approver is known").await;
}

#[tokio::test]
async fn an_allowed_workspace_cannot_name_one_of_ours_and_a_request_is_no_command() {
    let stage = Stage::with(SlackWebhook, "allowTeams: [T2]", "admins: [far@other.example]").await;
    stage.bot.slack_mention(Ana, "hi", json!({ "user": "UFAR", "user_team": "T2" }));
    assert_says!(stage.settled(GROUP).await.concat(), "I do not know who you are");
    for request in ["link PROJ-1234", "start staging-db", "stop the order"] {
        stage.bot.mention(Ana, request);
        stage.bot.shows(GROUP, &format!("echo: {request}")).await;
    }
}
