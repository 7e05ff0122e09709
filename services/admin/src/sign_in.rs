//! Signing in. These come before any session, and are open to anyone.

use std::{net::IpAddr, time::Duration};

use dispatchd_domain::{
    Audit, Code, DEFAULT_ORG, Error, Origin, Principal, Proof, Result, SecretNeed, SecretValue,
    Timestamp, Trail, counted,
};
use dispatchd_identity::{Flow, Member, Vouched, check_welcome, new_session, token_hash};
use dispatchd_net::Url;
use dispatchd_store::Token;
use dispatchd_vault::Purpose;
use dispatchd_workspace::{Credential, Login, LoginKind, Workspace};

use crate::Admin;

pub(crate) const OPERATION: &str = "member.signIn";

const WINDOW: Duration = Duration::from_mins(15);
const TRIES_FOR_AN_EMAIL: i64 = 10;
/// A whole office may have one.
const TRIES_FROM_AN_ADDRESS: i64 = 100;

/// Where a try comes from.
pub struct Knock {
    pub address: Option<IpAddr>,
    /// For the person's list of their sessions.
    pub browser: String,
}

pub struct SignedIn {
    /// The cookie's value, which is not stored.
    pub secret: String,
    pub life: Duration,
}

impl Knock {
    /// Whoever has one IPv6 address has its whole /64.
    pub(crate) fn source(&self) -> String {
        match self.address.map(|address| address.to_canonical()) {
            Some(IpAddr::V6(address)) => format!("from {:x}", address.to_bits() >> 64),
            other => format!("from {other:?}"),
        }
    }
}

impl Admin {
    /// With no `org`, it is the first in which they have a password.
    pub async fn sign_in(
        &self,
        email: &str,
        password: &str,
        org: Option<&str>,
        knock: &Knock,
    ) -> Result<SignedIn> {
        self.require_passwords()?;
        let mut person = person(org.unwrap_or(DEFAULT_ORG), email)?;
        let (home, hash) =
            self.parts.store.password_list(&person.subject, org).await?.into_iter().next().unzip();
        let hash = hash.flatten();
        person.org = home.unwrap_or_else(|| DEFAULT_ORG.to_owned());
        if !self.try_password(&person, password, hash.clone(), knock).await? {
            let stranger = Principal { org: person.org, ..Principal::public() };
            let attempt = Audit::new(Trail::direct(&stranger), OPERATION, &person.subject)
                .with("way", "password");
            return Err(self.parts.agents.refuse(attempt, wrong_password()).await);
        }
        self.open_session(&person, "password", hash.as_deref(), knock).await
    }

    pub async fn login_start(&self, provider: &str, flow: &Flow) -> Result<Url> {
        self.parts
            .authenticator
            .login_url(login(&self.parts.agents.revision().workspace, provider)?, flow)
            .await
    }

    pub async fn login_finish(
        &self,
        provider: &str,
        flow: &Flow,
        code: &str,
        knock: &Knock,
    ) -> Result<SignedIn> {
        let workspace = &self.parts.agents.revision().workspace;
        let login = login(workspace, provider)?;
        // Counted apart, so that guesses at passwords do not shut this way too.
        let source = format!("back {}", knock.source());
        self.throttle(&source, TRIES_FROM_AN_ADDRESS).await?;
        let secret = async |origin| self.client_secret(workspace, login, origin).await;
        let vouched = self.parts.authenticator.login_finish(login, flow, code, secret).await?;
        let person = self.newcomer_or_member(workspace, login, &vouched).await?;
        Member::join(&self.parts.store, &workspace.people, &person, &person).await?;
        if let Some(groups) = &vouched.groups {
            self.parts.store.groups_vouch(&person, groups).await?;
        }
        self.parts.store.attempt_forgive(&source).await?;
        self.open_session(&person, login.kind.as_str(), None, knock).await
    }

    /// Anyone can have an account at Google or GitHub, and GitHub does not notice when an address is lost.
    async fn newcomer_or_member(
        &self,
        workspace: &Workspace,
        login: &Login,
        vouched: &Vouched,
    ) -> Result<Principal> {
        let (people, persons) = (
            &workspace.people,
            Vec::from_iter(vouched.emails.iter().flat_map(|email| person(DEFAULT_ORG, email))),
        );
        for person in &persons {
            if people.names(&person.subject)
                || self.parts.store.member_get(DEFAULT_ORG, &person.subject).await?.is_some()
            {
                return Ok(person.clone());
            }
        }
        let is_open = match login.kind {
            LoginKind::Oidc => true,
            LoginKind::Google => people.domains.is_some(),
            LoginKind::GitHub => false,
        };
        let newcomer =
            persons.iter().find(|person| is_open && check_welcome(people, person).is_ok());
        newcomer.cloned().ok_or_else(|| {
            Code::Forbidden.because(match persons.first() {
                Some(stranger) => format!(
                    "{} is not a member here. Ask an admin for an invitation.",
                    stranger.subject
                ),
                None => format!(
                    "Signing in with {} failed: it has not verified your email.",
                    login.name
                ),
            })
        })
    }

