//! Sending a person to a provider, and taking them back.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_domain::{Code, Error, Principal, Proof, Result, Timestamp};
use dispatchd_identity::Flow;
use dispatchd_net::{Url, lists};
use serde::{Deserialize, Serialize};

use crate::{
    Account, FLOW,
    exchange::Client,
    web::{odd, secure},
};

pub const CALLBACK_PATH: &str = "/oauth/callback";
const LIFE: Duration = Duration::from_mins(30);
const OFFLINE: &str = "offline_access";

#[derive(Serialize, Deserialize)]
struct Pending {
    flow: Flow,
    state: String,
    client: Client,
    scope: String,
    audience: String,
    issuer: Option<String>,
    /// Whether the issuer has promised to name itself when it sends them back.
    names_itself: bool,
    is_unbound: bool,
    expires_at: Timestamp,
}

/// What a flow's `state` says of it.
pub struct Returning {
    pub connection: String,
    /// Only for a flow that needs no session.
    pub person: Option<Principal>,
}

impl Returning {
    pub fn of(state: &str) -> Result<Self> {
        let mut parts = state.split('.');
        let connection = parts
            .next()
            .filter(|name| dispatchd_workspace::is_plain_name(name))
            .ok_or_else(stray)?
            .to_owned();
        let person = |packed: &str| {
            let (org, subject) =
                serde_json::from_slice(&URL_SAFE_NO_PAD.decode(packed).ok()?).ok()?;
            Some(Principal { org, subject, proof: Proof::Local })
        };
        Ok(Self {
            connection,
            person: parts.nth(1).map(|packed| person(packed).ok_or_else(stray)).transpose()?,
        })
    }
}

impl Account {
    /// It replaces any flow of theirs that is under way there.
    pub(crate) async fn begin(
        &self,
        home: &str,
        challenges: Vec<String>,
        is_unbound: bool,
    ) -> Result<Url> {
        let (provision, discovery) = (self.provision()?, self.discover(challenges).await?);
        let (metadata, granted) =
            (&discovery.metadata, self.grant().await?.map(|grant| grant.scope));
        let mut url = secure(
            metadata["authorization_endpoint"].as_str().unwrap_or_default(),
            "sign-in page",
        )?;
        let wanted = discovery.scopes.iter().chain(&granted).chain([&provision.scope]);
        let mut scopes = BTreeSet::from_iter(wanted.flat_map(|scopes| scopes.split_whitespace()));
        scopes.extend(
            (!scopes.is_empty() && lists(&metadata["scopes_supported"], OFFLINE))
                .then_some(OFFLINE),
        );

        let (flow, Principal { org, subject, .. }) =
            (Flow::new(format!("{home}{CALLBACK_PATH}")), &self.trail.principal);
        let person = is_unbound.then(|| {
            format!(".{}", URL_SAFE_NO_PAD.encode(serde_json::json!([org, subject]).to_string()))
        });
        let pending = Pending {
            state: format!("{}.{}{}", self.service.name, flow.state(), person.unwrap_or_default()),
            flow,
            client: self.client(home, &discovery).await?,
            scope: Vec::from_iter(scopes).join(" "),
            audience: self.audience(),
            issuer: metadata["issuer"].as_str().map(str::to_owned),
            names_itself: metadata["authorization_response_iss_parameter_supported"] == true,
            is_unbound,
            expires_at: Timestamp::now().plus(LIFE),
        };
        let Pending { client, scope, state, flow, .. } = &pending;
        let own = [
            ("client_id", &client.id),
            ("state", state),
            ("scope", scope),
            ("resource", &client.resource),
        ];
        url.query_pairs_mut()
            .extend_pairs(flow.asking())
            .extend_pairs(own.iter().filter(|(_, value)| !value.is_empty()))
            .extend_pairs(&provision.parameters);
        self.write(FLOW, &pending, "connection.beginSignIn").await.map(|()| url)
    }

    pub(crate) async fn finish(
        &self,
        state: &str,
        code: &str,
        issuer: Option<&str>,
        has_session: bool,
    ) -> Result<()> {
        let is_this = |pending: &Pending| {
            let is_theirs = dispatchd_identity::token_hash(&pending.state)
                == dispatchd_identity::token_hash(state)
                && (has_session || pending.is_unbound);
            is_theirs
                && pending.audience == self.audience()
                && pending.expires_at > Timestamp::now()
        };
        let pending = self.read(FLOW).await?.filter(is_this).ok_or_else(stray)?;
        // Or one provider could have itself sent the code of another.
        match (issuer, pending.issuer.as_deref()) {
            (Some(named), Some(asked)) if named != asked => {
                return Err(odd("the answer is from another issuer"));
            }
            (None, _) if pending.names_itself => {
                return Err(odd("the answer does not name its issuer"));
            }
            _ => {}
        }
        if !self.delete(FLOW, self.record("connection.returnFromSignIn")).await? {
            return Err(stray());
        }
        let grant =
            self.exchange(pending.client, &pending.flow.redeeming(code), &pending.scope).await;
        self.keep(&grant.map_err(|error| Code::RemoteFailed.because(error.message))?).await
    }
}

fn stray() -> Error {
    Code::Forbidden.because(
        "it was begun by someone else, has been used, or took too long. Open your link again.",
    )
}
