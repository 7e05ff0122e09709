//! Tries for real what `check` can only read.

mod secrets;

use std::{sync::Arc, time::Duration};

use dispatchd_a2a::wire::methods;
use dispatchd_admin::summary;
use dispatchd_control::{error_of, v1};
use dispatchd_domain::{
    AppName, Code, ContextId, Exchange, MessageId, Part, Principal, Proof, Request, Result, counted,
};
use dispatchd_models::{Models, Prompt};
use dispatchd_net::{Http, Url};
use dispatchd_store::Store;
use dispatchd_workspace::{App, Model, Runner, Workspace};
use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use crate::{client::Client, node, output, server::Server, settings::Settings};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What is tested, and the test. It gives a few words on what it found.
type Check<'a> = (String, LocalBoxFuture<'a, Result<String>>);

/// Gives whether every check passed.
pub(super) async fn run(settings: &Settings) -> Result<bool> {
    if settings.given.url.is_some() || settings.given.grpc_url.is_some() {
        return report(vec![("server".into(), server(settings).boxed_local())], settings.json)
            .await;
    }
    // Two checks need the data folder, and the second keeps it.
    let (here, folder) = (&settings.for_own_data(), &tokio::sync::Mutex::new(()));
    let workspace = settings.require_workspace().map(|(workspace, _)| workspace);
    let models = Models::new(Http::new()?);
    let mut checks: Vec<Check<'_>> = vec![(
        "workspace".into(),
        async { workspace.as_ref().map(summary).map_err(Clone::clone) }.boxed_local(),
    )];
    if let Ok(workspace) = &workspace {
        checks.push(("database".into(), in_turn(folder, database(here)).boxed_local()));
        if !secrets::uses(workspace).is_empty() {
            checks.push((
                "secrets".into(),
                in_turn(folder, secrets::check(here, workspace)).boxed_local(),
            ));
        }
        checks.push(("bus".into(), bus(settings, workspace).boxed_local()));
        checks.extend(workspace.models.iter().map(|(name, declared)| {
            (format!("model {name}"), model(&models, declared).boxed_local())
        }));
        for app in workspace.apps.values() {
            let external =
                app.actions.values().filter(|action| !matches!(action.runner, Runner::Sql(_)));
            checks.extend(external.map(|action| {
                (
                    format!("action {}/{}", app.name, action.name),
                    runner(settings, app, &action.runner).boxed_local(),
                )
            }));
        }
    }
    report(checks, settings.json).await
}

async fn in_turn<T>(queue: &tokio::sync::Mutex<()>, check: impl Future<Output = T>) -> T {
    let _turn = queue.lock().await;
    check.await
}

async fn report(checks: Vec<Check<'_>>, as_json: bool) -> Result<bool> {
    let timed = checks.into_iter().map(async |(name, check)| {
        let found = tokio::time::timeout(TIME_LIMIT, check).await;
        (
            name,
            found.unwrap_or_else(|_| {
                Err(Code::Unreachable.because(format!("no answer in {TIME_LIMIT:?}")))
            }),
        )
    });
    let findings = futures::future::join_all(timed).await;
    let healthy = findings.iter().all(|(_, found)| found.is_ok());
    let rows = findings.iter().map(|(name, found)| {
        (name, found.is_ok(), found.as_ref().unwrap_or_else(|error| &error.message))
    });
    if as_json {
        let checks: Value = rows
            .map(|(name, ok, detail)| json!({ "name": name, "ok": ok, "detail": detail }))
            .collect();
        output::json(&json!({ "ok": healthy, "checks": checks }))?;
    } else {
        rows.into_iter().try_for_each(|(name, ok, detail)| {
            output::result(format_args!("{:4}  {name}: {detail}", if ok { "ok" } else { "FAIL" }))
        })?;
    }
    Ok(healthy)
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
    Ok(if settings.nats()?.is_some() { "NATS, with JetStream" } else { "in process" }.to_owned())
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
        Runner::Sql(_) => Ok("SQL".to_owned()),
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
