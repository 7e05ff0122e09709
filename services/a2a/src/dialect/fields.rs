//! Reshaping a JSON object that may be anything.

use serde_json::{Map, Value};

/// What is not an object has no fields, and `null` counts as absent.
#[derive(Default)]
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    pub(crate) fn of(value: Value) -> Self {
        if let Value::Object(fields) = value { Self(fields) } else { Self::default() }
    }

    pub(crate) fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    pub(crate) fn take(&mut self, key: &str) -> Value {
        self.0.shift_remove(key).unwrap_or_default()
    }

    pub(crate) fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(key.to_owned(), value);
        }
        self
    }

    /// Sets it only if it is absent.
    pub(crate) fn or(self, key: &str, value: impl Into<Value>) -> Self {
        if self.has(key) { self } else { self.set(key, value) }
    }

    pub(crate) fn rename(mut self, old: &str, new: &str) -> Self {
        let value = self.take(old);
        self.or(new, value)
    }

    pub(crate) fn map<T: Into<Value>>(
        mut self,
        key: &str,
        change: impl FnOnce(Value) -> T,
    ) -> Self {
        if let Some(value) = self.0.get_mut(key).filter(|value| !value.is_null()) {
            *value = change(value.take()).into();
        }
        self
    }

    pub(crate) fn each<T: Into<Value>>(self, key: &str, change: impl Fn(Value) -> T) -> Self {
        self.map(key, |list| match list {
            Value::Array(items) => items.into_iter().map(change).collect(),
            other => other,
        })
    }
}

impl From<Fields> for Value {
    fn from(Fields(fields): Fields) -> Self {
        Self::Object(fields)
    }
}
