//! `jobs/<name>.md`: a prompt with a schedule or an event.

use std::collections::BTreeMap;

use dispatchd_domain::{
    AppName, JOB_PREFIX, JobHome, JobSpec, Recipient, SERVICE_PREFIX, Trigger, abridge, event_name,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Allow, App, Clock, Expression, FileKind, Loader, Schedule,
    access::subject,
    app::check_name,
    config::Config,
    document::Document,
    files::Listing,
    problem::{Flaw, flaw},
};

/// What a `condition` is given: the event's data, and its name.
const VARIABLES: [&str; 2] = ["event", "name"];

/// The front matter of a job.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "A job's front matter", deny_unknown_fields)]
pub(crate) struct JobFile {
    /// What it is for, as text for whoever reads the file.
    #[serde(rename = "description")]
    _description: Option<String>,
    /// A cron line in quotes, such as "0 9 * * MON-FRI" or "@daily", or one time, such as 2027-03-05 09:00.
    schedule: Option<String>,
    /// The schedule's time zone, such as Europe/Berlin. The default is UTC.
    timezone: Option<String>,
    /// What becomes of times that pass in an outage: run, for one late run, or skip. The default is run.
    missed: Option<Missed>,
    /// The name of the event that fires it. A * at its end stands for any ending.
    event: Option<String>,
    /// A CEL condition on `event`, the event's data, and `name`.
    condition: Option<String>,
    /// false keeps it from firing.
    enabled: Option<bool>,
    /// The email or service:NAME whose rights and budgets it has. Only for a file in the workspace.
    run_as: Option<String>,
    /// The app that runs it. Only for a stored job, where the default is dispatch.
    app: Option<String>,
    /// Where its answer goes: CHANNEL:CHAT, as in slack:C0123ABC, or a saved destination's name.
    deliver_to: Option<String>,
    /// Where a failure is reported. The default is deliverTo.
    on_failure: Option<String>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Missed {
    Run,
    Skip,
}

/// What a job's place says of it.
pub(crate) struct Setting<'a> {
    pub(crate) home: JobHome,
    pub(crate) app: &'a AppName,
    pub(crate) name: &'a str,
    /// Whom it runs as, unless it may say otherwise.
    pub(crate) subject: &'a str,
}

impl Loader<'_> {
    pub(crate) fn jobs(
        &mut self,
        folder: &Listing,
        app: &App,
        config: Option<&Config>,
    ) -> BTreeMap<String, JobSpec> {
        let mut jobs = BTreeMap::new();
        for (name, path) in
            self.markdown_files(folder, "jobs", "A job is one Markdown file: jobs/NAME.md.")
        {
            let Some((mut document, prompt)) = self.markdown(&path) else { continue };
            let nobody = format!("{JOB_PREFIX}{}/{name}", app.name);
            let setting =
                Setting { home: JobHome::Files, app: &app.name, name: &name, subject: &nobody };
            let Some(job) = read(&mut document, prompt, &setting) else { continue };
            if job.run_as == nobody && app.allow != Allow::Everyone {
                let remedy =
                    "Add `runAs` with an email or service:NAME that the app's `allow` lets in.";
                document.error(
                    "/runAs",
                    flaw("the app is not open to everyone, and the job runs as nobody", remedy),
                );
            }
            if let Some(config) = config {
                warn_of_strangers(&mut document, &job, config);
            }
            jobs.insert(name, job);
        }
        jobs
    }
}

/// Only warnings, since the admin API can add both.
fn warn_of_strangers(document: &mut Document<'_>, job: &JobSpec, config: &Config) {
    if job.run_as.starts_with(SERVICE_PREFIX)
        && !config.people.service_accounts.contains(&job.run_as)
    {
        let remedy = "Add it to `serviceAccounts`, unless `dispatchd users add` has made it.";
        document
            .warn("/runAs", flaw(format!("dispatchd.yaml does not name {}", job.run_as), remedy));
    }
    for (place, to) in [("/deliverTo", &job.deliver_to), ("/onFailure", &job.on_failure)] {
        if let Some(Recipient::Chat(to)) = to
            && !config.channels.contains_key(&to.channel)
        {
            let remedy = "Add it to `channels`, unless `dispatchd channels add` has made it.";
            document.warn(
                place,
                flaw(format!("dispatchd.yaml has no channel `{}`", to.channel), remedy),
            );
        }
    }
}

pub(crate) fn read(
    document: &mut Document<'_>,
    prompt: String,
    setting: &Setting<'_>,
) -> Option<JobSpec> {
    document.check("", check_name("job", setting.name));
    let file: JobFile = document.shaped(FileKind::Job)?;
    if prompt.is_empty() {
        document.error(
            "",
            flaw("the job has no prompt", "Say what it is to do, below the second `---`."),
        );
    }
    let is_stored = setting.home != JobHome::Files;
    let trigger = file.trigger(document, is_stored);
    let mut only = |place: &str, given: Option<String>, fits: bool, why: &str| {
        let given = given?;
        let misplaced =
            || flaw(format!("`{}` cannot be given here", &place[1..]), format!("Remove it. {why}"));
        document.check(place, fits.then_some(given).ok_or_else(misplaced))
    };
    let run_as = only("/runAs", file.run_as, !is_stored, "A stored job runs as whoever wrote it.");
    let app = only("/app", file.app, is_stored, "The folder says which app runs it.");
    let job = JobSpec {
        home: setting.home,
        app: app.and_then(|app| app.trim().parse().ok()).unwrap_or_else(|| setting.app.clone()),
        name: setting.name.to_owned(),
        enabled: file.enabled.unwrap_or(true),
        run_as: run_as
            .and_then(|who| document.check("/runAs", subject(&who)))
            .unwrap_or_else(|| setting.subject.to_owned()),
        deliver_to: file.deliver_to.and_then(|to| document.check("/deliverTo", recipient(&to))),
        on_failure: file.on_failure.and_then(|to| document.check("/onFailure", recipient(&to))),
        prompt,
        trigger: trigger?,
    };
    (!document.has_errors).then_some(job)
}

