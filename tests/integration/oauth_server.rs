//! The OAuth server that MCP clients sign in at.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{stub::*, *};

const BACK: &str = "https://editor.example.com/back";
const HERE: &str = "http://localhost/back";
const VERIFIER: &str = "a-verifier-of-the-tests-that-is-long-enough-for-the-standard";

on_both_engines!(
    a_refresh_token_rotates_and_its_reuse_ends_them_all,
    a_code_works_once_and_only_as_it_was_asked_for
);

/// A registered client, and Ana's browser.
struct Flow {
    server: Server,
    ana: Window,
    client: String,
    site: Site,
    _fake: Fake,
}

async fn register(server: &Client, registration: Value) -> (u16, Value) {
    fetch(
        server
            .with_token(None)
            .request(Method::POST, "/oauth/register")
            .body(registration.to_string()),
    )
    .await
}

/// The usual fields, but for those in `changed`.
fn with<'a>(
    usual: &[(&'a str, &'a str)],
    changed: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    std::collections::BTreeMap::from_iter(usual.iter().chain(changed).copied())
        .into_iter()
        .collect()
}

impl Flow {
    async fn start(engine: Engine, config: &str) -> Self {
        let fake = Fake::start();
        let site = Site::with_tools(engine, &fake, "", config).await;
        let server = site.action("find", "readOnly: true\ncommand: [cat]").serve().await;
        let (_, client) =
            register(&server, json!({ "client_name": "Editor", "redirect_uris": [BACK, HERE] }))
                .await;
        let ana = server.signed_in("", "ana@example.com", "ADMIN").await;
        Self {
            server,
            ana,
            client: client["client_id"].as_str().unwrap().to_owned(),
            site,
            _fake: fake,
        }
    }

    fn page(&self, changed: &[(&str, &str)]) -> String {
        let (challenge, resource) = (
            URL_SAFE_NO_PAD.encode(Sha256::digest(VERIFIER)),
            format!("{}/apps/shop/mcp", self.server.url),
        );
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.client),
            ("redirect_uri", BACK),
            ("state", " a&b "),
            ("resource", &resource),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        format!(
            "/oauth/authorize?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(with(&usual, changed))
                .finish()
        )
    }

    async fn code(&self, scopes: &[&str]) -> String {
        let form =
            Vec::from_iter(scopes.iter().map(|scope| ("scope", *scope)).chain([("do", "allow")]));
        let mut answer =
            query_of(self.ana.post(&self.page(&[]), &form).await.is(303).header("location"));
        assert_eq!((answer["state"].as_str(), &answer["iss"]), (" a&b ", &self.server.url));
        answer.remove("code").unwrap()
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Value {
        let (status, answer) =
            fetch(self.server.window().form(path, &with(&[("client_id", &self.client)], fields)))
                .await;
        assert_eq!(status, if answer["error"].is_null() { 200 } else { 400 }, "{answer}");
        answer
    }

    async fn redeem(&self, code: &str, changed: &[(&str, &str)]) -> Value {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", BACK),
        ];
        self.post("/oauth/token", &with(&usual, changed)).await
    }

    async fn tokens(&self, scopes: &[&str]) -> Value {
        self.redeem(&self.code(scopes).await, &[]).await
    }

    async fn refresh(&self, tokens: &Value) -> Value {
        self.post(
            "/oauth/token",
            &[
                ("grant_type", "refresh_token"),
                ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
            ],
        )
        .await
    }

    fn holder(&self, tokens: &Value) -> Client {
        self.server.with_token(Some(tokens["access_token"].as_str().unwrap()))
    }

    async fn works(&self, tokens: &Value) -> bool {
        self.holder(tokens).mcp_status("/apps/shop/mcp").await == 200
    }
}

