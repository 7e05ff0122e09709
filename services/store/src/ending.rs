//! Ending tasks, each once.

use std::collections::HashMap;

use dispatchd_domain::{Address, Letter, Outcome, Task, TaskId, Timestamp, Usage};
use sqlx::{Row, any::AnyRow};

use crate::{
    Ending, Posting,
    bulk::{BYTES_AT_ONCE, Bulk, Json, Rows},
    json::Columns,
    tx::Tx,
};

macro_rules! spent {
    ($more_given:literal, $rest:literal) => {
        Bulk::new(concat!(
                "task_id, whole, input BIGINT, output BIGINT, cache_read BIGINT, cache_write BIGINT, cost DOUBLE PRECISION",
                $more_given
            ), concat!(
                "UPDATE task SET usage = whole, input_tokens = input, output_tokens = output,
                 cache_read_tokens = cache_read, cache_write_tokens = cache_write, usd = cost",
                $rest
            ))
    };
}

static END: Bulk = spent!(
    ", last_state, result, at BIGINT",
    ", state = last_state, outcome = result, updated_at = at FROM given WHERE id = task_id AND state = 'working'
     RETURNING id, CASE WHEN chat IS NOT NULL THEN address END AS address, app, created_at, file_bytes, has_webhooks, recall,
               CASE WHEN parent_id IS NOT NULL THEN request END AS delegated"
);
static BILL: Bulk = spent!("", " FROM given WHERE id = task_id");

#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub(crate) task: &'a TaskId,
    pub(crate) outcome: &'a Outcome,
    pub(crate) usage: Usage,
    /// The part of `usage` that went on the task's own model calls.
    pub(crate) own_usage: Usage,
}

pub(crate) struct Ended {
    pub(crate) ending: Ending,
    /// To which the answer is still owed.
    pub(crate) chat: Option<Address>,
    /// The task, if it was delegated.
    pub(crate) child: Option<Task>,
}

impl Tx<'_> {
    /// Gives `None` for a task that a cancel has ended already, of which it only records what it spent.
    pub(crate) async fn tasks_end(&mut self, ends: &[End<'_>]) -> sqlx::Result<Vec<Option<Ended>>> {
        let (at, mut rows, mut ended) = (Timestamp::now(), Rows::default(), HashMap::new());
        for (place, end) in ends.iter().enumerate() {
            let (task, whole, input, output, cache_read, cache_write, usd) = end.spent();
            let (state, outcome) = (end.outcome.state().as_str(), Json(end.outcome));
            rows.push(&(
                task,
                whole,
                input,
                output,
                cache_read,
                cache_write,
                usd,
                state,
                outcome,
                at.0,
            ))?;
            if place + 1 == ends.len() || rows.bytes() > BYTES_AT_ONCE {
                let keyed = |row: AnyRow| Ok((row.id::<TaskId>("id")?, row));
                ended.extend(self.bulk(&END, std::mem::take(&mut rows), keyed).await?);
            }
        }

        let mut endings = Vec::with_capacity(ends.len());
        for end in ends {
            endings.push(match ended.remove(end.task) {
                Some(row) => Some(self.wind_up(end, at, &row).await?),
                None if end.usage == Usage::default() => None,
                None => self.defer(&BILL, end.spent()).await.map(|()| None)?,
            });
        }
        Ok(endings)
    }

    pub(crate) async fn task_end(&mut self, end: End<'_>) -> sqlx::Result<Option<Ended>> {
        Ok(self.tasks_end(&[end]).await?.pop().flatten())
    }

    /// Tells the task's webhooks, and the remote agent that may still be working on it.
    async fn wind_up(&mut self, end: &End<'_>, at: Timestamp, row: &AnyRow) -> sqlx::Result<Ended> {
        let End { task, outcome, usage, .. } = *end;
        if row.flag("has_webhooks")? {
            self.webhooks_tell(task, true).await?;
        }
        let recall: Option<Letter> = row.json("recall")?;
        if let Some(recall) = recall.filter(|_| !matches!(outcome, Outcome::Completed(_))) {
            self.recall(task, recall).await?;
        }
        let ending = Ending {
            task: task.clone(),
            app: row.id("app")?,
            outcome: outcome.clone(),
            usage,
            has_files: row.flag("file_bytes")?,
            accepted_at: Timestamp(row.try_get("created_at")?),
            at,
        };
        let child = row.json::<Option<_>>("delegated")?.map(|request| Task {
            request,
            outcome: Some(outcome.clone()),
            pauses: Vec::new(),
            usage,
            has_files: ending.has_files,
            created_at: ending.accepted_at,
            updated_at: at,
        });
        Ok(Ended { ending, chat: row.json("address")?, child })
    }
}

impl End<'_> {
    fn spent(&self) -> (&TaskId, Json<Usage>, u32, u32, u32, u32, f64) {
        let Usage { input, output, cache_read, cache_write, usd } = self.own_usage;
        // A provider can report any number, and sums of these must not overflow.
        let tokens = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        (
            self.task,
            Json(self.usage),
            tokens(input),
            tokens(output),
            tokens(cache_read),
            tokens(cache_write),
            usd,
        )
    }
}

impl Ending {
    pub(crate) fn posting(&self, chat: Address) -> Posting {
        Posting::new(chat, Letter::Answer(self.outcome.clone())).about(&self.task)
    }
}
