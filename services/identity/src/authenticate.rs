//! From a credential to a caller, the same for HTTP and for gRPC.

use std::{collections::BTreeSet, sync::Arc};

use dispatchd_domain::{
    Code, DEFAULT_ORG, Error, Principal, Proof, Result, Scope, Timestamp, abridge,
};
use dispatchd_net::Http;
use dispatchd_store::{Store, Token, VoucherKind};
use dispatchd_workspace::{People, Site};
use jsonwebtoken::AlgorithmFamily;
use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    Member,
    jwt::{JwtKey, refused},
    oidc::Oidc,
    subject,
};

/// Lets a scanner find a leaked token, and us know which tokens to look up.
const TOKEN_PREFIX: &str = "dpd_";
const SESSION_PREFIX: &str = "dps_";
/// That of the access tokens of OAuth.
pub const ACCESS_PREFIX: &str = "dpa_";

/// What someone at a browser may do, as far as their role goes.
const IN_PERSON: [Scope; 2] = [Scope::Admin, Scope::Approve];

/// The header, or gRPC metadata, by which the owner acts as a member.
pub const ACT_AS: &str = "dispatchd-as";

/// The credentials that a server accepts besides stored tokens.
#[derive(Default)]
pub struct Credentials {
    pub admin_token: Option<String>,
    /// For the command line, which finds it in the data folder.
    pub local_token: Option<String>,
    pub node_token: Option<String>,
    pub metrics_token: Option<String>,
    pub access_tokens: Vec<String>,
    pub a2a_secret: Option<String>,
    pub allow_anonymous: bool,
    pub host: Option<HostCheck>,
}

/// The check of a program that dispatchd runs inside. From a bearer token that is not ours, it gives an email or `service:NAME`.
pub type HostCheck = Arc<
    dyn Fn(String) -> std::pin::Pin<Box<dyn Future<Output = Option<String>> + Send>> + Send + Sync,
>;

/// What a request says of who sent it.
#[derive(Clone, Copy, Default)]
pub struct Presented<'a> {
    /// The whole `Authorization` header.
    pub authorization: Option<&'a str>,
    /// The cookie's value. The caller has made sure that no other site is behind the request.
    pub session: Option<&'a str>,
    /// The email that the proxy in `auth.proxy` has given, on the same terms.
    pub proxied: Option<&'a str>,
    pub act_as: Option<&'a str>,
    /// The organization to act in. Only the owner has a choice.
    pub org: Option<&'a str>,
    /// The addresses that it was sent to. A JWT that names an audience must name one of them.
    pub audiences: &'a [String],
    /// The MCP address that it was sent to, if any.
    pub resource: Option<&'a str>,
    /// The origin of the page that shows the chat, on a route that is open to those.
    pub embedder: Option<&'a str>,
    /// Whether a page says that it is calling for an extension.
    pub is_for_extension: bool,
}

impl Presented<'_> {
    pub fn has_credential(&self) -> bool {
        self.authorization.or(self.session).or(self.proxied).is_some()
    }
}

pub struct Caller {
    pub member: Member,
    pub scopes: BTreeSet<Scope>,
    /// The one that has vouched for them, to whose conversations they are then confined.
    pub site: Option<Arc<Site>>,
}

pub struct Authenticator {
    store: Arc<Store>,
    /// Digests, so that comparing takes the same time whatever a token's length.
    fixed: Vec<([u8; 32], Principal)>,
    metrics_token: Option<[u8; 32]>,
    jwt_key: Option<JwtKey>,
    pub(crate) oidc: Oidc,
    pub(crate) google: Oidc,
    pub(crate) http: Http,
    allow_anonymous: bool,
    host: Option<HostCheck>,
}

pub fn new_token() -> String {
    random_secret(TOKEN_PREFIX)
}

/// The value for a session's cookie, and what the session may do.
pub fn new_session() -> (String, BTreeSet<Scope>) {
    (random_secret(SESSION_PREFIX), IN_PERSON.into())
}

/// With 256 bits of chance in it.
pub fn random_secret(prefix: &str) -> String {
    format!("{prefix}{}", Alphanumeric.sample_string(&mut rand::rng(), 43))
}

/// All that is stored of a token.
pub fn token_hash(token: &str) -> String {
    hex::encode(digest(token))
}

