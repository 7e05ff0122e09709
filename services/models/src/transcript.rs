//! The history as one model sees it, with its own blocks where we have them.

use std::{borrow::Cow, sync::LazyLock};

use dispatchd_domain::{CallResult, Exchange, Part, Reply, Source};
use dispatchd_workspace::Remote;
use serde_json::{Value, json};

use crate::Prompt;

const SUMMARY_HEADING: &str = "[Do not do again what is said here to be done, even for a request that follows. The earlier part \
    of this conversation has been replaced by this summary:]";

/// What is changed for a later attempt.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amends {
    /// The provider has refused the thinking that was replayed.
    pub(crate) without_thinking: bool,
    /// The model has ended its turn with nothing.
    pub(crate) urged: bool,
}

pub(crate) enum Item<'a> {
    User(Vec<Content<'a>>),
    Assistant(Round<'a>),
}

pub(crate) enum Content<'a> {
    Text(Cow<'a, str>),
    Image { media_type: &'a str, source: &'a Source },
}

pub(crate) struct Round<'a> {
    pub(crate) text: &'a str,
    /// The reply in the provider's own blocks, if this very model made it.
    pub(crate) blocks: Option<&'a Value>,
    /// Whether the thinking in `blocks` may be sent back.
    pub(crate) thinking_holds: bool,
    pub(crate) calls: Vec<Call<'a>>,
}

pub(crate) struct Call<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: &'a str,
    input: &'a Value,
    pub(crate) result: &'a CallResult,
}

impl Call<'_> {
    /// Providers refuse a history whose arguments are not an object, on every later request.
    pub(crate) fn input(&self) -> &Value {
        static EMPTY: LazyLock<Value> = LazyLock::new(|| json!({}));
        if self.input.is_object() { self.input } else { &EMPTY }
    }

    /// For formats with no flag for an error.
    pub(crate) fn output(&self) -> Cow<'_, str> {
        match self.result {
            Ok(text) => text.into(),
            Err(error) => format!("Error: {error}").into(),
        }
    }
}

pub(crate) fn image_url(media_type: &str, source: &Source) -> String {
    match source {
        Source::Base64(data) => format!("data:{media_type};base64,{data}"),
        Source::Url(url) => url.clone(),
    }
}

pub(crate) fn build<'a>(
    model: &Remote,
    prompt: &'a Prompt,
    Amends { without_thinking, urged }: Amends,
) -> Vec<Item<'a>> {
    let origin = model.to_string();
    let native = |reply: &'a Reply| reply.native.as_ref().filter(|native| native.origin == origin);
    let was_reset = |exchange: &'a Exchange| match exchange {
        Exchange::Round { reply, .. } => native(reply).is_some_and(|native| native.thinking_reset),
        Exchange::Summary { .. } | Exchange::Asked(_) | Exchange::Noted(_) => false,
    };
    let thinking_from = if without_thinking {
        usize::MAX
    } else {
        prompt
            .history
            .iter()
            .rposition(was_reset)
            .unwrap_or(0)
            .max(Exchange::compacted_in(&prompt.history))
    };

    let item = |(place, exchange): (usize, &'a Exchange)| match exchange {
        Exchange::Summary { text, .. } => {
            Item::User(vec![Content::Text(format!("{SUMMARY_HEADING}\n{text}").into())])
        }
        Exchange::Asked(request) => Item::User(request.parts.iter().map(content).collect()),
        Exchange::Noted(parts) => Item::User(parts.iter().map(content).collect()),
        Exchange::Round { reply, results } => {
            let blocks = native(reply).map(|native| &native.blocks);
            let calls = reply.calls.iter().zip(results.iter()).enumerate().map(
                |(index, (call, result))| {
                    // Another provider's id may be too long, or hold characters that this one refuses.
                    let id = if blocks.is_some() {
                        Cow::from(&call.id)
                    } else {
                        format!("call_{place}_{index}").into()
                    };
                    Call { id, name: &call.name, input: &call.input, result }
                },
            );
            Item::Assistant(Round {
                text: &reply.text,
                blocks,
                thinking_holds: place >= thinking_from,
                calls: calls.collect(),
            })
        }
    };
    let urging =
        |urged: bool| urged.then(|| Item::User(vec![Content::Text("Please continue.".into())]));
    let items = prompt.history.iter().enumerate().flat_map(|(place, exchange)| {
        let was_urged = matches!(exchange, Exchange::Round { reply, .. } if native(reply).is_some_and(|native| native.urged));
        urging(was_urged).into_iter().chain([item((place, exchange))])
    });
    items.chain(urging(urged)).collect()
}

fn content(part: &Part) -> Content<'_> {
    match part {
        Part::Text(text) => Content::Text(text.into()),
        Part::Data(data) => Content::Text(data.to_string().into()),
        Part::Image { media_type, source } => Content::Image { media_type, source },
        Part::File { file, .. } => Content::Text(file.note().into()),
    }
}
