//! The resources of an app, by kind and by layer.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{JobView, ResourceView};
use dispatchd_agents::is_within;
use dispatchd_domain::{JobHome, Layer, Paging, ResourceKind, Result};

use crate::{
    fields::with_query,
    shell::Shell,
    visit::{ALL, Visit, page},
};

pub(crate) struct Shelf {
    pub(crate) title: &'static str,
    about: &'static str,
    pub(crate) noun: &'static str,
    kinds: &'static [ResourceKind],
    /// The path and the text with which a new one begins.
    pub(crate) starter: (&'static str, &'static str),
}

pub(crate) const SHELVES: [Shelf; 7] = [
    Shelf {
        title: "Instructions",
        about: "Rules that are in every prompt.",
        noun: "instruction",
        kinds: &[ResourceKind::Rules, ResourceKind::Instruction],
        starter: ("instructions/style.md", "Answer in a few short sentences.\n"),
    },
    Shelf {
        title: "Skills",
        about: "Procedures that an agent reads when it needs them, or when you type / and a name.",
        noun: "skill",
        kinds: &[ResourceKind::Skill, ResourceKind::SkillFile],
        starter: (
            "skills/my-skill/SKILL.md",
            "---\ndescription: What it does, and when to use it.\n---\n1. The first step.\n",
        ),
    },
    Shelf {
        title: "Memory",
        about: "What agents have noted about you, and what has been learnt here.",
        noun: "memory",
        kinds: &[ResourceKind::Memory, ResourceKind::Learnings],
        starter: ("memory/MEMORY.md", "- A fact about me.\n"),
    },
    Shelf {
        title: "Sub-agents",
        about: "Specialists that an agent can start, or you can with @.",
        noun: "sub-agent",
        kinds: &[ResourceKind::Profile],
        starter: (
            "agents/reviewer.md",
            "---\ndescription: What it is good at.\n---\nYou check other agents' work.\n",
        ),
    },
    Shelf {
        title: "Jobs",
        about: "Prompts that run on a schedule or on an event.",
        noun: "job",
        kinds: &[ResourceKind::Job],
        starter: (
            "jobs/morning.md",
            "---\nschedule: 0 8 * * 1-5\ntimezone: UTC\n---\nTell me what needs my attention today.\n",
        ),
    },
    Shelf {
        title: "Extensions",
        about: "Small apps that you or an agent have made. They run in an app that has `tools: [extensions]`.",
        noun: "extension",
        kinds: &[ResourceKind::Extension],
        starter: (
            "extensions/counter.html",
            "<div x-data=\"{ count: 0 }\">\n  <button @click=\"count++\">Add one</button> <span x-text=\"count\"></span>\n</div>\n",
        ),
    },
    Shelf {
        title: "Documents",
        about: "Reference text that is read on demand.",
        noun: "document",
        kinds: &[ResourceKind::Context, ResourceKind::Note],
        starter: ("context/glossary.md", "# Glossary\n"),
    },
];

#[derive(Template)]
#[template(path = "workspace.html")]
struct WorkspacePage<'a> {
    v: &'a Visit,
    shell: Shell,
    app: String,
    shelves: Vec<(&'a Shelf, Vec<&'a ResourceView>)>,
    /// Those of the app's files, which are no resources.
    jobs: Vec<JobView>,
    next: Option<String>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let shell = v.shell("/workspace", "Workspace").await?;
    let app = app_of(v, &shell);
    let listed = v
        .session()?
        .resource_list(Some(&app), layer_of(v)?, "", &Paging { size: ALL.size, ..v.paging() })
        .await?;
    let shelves = SHELVES.iter().map(|shelf| {
        (
            shelf,
            listed.items.iter().filter(|view| shelf.kinds.contains(&view.path.kind())).collect(),
        )
    });
    let mut jobs = v.session()?.job_list(None, &ALL).await?.items;
    let has_files = is_within(Layer::App, layer_of(v)?);
    jobs.retain(|JobView { spec, .. }| {
        has_files && spec.home == JobHome::Files && spec.app.as_str() == app
    });
    page(&WorkspacePage {
        v,
        shell,
        app,
        jobs,
        shelves: shelves.collect(),
        next: listed.next.clone(),
    })
}

pub(crate) fn app_of(v: &Visit, shell: &Shell) -> String {
    let first =
        shell.apps.iter().min_by_key(|app| !app.name.is_dispatch()).map(|app| app.name.as_str());
    v.query.given("app").or(first).unwrap_or("dispatch").to_owned()
}

pub(crate) fn layer_of(v: &Visit) -> Result<Option<Layer>> {
    let layers = [Layer::Personal, Layer::Shared, Layer::App, Layer::Workspace, Layer::Received];
    let named = |name| {
        layers
            .into_iter()
            .find(|layer| layer.as_str() == name)
            .ok_or_else(|| v.query.wrong("layer"))
    };
    v.query.given("layer").map(named).transpose()
}

pub(crate) fn editor_link(app: &str, path: &str, layer: &str) -> String {
    with_query("/workspace/edit", [("app", app), ("layer", layer), ("path", path)])
}
