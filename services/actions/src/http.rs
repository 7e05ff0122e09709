//! The `http` runner. A value is data wherever it goes: it cannot change the request's shape.

use dispatchd_domain::{Code, Result, Trace, abridge, percent_encoded};
use dispatchd_net::{Http, Method, Request, Url, header};
use dispatchd_telemetry::spans;
use dispatchd_workspace::{Body, HttpRunner, Template};
use serde_json::Value;

use crate::{Call, Halt, QUOTE_BYTES, headers::header_map, output_of};

pub(crate) async fn run(
    http: &Http,
    runner: &HttpRunner,
    scope: &Value,
    id: &str,
    call: &Call,
) -> Result<Value, Halt> {
    let failed = |cause: String| Code::ActionFailed.because(cause);
    let response = http.send(request(runner, scope, id)?).await.map_err(|unsent| {
        let error = failed(unsent.error.message);
        if unsent.may_have_arrived { call.in_doubt(error) } else { error }
    })?;
    if let Some((connection, challenge)) =
        call.action.auth.as_ref().zip(Halt::challenge_in(&response))
    {
        return Err(Halt::sign_in(connection, challenge));
    }
    let status = response.status();
    let body = response.bytes(call.max_reply_bytes).await.map_err(|error| {
        let limit = if error.code == Code::TooLarge { " (limits.requestBytes)" } else { "" };
        failed(format!("the service answered {status}, but {error}{limit}"))
    })?;
    if status.is_redirection() {
        return Err(failed(format!(
            "the service answered {status}, and redirects to another origin are not followed"
        ))
        .into());
    }
    if !status.is_success() {
        let said = abridge(&call.quote(&body).await?, QUOTE_BYTES);
        return Err(failed(format!("the service answered {status}: {said}")).into());
    }
    Ok(output_of(&body)?)
}

fn request(runner: &HttpRunner, scope: &Value, id: &str) -> Result<Request> {
    let invalid = |cause: String| Code::InvalidInput.because(cause);
    let body = runner.body.as_ref().and_then(|body| match body {
        Body::Json(json) => Some(("application/json", json.render(scope)?.to_string())),
        Body::Form(form) => {
            Some(("application/x-www-form-urlencoded", form_encoded(&form.render(scope)?, true)))
        }
    });

    let defaults = [("accept", "application/json, */*;q=0.5"), ("idempotency-key", id)].into_iter();
    let defaults =
        defaults.chain(body.as_ref().map(|(kind, _)| (header::CONTENT_TYPE.as_str(), *kind)));
    let trace = spans::current();
    let defaults = defaults.chain(trace.as_ref().map(|Trace(span)| (Trace::HEADER, span.as_str())));
    let bearer = scope["auth"]["token"].as_str().map(|token| format!("Bearer {token}"));
    let defaults = defaults.chain(bearer.as_deref().map(|bearer| ("authorization", bearer)));
    let declared = runner
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.render(scope)?)));
    let headers =
        header_map(defaults.map(|(name, value)| (name, value.to_owned())).chain(declared))?;

    let method = Method::try_from(runner.method)
        .map_err(|error| Code::Internal.because(error.to_string()))?;
    Ok(Request {
        method,
        url: url(runner, scope).map_err(invalid)?,
        headers,
        body: body.map(|(_, text)| text.into()),
    })
}

fn url(runner: &HttpRunner, scope: &Value) -> Result<Url, String> {
    let mut has_empty_value = false;
    let address = runner.address.render_with(scope, |value| {
        has_empty_value |= value.is_empty();
        percent_encoded(value)
    });
    // An empty value would turn /orders/1 into /orders/, and no encoding hides `..` from a URL parser.
    let address = address
        .filter(|_| !has_empty_value)
        .ok_or("a value in the URL's path is missing or empty")?;
    if address.split('/').any(|segment| matches!(segment, "." | "..")) {
        return Err("`.` and `..` cannot be values in the URL's path".into());
    }

    let written =
        runner.url_query.iter().filter_map(|pair| pair.render_with(scope, percent_encoded));
    let listed = runner
        .query
        .iter()
        .filter_map(|query| query.render(scope))
        .map(|query| form_encoded(&query, false));
    let query: Vec<_> = written.chain(listed).filter(|pairs| !pairs.is_empty()).collect();
    let mut url = Url::parse(&address).map_err(|error| format!("the URL is not valid: {error}"))?;
    url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
    Ok(url)
}

/// Nests as `a[b]=1`. A list is `a[0]=1&a[1]=2` if `indexed`, and otherwise `a=1&a=2` where it can be.
pub(crate) fn form_encoded(fields: &Value, indexed: bool) -> String {
    fn flatten(name: &str, value: &Value, indexed: bool, pairs: &mut Vec<(String, String)>) {
        match value {
            Value::Null => {}
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, field)| flatten(&format!("{name}[{key}]"), field, indexed, pairs)),
            Value::Array(items) => {
                for (n, item) in items.iter().enumerate() {
                    let name = if indexed || item.is_object() || item.is_array() {
                        format!("{name}[{n}]")
                    } else {
                        name.to_owned()
                    };
                    flatten(&name, item, indexed, pairs);
                }
            }
            _ => pairs.push((name.to_owned(), Template::text_of(value).into_owned())),
        }
    }
    let mut pairs = Vec::new();
    fields
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| flatten(name, value, indexed, &mut pairs));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
