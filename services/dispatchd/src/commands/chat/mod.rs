//! A conversation at the terminal.

mod keyboard;
mod markdown;
mod screen;

use std::{
    fmt::Display,
    ops::ControlFlow::{self, Break, Continue},
};

use dispatchd_a2a::{
    text_of,
    wire::{self, TaskState, methods},
};
use dispatchd_domain::{Code, ContextId, Result};
use serde_json::{Value, json};

use self::{
    keyboard::{Keyboard, Typed, farewell},
    screen::Screen,
};
use super::invoke::{files, spending};
use crate::{
    cli::Chat,
    client::{Client, Follower, Heard, Wait, waits},
    server::Server,
    settings::Settings,
};

/// How many earlier tasks a resumed conversation shows.
const RECAP: usize = 10;

pub(super) async fn run(settings: &Settings, chat: &Chat) -> Result<()> {
    if settings.json {
        return Err(Code::InvalidInput.because("`chat` is for people. `invoke --json` gives JSON."));
    }
    Server::shared(settings, async |server| {
        let client = Client::of(server, settings)?;
        let context = match &chat.context_id {
            Some(context) => context.clone(),
            None if chat.resume => latest_context(&client, &chat.app).await?,
            None => ContextId::generate().to_string(),
        };
        let (keyboard, screen) = (Keyboard::new()?, Screen::new(settings));
        Session { client: &client, app: &chat.app, context, keyboard, screen, has_deferred: false }
            .talk()
            .await
    })
    .await
}

struct Session<'a> {
    client: &'a Client,
    app: &'a str,
    context: String,
    keyboard: Keyboard,
    screen: Screen,
    /// Whether the present task has waited for someone else.
    has_deferred: bool,
}

/// `Break` means that the person is leaving.
type Flow = Result<ControlFlow<()>>;

/// What is to be done next about a task.
enum Next {
    Send(Box<wire::Message>),
    /// Look at it again.
    Look,
    Wait,
    Cancel,
    Leave,
}

