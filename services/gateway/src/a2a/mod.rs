//! A2A's bindings. Each reads a request into an [`Asked`], and frames what comes of it.

pub(crate) mod grpc;
pub(crate) mod http;

use dispatchd_a2a::{Asked, RpcError};
use dispatchd_admin::Vantage;
use dispatchd_agents::Served;
use dispatchd_domain::Result;
use dispatchd_identity::{Member, no_credential};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde_json::Value;

use crate::{Gateway, error::status};

/// In the request's own dialect.
enum Reply {
    Result(Value),
    Stream(BoxStream<'static, Result<Value>>),
}

impl Gateway {
    /// `named` is the app in the request's path.
    async fn perform(
        &self,
        member: Option<&Member>,
        named: Option<&str>,
        vantage: &Vantage,
        asked: Asked,
    ) -> Result<Reply> {
        let app = self.agents.revision().workspace.app(asked.app(named)?).cloned();
        let Asked { form, operation, .. } = asked;
        let app =
            app.map_err(|missing| if member.is_some() { missing } else { no_credential() })?;
        Ok(match self.agents.serve(member, &app, operation).await? {
            Served::Result(result) => {
                Reply::Result(form.write_result(result.await?).unwrap_or_default())
            }
            Served::Card(card) => {
                Reply::Result(self.admin.card_to_json(&card, vantage, form.dialect)?)
            }
            Served::Stream(items) => Reply::Stream(
                items
                    .try_filter_map(move |item| std::future::ready(Ok(form.write_result(item))))
                    .boxed(),
            ),
        })
    }
}

/// The HTTP status of a refusal, and the name of its gRPC status.
fn statuses(error: &RpcError) -> (u16, &'static str) {
    error.statuses().unwrap_or_else(|| {
        let http = status(error.cause.code).as_u16();
        let grpc = match http {
            400 | 413 | 415 => "INVALID_ARGUMENT",
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            409 => "FAILED_PRECONDITION",
            429 => "RESOURCE_EXHAUSTED",
            503 => "UNAVAILABLE",
            504 => "DEADLINE_EXCEEDED",
            _ => "INTERNAL",
        };
        (http, grpc)
    })
}
