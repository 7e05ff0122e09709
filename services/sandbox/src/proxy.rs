//! The proxy. It opens no tunnel: it reads every request, over HTTPS too, and hands it to the [`Exit`].

use std::{
    convert::Infallible,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use dispatchd_domain::{Code, Error, Result, cause_chain};
use dispatchd_net::{HeaderMap, Method, Relayed, Request, StatusCode, Url, header};
use futures::{TryStreamExt, stream};
use http_body_util::{
    BodyExt, Empty, Full, LengthLimitError, Limited, StreamBody, combinators::UnsyncBoxBody,
};
use hyper::{
    Response,
    body::{Frame, Incoming},
    http::uri,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::{Exit, authority::Authority};

/// Further ones wait. Package managers open about 50.
const MAX_CONNECTIONS: usize = 64;
const MAX_REFUSALS: usize = 5;
/// These describe one connection, and not the message.
const OF_ONE_HOP: [&str; 10] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

type Body = UnsyncBoxBody<Bytes, Error>;

pub(crate) struct Proxy {
    listener: std::net::TcpListener,
    authority: Authority,
    max_body_bytes: usize,
}

/// The proxy, while one command runs.
struct Shift<'a> {
    proxy: &'a Proxy,
    exit: &'a dyn Exit,
    refusals: Mutex<Vec<String>>,
}

impl Proxy {
    pub(crate) fn new(listener: std::net::TcpListener, max_body_bytes: usize) -> Result<Self> {
        listener.set_nonblocking(true).map_err(failed)?;
        Ok(Self { listener, authority: Authority::new()?, max_body_bytes })
    }

    pub(crate) fn authority(&self) -> String {
        self.authority.pem()
    }

    /// Also gives the first few refusals, since most programs show only a status.
    pub(crate) async fn serve_during<T>(
        &self,
        exit: &dyn Exit,
        work: impl Future<Output = T>,
    ) -> Result<(T, Vec<String>)> {
        // What an earlier command has left waiting must not go out under this one's policy.
        while self.listener.accept().is_ok() {}
        let listener = self.listener.try_clone().and_then(TcpListener::from_std).map_err(failed)?;

        let shift = Shift { proxy: self, exit, refusals: Mutex::default() };
        let connections = stream::poll_fn(|context| listener.poll_accept(context).map(Some));
        let serving =
            connections.try_for_each_concurrent(MAX_CONNECTIONS, |(connection, _)| async {
                if let Err(error) = shift.converse(connection).await {
                    tracing::debug!(
                        error = cause_chain(&*error),
                        "a connection from a sandbox has broken off"
                    );
                }
                Ok(())
            });
        let serving = async {
            if let Err(error) = serving.await {
                shift.note(&failed(error));
            }
            std::future::pending().await
        };
        let done = tokio::select! { done = work => done, never = serving => never };
        Ok((done, std::mem::take(&mut *locked(&shift.refusals))))
    }
}

impl Shift<'_> {
    async fn converse(
        &self,
        connection: TcpStream,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        connection.set_nodelay(true)?;
        let tunnel = Mutex::new(None);
        let plain = service_fn(|request: hyper::Request<Incoming>| async {
            match request.uri().authority().cloned().filter(|_| request.method() == Method::CONNECT)
            {
                Some(to) => {
                    *locked(&tunnel) = Some((to, hyper::upgrade::on(request)));
                    Ok(Response::new(Empty::new().map_err(|never| match never {}).boxed_unsync()))
                }
                None => self.answer(None, request).await,
            }
        });
        http1::Builder::new()
            .serve_connection(TokioIo::new(connection), plain)
            .with_upgrades()
            .await?;

        let Some((to, upgrade)) = locked(&tunnel).take() else { return Ok(()) };
        let secure =
            self.proxy.authority.acceptor(to.host())?.accept(TokioIo::new(upgrade.await?)).await?;
        let inside = service_fn(|request| self.answer(Some(&to), request));
        Ok(http1::Builder::new().serve_connection(TokioIo::new(secure), inside).await?)
    }

    async fn answer(
        &self,
        tunnel: Option<&uri::Authority>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let relayed = async { self.exit.relay(self.read(tunnel, request).await?).await };
        let (status, headers, body) = match relayed.await {
            Ok(Relayed { status, headers, body }) => (
                status,
                end_to_end(headers),
                BodyExt::boxed_unsync(StreamBody::new(body.map_ok(Frame::data))),
            ),
            Err(error) => {
                self.note(&error);
                let status = if error.code.is_transient() {
                    StatusCode::BAD_GATEWAY
                } else {
                    StatusCode::FORBIDDEN
                };
                let plain = HeaderMap::from_iter([(
                    header::CONTENT_TYPE,
                    header::HeaderValue::from_static("text/plain"),
                )]);
                (
                    status,
                    plain,
                    Full::from(format!("{error}\n")).map_err(|never| match never {}).boxed_unsync(),
                )
            }
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    /// A tunnel's host is the one that it was opened to, whatever its requests say.
    async fn read(
        &self,
        tunnel: Option<&uri::Authority>,
        request: hyper::Request<Incoming>,
    ) -> Result<Request> {
        let (head, body) = request.into_parts();
        let address = match tunnel {
            Some(to) => format!(
                "https://{to}/{}",
                head.uri
                    .path_and_query()
                    .map_or("", |path| path.as_str().strip_prefix('/').unwrap_or_default())
            ),
            None => head.uri.to_string(),
        };
        let url = Url::parse(&address).map_err(|error| {
            Code::InvalidInput.because(format!("The request's URL is not valid: {error}."))
        })?;

        let limit = self.proxy.max_body_bytes;
        let body = Limited::new(body, limit).collect().await.map_err(|error| match error
            .is::<LengthLimitError>(
        ) {
            true => Code::TooLarge
                .because(format!("A request's body may take {limit} bytes (limits.requestBytes).")),
            false => Code::InvalidInput.because(format!("The request has broken off: {error}.")),
        })?;
        let body = Some(body.to_bytes()).filter(|body| !body.is_empty());
        Ok(Request { method: head.method, url, headers: end_to_end(head.headers), body })
    }

    fn note(&self, error: &Error) {
        let mut refusals = locked(&self.refusals);
        if refusals.len() < MAX_REFUSALS && !refusals.contains(&error.message) {
            refusals.push(error.message.clone());
        }
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    OF_ONE_HOP.into_iter().for_each(|name| drop(headers.remove(name)));
    headers
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(error: io::Error) -> Error {
    Code::Internal.because(format!("The sandbox's proxy has failed: {error}"))
}
