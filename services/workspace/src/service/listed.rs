//! `mcp.json`: servers as Claude Code, Cursor and VS Code list them.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use jsonc_parser::{Scanner, ScannerOptions, tokens::Token};
use regex::{Captures, Regex};
use serde::Deserialize;

use super::{AuthKind, McpFile, Service};
use crate::{
    Env, Loader,
    app::check_name,
    connection::{ConnectionFile, Connections},
    document::Document,
    files::Listing,
    problem::flaw,
    substitution::{PERSON, Substitution, Word},
};

/// Keys that mean something only to other programs are let be.
#[derive(Deserialize)]
struct Listed {
    #[serde(default)]
    description: String,
    #[serde(default)]
    disabled: bool,
    #[serde(alias = "serverUrl")]
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Word>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<Word>,
    #[serde(default)]
    env: BTreeMap<String, Word>,
}

impl Loader<'_> {
    pub(crate) fn listed_servers(&mut self, top: &Listing, all: &mut Connections) -> Option<()> {
        let path = &top.find("mcp.json")?.path;
        let text = without_comments(&self.read(path)?);
        let mut document = Document::parse(path, &text, &mut self.problems)?;
        let key = ["mcpServers", "servers"].into_iter().find(|key| document.value[key].is_object());
        let key = document.check(
            "",
            key.ok_or_else(|| {
                flaw("it lists no servers", "Put them in a map under \"mcpServers\".")
            }),
        )?;
        for (given, entry) in document.value[key].as_object()?.clone() {
            let name = given
                .trim()
                .to_lowercase()
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
            // What is wrong with any part of it is reported at the server's first line.
            let mut document = document.about(key, &given);
            let listed = Listed::deserialize(&entry).map_err(|error| {
                flaw(format!("{given}: {error}"), "Give it `url`, or `command` and `args`.")
            });
            let Some(listed) = document.check("", listed).filter(|listed| !listed.disabled) else {
                continue;
            };
            document.check("", check_name("connection", &name));
            if !all.names.insert(name.clone()) {
                document.error(
                    "",
                    flaw(
                        format!("another connection is named `{name}` too"),
                        "Rename one of the two.",
                    ),
                );
            }
            let service = Service::resolve(
                &name,
                listed.into_file(self.env),
                Substitution::new(document, self.env, &PERSON, None),
                None,
            );
            all.services.extend(service.map(|service| (name, Arc::new(service))));
        }
        Some(())
    }
}

impl Listed {
    /// As those programs do, it has people sign in if a server asks for that and no header says who is calling.
    fn into_file(self, env: &Env) -> ConnectionFile {
        let spell = |word: Word| Word::Text(ours(&String::from(word), env));
        let spell_all = |map: BTreeMap<String, Word>| {
            map.into_iter().map(|(name, value)| (name, spell(value))).collect()
        };
        let url = self.url.map(|url| ours(&url, env));
        let is_plain = url
            .as_deref()
            .and_then(|url| url::Url::parse(url).ok())
            .is_some_and(|url| !crate::is_secure(&url));
        let signs_in = url.is_some()
            && !is_plain
            && !self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let command = self
            .command
            .map(|program| [Word::Text(program)].into_iter().chain(self.args).map(spell).collect());
        let mcp = McpFile {
            url,
            auth: signs_in.then_some(AuthKind::OAuth),
            headers: Some(spell_all(self.headers)),
            command,
            env: Some(spell_all(self.env)),
        };
        ConnectionFile::of_server(self.description, mcp)
    }
}

/// With `${NAME}`, `${env:NAME}` and `${NAME:-default}` in our own spelling.
fn ours(text: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").ok());
    let spell = |found: &Captures<'_>| match (&found[1], found.get(2)) {
        ("workspaceFolder", _) => ".".to_owned(),
        (name, Some(default)) if env.get(name).is_none() => default.as_str().to_owned(),
        (name, _) => format!("${{env.{name}}}"),
    };
    VARIABLE
        .as_ref()
        .map_or_else(|| text.to_owned(), |variable| variable.replace_all(text, spell).into_owned())
}

/// With spaces in their place. What is left is YAML too, whose reader knows each key's line.
fn without_comments(text: &str) -> String {
    let (mut scanner, mut plain) =
        (Scanner::new(text, &ScannerOptions::default()), text.to_owned());
    // What cannot be scanned is left for that reader to report.
    while let Ok(Some(token)) = scanner.scan() {
        if matches!(token, Token::CommentLine(_) | Token::CommentBlock(_)) {
            let place = scanner.token_start()..scanner.token_end();
            let blank = String::from_iter(
                text[place.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }),
            );
            plain.replace_range(place, &blank);
        }
    }
    plain.replace('\t', " ")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn comments_go_and_text_that_looks_like_one_stays(text in r#"(//|/\*|\*/|"|é|\\| ){0,6}"#, comment in r#"[é" /]{0,6}"#) {
            let file = format!("// {comment}\n{{ /* {comment}\n */ \"a\": {} }}", json!(text));
            let plain = super::without_comments(&file);
            prop_assert_eq!((serde_json::from_str::<Value>(&plain).unwrap(), plain.lines().count()), (json!({ "a": text }), 3));
        }
    }
}
