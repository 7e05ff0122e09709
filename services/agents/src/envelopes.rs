//! What goes on the bus after a commit, and what is done with an envelope that arrives.

use std::sync::Arc;

use dispatchd_a2a::{
    Addresses, Dialect, Operation, RpcError,
    envelope::{self, Body},
    rpc::{Incoming, failure, success},
    wire::JsonRpcId,
};
use dispatchd_bus::{Delivery, Envelope, Responder, Signal};
use dispatchd_domain::{Activity, Code, ConversationId, Event, Principal, Request, Result, TaskId};
use dispatchd_identity::Member;
use dispatchd_store::{Aftermath, Cause, Ending, Found, Wake};
use dispatchd_telemetry::metrics;

use crate::{Agents, Served, conversation::Nudge, registry::Room};

impl Agents {
    pub(crate) fn announce(&self, aftermath: Aftermath) {
        for Ending { task, app, outcome, usage, has_files, accepted_at, at } in aftermath.endings {
            metrics::turn_ended(&app, &outcome, at.since(accepted_at));
            self.bus.publish(&task, &Event::Ended { outcome, usage, at, has_files });
        }
        aftermath.paused.iter().for_each(|root| self.bus.publish(root, &Event::PausesChanged));
        aftermath.wakes.into_iter().for_each(|wake| self.wake(wake));
    }

    /// Tells those who follow this task, and those who follow its root.
    pub(crate) fn report(&self, request: &Request, activity: Activity) {
        let tell = |task, depth| {
            let (app, agent, activity) = (request.app.clone(), request.agent(), activity.clone());
            self.bus.publish(task, &Event::Activity { app, agent, depth, activity });
        };
        if request.root != request.task {
            tell(&request.task, 0);
        }
        tell(&request.root, request.depth());
    }

    /// Tells the conversation's owner, or if it has none, any node that runs its app.
    fn wake(&self, wake: Wake) {
        let signal = Signal::Inbox { conversation: wake.conversation, written: wake.number };
        match wake.owner {
            Some(owner) if owner == *self.store.node() => self.hear(signal),
            Some(owner) => self.bus.signal(Some(&owner), &signal),
            None => {
                let body = match &wake.cause {
                    Cause::Asked(request) => envelope::ask(request),
                    Cause::Answered(task) => envelope::answer(task),
                    Cause::Canceled(request) => envelope::cancel(request),
                    Cause::Resumed(request) => envelope::look_at(request),
                };
                self.bus.send(Envelope {
                    app: wake.app,
                    caller: wake.cause.request().principal.clone(),
                    body: body.into(),
                    trace: wake.cause.request().trace.clone(),
                });
            }
        }
    }

    pub(crate) fn hear(&self, signal: Signal) {
        match signal {
            Signal::Inbox { conversation, written } => {
                self.registry.nudge(&conversation, Nudge::Inbox { written })
            }
            Signal::Replay { conversation } => self.registry.nudge(&conversation, Nudge::Replay),
            Signal::Queued => self.queue.stir(),
            Signal::Posted => self.store.parcel_note_posted(),
        }
    }

    /// Tells the workers of a parcel that this node has committed and will not deliver.
    pub fn call_for_couriers(&self) {
        self.bus.signal(None, &Signal::Posted);
    }

    /// Acts on an envelope and settles it. One that cannot be stored now is left to come again, unless its
    /// sender is told to send it again.
    pub(crate) async fn receive(self: Arc<Self>, delivery: Delivery, room: Option<Room>) {
        let (envelope, has_room) = (&delivery.envelope, room.is_some());
        let responder = delivery.responder();
        let (id, outcome) = match Body::parse(&envelope.body) {
            Body::Answer(call) => (None, woken(self.claim(call.conversation, room).await)),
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
                    return self.claim(conversation, room).await.map(|()| None);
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
        self.claim(self.find(&envelope.caller, &envelope.app, task).await?.conversation, room).await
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
        room: Option<Room>,
    ) -> Result<()> {
        if let Some(room) = room
            && let Some(claim) = self.store.conversation_claim(conversation).await?
        {
            self.seat(claim, room, None);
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
