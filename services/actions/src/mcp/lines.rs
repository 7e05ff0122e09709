//! What a node keeps between calls: each web server's handshake with each person, and each program.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use dispatchd_workspace::CommandRunner;
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    Fault,
    line::{Line, Way},
    program::Program,
    web::Endpoint,
};

const MOST_GREETINGS: usize = 10_000;
const PROGRAM_REST: Duration = Duration::from_mins(15);

/// An organization, a subject, a connection and its address.
type Key = [String; 4];

pub struct Lines {
    greetings: Cache<Key, Greeting>,
    /// By connection. A call has its program to itself, since nothing else says which call a question belongs to.
    programs: DashMap<String, Arc<Mutex<Option<Resting>>>>,
}

#[derive(Clone)]
enum Greeting {
    Streamable {
        version: String,
        session: Option<String>,
    },
    /// Its session ends with its stream, so each call opens one.
    Sse,
}

struct Resting {
    line: Line,
    /// A digest of its words and its environment.
    started_with: [u8; 32],
    since: Instant,
}

/// If it is dropped, as by a timeout, its program is killed.
pub(super) struct Held {
    pub(super) line: Line,
    started_with: [u8; 32],
    place: OwnedMutexGuard<Option<Resting>>,
}

impl Default for Lines {
    fn default() -> Self {
        Self { greetings: Cache::new(MOST_GREETINGS), programs: DashMap::new() }
    }
}

impl Lines {
    /// Ends the programs that have long had no call, or with `all` every one that has none now.
    pub fn close_unused(&self, all: bool) {
        for mut place in
            self.programs.iter().filter_map(|place| place.clone().try_lock_owned().ok())
        {
            place.take_if(|resting| all || resting.since.elapsed() > PROGRAM_REST);
        }
    }

    pub(super) async fn dial(&self, key: &Key, endpoint: Endpoint) -> Result<Line, Fault> {
        match self.greetings.get(key) {
            Some(Greeting::Streamable { version, session }) => {
                return Ok(endpoint.line(version, session));
            }
            Some(Greeting::Sse) => return greet_by_sse(endpoint).await,
            None => {}
        }
        let mut line = endpoint.clone().line(String::new(), None);
        let is_modern = match line.discover().await {
            Err(Fault::Broken(_)) => false,
            discovered => discovered?,
        };
        match if is_modern { Ok(()) } else { line.initialize().await } {
            Ok(()) => {
                let session =
                    if let Way::Web(web) = &line.way { web.session.clone() } else { None };
                self.greetings.insert(
                    key.clone(),
                    Greeting::Streamable { version: line.version.clone(), session },
                );
                Ok(line)
            }
            Err(refusal @ Fault::Refused(400 | 404 | 405, _)) => match greet_by_sse(endpoint).await
            {
                Err(Fault::Refused(..)) => Err(refusal),
                greeted => greeted.inspect(|_| self.greetings.insert(key.clone(), Greeting::Sse)),
            },
            Err(fault) => Err(fault),
        }
    }

    /// Gives whether to greet the server anew and try again, which it may when that has been restarted or replaced.
    pub(super) fn is_stale<T>(&self, key: &Key, answer: &Result<T, Fault>) -> bool {
        let is_forgotten = matches!(answer, Err(Fault::Forgotten(_)));
        if is_forgotten || matches!(answer, Err(Fault::Refused(400..500, _))) {
            self.greetings.remove(key);
        }
        is_forgotten
    }

    pub(super) async fn hold_program(
        &self,
        name: &str,
        command: &CommandRunner,
        setting: (&Path, &Value),
        limit: usize,
    ) -> Result<Held, Fault> {
        let env =
            Vec::from_iter(command.env.iter().map(|(name, value)| (name, value.render(setting.1))));
        let started_with =
            Sha256::digest(json!([command.program, command.arguments, env]).to_string()).into();
        let place = self.programs.entry(name.to_owned()).or_default().clone();
        let mut place = place.lock_owned().await;
        if let Some(Resting { mut line, .. }) =
            place.take().filter(|resting| resting.started_with == started_with)
            && let Way::Program(program) = &mut line.way
            && program.is_running()
        {
            return Ok(Held { line, started_with, place });
        }
        let mut line = Program::line(command, setting, limit)?;
        let discovered = line.discover().await;
        // An older program may end at a method that it does not know.
        if discovered.is_err() {
            line = Program::line(command, setting, limit)?;
        }
        if !matches!(discovered, Ok(true)) {
            line.initialize().await?;
        }
        Ok(Held { line, started_with, place })
    }
}

impl Held {
    pub(super) fn give_back<T>(self, answer: &Result<T, Fault>) {
        let Self { line, started_with, mut place } = self;
        *place = matches!(answer, Ok(_) | Err(Fault::Refused(..))).then(|| Resting {
            line,
            started_with,
            since: Instant::now(),
        });
    }
}

async fn greet_by_sse(endpoint: Endpoint) -> Result<Line, Fault> {
    let mut line = endpoint.sse_line().await?;
    line.initialize().await.map(|()| line)
}
