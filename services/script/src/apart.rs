//! An engine in a process of its own, which is this very program.
//!
//! QuickJS cannot interrupt every loop: some of its built-in functions never ask, and some turn the
//! interruption into a rejection. A process can always be ended, and has no secret in its memory.
//!
//! It is sent one line to start with, and then one of answers at a time. It meets each with a step.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::{ExitCode, Stdio},
    sync::mpsc,
    time::Duration,
};

use dispatchd_domain::Result;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{Limits, Setting, Source, Step, crashed, engine::Engine};

const ENGINE: &str = "--be-script-engine";
/// For starting, and for stopping by itself, which keeps its logs.
const GRACE: Duration = Duration::from_secs(3);

/// Dropping it ends the process.
pub(crate) struct Apart {
    _process: Child,
    orders: ChildStdin,
    steps: Lines<BufReader<ChildStdout>>,
    limits: Limits,
}

impl Apart {
    pub(crate) async fn start(
        source: Source,
        setting: Setting,
        limits: Limits,
    ) -> Result<(Self, Step)> {
        let mut command = Command::new(own_program().map_err(crashed)?);
        // In a group of its own, so that Ctrl-C lets the turn end as the server sees fit.
        command.arg(ENGINE).env_clear().current_dir("/").process_group(0).kill_on_drop(true);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(crashed)?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (orders, steps) = pipes.ok_or_else(|| crashed("it has no pipes"))?;
        let mut apart =
            Self { _process: process, orders, steps: BufReader::new(steps).lines(), limits };
        let step = apart.step(json!([source, setting, limits]).to_string()).await;
        Ok((apart, step))
    }

    pub(crate) async fn step(&mut self, order: String) -> Step {
        let exchange = async {
            self.orders.write_all((order + "\n").as_bytes()).await?;
            let step = self.steps.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok(serde_json::from_str(&step)?)
        };
        let failure = match timeout(self.limits.computing + GRACE, exchange).await {
            Ok(Ok(step)) => return step,
            Ok(Err(error)) => crashed(error),
            Err(_) => self.limits.out_of_time(),
        };
        Step { failure: Some(failure), ..Step::default() }
    }
}

/// On Linux, even if an upgrade has replaced the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Serves as an engine, if this process was started as one. A program that uses code mode calls this
/// before anything else.
pub fn run_if_engine() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|argument| argument == ENGINE)?;
    // This thread goes on reading, so that even an endless loop ends with the server.
    let (orders, received) = mpsc::channel();
    std::thread::spawn(move || {
        if let Err(error) = obey(&received) {
            eprintln!("{}", crashed(error));
            std::process::exit(1);
        }
    });
    let sent =
        io::stdin().lines().try_for_each(|line| orders.send(line?).map_err(io::Error::other));
    Some(if sent.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn obey(orders: &mpsc::Receiver<String>) -> Result<(), Box<dyn std::error::Error>> {
    let Ok(first) = orders.recv() else { return Ok(()) };
    let (source, setting, limits) = serde_json::from_str(&first)?;
    let report = |step: Step| writeln!(io::stdout(), "{}", json!(step));
    let mut engine = Engine::new(limits)?;
    report(engine.start(&source, &setting, CancellationToken::new()))?;
    Ok(orders
        .iter()
        .try_for_each(|answers| report(engine.answer(&answers, CancellationToken::new())))?)
}