impl Authenticator {
    pub fn new(store: Arc<Store>, http: Http, credentials: &Credentials) -> Result<Self> {
        // The node token comes first: if it is also given as another, it is the weaker that counts.
        let named = [
            (&credentials.node_token, Principal::program("node", Proof::NodeToken)),
            (&credentials.admin_token, Principal::owner(Proof::AdminToken)),
            (&credentials.local_token, Principal::owner(Proof::Local)),
        ];
        let named =
            named.into_iter().filter_map(|(token, who)| Some((digest(token.as_ref()?), who)));
        let members = credentials.access_tokens.iter().map(|token| {
            let name = format!("token:{}", hex::encode(&digest(token)[..8]));
            (digest(token), Principal::program(name, Proof::AccessToken))
        });
        Ok(Self {
            store,
            fixed: named.chain(members).collect(),
            metrics_token: credentials.metrics_token.as_deref().map(digest),
            jwt_key: credentials.a2a_secret.as_deref().map(JwtKey::new).transpose()?,
            oidc: Oidc::new(http.clone()),
            google: Oidc::new(http.clone()),
            http,
            allow_anonymous: credentials.allow_anonymous,
            host: credentials.host.clone(),
        })
    }

    pub fn allows_anonymous(&self) -> bool {
        self.allow_anonymous
    }

    /// How the request proves who sent it, if that is one of the server's own tokens.
    pub fn fixed_proof(&self, presented: Presented<'_>) -> Option<Proof> {
        Some(self.fixed(bearer(presented.authorization?).ok()?)?.proof)
    }

    /// Whether it bears the metrics token, which stands for nobody and opens nothing else.
    pub fn is_scraper(&self, presented: Presented<'_>) -> bool {
        let given = presented.authorization.and_then(|header| bearer(header).ok());
        self.metrics_token
            .zip(given)
            .is_some_and(|(known, given)| known.ct_eq(&digest(given)).into())
    }

    /// Nothing is cached, so a revoked token or a disabled member is refused at once on every node.
    pub async fn authenticate(&self, people: &People, presented: Presented<'_>) -> Result<Caller> {
        let ((mut principal, mut scopes), site) = match presented.embedder {
            Some(origin) => {
                let (principal, site) = crate::site::verify(
                    people,
                    bearer(presented.authorization.ok_or_else(no_credential)?)?,
                    origin,
                )?;
                (
                    (principal, site.may_approve.then_some(Scope::Approve).into_iter().collect()),
                    Some(site),
                )
            }
            None => (self.prove(people, presented).await?, None),
        };
        if presented.is_for_extension && principal.proof != Proof::Mcp {
            (principal.proof, scopes) = (Proof::Extension, BTreeSet::new());
        }
        if let Some(org) = presented.org.filter(|org| *org != principal.org) {
            if !principal.is_owner() || self.store.org_get(org).await?.is_none() {
                let org = abridge(org, 80);
                return Err(
                    Code::NotFound.because(format!("There is no organization named {org:?}."))
                );
            }
            org.clone_into(&mut principal.org);
        }
        if let Some(other) = presented.act_as {
            if !principal.is_owner() {
                return Err(Code::Forbidden.because("Only the owner may act as someone else."));
            }
            principal.subject = subject(other)?;
            if principal.is_owner() {
                return Err(Code::InvalidInput.because("Act as an email or as service:NAME."));
            }
        }
        let member = Member::join(&self.store, people, &principal, &principal).await?;
        let member = member.enabled().map_err(|error| refusal(error.message))?;
        Ok(Caller { member, scopes, site })
    }

    async fn prove(
        &self,
        people: &People,
        presented: Presented<'_>,
    ) -> Result<(Principal, BTreeSet<Scope>)> {
        let plain = |principal| (principal, BTreeSet::new());
        let Some(token) = presented.authorization.map(bearer).transpose()? else {
            return match (presented.proxied, presented.session) {
                (Some(email), _) => Ok((
                    Principal::member(DEFAULT_ORG, email.trim(), Proof::Proxy).map_err(
                        |error| refusal(format!("The proxy's header is refused: {error}.")),
                    )?,
                    IN_PERSON.into(),
                )),
                (None, Some(session)) => self.session(session).await,
                (None, None) if self.allow_anonymous => {
                    Ok(plain(Principal::program("anonymous", Proof::Anonymous)))
                }
                (None, None) => Err(no_credential()),
            };
        };
        match self.fixed(token) {
            Some(node) if node.proof == Proof::NodeToken => Err(Code::Forbidden
                .because("The node token resolves secrets, and may do nothing else.")),
            Some(owner) if owner.is_owner() => Ok((owner.clone(), Scope::POWERS.into())),
            Some(member) => Ok(plain(member.clone())),
            None if token.starts_with(TOKEN_PREFIX) || token.starts_with(ACCESS_PREFIX) => {
                self.stored(token, presented.resource).await
            }
            None => match self.of_the_host(token).await? {
                Some(principal) => Ok(plain(principal)),
                None if token.matches('.').count() == 2 => {
                    self.jwt(people, token, presented.audiences).await.map(plain)
                }
                None => Err(unknown_token()),
            },
        }
    }

