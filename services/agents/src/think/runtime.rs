//! A turn of an app whose agent runs elsewhere.
//!
//! Its calls are journaled as a model's are, but with the results that it has reported. What it said after them is kept with that reply,
//! and becomes the next. So only a request for approval, or a new message, leads to another exchange.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dispatchd_actions::header_map;
use dispatchd_domain::{
    Activity, Approval, Code, Exchange, Native, Need, Part, Pause, Question, Reply, Request,
    Result, Timestamp, ToolCall, Usage,
};
use dispatchd_identity::token_hash;
use dispatchd_models::{Prompt, TextSink};
use dispatchd_peers::runtime::{self, Account, Deed, News, Said, Talk, Wait};
use dispatchd_turn::{Plan, Thought};
use dispatchd_vault::Purpose;
use dispatchd_workspace::{Runtime, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Sitting, compaction::Compaction};
use crate::{outlasting, tools::APPROVAL_LIFE};

pub(crate) const ORIGIN: &str = "runtime";

/// Past about this many tokens, excerpts stand in for the oldest messages.
const ROOM: usize = 100_000;

/// For how long an exchange is known to have been begun.
const REMEMBERED: Duration = Duration::from_hours(30 * 24);

/// What is kept with a reply that has calls. This shape is a file format.
#[derive(Default, Serialize, Deserialize)]
struct Rest {
    answer: String,
    failure: Option<String>,
    /// By the id of the call.
    waits: BTreeMap<String, Wait>,
}

impl Sitting {
    pub(super) async fn relay(
        &mut self,
        runtime: &Runtime,
        speech: &mut dyn TextSink,
    ) -> Result<Thought> {
        let (request, pinned) = (self.job.request.clone(), self.pinned.clone());
        if let Some(mocks) = &pinned.revision.workspace.mocks {
            return Ok(answer(Template::text_of(&mocks.give(request.app.as_str())?).into_owned()));
        }
        // What an earlier turn has left is spent, whatever came of it.
        let history = std::mem::take(&mut self.history);
        let rounds =
            history.iter().rev().filter(|exchange| matches!(exchange, Exchange::Round { .. }));
        let rounds = Vec::from_iter(rounds.take(self.job.model_calls as usize));
        let unheard = history
            .iter()
            .rev()
            .take_while(|exchange| !matches!(exchange, Exchange::Round { .. }))
            .count();
        let mut unsaid = String::new();
        if let Some(rest) = rounds.first().and_then(|last| Rest::of(last)) {
            if rest.waits.is_empty() && (unheard == 0 || rest.failure.is_some()) {
                return Ok(rest.conclusion(&request));
            }
            unsaid = rest.answer;
        }
        let deeds = settled_deeds(&rounds);
        let prompt = Prompt {
            app: request.app.clone(),
            profile: None,
            instructions: String::new(),
            tools: Vec::new(),
            history,
            output_limit: None,
        };
        if let Some(compaction) =
            Compaction::due(&prompt, &self.open_work, Some(ROOM), 0).filter(|_| deeds.is_empty())
        {
            return Ok(Thought::Summarized(compaction.summary("", Usage::default())));
        }

        let thread = token_hash(
            &json!([
                request.principal.org,
                request.principal.subject,
                request.app,
                request.context
            ])
            .to_string(),
        );
        let run = format!("{}-{}", request.task, self.attempt);
        let talk = Talk {
            thread: &thread[..32],
            run: &run,
            principal: &request.principal,
            messages: messages(&prompt.history),
            unheard,
            deeds: &deeds,
        };
        let mut account = self.exchange(runtime, &talk, speech).await?;

        // A message has come between its calls and its answer, which must not be lost for that.
        if !unsaid.is_empty() {
            let first =
                if account.deeds.is_empty() { &mut account.answer } else { &mut account.aside };
            *first = format!("{unsaid}\n\n{first}");
        }
        Ok(thought(account, &request))
    }

    async fn exchange(
        &self,
        runtime: &Runtime,
        talk: &Talk<'_>,
        speech: &mut dyn TextSink,
    ) -> Result<Account> {
        let (agents, request, workspace) =
            (&self.agents, &self.job.request, &self.pinned.revision.workspace);
        let (trail, purpose) =
            (request.trail(), Purpose::Action { app: &request.app, action: ORIGIN });
        let secrets =
            outlasting(|| agents.vault.release(workspace, &trail, purpose, &runtime.secrets))
                .await?;
        let mut redactor = runtime.redactor.clone();
        secrets.iter().for_each(|(_, value)| redactor.add(value.expose()));
        let keys =
            Value::from_iter(secrets.iter().map(|(name, value)| (name.as_str(), value.expose())));
        let scope = json!({ "keys": keys, "user": { "email": talk.principal.subject, "org": talk.principal.org } });
        let declared = runtime
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.render(&scope)?)));
        let headers =
            header_map([("idempotency-key", talk.run.to_owned())].into_iter().chain(declared))?;

        let mark = format!("{ORIGIN} {}", talk.run);
        if !runtime.idempotent
            && outlasting(|| agents.store.attempt_count(&mark, 1, REMEMBERED)).await?.is_some()
        {
            return Err(Code::OutcomeUnknown.because(format!(
                "The server stopped while the agent of {} was at work, so it is not known what that has done. Check before you ask again.", request.app
            )));
        }
        let mut hear = |news: News<'_>| match news {
            News::Restart => speech.restart(),
            News::Text(text) => speech.push(text),
            News::Call(deed) => agents.report(
                request,
                Activity::Called { tool: deed.name.clone(), input: String::new() },
            ),
        };
        let exchange = runtime::Exchange {
            http: &agents.http,
            runtime,
            headers,
            redactor: &redactor,
            max_bytes: workspace.limits.request_bytes,
        };
        Ok(exchange.run(talk, &mut hear).await)
    }
}

