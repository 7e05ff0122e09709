//! Taking one step with a remote agent.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dispatchd_a2a::{Outgoing, Report, Standing};
use dispatchd_domain::{Activity, Code, Part, Question, Request, Result, Timestamp, ToolCall};
use dispatchd_identity::token_hash;
use dispatchd_peers::{Fault, Kind};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use tracing::Instrument;

use super::{Next, Pursuit, Step, link::Link, recall::Recall};
use crate::{
    Agents, outlasting,
    tools::{Ran, artifact},
};

/// For this long after a message the turn stays awake, so that a quick answer is not kept waiting.
const ATTEND: Duration = Duration::from_secs(10);
/// A fault that may pass is tried again at once for this long.
const INSIST: Duration = Duration::from_secs(3);
/// For an agent that has said how long to wait.
const INSIST_IF_BUSY: Duration = Duration::from_secs(30);
/// The least and the most of `timeout` that the response to a message may take.
const RESPONSE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_mins(5));
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// An agent that has a task of ours may be away for this long, as for a restart.
const LONGEST_ABSENCE: Duration = Duration::from_mins(10);
const MAX_FILES: usize = 20;
const POLLS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(1));
/// These only make up for a push that was lost.
const POLLS_BESIDE_PUSH: (Duration, Duration) = (Duration::from_secs(30), Duration::from_mins(5));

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
        let limit = self.link.connection.timeout.clamp(RESPONSE.0, RESPONSE.1);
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
                    match async { self.link.peer(&pursuit.interface).await?.look(task).await }.await
                    {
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
        // Without this rest, an agent that answers every other look would be asked without a pause.
        let rested = pursuit.lost.map(|lost| lost.plus(rest(lost.since(pursuit.since), POLLS)));
        if let Some(rested) = rested.filter(|rested| *rested > Timestamp::now()) {
            return Ok(Ran::Later(rested));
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
            None => async { self.link.peer(&pursuit.interface).await?.look(task).await }.await,
        };
        match looked.map_err(|fault| self.link.judge(fault)) {
            Ok(report) => match self.follow(pursuit.clone(), report).await? {
                Next::Take(Step::Wait(same)) if same == pursuit => Ok(self.later(&pursuit)),
                next => Ok(next.into()),
            },
            Err(fault) if fault.may_pass() => self.lose(pursuit, fault, Step::Wait),
            Err(fault) => Err(self.link.explain(fault)),
        }
    }

    /// `None` once it is time to park.
    async fn attend(&mut self, pursuit: &Pursuit, task: &str) -> Option<Result<Report, Fault>> {
        let left = ATTEND
            .min(self.link.connection.timeout)
            .checked_sub(Timestamp::now().since(pursuit.since));
        let left = left.filter(|_| pursuit.lost.is_none() && pursuit.held.is_none())?;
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
        let set = set.map_err(|fault| self.link.explain(fault));
        Ok(set.inspect_err(|error| tracing::info!(%error, "a remote task is polled, since it takes no webhook")).is_ok())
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
            Standing::Answered { mut text, files } => {
                link.redactor.text(&mut text);
                if files.len() > MAX_FILES {
                    text += &format!(
                        "\n\n[It sent {} files, and only the first {MAX_FILES} are kept.]",
                        files.len()
                    );
                }
                for (place, file) in files.into_iter().take(MAX_FILES).enumerate() {
                    let kept = artifact::hand_over(
                        agents,
                        request,
                        &format!("{}:{place}", request.task),
                        file,
                    )
                    .await;
                    text += &format!("\n\n[{}]", kept.unwrap_or_else(|error| error.message));
                }
                return Ok(Next::Answer { context: pursuit.context, text: text.trim().to_owned() });
            }
            Standing::Failed(how) => {
                outlasting(|| agents.store.task_set_recall(&request.task, None)).await?;
                return Err(link.sentence(Code::RemoteFailed, &how));
            }
            Standing::Stuck(how) => return Err(link.sentence(Code::RemoteFailed, &how)),
        }
        Ok(Next::Take(Step::Wait(pursuit)))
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
            Some(lost) if now.since(lost) < longest => Ok(self.later(&pursuit)),
            Some(_) => {
                let gone = format!(
                    "has been out of reach for {longest:?}, so what became of the request is unknown: {}.",
                    fault.error
                );
                Err(self.link.sentence(Code::OutcomeUnknown, &gone))
            }
        }
    }

    fn later(&self, pursuit: &Pursuit) -> Ran {
        let (now, is_pushed) =
            (Timestamp::now(), pursuit.is_pushed == Some(true) && pursuit.lost.is_none());
        let began = pursuit.lost.unwrap_or(pursuit.since);
        let next =
            now.plus(rest(now.since(began), if is_pushed { POLLS_BESIDE_PUSH } else { POLLS }));
        Ran::Later(if pursuit.held.is_some() {
            next
        } else {
            next.min(began.plus(self.link.connection.timeout))
        })
    }
}

impl Pursuit {
    /// A question that is still shown after a while has been asked again.
    fn has_answered(&self, standing: &Standing) -> bool {
        let Standing::Asks { question, id } = standing else { return false };
        self.answered == Some(digest(id, question)) && Timestamp::now().since(self.since) < ATTEND
    }
}

/// The longer it has taken, the less often it is asked.
fn rest(taken: Duration, (shortest, longest): (Duration, Duration)) -> Duration {
    (taken / 4).clamp(shortest, longest)
}

fn digest(id: &str, question: &Question) -> String {
    token_hash(&json!([id, question]).to_string())
}

impl From<Next> for Ran {
    fn from(next: Next) -> Self {
        Self::Gave(json!(next).to_string())
    }
}

struct Tries {
    began: Instant,
    pause: Duration,
}

impl Tries {
    fn new() -> Self {
        Self { began: Instant::now(), pause: FIRST_RETRY }
    }

    /// Waits, if there is to be another try.
    async fn again(&mut self, fault: &Fault) -> bool {
        let (pause, most) = match fault.kind {
            Kind::Busy(asked) => (self.pause.max(asked), INSIST_IF_BUSY),
            _ => (self.pause, INSIST),
        };
        let is_worth_it = fault.may_pass() && self.began.elapsed().saturating_add(pause) < most;
        if is_worth_it {
            tokio::time::sleep(pause).await;
            self.pause *= 2;
        }
        is_worth_it
    }
}
