//! Results that were cut for the model. They are kept beside the journal, so that no replay loads them.

use std::ops::Range;

use dispatchd_domain::{CallId, Result};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    json::{Columns, encode},
    sql::Sql,
    tx::Tx,
};

/// A read costs what it returns, and at most this much more at each end.
const PIECE_BYTES: usize = 256 << 10;

/// A stretch of a result.
#[derive(Debug, PartialEq)]
pub struct Excerpt {
    pub start: usize,
    pub text: String,
    /// The length of the whole result.
    pub length: usize,
}

impl Store {
    /// Whole characters, from the one that holds the range's first byte: at least one, and no more
    /// than fit. `None` if the call has no long result, or it ends before the range.
    pub async fn long_result_read(
        &self,
        call: &CallId,
        range: Range<usize>,
    ) -> Result<Option<Excerpt>> {
        let number = |bytes: usize| i64::try_from(bytes).unwrap_or(i64::MAX);
        let sql = Sql::new("SELECT start, length, piece FROM long_result WHERE call_id = $1 AND start > $2 AND start < $3 ORDER BY start")
            .bind(call.to_string().as_str())
            .bind(number(range.start) - number(PIECE_BYTES))
            .bind(number(range.end));
        let read = |row: AnyRow| {
            let bytes = |column| {
                usize::try_from(row.try_get::<i64, _>(column)?).map_err(sqlx::Error::decode)
            };
            Ok(Excerpt {
                start: bytes("start")?,
                text: row.json("piece")?,
                length: bytes("length")?,
            })
        };
        let pieces = self.rows(sql, read).await?.into_iter();
        let joined =
            pieces.reduce(|so_far, next| Excerpt { text: so_far.text + &next.text, ..so_far });
        Ok(joined
            .filter(|joined| range.start < joined.length)
            .map(|joined| joined.narrowed(&range)))
    }
}

impl Excerpt {
    fn narrowed(self, to: &Range<usize>) -> Self {
        let from = self.text.floor_char_boundary(to.start.saturating_sub(self.start));
        let end = self
            .text
            .floor_char_boundary(from + to.len())
            .max(self.text.ceil_char_boundary(from + 1));
        Self { start: self.start + from, text: self.text[from..end].to_owned(), ..self }
    }
}

impl Tx<'_> {
    pub(crate) async fn long_result_insert(
        &mut self,
        org: &str,
        call: &CallId,
        text: &str,
    ) -> sqlx::Result<()> {
        let number =
            |bytes: usize| i64::try_from(bytes).map_err(|error| sqlx::Error::Encode(error.into()));
        for (start, piece) in pieces(text, PIECE_BYTES) {
            sqlx::query("INSERT INTO long_result (call_id, start, length, org, piece) VALUES ($1, $2, $3, $4, $5)")
                .bind(call.to_string())
                .bind(number(start)?)
                .bind(number(text.len())?)
                .bind(org)
                .bind(encode(&piece)?)
                .execute(self.sql().await?)
                .await?;
        }
        Ok(())
    }
}

/// Each piece with its start. `max_bytes` must hold any one character.
fn pieces(text: &str, max_bytes: usize) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end = text.floor_char_boundary(start + max_bytes);
        (start < end).then(|| (start, &text[start..end]))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn pieces_and_excerpts_give_the_text_back(text in "[aé😀]{0,40}", piece in 4_usize..12, page in 1_usize..9) {
            let mut joined = String::new();
            for (start, part) in pieces(&text, piece) {
                prop_assert!(start == joined.len() && part.len() <= piece);
                joined += part;
            }
            let mut read = String::new();
            while read.len() < text.len() {
                let whole = Excerpt { start: 0, text: joined.clone(), length: text.len() };
                let excerpt = whole.narrowed(&(read.len()..read.len() + page));
                prop_assert!(excerpt.start == read.len() && (1..=page.max(4)).contains(&excerpt.text.len()));
                read += &excerpt.text;
            }
            prop_assert_eq!(read, text);
        }
    }
}
