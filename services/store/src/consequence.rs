//! What a step's entries change outside its own conversation, in the same write.

use std::{collections::VecDeque, sync::Arc};

use dispatchd_domain::{Address, ConversationId, Entry, Letter, Outcome, Pause, Request, TaskId};

use crate::{
    Aftermath, Claim, Ending, Posting, Wake,
    ending::{End, Ended},
    task,
    tx::Tx,
};

/// The conversations above their own that these entries need to have locked.
pub(crate) fn locks_above<'a>(
    claim: &'a Claim,
    entries: &'a [Entry],
) -> impl Iterator<Item = &'a ConversationId> {
    entries.iter().filter_map(|entry| match entry {
        Entry::Paused { .. } | Entry::Dismissed(_) => Some(claim.root()),
        Entry::Ended { reply_to: Some(call), .. } => Some(&call.conversation),
        _ => None,
    })
}

/// An entry that reaches outside.
enum Consequence<'a> {
    Delegate(&'a Arc<Request>),
    End { end: End<'a>, answers_parent: bool },
    Pause(&'a Pause),
    SetAside { task: &'a TaskId, text: &'a String },
    Dismiss(&'a TaskId),
}

fn consequences(entries: &[Entry]) -> impl Iterator<Item = Consequence<'_>> {
    entries.iter().filter_map(|entry| match entry {
        Entry::CallDelegated { request, .. } => Some(Consequence::Delegate(request)),
        Entry::Ended { task, reply_to, outcome, usage, own_usage } => Some(Consequence::End {
            end: End { task, outcome, usage: *usage, own_usage: *own_usage },
            answers_parent: reply_to.is_some(),
        }),
        Entry::Paused { pause, .. } => Some(Consequence::Pause(pause)),
        Entry::SetAside { task, text } => Some(Consequence::SetAside { task, text }),
        Entry::Dismissed(child) => Some(Consequence::Dismiss(child)),
        Entry::Asked(_)
        | Entry::Replied(_)
        | Entry::Unanswered { .. }
        | Entry::Compacted { .. }
        | Entry::CallStopped { .. }
        | Entry::CallAwaits { .. }
        | Entry::Reported { .. }
        | Entry::Resumed { .. }
        | Entry::ProgramStarted { .. }
        | Entry::ProgramCalled { .. }
        | Entry::CallStarted { .. }
        | Entry::CallEnded { .. }
        | Entry::CallAnswered { .. } => None,
    })
}

/// The ends before which a step does nothing else. Most steps that do anything have only these.
fn first_ends(entries: &[Entry]) -> impl Iterator<Item = End<'_>> {
    consequences(entries).map_while(|consequence| match consequence {
        Consequence::End { end, .. } => Some(end),
        _ => None,
    })
}

impl Tx<'_> {
    /// Does what each step's entries say, in their order.
    pub(crate) async fn carry_out(
        &mut self,
        steps: &[(&Claim, &[Entry])],
    ) -> sqlx::Result<Vec<Aftermath>> {
        let ends = Vec::from_iter(steps.iter().flat_map(|(_, entries)| first_ends(entries)));
        let mut ended = self.tasks_end(&ends).await?.into_iter();
        let (mut aftermaths, mut owed) = (Vec::with_capacity(steps.len()), Vec::new());
        for (claim, entries) in steps {
            let ended = ended.by_ref().take(first_ends(entries).count()).collect();
            let (aftermath, Answers(answers)) = self.carry_out_one(claim, entries, ended).await?;
            aftermaths.push(aftermath);
            owed.extend(answers);
        }
        self.post_all(owed.iter().collect()).await?;
        Ok(aftermaths)
    }

    /// `ended` is what came of its first ends.
    async fn carry_out_one(
        &mut self,
        claim: &Claim,
        entries: &[Entry],
        mut ended: VecDeque<Option<Ended>>,
    ) -> sqlx::Result<(Aftermath, Answers)> {
        let (mut aftermath, mut answers) = (Aftermath::default(), Answers::default());
        for consequence in consequences(entries) {
            match consequence {
                Consequence::Delegate(request) => {
                    aftermath.wakes.extend(self.delegate(claim, request).await?)
                }
                Consequence::End { end, answers_parent } => {
                    let ended = match ended.pop_front() {
                        Some(ended) => ended,
                        None => self.task_end(end).await?,
                    };
                    let Some(Ended { ending, chat, child }) = ended else { continue };
                    answers.add(chat, &ending);
                    aftermath.endings.push(ending);
                    if let Some(child) = child.filter(|_| answers_parent) {
                        aftermath.wakes.extend(self.answer_parent(child).await?);
                    }
                }
                Consequence::Pause(pause) => self.pause_open(claim, pause, &mut aftermath).await?,
                Consequence::SetAside { task, text } => {
                    answers.withdraw(&Outcome::Completed(text.clone()));
                    if !text.trim().is_empty() {
                        self.post_for(task, Letter::Interim(text.clone())).await?;
                    }
                }
                Consequence::Dismiss(child) => {
                    if let Some(child) = task::by_id(self.sql().await?, child).await? {
                        self.tree_end(&child, Outcome::Canceled, &mut aftermath).await?;
                    }
                }
            }
        }
        Ok((aftermath, answers))
    }

    /// A canceled task gets no new children. Its cancel notice closes the call.
    async fn delegate(
        &mut self,
        claim: &Claim,
        request: &Arc<Request>,
    ) -> sqlx::Result<Option<Wake>> {
        match &request.parent {
            Some(parent) if task::ending(self.sql().await?, &parent.task).await?.is_none() => {
                self.task_delegate(request, claim.root()).await.map(Some)
            }
            Some(_) | None => Ok(None),
        }
    }
}

/// What one step owes to chats. Messages that have joined a turn end with it, and their thread gets its answer once.
#[derive(Default)]
struct Answers(Vec<Posting>);

impl Answers {
    /// A turn's own task ends last, and it is the one that has the draft.
    fn add(&mut self, chat: Option<Address>, ending: &Ending) {
        if let Some(chat) = chat {
            self.withdraw(&ending.outcome);
            self.0.push(ending.posting(chat));
        }
    }

    fn withdraw(&mut self, outcome: &Outcome) {
        self.0
            .retain(|earlier| !matches!(&earlier.letter, Letter::Answer(same) if same == outcome));
    }
}
