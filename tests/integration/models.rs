//! Each provider, against a fake that refuses what the real API refuses.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{fake::PROVIDERS, *};

async fn setup(provider: &str, model: &str) -> (Fake, Site, Server) {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.configure(provider, model, "").serve().await;
    (fake, site, server)
}

async fn for_each_provider(test: impl AsyncFn(&'static str)) {
    futures::future::join_all(PROVIDERS.map(|provider| test(provider))).await;
}

fn fail(status: u16, error: Value) -> Act {
    Act::Fail(status, vec![("retry-after-ms", "1")], json!({ "error": error }))
}

#[tokio::test]
async fn every_provider_calls_tools_keeps_its_thinking_and_counts_cost() {
    for_each_provider(async |provider| {
        let (fake, _site, server) = setup(provider, "price: { input: 10, output: 100, cacheRead: 1 }").await;
        let task = server.app("shop").send(message_in("c", "call charge\ncall nothing")).await;
        assert_says!(answer(&task), "[done | ", "no tool named");
        let usage = json!({ "inputTokens": 2000, "outputTokens": 200, "cacheReadTokens": 800, "cacheWriteTokens": 0, "usd": 0.0328 });
        assert_eq!(task["metadata"]["usage"], usage, "{provider}");

        assert_eq!(answer(&server.app("shop").send(message_in("c", "ünï😀")).await), "echo: ünï😀");
        let thinking = match provider {
            "anthropic" => r#"{"type":"redacted_thinking","data":"opaque","new_field":1}"#,
            "openai" => r#""encrypted_content":"whole""#,
            "gemini" => r#"{"text":"Hm.","thought":true}"#,
            _ => r#""reasoning_content":"Hm.""#,
        };
        assert_eq!(fake.last().body.to_string().matches(thinking).count(), 2, "{provider}");
        assert_says!(fake.last().instructions, "Be shop.");
    })
    .await;
}

#[tokio::test]
async fn the_prefix_is_stable_and_marked_for_caching() {
    let (fake, _site, server) = setup("anthropic", "price: { input: 10, output: 100 }").await;
    let task = server.app("shop").ask("call charge").await;
    assert_eq!(task["metadata"]["usage"]["usd"], 0.0328, "a cached token costs a tenth");
    let [first, second] =
        <[_; 2]>::try_from(fake.record().seen.clone()).unwrap().map(|seen| seen.body);
    assert_eq!(
        (&first["system"], &first["tools"], &first["messages"][0]),
        (&second["system"], &second["tools"], &second["messages"][0])
    );
    assert_eq!(
        (&second["cache_control"]["type"], &second["system"][0]["cache_control"]["type"]),
        (&json!("ephemeral"), &json!("ephemeral"))
    );
}

#[tokio::test]
async fn images_reach_the_model_through_a_delegation() {
    for_each_provider(async |provider| {
        let (fake, _site, server) = setup(provider, "").await;
        let mut message = message("ask shop look");
        let images = [
            json!({ "raw": "iVBORw0KGgo=", "mediaType": "image/png" }),
            json!({ "url": "https://example.com/a.jpg", "mediaType": "image/jpeg" }),
        ];
        message["parts"].as_array_mut().unwrap().extend(images);
        assert_eq!(answer(&server.send(message).await), "[echo: look]");
        let inline = match provider {
            "anthropic" => r#"{"type":"base64","media_type":"image/png","data":"iVBORw0KGgo="}"#,
            "openai" => r#""type":"input_image","image_url":"data:image/png;base64,iVBORw0KGgo=""#,
            "gemini" => r#"{"inlineData":{"mimeType":"image/png","data":"iVBORw0KGgo="}}"#,
            _ => r#""image_url":{"url":"data:image/png;base64,iVBORw0KGgo="}"#,
        };
        assert_says!(fake.record().seen[1].body, inline, "https://example.com/a.jpg");
    })
    .await;
}

#[tokio::test]
async fn after_a_kill_during_a_tool_the_history_is_still_valid() {
    for_each_provider(async |provider| {
        let (fake, site, server) = setup(provider, "").await;
        server.app("shop").begin(message_in("c", "call slow-charge\ncall charge")).await;
        fake.sees_runs("slow-charge", 1).await;
        server.stop(Signal::KILL).await;
        assert_eq!(
            answer(&site.serve().await.app("shop").send(message_in("c", "hi")).await),
            "echo: hi"
        );
        assert_says!(fake.last().body, "outcome is unknown");
    })
    .await;
}

#[tokio::test]
async fn signed_thinking_survives_a_change_of_instructions() {
    let (fake, site, server) = setup("anthropic", "").await;
    answer(&server.app("shop").send(message_in("c", "call charge")).await);
    site.write("AGENTS.md", "New rules.");
    server.logs("reloaded").await;
    for _ in 0..2 {
        assert_eq!(
            answer(&server.app("shop").send(message_in("c", "call charge")).await),
            "[done]"
        );
    }
    assert_eq!(
        std::mem::take(&mut fake.record().rejections).len(),
        1,
        "the old thinking is tried once"
    );
    assert_eq!(
        fake.last().body.to_string().matches("\"signature\"").count(),
        3,
        "the new thinking is kept"
    );
}

#[tokio::test]
async fn a_conversation_moves_between_providers() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    for provider in ["gemini", "anthropic", "openai", "ollama", "gemini"] {
        let ran = site
            .configure(provider, "", "")
            .run(&["invoke", "shop", "call charge\ncall charge", "--context-id", "c"])
            .await;
        assert_eq!(ran.exits(0).stdout, "[done | done]\n");
    }
    assert_eq!(fake.last().asked.len(), 5);
}

