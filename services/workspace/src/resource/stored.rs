//! Checking a resource that is to be kept in the database. Nothing in it is ever substituted.

use dispatchd_domain::{
    AppName, Brief, Code, JobHome, JobSpec, Layer, ResourceKind, ResourcePath, Result,
};

use super::{brief, skill};
use crate::{
    Profile, Severity, Workspace,
    app::check_model,
    document::Document,
    files::plain_text,
    front_matter::{markdown, split_front_matter},
    job::{self, Setting},
    problem::{Problems, flaw, unknown},
    profile,
};

/// The size of one that is given to a model whole.
const MAX_WHOLE_BYTES: usize = 32 << 10;

/// Reading YAML can take memory by the square of its size.
const MAX_FRONT_BYTES: usize = 8 << 10;

/// A resource that is fit to store, with what is derived from it.
pub struct Checked {
    pub content: String,
    pub brief: Option<Brief>,
    pub job: Option<JobSpec>,
}

impl Workspace {
    /// `layer` is shared or personal, and `author` is a subject.
    pub fn check_resource(
        &self,
        layer: Layer,
        path: &ResourcePath,
        content: &str,
        author: &str,
    ) -> Result<Checked> {
        let kind = path.kind();
        let (most, limit) = match kind {
            ResourceKind::Rules
            | ResourceKind::Instruction
            | ResourceKind::Profile
            | ResourceKind::Job => {
                (MAX_WHOLE_BYTES, "since a model is given all of it. Put what is long in context/")
            }
            _ => (self.limits.file_bytes, "by limits.fileBytes"),
        };
        if content.len() > most {
            return Err(
                Code::TooLarge.because(format!("{path} may be {most} bytes long, {limit}."))
            );
        }
        let content = plain_text(content);
        if split_front_matter(&content).is_some_and(|(front, _)| front.len() > MAX_FRONT_BYTES)
            && matches!(kind, ResourceKind::Skill | ResourceKind::Profile | ResourceKind::Job)
        {
            return Err(Code::TooLarge.because(format!(
                "The front matter of {path} may be {MAX_FRONT_BYTES} bytes long."
            )));
        }
        let mut checked = Checked { brief: brief(path, &content), job: None, content };
        let (text, file, problems) = (&checked.content, path.as_str(), &mut Problems::default());
        match (kind, file.split('/').next()) {
            (_, Some("memory")) if layer == Layer::Shared => {
                problems.reject(
                    file,
                    flaw("memory is personal", "What everyone should know goes in LEARNINGS.md."),
                );
            }
            (ResourceKind::Skill, _) => checked.brief = Some(skill::brief(path.name(), text)?),
            (ResourceKind::Profile, _) => {
                if let Some((mut document, body)) = markdown(file, text, problems)
                    && let Some(Profile { model: Some(model), .. }) =
                        profile::read(&mut document, path.name(), body, &self.tool_names())
                {
                    check_model(&mut document, &model, &self.models);
                }
                checked.brief = Some(Brief::Text(text.clone()));
            }
            (ResourceKind::Job, _) => {
                let home = if layer == Layer::Shared { JobHome::Shared } else { JobHome::Personal };
                let setting =
                    Setting { home, app: &AppName::dispatch(), name: path.name(), subject: author };
                checked.job = markdown(file, text, problems)
                    .and_then(|(mut document, body)| self.job(&mut document, body, &setting));
            }
            (ResourceKind::Extension, _) => crate::app::check_name("extension", path.name())
                .unwrap_or_else(|flaw| problems.reject(file, flaw)),
            (
                ResourceKind::Note,
                Some("extensions" | "skills" | "agents" | "jobs" | "apps" | "actions"),
            ) => {
                let remedy = "Write skills/NAME/SKILL.md, agents/SLUG.md, jobs/NAME.md or extensions/NAME.html. Apps and actions are only files.";
                problems.reject(file, flaw("nothing would read a resource at this path", remedy));
            }
            _ => {}
        }
        refuse_errors(std::mem::take(problems)).map(|()| checked)
    }

    fn job(
        &self,
        document: &mut Document<'_>,
        prompt: String,
        setting: &Setting<'_>,
    ) -> Option<JobSpec> {
        let job = job::read(document, prompt, setting)?;
        if !self.apps.contains_key(&job.app) {
            document.error("/app", unknown("app", job.app.as_str(), self.app_names()));
        }
        Some(job)
    }

    /// A stored sub-agent serves in every app, so it may list any app's actions.
    fn tool_names(&self) -> Vec<&str> {
        profile::tool_names(
            self.apps.values().flat_map(|app| app.actions.keys().map(String::as_str)),
        )
    }
}

impl Profile {
    /// From a resource that was checked when it was stored. A tool that is gone since is just never offered.
    pub fn stored(path: &ResourcePath, text: &str) -> Option<Self> {
        let mut problems = Problems::default();
        let (mut document, body) = markdown(path.as_str(), text, &mut problems)?;
        profile::read(&mut document, path.name(), body, &[])
    }
}

/// A job's text, switched on or off.
pub fn with_enabled(text: &str, enabled: bool) -> String {
    let (front, body) = split_front_matter(text).unwrap_or_default();
    let kept = front.trim_start_matches('\n').lines().filter(|line| !line.starts_with("enabled:"));
    let lines = Vec::from_iter(kept.chain((!enabled).then_some("enabled: false")));
    format!("---\n{}\n---\n{body}", lines.join("\n"))
}

fn refuse_errors(problems: Problems) -> Result<()> {
    let errors =
        problems.sorted().into_iter().filter(|problem| problem.severity == Severity::Error);
    let sentences = errors.map(|problem| {
        format!(
            "{}:{}: {}. {}",
            problem.file,
            problem.line,
            problem.message.trim_end_matches('.'),
            problem.remedy
        )
    });
    match Vec::from_iter(sentences.take(5)).join(" ") {
        none if none.is_empty() => Ok(()),
        sentences => Err(Code::InvalidInput.because(sentences)),
    }
}
