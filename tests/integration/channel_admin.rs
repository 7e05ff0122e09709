//! Setting channels up, and finding out what is wrong with them.

use serde_json::{Value, json};

use crate::support::{
    platform::{Fault, Person::*, Platform, Transport::*, slack, telegram},
    *,
};

on_both_engines!(a_channel_is_added_changed_and_removed_while_the_server_runs);

async fn health(server: &Server) -> Value {
    server.admin.list("ListChannels", json!({})).await.remove(0)
}

async fn a_channel_is_added_changed_and_removed_while_the_server_runs(engine: Engine) {
    let (bot, fake) = (Platform::named(TelegramPolling, "desk"), Fake::start());
    let stage = Stage::open(Site::with_fake(engine, &fake).await, bot, fake).await;
    let (bot, server) = (&stage.bot, &stage.server);
    let add = |token: &str| {
        format!(
            "channels add desk --kind telegram --bot-token {token} --api-url {} --users 1=ana@example.com",
            bot.url
        )
    };
    for pasted in [telegram::TOKEN, slack::BOT_TOKEN] {
        let refusal = stage.cli(&add(pasted)).await.exits(2).stderr;
        assert!(
            refusal.contains("dispatchd secrets set NAME") && !refusal.contains(pasted),
            "{refusal}"
        );
    }
    stage.site.pipe(&["secrets", "set", "BOT"], "999:revoked").await.exits(0);
    stage.cli(&add("BOT")).await.exits(0);
    assert_says!(stage.cli(&add("BOT")).await.exits(1).stderr, "already");
    until("it is failing", async || health(server).await["health"] == "FAILING").await;
    assert_says!(
        stage.cli("channels").await.stdout,
        "desk",
        "polling",
        "failing",
        "wrong or has been revoked"
    );

    stage.site.pipe(&["secrets", "set", "BOT"], telegram::TOKEN).await.exits(0);
    bot.tell(Ana, "hi");
    assert_eq!(stage.settled("1").await, ["echo: hi"]);
    assert_eq!(server.admin.audit(json!({ "operation": "secret.use" })).await.len(), 2);

    let admin = server
        .admin
        .with_token(Some(&server.admin.token("", "ops@example.com", "ADMIN", &["admin"]).await));
    let elsewhere = json!({ "name": "slack", "settings": { "botToken": "BOT", "appToken": "BOT", "apiUrl": stage.fake.url } });
    assert_says!(admin.refusal("CreateChannel", elsewhere).await, "the server's owner");
    server
        .admin
        .call("CreateMember", json!({ "email": "boss@example.com", "role": "OWNER" }))
        .await;
    let as_boss = json!({ "name": "desk", "settings": { "users": { "5": "boss@example.com" } }, "updateMask": "users" });
    assert_says!(admin.refusal("UpdateChannel", as_boss).await, "the role `owner`");
    assert_says!(
        stage.cli("channels change desk --app nope").await.exits(2).stderr,
        "unknown app `nope`"
    );
    stage.cli("channels change desk --app shop").await.exits(0);
    until("it is listening", async || health(server).await["detail"] == "@Acme_bot").await;
    bot.tell(Ana, "call charge");
    assert_eq!(stage.settled("1").await[1..], ["[done]"]);

    stage.cli("channels destinations set ops desk:5").await.exits(0);
    assert_says!(stage.cli("channels remove desk").await.exits(2).stderr, "The destination ops");
    stage.cli("channels destinations remove ops").await.exits(0);
    (0..9)
        .for_each(|_| bot.will_fail("sendMessage", 0, Fault::Answer(503, json!({ "ok": false }))));
    bot.tell(Ana, "hi");
    until("a third try has failed", async || bot.world().struck >= 3).await;
    assert_says!(stage.cli("channels outbox --state pending").await.stdout, "with 503");
    stage.cli("channels remove desk").await.exits(0);
    until("what it was owed is parked", async || {
        stage.cli("channels outbox --state parked").await.stdout.contains("no channel named")
    })
    .await;
    assert_eq!(stage.cli("channels --json").await.json(), json!([]));
    assert_eq!(
        server
            .request(reqwest::Method::POST, "/channels/desk/webhook")
            .send()
            .await
            .unwrap()
            .status(),
        404
    );
    assert!(!server.log().contains(telegram::TOKEN));
}

