//! The operations on tasks. Every protocol is a thin adapter over these.

use std::sync::Arc;

use dispatchd_a2a::Submission;
use dispatchd_domain::{
    AppName, Audit, Code, ContextId, EventSource, Performer, Principal, Request, Result, Task,
    TaskId, Trail,
};
use dispatchd_identity::Member;
use dispatchd_store::{Accepted, Found, Intake, Sighting};
use dispatchd_telemetry::{
    metrics::{self, Source},
    spans,
};

use crate::{Agents, Interest, Reach, Watch, attachments};

pub struct Receipt {
    /// For a duplicate, the first copy's task.
    pub found: Found,
    pub sighting: Sighting,
}

impl Agents {
    /// Stores an event as `member`'s request, unless `source` has sent its id before. Once this returns, the
    /// task will end exactly once.
    pub async fn submit(
        self: &Arc<Self>,
        member: &Member,
        request: Request,
        source: EventSource,
    ) -> Result<Receipt> {
        self.admit(member, request, Some(source)).await
    }

    /// Stores a message from its sender, and follows its task. That is an earlier one if the
    /// message is a duplicate, names a task or answers a question.
    pub async fn accept(
        self: &Arc<Self>,
        member: &Member,
        request: Request,
        interest: Interest,
    ) -> Result<Watch> {
        let (id, listener) = (request.task.clone(), self.bus.listen(&request.task, interest));
        let Receipt { found, .. } = self.admit(member, request, None).await?;
        match *found.task.id() == id {
            true => Ok(Watch::new(self.clone(), found, listener)),
            false => self.follow(&found.task, interest).await,
        }
    }

    /// The member, who joins now if they are new and may.
    pub async fn join(&self, principal: &Principal) -> Result<Member> {
        Member::join(&self.store, &self.revision().workspace.people, principal, principal)
            .await?
            .enabled()
    }

    /// Follows a task from where it stands now. Taking the task, and not its id, means that only
    /// our own ids go into subjects.
    pub async fn follow(self: &Arc<Self>, task: &Task, interest: Interest) -> Result<Watch> {
        let Request { principal, app, task: id, .. } = &*task.request;
        // It is read again after listening, so that an end in between is not missed.
        let listener = self.bus.listen(id, interest);
        let mut watch = Watch::new(self.clone(), self.find(principal, app, id).await?, listener);
        if interest == Interest::Everything {
            watch.catch_up();
        }
        Ok(watch)
    }

    pub async fn task(&self, principal: &Principal, app: &AppName, id: &TaskId) -> Result<Task> {
        self.find(principal, app, id).await.map(|found| found.task)
    }

    /// Cancels one of the caller's own tasks.
    pub async fn cancel(&self, principal: &Principal, app: &AppName, id: &TaskId) -> Result<Task> {
        let audit = Audit::new(Trail::direct(principal), "task.cancel", id.as_str());
        self.cancel_found(self.find(principal, app, id).await?, audit).await
    }

    /// Cancels a task and all that it has delegated.
    pub async fn cancel_found(&self, found: Found, mut audit: Audit) -> Result<Task> {
        let id = found.task.id().clone();
        audit.trail.task = Some(found.task.request.root.clone());
        let canceled = self.store.task_cancel(found, audit).await?;
        let (task, aftermath) = canceled.ok_or_else(|| {
            Code::TaskNotCancelable.because(format!("The task {id} has ended already."))
        })?;
        self.announce(aftermath);
        Ok(task)
    }

    /// The request that a message makes. One that names a task goes to that task's conversation.
    pub async fn request(
        &self,
        principal: &Principal,
        app: &AppName,
        sent: Submission,
    ) -> Result<Request> {
        let Submission { message, mut context, parts, action, continues, hops, .. } = sent;
        let most = self.revision().workspace.limits.app_hops;
        if hops > most {
            return Err(Code::LimitReached.because(format!(
                "This request has been passed on {hops} times, and the limit here is {most} (limits.appHops)."
            )));
        }
        if let Some(id) = &continues {
            let named = self.task(principal, app, id).await?.request;
            if context.as_ref().is_some_and(|given| *given != named.context) {
                return Err(Code::InvalidInput.because(format!(
                    "The task {id} is in the context {}, and not in the one given.",
                    named.context
                )));
            }
            if named.parent.is_some() || named.performer != Performer::App {
                return Err(Code::Unsupported.because(format!(
                    "The task {id} was not made by a message of yours, so it takes none."
                )));
            }
            context = Some(named.context.clone());
        }
        let context = context.unwrap_or_else(ContextId::generate);
        Ok(Request {
            continues,
            earlier_hops: hops,
            performer: action.map_or(Performer::App, Performer::Action),
            ..Request::new(app.clone(), principal.clone(), message, context, parts)
        })
    }

    /// With no `event`, the request is its sender's own message. If this node has room, it starts
    /// on it at once if its conversation is free.
    async fn admit(
        self: &Arc<Self>,
        member: &Member,
        mut request: Request,
        event: Option<EventSource>,
    ) -> Result<Receipt> {
        let workspace = &self.revision().workspace;
        if let Err(refusal) = member.authorize_app(workspace.app(request.app.as_str())?) {
            let attempt =
                Audit::new(Trail::direct(&member.principal), "app.ask", request.app.as_str());
            return Err(self.refuse(attempt, refusal).await);
        }

        attachments::sort_out(workspace, &mut request)?;
        // A command would hold the data folder while it waited, and so keep `resume` out.
        if let Some(paused) = self.hold_notice().filter(|_| self.reach == Reach::OwnTrees) {
            return Err(paused.code.because(format!("{paused}.")));
        }

        let room = self.try_room();
        let intake = Intake {
            max_queued: workspace.limits.queued_messages,
            dedup_for: workspace.limits.dedup_for,
            claim: room.is_some(),
            answers: event.is_none(),
            queue_is_full: room.is_none()
                && !self.join_queue(workspace.limits.queued_turns).await?,
        };
        let kind = if event.is_some() { Source::Event } else { Source::Message };
        let source = event.unwrap_or_else(|| match &request.chat {
            Some(chat) => EventSource::chat(&chat.channel),
            None => EventSource::a2a(&request.app, &request.principal.subject),
        });
        let span = spans::accept(&request);
        let request = Request { trace: span.in_scope(spans::current), ..request };
        let accepted = self.store.task_accept(Arc::new(request), source, intake).await;
        let Accepted { found, sighting, claim, aftermath } = accepted.inspect_err(|error| {
            spans::fail(&span, error.code);
            if intake.queue_is_full && error.code == Code::QueueFull {
                metrics::overload_refused();
            }
        })?;
        if sighting != Sighting::First {
            metrics::duplicate_seen(kind);
        }
        self.adopt(&found.conversation);
        if let Some((claim, room)) = claim.zip(room) {
            self.seat(claim, room, None);
        }
        self.announce(aftermath);
        Ok(Receipt { found, sighting })
    }

    /// Another person's task, like another app's, is not found.
    pub(crate) async fn find(
        &self,
        principal: &Principal,
        app: &AppName,
        id: &TaskId,
    ) -> Result<Found> {
        let is_theirs = |Found { task, .. }: &Found| {
            task.request.principal.subject == principal.subject && task.request.app == *app
        };
        self.store.task_get(&principal.org, id).await?.filter(is_theirs).ok_or_else(|| {
            Code::TaskNotFound.because(format!("You have no task {id} in the app {app}."))
        })
    }
}
