//! Sending a person's browser to a page of ours, for the `navigate` tool and for deep links.

use dispatchd_domain::{Code, Result, abridge, is_local_path};
use dispatchd_identity::Member;
use dispatchd_workspace::{App, Workspace, is_plain_name};
use serde_json::{Map, Value};

use crate::Agents;

/// The key of the state that a page obeys.
pub(crate) const NAVIGATE: &str = "navigate";

pub(crate) const SECTIONS: [&str; 7] =
    ["chat", "threads", "tasks", "approvals", "workspace", "jobs", "settings"];

impl Agents {
    /// Gives the path. `details` go into the state beside it.
    pub async fn open(
        &self,
        member: &Member,
        app: &App,
        given: &str,
        mut details: Map<String, Value>,
    ) -> Result<String> {
        member.authorize_app(app)?;
        let missing = || {
            Code::NotFound.because(format!(
                "The link leads to {:?}, which is not a page here.",
                abridge(given, 200)
            ))
        };
        let path = page_at(&self.revision().workspace, app, member, given).ok_or_else(missing)?;
        details.insert("path".to_owned(), path.as_str().into());
        self.state_set(member, app, NAVIGATE, &details.into()).await.map(|()| path)
    }
}

/// The path from the root, if they may open it. It may be given from the app's `pages/`.
pub(crate) fn page_at(
    workspace: &Workspace,
    app: &App,
    member: &Member,
    given: &str,
) -> Option<String> {
    let given = given.trim().replace(' ', "%20");
    let whole =
        if given.starts_with('/') { given } else { format!("/apps/{}/pages/{given}", app.name) };
    let path = whole.split(['?', '#']).next().unwrap_or_default();
    let usable = |name: &str| workspace.apps.get(name).filter(|app| member.may(&app.allow));
    let exists = match Vec::from_iter(path.splitn(5, '/'))[..] {
        ["", "apps", app, "pages", ref page @ ..] => {
            usable(app)?.pages.find(&page.concat().replace("%20", " "))?.1.scripts.is_some()
        }
        ["", "apps", app, "extensions", name] => usable(app).is_some() && is_plain_name(name),
        ["", section, ..] => {
            (path == "/" || SECTIONS.contains(&section)) && !path.contains(['.', '%'])
        }
        _ => false,
    };
    (exists && is_local_path(&whole)).then_some(whole)
}
