//! Which member a platform's user is, and the codes by which they prove it.

use dispatchd_domain::{Audit, DEFAULT_ORG, Page, Paging, ParcelId, Result, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    sql::{Order, Sql},
};

const SELECT: &str =
    "SELECT channel, user_id, subject, by_code, updated_at FROM chat_identity WHERE TRUE";

#[derive(Clone, Debug)]
pub struct ChatIdentity {
    pub channel: String,
    pub user: String,
    pub subject: String,
    /// Otherwise the platform has vouched for their email.
    pub by_code: bool,
    pub updated_at: Timestamp,
}

impl Store {
    pub async fn identity_get(&self, channel: &str, user: &str) -> Result<Option<ChatIdentity>> {
        self.row(
            Sql::new(SELECT).and("channel =", Some(channel)).and("user_id =", Some(user)),
            identity,
        )
        .await
    }

    pub async fn identity_list(
        &self,
        channel: Option<&str>,
        subject: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<ChatIdentity>> {
        let sql = Sql::new(SELECT).and("channel =", channel).and("subject =", subject);
        self.page(sql, Order::Rising(&["channel", "user_id"]), paging, identity).await
    }

    pub async fn identity_set(&self, identity: &ChatIdentity, audit: Option<Audit>) -> Result<()> {
        self.change(upsert(identity), [], audit).await.map(drop)
    }

    pub async fn identity_delete(&self, channel: &str, user: &str, audit: Audit) -> Result<bool> {
        let delete = Sql::new("DELETE FROM chat_identity WHERE channel = $1 AND user_id = $2");
        self.change(delete.bind(channel).bind(user), [], audit).await
    }

    pub async fn link_code_create(
        &self,
        hash: &str,
        subject: &str,
        expires_at: Timestamp,
        audit: Audit,
    ) -> Result<()> {
        let insert = Sql::new(
            "INSERT INTO link_code (hash, org, subject, expires_at) VALUES ($1, $2, $3, $4)",
        );
        let expired =
            Sql::new("DELETE FROM link_code WHERE expires_at < $1").bind(Timestamp::now().0);
        self.change(
            insert.bind(hash).bind(DEFAULT_ORG).bind(subject).bind(expires_at.0),
            [expired],
            audit,
        )
        .await
        .map(drop)
    }

    /// Whom a code is for, unless it has expired.
    pub async fn link_code_subject(&self, hash: &str) -> Result<Option<String>> {
        let sql = Sql::new("SELECT subject FROM link_code WHERE hash = $1 AND expires_at > $2");
        self.row(sql.bind(hash).bind(Timestamp::now().0), |row| row.try_get("subject")).await
    }

    /// Gives `false`, and links nothing, if another message than this one has used the code.
    pub async fn link_code_use(
        &self,
        hash: &str,
        message: &ParcelId,
        identity: &ChatIdentity,
        audit: Audit,
    ) -> Result<bool> {
        let spend = Sql::new(
            "UPDATE link_code SET used_by = $2 WHERE hash = $1 AND COALESCE(used_by, $2) = $2",
        );
        self.change(spend.bind(hash).bind(message.as_str()), [upsert(identity)], audit).await
    }
}

fn upsert(identity: &ChatIdentity) -> Sql {
    Sql::new(
        "INSERT INTO chat_identity (channel, user_id, org, subject, by_code, updated_at) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (channel, user_id) DO UPDATE SET subject = $4, by_code = $5, updated_at = $6",
    )
    .bind(identity.channel.as_str())
    .bind(identity.user.as_str())
    .bind(DEFAULT_ORG)
    .bind(identity.subject.as_str())
    .bind(i64::from(identity.by_code))
    .bind(identity.updated_at.0)
}

fn identity(row: AnyRow) -> sqlx::Result<ChatIdentity> {
    Ok(ChatIdentity {
        channel: row.try_get("channel")?,
        user: row.try_get("user_id")?,
        subject: row.try_get("subject")?,
        by_code: row.try_get::<i64, _>("by_code")? == 1,
        updated_at: Timestamp(row.try_get("updated_at")?),
    })
}
