//! A task as one of AG-UI's runs, which ends when the task does, or waits for someone.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_a2a::pause_to_wire;
use dispatchd_agents::{Agents, Watch};
use dispatchd_domain::{
    Code, Error, Event, MessageId, Need, Outcome, Pause, Question, Result, Task,
};
use serde_json::{Value, json};

use super::input::Input;

pub(super) struct Run {
    agents: Arc<Agents>,
    watch: Watch,
    thread: String,
    id: String,
    /// The id and the text of the message that is open.
    message: Option<(MessageId, String)>,
    /// The text of the one before.
    closed: String,
    frames: Vec<u8>,
    has_ended: bool,
}

/// It names the task too, so that any node can go on with it.
pub(super) fn id_of(task: &Task, pause: &Pause) -> String {
    format!("{}.{}", task.id(), pause.id)
}

impl Run {
    pub(super) fn new(agents: Arc<Agents>, watch: Watch, input: &Input) -> Self {
        let (thread, id) = (input.thread_id.clone(), input.run_id.clone());
        let mut run = Self {
            agents,
            watch,
            thread,
            id,
            message: None,
            closed: String::new(),
            frames: Vec::new(),
            has_ended: false,
        };
        run.send(json!({ "type": "RUN_STARTED", "threadId": run.thread, "runId": run.id }));
        run
    }

    pub(super) async fn next(&mut self) -> Option<Vec<u8>> {
        while self.frames.is_empty() && !self.has_ended {
            let is_working =
                self.watch.task().outcome.is_none() && self.watch.task().pauses.is_empty();
            match if is_working { self.watch.next().await } else { None } {
                Some(event) => self.hear(event),
                None => {
                    self.has_ended = true;
                    let last = self.conclude().await.unwrap_or_else(|Error { code, message }| json!({ "type": "RUN_ERROR", "message": message, "code": code }));
                    self.close();
                    self.send(last);
                }
            }
        }
        Some(std::mem::take(&mut self.frames)).filter(|frames| !frames.is_empty())
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Text { offset, text, .. } => {
                if offset == 0 {
                    self.close();
                }
                self.say(&text);
            }
            // As a tool call, a front end would take it for one that it must run.
            Event::Activity { agent, activity, .. } => self.step(&activity.line(&agent)),
            Event::Delayed(cause) => self.step(&cause.message),
            Event::PausesChanged | Event::Ended { .. } => {}
        }
    }

    fn step(&mut self, name: &str) {
        self.close();
        ["STEP_STARTED", "STEP_FINISHED"]
            .into_iter()
            .for_each(|kind| self.send(json!({ "type": kind, "stepName": name })));
    }

    async fn conclude(&mut self) -> Result<Value> {
        let task = self.watch.task().clone();
        let outcome = match &task.outcome {
            Some(Outcome::Completed(answer)) => {
                self.answer(&task, answer).await.map(|()| json!({ "type": "success" }))?
            }
            Some(Outcome::Failed(error)) => return Err(error.clone()),
            Some(Outcome::Canceled) => json!({ "type": "cancelled" }),
            None if task.pauses.is_empty() => {
                return Err(Code::Unreachable.because(
                    "The server is stopping. Send the same run again to follow it on another.",
                ));
            }
            None => self.wait(&task),
        };
        Ok(
            json!({ "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.id, "outcome": outcome }),
        )
    }

    async fn answer(&mut self, task: &Task, answer: &str) -> Result<()> {
        let streamed = self.message.as_ref().map_or("", |(_, text)| text);
        match answer.strip_prefix(streamed) {
            _ if streamed.trim() == answer.trim() => {}
            _ if streamed.is_empty() && self.closed.trim() == answer.trim() => {}
            Some(rest) => self.say(rest),
            None => {
                self.close();
                self.say(answer);
            }
        }
        for file in self.agents.files(task).await? {
            self.close();
            match &file.widget {
                Some(widget) => self.send(json!({ "type": "CUSTOM", "name": "dispatchd.widget", "value": widget })),
                None => self.send(json!({ "type": "CUSTOM", "name": "dispatchd.file", "value": { "name": file.name, "base64": STANDARD.encode(file.bytes()?) } })),
            }
            file.widget
                .and_then(|widget| widget.link)
                .into_iter()
                .for_each(|link| self.say(&format!("{}: <{}>", link.label, link.url)));
        }
        Ok(())
    }

    /// The front end's own tools come first. Whatever else is open comes with the run after those.
    fn wait(&mut self, task: &Task) -> Value {
        self.close();
        let mut has_calls = false;
        for pause in &task.pauses {
            let Need::Question(Question { command: Some(call), .. }) = &pause.need else {
                continue;
            };
            let id = id_of(task, pause);
            self.send(
                json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.name }),
            );
            self.send(json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": call.input.to_string() }));
            self.send(json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
            has_calls = true;
        }
        let interrupt = |pause: &Arc<Pause>| {
            let mut interrupt = json!({ "id": id_of(task, pause), "reason": pause.need.kind(), "message": pause.line(), "metadata": pause_to_wire(pause) });
            match pause.need {
                Need::Approval(_) => {
                    interrupt["responseSchema"] = json!({ "type": "object", "properties": { "approved": { "type": "boolean" } } })
                }
                Need::Question(_) => interrupt["responseSchema"] = json!({ "type": "string" }),
                Need::Budget(_) | Need::SignIn(_) => {}
            }
            interrupt
        };
        if has_calls {
            json!({ "type": "success" })
        } else {
            json!({ "type": "interrupt", "interrupts": Value::from_iter(task.pauses.iter().map(interrupt)) })
        }
    }

    fn say(&mut self, more: &str) {
        let (id, text) = self.message.take().unwrap_or_else(|| {
            let id = MessageId::generate();
            self.send(
                json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }),
            );
            (id, String::new())
        });
        self.send(json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": more }));
        self.message = Some((id, text + more));
    }

    fn close(&mut self) {
        if let Some((id, text)) = self.message.take() {
            self.closed = text;
            self.send(json!({ "type": "TEXT_MESSAGE_END", "messageId": id }));
        }
    }

    fn send(&mut self, event: Value) {
        self.frames.extend(format!("data: {event}\n\n").bytes());
    }
}
