//! One-time links at which someone chooses a password: the first owner, whoever is invited, and whoever asks by mail.
//!
//! A password is only ever set at such a link or by its owner, so an email is verified before it has one.

use std::time::Duration;

use dispatchd_domain::{
    Address, Audit, Code, DEFAULT_ORG, Error, Letter, Principal, Result, Role, Timestamp, Trail,
};
use dispatchd_identity::{Member, check_welcome, random_secret, token_hash};
use dispatchd_store::{NewMember, Posting, Ticket};
use dispatchd_workspace::ChannelKind;

use crate::{Admin, Knock, Session, SignedIn, session::Need, sign_in::person};

const SETUP_LIFE: Duration = Duration::from_hours(24);
const INVITATION_LIFE: Duration = Duration::from_hours(7 * 24);
const MAILED_LIFE: Duration = Duration::from_hours(1);
const MAILS_TO_AN_EMAIL: i64 = 3;

pub struct Invitation {
    pub email: String,
    pub url: String,
    /// `None` without passwords, where the link is that of the sign-in page.
    pub expires_at: Option<Timestamp>,
    pub is_mailed: bool,
}

/// Whom a link is for.
pub struct Invitee {
    pub org: String,
    /// `None` for the first owner, who has yet to say.
    pub email: Option<String>,
}

impl Admin {
    /// While `default` has no owner, a link that makes one.
    pub async fn setup_link(&self) -> Result<Option<String>> {
        match self.parts.store.org_has_owner(DEFAULT_ORG).await? {
            true => Ok(None),
            false => self.issue(&ticket(DEFAULT_ORG, None, SETUP_LIFE), None).await.map(Some),
        }
    }

    pub async fn invitee(&self, secret: &str) -> Result<Invitee> {
        self.ticket(secret).await.map(|ticket| Invitee { org: ticket.org, email: ticket.subject })
    }

    /// `email` is read only for the first owner. Without passwords, they have still to sign in.
    pub async fn accept(
        &self,
        secret: &str,
        email: &str,
        password: &str,
        knock: &Knock,
    ) -> Result<Option<SignedIn>> {
        let (store, people) = (&self.parts.store, &self.parts.agents.revision().workspace.people);
        let ticket = self.ticket(secret).await?;
        let person = person(&ticket.org, ticket.subject.as_deref().unwrap_or(email))?;
        let hash = match people.sign_in.has_passwords {
            true => Some(self.hasher.hash(password).await?),
            false => None,
        };
        let operation =
            if ticket.subject.is_some() { "member.setPassword" } else { "member.setUp" };
        if ticket.subject.is_some()
            && Member::join(store, people, &person, &person).await?.enabled()?.role > ticket.role
        {
            return Err(spent());
        }
        let audit = Audit::new(Trail::direct(&person), operation, &person.subject);
        if !store.ticket_use(&token_hash(secret), &ticket, &person, hash.as_deref(), audit).await? {
            return Err(spent());
        }
        match hash {
            Some(hash) => self.open_session(&person, "link", Some(&hash), knock).await.map(Some),
            None => Ok(None),
        }
    }

    /// Mails a link to a member, or to someone of `auth.domains`. It does not say whether they are either.
    pub async fn mail_link(&self, email: &str, org: Option<&str>, knock: &Knock) -> Result<()> {
        self.require_passwords()?;
        let channel = self.mail_channel().await?.ok_or_else(|| {
            Code::Unsupported.because("This server sends no mail. Ask an admin for a new link.")
        })?;
        let (store, people) = (&self.parts.store, &self.parts.agents.revision().workspace.people);
        let mut person = person(org.unwrap_or(DEFAULT_ORG), email)?;
        self.count_knock(knock).await?;
        self.throttle(&format!("to {}", token_hash(&person.subject)), MAILS_TO_AN_EMAIL).await?;
        let may_join = people.names(&person.subject)
            || (people.domains.is_some() && check_welcome(people, &person).is_ok());
        // `default` comes first, since any organization's admin can make anyone a member of theirs.
        let mut homes = Vec::from_iter(
            store.password_list(&person.subject, org).await?.into_iter().map(|(home, _)| home),
        );
        homes.extend((may_join && person.org == DEFAULT_ORG).then(|| DEFAULT_ORG.to_owned()));
        let Some(home) = homes.into_iter().min_by_key(|home| home != DEFAULT_ORG) else {
            return Ok(());
        };
        person.org = home;
        if Member::look_up(store, people, &person).await?.disabled {
            return Ok(());
        }
        let stranger = Principal { org: person.org.clone(), ..Principal::public() };
        let audit = Audit::new(Trail::direct(&stranger), "member.mailLink", &person.subject);
        let url = self
            .issue(&ticket(&person.org, Some(&person.subject), MAILED_LIFE), Some(audit))
            .await?;
        let text = format!(
            "Choose your password for {}\n\nThis link works once, for an hour:\n\n{url}\n\nIf you did not ask for it, there is nothing to do.",
            place(&person.org)
        );
        self.mail(channel, &person.subject, text).await
    }

