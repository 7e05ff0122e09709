//! The commands that are clients of the admin API.

mod approvals;
mod audit;
pub(super) mod channels;
mod events;
mod jobs;
mod outbox;
mod people;
mod resources;
mod secrets;
mod status;
mod table;
mod tasks;
mod tokens;
mod tree;

use dispatchd_control::{Connection, error_of, to_json};
use dispatchd_domain::Result;
use tonic::{Response, Status};

use self::table::Row;
use crate::{
    cli::{
        admin::{Admin, Approvals, Events, Groups, Orgs, Secrets, Tasks, Tokens, Users},
        channels::Channels,
        resources::{Jobs, Resources},
    },
    output,
    server::Server,
    settings::Settings,
};

/// Small enough that a page of tasks, each with its texts, is a modest message.
const PAGE_SIZE: usize = 500;
const EVERY: usize = usize::MAX;

/// Gives whether it succeeded.
pub(super) async fn run(settings: &Settings, command: Admin) -> Result<bool> {
    match command {
        Admin::Secrets(noun) => secrets::run(settings, noun.verb(Secrets::List)?).await?,
        Admin::Events(noun) => events::run(settings, noun.verb(Events::List)?).await?,
        Admin::Channels(noun) => return channels::run(settings, noun.verb(Channels::List)?).await,
        Admin::Resources(noun) => resources::run(settings, noun.verb(Resources::List)?).await?,
        Admin::Prompt(prompt) => {
            Api::with(settings, async |api| resources::prompt(api, prompt).await).await?
        }
        Admin::Jobs(noun) => {
            return Api::with(settings, async |api| jobs::run(api, noun.verb(Jobs::List)?).await)
                .await;
        }
        Admin::Tasks(noun) => {
            let verb = noun.verb(Tasks::List)?;
            return Api::with(settings, async |api| tasks::run(api, verb).await).await;
        }
        Admin::Approvals(noun) => {
            Api::with(settings, async |api| approvals::run(api, noun.verb(Approvals::List)?).await)
                .await?
        }
        Admin::Tokens(noun) => {
            Api::with(settings, async |api| tokens::run(api, noun.verb(Tokens::List)?).await)
                .await?
        }
        Admin::Users(noun) => {
            Api::with(settings, async |api| people::users(api, noun.verb(Users::List)?).await)
                .await?
        }
        Admin::Groups(noun) => {
            Api::with(settings, async |api| people::groups(api, noun.verb(Groups::List)?).await)
                .await?
        }
        Admin::Orgs(noun) => {
            Api::with(settings, async |api| people::orgs(api, noun.verb(Orgs::List)?).await).await?
        }
        Admin::Audit(audit) => {
            Api::with(settings, async |api| audit::run(api, audit).await).await?
        }
        Admin::Usage(usage) => {
            Api::with(settings, async |api| tasks::usage(api, usage).await).await?
        }
        Admin::Status => Api::with(settings, status::run).await?,
        Admin::Resume => Api::with(settings, status::resume).await?,
    }
    Ok(true)
}

/// A connection, and how the person wants it used.
struct Api<'a> {
    grpc: Connection,
    settings: &'a Settings,
    /// Whether the server is inside this command, and ends with it.
    is_own: bool,
}

/// A response's message, or its error as ours.
fn got<T>(response: Result<Response<T>, Status>) -> Result<T> {
    response.map(Response::into_inner).map_err(error_of)
}

impl<'a> Api<'a> {
    async fn with<T>(
        settings: &'a Settings,
        work: impl AsyncFnOnce(&Api<'_>) -> Result<T>,
    ) -> Result<T> {
        Server::with(settings, async |server| {
            let grpc = server.admin(settings.act_as.as_deref()).await?;
            work(&Self { grpc, settings, is_own: server.is_own() }).await
        })
        .await
    }

    fn org(&self) -> String {
        self.settings.org.clone().unwrap_or_default()
    }

    /// Prints up to `limit` items as a table, or as a JSON array.
    async fn list<T: Row>(
        &self,
        limit: usize,
        page: impl AsyncFn(i32, String) -> Result<(Vec<T>, String)>,
    ) -> Result<()> {
        let (items, more) = collect(limit, page).await?;
        if self.settings.json {
            output::json(&items.iter().map(to_json).collect::<Result<_>>()?)?;
        } else if items.is_empty() {
            output::progress(format_args!("There are no {}.", T::PLURAL));
        } else {
            table::print(&items)?;
        }
        if more {
            output::progress(format_args!("The list stops at {limit}. --limit gives more."));
        }
        Ok(())
    }

    /// Prints the message with `--json`, and otherwise the sentence.
    fn tell(&self, message: &impl prost::Name, sentence: impl std::fmt::Display) -> Result<()> {
        if self.settings.json { output::json(&to_json(message)?) } else { output::result(sentence) }
    }

    /// For an operation that gives nothing back.
    fn done(&self, sentence: impl std::fmt::Display) -> Result<()> {
        if self.settings.json { output::result("{}") } else { output::result(sentence) }
    }
}

pub(super) async fn every<T>(
    page: impl AsyncFnMut(i32, String) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    Ok(collect(EVERY, page).await?.0)
}

/// The first `limit` items, and whether there are more. `page` takes a page's size and its token.
async fn collect<T>(
    limit: usize,
    mut page: impl AsyncFnMut(i32, String) -> Result<(Vec<T>, String)>,
) -> Result<(Vec<T>, bool)> {
    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        let size = PAGE_SIZE.min(limit - items.len()).try_into().unwrap_or_default();
        let (more, next) = page(size, token).await?;
        items.extend(more);
        if next.is_empty() || items.len() >= limit {
            return Ok((items, !next.is_empty()));
        }
        token = next;
    }
}