#[tokio::test]
async fn a_paused_turn_is_sent_back_unchanged() {
    let (fake, _site, server) = setup("anthropic", "").await;
    let block =
        json!({ "type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {} });
    let events = vec![
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "input_json_delta", "partial_json": "{\"query\":\"x\"}" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "pause_turn" } }),
        json!({ "type": "message_stop" }),
    ];
    fake.will([Act::Raw(events), Act::Say("found".into())]);
    assert_eq!(answer(&server.send(message_in("c", "search")).await), "found");
    let sent_back = json!([{ "type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": { "query": "x" } }]);
    assert_eq!(
        fake.last().body["messages"].as_array().unwrap()[1..],
        [json!({ "role": "assistant", "content": sent_back })]
    );
    assert_eq!(answer(&server.send(message_in("c", "more")).await), "echo: more");
}

#[tokio::test]
async fn half_an_answer_and_then_a_stall_or_a_break_gives_one_answer() {
    for_each_provider(async |provider| {
        let (fake, _site, server) = setup(provider, "stallTimeout: 2s").await;
        fake.will([
            Act::SayHalf("stalled stalled "),
            Act::BreakOff("broken broken "),
            Act::Say("the whole answer".into()),
        ]);
        let mut stream =
            server.stream("SendStreamingMessage", json!({ "message": message("hi") })).await;
        assert_eq!(said(&stream.finish().await), "the whole answer");
        assert_says!(Value::from(stream.items.clone()), "stalled ", "broken ");
        assert_eq!(stream.artifact(), "the whole answer");
    })
    .await;
}

#[tokio::test]
async fn a_requested_wait_is_honoured() {
    let (fake, _site, server) = setup("gemini", "").await;
    let in_body = json!({ "error": { "message": "quota", "details": [{ "retryDelay": "1.5s" }] } });
    fake.will([
        Act::Fail(429, vec![("retry-after", "1")], json!({})),
        Act::Fail(429, vec![], in_body),
    ]);
    assert_eq!(answer(&server.ask("hi").await), "echo: hi");
    // Backing off by ourselves, we would have waited half a second and one second at most.
    let at = fake.record().seen_at.clone();
    assert!(
        at[1] - at[0] >= Duration::from_secs(1) && at[2] - at[1] >= Duration::from_millis(1500)
    );
}

