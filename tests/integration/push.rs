//! Push notifications.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use actix_web::HttpResponse;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{stub::*, *};

on_both_engines!(a_webhook_hears_of_a_pause_and_of_the_end_through_a_crash);

const CREATE: &str = "CreateTaskPushNotificationConfig";

fn pushing(message: Value, url: &str) -> Value {
    json!({ "message": message, "configuration": { "returnImmediately": true, "taskPushNotificationConfig": { "url": url } } })
}

async fn a_webhook_hears_of_a_pause_and_of_the_end_through_a_crash(engine: Engine) {
    let is_up = std::sync::Arc::new(AtomicBool::new(true));
    let up = is_up.clone();
    let webhook = Stub::start(move |_| {
        if up.load(Relaxed) { ok(json!({})) } else { HttpResponse::ServiceUnavailable().finish() }
    });
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server = site.allow(&webhook.url).serve().await;
    let send = pushing(message(r#"ask shop call ask-user {"question": "Which?"}"#), &webhook.url);
    let id = server.rpc("SendMessage", send.clone()).await["task"]["id"].clone();
    let paused = &webhook.sees(1, |_| true).await[0];
    assert_eq!(paused["headers"]["content-type"], "application/a2a+json");
    assert_eq!(waits(&paused["body"]["task"], "question")[0]["question"], "Which?");

    is_up.store(false, Relaxed);
    assert_eq!(answer(&server.send(message_to(&paused["body"]["task"], "red")).await), "[[red]]");
    webhook.sees(2, |_| true).await;
    server.stop(Signal::KILL).await;
    let before = webhook.seen(|_| true).len();
    is_up.store(true, Relaxed);

    let server = site.serve().await;
    assert_eq!(server.rpc("SendMessage", send).await["task"]["id"], id);
    until("the outbox is empty", async || site.count("parcel WHERE state <> 'sent'").await == 0)
        .await;
    let after = &webhook.seen(|_| true)[before..];
    assert_eq!(Vec::from_iter(after.iter().map(|push| answer(&push["body"]["task"]))), ["[[red]]"]);
}

#[tokio::test]
async fn a_webhook_cannot_lead_to_a_private_address() {
    let inner = Stub::start(|_| ok(json!({})));
    let to = inner.url.clone();
    let allowed = Stub::start(move |_| {
        HttpResponse::TemporaryRedirect().insert_header(("location", to.as_str())).finish()
    });
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.allow(&allowed.url).serve().await;
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let refusal = server
            .rpc("SendMessage", pushing(message("hi"), &inner.url.replace("127.0.0.1", host)))
            .await;
        assert_eq!(refusal["code"], -32602, "{host}: {refusal}");
        assert_says!(refusal, "is a private address", "egress.allowPrivate");
    }
    assert_eq!(site.count("task").await, 0);

    server.rpc("SendMessage", pushing(message("hi"), &allowed.url)).await;
    server.logs("redirects to another origin are not followed").await;

    // It is checked again at each delivery.
    let id = server
        .rpc("SendMessage", pushing(message("ask shop call slow-read"), &allowed.url))
        .await["task"]["id"]
        .clone();
    site.configure("openai-compatible", "", "");
    server.admin.call("ReloadWorkspace", json!({})).await;
    fake.open_gate();
    server.ended(&id).await;
    until("both are parked", async || site.count("parcel WHERE state = 'parked'").await == 2).await;
    assert_says!(site.run(&["channels", "outbox"]).await.stdout, "push", "is a private address");
    assert_eq!((allowed.seen(|_| true).len(), inner.seen(|_| true).len()), (1, 0));
}

#[tokio::test]
async fn webhooks_are_their_callers_own_and_few() {
    let (fake, webhook) = (Fake::start(), Stub::start(|_| ok(json!({}))));
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.allow(&webhook.url).serve().await;
    let (ana, ben) = (server.member("ana@example.com"), server.member("ben@example.com"));
    let task = ana.ask("hi").await["id"].clone();
    let config = |id: usize| json!({ "taskId": task, "id": id.to_string(), "url": webhook.url });
    for id in (0..10).chain([0]) {
        assert_eq!(ana.rpc(CREATE, config(id)).await, config(id));
    }
    assert_says!(ana.rpc(CREATE, config(10)).await, "has 10 webhooks already");
    assert_says!(
        ana.rpc(CREATE, merged(config(0), json!({ "token": "a\r\nb: c" }))).await,
        "no control characters"
    );
    for method in [
        CREATE,
        "GetTaskPushNotificationConfig",
        "ListTaskPushNotificationConfigs",
        "DeleteTaskPushNotificationConfig",
    ] {
        assert_eq!(ben.rpc(method, config(0)).await["code"], -32001, "{method}");
    }

    let list = async |token: &Value| {
        ana.rpc(
            "ListTaskPushNotificationConfigs",
            json!({ "taskId": task, "pageSize": 6, "pageToken": token }),
        )
        .await
    };
    let last = list(&list(&json!("")).await["nextPageToken"]).await;
    assert_eq!(
        last,
        json!({ "configs": Value::from_iter((6..10).map(config)), "nextPageToken": "" })
    );

    // The task had ended before any was set.
    until("each is told", async || site.count("parcel WHERE state = 'sent'").await == 10).await;
    assert_eq!((site.count("parcel").await, webhook.seen(|_| true).len()), (10, 10));

    ana.rpc(CREATE, merged(config(0), json!({ "url": format!("{}/corrected", webhook.url) })))
        .await;
    assert_eq!(state(&webhook.sees(1, at("/corrected")).await[0]["body"]["task"]), "COMPLETED");
}
