//! A task's tree, drawn for a terminal.

use dispatchd_control::v1::{self, step::Kind};
use dispatchd_domain::abridge;

use super::{
    table::{dollars, time, took},
    tasks::state,
};

const QUOTE_BYTES: usize = 120;

/// A line, and what hangs below it.
struct Node(String, Vec<Node>);

pub(super) fn draw(tree: &v1::TaskTree) -> String {
    let root = tree.task.clone().unwrap_or_default();
    let mut text = format!("Asked by {} at {}\n", root.subject, time(root.create_time));
    write(&task(tree), "", &mut text);
    text
}

fn write(Node(line, below): &Node, indent: &str, text: &mut String) {
    *text += line;
    for (n, node) in below.iter().enumerate() {
        let (branch, trunk) =
            if n + 1 == below.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        *text += &format!("\n{indent}{branch}");
        write(node, &format!("{indent}{trunk}"), text);
    }
}

fn task(tree: &v1::TaskTree) -> Node {
    let task = tree.task.clone().unwrap_or_default();
    let line = [
        task.agent.clone(),
        state(&task),
        took(task.create_time, task.end_time),
        spent(task.usage),
        format!("({})", task.id),
    ];
    let end = match &task.failure {
        Some(failure) => Some(failed(failure)),
        None => (!task.answer.is_empty()).then(|| leaf("answered", &task.answer)),
    };
    let below = [leaf("asked", &task.prompt)]
        .into_iter()
        .chain(tree.steps.iter().filter_map(step))
        .chain(task.pauses.iter().map(|pause| {
            Node(format!("waits: {}", abridge(&pause.text, 4 * QUOTE_BYTES)), Vec::new())
        }))
        .chain(end);
    Node(joined(line), below.collect())
}

fn step(step: &v1::Step) -> Option<Node> {
    let took = took(step.start_time, step.end_time);
    let call = match step.kind.as_ref()? {
        Kind::ModelCall(usage) => {
            return Some(Node(joined(["model".to_owned(), took, spent(Some(*usage))]), Vec::new()));
        }
        Kind::ToolCall(call) => call,
    };
    if let Some(child) = &call.child {
        let Node(line, below) = task(child);
        return Some(Node(format!("{} {line}", quote(&call.tool)), below));
    }
    let end = match (&call.failure, step.end_time) {
        (Some(failure), _) => failed(failure),
        (None, Some(_)) => leaf("gave", &call.result),
        (None, None) => Node("no result yet".to_owned(), Vec::new()),
    };
    Some(Node(joined([format!("{} {}", quote(&call.tool), quote(&call.input)), took]), vec![end]))
}

fn spent(usage: Option<v1::Usage>) -> String {
    match usage.unwrap_or_default() {
        v1::Usage { input_tokens: 0, output_tokens: 0, .. } => String::new(),
        usage => joined([
            format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens),
            dollars(usage.usd),
        ]),
    }
}

fn failed(failure: &v1::Failure) -> Node {
    Node(format!("{}: {}", failure.code, abridge(&failure.message, 4 * QUOTE_BYTES)), Vec::new())
}

fn leaf(label: &str, text: &str) -> Node {
    Node(format!("{label}: {}", quote(text)), Vec::new())
}

fn quote(text: &str) -> String {
    abridge(text, QUOTE_BYTES)
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("  ")
}
