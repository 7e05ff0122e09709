//! Finding where an approval's approvers are to be asked, or someone who is to sign in.

use std::collections::BTreeSet;

use dispatchd_domain::{
    ADMINS, Address, Approval, DEFAULT_ORG, GROUP_PREFIX, Letter, Need, Paging, Principal, Proof,
};
use dispatchd_identity::Member;
use dispatchd_store::{Fate, PauseRecord, Posting};
use dispatchd_workspace::ChannelKind;

use crate::{
    bot::Bot,
    courier::Job,
    failure::{Kind, Result},
};

/// A bigger group is better asked in a channel, with `deliverTo`.
const MOST_APPROVERS: usize = 50;

impl Job<'_> {
    pub(crate) async fn summon(&self) -> Result<Fate> {
        let Letter::Summons(pause) = &self.parcel.letter else {
            return Err(Kind::Permanent.because("it has no address"));
        };
        let record = self.pause(pause).await?;
        match &record.pause.need {
            _ if record.ending().is_some() => {}
            Need::Approval(Approval { deliver_to: Some(place), .. }) => {
                self.ask_at(&record, self.place(place).await?).await?
            }
            Need::Approval(Approval { by, .. }) => {
                let approvers = self.approvers(by.iter().flatten(), &record.requester).await?;
                self.ask_each(&record, approvers).await?;
            }
            Need::SignIn(_) => self.ask_each(&record, vec![record.requester.clone()]).await?,
            Need::Question(_) | Need::Budget(_) => {}
        }
        Ok(Fate::Done(Vec::new()))
    }

    async fn place(&self, place: &str) -> Result<Address> {
        let saved = self
            .channels
            .store()
            .destination_list()
            .await?
            .into_iter()
            .find(|saved| saved.name == place);
        let address = saved.map(|saved| saved.address).or_else(|| place.parse().ok());
        address.ok_or_else(|| {
            Kind::Permanent.because(format!(
                "`deliverTo` names {place}, and no destination of that name is saved"
            ))
        })
    }

    /// Each is asked through one bot: that of the requester's thread if it can reach them.
    async fn ask_each(&self, record: &PauseRecord, people: Vec<String>) -> Result<()> {
        let root = self.channels.store().task_get(DEFAULT_ORG, &record.root).await?;
        let origin = root.and_then(|root| root.task.request.chat.clone());
        let mut bots = self.channels.roster.working();
        bots.sort_by_key(|bot| {
            // A mail has no buttons.
            (
                bot.channel().kind() == ChannelKind::Mail,
                origin.as_ref().is_none_or(|origin| origin.channel != bot.channel().name),
            )
        });

        let (mut missed, mut has_asked) = (None, false);
        for person in people {
            let mut refusal = None;
            for bot in &bots {
                match self.direct_chat(bot, &person).await {
                    Ok(None) => {}
                    Ok(Some(to)) => {
                        self.ask_at(record, to).await?;
                        (refusal, has_asked) = (None, true);
                        break;
                    }
                    Err(failure) => refusal = Some(failure),
                }
            }
            missed = missed.or(refusal);
        }
        if !has_asked && origin.is_none() && record.connection().is_some() {
            missed.get_or_insert_with(|| {
                Kind::Permanent
                    .because("no bot knows who is to sign in, so only the console tells them")
            });
        }
        // In a shared thread they may see its own card, and a program has the API.
        if !has_asked && origin.is_some_and(|origin| !origin.shared) {
            missed.get_or_insert_with(|| {
                Kind::Permanent
                    .because("no approver is known to any bot, so one must use dispatchd approvals")
            });
        }
        missed.map_or(Ok(()), Err)
    }

    async fn approvers(
        &self,
        by: impl Iterator<Item = &String>,
        requester: &str,
    ) -> Result<Vec<String>> {
        let (store, people) =
            (self.channels.store(), &self.channels.agents().revision().workspace.people);
        let mut named = BTreeSet::new();
        for entry in by {
            match entry.strip_prefix(GROUP_PREFIX) {
                Some(group) => {
                    named.extend(people.groups.get(group).into_iter().flatten().cloned());
                    named.extend(store.group_members(DEFAULT_ORG, group).await?);
                }
                None if entry == ADMINS => {
                    named.extend(people.admins.iter().cloned());
                    named.extend(store.member_admins(DEFAULT_ORG).await?);
                }
                None => drop(named.insert(entry.clone())),
            }
        }
        let mut approvers = Vec::new();
        for email in named
            .into_iter()
            .filter(|email| email != requester && Principal::is_email(email))
            .take(MOST_APPROVERS)
        {
            let member =
                Member::look_up(store, people, &Principal::program(email, Proof::Channel)).await?;
            approvers.extend((!member.disabled).then_some(member.principal.subject));
        }
        Ok(approvers)
    }

    async fn direct_chat(&self, bot: &Bot, email: &str) -> Result<Option<Address>> {
        let channel = bot.channel();
        let linked = self
            .channels
            .store()
            .identity_list(Some(&channel.name), Some(email), &Paging { size: 1, after: None })
            .await?;
        let named =
            channel.users.iter().find(|(_, subject)| *subject == email).map(|(user, _)| user);
        let user = named.or(linked.items.first().map(|linked| &linked.user));
        let chat = bot.platform.direct_chat(user.map(String::as_str), email).await?;
        Ok(chat.map(|chat| Address {
            channel: channel.name.clone(),
            chat,
            thread: None,
            shared: false,
            answering: None,
        }))
    }

    async fn ask_at(&self, record: &PauseRecord, to: Address) -> Result<()> {
        let key = format!("card {} {to}", record.pause.id);
        let card =
            Posting::new(to, Letter::Card(record.pause.id.clone())).about(&record.root).once(key);
        Ok(self.channels.store().parcels_post(vec![card]).await?)
    }
}
