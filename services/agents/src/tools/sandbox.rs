//! `bash` and the tools for files: an agent's computer.

use dispatchd_domain::{Approval, BuiltIn, CallResult, Code, File, Result, abridge, counted};
use dispatchd_models::Tool;
use dispatchd_sandbox::{FOLDER, Ran, WORKSPACE};
use dispatchd_turn::Plan;
use serde_json::{Value, json};

use super::{Due, Errand, approval, artifact, invalid, object_of, pause, text};
use crate::{sandbox_spec, scene::Scene, workbench::Session};

enum Order<'a> {
    Run(&'a str),
    Read(&'a str),
    Write { path: &'a str, content: &'a str },
    Edit { path: &'a str, old: &'a str, new: &'a str },
    Send(&'a str),
}

pub(super) fn tools(errand: Errand<'_>) -> impl Iterator<Item = Tool> {
    let offered = BuiltIn::IN_THE_SANDBOX
        .into_iter()
        .filter(move |tool| !errand.app.tools_off.contains(tool));
    offered.map(move |tool| {
        let (description, fields): (String, &[&str]) = match tool {
            BuiltIn::Bash => (about_bash(errand), &["command"]),
            BuiltIn::ReadFile => (
                format!("Reads a text file in the sandbox. A path starts from {WORKSPACE}."),
                &["path"],
            ),
            BuiltIn::WriteFile => (
                "Writes a text file in the sandbox, with the folders above it.".into(),
                &["path", "content"],
            ),
            BuiltIn::EditFile => (
                "Replaces `old`, which must occur exactly once, by `new` in a file in the sandbox."
                    .into(),
                &["path", "old", "new"],
            ),
            _ => ("Gives the person a file from the sandbox.".into(), &["path"]),
        };
        let properties = fields.iter().map(|field| (*field, json!({ "type": "string" }))).collect();
        Tool { name: tool.to_string(), description, schema: object_of(properties, fields) }
    })
}

fn about_bash(Errand { workspace, app, .. }: Errand<'_>) -> String {
    let spec = sandbox_spec(workspace, app);
    let network = match Vec::from_iter(app.sandbox.network.allow.iter().map(ToString::to_string))
        .join(", ")
        .as_str()
    {
        "" => "There is no network.".to_owned(),
        hosts => format!(
            "HTTP and HTTPS reach these hosts, with any credentials added for you: {hosts}."
        ),
    };
    let folder = spec.folder.map(|folder| {
        format!(
            " The folder to work on is at {FOLDER}{}.",
            if folder.is_writable { "" } else { ", read-only" }
        )
    });
    format!(
        "Runs a command in a Linux sandbox, for up to {:?}. Each starts in {WORKSPACE}, whose files last for this \
         conversation. Nothing goes on running after it. {network}{}",
        spec.limits.time,
        folder.unwrap_or_default()
    )
}

impl<'a> Order<'a> {
    fn read(tool: BuiltIn, input: &'a Value) -> Result<Self> {
        let path = || text(tool, input, "path");
        let any = |field: &str| {
            input[field].as_str().ok_or_else(|| invalid(tool, &format!("`{field}` must be text")))
        };
        Ok(match tool {
            BuiltIn::Bash => Self::Run(text(tool, input, "command")?),
            BuiltIn::ReadFile => Self::Read(path()?),
            BuiltIn::WriteFile => Self::Write { path: path()?, content: any("content")? },
            BuiltIn::EditFile if any("old")?.is_empty() => {
                return Err(invalid(tool, "`old` cannot be empty"));
            }
            BuiltIn::EditFile => Self::Edit { path: path()?, old: any("old")?, new: any("new")? },
            _ => Self::Send(path()?),
        })
    }

    fn only_reads(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Send(_))
    }

    fn needs_approval(&self, errand: Errand<'_>) -> bool {
        errand.app.sandbox.needs_approval && !self.only_reads()
    }
}

pub(super) fn plan(errand: Errand<'_>, tool: BuiltIn, input: &Value) -> Result<Plan> {
    let order = Order::read(tool, input)?;
    Ok(match order.needs_approval(errand) {
        true => pause(errand, Approval { repeatable: false, ..approval(tool, input.clone()) }),
        false => Plan::Run { repeatable: order.only_reads() },
    })
}

pub(super) async fn run(
    scene: Scene<'_>,
    errand: Errand<'_>,
    tool: BuiltIn,
    due: &Due,
) -> CallResult {
    let order = Order::read(tool, due.call.target().1)?;
    if order.needs_approval(errand) && due.approved.is_none() {
        return Err(Code::NotApproved
            .because(format!("{tool} needs approval now, so it was not run. Call it again.")));
    }
    if matches!(order, Order::Run(_))
        && !scene.agents.has_time_for(errand.workspace.limits.sandbox_time)
    {
        return Err(Code::Unreachable.because(
            "The server was stopping, so the command did not run. It is safe to run it again.",
        ));
    }

    let mut session = scene.open_sandbox().await?;
    let outcome = match order {
        Order::Run(command) => session.run(command).await.map(|ran| shown(ran, due)),
        Order::Read(path) => {
            session.read_text(path).await.map(|text| match text.is_empty() && !due.is_for_program {
                true => "[The file is empty.]".to_owned(),
                false => text,
            })
        }
        Order::Write { path, content } => session
            .write(path, content.as_bytes())
            .await
            .map(|()| format!("Wrote {}.", counted(content.len(), "byte"))),
        Order::Edit { path, old, new } => {
            edit(&mut session, path, old, new).await.map(|()| "Replaced.".to_owned())
        }
        Order::Send(path) => {
            let read = session.read(path).await;
            return send(scene, errand, due, path, &session.close(read).await?).await;
        }
    };
    session.close(outcome).await
}

fn shown(ran: Ran, due: &Due) -> String {
    match ran {
        ran if due.is_for_program => json!(ran).to_string(),
        Ran { status: 0, output } if output.trim().is_empty() => {
            "[It succeeded, and printed nothing.]".to_owned()
        }
        Ran { status: 0, output } => output,
        // First, so that a cut does not take it away.
        Ran { status, output } => format!("[Exit status {status}]\n{output}"),
    }
}

async fn edit(session: &mut Session<'_>, path: &str, old: &str, new: &str) -> Result<()> {
    let text = session.read_text(path).await?;
    // A model writes plain line ends, whichever the file has.
    let is_crlf = text.matches("\r\n").count() == text.matches('\n').count().max(1);
    let [old, new] = [old, new].map(|part| {
        if is_crlf { part.replace("\r\n", "\n").replace('\n', "\r\n") } else { part.to_owned() }
    });
    let refuse = |cause: &str| {
        Err(Code::InvalidInput
            .because(format!("`old` {cause} in {:?}, so nothing was changed.", abridge(path, 300))))
    };
    match (text.find(&old), text.rfind(&old)) {
        (None, _) => refuse("does not occur"),
        (first, last) if first != last => refuse("occurs more than once"),
        _ => session.write(path, text.replacen(&old, &new, 1).as_bytes()).await,
    }
}

async fn send(
    scene: Scene<'_>,
    errand: Errand<'_>,
    due: &Due,
    path: &str,
    bytes: &[u8],
) -> CallResult {
    if bytes.is_empty() {
        return Err(invalid(BuiltIn::SendFile, "the file is empty"));
    }
    let file = File::new(path.rsplit('/').next().unwrap_or(path), bytes);
    artifact::hand_over(scene.agents, errand.request, &due.id.to_string(), file).await
}
