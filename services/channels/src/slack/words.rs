//! What a message of Slack's says, as plain text.

use serde_json::Value;

use crate::json::text;

/// Its own text, and then what is attached.
pub(super) fn words(message: &Value) -> String {
    let own = text(&message["text"]).map(|own| plain(&own));
    Vec::from_iter(own.into_iter().chain(attached(message))).join("\n")
}

/// An alert, a forwarded message and a pasted table say it all there. It may be anyone's.
pub(super) fn attached(message: &Value) -> Option<String> {
    // A link's preview is the page's words, and not the sender's.
    let is_preview = |attachment: &&Value| {
        attachment["from_url"].is_string()
            && attachment["is_msg_unfurl"] != true
            && attachment["is_share"] != true
    };
    let attached = items(&message["attachments"]).filter(|attachment| !is_preview(attachment));
    Some(Vec::from_iter(attached.filter_map(attached_words)).join("\n"))
        .filter(|words| !words.is_empty())
}

fn attached_words(attachment: &Value) -> Option<String> {
    let prose = ["pretext", "title", "text"].into_iter().filter_map(|key| text(&attachment[key]));
    let fields = items(&attachment["fields"]).filter_map(|field| {
        Some(format!("{}: {}", field["title"].as_str()?, field["value"].as_str()?))
    });
    let rows = items(&attachment["blocks"]).flat_map(|table| items(&table["rows"]));
    let rows = rows.map(|row| Vec::from_iter(items(row).map(cell)).join(" | "));
    let lines = Vec::from_iter(prose.chain(fields).map(|line| plain(&line)).chain(rows));
    match lines.is_empty() {
        true => text(&attachment["fallback"]).map(|fallback| plain(&fallback)),
        false => Some(lines.join("\n")),
    }
}

/// A cell is bare text, or rich text at any depth.
fn cell(part: &Value) -> String {
    let own = text(&part["text"]).or_else(|| text(&part["url"]));
    own.unwrap_or_else(|| items(&part["elements"]).map(cell).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// mrkdwn's links, mentions and escapes as plain text.
pub(super) fn plain(mrkdwn: &str) -> String {
    let mut parts = mrkdwn.split('<');
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| match part.split_once('>') {
        Some((bracketed, rest)) => text + &spelt(bracketed) + rest,
        None => text + "<" + part,
    });
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn spelt(bracketed: &str) -> String {
    let (target, label) = bracketed.split_once('|').unwrap_or((bracketed, ""));
    match (target.chars().next(), label) {
        (Some('!'), "") => target.replacen('!', "@", 1),
        (Some('@'), _) | (_, "") => target.to_owned(),
        (Some('#'), name) => format!("#{name}"),
        (Some('!'), _) => label.to_owned(),
        // Slack makes a link of what was typed as a bare name or address.
        _ if target.strip_suffix(label).is_some_and(|scheme| {
            scheme.is_empty() || scheme.ends_with(':') || scheme.ends_with("//")
        }) =>
        {
            label.to_owned()
        }
        _ => format!("{label} ({target})"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::slack::render::escaped;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_a_person_typed_comes_back(typed in "([aé😀<>&|@ ]|&lt;|&amp;){0,20}") {
            let sent = format!("<@U1|ana> {} <http://a.example|a.example> <https://b.example/?a&amp;b|this>", escaped(&typed));
            prop_assert_eq!(plain(&sent), format!("@U1 {typed} a.example this (https://b.example/?a&b)"));
        }
    }
}
