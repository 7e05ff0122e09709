//! Tasks across apps. An admin reaches the organization's, and anyone else their own.

use dispatchd_agents::{Extension, Interest, Spending, Watch};
use dispatchd_domain::{Code, Page, Paging, Result, Task, TaskId};
use dispatchd_store::{Found, Grouping, TaskSearch, UsageTotal};

use crate::{Session, Tree, session::Need};

impl Session {
    pub async fn task_list(&self, search: TaskSearch, paging: &Paging) -> Result<Page<Task>> {
        let subject = self.whose(search.subject.as_deref(), "task.list").await?;
        let search = TaskSearch { subject, ..search };
        let page = self.store().task_search(self.org(), &search, paging).await?;
        // A list shows how each prompt and answer begins.
        if page.items.iter().any(|task| task.request.principal.subject != self.principal().subject)
        {
            let whose = search.subject.as_deref().unwrap_or_default();
            self.store().audit_append(vec![self.record("task.list", whose)]).await?;
        }
        Ok(page)
    }

    /// The whole tree that the task is in.
    pub async fn task_tree(&self, id: &str) -> Result<Tree> {
        let root = self.task(id).await?.task.request.root.clone();
        let root = self.read(root.as_str()).await?;
        Tree::read(self.store(), self.org(), root).await
    }

    pub async fn task_watch(&self, id: &str) -> Result<Watch> {
        self.parts().agents.follow(&self.read(id).await?.task, Interest::Everything).await
    }

    pub async fn task_cancel(&self, id: &str) -> Result<Task> {
        let found = self.task(id).await?;
        let audit = self.record("task.cancel", found.task.id().as_str());
        self.parts().agents.cancel_found(found, audit).await
    }

    /// Budgets are the operator's, so another organization's admin cannot raise one.
    pub async fn task_extend(&self, id: &str, extension: Extension) -> Result<Task> {
        let task = self.task(id).await?.task;
        let audit = self.permit(Need::Operator, "task.extend", task.id().as_str()).await?;
        self.parts().agents.extend(&task, extension, audit).await
    }

    pub async fn usage_list(
        &self,
        search: TaskSearch,
        grouping: Grouping,
        paging: &Paging,
    ) -> Result<Page<UsageTotal>> {
        let subject = self.whose(search.subject.as_deref(), "usage.list").await?;
        let search = TaskSearch { subject, ..search };
        let totals = self.store().usage_totals(self.org(), &search, grouping).await?;
        Ok(paging.of(totals.into_iter().map(|total| (total.key.clone(), total))))
    }

    pub async fn budget_list(&self) -> Result<Vec<Spending>> {
        self.permit(Need::Admin, "usage.list", "").await?;
        self.parts().agents.spending(self.org()).await
    }

    /// An admin who opens someone else's task leaves a record.
    pub(crate) async fn read(&self, id: &str) -> Result<Found> {
        let found = self.task(id).await?;
        let request = &found.task.request;
        if request.principal.subject != self.principal().subject {
            let mut audit = self
                .record("task.read", request.task.as_str())
                .with("of", &request.principal.subject);
            audit.trail.task = Some(request.root.clone());
            self.store().audit_append(vec![audit]).await?;
        }
        Ok(found)
    }

    async fn task(&self, id: &str) -> Result<Found> {
        let id: TaskId = id.trim().to_lowercase().parse()?;
        let is_within_reach = |Found { task, .. }: &Found| {
            self.is_admin() || task.request.principal.subject == self.principal().subject
        };
        let found = self.store().task_get(self.org(), &id).await?.filter(is_within_reach);
        found.ok_or_else(|| {
            Code::TaskNotFound
                .because(format!("There is no task {id}. `dispatchd tasks` lists their whole ids."))
        })
    }
}
