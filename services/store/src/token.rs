//! Bearer tokens and sessions, which are known here only by their hashes.

use std::{collections::BTreeSet, time::Duration};

use dispatchd_domain::{Audit, Page, Paging, Principal, Result, Scope, Timestamp, TokenId};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    json::Columns,
    password::void_tickets,
    sql::{Order, Sql},
};

const SELECT: &str = "SELECT org, id, subject, scopes, description, created_at, expires_at, revoked_at, is_session, resource, client_id FROM token";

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
    /// Whether it is for a cookie, and not for the `Authorization` header.
    pub is_session: bool,
    /// The one MCP address at which it works, if it is bound to one.
    pub resource: Option<String>,
    /// The OAuth client that holds vouchers for it.
    pub client: Option<String>,
}

impl Token {
    pub fn new(
        who: &Principal,
        scopes: BTreeSet<Scope>,
        description: &str,
        life: Option<Duration>,
    ) -> Self {
        let now = Timestamp::now();
        Self {
            org: who.org.clone(),
            id: TokenId::generate(),
            subject: who.subject.clone(),
            scopes,
            description: description.to_owned(),
            created_at: now,
            expires_at: life.map(|life| now.plus(life)),
            revoked_at: None,
            is_session: false,
            resource: None,
            client: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|end| end > Timestamp::now())
    }
}

impl Store {
    pub async fn token_create(&self, token: &Token, hash: &str, audit: Audit) -> Result<()> {
        self.change(insert(token, hash), [], audit).await.map(drop)
    }

    /// Gives `false` if `password`, the hash that was checked, has been replaced meanwhile.
    pub async fn session_create(
        &self,
        token: &Token,
        hash: &str,
        password: Option<&str>,
        audit: Audit,
    ) -> Result<bool> {
        let unchanged = hold(&token.org, &token.subject).and("password =", password);
        self.change(unchanged, [insert(token, hash)], audit).await
    }

    pub async fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        self.row(Sql::new(SELECT).then("WHERE hash = $1").bind(hash), token).await
    }

    /// The one with this hash, or for which a voucher with it stands.
    pub async fn token_behind(&self, hash: &str) -> Result<Option<Token>> {
        let by_voucher = "WHERE (org, id) IN (SELECT org, token_id FROM voucher WHERE hash = $1)";
        match self.token_by_hash(hash).await? {
            None => self.row(Sql::new(SELECT).then(by_voucher).bind(hash), token).await,
            found => Ok(found),
        }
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
        let sql = Sql::new(SELECT)
            .then("WHERE org = $1 AND is_session = 0")
            .bind(org)
            .and("subject =", subject);
        self.page(sql, Order::Falling(&["id"]), paging, token).await
    }

    /// Those that have not ended, the newest first.
    pub async fn session_list(&self, who: &Principal, paging: &Paging) -> Result<Page<Token>> {
        let sql = Sql::new(SELECT).then("WHERE org = $1 AND subject = $2 AND is_session = 1 AND revoked_at IS NULL AND expires_at > $3");
        let sql = sql.bind(who.org.as_str()).bind(who.subject.as_str()).bind(Timestamp::now().0);
        self.page(sql, Order::Falling(&["id"]), paging, token).await
    }

    /// Their links end too.
    pub async fn sessions_end(&self, who: &Principal, audit: Audit) -> Result<()> {
        self.change(
            hold(&who.org, &who.subject),
            [end_sessions(who), void_tickets(&who.org, &who.subject)],
            audit,
        )
        .await
        .map(drop)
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

/// Locks the member's row, so that opening a session and ending them all come one after the other.
fn hold(org: &str, subject: &str) -> Sql {
    Sql::new("UPDATE member SET password = password WHERE org = $1 AND subject = $2")
        .bind(org)
        .bind(subject)
}

pub(crate) fn insert(token: &Token, hash: &str) -> Sql {
    let scopes = Scope::spell(&token.scopes);
    Sql::new(
        "INSERT INTO token (hash, org, id, subject, scopes, description, created_at, expires_at, is_session, resource, client_id)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    )
    .bind(hash).bind(token.org.as_str()).bind(token.id.as_str()).bind(token.subject.as_str()).bind(scopes.as_str())
    .bind(token.description.as_str()).bind(token.created_at.0).bind(token.expires_at.map(|at| at.0)).bind(i64::from(token.is_session)).bind(token.resource.as_deref()).bind(token.client.as_deref())
}

pub(crate) fn end_sessions(who: &Principal) -> Sql {
    Sql::new("DELETE FROM token WHERE org = $1 AND subject = $2 AND is_session = 1")
        .bind(who.org.as_str())
        .bind(who.subject.as_str())
}

pub(crate) fn token(row: AnyRow) -> sqlx::Result<Token> {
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
        is_session: row.flag("is_session")?,
        resource: row.try_get("resource")?,
        client: row.try_get("client_id")?,
    })
}
