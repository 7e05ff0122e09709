//! Google and GitHub, as strict fakes of what their docs describe. `browser.rs` has a real OpenID Connect provider.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use actix_web::HttpResponse;
use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{stub::*, *};

type Fields = HashMap<String, String>;

struct Provider {
    stub: Stub,
    /// The query of the last request for a code, and what to say of the person.
    pending: Arc<Mutex<(Fields, Value)>>,
}

fn fields(text: &str) -> Fields {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

impl Provider {
    fn start() -> Self {
        let (pending, key) = (
            Arc::<Mutex<(Fields, Value)>>::default(),
            EncodingKey::from_ec_pem(signing_key().as_bytes()).unwrap(),
        );
        let shared = pending.clone();
        let stub = Stub::start(move |seen| {
            let (url, form, (asked, person)) = (
                seen["url"].as_str().unwrap(),
                fields(seen["text"].as_str().unwrap()),
                &*shared.lock().unwrap(),
            );
            let is_sound = || {
                form["code"] == "the-code"
                    && form["redirect_uri"] == asked["redirect_uri"]
                    && asked["code_challenge_method"] == "S256"
                    && URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]))
                        == asked["code_challenge"]
            };
            match seen["path"].as_str().unwrap() {
                "/.well-known/openid-configuration" => ok(json!({
                    "issuer": url, "authorization_endpoint": format!("{url}/auth"), "token_endpoint": format!("{url}/token"), "jwks_uri": format!("{url}/keys"),
                    "token_endpoint_auth_methods_supported": ["client_secret_post", "client_secret_basic"],
                })),
                "/keys" => {
                    ok(json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()] }))
                }
                "/token"
                    if is_sound()
                        && seen["headers"]["authorization"]
                            == format!("Basic {}", STANDARD.encode("id:client-secret")) =>
                {
                    let usual = json!({ "iss": "accounts.google.com", "sub": "1", "aud": "id", "exp": u32::MAX, "nonce": asked["nonce"], "email_verified": true });
                    let token = jsonwebtoken::encode(
                        &Header::new(Algorithm::ES256),
                        &merged(usual, person.clone()),
                        &key,
                    )
                    .unwrap();
                    ok(json!({ "access_token": "access", "id_token": token }))
                }
                "/token" => HttpResponse::BadRequest().json(json!({ "error": "invalid_grant" })),
                "/login/oauth/access_token" if seen["headers"]["accept"] != "application/json" => {
                    HttpResponse::Ok().body("access_token=access")
                }
                "/login/oauth/access_token"
                    if is_sound() && form["client_secret"] == "client-secret" =>
                {
                    ok(json!({ "access_token": "access" }))
                }
                "/login/oauth/access_token" => ok(json!({ "error": "bad_verification_code" })),
                "/api/v3/user/emails"
                    if seen["headers"]["authorization"] == "Bearer access"
                        && asked["scope"] == "user:email" =>
                {
                    ok(person.clone())
                }
                _ => HttpResponse::NotFound().finish(),
            }
        });
        Self { stub, pending }
    }

    /// The path to which the provider sends the browser back.
    async fn visit(&self, window: &Window, kind: &str, person: Value) -> String {
        let left = window.get(&format!("/auth/{kind}?next=/jobs")).await.is(303);
        let asked = fields(left.header("location").split_once('?').unwrap().1);
        let back = format!("/auth/{kind}/callback?code=the-code&state={}", asked["state"]);
        *self.pending.lock().unwrap() = (asked, person);
        back
    }

    async fn sign_in(&self, server: &Server, kind: &str, person: Value) -> Result<String, String> {
        let window = server.window();
        let page = window.get(&self.visit(&window, kind, person).await).await;
        window
            .who()
            .await
            .inspect(|_| assert_eq!(page.header("location"), "/jobs"))
            .ok_or_else(|| page.first(r#"role="alert">([^<]*)"#))
    }

    async fn site(&self, engine: Engine, auth: &str) -> Site {
        let (mut site, url) = (Site::on(engine).await, &self.stub.url);
        let client =
            |secret| format!("{{ clientId: id, clientSecret: '${{{secret}}}', url: '{url}' }}");
        let (google, github) = (client("env.CLIENT_SECRET"), client("keys.CLIENT"));
        let config = format!(
            "admins: [ops@partner.example]\nkeys: {{ CLIENT: {{ fromEnv: CLIENT_SECRET }} }}\nauth: {{ google: {google}, github: {github}, {auth} }}"
        );
        site.set("CLIENT_SECRET", "client-secret");
        site.write(
            "dispatchd.yaml",
            format!(
                "name: {}\nmodels: {{ default: {{ provider: scripted }} }}\n{config}",
                site.name
            ),
        );
        site
    }
}

fn emails(listed: &[(&str, bool)]) -> Value {
    listed.iter().enumerate().map(|(n, (email, verified))| json!({ "email": email, "verified": verified, "primary": n == 0 })).collect()
}

#[tokio::test]
async fn an_account_that_anyone_can_make_lets_in_only_members_and_listed_domains() {
    let provider = Provider::start();
    let site = provider.site(Engine::Embedded, "").await;
    let server = site.serve().await;
    let ana = json!({ "email": "Ana@example.com", "hd": "example.com" });
    assert_says!(
        provider.sign_in(&server, "google", ana.clone()).await.unwrap_err(),
        "is not a member here"
    );
    assert_eq!(
        provider
            .sign_in(
                &server,
                "google",
                json!({ "email": "ops@partner.example", "hd": "partner.example" })
            )
            .await
            .unwrap(),
        "ops@partner.example"
    );

    let site = provider.site(Engine::Embedded, "domains: [example.com]").await;
    let server = site.serve().await;
    assert_says!(
        provider
            .sign_in(&server, "google", json!({ "email": "ops@partner.example" }))
            .await
            .unwrap_err(),
        "only Google Workspace and Gmail"
    );
    assert_eq!(provider.sign_in(&server, "google", ana).await.unwrap(), "ana@example.com");
    let github = async |listed| provider.sign_in(&server, "github", emails(listed)).await;
    assert_eq!(
        github(&[("ana@home.example", true), ("ana@example.com", true)]).await.unwrap(),
        "ana@example.com"
    );
    assert_says!(github(&[("ben@example.com", true)]).await.unwrap_err(), "is not a member here");
    assert_says!(
        github(&[("eve@home.example", true), ("ana@example.com", false)]).await.unwrap_err(),
        "eve@home.example is not a member"
    );
}

#[tokio::test]
async fn an_answer_that_is_not_for_this_sign_in_is_refused() {
    let provider = Provider::start();
    let site = provider.site(Engine::Embedded, "").await;
    let server = site.serve().await;
    let ops = json!({ "email": "ops@partner.example", "hd": "partner.example" });
    for (claims, cause) in [
        (json!({ "nonce": "other" }), "for another sign-in"),
        (json!({ "aud": "other" }), "`aud`"),
        (json!({ "iss": "https://other.example" }), "`iss`"),
        (json!({ "exp": 1 }), "expired"),
        (json!({ "email_verified": null }), "not verified"),
    ] {
        assert_says!(
            provider.sign_in(&server, "google", merged(ops.clone(), claims)).await.unwrap_err(),
            cause
        );
    }
    let (victim, window) = (server.window(), server.window());
    provider.visit(&victim, "google", ops.clone()).await;
    let back = provider.visit(&window, "google", ops).await;
    for other in [&victim, &server.window()] {
        assert_says!(other.get(&back).await.is(401).text, "not begun in this browser");
    }
    assert_says!(
        window.get(&back.replace("code=the-code", "error=access_denied")).await.is(401).text,
        "access_denied",
        "/auth/google?next=%2Fjobs"
    );
    let back = provider.visit(&window, "github", json!([])).await;
    assert_says!(
        window.get(&back.replace("the-code", "other")).await.is(401).text,
        "bad_verification_code"
    );
    window.get("/auth/oidc").await.is(404);
    assert_eq!(site.count("token").await, 0);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_gateway_with_no_master_key_finishes_what_another_node_began() {
    let provider = Provider::start();
    let mut site = provider.site(Engine::Cluster, "").await;
    site.set("DISPATCHD_NODE_TOKEN", "token-of-a-node")
        .set("DISPATCHD_PUBLIC_URL", "http://agents.example.com");
    let control = site.serve().await;
    let gateway = site.serve_under(&control.admin.url, &["--roles", "gateway"], &[]).await;
    let (first, second) = (control.window(), gateway.window());
    let back = provider.visit(&first, "github", emails(&[("ops@partner.example", true)])).await;
    second.cookies.lock().unwrap().clone_from(&first.cookies.lock().unwrap());
    second.get(&back).await.is(303);
    assert_eq!(second.who().await.unwrap(), "ops@partner.example");
}