    async fn of_the_host(&self, token: &str) -> Result<Option<Principal>> {
        let Some(check) = &self.host else { return Ok(None) };
        check(token.to_owned()).await.as_deref().map(named_by_host).transpose()
    }

    /// The algorithm only chooses whom to believe. Each of the two has keys of its own kind alone.
    async fn jwt(&self, people: &People, token: &str, audiences: &[String]) -> Result<Principal> {
        let header = jsonwebtoken::decode_header(token).map_err(refused)?;
        match (&people.issuer, &self.jwt_key) {
            (Some(issuer), _) if header.alg.family() != AlgorithmFamily::Hmac => {
                self.oidc.verify((issuer, people), &header, token).await
            }
            (_, Some(key)) => key.verify(token, audiences),
            (_, None) => Err(unknown_token()),
        }
    }

    fn fixed(&self, token: &str) -> Option<&Principal> {
        let digest = digest(token);
        self.fixed.iter().find(|(known, _)| known.ct_eq(&digest).into()).map(|(_, who)| who)
    }

    async fn session(&self, cookie: &str) -> Result<(Principal, BTreeSet<Scope>)> {
        let is_live = |token: &Token| token.is_session && token.is_live();
        let token = self.store.token_by_hash(&token_hash(cookie)).await?.filter(is_live);
        let token = token.ok_or_else(|| refusal("The session has ended. Sign in again."))?;
        Ok((
            Principal { org: token.org, subject: token.subject, proof: Proof::Session },
            token.scopes,
        ))
    }

    async fn stored(&self, token: &str, at: Option<&str>) -> Result<(Principal, BTreeSet<Scope>)> {
        let token = match token.starts_with(ACCESS_PREFIX) {
            true => self
                .store
                .voucher_get(&token_hash(token), VoucherKind::Access)
                .await?
                .map(|(_, token)| token),
            false => self.store.token_by_hash(&token_hash(token)).await?,
        };
        let token = token.ok_or_else(unknown_token)?;
        if token.revoked_at.is_some() {
            return Err(refusal("The token has been revoked."));
        }
        if token.expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(refusal("The token has expired."));
        }
        let proof =
            if token.scopes.iter().any(Scope::is_of_mcp) { Proof::Mcp } else { Proof::Token };
        if proof == Proof::Mcp
            && (at.is_none() || token.resource.is_some() && token.resource.as_deref() != at)
        {
            return Err(refusal(format!(
                "The token works only at {}.",
                token.resource.as_deref().unwrap_or("/mcp")
            )));
        }
        Ok((Principal { org: token.org, subject: token.subject, proof }, token.scopes))
    }
}

fn bearer(header: &str) -> Result<&str> {
    match header.trim().split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(refusal("The Authorization header must be `Bearer TOKEN`.")),
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub fn no_credential() -> Error {
    refusal("This request needs a credential: send `Authorization: Bearer TOKEN`.")
}

fn unknown_token() -> Error {
    refusal("The bearer token is not one that this server knows.")
}

pub(crate) fn refusal(message: impl Into<String>) -> Error {
    Code::Unauthenticated.because(message)
}

/// Whom a program that dispatchd runs inside has named. It cannot name the owner.
pub fn named_by_host(who: &str) -> Result<Principal> {
    let principal = Principal::program(subject(who)?, Proof::Host);
    match Principal::is_email(&principal.subject)
        || principal.subject.starts_with(dispatchd_domain::SERVICE_PREFIX)
    {
        true => Ok(principal),
        false => Err(Code::InvalidInput.because("A caller is an email or service:NAME.")),
    }
}