    async fn client_secret(
        &self,
        workspace: &Workspace,
        login: &Login,
        origin: Origin,
    ) -> Result<SecretValue> {
        let need = match &login.client_secret {
            Credential::Given(secret) => return Ok(secret.clone()),
            Credential::Vaulted(name) => {
                SecretNeed { names: [name.clone()].into(), origin: Some(origin) }
            }
        };
        let released = self
            .parts
            .vault
            .release(workspace, &Trail::direct(&Principal::node()), Purpose::SignIn, &need)
            .await?;
        released.into_only().ok_or_else(|| Code::Internal.because("The vault gave no value."))
    }

    /// `password` is the hash by which they have come in, if any.
    pub(crate) async fn open_session(
        &self,
        person: &Principal,
        way: &str,
        password: Option<&str>,
        knock: &Knock,
    ) -> Result<SignedIn> {
        let (store, people) = (&self.parts.store, &self.parts.agents.revision().workspace.people);
        let address = knock.address.map(|address| address.to_string()).unwrap_or_default();
        let audit = Audit::new(Trail::direct(person), OPERATION, &person.subject)
            .with("way", way)
            .with("from", address);
        let audit = match Member::look_up(store, people, person).await?.enabled() {
            Ok(member) => audit.with("groups", Vec::from_iter(member.groups).join(", ")),
            Err(refusal) => return Err(self.parts.agents.refuse(audit, refusal).await),
        };
        let ((secret, scopes), life) = (new_session(), people.sign_in.session_life);
        let token =
            Token { is_session: true, ..Token::new(person, scopes, &knock.browser, Some(life)) };
        store.attempt_clear(&account(person)).await?;
        let is_open = store.session_create(&token, &token_hash(&secret), password, audit).await?;
        is_open.then_some(SignedIn { secret, life }).ok_or_else(wrong_password)
    }

    /// The try is counted before the check, so that tries at the same moment cannot pass the limit.
    pub(crate) async fn try_password(
        &self,
        person: &Principal,
        password: &str,
        hash: Option<String>,
        knock: &Knock,
    ) -> Result<bool> {
        self.count_knock(knock).await?;
        self.throttle(&account(person), TRIES_FOR_AN_EMAIL).await?;
        let is_right = self.hasher.matches(password, hash).await?;
        if is_right {
            self.parts.store.attempt_forgive(&knock.source()).await?;
        }
        Ok(is_right)
    }

    pub(crate) async fn count_knock(&self, knock: &Knock) -> Result<()> {
        self.throttle(&knock.source(), TRIES_FROM_AN_ADDRESS).await
    }

    pub(crate) async fn throttle(&self, name: &str, most: i64) -> Result<()> {
        let Some(end) = self.parts.store.attempt_count(name, most, WINDOW).await? else {
            return Ok(());
        };
        let minutes =
            end.since(Timestamp::now()).as_secs().div_ceil(60).try_into().unwrap_or(usize::MAX);
        Err(Code::QueueFull.because(format!(
            "There have been too many tries. Try again in {}.",
            counted(minutes, "minute")
        )))
    }

    pub(crate) fn require_passwords(&self) -> Result<()> {
        let is_on = self.parts.agents.revision().workspace.people.sign_in.has_passwords;
        is_on.then_some(()).ok_or_else(|| {
            Code::Forbidden.because("Passwords are turned off here (auth.passwords).")
        })
    }
}

pub(crate) fn person(org: &str, email: &str) -> Result<Principal> {
    // It is not quoted, since it may be a password that was typed in its place.
    Principal::member(org, email.trim(), Proof::Session)
        .map_err(|_| Code::InvalidInput.because("That is not an email address."))
}

fn account(person: &Principal) -> String {
    format!("as {} in {}", token_hash(&person.subject), person.org)
}

fn wrong_password() -> Error {
    Code::Unauthenticated.because("The email or the password is wrong.")
}

fn login<'a>(workspace: &'a Workspace, provider: &str) -> Result<&'a Login> {
    let login =
        workspace.people.sign_in.logins.iter().find(|login| login.kind.as_str() == provider);
    login.ok_or_else(|| Code::NotFound.because("That way of signing in is not set up here."))
}
