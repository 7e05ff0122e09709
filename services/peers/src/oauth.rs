//! OAuth 2.0's client credentials grant.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::SecretValue;
use dispatchd_net::{Egress, HeaderMap, Http, Method, Request, Url, sensitive_header};
use form_urlencoded::{Serializer, byte_serialize};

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

/// A token, and how long it lasts. The client shows itself by Basic authentication, which RFC 6749 has every server take.
pub async fn access_token(http: &Http, grant: Grant<'_>) -> Result<(SecretValue, Duration)> {
    let [id, secret] = [grant.client_id, grant.client_secret]
        .map(|text| String::from_iter(byte_serialize(text.as_bytes())));
    let basic = format!("Basic {}", STANDARD.encode(format!("{id}:{secret}")));
    let headers = [
        ("authorization", basic.as_str()),
        ("content-type", "application/x-www-form-urlencoded"),
        ("accept", "application/json"),
    ];
    let fields = [
        ("grant_type", Some("client_credentials")),
        ("scope", grant.scope),
        ("audience", grant.audience),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let request = Request {
        method: Method::POST,
        url: grant.token_url.clone(),
        headers: headers
            .into_iter()
            .filter_map(|(name, value)| sensitive_header(name, value))
            .collect(),
        body: Some(Serializer::new(String::new()).extend_pairs(fields).finish().into()),
    };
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
