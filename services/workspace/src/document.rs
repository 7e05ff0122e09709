//! A YAML file as JSON, with the line of every key, so that any later check can name its line.

use std::{collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::{
    FileKind, Severity,
    problem::{Flaw, Problems, flaw},
};

/// Places in a document are JSON Pointers.
pub(crate) fn pointer(parent: &str, key: impl fmt::Display) -> String {
    format!("{parent}/{}", key.to_string().replace('~', "~0").replace('/', "~1"))
}

fn is_within(place: &str, outer: &str) -> bool {
    place.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) struct Document<'a> {
    file: &'a str,
    problems: &'a mut Problems,
    places: HashMap<String, Place>,
    /// Places whose value is missing or was thrown out. What follows from that is not reported again.
    discarded: Vec<String>,
    pub(crate) value: Value,
    pub(crate) has_errors: bool,
}

struct Place {
    line: u64,
    /// A number's spelling, which its value does not keep: `1.10`, `007`.
    typed: Option<String>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(file: &'a str, yaml: &str, problems: &'a mut Problems) -> Option<Self> {
        // Otherwise `no`, `on` and `y` would be booleans, and the postcode 01234 a number.
        let options =
            serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true };
        match serde_saphyr::from_str_with_options::<Node>(yaml, options) {
            Ok(root) => {
                let mut places = HashMap::new();
                let value =
                    Some(root.into_value("", yaml, &mut places)).filter(|value| !value.is_null());
                let value = value.unwrap_or_else(|| Map::new().into());
                Some(Self {
                    file,
                    problems,
                    places,
                    discarded: Vec::new(),
                    value,
                    has_errors: false,
                })
            }
            Err(error) => {
                let line = error.location().map_or(1, |place| place.line().max(1));
                let cause = error
                    .without_snippet()
                    .render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let remedy = "Indent with spaces, give each key once, and put quotes around text that holds `: `, `#` or `{`.";
                problems.add(
                    Severity::Error,
                    file,
                    line,
                    flaw(format!("not valid YAML: {cause}"), remedy),
                );
                None
            }
        }
    }

    /// An empty document, all of whose flaws are reported at the line of one entry of this.
    pub(crate) fn about(&mut self, map: &str, key: &str) -> Document<'_> {
        let place = Place { line: self.line(&pointer(&pointer("", map), key)), typed: None };
        let places = HashMap::from([(String::new(), place)]);
        Document {
            file: self.file,
            problems: self.problems,
            places,
            discarded: Vec::new(),
            value: Map::new().into(),
            has_errors: false,
        }
    }

    /// Turns the numbers below these keys, which are sent as text, into the text that was typed.
    pub(crate) fn keep_spelling(&mut self, keys: &[&str]) {
        for (place, Place { typed, .. }) in
            self.places.iter().filter(|(place, _)| keys.iter().any(|key| is_within(place, key)))
        {
            if let (Some(typed), Some(value)) = (typed, self.value.pointer_mut(place)) {
                *value = typed.as_str().into();
            }
        }
    }

    /// Checks the document against its published schema, and gives all of it that fits.
    pub(crate) fn shaped<T: DeserializeOwned>(&mut self, kind: FileKind) -> Option<T> {
        let mut places = Vec::new();
        for (place, misfit) in kind.misfits(&self.value) {
            self.error(&place, misfit);
            places.push(place);
        }
        places.into_iter().for_each(|place| self.discard(place));
        T::deserialize(&self.value)
            .inspect_err(|error| {
                if !self.has_errors {
                    self.error(
                        "",
                        flaw(error.to_string(), "See the reference for this file's keys."),
                    );
                }
            })
            .ok()
    }

    /// Throws out the key that holds `place`.
    pub(crate) fn discard(&mut self, mut place: String) {
        while let Some((parent, key)) = place.rsplit_once('/') {
            if let Some(Value::Object(fields)) = self.value.pointer_mut(parent) {
                fields.shift_remove(&key.replace("~1", "/").replace("~0", "~"));
                break;
            }
            place.truncate(parent.len());
        }
        self.discarded.push(place);
    }

    pub(crate) fn error(&mut self, place: &str, flaw: Flaw) {
        if !self.discarded.iter().any(|outer| is_within(place, outer)) {
            self.has_errors = true;
            self.problems.add(Severity::Error, self.file, self.line(place), flaw);
        }
    }

    pub(crate) fn warn(&mut self, place: &str, flaw: Flaw) {
        self.problems.add(Severity::Warning, self.file, self.line(place), flaw);
    }

    /// The value, or `None` with its flaw reported at `place`.
    pub(crate) fn check<T>(&mut self, place: &str, result: Result<T, Flaw>) -> Option<T> {
        result.map_err(|flaw| self.error(place, flaw)).ok()
    }

    /// The line of `place`, or of the nearest key above it.
    fn line(&self, place: &str) -> u64 {
        let places = std::iter::successors(Some(place), |place| Some(place.rsplit_once('/')?.0));
        places.filter_map(|place| self.places.get(place)).next().map_or(1, |place| place.line)
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl Node {
    fn into_value(self, place: &str, yaml: &str, places: &mut HashMap<String, Place>) -> Value {
        let mut descend = |key: &dyn fmt::Display, line: u64, node: Spanned<Self>| {
            let (place, span) = (pointer(place, key), node.defined.span());
            let value = node.value.into_value(&place, yaml, places);
            let source = || {
                yaml.get(usize::try_from(span.byte_offset()?).ok()?..)?
                    .get(..usize::try_from(span.byte_len()?).ok()?)
            };
            let typed = value.is_number().then(source).flatten().map(str::to_owned);
            places.insert(place, Place { line, typed });
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(n, item)| descend(&n, item.referenced.line(), item))
                .collect(),
            Self::Map(fields) => fields
                .into_iter()
                .map(|(key, node)| {
                    let value = descend(&key.value, key.referenced.line(), node);
                    (key.value, value)
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
