//! Reaching one remote agent: where its card may lead, and which credentials go along.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use dispatchd_a2a::{Binding, Dialect, Interface, RemoteCard};
use dispatchd_domain::{
    Code, Error, Origin, Principal, Redactor, Result, SecretNeed, SecretValue, Trail,
};
use dispatchd_identity::mint;
use dispatchd_net::{Egress, HeaderMap, Url, sensitive_header};
use dispatchd_peers::{Carrier, Fault, Grant, Kind, Peer, access_token, base_of, fetch_card};
use dispatchd_vault::Purpose;
use dispatchd_workspace::{Auth, Connection, OAuthClient, Place, Web, Workspace};
use serde_json::{Value, json};

use crate::{Agents, outlasting};

/// A token is not used this close to its end.
const TOKEN_MARGIN: Duration = Duration::from_secs(30);

/// OAuth's access tokens with their ends, by connection. Each is for the workspace's revision that it names.
pub(crate) type Tokens = DashMap<String, (String, SecretValue, Instant)>;

pub(super) struct Link<'a> {
    agents: &'a Agents,
    workspace: &'a Workspace,
    pub(super) connection: &'a Connection,
    trail: Trail,
    /// Knows each credential that has been sent.
    pub(super) redactor: Redactor,
    has_old_token: bool,
}

impl<'a> Link<'a> {
    pub(super) fn new(
        agents: &'a Agents,
        workspace: &'a Workspace,
        name: &str,
        trail: Trail,
    ) -> Result<Self> {
        let gone =
            || Code::NotFound.because(format!("There is no connection named {name} any more."));
        let connection = workspace.connections.get(name).ok_or_else(gone)?;
        let redactor = connection.redactor.clone();
        Ok(Self { agents, workspace, connection, trail, redactor, has_old_token: false })
    }

    pub(super) async fn summary(mut self) -> Result<String> {
        let summary = async {
            let card = self.card().await?;
            let mut read = RemoteCard::read(&card).map_err(Fault::refused)?;
            if let Place::Web(web) = &self.connection.place
                && read.has_extended_card
                && web.has_credentials()
            {
                let extended = async {
                    let interface = self.choose(&card)?;
                    RemoteCard::read(&self.peer(&interface).await?.extended_card().await?)
                        .map_err(Fault::refused)
                };
                match extended.await {
                    Ok(extended) => read = extended,
                    Err(Fault { kind, .. }) => {
                        tracing::debug!(?kind, "an extended card was not read")
                    }
                }
            }
            Ok(read.summary)
        };
        let mut summary = summary.await.map_err(|fault| self.explain(fault))?;
        self.redactor.text(&mut summary);
        Ok(summary)
    }

    pub(super) async fn meet(&mut self) -> Result<Interface, Fault> {
        if let Place::Web(web) = &self.connection.place
            && let Some(Auth::Jwt { subject, .. }) = &web.auth
            && self.email(subject).is_none()
        {
            return Err(Kind::Refused.because(format!(
                "its JWT must name an email, and {} has none. An admin can give the connection a `subject`",
                self.trail.principal.subject
            )));
        }
        let card = self.card().await?;
        self.choose(&card)
    }

