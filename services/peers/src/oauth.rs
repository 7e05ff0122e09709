//! OAuth 2.0's client credentials grant.

use std::time::Duration;

use dispatchd_domain::SecretValue;
use dispatchd_net::{Egress, HeaderMap, Http, OAuthClient, Url};

use crate::{Fault, Kind, Result, TIMEOUT, Web, http::json, within};

const MAX_BYTES: usize = 256 << 10;
/// For a token that does not say.
const DEFAULT_LIFE: Duration = Duration::from_mins(5);
const LONGEST_LIFE: Duration = Duration::from_hours(24);

pub struct Grant<'a> {
    pub token_url: &'a Url,
    pub client_id: &'a str,
    pub client_secret: &'a str,
    pub scope: Option<&'a str>,
    pub audience: Option<&'a str>,
}

/// A token, and how long it lasts.
pub async fn access_token(http: &Http, grant: Grant<'_>) -> Result<(SecretValue, Duration)> {
    let client =
        OAuthClient { id: grant.client_id, secret: Some(grant.client_secret), is_in_form: false };
    let [scope, audience] = [grant.scope, grant.audience].map(Option::unwrap_or_default);
    let request = client.request(
        grant.token_url.clone(),
        &[("grant_type", "client_credentials"), ("scope", scope), ("audience", audience)],
    );
    let ask = async {
        let web = Web { http, egress: Egress::Anywhere, headers: HeaderMap::new() };
        let answer =
            json(&web.send(request).await?.bytes(MAX_BYTES).await.map_err(Fault::broken)?)?;
        let token = answer["access_token"]
            .as_str()
            .and_then(|token| SecretValue::from_bytes(token.as_bytes()).ok());
        let life = answer["expires_in"].as_u64().map_or(DEFAULT_LIFE, Duration::from_secs);
        Ok((token.ok_or_else(|| Fault::off_spec("a token"))?, life.min(LONGEST_LIFE)))
    };
    within(TIMEOUT, ask).await.map_err(|fault| Fault {
        // Nothing has gone to the agent itself.
        kind: if fault.may_pass() { Kind::Unsent } else { Kind::Refused },
        error: fault.error.context("its token endpoint gave no token"),
    })
}
