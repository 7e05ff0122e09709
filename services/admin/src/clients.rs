//! The OAuth server: letting an MCP client act for a person.
//!
//! A consent is a token like any other, which people and admins list and revoke. The client holds only vouchers for it.

use std::{collections::BTreeSet, time::Duration};

use dispatchd_domain::{Audit, Code, Principal, Proof, Result, Scope, Timestamp, Trail, abridge};
use dispatchd_identity::{
    ACCESS_PREFIX, McpClient, Member, challenge_of, random_secret, token_hash,
};
use dispatchd_net::Url;
use dispatchd_store::{Token, Voucher, VoucherKind};

use crate::{Admin, OAuthError, Session, session::Need};

const CODE_LIFE: Duration = Duration::from_mins(5);
const ACCESS_LIFE: Duration = Duration::from_hours(1);
const REFRESH_LIFE: Duration = Duration::from_hours(30 * 24);
/// For a client that has not got the answer, or whose windows refresh together.
const GRACE: Duration = Duration::from_secs(30);
/// That of SHA-256 in base64.
const CHALLENGE_CHARS: usize = 43;

/// The fields of an authorization request.
pub struct ConsentAsked<'a> {
    pub response_type: &'a str,
    pub scope: &'a str,
    pub resource: &'a str,
    pub challenge: &'a str,
    pub challenge_method: &'a str,
    pub redirect_uri: &'a str,
}

/// What a person is asked to agree to.
pub struct Consent {
    pub scopes: BTreeSet<Scope>,
    pub resource: String,
    terms: String,
}

pub struct Tokens {
    pub access: String,
    pub life: Duration,
    pub refresh: Option<String>,
    pub scopes: BTreeSet<Scope>,
}

impl Admin {
    /// `root` is this server's address.
    pub fn consent(&self, root: &str, asked: &ConsentAsked<'_>) -> Result<Consent, OAuthError> {
        if asked.response_type != "code" {
            return Err(OAuthError::new(
                "unsupported_response_type",
                "The response_type must be code.",
            ));
        }
        let is_digest = asked.challenge.len() == CHALLENGE_CHARS
            && asked
                .challenge
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if asked.challenge_method != "S256" || !is_digest {
            return Err(OAuthError::new(
                "invalid_request",
                "PKCE is required, with the method S256.",
            ));
        }
        Ok(Consent {
            scopes: mcp_scopes(asked.scope)?,
            resource: self.resource(root, asked.resource)?,
            terms: terms(asked.challenge, asked.redirect_uri),
        })
    }

    /// The one spelling of an MCP address of ours. A client that names none gets the root's.
    pub fn resource(&self, root: &str, asked: &str) -> Result<String, OAuthError> {
        if asked.is_empty() {
            return Ok(format!("{root}/mcp"));
        }
        let plain = Url::parse(asked)
            .ok()
            .filter(|url| url.fragment().is_none())
            .map(|url| url[..url::Position::AfterPath].trim_end_matches('/').to_owned());
        let is_ours = |plain: &String| {
            let app = plain
                .strip_prefix(root)
                .and_then(|path| path.strip_suffix("/mcp"))
                .map(|path| path.strip_suffix("/_agent-native").unwrap_or(path));
            app.is_some_and(|app| {
                app.is_empty()
                    || app.strip_prefix("/apps/").is_some_and(dispatchd_workspace::is_plain_name)
            })
        };
        plain.filter(is_ours).ok_or_else(|| {
            OAuthError::new(
                "invalid_target",
                format!("The resource must be {root}/mcp or {root}/apps/APP/mcp."),
            )
        })
    }

    pub async fn code_redeem(
        &self,
        root: &str,
        client: &str,
        [code, verifier, redirect_uri, resource]: [&str; 4],
    ) -> Result<Tokens, OAuthError> {
        let (voucher, token) =
            self.voucher(root, client, (code, VoucherKind::Code), resource).await?;
        if voucher.terms != terms(&challenge_of(verifier), redirect_uri) {
            return Err(OAuthError::new(
                "invalid_grant",
                "The code_verifier or the redirect_uri is not that of the request.",
            ));
        }
        self.exchange(token, &voucher, Timestamp(i64::MAX)).await
    }

    /// It never gives fewer scopes than were agreed to, which its answer says.
    pub async fn token_refresh(
        &self,
        root: &str,
        client: &str,
        [refresh, scope, resource]: [&str; 3],
    ) -> Result<Tokens, OAuthError> {
        let (voucher, token) =
            self.voucher(root, client, (refresh, VoucherKind::Refresh), resource).await?;
        if !named_scopes(scope)?.is_subset(&token.scopes) {
            return Err(OAuthError::new(
                "invalid_scope",
                "The person has not agreed to that scope.",
            ));
        }
        self.exchange(token, &voucher, Timestamp::now().minus(GRACE)).await
    }

    /// By RFC 7009, it does not say whether there was such a token.
    pub async fn token_give_up(&self, secret: &str) -> Result<()> {
        match self.parts.store.token_behind(&token_hash(secret)).await? {
            Some(token) if !token.is_session => {
                self.revoke(token, "its client has given it up").await
            }
            Some(_) | None => Ok(()),
        }
    }

