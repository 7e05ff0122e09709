//! From something that a platform has sent to a task, a decision, a reply or nothing.

mod addressing;
mod command;
mod incoming;
mod message;
mod who;

use std::{sync::Arc, time::Duration};

use dispatchd_agents::Choice;
use dispatchd_domain::{Code, Error, EventSource, Letter, ParcelId, Scope};
use dispatchd_identity::{Caller, Member};
use dispatchd_store::{Extent, Fate, Posting, Received, Sighting};
use dispatchd_telemetry::{
    metrics::{self, Source},
    spans,
};
use dispatchd_workspace::ChannelKind;

pub(crate) use self::incoming::{
    Arrival, Attachment, Incoming, MailText, Press, Quote, Said, What,
};
pub use self::who::{LINK_CODE_LIFE, LinkCode};
use self::{addressing::Meaning, command::Command};
use crate::{
    Channels,
    bot::{Bot, MAILS_AT_ONCE},
    courier::Job,
    failure::{Kind, Result},
    platform::Me,
};

/// An album has no count and no end marker, so it is over when nothing has come for this long.
const ALBUM_QUIET: Duration = Duration::from_millis(1200);
const ALBUM_LOOKAHEAD: u32 = 30;

impl Channels {
    pub(crate) async fn receive(
        &self,
        channel: &str,
        arrival: Arrival,
    ) -> dispatchd_domain::Result<()> {
        let Arrival { id, lane, keys, mut incoming } = arrival;
        let span = spans::channel_receive(channel);
        incoming.trace = span.in_scope(spans::current);
        let letter = serde_json::to_value(&incoming)
            .map_err(|error| Code::Internal.because(error.to_string()))?;
        let received = Received {
            id,
            lane,
            keys,
            posting: Posting::new(incoming.address, Letter::Incoming(letter)),
        };
        let dedup_for = self.agents().revision().workspace.limits.dedup_for;
        let stored =
            self.store().parcel_receive(received, EventSource::channel(channel), dedup_for).await;
        if stored.inspect_err(|error| spans::fail(&span, error.code))? != Sighting::First {
            metrics::duplicate_seen(Source::Channel);
        }
        Ok(())
    }
}

/// One incoming thing, being acted on. Each step is safe to repeat after a crash.
struct Intake<'a> {
    channels: &'a Arc<Channels>,
    bot: &'a Arc<Bot>,
    me: &'a Me,
    id: &'a ParcelId,
    /// Those before this one.
    tries: i64,
    incoming: Incoming,
}

impl Job<'_> {
    pub(crate) async fn take_in(&mut self, bot: &Arc<Bot>) -> Result<Fate> {
        let mut incoming = Incoming::of(&self.parcel.letter)?;
        let others = self.gather_album(&mut incoming).await?;
        let (id, tries, me) = (&self.parcel.id, self.parcel.tries, bot.platform.me().await?);
        Intake { channels: self.channels, bot, me, id, tries, incoming }.act().await?;
        Ok(Fate::Done(others))
    }

    /// Adds the rest of an album to its first item, and gives their parcels.
    async fn gather_album(&self, first: &mut Incoming) -> Result<Vec<ParcelId>> {
        let What::Message(said @ Said { album: Some(_), .. }) = &mut first.what else {
            return Ok(Vec::new());
        };
        let mut others = Vec::new();
        for parcel in self.channels.store().lane_peek(self.claim, ALBUM_LOOKAHEAD).await? {
            if let What::Message(item) = Incoming::of(&parcel.letter)?.what
                && item.album == said.album
                && parcel.id != self.parcel.id
            {
                said.text = format!("{}\n{}", said.text, item.text).trim().to_owned();
                said.files.extend(item.files);
                others.push(parcel.id);
            }
        }
        let last =
            std::time::SystemTime::from(others.last().unwrap_or(&self.parcel.id).generated_at());
        match ALBUM_QUIET.checked_sub(last.elapsed().unwrap_or_default()) {
            Some(wait) => Err(Kind::Later(wait).because("more of the album may come")),
            None => Ok(others),
        }
    }
}

