//! `eval`: runs the workspace's evals and reports on them.

mod capture;
mod check;
mod report;
mod trial;

use dispatchd_domain::{Code, Result};
use dispatchd_workspace::{Eval, Model, Workspace};
use futures::{StreamExt, TryStreamExt, stream};

use self::report::Outcome;
use crate::{cli, output, settings::Settings};

/// Most of a run is a wait for its model.
const RUNS_AT_ONCE: usize = 4;

/// Gives whether all have passed.
pub(super) async fn run(settings: &Settings, order: cli::Eval) -> Result<bool> {
    if let Some(task) = order.from_task {
        return capture::run(settings, task, order.target).await.map(|()| true);
    }
    let workspace = settings.require_workspace()?.0;
    let (evals, judge) =
        (chosen(&workspace, order.target.as_deref())?, judge(&workspace, order.judge.as_deref())?);
    refuse_stored_keys(&workspace)?;
    let runs = |eval: &Eval| order.repeat.unwrap_or(eval.repeat) as usize;
    let each = evals.iter().flat_map(|eval| std::iter::repeat_n(*eval, runs(eval)));
    let mut trials =
        stream::iter(each).map(|eval| trial::run(settings, eval, judge)).buffered(RUNS_AT_ONCE);
    let mut outcomes = Vec::new();
    for eval in &evals {
        let outcome =
            Outcome { eval, trials: trials.by_ref().take(runs(eval)).try_collect().await? };
        if !settings.json {
            output::result(&outcome)?;
        }
        outcomes.push(outcome);
    }
    if let Some(path) = &order.junit {
        report::write_junit(path, &outcomes)?;
    }
    let is_scripted = workspace.models.values().all(|model| matches!(model, Model::Scripted(_)));
    report::conclude(&outcomes, is_scripted, settings.json)?;
    Ok(outcomes.iter().all(Outcome::has_passed))
}

/// None at all is an error, so that a wrong folder does not pass in CI.
fn chosen<'a>(workspace: &'a Workspace, target: Option<&str>) -> Result<Vec<&'a Eval>> {
    let is_meant = |eval: &&Eval| {
        target.is_none_or(|target| target == eval.app.as_str() || target == report::name(eval))
    };
    match Vec::from_iter(workspace.evals.iter().filter(is_meant)) {
        none if none.is_empty() => {
            let which = target.map(|target| format!(" {target}")).unwrap_or_default();
            Err(Code::NotFound.because(format!(
                "There is no eval{which}. Each is a file apps/APP/evals/NAME.yaml, and is named APP/NAME."
            )))
        }
        evals => Ok(evals),
    }
}

fn judge<'a>(workspace: &Workspace, named: Option<&'a str>) -> Result<&'a str> {
    match named {
        Some(name) if workspace.models.contains_key(name) => Ok(name),
        Some(name) => {
            Err(Code::NotFound.because(format!("dispatchd.yaml has no model named {name:?}.")))
        }
        None => Ok(if workspace.models.contains_key("judge") { "judge" } else { "default" }),
    }
}

fn refuse_stored_keys(workspace: &Workspace) -> Result<()> {
    let mut keys = workspace.models.values().filter_map(|model| match model {
        Model::Remote(remote) => remote.vaulted_key.as_ref(),
        Model::Scripted(_) => None,
    });
    match keys.find(|key| !workspace.keys.contains_key(*key)) {
        None => Ok(()),
        Some(key) => Err(Code::Misconfigured.because(format!(
            "An eval has an empty vault of its own, and a model's key is the secret {key}. Declare that under `keys` with \
             `fromEnv`, or pass --model."
        ))),
    }
}
