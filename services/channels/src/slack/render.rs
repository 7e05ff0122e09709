//! Our messages as Slack's blocks.

use pulldown_cmark::{Event, Tag};
use serde_json::{Value, json};

use crate::{
    platform::{Button, Message, Piece, Tone},
    text::{WORD_JOINER, parse, split},
};

/// A message holds about 12,000 characters of Markdown, and fewer beside a stream's task cards. This
/// also stays within the 40,000 of plain text if every character must be escaped.
pub(super) const PIECE_BYTES: usize = 7500;
/// `chat.update` refuses more than 4,000 characters of `text`.
const FALLBACK_BYTES: usize = 3900;
const SECTION_BYTES: usize = 2900;
pub(super) const METADATA_TYPE: &str = "dispatchd_delivery";

/// In code, only what Slack itself would read as a mention is touched.
pub(super) fn pieces(markdown: &str) -> Vec<Piece> {
    let (mut quiet, mut from) = (String::new(), 0);
    for (event, range) in parse(markdown).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) && range.start >= from
        {
            quiet += &defused(&markdown[from..range.start]);
            quiet += &parted(&markdown[range.clone()], is_bracketed_mention);
            from = range.end;
        }
    }
    quiet += &defused(&markdown[from..]);
    split(&quiet, PIECE_BYTES)
        .into_iter()
        .map(|text| Piece { text, entities: Vec::new() })
        .collect()
}

/// The text, in which nothing notifies a person, a group or a channel. What is changed holds no white space,
/// so a text that is cut at white space can be defused part by part.
pub(super) fn defused(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    parted(text, |before, rest| {
        let is_whole =
            |name| strip_any_case(rest, name).is_some_and(|after| !after.starts_with(is_word));
        is_bracketed_mention(before, rest)
            || (!before.ends_with(is_word)
                && ["@here", "@channel", "@everyone"].into_iter().any(is_whole))
    })
}

fn is_bracketed_mention(_before: &str, rest: &str) -> bool {
    let starts = ["<!here", "<!channel", "<!everyone", "<!group", "<!subteam", "<@U", "<@W"];
    starts.into_iter().any(|start| strip_any_case(rest, start).is_some())
}

/// The text, with a joiner after the first character of each mention.
fn parted(text: &str, is_mention: impl Fn(&str, &str) -> bool) -> String {
    let joiner = |at: usize, c: char| {
        (matches!(c, '<' | '@') && is_mention(&text[..at], &text[at..])).then_some(WORD_JOINER)
    };
    text.char_indices().flat_map(|(at, c)| [c].into_iter().chain(joiner(at, c))).collect()
}

fn strip_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
        .map(|(_, rest)| rest)
}

pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The arguments that `chat.postMessage` and `chat.update` share.
pub(super) fn arguments(
    Message { piece, buttons, footer, mark, asker, plain }: Message<'_>,
) -> Value {
    let mut blocks = match plain {
        false => vec![json!({ "type": "markdown", "text": piece.text })],
        true => sections(&piece.text),
    };
    blocks
        .extend(footer.map(
            |footer| json!({ "type": "context", "elements": [plain_text(&defused(footer))] }),
        ));
    if !buttons.is_empty() {
        blocks.push(
            json!({ "type": "actions", "elements": Value::from_iter(buttons.iter().map(button)) }),
        );
    }
    // With blocks it is only what a notification shows.
    let whole = escaped(&[&piece.text, defused(footer.unwrap_or_default()).as_str()].join("\n"));
    let fallback = whole[..whole.floor_char_boundary(FALLBACK_BYTES)].trim_end();
    let metadata = json!({ "event_type": METADATA_TYPE, "event_payload": { "id": mark, "to": asker.unwrap_or_default() } });
    match plain && buttons.is_empty() && footer.is_none() {
        true => json!({ "text": whole.trim_end(), "mrkdwn": false, "metadata": metadata }),
        false => json!({ "text": fallback, "blocks": blocks, "metadata": metadata }),
    }
}

fn sections(text: &str) -> Vec<Value> {
    split(text, SECTION_BYTES)
        .iter()
        .map(|part| json!({ "type": "section", "text": plain_text(part) }))
        .collect()
}

fn button(Button { label, value, tone }: &Button) -> Value {
    let mut button =
        json!({ "type": "button", "text": plain_text(label), "action_id": value, "value": value });
    match tone {
        Tone::Plain => {}
        Tone::Yes => button["style"] = "primary".into(),
        Tone::No => button["style"] = "danger".into(),
    }
    button
}

fn plain_text(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text, "emoji": false })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_pings_and_nothing_else_changes(text in "(<|!|@|>|here|HERE|channel|everyone|subteam\\^S1|U12|é| |`|\n){0,30}") {
            let quiet = defused(&text);
            prop_assert_eq!(quiet.replace(WORD_JOINER, ""), text.as_str());
            let sent = pieces(&text).into_iter().map(|piece| piece.text).collect::<String>();
            for ping in ["<!here", "<!channel", "<!everyone", "<!subteam", "<@u", " @here ", " @channel>"] {
                prop_assert!(!quiet.to_lowercase().contains(ping), "{quiet}");
                prop_assert!(ping.starts_with(' ') || !sent.to_lowercase().contains(ping), "{sent}");
            }
            prop_assert_eq!(text.split_inclusive(' ').map(defused).collect::<String>(), quiet);
        }
    }

    #[test]
    fn an_address_and_code_stay_as_they_are() {
        let text = "a@channel.example @heretic `@here`

```rb
@channel = 1
<!DOCTYPE html>
```";
        assert_eq!(pieces(text)[0].text, text);
    }
}
