//! An app's agent card.

use dispatchd_a2a::{Card, Skill};
use dispatchd_identity::Member;
use dispatchd_workspace::{Allow, App, Workspace};

/// The card as `reader` may see it. A stranger is shown nothing that has an `allow` list.
pub fn card<'a>(
    workspace: &'a Workspace,
    app: &'a App,
    reader: Option<&Member>,
    app_url: &str,
    needs_credential: bool,
) -> Card<'a> {
    let shown =
        |allow: &Allow| reader.map_or(*allow == Allow::Everyone, |reader| reader.may(allow));
    let actions = app
        .actions
        .values()
        .filter(|action| action.agent_tool && shown(&app.allow) && shown(&action.allow));
    let actions = actions.map(|action| Skill {
        id: action.name.clone(),
        name: &action.name,
        description: &action.description,
        tags: if action.read_only { vec!["action", "read-only"] } else { vec!["action"] },
    });
    let others = workspace
        .apps
        .values()
        .filter(|other| app.name.is_dispatch() && other.name != app.name && shown(&other.allow));
    let others = others.map(|other| Skill {
        id: format!("app:{}", other.name),
        name: other.name.as_str(),
        description: &other.description,
        tags: vec!["app"],
    });
    Card {
        name: app.name.as_str(),
        description: &app.description,
        version: &workspace.revision,
        url: format!("{app_url}/a2a"),
        skills: actions.chain(others).collect(),
        needs_credential,
    }
}
