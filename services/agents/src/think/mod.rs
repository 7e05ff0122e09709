//! What is done when a turn is due to call its model: at most one call, which is paid for first.

mod budget;
mod compaction;
mod mention;
mod pinned;
mod preview;
mod prompt;
mod reflex;
mod runtime;
mod rut;
mod suggest;

pub use self::{budget::Spending, suggest::Suggestion};
use std::sync::Arc;

use dispatchd_domain::{
    Code, Exchange, Job, Origin, Pause, Performer, Reply, Request, Result, SecretName, SecretNeed,
    SecretValue, Usage,
};
use dispatchd_identity::Member;
use dispatchd_models::{Gauge, Keys, Miss, Prompt, Remedy, TextSink};
use dispatchd_store::Claim;
use dispatchd_turn::{Thought, Turn};
use dispatchd_vault::Purpose;
use dispatchd_workspace::Template;

pub use self::prompt::Section;
use self::{budget::Funds, compaction::Compaction};
pub(crate) use self::{pinned::Pinned, reflex::calling, runtime::ORIGIN as RUNTIME};
use crate::{Agents, attachments, outage::outlasting, remote, tools::Errand};

/// Each time, the summary is asked for with half as much.
const MAX_OVERFLOWS: u32 = 6;

/// A turn as it stood when the model became due.
pub(crate) struct Sitting {
    agents: Arc<Agents>,
    claim: Claim,
    pinned: Arc<Pinned>,
    job: Job,
    history: Vec<Exchange>,
    /// For each exchange, whether it is a request that is still to be answered.
    open_work: Vec<bool>,
    attempt: i64,
    /// What is to be settled with the budgets, if anything was reserved.
    spent: Option<Usage>,
}

pub(crate) struct Sat {
    pub(crate) outcome: Pondered,
    pub(crate) settlement: Option<(i64, Usage)>,
}

pub(crate) enum Pondered {
    /// Its calls are still to be planned, for this member.
    Reply(Reply, Member),
    Other(Thought),
}

impl Sitting {
    pub(crate) fn new(
        agents: Arc<Agents>,
        claim: Claim,
        pinned: Arc<Pinned>,
        turn: &Turn,
        since: u64,
    ) -> Option<Self> {
        let history = turn.history().to_vec();
        let open_work = history.iter().map(|exchange| turn.is_open_work(exchange)).collect();
        let (job, attempt) = (turn.job()?.clone(), since.cast_signed());
        Some(Self { agents, claim, pinned, job, history, open_work, attempt, spent: None })
    }

    pub(crate) async fn think(mut self, speech: &mut dyn TextSink) -> Sat {
        let outcome = self
            .ponder(speech)
            .await
            .unwrap_or_else(|error| Pondered::Other(Thought::Failed(error)));
        Sat { outcome, settlement: self.spent.map(|spent| (self.attempt, spent)) }
    }

    async fn ponder(&mut self, speech: &mut dyn TextSink) -> Result<Pondered> {
        let (request, pinned) = (self.job.request.clone(), self.pinned.clone());
        let member = self.agents.member(&request.principal).await?;
        match &request.performer {
            Performer::Action(action) => {
                return Ok(Pondered::Reply(
                    reflex::direct(action, &request, &self.history)?,
                    member,
                ));
            }
            Performer::Remote(connection) => {
                if let Some(mocks) = &pinned.revision.workspace.mocks {
                    let text = Template::text_of(&mocks.give(connection)?).into_owned();
                    return Ok(Pondered::Reply(Reply { text, ..Reply::default() }, member));
                }
                return Ok(match remote::reflex::summary(&self.history) {
                    Some(summary) => Pondered::Other(Thought::Summarized(summary)),
                    None => {
                        Pondered::Reply(remote::reflex::reply(connection, &self.history)?, member)
                    }
                });
            }
            Performer::App | Performer::SubAgent(_) => {}
        }
        member.authorize_app(self.agents.revision().workspace.app(request.app.as_str())?)?;
        if let Some(runtime) = &pinned.revision.workspace.app(request.app.as_str())?.runtime {
            return Box::pin(self.relay(runtime, speech)).await.map(Pondered::Other);
        }
        let shelf = pinned.shelf(&self.agents, &member, self.job.model_calls == 0).await?;
        let errand = Errand::new(&pinned.revision, &request, &member, shelf)?;
        rut::check(errand, &self.job, &self.history)?;
        if errand.app.has_sandbox() {
            let trail = request.trail();
            let scene = pinned.scene(&self.agents, &pinned.revision, errand, &trail);
            Box::pin(attachments::deliver(scene, &request, &self.history)).await?;
        }
        if let Some(calls) = reflex::addressed(errand, &self.history) {
            return Ok(Pondered::Reply(calls, member));
        }

        if errand.remotes().next().is_some() && errand.workspace.mocks.is_none() {
            self.agents.read_cards(&pinned.revision).await;
        }
        let mut prompt = prompt::assemble(errand, std::mem::take(&mut self.history));
        let model = errand.model();
        let room = Gauge::of(&errand.workspace.models, model).and_then(|gauge| gauge.room);
        let compaction = Compaction::due(&prompt, &self.open_work, room, self.job.overflows);
        let asked = match &compaction {
            Some(compaction) => {
                self.ask(
                    model,
                    &mut compaction.prompt(&request),
                    compaction.output_tokens(),
                    &mut (),
                )
                .await?
            }
            None => self.ask(model, &mut prompt, 0, speech).await?,
        };

        Ok(Pondered::Other(match (asked, compaction) {
            (Asked::Reply(reply), None) => return Ok(Pondered::Reply(reply, member)),
            (Asked::Reply(reply), Some(compaction)) => {
                Thought::Summarized(compaction.summary(&reply.text, reply.usage))
            }
            (Asked::Unpaid(pause), _) => Thought::Paused(pause),
            (Asked::Miss(miss), compaction) => self.after(miss, compaction, || {
                Compaction::due(&prompt, &self.open_work, room, self.job.overflows + 1).is_some()
            }),
        }))
    }

