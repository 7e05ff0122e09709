//! AG-UI's `RunAgentInput`. A client sends the whole thread each time, of which only the end is new to us.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{
    Code, MAX_NESTING, PageCommand, Part, Principal, Request, Result, Source, nests_too_deep,
    plain_media_type,
};
use dispatchd_identity::token_hash;
use dispatchd_workspace::{App, Template};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    messages: Vec<Value>,
    #[serde(default)]
    tools: Value,
    context: Option<Vec<Value>>,
    resume: Option<Vec<Value>>,
}

/// The answer to an interrupt, or the result of one of the front end's tools.
pub(super) struct Settlement<'a> {
    pub(super) id: &'a str,
    /// `None` if it was canceled.
    payload: Option<Value>,
}

impl Input {
    pub(super) fn read(sent: Value) -> Result<Self> {
        if nests_too_deep(&sent) {
            return Err(invalid(format!("it is nested more than {MAX_NESTING} levels deep")));
        }
        serde_path_to_error::deserialize(sent).map_err(invalid)
    }

    pub(super) fn settlements(&self) -> Vec<Settlement<'_>> {
        let resumed = self.resume.iter().flatten().filter_map(|entry| {
            Some(Settlement {
                id: entry["interruptId"].as_str()?,
                payload: (entry["status"] != "cancelled").then(|| entry["payload"].clone()),
            })
        });
        let results = self.messages.iter().rev().skip_while(|message| message["role"] == "user");
        let results =
            results.take_while(|message| message["role"] == "tool").filter_map(|message| {
                let payload = match (&message["error"], &message["content"]) {
                    (Value::Null, content) if content.is_null() || content == "" => "Done.".into(),
                    (Value::Null, content) => content.clone(),
                    (error, _) => {
                        format!("The command failed: {}", Template::text_of(error)).into()
                    }
                };
                Some(Settlement { id: message["toolCallId"].as_str()?, payload: Some(payload) })
            });
        resumed.chain(results).collect()
    }

    pub(super) fn request(&self, app: &App, principal: &Principal) -> Result<Request> {
        let message =
            self.users_message().ok_or_else(|| invalid("it ends with no message from the user"))?;
        let mut parts = match &message["content"] {
            Value::Array(parts) => parts.iter().map(part).collect::<Result<Vec<_>>>()?.concat(),
            Value::String(text) if !text.trim().is_empty() => vec![Part::Text(text.clone())],
            _ => Vec::new(),
        };
        if parts.is_empty() {
            return Err(invalid("its last message is empty"));
        }
        parts.extend(
            self.context
                .as_ref()
                .filter(|context| !context.is_empty())
                .map(|context| Part::Data(json!({ "fromThePage": context }))),
        );

        let id = self.id_of(message).parse()?;
        let request =
            Request::new(app.name.clone(), principal.clone(), id, self.thread_id.parse()?, parts);
        Ok(Request { commands: PageCommand::read_all(&self.tools)?, ..request })
    }

    /// A person may write again in place of answering.
    pub(super) fn says_more_than(&self, request: &Request) -> bool {
        self.users_message().is_some_and(|message| self.id_of(message) != request.message.as_str())
    }

    fn users_message(&self) -> Option<&Value> {
        self.messages.last().filter(|message| message["role"] == "user")
    }

    /// Front ends number each thread's messages anew.
    fn id_of(&self, message: &Value) -> String {
        token_hash(&json!([self.thread_id, message["id"], self.messages.len()]).to_string())
    }
}

/// With no payload, either gives `None`, and leaves the pause to whoever else may settle it.
impl Settlement<'_> {
    pub(super) fn words(&self) -> Option<String> {
        match self.field("answer") {
            None => Some("Decline".to_owned()),
            Some(Value::Null) => None,
            Some(answer) => Some(Template::text_of(answer).into_owned()),
        }
    }

    pub(super) fn verdict(&self) -> Result<Option<bool>> {
        match self.field("approved") {
            None => Ok(Some(false)),
            Some(Value::Null) => Ok(None),
            Some(Value::Bool(is_approved)) => Ok(Some(*is_approved)),
            Some(_) => Err(invalid("an approval's payload is not `approved` with true or false")),
        }
    }

    /// Or the payload itself.
    fn field(&self, name: &str) -> Option<&Value> {
        self.payload.as_ref().map(|payload| payload.get(name).unwrap_or(payload))
    }
}

fn part(sent: &Value) -> Result<Vec<Part>> {
    // Before 1.0, a `binary` part had its source's fields itself.
    let source = sent.get("source").unwrap_or(sent);
    let media_type = plain_media_type(source["mimeType"].as_str().unwrap_or("image/png"));
    let field = |kind: &str| {
        source[kind].as_str().or(source["value"].as_str().filter(|_| source["type"] == kind))
    };
    match (sent["text"].as_str(), field("data"), field("url")) {
        (Some(text), ..) => Ok(vec![Part::Text(text.to_owned())]),
        (_, Some(data), _) => Ok(Part::of_file(
            sent["filename"].as_str(),
            media_type,
            STANDARD.decode(data).map_err(invalid)?,
        )),
        (_, _, Some(url)) if url.starts_with("https://") && media_type.starts_with("image/") => {
            Ok(vec![Part::Image { media_type, source: Source::Url(url.to_owned()) }])
        }
        _ => Err(Code::UnsupportedMedia.because(
            "A part of a message must be text, data in base64, or the https address of an image.",
        )),
    }
}

fn invalid(cause: impl std::fmt::Display) -> dispatchd_domain::Error {
    Code::InvalidInput.because(format!("The run's input is not valid: {cause}."))
}