#[tokio::test]
async fn its_metadata_names_each_resource_and_has_the_openid_alias() {
    let Flow { server, .. } = &Flow::start(Engine::Embedded, "").await;
    let about =
        async |path: &str| server.with_token(None).get(&format!("/.well-known/{path}")).await;
    for (path, resource) in [("", "/mcp"), ("/mcp", "/mcp"), ("/apps/shop/mcp", "/apps/shop/mcp")] {
        let (_, metadata) = about(&format!("oauth-protected-resource{path}")).await;
        assert_eq!(
            (&metadata["resource"], &metadata["authorization_servers"]),
            (&json!(format!("{}{resource}", server.url)), &json!([server.url]))
        );
    }
    assert_eq!(about("oauth-protected-resource/a2a").await.0, 404);
    let (plain, alias) =
        (about("oauth-authorization-server").await.1, about("openid-configuration").await.1);
    assert_eq!(plain["issuer"], server.url);
    assert_eq!(merged(alias.clone(), plain), alias);
}

#[tokio::test]
async fn a_wrong_request_gets_the_standards_error_and_a_wrong_redirect_is_not_followed() {
    let flow = Flow::start(Engine::Embedded, "").await;
    for (field, error) in [
        (("response_type", "token"), "unsupported_response_type"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("code_challenge", ""), "invalid_request"),
        (("scope", "mcp:read admin"), "invalid_scope"),
        (("resource", "https://elsewhere.example.com/mcp"), "invalid_target"),
    ] {
        let back = flow
            .ana
            .get(&flow.page(&[field]))
            .await
            .is(400)
            .first(r#"href="(https://editor[^"]+)"#);
        assert_says!(back, format!("{BACK}?error={error}&"));
        let answer = flow.ana.get(&flow.page(&[field, ("redirect_uri", HERE)])).await.is(303);
        assert_eq!(query_of(answer.header("location"))["error"], error);
    }
    for field in [
        ("redirect_uri", "https://editor.example.com/back/"),
        ("redirect_uri", "https://elsewhere.example.com/back"),
        ("client_id", "nobody"),
    ] {
        assert_says!(
            flow.ana.get(&flow.page(&[field])).await.is(400).text,
            "The client is refused"
        );
        flow.ana
            .post(&flow.page(&[field]), &[("do", "allow"), ("scope", "mcp:read")])
            .await
            .is(400);
    }
    let denied = flow.ana.post(&flow.page(&[]), &[("do", "deny")]).await.is(303);
    assert_eq!(query_of(denied.header("location"))["error"], "access_denied");

    let by_a_token = flow
        .server
        .request(Method::POST, &flow.page(&[]))
        .header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(by_a_token.body("do=allow&scope=mcp:read").send().await.unwrap().status(), 403);
    assert_eq!(flow.site.count("voucher").await, 0);
}

async fn a_code_works_once_and_only_as_it_was_asked_for(engine: Engine) {
    let flow = Flow::start(engine, "").await;
    let (code, root) = (flow.code(&["mcp:read"]).await, format!("{}/mcp", flow.server.url));
    for (field, error) in [
        (("code_verifier", "another"), "invalid_grant"),
        (("code_verifier", ""), "invalid_request"),
        (("redirect_uri", "https://editor.example.com/other"), "invalid_grant"),
        (("client_id", "another"), "invalid_grant"),
        (("resource", &root), "invalid_target"),
        (("grant_type", "password"), "unsupported_grant_type"),
    ] {
        assert_eq!(flow.redeem(&code, &[field]).await["error"], error, "{field:?}");
    }
    let tokens = flow.redeem(&code, &[]).await;
    assert!(flow.works(&tokens).await);
    assert_eq!(flow.redeem(&code, &[]).await["error"], "invalid_grant");
    assert!(!flow.works(&tokens).await);

    let late = flow.code(&["mcp:read"]).await;
    flow.site.execute("UPDATE voucher SET expires_at = 1").await.unwrap();
    assert_eq!(flow.redeem(&late, &[]).await["error"], "invalid_grant");
}

async fn a_refresh_token_rotates_and_its_reuse_ends_them_all(engine: Engine) {
    let flow = Flow::start(engine, "").await;
    let (first, other) = (flow.tokens(&["mcp:read"]).await, flow.tokens(&["mcp:read"]).await);
    let (second, retried) = tokio::join!(flow.refresh(&first), flow.refresh(&first));
    assert!(
        flow.works(&second).await
            && flow.works(&retried).await
            && second["refresh_token"] != first["refresh_token"]
    );
    let third = flow.refresh(&second).await;
    assert_eq!(flow.site.count("voucher WHERE hash LIKE 'dp%'").await, 0);

    flow.site.execute("UPDATE voucher SET spent_at = spent_at - 31000").await.unwrap();
    let more = [
        ("grant_type", "refresh_token"),
        ("refresh_token", third["refresh_token"].as_str().unwrap()),
        ("scope", "mcp:read mcp:write"),
    ];
    assert_eq!(flow.post("/oauth/token", &more).await["error"], "invalid_scope");
    assert_eq!(flow.refresh(&retried).await["error"], "invalid_grant");
    assert_eq!(flow.refresh(&third).await["error"], "invalid_grant");
    assert!(!flow.works(&third).await && flow.works(&other).await);

    let revoked = flow
        .server
        .window()
        .post("/oauth/revoke", &[("token", other["refresh_token"].as_str().unwrap())])
        .await;
    assert!(revoked.status == 200 && !flow.works(&other).await);
}

#[tokio::test]
async fn a_token_is_good_for_its_resource_and_its_scopes_alone() {
    let flow = Flow::start(Engine::Embedded, "").await;
    assert_eq!(
        flow.ana.get(&flow.page(&[])).await.all(r#"name="scope" value="([^"]+)"#),
        ["mcp:read", "mcp:write", "mcp:apps"]
    );
    let (reading, writing) =
        (flow.tokens(&["mcp:read", "admin"]).await, flow.tokens(&["mcp:write"]).await);
    let (reader, writer) = (flow.holder(&reading), flow.holder(&writing));
    assert_eq!(reading["scope"], "mcp:read");
    assert_eq!(reader.tool_names("/apps/shop/mcp").await, ["task-status", "find", "slow-read"]);
    assert_eq!(
        writer.tool_names("/apps/shop/mcp").await,
        ["ask-agent", "task-status", "charge", "slow-charge"]
    );
    assert_eq!(writer.app("shop").mcp("resources/list", json!({})).await["resources"], json!([]));
    let viewer = flow.holder(&flow.tokens(&["mcp:apps"]).await);
    assert_eq!(viewer.tool_names("/apps/shop/mcp").await, [""; 0]);
    for (client, name) in [(&reader, "charge"), (&reader, "ask-agent"), (&writer, "find")] {
        let refused = client
            .mcp_request("/apps/shop/mcp", "tools/call", json!({ "name": name }))
            .send()
            .await
            .unwrap();
        assert_eq!(refused.status(), 403);
        assert_says!(
            refused.headers()["www-authenticate"].to_str().unwrap(),
            "insufficient_scope",
            r#"scope="mcp:read mcp:write""#
        );
    }

    assert_says!(
        flow.server.admin.audit(json!({ "operation": "action.call" })).await.join("\n"),
        "shop/charge",
        "FORBIDDEN"
    );
    assert_eq!(
        (writer.mcp_status("/mcp").await, writer.app("shop").call("charge", json!({})).await.0),
        (401, 401)
    );
    let as_admin = flow
        .server
        .admin
        .with_token(writing["access_token"].as_str())
        .attempt("GetCaller", json!({}))
        .await;
    assert_eq!(as_admin.unwrap_err().code(), tonic::Code::Unauthenticated);
    assert_eq!(
        flow.server
            .with_token(writing["refresh_token"].as_str())
            .mcp_status("/apps/shop/mcp")
            .await,
        401
    );

    flow.server
        .admin
        .call("UpdateMember", json!({ "subject": "ana@example.com", "disabled": true }))
        .await;
    assert!(!flow.works(&reading).await);
    assert_eq!(flow.refresh(&reading).await["error"], "invalid_grant");
}

#[tokio::test]
async fn registration_is_bounded_and_stores_nothing() {
    let flow = Flow::start(Engine::Embedded, "").await;
    for uri in [
        "http://editor.example.com/back",
        "javascript:alert(1)",
        "https://editor.example.com/#a",
        "https://a@editor.example.com/",
    ] {
        assert_eq!(
            register(&flow.server, json!({ "redirect_uris": [uri] })).await.1["error"],
            "invalid_redirect_uri",
            "{uri}"
        );
    }
    for registration in [
        json!({}),
        json!({ "redirect_uris": vec![BACK; 100] }),
        json!({ "redirect_uris": [BACK], "more": "a".repeat(1 << 20) }),
    ] {
        assert_eq!(
            register(&flow.server, registration).await.1["error"],
            "invalid_client_metadata"
        );
    }
    let (status, native) = register(
        &flow.server,
        json!({ "redirect_uris": ["cursor://anysphere/back", "http://127.0.0.1/back"] }),
    )
    .await;
    assert_eq!((status, flow.site.count("token WHERE client_id IS NOT NULL").await), (201, 0));
    flow.ana
        .get(&flow.page(&[
            ("client_id", native["client_id"].as_str().unwrap()),
            ("redirect_uri", "http://127.0.0.1:4711/back"),
        ]))
        .await
        .is(200);
}

#[tokio::test]
async fn a_client_may_be_the_address_of_its_document() {
    let document = |seen: &Seen| {
        ok(
            json!({ "client_id": format!("{}/client.json", seen["url"].as_str().unwrap()), "client_name": "Published", "redirect_uris": [BACK] }),
        )
    };
    let (host, unlisted) = (Stub::start(document), Stub::start(document));
    let mut flow =
        Flow::start(Engine::Embedded, &format!("egress: {{ allowPrivate: ['{}'] }}", host.url))
            .await;
    for id in [format!("{}/other.json", host.url), format!("{}/client.json", unlisted.url)] {
        flow.ana.get(&flow.page(&[("client_id", &id)])).await.is(400);
    }
    assert!(unlisted.seen(|_| true).is_empty());
    flow.client = format!("{}/client.json", host.url);
    assert_says!(flow.ana.get(&flow.page(&[])).await.text, "Published", "published by");
    assert!(flow.works(&flow.tokens(&["mcp:read"]).await).await);
}

#[tokio::test]
async fn a_device_gets_one_token_once_its_code_is_allowed() {
    let mut flow = Flow::start(Engine::Embedded, "").await;
    assert_says!(
        flow.server.window().post("/oauth/device", &[("client_id", "another")]).await.text,
        "invalid_client"
    );
    flow.client = "dispatchd".to_owned();
    let resource = format!("{}/apps/shop/mcp", flow.server.url);
    for (deed, then) in [("deny", json!("access_denied")), ("allow", Value::Null)] {
        let codes =
            flow.post("/oauth/device", &[("resource", &resource), ("scope", "mcp:read")]).await;
        let grant = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", codes["device_code"].as_str().unwrap()),
        ];
        assert_eq!(flow.post("/oauth/token", &grant).await["error"], "authorization_pending");
        flow.ana
            .post(local(codes["verification_uri_complete"].as_str().unwrap()), &[("do", deed)])
            .await
            .is(200);
        let answer = flow.post("/oauth/token", &grant).await;
        assert_eq!(answer["error"], then);
        if then.is_null() {
            assert_eq!(
                flow.holder(&answer).tool_names("/apps/shop/mcp").await,
                ["task-status", "find", "slow-read"]
            );
            assert_eq!(flow.holder(&answer).app("shop").call("find", json!({})).await.0, 401);
            assert_eq!(flow.post("/oauth/token", &grant).await["error"], "invalid_grant");
        }
    }
}
