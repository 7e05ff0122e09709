//! Whether something is meant for this bot, and as what.

use super::{Incoming, Press, Said, What, command::Command};
use crate::platform::Me;

#[derive(Debug)]
pub(super) enum Meaning<'a> {
    NotForUs,
    /// With its text, less the bot's own name.
    Message(&'a Said, String),
    /// It is for the bot if the bot takes part in its thread.
    FollowUp(&'a Said, String),
    Command(Command),
    Press(Option<Press>),
}

pub(super) fn read<'a>(incoming: &'a Incoming, me: &Me) -> Meaning<'a> {
    let said = match &incoming.what {
        What::Message(said) => said,
        What::Command(text) => {
            return Meaning::Command(Command::parse(text, true).unwrap_or(Command::Help));
        }
        What::Press(value) => return Meaning::Press(Press::parse(value)),
        What::Stop => return Meaning::Command(Command::Stop),
    };
    // A mail is always for us, and its program may add a line below a command.
    if said.mail.is_some() {
        let command =
            said.text.lines().next().and_then(|line| Command::parse(line.strip_prefix('/')?, true));
        return command.map_or_else(|| Meaning::Message(said, said.text.clone()), Meaning::Command);
    }
    let (text, is_named) = without_mentions(&said.text, &me.handle);
    let is_named = is_named || said.is_mention;
    let is_reply = said.replies_to.as_ref().is_some_and(|author| me.ids.contains(author));
    let slashed = text.strip_prefix('/');
    let is_anothers_command = slashed
        .and_then(|rest| rest.split_whitespace().next())
        .is_some_and(|word| word.contains('@'));
    if is_anothers_command || (incoming.is_from_bot && !is_named) {
        return Meaning::NotForUs;
    }
    // A bare word could be the answer to a question.
    if let Some(command) = slashed
        .or(is_named.then_some(&text))
        .and_then(|words| Command::parse(words, slashed.is_some()))
    {
        return Meaning::Command(command);
    }
    match incoming.address.shared {
        true if !is_named && text.starts_with('@') => Meaning::NotForUs,
        true if !is_named && !is_reply && said.is_follow_up => Meaning::FollowUp(said, text),
        true if !is_named && !is_reply => Meaning::NotForUs,
        _ if text.is_empty()
            && said.files.is_empty()
            && said.quoted.is_none()
            && !said.is_follow_up =>
        {
            Meaning::Command(Command::Help)
        }
        _ => Meaning::Message(said, text),
    }
}

/// The text with each `@handle` taken out, and whether it had any. One may follow a command's name.
fn without_mentions(text: &str, handle: &str) -> (String, bool) {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut kept, mut from) = (String::new(), 0);
    for (at, _) in text.match_indices('@') {
        let (before, end) = (&text[..at], at + 1 + handle.len());
        let is_ours = text.get(at + 1..end).is_some_and(|name| name.eq_ignore_ascii_case(handle))
            && !text[end..].starts_with(is_word);
        let ends_command =
            || before.strip_prefix('/').is_some_and(|name| name.chars().all(is_word));
        if is_ours && at >= from && (!before.ends_with(is_word) || ends_command()) {
            kept += &text[from..at];
            from = end;
        }
    }
    let rest = &text[from..];
    kept +=
        if from > 0 && kept.trim().is_empty() { rest.trim_start_matches([',', ':']) } else { rest };
    (kept.trim().to_owned(), from > 0)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_mention_goes_and_all_else_stays(before in "([aé😀]{1,3}[ \n(]|😀){0,3}", name in "[bB][oO][tT]", after in "([ ?][aé😀]{1,3}){0,3}") {
            prop_assert_eq!(without_mentions(&format!("{before}@{name}{after}"), "bot"), (format!("{before}{after}").trim().to_owned(), true));
        }

        #[test]
        fn other_names_and_addresses_are_no_mention(text in "(a@bot |@bots |@bot_2 |@bo |@é😀|@@ ){0,5}") {
            prop_assert_eq!(without_mentions(&text, "bot"), (text.trim().to_owned(), false));
        }

        #[test]
        fn a_button_reads_back_the_same_and_fits_telegram(option in 0_usize..25, other in "\\PC{0,20}") {
            let id = dispatchd_domain::PauseId::generate();
            for press in [Press::Approve(id.clone()), Press::Deny(id.clone()), Press::Option(id, option), Press::Stop] {
                prop_assert!(press.to_string().len() <= 64);
                prop_assert_eq!(Press::parse(&press.to_string()), Some(press));
            }
            prop_assert_eq!(Press::parse(&format!("x{other}")), None);
        }
    }
}
