//! Apps whose agent runs elsewhere. `browser` has those that are made with the real packages.

use actix_web::{HttpResponse, web::Bytes};
use futures::stream;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{stub::*, *};

on_both_engines!(an_approval_outlasts_a_restart_and_the_agent_gets_its_history_and_its_key);

fn sse(events: &Value) -> HttpResponse {
    let frames = events.as_array().unwrap().iter().map(|event| format!("data: {event}\r\n\r\n"));
    HttpResponse::Ok().content_type("text/event-stream").body(String::from_iter(frames))
}

fn delta(text: &str) -> Value {
    json!({ "type": "message-delta", "messageId": "m", "delta": { "type": "text", "text": text } })
}

type Answer = Box<dyn Fn() -> HttpResponse + Send + Sync>;

/// An app for each of these, by its name, with its format and what it answers.
async fn apps(all: Vec<(&'static str, &'static str, Answer)>) -> (Server, Site, Stub, Fake) {
    let (fake, formats) =
        (Fake::start(), Vec::from_iter(all.iter().map(|(name, format, _)| (*name, *format))));
    let stub = Stub::start(move |seen| {
        all.iter().find(|(name, ..)| seen["path"] == format!("/{name}")).unwrap().2()
    });
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    for (name, format) in formats {
        site.app(name, &format!("runtime: {{ url: '{}/{name}', format: {format} }}", stub.url));
    }
    (site.serve().await, site, stub, fake)
}

