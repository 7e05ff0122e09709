//! Tries for real what `check` can only read.

mod peers;
mod sandbox;
mod secrets;

use std::{sync::Arc, time::Duration};

use dispatchd_a2a::wire::methods;
use dispatchd_admin::summary;
use dispatchd_control::{
    error_of,
    v1::{self, finding::Grade},
};
use dispatchd_domain::{
    AppName, Code, ContextId, Exchange, MessageId, Part, Principal, Proof, Request, Result, counted,
};
use dispatchd_models::{Models, Prompt};
use dispatchd_net::{Http, Url};
use dispatchd_store::Store;
use dispatchd_workspace::{App, Model, Runner, Workspace};
use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::admin::channels::{findings, mark};
use crate::{client::Client, node, output, server::Server, settings::Settings};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What is tested, and the test. It gives a few words on what it found.
type Check<'a> = (String, LocalBoxFuture<'a, Result<String>>);

/// What was tested, how that went, and what was found.
type Row = (String, Grade, String);

/// Gives whether every check passed.
pub(super) async fn run(settings: &Settings) -> Result<bool> {
    if settings.given.url.is_some() || settings.given.grpc_url.is_some() {
        let mut rows = tried(vec![("server".into(), server(settings).boxed_local())]).await;
        if settings.given.grpc_url.is_some() && has_passed(&rows, "server") {
            rows.extend(through_server(settings, None).await);
        }
        return report(&rows, settings.json);
    }
    let here = &settings.for_own_data();
    let workspace = settings.require_workspace().map(|(workspace, _)| workspace);
    let http = Http::new()?;
    let models = Models::new(http.clone());
    let mut checks: Vec<Check<'_>> = vec![(
        "workspace".into(),
        async { workspace.as_ref().map(summary).map_err(Clone::clone) }.boxed_local(),
    )];
    if let Ok(workspace) = &workspace {
        checks.push(("database".into(), database(here).boxed_local()));
        checks.push(("bus".into(), bus(settings, workspace).boxed_local()));
        checks.extend(workspace.models.iter().map(|(name, declared)| {
            (format!("model {name}"), model(&models, declared).boxed_local())
        }));
        checks.extend(workspace.connections.iter().map(|(name, connection)| {
            (
                format!("connection {name}"),
                peers::connection(settings, &http, connection).boxed_local(),
            )
        }));
        let issuer = workspace.people.issuer.iter();
        checks.extend(
            issuer.map(|issuer| ("issuer".into(), peers::issuer(&http, issuer).boxed_local())),
        );
        for app in workspace.apps.values() {
            if app.has_sandbox() {
                checks.push((
                    format!("sandbox {}", app.name),
                    sandbox::check(settings, workspace, app).boxed_local(),
                ));
            }
            let external = app
                .actions
                .values()
                .filter(|action| matches!(action.runner, Runner::Http(_) | Runner::Command(_)));
            checks.extend(external.map(|action| {
                (
                    format!("action {}/{}", app.name, action.name),
                    runner(settings, app, &action.runner).boxed_local(),
                )
            }));
        }
    }
    let mut rows = tried(checks).await;
    if let Ok(workspace) = &workspace
        && has_passed(&rows, "database")
    {
        let uses_secrets = !secrets::uses(workspace).is_empty();
        // Starting a server would migrate the database, which is not done just to look for added channels.
        if uses_secrets
            || !workspace.channels.is_empty()
            || matches!(node::locate(here).await, Ok(Err(_)))
        {
            rows.extend(through_server(here, uses_secrets.then_some(workspace)).await);
        }
    }
    report(&rows, settings.json)
}

fn has_passed(rows: &[Row], check: &str) -> bool {
    rows.iter().any(|(name, grade, _)| name == check && *grade == Grade::Ok)
}

async fn tried(checks: Vec<Check<'_>>) -> Vec<Row> {
    let timed = checks.into_iter().map(async |(name, check)| {
        match tokio::time::timeout(TIME_LIMIT, check).await {
            Ok(Ok(detail)) => (name, Grade::Ok, detail),
            Ok(Err(error)) => (name, Grade::Failed, error.message),
            Err(_) => (name, Grade::Failed, format!("no answer in {TIME_LIMIT:?}")),
        }
    });
    futures::future::join_all(timed).await
}

fn report(rows: &[Row], as_json: bool) -> Result<bool> {
    let healthy = rows.iter().all(|(_, grade, _)| *grade != Grade::Failed);
    if as_json {
        let check = |(name, grade, detail): &Row| json!({ "name": name, "ok": *grade != Grade::Failed, "warning": *grade == Grade::Warning, "detail": detail });
        output::json(
            &json!({ "ok": healthy, "checks": Value::from_iter(rows.iter().map(check)) }),
        )?;
    } else {
        rows.iter().try_for_each(|(name, grade, detail)| {
            output::result(format_args!("{:4}  {name}: {detail}", mark(*grade)))
        })?;
    }
    Ok(healthy)
}

