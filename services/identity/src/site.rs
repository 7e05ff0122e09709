//! The tokens with which a site that shows the chat says who is at its page.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{DEFAULT_ORG, Principal, Proof, Result, abridge};
use dispatchd_workspace::{People, Site};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, get_current_timestamp};
use serde::Deserialize;

use crate::jwt::{claims, refused};

/// It is in a page's hands, and nothing can revoke it.
const LONGEST_LIFE: Duration = Duration::from_hours(1);

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
}

/// `origin` is that of the page, as the browser has told our frame.
pub(crate) fn verify(people: &People, token: &str, origin: &str) -> Result<(Principal, Arc<Site>)> {
    let mut rules = Validation::new(Algorithm::HS256);
    rules.set_required_spec_claims(&["exp", "sub", "aud"]);
    rules.set_audience(&[origin]);
    let latest = get_current_timestamp() + LONGEST_LIFE.as_secs() + rules.leeway;

    let mut refusal =
        refused(format!("no site in `embed` has the origin {:?}", abridge(origin, 200)));
    for site in people
        .sites
        .iter()
        .filter(|site| site.origins.iter().any(|listed| listed.to_string() == origin))
    {
        let key = DecodingKey::from_secret(site.secret.expose().as_bytes()).map_err(refused)?;
        match claims::<Claims>(token, (&key, "the site's secret"), rules.clone(), origin) {
            Ok(Claims { exp, .. }) if exp > latest => {
                return Err(refused("it lasts longer than an hour"));
            }
            Ok(Claims { sub, .. }) => {
                return Ok((
                    Principal::member(DEFAULT_ORG, sub.trim(), Proof::Site).map_err(refused)?,
                    site.clone(),
                ));
            }
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}
