//! The resources in the workspace's folder, or in an app's.

use std::path::{Path, PathBuf};

use dispatchd_domain::{ResourceKind, ResourcePath};

use super::{Resource, Resources, brief, skill};
use crate::{Loader, Severity, files::Listing, problem::flaw};

/// Links can lead in circles.
const MAX_DEPTH: usize = 6;

const OTHER_AGENTS_SKILLS: &str = ".agents/skills";

impl Loader<'_> {
    /// `folder` is the path of `listing`, from the workspace's root.
    pub(crate) fn resources(&mut self, folder: &str, listing: &Listing) -> Resources {
        let mut resources = Resources::new();
        for name in ["instructions", "context"] {
            if let Some(entry) = listing.find(name).filter(|entry| entry.is_folder) {
                self.gather(&entry.path, name, &mut resources);
            }
        }
        let mut skills = self.list_inside(listing, "skills").0;
        let foreign = Path::new(folder).join(OTHER_AGENTS_SKILLS).to_string_lossy().into_owned();
        if self.files.visit(&foreign).is_dir() {
            skills.extend(self.list(&foreign).0);
        }
        for entry in skills.iter().filter(|entry| !entry.name.eq_ignore_ascii_case("README.md")) {
            let is_taken =
                ResourcePath::skill(&entry.name).is_ok_and(|path| resources.contains_key(&path));
            let unread = if !entry.is_folder || self.list(&entry.path).find("SKILL.md").is_none() {
                flaw(
                    "dispatchd does not read this",
                    "A skill is a folder with its text in skills/NAME/SKILL.md.",
                )
            } else if is_taken {
                flaw(
                    format!("another skill is named `{}`, and is used", entry.name),
                    "Keep one of the two.",
                )
            } else {
                self.gather(&entry.path, &format!("skills/{}", entry.name), &mut resources);
                continue;
            };
            self.problems.add(Severity::Warning, &entry.path, 1, unread);
        }
        resources
    }

    /// Adds each file below `folder`, under the name `to`.
    fn gather(&mut self, folder: &str, to: &str, resources: &mut Resources) {
        let bounds = self.real_path(folder);
        let mut open = vec![(folder.to_owned(), to.to_owned(), 0)];
        while let Some((folder, to, depth)) = open.pop() {
            for entry in
                self.list(&folder).0.into_iter().filter(|entry| entry.name != "node_modules")
            {
                let name = format!("{to}/{}", entry.name);
                // A skill from elsewhere must not be a way to read the server's other files.
                let unread = match name.parse() {
                    _ if !self.real_path(&entry.path).starts_with(&bounds) => {
                        flaw("the link leads out of its folder", "Put a copy here.")
                    }
                    _ if entry.is_folder && depth == MAX_DEPTH => {
                        flaw("the folder lies too deep", "Move it up.")
                    }
                    _ if entry.is_folder => {
                        open.push((entry.path, name, depth + 1));
                        continue;
                    }
                    Ok(path) => {
                        resources.extend(
                            self.resource(&entry.path, &path).map(|resource| (path, resource)),
                        );
                        continue;
                    }
                    Err(error) => flaw(error.message, "Rename it."),
                };
                self.problems.add(Severity::Warning, &entry.path, 1, unread);
            }
        }
    }

    fn resource(&mut self, file: &str, path: &ResourcePath) -> Option<Resource> {
        match path.kind() {
            ResourceKind::Skill => {
                let text = self.read(file)?;
                let brief = skill::brief(path.name(), &text)
                    .map_err(|flaw| self.problems.add(Severity::Warning, file, 1, flaw))
                    .ok()?;
                Some(Resource { content: Ok(text), brief: Some(brief) })
            }
            // Skills bring fonts and images along.
            ResourceKind::SkillFile => Some(Resource {
                content: self.text(file).map_err(|flaw| flaw.message),
                brief: None,
            }),
            ResourceKind::Context => {
                let text = self
                    .text(file)
                    .map_err(|flaw| self.problems.add(Severity::Warning, file, 1, flaw))
                    .ok()?;
                Some(Resource { brief: brief(path, &text), content: Ok(text) })
            }
            _ => self
                .read(file)
                .map(|text| Resource { brief: brief(path, &text), content: Ok(text) }),
        }
    }

    /// Empty for a link that leads nowhere.
    fn real_path(&self, path: &str) -> PathBuf {
        self.files.root.join(path).canonicalize().unwrap_or_default()
    }
}
