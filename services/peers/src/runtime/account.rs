//! What an agent has said and done in one exchange, whatever its format.

use std::collections::BTreeSet;

use dispatchd_domain::{Redactor, abridge, nests_too_deep};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MOST_DEEDS: usize = 500;
const MOST_UNKNOWN: usize = 5;
const MAX_NAME_BYTES: usize = 128;
const MAX_RESULT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Account {
    /// What it said before its last call.
    pub aside: String,
    pub deeds: Vec<Deed>,
    /// What it said after that.
    pub answer: String,
    pub failure: Option<String>,
    /// Those of the exchanges before, which it may now go on with.
    earlier: Vec<Deed>,
    /// All that it has said, of which `answer` is the part from `answer_from`.
    text: String,
    answer_from: usize,
    /// The ids of the messages that it has streamed. An empty one stands for one that had none.
    streamed: BTreeSet<String>,
    /// What `text`, `answer_from` and `deeds` measured when its step began.
    step: (usize, usize, usize),
    unknown: BTreeSet<String>,
    has_ended: bool,
    /// Whether it has said all that it must, so that its stream need not mark its end.
    may_end: bool,
    /// How much of the text and how many deeds have been told.
    told: (Option<usize>, usize),
}

/// A call of one of its own tools.
#[derive(Clone, Debug, Default)]
pub struct Deed {
    pub id: String,
    pub name: String,
    pub input: Value,
    pub result: Option<Result<String, String>>,
    pub wait: Option<Wait>,
}

/// What it needs of a person, with what it wants back beside their word. This shape is a file format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Approval(Value),
    Answer(Value),
}

