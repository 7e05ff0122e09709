//! Messages and their parts.

use a2a::{Message, PartContent, Role};
use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{
    Code, IMAGE_TYPES, MAX_NESTING, Part, Request, Result, Source, abridge, nests_too_deep,
    plain_media_type,
};
use serde_json::{Value, json};

/// The key in a request's metadata for how often it has been passed on. The name is agent-native's.
pub(crate) const HOPS: &str = "delegationDepth";

/// A message for another server's agent.
pub struct Outgoing<'a> {
    pub id: &'a str,
    pub context: Option<&'a str>,
    pub task: Option<&'a str>,
    pub parts: &'a [Part],
    pub hops: u32,
}

impl Outgoing<'_> {
    /// The response comes at once, so that the task's id is known before any wait.
    pub fn to_params(&self) -> Value {
        // Those are for our own sandboxes.
        let parts = self.parts.iter().filter(|part| !matches!(part, Part::File { .. }));
        let message = Message {
            message_id: self.id.to_owned(),
            context_id: self.context.map(str::to_owned),
            task_id: self.task.map(str::to_owned),
            ..Message::new(Role::User, parts.filter_map(part_to_wire).collect())
        };
        json!({ "message": message, "configuration": { "returnImmediately": true }, "metadata": { HOPS: self.hops } })
    }
}

pub(crate) fn parts_from_wire(parts: Vec<a2a::Part>) -> Result<Vec<Part>> {
    let parts = parts.into_iter().map(part_from_wire).collect::<Result<Vec<_>>>()?;
    let mut parts = Vec::from_iter(parts.into_iter().flatten());
    // Providers refuse blank text.
    parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
    if parts.is_empty() {
        return Err(Code::InvalidInput.because("`message.parts` holds no text, data or image."));
    }
    Ok(parts)
}

fn part_from_wire(part: a2a::Part) -> Result<Vec<Part>> {
    let declared = part.media_type.unwrap_or_default();
    let media_type = plain_media_type(&declared);
    let is_image = IMAGE_TYPES.contains(&media_type.as_str());
    match part.content {
        PartContent::Text(text) => Ok(vec![Part::Text(text)]),
        PartContent::Data(data) if nests_too_deep(&data) => {
            Err(Code::InvalidInput.because(format!("A data part is nested more than {MAX_NESTING} levels deep.")))
        }
        PartContent::Data(data) => Ok(vec![Part::Data(data)]),
        PartContent::Raw(bytes) => Ok(Part::of_file(part.filename.as_deref(), media_type, bytes)),
        PartContent::Url(url) if is_image && (url.starts_with("https://") || url.starts_with("http://")) => {
            Ok(vec![Part::Image { media_type, source: Source::Url(url) }])
        }
        PartContent::Url(_) => Err(Code::UnsupportedMedia.because(format!(
            "A file with the mediaType {:?} cannot be read. Send it as `raw`. Only {} can be an HTTP `url`.",
            abridge(&declared, 80),
            IMAGE_TYPES.join(", ")
        ))),
    }
}

fn part_to_wire(part: &Part) -> Option<a2a::Part> {
    Some(match part {
        Part::Text(text) => a2a::Part::text(text),
        Part::Data(data) => a2a::Part::data(data.clone()),
        Part::File { is_read: true, .. } => return None,
        Part::File { file, media_type, .. } => {
            a2a::Part::raw(file.bytes().ok()?).with_media_type(media_type).with_filename(&file.name)
        }
        Part::Image { media_type, source: Source::Url(url) } => {
            a2a::Part::url(url).with_media_type(media_type)
        }
        Part::Image { media_type, source: Source::Base64(data) } => {
            a2a::Part::raw(STANDARD.decode(data).ok()?).with_media_type(media_type)
        }
    })
}

/// The message that made the request.
pub(crate) fn asked(request: &Request) -> Message {
    message(
        request,
        request.message.to_string(),
        Role::User,
        request.parts.iter().filter_map(part_to_wire).collect(),
    )
}

/// Something that the agent says about the request's task.
pub(crate) fn said(request: &Request, id: String, text: &str) -> Message {
    message(request, id, Role::Agent, vec![a2a::Part::text(text)])
}

fn message(request: &Request, message_id: String, role: Role, parts: Vec<a2a::Part>) -> Message {
    Message {
        message_id,
        context_id: Some(request.context.to_string()),
        task_id: Some(request.task.to_string()),
        role,
        parts,
        metadata: None,
        extensions: None,
        reference_task_ids: None,
    }
}

pub fn text_of(message: &Message) -> String {
    message.parts.iter().filter_map(a2a::Part::as_text).collect()
}
