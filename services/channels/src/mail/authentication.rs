//! What the receiving server says of a mail's sender, in `Authentication-Results` (RFC 8601).

/// One check, with the properties of what it was made on.
struct Check<'a>(&'a [String]);

/// The value of `authServer` for a server that does not name itself, as Microsoft's do not.
const UNNAMED: &str = "none";

/// Whether the headers are all `server`'s, and tie the mail to `sender`, who is in lower case.
pub(super) fn vouches(headers: &[String], server: &str, sender: &str) -> bool {
    let checks: Option<Vec<_>> = headers.iter().map(|header| checks_of(header, server)).collect();
    let (Some(checks), Some((name, domain))) = (checks, sender.rsplit_once('@')) else {
        return false;
    };
    let checks = || checks.iter().flatten().map(|words| Check(words));
    let passes = |check: Check<'_>| match check.verdict() {
        Some(("dmarc", "pass")) => check.domain("header.from") == Some(domain),
        Some(("dkim", "pass")) => {
            check.domain("header.d").or(check.domain("header.i")) == Some(domain)
        }
        Some(("spf", "pass")) => check.domain("smtp.mailfrom") == Some(domain),
        Some(("auth", "pass")) => check.value("smtp.auth") == Some(sender),
        _ => false,
    };
    // A colleague's login passes every check of the domain.
    let objects = |check: Check<'_>| match check.verdict() {
        Some(("auth", "pass")) => {
            check.value("smtp.auth").is_some_and(|login| login != sender && login != name)
        }
        verdict => verdict == Some(("dmarc", "fail")),
    };
    checks().any(passes) && !checks().any(objects)
}

/// `None` unless the header is `server`'s, whose name may start with `*.`.
fn checks_of(header: &str, server: &str) -> Option<Vec<Vec<String>>> {
    let mut clauses = clauses(header)?;
    let id = clauses.first()?.first()?;
    if id.contains('=') {
        return (server == UNNAMED).then_some(clauses);
    }
    let is_theirs = server.strip_prefix('*').map_or(id == server, |ending| id.ends_with(ending));
    is_theirs.then(|| clauses.split_off(1))
}

impl<'a> Check<'a> {
    fn verdict(&self) -> Option<(&'a str, &'a str)> {
        self.0.first()?.split_once('=')
    }

    /// `None` too if it is given twice, since one of the two is then a sender's doing.
    fn value(&self, property: &str) -> Option<&'a str> {
        let mut values =
            self.0.iter().filter_map(|word| word.strip_prefix(property)?.strip_prefix('='));
        values.next().filter(|_| values.next().is_none())
    }

    fn domain(&self, property: &str) -> Option<&'a str> {
        self.value(property)?.rsplit('@').next()
    }
}

/// The words of each clause, in lower case and with no comments. A sender chooses much of what is in comments and
/// quotes, so nothing there may end a clause or a word. `None` if one of them is never closed.
fn clauses(header: &str) -> Option<Vec<Vec<String>>> {
    let (mut clauses, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut depth, mut is_quoted, mut chars) = (0_usize, false, header.chars().chain([';']));
    while let Some(c) = chars.next() {
        match c {
            '\\' if is_quoted => word.push(chars.next()?),
            '\\' if depth > 0 => drop(chars.next()?),
            // Not every server escapes the brackets in an address that it quotes in a comment.
            '"' if depth > 0 => return None,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => word.push(c),
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            _ if depth > 0 => {}
            ';' | ' ' | '\t' | '\r' | '\n' => {
                words.extend(
                    (!word.is_empty()).then(|| std::mem::take(&mut word).to_ascii_lowercase()),
                );
                clauses.extend((c == ';').then(|| std::mem::take(&mut words)));
            }
            _ => word.push(c),
        }
    }
    (depth == 0 && !is_quoted).then_some(clauses)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    fn vouches(header: &str, server: &str, sender: &str) -> bool {
        super::vouches(&Vec::from_iter(header.split('|').map(str::to_owned)), server, sender)
    }

    #[test]
    fn a_server_may_write_several_headers_or_vary_or_omit_its_name() {
        let pass = "dkim=pass header.d=example.com";
        for (headers, server, counts) in [
            (format!("mx; dmarc=none|mx; {pass}"), "mx", true),
            (format!("mx; dmarc=none|other; {pass}"), "mx", false),
            (format!("mx-07.host.example; {pass}"), "*.host.example", true),
            (format!("otherhost.example; {pass}"), "*.host.example", false),
            (format!("spf=none (sender IP is 192.0.2.1); {pass}"), "none", true),
            (pass.to_owned(), "mx", false),
        ] {
            assert_eq!(vouches(&headers, server, "ana@example.com"), counts, "{headers}");
        }
    }

    #[test]
    fn only_a_pass_for_the_senders_own_domain_or_login_counts() {
        for (results, counts) in [
            (
                "dkim=pass header.i=@example.com header.s=a;\r\n spf=softfail (mx: a; b) smtp.mailfrom=x@other.example",
                true,
            ),
            ("DMARC=Pass (p=REJECT sp=REJECT dis=NONE) header.from=Example.com", true),
            ("spf=pass smtp.mailfrom=\"bounce=1\"@example.com", true),
            ("auth=pass (PLAIN) smtp.auth=ana@example.com", true),
            ("auth=pass smtp.auth=ben@example.com; spf=pass smtp.mailfrom=example.com", false),
            (
                r#"spf=pass ("a) smtp.mailfrom=example.com; x=y ("@other.example) smtp.mailfrom=other.example"#,
                false,
            ),
            ("dkim=pass header.d=example.com.other.example; spf=pass smtp.helo=example.com", false),
            ("spf=pass smtp.mailfrom=example.com; dmarc=fail header.from=example.com", false),
            ("dkim=fail header.d=example.com", false),
            ("none", false),
        ] {
            assert_eq!(
                vouches(
                    &format!("mx.example.com 1; {results}"),
                    "mx.example.com",
                    "ana@example.com"
                ),
                counts,
                "{results}"
            );
            assert!(!vouches(
                &format!("mx.other.example; {results}"),
                "mx.example.com",
                "ana@example.com"
            ));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_in_a_comment_or_in_quotes_vouches(theirs in r#"(; ?dmarc=pass header\.from=example\.com|@example\.com|[ ;()"\\é]){0,6}"#) {
            let escaped = |special: &str| String::from_iter(theirs.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])));
            let header = format!("mx; spf=pass ({}) smtp.mailfrom=\"{}\"@other.example", escaped("()\\"), escaped("\"\\"));
            prop_assert!(!vouches(&header, "mx", "ana@example.com"));
            prop_assert_eq!(vouches(&header, "mx", "eve@other.example"), !theirs.contains('"'));
        }
    }
}
