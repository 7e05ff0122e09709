//! The `sql` runner's definition: statements whose `:name`s have become bound parameters.

use super::substitution::Substitution;
use crate::{
    Kind,
    problem::{Flaw, flaw},
};

#[derive(Debug)]
pub struct SqlRunner {
    /// Run in one transaction. The last one gives the result.
    pub statements: Vec<Statement>,
}

#[derive(Debug)]
pub struct Statement {
    /// With `$1`, `$2` and so on, which both engines take.
    pub sql: String,
    pub parameters: Vec<Source>,
}

#[derive(Debug)]
pub enum Source {
    Field(String, Kind),
    UserEmail,
    OrgId,
}

impl SqlRunner {
    pub(super) fn resolve(sql: &str, substitution: &mut Substitution<'_>) -> Option<Self> {
        let split = substitution.document.check("/sql", split(sql))?;
        let mut source = |name: String| match name.as_str() {
            // These win over input fields, so that a caller cannot claim to be someone else.
            "user_email" => Source::UserEmail,
            "org_id" => Source::OrgId,
            _ => {
                substitution.document.check("/sql", substitution.field(&name));
                let kind = substitution
                    .input
                    .map_or(Kind::Text, |input| Kind::of_field(input.json(), &name));
                Source::Field(name, kind)
            }
        };
        let bind = |Named { sql, names }| Statement {
            sql,
            parameters: names.into_iter().map(&mut source).collect(),
        };
        Some(Self { statements: split.into_iter().map(bind).collect() })
    }
}

#[derive(Debug, Default, PartialEq)]
struct Named {
    sql: String,
    names: Vec<String>,
}

/// Splits at `;`, drops comments and numbers each `:name`, leaving quoted text alone.
fn split(mut rest: &str) -> Result<Vec<Named>, Flaw> {
    let (mut statements, mut current) = (Vec::new(), Named::default());
    while !rest.is_empty() {
        let (token, length) = next_token(rest)?;
        let (text, after) = rest.split_at(length);
        match token {
            Token::Plain => current.sql.push_str(text),
            Token::Comment => current.sql.push(' '),
            Token::End => statements.push(std::mem::take(&mut current)),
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
    if statements.is_empty() {
        return Err(flaw(
            "`sql` holds no statement",
            "Write one, such as SELECT * FROM orders WHERE id = :order.",
        ));
    }
    Ok(statements)
}

enum Token {
    Plain,
    Comment,
    Parameter,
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
                format!("`{}` is never closed in `sql`", &sql[..from]),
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
        ('$', next) if next == '{' || next.is_ascii_digit() => {
            return Err(flaw(
                "`sql` holds a `$` placeholder",
                "Write :field for each value. It is bound, never pasted.",
            ));
        }
        ('$', _) if sql[word_end(1)..].starts_with('$') => {
            let tag = &sql[..=word_end(1)];
            (Token::Plain, closed_by(tag.len(), tag)?)
        }
        (first, _) if starts_word(first) => (Token::Plain, word_end(0)),
        (first, _) => (Token::Plain, first.len_utf8()),
    })
}

/// The end of Postgres's `E'…'`, in which a backslash escapes.
fn escape_string_end(sql: &str) -> Option<usize> {
    let mut chars = sql.char_indices().skip(2);
    loop {
        match chars.next()? {
            (at, '\'') => return Some(at + 1),
            (_, '\\') => drop(chars.next()),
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
                expected.push(Named { sql: format!("SELECT {}", bound.join(" ")), names: Vec::from_iter(names) });
            }
            prop_assert_eq!(split(&sql), Ok(expected));
        }

        #[test]
        fn any_text_is_split_or_refused(sql in r#"[aEé1:;'"`$*/\\\n {-]{0,16}"#) {
            prop_assert!(split(&sql).is_err() || sql.contains(|c: char| c != ';' && !c.is_whitespace()));
        }
    }
}
