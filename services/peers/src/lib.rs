//! The client of any A2A server: each binding, in each dialect, behind one set of calls.
//!
//! It holds no state and decides nothing about trust: its user says where it may go, and with what.

mod fault;
mod grpc;
mod http;
mod oauth;
pub mod runtime;

use std::time::Duration;

use dispatchd_a2a::{Binding, Form, Interface, Method, Outgoing, Report, Standing, rpc};
use dispatchd_bus::Bus;
use dispatchd_domain::{Code, MessageId, Principal};
use dispatchd_net::{Egress, HeaderMap, Http};
use dispatchd_telemetry::spans;
use futures::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

pub use crate::{
    fault::{Fault, Kind},
    http::{base_of, fetch_card},
    oauth::{Grant, access_token},
};

const TIMEOUT: Duration = Duration::from_secs(20);
/// A stream can go silent without ending.
const LONGEST_STREAM: Duration = Duration::from_mins(1);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, Fault>;
/// The results of one request, as the server has written them.
type Results = BoxStream<'static, Result<Value>>;

pub struct Peer<'a> {
    pub interface: &'a Interface,
    pub carrier: Carrier<'a>,
    /// The most that one response may hold.
    pub max_bytes: usize,
}

pub enum Carrier<'a> {
    Web(Web<'a>),
    Nats { bus: &'a Bus, caller: &'a Principal },
}

#[derive(Clone)]
pub struct Web<'a> {
    pub http: &'a Http,
    pub egress: Egress,
    pub headers: HeaderMap,
}

impl Peer<'_> {
    /// It has a `limit` of its own, since some servers respond only when their work is done.
    pub async fn send(&self, message: &Outgoing<'_>, limit: Duration) -> Result<Report> {
        let result = within(limit, self.call_for_ever(Method::Send, message.to_params())).await?;
        Report::read(Method::Send, result).map_err(Fault::refused)
    }

    /// The last message comes too, since some servers have their answer nowhere else.
    pub async fn look(&self, task: &str) -> Result<Report> {
        self.report(Method::Get, json!({ "id": task, "historyLength": 1 })).await
    }

    pub async fn cancel(&self, task: &str) -> Result<Report> {
        self.report(Method::Cancel, json!({ "id": task })).await
    }

    pub async fn set_webhook(&self, task: &str, url: &str) -> Result<()> {
        let webhook = json!({ "taskId": task, "id": "dispatchd", "url": url });
        self.call(Method::SetWebhook, webhook).await.map(drop)
    }

    pub async fn extended_card(&self) -> Result<Value> {
        self.call(Method::Card, json!({})).await
    }

    /// Waits until the task is `settled`, for as long as that takes. A stream only says when to
    /// look, so one that breaks or skips items loses nothing.
    pub async fn attend(&self, task: &str, settled: impl Fn(&Standing) -> bool) -> Result<Report> {
        let (mut streams, mut pause) = (self.interface.streams, FIRST_POLL);
        loop {
            if std::mem::take(&mut streams) {
                if let Err(Fault { error, .. }) = within(LONGEST_STREAM, self.news(task)).await {
                    tracing::debug!(%error, "a remote task is polled, since its stream has brought no news");
                }
            } else {
                tokio::time::sleep(pause).await;
                pause = SLOWEST_POLL.min(pause * 2);
            }
            let report = self.look(task).await?;
            if settled(&report.standing) {
                return Ok(report);
            }
        }
    }

    async fn news(&self, task: &str) -> Result<()> {
        let form = Form::new(self.interface.dialect, Method::Subscribe);
        let mut items = self.open(form, json!({ "id": task })).await?;
        while let Some(item) = items.next().await {
            if Report::is_news(&form.read_result(item?)) {
                break;
            }
        }
        Ok(())
    }

    async fn report(&self, method: Method, params: Value) -> Result<Report> {
        Report::read(method, self.call(method, params).await?).map_err(Fault::refused)
    }

    async fn call(&self, method: Method, params: Value) -> Result<Value> {
        within(TIMEOUT, self.call_for_ever(method, params)).await
    }

    async fn call_for_ever(&self, method: Method, params: Value) -> Result<Value> {
        let form = Form::new(self.interface.dialect, method);
        let first = self.open(form, params).await?.next().await;
        first
            .unwrap_or_else(|| Err(Kind::Unsure.because("it gave no result")))
            .map(|result| form.read_result(result))
    }

    async fn open(&self, form: Form, mut params: Value) -> Result<Results> {
        if let Some(tenant) = &self.interface.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        match (&self.carrier, self.interface.binding) {
            (Carrier::Web(web), Binding::Grpc) => grpc::open(self, web, form, params).await,
            (Carrier::Web(web), _) => http::open(self, web, form, params).await,
            (Carrier::Nats { bus, caller }, _) => {
                let (agent, trace) = (&self.interface.url, spans::current());
                let response =
                    bus.ask(agent, caller, trace.as_ref(), rpc_request(form, params).into()).await;
                let response = response.map_err(|error| match error.code {
                    Code::Unreachable => Kind::Unsent.because(error.message),
                    _ => Fault::refused(error),
                })?;
                Ok(one(rpc_result(&response)?))
            }
        }
    }
}

/// Ends `work` as a remote agent that is too slow.
async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    dispatchd_net::within(limit, "it", work).await.map_err(Fault::broken)?
}

fn one(result: Value) -> Results {
    futures::stream::iter([Ok(result)]).boxed()
}

fn rpc_request(form: Form, params: Value) -> Vec<u8> {
    let name = form.method.name(form.dialect);
    rpc::request(MessageId::generate().as_str(), name, &form.write_params(params))
}

fn rpc_result(response: &[u8]) -> Result<Value> {
    rpc::outcome(response).ok_or_else(|| Fault::off_spec("JSON-RPC"))?.map_err(Fault::from)
}
