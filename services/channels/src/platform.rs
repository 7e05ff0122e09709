//! What a platform supplies: parsing, rendering and transport. It decides nothing.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use dispatchd_domain::{Address, File, Timestamp};
use dispatchd_net::{Response, SendError};
use dispatchd_store::{DraftRecord, Posted};
use serde_json::Value;

use crate::{
    bot::Ear,
    failure::{Failure, Kind, Result},
    inbound::{Arrival, Attachment, Quote},
    live::View,
    text::plain,
    webhook::Event,
};

/// The size of one event, over any transport. The biggest real ones are under a tenth of it.
pub(crate) const MAX_EVENT_BYTES: usize = 1 << 20;
/// The size of an API's answer, which may be a page of messages or of updates.
pub(crate) const MAX_REPLY_BYTES: usize = 32 << 20;
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const FILE_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a bot that is sent webhooks makes sure that it still would be.
pub(crate) const RECHECK: Duration = Duration::from_secs(60);

/// Each default is what holds on a platform that has no such thing.
#[async_trait]
pub(crate) trait Platform: Send + Sync {
    /// Verifies a webhook, and only then reads it.
    fn hook(&self, hook: Hook<'_>) -> dispatchd_domain::Result<Hooked>;

    /// Passes on what comes, or for webhooks sees that they would. It is called again when it returns.
    async fn listen(&self, ear: &Ear) -> Result<()>;

    async fn me(&self) -> Result<&Me> {
        Err(no_chats())
    }

    /// Who a user is, as far as the platform vouches for it.
    async fn profile(&self, _user: &str) -> Result<Profile> {
        Ok(Profile::default())
    }

    /// What was posted in a thread before the message that is being answered. If its sender has
    /// `heard` up to some message, only what is after that and is not from them or for them.
    async fn backlog(&self, _thread: &Address, _heard: Option<&str>) -> Result<Vec<Quote>> {
        Ok(Vec::new())
    }

    /// The file of which an event gave only the id.
    async fn describe(&self, stub: &Attachment) -> Result<Attachment> {
        Ok(stub.clone())
    }

    async fn download(&self, _file: &Attachment, _max_bytes: usize) -> Result<Vec<u8>> {
        Err(no_chats())
    }

    /// The bot's chat with one person, if it can have one.
    async fn direct_chat(&self, _user: Option<&str>, _email: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Markdown as messages that each fit, have room for a footer and notify nobody by name.
    fn render(&self, markdown: &str) -> Vec<Piece> {
        let text = plain(markdown);
        Vec::from_iter((!text.is_empty()).then(|| Piece { text, entities: Vec::new() }))
    }

    async fn send(&self, _to: &Address, _message: Message<'_>) -> Result<Posted> {
        Err(no_chats())
    }

    async fn edit(&self, _posted: &Posted, _message: Message<'_>) -> Result<()> {
        Ok(())
    }

    async fn upload(&self, _to: &Address, _file: &File, _mark: &str) -> Result<Posted> {
        Err(no_chats())
    }

    /// Looks for a message with this mark, from no earlier than `since`.
    async fn find(&self, _to: &Address, _mark: &str, _since: Timestamp) -> Result<Lookup> {
        Ok(Lookup::CannotTell)
    }

    /// Answers a button or a command for its sender alone. No text only acknowledges it.
    async fn whisper(&self, _handle: &str, _text: &str) -> Result<()> {
        Ok(())
    }

    async fn status(&self, _thread: &Address, _status: Status) -> Result<()> {
        Ok(())
    }

    fn draft(self: Arc<Self>, _to: &Address) -> Option<Box<dyn Draft>> {
        None
    }

    /// Ends a draft. With `keep`, it gives the draft's message if that can be edited into the answer.
    /// Otherwise it leaves nothing.
    async fn close_draft(
        &self,
        _to: &Address,
        _draft: &DraftRecord,
        _keep: bool,
    ) -> Result<Option<Posted>> {
        Ok(None)
    }

    /// With `take_over`, it first has the platform send to us what it sends elsewhere.
    async fn diagnose(&self, take_over: bool) -> Vec<Finding>;
}

fn no_chats() -> Failure {
    Kind::Permanent.because("the channel only takes events in")
}

/// A task's work while it goes on.
#[async_trait]
pub(crate) trait Draft: Send + Sync {
    /// Whether it is a message, which stays until it is removed.
    fn lasts(&self) -> bool;

    fn posted(&self) -> Option<&Posted>;

    /// It is called every moment, and does what is due. The first view that is not empty opens it.
    async fn show(&mut self, view: &View) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Hook<'a> {
    /// With their names in lower case.
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

impl<'a> Hook<'a> {
    pub(crate) fn header(self, name: &str) -> Option<&'a str> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}

#[derive(Default)]
pub(crate) struct Hooked {
    pub(crate) arrival: Option<Arrival>,
    pub(crate) event: Option<Event>,
    pub(crate) answer: Option<Value>,
}

/// The bot itself.
pub(crate) struct Me {
    /// Each id that its own messages may carry.
    pub(crate) ids: Vec<String>,
    /// What follows the `@` of a mention, in an incoming message's text.
    pub(crate) handle: String,
    /// What people see after the `@`.
    pub(crate) name: String,
    /// What people type before a command's name.
    pub(crate) command_prefix: String,
    /// Its own workspace and organization, on a platform that has those.
    pub(crate) teams: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Profile {
    /// Only one that the platform has verified.
    pub(crate) email: Option<String>,
    pub(crate) team: Option<String>,
    /// The workspace itself counts them as an outsider.
    pub(crate) is_restricted: bool,
}

/// As much of a text as fits in one message.
#[derive(Clone, Debug, Default)]
pub(crate) struct Piece {
    pub(crate) text: String,
    /// Its markup, on a platform that takes that apart from the text.
    pub(crate) entities: Vec<Value>,
}

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) piece: &'a Piece,
    pub(crate) buttons: &'a [Button],
    /// Plain text, of at most [`Self::FOOTER_BYTES`].
    pub(crate) footer: Option<&'a str>,
    /// What [`Platform::find`] knows it by.
    pub(crate) mark: &'a str,
    /// The user whose message it answers.
    pub(crate) asker: Option<&'a str>,
    /// With nothing that the platform might refuse.
    pub(crate) plain: bool,
}

impl Message<'_> {
    pub(crate) const FOOTER_BYTES: usize = 240;
}

pub(crate) struct Button {
    pub(crate) label: String,
    /// At most 64 bytes.
    pub(crate) value: String,
    pub(crate) tone: Tone,
}

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Plain,
    Yes,
    No,
}

pub(crate) enum Lookup {
    Found(Posted),
    Absent,
    CannotTell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Working,
    Waiting,
    Idle,
}

#[derive(Debug)]
pub struct Finding {
    pub check: &'static str,
    pub grade: Grade,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Ok,
    /// The bot works, though not as everyone would expect.
    Warning,
    Failed,
}

impl Finding {
    pub(crate) fn of(check: &'static str, found: Result<String>) -> Self {
        match found {
            Ok(detail) => Self { check, grade: Grade::Ok, detail },
            Err(failure) => Self { check, grade: Grade::Failed, detail: failure.cause },
        }
    }
}

/// A response's head, and what a platform's client needs of it once the body is read.
pub(crate) struct Fetched {
    pub(crate) status: u16,
    pub(crate) retry_after: Option<Duration>,
    /// The header that was asked for.
    pub(crate) header: Option<String>,
    pub(crate) body: Vec<u8>,
}

/// Makes one request to its end, within a time and a size.
pub(crate) async fn fetch(
    request: impl Future<Output = Result<Response, SendError>>,
    (time, max_bytes): (Duration, usize),
    header: &str,
) -> Result<Fetched> {
    let whole = async {
        let response = request.await?;
        let (status, retry_after) = (response.status().as_u16(), response.retry_after());
        let header = response.header(header).map(str::to_owned);
        let body = response.bytes(max_bytes).await.map_err(|error| {
            if error.code.is_transient() { Kind::Unknown } else { Kind::Permanent }
                .because(error.message)
        })?;
        Ok(Fetched { status, retry_after, header, body })
    };
    let timed_out =
        |_| Err(Kind::Unknown.because(format!("the platform gave no answer in {time:?}")));
    tokio::time::timeout(time, whole).await.unwrap_or_else(timed_out)
}
