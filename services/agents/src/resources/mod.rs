//! Resources in their layers. The `resources` tool, the admin API and the command line are views of this.

mod edit;
mod recall;
mod shelf;

use dispatchd_domain::{Brief, Code, GROUP_PREFIX, Layer, ResourceKind, ResourcePath, Result};
use dispatchd_identity::Member;
use dispatchd_store::{ResourceId, ResourceRecord, Viewer};
use dispatchd_workspace::{App, Workspace};

pub use self::edit::{Change, Edit};
pub(crate) use self::shelf::{Item, Shelf};
use crate::Agents;

/// Who is looking, and from where.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub workspace: &'a Workspace,
    pub app: &'a App,
    pub member: &'a Member,
    /// Whether others can read what comes of it.
    pub is_public: bool,
}

/// One layer's copy of a resource.
pub struct Edition<'a> {
    pub path: ResourcePath,
    pub layer: Layer,
    pub source: Source<'a>,
    /// The nearer layer whose copy is used in its place.
    pub hidden_by: Option<Layer>,
}

pub enum Source<'a> {
    /// Its text, or why it has none.
    File(Result<&'a str, &'a str>),
    Stored(ResourceRecord),
}

impl Edition<'_> {
    pub fn bytes(&self) -> u64 {
        match &self.source {
            Source::File(text) => text.map_or(0, |text| text.len() as u64),
            Source::Stored(record) => record.bytes.unwrap_or_default().unsigned_abs(),
        }
    }

    /// What becomes of it, and why.
    pub fn standing(&self) -> String {
        match (self.hidden_by, self.layer, self.path.kind()) {
            (Some(nearer), ..) => format!("hidden by the {} one", nearer.as_str()),
            (None, Layer::Received, kind) if kind.is_in_prompt() || kind == ResourceKind::Job => {
                "only read on demand, since it is someone else's".to_owned()
            }
            (None, _, ResourceKind::Rules | ResourceKind::Learnings) => {
                "in every prompt, with those of the other layers".to_owned()
            }
            (None, _, kind) if kind.is_in_prompt() => "in every prompt".to_owned(),
            (None, _, ResourceKind::Skill | ResourceKind::Context) => {
                "listed, and read on demand".to_owned()
            }
            (None, _, ResourceKind::Profile) => "a kind of sub-agent".to_owned(),
            (None, _, ResourceKind::Extension) => "an extension".to_owned(),
            (None, _, ResourceKind::Job) => "a job".to_owned(),
            (None, ..) => "read on demand".to_owned(),
        }
    }

    /// Empty unless it is a person's.
    pub fn owner(&self) -> &str {
        match &self.source {
            Source::File(_) => "",
            Source::Stored(record) => &record.owner,
        }
    }
}

impl<'a> Outlook<'a> {
    pub(crate) fn viewer(self) -> Viewer<'a> {
        let Member { principal, groups, .. } = self.member;
        let groups = groups.iter().map(|group| format!("{GROUP_PREFIX}{group}")).collect();
        Viewer { org: &principal.org, subject: &principal.subject, groups }
    }

    /// The layer of a stored resource, unless it is to be kept from here.
    pub(crate) fn layer_of(self, owner: &str, path: &ResourcePath) -> Option<Layer> {
        let layer = Layer::of(owner, &self.member.principal.subject);
        (layer == Layer::Shared || !self.is_public || !path.kind().is_private()).then_some(layer)
    }

    fn files(self) -> impl Iterator<Item = Edition<'a>> {
        let Self { workspace, app, .. } = self;
        let rules = [(Layer::Workspace, &workspace.instructions), (Layer::App, &app.instructions)];
        let rules = rules
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(layer, text)| (layer, ResourcePath::RULES.to_owned(), text));
        let profiles = app.profiles.iter().map(|(slug, profile)| {
            (Layer::App, format!("agents/{slug}.md"), &profile.instructions)
        });
        let special = rules
            .chain(profiles)
            .filter_map(|(layer, path, text)| Some((layer, path.parse().ok()?, Ok(text.as_str()))));
        let plain = [(Layer::Workspace, &workspace.resources), (Layer::App, &app.resources)]
            .into_iter()
            .flat_map(|(layer, resources)| {
                resources.iter().map(move |(path, file)| {
                    (layer, path.clone(), file.content.as_deref().map_err(String::as_str))
                })
            });
        special.chain(plain).map(|(layer, path, text)| Edition {
            path,
            layer,
            source: Source::File(text),
            hidden_by: None,
        })
    }
}

