use std::fmt;

use serde_json::Value;

const MARK: &str = "[redacted]";

/// A shorter value would match ordinary text, and is no secret worth the name.
const MIN_SECRET_BYTES: usize = 6;

/// Removes known credentials from what a service sends back.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that a secret which holds another goes whole.
    secrets: Vec<String>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES && !self.secrets.iter().any(|known| known == secret) {
            let place = self.secrets.partition_point(|known| known.len() > secret.len());
            self.secrets.insert(place, secret.into());
        }
    }

    pub fn text(&self, text: &mut String) {
        for secret in &self.secrets {
            if text.contains(secret) {
                *text = text.replace(secret, MARK);
            }
        }
    }

    pub fn json(&self, value: &mut Value) {
        if self.secrets.is_empty() {
            return;
        }
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    self.text(&mut key);
                    self.json(&mut field);
                    fields.insert(key, field);
                }
            }
            Value::Number(number) if self.secrets.contains(&number.to_string()) => {
                *value = MARK.into()
            }
            Value::Number(_) | Value::Null | Value::Bool(_) => {}
        }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}
