//! A server's forms as questions for a person, one field at a time. It is stored with the pause, so any node can go on.

use std::collections::VecDeque;

use dispatchd_domain::{MAX_NESTING, Question, abridge, nests_too_deep};
use dispatchd_workspace::{Kind, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const DECLINE: &str = "Decline";
const SKIP: &str = "Skip";
const MAX_ROUNDS: u32 = 10;
const MAX_BYTES: usize = 256 << 10;
const MAX_TEXT_BYTES: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Interview {
    /// The server's own, to be sent back.
    state: Option<String>,
    /// Each form's key, with its request.
    open: VecDeque<(String, Value)>,
    /// The fields of the first of those that have been asked for. A skipped one is null.
    filled: Map<String, Value>,
    responses: Map<String, Value>,
    /// Each request with its response, from all rounds.
    given: Vec<(Value, Value)>,
    /// Those of them that are to be given again, once each, after starting over.
    ready: Vec<(Value, Value)>,
    rounds: u32,
    /// Whether the last answer did not fit its field.
    was_misfit: bool,
}

impl Interview {
    /// Takes an `input_required` result.
    pub(super) fn begin_round(&mut self, result: &Value) -> Result<(), String> {
        self.count_round(result)?;
        self.responses.clear();
        self.state = result["requestState"].as_str().map(str::to_owned);
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(format!(
                    "it asked for {}, which this client does not offer",
                    request["method"]
                ));
            }
            match self.ready.iter().position(|(asked, _)| *asked == request["params"]) {
                Some(place) => {
                    let (asked, response) = self.ready.remove(place);
                    self.give(key.clone(), asked, response);
                }
                None => self.open.push_back((key.clone(), request["params"].clone())),
            }
        }
        Ok(())
    }

    /// For a server that no longer takes its own state: a person may need longer to answer than that lasts. Gives whether it had one.
    pub(super) fn start_over(&mut self) -> bool {
        self.responses.clear();
        self.ready = std::mem::take(&mut self.given);
        self.state.take().is_some()
    }

    pub(super) fn add_to(&self, params: &mut Value) {
        self.state.iter().for_each(|state| params["requestState"] = state.as_str().into());
        if !self.responses.is_empty() {
            params["inputResponses"] = self.responses.clone().into();
        }
    }

    /// For a server with a handshake, which asks during a call. With no response yet, the question is now open.
    pub(super) fn respond(
        &mut self,
        number: usize,
        request: &Value,
    ) -> Result<Option<Value>, String> {
        let key = format!("{number} {}", request["message"]);
        if !self.responses.contains_key(&key) {
            // Or it would be run, and ask, again and again.
            if self.responses.keys().any(|earlier| earlier.starts_with(&format!("{number} "))) {
                return Err("when it was called again with the answer, it asked another question"
                    .to_owned());
            }
            self.count_round(request)?;
            self.open.push_back((key.clone(), request.clone()));
        }
        Ok(self.responses.get(&key).cloned())
    }

    pub(super) fn question(&self, server: &str) -> Option<Question> {
        let (_, request) = self.open.front()?;
        let words = |value: &Value| abridge(value.as_str().unwrap_or_default(), MAX_TEXT_BYTES);
        let again = if self.was_misfit { "That answer does not fit. " } else { "" };
        let (detail, mut options) = match self.field() {
            Some((name, field, is_required)) => {
                let label = abridge(field["title"].as_str().unwrap_or(name), MAX_TEXT_BYTES);
                let options = choices(field)
                    .into_iter()
                    .map(|(title, _)| title)
                    .take(Question::MAX_OPTIONS - 2);
                (
                    format!("{label}? {}", words(&field["description"])),
                    Vec::from_iter(options.chain((!is_required).then(|| SKIP.to_owned()))),
                )
            }
            None if request["url"].is_string() => {
                (format!("Open {} first.", words(&request["url"])), vec!["Done".to_owned()])
            }
            None => (String::new(), vec!["Yes".to_owned()]),
        };
        options.push(DECLINE.to_owned());
        Some(Question {
            command: None,
            text: format!("{again}{server} asks: {}\n\n{detail}", words(&request["message"]))
                .trim_end()
                .to_owned(),
            options,
        })
    }

    pub(super) fn has_link(&self) -> bool {
        self.open.front().is_some_and(|(_, request)| request["url"].is_string())
    }

    pub(crate) fn answer(&mut self, text: &str) {
        let text = text.trim();
        let is = |word: &str| text.trim_end_matches(['.', '!']).eq_ignore_ascii_case(word);
        let value = match self.field() {
            _ if is(DECLINE) => return self.close("decline"),
            None if is("yes") || is("done") => return self.close("accept"),
            None if is("no") => return self.close("decline"),
            None => None,
            Some((name, field, false)) if is(SKIP) => {
                Some((name.clone(), field["default"].clone()))
            }
            Some((name, field, _)) => value_of(field, text).map(|value| (name.clone(), value)),
        };
        self.was_misfit = value.is_none();
        self.filled.extend(value);
        if !self.was_misfit && self.field().is_none() {
            self.close("accept");
        }
    }

    fn close(&mut self, action: &str) {
        let Some((key, request)) = self.open.pop_front() else { return };
        let (mut response, mut content) =
            (json!({ "action": action }), std::mem::take(&mut self.filled));
        content.retain(|_, value| !value.is_null());
        if action == "accept" && request["url"].is_null() {
            response["content"] = content.into();
        }
        self.was_misfit = false;
        self.give(key, request, response);
    }

    fn give(&mut self, key: String, request: Value, response: Value) {
        self.given.push((request, response.clone()));
        self.responses.insert(key, response);
    }

    /// The next to ask for, and whether it is required.
    fn field(&self) -> Option<(&String, &Value, bool)> {
        let form = &self.open.front()?.1["requestedSchema"];
        let (name, field) = form["properties"]
            .as_object()?
            .iter()
            .find(|(name, _)| !self.filled.contains_key(*name))?;
        Some((name, field, dispatchd_net::lists(&form["required"], name)))
    }

    fn count_round(&mut self, asked: &Value) -> Result<(), String> {
        self.rounds += 1;
        match self.rounds > MAX_ROUNDS
            || asked.to_string().len() > MAX_BYTES
            || nests_too_deep(asked)
        {
            true => Err(format!(
                "it asked more than {MAX_ROUNDS} times, or with more than {MAX_BYTES} bytes or {MAX_NESTING} levels"
            )),
            false => Ok(()),
        }
    }
}