    /// The first that is a mailbox.
    pub async fn mail_channel(&self) -> Result<Option<String>> {
        let mut channels =
            self.parts.channels.list().await?.into_iter().flat_map(|listed| listed.channel);
        Ok(channels.find(|channel| channel.kind() == ChannelKind::Mail).map(|channel| channel.name))
    }

    async fn mail(&self, channel: String, email: &str, text: String) -> Result<()> {
        let to = Address {
            channel,
            chat: email.to_owned(),
            thread: None,
            shared: false,
            answering: None,
        };
        self.parts.store.parcels_post(vec![Posting::new(to, Letter::Plain(text))]).await
    }

    async fn invite(
        &self,
        org: &str,
        email: String,
        role: Role,
        audit: Audit,
    ) -> Result<Invitation> {
        let by = audit.trail.principal.subject.clone();
        let (url, expires_at, how) = if self.require_passwords().is_ok() {
            let ticket =
                Ticket { issuer: by.clone(), role, ..ticket(org, Some(&email), INVITATION_LIFE) };
            (
                self.issue(&ticket, Some(audit)).await?,
                Some(ticket.expires_at),
                "Choose your password at this link. It works once, for 7 days",
            )
        } else {
            self.parts.store.audit_append(vec![audit]).await?;
            (format!("{}/login", self.parts.agents.home_url()), None, "Sign in here")
        };
        let channel = self.mail_channel().await?;
        if let Some(channel) = channel.clone() {
            let by = if Principal::is_email(&by) { &by } else { "An admin" };
            self.mail(
                channel,
                &email,
                format!(
                    "You are invited to {}\n\n{by} has invited you. {how}:\n\n{url}",
                    place(org)
                ),
            )
            .await?;
        }
        Ok(Invitation { email, url, expires_at, is_mailed: channel.is_some() })
    }

    async fn issue(&self, ticket: &Ticket, audit: Option<Audit>) -> Result<String> {
        let secret = random_secret("");
        self.parts.store.ticket_create(&token_hash(&secret), ticket, audit).await?;
        Ok(format!("{}/join/{secret}", self.parts.agents.home_url()))
    }

    async fn ticket(&self, secret: &str) -> Result<Ticket> {
        match self.parts.store.ticket_get(&token_hash(secret)).await? {
            Some(ticket)
                if ticket.subject.is_some()
                    || !self.parts.store.org_has_owner(DEFAULT_ORG).await? =>
            {
                Ok(ticket)
            }
            Some(_) | None => Err(spent()),
        }
    }
}

impl Session {
    /// The link makes its holder that member, so it takes what a token for them takes.
    pub async fn member_invite(&self, email: &str, role: Option<Role>) -> Result<Invitation> {
        self.permit(Need::Admin, "member.invite", email).await?;
        let email = person(self.org(), email)?.subject;
        let member = match (self.member(&email).await, role) {
            (Err(error), _) if error.code == Code::NotFound => {
                self.member_create(&email, role.unwrap_or(Role::Member)).await?
            }
            (Ok(member), Some(role)) if role != member.role => {
                return Err(Code::Conflict.because(format!("{email} is here already, with the role {}. Ask for a link with that role, or change the role first.", member.role.as_str())));
            }
            (member, _) => member?,
        };
        let role = member.enabled()?.role;
        let audit = self.permit(Need::Rank(role), "member.invite", &email).await?;
        self.admin.invite(self.org(), email, role, audit).await
    }

    /// A new organization with its first owner. This reaches none that exists, so an owner of `default` may.
    pub async fn org_found(&self, name: &str, email: &str) -> Result<Invitation> {
        self.permit(Need::Operator, "org.create", name).await?;
        let audit = self.permit(Need::Rank(Role::Owner), "org.create", name).await?;
        self.admin.require_passwords()?;
        let (org, email) = (name.trim(), person(DEFAULT_ORG, email)?.subject);
        self.make_org(org, audit.clone()).await?;
        let there = Trail::direct(&Principal { org: org.to_owned(), ..Principal::node() });
        let owner = NewMember { org, subject: &email, role: Role::Owner, declared: false };
        self.store()
            .member_add(
                owner,
                Audit::new(there, "member.create", &email).with("role", Role::Owner.as_str()),
            )
            .await?;
        self.admin.invite(org, email, Role::Owner, audit).await
    }
}

/// One that the server itself makes.
fn ticket(org: &str, subject: Option<&str>, life: Duration) -> Ticket {
    Ticket {
        org: org.to_owned(),
        subject: subject.map(str::to_owned),
        issuer: String::new(),
        role: Role::Owner,
        expires_at: Timestamp::now().plus(life),
    }
}

fn place(org: &str) -> String {
    if org == DEFAULT_ORG { "dispatchd".to_owned() } else { format!("{org} on dispatchd") }
}

fn spent() -> Error {
    Code::NotFound.because("This link has been used or has expired. Ask for a new one.")
}
