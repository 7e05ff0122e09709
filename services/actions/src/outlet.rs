//! The one way out for a request that a model or a script has shaped. It holds the request to a list
//! of hosts and to the egress guard, and adds credentials that the asker never sees.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use dispatchd_domain::{AppName, Code, Origin, Redactor, Result};
use dispatchd_net::{Egress, HeaderMap, HeaderValue, Method, Relayed, Request, Response, header};
use dispatchd_workspace::{HostPattern, Network};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::Mutex;

use crate::{
    Means,
    headers::header_map,
    means::{keys, user},
};

pub struct Outlet<'a> {
    pub(crate) means: Means<'a>,
    app: &'a AppName,
    allow: &'a [HostPattern],
    /// Whose headers are set, each with the name of its action. The first to have any for an origin counts.
    granting: Vec<(&'a str, &'a Network)>,
    /// A secret is released at the first request that needs it, and held until this is dropped.
    held: Mutex<BTreeMap<Origin, Arc<Credentials>>>,
}

struct Credentials {
    headers: HeaderMap,
    redactor: Redactor,
}

impl<'a> Outlet<'a> {
    pub fn new(
        means: Means<'a>,
        app: &'a AppName,
        allow: &'a [HostPattern],
        granting: Vec<(&'a str, &'a Network)>,
    ) -> Self {
        Self { means, app, allow, granting, held: Mutex::default() }
    }

    /// It follows no redirect, so each step of one is a request like any other.
    pub async fn relay(&self, mut request: Request) -> Result<Relayed> {
        let origin = self.admit(&request)?;
        let credentials = self.credentials(&origin).await?;
        if let Some(credentials) = &credentials {
            // An echo of a secret could not be found if it were compressed, or came a few bytes at a time.
            request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            request.headers.remove(header::RANGE);
            request.headers.extend(credentials.headers.clone());
        }

        let egress = Egress::to(&request.url, &self.means.workspace.private_origins);
        let response = self.means.http.hop(egress, request).await.map_err(|unsent| unsent.error)?;
        match credentials.filter(|credentials| !credentials.redactor.is_empty()) {
            Some(credentials) => masked(response, credentials, &origin),
            None => Ok(Relayed {
                status: response.status(),
                headers: response.headers().clone(),
                body: response.chunks(usize::MAX).boxed(),
            }),
        }
    }

    fn admit(&self, Request { method, url, .. }: &Request) -> Result<Origin> {
        let refuse = |cause: String| Err(Code::Forbidden.because(cause));
        if !matches!(url.scheme(), "http" | "https")
            || [Method::TRACE, Method::CONNECT].contains(method)
        {
            return refuse("Only ordinary requests over HTTP and HTTPS can be made.".to_owned());
        }
        if self.means.workspace.mocks.is_some() {
            return refuse("An eval reaches no network.".to_owned());
        }
        let origin = Origin::from(url);
        if self.allow.iter().any(|pattern| pattern.covers(url)) {
            return Ok(origin);
        }
        refuse(
            match Vec::from_iter(self.allow.iter().map(HostPattern::to_string)).join(", ").as_str()
            {
                "" => format!("The network policy refuses {origin}. It allows no host."),
                allowed => format!("The network policy refuses {origin}. It allows: {allowed}."),
            },
        )
    }

    async fn credentials(&self, origin: &Origin) -> Result<Option<Arc<Credentials>>> {
        let granted = self
            .granting
            .iter()
            .find_map(|(action, network)| Some((action, network.grant(origin)?)));
        let Some((action, grant)) = granted else { return Ok(None) };
        let mut held = self.held.lock().await;
        if !held.contains_key(origin) {
            let (secrets, mut redactor) =
                (self.means.release(self.app, action, &grant.need).await?, grant.redactor.clone());
            secrets.iter().for_each(|(_, value)| redactor.add(value.expose()));
            let scope =
                json!({ "user": user(&self.means.trail.principal), "keys": keys(&secrets) });
            let pairs = grant
                .headers
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.render(&scope)?)));
            held.insert(
                origin.clone(),
                Arc::new(Credentials { headers: header_map(pairs)?, redactor }),
            );
        }
        Ok(held.get(origin).cloned())
    }
}

fn masked(response: Response, credentials: Arc<Credentials>, origin: &Origin) -> Result<Relayed> {
    if response
        .header("content-encoding")
        .is_some_and(|coding| !coding.eq_ignore_ascii_case("identity"))
    {
        return Err(Code::Forbidden.because(format!(
            "{origin} has compressed its reply unasked, so that cannot be searched for credentials and is withheld."
        )));
    }
    let mask = |(name, value): (&header::HeaderName, &HeaderValue)| {
        let mut bytes = value.as_bytes().to_vec();
        credentials.redactor.mask(&mut bytes);
        Some((name.clone(), HeaderValue::from_bytes(&bytes).ok()?))
    };
    // A session's cookie is as good as the credential that has earned it.
    let headers = response
        .headers()
        .iter()
        .filter(|(name, _)| *name != header::SET_COOKIE)
        .filter_map(mask)
        .collect();
    let status = response.status();
    Ok(Relayed {
        status,
        headers,
        body: masked_body(response.chunks(usize::MAX).boxed(), credentials).boxed(),
    })
}

fn masked_body(
    chunks: impl Stream<Item = Result<Bytes>> + Unpin,
    credentials: Arc<Credentials>,
) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(
        (chunks.fuse(), Vec::new(), credentials),
        async |(mut chunks, mut pending, credentials)| {
            let held = match chunks.try_next().await? {
                Some(chunk) => {
                    pending.extend_from_slice(&chunk);
                    let doubtful = credentials.redactor.mask(&mut pending);
                    pending.split_off(pending.len() - doubtful)
                }
                None if pending.is_empty() => return Ok(None),
                None => Vec::new(),
            };
            Ok(Some((pending.into(), (chunks, held, credentials))))
        },
    )
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_masked_however_the_reply_is_cut_up(before in 0..400_usize, after in 0..400_usize, size in 1..300_usize) {
            const SECRET: &str = "tok-4f9a1c7e";
            let around = |middle: &str| format!("{}{middle}{}", "<".repeat(before), ">".repeat(after)).into_bytes();
            let mut redactor = Redactor::default();
            redactor.add(SECRET);
            let chunks = Vec::from_iter(around(SECRET).chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
            let body = masked_body(stream::iter(chunks), Arc::new(Credentials { headers: HeaderMap::new(), redactor }));
            let given: Vec<_> = body.try_collect().now_or_never().unwrap().unwrap();
            prop_assert_eq!(given.concat(), around(&"*".repeat(SECRET.len())));
        }
    }
}
