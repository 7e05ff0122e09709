//! Putting a parcel in its lane. What goes to a chat is stored by the write that causes it.

use std::time::Duration;

use dispatchd_domain::{
    Address, Code, DEFAULT_ORG, EventSource, Letter, ParcelId, PauseId, Result, TaskId, Timestamp,
};
use sqlx::any::AnyRow;

use crate::{
    PauseRecord, Sighting, Store,
    json::{Columns, encode},
    tx::Tx,
    writer::Write,
};

/// The most that wait in one lane before more are refused. An answer or a card never is.
const LANE_LENGTH: i64 = 1000;

/// A parcel that is still to be stored.
#[derive(Clone, Debug)]
pub struct Posting {
    /// `None` for what does not go to one chat, and is addressed when it is opened.
    pub to: Option<Address>,
    pub letter: Letter,
    pub task: Option<TaskId>,
    /// A second parcel with this key is dropped.
    pub key: Option<String>,
}

/// Something from a platform, with each of the ids by which a copy of it is known.
#[derive(Debug)]
pub struct Received {
    /// Made when it came, so that writes which overtake each other do not change the order.
    pub id: ParcelId,
    /// It is acted on after all else that has come with the same name here.
    pub lane: String,
    pub posting: Posting,
    pub keys: Vec<String>,
}

impl Posting {
    pub fn new(to: Address, letter: Letter) -> Self {
        Self { to: Some(to), letter, task: None, key: None }
    }

    #[must_use]
    pub fn once(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    #[must_use]
    pub fn about(self, task: &TaskId) -> Self {
        Self { task: Some(task.clone()), ..self }
    }

    /// Platforms limit what is sent by the chat.
    pub(crate) fn lane(&self) -> String {
        let task = self.task.as_ref().map_or("", TaskId::as_str);
        match (&self.to, &self.letter) {
            (Some(to), _) => format!("to {}", to.chat_key()),
            (None, Letter::Push { webhook, .. }) => format!("push {task} {webhook}"),
            (None, letter) => format!("{} {task}", letter.kind()),
        }
    }
}

impl Store {
    pub async fn parcels_post(&self, postings: Vec<Posting>) -> Result<()> {
        self.writer.write(Post(postings)).await?
    }

    /// Stores it, unless one of its keys has been seen within `dedup_for`.
    pub async fn parcel_receive(
        &self,
        received: Received,
        source: EventSource,
        dedup_for: Duration,
    ) -> Result<Sighting> {
        let since = Timestamp::now().minus(dedup_for);
        self.writer.write(Receive { received, source, since }).await?
    }
}

struct Post(Vec<Posting>);

impl Write for Post {
    const NAME: &'static str = "post";
    type Output = Result<()>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        for posting in &self.0 {
            if let Err(full) = tx.lane_room(&posting.lane()).await? {
                return Ok(Err(full));
            }
        }
        for posting in &self.0 {
            tx.post(posting).await?;
        }
        Ok(Ok(()))
    }
}

struct Receive {
    received: Received,
    source: EventSource,
    since: Timestamp,
}

impl Write for Receive {
    const NAME: &'static str = "receive";
    const IS_URGENT: bool = true;
    type Output = Result<Sighting>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Received { id, lane, posting, keys } = &self.received;
        let lane = format!("from {lane}");
        if let Err(full) = tx.lane_room(&lane).await? {
            return Ok(Err(full));
        }
        for key in keys {
            if !tx.event_note(DEFAULT_ORG, &self.source, key, self.since).await? {
                return Ok(Ok(Sighting::Duplicate));
            }
        }
        tx.post_as(id, &lane, posting).await.map(|()| Ok(Sighting::First))
    }
}

