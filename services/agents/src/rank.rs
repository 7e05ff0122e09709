//! Finding what a few words are about, among texts that are at hand.

use std::cmp::Reverse;

/// Keeps a search quick, whatever the model writes.
const MAX_WORDS: usize = 32;

/// So that "cancellation" finds `cancel-order`.
const STEM_CHARS: usize = 6;

pub struct Query {
    whole: String,
    words: Vec<String>,
    stems: Vec<String>,
}

/// How a text matches: for each word, 2 if its name has it and 1 if the rest does, and 1 more if it is there beyond its stem.
pub struct Hits {
    is_named: bool,
    by_word: Vec<usize>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let whole = text.trim().to_lowercase();
        let stem = |word: &str| {
            let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
            stem.chars().take(STEM_CHARS).collect()
        };
        let words = whole.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.take(MAX_WORDS).map(str::to_owned));
        Self { stems: words.iter().map(|word| stem(word)).collect(), words, whole }
    }

    pub fn hits(&self, name: &str, text: &str) -> Option<Hits> {
        let (name, text) = (name.to_lowercase(), text.to_lowercase());
        let hit = |(word, stem): (&String, &String)| {
            let is_whole = word != stem && (name.contains(word) || text.contains(word));
            2 * usize::from(name.contains(stem))
                + usize::from(text.contains(stem))
                + usize::from(is_whole)
        };
        let by_word = Vec::from_iter(self.words.iter().zip(&self.stems).map(hit));
        by_word.iter().any(|hit| *hit > 0).then_some(Hits { is_named: name == self.whole, by_word })
    }

    /// The best first, and equals as they came. A word counts for more the fewer have it.
    pub fn rank<T>(&self, mut found: Vec<(Hits, T)>) -> impl Iterator<Item = T> + use<T> {
        let weight = |word: usize| {
            1 + 16 * found.len()
                / found.iter().filter(|(hits, _)| hits.by_word[word] > 0).count().max(1)
        };
        let weights = Vec::from_iter((0..self.stems.len()).map(weight));
        found.sort_by_cached_key(|(hits, _)| {
            Reverse((
                hits.is_named,
                hits.by_word.iter().zip(&weights).map(|(hit, weight)| hit * weight).sum::<usize>(),
            ))
        });
        found.into_iter().map(|(_, item)| item)
    }

    /// About `bytes` of the text, around the longest of the words that it has.
    pub(crate) fn excerpt<'a>(&self, text: &'a str, bytes: usize) -> &'a str {
        let lower = text.to_lowercase();
        let places = self.stems.iter().filter_map(|stem| Some((stem.len(), lower.find(stem)?)));
        let at = places.max().map_or(0, |(_, at)| at);
        let start = text
            .ceil_char_boundary(at.saturating_sub(bytes / 3).min(text.len().saturating_sub(bytes)));
        &text[start..text.floor_char_boundary(start + bytes)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::Query;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_excerpt_is_bounded_and_holds_the_word(before in "[aÉ😀 ]{0,90}", after in "[aİ😀 ]{0,90}") {
            let text = format!("{before}Needle{after}");
            let excerpt = Query::new("needles").excerpt(&text, 60);
            prop_assert!(excerpt.len() <= 60 && excerpt.contains("Needle"));
        }
    }
}
