//! Sending one parcel: piece by piece, each once, whatever became of the last try.

mod card;
mod summons;

use dispatchd_domain::Link;
use std::{sync::Arc, time::Duration};

use dispatchd_agents::Interest;
use dispatchd_domain::{Address, DEFAULT_ORG, File, Letter, Outcome, ParcelId, PauseId, Timestamp};
use dispatchd_store::{DraftRecord, Fate, PauseRecord, Posted, Settled};

use self::card::Card;
use crate::{
    bot::Bot,
    courier::Job,
    failure::{Kind, Result, unless_final},
    live::DRAFT_LIFE,
    platform::{Button, Lookup, Message, Piece},
    text::{escape, fenced},
};

/// A message is looked for from this long before its parcel was made: it may be an older draft, and clocks differ.
const LOOK_BACK: Duration = Duration::from_mins(15);
const NOTHING_SAID: &str = "Done, with nothing to add.";

/// What a letter comes to.
#[derive(Default)]
struct Contents {
    /// It goes first.
    file: Option<File>,
    markdown: Option<String>,
    /// They go under the last piece.
    buttons: Vec<Button>,
}

impl Job<'_> {
    pub(crate) async fn deliver(&mut self, bot: &Arc<Bot>, to: &Address) -> Result<Fate> {
        let text = |markdown: &str| Contents {
            markdown: Some(markdown.to_owned()),
            ..Contents::default()
        };
        let contents = match &self.parcel.letter {
            Letter::Text(markdown)
            | Letter::Interim(markdown)
            | Letter::Answer(Outcome::Completed(markdown)) => text(markdown),
            Letter::Answer(Outcome::Failed(error)) => {
                text(&format!("I could not finish this. {}", escape(&error.message)))
            }
            Letter::Plain(plain) => text(&escape(plain)),
            Letter::Answer(Outcome::Canceled) => text("Stopped."),
            Letter::File(File { widget: Some(widget), .. }) => {
                let link = widget
                    .link
                    .as_ref()
                    .map(|Link { label, url }| format!("[{}](<{url}>)", escape(label)));
                text(
                    &Vec::from_iter(
                        widget.data_text()?.map(|data| fenced("", &data)).into_iter().chain(link),
                    )
                    .join("\n\n"),
                )
            }
            Letter::File(file) => Contents { file: Some(file.clone()), ..Contents::default() },
            Letter::Card(pause) => match self.pause(pause).await? {
                over if over.ending().is_some() && !self.parcel.unsure => {
                    return Ok(Fate::Done(Vec::new()));
                }
                open => Card(&open).contents(to),
            },
            Letter::Closed { pause, card } => return self.close_card(bot, to, pause, card).await,
            Letter::Incoming(_) | Letter::Summons(_) | Letter::Push { .. } | Letter::Recall(_) => {
                return Err(Kind::Permanent.because("it is not something to send"));
            }
        };
        self.send_all(bot, to, &contents).await?;
        Ok(Fate::Done(Vec::new()))
    }

    async fn send_all(&mut self, bot: &Bot, to: &Address, contents: &Contents) -> Result<()> {
        let mut pieces = contents
            .markdown
            .as_deref()
            .map(|markdown| bot.platform.render(markdown))
            .unwrap_or_default();
        if pieces.is_empty() && contents.file.is_none() {
            pieces = bot.platform.render(NOTHING_SAID);
        }
        let files = usize::from(contents.file.is_some());
        let count = files + pieces.len();
        for place in self.parcel.progress.sent.len()..count {
            let mark = format!("{}:{place}", self.parcel.id);
            let piece = place.checked_sub(files).and_then(|place| pieces.get(place));
            let posted = match self.already_sent(bot, to, place, piece.and(Some(&mark))).await? {
                Some(posted) => posted,
                None => {
                    let draft = if place == 0 { self.make_way(bot, to).await? } else { None };
                    // A node that was frozen or cut off may have lost the lane meanwhile.
                    if !self.channels.store().claims_held_since(self.handed_at) {
                        self.note().await?;
                    }
                    let buttons = if place + 1 == count { &contents.buttons[..] } else { &[] };
                    let sent = match (piece, &contents.file) {
                        (Some(piece), _) => {
                            put(bot, to, draft, Message { buttons, ..message(piece, &mark, to) })
                                .await
                        }
                        (None, Some(file)) => bot.platform.upload(to, file, &mark).await,
                        (None, None) => break,
                    };
                    sent.inspect_err(|failure| self.parcel.unsure = failure.kind == Kind::Unknown)?
                }
            };
            self.parcel.progress.sent.push(posted);
            if place + 1 < count {
                self.note().await?;
            }
        }
        Ok(())
    }

    /// Settles a doubt about the last try. Where the platform cannot, a second copy is better than
    /// none, and a third is not sent.
    async fn already_sent(
        &mut self,
        bot: &Bot,
        to: &Address,
        place: usize,
        mark: Option<&String>,
    ) -> Result<Option<Posted>> {
        if !self.parcel.unsure {
            return Ok(None);
        }
        let lookup = match mark {
            Some(mark) => {
                let found = bot
                    .platform
                    .find(to, mark, self.parcel.id.generated_at().minus(LOOK_BACK))
                    .await;
                unless_final("looking for a message", found)?.unwrap_or(Lookup::CannotTell)
            }
            None => Lookup::CannotTell,
        };
        self.parcel.unsure = false;
        match lookup {
            Lookup::Found(posted) => Ok(Some(posted)),
            Lookup::Absent => Ok(None),
            Lookup::CannotTell if self.parcel.progress.doubted.insert(place) => {
                self.note().await.map(|()| None)
            }
            Lookup::CannotTell => Err(Kind::Permanent
                .because("neither of two tries got a clear answer, so there is no telling whether it arrived")),
        }
    }

    async fn note(&self) -> Result<()> {
        match self.settle(Fate::UnderWay).await? {
            Settled::Held => Ok(()),
            Settled::Next(_) | Settled::Released => {
                Err(Kind::Transient.because("another node has taken it over"))
            }
        }
    }

    /// Ends the showing of the task's work. Gives its draft, if that is to become this message.
    async fn make_way(&self, bot: &Bot, to: &Address) -> Result<Option<Posted>> {
        let is_answer = match self.parcel.letter {
            _ if to.answering.is_none() => return Ok(None),
            Letter::Answer(_) | Letter::Interim(_) => true,
            Letter::Card(_) => false,
            _ => return self.channels.restate(bot, to).await.map(|()| None),
        };
        let mut kept = None;
        if let Some(task) = &self.parcel.task {
            self.channels.followers.hush(task).await;
            if let Some(draft) = self.channels.store().draft_get(task).await? {
                // An edit notifies nobody, so only one who is still watching would see it.
                let keep = is_answer && draft.opened_at.plus(DRAFT_LIFE) > Timestamp::now();
                kept = unless_final(
                    "closing a draft",
                    bot.platform.close_draft(to, &draft, keep).await,
                )?
                .flatten();
            }
        }
        self.channels.restate(bot, to).await.map(|()| kept)
    }

    async fn close_card(
        &self,
        bot: &Arc<Bot>,
        to: &Address,
        pause: &PauseId,
        card: &ParcelId,
    ) -> Result<Fate> {
        let (record, store) = (self.pause(pause).await?, self.channels.store());
        let sent = store.parcel_get(card).await?.map(|card| card.progress.sent).unwrap_or_default();
        let contents = Card(&record).contents(to);
        let pieces = bot.platform.render(contents.markdown.as_deref().unwrap_or_default());
        if let (Some(posted), Some(piece)) = (sent.last(), pieces.last()) {
            let (mark, footer) = (format!("{card}:{}", sent.len() - 1), Card(&record).ending());
            let closed = Message { footer: Some(&footer), ..message(piece, &mark, to) };
            unless_final(
                "updating a card",
                plainly(closed, |closed| bot.platform.edit(posted, closed)).await,
            )?;
        }
        if to.answering.is_some()
            && let Some(root) = store
                .task_get(DEFAULT_ORG, &record.root)
                .await?
                .filter(|root| root.task.outcome.is_none())
        {
            self.channels.restate(bot, to).await?;
            self.channels.follow(
                bot,
                self.channels.agents().follow(&root.task, Interest::Everything).await?,
            );
        }
        Ok(Fate::Done(Vec::new()))
    }

    async fn pause(&self, id: &PauseId) -> Result<PauseRecord> {
        self.channels
            .store()
            .pause_get(DEFAULT_ORG, id)
            .await?
            .ok_or_else(|| Kind::Permanent.because("its pause is gone"))
    }
}