impl Session<'_> {
    async fn talk(&mut self) -> Result<()> {
        let earlier =
            tasks(self.client, self.app, json!({ "contextId": self.context, "pageSize": RECAP }))
                .await?;
        self.screen.note(format_args!(
            "You are talking to {}. Ctrl-C cancels a turn, and Ctrl-D leaves.",
            self.app
        ));
        let mut flow = self.recap(earlier).await?;
        while flow.is_continue() {
            flow = match self.keyboard.read("> ").await? {
                Typed::End => Break(()),
                Typed::Line(line) if !line.trim().is_empty() => {
                    let turn = self.see_through(None, Next::Send(self.message(&line, None))).await;
                    // A message that is refused does not end the chat.
                    turn.unwrap_or_else(|error| {
                        self.screen.error(&error.message);
                        Continue(())
                    })
                }
                Typed::Line(_) | Typed::Interrupt => Continue(()),
            };
        }
        self.screen.note(format_args!(
            "To go on: dispatchd chat {} --context-id {}",
            self.app, self.context
        ));
        Ok(())
    }

    /// Shows what was said before, and takes up any task that has not ended.
    async fn recap(&mut self, mut earlier: Vec<wire::Task>) -> Flow {
        earlier.sort_by(|a, b| a.id.cmp(&b.id));
        for task in earlier {
            let asked = task.history.iter().flatten().next().map(text_of).unwrap_or_default();
            self.screen.plain(format_args!("> {asked}"));
            if self.see_through(Some(task), Next::Look).await?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Follows one task to its end.
    async fn see_through(&mut self, task: Option<wire::Task>, mut next: Next) -> Flow {
        let (mut follower, mut attended) = (Follower::new(self.client, self.app), Vec::new());
        follower.task = task;
        self.screen.begin();
        self.has_deferred = false;
        loop {
            let is_left_to_others = matches!(next, Next::Wait) && self.has_deferred;
            let hear = |heard: Heard<'_>| self.screen.hear(heard);
            let follow = async {
                match &next {
                    Next::Send(message) => follower.send(message, hear).await,
                    Next::Wait => follower.wait(&attended, hear).await,
                    Next::Cancel => follower.cancel().await,
                    Next::Look | Next::Leave => Ok(()),
                }
            };
            tokio::select! {
                followed = follow => followed?,
                Ok(()) = tokio::signal::ctrl_c() => follower.cancel().await?,
                left = farewell(), if is_left_to_others => return left.map(Break),
            }
            let Some(task) = &follower.task else { return Ok(Continue(())) };
            if task.status.state.is_terminal() {
                self.conclude(task);
                return Ok(Continue(()));
            }
            next = match waits(task)
                .into_iter()
                .find(|wait| !attended.iter().any(|id| id == wait.id()))
            {
                Some(wait) => {
                    let alike = waits(task).into_iter().filter(|other| {
                        other.id() == wait.id()
                            || (other.connection().is_some()
                                && other.connection() == wait.connection())
                    });
                    attended.extend(alike.map(|other| other.id().to_owned()));
                    self.attend(task, &wait).await?
                }
                None => Next::Wait,
            };
            if matches!(next, Next::Leave) {
                return Ok(Break(()));
            }
        }
    }

    fn conclude(&mut self, task: &wire::Task) {
        let text = task.status.message.as_ref().map(text_of).unwrap_or_default();
        match task.status.state {
            TaskState::Completed => self.screen.answer(&text),
            TaskState::Canceled => self.screen.note(text),
            _ => self.screen.error(&text),
        }
        files::widgets(task).for_each(|widget| self.screen.plain(format_args!("\n{widget}")));
        files::of(task).iter().for_each(|file| self.screen.note(files::unsaved(file)));
        spending(task).into_iter().for_each(|spent| self.screen.note(spent));
    }

    async fn attend(&mut self, task: &wire::Task, wait: &Wait) -> Result<Next> {
        match wait {
            Wait::Approval(approval) => self.decide(wait.id(), approval).await,
            Wait::Question(question) => self.reply(task, question).await,
            Wait::SignIn(need) => {
                let link = self.client.sign_in_link(need).await?;
                Ok(self.defer(format_args!(
                    "you to sign in to {}: {link}",
                    wait.connection().unwrap_or_default()
                )))
            }
            Wait::Budget(_) => {
                self.screen
                    .attention(task.status.message.as_ref().map(text_of).unwrap_or_default());
                Ok(self.defer(format_args!("an admin: dispatchd tasks extend {}", task.id)))
            }
        }
    }

    fn defer(&mut self, to: impl Display) -> Next {
        self.screen.note(format_args!(
            "Waiting for {to}\nCtrl-C cancels. Ctrl-D leaves, and it goes on waiting."
        ));
        self.has_deferred = true;
        Next::Look
    }

    async fn decide(&mut self, id: &str, approval: &Value) -> Result<Next> {
        let [app, action] =
            ["app", "action"].map(|field| approval[field].as_str().unwrap_or_default());
        self.screen.attention(format_args!("{app}/{action} needs approval ({id}):"));
        self.screen.plain(format_args!("{:#}", approval["input"]));
        let command = format!("dispatchd approvals approve|deny {id}");
        // Where approvers are named, the one who asked is never among them.
        if let Some(by) = approval["by"].as_array() {
            let by = Vec::from_iter(by.iter().filter_map(Value::as_str)).join(" or ");
            return Ok(self.defer(format_args!("{by}: {command}")));
        }
        loop {
            let line = match self
                .keyboard
                .read_afresh("Approve? (y)es, (n)o [note], or (w)ait: ")
                .await?
            {
                Typed::Line(line) => line,
                Typed::Interrupt => return Ok(Next::Cancel),
                Typed::End => return Ok(Next::Leave),
            };
            let (word, note) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            let decision = match word.trim_end_matches([',', '.']).to_lowercase().as_str() {
                "y" | "yes" | "approve" => "approve",
                "n" | "no" | "deny" => "deny",
                "w" | "wait" => return Ok(self.defer(command)),
                _ => continue,
            };
            match self
                .client
                .json(&["approvals", id], Some(&json!({ "decision": decision, "note": note })))
                .await
            {
                Ok(_) => return Ok(Next::Look),
                Err(error) if error.code == Code::NotPending => {
                    self.screen.note(error);
                    return Ok(Next::Look);
                }
                Err(error) => self.screen.error(&error.message),
            }
        }
    }

    async fn reply(&mut self, task: &wire::Task, question: &Value) -> Result<Next> {
        self.screen.attention(question["question"].as_str().unwrap_or_default());
        let options: Vec<_> = question["options"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        for (number, option) in (1..).zip(&options) {
            self.screen.plain(format_args!("  {number}. {option}"));
        }
        loop {
            let line = match self.keyboard.read("? ").await? {
                Typed::Line(line) if line.trim().is_empty() => continue,
                Typed::Line(line) => line,
                Typed::Interrupt => return Ok(Next::Cancel),
                Typed::End => return Ok(Next::Leave),
            };
            // Where the options are numbers themselves, a number means itself.
            let typed = line.trim();
            let numbered =
                typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
            let answer = numbered.filter(|_| !options.contains(&typed)).unwrap_or(&typed);
            return Ok(Next::Send(self.message(answer, Some(task))));
        }
    }

    fn message(&self, text: &str, to: Option<&wire::Task>) -> Box<wire::Message> {
        Box::new(wire::Message {
            context_id: Some(self.context.clone()),
            task_id: to.map(|task| task.id.clone()),
            ..wire::Message::new(wire::Role::User, vec![wire::Part::text(text)])
        })
    }
}

async fn latest_context(client: &Client, app: &str) -> Result<String> {
    let is_a_message = |task: &wire::Task| {
        task.metadata.as_ref().is_none_or(|metadata| {
            !metadata.contains_key("parentTaskId") && !metadata.contains_key("action")
        })
    };
    let latest =
        tasks(client, app, json!({ "pageSize": 100 })).await?.into_iter().find(is_a_message);
    latest.map(|task| task.context_id).ok_or_else(|| {
        Code::NotFound.because(format!("You have no recent conversation with {app} to resume."))
    })
}

async fn tasks(client: &Client, app: &str, mut filter: Value) -> Result<Vec<wire::Task>> {
    filter["historyLength"] = 2.into();
    let page: wire::ListTasksResponse =
        client.a2a_result(app, methods::LIST_TASKS, &filter).await?;
    Ok(page.tasks)
}
