//! The console in Chromium. The scripts are in `tests/browser`.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::{
    platform::{Person, Platform, Transport},
    *,
};

/// Runs a script, and has `cued` do what that asks for.
async fn perform(script: &str, arguments: &[&str], mut cued: impl AsyncFnMut(&str) -> String) {
    let home = Site::empty();
    let mut node = home.client(&format!("tests/browser/{script}"), arguments);
    node.env("HOME", home.path(""));
    node.envs(optional_setting("SCREENSHOTS").map(|folder| ("SCREENSHOTS", folder)));
    let mut node = node.stdin(Stdio::piped()).spawn().unwrap();
    let mut cues = lines_of(&mut node);
    while let Some(cue) = cues.next_line().await.unwrap() {
        node.stdin.as_mut().unwrap().write_all((cued(&cue).await + "\n").as_bytes()).await.unwrap();
    }
    Ran::from(node.wait_with_output().await.unwrap()).exits(0);
}

#[tokio::test]
#[ignore = "needs Chromium, Postgres and NATS: use tests/run"]
async fn three_people_use_the_shop_from_its_first_run() {
    let site = Site::on(Engine::Cluster).await;
    site.run(&["init", "--template", "shop"]).await.exits(0);
    let config = std::fs::read_to_string(site.path("dispatchd.yaml")).unwrap();
    site.write("dispatchd.yaml", config.replace("name: shop", &format!("name: {}", site.name)));
    site.write(
        "apps/billing/actions/echo-key.yaml",
        "description: Uses a key.\ncommand: [cat]\nenv: { KEY: '${keys.PAYMENTS}' }",
    );
    let server = site.serve().await;
    perform("shop.js", &[server.setup_link.as_ref().unwrap()], async |cue| panic!("{cue}")).await;
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn a_chat_streams_and_outlasts_a_reload_and_a_restart() {
    let (fake, slack) = (Fake::start(), Platform::start(Transport::SlackSocket));
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let config = format!(
        "budgets: {{ perMonth: {{ usd: 1 }}, perUserDay: {{ tokens: 90000 }} }}\nchannels:\n  {}",
        slack.settings(&mut site, "")
    );
    site.configure("openai-compatible", "price: { input: 3, output: 15 }", &config)
        .report()
        .refund("needsApproval: true");
    let weeks = Vec::from_iter((1..=12).map(|n| json!({ "week": format!("Week {n}"), "online": 900 + n * n * 37 % 700, "in_store": 400 + n * 45 })));
    site.write(
        "apps/shop/sales.json",
        json!({ "revenue": "$24,310", "growth": "+12%", "weeks": weeks }).to_string(),
    );
    site.action(
        "sales",
        "chatUI: { renderer: data-insights, type: area }\ncommand: [cat, sales.json]",
    );
    let mut server = site.serve().await;
    slack.tell(Person::Ana, "hi");
    slack.shows(&slack.direct_chat(Person::Ana), "hi").await;

    let link = server.setup_link.clone().unwrap();
    perform("chat.js", &[&link], async |cue| {
        match cue {
            "say half" => {
                fake.will([Act::SayHalf("**First** comes this half, and the second never does.")])
            }
            "restart" => {
                signal(&server.process, Signal::KILL);
                server.process.wait().await.unwrap();
                server = site
                    .start(site.program(
                        PROGRAM,
                        &[
                            "serve",
                            "--listen",
                            server.url.trim_start_matches("http://"),
                            "--grpc-listen",
                            "127.0.0.1:0",
                        ],
                    ))
                    .await;
            }
            "ask for an approval" => assert_eq!(
                server.member("ops@example.com").app("shop").call("refund", json!({})).await.0,
                202
            ),
            other => panic!("{other}"),
        }
        String::new()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn people_sign_in_at_a_real_provider_which_gives_their_groups() {
    let fake = Fake::start();
    let (mut site, mut server) = (Site::with_fake(Engine::Embedded, &fake).await, None);
    site.set("OIDC", "a secret: with/odd+signs").app("books", "allow: [group:finance]");
    perform("oidc.js", &[], async |issuer| {
        let oidc = format!("issuer: '{issuer}', clientId: dispatchd, clientSecret: '${{keys.OIDC}}', groupsClaim: groups, name: Acme ID");
        let people = format!("groups: {{ finance: [] }}\nauth: {{ domains: [example.com], passwords: false, oidc: {{ {oidc} }} }}");
        site.configure("openai-compatible", "", &format!("{people}\nkeys: {{ OIDC: {{ fromEnv: OIDC, origins: ['{issuer}'] }} }}"));
        server.insert(site.serve().await).url.clone()
    }).await;
    assert_eq!(
        site.count("group_member WHERE subject = 'ben@example.com' AND name = 'staff'").await,
        1
    );
    assert_eq!(site.count("member").await, 1);
}

#[tokio::test]
#[ignore = "needs Chromium and Node with the MCP client: use tests/run"]
async fn the_official_client_signs_in_through_the_consent_page_and_refreshes() {
    let (fake, provider) = (Fake::start(), provider::Provider::start());
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.allow(provider.url()).using("desk", &provider.connection("description: The help desk."));
    let server = site.serve().await;
    perform("mcp.js", &[server.setup_link.as_ref().unwrap()], async |cue| {
        assert_eq!(cue, "let access tokens expire");
        site.execute("UPDATE voucher SET expires_at = 1 WHERE kind = 'access'").await.unwrap();
        String::new()
    })
    .await;
    assert_eq!(fake.runs("charge"), 2);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn the_chat_works_in_a_react_page_of_another_origin() {
    const SECRET: &str = "a secret of the site that is long enough";
    let fake = Fake::start();
    let (mut site, mut server) = (Site::with_fake(Engine::Embedded, &fake).await, None);
    site.set("CRM", SECRET).report().refund("needsApproval: true");
    perform("sidecar.js", &[SECRET], async |origin| {
        site.configure("openai-compatible", "", &format!("embed: {{ crm: {{ origins: ['{origin}'], secret: '${{env.CRM}}', apps: [shop], approvals: true }} }}"));
        server.insert(site.serve().await).url.clone()
    }).await;
    assert_says!(fake.record().seen[0].body, "Acme Ltd", "page__highlight", "Highlights a row.");
    assert_eq!(fake.runs("refund"), 1);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn an_extension_a_deep_link_and_a_public_page_of_the_app_template() {
    let alpine =
        std::fs::read(format!("{}/alpinejs/dist/cdn.min.js", setting("DISPATCHD_TEST_NODE_PATH")))
            .unwrap();
    let cdn = stub::Stub::start(move |_| {
        actix_web::HttpResponse::Ok().content_type("text/javascript").body(alpine.clone())
    });
    let site = Site::empty();
    site.run(&["init", "--template", "app"]).await.exits(0);
    site.write(
        "dispatchd.yaml",
        format!(
            "models: {{ default: {{ provider: scripted }} }}\nweb: {{ alpineUrl: '{}/alpine.js' }}",
            cdn.url
        ),
    );
    site.write(
        "apps/tasks/actions/wipe.yaml",
        "description: Deletes every task.\ntoolCallable: false\nsql: DELETE FROM tasks",
    );
    let show = "rules:\n  - { when: board, calls: [{ tool: extensions, input: { action: show, name: board } }], say: Here it is. }\n";
    site.write(
        "scripted.yaml",
        std::fs::read_to_string(site.path("scripted.yaml")).unwrap().replace("rules:\n", show),
    );
    let server = site.serve().await;
    perform("extension.js", &[server.setup_link.as_ref().unwrap()], async |cue| panic!("{cue}"))
        .await;
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn views_work_under_the_official_host_bridge() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.write("apps/shop/pages/sales.html", "<title>Sales</title>")
        .write(
            "apps/shop/sales.json",
            json!([{ "week": "<b>One</b>", "sold": 3 }, { "week": "Two", "sold": 5 }]).to_string(),
        )
        .action(
            "sales",
            "readOnly: true\nchatUI: data-insights\nlink: sales\ncommand: [cat, sales.json]",
        );
    let page = std::fs::read_to_string(repository().join("docs/mcp-apps.md")).unwrap();
    let view = page
        .split("```html")
        .nth(1)
        .and_then(|block| block.split_once('\n')?.1.split("```").next())
        .unwrap();
    site.write("apps/shop/actions/greet.html", view).action(
        "greet",
        "readOnly: true\ninput: { name: string }\nmcpApp: greet.html\ncommand: [cat]",
    );
    let server = site.serve().await;
    perform("mcp_app.js", &[&server.url, ADMIN_TOKEN], async |cue| panic!("{cue}")).await;
}

#[tokio::test]
#[ignore = "needs Chromium, and Node with AG-UI and the AI SDK: use tests/run"]
async fn streams_of_the_real_packages_show_in_the_chat() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut agents = site.client("tests/clients/outside_agents.js", &[]).spawn().unwrap();
    let url = lines_of(&mut agents).next_line().await.unwrap().unwrap();
    for format in ["ag-ui", "vercel-ai"] {
        site.app(format, &format!("runtime: {{ url: '{url}/{format}', format: {format} }}"));
    }
    let server = site.serve().await;
    perform("runtimes.js", &[server.setup_link.as_ref().unwrap()], async |cue| panic!("{cue}"))
        .await;
}
