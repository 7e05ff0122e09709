//! The MCP server, at the wire. `mcp_sdks` has the official clients, and `oauth_server` its tokens.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(a_gated_call_gives_a_link_and_runs_once_when_approved);

#[tokio::test]
async fn the_root_is_compact_and_finds_and_calls_what_it_does_not_list() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("hidden", "agentTool: false\ncommand: [cat]")
        .action("theirs", "allow: []\ncommand: [cat]")
        .app("private", "allow: []");
    let server =
        site.action("find", "readOnly: true\ninput: { n: integer }\ncommand: [cat]").serve().await;
    let ana = server.member("ana@example.com");

    let own = [
        "list_apps",
        "ask_app",
        "open_app",
        "ask-agent",
        "tool-search",
        "call-tool",
        "task-status",
    ];
    assert_eq!(ana.tool_names("/mcp").await, own);
    assert_eq!(
        ana.tool_names("/mcp?catalog=full").await[own.len()..],
        ["shop__charge", "shop__find", "shop__slow-charge", "shop__slow-read"]
    );
    let apps = ana.tool("list_apps", json!({})).await;
    assert_eq!(
        column(apps["structuredContent"]["apps"].as_array().unwrap(), "/name"),
        ["dispatch", "shop"]
    );
    let found =
        ana.tool("tool-search", json!({ "query": "find" })).await["structuredContent"]["tools"][0]
            .take();
    assert_eq!(
        (&found["name"], &found["annotations"]["readOnlyHint"]),
        (&json!("shop__find"), &json!(true))
    );
    let called = ana.tool("call-tool", json!({ "name": "shop__find", "input": { "n": 3 } })).await;
    assert_eq!(called["structuredContent"], json!({ "n": 3 }));

    let wrong = ana.tool("shop__find", json!({ "n": "three" })).await;
    assert_eq!(wrong["isError"], true);
    assert_says!(text_in(&wrong), "integer");
    for name in ["shop__hidden", "shop__theirs", "nothing"] {
        assert_eq!(ana.tool(name, json!({})).await["code"], -32602);
        assert_says!(
            ana.tool("call-tool", json!({ "name": name })).await,
            "There is no tool named"
        );
    }
    assert_says!(
        ana.tool("ask_app", json!({ "app": "private", "message": "hi" })).await,
        "The apps are: dispatch, shop."
    );
    assert_eq!(
        text_in(&ana.tool("ask_app", json!({ "app": "shop", "message": "call charge {}" })).await),
        "[done]"
    );
    assert_eq!(
        text_in(&ana.tool("ask-agent", json!({ "message": "ask shop call charge {}" })).await),
        "[[done]]"
    );
}

#[tokio::test]
async fn it_always_asks_for_a_credential_but_for_the_public_actions() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action(
        "hours",
        "readOnly: true\npublicAgent: { expose: true }\ncommand: [echo, nine to five]",
    )
    .app("books", "");
    let server = site
        .serve_with(&["--allow-anonymous"], &[("ACCESS_TOKENS", "static-one,static-two")])
        .await;
    let stranger = server.with_token(None);

    let refused =
        stranger.mcp_request("/apps/shop/mcp", "tools/list", json!({})).send().await.unwrap();
    let metadata = format!("{}/.well-known/oauth-protected-resource/apps/shop/mcp", server.url);
    assert_eq!(refused.status(), 401);
    assert_eq!(
        refused.headers()["www-authenticate"],
        format!(r#"Bearer resource_metadata="{metadata}", scope="mcp:read mcp:write mcp:apps""#)
    );
    let window = server.signed_in("", "ana@example.com", "MEMBER").await;
    window
        .send(window.request(Method::POST, "/mcp").header("sec-fetch-site", "same-origin"))
        .await
        .is(401);

    let own = server.admin.token("", "ana@example.com", "MEMBER", &[]).await;
    for token in
        [ADMIN_TOKEN, "static-two", &own, &jwt(json!({ "sub": "ana@example.com" }), SECRET)]
    {
        assert_eq!(
            text_in(&server.with_token(Some(token)).tool("shop__charge", json!({})).await),
            "done"
        );
    }
    let from_a_page = server
        .mcp_request("/mcp", "tools/list", json!({}))
        .header("origin", "https://elsewhere.example.com");
    assert_eq!(fetch(from_a_page).await.0, 403);

    assert_eq!(stranger.tool_names("/mcp/public").await, ["shop__hours"]);
    assert_eq!(stranger.tool_names("/apps/shop/mcp/public").await, ["hours"]);
    assert_eq!(stranger.mcp_status("/apps/books/mcp/public").await, 404);
    let call = async |name: &str| {
        fetch(stranger.mcp_request("/mcp/public", "tools/call", json!({ "name": name }))).await.1
    };
    assert_says!(text_in(&call("shop__hours").await["result"]), "nine to five");
    for name in ["shop__charge", "ask-agent", "call-tool"] {
        assert_eq!(call(name).await["error"]["code"], -32602);
    }
}

