//! Each operation of A2A, written once for every binding and dialect.

mod direct;
mod stream;

use std::sync::Arc;

use dispatchd_a2a::{
    Card, History, Listing, Operation, PageToken, Submission, task_to_wire, webhook_to_wire, wire,
};
use dispatchd_domain::{Code, Result, Task, abridge};
use dispatchd_identity::Member;
use dispatchd_workspace::App;
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use serde_json::{Value, json};

use self::stream::Until;
use crate::{Agents, Cursor, Interest, TaskFilter, TaskPage, Watch, card};

/// What to respond with, in the JSON of 1.0. All that the request changes has been committed.
pub enum Served {
    Result(BoxFuture<'static, Result<Value>>),
    Stream(BoxStream<'static, Result<Value>>),
    /// Only the binding knows its addresses.
    Card(Card),
}

impl From<Value> for Served {
    fn from(result: Value) -> Self {
        Self::Result(std::future::ready(Ok(result)).boxed())
    }
}

impl Agents {
    /// With no `member`, the caller has shown no credential.
    pub async fn serve(
        self: &Arc<Self>,
        member: Option<&Member>,
        app: &Arc<App>,
        operation: Operation,
    ) -> Result<Served> {
        let Some(member) = member else { return self.serve_stranger(app, operation).await };
        let principal = &member.principal;
        let own = async |id| self.task(principal, &app.name, id).await;
        Ok(match operation {
            Operation::Send { submission, wait, history } => {
                let (agents, mut watch) =
                    (self.clone(), self.take(member, app, submission, Interest::Outcome).await?);
                Served::Result(Box::pin(async move {
                    if wait {
                        watch.finish().await?;
                    }
                    Ok(json!({ "task": agents.show(watch.task(), history).await? }))
                }))
            }
            Operation::Stream { submission, history } => {
                let watch = self.take(member, app, submission, Interest::Everything).await?;
                self.stream(watch, history, Until::Paused).await?
            }
            Operation::Subscribe(ref id) => {
                let watch = self.follow(&own(id).await?, Interest::Everything).await?;
                if watch.task().outcome.is_some() {
                    return Err(Code::Unsupported
                        .because(format!("The task {id} has ended. Read it with GetTask.")));
                }
                self.stream(watch, History::ALL, Until::Ended).await?
            }
            Operation::Get { ref task, history } => {
                json!(self.show(&own(task).await?, history).await?).into()
            }
            Operation::Cancel(id) => json!(
                self.show(&self.cancel(principal, &app.name, &id).await?, History::ALL).await?
            )
            .into(),
            Operation::List(listing) => self.list(member, app, listing).await?.into(),
            Operation::SetWebhook(ref task, ref webhook) => {
                own(task).await?;
                self.check_webhook(webhook).await?;
                self.store.webhook_set(task, webhook).await?;
                webhook_to_wire(task, webhook).into()
            }
            Operation::GetWebhook(ref task, ref id) => {
                let webhooks = self.store.webhook_list(own(task).await?.id()).await?;
                let webhook =
                    webhooks.iter().find(|set| id.as_ref().is_none_or(|id| set.id == *id));
                let missing = || {
                    let id = abridge(id.as_deref().unwrap_or_default(), 80);
                    Code::TaskNotFound.because(format!("The task {task} has no webhook {id:?}."))
                };
                webhook_to_wire(task, webhook.ok_or_else(missing)?).into()
            }
            Operation::ListWebhooks { ref task, ref after, page_size } => {
                let mut page = self.store.webhook_list(own(task).await?.id()).await?;
                page.retain(|set| Some(&set.id) > after.as_ref());
                let has_more = page.len() > page_size;
                page.truncate(page_size);
                let next = page.last().filter(|_| has_more).map_or("", |last| &last.id);
                let configs = Value::from_iter(page.iter().map(|set| webhook_to_wire(task, set)));
                json!({ "configs": configs, "nextPageToken": next }).into()
            }
            Operation::DeleteWebhook(ref task, ref id) => {
                self.store.webhook_delete(own(task).await?.id(), id).await?;
                json!({}).into()
            }
            Operation::Card => Served::Card(card(&self.revision().workspace, app, Some(member))),
            Operation::Invoke(invocation) => self.invoke(member, app, invocation).await?.into(),
        })
    }

    pub(crate) async fn show(&self, task: &Task, history: History) -> Result<wire::Task> {
        task_to_wire(task, history, &self.files(task).await?)
    }

    /// A webhook is set by a write of its own. If that is lost, so is the response, and the message comes again.
    async fn take(
        self: &Arc<Self>,
        member: &Member,
        app: &Arc<App>,
        mut submission: Submission,
        interest: Interest,
    ) -> Result<Watch> {
        self.check_direct(member, app, &submission).await?;
        let webhook = submission.webhook.take();
        if let Some(webhook) = &webhook {
            self.check_webhook(webhook).await?;
        }
        let request = self.request(&member.principal, &app.name, submission).await?;
        let watch = self.accept(member, request, interest).await?;
        if let Some(webhook) = &webhook {
            self.store.webhook_set(watch.task().id(), webhook).await?;
        }
        Ok(watch)
    }

    async fn list(&self, member: &Member, app: &App, listing: Listing) -> Result<Value> {
        let Listing { context, state, updated_since, after, page_size, history, artifacts } =
            listing;
        let after = after.map(|PageToken(updated_at, task)| Cursor { updated_at, task });
        let filter =
            TaskFilter { context, state: state.flatten(), updated_since, after, page_size };
        let page = match state {
            Some(None) => TaskPage { tasks: Vec::new(), next: None, total: 0 },
            Some(Some(_)) | None => {
                self.store.task_list(&member.principal, &app.name, &filter).await?
            }
        };
        let mut tasks = Vec::with_capacity(page.tasks.len());
        for task in &page.tasks {
            tasks.push(match artifacts {
                true => self.show(task, history).await?,
                false => wire::Task { artifacts: None, ..task_to_wire(task, history, &[])? },
            });
        }
        let next = page
            .next
            .map(|last| PageToken(last.updated_at, last.task).encode())
            .unwrap_or_default();
        Ok(
            json!({ "tasks": tasks, "nextPageToken": next, "pageSize": page_size, "totalSize": page.total }),
        )
    }
}
