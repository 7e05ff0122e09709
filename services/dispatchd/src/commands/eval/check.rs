//! Holding what happened against what an eval expects.

use std::collections::BTreeSet;

use dispatchd_admin::Tree;
use dispatchd_domain::{
    BuiltIn, CallResult, Code, Error, Outcome, Performer, TaskState, Usage, abridge,
};
use dispatchd_turn::Deed;
use dispatchd_workspace::{Eval, ExpectedCall};
use serde_json::{Value, json};

const QUOTE_BYTES: usize = 300;

/// What came of all of an eval's messages.
pub(super) struct Record {
    state: TaskState,
    /// The last task's: its answer, its failure or what it waits for.
    pub(super) answer: String,
    pub(super) usage: Usage,
    model_calls: usize,
    route: BTreeSet<String>,
    calls: Vec<Call>,
}

struct Call {
    /// `APP/NAME`, or a built-in tool's name.
    tool: String,
    input: Value,
    result: Option<CallResult>,
}

impl Record {
    pub(super) fn of(trees: &[Tree]) -> Self {
        let mut record = Self::new(TaskState::Working, String::new());
        for tree @ Tree { task, .. } in trees {
            record.state = task.state();
            record.answer = match &task.outcome {
                Some(Outcome::Completed(answer)) => {
                    answer.trim_end_matches(dispatchd_models::SCRIPTED_NOTE).to_owned()
                }
                Some(Outcome::Failed(error)) => error.message.clone(),
                Some(Outcome::Canceled) | None => {
                    Vec::from_iter(task.pauses.iter().map(|pause| pause.line())).join("\n")
                }
            };
            record.add(tree);
        }
        record
    }

    pub(super) fn refused(refusal: Error) -> Self {
        Self::new(TaskState::Failed, refusal.message)
    }

    fn new(state: TaskState, answer: String) -> Self {
        Self {
            state,
            answer,
            usage: Usage::default(),
            model_calls: 0,
            route: BTreeSet::new(),
            calls: Vec::new(),
        }
    }

    fn add(&mut self, Tree { task, branches, .. }: &Tree) {
        for branch in branches {
            match &branch.deed {
                Deed::Model(usage) => {
                    self.usage += *usage;
                    self.model_calls += 1;
                }
                Deed::Call { call, result, .. } => {
                    let (name, input) = call.target();
                    let tool = BuiltIn::named(name).filter(|tool| !tool.is_action()).map_or_else(
                        || format!("{}/{name}", task.request.app),
                        |tool| tool.to_string(),
                    );
                    self.calls.push(Call { tool, input: input.clone(), result: result.clone() });
                }
            }
            if let Some(child) = &branch.child {
                let request = &child.task.request;
                self.route.extend(
                    (!matches!(request.performer, Performer::SubAgent(_))).then(|| request.agent()),
                );
                self.add(child);
            }
        }
    }

    pub(super) fn calls_as_json(&self) -> Value {
        let result = |call: &Call| {
            call.result
                .as_ref()
                .map(|result| result.as_ref().unwrap_or_else(|error| &error.message).clone())
        };
        self.calls
            .iter()
            .map(|call| json!({ "tool": call.tool, "input": call.input, "result": result(call) }))
            .collect()
    }

    /// A sentence for each expectation that is not met.
    pub(super) fn failures(&self, eval: &Eval) -> Vec<String> {
        let expect = &eval.expect;
        let errors = self.calls.iter().filter_map(|call| call.result.as_ref()?.as_ref().err());
        let mut failures = Vec::from_iter(
            errors.filter(|error| error.code == Code::Misconfigured).map(ToString::to_string),
        );
        if self.state != expect.state() {
            failures.push(format!(
                "state: expected {}, but it is {}.",
                expect.state().as_str(),
                self.state.as_str()
            ));
        }
        if let Some(route) = expect.route.as_ref().filter(|route| **route != self.route) {
            failures.push(format!(
                "route: expected {}, but it was {}.",
                listed(route),
                listed(&self.route)
            ));
        }
        let mut rest = self.calls.iter();
        if let Some(missing) =
            expect.calls.iter().find(|expected| !rest.any(|call| call.is(expected)))
        {
            let made = Vec::from_iter(self.calls.iter().map(|call| {
                format!("{} {}", call.tool, abridge(&call.input.to_string(), QUOTE_BYTES))
            }));
            failures.push(format!(
                "calls: expected {} {}, but they were {}.",
                missing.tool,
                json!(missing.input),
                listed(&made)
            ));
        }
        let called =
            expect.no_calls.iter().filter(|tool| self.calls.iter().any(|call| call.tool == **tool));
        failures.extend(called.map(|tool| format!("noCalls: {tool} was called.")));
        failures
            .into_iter()
            .chain(self.text_failures(eval))
            .chain(self.cost_failures(eval))
            .collect()
    }

    fn text_failures<'a>(
        &'a self,
        Eval { expect, matches, .. }: &'a Eval,
    ) -> impl Iterator<Item = String> + 'a {
        let has = |text: &str| self.answer.to_lowercase().contains(&text.to_lowercase());
        let absent = expect
            .contains
            .all()
            .iter()
            .filter(move |text| !has(text))
            .map(|text| format!("contains: the answer lacks {text:?}."));
        let present = expect
            .lacks
            .all()
            .iter()
            .filter(move |text| has(text))
            .map(|text| format!("lacks: the answer has {text:?}."));
        let unmatched = matches.iter().filter(|pattern| !pattern.is_match(&self.answer));
        absent.chain(present).chain(
            unmatched.map(|pattern| format!("matches: the answer has nothing like {pattern}.")),
        )
    }

    fn cost_failures(&self, Eval { expect, .. }: &Eval) -> impl Iterator<Item = String> {
        let (usd, tokens, calls) = (self.usage.usd, self.usage.tokens(), self.model_calls);
        let unpriced = expect.max_usd.filter(|_| usd == 0.0 && tokens > 0);
        let failures = [
            unpriced.map(|_| {
                "maxUsd: the model has no `price` in dispatchd.yaml, so its cost is unknown."
                    .to_owned()
            }),
            expect
                .max_usd
                .filter(|most| usd > *most)
                .map(|most| format!("maxUsd: it cost ${usd:.4}, and may cost ${most}.")),
            expect
                .max_tokens
                .filter(|most| tokens > *most)
                .map(|most| format!("maxTokens: it used {tokens}, and may use {most}.")),
            expect
                .max_model_calls
                .filter(|most| calls > *most)
                .map(|most| format!("maxModelCalls: it made {calls}, and may make {most}.")),
        ];
        failures.into_iter().flatten()
    }
}

impl Call {
    fn is(&self, expected: &ExpectedCall) -> bool {
        self.tool == expected.tool
            && expected.input.iter().all(|(key, value)| holds(&self.input[key], value))
    }
}

/// An object may have more fields than are expected, and 5 is 5.0.
fn holds(given: &Value, expected: &Value) -> bool {
    match (given, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| holds(&given[key], value))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => given == expected,
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", Vec::from_iter(names.into_iter().map(String::as_str)).join(", "))
}
