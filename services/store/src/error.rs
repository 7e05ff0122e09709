use dispatchd_domain::{Code, Error, Result};

pub(crate) trait OrStoreError<T> {
    fn or_store_error(self) -> Result<T>;
}

impl<T> OrStoreError<T> for sqlx::Result<T> {
    fn or_store_error(self) -> Result<T> {
        self.map_err(|error| store_error(&error))
    }
}

pub(crate) fn store_error(error: &sqlx::Error) -> Error {
    let cause = error
        .as_database_error()
        .map_or_else(|| error.to_string(), |error| error.message().to_owned());
    if is_our_fault(error) {
        Code::Internal.because(format!("The database refused a statement: {cause}"))
    } else {
        Code::StoreUnavailable.because(format!("The database cannot be used right now: {cause}"))
    }
}

/// Whether the same statement would fail again on a healthy database.
fn is_our_fault(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| match (code.len(), code.get(..2)) {
                // SQLSTATE classes: bad data, broken constraint, bad statement, past a fixed limit.
                (5, class) => matches!(class, Some("22" | "23" | "42" | "54")),
                // SQLite's primary codes: ERROR, TOOBIG, CONSTRAINT.
                _ => code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 1 | 18 | 19)),
            })
        }
        sqlx::Error::Decode(_)
        | sqlx::Error::Encode(_)
        | sqlx::Error::ColumnDecode { .. }
        | sqlx::Error::RowNotFound => true,
        _ => false,
    }
}
