//! A prompt taken apart, for people.

use dispatchd_domain::{Entry, Exchange, Request, Result, Timestamp};
use dispatchd_identity::Member;
use dispatchd_store::Found;
use dispatchd_turn::Turn;
use serde_json::json;

use super::{Section, compaction::spell, prompt};
use crate::{
    Agents,
    resources::{Outlook, Shelf},
    tools::{self, Errand},
};

impl Agents {
    /// The instructions and tools that a request is given, with the stored resources as they stood at a time.
    pub async fn prompt_parts(
        &self,
        request: &Request,
        member: &Member,
        at: Timestamp,
    ) -> Result<Vec<Section<'static>>> {
        let revision = self.revision();
        let workspace = &revision.workspace;
        let outlook = Outlook {
            workspace,
            app: workspace.app(request.app.as_str())?,
            member,
            is_public: request.is_public(),
        };
        let shelf = Shelf::of(outlook, self.store.resource_briefs_at(&outlook.viewer(), at).await?);
        let errand = Errand::new(&revision, request, member, &shelf)?;
        let tools = tools::offered(errand);
        let sections = prompt::sections(errand, &tools).into_iter();
        let sections = sections.map(|Section { name, layer, text }| {
            Section::new(name.into_owned(), layer, text.into_owned())
        });
        let tools = tools.iter().map(|tool| {
            let text = json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema });
            Section::new(format!("tool {}", tool.name), None, text.to_string())
        });
        Ok(sections.chain(tools).collect())
    }

    /// The history that a task's last model call was given, or that its next will be.
    pub async fn history_parts(
        &self,
        Found { task, conversation }: &Found,
    ) -> Result<Vec<Section<'static>>> {
        let journal = Vec::from_iter(
            self.store
                .journal_read(conversation, task.created_at)
                .await?
                .into_iter()
                .map(|(_, entry)| entry),
        );
        let end = journal.iter().position(
            |entry| matches!(entry, Entry::Ended { task: ended, .. } if ended == task.id()),
        );
        let turn = Turn::replay(conversation.clone(), &journal[..end.unwrap_or(journal.len())]);
        let history = match turn.history() {
            [given @ .., Exchange::Round { reply, .. }] if reply.calls.is_empty() => given,
            all => all,
        };
        let own = history.iter().position(
            |exchange| matches!(exchange, Exchange::Asked(asked) if asked.task == *task.id()),
        );
        let (before, turn) = history.split_at(own.unwrap_or(history.len()));
        let (message, calls) = turn.split_at(turn.len().min(1));
        let parts = [("earlier turns", before), ("message", message), ("calls and results", calls)];
        let section = |(name, exchanges): (_, &[Exchange])| {
            Section::new(name, None, Vec::from_iter(exchanges.iter().map(spell)).join("\n\n"))
        };
        Ok(parts.into_iter().filter(|(_, exchanges)| !exchanges.is_empty()).map(section).collect())
    }
}
