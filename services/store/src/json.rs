//! Values as TEXT columns.
//!
//! All free text is stored inside JSON, which escapes the NUL that Postgres would refuse.

use std::str::FromStr;

use dispatchd_domain::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow, error::BoxDynError};

pub(crate) fn encode(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(unencodable)
}

pub(crate) fn unencodable(error: impl Into<BoxDynError>) -> sqlx::Error {
    sqlx::Error::Encode(error.into())
}

pub(crate) trait Columns {
    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T>;
    fn id<T: FromStr<Err = dispatchd_domain::Error>>(&self, column: &str) -> sqlx::Result<T>;
    fn time(&self, column: &str) -> sqlx::Result<Option<Timestamp>>;
    /// Whether a number is not zero.
    fn flag(&self, column: &str) -> sqlx::Result<bool>;
    fn optional_id<T: FromStr<Err = dispatchd_domain::Error>>(
        &self,
        column: &str,
    ) -> sqlx::Result<Option<T>>;
}

impl Columns for AnyRow {
    /// SQL's NULL reads as JSON's.
    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        let text: Option<String> = self.try_get(column)?;
        serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(sqlx::Error::decode)
    }

    fn id<T: FromStr<Err = dispatchd_domain::Error>>(&self, column: &str) -> sqlx::Result<T> {
        self.try_get::<String, _>(column)?.parse().map_err(sqlx::Error::decode)
    }

    fn time(&self, column: &str) -> sqlx::Result<Option<Timestamp>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.map(Timestamp))
    }

    fn flag(&self, column: &str) -> sqlx::Result<bool> {
        Ok(self.try_get::<i64, _>(column)? != 0)
    }

    fn optional_id<T: FromStr<Err = dispatchd_domain::Error>>(
        &self,
        column: &str,
    ) -> sqlx::Result<Option<T>> {
        self.try_get::<Option<String>, _>(column)?.map(|_| self.id(column)).transpose()
    }
}
