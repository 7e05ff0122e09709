//! Commands that wait for a person to let them in.

use dispatchd_domain::{Audit, Principal, Proof, Result, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store, Token,
    error::OrStoreError,
    json::{Columns, encode},
    sql::Sql,
    token,
};

const SELECT: &str = "SELECT user_code, wish, expires_at, org, subject, allowed FROM device";

pub struct Device {
    /// What the person compares with their terminal.
    pub user_code: String,
    pub wish: DeviceWish,
    pub expires_at: Timestamp,
    /// Who has decided, and whether they agreed.
    pub verdict: Option<(Principal, bool)>,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceWish {
    /// What it calls itself.
    pub name: String,
    /// With a space between them.
    pub scopes: String,
    /// `None` for a login.
    pub resource: Option<String>,
}

impl Store {
    pub async fn device_create(&self, hash: &str, device: &Device) -> Result<()> {
        let insert = Sql::new(
            "INSERT INTO device (hash, user_code, wish, expires_at) VALUES ($1, $2, $3, $4)",
        );
        let insert = insert
            .bind(hash)
            .bind(device.user_code.as_str())
            .bind(encode(&device.wish).or_store_error()?.as_str());
        self.change(insert.bind(device.expires_at.0), [], None).await.map(drop)
    }

    pub async fn device_by_hash(&self, hash: &str) -> Result<Option<Device>> {
        self.row(Sql::new(SELECT).then("WHERE hash = $1").bind(hash), device).await
    }

    pub async fn device_by_user_code(&self, code: &str) -> Result<Option<Device>> {
        self.row(Sql::new(SELECT).then("WHERE user_code = $1").bind(code), device).await
    }

    /// Gives `false` if someone has decided already.
    pub async fn device_decide(
        &self,
        code: &str,
        who: &Principal,
        is_allowed: bool,
        audit: Audit,
    ) -> Result<bool> {
        let decide = Sql::new(
            "UPDATE device SET org = $2, subject = $3, allowed = $4 WHERE user_code = $1 AND allowed IS NULL",
        );
        self.change(
            decide
                .bind(code)
                .bind(who.org.as_str())
                .bind(who.subject.as_str())
                .bind(i64::from(is_allowed)),
            [],
            audit,
        )
        .await
    }

    /// Gives `false` if it has had its token.
    pub async fn device_redeem(
        &self,
        hash: &str,
        (token, token_hash): (&Token, &str),
        audit: Audit,
    ) -> Result<bool> {
        self.change(
            Sql::new("DELETE FROM device WHERE hash = $1").bind(hash),
            [token::insert(token, token_hash)],
            audit,
        )
        .await
    }
}

fn device(row: AnyRow) -> sqlx::Result<Device> {
    let who = Option::zip(row.try_get("org")?, row.try_get("subject")?);
    let who = who.map(|(org, subject)| Principal { org, subject, proof: Proof::Session });
    Ok(Device {
        user_code: row.try_get("user_code")?,
        wish: row.json("wish")?,
        expires_at: Timestamp(row.try_get("expires_at")?),
        verdict: who.zip(row.try_get::<Option<i64>, _>("allowed")?.map(|allowed| allowed == 1)),
    })
}
