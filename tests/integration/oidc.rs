//! Callers from an identity provider.

use std::sync::{Arc, Mutex};

use actix_web::HttpResponse;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use serde_json::{Value, json};

use crate::support::{stub::*, *};

struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn new(id: &'static str) -> Self {
        let pem = signing_key();
        Self { id, private: EncodingKey::from_ec_pem(pem.as_bytes()).unwrap() }
    }

    fn public(&self) -> Value {
        merged(
            json!(Jwk::from_encoding_key(&self.private, Algorithm::ES256).unwrap()),
            json!({ "kid": self.id }),
        )
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.to_owned()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.private).unwrap()
    }
}

#[tokio::test]
async fn an_issuers_tokens_are_taken_across_a_change_of_keys() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let keys = Arc::new(Mutex::new(Value::Null));
    let published = keys.clone();
    let issuer = Stub::start(move |seen| {
        match (seen["path"].as_str().unwrap(), published.lock().unwrap().clone()) {
            (_, Value::Null) => HttpResponse::BadGateway().finish(),
            ("/keys", keys) => ok(json!({ "keys": keys })),
            _ => ok(
                json!({ "issuer": seen["url"], "jwks_uri": format!("{}/keys", seen["url"].as_str().unwrap()) }),
            ),
        }
    });
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let auth = format!(
        "auth: {{ domains: [example.com], oidc: {{ issuer: '{}', clientId: agents }} }}",
        issuer.url
    );
    site.configure(
        "openai-compatible",
        "",
        &format!("{auth}\nserviceAccounts: {{ digest: {{ oidcSubject: 0042 }} }}"),
    );
    let ana = json!({ "iss": issuer.url, "aud": ["agents", "other"], "sub": "1", "email": "Ana@example.com", "exp": get_current_timestamp() + 600 });
    let list = async |server: &Server, token: String| {
        fetch(server.with_token(Some(&token)).rpc_request("ListTasks", json!({}))).await
    };

    let server = site.serve().await;
    let (status, down) = list(&server, old.sign(&ana)).await;
    assert_eq!(status, 503);
    assert_says!(down, "cannot be read", "502");
    server.stop(rustix::process::Signal::KILL).await;

    *keys.lock().unwrap() = json!([{ "kty": "new-kind" }, { "kty": "oct", "kid": "shared", "k": "c2hhcmVk" }, old.public()]);
    let server = site.serve().await;
    for (more, subject) in [
        (json!({}), "ana@example.com"),
        (json!({ "sub": "0042", "email": null }), "service:digest"),
    ] {
        assert_eq!(
            answer(&server.with_token(Some(&old.sign(&merged(ana.clone(), more)))).ask("hi").await),
            "echo: hi"
        );
        assert_eq!(site.count(&format!("task WHERE subject = '{subject}'")).await, 1);
    }
    assert_says!(
        server.admin.with_token(Some(&old.sign(&ana))).refusal("ListSecrets", json!({})).await,
        "FORBIDDEN"
    );
    for (more, status, cause) in [
        (json!({ "aud": "other" }), 401, "`aud` is not agents"),
        (json!({ "iss": "https://example.com" }), 401, "`iss`"),
        (json!({ "exp": 1 }), 401, "expired"),
        (json!({ "email_verified": false }), 401, "not verified"),
        (json!({ "email": null }), 401, "oidcSubject"),
        (json!({ "email": "owner" }), 401, "not an email"),
        (json!({ "email": "eve@example.org" }), 403, "auth.domains"),
    ] {
        let (given, refusal) = list(&server, old.sign(&merged(ana.clone(), more))).await;
        assert_eq!(given, status, "{refusal}");
        assert_says!(refusal, cause);
    }
    assert_says!(
        list(&server, Key::new("old").sign(&ana)).await.1,
        "not signed with the issuer's key"
    );
    assert_eq!(list(&server, jwt(ana.clone(), "shared")).await.0, 401);
    assert_eq!(issuer.seen(at("/keys")).len(), 1);

    *keys.lock().unwrap() = json!([new.public()]);
    assert_eq!(list(&server, new.sign(&ana)).await.0, 200);
    for _ in 0..5 {
        assert_says!(list(&server, old.sign(&ana)).await.1, "no key with its `kid`");
    }
    assert_eq!(issuer.seen(at("/keys")).len(), 3);
    assert_says!(site.run(&["doctor"]).await.stdout, "issuer: it has 1 signing key");
}
