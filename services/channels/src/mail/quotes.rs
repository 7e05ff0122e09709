//! Telling a mail's own words from what it quotes.

/// How mail programs begin the line above a quote, and how they say "wrote" in it.
const ON: [&str; 8] = ["On ", "Am ", "Le ", "El ", "Il ", "Op ", "Em ", "Den "];
const WROTE: [&str; 8] =
    ["wrote", "schrieb", "écrit", "escribió", "scritto", "schreef", "escreveu", "skrev"];

/// How Outlook begins the first line of a copy, and one of the next few.
const FROM: [&str; 5] = ["From:", "Von:", "De:", "De :", "Van:"];
const SUBJECT: [&str; 6] = ["Subject:", "Betreff:", "Objet", "Asunto:", "Assunto:", "Onderwerp:"];

/// Between dashes, in lower case.
const ORIGINAL: [&str; 4] =
    ["original message", "ursprüngliche nachricht", "message d'origine", "mensaje original"];
const FORWARDED: [&str; 5] = [
    "forwarded message",
    "begin forwarded message:",
    "weitergeleitete nachricht",
    "message transféré",
    "mensaje reenviado",
];

#[derive(Debug, PartialEq)]
pub(super) struct Split {
    /// With no signature.
    pub(super) own: String,
    pub(super) quoted: String,
    pub(super) quoting: Quoting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quoting {
    /// Each line has its `>`.
    Marked,
    /// An earlier mail follows whole.
    Copy,
    Forward,
}

/// Words between quoted lines are the sender's own, and so are lines with `>` that they have pasted in with no heading.
pub(super) fn split(text: &str) -> Split {
    let lines = Vec::from_iter(text.lines());
    let (mut own, mut quoted, mut quoting) = (Vec::new(), Vec::new(), Quoting::Marked);
    let (mut is_reply, mut is_signature, mut at) = (false, false, 0);
    while let Some(rest @ [line, ..]) = lines.get(at..) {
        let heading = attribution(rest);
        let is_marked = || {
            rest[heading..]
                .iter()
                .find(|line| !line.trim().is_empty())
                .is_some_and(|next| next.starts_with('>'))
        };
        if let Some(kind) = copy(rest).or((heading > 0 && !is_marked()).then_some(Quoting::Copy)) {
            quoting = kind;
            quoted.extend(rest);
            break;
        }
        is_signature |= *line == "-- ";
        is_reply |= heading > 0;
        match heading {
            0 if is_reply && line.starts_with('>') => quoted.push(*line),
            0 => own.extend((!is_signature).then_some(*line)),
            _ => quoted.extend(&rest[..heading]),
        }
        at += heading.max(1);
    }
    Split {
        own: own.join("\n").trim().to_owned(),
        quoted: quoted.join("\n").trim().to_owned(),
        quoting,
    }
}

/// How many lines say "On DATE at TIME, NAME wrote:" here. A long one is wrapped.
fn attribution(lines: &[&str]) -> usize {
    let opens = |line: &str| ON.iter().any(|word| line.starts_with(word));
    let has_time = |text: &str| {
        text.as_bytes()
            .windows(4)
            .any(|four| four[1] == b':' && [0, 2, 3].iter().all(|at| four[*at].is_ascii_digit()))
    };
    let is_whole = |text: &str| {
        text.trim_end().ends_with(':')
            && WROTE.iter().any(|word| text.contains(word))
            && has_time(text)
    };
    match lines {
        [first, ..] if opens(first) && is_whole(first) => 1,
        [first, second, ..]
            if opens(first)
                && !opens(second)
                && !second.starts_with('>')
                && is_whole(&format!("{first} {second}")) =>
        {
            2
        }
        _ => 0,
    }
}

/// Whether an earlier mail follows whole, with no mark on its lines.
fn copy(lines: &[&str]) -> Option<Quoting> {
    let starts = |line: &str, words: &[&str]| {
        words.iter().any(|word| line.trim_start_matches('*').starts_with(word))
    };
    let is_header = |lines: &[&str]| {
        lines.first().is_some_and(|line| starts(line, &FROM))
            && lines.iter().take(6).any(|line| starts(line, &SUBJECT))
    };
    let (line, rest) = lines.split_first()?;
    let banner = line.trim_matches(['-', ' ']).to_lowercase();
    let is_copy = ORIGINAL.contains(&banner.as_str())
        || is_header(if line.starts_with("______") { rest } else { lines });
    if FORWARDED.contains(&banner.as_str()) {
        Some(Quoting::Forward)
    } else {
        is_copy.then_some(Quoting::Copy)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{Quoting, split};

    const QUOTES: [&str; 7] = [
        "On Fri, 5 Mar 2027 at 09:00, Dispatch <d@example.com> wrote:\n> OLD",
        "On Fri, Mar 5, 2027 at 9:00 AM Dispatch <\nd@example.com> wrote:\n\n> OLD\n>\n",
        "Am 05.03.2027 um 09:00 schrieb Dispatch:\nOLD",
        "-----Original Message-----\nFrom: Dispatch\n\nOLD",
        "________________________________\nFrom: Dispatch\nSent: Friday\nSubject: Hi\n\nOLD",
        "-- \nAna, Sales\n\nOn 3/5/27 9:00, Dispatch wrote:\n> OLD",
        "---------- Forwarded message ---------\nFrom: Ben\n\nOLD",
    ];

    #[test]
    fn a_reply_point_by_point_keeps_every_point() {
        assert_eq!(
            split("On it.\nOn Friday at 9:00, D wrote:\n> Which?\nThe first.\n> When?\nToday").own,
            "On it.\nThe first.\nToday"
        );
    }

    #[test]
    fn what_only_looks_like_a_quote_stays() {
        for own in [
            "Please cancel order 2041.\nThe customer wrote:\nIt broke.",
            "Book a flight.\nFrom: Berlin\nDate: 5 March\nTo: Paris",
            "It fails with\n--- error message ---\ndisk full",
            "Translate this:\n> Guten Tag",
        ] {
            assert_eq!(split(own).own, own);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn own_words_stay_and_each_style_of_quote_goes(own in "[aé:]([aé:_ 1-]{0,5}\n?){0,4}a", style in 0..QUOTES.len()) {
            prop_assume!(!own.contains("-- \n"));
            let parts = split(&format!("{own}\n\n{}", QUOTES[style]).replace('\n', "\r\n"));
            prop_assert_eq!((parts.own, parts.quoted.contains("OLD"), parts.quoting == Quoting::Forward), (own, true, style == 6));
        }
    }
}
