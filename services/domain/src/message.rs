use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Error, Result, Widget, abridge};

const MAX_NAME_BYTES: usize = 200;

/// The image types that every provider takes.
pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/webp", "image/gif"];

/// Where the files of a message arrive in a sandbox.
pub const ATTACHMENTS: &str = "/workspace/attachments";

/// One piece of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Data(Value),
    Image {
        media_type: String,
        source: Source,
    },
    /// A file for a sandbox.
    File {
        file: File,
        media_type: String,
        /// Whether the part before this one is the same file, for a model.
        is_read: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Base64(String),
    /// Handed to the model's provider. We never fetch it.
    Url(String),
}

/// A file on its way to or from a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    base64: String,
    /// What it is the text of. Where that can be shown, the file is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widget: Option<Box<Widget>>,
}

impl File {
    /// The name is made one that is safe to save a file under.
    pub fn new(name: &str, bytes: &[u8]) -> Self {
        let name = abridge(name, MAX_NAME_BYTES)
            .replace(|c: char| "/\\".contains(c) || c.is_control(), "_");
        let name = if name.trim_matches(['.', ' ']).is_empty() { "file".to_owned() } else { name };
        Self { name, base64: STANDARD.encode(bytes), widget: None }
    }

    pub fn of_widget(name: &str, widget: Widget) -> Result<Self> {
        let file = Self::new(&format!("{name}.txt"), widget.text()?.as_bytes());
        Ok(Self { widget: Some(Box::new(widget)), ..file })
    }

    /// Its length, to within two bytes.
    pub fn size(&self) -> usize {
        base64::decoded_len_estimate(self.base64.len())
    }

    /// What a model is told of one that came with a message.
    pub fn note(&self) -> String {
        let path = format!("{ATTACHMENTS}/{}", self.name);
        format!("[A file is attached. An agent with a sandbox has it at {path:?}.]")
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        STANDARD.decode(&self.base64).map_err(|error| {
            Code::Internal.because(format!("The stored file {} is damaged: {error}", self.name))
        })
    }
}

impl Part {
    /// Whether a model could not pass it on in words of its own.
    pub fn is_attachment(&self) -> bool {
        matches!(self, Self::Image { .. } | Self::File { .. })
    }

    /// Whether a model can be given a file of this [plain type](plain_media_type).
    pub fn can_hold(media_type: &str) -> bool {
        IMAGE_TYPES.contains(&media_type)
            || media_type.starts_with("text/")
            || media_type == "application/json"
    }

    /// A file as a model reads it, if one can, and as a sandbox gets it.
    pub fn of_file(name: Option<&str>, media_type: String, bytes: Vec<u8>) -> Vec<Self> {
        let file = File::new(name.unwrap_or_default(), &bytes);
        let read = Self::can_hold(&media_type)
            .then(|| Self::read(name, media_type.clone(), bytes))
            .flatten();
        let is_read = read.is_some();
        read.into_iter().chain([Self::File { file, media_type, is_read }]).collect()
    }

    /// Its text, if a person has typed it.
    pub fn words(&self) -> Option<&str> {
        let Self::Text(text) = self else { return None };
        self.text_file().is_none().then_some(text)
    }

    /// The quoted name and the text of a file that a model reads.
    pub fn text_file(&self) -> Option<(&str, &str)> {
        let Self::Text(text) = self else { return None };
        let (heading, text) = text.split_once('\n')?;
        Some((heading.strip_prefix("File \"")?.strip_suffix("\":")?, text))
    }

    /// Why a model cannot read it, if it is such a file.
    pub fn unreadable(&self) -> Option<Error> {
        let Self::File { file, media_type, is_read: false } = self else { return None };
        Some(Code::UnsupportedMedia.because(match Self::can_hold(media_type) {
            true => format!("A text file must be UTF-8, and {:?} is not.", file.name),
            false => format!(
                "A file with the mediaType {:?} cannot be read. An app with no sandbox takes text, and one of {}.",
                abridge(media_type, 80),
                IMAGE_TYPES.join(", ")
            ),
        }))
    }

    fn read(name: Option<&str>, media_type: String, bytes: Vec<u8>) -> Option<Self> {
        if IMAGE_TYPES.contains(&media_type.as_str()) {
            return Some(Self::Image {
                media_type,
                source: Source::Base64(STANDARD.encode(bytes)),
            });
        }
        let heading = name.map(|name| format!("File {name:?}:\n")).unwrap_or_default();
        Some(Self::Text(heading + str::from_utf8(&bytes).ok()?.trim_start_matches('\u{feff}')))
    }
}

/// A media type in lower case, and with no parameters.
pub fn plain_media_type(declared: &str) -> String {
    declared.split(';').next().unwrap_or_default().trim().to_lowercase().replace("/jpg", "/jpeg")
}

/// The parts as plain text, in which an image or a file is only named.
pub fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().map(|part| match part {
        Part::Text(text) => text.clone(),
        Part::Data(data) => data.to_string(),
        Part::Image { media_type, .. } => format!("[{media_type}]"),
        Part::File { file, .. } => format!("[{}]", file.name),
    });
    Vec::from_iter(texts).join("\n")
}
