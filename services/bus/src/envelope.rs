use bytes::Bytes;
use dispatchd_domain::{AppName, Principal, Trace};

use crate::Responder;

/// An A2A JSON-RPC message for an app.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub app: AppName,
    pub caller: Principal,
    pub body: Bytes,
    pub trace: Option<Trace>,
}

/// An envelope that this node has been handed.
pub struct Delivery {
    pub envelope: Envelope,
    pub(crate) receipt: Option<crate::nats::Receipt>,
}

impl Delivery {
    /// If the sender has named a subject for the JSON-RPC response.
    pub fn responder(&self) -> Option<Responder> {
        self.receipt.as_ref()?.responder()
    }

    /// Takes the envelope off the queue, once SQL holds all that it said. An envelope that is
    /// dropped without this is delivered again.
    pub async fn settle(self) {
        if let Some(receipt) = self.receipt {
            receipt.settle().await;
        }
    }
}
