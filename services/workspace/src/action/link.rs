//! `link`: where an action's result can be opened.

use std::collections::BTreeMap;

use dispatchd_domain::{AppName, Link, abridge, percent_encoded};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::{
    App, Loader, Schema, Template,
    document::{Document, pointer},
    problem::flaw,
    substitution::Word,
};

const MAX_LABEL_BYTES: usize = 100;
const MAX_URL_BYTES: usize = 2000;

#[derive(Debug)]
pub struct DeepLink {
    target: Target,
    params: Vec<(String, Template)>,
    label: Option<Template>,
}

#[derive(Debug)]
enum Target {
    View(String),
    Elsewhere(Template),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum LinkKey {
    View(String),
    Map(LinkFile),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct LinkFile {
    /// The name of one of the app's pages.
    view: Option<String>,
    /// In place of `view`, an address elsewhere. After its host it may hold ${input.FIELD} and ${result.FIELD}.
    url: Option<String>,
    /// A map of the fields of its query, which may hold those too.
    params: Option<BTreeMap<String, Word>>,
    /// Its text. The default is "Open in APP".
    label: Option<String>,
}

impl DeepLink {
    /// The fields of `/open` that say where to go. Any other is for the page.
    pub const RESERVED: [&str; 3] = ["app", "view", "to"];

    /// The address that signs a person in and takes them to one of an app's pages.
    pub fn open(home: &str, app: &AppName, view: &str) -> Option<Url> {
        Url::parse_with_params(&format!("{home}/apps/{app}/open"), [("view", view)]).ok()
    }

    /// `None` if a value that its address needs is absent. A field of the query is only left out.
    pub(super) fn render(
        &self,
        home: &str,
        app: &AppName,
        input: &Value,
        result: &Value,
    ) -> Option<Link> {
        let scope = json!({ "input": input, "result": result });
        let mut url = match &self.target {
            Target::View(view) => Self::open(home, app, view)?,
            Target::Elsewhere(url) => {
                Url::parse(&url.render_with(&scope, percent_encoded)?).ok()?
            }
        };
        for (name, value) in
            self.params.iter().filter_map(|(name, value)| Some((name, value.render(&scope)?)))
        {
            url.query_pairs_mut().append_pair(name, &value);
        }
        let label = self
            .label
            .as_ref()
            .and_then(|label| label.render(&scope))
            .unwrap_or_else(|| format!("Open in {app}"));
        (url.as_str().len() <= MAX_URL_BYTES)
            .then(|| Link { label: abridge(&label, MAX_LABEL_BYTES), url: url.into() })
    }
}

impl LinkKey {
    pub(super) fn resolve(
        self,
        document: &mut Document<'_>,
        input: Option<&Schema>,
    ) -> Option<DeepLink> {
        let file = match self {
            Self::View(url) if url.contains("://") => {
                LinkFile { url: Some(url), ..LinkFile::default() }
            }
            Self::View(view) => LinkFile { view: Some(view), ..LinkFile::default() },
            Self::Map(file) => file,
        };
        let has_a_host = |url: &Template| {
            let fixed = url.prefix();
            Url::parse(fixed).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
                && (url.variables().next().is_none() || fixed.matches('/').count() > 2)
        };
        let target = match (file.view, file.url) {
            (Some(view), None) => Some(Target::View(view.trim().to_owned())),
            (None, Some(url)) => Some(template(document, input, "/link/url", &url)?)
                .filter(has_a_host)
                .map(Target::Elsewhere),
            (Some(_), Some(_)) | (None, None) => None,
        };
        let nowhere = || {
            flaw(
                "`link` does not say where it leads",
                "Give either `view`, or a `url` that starts like https://example.com/.",
            )
        };
        let target = document.check("/link", target.ok_or_else(nowhere))?;
        let params = file.params.unwrap_or_default();
        if let Some(name) = DeepLink::RESERVED
            .iter()
            .find(|name| matches!(target, Target::View(_)) && params.contains_key(**name))
        {
            let taken = flaw(
                format!("`{name}` cannot be among a view's `params`"),
                "Give it another name than app, view and to.",
            );
            return document.check(&pointer("/link/params", name), Err(taken));
        }
        let params = params
            .into_iter()
            .filter_map(|(name, value)| {
                Some((
                    name.clone(),
                    template(
                        document,
                        input,
                        &pointer("/link/params", &name),
                        &String::from(value),
                    )?,
                ))
            })
            .collect();
        Some(DeepLink {
            target,
            params,
            label: file.label.and_then(|label| template(document, input, "/link/label", &label)),
        })
    }
}

/// People see it, so it may hold no key and no variable of the environment.
fn template(
    document: &mut Document<'_>,
    input: Option<&Schema>,
    place: &str,
    text: &str,
) -> Option<Template> {
    let known = |path: &[String]| match (path, input) {
        ([scope, field, ..], Some(input)) if scope == "input" => input.require_field(field),
        ([scope, ..], _) if scope == "input" || scope == "result" => Ok(()),
        _ => Err(flaw(
            "a link cannot hold this variable",
            "Use only ${input.FIELD} and ${result.FIELD}.",
        )),
    };
    let template = document.check(place, Template::parse(text))?;
    document.check(place, template.variables().try_for_each(known))?;
    Some(template)
}

impl Loader<'_> {
    pub(crate) fn check_links(&mut self, app: &App) {
        for action in app.actions.values() {
            if let Some(DeepLink { target: Target::View(view), .. }) = &action.link
                && !app.pages.has_view(view)
            {
                let missing = flaw(
                    format!("`link` names the page `{view}`, which the app does not have"),
                    format!("Make pages/{view}.html, and put a query in `params`."),
                );
                self.problems
                    .reject(&format!("apps/{}/actions/{}.yaml", app.name, action.name), missing);
            }
        }
    }
}
