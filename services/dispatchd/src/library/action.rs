//! Actions that are Rust functions.

use std::{fmt::Display, sync::Arc};

use dispatchd_domain::Principal;
use dispatchd_workspace::{Function, FunctionRunner};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A function that is offered on every surface, as an action's file is.
#[must_use]
pub struct Action(pub(super) Function);

/// Whom a call is for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// An email, `service:NAME`, or another name with no `@` for a caller who is not a person.
    pub email: String,
    /// Their organization.
    pub org: String,
    /// The same whenever this call is repeated. Use it as an idempotency key.
    pub call_id: String,
}

impl Action {
    /// Its input's schema is that of `Input`, which is a struct. The model chooses it by `description`, and is told of an error's text.
    ///
    /// `run` must not block, and is dropped at the action's timeout.
    pub fn new<Input, Output, Failure, Running>(
        app: &str,
        name: &str,
        description: &str,
        run: impl Fn(Input, Caller) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema,
        Output: Serialize,
        Failure: Display,
        Running: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        // Not every provider follows a reference.
        let settings = SchemaSettings::default()
            .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
        let keys = json!({ "description": description, "inputSchema": settings.into_generator().into_root_schema_for::<Input>() });
        let runner = FunctionRunner(Arc::new(move |input, Principal { subject, org, .. }, id| {
            let caller =
                Caller { email: subject.clone(), org: org.clone(), call_id: id.to_owned() };
            let running = serde_json::from_value(input).map(|input| run(input, caller));
            Box::pin(async move {
                let output = running
                    .map_err(|error| format!("its input does not fit: {error}"))?
                    .await
                    .map_err(|failure| failure.to_string())?;
                serde_json::to_value(output)
                    .map_err(|error| format!("it ran, but its result is not JSON: {error}"))
            })
        }));
        Self(Function { app: app.to_owned(), name: name.to_owned(), keys, runner })
    }

    /// It changes nothing, and so may be repeated after a crash.
    pub fn read_only(self) -> Self {
        self.with("readOnly", true)
    }

    /// Sets any other key of an action's file, such as `needsApproval`, `allow` or `chatUI`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.keys[key] = value.into();
        self
    }
}
