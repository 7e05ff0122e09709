//! Taking one step with a remote agent.

use std::sync::Arc;

use dispatchd_a2a::{Outgoing, Report, Standing};
use dispatchd_domain::{
    Activity, Code, File, Part, Question, Request, Result, Timestamp, ToolCall,
};
use dispatchd_identity::token_hash;
use dispatchd_peers::{Fault, Kind};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use tracing::Instrument;

use super::{
    Next, Pursuit, Step,
    link::Link,
    pace::{ATTEND, LONGEST_ABSENCE, Tries, response_limit},
    recall::Recall,
};
use crate::{
    Agents, outlasting,
    tools::{Ran, artifact},
};

const MAX_FILES: usize = 20;

pub(crate) async fn run(
    agents: &Arc<Agents>,
    request: &Arc<Request>,
    connection: &str,
    call: &ToolCall,
) -> Result<Ran> {
    let step = Step::read(&call.input)?;
    let (owned, request, connection) = (agents.clone(), request.clone(), connection.to_owned());
    let is_send = matches!(step, Step::Send { .. });
    let take = async move {
        let (agents, request, revision) = (&*owned, &*request, owned.revision());
        let link = Link::new(agents, &revision.workspace, &connection, request.trail())?;
        agents.member(&request.principal).await?.authorize_connection(link.connection)?;
        let mut pursuer = Pursuer { agents, request, link };
        match step {
            Step::Meet { context } => pursuer.meet(context).await,
            Step::Send { pursuit, answer } => pursuer.send(pursuit, answer).await,
            Step::Wait(pursuit) => pursuer.wait(pursuit).await,
        }
    };
    if !is_send {
        return take.await;
    }
    // It outlives a cancel, since only its response says which remote task to cancel.
    let sent = agents.calls.spawn(take.in_current_span()).await;
    sent.map_err(|error| {
        Code::Internal.because(format!("Sending to a remote agent crashed: {error}"))
    })?
}

struct Pursuer<'a> {
    agents: &'a Agents,
    request: &'a Request,
    link: Link<'a>,
}

