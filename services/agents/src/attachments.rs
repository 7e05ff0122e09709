//! The files of a message, on their way to a sandbox.

use std::collections::HashSet;

use dispatchd_domain::{ATTACHMENTS, Activity, Exchange, Part, Request, Result};
use dispatchd_workspace::Workspace;
use serde_json::Value;

use crate::scene::Scene;

/// Keeps them only if they can come to a sandbox, each under a name of its own.
pub(crate) fn sort_out(workspace: &Workspace, request: &mut Request) -> Result<()> {
    let is_file = |part: &Part| matches!(part, Part::File { .. });
    if !request.parts.iter().any(is_file) {
        return Ok(());
    }
    if !workspace.reaches_a_sandbox(&request.app) {
        let refusal = request.parts.iter().find_map(Part::unreadable);
        request.parts.retain(|part| !is_file(part));
        return refusal.map_or(Ok(()), Err);
    }
    let (mut names, mut before) = (HashSet::new(), None);
    for (place, part) in request.parts.iter_mut().enumerate() {
        let Part::File { file, is_read, .. } = part else {
            before = Some(part);
            continue;
        };
        while !names.insert(file.name.clone()) {
            file.name = format!("{place}-{}", file.name);
        }
        if let Some(read) = before.take().filter(|_| *is_read) {
            shorten(read, workspace.limits.tool_result_bytes);
        }
    }
    Ok(())
}

/// A long file is for commands, and would fill the model's window. A mail's is quoted as data.
fn shorten(read: &mut Part, max_bytes: usize) {
    let text = match read {
        Part::Text(text) => Some(text),
        Part::Data(quote) => match quote.get_mut("attachment") {
            Some(Value::String(text)) => Some(text),
            _ => None,
        },
        Part::Image { .. } | Part::File { .. } => None,
    };
    if let Some(text) = text.filter(|text| text.len() > max_bytes) {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push_str("\n[The rest is only in the file.]");
    }
}

/// Writes those that have come since the model's last reply. No tool has run since, so it is safe to repeat.
pub(crate) async fn deliver(
    scene: Scene<'_>,
    request: &Request,
    history: &[Exchange],
) -> Result<()> {
    let fresh = history[Exchange::compacted_in(history).min(history.len())..]
        .iter()
        .rev()
        .map_while(|exchange| match exchange {
            Exchange::Asked(request) => Some(&request.parts[..]),
            Exchange::Noted(parts) => Some(&parts[..]),
            Exchange::Round { .. } | Exchange::Summary { .. } => None,
        });
    for part in Vec::from_iter(fresh).into_iter().rev().flatten() {
        let Part::File { file, is_read, .. } = part else { continue };
        let write = async {
            let (bytes, mut session) = (file.bytes()?, scene.open_sandbox().await?);
            let written = session.write(&format!("{ATTACHMENTS}/{}", file.name), &bytes).await;
            session.close(written).await
        };
        match write.await.map_err(|error| {
            error.context(format_args!("The file {} did not reach the sandbox", file.name))
        }) {
            // The model has it in the message too, and can still answer.
            Err(error) if *is_read => scene.agents.report(
                request,
                Activity::CallFailed { tool: file.name.clone(), cause: error.message },
            ),
            written => written?,
        }
    }
    Ok(())
}