/// The channels, and the secrets that a workspace uses. A server that is started for this keeps the data
/// folder, so it comes last and once.
async fn through_server(settings: &Settings, using: Option<&Workspace>) -> Vec<Row> {
    let rows = Server::with(settings, async |server| {
        let secrets = using.map(|workspace| {
            ("secrets".to_owned(), secrets::check(server, workspace).boxed_local())
        });
        let mut rows = tried(Vec::from_iter(secrets)).await;
        match findings(&server.admin(None).await?, None, false).await {
            Ok(found) => rows.extend(found.into_iter().map(|(channel, found)| {
                (format!("channel {channel} {}", found.check), found.grade(), found.detail)
            })),
            Err(error) if error.code == Code::Forbidden => {
                rows.push(("channels".into(), Grade::Warning, format!("not tried: {error}")))
            }
            Err(error) => rows.push(("channels".into(), Grade::Failed, error.message)),
        }
        Ok(rows)
    });
    let name = if using.is_some() { "secrets" } else { "channels" };
    rows.await.unwrap_or_else(|error| vec![(name.into(), Grade::Failed, error.message)])
}

async fn server(settings: &Settings) -> Result<String> {
    Server::with(settings, async |server| {
        if server.remote.url.is_some() {
            let (client, list) = (Client::of(server, settings)?, json!({ "pageSize": 1 }));
            client.a2a_result::<Value>("dispatch", methods::LIST_TASKS, &list).await?;
        }
        if server.remote.grpc_url.is_some() {
            let mut identity = server.admin(None).await?.identity();
            identity
                .list_organizations(v1::ListOrganizationsRequest::default())
                .await
                .map_err(error_of)?;
        }
        Ok("it accepts the token, and its database answers".to_owned())
    })
    .await
}

async fn database(settings: &Settings) -> Result<String> {
    match node::locate(settings).await? {
        Ok(location) => Store::probe(&location).await,
        Err(running) => {
            Ok(format!("in use by the server at {}; {}", running.http, server(settings).await?))
        }
    }
}

async fn bus(settings: &Settings, workspace: &Workspace) -> Result<String> {
    node::connect_bus(settings, &workspace.name).await?;
    Ok(if settings.nats(&workspace.name)?.is_some() {
        "NATS, with JetStream"
    } else {
        "in process"
    }
    .to_owned())
}

async fn model(models: &Models, model: &Model) -> Result<String> {
    let remote = match model {
        Model::Scripted(script) => {
            return Ok(format!(
                "scripted, with {}; no model is called",
                counted(script.rules.len(), "rule")
            ));
        }
        Model::Remote(remote) => remote,
    };
    if let Some(secret) = &remote.vaulted_key {
        return Ok(format!(
            "not called, since only a turn is given the secret {secret}. Try `dispatchd invoke`"
        ));
    }
    let (app, parts) = (AppName::dispatch(), vec![Part::Text("Say OK.".to_owned())]);
    let request = Request::new(
        app.clone(),
        Principal::owner(Proof::Local),
        MessageId::generate(),
        ContextId::generate(),
        parts,
    );
    let prompt = Prompt {
        app,
        instructions: "Answer in one word.".to_owned(),
        tools: Vec::new(),
        history: vec![Exchange::Asked(Arc::new(request))],
        profile: None,
        output_limit: None,
    };
    let asked = models.ask(model, &prompt, &mut ()).await;
    asked.map(|_| format!("{remote} answers")).map_err(|miss| miss.error)
}

/// Finds the program or the server. The action itself is not run.
async fn runner(settings: &Settings, app: &App, runner: &Runner) -> Result<String> {
    match runner {
        Runner::Sql(_) | Runner::Database(_) | Runner::Script(_) | Runner::Function(_) => {
            Ok("it runs in this process".to_owned())
        }
        Runner::Mcp(_) => Ok("its connection serves it".to_owned()),
        Runner::Command(command) => {
            which::which_in(&command.program, settings.env.get("PATH"), &app.folder)
                .map(|path| format!("runs {}", path.display()))
                .map_err(|_| {
                    Code::Misconfigured.because(format!(
                        "{} is not on PATH, or is not executable",
                        command.program
                    ))
                })
        }
        Runner::Http(http) => {
            let url = Url::parse(http.address.prefix())
                .map_err(|error| Code::Misconfigured.because(error.to_string()))?;
            let address = format!(
                "{}:{}",
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or_default()
            );
            let connected = tokio::net::TcpStream::connect(&address).await;
            connected.map(|_| format!("{address} takes connections")).map_err(|error| {
                Code::Unreachable.because(format!("{address} cannot be reached: {error}"))
            })
        }
    }
}
