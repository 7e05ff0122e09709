//! JSON-RPC and HTTP+JSON, whose streams are server-sent events.

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Bytes, Data, Payload},
};
use dispatchd_a2a::{
    Asked, Dialect, RpcError, rest,
    rpc::{Incoming, failure, success},
    wire::JsonRpcId,
};
use dispatchd_domain::{Code, Result};
use dispatchd_identity::Member;
use futures::StreamExt;
use serde_json::Value;

use super::{Reply, statuses};
use crate::{
    Gateway,
    caller::{body, version},
    error::{Refusal, head},
    event_stream,
};

/// How a binding wraps a result or a refusal.
#[derive(Clone)]
enum Framing {
    JsonRpc(JsonRpcId),
    Rest(Dialect),
}

pub(crate) async fn json_rpc(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let (member, body) = match read(&gateway, &request, payload).await {
        Ok(read) => read,
        Err(error) => return Framing::JsonRpc(JsonRpcId::Null).refuse(&error.into()),
    };
    let legacy = if request.path().ends_with("/_agent-native/a2a") {
        Dialect::Native
    } else {
        Dialect::Legacy
    };
    let Incoming { id, asked } =
        Incoming::parse(Dialect::of(version(&request).as_deref(), legacy), &body);
    drop(body);
    respond(&gateway, &request, member, asked, Framing::JsonRpc(id)).await
}

pub(crate) async fn rest(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    // The router has decoded what it matched, and an id may hold an encoded slash.
    let depth = request.match_pattern().unwrap_or_default().matches('/').count();
    let path = request.uri().path().splitn(depth + 1, '/').last().unwrap_or_default();
    let version = version(&request);
    let framing = Framing::Rest(rest::dialect_of(version.as_deref(), path));
    let (member, body) = match read(&gateway, &request, payload).await {
        Ok(read) => read,
        Err(error) => return framing.refuse(&error.into()),
    };
    let asked = rest::read(
        version.as_deref(),
        request.method().as_str(),
        path,
        request.query_string(),
        &body,
    );
    drop(body);
    respond(&gateway, &request, member, asked, framing).await
}

/// Where a remote agent says that it has news. The answer tells nothing of whether the token was right.
pub(crate) async fn callback(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let path = request.match_info();
    gateway.agents.prod(&path.query("task").parse()?, path.query("token")).await?;
    // A sender that is cut off before it has written all would try again.
    let limit = gateway.agents.revision().workspace.limits.request_bytes;
    let mut read = 0;
    payload
        .take_while(|chunk| {
            read += chunk.as_ref().map_or(limit, Bytes::len);
            std::future::ready(read < limit)
        })
        .count()
        .await;
    Ok(HttpResponse::NoContent().finish())
}

async fn read(
    gateway: &Gateway,
    request: &HttpRequest,
    payload: Payload,
) -> Result<(Option<Member>, Bytes)> {
    let revision = gateway.agents.revision();
    let member = gateway.visitor(&revision, request).await?;
    let body = body(member.as_ref(), &revision, request, payload).await?;
    Ok((member, body))
}

async fn respond(
    gateway: &Gateway,
    request: &HttpRequest,
    member: Option<Member>,
    asked: Result<Asked, RpcError>,
    framing: Framing,
) -> HttpResponse {
    let (app, vantage) = (request.match_info().get("app"), gateway.vantage(request));
    let reply = async { Ok(gateway.perform(member.as_ref(), app, &vantage, asked?).await?) };
    let items = match reply.await {
        Ok(Reply::Result(result)) => {
            return HttpResponse::Ok()
                .content_type(framing.media_type())
                .body(framing.success(&result));
        }
        Ok(Reply::Stream(items)) => items,
        Err(error) => return framing.refuse(&error),
    };
    let frames = items.map(move |item| match item {
        Ok(item) => [b"data: ", framing.success(&item).as_slice(), b"\n\n"].concat(),
        Err(error) => {
            [b"event: error\ndata: ", framing.failure(&error.into()).as_slice(), b"\n\n"].concat()
        }
    });
    event_stream(frames)
}

impl Framing {
    fn media_type(&self) -> &'static str {
        if matches!(self, Self::Rest(Dialect::Current)) {
            "application/a2a+json"
        } else {
            "application/json"
        }
    }

    fn success(&self, result: &Value) -> Vec<u8> {
        match self {
            Self::JsonRpc(id) => success(id, result),
            Self::Rest(_) => result.to_string().into(),
        }
    }

    fn failure(&self, error: &RpcError) -> Vec<u8> {
        match self {
            Self::JsonRpc(id) => failure(id, error),
            Self::Rest(dialect) => error.to_rest(*dialect, statuses(error)).to_string().into(),
        }
    }

    /// In JSON-RPC, the protocol's own errors come with status 200. Those that a client's HTTP layer acts on keep theirs.
    fn refuse(&self, error: &RpcError) -> HttpResponse {
        let code = error.cause.code;
        let for_http = code.is_transient()
            || matches!(
                code,
                Code::Unauthenticated | Code::Forbidden | Code::NotFound | Code::TooLarge
            );
        let status = match self {
            Self::JsonRpc(_) if !for_http => StatusCode::OK,
            _ => {
                StatusCode::from_u16(statuses(error).0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            }
        };
        head(code).status(status).content_type(self.media_type()).body(self.failure(error))
    }
}