#[tokio::test]
async fn test_and_doctor_name_what_is_wrong_and_one_bad_channel_stops_no_other() {
    let (good, fake) = (Platform::start(SlackSocket), Fake::start());
    let (taken, revoked) = (Platform::start(TelegramPolling), Platform::named(SlackWebhook, "old"));
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let channels = [&good, &taken, &revoked].map(|bot| bot.settings(&mut site, ""));
    let revoked = channels[2].replace("SLACK_BOT", "REVOKED");
    site.set("REVOKED", "xoxb-revoked").configure(
        "openai-compatible",
        "",
        &format!("channels:\n  {}\n  {}\n  {revoked}", channels[0], channels[1]),
    );
    site.action("pay", "command: [cat]\nenv: { KEY: '${keys.PAY}' }");
    good.world().scopes = Some("chat:write,users:read");
    taken.world().webhook = "https://other.example/secret-path".into();

    for command in [&["channels", "test"][..], &["doctor"]] {
        let found = site.run(command).await.exits(1).stdout;
        assert_says!(
            found,
            "old botToken: Slack answered auth.test with invalid_auth",
            "lacks app_mentions:read",
            "files:read (for reading files)"
        );
        assert_says!(
            found,
            "a webhook to https://other.example is set",
            "`dispatchd channels test telegram --take-over`",
            "warn  ",
            "telegram privacy mode: it is on",
            "appToken: it opens"
        );
        assert!(!found.contains("secret-path") && !found.contains("xoxb-"));
    }
    assert_eq!(
        (taken.calls("getUpdates").len(), good.world().sockets.opened),
        (0, 0),
        "a command has listened"
    );

    assert_says!(site.run(&["doctor"]).await.stdout, "the secret PAY is not set");

    let stage = Stage::open(site, good, fake).await;
    stage.bot.tell(Ana, "hi");
    assert_eq!(stage.settled("D1").await, ["echo: hi"]);
    until("the conflict shows", async || {
        stage.cli("channels").await.stdout.contains("A webhook is set")
    })
    .await;
    assert_eq!(taken.calls("deleteWebhook").len(), 0);
    stage.cli("channels test telegram --take-over").await.exits(0);
    taken.tell(Ana, "hi");
    taken.shows("1", "echo: hi").await;
    let twin =
        format!("kind: telegram, apiUrl: '{}', botToken: '${{env.TELEGRAM_BOT}}'", taken.url);
    let mut other = Site::with_fake(Engine::Embedded, &stage.fake).await;
    other.set("TELEGRAM_BOT", telegram::TOKEN).configure(
        "openai-compatible",
        "",
        &format!("channels: {{ a: {{ {twin} }}, b: {{ {twin} }} }}"),
    );
    assert_says!(
        other.run(&["channels", "test", "a"]).await.exits(1).stdout,
        "b has the same token"
    );
    assert_says!(stage.cli("channels remove slack").await.exits(1).stderr, "dispatchd.yaml");
}

#[tokio::test]
async fn a_key_file_that_is_replaced_counts_within_seconds() {
    let (bot, fake) = (Platform::start(SlackWebhook), Fake::start());
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let channel = bot.settings(&mut site, "").replace("env.SLACK_SIGNING", "keys.SIGNING");
    site.configure(
        "openai-compatible",
        "",
        &format!("keys: {{ SIGNING: {{ fromFile: key }} }}\nchannels:\n  {channel}"),
    )
    .write("key", "old");
    let stage = Stage::open(site, bot, fake).await;
    let body = json!({ "type": "url_verification" }).to_string();
    let hook = stage.server.request(reqwest::Method::POST, "/channels/slack/webhook");
    assert_eq!(fetch(slack::signed(hook, body, slack::now())).await.0, 401);
    stage.site.write("key", format!("{}\r\n", slack::SIGNING_SECRET));
    stage.bot.tell(Ana, "hi");
    assert_eq!(stage.settled("D1").await, ["echo: hi"]);
}

#[tokio::test]
async fn check_names_each_mistake_in_a_channel() {
    let site = Site::empty();
    site.write("scripted.yaml", "rules: []").write("apps/dispatch/actions/a.yaml", "description: A.\ncommand: [cat]\nneedsApproval: true\napproval: { deliverTo: 'slack:#ops' }");
    site.write(
        "dispatchd.yaml",
        "models: { default: { provider: scripted } }\nchannels:\n  slack:\n    botToken: xoxb-written\n    webhookSecret: ${keys.A}\n    app: shpo\n  \
         desk: { botToken: '${keys.B}' }\n  telegram:\n    bottoken: ${keys.C}\n    apiUrl: ftp://a\n    users: { 12: ana, '@ben': ben@example.com }\n",
    );
    let ran = site.run(&["check"]).await.exits(1);
    let found = ran.stdout + &ran.stderr;
    assert_says!(
        found,
        ":4: warning: a credential is written out",
        ":5: error: `webhookSecret` is only for telegram",
        ":6: error: unknown app `shpo`"
    );
    assert_says!(
        found,
        "no way to hear from Slack",
        "`desk` does not say which platform",
        "Did you mean `botToken`?",
        ":10: error: `apiUrl`"
    );
    assert_says!(found, ":11: error: `ana` is not an email", "\"slack:#ops\" is not CHANNEL:CHAT");
    assert_says!(found, ":11: error: `@ben` is not a user's id", "like https://api.telegram.org");
    assert!(!found.contains("xoxb-written"));
}

#[tokio::test]
async fn the_manifest_needs_no_workspace_and_fits_either_transport() {
    let site = Site::empty();
    let socket = site.run(&["channels", "manifest"]).await.exits(0).json();
    assert_eq!(
        (&socket["settings"]["socket_mode_enabled"], socket.to_string().contains("url")),
        (&json!(true), false)
    );
    let hooked = site
        .run(&[
            "channels",
            "manifest",
            "desk",
            "--name",
            "Help Desk",
            "--public-url",
            "https://bot.example/",
        ])
        .await
        .exits(0)
        .json();
    for place in [
        "/settings/event_subscriptions/request_url",
        "/settings/interactivity/request_url",
        "/features/slash_commands/0/url",
    ] {
        assert_eq!(hooked.pointer(place).unwrap(), "https://bot.example/channels/desk/webhook");
    }
    assert_eq!(hooked["features"]["slash_commands"][0]["command"], "/help-desk");
}
