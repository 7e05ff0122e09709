//! Finding `@slug` in a message.

/// The known slugs that the text addresses, each once, in order. An email address or a path is no mention.
pub(super) fn mentioned(text: &str, is_known: impl Fn(&str) -> bool) -> Vec<String> {
    let mut slugs = Vec::new();
    for word in text.split_whitespace() {
        let word = word.trim_start_matches(['(', '[', '"', '\'', '*', '“']);
        let Some(rest) = word.strip_prefix('@') else { continue };
        let end =
            rest.find(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).unwrap_or(rest.len());
        let (slug, after) = (rest[..end].to_lowercase(), &rest[end..]);
        let goes_on = after
            .strip_prefix(['.', '/', '@'])
            .is_some_and(|more| more.starts_with(char::is_alphanumeric));
        if !goes_on && is_known(&slug) && !slugs.contains(&slug) {
            slugs.push(slug);
        }
    }
    slugs
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::mentioned;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_mention_is_found_in_any_prose(before in "([aé😀.]{0,4}[ \n]){0,3}\\(?", slug in "[a-cA-C][a-c_-]{0,4}", after in "[,:.?)]?( [aé😀]{0,3}){0,2}") {
            prop_assert_eq!(mentioned(&format!("{before}@{slug}{after} @{slug}"), |_| true), [slug.to_lowercase()]);
        }

        #[test]
        fn addresses_and_paths_are_not_mentions(text in "([aé]{1,3}@b |@b[./][aé]{1,3} |@bé ){0,4}") {
            prop_assert_eq!(mentioned(&text, |slug| slug == "b"), [""; 0]);
        }
    }
}
