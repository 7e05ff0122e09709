//! `channels destinations` and `channels outbox`.

use dispatchd_control::v1::{self, delivery::State};
use dispatchd_domain::Result;

use super::{
    Api, EVERY, got,
    table::{Row, time},
};
use crate::cli::channels::{DeliveryState, Destinations, Outbox, Parked};

pub(super) async fn destinations(api: &Api<'_>, verb: Destinations) -> Result<()> {
    match verb {
        Destinations::List(_) => {
            api.list(EVERY, async |page_size, page_token| {
                let list = v1::ListDestinationsRequest { page_size, page_token };
                got(api.grpc.channels().list_destinations(list).await)
                    .map(|page| (page.destinations, page.next_page_token))
            })
            .await
        }
        Destinations::Set { name, address, description, apps } => {
            let set = v1::Destination {
                name,
                address,
                description: description.unwrap_or_default(),
                apps,
            };
            let saved = got(api.grpc.channels().set_destination(set).await)?;
            api.tell(&saved, format_args!("The destination {} is {}.", saved.name, saved.address))
        }
        Destinations::Remove { name } => {
            got(api
                .grpc
                .channels()
                .delete_destination(v1::DeleteDestinationRequest { name: name.clone() })
                .await)?;
            api.done(format_args!("The destination {name} is removed."))
        }
    }
}

pub(super) async fn deliveries(api: &Api<'_>, verb: Outbox) -> Result<()> {
    let fields = |Parked { id, channel, .. }| (id.unwrap_or_default(), channel.unwrap_or_default());
    match verb {
        Outbox::List(filter) => {
            let state = match filter.state {
                None => State::Unspecified,
                Some(DeliveryState::Pending) => State::Pending,
                Some(DeliveryState::Sent) => State::Sent,
                Some(DeliveryState::Parked) => State::Parked,
            };
            api.list(filter.limit.count(), async |page_size, page_token| {
                let channel = filter.channel.clone().unwrap_or_default();
                let list = v1::ListDeliveriesRequest {
                    page_size,
                    page_token,
                    channel,
                    state: state.into(),
                };
                got(api.grpc.channels().list_deliveries(list).await)
                    .map(|page| (page.deliveries, page.next_page_token))
            })
            .await
        }
        Outbox::Retry(which) => {
            let (id, channel) = fields(which);
            let retried = got(api
                .grpc
                .channels()
                .retry_deliveries(v1::RetryDeliveriesRequest { id, channel })
                .await)?;
            let when = if api.is_own { " once a server runs" } else { "" };
            api.tell(&retried, format_args!("{} will be tried again{when}.", retried.count))
        }
        Outbox::Discard(which) => {
            let (id, channel) = fields(which);
            got(api
                .grpc
                .channels()
                .discard_deliveries(v1::DiscardDeliveriesRequest { id, channel })
                .await)?;
            api.done("What was parked is discarded.")
        }
    }
}

impl Row for v1::Destination {
    const PLURAL: &str = "destinations";
    const HEAD: &[&str] = &["DESTINATION", "ADDRESS", "APPS", "DESCRIPTION"];

    fn cells(&self) -> Vec<String> {
        let apps = if self.apps.is_empty() { "all".to_owned() } else { self.apps.join(",") };
        vec![self.name.clone(), self.address.clone(), apps, self.description.clone()]
    }
}

impl Row for v1::Delivery {
    const PLURAL: &str = "deliveries";
    const HEAD: &[&str] = &["DELIVERY", "CHAT", "KIND", "STATE", "TRIES", "MADE", "NOTE"];

    fn cells(&self) -> Vec<String> {
        let doubt = if self.may_be_duplicated { "It may have arrived twice. " } else { "" };
        let error = if self.state() == State::Sent { "" } else { &self.error };
        vec![
            self.id.clone(),
            self.address.clone(),
            self.kind.clone(),
            self.state().as_str_name().to_lowercase(),
            self.try_count.to_string(),
            time(self.create_time),
            format!("{doubt}{error}"),
        ]
    }
}