impl Intake<'_> {
    async fn act(&self) -> Result<()> {
        let Incoming { address, installation, .. } = &self.incoming;
        // One signing secret covers every workspace that has installed the app.
        let is_ours = installation.as_ref().is_none_or(|team| self.allows_team(team));
        if !is_ours || self.me.ids.iter().any(|id| id == self.user()) {
            return Ok(());
        }
        let meaning = addressing::read(&self.incoming, self.me);
        let is_overheard = matches!(meaning, Meaning::FollowUp(..));
        match &meaning {
            Meaning::NotForUs => return Ok(()),
            Meaning::FollowUp(..)
                if self.channels.store().seat_find(address, "").await?.is_none() =>
            {
                return Ok(());
            }
            Meaning::Command(Command::Link(code)) if !self.incoming.is_from_bot => {
                return if self.is_flooding().await? { Ok(()) } else { self.link(code).await };
            }
            _ => {}
        }
        let member = match self.who().await? {
            Ok(member) if is_overheard && !self.may_ask(&member) => return Ok(()),
            Ok(member) => member,
            Err(_) if is_overheard => return Ok(()),
            Err(notice) => return self.turn_away(&meaning, &notice).await,
        };
        match meaning {
            Meaning::NotForUs => Ok(()),
            Meaning::Press(press) => self.press(member, press).await,
            Meaning::Command(Command::Stop) => self.command(&member, Command::Stop).await,
            _ if self.is_flooding().await? => Ok(()),
            Meaning::Command(command) => self.command(&member, command).await,
            Meaning::Message(said, text) | Meaning::FollowUp(said, text) => {
                self.message(&member, said, text).await
            }
        }
    }

    /// A stranger is told once in shared chats and once in private, and there again if they ask for help.
    async fn turn_away(&self, meaning: &Meaning<'_>, notice: &str) -> Result<()> {
        let is_private = !self.incoming.address.shared && !self.incoming.is_from_bot;
        let key = match meaning {
            Meaning::Message(_, code) if is_private && LinkCode::is_spelt(code) => {
                return if self.is_flooding().await? { Ok(()) } else { self.link(code).await };
            }
            Meaning::Command(Command::Help) if is_private && !self.is_flooding().await? => {
                self.id.to_string()
            }
            _ => format!("stranger {} {is_private}", self.user()),
        };
        self.tell_once(&key, notice).await
    }

    async fn press(&self, member: Member, press: Option<Press>) -> Result<()> {
        let agents = self.channels.agents();
        let caller = Caller { member, scopes: [Scope::Approve].into(), site: None };
        let pressed = match press {
            Some(Press::Approve(id)) => {
                agents.decide(&caller, id.as_str(), Choice::Approve, "").await.map(drop)
            }
            Some(Press::Deny(id)) => {
                agents.decide(&caller, id.as_str(), Choice::Deny, "").await.map(drop)
            }
            Some(Press::Option(id, option)) => {
                agents.choose(&caller.member.principal, &id, option).await
            }
            Some(Press::Stop) => return self.command(&caller.member, Command::Stop).await,
            None => Err(Code::InvalidInput.because("This button is not one of mine.")),
        };
        match pressed {
            Ok(()) => self.whisper("").await,
            // Whoever can press the button has seen the approval.
            Err(error) if error.code == Code::NotFound => {
                self.tell(&format!("{} may not decide this.", caller.member.principal.subject))
                    .await
            }
            Err(error) => self.refuse(error).await,
        }
    }

    /// Counts a message against its sender, and tells them once a minute if it is one too many.
    async fn is_flooding(&self) -> Result<bool> {
        if self.tries > 0 {
            return Ok(false);
        }
        if self.incoming.is_from_bot {
            return Ok(self
                .bot
                .exchanges
                .take(&format!("{} {}", self.user(), self.incoming.address))
                .is_err());
        }
        if self.bot.channel().kind() == ChannelKind::Mail
            && self.bot.mails.take(self.user()).is_err()
        {
            let text = format!(
                "You have sent more than {MAILS_AT_ONCE} mails in a short time, as a program in a loop would, so I am skipping some, from this one \
                 on. I take one more every 15 minutes."
            );
            let hour = self.id.generated_at().0 / 3_600_000;
            return self
                .tell_once(&format!("loop {} {hour}", self.user()), &text)
                .await
                .map(|()| true);
        }
        if self.bot.flood.take(self.user()).is_ok() {
            return Ok(false);
        }
        let limit = self.channels.agents().revision().workspace.limits.messages_per_minute;
        let text = format!(
            "You have sent more than {limit} messages in a minute (limits.messagesPerMinute), so I am skipping some, \
             from this one on. Wait a minute, and send again what you still need."
        );
        let minute = self.id.generated_at().0 / 60_000;
        self.tell_once(&format!("flood {} {minute}", self.user()), &text).await.map(|()| true)
    }

    /// Tells the sender why not, unless it is only the database that is down.
    async fn refuse(&self, error: Error) -> Result<()> {
        match error.code {
            Code::StoreUnavailable => Err(error.into()),
            _ => self.tell(&error.message).await,
        }
    }

    async fn tell(&self, text: &str) -> Result<()> {
        self.tell_once(self.id.as_str(), text).await
    }

    /// Says plain text to the sender: in private if the platform has given a way, and otherwise in
    /// the thread, unless something was said under `key` before. A bot is told nothing, since it might answer.
    async fn tell_once(&self, key: &str, text: &str) -> Result<()> {
        let Incoming { address, whisper, is_from_bot, .. } = &self.incoming;
        if whisper.is_some() || *is_from_bot {
            return self.whisper(text).await;
        }
        let posting = Posting::new(address.clone(), Letter::Plain(text.to_owned()));
        Ok(self
            .channels
            .store()
            .parcels_post(vec![posting.once(format!("{} {key}", address.channel))])
            .await?)
    }

    /// The way to it lasts only for moments, so it is tried once.
    async fn whisper(&self, text: &str) -> Result<()> {
        if let Some(handle) = &self.incoming.whisper
            && let Err(failure) = self.bot.platform.whisper(handle, text).await
        {
            tracing::warn!(
                channel = self.bot.channel().name,
                cause = failure.cause,
                "a private reply was not sent"
            );
        }
        Ok(())
    }

    fn may_ask(&self, member: &Member) -> bool {
        let workspace = &self.channels.agents().revision().workspace;
        workspace.apps.get(&self.bot.channel().app).is_some_and(|app| member.may(&app.allow))
    }

    fn user(&self) -> &str {
        self.incoming.address.answering.as_ref().map_or("", |asked| &asked.user)
    }

    fn allows_team(&self, team: &String) -> bool {
        self.me.teams.contains(team) || self.bot.channel().allow_teams.contains(team)
    }

    fn extent(&self) -> Extent<'_> {
        match self.incoming.what {
            What::Command(_) => Extent::Chat(&self.incoming.address),
            What::Message(_) | What::Press(_) | What::Stop => {
                Extent::Thread(&self.incoming.address)
            }
        }
    }
}
