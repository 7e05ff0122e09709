//! Making an eval from a past task.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
};

use dispatchd_control::{
    error_of,
    v1::{self, step::Kind, task::State},
};
use dispatchd_domain::{Code, Principal, Result, SERVICE_PREFIX};
use dispatchd_workspace::{Workspace, is_plain_name};
use serde_json::{Map, Value, json};

use crate::{output, server::Server, settings::Settings};

#[derive(Default)]
struct Capture {
    route: BTreeSet<String>,
    calls: Vec<Value>,
    mocks: Map<String, Value>,
    /// The decision on its last call that could need one.
    approvals: Option<&'static str>,
}

pub(super) async fn run(settings: &Settings, id: String, name: Option<String>) -> Result<()> {
    let workspace = settings.require_workspace()?.0;
    let get = v1::GetTaskTreeRequest { organization: settings.org.clone().unwrap_or_default(), id };
    let tree = Server::with(settings, async |server| {
        server
            .admin(settings.act_as.as_deref())
            .await?
            .tasks()
            .get_task_tree(get)
            .await
            .map_err(error_of)
    });
    let tree = tree.await?.into_inner();
    let task = tree.task.clone().unwrap_or_default();
    let app = &workspace.app(&task.app)?.name;
    let name =
        name.unwrap_or_else(|| format!("task-{}", task.id.rsplit('-').next().unwrap_or_default()));
    let name = name.strip_prefix(&format!("{app}/")).unwrap_or(&name);
    if !is_plain_name(name) {
        return Err(Code::InvalidInput.because(format!(
            "The task is {app}'s. Name its eval with up to 40 of a-z, 0-9, - and _."
        )));
    }
    let mut capture = Capture::default();
    capture.add(&workspace, &tree);
    let (text, folder) =
        (capture.yaml(&task)?, settings.workspace.join(format!("apps/{app}/evals")));
    let path = folder.join(format!("{name}.yaml"));
    let written = fs::create_dir_all(&folder)
        .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()));
    written.map_err(|error| {
        Code::InvalidInput.because(format!("{} cannot be made: {error}.", path.display()))
    })?;
    output::progress(
        "It holds the task's real data, with each input and result cut at 2,000 bytes. Read it before you commit it.",
    );
    if settings.json {
        output::json(&json!({ "path": path }))
    } else {
        output::result(path.display())
    }
}

impl Capture {
    fn add(&mut self, workspace: &Workspace, tree: &v1::TaskTree) {
        let app = tree.task.as_ref().map_or("", |task| &task.app);
        for step in &tree.steps {
            let Some(Kind::ToolCall(call)) = &step.kind else { continue };
            if let Some(action) =
                workspace.apps.get(app).and_then(|app| app.actions.get(&call.tool))
            {
                let (tool, input) = (
                    format!("{app}/{}", call.tool),
                    serde_json::from_str::<Map<_, _>>(&call.input).unwrap_or_default(),
                );
                self.calls.push(json!({ "tool": tool, "input": input }));
                let is_denied = call
                    .failure
                    .as_ref()
                    .is_some_and(|failure| failure.code == Code::NotApproved.as_str());
                self.approvals = action
                    .gate
                    .as_ref()
                    .map(|_| if is_denied { "deny" } else { "approve" })
                    .or(self.approvals);
                self.mocks.entry(tool).or_insert_with(|| outcome(call));
            }
            let Some((child, asked)) =
                call.child.as_ref().and_then(|child| Some((child, child.task.as_ref()?)))
            else {
                continue;
            };
            if workspace.connections.contains_key(&asked.agent) {
                self.mocks.entry(&asked.agent).or_insert_with(|| outcome(call));
            } else {
                self.add(workspace, child);
            }
            self.route.extend((!asked.agent.contains('/')).then(|| asked.agent.clone()));
        }
    }

    /// Each value is JSON, which is YAML too, so none can add a key.
    fn yaml(&self, task: &v1::Task) -> Result<String> {
        let state = match task.state() {
            State::Completed => "completed",
            State::Failed => "failed",
            State::InputRequired | State::AuthRequired => "input-required",
            _ => {
                return Err(Code::InvalidInput.because(format!(
                    "The task {} is working or was canceled, so it shows no outcome.",
                    task.id
                )));
            }
        };
        let mut lines = vec![format!("prompt: {}", json!(task.prompt))];
        if Principal::is_email(&task.subject) || task.subject.starts_with(SERVICE_PREFIX) {
            lines.push(format!("as: {}", json!(task.subject)));
        }
        lines.extend(
            self.approvals
                .filter(|_| task.state() != State::InputRequired)
                .map(|decision| format!("approvals: {decision}")),
        );
        lines.extend((!self.mocks.is_empty()).then(|| "mocks:".to_owned()));
        lines.extend(self.mocks.iter().map(|(name, result)| format!("  {name}: {result}")));
        lines.push(format!("expect:\n  state: {state}\n  route: {}", json!(self.route)));
        lines.extend((!self.calls.is_empty()).then(|| "  calls:".to_owned()));
        lines.extend(self.calls.iter().map(|call| format!("    - {call}")));
        Ok(lines.join("\n") + "\n")
    }
}

fn outcome(call: &v1::ToolCall) -> Value {
    match &call.failure {
        Some(failure) => json!({ "error": failure.message }),
        None => serde_json::from_str(&call.result).unwrap_or_else(|_| call.result.as_str().into()),
    }
}
