//! Talking to an app from a page.

use dispatchd_agents::{Interest, Suggestion};
use dispatchd_domain::{
    Code, ConversationId, Inlet, MessageId, Paging, Part, Performer, Request, Result,
};

use crate::{Session, Thread, Turn};

pub struct Message<'a> {
    pub app: &'a str,
    /// With the id, it makes a second copy harmless.
    pub context: &'a str,
    pub id: &'a str,
    pub parts: Vec<Part>,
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
        Message { app, context, id, parts }: Message<'_>,
    ) -> Result<ConversationId> {
        if parts.is_empty() {
            return Err(Code::InvalidInput.because("Write a message, or attach a file."));
        }
        let request = self.request(app, id.parse()?, Some(context), parts)?;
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
        self.caller.member.authorize_app(self.workspace().app(app)?)?;
        let request = self.request(app, MessageId::generate(), None, Vec::new())?;
        self.parts().agents.suggestions(&request, &self.caller.member).await
    }

    pub async fn question_choose(&self, id: &str, option: usize) -> Result<()> {
        self.parts().agents.choose(self.principal(), &id.parse()?, option).await
    }
}