impl JobFile {
    fn trigger(&self, document: &mut Document<'_>, is_stored: bool) -> Option<Trigger> {
        let needs = [
            ("timezone", self.timezone.is_some(), "schedule", self.schedule.is_some()),
            ("missed", self.missed.is_some(), "schedule", self.schedule.is_some()),
            ("condition", self.condition.is_some(), "event", self.event.is_some()),
        ];
        for (key, _, other, _) in
            needs.into_iter().filter(|(_, given, _, has_other)| *given && !has_other)
        {
            if !document.has_errors {
                document.error(
                    &format!("/{key}"),
                    flaw(format!("`{key}` goes only with `{other}`"), "Remove it."),
                );
            }
        }
        match (&self.schedule, &self.event) {
            (Some(when), None) => self.schedule(document, when.trim(), is_stored),
            (None, Some(event)) => self.event(document, event.trim(), is_stored),
            (Some(_), Some(_)) => document.check(
                "/event",
                Err(flaw("the job has both `schedule` and `event`", "Keep one of the two.")),
            ),
            (None, None) => {
                let remedy =
                    "Add `schedule: \"0 9 * * *\"` or `event: NAME`, between two lines of `---`.";
                document.check("/schedule", Err(flaw("nothing fires the job", remedy)))
            }
        }
    }

    fn schedule(
        &self,
        document: &mut Document<'_>,
        when: &str,
        is_stored: bool,
    ) -> Option<Trigger> {
        let zone = self.timezone.as_deref().unwrap_or("UTC").trim();
        let known = document.check("/timezone", Clock::read(zone));
        document.check("/schedule", Schedule::read(when, known.unwrap_or(Clock::UTC)))?;
        if is_stored && when.split_whitespace().count() > 5 {
            let remedy = "Give five fields: minute, hour, day, month and weekday.";
            document.error("/schedule", flaw("a stored job's schedule has no seconds", remedy));
        }
        let catches_up = self.missed != Some(Missed::Skip);
        Some(Trigger::Schedule { when: when.to_owned(), zone: zone.to_owned(), catches_up })
    }

    fn event(
        &self,
        document: &mut Document<'_>,
        pattern: &str,
        is_stored: bool,
    ) -> Option<Trigger> {
        if let Some(source) = &self.condition {
            let modest = if is_stored { check_modest(source) } else { Ok(()) };
            document
                .check("/condition", modest.and_then(|()| Expression::compile(source, &VARIABLES)));
        }
        let name = event_name(pattern.strip_suffix('*').unwrap_or(pattern))
            .map_err(|error| flaw(error.message, "Write one like order.paid or github.*"));
        document.check("/event", name)?;
        Some(Trigger::Event { pattern: pattern.to_lowercase(), condition: self.condition.clone() })
    }
}

/// Whether an event meets a job's `condition`, or why that cannot be said.
pub fn meets(condition: &str, name: &str, data: &Value) -> Result<bool, String> {
    let expression = Expression::compile(condition, &VARIABLES).map_err(|flaw| flaw.message)?;
    let value = expression.evaluate(&[("event", data), ("name", &name.into())])?;
    value.as_bool().ok_or_else(|| {
        format!("it gave {}, and not true or false", abridge(&value.to_string(), 80))
    })
}

/// Anyone may store a job, and a loop or a regular expression can keep CEL busy for years.
fn check_modest(source: &str) -> Result<(), Flaw> {
    const MAX_BYTES: usize = 500;
    const MAX_BRACKETS: usize = 12;
    const COSTLY: [&str; 7] =
        ["all", "exists", "exists_one", "existsOne", "filter", "map", "matches"];
    let mut words = source.split(|c: char| !c.is_alphanumeric() && c != '_');
    let fits = source.len() <= MAX_BYTES
        && source.matches(['(', '[', '{', '?']).count() <= MAX_BRACKETS
        && !words.any(|word| COSTLY.contains(&word));
    let remedy = format!(
        "Use up to {MAX_BYTES} bytes and {MAX_BRACKETS} brackets, and none of the words {}.",
        COSTLY.join(", ")
    );
    fits.then_some(()).ok_or_else(|| flaw("the condition is too much for a stored job", remedy))
}

/// A chat's address, or a saved destination's name.
pub(crate) fn recipient(text: &str) -> Result<Recipient, Flaw> {
    let text = text.trim();
    if crate::is_plain_name(text) {
        return Ok(Recipient::Saved(text.to_owned()));
    }
    let address = text.parse().map(Recipient::Chat);
    address.map_err(|error| {
        flaw(error.message, "Give a chat's address, or the name of a saved destination.")
    })
}
