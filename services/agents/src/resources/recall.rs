//! Searching someone's own resources and past conversations.

use dispatchd_domain::{Outcome, Paging, Principal, Result, Task, TaskState, Timestamp, text_of};
use dispatchd_store::TaskSearch;
use serde_json::{Value, json};

use crate::{
    Agents,
    rank::{Hits, Query},
};

/// How far back a search goes: the newest tasks up to this many, or up to this much text.
const MAX_TASKS: usize = 5000;
const MAX_BYTES: usize = 32 << 20;

const MAX_FOUND: usize = 10;
const EXCERPT_BYTES: usize = 500;

type Found = Vec<(Hits, Value)>;

impl Agents {
    /// The best matches, each with where it is from.
    pub(crate) async fn search(&self, principal: &Principal, words: &str) -> Result<Vec<Value>> {
        let query = Query::new(words);
        let mut found = self.search_resources(principal, &query).await?;
        found.extend(self.search_tasks(principal, &query).await?);
        Ok(query.rank(found).take(MAX_FOUND).collect())
    }

    /// Line by line, since memory has a fact on each.
    async fn search_resources(
        &self,
        Principal { org, subject, .. }: &Principal,
        query: &Query,
    ) -> Result<Found> {
        let (mut found, mut paging, mut bytes) =
            (Found::new(), Paging { size: 20, after: None }, 0);
        loop {
            let page = self.store.resource_texts(org, subject, &paging).await?;
            for (record, text) in
                page.items.iter().filter_map(|(record, text)| Some((record, text.as_ref()?)))
            {
                let lines = text.lines().filter_map(|line| Some((query.hits("", line)?, line)));
                for line in query.rank(lines.collect()).take(MAX_FOUND) {
                    let entry = json!({ "path": record.path.as_str(), "text": query.excerpt(line, EXCERPT_BYTES) });
                    found.extend(query.hits("", line).map(|hits| (hits, entry)));
                }
                bytes += text.len();
            }
            paging.after = page.next;
            if paging.after.is_none() || bytes > MAX_BYTES {
                return Ok(found);
            }
        }
    }

    async fn search_tasks(
        &self,
        Principal { org, subject, .. }: &Principal,
        query: &Query,
    ) -> Result<Found> {
        let theirs = TaskSearch {
            subject: Some(subject.clone()),
            state: Some(TaskState::Completed),
            ..TaskSearch::default()
        };
        let (mut found, mut paging, mut tasks, mut bytes) =
            (Found::new(), Paging { size: 500, after: None }, 0, 0);
        loop {
            let page = self.store.task_search(org, &theirs, &paging).await?;
            for Task { request, outcome, created_at, .. } in &page.items {
                let Some(Outcome::Completed(answer)) = outcome else { continue };
                let asked = text_of(&request.parts);
                (tasks, bytes) = (tasks + 1, bytes + asked.len() + answer.len());
                let Some(hits) = query.hits("", &format!("{asked}\n{answer}")) else { continue };
                let (asked, answer) =
                    (query.excerpt(&asked, EXCERPT_BYTES), query.excerpt(answer, EXCERPT_BYTES));
                found.push((hits, json!({ "date": date(*created_at), "app": request.app, "asked": asked, "answered": answer })));
            }
            paging.after = page.next;
            if paging.after.is_none() || tasks >= MAX_TASKS || bytes > MAX_BYTES {
                return Ok(found);
            }
        }
    }
}

fn date(at: Timestamp) -> Option<String> {
    Some(jiff::Timestamp::from_millisecond(at.0).ok()?.strftime("%Y-%m-%d").to_string())
}
