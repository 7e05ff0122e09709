//! Our results and errors as MCP's.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_agents::read_artifact;
use dispatchd_domain::{Code, Error, File, Result, percent_encoded};
use dispatchd_workspace::{Action, Template};
use rmcp::{
    ErrorData,
    model::{CallToolResult, ContentBlock, ResourceContents},
};
use serde_json::{Value, json};

pub(super) fn of_action(action: &Action, output: Value) -> Result<CallToolResult> {
    match action.artifact {
        true => Ok(CallToolResult::success(vec![of_file(&read_artifact(&output)?)?])),
        false => Ok(structured(Template::text_of(&output).into_owned(), output)),
    }
}

/// Older clients take only an object as a structure.
pub(super) fn structured(text: String, structure: Value) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content =
        Some(if structure.is_object() { structure } else { json!({ "result": structure }) });
    result
}

pub(super) fn of_file(file: &File) -> Result<ContentBlock> {
    let (kind, uri) = (
        mime_guess::from_path(&file.name).first_or_octet_stream(),
        format!("file:///{}", percent_encoded(&file.name)),
    );
    let bytes = file.bytes()?;
    Ok(match (kind.type_().as_str(), str::from_utf8(&bytes)) {
        (_, Ok(text)) if file.widget.is_some() => ContentBlock::text(text),
        (_, Ok(text)) if !text.contains('\0') => {
            ContentBlock::resource(ResourceContents::text(text, uri).with_mime_type(kind.as_ref()))
        }
        ("image", _) => ContentBlock::image(STANDARD.encode(&bytes), kind.as_ref()),
        ("audio", _) => ContentBlock::audio(STANDARD.encode(&bytes), kind.as_ref()),
        _ => ContentBlock::resource(
            ResourceContents::blob(STANDARD.encode(&bytes), uri).with_mime_type(kind.as_ref()),
        ),
    })
}

/// For the model to read and act on.
pub(super) fn failure(text: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// For the client itself.
pub(super) fn protocol_error(error: Error) -> ErrorData {
    let data = Some(json!({ "code": error.code }));
    match error.code {
        Code::InvalidInput
        | Code::NotFound
        | Code::TaskNotFound
        | Code::NotPending
        | Code::UnsupportedMedia => ErrorData::invalid_params(error.message, data),
        Code::Forbidden | Code::Unauthenticated => ErrorData::invalid_request(error.message, data),
        _ => ErrorData::internal_error(error.message, data),
    }
}
