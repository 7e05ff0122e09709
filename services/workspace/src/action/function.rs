//! Actions that are Rust functions, of a program that dispatchd runs inside.

use std::{collections::BTreeMap, fmt, pin::Pin, sync::Arc};

use dispatchd_domain::{AppName, Principal};
use serde_json::Value;

use crate::{
    App, Loader, People, Runner,
    problem::{flaw, unknown},
};

type Outcome = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;
/// It takes the input, the caller and the call's id.
type Run = dyn Fn(Value, &Principal, &str) -> Outcome + Send + Sync;

#[derive(Clone)]
pub struct FunctionRunner(pub Arc<Run>);

#[derive(Clone)]
pub struct Function {
    pub app: String,
    pub name: String,
    /// The keys that its file would have, but for a runner.
    pub keys: Value,
    pub runner: FunctionRunner,
}

impl fmt::Debug for FunctionRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FunctionRunner")
    }
}

impl Loader<'_> {
    pub(crate) fn add_functions(
        &mut self,
        apps: &mut BTreeMap<AppName, App>,
        people: Option<&People>,
    ) {
        for Function { app, name, keys, runner } in &self.env.functions {
            let place = format!("apps/{app}/actions/{name} (registered in Rust)");
            let Some(app) = apps.get_mut(app.as_str()) else {
                self.problems.reject(&place, unknown("app", app, apps.keys().map(AppName::as_str)));
                continue;
            };
            self.files.depend_on(format!("{place}{keys}"));
            let action = self.define_action(
                (name, &place),
                &keys.to_string(),
                Some(Runner::Function(runner.clone())),
                &app.allow,
                people,
            );
            if action
                .and_then(|action| app.actions.insert(name.clone(), Arc::new(action)))
                .is_some()
            {
                self.problems.reject(
                    &place,
                    flaw(
                        format!("the app has another action named `{name}`"),
                        "Keep one of the two.",
                    ),
                );
            }
        }
    }
}
