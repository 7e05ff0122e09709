//! Signing in at a provider: OAuth's authorization code flow, with PKCE.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_domain::{Code, Error, Origin, Result, SecretValue, abridge, check_label};
use dispatchd_net::{OAuthClient, Url, lists, within};
use dispatchd_workspace::{Login, LoginKind};
use serde::{Deserialize, Serialize};

use jsonwebtoken::Validation;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Authenticator,
    authenticate::{random_secret, refusal},
    jwt::{claims, refused},
    oidc::{discover, get_json, json_of, secure_url},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_GROUPS: usize = 500;

/// One try by one browser. Its cookie holds the secret, so any node can finish what another has begun.
#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub secret: String,
    pub redirect_uri: String,
}

/// Who a provider says that someone is.
pub struct Vouched {
    /// Those that it has verified, the main one first.
    pub emails: Vec<String>,
    /// `None` if it is not asked for them.
    pub groups: Option<BTreeSet<String>>,
}

impl Flow {
    pub fn new(redirect_uri: String) -> Self {
        Self { secret: random_secret(""), redirect_uri }
    }

    pub fn state(&self) -> String {
        self.derive("state ")
    }

    /// The fields that ask for a code, but for the client, the state and the scope.
    pub fn asking(&self) -> [(&str, String); 4] {
        [
            ("response_type", "code".to_owned()),
            ("redirect_uri", self.redirect_uri.clone()),
            ("code_challenge", challenge_of(&self.secret)),
            ("code_challenge_method", "S256".to_owned()),
        ]
    }

    pub fn redeeming<'a>(&'a self, code: &'a str) -> [(&'a str, &'a str); 4] {
        [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &self.secret),
        ]
    }

    fn derive(&self, purpose: &str) -> String {
        challenge_of(&format!("{purpose}{}", self.secret))
    }
}

impl Authenticator {
    /// Where the browser is to go.
    pub async fn login_url(&self, login: &Login, flow: &Flow) -> Result<Url> {
        let about = patiently(login, self.about(login)).await?;
        let scope = match login.kind {
            LoginKind::GitHub => "user:email",
            _ if login.groups_claim.is_some() && lists(&about["scopes_supported"], "groups") => {
                "openid email profile groups"
            }
            LoginKind::Oidc | LoginKind::Google => "openid email profile",
        };
        let mut url = secure_url(text(&about["authorization_endpoint"]))?;
        let own = [
            ("client_id", login.client_id.as_str()),
            ("scope", scope),
            ("state", &flow.state()),
            ("nonce", &flow.derive("nonce ")),
        ];
        url.query_pairs_mut().extend_pairs(flow.asking()).extend_pairs(own);
        Ok(url)
    }

    /// `secret` gives the client's, for the origin that it will go to.
    pub async fn login_finish(
        &self,
        login: &Login,
        flow: &Flow,
        code: &str,
        secret: impl AsyncFnOnce(Origin) -> Result<SecretValue>,
    ) -> Result<Vouched> {
        patiently(login, async {
            let about = self.about(login).await?;
            let endpoint = secure_url(text(&about["token_endpoint"]))?;
            let secret = secret(Origin::from(&endpoint)).await?;
            let client = OAuthClient {
                id: &login.client_id,
                secret: Some(secret.expose()),
                is_in_form: OAuthClient::must_use_form(&about),
            };
            let request = client.request(endpoint, &flow.redeeming(code));
            let response = self.http.send(request).await.map_err(|unsent| unsent.error)?;
            let tokens = json_of(text(&about["token_endpoint"]), response).await?;
            // GitHub refuses with the status 200.
            if !tokens["access_token"].is_string() {
                let cause =
                    format!("{} {}", text(&tokens["error"]), text(&tokens["error_description"]));
                return Err(refusal(format!(
                    "it gave no token ({})",
                    abridge(&cause.replace(secret.expose(), "…"), 300)
                )));
            }
            match login.kind {
                LoginKind::GitHub => self.github_user(login, text(&tokens["access_token"])).await,
                LoginKind::Oidc | LoginKind::Google => {
                    vouched(login, &self.claims_of(login, &about, flow, &tokens).await?)
                }
            }
        })
        .await
    }

