//! gRPC, in 1.0 and 0.3. On the wire a response is a stream of one, so every method is served as a stream.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use dispatchd_a2a::{
    Asked, Dialect, Form, Method, RpcError,
    protobuf::{self, Side},
    wire::error_code,
};
use dispatchd_admin::Vantage;
use dispatchd_domain::{Error, Result, Trace, abridge};
use dispatchd_identity::{ACT_AS, Member, Presented};
use dispatchd_net::grpc::{Verbatim, status};
use dispatchd_telemetry::spans;
use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use tonic::{
    Code, Request, Response, Status,
    body::Body,
    codegen::{Bytes, Service, http},
    server::{Grpc, NamedService, ServerStreamingService},
    service::Routes,
};
use tracing::Instrument;

use super::{Reply, statuses};
use crate::{ACT_IN, Gateway, caller::body_limit};

impl Gateway {
    /// A2A's two services, for the node's gRPC port.
    pub fn grpc_routes(self: &Arc<Self>) -> Routes {
        Routes::new(Version::<false>(self.clone())).add_service(Version::<true>(self.clone()))
    }

    async fn answer_grpc(
        self: Arc<Self>,
        dialect: Dialect,
        request: http::Request<Body>,
    ) -> http::Response<Body> {
        let (revision, vantage) = (self.agents.revision(), self.admin.vantage(None, true));
        let (head, body) = request.into_parts();
        let text = |name| Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()));
        let [authorization, act_as, org, version, trace] =
            ["authorization", ACT_AS, ACT_IN, "a2a-version", Trace::HEADER].map(text);
        let admit = async {
            // The service's name has said which version this is.
            Dialect::of(version.as_deref(), dialect)?;
            let name = head.uri.path().rsplit('/').next().unwrap_or_default();
            let unknown = || {
                RpcError::new(
                    error_code::METHOD_NOT_FOUND,
                    format!("There is no method {:?}.", abridge(name, 80)),
                )
            };
            let form = Form::new(dialect, Method::named(dialect, name).ok_or_else(unknown)?);
            let presented = Presented {
                authorization: authorization.as_deref(),
                act_as: act_as.as_deref(),
                org: org.as_deref(),
                // The app is named only in the message, so a JWT that is for one app does not do here.
                audiences: &[format!("{}/", vantage.root), vantage.root.clone()],
                ..Presented::default()
            };
            Ok((form, self.admit(&revision, presented).await?))
        };
        let (form, member) = match admit.await {
            Ok(admitted) => admitted,
            Err(refusal) => return refuse(&refusal).into_http(),
        };
        let span = spans::grpc_request(
            &protobuf::path(form),
            trace.map(|trace| Trace(trace.into())).as_ref(),
        );
        let mut server =
            Grpc::new(Verbatim).max_decoding_message_size(body_limit(member.as_ref(), &revision).0);
        let call = Call { gateway: self, form, member, vantage };
        server.server_streaming(call, http::Request::from_parts(head, body)).instrument(span).await
    }
}

#[derive(Clone)]
struct Version<const IS_LEGACY: bool>(Arc<Gateway>);

impl<const IS_LEGACY: bool> NamedService for Version<IS_LEGACY> {
    const NAME: &'static str = if IS_LEGACY { protobuf::LEGACY_SERVICE } else { protobuf::SERVICE };
}

impl<const IS_LEGACY: bool> Service<http::Request<Body>> for Version<IS_LEGACY> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (gateway, dialect) =
            (self.0.clone(), if IS_LEGACY { Dialect::LegacyProto } else { Dialect::Current });
        Box::pin(async move { Ok(gateway.answer_grpc(dialect, request).await) })
    }
}

/// A call whose headers have been read, and which waits for its message.
#[derive(Clone)]
struct Call {
    gateway: Arc<Gateway>,
    form: Form,
    member: Option<Member>,
    vantage: Vantage,
}

type Messages = BoxStream<'static, Result<Bytes, Status>>;

impl ServerStreamingService<Bytes> for Call {
    type Response = Bytes;
    type ResponseStream = Messages;
    type Future = BoxFuture<'static, Result<Response<Messages>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        let answer = self.clone().answer(request.into_inner());
        Box::pin(async { answer.await.map(Response::new).map_err(|refusal| refuse(&refusal)) })
    }
}

impl Call {
    async fn answer(self, message: Bytes) -> Result<Messages, RpcError> {
        let Self { gateway, form, member, vantage } = self;
        let asked =
            Asked::read(form, form.read_params(protobuf::decode(form, Side::Request, &message)?))?;
        drop(message);
        let results = match gateway.perform(member.as_ref(), None, &vantage, asked).await? {
            Reply::Result(result) => stream::iter([Ok(result)]).boxed(),
            Reply::Stream(items) => items,
        };
        let encode = move |result: Result<_>| {
            protobuf::encode(form, Side::Response, result?).map(Bytes::from)
        };
        Ok(results
            .map(move |result| encode(result).map_err(|error: Error| refuse(&error.into())))
            .boxed())
    }
}

fn refuse(error: &RpcError) -> Status {
    let code = match statuses(error).1 {
        "INVALID_ARGUMENT" => Code::InvalidArgument,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        "PERMISSION_DENIED" => Code::PermissionDenied,
        "NOT_FOUND" => Code::NotFound,
        "FAILED_PRECONDITION" => Code::FailedPrecondition,
        "RESOURCE_EXHAUSTED" => Code::ResourceExhausted,
        "UNIMPLEMENTED" => Code::Unimplemented,
        "UNAVAILABLE" => Code::Unavailable,
        "DEADLINE_EXCEEDED" => Code::DeadlineExceeded,
        _ => Code::Internal,
    };
    status(code, &error.cause, error.reasons())
}
