//! One message of a thread, with all that came of it.

use askama::Template;
use dispatchd_admin::{Branch, Thread, Tree, Turn};
use dispatchd_domain::{BuiltIn, File, Outcome, Part, Result, Source, Task};
use dispatchd_turn::Deed;

use super::{Markup, call::CallView, chart::widget, cut, markdown, pause::pause, render};
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "parts/turn.html")]
struct TurnView<'a> {
    task: &'a Task,
    /// Who asked, unless that is the reader.
    asker: Option<String>,
    attachments: Vec<Attachment<'a>>,
    steps: Vec<Step<'a>>,
    yields: Markup,
    pauses: Vec<Markup>,
    /// Whether the next message has joined this turn, and so has its answer.
    is_joined: bool,
    may_stop: bool,
    action: String,
}

enum Attachment<'a> {
    /// By its place among the parts.
    Image(usize),
    File(usize, &'a str),
    Text(&'a str, String),
}

enum Step<'a> {
    Said(Markup),
    Call(CallView),
    Agent(&'a Tree),
    /// A question, and the person's answer.
    Asked(Markup, String),
}

#[derive(Template)]
#[template(path = "parts/yields.html")]
struct Yields<'a> {
    task: &'a Task,
    widgets: Vec<Markup>,
    files: Vec<(usize, &'a File)>,
}

/// `turns` are the newest first, and what is given is the oldest first.
pub(crate) fn turns<'a>(
    visit: &Visit,
    thread: &Thread,
    turns: &'a [Turn],
) -> Result<Vec<(&'a Task, Markup)>> {
    let each = |(place, turn): (usize, &'a Turn)| {
        let (task, next) = (&turn.tree.task, place.checked_sub(1).and_then(|next| turns.get(next)));
        let is_joined = next.is_some_and(|Turn { tree, .. }| {
            tree.branches.is_empty()
                && tree.task.outcome == task.outcome
                && (task.outcome.is_none() || tree.task.updated_at == task.updated_at)
        });
        Ok((task, one(visit, thread, turn, is_joined)?))
    };
    turns.iter().enumerate().rev().map(each).collect()
}

fn one(visit: &Visit, thread: &Thread, turn: &Turn, is_joined: bool) -> Result<Markup> {
    let (Tree { task, branches, .. }, action) = (&turn.tree, format!("/threads/{}", thread.id));
    let request = &task.request;
    let pauses = task
        .pauses
        .iter()
        .filter(|_| !is_joined)
        .map(|open| pause(visit, open, &thread.subject, &action));
    render(&TurnView {
        task,
        asker: match &request.parent {
            Some(_) => Some(format!(
                "Handed over by {}",
                request.callers.last().filter(|_| request.spawns == 0).unwrap_or(&request.app)
            )),
            None => (!thread.is_own).then(|| thread.subject.clone()),
        },
        attachments: request.parts.iter().enumerate().filter_map(attachment).collect(),
        steps: branches.iter().filter_map(step).collect(),
        yields: yields(turn)?,
        pauses: pauses.collect::<Result<_>>()?,
        is_joined,
        may_stop: thread.is_own || visit.session()?.is_admin(),
        action,
    })
}

/// Its tables, charts and files.
pub(crate) fn yields(Turn { tree: Tree { task, .. }, files }: &Turn) -> Result<Markup> {
    let drawn = |(place, file): (usize, &File)| {
        let (id, download) = (
            format!("widget-{}-{place}", task.id()),
            format!("/tasks/{}/files/{place}", task.id()),
        );
        Some(widget(file.widget.as_ref()?, &id, Some(&download)))
    };
    let widgets = files.iter().enumerate().filter_map(drawn).collect::<Result<_>>()?;
    render(&Yields {
        task,
        widgets,
        files: files.iter().enumerate().filter(|(_, file)| file.widget.is_none()).collect(),
    })
}

fn attachment((place, part): (usize, &Part)) -> Option<Attachment<'_>> {
    match part {
        Part::Text(_) => part.text_file().map(|(name, text)| Attachment::Text(name, cut(text))),
        Part::Data(data) => Some(Attachment::Text("Context", cut(&format!("{data:#}")))),
        Part::Image { source: Source::Base64(_), .. } => Some(Attachment::Image(place)),
        Part::Image { source: Source::Url(url), .. } => Some(Attachment::Text("Image", cut(url))),
        Part::File { file, is_read, .. } => (!is_read).then(|| Attachment::File(place, &file.name)),
    }
}

fn step(Branch { deed, aside, child, .. }: &Branch) -> Option<Step<'_>> {
    match (deed, child) {
        (Deed::Model(_), _) => (!aside.trim().is_empty()).then(|| Step::Said(markdown(aside))),
        (Deed::Call { .. }, Some(child)) => Some(Step::Agent(child)),
        (Deed::Call { call, result, .. }, None) => {
            match (BuiltIn::named(call.target().0), result) {
                // While it is open, it is a pause.
                (Some(BuiltIn::AskUser), None) => None,
                (Some(BuiltIn::AskUser), Some(Ok(answer))) => Some(Step::Asked(
                    markdown(call.target().1["question"].as_str().unwrap_or_default()),
                    cut(answer),
                )),
                _ => Some(Step::Call(CallView::of(call, result.as_ref()))),
            }
        }
    }
}
