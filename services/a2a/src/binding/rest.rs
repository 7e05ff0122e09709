//! HTTP+JSON: which path stands for which method.

use a2a::error_code;
use dispatchd_domain::{Code, abridge, percent_encoded};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{
    Asked, Dialect, Form, Method, RpcError,
    dialect::{Fields, camel_name, version_missing},
};

const LEGACY_PREFIX: &str = "v1/";

/// The specification's text has POST for a subscription, and its protobuf file GET.
#[rustfmt::skip]
const ROUTES: [(Method, &str, &str); 13] = [
    (Method::Send, "POST", "message:send"),
    (Method::Stream, "POST", "message:stream"),
    (Method::Subscribe, "POST", "tasks/{id}:subscribe"),
    (Method::Subscribe, "GET", "tasks/{id}:subscribe"),
    (Method::Cancel, "POST", "tasks/{id}:cancel"),
    (Method::Get, "GET", "tasks/{id}"),
    (Method::List, "GET", "tasks"),
    (Method::SetWebhook, "POST", "tasks/{taskId}/pushNotificationConfigs"),
    (Method::ListWebhooks, "GET", "tasks/{taskId}/pushNotificationConfigs"),
    (Method::GetWebhook, "GET", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Method::DeleteWebhook, "DELETE", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Method::Card, "GET", "extendedAgentCard"),
    (Method::Card, "GET", "card"),
];

/// A request, for a client.
pub struct Call {
    pub verb: &'static str,
    /// Below the interface's URL, and encoded.
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub body: Option<Vec<u8>>,
}

/// The dialect in which to refuse a request for this path.
pub fn dialect_of(version: Option<&str>, path: &str) -> Dialect {
    let is_current = matches!(Dialect::of(version, Dialect::LegacyProto), Ok(Dialect::Current));
    if path.starts_with(LEGACY_PREFIX) && !is_current {
        Dialect::LegacyProto
    } else {
        Dialect::Current
    }
}

/// `path` is below the interface's URL, and as it was sent.
pub fn read(
    version: Option<&str>,
    verb: &str,
    path: &str,
    query: &str,
    body: &[u8],
) -> Result<Asked, RpcError> {
    let dialect = Dialect::of(version, Dialect::LegacyProto)?;
    let found = match dialect {
        Dialect::Current => with_tenant(verb, path),
        _ => path
            .strip_prefix(LEGACY_PREFIX)
            .and_then(|path| route(verb, path))
            .filter(|(method, _)| *method != Method::List),
    };
    let Some((method, in_path)) = found else {
        let what = format!("{verb} {}", abridge(path, 200));
        return Err(match with_tenant(verb, path) {
            Some(_) if !path.starts_with(LEGACY_PREFIX) => version_missing(&what),
            Some(_) | None => RpcError::new(
                error_code::METHOD_NOT_FOUND,
                format!("A2A {} has no route {what}.", dialect.version()),
            ),
        });
    };

    let body = match body.trim_ascii() {
        [] => Value::Null,
        body => serde_json::from_slice(body).map_err(|error| {
            RpcError::new(error_code::PARSE_ERROR, format!("The body is not valid JSON: {error}."))
        })?,
    };
    if !body.is_null() && !body.is_object() {
        return Err(Code::InvalidInput.because("The body must be a JSON object.").into());
    }
    let form = Form::new(dialect, method);
    let in_query = form_urlencoded::parse(query.as_bytes()).map(|(key, text)| {
        let key = camel_name(&key);
        let is_text = !matches!(key.as_str(), "historyLength" | "pageSize" | "includeArtifacts");
        let typed = serde_json::from_str(&text.to_lowercase()).ok().filter(|_| !is_text);
        (key, typed.unwrap_or_else(|| Value::from(text)))
    });
    let in_path = in_path.into_iter().map(|(key, text)| (key.to_owned(), text.into()));
    let params = Fields::of(form.read_params(body));
    let params =
        in_query.chain(in_path).fold(params, |params, (key, value)| params.set(&key, value));
    Asked::read(form, params.into())
}

/// `params` are those of 1.0.
pub fn write(form: Form, params: Value) -> Option<Call> {
    let is_legacy = form.dialect != Dialect::Current;
    let mut routes = ROUTES.into_iter().filter(|(method, ..)| *method == form.method);
    let (_, verb, pattern) =
        if is_legacy && form.method == Method::Card { routes.next_back() } else { routes.next() }?;
    let encoded = |key: &str| params[key].as_str().map(percent_encoded);
    let mut path = match encoded("tenant") {
        _ if is_legacy => LEGACY_PREFIX.to_owned(),
        tenant => tenant.map(|tenant| tenant + "/").unwrap_or_default(),
    };
    for (place, piece) in pattern.split(['{', '}']).enumerate() {
        path += &if place % 2 == 0 { piece.to_owned() } else { encoded(piece)? };
    }
    let length = params["historyLength"].as_u64();
    let query = Vec::from_iter(length.map(|length| ("historyLength", length.to_string())));
    let body = (verb == "POST").then(|| form.write_params(params).to_string().into());
    Some(Call { verb, path, query, body })
}

type Routed = (Method, Vec<(&'static str, String)>);

fn with_tenant(verb: &str, path: &str) -> Option<Routed> {
    route(verb, path).or_else(|| {
        let (tenant, path) = path.split_once('/')?;
        let (method, mut values) = route(verb, path)?;
        values.push(("tenant", decoded(tenant)));
        Some((method, values))
    })
}

fn route(verb: &str, path: &str) -> Option<Routed> {
    let mut routes = ROUTES.into_iter().filter(|(_, known, _)| *known == verb);
    routes.find_map(|(method, _, pattern)| Some((method, values(pattern, path)?)))
}

/// What stands in the pattern's places, if the path fits it.
fn values(pattern: &'static str, path: &str) -> Option<Vec<(&'static str, String)>> {
    if pattern.split('/').count() != path.split('/').count() {
        return None;
    }
    let mut values = Vec::new();
    for (expected, given) in pattern.split('/').zip(path.split('/')) {
        match expected.strip_prefix('{').and_then(|place| place.split_once('}')) {
            Some((key, suffix)) => values.push((key, decoded(given.strip_suffix(suffix)?))),
            None if expected == given => {}
            None => return None,
        }
    }
    Some(values)
}

fn decoded(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
