//! Model providers behind one call: [`Models::reply`].

mod cost;
mod failure;
mod formats;
mod remote;
mod scripted;
mod transcript;

use std::collections::BTreeMap;

use dispatchd_domain::{AppName, Code, Exchange, Reply, Result};
use dispatchd_net::Http;
use dispatchd_workspace::Model;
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
        sink: &mut dyn TextSink,
    ) -> Result<Reply> {
        let find = |name: &str| {
            models
                .get(name)
                .ok_or_else(|| Code::Misconfigured.because(format!("No model is named {name}.")))
        };
        let model = find(name)?;
        let error = match self.ask(model, prompt, sink).await {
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
        let second = self.ask(find(fallback)?, prompt, sink).await;
        second.map_err(|second| {
            second.code.because(format!("{error} The fallback failed too. {second}"))
        })
    }

    /// Asks one model, with its retries.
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
