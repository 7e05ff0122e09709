//! `dispatchd.yaml`.

use crate::web::{SiteFile, WebConfig, WebFile};
use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{Budget, Origin, SecretName};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Channel, ChannelSettings, DeclaredKey, Env, FileKind, JsonTemplate, Limits, Loader, LoginKind,
    ModelChoice, People, Template,
    access::{AuthFile, ServiceAccountFile, emails},
    app::check_name,
    budgets::BudgetsFile,
    channel::{CredentialKey, secret_named},
    document::{Document, pointer},
    egress::EgressFile,
    env::credential_in_file,
    files::{Listing, YAML},
    keys::{KeyFile, Surroundings},
    limits::LimitsFile,
    model::{Declared, ModelFile},
    problem::flaw,
    retention::{Retention, RetentionFile},
};

/// A dispatchd workspace's models, people, keys, channels, budgets and limits.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "dispatchd.yaml", deny_unknown_fields, extend("required" = ["models"]))]
pub(crate) struct ConfigFile {
    /// The workspace's name, as it appears in NATS subjects. Read at start.
    name: Option<String>,
    /// Models by name. Apps use the one named `default` unless they name another.
    models: BTreeMap<String, ModelFile>,
    /// A list of emails. Admins may use every app and action.
    admins: Option<Vec<String>>,
    /// Lists of emails by name, for `allow: [group:NAME]`.
    groups: Option<BTreeMap<String, Vec<String>>>,
    /// Programs by name, each with its groups. `dispatchd tokens create --user service:NAME` gives one a token.
    service_accounts: Option<BTreeMap<String, Option<ServiceAccountFile>>>,
    /// Who may join, and how they sign in: a map with `domains`, `oidc`, `google`, `github`, `proxy`, `passwords` or `sessions`.
    auth: Option<AuthFile>,
    /// Secrets by name, for ${keys.NAME}: the same as `dispatchd secrets set` and `secrets grant`.
    keys: Option<BTreeMap<String, KeyFile>>,
    /// Slack and Telegram bots, mailboxes and webhooks by name.
    channels: Option<BTreeMap<String, ChannelSettings>>,
    /// What model calls may spend: a map with perTask, perUserDay, perAppDay or perMonth.
    budgets: Option<BudgetsFile>,
    /// Where a URL from outside may lead: a map with `allowPrivate`.
    egress: Option<EgressFile>,
    /// The sites that may show the chat in their own pages, by name.
    embed: Option<BTreeMap<String, SiteFile>>,
    /// What browsers and crawlers are served: a map with `crawlers` or `alpineUrl`.
    web: Option<WebFile>,
    /// How long things are kept: a map with `conversations` or `audit`. The default is for good.
    retention: Option<RetentionFile>,
    /// Sizes and counts past which a request is refused.
    limits: Option<LimitsFile>,
}

pub(crate) struct Config {
    pub(crate) name: String,
    /// `None` for one that is declared but broken.
    pub(crate) models: BTreeMap<String, Option<Declared>>,
    pub(crate) people: People,
    pub(crate) keys: BTreeMap<SecretName, DeclaredKey>,
    pub(crate) channels: BTreeMap<String, Channel>,
    pub(crate) has_personal_servers: bool,
    pub(crate) private_origins: BTreeSet<Origin>,
    pub(crate) web: WebConfig,
    pub(crate) limits: Limits,
    pub(crate) retention: Retention,
    pub(crate) budgets: Vec<Budget>,
}

