//! The apps, as the caller may use them.

use std::sync::Arc;

use dispatchd_a2a::Dialect;
use dispatchd_agents::{Interest, card};
use dispatchd_domain::{Code, ContextId, MessageId, Page, Paging, Part, Request, Result, Task};
use dispatchd_workspace::{Action, App};
use serde_json::Value;

use crate::Session;

pub struct AppView {
    pub app: Arc<App>,
    /// Those that the caller may use.
    pub actions: Vec<Arc<Action>>,
    pub card: Option<Value>,
}

pub struct Invocation<'a> {
    pub app: &'a str,
    pub text: String,
    pub context: Option<&'a str>,
    pub message: Option<&'a str>,
    /// Whether to return only once the task has ended or is paused.
    pub wait: bool,
}

impl Session {
    pub fn app_list(&self, paging: &Paging) -> Page<AppView> {
        let usable =
            self.workspace().apps.values().filter(|app| self.caller.member.may(&app.allow));
        paging.of(usable.map(|app| (app.name.to_string(), app))).map(|app| self.view(app))
    }

    pub fn app_get(&self, name: &str) -> Result<AppView> {
        let (member, app) = (&self.caller.member, self.workspace().app(name)?);
        member.authorize_app(app)?;
        let card = card(self.workspace(), app, Some(member));
        let card =
            self.admin.card_to_json(&card, &self.admin.vantage(None, true), Dialect::Legacy)?;
        Ok(AppView { card: Some(card), ..self.view(app) })
    }

    pub async fn invoke(&self, invocation: Invocation<'_>) -> Result<Task> {
        let Invocation { app, text, context, message, wait } = invocation;
        if text.trim().is_empty() {
            return Err(Code::InvalidInput.because("`text` is empty."));
        }
        self.check_size(text.len())?;
        let message = message.map_or_else(|| Ok(MessageId::generate()), str::parse)?;
        let request = self.request(app, message, context, vec![Part::Text(text)])?;
        let mut watch =
            self.parts().agents.accept(&self.caller.member, request, Interest::Outcome).await?;
        if wait {
            watch.finish().await?;
        }
        Ok(watch.task().clone())
    }

    pub(crate) fn request(
        &self,
        app: &str,
        message: MessageId,
        context: Option<&str>,
        parts: Vec<Part>,
    ) -> Result<Request> {
        let context = context.map_or_else(|| Ok(ContextId::generate()), str::parse)?;
        let app = self.workspace().app(app)?.name.clone();
        Ok(Request::new(app, self.principal().clone(), message, context, parts))
    }

    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        let limit = self.workspace().limits.request_bytes;
        if bytes > limit {
            let cause = format!("The request is larger than {limit} bytes (limits.requestBytes).");
            return Err(Code::TooLarge.because(cause));
        }
        Ok(())
    }

    fn view(&self, app: &Arc<App>) -> AppView {
        let usable = app.actions.values().filter(|action| self.caller.member.may(&action.allow));
        AppView { app: app.clone(), actions: usable.cloned().collect(), card: None }
    }
}
