//! `web` and `embed`: what browsers and crawlers are served, and the sites that may show the chat.

use std::collections::BTreeSet;

use dispatchd_domain::{Origin, SecretValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    app::check_name,
    document::{Document, pointer},
    egress::origins,
    is_secure,
    problem::{flaw, unknown},
};

const ALPINE_URL: &str = "https://cdn.jsdelivr.net/npm/alpinejs@3.17.6/dist/cdn.min.js";
const ALPINE_DIGEST: &str =
    "sha384-xIMl+lkjsDN8G/RIDBscY4bn6EwDgUiYfxXAt02gtaARqjJCvekwd9j1fMnY6n5x";

/// Whoever is given a token can try secrets against it.
const LEAST_SECRET_BYTES: usize = 32;

#[derive(Debug)]
pub struct WebConfig {
    pub crawlers: Crawlers,
    pub alpine_url: String,
    /// Empty for none.
    pub alpine_digest: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Crawlers {
    All,
    #[default]
    NoTraining,
    None,
}

/// One that shows the chat in its own pages, and says who is there.
#[derive(Debug)]
pub struct Site {
    pub name: String,
    pub origins: BTreeSet<Origin>,
    pub secret: SecretValue,
    pub apps: BTreeSet<String>,
    pub may_approve: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct WebFile {
    /// Whom robots.txt lets read the public pages: all, no-training or none. The default is no-training.
    crawlers: Option<Crawlers>,
    /// The address from which extensions load Alpine.js. The default is version 3.17.6 at jsDelivr.
    alpine_url: Option<String>,
    /// With `alpineUrl`, the digest that the file must have, such as sha384-….
    alpine_integrity: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["origins", "secret", "apps"]))]
pub(crate) struct SiteFile {
    /// A list of the origins of its pages, such as https://crm.example.com.
    origins: Vec<String>,
    /// What its server signs tokens with, as ${env.NAME}. It has at least 32 bytes.
    secret: String,
    /// A list of the apps that it may show.
    apps: Vec<String>,
    /// true lets people decide their approvals in its chat. The site could then do that in their name.
    approvals: bool,
}

impl Site {
    /// What the context of each conversation that it begins starts with.
    pub fn context_prefix(&self) -> String {
        format!("site:{}:", self.name)
    }
}

impl WebFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> WebConfig {
        let url = self.alpine_url.and_then(|url| {
            let parsed = Url::parse(url.trim()).ok().filter(is_secure);
            document.check(
                "/web/alpineUrl",
                parsed.ok_or_else(|| {
                    flaw("this is not an https address", "Give that of Alpine's cdn.min.js.")
                }),
            )
        });
        let usual_digest = if url.is_some() { "" } else { ALPINE_DIGEST };
        WebConfig {
            crawlers: self.crawlers.unwrap_or_default(),
            alpine_url: url.map_or_else(|| ALPINE_URL.to_owned(), String::from),
            alpine_digest: self.alpine_integrity.unwrap_or_else(|| usual_digest.to_owned()),
        }
    }
}

impl SiteFile {
    pub(crate) fn resolve(
        self,
        document: &mut Document<'_>,
        name: &str,
        apps: &[&str],
    ) -> Option<Site> {
        let place = pointer("/embed", name);
        document.check(&place, check_name("site", name));
        for (n, app) in
            self.apps.iter().enumerate().filter(|(_, app)| !apps.contains(&app.as_str()))
        {
            document.error(&format!("{place}/apps/{n}"), unknown("app", app, apps.iter().copied()));
        }
        let origins = origins(document, &format!("{place}/origins"), Some(self.origins));
        let secret = SecretValue::from_bytes(self.secret.as_bytes())
            .ok()
            .filter(|secret| secret.expose().len() >= LEAST_SECRET_BYTES);
        let short = || {
            flaw(
                format!("the secret has fewer than {LEAST_SECRET_BYTES} bytes"),
                "Make one with `openssl rand -hex 32`.",
            )
        };
        let secret = document.check(&format!("{place}/secret"), secret.ok_or_else(short))?;
        Some(Site {
            name: name.to_owned(),
            origins,
            secret,
            apps: self.apps.into_iter().collect(),
            may_approve: self.approvals,
        })
    }
}
