//! The operations on tasks. Every protocol is a thin adapter over these.

use std::sync::Arc;

use dispatchd_domain::{AppName, Code, Principal, Request, Result, Task, TaskId};
use dispatchd_identity::authorize_app;
use dispatchd_store::{Accepted, Found};

use crate::{Agents, Interest, Page, Reach, TaskFilter, Watch, registry::Room};

impl Agents {
    /// Stores a request and follows its task. Once this returns, the task will end exactly once.
    /// A repeated message gives the first one's task.
    pub async fn accept(self: &Arc<Self>, request: Request, interest: Interest) -> Result<Watch> {
        let (id, listener) = (request.task.clone(), self.bus.listen(&request.task, interest));
        let found = self.admit(request, self.registry.try_room()).await?;
        if *found.task.id() == id {
            return Ok(Watch::new(self.clone(), found, listener));
        }
        let first = &found.task.request;
        self.watch(&first.principal, &first.app, &first.task, interest).await
    }

    /// Follows a task from where it stands now.
    pub async fn watch(
        self: &Arc<Self>,
        principal: &Principal,
        app: &AppName,
        id: &TaskId,
        interest: Interest,
    ) -> Result<Watch> {
        // An id goes into a subject only once it is known to be one of ours. It is read again
        // after listening, so that an end in between is not missed.
        self.find(principal, app, id).await?;
        let listener = self.bus.listen(id, interest);
        let watch = Watch::new(self.clone(), self.find(principal, app, id).await?, listener);
        if interest == Interest::Everything {
            watch.ask_for_replay();
        }
        Ok(watch)
    }

    pub async fn task(&self, principal: &Principal, app: &AppName, id: &TaskId) -> Result<Task> {
        self.find(principal, app, id).await.map(|found| found.task)
    }

    pub async fn tasks(
        &self,
        principal: &Principal,
        app: &AppName,
        filter: &TaskFilter,
    ) -> Result<Page> {
        self.store.task_list(principal, app, filter).await
    }

    /// Cancels a task and all that it has delegated.
    pub async fn cancel(&self, principal: &Principal, app: &AppName, id: &TaskId) -> Result<Task> {
        let canceled = self.store.task_cancel(self.find(principal, app, id).await?).await?;
        let (task, aftermath) = canceled.ok_or_else(|| {
            Code::TaskNotCancelable.because(format!("The task {id} has ended already."))
        })?;
        self.announce(aftermath);
        Ok(task)
    }

    /// No task waits for input, so a message that names one has nothing to go on with.
    pub async fn refuse_continuation(
        &self,
        principal: &Principal,
        app: &AppName,
        task: Option<&TaskId>,
    ) -> Result<()> {
        let Some(id) = task else { return Ok(()) };
        let task = self.task(principal, app, id).await?;
        Err(Code::Unsupported.because(format!(
            "The task {id} is {} and takes no more messages. Send this one with its contextId and no taskId.",
            task.state().as_str()
        )))
    }

    /// With `room`, this node starts on the request at once if its conversation is free.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        request: Request,
        room: Option<Room>,
    ) -> Result<Found> {
        let revision = self.revision();
        let workspace = &revision.workspace;
        authorize_app(&workspace.people, &request.principal, workspace.app(request.app.as_str())?)?;

        let accepting = self.store.task_accept(
            Arc::new(request),
            workspace.limits.queued_messages,
            room.is_some(),
        );
        let Accepted { found, claim, wake } = accepting.await?;
        if let Reach::OwnTree(root) = &self.reach {
            root.get_or_init(|| found.conversation.clone());
        }
        if let Some((claim, room)) = claim.zip(room) {
            self.seat(claim, room);
        }
        if let Some(wake) = wake {
            self.wake(wake);
        }
        Ok(found)
    }

    pub(crate) async fn find(
        &self,
        principal: &Principal,
        app: &AppName,
        id: &TaskId,
    ) -> Result<Found> {
        let found = self.store.task_get(principal, app, id).await?;
        found.ok_or_else(|| {
            Code::TaskNotFound.because(format!("You have no task {id} in the app {app}."))
        })
    }
}
