//! An app's agent card.

use dispatchd_a2a::{Card, Skill};
use dispatchd_identity::Member;
use dispatchd_workspace::{App, Workspace};

/// The card as `reader` may see it. A stranger is shown only what a stranger may call.
pub fn card(workspace: &Workspace, app: &App, reader: Option<&Member>) -> Card {
    let reader = reader.filter(|reader| reader.may(&app.allow));
    let actions = app.actions.values().filter(|action| {
        action.agent_tool
            && reader.map_or(action.public.is_some(), |reader| reader.may(&action.allow))
    });
    let actions = actions.map(|action| Skill {
        id: action.name.clone(),
        name: action.name.clone(),
        description: action.description.clone(),
        input: Some(action.input.json().as_ref().clone()),
        is_read_only: action.read_only,
        is_public: action.public.is_some(),
    });
    Card {
        name: app.name.to_string(),
        description: app.description.clone(),
        version: workspace.revision.clone(),
        skills: actions
            .chain(reader.into_iter().flat_map(|reader| agents(workspace, app, reader)))
            .collect(),
        is_default: app.name.is_dispatch(),
    }
}

/// Those to which Dispatch would hand on the reader's requests.
fn agents(workspace: &Workspace, app: &App, reader: &Member) -> Vec<Skill> {
    if !app.name.is_dispatch() {
        return Vec::new();
    }
    let apps =
        workspace.apps.values().filter(|other| other.name != app.name && reader.may(&other.allow));
    let remotes = workspace.connections.values().filter(|remote| {
        app.connections.contains(&remote.name) && reader.authorize_connection(remote).is_ok()
    });
    let skill = |(name, description): (&str, &str)| Skill {
        id: format!("app:{name}"),
        name: name.to_owned(),
        description: if description.is_empty() {
            "An agent that runs elsewhere."
        } else {
            description
        }
        .to_owned(),
        input: None,
        is_read_only: false,
        is_public: false,
    };
    let apps = apps.map(|other| (other.name.as_str(), other.description.as_str()));
    apps.chain(remotes.map(|remote| (remote.name.as_str(), remote.description.as_str())))
        .map(skill)
        .collect()
}
