//! A task's whole tree on a timeline.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{Branch, Thread, Tree};
use dispatchd_domain::{Outcome, Result, Task, Timestamp, Usage, text_of};
use dispatchd_turn::Deed;

use crate::{
    shell::Shell,
    show::{Markup, call::CallView, cost, cut, pause, span, turn::yields},
    visit::{Visit, page},
};

/// A bar is never too thin to see.
const LEAST_WIDTH: f64 = 0.6;
const DEEPEST: usize = 6;

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    v: &'a Visit,
    shell: Shell,
    thread: &'a Thread,
    task: &'a Task,
    timeline: Timeline,
    pauses: Vec<Markup>,
    yields: Markup,
}

struct Timeline {
    start: Timestamp,
    end: Timestamp,
    rows: Vec<Row>,
    /// So far. A task's own figure comes only with its end.
    usage: Usage,
}

#[derive(Default)]
struct Row {
    depth: usize,
    /// agent, model or tool.
    kind: &'static str,
    name: String,
    gist: String,
    state: &'static str,
    /// Where its bar begins, and how long it is, in percent.
    x: f64,
    width: f64,
    took: String,
    cost: String,
    /// Each heading with its text.
    details: Vec<(&'static str, String)>,
    thread: Option<String>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let shell = v.shell("/threads", "Task").await?;
    let (thread, turn) = v.session()?.thread_tree(v.segment("id")).await?;
    let task = &turn.tree.task;
    let mut timeline = Timeline {
        start: task.created_at,
        end: end_of(task),
        rows: Vec::new(),
        usage: Usage::default(),
    };
    timeline.add_task(&turn.tree, 0);
    let pauses = task
        .pauses
        .iter()
        .map(|open| pause::pause(v, open, &thread.subject, v.request.path()))
        .collect::<Result<_>>()?;
    page(&TaskPage { v, shell, thread: &thread, task, timeline, pauses, yields: yields(&turn)? })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    pause::resolve(v).await.map(|done| v.done(done))
}

impl Timeline {
    fn add_task(&mut self, Tree { task, conversation, branches }: &Tree, depth: usize) {
        let ending = task.outcome.as_ref().map(|outcome| match outcome {
            Outcome::Completed(answer) => ("Answer", cut(answer)),
            Outcome::Failed(error) => ("Error", cut(&error.message)),
            Outcome::Canceled => ("Result", "Stopped.".to_owned()),
        });
        self.rows.push(Row {
            kind: "agent",
            name: task.request.agent(),
            gist: task.request.title(),
            state: task.state().as_str(),
            cost: cost(&task.usage),
            details: [("Message", cut(&text_of(&task.request.parts)))]
                .into_iter()
                .chain(ending)
                .collect(),
            thread: Some(conversation.to_string()),
            ..self.row(depth, task.created_at, end_of(task))
        });
        branches.iter().for_each(|branch| self.add_branch(branch, depth + 1));
    }

    fn add_branch(&mut self, Branch { start, end, deed, aside, child }: &Branch, depth: usize) {
        let row = self.row(depth, *start, end.unwrap_or(self.end));
        let row = match (deed, child) {
            (_, Some(child)) => return self.add_task(child, depth),
            (Deed::Model(usage), None) => {
                self.usage += *usage;
                let Usage { input, output, cache_read, .. } = usage;
                let tokens = (
                    "Tokens",
                    format!("{input} in, of which {cache_read} from the cache, and {output} out"),
                );
                let details = [tokens]
                    .into_iter()
                    .chain((!aside.is_empty()).then(|| ("Said", cut(aside))))
                    .collect();
                Row {
                    kind: "model",
                    name: "model".to_owned(),
                    state: "completed",
                    cost: cost(usage),
                    details,
                    ..row
                }
            }
            (Deed::Call { call, result, .. }, None) => {
                let CallView { tool, gist, input, result, state } =
                    CallView::of(call, result.as_ref());
                let result =
                    result.map(|text| (if state == "failed" { "Error" } else { "Result" }, text));
                Row {
                    kind: "tool",
                    name: tool,
                    gist,
                    state,
                    details: [("Input", input)].into_iter().chain(result).collect(),
                    ..row
                }
            }
        };
        self.rows.push(row);
    }

    fn row(&self, depth: usize, start: Timestamp, end: Timestamp) -> Row {
        let percent = |at: Timestamp| {
            100.0 * at.since(self.start).as_secs_f64()
                / self.end.since(self.start).as_secs_f64().max(0.001)
        };
        let x = percent(start).min(100.0 - LEAST_WIDTH);
        Row {
            depth: depth.min(DEEPEST),
            x,
            width: (percent(end).min(100.0) - x).max(LEAST_WIDTH),
            took: span(end.since(start)),
            ..Row::default()
        }
    }
}

fn end_of(task: &Task) -> Timestamp {
    if task.outcome.is_some() { task.updated_at } else { Timestamp::now() }
}