fn message<'a>(piece: &'a Piece, mark: &'a str, to: &'a Address) -> Message<'a> {
    let asker = to.answering.as_ref().map(|asked| asked.user.as_str());
    Message { piece, buttons: &[], footer: None, mark, asker, plain: false }
}

/// Puts a message in the place of a draft, or else sends it.
async fn put(
    bot: &Bot,
    to: &Address,
    draft: Option<Posted>,
    message: Message<'_>,
) -> Result<Posted> {
    if let Some(draft) = draft {
        if unless_final(
            "turning a draft into its answer",
            bot.platform.edit(&draft, message).await,
        )?
        .is_some()
        {
            return Ok(draft);
        }
        let record = DraftRecord { opened_at: Timestamp::now(), posted: Some(draft) };
        unless_final("removing a draft", bot.platform.close_draft(to, &record, false).await)?;
    }
    plainly(message, |message| bot.platform.send(to, message)).await
}

/// If the platform refuses a message's markup, the call is made again with none.
async fn plainly<'a, T, F: Future<Output = Result<T>>>(
    message: Message<'a>,
    call: impl Fn(Message<'a>) -> F,
) -> Result<T> {
    match call(message).await {
        Err(failure) if failure.kind == Kind::Content => {
            tracing::info!(cause = failure.cause, "a message is sent as plain text");
            call(Message { plain: true, ..message }).await
        }
        other => other,
    }
}
