//! Reading another server's card, of any version.

use dispatchd_domain::{Code, Result, abridge};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::SEND_ONCE;
use crate::{Binding, Dialect};

/// A card is a stranger's text that goes into a prompt, so it is kept short.
const LINE_BYTES: usize = 300;
const SUMMARY_BYTES: usize = 3000;
const NATIVE_PATH: &str = "/_agent-native/a2a";

pub struct RemoteCard {
    /// What the agent does, on one line.
    pub summary: String,
    /// Those that we can speak: 1.0 first, and otherwise in the card's order.
    interfaces: Vec<Interface>,
    pub has_extended_card: bool,
}

/// One way to talk to an agent, with what it can do there. This shape is in journals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub url: String,
    pub binding: Binding,
    pub dialect: Dialect,
    pub tenant: Option<String>,
    pub streams: bool,
    pub pushes: bool,
    /// Whether a message that is sent twice makes one task.
    pub sends_once: bool,
}

impl RemoteCard {
    pub fn read(card: &Value) -> Result<Self> {
        if !card["name"].is_string() {
            return Err(
                Code::RemoteFailed.because("its card is not an agent card: it has no `name`")
            );
        }
        let current = list(&card["supportedInterfaces"]).filter_map(|listed| {
            let binding = listed["protocolBinding"].as_str()?;
            interface(card, listed, binding, listed["protocolVersion"].as_str())
        });
        let main = (card, card["preferredTransport"].as_str().or(Some(Binding::JsonRpc.name())));
        let more = list(&card["additionalInterfaces"])
            .map(|listed| (listed, listed["transport"].as_str()));
        // 0.2 differs too little to matter, and SDKs write other versions into cards of this form.
        let legacy = [main]
            .into_iter()
            .chain(more)
            .filter_map(|(listed, binding)| interface(card, listed, binding?, None));
        let mut interfaces = Vec::from_iter(current.chain(legacy));
        interfaces.sort_by_key(|interface| interface.dialect != Dialect::Current);

        let line = |value: &Value| {
            let words = Vec::from_iter(
                value.as_str().unwrap_or_default().split_whitespace().take(LINE_BYTES),
            );
            abridge(&words.join(" "), LINE_BYTES)
        };
        let skills = list(&card["skills"])
            .map(|skill| format!("{} ({})", line(&skill["name"]), line(&skill["description"])));
        let skills = Vec::from_iter(skills).join("; ");
        let skills = if skills.is_empty() { skills } else { format!(" Its skills: {skills}.") };
        let extended = [
            &card["capabilities"]["extendedAgentCard"],
            &card["supportsAuthenticatedExtendedCard"],
        ];
        Ok(Self {
            summary: abridge(&(line(&card["description"]) + &skills), SUMMARY_BYTES),
            interfaces,
            has_extended_card: extended.contains(&&Value::Bool(true)),
        })
    }

    /// The best interface, of those at a trusted address if there are any, with its address in full.
    /// `base` is where the card was found.
    pub fn best(self, base: &Url, is_trusted: impl Fn(&Url) -> bool) -> Result<(Url, Interface)> {
        let located = self
            .interfaces
            .into_iter()
            .filter_map(|interface| Some((interface.locate(base)?, interface)));
        let (url, interface) =
            located.min_by_key(|(url, _)| !is_trusted(url)).ok_or_else(|| {
                Code::RemoteFailed
                    .because("its card has no interface of A2A 1.0 or 0.3 over HTTP or gRPC")
            })?;
        Ok((url.clone(), Interface { url: url.into(), ..interface }))
    }
}

impl Interface {
    /// A gRPC address often has no scheme. It then has that of the card.
    fn locate(&self, base: &Url) -> Option<Url> {
        let url = match self.binding {
            Binding::Grpc if !self.url.contains("://") => {
                Url::parse(&format!("{}://{}", base.scheme(), self.url))
            }
            _ => base.join(&self.url),
        };
        url.ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty())
    }

    /// An agent on NATS has no address to put in its card, and speaks 1.0.
    pub fn over_nats(agent: &str, card: &Value) -> Self {
        let interface = Self::at(agent, Binding::Nats, Dialect::Current, card);
        Self { streams: false, ..interface }
    }

    fn at(url: &str, binding: Binding, dialect: Dialect, card: &Value) -> Self {
        let (can, is_native) = (&card["capabilities"], dialect == Dialect::Native);
        Self {
            url: url.to_owned(),
            binding,
            dialect,
            tenant: None,
            // It streams only a message that it is being sent.
            streams: can["streaming"] == true && !is_native,
            pushes: can["pushNotifications"] == true && !is_native,
            sends_once: list(&can["extensions"]).any(|extension| extension["uri"] == SEND_ONCE),
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn interface(
    card: &Value,
    listed: &Value,
    binding: &str,
    version: Option<&str>,
) -> Option<Interface> {
    let url = listed["url"].as_str()?;
    let binding =
        Binding::STANDARD.into_iter().find(|known| known.name().eq_ignore_ascii_case(binding))?;
    let dialect = match Dialect::of(version, binding.legacy()).ok()? {
        Dialect::Legacy if url.trim_end_matches('/').ends_with(NATIVE_PATH) => Dialect::Native,
        dialect => dialect,
    };
    let tenant = listed["tenant"].as_str().filter(|tenant| !tenant.is_empty()).map(str::to_owned);
    Some(Interface { tenant, ..Interface::at(url, binding, dialect, card) })
}
