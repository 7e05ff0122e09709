//! Conversations for people to read: their own, those that are shared with them, and for an admin all.

use dispatchd_workspace::Site;
use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use dispatchd_agents::{Interest, Watch};
use dispatchd_domain::{
    Code, ConversationId, File, GROUP_PREFIX, Inlet, Outcome, Page, Paging, Part, Result, Task,
    TaskId, abridge,
};
use dispatchd_store::{ConversationRecord, Found, Readership};

use crate::{Session, Tree, session::Need};

/// How far one page of a search goes back: this many messages, or this many reads of at most 4 MiB.
const BATCH: u16 = 500;
const BATCHES: usize = 10;
const EXCERPT_BYTES: usize = 160;
const MOST_SHARES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Own,
    Shared,
    Everyone,
}

pub struct ThreadFilter<'a> {
    pub audience: Audience,
    /// Each of these words must be in a message or in its answer.
    pub words: &'a str,
    pub app: Option<&'a str>,
    pub inlet: Option<Inlet<'a>>,
}

pub struct ThreadLine {
    pub id: ConversationId,
    pub title: String,
    /// The last, or the last that matches.
    pub task: Task,
    pub excerpt: String,
}

/// One that the caller may read.
#[derive(Clone)]
pub struct Thread {
    record: ConversationRecord,
    pub is_own: bool,
    pub shared_with: BTreeSet<String>,
}

/// A message, and what came of it.
pub struct Turn {
    pub tree: Tree,
    pub files: Vec<File>,
}

impl std::ops::Deref for Thread {
    type Target = ConversationRecord;

    fn deref(&self) -> &ConversationRecord {
        &self.record
    }
}

impl Session {
    /// The most recent first. A page of a search may be short or empty, and still have a next.
    pub async fn thread_list(
        &self,
        filter: &ThreadFilter<'_>,
        paging: &Paging,
    ) -> Result<Page<ThreadLine>> {
        let parties = self.parties();
        let whose = match filter.audience {
            Audience::Own => Readership::Of(&self.principal().subject),
            Audience::Shared => self
                .permit(self.own(), "thread.list", "")
                .await
                .map(|_| Readership::SharedWith(&parties))?,
            Audience::Everyone => {
                self.store()
                    .audit_append(vec![self.permit(Need::Admin, "thread.list", "").await?])
                    .await?;
                Readership::Everyones
            }
        };
        let words = Vec::from_iter(filter.words.split_whitespace().map(str::to_lowercase));
        let page = match words.is_empty() && filter.app.is_none() && filter.inlet.is_none() {
            true => self.store().conversation_roots(self.org(), &whose, true, paging).await?,
            false => self.search(&whose, |task| matches(task, filter, &words), paging).await?,
        };
        let mut titles = self
            .store()
            .conversation_titles(&Vec::from_iter(
                page.items.iter().map(|found| &found.conversation),
            ))
            .await?;
        Ok(page.map(|Found { task, conversation }| ThreadLine {
            title: titles.remove(&conversation).unwrap_or_default(),
            id: conversation,
            excerpt: excerpt(&task, &words),
            task,
        }))
    }

    async fn search(
        &self,
        whose: &Readership<'_>,
        is_wanted: impl Fn(&Task) -> bool,
        paging: &Paging,
    ) -> Result<Page<Found>> {
        let (mut items, mut seen, mut batch) =
            (Vec::new(), HashSet::new(), Paging { size: BATCH, ..paging.clone() });
        for _ in 0..BATCHES {
            let page = self.store().conversation_roots(self.org(), whose, false, &batch).await?;
            for found in page
                .items
                .into_iter()
                .filter(|found| is_wanted(&found.task) && seen.insert(found.conversation.clone()))
            {
                items.push((found.task.id().to_string(), found));
                if items.len() > paging.size.into() {
                    return Ok(Page::cut(items, paging.size.into()));
                }
            }
            batch.after = page.next;
            if batch.after.is_none() {
                break;
            }
        }
        Ok(Page { items: items.into_iter().map(|(_, found)| found).collect(), next: batch.after })
    }

    /// An admin who opens one that is not theirs to read otherwise leaves a record.
    pub async fn thread_get(&self, id: &str) -> Result<Thread> {
        let missing =
            || Code::NotFound.because("There is no such thread, or it is not shared with you.");
        let record =
            self.store().conversation_get(self.org(), &id.parse()?).await?.ok_or_else(missing)?;
        let (is_own, shared_with) = (
            record.subject == self.principal().subject,
            self.store().conversation_shares(&record.root).await?,
        );
        let is_begun_at = |site: &Arc<Site>| {
            is_own
                && record.context.as_str().starts_with(&site.context_prefix())
                && site.apps.contains(record.app.as_str())
        };
        if !self.caller.site.as_ref().is_none_or(is_begun_at) {
            return Err(missing());
        }
        let is_shared = self.may(self.own()) && !shared_with.is_disjoint(&self.parties());
        if !is_own && !is_shared {
            let audit =
                self.is_admin().then(|| self.record("thread.read", id).with("of", &record.subject));
            self.store().audit_append(vec![audit.ok_or_else(missing)?]).await?;
        }
        Ok(Thread { record, is_own, shared_with })
    }

