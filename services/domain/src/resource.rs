//! Text that shapes what an agent knows, from the workspace's files or from the database.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, abridge};

const MAX_PATH_BYTES: usize = 256;

const FOLDERS: [&str; 6] = ["agents", "context", "instructions", "jobs", "memory", "skills"];

/// A path that cannot leave its scope, with the names that mean something spelt in one way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourcePath(String);

/// What a resource is for, which its path decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    /// `AGENTS.md`
    Rules,
    Instruction,
    Context,
    /// `skills/NAME/SKILL.md`
    Skill,
    SkillFile,
    Profile,
    Job,
    /// `extensions/NAME.html`
    Extension,
    Learnings,
    /// `memory/MEMORY.md`
    Memory,
    Note,
}

/// Where a resource comes from, the farthest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// Another person's, who has shared it. Nobody asked for it, so it hides nothing.
    Received,
    Workspace,
    App,
    Shared,
    Personal,
}

/// As much of a resource as a prompt needs. It is stored, so these shapes are a file format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Brief {
    Text(String),
    /// What a document is about.
    Line(String),
    Skill {
        description: String,
        /// Whether a model is told of it.
        is_listed: bool,
        /// Whether `/NAME` runs it.
        is_command: bool,
    },
}

impl ResourcePath {
    pub const RULES: &str = "AGENTS.md";
    pub const LEARNINGS: &str = "LEARNINGS.md";
    pub const MEMORY: &str = "memory/MEMORY.md";

    pub fn skill(name: &str) -> Result<Self> {
        format!("skills/{name}/SKILL.md").parse()
    }

    pub fn job(name: &str) -> Result<Self> {
        format!("jobs/{name}.md").parse()
    }

    pub fn extension(name: &str) -> Result<Self> {
        format!("extensions/{name}.html").parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn kind(&self) -> ResourceKind {
        let is_markdown = self.0.ends_with(".md");
        match self.0.split('/').collect::<Vec<_>>()[..] {
            [Self::RULES] => ResourceKind::Rules,
            [Self::LEARNINGS] => ResourceKind::Learnings,
            ["memory", "MEMORY.md"] => ResourceKind::Memory,
            ["instructions", _, ..] => ResourceKind::Instruction,
            ["context", _, ..] => ResourceKind::Context,
            ["skills", _, "SKILL.md"] => ResourceKind::Skill,
            ["skills", _, _, ..] => ResourceKind::SkillFile,
            ["agents", _] if is_markdown => ResourceKind::Profile,
            ["jobs", _] if is_markdown => ResourceKind::Job,
            ["extensions", _] if self.0.ends_with(".html") => ResourceKind::Extension,
            _ => ResourceKind::Note,
        }
    }

    /// The name of the skill, the sub-agent, the job or the extension.
    pub fn name(&self) -> &str {
        let name = self.0.split('/').nth(1).unwrap_or(&self.0);
        name.strip_suffix(if self.kind() == ResourceKind::Extension { ".html" } else { ".md" })
            .unwrap_or(name)
    }

    /// What is shared as one: a skill's folder, or else the file.
    pub fn unit(&self) -> &str {
        match self.0.match_indices('/').nth(1) {
            Some((end, _)) if self.0.starts_with("skills/") => &self.0[..end],
            _ => &self.0,
        }
    }
}

impl FromStr for ResourcePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path = text.trim().trim_start_matches("./");
        let path = path
            .strip_prefix(".agents/")
            .filter(|rest| rest.starts_with("skills/"))
            .unwrap_or(path);
        let is_name = |name: &str| {
            name == name.trim()
                && !name.trim_matches('.').is_empty()
                && !name.contains(|c: char| c == '\\' || c.is_control())
        };
        if path.len() > MAX_PATH_BYTES || !path.split('/').all(is_name) {
            return Err(Code::InvalidInput.because(format!(
                "{:?} is not a resource's path. Write one like skills/triage/SKILL.md: up to {MAX_PATH_BYTES} bytes, \
                 with no `..`, no `\\` and no `/` at either end.",
                abridge(text, 80)
            )));
        }
        let lower = path.to_ascii_lowercase();
        Ok(Self(match lower.split('/').collect::<Vec<_>>()[..] {
            ["agents.md"] => Self::RULES.to_owned(),
            ["learnings.md"] => Self::LEARNINGS.to_owned(),
            ["memory.md"] | ["memory", "memory.md"] => Self::MEMORY.to_owned(),
            ["skills", name, "skill.md"] => format!("skills/{name}/SKILL.md"),
            ["skills", name, _, ..] => {
                format!("skills/{name}{}", &path["skills/".len() + name.len()..])
            }
            ["agents" | "extensions" | "jobs" | "skills", _] => lower.clone(),
            [folder, _, ..] if FOLDERS.contains(&folder) => {
                format!("{folder}{}", &path[folder.len()..])
            }
            _ => path.to_owned(),
        }))
    }
}

impl fmt::Display for ResourcePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl ResourceKind {
    /// Whether a person's own is kept out of a chat that others can read. What says how to work is not.
    pub fn is_private(self) -> bool {
        matches!(
            self,
            Self::Memory
                | Self::Learnings
                | Self::Context
                | Self::Job
                | Self::Extension
                | Self::Note
        )
    }

    /// Whether a model is given its text unasked.
    pub fn is_in_prompt(self) -> bool {
        matches!(self, Self::Rules | Self::Instruction | Self::Learnings | Self::Memory)
    }
}

impl Layer {
    /// The owner under which an organization's shared resources are stored.
    pub const EVERYONE: &str = "";

    /// That of a stored resource, for one who can see it.
    pub fn of(owner: &str, reader: &str) -> Self {
        match owner {
            Self::EVERYONE => Self::Shared,
            _ if owner == reader => Self::Personal,
            _ => Self::Received,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Received => "received",
            Self::Workspace => "workspace",
            Self::App => "app",
            Self::Shared => "shared",
            Self::Personal => "personal",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_path_is_refused_or_stays_inside_and_reads_back_the_same(text in r"(\.\.|\.|/|\\| |Skills/|\.agents/|Memory/|jobs/|skill\.md|É|a){0,7}") {
            if let Ok(path) = text.parse::<ResourcePath>() {
                let parts = std::path::Path::new(path.as_str()).components();
                prop_assert!(parts.clone().all(|part| matches!(part, std::path::Component::Normal(_))));
                prop_assert_eq!(parts.count(), path.as_str().split('/').count());
                prop_assert!(path.as_str().starts_with(path.unit()));
                prop_assert_eq!(path.as_str().parse(), Ok(path.clone()));
            }
        }
    }
}