    async fn voucher(
        &self,
        root: &str,
        client: &str,
        (secret, kind): (&str, VoucherKind),
        resource: &str,
    ) -> Result<(Voucher, Token), OAuthError> {
        let found = self.parts.store.voucher_get(&token_hash(secret), kind).await?;
        let found =
            found.filter(|(_, token)| token.is_live() && token.client.as_deref() == Some(client));
        let (voucher, token) = found.ok_or_else(|| {
            OAuthError::new(
                "invalid_grant",
                "It is unknown, has expired, has been revoked, or is another client's.",
            )
        })?;
        if !resource.is_empty() && token.resource != Some(self.resource(root, resource)?) {
            return Err(OAuthError::new(
                "invalid_target",
                "The person has agreed to another resource.",
            ));
        }
        if Member::look_up(
            &self.parts.store,
            &self.parts.agents.revision().workspace.people,
            &holder(&token),
        )
        .await?
        .disabled
        {
            return Err(OAuthError::new("invalid_grant", "Its person has been disabled."));
        }
        Ok((voucher, token))
    }

    /// A second use of `old` means that two hold it, so then all that came of its consent ends.
    async fn exchange(
        &self,
        token: Token,
        old: &Voucher,
        spent_since: Timestamp,
    ) -> Result<Tokens, OAuthError> {
        let ((access, first), (refresh, second)) = (
            voucher(ACCESS_PREFIX, VoucherKind::Access, ACCESS_LIFE),
            voucher("dpr_", VoucherKind::Refresh, REFRESH_LIFE),
        );
        let new = [first, Voucher { terms: old.hash.clone(), ..second }];
        if !self.parts.store.voucher_exchange(&token, old, spent_since, &new).await? {
            self.revoke(token, "a code or a refresh token was used twice").await?;
            return Err(OAuthError::new(
                "invalid_grant",
                "It has been used before, so all its tokens are revoked.",
            ));
        }
        Ok(Tokens { access, life: ACCESS_LIFE, refresh: Some(refresh), scopes: token.scopes })
    }

    async fn revoke(&self, token: Token, cause: &str) -> Result<()> {
        let audit = Audit::new(Trail::direct(&holder(&token)), "token.revoke", &token.subject)
            .with("token", &token.id)
            .with("because", cause);
        self.parts.store.token_revoke(token, audit).await.map(drop)
    }
}

impl Session {
    pub async fn mcp_client(&self, id: &str) -> Result<McpClient> {
        self.parts().authenticator.mcp_client(self.workspace(), id).await
    }

    /// Gives the code. `scopes` are those of the consent that the person has left ticked.
    pub async fn consent_give(
        &self,
        client: &McpClient,
        consent: Consent,
        scopes: &[String],
    ) -> Result<String> {
        let audit = self.permit_in_person("token.create").await?;
        let scopes = BTreeSet::from_iter(
            consent
                .scopes
                .into_iter()
                .filter(|scope| scopes.iter().any(|ticked| ticked == scope.as_str())),
        );
        if scopes.is_empty() {
            return Err(Code::InvalidInput.because("Allow it something, or deny it."));
        }
        let token = Token {
            resource: Some(consent.resource),
            client: Some(client.id.clone()),
            ..Token::new(self.principal(), scopes, &client.name, Some(CODE_LIFE))
        };
        let (code, voucher) = voucher("", VoucherKind::Code, CODE_LIFE);
        let audit = audit
            .with("token", &token.id)
            .with("scopes", Scope::spell(&token.scopes))
            .with("client", &client.name);
        self.store()
            .consent_create(&token, &Voucher { terms: consent.terms, ..voucher }, audit)
            .await
            .map(|()| code)
    }

    /// A token must not make another.
    pub(crate) async fn permit_in_person(&self, operation: &'static str) -> Result<Audit> {
        let subject = &self.principal().subject;
        self.permit(self.unless_in_person(subject, Need::InPerson), operation, subject).await
    }
}

/// With none named, it is all of them.
pub(crate) fn mcp_scopes(asked: &str) -> Result<BTreeSet<Scope>, OAuthError> {
    named_scopes(asked).map(|named| if named.is_empty() { Scope::OF_MCP.into() } else { named })
}

/// Clients add those of OpenID Connect by habit.
fn named_scopes(asked: &str) -> Result<BTreeSet<Scope>, OAuthError> {
    let named = asked
        .split_whitespace()
        .filter(|word| !["offline_access", "openid", "profile", "email"].contains(word));
    let unknown = |word| {
        OAuthError::new(
            "invalid_scope",
            format!("{:?} is not one of {}.", abridge(word, 80), Scope::spell(&Scope::OF_MCP)),
        )
    };
    named
        .map(|word| word.parse().ok().filter(Scope::is_of_mcp).ok_or_else(|| unknown(word)))
        .collect()
}

fn voucher(prefix: &str, kind: VoucherKind, life: Duration) -> (String, Voucher) {
    let secret = random_secret(prefix);
    let voucher = Voucher {
        hash: token_hash(&secret),
        kind,
        terms: String::new(),
        expires_at: Timestamp::now().plus(life),
    };
    (secret, voucher)
}

fn terms(challenge: &str, redirect_uri: &str) -> String {
    format!("{challenge} {redirect_uri}")
}

fn holder(token: &Token) -> Principal {
    Principal { org: token.org.clone(), subject: token.subject.clone(), proof: Proof::Mcp }
}
