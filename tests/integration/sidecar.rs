//! The chat in another site's page: its tokens, and what they reach. `browser` has the element.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "a secret of the site that is long enough";
const ORIGIN: &str = "https://crm.example.com";

struct Visitor<'a> {
    server: &'a Server,
    token: String,
    origin: &'a str,
}

async fn serve(fake: &Fake, more: &str) -> (Server, Site) {
    let mut site = Site::with_fake(Engine::Embedded, fake).await;
    let sites = format!(
        "embed:\n  crm: {{ origins: ['{ORIGIN}', 'https://help.example.com'], secret: '${{env.CRM}}', apps: [shop]{more} }}"
    );
    site.set("CRM", SECRET)
        .configure("openai-compatible", "", &sites)
        .refund("needsApproval: true");
    (site.serve().await, site)
}

impl<'a> Visitor<'a> {
    fn new(server: &'a Server, claims: Value) -> Self {
        Self {
            server,
            token: jwt(merged(json!({ "sub": "ana@example.com", "aud": ORIGIN }), claims), SECRET),
            origin: ORIGIN,
        }
    }

    async fn send(&self, path: &str, form: &[(&str, &str)]) -> Shown {
        let window = self.server.window();
        let request = if form.is_empty() {
            window.request(Method::GET, path)
        } else {
            window.form(path, form)
        };
        window
            .send(request.bearer_auth(&self.token).header("dispatchd-embedder", self.origin))
            .await
    }

    async fn say(&self, text: &str) -> String {
        let form = [("context", "c"), ("message", &unique()), ("text", text)];
        self.send("/chat/shop", &form).await.is(303).header("location").to_owned()
    }
}

#[tokio::test]
async fn a_forged_expired_or_misplaced_token_is_refused() {
    let fake = Fake::start();
    let (server, _site) = serve(&fake, "").await;
    let good = || Visitor::new(&server, json!({}));
    good().send("/chat/shop", &[]).await.is(200);
    for (visitor, cause) in [
        (
            Visitor {
                token: jwt(json!({ "sub": "ana@example.com", "aud": ORIGIN }), "another secret"),
                ..good()
            },
            "not signed with",
        ),
        (Visitor::new(&server, json!({ "exp": 1 })), "expired"),
        (Visitor::new(&server, json!({ "exp": 99_999_999_999_u64 })), "longer than an hour"),
        (Visitor::new(&server, json!({ "sub": "owner" })), "not an email"),
        (Visitor { origin: "https://help.example.com", ..good() }, "`aud`"),
        (
            Visitor {
                origin: "https://else.example.com",
                ..Visitor::new(&server, json!({ "aud": "https://else.example.com" }))
            },
            "no site",
        ),
        (Visitor { token: ADMIN_TOKEN.to_owned(), ..good() }, "JWT is refused"),
    ] {
        assert_says!(visitor.send("/chat/shop", &[]).await.is(401).text, cause);
    }

    let frame = server.window().get("/embed/shop").await.is(200);
    assert!(
        frame
            .header("content-security-policy")
            .ends_with(&format!("frame-ancestors {ORIGIN} https://help.example.com"))
    );
    server.window().get("/embed/dispatch").await.is(404);
}

#[tokio::test]
async fn a_site_reaches_only_the_chats_that_were_begun_there() {
    let fake = Fake::start();
    let (server, _site) = serve(&fake, "").await;
    let (window, visitor) =
        (server.signed_in("", "ana@example.com", "ADMIN").await, Visitor::new(&server, json!({})));
    let (private, begun) = (window.chat("shop", "A secret").await, visitor.say("Hello").await);
    let chat = visitor.send(&begun, &[]).await.is(200).text;
    assert!(chat.contains("Hello") && !chat.contains("<nav"), "{chat}");
    window.get(&begun).await.is(200);

    visitor.send(&private, &[]).await.is(404);
    visitor.send("/chat/dispatch", &[]).await.is(403);
    visitor
        .send("/chat/dispatch", &[("context", "c"), ("message", "m"), ("text", "hi")])
        .await
        .is(403);
    visitor.send(&begun, &[("do", "share"), ("party", "ana@example.com")]).await.is(403);
    for path in ["/threads", "/settings", "/apps/shop/openapi.json", "/poll?since=0"] {
        visitor.send(path, &[]).await.is(401);
    }
}

#[tokio::test]
async fn a_person_approves_there_only_if_the_site_is_trusted_with_that() {
    for (more, status) in [("", 403), (", approvals: true", 303)] {
        let fake = Fake::start();
        let (server, _site) = serve(&fake, more).await;
        let visitor = Visitor::new(&server, json!({}));
        let thread = visitor.say("call refund {}").await;
        until("it waits", async || {
            visitor.send(&thread, &[]).await.text.contains("needs approval")
        })
        .await;
        let pause = visitor.send(&thread, &[]).await.first(r#"name="pause" value="([^"]+)"#);
        visitor
            .send(&thread, &[("do", "decide"), ("decision", "approve"), ("pause", &pause)])
            .await
            .is(status);

        let elsewhere = server.member("ana@example.com").app("shop").ask("call refund {}").await;
        let pause = waits(&elsewhere, "approval").remove(0);
        visitor
            .send(
                &thread,
                &[
                    ("do", "decide"),
                    ("decision", "approve"),
                    ("pause", pause["id"].as_str().unwrap()),
                ],
            )
            .await
            .is(404);
    }
}

#[tokio::test]
async fn the_script_is_small_and_a_wrong_site_is_told_its_fault() {
    let fake = Fake::start();
    let (server, mut site) = serve(&fake, "").await;
    assert!(server.window().get("/assets/embed.js").await.is(200).text.len() < 50_000);
    let sites =
        "embed:\n  crm: { origins: ['https://*.example.com/a'], secret: short, apps: [shoop] }";
    let report =
        site.configure("openai-compatible", "", sites).run(&["check"]).await.exits(1).stdout;
    assert_says!(
        report,
        "is not one origin",
        "fewer than 32 bytes",
        "Did you mean `shop`",
        "written out in the file"
    );
}
