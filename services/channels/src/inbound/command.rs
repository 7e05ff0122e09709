//! What people can tell the bot itself.

use dispatchd_domain::{Audit, Code, DEFAULT_ORG, Need, Part, Task, Trail, abridge, text_of};
use dispatchd_identity::Member;
use dispatchd_store::Found;

use super::{Intake, LinkCode, What};
use crate::failure::Result;

const QUOTE_BYTES: usize = 100;
const MOST_LISTED: usize = 20;

#[derive(Debug, PartialEq)]
pub(super) enum Command {
    Help,
    New,
    Stop,
    Status,
    Link(String),
}

impl Command {
    /// "stop the order" and "link PROJ-1234" are requests, unless they came after a slash.
    pub(super) fn parse(text: &str, is_slashed: bool) -> Option<Self> {
        let text = text.to_lowercase();
        Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["help"] => Self::Help,
            ["new"] => Self::New,
            ["stop"] => Self::Stop,
            ["status"] => Self::Status,
            ["link"] => Self::Link(String::new()),
            ["link", code] if is_slashed || LinkCode::is_spelt(code) => Self::Link(code.to_owned()),
            // Telegram sends `start` first, with the parameter of the t.me link if there was one.
            ["start", code] if is_slashed && LinkCode::is_spelt(code) => {
                Self::Link(code.to_owned())
            }
            ["start", ..] if is_slashed => Self::Help,
            _ => return None,
        })
    }
}

impl Intake<'_> {
    pub(super) async fn command(&self, member: &Member, command: Command) -> Result<()> {
        match command {
            Command::Help => self.tell(&self.help(member)).await,
            Command::Link(code) => self.link(&code).await,
            Command::Status => self.tell(&self.status(member).await?).await,
            Command::Stop => self.stop(member).await,
            Command::New => {
                self.channels
                    .store()
                    .seats_renew(self.extent(), &member.principal.subject, self.id)
                    .await?;
                self.tell("Your next message here starts a new conversation.").await
            }
        }
    }

    fn help(&self, member: &Member) -> String {
        let (workspace, own) =
            (&self.channels.agents().revision().workspace, &self.bot.channel().app);
        let apps = workspace.apps.values().filter(|app| {
            member.may(&app.allow)
                && if own.is_dispatch() { !app.name.is_dispatch() } else { app.name == *own }
        });
        let apps: String = apps
            .take(MOST_LISTED)
            .map(|app| format!("\n• {}: {}", app.name, abridge(&app.description, 2 * QUOTE_BYTES)))
            .collect();
        let apps = if apps.is_empty() { apps } else { format!(" I can help with:{apps}") };
        let prefix = &self.me.command_prefix;
        format!(
            "Write to me directly, or mention me in a group.{apps}\n\n\
             {prefix}new starts a new conversation.\n\
             {prefix}stop cancels what I am doing for you here.\n\
             {prefix}status says what that is, and who I take you for.\n\
             {prefix}link CODE ties your account to your email."
        )
    }

    async fn status(&self, member: &Member) -> Result<String> {
        let line = |task: &Task| {
            let asked = task.request.parts.iter().rfind(|part| matches!(part, Part::Text(_)));
            let asked = abridge(&text_of(asked.map_or(&[], std::slice::from_ref)), QUOTE_BYTES);
            let wait = task.pauses.first().map(|pause| match &pause.need {
                Need::Approval(approval) => format!("{} needs approval", approval.action),
                Need::SignIn(need) => format!("It waits for a sign-in to {}.", need.connection),
                Need::Question(_) | Need::Budget(_) => abridge(&pause.line(), 3 * QUOTE_BYTES),
            });
            match wait {
                None => format!("\n• Working on: {asked}"),
                Some(wait) => format!("\n• Waiting with: {asked} ({wait})"),
            }
        };
        let lines: String = self
            .open_tasks(member)
            .await?
            .iter()
            .take(MOST_LISTED)
            .map(|found| line(&found.task))
            .collect();
        let lines =
            if lines.is_empty() { " I am not working on anything for you here." } else { &lines };
        Ok(format!("You are {}.{lines}", member.principal.subject))
    }

    /// Each task's own ending says that it was stopped.
    async fn stop(&self, member: &Member) -> Result<()> {
        let open = self.open_tasks(member).await?;
        if open.is_empty() {
            return match self.incoming.what {
                // The platform has changed the status itself.
                What::Stop => self.channels.restate(self.bot, &self.incoming.address).await,
                _ => self.tell("I am not working on anything for you here.").await,
            };
        }
        // The newest first, so that none that is queued gets a turn meanwhile.
        for found in open.into_iter().rev() {
            let audit = Audit::new(
                Trail::direct(&member.principal),
                "task.cancel",
                found.task.id().as_str(),
            );
            match self.channels.agents().cancel_found(found, audit).await {
                Err(error) if error.code != Code::TaskNotCancelable => return Err(error.into()),
                Ok(_) | Err(_) => {}
            }
        }
        self.whisper(if matches!(self.incoming.what, What::Command(_)) { "Stopped." } else { "" })
            .await
    }

    async fn open_tasks(&self, member: &Member) -> Result<Vec<Found>> {
        let (store, mut theirs) = (self.channels.store(), Vec::new());
        for open in store.tasks_open_in(self.extent()).await? {
            if open.subject == member.principal.subject {
                theirs.extend(store.task_get(DEFAULT_ORG, &open.id).await?);
            }
        }
        Ok(theirs)
    }
}
