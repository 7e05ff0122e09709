//! Server-sent events.

use std::{convert::Infallible, time::Duration};

use actix_web::{HttpResponse, http::header::CACHE_CONTROL, web::Bytes};
use futures::{Stream, StreamExt, stream};
use serde_json::Value;

/// Keeps proxies, and clients with a read timeout of five seconds, from dropping a quiet stream.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub fn event_stream(frames: impl Stream<Item = Vec<u8>> + 'static) -> HttpResponse {
    let kept_alive = stream::unfold(Box::pin(frames), async |mut frames| {
        let frame = tokio::time::timeout(KEEP_ALIVE, frames.next())
            .await
            .unwrap_or_else(|_| Some(b":\n\n".into()))?;
        Some((Ok::<_, Infallible>(Bytes::from(frame)), frames))
    });
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(kept_alive)
}

/// `field` is an `id` or an `event`, with its value.
pub fn frame((field, value): (&str, impl std::fmt::Display), data: &Value) -> Vec<u8> {
    format!("{field}: {value}\ndata: {data}\n\n").into()
}
