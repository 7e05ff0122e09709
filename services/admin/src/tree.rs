//! A task with all that was done for it, from the journals.

use std::collections::{HashMap, HashSet};

use dispatchd_agents::retell_remote_step;
use dispatchd_domain::{ConversationId, Performer, Result, Task, TaskId, Timestamp};
use dispatchd_store::{Found, Store};
use dispatchd_turn::{Deed, Moment, timelines};

pub struct Tree {
    pub task: Task,
    pub branches: Vec<Branch>,
}

/// A model call or a tool call.
pub struct Branch {
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub deed: Deed,
    pub child: Option<Tree>,
}

impl Tree {
    pub async fn read(store: &Store, org: &str, root: Found) -> Result<Self> {
        TreeReader { store, org, read: HashSet::new(), timelines: HashMap::new() }.tree(root).await
    }
}

/// Reads each conversation's journal once, however many of its tasks are in the tree.
struct TreeReader<'a> {
    store: &'a Store,
    org: &'a str,
    read: HashSet<ConversationId>,
    timelines: HashMap<TaskId, Vec<Moment>>,
}

impl<'a> TreeReader<'a> {
    /// It recurses no deeper than `limits.appHops` and `limits.subagentDepth` together.
    async fn tree(&mut self, Found { task, conversation }: Found) -> Result<Tree> {
        if self.read.insert(conversation.clone()) {
            let journal = self.store.journal_read(&conversation).await?;
            self.timelines.extend(timelines(conversation, &journal));
        }

        let mut branches = Vec::<Branch>::new();
        let has_model = task.request.performer.has_model();
        for Moment { start, mut end, mut deed } in
            self.timelines.remove(task.id()).unwrap_or_default()
        {
            let mut start = start.unwrap_or(task.created_at);
            if let (Performer::Remote(_), Deed::Call { call, result, .. }) =
                (&task.request.performer, &mut deed)
            {
                retell_remote_step(call, result.as_mut());
            }
            let child = match &deed {
                Deed::Call { child: Some(child), .. } => self.child(child).await?,
                Deed::Call { child: None, .. } => None,
                Deed::Model(_) if !has_model => continue,
                Deed::Model(_) => {
                    // A sub-agent in the background may end later than the calls that follow its start.
                    let ends = branches.iter().filter_map(|before| before.end);
                    start = ends.filter(|before| Some(*before) <= end).fold(start, Timestamp::max);
                    None
                }
            };
            // The journal has a child's answer only once the model has replied to it.
            if let Some(Tree { task: child, .. }) = &child {
                end = child.outcome.as_ref().map(|_| child.updated_at);
            }
            branches.push(Branch { start, end, deed, child });
        }
        Ok(Tree { task, branches })
    }

    /// A call of a task that had just been canceled has no child.
    async fn child(&mut self, id: &TaskId) -> Result<Option<Tree>> {
        match self.store.task_get(self.org, id).await? {
            Some(found) => Box::pin(self.tree(found)).await.map(Some),
            None => Ok(None),
        }
    }
}
