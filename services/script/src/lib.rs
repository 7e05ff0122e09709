//! JavaScript, run in steps and within limits.
//!
//! A program can reach nothing by itself. It runs until all that is left is to wait, and gives the
//! calls that it waits for. Whoever drives it makes them, and [answers](Machine::answer). No thread
//! is held in between.

mod apart;
mod engine;

use std::time::Duration;

use dispatchd_domain::{Code, Error, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{apart::Apart, engine::Engine};
pub use crate::{
    apart::run_if_engine,
    engine::{SyntaxError, check},
};

/// The type declarations of a script action.
pub const TYPES: &str = include_str!("../dispatchd.d.ts");

/// Endless loops must leave threads for everything else that blocks.
static COMPUTING: Semaphore = Semaphore::const_new(64);

/// A module whose default export is a function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// What a stack trace calls it.
    pub name: String,
    pub text: String,
}

/// What the function is called with.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// `input` and `ctx`.
    Action { input: Value, user: Value, call: String },
    /// `tools`. The clock stands still, and random numbers follow from the seed.
    Program { now: i64, seed: u32 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: usize,
    /// For all its steps together. Waiting does not count.
    pub computing: Duration,
}

impl Limits {
    fn out_of_time(self) -> Error {
        Code::LimitReached.because(format!(
            "it has computed for more than {:?} (limits.scriptTime)",
            self.computing
        ))
    }
}

/// Calls are numbered from 0, in the order of their making.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct HostCall {
    pub name: String,
    pub input: Value,
}

/// What has happened since the last one.
#[derive(Default, Serialize, Deserialize)]
pub struct Step {
    pub calls: Vec<HostCall>,
    pub logs: Vec<String>,
    /// What the function has returned, once it has. Calls that it did not await may still be open.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub returned: Option<Value>,
    /// Why it cannot go on.
    pub failure: Option<Error>,
}

fn even_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

pub struct Machine(Place);

enum Place {
    /// An app's own script, which must start at once.
    Here(Engine),
    /// What a model has written.
    Apart(Box<Apart>),
}

impl Machine {
    pub async fn start(source: Source, setting: Setting, limits: Limits) -> Result<(Self, Step)> {
        let _turn = COMPUTING.acquire().await.map_err(crashed)?;
        if let Setting::Program { .. } = setting {
            let (apart, step) = Apart::start(source, setting, limits).await?;
            return Ok((Self(Place::Apart(apart.into())), step));
        }
        compute(move |unwanted| {
            let mut engine = Engine::new(limits)?;
            let step = engine.start(&source, &setting, unwanted);
            Ok((Self(Place::Here(engine)), step))
        })
        .await
    }

    /// Each answer has the number of its call.
    pub async fn answer(self, answers: Vec<(usize, Result<Value>)>) -> Result<(Self, Step)> {
        let answers = answers.into_iter().map(|(number, answer)| match answer {
            Ok(value) => json!([number, { "value": value }]),
            Err(error) => json!([number, { "error": error }]),
        });
        let answers = Value::from_iter(answers).to_string();
        let _turn = COMPUTING.acquire().await.map_err(crashed)?;
        match self.0 {
            Place::Apart(mut apart) => {
                let step = apart.step(answers).await;
                Ok((Self(Place::Apart(apart)), step))
            }
            Place::Here(mut engine) => {
                compute(move |unwanted| {
                    let step = engine.answer(&answers, unwanted);
                    Ok((Self(Place::Here(engine)), step))
                })
                .await
            }
        }
    }
}

/// For a program that has not returned, and has no call open.
pub fn stuck() -> Error {
    Code::ActionFailed.because("it waits for a promise that nothing will settle")
}

/// The token is canceled when the future is dropped.
async fn compute<T: Send + 'static>(
    work: impl FnOnce(CancellationToken) -> Result<T> + Send + 'static,
) -> Result<T> {
    let unwanted = CancellationToken::new();
    let _wanted = unwanted.clone().drop_guard();
    tokio::task::spawn_blocking(move || work(unwanted)).await.map_err(crashed)?
}

fn crashed(cause: impl std::fmt::Display) -> Error {
    Code::Internal.because(format!("JavaScript crashed: {cause}"))
}
