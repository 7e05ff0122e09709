//! A task with all that was done for it, from the journals.

use std::collections::{HashMap, HashSet};

use dispatchd_agents::retell_remote_step;
use dispatchd_domain::{ConversationId, Performer, Result, Task, TaskId, Timestamp};
use dispatchd_store::{Found, Store};
use dispatchd_turn::{Deed, Moment, timelines};

pub struct Tree {
    pub task: Task,
    pub conversation: ConversationId,
    pub branches: Vec<Branch>,
}

/// A model call or a tool call.
pub struct Branch {
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub deed: Deed,
    /// See [`Moment::aside`].
    pub aside: String,
    pub child: Option<Tree>,
}

impl Tree {
    pub async fn read(store: &Store, org: &str, root: Found) -> Result<Self> {
        TreeReader::new(store, org, root.task.created_at, true).tree(root).await
    }

    /// Tasks of one conversation, each with children that have no branches.
    pub(crate) async fn read_tops(store: &Store, org: &str, tops: Vec<Found>) -> Result<Vec<Self>> {
        let since = tops.iter().map(|top| top.task.created_at).min().unwrap_or_else(Timestamp::now);
        let (mut reader, mut trees) = (TreeReader::new(store, org, since, false), Vec::new());
        for top in tops {
            trees.push(reader.tree(top).await?);
        }
        Ok(trees)
    }
}

/// Reads each conversation's journal once, however many of its tasks are in the tree.
struct TreeReader<'a> {
    store: &'a Store,
    org: &'a str,
    /// When the first of the tasks was accepted.
    since: Timestamp,
    is_deep: bool,
    read: HashSet<ConversationId>,
    timelines: HashMap<TaskId, Vec<Moment>>,
}

impl<'a> TreeReader<'a> {
    fn new(store: &'a Store, org: &'a str, since: Timestamp, is_deep: bool) -> Self {
        Self { store, org, since, is_deep, read: HashSet::new(), timelines: HashMap::new() }
    }

    /// It recurses no deeper than `limits.appHops` and `limits.subagentDepth` together.
    async fn tree(&mut self, Found { task, conversation }: Found) -> Result<Tree> {
        if self.read.insert(conversation.clone()) {
            let journal = self.store.journal_read(&conversation, self.since).await?;
            self.timelines.extend(timelines(conversation.clone(), &journal));
        }

        let mut branches = Vec::<Branch>::new();
        let has_model = task.request.performer.has_model();
        for Moment { start, mut end, mut deed, aside } in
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
            branches.push(Branch { start, end, deed, aside, child });
        }
        Ok(Tree { task, conversation, branches })
    }

    /// A call of a task that had just been canceled has no child.
    async fn child(&mut self, id: &TaskId) -> Result<Option<Tree>> {
        match self.store.task_get(self.org, id).await? {
            Some(found) if self.is_deep => Box::pin(self.tree(found)).await.map(Some),
            found => Ok(found.map(|Found { task, conversation }| Tree {
                task,
                conversation,
                branches: Vec::new(),
            })),
        }
    }
}