pub enum News<'a> {
    /// What follows replaces the text so far.
    Restart,
    Text(&'a str),
    Call(&'a Deed),
}

impl Account {
    pub(super) fn after(earlier: &[Deed]) -> Self {
        Self { earlier: earlier.to_vec(), ..Self::default() }
    }

    /// With no `message`, it belongs to the current one.
    pub(super) fn say(&mut self, message: &str, text: &str) {
        if self.streamed.insert(message.to_owned()) && !message.is_empty() {
            self.begin_paragraph();
        }
        self.text += text;
    }

    /// For a format that sends a message again once it is complete.
    pub(super) fn say_unless_streamed(&mut self, message: &str, text: &str) {
        if !self.streamed.remove("") && !self.streamed.contains(message) && !text.is_empty() {
            self.begin_paragraph();
            self.text += text;
        }
    }

    /// For a format that ends with its last message, once more and under a new id.
    pub(super) fn say_unless_answered(&mut self, text: &str) {
        if self.text[self.answer_from..].trim().is_empty() && self.text.trim() != text.trim() {
            self.begin_paragraph();
            self.text += text;
        }
    }

    pub(super) fn begin_paragraph(&mut self) {
        if self.text.len() > self.answer_from {
            self.text += "\n\n";
        }
    }

    pub(super) fn begin_step(&mut self) {
        self.step = (self.text.len(), self.answer_from, self.deeds.len());
    }

    pub(super) fn take_back_step(&mut self) {
        let (text, answer_from, deeds) = self.step;
        self.text.truncate(text);
        self.deeds.truncate(deeds);
        (self.answer_from, self.told) = (answer_from, (None, self.told.1.min(deeds)));
    }

    /// The one with this id, which begins now if it is new. With no id, the last.
    pub(super) fn deed(&mut self, id: &str) -> &mut Deed {
        let known = self.deeds.iter().rposition(|deed| id.is_empty() || deed.id == id);
        if known.is_none() && self.deeds.len() == MOST_DEEDS {
            self.fail(&format!("it made more than {MOST_DEEDS} calls"));
        }
        let place = known.unwrap_or_else(|| {
            self.begin_paragraph();
            (self.answer_from, self.told.0) = (self.text.len(), None);
            let begun = self
                .earlier
                .iter()
                .rfind(|deed| deed.id == id)
                .map(|deed| (deed.name.clone(), deed.input.clone()));
            let (name, input) = begun.unwrap_or_default();
            self.deeds.push(Deed { id: id.to_owned(), name, input, ..Deed::default() });
            self.deeds.len() - 1
        });
        &mut self.deeds[place]
    }

    /// Takes whichever of the two is given.
    pub(super) fn call(&mut self, id: &str, name: &Value, input: &Value) -> &mut Deed {
        let deed = self.deed(id);
        name.as_str().into_iter().for_each(|name| deed.name = abridge(name, MAX_NAME_BYTES));
        if !input.is_null() {
            deed.input = input.clone();
        }
        deed
    }

    pub(super) fn add_to_input(&mut self, id: &str, more: &str) {
        match &mut self.deed(id).input {
            Value::String(so_far) => so_far.push_str(more),
            input => *input = more.into(),
        }
    }

    pub(super) fn end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn let_end(&mut self) {
        self.may_end = true;
    }

    /// Its stream is over, and was not cut.
    pub(super) fn run_out(&mut self) {
        self.has_ended |= self.may_end || self.waits();
    }

    pub(super) fn waits(&self) -> bool {
        self.deeds.iter().any(|deed| deed.wait.is_some())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn fail(&mut self, cause: &str) {
        let cause = if cause.trim().is_empty() { "it gave no cause" } else { cause };
        self.failure.get_or_insert_with(|| abridge(cause, 2000));
        self.end();
    }

    pub(super) fn unknown(&mut self, kind: &str) {
        if self.unknown.len() < MOST_UNKNOWN {
            self.unknown.insert(abridge(kind, 60));
        }
    }

    pub(super) fn tell(&mut self, hear: &mut dyn FnMut(News<'_>)) {
        self.deeds[self.told.1..].iter().for_each(|deed| hear(News::Call(deed)));
        self.told.1 = self.deeds.len();
        if self.text.len() > self.told.0.unwrap_or(self.answer_from) {
            let from = self.told.0.replace(self.text.len()).unwrap_or_else(|| {
                hear(News::Restart);
                self.answer_from
            });
            hear(News::Text(&self.text[from..]));
        }
    }

    pub(super) fn close(mut self, redactor: &Redactor) -> Self {
        if !self.has_ended {
            self.fail("its stream broke off before its end");
        }
        self.deeds.iter_mut().for_each(|deed| deed.tidy(redactor));
        if self.failure.is_some() {
            self.deeds.iter_mut().for_each(|deed| deed.wait = None);
        }
        let (waits, text) = (self.waits(), std::mem::take(&mut self.text));
        let (before, last) = text.split_at(if waits { text.len() } else { self.answer_from });
        (self.aside, self.answer) = (before.trim().to_owned(), last.trim().to_owned());
        if !waits && self.answer.is_empty() {
            self.answer = std::mem::take(&mut self.aside);
            if let Some(open) = self.deeds.iter().find(|deed| deed.result.is_none()) {
                self.fail(&format!("it ended with a call of {}, which nobody runs", open.name));
            }
        }
        if !waits && self.answer.is_empty() && self.deeds.is_empty() {
            self.fail("it gave no answer");
        }
        [&mut self.aside, &mut self.answer].into_iter().for_each(|text| redactor.text(text));

        let unknown =
            Vec::from_iter(self.unknown.iter().map(|kind| format!("{kind:?}"))).join(", ");
        match &mut self.failure {
            _ if unknown.is_empty() => {}
            Some(cause) => {
                *cause += &format!(", and it sent what its `format` does not have: {unknown}")
            }
            None => {
                *(if waits { &mut self.aside } else { &mut self.answer }) +=
                    &format!("\n\n(The agent also sent what is not understood here: {unknown}.)")
            }
        }
        self
    }
}

impl Deed {
    fn tidy(&mut self, redactor: &Redactor) {
        if let Value::String(text) = &self.input {
            self.input = serde_json::from_str(text).unwrap_or_else(|_| {
                if text.is_empty() { Value::Null } else { text.as_str().into() }
            });
        }
        self.input = match self.input.take() {
            Value::Null => json!({}),
            deep if nests_too_deep(&deep) => json!({ "input": deep.to_string() }),
            fields @ Value::Object(_) => fields,
            other => json!({ "input": other }),
        };
        redactor.json(&mut self.input);
        if self.name.is_empty() {
            "tool".clone_into(&mut self.name);
        }
        if let Some(Ok(text) | Err(text)) = &mut self.result {
            text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
            self.wait = None;
        }
    }
}
