//! A channel that is a mailbox.

use std::net::IpAddr;

use dispatchd_domain::Principal;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Flaws, Signing, webhook::WebhookSettings};
use crate::problem::flaw;

#[derive(Clone, Debug, PartialEq)]
pub struct Mailbox {
    /// In lower case.
    pub address: String,
    aliases: Vec<String>,
    pub smtp: MailServer,
    pub imap: Option<MailServer>,
    /// How mail that is posted to the channel's webhook is signed, if that is how it comes.
    pub signing: Option<Signing>,
    /// The name by which the receiving server signs its `Authentication-Results`.
    pub auth_server: String,
    /// How many of those it adds.
    pub auth_headers: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MailServer {
    pub url: Url,
    pub user: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MailSettings {
    /// The mailbox's own email address.
    pub(super) address: Option<String>,
    /// A list of the other addresses whose mail comes to this mailbox.
    pub(super) aliases: Option<Vec<String>>,
    /// The server that sends: a map with `url`, such as smtps://smtp.example.com, and `password`.
    pub(super) smtp: Option<ServerFile>,
    /// The server that holds the inbox: a map with `url`, such as imaps://imap.example.com, and `password`.
    pub(super) imap: Option<ServerFile>,
    /// The first word of the Authentication-Results header that the receiving server adds, such as mx.google.com or *.example.com; or none.
    pub(super) auth_server: Option<String>,
    /// How many such headers it adds to every mail. The default is 1.
    #[schemars(range(min = 1, max = 10))]
    pub(super) auth_headers: Option<usize>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["url"]))]
pub(super) struct ServerFile {
    /// smtps://HOST, smtp://HOST for STARTTLS, or imaps://HOST with a folder after it if that is not INBOX.
    url: String,
    /// The name to log in with. The default is the mailbox's address.
    user: Option<String>,
    /// Such as ${keys.MAIL_PASSWORD}.
    pub(super) password: Option<String>,
}

impl Mailbox {
    /// Whether an address in lower case leads here, with or without a `+tag`.
    pub fn is_own(&self, address: &str) -> bool {
        let untagged = address
            .rsplit_once('@')
            .and_then(|(name, domain)| Some(format!("{}@{domain}", name.split_once('+')?.0)));
        [&self.address]
            .into_iter()
            .chain(&self.aliases)
            .any(|own| own == address || Some(own) == untagged.as_ref())
    }
}

impl MailServer {
    /// With no brackets around an IPv6 address.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Whether it speaks TLS from its first byte.
    pub fn is_tls(&self) -> bool {
        self.url.scheme().ends_with('s')
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.host() == "localhost"
            || self.host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl MailSettings {
    pub(super) fn read(&self, webhook: &WebhookSettings, flaws: &mut Flaws) -> Option<Mailbox> {
        let mut required = |key: &str, given: Option<&String>, remedy: &str| {
            let given =
                given.map(|text| text.trim().to_lowercase()).filter(|text| !text.is_empty());
            flaws.check(
                &format!("/{key}"),
                given.ok_or_else(|| flaw(format!("`{key}` is missing"), remedy)),
            )
        };
        let address = required(
            "address",
            self.address.as_ref(),
            "Give the mailbox's own, such as dispatch@example.com.",
        );
        let why = "Anyone can write any sender's name. Give the first word of the topmost Authentication-Results header, which your server must add to every mail.";
        let auth_server = required("authServer", self.auth_server.as_ref(), why);
        required(
            "smtp",
            self.smtp.as_ref().map(|smtp| &smtp.url),
            "Add `smtp: { url: smtps://HOST, password: … }`.",
        );
        if address.as_ref().is_some_and(|address| !Principal::is_email(address)) {
            flaws.add(
                "/address",
                flaw(
                    "`address` is not an email address",
                    "Write it like dispatch@example.com, with no name.",
                ),
            );
        }
        let user = address.clone().unwrap_or_default();
        let (imap, signing) = match (&self.imap, &webhook.verify) {
            (Some(imap), None) => (Some(imap.read("imap", &user, flaws)), None),
            (None, Some(_)) => (None, webhook.signing(flaws)),
            _ => {
                let remedy = "Give `imap` to read an inbox, or `verify` to have mail posted to the channel's webhook.";
                flaws.add("/imap", flaw("mail needs exactly one way in", remedy));
                (None, None)
            }
        };
        let smtp = self.smtp.as_ref()?.read("smtp", &user, flaws)?;
        Some(Mailbox {
            address: address?,
            smtp,
            imap: imap.flatten(),
            signing,
            auth_server: auth_server?,
            auth_headers: self.auth_headers.unwrap_or(1),
            aliases: self
                .aliases
                .iter()
                .flatten()
                .map(|alias| alias.trim().to_lowercase())
                .collect(),
        })
    }
}

impl ServerFile {
    fn read(&self, protocol: &str, address: &str, flaws: &mut Flaws) -> Option<MailServer> {
        let url = Url::parse(self.url.trim()).ok().filter(|url| {
            url.scheme().strip_suffix('s').unwrap_or(url.scheme()) == protocol
                && url.has_host()
                && url.username().is_empty()
                && url.password().is_none()
        });
        let remedy = format!(
            "Write it like {protocol}s://{protocol}.example.com, and give `user` and `password` apart."
        );
        let url = flaws.check(
            &format!("/{protocol}/url"),
            url.ok_or_else(|| flaw(format!("`url` is not an {protocol} address"), remedy)),
        )?;
        let server =
            MailServer { url, user: self.user.clone().unwrap_or_else(|| address.to_owned()) };
        if protocol == "imap" && !server.is_tls() && !server.is_on_this_machine() {
            flaws.add(
                "/imap/url",
                flaw("the password would cross the network in the clear", "Use imaps://."),
            );
        }
        if self.password.is_none() && (protocol == "imap" || self.user.is_some()) {
            flaws.add(
                &format!("/{protocol}"),
                flaw("`password` is missing", "Add it, such as ${keys.MAIL_PASSWORD}."),
            );
        }
        Some(server)
    }
}
