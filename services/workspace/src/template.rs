//! Text with `${a.b}` in it. Values are put in by type, never pasted.

use std::borrow::Cow;

use dispatchd_domain::SecretName;
use serde_json::Value;

use crate::{
    Env,
    env::unset,
    problem::{Flaw, flaw},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Variable(Vec<String>),
}

impl Template {
    /// `$${` is a literal `${`.
    pub(crate) fn parse(mut text: &str) -> Result<Self, Flaw> {
        let mut template = Self::default();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                template.push_text(before);
                template.push_text("${");
                text = after;
                continue;
            }
            let (name, rest) = after.split_once('}').ok_or_else(|| {
                flaw("`${` has no closing `}`", "Close it, or write `$${` for the text itself.")
            })?;
            let path: Vec<_> = name.trim().split('.').map(str::to_owned).collect();
            if path.iter().any(|part| {
                part.is_empty() || !part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
            }) {
                return Err(flaw(
                    format!("`${{{name}}}` is not a name"),
                    "Write names with dots between them, such as ${input.order}.",
                ));
            }
            template.push_text(before);
            template.0.push(Piece::Variable(path));
            text = rest;
        }
        template.push_text(text);
        Ok(template)
    }

    /// Parses, and puts in the environment's values. `used` sees each variable's name and value.
    pub(crate) fn parse_with_env(
        text: &str,
        env: &Env,
        mut used: impl FnMut(&str, &str),
    ) -> Result<Self, Flaw> {
        let mut template = Self::default();
        for piece in Self::parse(text)?.0 {
            match piece {
                Piece::Text(text) => template.push_text(&text),
                Piece::Variable(path) => match path.as_slice() {
                    [scope, name] if scope == "env" => {
                        let value = env.get(name).ok_or_else(|| unset(name))?;
                        let value = value.trim_end_matches(['\r', '\n']);
                        used(name, value);
                        template.push_text(value);
                    }
                    _ => template.0.push(Piece::Variable(path)),
                },
            }
        }
        Ok(template)
    }

    pub(crate) fn text(text: &str) -> Self {
        Self(vec![Piece::Text(text.to_owned())])
    }

    fn push_text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Piece::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Piece::Text(text.to_owned())),
        }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &[String]> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Variable(path) => Some(path.as_slice()),
        })
    }

    /// The secret's name, if the whole template is `${keys.NAME}`.
    pub(crate) fn lone_secret(&self) -> Option<SecretName> {
        match self.0.as_slice() {
            [Piece::Variable(path)] => secret_in(path),
            _ => None,
        }
    }

    /// The text before the first variable.
    pub fn prefix(&self) -> &str {
        match self.0.first() {
            Some(Piece::Text(text)) => text,
            Some(Piece::Variable(_)) | None => "",
        }
    }

    /// Splits at the first `limit - 1` separators of the template's own text.
    pub(crate) fn split(&self, separator: char, limit: usize) -> Vec<Self> {
        let (mut parts, mut part) = (Vec::new(), Self::default());
        for piece in &self.0 {
            let Piece::Text(text) = piece else {
                part.0.push(piece.clone());
                continue;
            };
            for (n, text) in text.splitn(limit - parts.len(), separator).enumerate() {
                if n > 0 {
                    parts.push(std::mem::take(&mut part));
                }
                part.push_text(text);
            }
        }
        parts.push(part);
        parts
    }

    /// The text, with each value passed through `escape`. `None` if a value is absent.
    pub fn render_with(
        &self,
        scope: &Value,
        mut escape: impl FnMut(&str) -> String,
    ) -> Option<String> {
        self.0
            .iter()
            .map(|piece| match piece {
                Piece::Text(text) => Some(Cow::Borrowed(text.as_str())),
                Piece::Variable(path) => {
                    lookup(scope, path).map(|value| escape(&Self::text_of(value)).into())
                }
            })
            .collect()
    }

    pub fn render(&self, scope: &Value) -> Option<String> {
        self.render_with(scope, str::to_owned)
    }

    /// A string as it is, and anything else as JSON.
    pub fn text_of(value: &Value) -> Cow<'_, str> {
        value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
    }
}

/// The secret that a variable stands for, if it stands for one.
pub(crate) fn secret_in(path: &[String]) -> Option<SecretName> {
    match path {
        [scope, name] if scope == "keys" => name.parse().ok(),
        _ => None,
    }
}

fn lookup<'a>(scope: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(scope, |value, key| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    })
}

/// A JSON value whose strings are templates.
#[derive(Clone, Debug)]
pub enum JsonTemplate {
    Fixed(Value),
    Text(Template),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

impl JsonTemplate {
    /// `parse` gets each string's place and text.
    pub(crate) fn build(
        value: &Value,
        place: &str,
        parse: &mut impl FnMut(&str, &str) -> Template,
    ) -> Self {
        use crate::document::pointer;
        match value {
            Value::String(text) => Self::Text(parse(place, text)),
            Value::Array(items) => Self::List(
                items
                    .iter()
                    .enumerate()
                    .map(|(n, item)| Self::build(item, &pointer(place, n), parse))
                    .collect(),
            ),
            Value::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, field)| {
                        (key.clone(), Self::build(field, &pointer(place, key), parse))
                    })
                    .collect(),
            ),
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::Fixed(value.clone()),
        }
    }

    /// A variable that stands alone keeps its type. A field or item with an absent value is left out.
    pub fn render(&self, scope: &Value) -> Option<Value> {
        match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Text(template) => match template.0.as_slice() {
                [Piece::Variable(path)] => lookup(scope, path).cloned(),
                _ => template.render(scope).map(Value::String),
            },
            Self::List(items) => Some(items.iter().filter_map(|item| item.render(scope)).collect()),
            Self::Map(fields) => Some(
                fields
                    .iter()
                    .filter_map(|(key, field)| Some((key.clone(), field.render(scope)?)))
                    .collect(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn escaped_text_renders_as_itself(text in "[$a{}é. ]{0,16}") {
            prop_assert_eq!(Template::parse(&text.replace("${", "$${")).unwrap().render(&Value::Null), Some(text));
        }

        #[test]
        fn a_value_is_never_read_as_a_template(value in "[$a{}.&]{0,12}", before in "[a&é{}]{0,6}", after in "[a&é{}]{0,6}") {
            let template = Template::parse(&format!("{before}${{a}}{after}")).unwrap();
            prop_assert_eq!(template.render(&json!({ "a": value })), Some(format!("{before}{value}{after}")));
        }

        #[test]
        fn parts_join_back_into_the_whole(text in r"(\$\{a\}|[&xé]){0,12}", limit in 1_usize..5) {
            let (template, scope) = (Template::parse(&text).unwrap(), json!({ "a": "1&2" }));
            let parts: Vec<_> = template.split('&', limit).iter().map(|part| part.render(&scope).unwrap()).collect();
            prop_assert_eq!(parts.len(), limit.min(text.matches('&').count() + 1));
            prop_assert_eq!(Some(parts.join("&")), template.render(&scope));
        }
    }
}
