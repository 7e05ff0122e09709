//! `dispatchd connect`, and `dispatchd login` by the device flow.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

/// Someone's own machine, with no workspace and no token.
fn laptop() -> Site {
    let mut laptop = Site::empty();
    laptop.env.retain(|name, _| name == "PATH");
    let home = laptop.path("home");
    laptop.set("HOME", home.to_str().unwrap());
    laptop
}

fn read(site: &Site, path: &str) -> String {
    fs::read_to_string(site.path(path)).unwrap()
}

/// Runs a command, and answers at the page that it names.
async fn deciding(laptop: &Site, arguments: &[&str], window: &Window, deed: &str) -> Ran {
    let mut process = laptop.program(PROGRAM, arguments).spawn().unwrap();
    let (mut said, mut lines) =
        (String::new(), BufReader::new(process.stderr.take().unwrap()).lines());
    while let Some(line) = lines.next_line().await.unwrap() {
        if let Some(link) = line.split(' ').find(|word| word.contains("/device?code=")) {
            window.post(local(link), &[("do", deed)]).await.is(200);
        }
        said += &line;
    }
    Ran { stderr: said, ..process.wait_with_output().await.unwrap().into() }
}

#[tokio::test]
async fn it_sets_up_every_client_and_only_cowork_gets_a_token() {
    let (fake, laptop) = (Fake::start(), laptop());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let (ana, url) =
        (server.signed_in("", "ana@example.com", "MEMBER").await, format!("{}/mcp", server.url));
    assert_says!(
        laptop.run(&["connect", &server.url]).await.exits(2).stderr,
        "No client was found"
    );
    deciding(&laptop, &["connect", &server.url, "--all"], &ana, "allow").await.exits(0);

    let json = |path| serde_json::from_str::<Value>(&read(&laptop, path)).unwrap();
    assert_eq!(
        json("home/.claude.json"),
        json!({ "mcpServers": { "dispatchd": { "type": "http", "url": url } } })
    );
    assert_eq!(
        json("home/.cursor/mcp.json"),
        json!({ "mcpServers": { "dispatchd": { "url": url } } })
    );
    assert_eq!(
        json("home/.config/Code/User/mcp.json"),
        json!({ "servers": { "dispatchd": { "type": "http", "url": url } } })
    );
    assert_eq!(
        read(&laptop, "home/.codex/config.toml"),
        format!("[mcp_servers.dispatchd]\nurl = \"{url}\"\n")
    );

    let header =
        json("home/.cowork/mcp.json")["mcpServers"]["dispatchd"]["headers"]["Authorization"].take();
    let cowork = server.with_token(header.as_str().unwrap().strip_prefix("Bearer "));
    assert_eq!(
        fs::metadata(laptop.path("home/.cowork/mcp.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(
        (cowork.mcp_status("/mcp").await, cowork.app("shop").call("charge", json!({})).await.0),
        (200, 401)
    );
    let client =
        ana.get("/connect").await.first(r#"name="id" value="([^"]+)" aria-label="Revoke Cowork"#);
    ana.post("/connect", &[("id", &client)]).await.is(303);
    assert_eq!(cowork.mcp_status("/mcp").await, 401);
}

#[tokio::test]
async fn it_keeps_the_rest_of_each_file_and_remembers_the_choice() {
    let (fake, laptop) = (Fake::start(), laptop());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let files = [
        (
            ".vscode/mcp.json",
            "\u{feff}// Ours.\r\n{\r\n\t\"servers\": {\r\n\t\t/* Old */ \"shop\": { \"type\": \"http\", \"url\": \"URL\", \"n\": 1.0 },\r\n\t},\r\n}\r\n",
        ),
        (
            ".codex/config.toml",
            "# Ours.\r\nmodel = 'a'\r\n\r\n[mcp_servers.shop]\r\nurl   = \"URL\" # Old\r\nenabled = true\r\n",
        ),
    ];
    for (path, text) in files {
        laptop.write(path, text.replace("URL", &format!("{}/mcp", server.url)));
    }
    let (shop, url) =
        (format!("{}/apps/shop/", server.url), format!("{}/apps/shop/mcp", server.url));
    laptop
        .run(&["connect", &shop, "--client", "VSCode,codex", "--scope", "project"])
        .await
        .exits(0);
    for (path, text) in files {
        assert_eq!(read(&laptop, path), text.replace("URL", &url));
    }
    let again = laptop.run(&["connect", &server.url, "--json"]).await.exits(0).json();
    assert_eq!(
        column(again["clients"].as_array().unwrap(), "/file"),
        [".codex/config.toml", ".vscode/mcp.json"]
    );
    assert_says!(
        laptop.run(&["connect", &shop, "--with-token"]).await.exits(2).stderr,
        "must not go in a project"
    );

    let before = read(&laptop, ".codex/config.toml");
    for theirs in
        [json!({ "command": "shop" }), json!({ "url": "https://elsewhere.example.com/mcp" })]
    {
        laptop.write(".vscode/mcp.json", json!({ "servers": { "shop": theirs } }).to_string());
        assert_says!(
            laptop.run(&["connect", &shop]).await.exits(1).stderr,
            "has another server named shop"
        );
    }
    for broken in ["{ \"servers\": ", "[]", "{ \"servers\": [] }"] {
        let refused = laptop
            .write(".vscode/mcp.json", broken)
            .run(&["connect", &shop, "--name", "other"])
            .await
            .exits(2);
        assert_says!(refused.stderr, "mcp.json cannot be read, and no file was changed");
        assert_eq!(
            [read(&laptop, ".vscode/mcp.json"), read(&laptop, ".codex/config.toml")],
            [broken, &before]
        );
    }
}

#[tokio::test]
async fn a_token_is_kept_while_it_serves_and_revoked_when_it_is_replaced() {
    let (fake, laptop) = (Fake::start(), laptop());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let (ana, url) = (
        server.signed_in("", "ana@example.com", "MEMBER").await,
        format!("{}/mcp?catalog=full", server.url),
    );
    let connect = async |more: &[&str]| {
        deciding(
            &laptop,
            &[&["connect", &url, "--client", "cursor"], more].concat(),
            &ana,
            "allow",
        )
        .await
        .exits(0);
        let entry = &serde_json::from_str::<Value>(&read(&laptop, "home/.cursor/mcp.json"))
            .unwrap()["mcpServers"]["dispatchd"];
        assert_eq!(entry["url"], url);
        server
            .with_token(entry["headers"]["Authorization"].as_str().unwrap().strip_prefix("Bearer "))
    };
    let first = connect(&["--with-token"]).await;
    assert_eq!(
        (connect(&[]).await.mcp_status("/mcp").await, first.mcp_status("/mcp").await),
        (200, 200)
    );
    let reader = connect(&["--read-only"]).await;
    assert_eq!(
        reader.tool_names("/mcp").await,
        ["list_apps", "open_app", "tool-search", "call-tool", "task-status"]
    );
    assert_eq!(first.mcp_status("/mcp").await, 401);
}

#[tokio::test]
async fn login_is_allowed_in_a_browser() {
    let (fake, laptop) = (Fake::start(), laptop());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let ana = server.signed_in("", "ana@example.com", "MEMBER").await;
    assert_says!(
        deciding(&laptop, &["login", &server.url], &ana, "deny").await.exits(1).stderr,
        "gave no token"
    );
    deciding(&laptop, &["login", &server.url], &ana, "allow").await.exits(0);
    assert_eq!(
        laptop.run(&["invoke", "shop", "call charge {}"]).await.exits(0).stdout.trim(),
        "[done]"
    );
    assert_says!(laptop.run(&["tasks", "list"]).await.exits(0).stdout, "ana@example.com");
    assert_says!(laptop.run(&["users", "list"]).await.exits(1).stderr, "admin");
}
