//! JSON that borrows what it holds, so that a long history is written out without being copied.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::Value;

pub(crate) enum Json<'a> {
    Text(Cow<'a, str>),
    Value(&'a Value),
    Flag(bool),
    List(Vec<Json<'a>>),
    Object(Vec<(&'a str, Json<'a>)>),
}

/// `object!("role": "user", "content": text)`
macro_rules! object {
    ($($key:tt: $value:expr),* $(,)?) => {
        $crate::formats::json::Json::Object(vec![$(($key, $value.into())),*])
    };
}
pub(super) use object;

impl<'a> Json<'a> {
    /// An object, with more fields.
    pub(super) fn and(mut self, more: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        if let Self::Object(fields) = &mut self {
            fields.extend(more);
        }
        self
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => text.serialize(serializer),
            Self::Value(value) => value.serialize(serializer),
            Self::Flag(flag) => flag.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, value)| (key, value)))
            }
        }
    }
}

impl<'a> From<Cow<'a, str>> for Json<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Value> for Json<'a> {
    fn from(value: &'a Value) -> Self {
        Self::Value(value)
    }
}

impl From<bool> for Json<'_> {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl<'a, T: Into<Json<'a>>> FromIterator<T> for Json<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
