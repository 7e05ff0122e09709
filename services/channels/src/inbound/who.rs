//! Which member is speaking.

use std::time::Duration;

use dispatchd_domain::{
    Audit, Code, DEFAULT_ORG, GUEST_PREFIX, Principal, Proof, Timestamp, Trail,
};
use dispatchd_identity::{Member, token_hash};
use dispatchd_store::ChatIdentity;
use dispatchd_workspace::ChannelKind;
use rand::seq::IndexedRandom;

use super::Intake;
use crate::{failure::Result, platform::Profile};

pub const LINK_CODE_LIFE: Duration = Duration::from_hours(24);
/// How long the platform's word for someone's email is taken without asking again.
const VOUCHED_FOR: Duration = Duration::from_hours(1);
/// None of them is taken for another when it is read out.
const CODE_LETTERS: &[u8] = b"23456789ABCDEFGHJKMNPQRSTVWXYZ";
const CODE_GROUPS: usize = 3;
const GROUP_LETTERS: usize = 4;

/// A member, or else what a stranger is told.
type Who<T> = Result<Result<T, String>>;

pub struct LinkCode(pub String);

impl LinkCode {
    pub fn generate() -> Self {
        let letter = || CODE_LETTERS.choose(&mut rand::rng()).copied().map(char::from);
        let group = |_| std::iter::from_fn(letter).take(GROUP_LETTERS).collect::<String>();
        Self(Vec::from_iter((0..CODE_GROUPS).map(group)).join("-"))
    }

    /// All that is stored of it.
    pub fn hash(&self) -> String {
        token_hash(&self.0.to_uppercase().replace('-', ""))
    }

    pub(super) fn is_spelt(word: &str) -> bool {
        word.split('-').map(str::len).eq([GROUP_LETTERS; CODE_GROUPS])
    }
}

