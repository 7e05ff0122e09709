//! The spans of a message's way in and out, and how a trace crosses a process or a pause.

use std::{collections::HashMap, fmt};

use dispatchd_domain::{Address, AppName, Code, Request, Trace};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The span that this code is running in.
pub fn current() -> Option<Trace> {
    Context::map_current(|context| {
        context.has_active_span().then_some(())?;
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(context, &mut headers);
        headers.remove(Trace::HEADER).map(Trace)
    })
}

/// Whether a trace is worth looking up.
pub fn are_on() -> bool {
    tracing::span_enabled!(tracing::Level::INFO)
}

/// `route` is the pattern, which holds nothing that the caller wrote.
pub fn http_request(method: &str, route: &str, caller: Option<&Trace>) -> Span {
    let (name, method) = match method {
        "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" => (method, method),
        _ => ("HTTP", "_OTHER"),
    };
    open("server", format_args!("{name} {route}"), caller, || {
        vec![text("http.request.method", method), text("http.route", route)]
    })
}

pub fn grpc_request(path: &str, caller: Option<&Trace>) -> Span {
    let method = path.trim_start_matches('/');
    open("server", format_args!("{method}"), caller, || {
        vec![text("rpc.system.name", "grpc"), text("rpc.method", method)]
    })
}

pub fn http_response(span: &Span, status: u16) {
    span.set_attribute("http.response.status_code", i64::from(status));
    if status >= 500 {
        fail_as(span, status.to_string());
    }
}

/// A message is being stored as a task.
pub fn accept(request: &Request) -> Span {
    open("internal", format_args!("accept {}", request.app), None, || {
        vec![text("dispatchd.app", &request.app), text("dispatchd.task.id", &request.task)]
    })
}

/// An envelope has come over the bus.
pub fn envelope(system: &'static str, app: &AppName, sender: Option<&Trace>) -> Span {
    messaging("consumer", "process", (system, app.as_str()), sender)
}

/// A platform's event is being stored.
pub fn channel_receive(channel: &str) -> Span {
    messaging("consumer", "receive", (CHANNEL, channel), None)
}

/// A platform's stored event is being acted on.
pub fn channel_process(from: &Address, received: Option<&Trace>) -> Span {
    messaging("consumer", "process", (CHANNEL, &from.channel), received)
}

/// One try at a delivery.
pub fn channel_send(to: &Address, task: Option<&Trace>) -> Span {
    messaging("producer", "send", (CHANNEL, &to.channel), task)
}

/// It takes the code alone, since an error's message may quote what someone wrote.
pub fn fail(span: &Span, code: Code) {
    fail_as(span, code.as_str().to_owned());
}

const CHANNEL: &str = "dispatchd.channel";

fn fail_as(span: &Span, kind: String) {
    span.set_attribute("error.type", kind.clone());
    span.set_status(Status::error(kind));
}

fn messaging(
    kind: &'static str,
    operation: &'static str,
    (system, destination): (&'static str, &str),
    parent: Option<&Trace>,
) -> Span {
    open(kind, format_args!("{operation} {destination}"), parent, || {
        vec![
            text("messaging.system", system),
            text("messaging.operation.name", operation),
            text("messaging.operation.type", operation),
            text("messaging.destination.name", destination),
        ]
    })
}

/// With no `parent`, it goes under the span that this code is running in.
pub(crate) fn open(
    kind: &'static str,
    name: fmt::Arguments<'_>,
    parent: Option<&Trace>,
    attributes: impl FnOnce() -> Vec<KeyValue>,
) -> Span {
    // As a child in `tracing`'s own tree, it would keep its parent from ending.
    let span = tracing::info_span!(parent: None, "span", otel.name = %name, otel.kind = kind);
    if span.is_disabled() {
        return span;
    }
    let parent = parent.map_or_else(Context::current, |Trace(header)| {
        let headers = HashMap::from([(Trace::HEADER.to_owned(), header.clone())]);
        TraceContextPropagator::new().extract(&headers)
    });
    if let Err(error) = span.set_parent(parent) {
        tracing::debug!(%error, "a span has lost its parent");
    }
    describe(&span, attributes);
    span
}

pub(crate) fn describe(span: &Span, attributes: impl FnOnce() -> Vec<KeyValue>) {
    if !span.is_disabled() {
        attributes().into_iter().for_each(|pair| span.set_attribute(pair.key, pair.value));
    }
}

pub(crate) fn text(key: &'static str, value: impl ToString) -> KeyValue {
    KeyValue::new(key, value.to_string())
}