impl Rest {
    fn of(exchange: &Exchange) -> Option<Self> {
        let Exchange::Round { reply, .. } = exchange else { return None };
        Self::deserialize(&reply.native.as_ref().filter(|native| native.origin == ORIGIN)?.blocks)
            .ok()
    }

    fn conclusion(self, request: &Request) -> Thought {
        let Some(cause) = self.failure else { return answer(self.answer) };
        let kept = if self.answer.is_empty() {
            String::new()
        } else {
            format!(" Before that it said:\n\n{}", self.answer)
        };
        Thought::Failed(Code::RemoteFailed.because(format!(
            "The agent of {} failed: {}.{kept}",
            request.app,
            cause.trim_end_matches('.')
        )))
    }
}

fn answer(text: String) -> Thought {
    Thought::Replied { reply: Reply { text, ..Reply::default() }, plans: Vec::new() }
}

fn thought(Account { aside, deeds, answer, failure, .. }: Account, request: &Request) -> Thought {
    let waits =
        deeds.iter().filter_map(|deed| Some((deed.id.clone(), deed.wait.clone()?))).collect();
    let rest = Rest { answer, failure, waits };
    if deeds.is_empty() {
        return rest.conclusion(request);
    }
    let plans = deeds.iter().map(|deed| plan(deed, request)).collect();
    let calls = deeds
        .into_iter()
        .map(|Deed { id, name, input, .. }| ToolCall { id, name, input })
        .collect();
    let native = Native {
        origin: ORIGIN.to_owned(),
        blocks: json!(rest),
        thinking_reset: false,
        urged: false,
    };
    Thought::Replied {
        reply: Reply { text: aside, calls, native: Some(native), ..Reply::default() },
        plans,
    }
}

fn plan(Deed { name, input, result, wait, .. }: &Deed, request: &Request) -> Plan {
    let pause = |need, end| Plan::Pause(Arc::new(Pause::new(request, need, end)));
    match (wait, result.clone()) {
        (Some(Wait::Approval(_)), _) => {
            let approval = Approval {
                action: name.clone(),
                input: input.clone(),
                definition: ORIGIN.to_owned(),
                repeatable: true,
                by: None,
                deliver_to: None,
            };
            pause(Need::Approval(approval), Some(Timestamp::now().plus(APPROVAL_LIFE)))
        }
        (Some(Wait::Answer(_)), _) if request.is_unattended() => {
            Plan::Give(Ok("Nobody is there to answer.".to_owned()))
        }
        (Some(Wait::Answer(_)), _) => pause(
            Need::Question(Question::new(
                Template::text_of(&input["question"]).into_owned(),
                Vec::new(),
            )),
            None,
        ),
        (None, Some(result)) => {
            Plan::Give(result.map_err(|cause| Code::ActionFailed.because(cause)))
        }
        (None, None) => Plan::Give(Err(
            Code::OutcomeUnknown.because("The agent did not report this call's result.")
        )),
    }
}

fn messages(history: &[Exchange]) -> Vec<Said> {
    let said = |(place, exchange): (usize, &Exchange)| match exchange {
        Exchange::Summary { text, .. } => {
            Some(Said::User(vec![Part::Text(format!("Excerpts of what came before:\n{text}"))]))
        }
        Exchange::Asked(request) => Some(Said::User(request.parts.clone())),
        Exchange::Noted(parts) => Some(Said::User(parts.to_vec())),
        Exchange::Round { reply, .. } => {
            // Unless a message has come between, its answer is the next round.
            let is_followed = matches!(history.get(place + 1), Some(Exchange::Round { .. }));
            let answer = Rest::of(exchange).filter(|_| !is_followed).unwrap_or_default().answer;
            Some(format!("{}\n\n{answer}", reply.text).trim().to_owned())
                .filter(|text| !text.is_empty())
                .map(Said::Assistant)
        }
    };
    history.iter().enumerate().filter_map(said).collect()
}

/// The calls of the last rounds that have waited for a person, which are given the latest first. Only that one is still to be gone on with.
fn settled_deeds(rounds: &[&Exchange]) -> Vec<Deed> {
    let mut deeds = Vec::<Deed>::new();
    for (age, round) in rounds.iter().enumerate() {
        let rest = Rest::of(round).filter(|rest| !rest.waits.is_empty());
        let (Exchange::Round { reply, results }, Some(Rest { waits, .. })) = (round, rest) else {
            break;
        };
        let calls = reply
            .calls
            .iter()
            .zip(results.iter())
            .filter(|(call, _)| deeds.iter().all(|later| later.id != call.id));
        let older = Vec::from_iter(calls.map(|(call, result)| Deed {
            id: call.id.clone(),
            name: call.name.clone(),
            input: call.input.clone(),
            result: Some(result.clone().map_err(|error| error.message)),
            wait: waits.get(&call.id).filter(|_| age == 0).cloned(),
        }));
        deeds.splice(..0, older);
    }
    deeds
}
