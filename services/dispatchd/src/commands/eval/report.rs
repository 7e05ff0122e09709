//! The results of evals: for people, as JSON and as JUnit XML.

use std::{collections::BTreeMap, fmt, fs, path::Path};

use dispatchd_domain::{Code, Result, abridge, counted};
use dispatchd_workspace::Eval;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Value, json};

use super::trial::Trial;
use crate::output;

const ANSWER_BYTES: usize = 400;

pub(super) struct Outcome<'a> {
    pub(super) eval: &'a Eval,
    pub(super) trials: Vec<Trial>,
}

pub(super) fn name(eval: &Eval) -> String {
    format!("{}/{}", eval.app, eval.name)
}

impl Outcome<'_> {
    pub(super) fn has_passed(&self) -> bool {
        self.pass_rate() >= self.eval.pass_rate
    }

    fn passes(&self) -> usize {
        self.trials.iter().filter(|trial| trial.failures.is_empty()).count()
    }

    fn pass_rate(&self) -> f64 {
        self.passes() as f64 / self.trials.len() as f64
    }

    fn usd(&self) -> f64 {
        self.trials.iter().map(|trial| trial.usage.usd).sum()
    }

    /// Each different failure once, and one answer that has failed.
    fn details(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for failure in self.trials.iter().flat_map(|trial| &trial.failures) {
            if !lines.contains(failure) {
                lines.push(failure.clone());
            }
        }
        let failed = self.trials.iter().find(|trial| !trial.failures.is_empty());
        lines.extend(
            failed.map(|trial| format!("The answer: {}", abridge(&trial.answer, ANSWER_BYTES))),
        );
        lines
    }

    fn json(&self) -> Value {
        let run = |trial: &Trial| json!({ "failures": trial.failures, "answer": trial.answer, "tokens": trial.usage.tokens(), "usd": trial.usage.usd });
        json!({ "name": name(self.eval), "passed": self.has_passed(), "passRate": self.pass_rate(), "runs": Value::from_iter(self.trials.iter().map(run)) })
    }

    fn case(&self) -> TestCase {
        let mut status = if self.has_passed() {
            TestCaseStatus::success()
        } else {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        };
        let details = self.details();
        status
            .set_message(details.first().cloned().unwrap_or_default())
            .set_description(details.join("\n"));
        let mut case = TestCase::new(self.eval.name.as_str(), status);
        case.set_classname(self.eval.app.as_str())
            .set_time(self.trials.iter().map(|trial| trial.took).sum())
            .set_system_out(self.to_string());
        case
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}  {}", if self.has_passed() { "pass" } else { "FAIL" }, name(self.eval))?;
        if self.trials.len() > 1 {
            write!(
                f,
                "  {} of {} ({:.0}%)",
                self.passes(),
                self.trials.len(),
                100.0 * self.pass_rate()
            )?;
        }
        if self.usd() > 0.0 {
            write!(f, "  ${:.4}", self.usd())?;
        }
        self.details().iter().try_for_each(|line| write!(f, "\n      {line}"))
    }
}

pub(super) fn conclude(outcomes: &[Outcome<'_>], is_scripted: bool, as_json: bool) -> Result<()> {
    let passed = outcomes.iter().filter(|outcome| outcome.has_passed()).count();
    if as_json {
        let evals = Value::from_iter(outcomes.iter().map(Outcome::json));
        return output::json(
            &json!({ "passed": passed == outcomes.len(), "scripted": is_scripted, "evals": evals }),
        );
    }
    let note = if is_scripted { " No model was called: the answers are scripted." } else { "" };
    output::result(format_args!("{passed} of {} passed.{note}", counted(outcomes.len(), "eval")))
}

/// A suite for each app, and a case for each eval.
pub(super) fn write_junit(path: &Path, outcomes: &[Outcome<'_>]) -> Result<()> {
    let mut suites = BTreeMap::new();
    for outcome in outcomes {
        let app = outcome.eval.app.as_str();
        suites.entry(app).or_insert_with(|| TestSuite::new(app)).add_test_case(outcome.case());
    }
    let mut report = Report::new("dispatchd eval");
    report.add_test_suites(suites.into_values());
    let written = report.to_string().map_err(std::io::Error::other).and_then(|xml| {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, xml)
    });
    written.map_err(|error| {
        Code::Misconfigured.because(format!("{} cannot be written: {error}", path.display()))
    })
}
