//! `agents/<slug>.md`: a kind of sub-agent.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::BuiltIn;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    FileKind, Loader, Service,
    app::{check_model, check_name},
    config::Config,
    document::Document,
    files::{Listing, YAML},
    front_matter::Names,
    problem::{flaw, unknown},
};

const INHERIT: &str = "inherit";

#[derive(Debug)]
pub struct Profile {
    pub name: String,
    pub description: String,
    pub instructions: String,
    /// `None` for the model of the agent that spawns it.
    pub model: Option<String>,
    /// The most that it may use. `None` for all that the agent which spawns it may.
    pub tools: Option<BTreeSet<String>>,
    /// Whether it is used when a spawn names none.
    pub is_default: bool,
}

/// The front matter of a sub-agent's profile.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[schemars(title = "A sub-agent's front matter", deny_unknown_fields)]
pub(crate) struct ProfileFile {
    /// What it is called, as text. The default is the file's name.
    name: Option<String>,
    /// What it is for, as text. The agent that spawns it chooses by this.
    description: Option<String>,
    /// The name of a model in dispatchd.yaml, or inherit.
    model: Option<String>,
    /// A list of the only actions, built-in tools, mcp__CONNECTION and mcp__CONNECTION__TOOL that it may use; or inherit.
    tools: Option<Names>,
    /// true if it is the one to use when a spawn names none.
    delegate_default: bool,
}

impl Loader<'_> {
    pub(crate) fn profiles(
        &mut self,
        app: &Listing,
        config: Option<&Config>,
    ) -> BTreeMap<String, Profile> {
        // By the files' names, so that a broken action is not reported here too.
        let actions = self.list_inside(app, "actions");
        let tools = tool_names(actions.0.iter().filter_map(|file| file.stem(YAML)));
        let mut profiles = BTreeMap::<_, Profile>::new();
        for (slug, path) in
            self.markdown_files(app, "agents", "A sub-agent is one Markdown file: agents/SLUG.md.")
        {
            let Some((mut document, instructions)) = self.markdown(&path) else { continue };
            let Some(profile) = read(&mut document, &slug, instructions, &tools) else { continue };
            if let Some((other, _)) =
                profiles.iter().find(|(_, other)| profile.is_default && other.is_default)
            {
                let twice =
                    flaw(format!("`{other}` is the default too"), "Mark only one of the two.");
                document.error("/delegate-default", twice);
            }
            if let Some((model, config)) = profile.model.as_ref().zip(config) {
                check_model(&mut document, model, &config.models);
            }
            profiles.insert(slug, profile);
        }
        profiles
    }
}

pub(crate) fn tool_names<'a>(actions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    actions.chain(BuiltIn::ALL.map(BuiltIn::name)).collect()
}

pub(crate) fn read(
    document: &mut Document<'_>,
    slug: &str,
    instructions: String,
    tools: &[&str],
) -> Option<Profile> {
    document.check("", check_name("sub-agent", slug));
    let front: ProfileFile = document.shaped(FileKind::Profile)?;
    Some(Profile {
        name: front.name.unwrap_or_else(|| slug.to_owned()),
        description: front.description.unwrap_or_default().trim().to_owned(),
        instructions,
        model: front.model.filter(|model| !model.eq_ignore_ascii_case(INHERIT)),
        tools: allowed_tools(document, front.tools, tools),
        is_default: front.delegate_default,
    })
}

fn allowed_tools(
    document: &mut Document<'_>,
    given: Option<Names>,
    known: &[&str],
) -> Option<BTreeSet<String>> {
    // An emptied list must not give every tool.
    if given.is_none() && document.value.get("tools").is_some() {
        let remedy = "List the tools, write [] for none, or remove the key.";
        document.error("/tools", flaw("`tools` has no value", remedy));
    }
    let names = given?.placed("/tools");
    if matches!(&names[..], [(_, only)] if [INHERIT, "all"].contains(&only.to_lowercase().as_str()))
    {
        return None;
    }
    for (place, name) in names.iter().filter(|(_, name)| {
        !known.contains(&name.as_str()) && !name.starts_with(Service::TOOL_PREFIX)
    }) {
        document.error(place, unknown("tool", name, known.iter().copied()));
    }
    Some(names.into_iter().map(|(_, name)| name).collect())
}