impl Pursuer<'_> {
    async fn meet(&mut self, context: Option<String>) -> Result<Ran> {
        let mut tries = Tries::new();
        let interface = loop {
            match self.link.meet().await.map_err(|fault| self.link.judge(fault)) {
                Ok(interface) => break interface,
                Err(fault) if tries.again(&fault).await => {}
                Err(fault) => return Err(self.link.explain(fault)),
            }
        };
        let pursuit = Pursuit {
            interface,
            context,
            task: None,
            sent: 0,
            since: Timestamp::now(),
            lost: None,
            answered: None,
            held: None,
            is_pushed: None,
        };
        Ok(Next::Take(Step::Send { pursuit, answer: None }).into())
    }

    async fn send(&mut self, mut pursuit: Pursuit, answer: Option<String>) -> Result<Ran> {
        let (id, sends_once) =
            (format!("{}.{}", self.request.task, pursuit.sent), pursuit.interface.sends_once);
        let answering = answer.clone().map(|answer| [Part::Text(answer)]);
        let message = Outgoing {
            id: &id,
            context: pursuit.context.as_deref(),
            task: pursuit.task.as_deref(),
            parts: answering.as_ref().map_or(&self.request.parts, |parts| parts),
            hops: self.request.hops(),
        };
        let limit = response_limit(self.link.connection.timeout);
        let mut tries = Tries::new();
        let report = loop {
            let sent =
                async { self.link.peer(&pursuit.interface).await?.send(&message, limit).await }
                    .await;
            match sent.map_err(|fault| self.link.judge(fault)) {
                Ok(report) => break report,
                Err(Fault { kind: Kind::Unsure, error }) if !sends_once => {
                    let doubt = format!(
                        "was sent the request, but {error}. It may or may not have acted on it."
                    );
                    return Err(self.link.sentence(Code::OutcomeUnknown, &doubt));
                }
                Err(fault) if tries.again(&fault).await => {}
                // The task may have gone on without the answer.
                Err(fault)
                    if fault.kind == Kind::Moot
                        && let Some(task) = &pursuit.task =>
                {
                    match self.look(&pursuit, task).await {
                        Ok(report) if !matches!(report.standing, Standing::Asks { .. }) => {
                            break report;
                        }
                        Ok(_) | Err(_) => return Err(self.link.explain(fault)),
                    }
                }
                Err(fault) if fault.may_pass() && sends_once => {
                    return self.lose(pursuit, fault, |pursuit| Step::Send { pursuit, answer });
                }
                Err(fault) => return Err(self.link.explain(fault)),
            }
        };
        if let Some(task) = report.task.as_ref().filter(|_| report.task != pursuit.task) {
            let recall =
                Recall::letter(&self.link.connection.name, self.request, &pursuit.interface, task);
            outlasting(|| self.agents.store.task_set_recall(&self.request.task, Some(&recall)))
                .await?;
            (pursuit.task, pursuit.is_pushed) = (Some(task.clone()), None);
        }
        pursuit.context = report.context.clone().or(pursuit.context);
        (pursuit.sent, pursuit.since) = (pursuit.sent + 1, Timestamp::now());
        self.follow(pursuit, report).await.map(Ran::from)
    }

    /// The call ends only when something has changed, so the journal does not grow with the wait.
    async fn wait(&mut self, pursuit: Pursuit) -> Result<Ran> {
        if let Some(until) = pursuit.resting_until() {
            return Ok(Ran::Later(until));
        }
        let task = pursuit.task.as_deref().unwrap_or_default();
        let looked = match self.attend(&pursuit, task).await {
            Some(looked) => looked,
            None if pursuit.is_pushed.is_none()
                && pursuit.interface.pushes
                && let Some(public_url) = &self.agents.public_url =>
            {
                let is_pushed = Some(self.ask_for_pushes(&pursuit, task, public_url).await?);
                return Ok(Next::Take(Step::Wait(Pursuit { is_pushed, ..pursuit })).into());
            }
            None => self.look(&pursuit, task).await,
        };
        match looked.map_err(|fault| self.link.judge(fault)) {
            Ok(report) => match self.follow(pursuit.clone(), report).await? {
                Next::Take(Step::Wait(same)) if same == pursuit => {
                    Ok(Ran::Later(pursuit.next_look(self.link.connection.timeout)))
                }
                next => Ok(next.into()),
            },
            Err(fault) if fault.may_pass() => self.lose(pursuit, fault, Step::Wait),
            Err(fault) => Err(self.link.explain(fault)),
        }
    }

    async fn look(&mut self, pursuit: &Pursuit, task: &str) -> Result<Report, Fault> {
        self.link.peer(&pursuit.interface).await?.look(task).await
    }

    /// `None` once it is time to park.
    async fn attend(&mut self, pursuit: &Pursuit, task: &str) -> Option<Result<Report, Fault>> {
        let left = pursuit.attention_left(self.link.connection.timeout)?;
        let settled =
            |standing: &Standing| *standing != Standing::Working && !pursuit.has_answered(standing);
        let attending =
            async { self.link.peer(&pursuit.interface).await?.attend(task, settled).await };
        self.agents.stopping.run_until_cancelled(tokio::time::timeout(left, attending)).await?.ok()
    }

    /// A push only says when to look, so nothing in it is believed.
    async fn ask_for_pushes(
        &mut self,
        pursuit: &Pursuit,
        task: &str,
        public_url: &str,
    ) -> Result<bool> {
        let (ours, token) = (&self.request.task, Alphanumeric.sample_string(&mut rand::rng(), 32));
        let hash = token_hash(&token);
        self.link.redactor.add(&token);
        outlasting(|| self.agents.store.task_set_callback(ours, &hash)).await?;
        let url = format!("{public_url}/callbacks/{ours}/{token}");
        let set =
            async { self.link.peer(&pursuit.interface).await?.set_webhook(task, &url).await }.await;
        let Err(fault) = set else { return Ok(true) };
        tracing::info!(error = %self.link.explain(fault), "a remote task is polled, since it takes no webhook");
        Ok(false)
    }

    async fn follow(&self, mut pursuit: Pursuit, report: Report) -> Result<Next> {
        let (Self { agents, request, link }, now) = (self, Timestamp::now());
        (pursuit.context, pursuit.lost) = (pursuit.context.take().or(report.context), None);
        if pursuit.held.is_some() && !matches!(report.standing, Standing::Held(_)) {
            (pursuit.held, pursuit.since) = (None, now);
        }
        let is_stale = pursuit.has_answered(&report.standing);
        match report.standing {
            Standing::Held(mut cause) => {
                link.redactor.text(&mut cause);
                if pursuit.held.replace(cause.clone()).is_none() {
                    agents.report(request, Activity::Held { cause });
                }
            }
            Standing::Asks { mut question, id } if !is_stale => {
                pursuit.answered = Some(digest(&id, &question));
                question
                    .options
                    .iter_mut()
                    .chain([&mut question.text])
                    .for_each(|text| link.redactor.text(text));
                return Ok(Next::Ask(pursuit, question));
            }
            Standing::Working | Standing::Asks { .. }
                if now.since(pursuit.since) >= link.connection.timeout =>
            {
                let late = format!(
                    "has not finished in {:?} (the connection's `timeout`), so its task is being canceled.",
                    link.connection.timeout
                );
                return Err(link.sentence(Code::RemoteFailed, &late));
            }
            Standing::Working | Standing::Asks { .. } => {}
            Standing::Answered { text, files } => {
                return Ok(Next::Answer {
                    context: pursuit.context,
                    text: self.deliver(text, files).await,
                });
            }
            Standing::Failed(how) => {
                outlasting(|| agents.store.task_set_recall(&request.task, None)).await?;
                return Err(link.sentence(Code::RemoteFailed, &how));
            }
            Standing::Stuck(how) => return Err(link.sentence(Code::RemoteFailed, &how)),
        }
        Ok(Next::Take(Step::Wait(pursuit)))
    }

    /// Hands the files to the person, and gives the answer with a word on each.
    async fn deliver(&self, mut text: String, files: Vec<File>) -> String {
        self.link.redactor.text(&mut text);
        if files.len() > MAX_FILES {
            text += &format!(
                "\n\n[It sent {} files, and only the first {MAX_FILES} are kept.]",
                files.len()
            );
        }
        for (place, file) in files.into_iter().take(MAX_FILES).enumerate() {
            let source = format!("{}:{place}", self.request.task);
            let kept = artifact::hand_over(self.agents, self.request, &source, file).await;
            text += &format!("\n\n[{}]", kept.unwrap_or_else(|error| error.message));
        }
        text.trim().to_owned()
    }

    /// The agent has not answered, and `step` is to be taken again.
    fn lose(
        &self,
        pursuit: Pursuit,
        fault: Fault,
        step: impl FnOnce(Pursuit) -> Step,
    ) -> Result<Ran> {
        let (now, longest) = (Timestamp::now(), LONGEST_ABSENCE.min(self.link.connection.timeout));
        match pursuit.lost {
            None => Ok(Next::Take(step(Pursuit { lost: Some(now), ..pursuit })).into()),
            Some(lost) if now.since(lost) < longest => {
                Ok(Ran::Later(pursuit.next_look(self.link.connection.timeout)))
            }
            Some(_) => {
                let gone = format!(
                    "has been out of reach for {longest:?}, so what became of the request is unknown: {}.",
                    fault.error
                );
                Err(self.link.sentence(Code::OutcomeUnknown, &gone))
            }
        }
    }
}

impl Pursuit {
    /// A question that is still shown after a while has been asked again.
    fn has_answered(&self, standing: &Standing) -> bool {
        let Standing::Asks { question, id } = standing else { return false };
        self.answered == Some(digest(id, question)) && Timestamp::now().since(self.since) < ATTEND
    }
}

fn digest(id: &str, question: &Question) -> String {
    token_hash(&json!([id, question]).to_string())
}

impl From<Next> for Ran {
    fn from(next: Next) -> Self {
        Self::Gave(json!(next).to_string())
    }
}
