use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One piece of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Data(Value),
    Image { media_type: String, source: Source },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Base64(String),
    /// Handed to the model's provider. We never fetch it.
    Url(String),
}

/// The parts as plain text, in which an image is only named.
pub fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().map(|part| match part {
        Part::Text(text) => text.clone(),
        Part::Data(data) => data.to_string(),
        Part::Image { media_type, .. } => format!("[{media_type}]"),
    });
    Vec::from_iter(texts).join("\n")
}
