//! A parcel that is parked must not end in silence.

use dispatchd_domain::{Address, DEFAULT_ORG, Letter};
use dispatchd_store::{Parcel, Posting};

use crate::{
    courier::Job,
    failure::Result,
    inbound::{Incoming, What},
};

impl Job<'_> {
    /// Tells whoever is waiting on the parcel, if there is a way that has not just failed.
    pub(crate) async fn apologize(&self, cause: &str) -> Result<()> {
        let Some((to, failed)) = self.disappointed().await? else { return Ok(()) };
        let text = format!(
            "I could not {failed}: {}. An admin can see it with dispatchd channels outbox.",
            cause.trim_end_matches('.')
        );
        let apology =
            Posting::new(to, Letter::Plain(text)).once(format!("apology {}", self.parcel.id));
        Ok(self.channels.store().parcels_post(vec![apology]).await?)
    }

    /// Where they are, and what could not be done.
    async fn disappointed(&self) -> Result<Option<(Address, &'static str)>> {
        let Parcel { letter, address, task, .. } = &self.parcel;
        let is_elsewhere = address.as_ref().is_none_or(|to| to.answering.is_none());
        let failed = match letter {
            Letter::Incoming(_) => {
                let Incoming { address, is_from_bot, what, .. } = Incoming::of(letter)?;
                let is_overheard = matches!(what, What::Message(said) if address.shared && said.is_follow_up && !said.is_mention);
                return Ok((!is_overheard && !is_from_bot).then_some((address, "take this in")));
            }
            Letter::File(_) => "send a file",
            Letter::Summons(_) | Letter::Card(_) if is_elsewhere => "ask for the approval",
            Letter::Text(_) if is_elsewhere => "post the message in the other chat",
            _ => return Ok(None),
        };
        let Some(root) = task else { return Ok(None) };
        let root = self.channels.store().task_get(DEFAULT_ORG, root).await?;
        // A job's chat is the one that has just failed.
        let chat = root.and_then(|root| {
            root.task.request.chat.as_deref().filter(|chat| chat.answering.is_some()).cloned()
        });
        Ok(chat.map(|to| (to, failed)))
    }
}