    async fn about(&self, login: &Login) -> Result<Value> {
        let url = login.url.trim_end_matches('/');
        match login.kind {
            LoginKind::Oidc | LoginKind::Google => discover(&self.http, &login.url).await,
            LoginKind::GitHub => Ok(json!({
                "authorization_endpoint": format!("{url}/login/oauth/authorize"),
                "token_endpoint": format!("{url}/login/oauth/access_token"),
                "token_endpoint_auth_methods_supported": ["client_secret_post"],
            })),
        }
    }

    /// Those of the ID token. Some providers give the email and the groups only as user info.
    async fn claims_of(
        &self,
        login: &Login,
        about: &Value,
        flow: &Flow,
        tokens: &Value,
    ) -> Result<Value> {
        let (token, is_google) = (text(&tokens["id_token"]), login.kind == LoginKind::Google);
        let header = jsonwebtoken::decode_header(token).map_err(refused)?;
        let key =
            if is_google { &self.google } else { &self.oidc }.key(&login.url, &header).await?;
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "sub", "iss", "aud"]);
        rules.set_issuer(&[
            login.url.as_str(),
            if is_google { "accounts.google.com" } else { &login.url },
        ]);
        rules.set_audience(&[&login.client_id]);
        let mut known: Map<String, Value> =
            claims(token, (&key, "the issuer's key"), rules, &login.client_id)?;
        if known.get("nonce").and_then(Value::as_str) != Some(&flow.derive("nonce ")) {
            return Err(refused("it is for another sign-in"));
        }
        let wanted = ["email", "email_verified"].into_iter().chain(login.groups_claim.as_deref());
        if let Some(endpoint) = about["userinfo_endpoint"].as_str()
            && wanted.clone().any(|claim| !known.contains_key(claim))
        {
            let mut more = get_json(&self.http, endpoint, tokens["access_token"].as_str()).await?;
            if more.get("sub") != known.get("sub") {
                return Err(refusal("its user info is someone else's"));
            }
            for (claim, value) in more.as_object_mut().into_iter().flatten() {
                known.entry(claim).or_insert(value.take());
            }
        }
        Ok(known.into())
    }

    async fn github_user(&self, login: &Login, token: &str) -> Result<Vouched> {
        let api = match login.url.trim_end_matches('/') {
            "https://github.com" => "https://api.github.com".to_owned(),
            server => format!("{server}/api/v3"),
        };
        let listed =
            get_json(&self.http, &format!("{api}/user/emails?per_page=100"), Some(token)).await?;
        let mut verified = Vec::from_iter(
            listed.as_array().into_iter().flatten().filter(|email| email["verified"] == true),
        );
        verified.sort_by_key(|email| email["primary"] != true);
        let emails = verified.into_iter().map(|email| text(&email["email"]).to_owned()).collect();
        Ok(Vouched { emails, groups: None })
    }
}

/// PKCE's challenge, by the method S256.
pub fn challenge_of(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

fn vouched(login: &Login, claims: &Value) -> Result<Vouched> {
    let (is_google, verified) = (login.kind == LoginKind::Google, &claims["email_verified"]);
    let email = claims["email"].as_str().ok_or_else(|| refusal("it gave no email"))?;
    let is_verified =
        *verified == true || *verified == "true" || (verified.is_null() && !is_google);
    // Anyone can make a Google account for an address, and keep it when the address is no longer theirs.
    if is_google && !claims["hd"].is_string() && !email.to_lowercase().ends_with("@gmail.com") {
        return Err(refusal("only Google Workspace and Gmail accounts can sign in"));
    }
    let groups = login.groups_claim.as_ref().map(|claim| {
        let listed =
            claims[claim].as_array().map_or(std::slice::from_ref(&claims[claim]), Vec::as_slice);
        let names =
            listed.iter().filter_map(Value::as_str).filter(|name| check_label("", name).is_ok());
        names.take(MAX_GROUPS).map(str::to_owned).collect()
    });
    Ok(Vouched { emails: Vec::from_iter(is_verified.then(|| email.to_owned())), groups })
}

async fn patiently<T>(login: &Login, work: impl Future<Output = Result<T>>) -> Result<T> {
    within(TIMEOUT, "it", work).await.flatten().map_err(|Error { code, message }| {
        tracing::warn!(provider = login.url, cause = message, "a sign-in has failed");
        let code = if code == Code::SecretDenied { Code::Misconfigured } else { code };
        code.because(format!(
            "Signing in with {} failed: {}.",
            login.name,
            message.trim_end_matches('.')
        ))
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
