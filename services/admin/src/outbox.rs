//! Where agents may write, and what is on its way.

use dispatchd_domain::{Address, Code, Destination, Error, Page, Paging, Result, abridge};
use dispatchd_store::{ParcelRecord, ParcelState, Parked};
use dispatchd_workspace::is_plain_name;

use crate::{Session, session::Need};

/// Each is in the prompt of every agent that may write to it.
const MOST_DESTINATIONS: usize = 200;
const DESCRIPTION_BYTES: usize = 500;

pub struct DestinationOrder<'a> {
    pub name: &'a str,
    pub address: &'a str,
    pub description: &'a str,
    pub apps: &'a [String],
}

impl Session {
    pub async fn destination_set(&self, order: DestinationOrder<'_>) -> Result<Destination> {
        let audit = self.permit(Need::Operator, "destination.set", order.name).await?;
        if !is_plain_name(order.name) {
            return Err(Code::InvalidInput.because(
                "A destination's name is up to 40 of a-z, 0-9, - and _, and starts with a letter.",
            ));
        }
        if order.description.len() > DESCRIPTION_BYTES {
            return Err(Code::TooLarge.because(format!(
                "A destination's description may be {DESCRIPTION_BYTES} bytes long."
            )));
        }
        let address: Address = order.address.parse()?;
        self.parts().channels.get(&address.channel).await?;
        if self
            .store()
            .destination_list()
            .await?
            .iter()
            .filter(|saved| saved.name != order.name)
            .count()
            >= MOST_DESTINATIONS
        {
            return Err(Code::LimitReached
                .because(format!("{MOST_DESTINATIONS} destinations are saved already.")));
        }
        let apps = order
            .apps
            .iter()
            .map(|app| Ok(self.workspace().app(app)?.name.clone()))
            .collect::<Result<_>>()?;
        let audit = audit.with("address", &address).with("apps", order.apps.join(" "));
        let destination = Destination {
            name: order.name.to_owned(),
            address,
            description: abridge(order.description, DESCRIPTION_BYTES),
            apps,
        };
        self.store().destination_set(&destination, audit).await?;
        self.parts().agents.reload_destinations().await.map(|()| destination)
    }

    pub async fn destination_list(&self, paging: &Paging) -> Result<Page<Destination>> {
        self.permit(Need::Operator, "destination.list", "").await?;
        Ok(paging.of(self
            .store()
            .destination_list()
            .await?
            .into_iter()
            .map(|saved| (saved.name.clone(), saved))))
    }

    pub async fn destination_delete(&self, name: &str) -> Result<()> {
        let audit = self.permit(Need::Operator, "destination.delete", name).await?;
        if !self.store().destination_delete(name, audit).await? {
            return Err(Code::NotFound
                .because(format!("There is no destination named {:?}.", abridge(name, 80))));
        }
        self.parts().agents.reload_destinations().await
    }

    pub async fn delivery_list(
        &self,
        channel: Option<&str>,
        state: Option<ParcelState>,
        paging: &Paging,
    ) -> Result<Page<ParcelRecord>> {
        self.permit(Need::Operator, "delivery.list", "").await?;
        self.store().parcel_list(channel, state, paging).await
    }

    pub async fn deliveries_retry(&self, which: Parked) -> Result<usize> {
        let audit = self.permit(Need::Operator, "delivery.retry", target(&which)).await?;
        match (self.store().parcels_retry(which.clone(), audit).await?, &which.id) {
            (0, Some(id)) => Err(not_parked(id)),
            (count, _) => Ok(count),
        }
    }

    pub async fn deliveries_discard(&self, which: Parked) -> Result<()> {
        let audit = self.permit(Need::Operator, "delivery.discard", target(&which)).await?;
        match (self.store().parcels_discard(which.clone(), audit).await?, &which.id) {
            (false, Some(id)) => Err(not_parked(id)),
            _ => Ok(()),
        }
    }
}

fn target(which: &Parked) -> &str {
    which.id.as_deref().or(which.channel.as_deref()).unwrap_or("all")
}

fn not_parked(id: &str) -> Error {
    Code::NotFound.because(format!("No delivery {:?} is parked. `dispatchd channels outbox --state parked` lists those that are.", abridge(id, 80)))
}