#[tokio::test]
async fn each_format_gives_its_text_once_and_its_calls() {
    let plain = json!([
        delta("Looking."),
        { "type": "tool-start", "toolCall": { "id": "c", "name": "look", "input": { "order": 7 } } },
        { "type": "tool-done", "toolCallId": "c", "toolName": "look", "status": "completed", "result": "found it" },
        delta("It is "), delta("here."), { "type": "done" },
    ]);
    let message = json!({ "type": "message", "id": "m", "content": [{ "type": "output_text", "text": "It is here." }] });
    let responses = json!([
        { "type": "response.created" },
        { "type": "response.output_item.done", "item": { "type": "mcp_call", "id": "c", "name": "look", "arguments": "{\"order\":7}", "output": "found it", "error": null } },
        { "type": "response.output_text.delta", "item_id": "m", "delta": "It is " }, { "type": "response.output_text.delta", "item_id": "m", "delta": "here." },
        { "type": "response.output_text.done", "text": "It is here." }, { "type": "response.output_item.done", "item": message }, { "type": "response.completed" },
    ]);
    let item = |name, item| json!({ "type": "run_item_stream_event", "name": name, "item": item });
    let agents = json!([
        item("tool_called", json!({ "rawItem": { "type": "function_call", "callId": "c", "name": "look", "arguments": "{\"order\":7}" } })),
        item("tool_output", json!({ "rawItem": { "callId": "c" }, "output": "found it" })),
        { "type": "raw_model_stream_event", "data": { "type": "output_text_delta", "delta": "It is here." } },
        { "type": "raw_model_stream_event", "data": { "type": "model", "event": { "type": "response.output_text.delta", "delta": "It is here." } } },
        item("message_output_created", json!({ "rawItem": message })),
    ]);
    let turn = |kind, block| json!({ "type": kind, "uuid": kind, "parent_tool_use_id": null, "message": { "content": [block] } });
    let claude = json!([
        { "type": "system", "subtype": "init" },
        turn("assistant", json!({ "type": "tool_use", "id": "c", "name": "look", "input": { "order": 7 } })),
        turn("user", json!({ "type": "tool_result", "tool_use_id": "c", "content": [{ "type": "text", "text": "found it" }] })),
        { "type": "stream_event", "event": { "type": "content_block_delta", "delta": { "type": "text_delta", "text": "It is here." } } },
        turn("assistant", json!({ "type": "text", "text": "It is here." })),
        { "type": "result", "subtype": "success", "is_error": false, "result": "It is here." },
    ]);
    let lines = format!(
        "\u{feff}{}",
        String::from_iter(plain.as_array().unwrap().iter().map(|event| format!("{event}\r\n\n")))
    );
    let (server, _site, _stub, fake) = apps(vec![
        ("sse", "plain", Box::new(move || sse(&plain))),
        ("lines", "plain", Box::new(move || HttpResponse::Ok().content_type("application/x-ndjson").body(lines.clone()))),
        ("responses", "openai-responses", Box::new(move || sse(&responses))),
        ("agents", "openai-agents", Box::new(move || sse(&agents))),
        ("claude", "claude-agent", Box::new(move || sse(&claude))),
        ("retried", "vercel-ai", Box::new(|| {
            let said = |delta| json!({ "type": "text-delta", "id": "0", "delta": delta });
            sse(&json!([{ "type": "start-step" }, said("It is gone."), { "type": "reset-step" }, said("It is here."), { "type": "finish" }]))
        })),
        ("whole", "plain", Box::new(|| ok(json!({ "text": "It is here." })))),
    ]).await;
    for app in ["sse", "lines", "responses", "agents", "claude"] {
        let task = server.app(app).ask("Where?").await;
        assert_eq!(answer(&task), "It is here.", "{app}");
        let tree = server
            .admin
            .call("GetTaskTree", json!({ "id": task["id"] }))
            .await
            .to_string()
            .replace('\\', "");
        assert_says!(tree, "look", r#"{"order":7}"#, "found it");
    }
    assert_eq!(answer(&server.app("retried").ask("Where?").await), "It is here.");
    assert!(fake.record().seen.is_empty());
    assert_eq!(answer(&server.ask("ask whole Where?").await), "[It is here.]");
}

#[tokio::test]
async fn what_breaks_off_or_is_unknown_is_named_and_what_had_come_is_kept() {
    let call = json!({ "type": "tool-start", "toolCall": { "id": "c", "name": "look" } });
    let (server, ..) = &apps(vec![
        ("cut", "plain", Box::new(|| sse(&json!([delta("Half of")])))),
        ("later", "plain", Box::new(move || sse(&json!([call, delta("Half of"), { "type": "error", "error": "Out of credit." }])))),
        ("other", "ag-ui", Box::new(|| sse(&json!([delta("Hello")])))),
        ("odd", "plain", Box::new(|| sse(&json!([delta("Hello"), { "type": "confetti" }, { "type": "done" }])))),
        ("untyped", "vercel-ai", Box::new(|| sse(&json!([{ "message": "overloaded" }])))),
        ("pieces", "plain", Box::new(|| sse(&json!([{ "text": "Hel" }, { "text": "lo" }])))),
        ("many", "plain", Box::new(|| ok(Value::from_iter((0..50_000).map(|id| json!({ "type": "tool-start", "toolCall": { "id": id.to_string() } })))))),
        ("unrun", "plain", Box::new(|| sse(&json!([{ "type": "tool-start", "toolCall": { "id": "c", "name": "look" } }, { "type": "done" }])))),
        ("down", "plain", Box::new(|| HttpResponse::ServiceUnavailable().body("Back soon"))),
        ("page", "plain", Box::new(|| HttpResponse::Ok().content_type("text/html").body("<h1>Sign in</h1>"))),
    ]).await;
    for (app, end, words) in [
        ("cut", "FAILED", &["broke off", "Half of"][..]),
        ("later", "FAILED", &["Out of credit", "Half of"]),
        ("other", "FAILED", &["`format`", "message-delta"]),
        ("odd", "COMPLETED", &["Hello", "confetti"]),
        ("untyped", "FAILED", &["overloaded"]),
        ("pieces", "COMPLETED", &["Hello"]),
        ("many", "FAILED", &["more than 500 calls"]),
        ("unrun", "FAILED", &["look, which nobody runs"]),
        ("down", "FAILED", &["503", "Back soon"]),
        ("page", "FAILED", &["not JSON"]),
    ] {
        let task = server.app(app).ask("Hi").await;
        assert_eq!(state(&task), end, "{task}");
        words.iter().for_each(|phrase| assert_says!(said(&task), phrase));
    }
}

async fn an_approval_outlasts_a_restart_and_the_agent_gets_its_history_and_its_key(engine: Engine) {
    let stub = Stub::start(|seen| match seen["body"]["approvals"][0]["approved"].as_bool() {
        Some(is_approved) => {
            ok(json!({ "text": format!("Paid: {is_approved}, with {}", seen["headers"]["x-key"]) }))
        }
        None => sse(
            &json!([{ "type": "approval-request", "approvalId": "a", "toolName": "pay", "input": { "cents": 5 } }]),
        ),
    });
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.app(
        "shop",
        &format!("runtime: {{ url: '{}', headers: {{ X-Key: '${{keys.PAY}}' }} }}", stub.url),
    );
    let server = site.serve().await;
    server.admin.grant("PAY", "value-of-the-key", &stub.url).await;
    let task = server.member("ana@example.com").app("shop").send(message_in("c", "Pay it")).await;
    let approval = waits(&task, "approval").remove(0);
    assert_eq!((&approval["action"], &approval["input"]), (&json!("pay"), &json!({ "cents": 5 })));

    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    let (ana, approver) =
        (server.member("ana@example.com").app("shop"), server.approver("ana@example.com").await);
    approver.decide(&approval, "approve").await;
    let paid = ana.ended(&task["id"]).await;
    assert!(
        answer(&paid).starts_with("Paid: true") && !answer(&paid).contains("value-of-the-key"),
        "{paid}"
    );

    let task = ana.send(message_in("c", "Again")).await;
    approver.decide(&waits(&task, "approval")[0], "deny").await;
    assert_says!(answer(&ana.ended(&task["id"]).await), "Paid: false");
    let seen = stub.seen(|_| true);
    assert_says!(seen[3]["body"]["approvals"][0]["reason"], "ana@example.com");
    let (first, third) = (&seen[0]["body"], &seen[2]["body"]);
    assert_eq!(
        column(third["messages"].as_array().unwrap(), "/role"),
        ["user", "assistant", "user"]
    );
    assert_eq!(
        (seen.len(), &third["threadId"], &third["user"]["email"], &seen[0]["headers"]["x-key"]),
        (4, &first["threadId"], &json!("ana@example.com"), &json!("value-of-the-key"))
    );
}

#[tokio::test]
async fn a_message_that_a_crash_cuts_off_is_sent_again_only_if_that_is_safe() {
    for (more, runs) in [("", 1), (", idempotent: true", 2)] {
        let fake = Fake::start();
        let site = Site::with_fake(Engine::Embedded, &fake).await;
        let server = site
            .app("shop", &format!("runtime: {{ url: '${{env.FAKE}}/tool/hold/agent'{more} }}"))
            .serve()
            .await;
        let task = server.app("shop").begin(message("Hi")).await;
        fake.sees_runs("agent", 1).await;
        server.stop(Signal::KILL).await;
        fake.open_gate();
        let ended = site.serve().await.app("shop").ended(&task).await;
        assert_eq!(
            (fake.runs("agent"), ended["metadata"]["errorCode"] == "OUTCOME_UNKNOWN"),
            (runs, runs == 1),
            "{ended}"
        );
    }
}

#[tokio::test]
async fn an_agent_that_keeps_no_state_is_told_of_every_call_before_the_one_approved() {
    let stub = Stub::start(|seen| {
        let parts = seen["body"]["messages"][1]["parts"].as_array().cloned().unwrap_or_default();
        let (last, next) = (parts.len().wrapping_sub(1).to_string(), parts.len().to_string());
        let mut events = vec![
            json!({ "type": "tool-output-available", "toolCallId": last, "output": "paid" });
            parts.len().min(1)
        ];
        events.extend(match parts.len() {
            3 => vec![json!({ "type": "text-delta", "id": "0", "delta": column(&parts, "/state").join(" ") })],
            _ => vec![
                json!({ "type": "tool-input-available", "toolCallId": next, "toolName": "pay", "input": {} }),
                json!({ "type": "tool-approval-request", "toolCallId": next, "approvalId": next }),
            ],
        });
        events.push(json!({ "type": "finish" }));
        sse(&events.into())
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site
        .app("shop", &format!("runtime: {{ url: '{}', format: vercel-ai }}", stub.url))
        .serve()
        .await;
    let (ana, approver) =
        (server.member("ana@example.com").app("shop"), server.approver("ana@example.com").await);
    let mut task = ana.ask("Pay all three").await;
    for exchanges in 2..5 {
        approver.decide(&waits(&task, "approval")[0], "approve").await;
        until("the agent has heard", async || stub.seen(|_| true).len() == exchanges).await;
        until("it has stopped", async || {
            task = ana.task(&task["id"]).await;
            state(&task) != "WORKING"
        })
        .await;
    }
    assert_eq!(answer(&task), "output-available output-available approval-responded");
}

#[tokio::test]
async fn a_message_that_comes_meanwhile_is_heard_once_and_the_first_answer_is_kept() {
    let (open, gate) = watch::channel(false);
    let stub = Stub::start(move |seen| {
        if seen["body"]["prompt"] != "A train" {
            return ok(json!({ "text": "And a hotel." }));
        }
        let events = json!([
            { "type": "tool-start", "toolCall": { "id": "c", "name": "book" } },
            { "type": "tool-done", "toolCallId": "c", "result": "seat 4" },
            delta("Booked."), { "type": "done" },
        ]);
        let mut gate = gate.clone();
        let held = async move {
            gate.wait_for(|is_open| *is_open).await.map(|_| Bytes::from(events.to_string()))
        };
        HttpResponse::Ok().content_type("application/json").streaming(stream::once(held))
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.app("shop", &format!("runtime: {{ url: '{}' }}", stub.url)).serve().await;
    let shop = server.app("shop");
    let first = shop.begin(message_in("c", "A train")).await;
    stub.sees(1, |_| true).await;
    let second = shop.begin(message_in("c", "A hotel too")).await;
    // Reading a message stores nothing, but withdrawing a later one does.
    let withdrawn = shop.begin(message_in("c", "And a boat")).await;
    shop.rpc("CancelTask", json!({ "id": withdrawn })).await;
    until("the turn has heard", async || site.count("inbox").await == 0).await;
    open.send(true).unwrap();

    for task in [first, second] {
        assert_eq!(answer(&shop.ended(&task).await), "Booked.\n\nAnd a hotel.");
    }
    assert_eq!(column(&stub.seen(|_| true), "/body/prompt"), ["A train", "A hotel too"]);
}

#[tokio::test]
async fn an_eval_has_a_mock_in_the_agents_place() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("shop", "runtime: { url: '${env.FAKE}/tool/ok/agent' }").write(
        "apps/dispatch/evals/a.yaml",
        "prompt: ask shop hi\nmocks: { shop: Greetings }\nexpect: { route: [shop], contains: Greetings }",
    );
    site.run(&["eval"]).await.exits(0);
    assert_eq!(fake.runs("agent"), 0);
}
