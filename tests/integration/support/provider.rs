//! A service at which people sign in: a strict OAuth server, an MCP server with sessions at `/mcp`, and an API at `/me`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use actix_web::HttpResponse;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Shown, Window, local,
    stub::{Seen, Stub, ok},
    unique,
};

/// Every token that it gives begins so.
pub(crate) const TOKEN_MARK: &str = "of-the-provider-";

type Fields = BTreeMap<String, String>;

pub(crate) struct Provider {
    pub(crate) stub: Stub,
    world: Arc<Mutex<World>>,
}

#[derive(Default)]
pub(crate) struct World {
    /// Each one's redirect.
    pub(crate) clients: BTreeMap<String, String>,
    /// Each one's person.
    pub(crate) access: BTreeMap<String, String>,
    pub(crate) sessions: BTreeSet<String>,
    pub(crate) refreshes: usize,
    pub(crate) charges: usize,
    /// Whether `/mcp` takes anyone.
    pub(crate) is_open: bool,
    pub(crate) more_tools: Vec<Value>,
    /// For each code and refresh token, the request that it came of. Each works once.
    grants: BTreeMap<String, Fields>,
}

impl Provider {
    pub(crate) fn start() -> Self {
        let world = Arc::<Mutex<World>>::default();
        let shared = world.clone();
        Self { stub: Stub::start(move |seen| shared.lock().unwrap().answer(seen)), world }
    }

    pub(crate) fn open() -> Self {
        let provider = Self::start();
        provider.world().is_open = true;
        provider
    }

