//! Running a model's program on, for the turn.

use actix::{Context, SpawnHandle};
use dispatchd_domain::CallId;
use dispatchd_turn::{Effect, Input};

use super::Conversation;
use crate::tools::run_code::{Program, Stepped};

impl Conversation {
    pub(super) fn run_program(
        &mut self,
        id: CallId,
        waves: usize,
        ctx: &mut Context<Self>,
    ) -> Option<SpawnHandle> {
        let (agents, pinned) = (self.seat.agents.clone(), self.serving.clone()?);
        let (call, waiting) = (self.turn.tool_call(&id)?.clone(), self.programs.remove(&id));
        let unseen = self.turn.waves(&id, waiting.as_ref().map_or(0, |program| program.waves()))?;

        let step = {
            let (pinned, id, input) = (pinned.clone(), id.clone(), call.target().1.clone());
            async move {
                // Its calls are planned for the person as they stand now.
                let member = agents.member(&pinned.request.principal).await?;
                member
                    .authorize_app(agents.revision().workspace.app(pinned.request.app.as_str())?)?;
                pinned.shelf(&agents, &member, false).await?;
                let program = match waiting {
                    Some(program) => *program,
                    None => {
                        Program::start(&pinned.revision.workspace, &pinned.request, &id, &input)
                            .await?
                    }
                };
                Ok((program.step(unseen).await?, member))
            }
        };
        Some(self.wait_for(ctx, self.offloaded(step), move |actor, stepped, _| {
            actor.running.remove(&Effect::RunProgram { call: id.clone(), waves });
            match stepped {
                Ok((Stepped::Calls(program, calls), member)) => {
                    let plans = actor.plans(&pinned, &member, &calls, Some(&id));
                    actor.programs.insert(id.clone(), program);
                    actor.feed(Input::ProgramCalled { call: id, calls, plans });
                }
                Ok((Stepped::Ended(text), _)) => {
                    actor.end_call(&pinned.request, id, &call, Ok(text))
                }
                Err(error) => actor.end_call(&pinned.request, id, &call, Err(error)),
            }
        }))
    }
}
