//! An app's `public/` pages, and what tells crawlers and agents of them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const HOME: &str = "/apps/shop/public/";

async fn furnished(fake: &Fake) -> Site {
    let site = Site::with_fake(Engine::Embedded, fake).await;
    site.write("apps/shop/public/index.md", "\u{feff}---\r\ndescription: Coffee </script> gear.\r\n---\r\n# The [shop]\r\n\r\nSee [returns](help/returns.md#when).\r\n")
        .write("apps/shop/public/help/Opening hours.HTML", r#"<html><head><title>Hours &amp; days</title><meta name="description" content="When."></head><h1>Hours</h1><p>Nine to five."#)
        .write("apps/shop/public/logo.svg", "<svg/>")
        .write("apps/shop/public/index.md.BAK", "SECRET")
        .write("apps/shop/public/.env", "SECRET");
    site
}

#[tokio::test]
async fn each_page_has_its_mirror_and_its_json_ld_and_is_listed() {
    let fake = Fake::start();
    let site = furnished(&fake).await;
    let server = site.serve().await;
    let (anyone, hours) = (server.window(), format!("{HOME}help/Opening%20hours"));
    for (path, title, description) in
        [(HOME, "The [shop]", "Coffee </script> gear."), (&hours, "Hours & days", "When.")]
    {
        let data: Value = serde_json::from_str(
            &anyone.get(path).await.is(200).first(r#"ld\+json">(.*?)</script>"#),
        )
        .unwrap();
        assert_eq!(
            [&data["name"], &data["description"], &data["url"]],
            [title, description, &format!("{}{path}", server.url)]
        );
        assert_says!(
            anyone.get("/sitemap.xml").await.text,
            format!("<loc>{}{path}</loc>", server.url)
        );
    }
    assert_says!(anyone.get(HOME).await.text, r##"<a href="help/returns#when">"##);
    assert_eq!(anyone.get("/apps/shop/public").await.is(303).header("location"), HOME);
    assert_eq!(anyone.get(&format!("{hours}.md")).await.is(200).text, "# Hours\n\nNine to five.\n");
    assert!(
        anyone
            .send(anyone.request(Method::GET, HOME).header("accept", "text/markdown"))
            .await
            .text
            .starts_with("# The [shop]\n")
    );
    assert_eq!(
        anyone.get(&format!("{HOME}logo.svg")).await.header("content-type"),
        "image/svg+xml"
    );

    let listed = format!(
        "# shop\n\n> All about shop.\n\n## shop\n\n- [The \\[shop\\]]({0}{HOME}index.md): Coffee </script> gear.\n- [Hours & days]({0}{hours}.md): When.\n",
        server.url
    );
    assert!(
        anyone
            .get("/apps/shop/llms.txt")
            .await
            .text
            .ends_with(&listed[listed.find("## ").unwrap()..])
    );
    assert_says!(anyone.get("/llms-full.txt").await.text, "Nine to five.", "See [returns]");
    assert_says!(
        anyone.get("/robots.txt").await.text,
        "User-agent: GPTBot\n",
        &format!("User-agent: *\nAllow: {HOME}\n"),
        "Disallow: /\n\nSitemap: http"
    );
    anyone.get("/apps/dispatch/llms.txt").await.is(404);
}

#[tokio::test]
async fn a_public_page_makes_no_tool_public_and_no_path_leaves_its_folder() {
    let fake = Fake::start();
    let mut site = furnished(&fake).await;
    let server = site.serve().await;
    let anyone = server.with_token(None).app("shop");
    assert_eq!(
        [
            anyone.get("/openapi.json").await.0,
            anyone.call("charge", json!({})).await.0,
            anyone.mcp_status("/mcp/public").await
        ],
        [401, 401, 404]
    );
    for path in [
        ".env",
        "index.md.BAK",
        "..%2FAGENTS.md",
        "%2E%2E%2F%2E%2E%2F%2E%2E%2Fdispatchd.yaml",
        "help/..%5C..%5CAGENTS.md",
        "%2Fetc%2Fpasswd",
        "help",
    ] {
        server.window().get(&format!("{HOME}{path}")).await.is(404);
    }

    site.configure("openai-compatible", "", "web: { crawlers: none }")
        .action("hours", "readOnly: true\npublicAgent: { expose: true }\ncommand: [cat]");
    server.admin.call("ReloadWorkspace", json!({})).await;
    let (_, document) = anyone.get("/openapi.json").await;
    assert_eq!(
        (Vec::from_iter(document["paths"].as_object().unwrap().keys()), &document["security"]),
        (vec![&"/actions/hours".to_owned()], &json!([]))
    );
    assert_says!(server.window().get("/llms.txt").await.text, "/apps/shop/openapi.json");
    assert_eq!(server.window().get("/robots.txt").await.text, "User-agent: *\nDisallow: /\n");

    std::os::unix::fs::symlink("../../../dispatchd.yaml", site.path("apps/shop/public/config.txt"))
        .unwrap();
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "public/config.txt",
        "leads out of public/"
    );
}

#[tokio::test]
async fn a_page_that_cannot_be_read_and_a_folder_that_is_a_link_are_named() {
    let fake = Fake::start();
    let site = furnished(&fake).await;
    site.write("apps/shop/public/sale.md", "---\ntitle: Sale: today\n---\n");
    site.write("apps/shop/public/cafe.md", b"caf\xe9");
    let report = site.run(&["check"]).await.exits(1).stdout;
    assert_says!(
        report,
        "public/sale.md",
        "front matter",
        "cafe.md:1: error: the file is not UTF-8"
    );

    std::fs::remove_dir_all(site.path("apps/shop/public")).unwrap();
    std::os::unix::fs::symlink("actions", site.path("apps/shop/public")).unwrap();
    assert_says!(site.run(&["check"]).await.exits(1).stdout, "leads out of public/");
}
