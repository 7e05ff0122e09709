//! The actor that stands for one app on this node.

use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, StreamHandler};
use dispatchd_bus::Delivery;
use dispatchd_domain::AppName;
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use crate::{Agents, registry::Room};

/// Pulls the app's envelopes while the node has room, and starts the conversations that they wake.
pub(crate) struct AppAgent {
    agents: Arc<Agents>,
}

impl AppAgent {
    pub(crate) fn hire(agents: Arc<Agents>, app: &AppName, retire: CancellationToken) {
        let waiter = agents.clone();
        let with_room = move |delivery| {
            let agents = waiter.clone();
            async move { Some((delivery, agents.registry.room().await?)) }
        };
        let envelopes =
            agents.bus.envelopes(app).filter_map(with_room).take_until(retire.cancelled_owned());
        Self::start_in_arbiter(&agents.home.clone(), |ctx| {
            ctx.add_stream(envelopes);
            Self { agents }
        });
    }
}

impl Actor for AppAgent {
    type Context = Context<Self>;
}

impl StreamHandler<(Delivery, Room)> for AppAgent {
    fn handle(&mut self, (delivery, room): (Delivery, Room), _: &mut Context<Self>) {
        self.agents.runtime.spawn(self.agents.clone().receive(delivery, room));
    }
}
