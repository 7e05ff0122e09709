//! The official MCP clients against us, and our client against the official server.

use serde_json::json;

use crate::support::*;

const SERVER: &str = "tests/clients/mcp_server.py";

async fn a_client_passes(path: &str) {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("find", "readOnly: true\ninput: { n: integer }\noutputSchema: { type: object, required: [n] }\ncommand: [cat]");
    let server = site
        .write(
            "apps/shop/skills/returns/SKILL.md",
            "---\ndescription: For returns.\n---\nBe kind.\n",
        )
        .serve()
        .await;
    let ran =
        Ran::from(site.client(path, &[&server.url, ADMIN_TOKEN, PROGRAM]).output().await.unwrap())
            .exits(0);
    assert_eq!(
        Vec::from_iter(ran.stdout.lines()),
        ["http 2025-11-25", "http 2026-07-28", "stdio 2025-11-25", "stdio 2026-07-28"]
    );
}

#[tokio::test]
#[ignore = "needs Python with mcp: use tests/run"]
async fn the_official_python_client_works() {
    a_client_passes("tests/clients/mcp_client.py").await;
}

#[tokio::test]
#[ignore = "needs Node with the MCP client: use tests/run"]
async fn the_official_typescript_client_works() {
    a_client_passes("tests/clients/mcp_client.js").await;
}

#[tokio::test]
#[ignore = "needs Python with mcp: use tests/run"]
async fn the_official_server_is_used_on_each_transport_and_its_question_outlasts_a_restart() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut python = site.client(SERVER, &["http"]).spawn().unwrap();
    let url = lines_of(&mut python).next_line().await.unwrap().unwrap();
    let servers = json!({
        "modern": { "url": format!("{url}/mcp") },
        "handshake": { "url": format!("{url}/old/mcp") },
        "sse": { "type": "sse", "url": format!("{url}/sse") },
        "stdio": { "command": setting("DISPATCHD_TEST_PYTHON"), "args": [repository().join(SERVER), "stdio"] },
    });
    let mut server = site
        .app("shop", "connections: [modern, handshake, sse, stdio]")
        .write("mcp.json", json!({ "mcpServers": servers }).to_string())
        .serve()
        .await;

    for (name, revision) in [
        ("modern", "2026-07-28"),
        ("handshake", "2025-11-25"),
        ("sse", "2025-11-25"),
        ("stdio", "2026-07-28"),
    ] {
        let tool =
            |own: &str, input| json!({ "name": format!("mcp__{name}__{own}"), "input": input });
        let talk = server.talk();
        assert_says!(
            talk.call("tool-search", json!({ "query": format!("{name} add") })).await,
            format!("mcp__{name}__add"),
            "inputSchema"
        );
        assert_eq!(
            talk.call("call-tool", tool("add", json!({ "a": 2, "b": 3 }))).await,
            r#"{"result":5}"#
        );
        assert_says!(talk.call("call-tool", tool("revision", json!({}))).await, revision);
        assert_says!(talk.call("call-tool", tool("add", json!({ "a": 2 }))).await, "required");

        let task = talk.say(&calling("call-tool", tool("book", json!({})))).await;
        assert_says!(waits(&task, "question")[0], format!("{name} asks: For how many?"));
        server.stop(rustix::process::Signal::KILL).await;
        server = site.serve().await;
        let shop = server.app("shop");
        assert_says!(
            waits(&shop.send(message_to(&task, "a few")).await, "question")[0],
            "does not fit"
        );
        assert_says!(answer(&shop.send(message_to(&task, "4")).await), "A table for 4");
    }
}
