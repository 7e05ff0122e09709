//! Telling a caller of its task, at an address that the caller has chosen.

use std::time::Duration;

use dispatchd_a2a::{History, notification};
use dispatchd_domain::{Code, Origin, Result, TaskId, Webhook};
use dispatchd_net::{Egress, Method, Request, Url, public_addresses, sensitive_header, within};

use crate::Agents;

const TIMEOUT: Duration = Duration::from_secs(15);

impl Agents {
    /// Refuses early what each delivery would. A name that cannot be looked up now may be later.
    pub(crate) async fn check_webhook(&self, webhook: &Webhook) -> Result<()> {
        let url = address(webhook)?;
        if Egress::to(&url, &self.revision().workspace.private_origins) == Egress::PublicOnly
            && let Err(error) = public_addresses(&url).await
            && error.code == Code::Forbidden
        {
            return Err(Code::InvalidInput.because(format!("The webhook is refused: {error}.")));
        }
        Ok(())
    }

    /// Sends the task as it is now. The error is transient if another try may work.
    pub async fn push(&self, org: &str, task: &TaskId, webhook: &str, is_last: bool) -> Result<()> {
        let found = self.store.task_get(org, task).await?;
        let webhook =
            self.store.webhook_list(task).await?.into_iter().find(|set| set.id == webhook);
        // The end has a parcel of its own, so that it is told once.
        let found = found.filter(|found| is_last || found.task.outcome.is_none());
        let Some((found, webhook)) = found.zip(webhook) else { return Ok(()) };

        let (headers, body) = notification(&webhook, &self.show(&found.task, History::NONE).await?);
        let url = address(&webhook)?;
        let (origin, egress) =
            (Origin::from(&url), Egress::to(&url, &self.revision().workspace.private_origins));
        let headers =
            headers.iter().filter_map(|(name, value)| sensitive_header(name, value)).collect();
        let request =
            Request { method: Method::POST, url, headers, body: Some(body.to_string().into()) };
        let response = within(TIMEOUT, &origin, self.http.send_within(egress, request)).await?;
        let status = response.map_err(|unsent| unsent.error)?.status();
        let (code, note) = match status.as_u16() {
            200..300 => return Ok(()),
            300..400 => (Code::RemoteFailed, ", and redirects to another origin are not followed"),
            408 | 429 | 500.. => (Code::Unreachable, ""),
            _ => (Code::RemoteFailed, ""),
        };
        Err(code.because(format!("{origin} answered {status}{note}")))
    }
}

fn address(webhook: &Webhook) -> Result<Url> {
    Url::parse(&webhook.url).map_err(|error| {
        Code::InvalidInput.because(format!("A webhook's `url` is not valid: {error}."))
    })
}