#[tokio::test]
async fn each_failure_reaches_the_asker_with_its_cause() {
    let (fake, _site, server) = setup("openai-compatible", "retries: 1, stallTimeout: 2s").await;
    let chunk = |delta: Value, reason: &str| {
        Act::Raw(vec![
            json!({ "choices": [{ "delta": delta, "finish_reason": reason }] }),
            "[DONE]".into(),
        ])
    };
    let half_call = json!({ "tool_calls": [{ "index": 0, "id": "a", "function": { "name": "charge", "arguments": "{" } }] });
    let cases = [
        (
            fail(500, json!({ "message": "it broke" })),
            2,
            "MODEL_UNAVAILABLE",
            "answered 500: it broke (2 attempts)",
        ),
        (
            fail(429, json!({ "message": "slow down" })),
            2,
            "MODEL_UNAVAILABLE",
            "answered 429: slow down",
        ),
        (Act::SayHalf("never ends"), 2, "MODEL_UNAVAILABLE", "stalled"),
        (
            Act::Raw(vec![json!({ "error": { "message": "overloaded" } })]),
            2,
            "MODEL_UNAVAILABLE",
            "overloaded",
        ),
        (Act::Raw(vec!["{not json".into()]), 2, "MODEL_UNAVAILABLE", "not JSON"),
        (chunk(json!({}), "stop"), 2, "MODEL_UNAVAILABLE", "an empty reply"),
        (
            Act::Fail(429, vec![("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT")], json!({})),
            1,
            "MODEL_UNAVAILABLE",
            "asks for a wait",
        ),
        (
            Act::Fail(500, vec![("x-should-retry", "false")], json!({})),
            1,
            "MODEL_DENIED",
            "answered 500",
        ),
        (
            fail(429, json!({ "code": "insufficient_quota", "message": "pay up" })),
            1,
            "MODEL_DENIED",
            "pay up",
        ),
        (
            fail(401, json!({ "message": format!("bad key {}", fake::KEY) })),
            1,
            "MODEL_DENIED",
            "bad key [redacted]",
        ),
        (chunk(json!({ "content": "Ha" }), "abort"), 2, "MODEL_UNAVAILABLE", "stopped with abort"),
        (
            fail(400, json!({ "message": "You have reached your specified API usage limits." })),
            1,
            "MODEL_DENIED",
            "usage limits",
        ),
        (
            fail(400, json!({ "status": "FAILED_PRECONDITION", "message": "enable billing" })),
            1,
            "MODEL_DENIED",
            "enable billing",
        ),
        (chunk(json!({ "refusal": "I will not" }), "stop"), 1, "MODEL_REJECTED", "I will not"),
        (chunk(half_call, "length"), 1, "MODEL_REJECTED", "maxOutputTokens"),
    ];
    for (act, attempts, code, cause) in cases {
        fake.record().seen.clear();
        fake.will(vec![act; attempts]);
        let task = server.app("shop").send(message_in("c", code)).await;
        assert_eq!(
            (state(&task), &task["metadata"]["errorCode"], fake.record().seen.len()),
            ("FAILED", &json!(code), attempts),
            "{task}"
        );
        assert_says!(said(&task), "The model openai-compatible:fake", cause);
    }
    assert_eq!(fake.runs("charge"), 0);
    assert_eq!(answer(&server.app("shop").send(message_in("c", "hi")).await), "echo: hi");
    assert!(
        !fake.last().asked.contains(&"MODEL_REJECTED".to_owned()),
        "a refused message must not spoil the conversation"
    );
}

#[tokio::test]
async fn the_fallback_takes_over_in_the_middle_of_a_turn() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let spare = "  spare: { provider: gemini, model: fake, baseUrl: '${env.FAKE}', apiKey: '${env.MODEL_KEY}' }";
    let server = site.configure("anthropic", "retries: 0, fallback: spare", spare).serve().await;
    fake.will([Act::Follow, fail(529, json!({ "type": "overloaded_error" }))]);
    assert_eq!(answer(&server.app("shop").ask("call charge").await), "[done]");
    assert!(fake.last().body["contents"].is_array());
}

#[tokio::test]
async fn the_quirks_of_compatible_servers_are_understood() {
    let (fake, _site, server) = setup(
        "openai-compatible",
        "maxOutputTokens: 9, options: { temperature: 0, stream_options: null }",
    )
    .await;
    let delta = |delta: Value| json!({ "choices": [{ "delta": delta }] });
    let signed = json!({ "index": 0, "id": "a", "function": { "name": "charge", "arguments": {} }, "extra_content": { "signature": "s" } });
    let same_index =
        json!({ "index": 0, "id": "b", "function": { "name": "charge", "arguments": "" } });
    let bare = json!({ "function": { "name": "charge", "arguments": "{}" } });
    let calls = [signed, same_index, bare].map(|call| delta(json!({ "tool_calls": [call] })));
    let thought = json!({ "choices": [{ "delta": { "content": "<think>hm</think>\nCut sh" }, "finish_reason": "length" }] });
    fake.will([Act::Raw([&calls[..], &["[DONE]".into()]].concat()), Act::Raw(vec![thought])]);

    assert_eq!(
        answer(&server.app("shop").ask("go").await),
        "Cut sh\n\n(The answer was cut off at the model's output limit.)"
    );
    assert_eq!(fake.last().results, ["done"; 3]);
    let body = fake.last().body;
    assert_eq!(body["messages"][2]["tool_calls"][0]["extra_content"]["signature"], "s");
    assert_eq!(
        (&body["temperature"], &body["max_tokens"], body.get("stream_options")),
        (&json!(0), &json!(9), None)
    );
}

