//! The codes, access tokens and refresh tokens of OAuth. Each stands for a [`Token`], and ends with it.

use dispatchd_domain::{Audit, Result, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{Store, Token, sql::Sql, token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VoucherKind {
    Code,
    Access,
    Refresh,
}

pub struct Voucher {
    pub hash: String,
    pub kind: VoucherKind,
    /// For a code, what whoever uses it must show. For a refresh token, the hash of what it was given for.
    pub terms: String,
    pub expires_at: Timestamp,
}

impl VoucherKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Access => "access",
            Self::Refresh => "refresh",
        }
    }
}

impl Store {
    /// Stores a token that nobody holds, with the code that stands for it.
    pub async fn consent_create(&self, token: &Token, code: &Voucher, audit: Audit) -> Result<()> {
        self.change(token::insert(token, token.id.as_str()), [insert(token, code)], audit)
            .await
            .map(drop)
    }

    /// Unless it has expired.
    pub async fn voucher_get(
        &self,
        hash: &str,
        kind: VoucherKind,
    ) -> Result<Option<(Voucher, Token)>> {
        let sql = Sql::new(
            "SELECT terms, v.expires_at AS ends_at, t.org, id, subject, scopes, description, created_at,
                t.expires_at, revoked_at, is_session, resource, client_id
             FROM voucher v JOIN token t ON t.org = v.org AND t.id = v.token_id WHERE v.hash = $1 AND kind = $2",
        );
        let read = |row: AnyRow| {
            let (terms, expires_at) = (row.try_get("terms")?, Timestamp(row.try_get("ends_at")?));
            Ok((Voucher { hash: hash.to_owned(), kind, terms, expires_at }, token::token(row)?))
        };
        let found = self.row(sql.bind(hash).bind(kind.as_str()), read).await?;
        Ok(found.filter(|(voucher, _)| voucher.expires_at > Timestamp::now()))
    }

    /// Gives `new` for `old`, and has the token last as long as they do. Gives `false` if `old` was spent before `spent_since`.
    pub async fn voucher_exchange(
        &self,
        token: &Token,
        old: &Voucher,
        spent_since: Timestamp,
        new: &[Voucher],
    ) -> Result<bool> {
        let spend = Sql::new(
            "UPDATE voucher SET spent_at = COALESCE(spent_at, $2) WHERE hash = $1 AND COALESCE(spent_at >= $3, TRUE)",
        );
        let spend = spend.bind(old.hash.as_str()).bind(Timestamp::now().0).bind(spent_since.0);
        // Retries may have given several for one. Only one of those goes on, or a thief's would never be noticed.
        let siblings = Sql::new(
            "UPDATE voucher SET spent_at = $4 WHERE org = $1 AND token_id = $2 AND terms = $3 AND spent_at IS NULL",
        );
        let siblings = siblings
            .bind(token.org.as_str())
            .bind(token.id.as_str())
            .bind(old.terms.as_str())
            .bind(Timestamp::now().0);
        let extend = Sql::new("UPDATE token SET expires_at = $3 WHERE org = $1 AND id = $2");
        let extend = extend
            .bind(token.org.as_str())
            .bind(token.id.as_str())
            .bind(new.iter().map(|voucher| voucher.expires_at.0).max());
        self.change(
            spend,
            new.iter().map(|voucher| insert(token, voucher)).chain([siblings, extend]),
            None,
        )
        .await
    }
}

fn insert(token: &Token, voucher: &Voucher) -> Sql {
    Sql::new("INSERT INTO voucher (hash, org, token_id, kind, terms, expires_at) VALUES ($1, $2, $3, $4, $5, $6)")
        .bind(voucher.hash.as_str()).bind(token.org.as_str()).bind(token.id.as_str()).bind(voucher.kind.as_str())
        .bind(voucher.terms.as_str()).bind(voucher.expires_at.0)
}
