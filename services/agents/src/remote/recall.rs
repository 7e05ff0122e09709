//! What reaches a remote task from outside its turn: our cancel, and its agent's news.

use dispatchd_a2a::Interface;
use dispatchd_domain::{Code, Letter, Principal, Request, Result, TaskId, Trail};
use dispatchd_identity::token_hash;
use dispatchd_peers::Kind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{damaged, link::Link};
use crate::Agents;

#[derive(Serialize, Deserialize)]
pub(super) struct Recall {
    connection: String,
    principal: Principal,
    root: TaskId,
    interface: Interface,
    task: String,
}

impl Recall {
    pub(super) fn letter(
        connection: &str,
        request: &Request,
        interface: &Interface,
        task: &str,
    ) -> Letter {
        Letter::Recall(json!(Self {
            connection: connection.to_owned(),
            principal: request.principal.clone(),
            root: request.root.clone(),
            interface: interface.clone(),
            task: task.to_owned(),
        }))
    }
}

impl Agents {
    /// Cancels a remote task. The error is transient if another try may work.
    pub async fn recall(&self, letter: &Value) -> Result<()> {
        let Recall { connection, principal, root, interface, task } =
            Recall::deserialize(letter).map_err(damaged)?;
        let (revision, trail) =
            (self.revision(), Trail { task: Some(root), ..Trail::direct(&principal) });
        let mut link = Link::new(self, &revision.workspace, &connection, trail)?;
        let canceled = match link.peer(&interface).await {
            Ok(peer) => peer.cancel(&task).await,
            Err(fault) if fault.may_pass() => Err(fault),
            Err(fault) => return Err(link.explain(fault)),
        };
        let Err(fault) = canceled.map_err(|fault| link.judge(fault)) else { return Ok(()) };
        let (kind, error) = (fault.kind, link.explain(fault));
        match kind {
            Kind::Unsent | Kind::Busy(_) | Kind::Unsure => {
                Err(Code::Unreachable.because(error.message))
            }
            Kind::Unauthenticated | Kind::Refused => Err(error),
            Kind::Moot => {
                tracing::info!(%error, "a remote task was not canceled, most likely since it had ended");
                Ok(())
            }
        }
    }

    /// Has a task look at its remote agent now. With a wrong token, nothing happens.
    pub async fn prod(&self, task: &TaskId, token: &str) -> Result<()> {
        self.store
            .task_prod(task, &token_hash(token))
            .await
            .map(|aftermath| self.announce(aftermath))
    }
}
