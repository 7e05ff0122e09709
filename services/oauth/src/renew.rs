//! Giving out an access token, which one node at a time renews.

use std::time::{Duration, Instant};

use dispatchd_domain::{Audit, Code, Principal, Result, Timestamp};
use dispatchd_identity::token_hash;

use crate::{Account, Broker, GRANT, Grant, web::TIMEOUT};

/// For how long a node that has died while renewing keeps the others waiting.
const LEASE: Duration = TIMEOUT.saturating_add(Duration::from_secs(10));
const POLL: Duration = Duration::from_millis(50);

impl Account {
    pub(crate) async fn token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let is_stale = |grant: &Grant| {
            refused == Some(&token_hash(&grant.access))
                || grant.stale_at.is_some_and(|at| at <= Timestamp::now())
        };
        let grant = match self.grant().await? {
            // A refresh token works once, so what it was traded for must be stored even if the call is dropped.
            Some(grant) if is_stale(&grant) => {
                let renewing = tokio::spawn(self.clone().renew(grant));
                renewing.await.map_err(|error| {
                    Code::Internal.because(format!("renewing its token crashed: {error}"))
                })??
            }
            grant => grant,
        };
        let Some(grant) = grant else { return Ok(None) };
        let used = Audit::new(self.trail.clone(), "secret.use", self.id(GRANT).name.as_str());
        self.broker
            .store
            .audit_append(vec![used.with("owner", &self.trail.principal.subject)])
            .await?;
        Ok(Some(grant.access))
    }

    async fn renew(self, stale: Grant) -> Result<Option<Grant>> {
        let (Some(refresh), Some(client)) = (&stale.refresh, &stale.client) else {
            return Ok(None);
        };
        let renewing = async {
            let current = self.grant().await?;
            if current.as_ref().is_none_or(|current| {
                current.access != stale.access || current.refresh != stale.refresh
            }) {
                return Ok(current);
            }
            match self
                .exchange(
                    client.clone(),
                    &[("grant_type", "refresh_token"), ("refresh_token", refresh)],
                    &stale.scope,
                )
                .await
            {
                Ok(grant) => {
                    let grant =
                        Grant { refresh: grant.refresh.or_else(|| stale.refresh.clone()), ..grant };
                    self.write(GRANT, &grant, "connection.refresh").await.map(|()| Some(grant))
                }
                Err(error) if error.code == Code::Unauthenticated => {
                    tracing::info!(connection = self.service.name, %error, "a sign-in has ended");
                    self.delete(GRANT, self.record("connection.refresh").failed(error.code))
                        .await
                        .map(|_| None)
                }
                // The grant is kept, since an admin may put our own client right.
                Err(error) if error.code == Code::Forbidden => {
                    tracing::warn!(connection = self.service.name, %error, "a token was not renewed");
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        };
        self.broker.alone(&self.trail.principal, &self.service.name, renewing).await
    }
}

impl Broker {
    /// For whatever changes a person's grant, which one node at a time does.
    pub(crate) async fn alone<T>(
        &self,
        who: &Principal,
        connection: &str,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lease =
            format!("grant {}", token_hash(&format!("{}\n{}\n{connection}", who.org, who.subject)));
        let began = Instant::now();
        while self.store.attempt_count(&lease, 1, LEASE).await?.is_some() {
            if began.elapsed() > LEASE {
                return Err(Code::RemoteFailed.because("its provider is slow to renew the token."));
            }
            tokio::time::sleep(POLL).await;
        }
        let changed = change.await;
        self.store.attempt_clear(&lease).await.and(changed)
    }
}
