//! What may be done with no credential: calling a `publicAgent` action.

use std::{num::NonZeroU32, sync::Arc};

use dashmap::DashMap;
use dispatchd_domain::{AppName, Code, Principal, Result};
use dispatchd_identity::{Member, no_credential};
use dispatchd_workspace::{Action, App};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde_json::Value;

use crate::{Agents, Called};

/// By app, action and rate, so that a reload which changes the rate starts anew.
pub(crate) type Turnstiles = DashMap<(AppName, String, NonZeroU32), DefaultDirectRateLimiter>;

impl Agents {
    pub async fn call_publicly(
        self: &Arc<Self>,
        app: &Arc<App>,
        action: &Arc<Action>,
        input: Value,
    ) -> Result<Value> {
        let rate = action.public.ok_or_else(no_credential)?;
        let turnstile = self.turnstiles.entry((app.name.clone(), action.name.clone(), rate));
        if turnstile
            .or_insert_with(|| RateLimiter::direct(Quota::per_minute(rate)))
            .check()
            .is_err()
        {
            return Err(Code::QueueFull.because(format!(
                "{} takes {rate} calls a minute without a credential (publicAgent.perMinute). Try again later.",
                action.name
            )));
        }
        let stranger = Member::of(&self.revision().workspace.people, Principal::public(), None);
        match self.call(&stranger, app, action, input).await {
            Ok(Called::Done(result)) => Ok(result),
            Ok(Called::Pending(_)) => Err(no_credential()),
            Err(error) if error.code == Code::InvalidInput => Err(error),
            // The cause may quote a service, or name a secret.
            Err(error) => {
                tracing::warn!(app = %app.name, action = action.name, %error, "a public call failed");
                Err(error.code.because(format!(
                    "The action {} failed. The server's log has the cause.",
                    action.name
                )))
            }
        }
    }
}