impl Loader<'_> {
    pub(crate) fn config_file(&mut self, top: &Listing) -> Option<String> {
        let mut found = top.0.iter().filter(|entry| {
            entry.stem(YAML).is_some_and(|stem| stem.eq_ignore_ascii_case("dispatchd"))
        });
        let Some(first) = found.next() else {
            if self.files.root.is_dir() {
                let missing = format!("there is no such file in {}", self.files.root.display());
                self.problems.reject(
                    "dispatchd.yaml",
                    flaw(missing, "Run `dispatchd init` there, or name the workspace with -w DIR."),
                );
            }
            return None;
        };
        for twin in found {
            self.problems.reject(
                &twin.path,
                flaw(format!("{} exists too", first.name), "Keep one of the two."),
            );
        }
        Some(first.path.clone())
    }

    pub(crate) fn config(
        &mut self,
        path: &str,
        choice: Option<&ModelChoice>,
        apps: &Listing,
    ) -> Option<Config> {
        let text = self.read(path)?;
        let mut document = Document::parse(path, &text, &mut self.problems)?;
        if let Some(choice) = choice {
            choice.replace_default(&mut document.value);
        }
        document.keep_spelling(&[
            "/channels",
            "/auth/oidc",
            "/auth/google",
            "/auth/github",
            "/serviceAccounts",
        ]);
        warn_of_written_keys(&mut document);
        let mut vaulted = take_vaulted_keys(&mut document);
        substitute_env(&mut document, self.env);
        let file: ConfigFile = document.shaped(FileKind::Config)?;

        let name = file.name.unwrap_or_else(|| "default".to_owned());
        document.check("/name", check_name("workspace", &name));
        if !file.models.contains_key("default") {
            document.error(
                "/models",
                flaw("no model is named `default`", "Name one of the models `default`."),
            );
        }
        let names: Vec<_> = file.models.keys().cloned().collect();
        let models = file.models.into_iter().map(|(name, model)| {
            let declared =
                model.resolve(&mut document, &name, &names, self.env, vaulted.remove(&name));
            (name, declared)
        });
        let models = models.collect();
        let budgets = file.budgets.unwrap_or_default().resolve(&mut document, &models);

        let admins = emails(&mut document, "/admins", &file.admins.unwrap_or_default());
        let groups = file.groups.unwrap_or_default().into_iter().map(|(name, members)| {
            let members = emails(&mut document, &pointer("/groups", &name), &members);
            (name, members)
        });
        let groups = groups.collect();
        let mut people =
            People { admins, groups, ..file.auth.unwrap_or_default().resolve(&mut document) };
        for (name, account) in file.service_accounts.unwrap_or_default() {
            people.add_service_account(&mut document, &name, account.unwrap_or_default());
        }

        let folders = apps.0.iter().filter(|entry| entry.is_folder);
        let apps: Vec<_> = folders.map(|folder| folder.name.as_str()).chain(["dispatch"]).collect();
        let sites = file.embed.into_iter().flatten();
        people.sites = sites
            .filter_map(|(name, site)| site.resolve(&mut document, &name, &apps).map(Into::into))
            .collect();
        let web = file.web.unwrap_or_default().resolve(&mut document);
        let around = Surroundings { env: self.env, root: &self.files.root, apps: &apps };
        let keys = file.keys.unwrap_or_default().into_iter();
        let keys =
            keys.filter_map(|(name, key)| key.resolve(&mut document, &name, &around)).collect();
        let channels = file.channels.iter().flatten();
        let channels = channels
            .filter_map(|(name, channel)| {
                Some((name.clone(), channel.resolve(&mut document, name, &apps, &people)?))
            })
            .collect();
        let limits = file.limits.unwrap_or_default().resolve(&mut document);
        self.files.max_bytes = limits.file_bytes;
        let egress = file.egress.unwrap_or_default();
        let has_personal_servers = egress.personal_servers.unwrap_or(true);
        let private_origins = egress.resolve(&mut document);
        let retention = file.retention.unwrap_or_default().resolve(&mut document);
        Some(Config {
            name,
            models,
            people,
            keys,
            channels,
            has_personal_servers,
            private_origins,
            web,
            limits,
            retention,
            budgets,
        })
    }
}

/// The place of each credential that the channels could have.
fn channel_credentials(config: &Value) -> Vec<String> {
    let channels = config["channels"].as_object().into_iter().flatten();
    channels
        .flat_map(|(name, _)| {
            CredentialKey::ALL.map(|key| pointer("/channels", name) + &key.place())
        })
        .collect()
}

fn warn_of_written_keys(document: &mut Document<'_>) {
    let models = document.value["models"].as_object().into_iter().flatten();
    let mut places = channel_credentials(&document.value);
    places.extend(models.map(|(name, _)| pointer("/models", name) + "/apiKey"));
    let sites = document.value["embed"].as_object().into_iter().flatten();
    places.extend(sites.map(|(name, _)| pointer("/embed", name) + "/secret"));
    places.extend(LoginKind::ALL.map(LoginKind::secret_place));
    for place in places {
        if document
            .value
            .pointer(&place)
            .and_then(Value::as_str)
            .is_some_and(|key| !key.contains("${"))
        {
            document.warn(&place, credential_in_file());
        }
    }
}

/// Takes out each `apiKey: ${keys.NAME}`, by its model. Those have no value until they are used.
fn take_vaulted_keys(document: &mut Document<'_>) -> BTreeMap<String, SecretName> {
    let models = document.value.get_mut("models").and_then(Value::as_object_mut);
    let take = |(name, model): (&String, &mut Value)| {
        let secret = secret_named(model["apiKey"].as_str()?)?;
        model.as_object_mut()?.shift_remove("apiKey");
        Some((name.clone(), secret))
    };
    models.into_iter().flatten().filter_map(take).collect()
}

fn substitute_env(document: &mut Document<'_>, env: &Env) {
    let mut unresolved = Vec::new();
    let template = JsonTemplate::build(&document.value, "", &mut |place, text| {
        // Any key of a channel, so that one that is misspelt is reported as that.
        let is_of_channel = place.starts_with("/channels/")
            && (place.matches('/').count() == 3
                || CredentialKey::ALL.iter().any(|key| place.ends_with(&key.place())));
        let is_of_login = LoginKind::ALL.iter().any(|kind| kind.secret_place() == place);
        if (is_of_channel || is_of_login) && secret_named(text).is_some() {
            return Template::text(text);
        }
        let parsed = Template::parse_with_env(text, env, |_, _| ()).and_then(|template| {
            match template.variables().next() {
                Some(path) => Err(flaw(
                    format!("`${{{}}}` has no value here", path.join(".")),
                    "This file takes ${env.NAME} anywhere, and ${keys.NAME} as the whole of a model's `apiKey`, of a `clientSecret` or of a channel's credential.",
                )),
                None => Ok(template.clone()),
            }
        });
        parsed.unwrap_or_else(|flaw| {
            unresolved.push((place.to_owned(), flaw));
            Template::default()
        })
    });
    document.value = template.render(&Value::Null).unwrap_or_default();
    for (place, flaw) in unresolved {
        document.error(&place, flaw);
        document.discard(place);
    }
}
