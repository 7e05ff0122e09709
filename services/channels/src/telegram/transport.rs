//! How updates reach us: by long polling, or by a webhook that we register.

use std::time::Duration;

use dispatchd_domain::{Code, abridge};
use dispatchd_net::Url;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Telegram, updates};
use crate::{
    bot::Ear,
    failure::{Kind, Result},
    json::text,
    platform::{Finding, Grade},
};

const POLL_SECONDS: u32 = 30;
/// Keeps a server or a proxy that does not hold a poll open from making us spin.
const QUICKEST_EMPTY_POLL: Duration = Duration::from_millis(250);

impl Telegram {
    /// Asking for what follows an update discards it, so that is done only once it is committed.
    pub(super) async fn poll(&self, ear: &Ear, name: &str) -> Result<()> {
        // The first returns at once, and so shows that polling works.
        let (mut offset, mut timeout) = (None, 0);
        loop {
            let arguments =
                json!({ "offset": offset, "timeout": timeout, "allowed_updates": updates::KINDS });
            let began = Instant::now();
            let batch = self.api.call("getUpdates", arguments).await?;
            let batch = batch.as_array().map_or(&[][..], Vec::as_slice);
            ear.is_well(name);
            let arrivals = batch
                .iter()
                .filter_map(|update| updates::read(&self.channel, self.api.bot_id(), update));
            for heard in futures::future::join_all(
                arrivals.map(|arrival| ear.hear(arrival)).collect::<Vec<_>>(),
            )
            .await
            {
                match heard {
                    // To wait for room in one person's lane would be to hear nobody.
                    Err(error) if error.code == Code::QueueFull => {
                        tracing::warn!(%error, "an update is dropped")
                    }
                    heard => heard?,
                }
            }
            // After a week with none, ids start anywhere. So an offset is used once, and never kept.
            offset = batch
                .iter()
                .filter_map(|update| update["update_id"].as_i64())
                .max()
                .map(|last| last.saturating_add(1));
            if offset.is_none() && timeout > 0 {
                tokio::time::sleep_until(began + QUICKEST_EMPTY_POLL).await;
            }
            timeout = POLL_SECONDS;
        }
    }

    /// Has Telegram send to our webhook, with our secret. Another webhook is left alone unless `take_over`.
    pub(super) async fn register(&self, take_over: bool) -> Result<()> {
        let (Some(url), Some(secret)) = (&self.webhook_url, &self.webhook_secret) else {
            return self.judge(&self.api.call("getWebhookInfo", json!({})).await?).map(drop);
        };
        let info = self.api.call("getWebhookInfo", json!({})).await?;
        let is_unset = text(&info["url"]).is_none();
        if !take_over && !is_unset {
            self.judge(&info)?;
        }
        if is_unset || take_over || !self.has_registered.initialized() {
            let arguments = json!({ "url": url, "secret_token": secret.expose(), "allowed_updates": updates::KINDS });
            self.api.call("setWebhook", arguments).await?;
            self.has_registered.get_or_init(async || ()).await;
        }
        Ok(())
    }

    pub(super) async fn diagnose_transport(&self, take_over: bool) -> Finding {
        let found = async {
            match (take_over, &self.webhook_secret) {
                (true, Some(_)) => self.register(true).await?,
                (true, None) => self.api.call("deleteWebhook", json!({})).await.map(drop)?,
                (false, _) => {}
            }
            let info = self.api.call("getWebhookInfo", json!({})).await?;
            Ok((self.judge(&info)?, info))
        };
        match found.await {
            Ok((detail, info))
                if info["pending_update_count"].as_u64() > Some(0)
                    && info["last_error_message"].is_string() =>
            {
                let error = abridge(info["last_error_message"].as_str().unwrap_or_default(), 200);
                Finding {
                    check: "webhook",
                    grade: Grade::Warning,
                    detail: format!(
                        "{detail}, but updates are waiting, and Telegram's last try gave: {error}"
                    ),
                }
            }
            found => Finding::of("webhook", found.map(|(detail, _)| detail)),
        }
    }

    /// Whether Telegram's webhook is as this bot needs it.
    fn judge(&self, info: &Value) -> Result<String> {
        let set = text(&info["url"]);
        // Another program's path may hold its token.
        let elsewhere = |url: &str| {
            Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
        };
        let remedy = format!(
            "If nothing needs it, run `dispatchd channels test {} --take-over`",
            self.channel
        );
        let fault = match (self.webhook_secret.is_some(), &self.webhook_url, set) {
            (false, _, None) => return Ok("none is set, so the bot can poll".to_owned()),
            (false, _, Some(set)) => format!("a webhook to {} is set, which conflicts with polling. {remedy}", elsewhere(&set)),
            (true, Some(ours), Some(set)) if *ours != set => format!("a webhook to another address, at {}, conflicts with {ours}. {remedy}", elsewhere(&set)),
            (true, Some(ours), None) => return Ok(format!("none is set yet, and the server sets {ours}")),
            (true, _, Some(set)) => return Ok(format!("Telegram sends updates to {}", elsewhere(&set))),
            (true, None, None) => "no webhook is set, and the server does not know its address. Set DISPATCHD_PUBLIC_URL, or remove webhookSecret to poll".to_owned(),
        };
        Err(Kind::Permanent.because(fault))
    }
}
