//! Reading `WWW-Authenticate`.

/// The value of the first parameter with this name.
pub(crate) fn parameter(header: &str, wanted: &str) -> Option<String> {
    let mut rest = header;
    while let Some((before, after)) = rest.split_once('=') {
        let name = before.trim_end().rsplit([' ', ',']).next()?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted),
            None => {
                let (value, rest) =
                    after.trim_start().split_once([' ', ',']).unwrap_or((after.trim_start(), ""));
                (value.to_owned(), rest)
            }
        };
        if name.eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
    }
    None
}

/// The text up to its closing quote, and what comes after that.
fn unquote(text: &str) -> (String, &str) {
    let (mut value, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    (value, letters.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_parameter_is_found_whatever_the_others_hold(other in r#"(scope=|"|,| |\\|é){0,8}"#, scope in r#"[a:," =\\]{0,8}"#) {
            let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
            let header = format!(r#"Basic realm=x, Bearer error_description="{}",Scope = "{}", a=b"#, quote(&other), quote(&scope));
            prop_assert_eq!(super::parameter(&header, "scope"), Some(scope));
            prop_assert_eq!((super::parameter(&header, "a"), super::parameter(&header, "error")), (Some("b".to_owned()), None));
        }
    }
}
