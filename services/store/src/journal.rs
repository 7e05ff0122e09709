//! Reading a conversation back.
//!
//! A journal only grows, so the part that a node has read before is kept, and only the rest is read.

use std::sync::Arc;

use dispatchd_domain::{ConversationId, Entry, Result};
use quick_cache::{Weighter, sync::Cache};
use sqlx::{Row, any::AnyRow};

use crate::{Claim, Numbered, Store, engine::read, json::Columns};

/// As stored. In memory they take about twice as much.
const KEPT_BYTES: u64 = 16 << 20;
/// A shorter journal costs no more to read than its last few entries do.
const LEAST_KEPT_BYTES: u64 = 8 << 10;

#[derive(Debug)]
pub struct Loaded {
    /// From the last compaction on.
    pub journal: Arc<Vec<Entry>>,
    pub inbox: Vec<Numbered>,
}

pub(crate) struct Journals(Cache<ConversationId, Known, ByBytes>);

#[derive(Clone, Default)]
struct Known {
    entries: Arc<Vec<Entry>>,
    bytes: u64,
    /// The position of the last entry, and when it was stored. A database that has been taken back
    /// in time has another entry there, or none.
    last: Option<(i64, i64)>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<ConversationId, Known> for ByBytes {
    fn weight(&self, _: &ConversationId, known: &Known) -> u64 {
        known.bytes
    }
}

impl Default for Journals {
    fn default() -> Self {
        Self(Cache::with_weighter(64, KEPT_BYTES, ByBytes))
    }
}

struct Stored {
    mark: (i64, i64),
    is_base: bool,
    bytes: u64,
    entry: Entry,
}

impl Store {
    /// Gives `None` if the claim is stale.
    pub async fn conversation_load(&self, claim: &Claim) -> Result<Option<Loaded>> {
        let (journal, inbox) = futures::try_join!(
            self.journal_recall(claim.conversation()),
            self.inbox_read(claim, 0)
        )?;
        Ok(inbox.map(|inbox| Loaded { journal, inbox }))
    }

    async fn journal_recall(&self, id: &ConversationId) -> Result<Arc<Vec<Entry>>> {
        let mut known = self.journals.0.remove(id).map(|(_, known)| known).unwrap_or_default();
        let mut rows =
            self.journal_from(id, known.last.map_or(0, |(position, _)| position)).await?;
        match rows.first() {
            Some(first) if first.is_base => known = Known::default(),
            Some(first) if Some(first.mark) == known.last => drop(rows.remove(0)),
            _ if known.last.is_none() => {}
            _ => (known, rows) = (Known::default(), self.journal_from(id, 0).await?),
        }
        for Stored { mark, bytes, entry, .. } in rows {
            Arc::make_mut(&mut known.entries).push(entry);
            (known.bytes, known.last) = (known.bytes + bytes, Some(mark));
        }
        if known.bytes >= LEAST_KEPT_BYTES {
            self.journals.0.insert(id.clone(), known.clone());
        }
        Ok(known.entries)
    }

    /// From this position or from the last compaction, whichever is later.
    async fn journal_from(&self, id: &ConversationId, position: i64) -> Result<Vec<Stored>> {
        let stored = |row: AnyRow| {
            let (position, text): (i64, &str) = (row.try_get("position")?, row.try_get("entry")?);
            Ok(Stored {
                mark: (position, row.try_get("created_at")?),
                is_base: position == row.try_get::<i64, _>("base")?,
                bytes: text.len() as u64,
                entry: row.json("entry")?,
            })
        };
        let rows = sqlx::query(
            "SELECT journal.position, base, created_at, entry FROM conversation CROSS JOIN journal
             WHERE id = $1 AND conversation_id = id AND journal.position >= CASE WHEN base > $2 THEN base ELSE $2 END
             ORDER BY journal.position",
        );
        read(rows.bind(id.as_str()).bind(position).try_map(stored).fetch_all(&self.readers)).await
    }
}