impl Intake<'_> {
    pub(super) async fn who(&self) -> Who<Member> {
        let subject = match self.subject().await? {
            Ok(subject) => subject,
            Err(stranger) => return Ok(Err(stranger)),
        };
        let (principal, workspace) =
            (principal(subject), &self.channels.agents().revision().workspace);
        match Member::join(self.channels.store(), &workspace.people, &principal, &principal)
            .await
            .and_then(Member::enabled)
        {
            Err(error) if error.code == Code::StoreUnavailable => Err(error.into()),
            joined => Ok(joined.map_err(|refusal| refusal.message)),
        }
    }

    async fn subject(&self) -> Who<String> {
        let (channel, user) = (self.bot.channel(), self.user());
        if let Some(subject) = channel.users.get(user) {
            return Ok(Ok(subject.clone()));
        }
        if self.incoming.is_from_bot {
            return Ok(Err(String::new()));
        }
        let known = self.channels.store().identity_get(&channel.name, user).await?;
        let team = self.incoming.address.answering.as_ref().and_then(|asked| asked.team.as_ref());
        match known {
            Some(known) if known.by_code => Ok(Ok(known.subject)),
            _ if channel.kind() == ChannelKind::Mail => self.correspondent().await,
            _ if team.is_some_and(|team| !self.allows_team(team)) => Ok(Err(self.foreign(team))),
            Some(known) if known.updated_at.plus(VOUCHED_FOR) > Timestamp::now() => {
                Ok(Ok(known.subject))
            }
            Some(known) => match self.ask_platform(Some(&known.subject)).await {
                Err(failure) if !failure.is_final() => Ok(Ok(known.subject)),
                asked => asked,
            },
            None => self.ask_platform(None).await,
        }
    }

    /// The whole world can send a mail that is truly its own, so that alone lets nobody join.
    async fn correspondent(&self) -> Who<String> {
        let (channel, email, workspace) =
            (self.bot.channel(), self.user(), &self.channels.agents().revision().workspace);
        let domain = email.rsplit_once('@').map_or("", |(_, domain)| domain);
        let is_ours =
            workspace.people.domains.as_ref().is_some_and(|domains| domains.contains(domain));
        Ok(match is_ours || self.is_member(email).await? {
            true => Ok(email.to_owned()),
            false if channel.allow_guests => Ok(format!("{GUEST_PREFIX}{}:{email}", channel.name)),
            false => Err(format!(
                "I do not know {email}, so I cannot help. An admin can add you with dispatchd users add."
            )),
        })
    }

    async fn is_member(&self, subject: &str) -> Result<bool> {
        let is_named = self.channels.agents().revision().workspace.people.names(subject);
        Ok(is_named || self.channels.store().member_get(DEFAULT_ORG, subject).await?.is_some())
    }

    async fn ask_platform(&self, known_as: Option<&str>) -> Who<String> {
        let (channel, user, store) = (self.bot.channel(), self.user(), self.channels.store());
        let profile = self.bot.platform.profile(user).await?;
        let is_foreign = !self.me.teams.is_empty()
            && profile.team.as_ref().is_none_or(|team| !self.allows_team(team));
        let email = profile.email.as_ref().filter(|_| !is_foreign);
        if let Some(person) =
            email.and_then(|email| Principal::member(DEFAULT_ORG, email, Proof::Channel).ok())
            && self.is_vouched_for(&profile, &person, known_as).await?
        {
            let audit = known_as.is_none().then(|| self.record(&person, "identity.link"));
            store.identity_set(&self.identity(&person, false), audit).await?;
            return Ok(Ok(person.subject));
        }
        let guest = format!("{GUEST_PREFIX}{}:{}", channel.name, user.to_lowercase());
        if known_as.is_some() {
            store
                .identity_delete(
                    &channel.name,
                    user,
                    self.record(&principal(guest.clone()), "identity.unlink"),
                )
                .await?;
        }
        Ok(match channel.allow_guests {
            _ if is_foreign => Err(self.foreign(profile.team.as_ref())),
            true => Ok(guest),
            false => Err(format!(
                "I do not know who you are, so I cannot help yet. Ask an admin to run dispatchd users link with your email, and \
                 send me the code in private, like this: {}link CODE. Your id here is {user}.",
                self.me.command_prefix
            )),
        })
    }

    /// The workspace's guests count only if they are members already. Another workspace's people count only
    /// if they are not, or its admins could name themselves as any of ours.
    async fn is_vouched_for(
        &self,
        profile: &Profile,
        person: &Principal,
        known_as: Option<&str>,
    ) -> Result<bool> {
        let is_own = profile.team.as_ref().is_some_and(|team| self.me.teams.contains(team));
        if is_own && !profile.is_restricted {
            return Ok(true);
        }
        let is_member = self.is_member(&person.subject).await?;
        Ok(if is_own { is_member } else { !is_member || known_as == Some(&person.subject) })
    }

    pub(super) async fn link(&self, code: &str) -> Result<()> {
        let (store, hash) = (self.channels.store(), LinkCode(code.to_owned()).hash());
        if let Some(named) = self.bot.channel().users.get(self.user()) {
            return self
                .tell(&format!(
                    "This bot's settings say that you are {named}, and a code does not change that."
                ))
                .await;
        }
        if let Some(person) = store.link_code_subject(&hash).await?.map(principal)
            && store
                .link_code_use(
                    &hash,
                    self.id,
                    &self.identity(&person, true),
                    self.record(&person, "identity.link"),
                )
                .await?
        {
            return self.tell(&format!("You are now linked as {}.", person.subject)).await;
        }
        let fault = if code.is_empty() {
            "A code must follow the word link"
        } else {
            "That code is wrong, used or expired"
        };
        self.tell(&format!(
            "{fault}. An admin gets one for you with dispatchd users link and your email."
        ))
        .await
    }

    fn foreign(&self, team: Option<&String>) -> String {
        let team = team.map_or("your workspace", String::as_str);
        format!(
            "I only work for the people of my own workspace. An admin can add {team} to this bot's allowTeams."
        )
    }

    fn identity(&self, person: &Principal, by_code: bool) -> ChatIdentity {
        let (channel, user) = (self.bot.channel().name.clone(), self.user().to_owned());
        ChatIdentity {
            channel,
            user,
            subject: person.subject.clone(),
            by_code,
            updated_at: Timestamp::now(),
        }
    }

    fn record(&self, person: &Principal, operation: &'static str) -> Audit {
        Audit::new(
            Trail::direct(person),
            operation,
            &format!("{}:{}", self.bot.channel().name, self.user()),
        )
    }
}

fn principal(subject: String) -> Principal {
    Principal::program(subject, Proof::Channel)
}
