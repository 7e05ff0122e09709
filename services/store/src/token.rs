//! Bearer tokens, which are known here only by their hashes.

use std::collections::BTreeSet;

use dispatchd_domain::{Audit, Page, Paging, Result, Scope, Timestamp, TokenId};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    json::Columns,
    sql::{Order, Sql},
};

const SELECT: &str =
    "SELECT org, id, subject, scopes, description, created_at, expires_at, revoked_at FROM token";

#[derive(Debug)]
pub struct Token {
    pub org: String,
    pub id: TokenId,
    pub subject: String,
    pub scopes: BTreeSet<Scope>,
    pub description: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl Store {
    pub async fn token_create(&self, token: &Token, hash: &str, audit: Audit) -> Result<()> {
        let scopes = Vec::from_iter(token.scopes.iter().map(|scope| scope.as_str())).join(" ");
        let insert = Sql::new(
            "INSERT INTO token (hash, org, id, subject, scopes, description, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(hash)
        .bind(token.org.as_str())
        .bind(token.id.as_str())
        .bind(token.subject.as_str())
        .bind(scopes.as_str())
        .bind(token.description.as_str())
        .bind(token.created_at.0)
        .bind(token.expires_at.map(|at| at.0));
        self.change(insert, [], audit).await.map(drop)
    }

    pub async fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        self.row(Sql::new(SELECT).then("WHERE hash = $1").bind(hash), token).await
    }

    pub async fn token_get(&self, org: &str, id: &str) -> Result<Option<Token>> {
        self.row(Sql::new(SELECT).then("WHERE org = $1 AND id = $2").bind(org).bind(id), token)
            .await
    }

    pub async fn token_list(
        &self,
        org: &str,
        subject: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Token>> {
        let sql = Sql::new(SELECT).then("WHERE org = $1").bind(org).and("subject =", subject);
        self.page(sql, Order::Falling(&["id"]), paging, token).await
    }

    /// One that is revoked already stays as it is.
    pub async fn token_revoke(&self, mut token: Token, audit: Audit) -> Result<Token> {
        let at = *token.revoked_at.get_or_insert_with(Timestamp::now);
        let revoke = Sql::new(
            "UPDATE token SET revoked_at = $3 WHERE org = $1 AND id = $2 AND revoked_at IS NULL",
        );
        let revoke = revoke.bind(token.org.as_str()).bind(token.id.as_str()).bind(at.0);
        self.change(revoke, [], audit).await.map(|_| token)
    }
}

fn token(row: AnyRow) -> sqlx::Result<Token> {
    let scopes: String = row.try_get("scopes")?;
    Ok(Token {
        org: row.try_get("org")?,
        id: row.id("id")?,
        subject: row.try_get("subject")?,
        // A scope from a later release gives nothing here.
        scopes: scopes.split(' ').filter_map(|scope| scope.parse().ok()).collect(),
        description: row.try_get("description")?,
        created_at: Timestamp(row.try_get("created_at")?),
        expires_at: row.time("expires_at")?,
        revoked_at: row.time("revoked_at")?,
    })
}
