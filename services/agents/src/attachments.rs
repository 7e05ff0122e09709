//! The files of a message, on their way to a sandbox.

use std::collections::HashSet;

use dispatchd_domain::{
    ATTACHMENTS, Activity, Code, Exchange, IMAGE_TYPES, Part, Request, Result, abridge,
};
use dispatchd_workspace::Workspace;

use crate::scene::Scene;

/// Keeps them only if they can come to a sandbox, each under a name of its own.
pub(crate) fn sort_out(workspace: &Workspace, request: &mut Request) -> Result<()> {
    let is_file = |part: &Part| matches!(part, Part::File { .. });
    if !request.parts.iter().any(is_file) {
        return Ok(());
    }
    let (are_kept, mut names) = (workspace.reaches_a_sandbox(&request.app), HashSet::new());
    for (place, part) in request.parts.iter_mut().enumerate() {
        let Part::File { file, media_type } = part else { continue };
        if !are_kept && !Part::can_hold(media_type) {
            return Err(Code::UnsupportedMedia.because(format!(
                "A file with the mediaType {:?} cannot be read. An app with no sandbox takes text, and one of {}.",
                abridge(media_type, 80),
                IMAGE_TYPES.join(", ")
            )));
        }
        while !names.insert(file.name.clone()) {
            file.name = format!("{place}-{}", file.name);
        }
    }
    request.parts.retain(|part| are_kept || !is_file(part));
    Ok(())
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
        let Part::File { file, media_type } = part else { continue };
        let write = async {
            let (bytes, mut session) = (file.bytes()?, scene.open_sandbox().await?);
            let written = session.write(&format!("{ATTACHMENTS}/{}", file.name), &bytes).await;
            session.close(written).await
        };
        match write.await.map_err(|error| {
            error.context(format_args!("The file {} did not reach the sandbox", file.name))
        }) {
            // The model has it in the message too, and can still answer.
            Err(error) if Part::can_hold(media_type) => scene.agents.report(
                request,
                Activity::CallFailed { tool: file.name.clone(), cause: error.message },
            ),
            written => written?,
        }
    }
    Ok(())
}