    pub(crate) fn url(&self) -> &str {
        &self.stub.url
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub(crate) fn connection(&self, more: &str) -> String {
        let auth = if self.world().is_open { "" } else { ", auth: oauth" };
        format!("mcp: {{ url: '{}/mcp'{auth} }}\n{more}", self.url())
    }

    /// Signs in at its page, and gives where the browser is sent.
    pub(crate) async fn admit(&self, page: &str, login: &str) -> String {
        let answer = Window::new(self.url()).get(&format!("{}&login={login}", local(page))).await;
        answer.is(303).header("location").to_owned()
    }

    /// Follows a link of ours to the end.
    pub(crate) async fn sign_in(&self, window: &Window, link: &str, login: &str) -> Shown {
        window.get(local(link)).await.is(200);
        let left = window.post(local(link), &[]).await.is(303);
        window.get(local(&self.admit(left.header("location"), login).await)).await.is(200)
    }
}

impl World {
    fn answer(&mut self, seen: &Seen) -> HttpResponse {
        let text = |key: &str| seen[key].as_str().unwrap();
        let fields =
            |key| Fields::from_iter(form_urlencoded::parse(text(key).as_bytes()).into_owned());
        let token = seen["headers"]["authorization"]
            .as_str()
            .and_then(|value| value.strip_prefix("Bearer "));
        let (url, person) = (text("url"), token.and_then(|token| self.access.get(token)).cloned());
        match (text("path"), person) {
            ("/about", _) => {
                ok(json!({ "resource": format!("{url}/mcp"), "authorization_servers": [url] }))
            }
            ("/.well-known/oauth-authorization-server", _) => ok(json!({
                "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
                "registration_endpoint": format!("{url}/register"), "code_challenge_methods_supported": ["S256"], "token_endpoint_auth_methods_supported": ["none"],
            })),
            ("/register", _) => {
                let id = unique();
                self.clients.insert(
                    id.clone(),
                    seen["body"]["redirect_uris"][0].as_str().unwrap().to_owned(),
                );
                HttpResponse::Created().json(json!({ "client_id": id }))
            }
            ("/authorize", _) => self.authorize(fields("query")),
            ("/token", _) => self
                .redeem(&fields("text"))
                .unwrap_or_else(|error| HttpResponse::BadRequest().json(json!({ "error": error }))),
            ("/me", Some(person)) => ok(json!({ "person": person, "token": token })),
            ("/mcp", _) if text("method") == "GET" => HttpResponse::MethodNotAllowed().finish(),
            ("/mcp", person) if person.is_some() || self.is_open => {
                self.serve(seen, &person.unwrap_or_default())
            }
            ("/me" | "/mcp", _) => HttpResponse::Unauthorized()
                .insert_header((
                    "www-authenticate",
                    format!(r#"Bearer resource_metadata="{url}/about", scope="desk""#),
                ))
                .finish(),
            _ => HttpResponse::NotFound().finish(),
        }
    }

    fn authorize(&mut self, asked: Fields) -> HttpResponse {
        if self.clients.get(&asked["client_id"]) != Some(&asked["redirect_uri"])
            || asked["code_challenge_method"] != "S256"
        {
            return HttpResponse::BadRequest().body("No such client.");
        }
        let code = unique();
        let back = reqwest::Url::parse_with_params(
            &asked["redirect_uri"],
            [("code", &code), ("state", &asked["state"])],
        )
        .unwrap();
        self.grants.insert(code, asked);
        HttpResponse::SeeOther().insert_header(("location", back.as_str())).finish()
    }

    fn redeem(&mut self, form: &Fields) -> Result<HttpResponse, &'static str> {
        self.refreshes += usize::from(form["grant_type"] == "refresh_token");
        self.clients.get(&form["client_id"]).ok_or("invalid_client")?;
        let asked = self
            .grants
            .remove(form.get("code").unwrap_or_else(|| &form["refresh_token"]))
            .ok_or("invalid_grant")?;
        let is_proven = || {
            URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]))
                == asked["code_challenge"]
                && form["redirect_uri"] == asked["redirect_uri"]
        };
        if (form.contains_key("code") && !is_proven())
            || ["client_id", "resource"].iter().any(|key| form.get(*key) != asked.get(*key))
        {
            return Err("invalid_grant");
        }
        let [access, refresh] = [(); 2].map(|()| format!("{TOKEN_MARK}{}", unique()));
        self.access.insert(
            access.clone(),
            asked.get("login").map_or("someone", String::as_str).to_owned(),
        );
        self.grants.insert(refresh.clone(), asked);
        Ok(ok(
            json!({ "access_token": access, "token_type": "bearer", "expires_in": 3600, "refresh_token": refresh }),
        ))
    }

    fn serve(&mut self, seen: &Seen, person: &str) -> HttpResponse {
        let (message, session) = (&seen["body"], seen["headers"]["mcp-session-id"].as_str());
        let reply =
            |result: Value| json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
        let say =
            |text: String| ok(reply(json!({ "content": [{ "type": "text", "text": text }] })));
        match (message["method"].as_str().unwrap(), session) {
            ("initialize", _) => {
                let session = unique();
                self.sessions.insert(session.clone());
                HttpResponse::Ok().insert_header(("mcp-session-id", session)).json(reply(
                    json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } }),
                ))
            }
            (_, None) => HttpResponse::BadRequest().body("No session."),
            (_, Some(session)) if !self.sessions.contains(session) => {
                HttpResponse::NotFound().finish()
            }
            ("tools/list", _) => {
                let tool = |(name, is_read_only)| json!({ "name": name, "description": format!("Does {name}."), "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": is_read_only } });
                let all = [("whoami", true), ("headers", true), ("charge", false), ("huge", true)]
                    .map(tool)
                    .into_iter()
                    .chain(self.more_tools.clone());
                let (all, from) = (
                    Vec::from_iter(all),
                    message["params"]["cursor"]
                        .as_str()
                        .map_or(0, |cursor| cursor.parse().unwrap()),
                );
                let to = all.len().min(from + 100);
                ok(reply(
                    json!({ "tools": all[from..to], "nextCursor": (to < all.len()).then(|| to.to_string()) }),
                ))
            }
            ("tools/call", _) => match message["params"]["name"].as_str().unwrap() {
                "whoami" => say(format!("I am {person}")),
                "headers" => say(seen["headers"].to_string()),
                "huge" => say("a".repeat(40 << 20)),
                "charge" => {
                    self.charges += 1;
                    say("charged".to_owned())
                }
                other => say(format!("{other} has run")),
            },
            _ => HttpResponse::Accepted().finish(),
        }
    }
}
