//! What is done with an envelope that arrives.

use std::sync::Arc;

use dispatchd_a2a::{
    Addresses, Dialect, Operation, RpcError,
    envelope::Body,
    rpc::{Incoming, failure, success},
    wire::JsonRpcId,
};
use dispatchd_bus::{Delivery, Envelope, Responder};
use dispatchd_domain::{Code, ConversationId, Principal, Request, Result, TaskId};
use dispatchd_identity::Member;
use dispatchd_store::{Claim, Found};

use crate::{Agents, Served, registry::Room};

impl Agents {
    /// Acts on an envelope and settles it. One that cannot be stored now is left to come again, unless its
    /// sender is told to send it again.
    pub(crate) async fn receive(self: Arc<Self>, delivery: Delivery, room: Option<Room>) {
        let (envelope, has_room) = (&delivery.envelope, room.is_some());
        let responder = delivery.responder();
        let (id, outcome) = match Body::parse(&envelope.body) {
            Body::Answer(call) => (None, woken(self.claim(call.conversation, None, room).await)),
            Body::Stored(task) => (None, woken(self.wake_task(envelope, &task, room).await)),
            Body::Request(incoming) => {
                let Incoming { id, asked } = *incoming;
                let outcome = async {
                    let asked = asked?;
                    asked.app(Some(envelope.app.as_str()))?;
                    Ok(self.perform(envelope, asked.operation, responder.is_some(), room).await?)
                };
                (Some(id), outcome.await)
            }
        };
        if let Err(RpcError { cause, .. }) = &outcome {
            tracing::warn!(app = %envelope.app, error = %cause, "an envelope was not acted on");
            let is_put_off = cause.code == Code::QueueFull && responder.is_none();
            if cause.code == Code::StoreUnavailable || is_put_off {
                return;
            }
        } else if !has_room {
            self.call_for_workers();
        }
        let responder = responder.filter(|_| is_member(&envelope.caller));
        // First, since a response may wait for longer than NATS waits for this.
        delivery.settle().await;
        if let (Some(id), Some(responder), Some(outcome)) = (id, responder, outcome.transpose()) {
            respond(responder, &id, outcome).await;
        }
    }

    /// Our own `GetTask` and `CancelTask` name work that SQL already holds, so all that is left for
    /// them is the claim.
    async fn perform(
        self: &Arc<Self>,
        envelope: &Envelope,
        operation: Operation,
        wants_response: bool,
        room: Option<Room>,
    ) -> Result<Option<Served>> {
        let Envelope { app, caller, .. } = envelope;
        match &operation {
            Operation::Get { task, .. } | Operation::Cancel(task) if !wants_response => {
                let Found { task, conversation } = self.find(caller, app, task).await?;
                let is_cancel = matches!(operation, Operation::Cancel(_));
                if !(is_cancel && task.outcome.is_none() && is_member(caller)) {
                    return self
                        .claim(conversation, Some(&task.request), room)
                        .await
                        .map(|()| None);
                }
            }
            Operation::Stream { .. } | Operation::Subscribe(_) => return Err(no_streams()),
            _ => {}
        }
        drop(room);
        let app = self.revision().workspace.app(app.as_str())?.clone();
        self.serve(Some(&self.sender(caller).await?), &app, operation).await.map(Some)
    }

    async fn wake_task(
        self: &Arc<Self>,
        envelope: &Envelope,
        task: &TaskId,
        room: Option<Room>,
    ) -> Result<()> {
        let Found { task, conversation } = self.find(&envelope.caller, &envelope.app, task).await?;
        self.claim(conversation, Some(&task.request), room).await
    }

    /// A program outside dispatchd comes in as it would with a JWT.
    async fn sender(&self, caller: &Principal) -> Result<Member> {
        let caller = Principal::member(&caller.org, &caller.subject, caller.proof)?;
        let people = &self.revision().workspace.people;
        Member::join(&self.store, people, &caller, &caller).await?.enabled()
    }

    async fn claim(
        self: &Arc<Self>,
        conversation: ConversationId,
        request: Option<&Arc<Request>>,
        room: Option<Room>,
    ) -> Result<()> {
        if let Some(room) = room
            && let Some(claim) = self.store.conversation_claim(conversation).await?
        {
            self.seat(request.into_iter().fold(claim, Claim::knowing), room, None);
        }
        Ok(())
    }
}

fn woken(claimed: Result<()>) -> Result<Option<Served>, RpcError> {
    claimed.map(|()| None).map_err(RpcError::from)
}

fn no_streams() -> dispatchd_domain::Error {
    Code::Unsupported
        .because("There are no streams over NATS. Use SendMessage, and GetTask or a webhook.")
}

async fn respond(responder: Responder, id: &JsonRpcId, served: Result<Served, RpcError>) {
    let response = async {
        let result = match served? {
            Served::Result(result) => result.await?,
            Served::Card(card) => {
                let nats = Some(responder.asked_on.clone());
                card.to_json(&Addresses { nats, ..Addresses::default() }, Dialect::Current, None)?
            }
            Served::Stream(_) => return Err(no_streams().into()),
        };
        let (response, most) = (success(id, &result), responder.max_bytes());
        if response.len() > most {
            let task = result["task"]["id"]
                .as_str()
                .map(|id| format!(" the task {id}"))
                .unwrap_or_else(|| " it".to_owned());
            let cause = format!(
                "The response is larger than the {most} bytes that NATS carries. Read{task} over HTTP."
            );
            return Err(Code::TooLarge.because(cause).into());
        }
        Ok(response)
    };
    let response = response.await.unwrap_or_else(|refusal| failure(id, &refusal));
    responder.respond(response.into()).await;
}

/// `A2A_SECRET` speaks for members only. An envelope in any other name can wake that caller's
/// stored work, but cannot start, stop or read it.
fn is_member(caller: &Principal) -> bool {
    Principal::is_email(&caller.subject)
}
