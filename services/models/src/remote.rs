//! Calling a model over HTTP: attempts, stalls and retries, whatever its format.

use std::{ops::ControlFlow, time::Duration};

use dispatchd_domain::{Code, MAX_NESTING, Native, Redactor, Reply, Result, Usage, nests_too_deep};
use dispatchd_net::{HeaderMap, HeaderName, HeaderValue, Http, Method, Request, Response, header};
use dispatchd_workspace::{Provider, Remote};
use futures::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Miss, Prompt, Remedy, TextSink, cost,
    failure::Failure,
    formats::{self, Draft, Json, Outbound, Stop},
    gauge::output_tokens,
    transcript::{self, Amends},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for a longer wait is treated as down.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// Ends a stream that keeps itself alive with pings.
const MAX_REPLY_TIME: Duration = Duration::from_secs(60 * 60);
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Where the formats keep their limit on output.
const OUTPUT_LIMITS: [&str; 4] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/generationConfig/maxOutputTokens",
];
/// A connection is reused only if its body is read to the end, which normally follows at once.
const DRAIN: Duration = Duration::from_millis(100);

pub(crate) async fn reply(
    http: &Http,
    model: &Remote,
    prompt: &Prompt,
    sink: &mut dyn TextSink,
) -> Result<Reply, Miss> {
    let (mut retries, mut amends) = (0, Amends::default());
    let (mut usage, mut remedy) = (Usage::default(), None);
    let (code, cause) = loop {
        sink.restart();
        let attempt =
            timeout(MAX_REPLY_TIME, attempt(http, model, prompt, &mut amends, sink)).await;
        match attempt
            .unwrap_or_else(|_| Err(Failure::passing("did not finish its reply in an hour")))
        {
            Ok(reply) => return Ok(reply),
            Err(Failure::StaleThinking(_)) if !amends.without_thinking => {
                amends.without_thinking = true
            }
            Err(Failure::StaleThinking(cause) | Failure::Rejected(cause)) => {
                break (Code::ModelRejected, cause);
            }
            Err(Failure::Overflow(cause, billed)) => {
                (usage, remedy) = (billed, Some(Remedy::ShorterPrompt));
                break (
                    Code::ModelRejected,
                    format!("{cause}. The prompt is too long, even without the earlier messages"),
                );
            }
            Err(Failure::CutShort(billed)) => {
                (usage, remedy) =
                    (billed, is_rationed(model, prompt).then_some(Remedy::MoreOutput));
                let cause =
                    "reached its output limit before it had finished. Raise its maxOutputTokens";
                break (Code::ModelRejected, cause.to_owned());
            }
            Err(Failure::Denied(cause)) => break (Code::ModelDenied, cause),
            Err(Failure::Passing { cause, wait: Some(wait) }) if wait > MAX_WAIT => {
                break (
                    Code::ModelUnavailable,
                    format!("{cause}, and asks for a wait of {} seconds", wait.as_secs()),
                );
            }
            Err(Failure::Passing { cause, .. }) if retries == model.retries => {
                let attempts = if retries == 0 {
                    String::new()
                } else {
                    format!(" ({} attempts)", retries + 1)
                };
                break (Code::ModelUnavailable, cause + &attempts);
            }
            Err(Failure::Passing { cause, wait }) => {
                let wait = wait.unwrap_or_else(|| backoff(retries));
                tracing::warn!(%model, cause = redacted(model, cause), ?wait, "the model call will be made again");
                tokio::time::sleep(wait).await;
                retries += 1;
            }
        }
    };
    Err(Miss {
        error: code.because(format!("The model {model} {}.", redacted(model, cause))),
        usage,
        remedy,
    })
}

/// Whether the call has less room for its output than the model is usually given.
fn is_rationed(model: &Remote, prompt: &Prompt) -> bool {
    prompt.output_limit.is_some_and(|limit| limit < output_tokens(model))
}

fn backoff(retries: u32) -> Duration {
    FIRST_BACKOFF
        .saturating_mul(2_u32.saturating_pow(retries))
        .min(MAX_BACKOFF)
        .mul_f64(rand::random_range(0.75..=1.0))
}

/// Some servers quote the key that they refuse. It must go before the quote is cut, or half would stay.
fn redactor(model: &Remote) -> Redactor {
    let mut redactor = Redactor::default();
    model.api_key.iter().for_each(|key| redactor.add_if_telling(key));
    redactor
}

fn redacted(model: &Remote, mut text: String) -> String {
    redactor(model).text(&mut text);
    text
}

