//! `invoke URL`: one message to any A2A agent, with no server of ours involved.

use std::time::Duration;

use dispatchd_a2a::{Outgoing, RemoteCard, Report, Standing};
use dispatchd_domain::{Code, MessageId, Part, Result};
use dispatchd_net::{Egress, HeaderMap, Http, Url, sensitive_header};
use dispatchd_peers::{Carrier, Fault, Kind, Peer, Web, fetch_card};

use dispatchd_workspace::is_loopback;

use super::files;
use crate::{cli::Invoke, output, settings::base_url};

const MAX_REPLY_BYTES: usize = 256 << 20;
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(1);
const MAX_FAILURES: u32 = 60;

/// Gives whether the task was completed or waits for a person.
pub(super) async fn ask(invoke: &Invoke, text: String, as_json: bool) -> Result<bool> {
    let url = Url::parse(&base_url("The agent's URL", &invoke.app)?).map_err(|error| {
        Code::InvalidInput.because(format!("The agent's URL is not valid: {error}."))
    })?;
    let web =
        Web { http: &Http::new()?, egress: Egress::Anywhere, headers: headers(&invoke.header)? };
    let origin = url.origin().ascii_serialization();
    let report = converse(invoke, text, &url, web).await.map_err(|Fault { kind, error }| {
        let hint = if kind == Kind::Unauthenticated {
            " Give it with -H 'Authorization: Bearer TOKEN'."
        } else {
            ""
        };
        error.code.because(format!(
            "The agent at {origin} could not be used: {}.{hint}",
            error.message.trim_end_matches('.')
        ))
    })?;

    let went_well = !matches!(report.standing, Standing::Failed(_) | Standing::Stuck(_));
    let is_waiting = matches!(report.standing, Standing::Asks { .. });
    let (said, files) = match report.standing {
        Standing::Answered { text, files } => (text, files),
        Standing::Asks { question, .. } if question.options.is_empty() => {
            (question.text, Vec::new())
        }
        Standing::Asks { question, .. } => {
            (format!("{} ({})", question.text, question.options.join(" / ")), Vec::new())
        }
        Standing::Held(what) => {
            (format!("{what}\nThat is decided on its server, and not by a message."), Vec::new())
        }
        Standing::Failed(how) | Standing::Stuck(how) => (format!("The agent {how}"), Vec::new()),
        Standing::Working => ("The agent is still working.".to_owned(), Vec::new()),
    };
    if as_json {
        output::json(&report.wire)?;
    } else if went_well {
        output::result(said)?;
    } else {
        output::progress(format_args!("error: {said}"));
    }
    let ids = [("--task-id", report.task.filter(|_| is_waiting)), ("--context-id", report.context)];
    let flags = String::from_iter(
        ids.into_iter()
            .filter_map(|(flag, id)| Some(format!(" {flag} {}", shlex::try_quote(&id?).ok()?))),
    );
    if !flags.is_empty() {
        output::progress(format_args!("To go on, add:{flags}"));
    }
    files::save(&files, invoke.files.as_deref()).map(|()| went_well)
}

async fn converse(invoke: &Invoke, text: String, url: &Url, web: Web<'_>) -> Result<Report, Fault> {
    let card = RemoteCard::read(&fetch_card(&web, url).await?);
    let (at, interface) =
        card.and_then(|card| card.best(url, |at| is_beside(at, url))).map_err(Fault::refused)?;
    let web = match is_beside(&at, url) {
        true => web,
        false if web.headers.is_empty() => Web { egress: Egress::PublicOnly, ..web },
        false => {
            let other = at.origin().ascii_serialization();
            return Err(Kind::Refused.because(format!(
                "its card leads to {other}, and the headers are not sent there"
            )));
        }
    };
    let peer =
        Peer { interface: &interface, carrier: Carrier::Web(web), max_bytes: MAX_REPLY_BYTES };
    let (id, parts) = (MessageId::generate(), [Part::Text(text)]);
    let (context, task) = (invoke.context_id.as_deref(), invoke.task_id.as_deref());
    let message = Outgoing { id: id.as_str(), context, task, parts: &parts, hops: 0 };
    let report = tokio::select! {
        sent = peer.send(&message, RESPONSE_TIMEOUT) => sent?,
        Ok(()) = tokio::signal::ctrl_c() => {
            return Err(Kind::Unsure.because("the message was sent, and its response was not waited for"));
        }
    };
    // The response to an answer may still show its question.
    let is_open = report.standing == Standing::Working
        || (task.is_some() && matches!(report.standing, Standing::Asks { .. }));
    let Some(task) = report.task.as_deref().filter(|_| is_open) else { return Ok(report) };
    let followed = tokio::select! {
        settled = settle(&peer, task) => settled,
        Ok(()) = tokio::signal::ctrl_c() => peer.cancel(task).await,
    };
    followed.map_err(|fault| Fault {
        error: fault.error.context(format_args!("its task {task} may be going on")),
        ..fault
    })
}

/// The agent may be away for a while, as for a restart.
async fn settle(peer: &Peer<'_>, task: &str) -> Result<Report, Fault> {
    let mut failures = 0;
    loop {
        match peer.attend(task, |standing| *standing != Standing::Working).await {
            Err(fault) if fault.may_pass() && failures < MAX_FAILURES => failures += 1,
            settled => return settled,
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Whoever has typed a host trusts its other ports, which is where gRPC is.
fn is_beside(at: &Url, typed: &Url) -> bool {
    (at.host() == typed.host() || (is_loopback(at) && is_loopback(typed)))
        && at.scheme() == typed.scheme()
}

fn headers(given: &[String]) -> Result<HeaderMap> {
    let header = |line: &String| {
        let header = line
            .split_once(':')
            .and_then(|(name, value)| sensitive_header(name.trim(), value.trim()));
        header.ok_or_else(|| {
            Code::InvalidInput.because("Write --header as 'Name: value', on one line.")
        })
    };
    given.iter().map(header).collect()
}
