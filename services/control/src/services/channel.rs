use dispatchd_admin::{ChannelView, DestinationOrder};
use dispatchd_channels::{Finding, Grade};
use dispatchd_domain::{Code, Destination, Result, abridge};
use dispatchd_store::{ChatIdentity, Health, ParcelRecord, ParcelState, Parked};
use dispatchd_workspace::{Channel, ChannelSettings, CredentialKey};
use tonic::Request;

use super::{Api, Reply};
use crate::{
    v1::{self, channel_service_server::ChannelService, delivery::State},
    wire::{given, number, owned, page, paging, texts, time, unknown_value},
};

#[tonic::async_trait]
impl ChannelService for Api {
    async fn list_channels(
        &self,
        request: Request<v1::ListChannelsRequest>,
    ) -> Reply<v1::ListChannelsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.channel_list(&paging(list.page_size, &list.page_token)?).await?;
            let (channels, next_page_token) = page(listed, channel);
            Ok(v1::ListChannelsResponse { channels, next_page_token })
        })
        .await
    }

    async fn create_channel(
        &self,
        request: Request<v1::CreateChannelRequest>,
    ) -> Reply<v1::Channel> {
        self.answer(request, |session, create| async move {
            session
                .channel_create(&create.name, settings(create.settings.unwrap_or_default()))
                .await
                .map(channel)
        })
        .await
    }

    async fn update_channel(
        &self,
        request: Request<v1::UpdateChannelRequest>,
    ) -> Reply<v1::Channel> {
        self.answer(request, |session, update| async move {
            let (new, mask) = (
                settings(update.settings.unwrap_or_default()),
                update.update_mask.unwrap_or_default(),
            );
            session
                .channel_update(&update.name, |old| masked(old, &new, &mask.paths))
                .await
                .map(channel)
        })
        .await
    }

    async fn delete_channel(&self, request: Request<v1::DeleteChannelRequest>) -> Reply<()> {
        self.answer(
            request,
            |session, delete| async move { session.channel_delete(&delete.name).await },
        )
        .await
    }

    async fn test_channel(
        &self,
        request: Request<v1::TestChannelRequest>,
    ) -> Reply<v1::TestChannelResponse> {
        self.answer(request, |session, test| async move {
            let findings = session.channel_test(&test.name, test.take_over).await?;
            Ok(v1::TestChannelResponse { findings: findings.into_iter().map(finding).collect() })
        })
        .await
    }

    async fn create_link_code(
        &self,
        request: Request<v1::CreateLinkCodeRequest>,
    ) -> Reply<v1::LinkCode> {
        self.answer(request, |session, create| async move {
            let issued = session.link_code_create(&create.email).await?;
            Ok(v1::LinkCode {
                code: issued.code.0,
                email: issued.email,
                expire_time: Some(time(issued.expires_at)),
            })
        })
        .await
    }

    async fn list_identities(
        &self,
        request: Request<v1::ListIdentitiesRequest>,
    ) -> Reply<v1::ListIdentitiesResponse> {
        self.answer(request, |session, list| async move {
            let paging = paging(list.page_size, &list.page_token)?;
            let listed =
                session.identity_list(given(&list.channel), given(&list.email), &paging).await?;
            let (identities, next_page_token) = page(listed, identity);
            Ok(v1::ListIdentitiesResponse { identities, next_page_token })
        })
        .await
    }

    async fn delete_identity(&self, request: Request<v1::DeleteIdentityRequest>) -> Reply<()> {
        self.answer(request, |session, delete| async move {
            session.identity_delete(&delete.channel, &delete.user_id).await
        })
        .await
    }

    async fn set_destination(&self, request: Request<v1::Destination>) -> Reply<v1::Destination> {
        self.answer(request, |session, set| async move {
            let order = DestinationOrder {
                name: &set.name,
                address: &set.address,
                description: &set.description,
                apps: &set.apps,
            };
            session.destination_set(order).await.map(destination)
        })
        .await
    }

    async fn list_destinations(
        &self,
        request: Request<v1::ListDestinationsRequest>,
    ) -> Reply<v1::ListDestinationsResponse> {
        self.answer(request, |session, list| async move {
            let listed =
                session.destination_list(&paging(list.page_size, &list.page_token)?).await?;
            let (destinations, next_page_token) = page(listed, destination);
            Ok(v1::ListDestinationsResponse { destinations, next_page_token })
        })
        .await
    }

    async fn delete_destination(
        &self,
        request: Request<v1::DeleteDestinationRequest>,
    ) -> Reply<()> {
        self.answer(request, |session, delete| async move {
            session.destination_delete(&delete.name).await
        })
        .await
    }

    async fn list_deliveries(
        &self,
        request: Request<v1::ListDeliveriesRequest>,
    ) -> Reply<v1::ListDeliveriesResponse> {
        self.answer(request, |session, list| async move {
            let state = match State::try_from(list.state).map_err(|_| unknown_value("state"))? {
                State::Unspecified => None,
                State::Pending => Some(ParcelState::Pending),
                State::Sent => Some(ParcelState::Sent),
                State::Parked => Some(ParcelState::Parked),
            };
            let listed = session
                .delivery_list(
                    given(&list.channel),
                    state,
                    &paging(list.page_size, &list.page_token)?,
                )
                .await?;
            let (deliveries, next_page_token) = page(listed, delivery);
            Ok(v1::ListDeliveriesResponse { deliveries, next_page_token })
        })
        .await
    }

    async fn retry_deliveries(
        &self,
        request: Request<v1::RetryDeliveriesRequest>,
    ) -> Reply<v1::RetryDeliveriesResponse> {
        self.answer(request, |session, retry| async move {
            let count = session
                .deliveries_retry(Parked { id: owned(&retry.id), channel: owned(&retry.channel) })
                .await?;
            Ok(v1::RetryDeliveriesResponse { count: number(count) })
        })
        .await
    }

    async fn discard_deliveries(
        &self,
        request: Request<v1::DiscardDeliveriesRequest>,
    ) -> Reply<()> {
        self.answer(request, |session, discard| async move {
            session
                .deliveries_discard(Parked {
                    id: owned(&discard.id),
                    channel: owned(&discard.channel),
                })
                .await
        })
        .await
    }
}

