//! Agents using MCP servers. `connections` has those that take a sign-in.

use serde_json::{Value, json};

use crate::support::{provider::Provider, *};

fn tool(name: &str) -> Value {
    json!({ "name": format!("mcp__{name}") })
}

#[tokio::test]
async fn five_hundred_tools_cost_a_prompt_little_and_a_turn_no_request() {
    let (fake, desk) = (Fake::start(), Provider::open());
    let numbered = |n| json!({ "name": format!("tool{n}"), "description": format!("Handles case{n}."), "inputSchema": { "type": "object" } });
    desk.world().more_tools = (0..500).map(numbered).collect();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    server.talk().say("hi").await;
    let before = fake.last().body.to_string().len();

    site.using("desk", &desk.connection("description: The help desk."));
    server.admin.call("ReloadWorkspace", json!({})).await;
    server.talk().say("hi").await;
    // No tokenizer makes more than one token of three bytes of English and JSON.
    let added = fake.last().body.to_string().len() - before;
    assert!((1..3 * 300).contains(&added), "{added} bytes");
    assert!(desk.stub.seen(|_| true).is_empty());

    assert_says!(
        server.talk().call("tool-search", json!({ "query": "case499" })).await,
        "mcp__desk__tool499"
    );
    assert_eq!(server.talk().call("call-tool", tool("desk__tool499")).await, "tool499 has run");
}

#[tokio::test]
async fn a_tool_passes_the_lists_an_approval_redaction_and_the_audit() {
    let (fake, desk) = (Fake::start(), Provider::open());
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let guards = "tools: { allow: ['h*', charge], deny: [HUGE] }\nneedsApproval: '!tool.readOnly'\napproval: { by: [group:finance] }";
    site.using(
        "desk",
        &format!(
            "mcp: {{ url: '{}/mcp', headers: {{ X-Key: '${{keys.PAY}}' }} }}\n{guards}",
            desk.url()
        ),
    );
    let server = site
        .app("shop", "connections: [desk, theirs]")
        .connection("theirs", &desk.connection("allow: []"))
        .serve()
        .await;
    let ana = server.member("ana@example.com");
    assert_says!(ana.talk().call("call-tool", tool("desk__headers")).await, "PAY");
    assert!(desk.stub.seen(|_| true).is_empty());

    server.admin.grant("PAY", "value-of-the-key", desk.url()).await;
    let headers = ana.talk().call("call-tool", tool("desk__headers")).await;
    assert!(headers.contains("x-key") && !headers.contains("value-of-the-key"), "{headers}");
    assert!(
        ana.talk()
            .call("tool-search", json!({}))
            .await
            .ends_with("mcp__desk__headers, mcp__desk__charge")
    );
    for withheld in ["desk__whoami", "desk__huge", "theirs__charge"] {
        assert_says!(ana.talk().call("call-tool", tool(withheld)).await, "no tool");
    }

    let task = ana.talk().say(&calling("call-tool", tool("desk__charge"))).await;
    assert_eq!(desk.world().charges, 0);
    server.approver("ben@example.com").await.decide(&waits(&task, "approval")[0], "approve").await;
    assert_eq!(
        (answer(&ana.app("shop").ended(&task["id"]).await), desk.world().charges),
        ("[charged]", 1)
    );
    assert_says!(
        server.admin.audit(json!({ "operation": "action.call" })).await.join("\n"),
        "ana@example.com",
        "mcp__desk__charge"
    );
}

#[tokio::test]
async fn a_server_that_has_forgotten_our_session_is_greeted_again_and_nothing_runs_twice() {
    let (fake, desk) = (Fake::start(), Provider::open());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.using("desk", &desk.connection("")).serve().await;
    for charges in 1..=2 {
        assert_eq!(server.talk().call("call-tool", tool("desk__charge")).await, "charged");
        assert_eq!(
            (
                desk.world().charges,
                desk.stub.seen(|seen| seen["body"]["method"] == "initialize").len()
            ),
            (charges, charges)
        );
        desk.world().sessions.clear();
    }
}

