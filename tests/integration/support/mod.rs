mod client;
pub(crate) mod collector;
pub(crate) mod fake;
mod grpc;
mod mcp;
pub(crate) mod platform;
pub(crate) mod provider;
pub(crate) mod proxy;
pub(crate) mod servers;
mod site;
mod window;
#[macro_use]
mod stage;
pub(crate) mod stub;
mod talk;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub(crate) use client::*;
pub(crate) use fake::{Act, Fake};
pub(crate) use grpc::*;
pub(crate) use mcp::*;
pub(crate) use site::*;
pub(crate) use stage::Stage;
pub(crate) use talk::*;
pub(crate) use window::*;

/// Makes two tests of an `async fn(Engine)`.
macro_rules! on_both_engines {
    ($($(#[$needs:meta])? $test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            $(#[$needs])?
            async fn embedded() {
                super::$test($crate::support::Engine::Embedded).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres and NATS: use tests/run"]
            async fn cluster() {
                super::$test($crate::support::Engine::Cluster).await;
            }
        }
    )*};
}

/// Asserts that a text, or a JSON value's text, holds each of the phrases.
macro_rules! assert_says {
    ($text:expr, $($phrase:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(let phrase = $phrase.to_string();
        assert!(text.contains(&phrase), "expected {phrase:?} in:\n{text}");)+
    }};
}

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[expect(clippy::disallowed_methods, reason = "the tests' one look at their environment")]
pub(crate) fn optional_setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub(crate) fn setting(name: &str) -> String {
    optional_setting(name).unwrap_or_else(|| panic!("{name} is not set: use tests/run"))
}

/// Waits for a condition. The limit only ends a test that would hang.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) fn unique() -> String {
    format!("t{:016x}", rand::random::<u64>())
}

/// Objects inside one another.
pub(crate) fn nested(levels: usize) -> serde_json::Value {
    (0..levels).fold(1.into(), |inner, _| serde_json::json!({ "a": inner }))
}

/// `base` with the fields of `more` laid over it.
pub(crate) fn merged(mut base: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(crate) async fn nats() -> async_nats::Client {
    async_nats::ConnectOptions::with_user_and_password("tester".into(), "tester".into())
        .connect(setting("DISPATCHD_TEST_NATS"))
        .await
        .unwrap()
}

/// A new P-256 key, as PEM.
pub(crate) fn signing_key() -> String {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem()
}

pub(crate) fn hmac_hex(key: &str, text: &str) -> String {
    use hmac::{KeyInit, Mac};
    hex::encode(
        hmac::Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())
            .unwrap()
            .chain_update(text)
            .finalize()
            .into_bytes(),
    )
}