impl Tx<'_> {
    pub(crate) async fn post(&mut self, posting: &Posting) -> sqlx::Result<()> {
        self.post_as(&ParcelId::generate(), &posting.lane(), posting).await
    }

    /// In the order of their lanes, so that two writes lock those in one order.
    pub(crate) async fn post_all(&mut self, mut postings: Vec<&Posting>) -> sqlx::Result<()> {
        postings.sort_by_cached_key(|posting| posting.lane());
        for posting in postings {
            self.post(posting).await?;
        }
        Ok(())
    }

    async fn post_as(&mut self, id: &ParcelId, lane: &str, posting: &Posting) -> sqlx::Result<()> {
        let inbound = i64::from(matches!(posting.letter, Letter::Incoming(_)));
        let card = if let Letter::Card(pause) = &posting.letter { Some(pause) } else { None };
        let inserted = sqlx::query(
            "INSERT INTO parcel (id, org, dedup_key, lane, inbound, channel, address, kind, task_id, pause_id, letter, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT DO NOTHING",
        )
        .bind(id.as_str())
        .bind(DEFAULT_ORG)
        .bind(posting.key.as_deref())
        .bind(lane)
        .bind(inbound)
        .bind(posting.to.as_ref().map(|to| to.channel.as_str()))
        .bind(encode(&posting.to)?)
        .bind(posting.letter.kind())
        .bind(posting.task.as_ref().map(TaskId::as_str))
        .bind(card.map(PauseId::as_str))
        .bind(encode(&posting.letter)?)
        .bind(Timestamp::now().0)
        .execute(self.sql().await?)
        .await?;
        if inserted.rows_affected() == 1 {
            self.lane_lengthen(lane, inbound).await?;
        }
        Ok(())
    }

    pub(crate) async fn lane_lengthen(&mut self, lane: &str, inbound: i64) -> sqlx::Result<()> {
        self.has_posted = true;
        sqlx::query(
            "INSERT INTO lane (name, org, inbound, due_at, waiting) VALUES ($1, $2, $3, $4, 1)
             ON CONFLICT (name) DO UPDATE SET waiting = lane.waiting + 1",
        )
        .bind(lane)
        .bind(DEFAULT_ORG)
        .bind(inbound)
        .bind(Timestamp::now().0)
        .execute(self.sql().await?)
        .await
        .map(drop)
    }

    async fn lane_room(&mut self, lane: &str) -> sqlx::Result<Result<()>> {
        let full = sqlx::query("SELECT 1 FROM lane WHERE name = $1 AND waiting >= $2");
        Ok(match full.bind(lane).bind(LANE_LENGTH).fetch_optional(self.sql().await?).await? {
            None => Ok(()),
            Some(_) => Err(Code::QueueFull.because(format!(
                "{LANE_LENGTH} messages {lane} are waiting already. Try again when some have gone."
            ))),
        })
    }

    /// Posts to the chat in which a root was asked for, if it was in one and is still working.
    pub(crate) async fn post_for(&mut self, root: &TaskId, letter: Letter) -> sqlx::Result<()> {
        // A job's chat gets its cards and files, and of its words only what the scheduler passes on.
        let address = sqlx::query("SELECT address FROM task WHERE id = $1 AND state = 'working' AND (chat IS NOT NULL OR $2 = 1)")
            .bind(root.as_str())
            .bind(i64::from(!matches!(letter, Letter::Interim(_))))
            .try_map(|row: AnyRow| row.json::<Option<Address>>("address"));
        match address.fetch_optional(self.sql().await?).await?.flatten() {
            Some(to) => self.post(&Posting::new(to, letter).about(root)).await,
            None => Ok(()),
        }
    }

    /// With no channel, nobody would ever open it.
    pub(crate) async fn summon(&mut self, record: &PauseRecord) -> sqlx::Result<()> {
        let any_channel = sqlx::query("SELECT 1 FROM channel WHERE org = $1 LIMIT 1");
        if any_channel.bind(&record.org).fetch_optional(self.sql().await?).await?.is_some() {
            let letter = Letter::Summons(record.pause.id.clone());
            self.post(&Posting { to: None, letter, task: Some(record.root.clone()), key: None })
                .await?;
        }
        Ok(())
    }

    /// Has each card of a pause that has ended say so.
    pub(crate) async fn cards_close(&mut self, pause: &PauseId) -> sqlx::Result<()> {
        let read = |row: AnyRow| {
            let letter = Letter::Closed { pause: pause.clone(), card: row.id("id")? };
            Ok(Posting {
                to: row.json("address")?,
                letter,
                task: row.optional_id("task_id")?,
                key: None,
            })
        };
        let cards = sqlx::query(
            "SELECT id, address, task_id FROM parcel WHERE pause_id = $1 ORDER BY lane",
        );
        for update in cards.bind(pause.as_str()).try_map(read).fetch_all(self.sql().await?).await? {
            self.post(&update).await?;
        }
        Ok(())
    }
}
