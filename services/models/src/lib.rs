//! Model providers behind one call: [`Models::reply`].

mod cost;
mod failure;
mod formats;
mod remote;
mod scripted;
mod transcript;

use std::collections::BTreeMap;

use dispatchd_domain::{AppName, Code, Exchange, Origin, Reply, Result, SecretName, SecretValue};
use dispatchd_net::Http;
use dispatchd_workspace::{Model, Remote};
use serde_json::Value;

pub struct Prompt {
    pub app: AppName,
    pub instructions: String,
    pub tools: Vec<Tool>,
    pub history: Vec<Exchange>,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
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
    ) -> Result<Reply> {
        let find = |name: &str| {
            models
                .get(name)
                .ok_or_else(|| Code::Misconfigured.because(format!("No model is named {name}.")))
        };
        let model = find(name)?;
        let error = match self.ask_with(model, prompt, keys, sink).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        let fallback = match model {
            // What one model refuses to answer is not shopped to another.
            Model::Remote(remote) if error.code != Code::ModelRejected => {
                remote.fallback.as_deref()
            }
            Model::Remote(_) | Model::Scripted(_) => None,
        };
        let Some(fallback) = fallback else { return Err(error) };
        tracing::warn!(model = name, fallback, %error, "using the fallback model");
        let second = self.ask_with(find(fallback)?, prompt, keys, sink).await;
        second.map_err(|second| {
            second.code.because(format!("{error} The fallback failed too. {second}"))
        })
    }

    async fn ask_with(
        &self,
        model: &Model,
        prompt: &Prompt,
        keys: &impl Keys,
        sink: &mut dyn TextSink,
    ) -> Result<Reply> {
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
    ) -> Result<Reply> {
        match model {
            Model::Scripted(script) => Ok(scripted::reply(script, prompt, sink)),
            Model::Remote(remote) => remote::reply(&self.http, remote, prompt, sink).await,
        }
    }
}