    async fn ask(
        &mut self,
        model: &str,
        prompt: &mut Prompt,
        needed_output: u32,
        speech: &mut dyn TextSink,
    ) -> Result<Asked> {
        let models = &self.pinned.revision.workspace.models;
        let gauge = Gauge::of(models, model);
        match budget::reserve(self, prompt, gauge, needed_output).await? {
            Funds::Unlimited => {}
            Funds::OutputTokens(limit) => prompt.output_limit = Some(limit),
            Funds::Short(pause) => return Ok(Asked::Unpaid(pause)),
        }
        let keys = VaultedKeys { agents: &self.agents, request: &self.job.request };
        let answer = self.agents.models.reply(models, model, prompt, &keys, speech).await;
        self.spent =
            prompt.output_limit.and(gauge).map(|gauge| budget::bill(prompt, gauge, &answer));
        Ok(answer.map_or_else(Asked::Miss, Asked::Reply))
    }

    fn after(
        &self,
        miss: Miss,
        compaction: Option<Compaction>,
        can_shorten: impl FnOnce() -> bool,
    ) -> Thought {
        let Miss { error, usage, remedy } = miss;
        match (remedy, compaction) {
            (Some(Remedy::MoreOutput), _) => Thought::Unanswered { usage, overflowed: false },
            (Some(Remedy::ShorterPrompt), _)
                if self.job.overflows < MAX_OVERFLOWS && can_shorten() =>
            {
                Thought::Unanswered { usage, overflowed: true }
            }
            // A history that the model will not summarize must not end the conversation for good.
            (_, Some(compaction)) if error.code == Code::ModelRejected => {
                tracing::warn!(%error, "no summary was given, so excerpts stand in for it");
                Thought::Summarized(compaction.summary("", usage))
            }
            _ => Thought::Failed(error),
        }
    }
}

impl Agents {
    /// Asks a model one question, outside any conversation and budget.
    pub async fn consult(
        &self,
        model: &str,
        instructions: &str,
        request: Request,
    ) -> Result<Reply> {
        let request = Arc::new(request);
        let prompt = Prompt {
            app: request.app.clone(),
            profile: None,
            instructions: instructions.to_owned(),
            tools: Vec::new(),
            history: vec![Exchange::Asked(request.clone())],
            output_limit: None,
        };
        let (revision, keys) = (self.revision(), VaultedKeys { agents: self, request: &request });
        self.models
            .reply(&revision.workspace.models, model, &prompt, &keys, &mut ())
            .await
            .map_err(|miss| miss.error)
    }
}

enum Asked {
    Reply(Reply),
    Miss(Miss),
    /// No call was made, since a budget has run out.
    Unpaid(Arc<Pause>),
}

struct VaultedKeys<'a> {
    agents: &'a Agents,
    request: &'a Request,
}

impl Keys for VaultedKeys<'_> {
    async fn key(&self, name: &SecretName, to: Origin) -> Result<SecretValue> {
        let (workspace, trail) = (&self.agents.revision().workspace, self.request.trail());
        let need = SecretNeed { names: [name.clone()].into(), origin: Some(to) };
        let release = || self.agents.vault.release(workspace, &trail, Purpose::Model, &need);
        let key = outlasting(release).await?.into_only();
        key.ok_or_else(|| Code::Internal.because("The vault gave no key."))
    }
}