async fn attempt(
    http: &Http,
    model: &Remote,
    prompt: &Prompt,
    amends: &mut Amends,
    sink: &mut dyn TextSink,
) -> Result<Reply, Failure> {
    let format = formats::of(model.provider);
    let request = request(
        model,
        format.request(model, prompt, &transcript::build(model, prompt, *amends)),
        prompt.output_limit,
    )?;
    let stalled = |_| {
        Failure::passing(format!(
            "stalled: it sent nothing for {:?} (stallTimeout)",
            model.stall_timeout
        ))
    };
    let mut events = timeout(model.stall_timeout, open(http, model, request))
        .await
        .map_err(stalled)??
        .events(MAX_REPLY_BYTES);

    let mut reader = format.reader();
    while let Some(data) = timeout(model.stall_timeout, events.next()).await.map_err(stalled)? {
        let data = data.map_err(|error| Failure::passing(format!("failed: {error}")))?;
        let data = if data.contains(r#""error""#) { redacted(model, data) } else { data };
        if !data.trim().is_empty() && reader.read(data.trim(), sink)? == ControlFlow::Break(()) {
            if timeout(DRAIN, events.count()).await.is_err() {
                tracing::debug!(%model, "the stream stayed open after its last event");
            }
            break;
        }
    }
    let draft = reader
        .finish()?
        .ok_or_else(|| Failure::passing("ended its stream before the reply was complete"))?;
    if draft.stop == Stop::Finished && draft.is_empty() {
        // Claude would do the same again. Other servers may take no user message after a result.
        amends.urged = model.provider == Provider::Anthropic;
        return Err(Failure::passing("gave an empty reply"));
    }
    finish(model, prompt, draft, *amends)
}

fn request(
    model: &Remote,
    outbound: Outbound<'_>,
    output_limit: Option<u32>,
) -> Result<Request, Failure> {
    let mut url = model.base_url.clone();
    url.set_path(&format!("{}/{}", model.base_url.path().trim_end_matches('/'), outbound.path));
    if let Some((name, value)) = outbound.query {
        url.query_pairs_mut().append_pair(name, value);
    }

    let mut headers = HeaderMap::from_iter([(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    )]);
    for (name, value) in outbound.headers {
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Failure::Denied("has a key that cannot go in a header".into()))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::from_static(name), value);
    }

    let mut settings = outbound.settings;
    model.options.iter().for_each(|(key, option)| merge(&mut settings, key, option));
    // After the options, which may set a limit of their own.
    for (place, paid_for) in
        output_limit.into_iter().flat_map(|limit| OUTPUT_LIMITS.map(|place| (place, limit)))
    {
        if let Some(limit) =
            settings.pointer_mut(place).filter(|limit| limit.as_u64() > Some(paid_for.into()))
        {
            *limit = paid_for.into();
        }
    }
    let settings = settings.as_object().into_iter().flatten();
    let lists = outbound.lists.into_iter();
    let lists = lists.filter(|(key, list)| !list.is_empty() && !model.options.contains_key(*key));
    let fields = settings
        .map(|(key, value)| (key.as_str(), Json::Value(value)))
        .chain(lists.map(|(key, list)| (key, Json::List(list))));
    let body = serde_json::to_vec(&Json::Object(fields.collect()))
        .map_err(|error| Failure::Rejected(format!("cannot be sent this prompt: {error}")))?;
    Ok(Request { method: Method::POST, url, headers, body: Some(body.into()) })
}

/// Lays an option over the request. Maps are merged, and `null` removes a field.
fn merge(target: &mut Value, key: &str, option: &Value) {
    let Value::Object(fields) = target else { return };
    match (fields.get_mut(key), option) {
        (Some(inner @ Value::Object(_)), Value::Object(options)) => {
            options.iter().for_each(|(key, option)| merge(inner, key, option))
        }
        (_, Value::Null) => drop(fields.shift_remove(key)),
        _ => drop(fields.insert(key.to_owned(), option.clone())),
    }
}

async fn open(http: &Http, model: &Remote, request: Request) -> Result<Response, Failure> {
    let response = http
        .send(request)
        .await
        .map_err(|unsent| Failure::passing(format!("cannot be reached: {}", unsent.error)))?;
    if !response.status().is_success() {
        return Err(Failure::of_response(response, &redactor(model)).await);
    }
    match response.header("content-type") {
        Some(kind) if kind.contains("html") || kind.contains("json") => Err(Failure::Denied(
            format!("answered with {kind}, not an event stream. Check its baseUrl"),
        )),
        _ => Ok(response),
    }
}

fn finish(
    model: &Remote,
    prompt: &Prompt,
    draft: Draft,
    Amends { without_thinking: thinking_reset, urged }: Amends,
) -> Result<Reply, Failure> {
    let is_empty = draft.is_empty();
    let Draft { mut text, calls, blocks, mut usage, stop } = draft;
    usage.usd = cost::usd(model, &usage);
    match stop {
        // A call that was cut short could do half of what was meant.
        Stop::Length if is_empty || !calls.is_empty() => return Err(Failure::CutShort(usage)),
        Stop::Window if is_empty || !calls.is_empty() => {
            return Err(Failure::Overflow("ran out of room in its context window".into(), usage));
        }
        Stop::Length if is_rationed(model, prompt) => {
            text.push_str("\n\n(The answer was cut off where the budget ran out.)")
        }
        Stop::Length | Stop::Window => {
            text.push_str("\n\n(The answer was cut off at the model's output limit.)")
        }
        Stop::Finished | Stop::Paused => {}
    }
    if calls.iter().map(|call| &call.input).chain([&blocks]).any(nests_too_deep) {
        return Err(Failure::passing(format!(
            "nested its reply more than {MAX_NESTING} levels deep"
        )));
    }
    let native = Native { origin: model.to_string(), blocks, thinking_reset, urged };
    Ok(Reply { text, calls, paused: stop == Stop::Paused, native: Some(native), usage })
}
