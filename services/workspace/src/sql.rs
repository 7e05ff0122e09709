//! As much of SQL as it takes to find statements and parameters, in both engines' dialects.

use crate::problem::{Flaw, flaw};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Statement {
    /// With no comments, and with `$1`, `$2` and so on for `names`.
    pub(crate) sql: String,
    pub(crate) names: Vec<String>,
    /// The first placeholder in a style other than `:name`.
    pub(crate) foreign_placeholder: Option<String>,
}

impl Statement {
    /// dispatchd wraps the statements in a transaction, which a `COMMIT` among them would cut short.
    pub(crate) fn refuse_transaction_control(&self) -> Result<(), Flaw> {
        let words: Vec<_> = self.sql.split_whitespace().take(2).map(str::to_uppercase).collect();
        // A bare END also closes the body of a trigger, so only the BEGIN that goes with it is refused.
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["ROLLBACK", "TO"] => Ok(()),
            [word @ ("BEGIN" | "COMMIT" | "ROLLBACK"), ..]
            | [word @ ("START" | "END"), "TRANSACTION"] => Err(flaw(
                format!("{word} cannot be used here"),
                "Remove it. The statements already run in one transaction.",
            )),
            _ => Ok(()),
        }
    }
}

/// Splits at `;`, drops comments and numbers each `:name`, leaving quoted text alone.
pub(crate) fn split(mut rest: &str) -> Result<Vec<Statement>, Flaw> {
    let (mut statements, mut current) = (Vec::new(), Statement::default());
    while !rest.is_empty() {
        let (token, length) = next_token(rest)?;
        let (text, after) = rest.split_at(length);
        match token {
            Token::Plain => current.sql.push_str(text),
            Token::Comment => current.sql.push(' '),
            Token::End => statements.push(std::mem::take(&mut current)),
            Token::Foreign => {
                current.foreign_placeholder.get_or_insert_with(|| text.to_owned());
            }
            Token::Parameter => {
                let name = &text[1..];
                let index =
                    current.names.iter().position(|known| known == name).unwrap_or_else(|| {
                        current.names.push(name.to_owned());
                        current.names.len() - 1
                    });
                current.sql.push_str(&format!("${}", index + 1));
            }
        }
        rest = after;
    }
    statements.push(current);
    statements.retain(|statement| !statement.sql.trim().is_empty());
    Ok(statements)
}

/// One statement of a model's, with no comments, and with `$1`, `$2` and so on for its `count` values.
/// A `?` is one of those only if there are values and no `$1`, since it is also an operator of Postgres.
pub fn positional(mut rest: &str, count: usize) -> dispatchd_domain::Result<String> {
    let mut tokens = Vec::new();
    while !rest.is_empty() {
        let (token, length) = next_token(rest)?;
        let text;
        (text, rest) = rest.split_at(length);
        tokens.push(if matches!(token, Token::Comment) {
            (Token::Plain, " ")
        } else {
            (token, text)
        });
    }
    while tokens
        .pop_if(|(token, text)| matches!(token, Token::End) || text.trim().is_empty())
        .is_some()
    {}

    let number = |text: &str| text.strip_prefix(['$', '?'])?.parse::<usize>().ok();
    let takes_marks = count > 0
        && !tokens
            .iter()
            .any(|(token, text)| matches!(token, Token::Foreign) && number(text).is_some());
    let (mut sql, mut highest) = (String::new(), 0);
    for (token, text) in tokens {
        match (token, number(text).or((takes_marks && text == "?").then_some(highest + 1))) {
            (Token::End, _) => {
                return Err(
                    flaw("the SQL holds more than one statement", "Send each by itself.").into()
                );
            }
            (Token::Foreign, Some(number)) => {
                highest = highest.max(number);
                sql += &format!("${number}");
            }
            _ => sql += text,
        }
    }
    if highest != count {
        let remedy = "Write $1, $2 and so on, and give their values as `args`.";
        return Err(flaw(
            format!(
                "the SQL takes {}, and has {count}",
                dispatchd_domain::counted(highest, "value")
            ),
            remedy,
        )
        .into());
    }
    Ok(sql.trim_start().to_owned())
}

enum Token {
    Plain,
    Comment,
    Parameter,
    Foreign,
    End,
}

