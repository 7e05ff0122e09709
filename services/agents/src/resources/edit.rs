//! Changing a stored resource. Who may is for the caller to settle.

use dispatchd_domain::{Audit, CallId, Code, Layer, ResourcePath, Result};
use dispatchd_identity::Member;
use dispatchd_store::{Allowance, Planned, ResourceId, Revise, Version};
use dispatchd_workspace::{Checked, with_enabled};

use crate::{Agents, next_times};

/// What the resources of one owner may add to every prompt.
const BRIEF_BYTES: u32 = 128 << 10;

/// How often a change is derived anew, because another has come first.
const TRIES: u32 = 50;

pub struct Edit<'a> {
    pub member: &'a Member,
    /// Shared or personal.
    pub layer: Layer,
    pub path: &'a ResourcePath,
    pub change: Change<'a>,
    /// The version that its author has seen, or 0 for none. If another has come since, it is refused.
    pub base: Option<i64>,
    pub call: Option<&'a CallId>,
    pub audit: Audit,
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Write(&'a str),
    /// As a line of its own.
    Append(&'a str),
    /// `find` must occur once.
    Replace {
        find: &'a str,
        with: &'a str,
    },
    /// For a job.
    Enable(bool),
    /// Makes an earlier version the next.
    Restore(i64),
    Delete,
}

impl Edit<'_> {
    pub fn id(&self) -> ResourceId {
        let principal = &self.member.principal;
        let owner = if self.layer == Layer::Shared { Layer::EVERYONE } else { &principal.subject };
        ResourceId { org: principal.org.clone(), owner: owner.to_owned(), path: self.path.clone() }
    }

    fn missing(&self) -> dispatchd_domain::Error {
        Code::NotFound.because(format!(
            "There is no {} resource {}.",
            self.layer.as_str(),
            self.path
        ))
    }
}

impl Agents {
    /// Gives the number of the version that it has made.
    pub async fn resource_edit(&self, edit: &Edit<'_>) -> Result<i64> {
        if edit.layer < Layer::Shared {
            return Err(Code::Declared.because("Only personal and shared resources can be changed here. The workspace's are its files."));
        }
        let id = edit.id();
        if let Some(call) = edit.call
            && let Some(version) = self.store.resource_made_by(&id, call).await?
        {
            return Ok(version);
        }
        let resources = self.revision().workspace.limits.stored_resources;
        for _ in 0..TRIES {
            let (follows, text) = self.derive(edit, &id).await?;
            let follows = self.unchanged(edit, &id).await?.or(follows);
            let version = match text {
                Some(text) => Some(self.version_of(edit, &text).await?),
                None => None,
            };
            let revise = Revise {
                id: id.clone(),
                follows,
                version,
                call: edit.call.cloned(),
                allowance: Allowance { resources, brief_bytes: BRIEF_BYTES },
                audit: edit.audit.clone().with("scope", edit.layer.as_str()),
            };
            if let Some(version) = self.store.resource_revise(revise).await? {
                self.unheard.forget();
                return Ok(version);
            }
        }
        Err(Code::QueueFull.because(format!(
            "Too many others are changing {} just now. Try again in a moment.",
            edit.path
        )))
    }

    /// The version that an edit with a base must follow.
    async fn unchanged(&self, edit: &Edit<'_>, id: &ResourceId) -> Result<Option<i64>> {
        let Some(base) = edit.base else { return Ok(None) };
        match self.store.resource_get(id, None).await?.map(|(record, _)| record) {
            None => Ok(Some(0)),
            Some(last) if last.version == base || (base == 0 && last.bytes.is_none()) => {
                Ok(Some(last.version))
            }
            Some(last) => Err(Code::Conflict.because(format!(
                "{} has changed {} meanwhile, so nothing was saved. It is now at version {}.",
                last.author, edit.path, last.version
            ))),
        }
    }

    /// The next text, and the version that it depends on.
    async fn derive(
        &self,
        edit: &Edit<'_>,
        id: &ResourceId,
    ) -> Result<(Option<i64>, Option<String>)> {
        let wanted = match edit.change {
            Change::Write(text) => return Ok((None, Some(text.to_owned()))),
            Change::Restore(version) => Some(version),
            Change::Append(_) | Change::Replace { .. } | Change::Enable(_) | Change::Delete => None,
        };
        let (version, text) = self
            .store
            .resource_get(id, wanted)
            .await?
            .map_or((0, None), |(record, text)| (record.version, text));
        Ok(match (edit.change, text) {
            (Change::Append(more), text) => {
                let text = text.unwrap_or_default();
                let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
                (Some(version), Some(format!("{text}{gap}{}\n", more.trim_end())))
            }
            (Change::Restore(version), None) => {
                return Err(Code::NotFound
                    .because(format!("{} has no version {version} with a text.", edit.path)));
            }
            (_, None) => return Err(edit.missing()),
            (Change::Enable(enabled), Some(text)) => {
                (Some(version), Some(with_enabled(&text, enabled)))
            }
            (Change::Replace { find, with }, Some(text)) => match text.matches(find).count() {
                1 => (Some(version), Some(text.replace(find, with))),
                count => {
                    return Err(Code::InvalidInput.because(format!(
                        "The text to find must be in {} once, and is there {count} times.",
                        edit.path
                    )));
                }
            },
            (Change::Delete, Some(_)) => (Some(version), None),
            (Change::Write(_) | Change::Restore(_), text) => (None, text),
        })
    }

    async fn version_of(&self, edit: &Edit<'_>, text: &str) -> Result<Version> {
        let author = &edit.member.principal.subject;
        let Checked { content, brief, mut job } =
            self.revision().workspace.check_resource(edit.layer, edit.path, text, author)?;
        // A pause must not be refused for what has changed since the job was checked.
        if let Some(spec) = job.as_mut().filter(|_| !matches!(edit.change, Change::Enable(false))) {
            self.check_stored(spec, edit.member).await?;
        }
        Ok(Version {
            content,
            brief,
            job: job.map(|spec| Planned { due_at: next_times(&spec, 1).pop(), spec }),
        })
    }
}