/// Whether the nearest copy stands for all. `AGENTS.md`, learnings and jobs add up instead.
fn nearest_wins(path: &ResourcePath, layer: Layer) -> bool {
    layer == Layer::Received
        || !matches!(path.kind(), ResourceKind::Rules | ResourceKind::Learnings | ResourceKind::Job)
}

impl Agents {
    /// Every layer's copy of each resource, or of each in one unit: by path, and the nearest first.
    pub async fn editions<'a>(
        &self,
        outlook: Outlook<'a>,
        unit: Option<&str>,
    ) -> Result<Vec<Edition<'a>>> {
        let stored =
            self.store.resource_list(&outlook.viewer(), unit).await?.into_iter().filter_map(
                |record| {
                    let layer = outlook.layer_of(&record.owner, &record.path)?;
                    Some(Edition {
                        path: record.path.clone(),
                        layer,
                        source: Source::Stored(record),
                        hidden_by: None,
                    })
                },
            );
        let files = outlook.files().filter(|file| unit.is_none_or(|unit| file.path.unit() == unit));
        let mut all = Vec::from_iter(files.chain(stored));
        all.sort_by(|a, b| (&a.path, b.layer, a.owner()).cmp(&(&b.path, a.layer, b.owner())));
        all.dedup_by(|a, b| (&a.path, a.layer, a.owner()) == (&b.path, b.layer, b.owner()));
        for copies in all.chunk_by_mut(|a, b| a.path == b.path) {
            let Some((nearest, rest)) = copies.split_first_mut() else { continue };
            for copy in rest.iter_mut().filter(|copy| nearest_wins(&copy.path, copy.layer)) {
                copy.hidden_by = Some(nearest.layer);
            }
        }
        Ok(all)
    }

    /// The skills in force that a person may call for, each with its layer and its description.
    pub async fn skills(&self, outlook: Outlook<'_>) -> Result<Vec<(ResourcePath, Layer, String)>> {
        let shelf = Shelf::of(outlook, self.store.resource_briefs(&outlook.viewer(), None).await?);
        let skill = |item: Item<'_>| match item.brief {
            Brief::Skill { description, is_command: true, .. } => {
                Some((item.path.clone(), item.layer, item.says(description)))
            }
            Brief::Skill { .. } | Brief::Text(_) | Brief::Line(_) => None,
        };
        Ok(shelf.items(outlook.workspace, outlook.app).into_iter().filter_map(skill).collect())
    }

    /// The nearest copy with its text, or that of one layer. The workspace's layer takes in the app's.
    pub async fn resource<'a>(
        &self,
        outlook: Outlook<'a>,
        path: &ResourcePath,
        layer: Option<Layer>,
    ) -> Result<(Edition<'a>, String)> {
        let missing = || {
            let scope = layer.map(|layer| format!(" {}", layer.as_str())).unwrap_or_default();
            let why = if outlook.is_public && path.kind().is_private() {
                " What is personal stays out of a chat that others can read."
            } else {
                ""
            };
            Code::NotFound.because(format!("There is no{scope} resource {path}.{why}"))
        };
        let copies = self.editions(outlook, Some(path.unit())).await?;
        let copy = copies
            .into_iter()
            .find(|copy| copy.path == *path && is_within(copy.layer, layer))
            .ok_or_else(missing)?;
        let text = match &copy.source {
            Source::File(text) => text.map(str::to_owned).map_err(|cause| {
                Code::UnsupportedMedia.because(format!("{path} cannot be read: {cause}."))
            })?,
            Source::Stored(ResourceRecord { owner, version, .. }) => {
                let id = ResourceId {
                    org: outlook.member.principal.org.clone(),
                    owner: owner.clone(),
                    path: path.clone(),
                };
                self.store
                    .resource_get(&id, Some(*version))
                    .await?
                    .and_then(|(_, text)| text)
                    .ok_or_else(missing)?
            }
        };
        Ok((copy, text))
    }
}

/// Whether a layer is the one that was asked for, if one was.
pub fn is_within(layer: Layer, asked: Option<Layer>) -> bool {
    asked.is_none_or(|asked| asked == layer || (asked, layer) == (Layer::Workspace, Layer::App))
}
