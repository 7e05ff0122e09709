//! `network`: the hosts that a sandbox or a script may reach, and the credentials that go to them.

use std::{collections::BTreeMap, fmt};

use dispatchd_domain::{Origin, Redactor, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    Template,
    document::pointer,
    problem::{Flaw, flaw},
    substitution::{Substitution, Word},
};

/// The default reaches nothing.
#[derive(Debug, Default)]
pub struct Network {
    pub allow: Vec<HostPattern>,
    pub grants: Vec<Grant>,
}

/// Headers that are set on each request to one origin.
pub struct Grant {
    pub headers: Vec<(String, Template)>,
    /// It has the origin.
    pub need: SecretNeed,
    /// Knows the credentials that come from the environment or the file.
    pub redactor: Redactor,
}

/// Leaves out the templates, which hold credentials.
impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("need", &self.need).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostPattern {
    Any,
    /// On the usual ports, over HTTP or HTTPS.
    Host(String),
    /// The same, for each host that ends in this dot and domain.
    Below(String),
    Origin(Origin),
}

impl HostPattern {
    pub fn parse(text: &str) -> dispatchd_domain::Result<Self> {
        Ok(Self::read(text)?)
    }

    fn read(text: &str) -> Result<Self, Flaw> {
        let text = text.trim();
        if text == "*" {
            return Ok(Self::Any);
        }
        let (is_wild, rest) =
            text.strip_prefix("*.").map_or((false, text), |domain| (true, domain));
        let has_scheme = rest.contains("://");
        let has_port = rest
            .trim_end_matches('/')
            .rsplit_once(':')
            .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        // A path would look like a limit, and be none.
        let is_bare = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization())
                && !rest.contains(['*', ','])
        };
        let url = Url::parse(&if has_scheme { rest.to_owned() } else { format!("https://{rest}") })
            .ok()
            .filter(is_bare);
        match (url, is_wild, has_scheme || has_port) {
            (Some(url), false, true) => Ok(Self::Origin(Origin::from(&url))),
            (Some(url), false, false) => Ok(Self::Host(host(&url).to_owned())),
            (Some(url), true, false) => Ok(Self::Below(format!(".{}", host(&url)))),
            (None, ..) | (Some(_), true, true) => Err(flaw(
                format!("`{}` is not a host", dispatchd_domain::abridge(text, 200)),
                "Write it like github.com, \"*.example.com\", https://git.example.com:8443 or \"*\", with no path.",
            )),
        }
    }

    pub fn covers(&self, url: &Url) -> bool {
        match self {
            Self::Any => true,
            Self::Host(name) => url.port().is_none() && host(url) == name,
            Self::Below(suffix) => url.port().is_none() && host(url).ends_with(suffix),
            Self::Origin(origin) => *origin == Origin::from(url),
        }
    }

    /// A credential goes to one origin, and over plain HTTP only if that is written out.
    fn origin(&self) -> Option<Origin> {
        match self {
            Self::Host(name) => format!("https://{name}").parse().ok(),
            Self::Origin(origin) => Some(origin.clone()),
            Self::Any | Self::Below(_) => None,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Host(name) => f.write_str(name),
            Self::Below(suffix) => write!(f, "*{suffix}"),
            Self::Origin(origin) => origin.fmt(f),
        }
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum NetworkFile {
    Word(String),
    Rules(RulesFile),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct RulesFile {
    allow: Hosts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Hosts {
    One(String),
    List(Vec<HostFile>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum HostFile {
    Name(String),
    WithHeaders(GrantFile),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct GrantFile {
    host: String,
    headers: Option<BTreeMap<String, Word>>,
}

impl Network {
    pub(crate) fn open() -> Self {
        Self { allow: vec![HostPattern::Any], grants: Vec::new() }
    }

    pub fn needs(&self) -> impl Iterator<Item = &SecretNeed> {
        self.grants.iter().map(|grant| &grant.need)
    }

    pub fn grant(&self, to: &Origin) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.need.origin.as_ref() == Some(to))
    }
}

impl NetworkFile {
    pub(crate) fn resolve(self, place: &str, substitution: &mut Substitution<'_>) -> Network {
        let mut network = Network::default();
        let hosts = match self {
            Self::Word(word) if word.trim().eq_ignore_ascii_case("deny") => Vec::new(),
            Self::Word(word) if word.trim() == "*" => return Network::open(),
            Self::Word(word) => {
                let remedy = "Write deny, { allow: \"*\" } or { allow: [github.com] }.";
                substitution
                    .document
                    .error(place, flaw(format!("`{word}` is not a network policy"), remedy));
                Vec::new()
            }
            Self::Rules(RulesFile { allow: Hosts::One(name) }) => vec![HostFile::Name(name)],
            Self::Rules(RulesFile { allow: Hosts::List(hosts) }) => hosts,
        };
        for (n, entry) in hosts.into_iter().enumerate() {
            network.add(&pointer(&pointer(place, "allow"), n), entry, substitution);
        }
        network
    }
}

impl Network {
    fn add(
        &mut self,
        place: &str,
        entry: HostFile,
        substitution: &mut Substitution<'_>,
    ) -> Option<()> {
        let (name, headers) = match entry {
            HostFile::Name(name) => (name, None),
            HostFile::WithHeaders(GrantFile { host, headers }) => (host, headers),
        };
        let name = substitution.fixed(place, &name)?;
        let pattern = substitution.document.check(place, HostPattern::read(&name))?;
        if headers.is_some() {
            let origin =
                pattern.origin().filter(|origin| self.grant(origin).is_none()).ok_or_else(|| {
                    flaw(
                        format!("`{name}` cannot have these headers"),
                        "Give them to one host, with no wildcard, once.",
                    )
                });
            let origin = substitution.document.check(place, origin);
            let headers = substitution.headers(&pointer(place, "headers"), headers);
            let need = SecretNeed { origin, ..std::mem::take(&mut substitution.secrets) };
            self.grants.push(Grant { headers, need, redactor: substitution.redactor.clone() });
        }
        self.allow.push(pattern);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_pattern_covers_its_hosts_and_no_lookalike() {
        let cases = [
            ("GitHub.com", "https://github.com/a", true),
            ("github.com/", "http://github.com/", true),
            ("github.com", "https://github.com:8443/", false),
            ("github.com", "https://api.github.com/", false),
            ("github.com", "https://github.com.example.net/", false),
            ("github.com", "https://github.com@example.net/", false),
            ("*.github.com", "https://a.b.github.com/", true),
            ("*.github.com", "https://github.com/", false),
            ("*.github.com", "https://notgithub.com/", false),
            ("git.example.com:8443", "https://git.example.com:8443/", true),
            ("git.example.com:443", "http://git.example.com/", false),
            ("https://git.example.com", "http://git.example.com/", false),
            ("bücher.example", "https://xn--bcher-kva.example/", true),
        ];
        for (pattern, url, covers) in cases {
            assert_eq!(
                HostPattern::read(pattern).unwrap().covers(&url.parse().unwrap()),
                covers,
                "{pattern} {url}"
            );
        }
        for wrong in [
            "",
            "github.com/me",
            "a.*.com",
            "*github.com",
            "a.com, b.com",
            "me@a.com",
            "ftp://a.com",
            "*.a.com:1",
        ] {
            assert!(HostPattern::read(wrong).is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_read_is_written_so_that_it_reads_the_same(text in r"(\*\.|https?://)?[a-cA.é1*@\[\]]{0,6}(:[0-9]{0,5})?/?") {
            if let Ok(pattern) = HostPattern::read(&text) {
                prop_assert_eq!(HostPattern::read(&pattern.to_string()), Ok(pattern));
            }
        }
    }
}
