//! What goes on the bus after a commit, and the signals by which nodes nudge each other.

use dispatchd_a2a::envelope;
use dispatchd_bus::{Envelope, Signal};
use dispatchd_domain::{Activity, Event, Request};
use dispatchd_store::{Aftermath, Cause, Ending, Wake};
use dispatchd_telemetry::metrics;

use crate::{Agents, conversation::Nudge};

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
}
