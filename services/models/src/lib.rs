//! Model providers behind one call: [`Models::reply`].

mod cost;
mod failure;
mod formats;
mod gauge;
mod remote;
mod scripted;
mod transcript;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use dispatchd_domain::{
    AppName, Code, Error, Exchange, Origin, Reply, Result, SecretName, SecretValue, Usage,
};
use dispatchd_net::Http;
use dispatchd_telemetry::{genai, metrics, spans};
use dispatchd_workspace::{Model, Remote};
pub use gauge::{BYTES_PER_TOKEN, Gauge, tokens_of};
pub use scripted::NOTE as SCRIPTED_NOTE;
use serde_json::Value;
use tracing::Instrument;

pub struct Prompt {
    pub app: AppName,
    /// The profile of the sub-agent that asks, if it has one.
    pub profile: Option<String>,
    pub instructions: String,
    pub tools: Vec<Tool>,
    pub history: Vec<Exchange>,
    /// The most output tokens that have been paid for.
    pub output_limit: Option<u32>,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Arc<Value>,
}

/// A model call that gave no reply.
#[derive(Debug)]
pub struct Miss {
    pub error: Error,
    /// What the provider has billed all the same, if it said.
    pub usage: Usage,
    pub remedy: Option<Remedy>,
}

/// What would let the call succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    ShorterPrompt,
    /// It was cut short by [`Prompt::output_limit`].
    MoreOutput,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self { error, usage: Usage::default(), remedy: None }
    }
}

/// Takes a reply's text as it arrives.
pub trait TextSink: Send {
    /// A new attempt begins, and the text so far no longer counts.
    fn restart(&mut self);
    fn push(&mut self, text: &str);
}

/// For a caller who only wants the finished reply.
impl TextSink for () {
    fn restart(&mut self) {}
    fn push(&mut self, _: &str) {}
}

/// Gives a model's key from the vault, at the moment of use.
pub trait Keys: Sync {
    fn key(
        &self,
        name: &SecretName,
        to: Origin,
    ) -> impl Future<Output = Result<SecretValue>> + Send;
}

pub struct Models {
    http: Http,
}

impl Models {
    pub fn new(http: Http) -> Self {
        Self { http }
    }

    /// Asks the model `name`, with its retries, and then its fallback if it could not be reached.
    pub async fn reply(
        &self,
        models: &BTreeMap<String, Model>,
        name: &str,
        prompt: &Prompt,
        keys: &impl Keys,
        sink: &mut dyn TextSink,
    ) -> Result<Reply, Miss> {
        let find = |name: &str| {
            models
                .get(name)
                .ok_or_else(|| Code::Misconfigured.because(format!("No model is named {name}.")))
        };
        let model = find(name)?;
        let miss = match self.observed((name, model), prompt, keys, sink).await {
            Ok(reply) => return Ok(reply),
            Err(miss) => miss,
        };
        let fallback = match model {
            // What one model refuses to answer is not shopped to another.
            Model::Remote(remote) if miss.error.code != Code::ModelRejected => {
                remote.fallback.as_deref()
            }
            Model::Remote(_) | Model::Scripted(_) => None,
        };
        let Some(fallback) = fallback else { return Err(miss) };
        let error = miss.error;
        tracing::warn!(model = name, fallback, %error, "using the fallback model");
        let second = self.observed((fallback, find(fallback)?), prompt, keys, sink).await;
        second.map_err(|second| {
            let both = format!("{error} The fallback failed too. {}", second.error);
            Miss { error: second.error.code.because(both), ..second }
        })
    }

    async fn observed(
        &self,
        (name, model): (&str, &Model),
        prompt: &Prompt,
        keys: &impl Keys,
        sink: &mut dyn TextSink,
    ) -> Result<Reply, Miss> {
        let id = match model {
            Model::Remote(remote) => remote.model.as_str(),
            Model::Scripted(_) => name,
        };
        let span = genai::chat(model.provider().name(), id, &prompt.instructions, &prompt.history);
        let began = Instant::now();
        let answer = self.ask_with(model, prompt, keys, sink).instrument(span.clone()).await;
        let usage = answer.as_ref().map_or_else(|miss| &miss.usage, |reply| &reply.usage);
        metrics::model_called(&prompt.app, name, answer.is_ok(), usage, began.elapsed());
        answer
            .inspect(|reply| genai::chat_replied(&span, reply))
            .inspect_err(|miss| spans::fail(&span, miss.error.code))
    }

    async fn ask_with(
        &self,
        model: &Model,
        prompt: &Prompt,
        keys: &impl Keys,
        sink: &mut dyn TextSink,
    ) -> Result<Reply, Miss> {
        if let Model::Remote(remote) = model
            && let Some(name) = &remote.vaulted_key
        {
            let key = keys.key(name, Origin::from(&remote.base_url)).await?;
            let keyed = Remote { api_key: Some(key.expose().to_owned()), ..*remote.clone() };
            return remote::reply(&self.http, &keyed, prompt, sink).await;
        }
        self.ask(model, prompt, sink).await
    }

    /// Asks one model whose key is not in the vault, with its retries.
    pub async fn ask(
        &self,
        model: &Model,
        prompt: &Prompt,
        sink: &mut dyn TextSink,
    ) -> Result<Reply, Miss> {
        match model {
            Model::Scripted(script) => Ok(scripted::reply(script, prompt, sink)),
            Model::Remote(remote) => remote::reply(&self.http, remote, prompt, sink).await,
        }
    }
}
