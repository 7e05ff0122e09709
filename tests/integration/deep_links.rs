//! An action's `link` on each surface, `/open`, and the views of MCP Apps. `browser` shows one in a host.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{
    platform::{Person::Ana, Platform, Transport},
    *,
};

on_transports!(a_link_comes_in_the_chat => [slack: SlackSocket, telegram: TelegramPolling]);

const OPEN: &str = "/apps/shop/open?view=orders&id=a%26b";

fn furnish(site: &Site) -> &Site {
    site.write("apps/shop/pages/Orders.HTML", "<title>Orders</title>")
        .action("find", "readOnly: true\ninput: { id: string? }\ncommand: [cat]\nlink: { view: orders, params: { id: '${result.id}' } }")
}

#[tokio::test]
async fn a_link_is_on_every_surface_and_opens_its_view_after_a_sign_in() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = furnish(&site).serve().await;
    let (input, url) = (json!({ "id": "a&b" }), format!("{}{OPEN}", server.url));
    let line = format!("Open in shop: {url}");

    let response = server
        .app("shop")
        .request(Method::POST, "/actions/find")
        .body(input.to_string())
        .send()
        .await
        .unwrap();
    assert_says!(response.headers()["link"].to_str().unwrap(), format!("<{url}>"));
    assert_says!(server.ask(&format!("ask shop {}", calling("find", input.clone()))).await, line);
    assert_says!(
        site.run(&["invoke", "shop", &calling("find", input.clone())]).await.exits(0).stdout,
        line
    );
    assert_says!(site.run(&["action", "shop/find", "--id=a&b"]).await.exits(0).stderr, line);
    assert_says!(server.app("shop").tool("find", input.clone()).await, line);
    assert_eq!(
        server.tool("open_app", json!({ "app": "shop", "view": "orders", "params": input })).await
            ["structuredContent"]["url"],
        url
    );
    assert_says!(
        server.tool("open_app", json!({ "app": "shop", "view": "nothing" })).await,
        "Orders.HTML"
    );

    assert_eq!(
        query_of(&format!(
            "{}{}",
            server.url,
            server.window().get(OPEN).await.is(303).header("location")
        ))["next"],
        OPEN
    );
    let ana = server.signed_in("", "ana@example.com", "MEMBER").await;
    assert_eq!(ana.get(OPEN).await.is(303).header("location"), "/apps/shop/pages/orders?id=a%26b");
    let order = server.member("ana@example.com").app("shop").get("/state/navigate").await.1;
    assert_eq!(
        order,
        json!({ "id": "a&b", "view": "orders", "path": "/apps/shop/pages/orders?id=a%26b" })
    );
    assert_eq!(ana.get("/_agent-native/open").await.is(303).header("location"), "/chat/dispatch");
}

async fn a_link_comes_in_the_chat(transport: Transport) {
    let (bot, fake) = (Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    furnish(&site);
    let stage = Stage::open(site, bot, fake).await;
    stage.bot.tell(Ana, "ask shop call find {}");
    let post = stage.bot.shows(&stage.bot.direct_chat(Ana), "Open in shop").await;
    assert_says!(format!("{} {}", post.text, post.arguments), "/apps/shop/open?view=orders");
}

#[tokio::test]
async fn a_deep_link_never_leaves_our_origin() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = furnish(&site).serve().await;
    let ana = server.signed_in("", "ana@example.com", "MEMBER").await;
    for field in ["to", "view"] {
        for away in [
            "https://else.example.com",
            "//else.example.com",
            "/%5Celse.example.com",
            "/%09/else.example.com",
            "/threads/..//else.example.com",
            "../../../..//else.example.com",
            "javascript:a",
        ] {
            ana.get(&format!("/apps/shop/open?{field}={away}")).await.is(404);
        }
    }
    assert_eq!(ana.get("/open?to=/approvals").await.is(303).header("location"), "/approvals");

    for (link, cause) in [
        ("nothing", "does not have"),
        ("{ view: orders, params: { a: '${input.di}' } }", "unknown input field `di`"),
        ("{ view: orders, params: { to: a } }", "cannot be among"),
        ("{ url: 'https://${input.id}/a' }", "does not say where"),
        ("{ url: 'javascript:a' }", "does not say where"),
        ("{ view: orders, label: '${keys.PAY}' }", "cannot hold"),
    ] {
        site.action("find", &format!("input: {{ id: string }}\ncommand: [cat]\nlink: {link}"));
        assert_says!(site.run(&["check"]).await.exits(1).stdout, "find.yaml", cause);
    }
}

#[tokio::test]
async fn a_view_takes_the_scope_for_apps() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.write("apps/shop/actions/map.html", "<p>A map</p>");
    site.action("map", "readOnly: true\ncommand: [cat]\nmcpApp: { html: map.html, resourceDomains: ['https://tiles.example.com'] }");
    let server = site.serve().await;
    let holder = async |scopes: Value| {
        let made = server
            .admin
            .call("CreateToken", json!({ "subject": "ana@example.com", "scopes": scopes }))
            .await;
        server.with_token(made["secret"].as_str()).app("shop")
    };
    let (with, without, uri) = (
        holder(json!(["mcp:read", "mcp:apps"])).await,
        holder(json!(["mcp:read"])).await,
        json!({ "uri": "ui://shop/map" }),
    );
    assert_says!(
        with.mcp("tools/list", json!({})).await,
        r#""ui":{"resourceUri":"ui://shop/map"}"#
    );
    assert_says!(
        with.mcp("resources/read", uri.clone()).await,
        "<p>A map</p>",
        "text/html;profile=mcp-app",
        r#""resourceDomains":["https://tiles.example.com"]"#
    );
    for method in ["tools/list", "resources/list"] {
        assert!(!without.mcp(method, json!({})).await.to_string().contains("ui://"));
    }
    assert_eq!(
        without.mcp_request("/mcp", "resources/read", uri).send().await.unwrap().status(),
        403
    );
}