/// Each with its title.
fn choices(field: &Value) -> Vec<(String, Value)> {
    if field["type"] == "boolean" {
        return vec![("Yes".to_owned(), true.into()), ("No".to_owned(), false.into())];
    }
    let list =
        |key: &str| field.get("items").unwrap_or(field)[key].as_array().into_iter().flatten();
    let titled = list("oneOf").chain(list("anyOf")).filter_map(|choice| {
        Some((choice.get("title").or(choice.get("const"))?, choice.get("const")?))
    });
    let all = list("enum").map(|value| (value, value)).chain(titled);
    all.map(|(title, value)| (abridge(&Template::text_of(title), 200), value.clone())).collect()
}

/// Several choices have commas between them.
fn value_of(field: &Value, text: &str) -> Option<Value> {
    let choices = choices(field);
    let chosen = |text: &str| {
        let is_it = |(title, value): &&(String, Value)| {
            [title.as_str(), &Template::text_of(value)]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(text.trim()))
        };
        choices.iter().find(is_it).map(|(_, value)| value.clone())
    };
    match field["type"].as_str() {
        Some("array") => text.split(',').map(chosen).collect(),
        _ if !choices.is_empty() => chosen(text),
        Some("integer") => Some(Kind::Integer.read(text)).filter(Value::is_number),
        Some("number") => Some(Kind::Number.read(text)).filter(Value::is_number),
        _ => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_typed_the_response_fits_its_form(answers in prop::collection::vec("7|seven|YES|skip|Large|l, s|", 0..40)) {
            let sizes = json!([{ "const": "l", "title": "Large" }, { "const": "s", "title": "Small" }]);
            let properties = json!({ "count": { "type": "integer" }, "gift": { "type": "boolean", "default": false }, "sizes": { "type": "array", "items": { "anyOf": sizes } } });
            let request = json!({ "message": "?", "requestedSchema": { "properties": properties, "required": ["count"] } });
            let mut interview = Interview::default();
            prop_assert_eq!(interview.respond(1, &request), Ok(None));
            for answer in answers.iter().map(String::as_str).chain(["7", "skip", "skip"]) {
                interview = serde_json::from_value(json!(interview)).unwrap();
                interview.answer(answer);
            }
            let content = &interview.respond(1, &request).unwrap().unwrap()["content"];
            prop_assert!(content["count"] == 7 && content["gift"].is_boolean());
            prop_assert!([Value::Null, json!(["l"]), json!(["l", "s"])].contains(&content["sizes"]));
        }
    }
}
