//! Whether the remote agents and the identity provider are there. No credential is sent.

use dispatchd_a2a::RemoteCard;
use dispatchd_domain::{Code, Origin, Result, counted};
use dispatchd_net::{Egress, HeaderMap, Http};
use dispatchd_peers::{Kind, Web, fetch_card};
use dispatchd_workspace::{Connection, Issuer, Place};

use crate::settings::Settings;

pub(super) async fn connection(
    settings: &Settings,
    http: &Http,
    connection: &Connection,
) -> Result<String> {
    let web = match &connection.place {
        Place::Web(web) => web,
        Place::Nats(_) if settings.variable("NATS_URL").is_some() => {
            return Ok("it is on NATS, and was not asked".to_owned());
        }
        Place::Nats(_) => {
            return Err(Code::Misconfigured.because("it is on NATS, and NATS_URL is not set"));
        }
    };
    let card = match fetch_card(
        &Web { http, egress: Egress::Anywhere, headers: HeaderMap::new() },
        &web.url,
    )
    .await
    {
        Ok(card) => RemoteCard::read(&card)?,
        Err(fault) if fault.kind == Kind::Unauthenticated && web.has_credentials() => {
            return Ok("it answers, and its card takes a credential, which was not sent".to_owned());
        }
        Err(fault) => return Err(fault.error),
    };
    let (url, interface) = card.best(&web.url, |url| web.origins.contains(&Origin::from(url)))?;
    web.trusts(&Origin::from(&url))?;
    Ok(format!(
        "its card has A2A {} over {} at {url}",
        interface.dialect.version(),
        interface.binding.name()
    ))
}

pub(super) async fn issuer(http: &Http, issuer: &Issuer) -> Result<String> {
    dispatchd_identity::count_keys(http, issuer)
        .await
        .map(|count| format!("it has {}", counted(count, "signing key")))
}