#[tokio::test]
async fn a_broken_connection_costs_only_its_own_tools() {
    let (fake, desk) = (Fake::start(), Provider::open());
    desk.world().more_tools = vec![
        json!({ "name": "odd", "inputSchema": { "type": "nonsense" } }),
        json!({ "name": "lax", "inputSchema": { "type": "object", "properties": { "a": { "type": "string", "default": null } } } }),
        json!({ "name": 7 }),
        json!(null),
    ];
    let garbage = stub::Stub::start(|_| stub::ok(json!("hello")));
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.using("desk", &desk.connection(""))
        .connection("hangs", "mcp: { url: '${env.FAKE}/tool/hold/mcp' }\ntimeout: 300ms")
        .connection("garbage", &format!("mcp: {{ url: '{}' }}", garbage.url))
        .connection("dies", "mcp: { command: [sh, -c, 'echo no licence >&2'] }")
        .connection("missing", "mcp: { command: [no-such-program] }")
        .app("shop", "connections: [desk, hangs, garbage, dies, missing]");
    let server = site.serve().await;
    let talk = server.talk();

    let found = talk.call("tool-search", json!({ "query": "whoami odd" })).await;
    assert_says!(
        found,
        "mcp__desk__whoami",
        "mcp__desk__odd cannot be used",
        "no licence",
        "no-such-program"
    );
    for name in ["hangs", "garbage", "dies", "missing"] {
        assert_says!(found, format!("{name} was not searched"));
    }
    assert_says!(talk.call("call-tool", tool("desk__odd")).await, "its input schema is not valid");
    assert_eq!(talk.call("call-tool", tool("desk__lax")).await, "lax has run");
    assert_says!(talk.call("call-tool", tool("desk__huge")).await, "larger than");
    assert_eq!(
        [talk.call("call-tool", tool("desk__charge")).await, talk.call("charge", json!({})).await],
        ["charged", "done"]
    );
}

#[tokio::test]
async fn an_mcp_json_is_read_as_other_programs_save_it() {
    let (fake, desk) = (Fake::start(), Provider::open());
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.set("DESK", desk.url());
    let entry = r#""Help Desk": { "type": "http", "url": "${env:DESK}/mcp", "headers": { "X-Team": "${TEAM:-support}" }, "autoApprove": [] },"#;
    site.write("mcp.json", format!("\u{feff}// Ours.\r\n{{\r\n\t\"servers\": {{\r\n\t\t{entry}\r\n\t\t\"off\": {{ \"disabled\": true }}\r\n\t}}\r\n}}"));
    assert_says!(
        site.run(&["invoke", "dispatch", &calling("call-tool", tool("help-desk__headers"))])
            .await
            .exits(0)
            .stdout,
        "support"
    );

    site.write("mcp.json", "{\n  \"mcpServers\": {\n    \"desk\": { \"args\": [] }\n  }\n}");
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "mcp.json:3",
        "does not say where the server is"
    );
}

#[tokio::test]
async fn a_wrong_connection_is_told_its_fault() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    for (yaml, cause) in [
        ("description: Nothing.", "leads nowhere"),
        ("mcp: { url: 'http://desk.example.com', auth: oauth }", "not an https address"),
        ("mcp: { command: [a], auth: oauth }", "auth"),
        (
            "mcp: { url: 'https://desk.example.com', auth: oauth, headers: { authorization: a } }",
            "given twice",
        ),
        ("mcp: { url: 'https://desk.example.com' }\ntools: { allow: }", "has no value"),
        ("oauth: { tokenUrl: 'https://desk.example.com' }", "does not say where people sign in"),
    ] {
        assert_says!(
            site.connection("desk", yaml).run(&["check"]).await.exits(1).stdout,
            "connections/desk.yaml",
            cause
        );
    }
    site.connection("desk", "mcp: { url: 'https://desk.example.com' }")
        .action("me", "auth: desk\nhttp: { url: 'https://desk.example.com' }");
    assert_says!(site.run(&["check"]).await.exits(1).stdout, "me.yaml", "at which nobody signs in");
}

#[tokio::test]
async fn a_person_adds_a_remote_server_for_themselves_alone() {
    let (fake, desk, unlisted) = (Fake::start(), Provider::start(), Provider::open());
    desk.world().access.insert("typed-token".to_owned(), "ana".to_owned());
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.allow(desk.url()).serve().await;
    let window = server.signed_in("", "ana@example.com", "MEMBER").await;
    let add = async |name: &str, url: &str| {
        window
            .post(
                "/connections",
                &[
                    ("do", "add"),
                    ("name", name),
                    ("url", &format!("{url}/mcp")),
                    ("token", "typed-token"),
                ],
            )
            .await
    };
    add("mine", desk.url()).await.is(303);
    add("inner", unlisted.url()).await.is(303);
    add("mine", desk.url()).await.is(409);
    assert!(!add("local", "file:///bin/sh").await.is(400).text.contains("typed-token"));

    let ask = async |email: &str, name: &str| {
        answer(&server.member(email).ask(&calling("call-tool", tool(name))).await).to_owned()
    };
    assert_eq!(ask("ana@example.com", "mine__whoami").await, "[I am ana]");
    assert_says!(ask("ana@example.com", "inner__whoami").await, "allowPrivate");
    assert!(unlisted.stub.seen(|_| true).is_empty());
    assert_says!(ask("ben@example.com", "mine__whoami").await, "no tool");
    window.post("/connections", &[("do", "remove"), ("name", "mine")]).await.is(303);
    assert_says!(ask("ana@example.com", "mine__whoami").await, "no tool");
}
