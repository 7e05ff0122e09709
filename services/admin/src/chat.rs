//! Talking to an app from a page.

use dispatchd_agents::{Interest, Suggestion};
use dispatchd_domain::{
    Code, ConversationId, Inlet, MessageId, PageCommand, Paging, Part, Performer, Request, Result,
};
use dispatchd_workspace::Site;

use crate::{Session, Thread, Turn};

pub struct Message<'a> {
    pub app: &'a str,
    /// With the id, it makes a second copy harmless.
    pub context: &'a str,
    pub id: &'a str,
    pub parts: Vec<Part>,
    pub commands: Vec<PageCommand>,
}

impl Thread {
    /// Whether the caller can go on with it from a page.
    pub fn takes_messages(&self, last: &Turn) -> bool {
        self.is_own && goes_on_here(&last.tree.task.request)
    }
}

/// The others in a chat must not come to read what was said in private.
fn goes_on_here(last: &Request) -> bool {
    last.parent.is_none()
        && last.performer == Performer::App
        && !matches!(last.inlet(), Inlet::Job | Inlet::Channel(_))
}

impl Session {
    /// Gives the thread.
    pub async fn chat_send(
        &self,
        Message { app, context, id, parts, commands }: Message<'_>,
    ) -> Result<ConversationId> {
        if parts.is_empty() {
            return Err(Code::InvalidInput.because("Write a message, or attach a file."));
        }
        let prefix = self
            .site_showing(app)?
            .map(Site::context_prefix)
            .filter(|prefix| !context.starts_with(prefix));
        let context = prefix.unwrap_or_default() + context;
        let request =
            Request { commands, ..self.request(app, id.parse()?, Some(&context), parts)? };
        let (app, context) = (request.app.clone(), request.context.clone());
        if let Some(thread) = self.store().conversation_of(self.principal(), &app, &context).await?
        {
            let last = self
                .store()
                .conversation_tasks(&thread, None, &Paging { size: 1, after: None })
                .await?;
            if last.items.iter().any(|last| !goes_on_here(&last.task.request)) {
                return Err(Code::Forbidden.because("This thread goes on only where it was begun."));
            }
        }
        self.parts().agents.accept(&self.caller.member, request, Interest::Outcome).await?;
        let thread = self.store().conversation_of(self.principal(), &app, &context).await?;
        thread.ok_or_else(|| {
            Code::AlreadyExists.because("This message has been sent already, in another thread.")
        })
    }

    pub async fn chat_suggestions(&self, app: &str) -> Result<Vec<Suggestion>> {
        self.site_showing(app)?;
        self.caller.member.authorize_app(self.workspace().app(app)?)?;
        let request = self.request(app, MessageId::generate(), None, Vec::new())?;
        self.parts().agents.suggestions(&request, &self.caller.member).await
    }

    /// For a command that a page has run.
    pub async fn question_answer(&self, id: &str, text: &str) -> Result<()> {
        self.require_at_site(id).await?;
        self.parts().agents.answer(self.principal(), &id.parse()?, |_| Some(text.to_owned())).await
    }

    /// Someone at a site administers nothing, but can stop what they have begun there.
    pub async fn turn_stop(&self, task: &str) -> Result<()> {
        if self.caller.site.is_none() {
            return self.task_cancel(task).await.map(drop);
        }
        let (_, task) = self.thread_task(task).await?;
        self.parts().agents.cancel(self.principal(), &task.request.app, task.id()).await.map(drop)
    }

    /// Someone at a site settles only the pauses of the threads that they can see there.
    pub(crate) async fn require_at_site(&self, pause: &str) -> Result<()> {
        if self.caller.site.is_some()
            && let Some(record) = self.store().pause_get(self.org(), &pause.parse()?).await?
        {
            self.thread_task(record.root.as_str()).await?;
        }
        Ok(())
    }

    /// The site that the caller is at, if they are at one.
    fn site_showing(&self, app: &str) -> Result<Option<&Site>> {
        match self.caller.site.as_deref() {
            Some(site) if !site.apps.contains(app) => {
                Err(Code::Forbidden
                    .because(format!("The app is not among embed.{}.apps.", site.name)))
            }
            site => Ok(site),
        }
    }

    pub async fn question_choose(&self, id: &str, option: usize) -> Result<()> {
        self.require_at_site(id).await?;
        self.parts().agents.choose(self.principal(), &id.parse()?, option).await
    }
}