async fn a_gated_call_gives_a_link_and_runs_once_when_approved(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let pending =
        server.member("ana@example.com").app("shop").tool("refund", json!({ "cents": 5 })).await;
    let pattern = regex::Regex::new(r"(?s)decides at (\S+=(\S+)).*taskId (\S+)\.$").unwrap();
    let [link, approval, handle] = pattern.captures(text_in(&pending)).unwrap().extract().1;
    assert_says!(
        server.signed_in("", "ben@example.com", "MEMBER").await.get(local(link)).await.text,
        "refund"
    );
    assert_eq!(fake.runs("refund"), 0);

    server.stop(rustix::process::Signal::KILL).await;
    let server = site.serve().await;
    let status =
        async |email| server.member(email).tool("task-status", json!({ "taskId": handle })).await;
    assert_eq!(status("cai@example.com").await["isError"], true);
    let decide = async {
        server.approver("ben@example.com").await.decide(&json!({ "id": approval }), "approve").await
    };
    let (result, decided) = tokio::join!(status("ana@example.com"), decide);
    assert_eq!((text_in(&result), decided.0, fake.runs("refund")), ("done", 200, 1));
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_slow_request_is_a_task_that_any_replica_reports_answers_and_cancels() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let (one, two) = (site.serve().await, site.serve().await);
    let can = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let start = async |message: &str| {
        let task = one
            .app("shop")
            .mcp(
                "tools/call",
                json!({ "can": can, "name": "ask-agent", "arguments": { "message": message } }),
            )
            .await;
        assert_eq!(task["resultType"], "task", "{task}");
        json!({ "can": can, "taskId": task["taskId"] })
    };
    let once = async |task: &Value, status: &str| {
        until(status, async || two.mcp("tasks/get", task.clone()).await["status"] == status).await;
        two.mcp("tasks/get", task.clone()).await
    };

    let asking = start(r#"call ask-user {"question": "Which size?"}"#).await;
    let requests = once(&asking, "input_required").await["inputRequests"].take();
    let (key, request) = requests.as_object().unwrap().iter().next().unwrap();
    assert_says!(request["params"]["message"], "Which size?");
    assert_eq!(
        two.member("cai@example.com").mcp("tasks/get", asking.clone()).await["code"],
        -32602
    );
    two.mcp("tasks/update", merged(asking.clone(), json!({ "inputResponses": { key: { "action": "accept", "content": { "answer": "Large" } } } }))).await;
    assert_says!(text_in(&once(&asking, "completed").await["result"]), "Large");

    let slow = start("call slow-read {}").await;
    once(&slow, "working").await;
    two.mcp("tasks/cancel", slow.clone()).await;
    once(&slow, "cancelled").await;
}

#[tokio::test]
async fn a_client_that_cannot_ask_answers_a_question_with_its_next_message() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.report().serve().await;
    let shop = server.app("shop");
    let asked = shop
        .tool("ask-agent", json!({ "message": r#"call ask-user {"question": "Which size?"}"# }))
        .await;
    assert_says!(text_in(&asked), "Which size?", "next message");
    let answered = shop
        .tool(
            "ask-agent",
            json!({ "message": "Large", "contextId": asked["structuredContent"]["contextId"] }),
        )
        .await;
    assert_eq!(answered["structuredContent"]["taskId"], asked["structuredContent"]["taskId"]);
    assert_says!(text_in(&answered), "Large");

    let file = shop.tool("ask-agent", json!({ "message": "call report {}" })).await["content"][1]["resource"].take();
    assert_eq!(
        (file["mimeType"].as_str(), file["text"].as_str().map(str::len)),
        (Some("text/csv"), Some(300_000))
    );
}

#[tokio::test]
async fn resources_are_only_the_readers_own() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    server.own("ana@example.com").await.store("PERSONAL", "my notes/é.md", "Mine.").await;
    let (ana, uri) = (
        server.member("ana@example.com"),
        json!({ "uri": "dispatchd://dispatch/my%20notes/%C3%A9.md" }),
    );
    assert_says!(ana.mcp("resources/list", json!({})).await, uri["uri"]);
    assert_eq!(ana.mcp("resources/read", uri.clone()).await["contents"][0]["text"], "Mine.");
    let ben = server.member("ben@example.com");
    assert!(!ben.mcp("resources/list", json!({})).await.to_string().contains("notes"));
    for uri in [
        uri,
        json!({ "uri": "dispatchd://shop/../../dispatchd.yaml" }),
        json!({ "uri": "file:///etc/passwd" }),
    ] {
        assert_eq!(ben.mcp("resources/read", uri).await["code"], -32602);
    }
}

#[tokio::test]
async fn what_is_no_request_is_refused_and_the_next_is_served() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    for body in [
        String::new(),
        "{".to_owned(),
        "[]".to_owned(),
        "[".repeat(100_000),
        r#"{"jsonrpc": "2.0", "id": 1}"#.to_owned(),
    ] {
        let response = server
            .request(Method::POST, "/mcp")
            .header("content-type", "application/json")
            .body(body)
            .send()
            .await;
        assert!(response.unwrap().status().is_client_error());
    }
    assert_eq!(server.request(Method::GET, "/mcp").send().await.unwrap().status(), 405);
    assert_eq!(server.mcp("no/such", json!({})).await["code"], -32601);
    assert_says!(
        server.tool("ask-agent", json!({ "message": " " })).await,
        "`message` must be text"
    );

    let list = r#"{"jsonrpc": "2.0", "id": "a", "method": "tools/list"}"#;
    let ran = site.pipe(&["mcp", "shop"], &format!("{{\n\n{list}\r\n")).await.exits(0);
    let answers =
        Vec::from_iter(ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(
        (answers.len(), &answers[0]["error"]["code"], &answers[1]["id"]),
        (2, &json!(-32700), &json!("a"))
    );
    assert_says!(answers[1], "slow-charge");
}
