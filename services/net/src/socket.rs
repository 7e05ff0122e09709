//! WebSockets, opened by the HTTP client so that its proxy and its trust hold for them too.

use dispatchd_domain::{Code, Result};
use reqwest::{StatusCode, Url, Version, header};
pub use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{Http, broken};

pub type Socket = WebSocketStream<reqwest::Upgraded>;

/// A client that only opens sockets. HTTP/2, which the other would agree to, cannot be upgraded.
#[derive(Clone, Debug)]
pub struct Sockets(reqwest::Client);

impl Sockets {
    pub fn new() -> Result<Self> {
        Http::build(reqwest::ClientBuilder::http1_only).map(Self)
    }

    /// Opens a `ws://` or `wss://` address. A message of more than `max_bytes` is an error.
    pub async fn open(&self, address: &str, max_bytes: usize) -> Result<Socket> {
        let url =
            address.strip_prefix("ws").and_then(|rest| Url::parse(&format!("http{rest}")).ok());
        let url =
            url.ok_or_else(|| Code::Unreachable.because("the address is not a WebSocket's"))?;
        let key = generate_key();
        let request = self.0.get(url).version(Version::HTTP_11);
        let request =
            request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket");
        let request = request
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);

        let response = request.send().await.map_err(broken)?;
        let (status, proof) =
            (response.status(), response.headers().get(header::SEC_WEBSOCKET_ACCEPT));
        if status != StatusCode::SWITCHING_PROTOCOLS
            || proof.is_none_or(|proof| *proof != derive_accept_key(key.as_bytes()))
        {
            return Err(Code::Unreachable
                .because(format!("the server answered {status}, and opened no WebSocket")));
        }
        let config = WebSocketConfig::default()
            .max_message_size(Some(max_bytes))
            .max_frame_size(Some(max_bytes));
        let stream = response.upgrade().await.map_err(broken)?;
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await)
    }
}
