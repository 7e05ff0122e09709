//! `web-request`.

use actix_web::HttpResponse;
use serde_json::json;

use crate::support::{stub::*, *};

#[tokio::test]
async fn a_page_comes_back_as_its_words_and_nothing_private_is_reached() {
    let (fake, private) = (Fake::start(), Stub::start(|_| ok(json!({}))));
    let (elsewhere, other) = (private.url.clone(), fake.url.clone());
    let web = Stub::start(move |seen| {
        let (kind, body) = match seen["path"].as_str().unwrap() {
            "/page" => ("text/html; charset=iso-8859-1", b"<style>p{}</style><script>run()</script><h1>Caf\xe9</h1><p>A &amp; <a href='/b'>B</a>".to_vec()),
            "/deep" => ("text/html", format!("<p>top{}", "<div>".repeat(30_000)).into()),
            "/image" => ("image/png", b"\x89PNG\0".to_vec()),
            "/huge" => ("text/plain", vec![b'a'; 2 << 20]),
            "/post" => return HttpResponse::Created().json(&seen["body"]),
            path => {
                let to = [("/private", elsewhere.clone()), ("/other", format!("{other}/tool/echo/a"))].into_iter().find(|(from, _)| *from == path);
                return HttpResponse::Found().insert_header(("location", to.map_or(path.to_owned(), |(_, to)| to))).finish();
            }
        };
        HttpResponse::Ok().content_type(kind).body(body)
    });
    let config = format!(
        "egress: {{ allowPrivate: ['{}', '{}'] }}\nlimits: {{ requestBytes: 1MiB }}",
        web.url, fake.url
    );
    let site = Site::with_tools(Engine::Embedded, &fake, "tools: [web]", &config).await;
    let server = site.serve().await;
    let get = async |url: &str| {
        server
            .talk()
            .call("web-request", json!({ "url": url, "headers": { "X-Key": "mine" } }))
            .await
    };

    let page = get(&format!("{}/page", web.url)).await;
    assert_says!(page, "[200 from", "Café", "A & [B]", "/b");
    assert!(!page.contains("run()") && !page.contains("p{}") && !page.contains('<'), "{page}");
    let posted = json!({ "url": format!("{}/post", web.url), "body": r#"{"a":1}"# });
    assert_says!(server.talk().call("web-request", posted).await, "[201 from", r#"{"a":1}"#);

    for (path, told) in [
        ("/deep", "cut off"),
        ("/image", "not text (image/png)"),
        ("/huge", "limits.requestBytes"),
        ("/round", "redirected more than 10 times"),
        ("/private", "egress.allowPrivate"),
        ("/other", "/tool/echo/a"),
    ] {
        assert_says!(get(&format!("{}{path}", web.url)).await, told);
    }
    assert!(fake.record().tool_requests[0]["headers"]["x-key"].is_null());
    for (url, told) in [
        (private.url.clone(), "egress.allowPrivate"),
        (private.url.replace("127.0.0.1", "localhost"), "egress.allowPrivate"),
        (format!("file://{}", site.path("dispatchd.yaml").display()), "HTTP and HTTPS"),
        ("nowhere".to_owned(), "is not a URL"),
    ] {
        assert_says!(get(&url).await, told);
    }
    assert!(private.seen(|_| true).is_empty());
}
