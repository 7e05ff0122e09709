//! What is done when a turn is due to call its model: at most one call, which is paid for first.

mod budget;
mod compaction;
mod mention;
mod prompt;
mod reflex;
mod rut;

use std::sync::Arc;

use dispatchd_domain::{
    Code, Exchange, Job, Origin, Performer, Reply, Request, Result, SecretName, SecretNeed,
    SecretValue, Usage,
};
use dispatchd_identity::Member;
use dispatchd_models::{Gauge, Keys, Miss, Prompt, Remedy, TextSink};
use dispatchd_store::Claim;
use dispatchd_turn::{Thought, Turn};
use dispatchd_vault::Purpose;

use self::{budget::Funds, compaction::Compaction};
use crate::{Agents, Revision, outage::outlasting, tools::Errand};

/// Each time, the summary is asked for with half as much.
const MAX_OVERFLOWS: u32 = 6;

/// A turn as it stood when the model became due.
pub(crate) struct Sitting {
    agents: Arc<Agents>,
    claim: Claim,
    /// The workspace that the turn's prompts are made from.
    pinned: Arc<Revision>,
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
        pinned: Arc<Revision>,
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
        if let Performer::Action(action) = &request.performer {
            return Ok(Pondered::Reply(reflex::direct(action, &request, &self.history)?, member));
        }
        member.authorize_app(self.agents.revision().workspace.app(request.app.as_str())?)?;
        let errand = Errand::new(&pinned.workspace, &request, &member)?;
        rut::check(errand, &self.job, &self.history)?;
        if let Some(spawns) = reflex::mentions(errand, &self.history) {
            return Ok(Pondered::Reply(spawns, member));
        }

        let mut prompt = prompt::assemble(errand, std::mem::take(&mut self.history));
        let model = errand.app.model_for(&request.performer);
        let gauge = Gauge::of(&pinned.workspace.models, model);
        let overflows = self.job.overflows;
        let compaction = gauge
            .and_then(|gauge| Compaction::due(&prompt, &self.open_work, gauge.room, overflows));
        let can_shorten = |prompt: &Prompt, open_work: &[bool]| {
            overflows < MAX_OVERFLOWS
                && Compaction::due(
                    prompt,
                    open_work,
                    gauge.and_then(|gauge| gauge.room),
                    overflows + 1,
                )
                .is_some()
        };

        let mut summary_prompt = compaction.as_ref().map(|compaction| compaction.prompt(&request));
        let (asked, speech): (_, &mut dyn TextSink) = match &mut summary_prompt {
            Some(summary_prompt) => (summary_prompt, &mut ()),
            None => (&mut prompt, speech),
        };
        let needed_output = compaction.as_ref().map_or(0, Compaction::output_tokens);
        match budget::reserve(self, asked, gauge, needed_output).await? {
            Funds::Unlimited => {}
            Funds::OutputTokens(limit) => {
                (asked.output_limit, self.spent) = (Some(limit), Some(Usage::default()))
            }
            Funds::Short(pause) => return Ok(Pondered::Other(Thought::Paused(pause))),
        }
        let keys = VaultedKeys { agents: &self.agents, request: &request };
        let answer =
            self.agents.models.reply(&pinned.workspace.models, model, asked, &keys, speech).await;
        self.spent = self.spent.and(gauge).map(|gauge| budget::bill(asked, gauge, &answer));

        Ok(Pondered::Other(match (answer, compaction) {
            (Ok(reply), None) => return Ok(Pondered::Reply(reply, member)),
            (Ok(reply), Some(compaction)) => {
                Thought::Summarized(compaction.summary(&reply.text, reply.usage))
            }
            (Err(Miss { remedy: Some(Remedy::MoreOutput), usage, .. }), _) => {
                Thought::Unanswered { usage, overflowed: false }
            }
            (Err(Miss { remedy: Some(Remedy::ShorterPrompt), usage, .. }), _)
                if can_shorten(&prompt, &self.open_work) =>
            {
                Thought::Unanswered { usage, overflowed: true }
            }
            // A history that the model will not summarize must not end the conversation for good.
            (Err(Miss { error, usage, .. }), Some(compaction))
                if error.code == Code::ModelRejected =>
            {
                tracing::warn!(%error, "no summary was given, so excerpts stand in for it");
                Thought::Summarized(compaction.summary("", usage))
            }
            (Err(Miss { error, .. }), _) => Thought::Failed(error),
        }))
    }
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