    /// `None` unless it is the caller's.
    pub async fn thread_own(&self, id: &str) -> Result<Option<Thread>> {
        match self.store().conversation_get(self.org(), &id.parse()?).await? {
            Some(record) if record.subject == self.principal().subject => {
                self.thread_get(id).await.map(Some)
            }
            Some(_) | None => Ok(None),
        }
    }

    /// The newest first, and none older than `first`. What each has delegated is only named.
    pub async fn thread_turns(
        &self,
        thread: &Thread,
        first: Option<&TaskId>,
        paging: &Paging,
    ) -> Result<Page<Turn>> {
        let Page { items, next } =
            self.store().conversation_tasks(&thread.id, first, paging).await?;
        let mut turns = Vec::new();
        for tree in Tree::read_tops(self.store(), self.org(), items).await? {
            turns.push(Turn { files: self.files(&tree.task).await?, tree });
        }
        Ok(Page { items: turns, next })
    }

    pub async fn thread_watch(&self, turn: &Turn) -> Result<Watch> {
        self.parts().agents.follow(&turn.tree.task, Interest::Everything).await
    }

    /// A task of a thread that the caller may read, and that thread.
    pub async fn thread_task(&self, id: &str) -> Result<(Thread, Task)> {
        let missing = || {
            Code::TaskNotFound
                .because("There is no such task, or its thread is not shared with you.")
        };
        let found = self.store().task_get(self.org(), &id.parse()?).await?.ok_or_else(missing)?;
        let thread = self.thread_get(found.conversation.as_str()).await;
        Ok((
            thread.map_err(|error| if error.code == Code::NotFound { missing() } else { error })?,
            found.task,
        ))
    }

    /// The whole tree that such a task is in.
    pub async fn thread_tree(&self, id: &str) -> Result<(Thread, Turn)> {
        let (mut thread, mut task) = self.thread_task(id).await?;
        if task.request.parent.is_some() {
            (thread, task) = self.thread_task(task.request.root.as_str()).await?;
        }
        let tree =
            Tree::read(self.store(), self.org(), Found { task, conversation: thread.id.clone() })
                .await?;
        Ok((thread, Turn { files: self.files(&tree.task).await?, tree }))
    }

    pub async fn thread_files(&self, task: &str) -> Result<Vec<File>> {
        self.files(&self.thread_task(task).await?.1).await
    }

    pub async fn thread_share(&self, thread: &Thread, party: &str, shares: bool) -> Result<()> {
        let operation = if shares { "thread.share" } else { "thread.unshare" };
        let audit = self.permit(self.own(), operation, thread.root.as_str()).await?;
        if !thread.is_own {
            let refusal =
                Code::Forbidden.because(format!("Only {} can share this thread.", thread.subject));
            return Err(self.parts().agents.refuse(audit, refusal).await);
        }
        if shares && thread.shared_with.len() >= MOST_SHARES {
            return Err(Code::LimitReached
                .because(format!("A thread may be shared with {MOST_SHARES} people and groups.")));
        }
        let party = if shares { self.party(party).await? } else { party.to_owned() };
        self.store()
            .conversation_share(&thread.root, &party, shares, audit.with("with", &party))
            .await
    }

    async fn files(&self, task: &Task) -> Result<Vec<File>> {
        if task.has_files { self.store().artifact_list(task.id()).await } else { Ok(Vec::new()) }
    }

    fn parties(&self) -> BTreeSet<String> {
        let groups = self.caller.member.groups.iter().map(|group| format!("{GROUP_PREFIX}{group}"));
        groups.chain([self.principal().subject.clone()]).collect()
    }
}

/// Its answer, and then what was asked.
fn texts(task: &Task) -> impl Iterator<Item = &str> {
    let answer = match &task.outcome {
        Some(Outcome::Completed(answer)) => Some(answer.as_str()),
        Some(Outcome::Failed(error)) => Some(error.message.as_str()),
        Some(Outcome::Canceled) | None => None,
    };
    answer.into_iter().chain(task.request.parts.iter().filter_map(Part::words))
}

fn matches(task: &Task, filter: &ThreadFilter<'_>, words: &[String]) -> bool {
    let has_words = || {
        let texts = Vec::from_iter(texts(task).map(str::to_lowercase));
        words.iter().all(|word| texts.iter().any(|text| text.contains(word)))
    };
    filter.app.is_none_or(|app| app == task.request.app.as_str())
        && filter.inlet.is_none_or(|inlet| inlet == task.request.inlet())
        && (words.is_empty() || has_words())
}

/// The line that has the first of the words, or with none the first line.
fn excerpt(task: &Task, words: &[String]) -> String {
    let mut lines = texts(task).flat_map(str::lines).filter(|line| !line.trim().is_empty());
    let line =
        lines.find(|line| words.first().is_none_or(|word| line.to_lowercase().contains(word)));
    abridge(line.unwrap_or_default(), EXCERPT_BYTES)
}