#[tokio::test]
async fn a_routers_signed_reasoning_goes_back_whole_and_is_paid_for() {
    let (fake, _site, server) = setup("openai-compatible", "").await;
    let detail = |detail| json!({ "choices": [{ "delta": { "reasoning_details": [detail] } }] });
    let sealed = json!({ "type": "reasoning.encrypted", "data": "opaque", "index": 1 });
    let call =
        json!({ "index": 0, "id": "a", "function": { "name": "charge", "arguments": "{}" } });
    let usage = json!({ "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 915 });
    fake.will([Act::Raw(vec![
        detail(json!({ "type": "reasoning.text", "text": "H", "signature": null, "index": 0 })),
        detail(json!({ "type": "reasoning.text", "text": "m.", "signature": "s", "index": 0 })),
        detail(sealed.clone()),
        json!({ "choices": [{ "delta": { "tool_calls": [call] } }], "usage": usage }),
        "[DONE]".into(),
    ])]);
    let task = server.app("shop").ask("go").await;
    let joined = json!({ "type": "reasoning.text", "text": "Hm.", "signature": "s", "index": 0 });
    assert_eq!(fake.last().body["messages"][2]["reasoning_details"], json!([joined, sealed]));
    assert_eq!(task["metadata"]["usage"]["outputTokens"], 905 + 100);
}

#[tokio::test]
async fn after_an_empty_reply_claude_is_urged_on() {
    for_each_provider(async |provider| {
        let (fake, _site, server) = setup(provider, "").await;
        fake.will([Act::Follow, Act::Say(String::new()), Act::Say("charged".into())]);
        assert_eq!(
            answer(&server.app("shop").send(message_in("c", "call charge")).await),
            "charged"
        );
        assert_eq!(
            fake.last().asked.concat().contains("Please continue."),
            provider == "anthropic"
        );
        assert_eq!(answer(&server.app("shop").send(message_in("c", "hi")).await), "echo: hi");
    })
    .await;
}

#[tokio::test]
async fn a_window_that_fills_up_is_met_with_a_summary() {
    let full = vec![
        json!({ "type": "message_delta", "delta": { "stop_reason": "model_context_window_exceeded" }, "usage": { "input_tokens": 7 } }),
        json!({ "type": "message_stop" }),
    ];
    let refusal =
        json!({ "message": "input length and `max_tokens` exceed context limit: 9 + 9 > 10" });
    let (fake, _site, server) = setup("anthropic", "").await;
    for (context, act, billed) in [("a", Act::Raw(full), 7), ("b", fail(400, refusal), 0)] {
        answer(&server.send(message_in(context, "one")).await);
        fake.record().seen.clear();
        fake.will([act]);
        let task = server.send(message_in(context, "two")).await;
        assert_says!(answer(&task), "two");
        assert_eq!(task["metadata"]["usage"]["inputTokens"], 2000 + billed);
        assert!(fake.record().seen[1].is_summary());
    }
}

#[tokio::test]
async fn nothing_is_stored_that_is_too_deep_to_read_back() {
    for provider in PROVIDERS {
        let fake = Fake::start();
        let mut site = Site::with_fake(Engine::Embedded, &fake).await;
        let server = site.configure(provider, "retries: 0", "").serve().await;
        let shop = server.app("shop");
        fake.will([Act::Call(vec![("charge".into(), nested(110).to_string())])]);
        assert_says!(shop.send(message_in("c", "hi")).await, "more than 64 levels deep");

        let mut deepest = message_in("c", "");
        deepest["parts"] = json!([{ "data": nested(64) }]);
        answer(&shop.send(deepest).await);
        assert_eq!(answer(&shop.send(message_in("c", "hi")).await), "echo: hi");
    }
}
