//! Instructions, context and skills: what each gives a prompt, wherever it is kept.

mod folder;
mod skill;
mod stored;

use std::collections::BTreeMap;

use dispatchd_domain::{Brief, ResourceKind, ResourcePath, abridge};

pub use self::stored::{Checked, with_enabled};
use crate::front_matter::split_front_matter;

/// How much of `MEMORY.md`, and of `LEARNINGS.md`, a prompt holds.
const MEMORY_BYTES: usize = 8 << 10;

const LINE_BYTES: usize = 160;

pub type Resources = BTreeMap<ResourcePath, Resource>;

/// One that is a file of the workspace.
#[derive(Debug)]
pub struct Resource {
    /// Its text, or why it has none that a model could read.
    pub content: Result<String, String>,
    pub brief: Option<Brief>,
}

/// For the kinds whose text cannot be wrong.
fn brief(path: &ResourcePath, text: &str) -> Option<Brief> {
    let text = text.trim();
    Some(match path.kind() {
        ResourceKind::Rules | ResourceKind::Instruction => Brief::Text(text.to_owned()),
        ResourceKind::Memory | ResourceKind::Learnings => {
            Brief::Text(newest_lines(text, MEMORY_BYTES))
        }
        ResourceKind::Context => Brief::Line(first_line(text)),
        ResourceKind::Skill
        | ResourceKind::SkillFile
        | ResourceKind::Profile
        | ResourceKind::Job
        | ResourceKind::Extension
        | ResourceKind::Note => return None,
    })
}

fn first_line(text: &str) -> String {
    let body = split_front_matter(text).map_or(text, |(_, body)| body);
    let mut lines = body.lines().map(|line| line.trim_start_matches('#').trim());
    abridge(lines.find(|line| !line.is_empty()).unwrap_or_default(), LINE_BYTES)
}

/// What is learnt is added at the end, so that is what stays.
fn newest_lines(text: &str, max_bytes: usize) -> String {
    let Some(excess) = text.len().checked_sub(max_bytes).filter(|excess| *excess > 0) else {
        return text.to_owned();
    };
    let tail = &text[text.ceil_char_boundary(excess)..];
    let kept = tail
        .split_once('\n')
        .map(|(_, lines)| lines)
        .filter(|lines| lines.len() > max_bytes / 2)
        .unwrap_or(tail);
    format!(
        "[Its first {} bytes are left out. Read or search it for those, and shorten it.]\n{kept}",
        text.len() - kept.len()
    )
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::newest_lines;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn memory_keeps_its_end_within_the_bound(text in "[aé😀\n]{0,60}", most in 8_usize..80) {
            let brief = newest_lines(&text, most);
            let kept = if text.len() > most { brief.split_once('\n').unwrap().1 } else { &brief };
            prop_assert!(text.ends_with(kept) && kept.len() <= most && kept.len() >= text.len().min(most / 2));
        }
    }
}