/// The kind and the length in bytes of the token that `sql` starts with.
fn next_token(sql: &str) -> Result<(Token, usize), Flaw> {
    let word_end = |from: usize| {
        from + sql[from..]
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(sql.len() - from)
    };
    let closed_by = |from: usize, closer: &str| {
        let end = sql[from..].find(closer).map(|at| from + at + closer.len());
        end.ok_or_else(|| {
            flaw(
                format!("`{}` is never closed in the SQL", &sql[..from]),
                format!("Close it with {closer}."),
            )
        })
    };
    let starts_word = |c: char| c.is_alphabetic() || c == '_';

    let mut chars = sql.chars();
    Ok(match (chars.next().unwrap_or_default(), chars.next().unwrap_or_default()) {
        (';', _) => (Token::End, 1),
        ('-', '-') => (Token::Comment, sql.find('\n').unwrap_or(sql.len())),
        ('/', '*') => (Token::Comment, closed_by(2, "*/")?),
        (':', ':') => (Token::Plain, 2),
        (':', next) if starts_word(next) => (Token::Parameter, word_end(1)),
        // A doubled quote reads as two strings side by side, which comes to the same.
        ('\'' | '"' | '`', _) => (Token::Plain, closed_by(1, &sql[..1])?),
        ('E' | 'e', '\'') => {
            (Token::Plain, escape_string_end(sql).map_or_else(|| closed_by(2, "'"), Ok)?)
        }
        ('$', _) if sql[word_end(1)..].starts_with('$') => {
            let tag = &sql[..=word_end(1)];
            (Token::Plain, closed_by(tag.len(), tag)?)
        }
        ('@', '@') => (Token::Plain, 2),
        ('$' | '?', _) => (Token::Foreign, word_end(1)),
        ('@', next) if starts_word(next) => (Token::Foreign, word_end(1)),
        (first, _) if starts_word(first) => (Token::Plain, word_end(0)),
        (first, _) => (Token::Plain, first.len_utf8()),
    })
}

/// The end of Postgres's `E'…'`, in which a backslash escapes.
fn escape_string_end(sql: &str) -> Option<usize> {
    let mut chars = sql.char_indices().skip(2);
    loop {
        match chars.next()? {
            (at, '\'') if !sql[at + 1..].starts_with('\'') => return Some(at + 1),
            (_, '\\' | '\'') => drop(chars.next()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// A piece of SQL, and what must become of it.
    fn piece() -> impl Strategy<Value = (String, String)> {
        let kept = prop_oneof![
            r"'([a:;é $\-]|''){0,6}'",
            r#""[a:;' ]{0,6}""#,
            r"E'([a:;]|\\'){0,6}'",
            r"\$x\$[a:;' ]{0,6}\$x\$",
            "x::text",
            "[aé=(),1]{1,4}",
        ];
        let comment = prop_oneof![
            r"/\*[a:;' ]{0,6}\*/".prop_map(|text| (text, " ")),
            r"--[a:;' ]{0,6}\n".prop_map(|text| (text, " \n"))
        ];
        prop_oneof![
            4 => kept.prop_map(|text| (text.clone(), text)),
            1 => comment.prop_map(|(text, left)| (text, left.to_owned())),
            1 => Just((":id".to_owned(), "$1".to_owned())),
        ]
    }

    proptest! {
            #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

            #[test]
            fn only_bare_names_become_parameters(statements in prop::collection::vec(prop::collection::vec(piece(), 0..8), 1..4)) {
                let (mut sql, mut expected) = (String::new(), Vec::new());
                for pieces in statements {
                    let (given, bound): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
                    sql += &format!("SELECT {};", given.join(" "));
                    let names = given.iter().find(|piece| *piece == ":id").map(|_| "id".to_owned());
                    expected.push(Statement { foreign_placeholder: None, sql: format!("SELECT {}", bound.join(" ")), names: Vec::from_iter(names) });
                }
                prop_assert_eq!(split(&sql), Ok(expected));
            }

            #[test]
            fn only_bare_marks_are_numbered(pieces in prop::collection::vec(piece(), 0..8)) {
                let (given, kept): (Vec<_>, Vec<_>) = pieces.into_iter().filter(|(given, _)| given != ":id").unzip();
                let sql = format!("SELECT ? {} '?' ?;", given.join(" "));
                prop_assert_eq!(positional(&sql, 2), Ok(format!("SELECT $1 {} '?' $2", kept.join(" "))));
                prop_assert!(positional(&sql, 1).is_err());
                prop_assert!(positional(&(sql + "SELECT 1"), 2).is_err());
            }

            #[test]
            fn any_text_is_split_with_no_name_made_up(sql in r#"[aEé1:;'"`$*/\\\n {-]{0,16}"#) {
                for statement in split(&sql).unwrap_or_default() {
                    let made_up = statement.names.iter().find(|name| !sql.contains(&format!(":{name}")));
    prop_assert_eq!(made_up, None);
                }
            }
        }
}