fn settings(given: v1::ChannelSettings) -> ChannelSettings {
    let secret = |name: &str| {
        owned(name)
            .map(|name| if name.starts_with("${") { name } else { format!("${{keys.{name}}}") })
    };
    ChannelSettings {
        kind: owned(&given.kind),
        app: owned(&given.app),
        bot_token: secret(&given.bot_token),
        signing_secret: secret(&given.signing_secret),
        app_token: secret(&given.app_token),
        webhook_secret: secret(&given.webhook_secret),
        api_url: owned(&given.api_url),
        users: Some(given.users),
        allow_teams: Some(given.allow_teams).filter(|teams| !teams.is_empty()),
        allow_guests: Some(given.allow_guests),
        ..ChannelSettings::default()
    }
}

fn masked(
    mut old: ChannelSettings,
    new: &ChannelSettings,
    paths: &[String],
) -> Result<ChannelSettings> {
    if paths.is_empty() {
        return Err(Code::InvalidInput.because("Nothing is to be changed: `update_mask` is empty."));
    }
    for path in paths {
        match path.as_str() {
            "kind" => old.kind.clone_from(&new.kind),
            "app" => old.app.clone_from(&new.app),
            "bot_token" => old.bot_token.clone_from(&new.bot_token),
            "signing_secret" => old.signing_secret.clone_from(&new.signing_secret),
            "app_token" => old.app_token.clone_from(&new.app_token),
            "webhook_secret" => old.webhook_secret.clone_from(&new.webhook_secret),
            "api_url" => old.api_url.clone_from(&new.api_url),
            "users" => old.users.clone_from(&new.users),
            "allow_teams" => old.allow_teams.clone_from(&new.allow_teams),
            "allow_guests" => old.allow_guests = new.allow_guests,
            other => {
                return Err(Code::InvalidInput.because(format!(
                    "`update_mask` names {:?}, which is no setting.",
                    abridge(other, 80)
                )));
            }
        }
    }
    Ok(old)
}

fn channel(ChannelView { listed, backlog }: ChannelView) -> v1::Channel {
    use v1::channel::Health::{Failing, Listening, Unspecified};
    let (node, health) =
        listed.record.map(|record| (record.listener, record.health)).unwrap_or_default();
    let is_bot = listed.channel.as_ref().is_ok_and(|channel| channel.api_url().is_some());
    let (health, detail) = match (&listed.channel, health) {
        (Err(error), _) => (Failing, error.message.clone()),
        (_, Some(Health::Failing(cause))) => (Failing, cause),
        (_, Some(Health::Listening(name))) => {
            (Listening, if is_bot { format!("@{name}") } else { name })
        }
        (_, None) => (Unspecified, String::new()),
    };
    v1::Channel {
        name: listed.name,
        declared: listed.stored.is_none(),
        transport: listed.channel.as_ref().map(Channel::transport).unwrap_or_default().to_owned(),
        settings: listed.channel.ok().map(shown),
        health: health.into(),
        detail,
        node_id: node.unwrap_or_default(),
        pending_count: backlog.pending,
        parked_count: backlog.parked,
    }
}

fn shown(channel: Channel) -> v1::ChannelSettings {
    let name = |key| {
        texts(channel.secrets().filter(|(known, _)| *known == key).map(|(_, name)| name)).concat()
    };
    v1::ChannelSettings {
        kind: channel.kind().as_str().to_owned(),
        app: channel.app.to_string(),
        bot_token: name(CredentialKey::BotToken),
        signing_secret: name(CredentialKey::SigningSecret),
        app_token: name(CredentialKey::AppToken),
        webhook_secret: name(CredentialKey::WebhookSecret),
        api_url: channel.api_url().unwrap_or_default().to_owned(),
        allow_teams: texts(&channel.allow_teams),
        allow_guests: channel.allow_guests,
        users: channel.users,
    }
}

fn finding(Finding { check, grade, detail }: Finding) -> v1::Finding {
    let grade = match grade {
        Grade::Ok => v1::finding::Grade::Ok,
        Grade::Warning => v1::finding::Grade::Warning,
        Grade::Failed => v1::finding::Grade::Failed,
    };
    v1::Finding { check: check.to_owned(), grade: grade.into(), detail }
}

fn identity(
    ChatIdentity { channel, user, subject, by_code, updated_at }: ChatIdentity,
) -> v1::Identity {
    v1::Identity {
        channel,
        user_id: user,
        email: subject,
        by_code,
        update_time: Some(time(updated_at)),
    }
}

fn destination(Destination { name, address, description, apps }: Destination) -> v1::Destination {
    v1::Destination { name, address: address.to_string(), description, apps: texts(apps) }
}

fn delivery(record: ParcelRecord) -> v1::Delivery {
    v1::Delivery {
        id: record.id.to_string(),
        address: texts(record.address).concat(),
        kind: record.kind,
        task_id: texts(record.task).concat(),
        state: State::from_str_name(&record.state.to_uppercase()).unwrap_or_default().into(),
        try_count: record.tries,
        message_count: number(record.progress.sent.len()),
        may_be_duplicated: !record.progress.doubted.is_empty(),
        error: record.error.unwrap_or_default(),
        create_time: Some(time(record.id.generated_at())),
        update_time: Some(time(record.updated_at)),
    }
}