    pub(super) async fn peer<'b>(
        &'b mut self,
        interface: &'b Interface,
    ) -> Result<Peer<'b>, Fault> {
        let carrier = match (&self.connection.place, Url::parse(&interface.url)) {
            (Place::Nats(_), _) if interface.binding == Binding::Nats => {
                Carrier::Nats { bus: &self.agents.bus, caller: &self.trail.principal }
            }
            (Place::Web(web), Ok(url)) => Carrier::Web(self.web(web, &url).await?),
            _ => return Err(Kind::Refused.because("its connection was changed while it worked")),
        };
        Ok(Peer { interface, carrier, max_bytes: self.workspace.limits.request_bytes })
    }

    /// A token may be withdrawn before its end, so one from an earlier call is given up and a new one tried.
    pub(super) fn judge(&mut self, fault: Fault) -> Fault {
        if fault.kind != Kind::Unauthenticated {
            return fault;
        }
        self.agents.tokens.remove(&self.connection.name);
        if std::mem::take(&mut self.has_old_token) {
            Fault { kind: Kind::Unsent, ..fault }
        } else {
            fault
        }
    }

    pub(super) fn explain(&self, Fault { error, .. }: Fault) -> Error {
        self.sentence(
            error.code,
            &format!("could not be used: {}.", error.message.trim_end_matches('.')),
        )
    }

    pub(super) fn sentence(&self, code: Code, predicate: &str) -> Error {
        let mut sentence = format!("The remote agent {} {predicate}", self.connection.name);
        self.redactor.text(&mut sentence);
        code.because(sentence)
    }

    async fn card(&mut self) -> Result<Value, Fault> {
        match &self.connection.place {
            Place::Web(web) => fetch_card(&self.web(web, &web.url).await?, &web.url).await,
            Place::Nats(agent) => {
                self.peer(&Interface::over_nats(agent, &Value::Null)).await?.extended_card().await
            }
        }
    }

    /// The card's best interface, of those at an origin that the operator has named if there are any.
    fn choose(&self, card: &Value) -> Result<Interface, Fault> {
        let web = match &self.connection.place {
            Place::Web(web) => web,
            Place::Nats(agent) => return Ok(Interface::over_nats(agent, card)),
        };
        let best = RemoteCard::read(card)
            .and_then(|card| card.best(&web.url, |url| web.origins.contains(&Origin::from(url))));
        let (_, interface) = best.map_err(Fault::refused)?;
        // agent-native honours an idempotency key only from a caller whom it has verified.
        let is_keyed =
            interface.dialect == Dialect::Native && matches!(web.auth, Some(Auth::Jwt { .. }));
        Ok(Interface { sends_once: interface.sends_once || is_keyed, ..interface })
    }

    async fn web(&mut self, web: &Web, url: &Url) -> Result<dispatchd_peers::Web<'a>, Fault> {
        let origin = Origin::from(url);
        let (egress, headers) = match web.trusts(&origin).map_err(Fault::refused)? {
            true => (Egress::Anywhere, self.credentials(web, origin).await?),
            false => (Egress::to(url, &self.workspace.private_origins), HeaderMap::new()),
        };
        Ok(dispatchd_peers::Web { http: &self.agents.http, egress, headers })
    }

    async fn credentials(&mut self, web: &Web, to: Origin) -> Result<HeaderMap, Fault> {
        let scope =
            self.scope(&SecretNeed { names: web.secrets.clone(), origin: Some(to) }).await?;
        let token = match &web.auth {
            Some(Auth::Jwt { key, subject }) => {
                let minted = self.email(subject).map(|email| mint(key, email, &base_of(&web.url)));
                minted.transpose().map_err(Fault::refused)?
            }
            Some(Auth::OAuth(client)) => Some(self.token(client).await?.expose().to_owned()),
            None => None,
        };
        token.iter().for_each(|token| self.redactor.add(token));
        let declared = web
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.render(&scope)?)));
        let headers =
            declared.chain(token.map(|token| ("authorization", format!("Bearer {token}"))));
        let header = |(name, value): (&str, String)| {
            sensitive_header(name, &value).ok_or_else(|| {
                Kind::Refused.because(format!("the header {name} cannot hold a control character"))
            })
        };
        headers.map(header).collect()
    }

    async fn token(&mut self, client: &OAuthClient) -> Result<SecretValue, Fault> {
        let (name, revision) = (&self.connection.name, &self.workspace.revision);
        let held = self.agents.tokens.get(name).map(|held| held.clone());
        if let Some((_, token, _)) =
            held.filter(|(of, _, end)| of == revision && Instant::now() + TOKEN_MARGIN < *end)
        {
            self.has_old_token = true;
            return Ok(token);
        }
        // The token serves every asker, so nothing about this one goes into it.
        let keys = json!({ "keys": self.scope(&client.secrets).await?["keys"] });
        let [id, secret] =
            [&client.id, &client.secret].map(|text| text.render(&keys).unwrap_or_default());
        let grant = Grant {
            token_url: &client.token_url,
            client_id: &id,
            client_secret: &secret,
            scope: client.scope.as_deref(),
            audience: client.audience.as_deref(),
        };
        let (token, life) = access_token(&self.agents.http, grant).await?;
        self.agents
            .tokens
            .insert(name.clone(), (revision.clone(), token.clone(), Instant::now() + life));
        Ok(token)
    }

    /// The values of a template's variables.
    async fn scope(&mut self, need: &SecretNeed) -> Result<Value, Fault> {
        let purpose = Purpose::Connection(&self.connection.name);
        let release = || self.agents.vault.release(self.workspace, &self.trail, purpose, need);
        let secrets = outlasting(release).await.map_err(Fault::refused)?;
        secrets.iter().for_each(|(_, value)| self.redactor.add(value.expose()));
        let keys =
            Value::from_iter(secrets.iter().map(|(name, value)| (name.as_str(), value.expose())));
        Ok(
            json!({ "keys": keys, "user": { "email": self.trail.principal.subject, "org": self.trail.principal.org } }),
        )
    }

    fn email<'b>(&'b self, stand_in: &'b Option<String>) -> Option<&'b str> {
        Some(self.trail.principal.subject.as_str())
            .filter(|subject| Principal::is_email(subject))
            .or(stand_in.as_deref())
    }
}
