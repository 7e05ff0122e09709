//! A task as it stands, and then its updates. Nothing is made before the reader asks for it.

use std::sync::Arc;

use dispatchd_a2a::{History, Narrator, file_chunks, wire::StreamResponse};
use dispatchd_domain::{Error, File, Result, Task};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::Served;
use crate::{Agents, Watch};

/// Where a stream stops, if its task has not ended before.
#[derive(Clone, Copy)]
pub(super) enum Until {
    /// It is the sender's turn.
    Paused,
    Ended,
}

struct Teller {
    agents: Arc<Agents>,
    watch: Watch,
    narrator: Narrator,
    until: Until,
}

impl Agents {
    pub(super) async fn stream(
        self: &Arc<Self>,
        watch: Watch,
        history: History,
        until: Until,
    ) -> Result<Served> {
        let first = StreamResponse::Task(self.show(watch.task(), history).await?);
        let teller = Teller { agents: self.clone(), watch, narrator: Narrator::default(), until };
        let updates = stream::try_unfold(teller, |mut teller| async move {
            let items = teller.next().await?;
            Ok::<_, Error>(items.map(|items| (stream::iter(items).map(Ok), teller)))
        });
        let items = stream::iter([Ok(first)]).chain(updates.try_flatten());
        Ok(Served::Stream(items.map_ok(|item| json!(item)).boxed()))
    }

    /// They are given with the answer, and so only once the task has ended.
    pub async fn files(&self, task: &Task) -> Result<Vec<File>> {
        match task.has_files && task.outcome.is_some() {
            true => self.store.artifact_list(task.id()).await,
            false => Ok(Vec::new()),
        }
    }
}

impl Teller {
    async fn next(&mut self) -> Result<Option<Vec<StreamResponse>>> {
        let event = match self.until {
            Until::Paused => self.watch.next_until_paused().await,
            Until::Ended => self.watch.next().await,
        };
        let Some(event) = event else { return Ok(None) };
        let task = self.watch.task();
        let mut items = self.narrator.tell(task, &event);
        let last_status = items.pop();
        for (place, file) in self.agents.files(task).await?.iter().enumerate() {
            items.extend(file_chunks(task, place, file)?);
        }
        items.extend(last_status);
        Ok(Some(items))
    }
}
