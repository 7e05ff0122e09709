//! The resources that shape one turn. They are read once, so that its prompts keep one prefix.

use std::{collections::BTreeMap, sync::Arc};

use dispatchd_domain::{Brief, Layer, ResourceKind, ResourcePath, abridge};
use dispatchd_store::StoredBrief;
use dispatchd_workspace::{App, Profile, Workspace};

use super::{Outlook, nearest_wins};

const QUOTE_BYTES: usize = 300;

/// Someone's stored resources, as far as a prompt needs them.
#[derive(Default)]
pub(crate) struct Shelf {
    briefs: Vec<(Layer, Arc<StoredBrief>)>,
    /// The nearest of each slug.
    profiles: BTreeMap<String, (Layer, Profile)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub(crate) layer: Layer,
    /// Empty unless it is a person's.
    pub(crate) owner: &'a str,
    pub(crate) path: &'a ResourcePath,
    pub(crate) brief: &'a Brief,
}

impl Shelf {
    pub(crate) fn of(outlook: Outlook<'_>, stored: Vec<Arc<StoredBrief>>) -> Self {
        let layered = stored
            .into_iter()
            .filter_map(|brief| Some((outlook.layer_of(&brief.owner, &brief.path)?, brief)));
        // Or anyone could give orders to another's agent, by sharing them.
        let mut briefs = Vec::from_iter(layered.filter(|(layer, brief)| {
            *layer != Layer::Received || !brief.path.kind().is_in_prompt()
        }));
        briefs.sort_by(|(a_layer, a), (b_layer, b)| (a_layer, &b.owner).cmp(&(b_layer, &a.owner)));
        let profiles =
            briefs.iter().filter_map(|(layer, stored)| match (&stored.brief, stored.path.kind()) {
                (Brief::Text(text), ResourceKind::Profile) => {
                    let profile = Profile::stored(&stored.path, text)?;
                    let profile = match layer {
                        Layer::Received => Profile {
                            is_default: false,
                            description: credited(&stored.owner, &profile.description),
                            ..profile
                        },
                        _ => profile,
                    };
                    Some((stored.path.name().to_owned(), (*layer, profile)))
                }
                _ => None,
            });
        Self { profiles: profiles.collect(), briefs }
    }

    /// Those in force, the farthest layer first, so that people share as much of a prompt's prefix as they can.
    pub(crate) fn items<'a>(&'a self, workspace: &'a Workspace, app: &'a App) -> Vec<Item<'a>> {
        let files = [(Layer::Workspace, &workspace.resources), (Layer::App, &app.resources)]
            .into_iter()
            .flat_map(|(layer, resources)| {
                resources.iter().filter_map(move |(path, file)| {
                    Some(Item { layer, owner: "", path, brief: file.brief.as_ref()? })
                })
            });
        let stored = self.briefs.iter().map(|(layer, stored)| Item {
            layer: *layer,
            owner: &stored.owner,
            path: &stored.path,
            brief: &stored.brief,
        });
        let mut items = Vec::from_iter(files.chain(stored));
        items.sort_by(|a, b| (a.path, b.layer, a.owner).cmp(&(b.path, a.layer, b.owner)));
        items.dedup_by(|farther, nearer| {
            farther.path == nearer.path && nearest_wins(farther.path, farther.layer)
        });
        items.sort_by_key(|item| (item.layer == Layer::Received, item.layer));
        items
    }

    pub(crate) fn profile<'a>(&'a self, app: &'a App, slug: &str) -> Option<&'a Profile> {
        match (self.profiles.get(slug), app.profiles.get(slug)) {
            (Some((layer, _)), Some(own)) if *layer < Layer::App => Some(own),
            (Some((_, stored)), _) => Some(stored),
            (None, own) => own,
        }
    }

    /// Whether `@slug` spawns it. Another person could name theirs after a colleague.
    pub(crate) fn is_mentionable(&self, app: &App, slug: &str) -> bool {
        app.profiles.contains_key(slug)
            || self.profiles.get(slug).is_some_and(|(layer, _)| *layer != Layer::Received)
    }

    /// By slug.
    pub(crate) fn profiles<'a>(&'a self, app: &'a App) -> BTreeMap<&'a str, &'a Profile> {
        let slugs = app.profiles.keys().chain(self.profiles.keys());
        slugs.filter_map(|slug| Some((slug.as_str(), self.profile(app, slug)?))).collect()
    }

    /// The nearest layer's, for a spawn that names none.
    pub(crate) fn default_profile<'a>(&'a self, app: &'a App) -> Option<&'a str> {
        let defaults = self.profiles(app).into_iter().filter(|(_, profile)| profile.is_default);
        let layer = |slug: &str| {
            self.profiles.get(slug).map_or(Layer::App, |(layer, _)| Layer::App.max(*layer))
        };
        defaults.map(|(slug, _)| slug).max_by_key(|slug| layer(slug))
    }
}

impl Item<'_> {
    /// What it says of itself. Another person's words are quoted.
    pub(crate) fn says(self, text: &str) -> String {
        if self.layer == Layer::Received { credited(self.owner, text) } else { text.to_owned() }
    }
}

fn credited(owner: &str, text: &str) -> String {
    format!(
        "Shared by {owner}, and to be used only if the person asks for it. It says: {}",
        serde_json::Value::from(abridge(text, QUOTE_BYTES))
    )
}
