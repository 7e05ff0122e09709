use dispatchd_channels::{Finding, Listed};
use dispatchd_domain::{Audit, Code, DEFAULT_ORG, Page, Paging, Result};
use dispatchd_identity::Member;
use dispatchd_store::{Backlog, SecretId};
use dispatchd_workspace::{Channel, ChannelSettings};

use crate::{Session, session::Need};

pub struct ChannelView {
    pub listed: Listed,
    pub backlog: Backlog,
}

impl Session {
    pub async fn channel_list(&self, paging: &Paging) -> Result<Page<ChannelView>> {
        self.permit(Need::Operator, "channel.list", "").await?;
        let (listed, backlogs) =
            (self.parts().channels.list().await?, self.store().parcel_backlogs().await?);
        let view = |listed: Listed| {
            let backlog = backlogs.get(&listed.name).copied().unwrap_or_default();
            (listed.name.clone(), ChannelView { listed, backlog })
        };
        Ok(paging.of(listed.into_iter().map(view)))
    }

    pub async fn channel_create(
        &self,
        name: &str,
        settings: ChannelSettings,
    ) -> Result<ChannelView> {
        let audit = self.permit(Need::Operator, "channel.create", name).await?;
        if self.parts().channels.list().await?.iter().any(|listed| listed.name == name) {
            return Err(
                Code::AlreadyExists.because(format!("There is a channel named {name} already."))
            );
        }
        self.channel_set(name, &settings, ("channel.create", audit)).await
    }

    pub async fn channel_update(
        &self,
        name: &str,
        change: impl FnOnce(ChannelSettings) -> Result<ChannelSettings>,
    ) -> Result<ChannelView> {
        let audit = self.permit(Need::Operator, "channel.update", name).await?;
        self.channel_set(
            name,
            &change(self.stored_channel(name).await?)?,
            ("channel.update", audit),
        )
        .await
    }

    pub async fn channel_delete(&self, name: &str) -> Result<()> {
        let audit = self.permit(Need::Operator, "channel.delete", name).await?;
        self.stored_channel(name).await?;
        let destinations = self.store().destination_list().await?;
        if let Some(saved) = destinations.iter().find(|saved| saved.address.channel == name) {
            return Err(Code::InvalidInput.because(format!(
                "The destination {} is in {name}. Remove or change it first.",
                saved.name
            )));
        }
        self.store().channel_delete(name, audit).await?;
        self.parts().channels.refresh().await
    }

    pub async fn channel_test(&self, name: &str, take_over: bool) -> Result<Vec<Finding>> {
        let audit = self.permit(Need::Operator, "channel.test", name).await?;
        if take_over {
            self.store().audit_append(vec![audit.with("takeOver", true)]).await?;
        }
        self.parts().channels.test(name, take_over).await
    }

    async fn stored_channel(&self, name: &str) -> Result<ChannelSettings> {
        let declared = || {
            Code::Declared
                .because(format!("The channel {name} is from dispatchd.yaml. Change it there."))
        };
        self.parts().channels.get(name).await?.stored.ok_or_else(declared)
    }

    async fn channel_set(
        &self,
        name: &str,
        settings: &ChannelSettings,
        (operation, audit): (&'static str, Audit),
    ) -> Result<ChannelView> {
        let channel = settings.check(name, &self.workspace().app_names())?;
        // To map an account to a member is to speak as them, as with a token.
        for subject in channel.users.values() {
            let member = Member::look_up(
                self.store(),
                &self.workspace().people,
                &self.colleague(subject.clone()),
            )
            .await?;
            self.permit(Need::Rank(member.role), operation, name).await?;
        }
        // Otherwise an admin could have any secret sent to a server of their own.
        if !channel.has_usual_api() {
            self.permit(Need::ServerOwner, operation, name).await?;
        }
        self.check_secrets_are_set(&channel).await?;
        let stored = serde_json::to_value(settings)
            .map_err(|error| Code::Internal.because(error.to_string()))?;
        let audit = audit
            .with("kind", channel.kind().as_str())
            .with("app", &channel.app)
            .with("apiUrl", channel.api_url().unwrap_or_default())
            .with("users", format!("{:?}", channel.users));
        self.store().channel_set(name, &stored, audit).await?;
        self.parts().channels.refresh().await?;
        Ok(ChannelView {
            listed: self.parts().channels.get(name).await?,
            backlog: Backlog::default(),
        })
    }

    /// The name is not quoted, and not stored, since it may be a token that was typed in its place.
    async fn check_secrets_are_set(&self, channel: &Channel) -> Result<()> {
        let secrets = channel.secrets();
        for (key, name) in secrets.filter(|(_, name)| !self.workspace().keys.contains_key(name)) {
            let id = SecretId { org: DEFAULT_ORG.to_owned(), owner: None, name: name.clone() };
            if self.store().secret_candidates(&id).await?.is_empty() {
                return Err(Code::InvalidInput.because(format!(
                    "The channel's {} is not the name of a secret. Store it with `dispatchd secrets set NAME` first, and give \
                     its NAME.", key.as_str()
                )));
            }
        }
        Ok(())
    }
}
