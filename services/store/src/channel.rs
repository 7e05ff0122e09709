//! Channels, who listens to each, and the destinations that are saved on them.

use dispatchd_domain::{Audit, DEFAULT_ORG, Destination, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    error::OrStoreError,
    json::{Columns, encode},
    lane::is_free,
    sql::Sql,
};

#[derive(Debug)]
pub struct ChannelRecord {
    pub name: String,
    /// `None` for one from `dispatchd.yaml`.
    pub settings: Option<Value>,
    /// The node that listens to it, or last did.
    pub listener: Option<String>,
    /// Whether this node listens to it or could.
    pub is_free: bool,
    pub health: Option<Health>,
}

/// What a channel's listener last found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// With the bot's name.
    Listening(String),
    Failing(String),
}

impl Store {
    pub async fn channel_list(&self) -> Result<Vec<ChannelRecord>> {
        let is_free = is_free(self.database.is_postgres());
        let sql = self.as_claimant(format!(
            "SELECT name, settings, owner, health, CAST(CASE WHEN {is_free} THEN 1 ELSE 0 END AS BIGINT) AS free
             FROM channel ORDER BY name"
        ));
        let read = |row: AnyRow| {
            Ok(ChannelRecord {
                name: row.try_get("name")?,
                settings: row.json("settings")?,
                listener: row.try_get("owner")?,
                is_free: row.try_get::<i64, _>("free")? == 1,
                health: row.json("health")?,
            })
        };
        self.rows(sql, read).await
    }

    /// Makes one, or replaces its settings.
    pub async fn channel_set(&self, name: &str, settings: &Value, audit: Audit) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO channel (name, org, settings) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET settings = $3, health = NULL",
        );
        let sql = sql.bind(name).bind(DEFAULT_ORG).bind(settings.to_string().as_str());
        self.change(sql, [], audit).await.map(drop)
    }

    /// Its identities go too, since another bot may be given its name.
    pub async fn channel_delete(&self, name: &str, audit: Audit) -> Result<bool> {
        let delete = Sql::new("DELETE FROM channel WHERE name = $1 AND settings IS NOT NULL");
        let identities = Sql::new("DELETE FROM chat_identity WHERE channel = $1");
        self.change(delete.bind(name), [identities.bind(name)], audit).await
    }

    /// Makes this node the channel's listener, unless a live one has it. Gives whether it did.
    pub async fn channel_claim(&self, name: &str) -> Result<bool> {
        let row = Sql::new(
            "INSERT INTO channel (name, org) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING",
        );
        let is_free = is_free(self.database.is_postgres());
        let claim = self.as_claimant(format!(
            "UPDATE channel SET owner = $1, health = NULL WHERE name = $3 AND {is_free}"
        ));
        Ok(self.change_each(vec![row.bind(name).bind(DEFAULT_ORG), claim.bind(name)]).await? > 0)
    }

    /// Deletes the row of one that `dispatchd.yaml` no longer has, unless another node listens to it.
    pub async fn channel_forget(&self, name: &str) -> Result<()> {
        let is_free = is_free(self.database.is_postgres());
        let delete = self.as_claimant(format!(
            "DELETE FROM channel WHERE name = $3 AND settings IS NULL AND {is_free}"
        ));
        self.change_each(vec![delete.bind(name)]).await.map(drop)
    }

    /// So that another node takes over at once.
    pub async fn channels_release(&self) -> Result<()> {
        let release = Sql::new("UPDATE channel SET owner = NULL, health = NULL WHERE owner = $1");
        self.change_each(vec![release.bind(self.node.as_str())]).await.map(drop)
    }

    pub async fn channel_report(&self, name: &str, health: &Health) -> Result<()> {
        let report = Sql::new("UPDATE channel SET health = $3 WHERE owner = $1 AND name = $2");
        let health = encode(health).or_store_error()?;
        self.change_each(vec![report.bind(self.node.as_str()).bind(name).bind(health.as_str())])
            .await
            .map(drop)
    }

    pub async fn destination_list(&self) -> Result<Vec<Destination>> {
        let all = Sql::new("SELECT destination FROM destination ORDER BY name");
        self.rows(all, |row| row.json("destination")).await
    }

    pub async fn destination_set(&self, destination: &Destination, audit: Audit) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO destination (name, org, destination) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET destination = $3",
        );
        let whole = encode(destination).or_store_error()?;
        let sql = sql.bind(destination.name.as_str()).bind(DEFAULT_ORG).bind(whole.as_str());
        self.change(sql, [], audit).await.map(drop)
    }

    pub async fn destination_delete(&self, name: &str, audit: Audit) -> Result<bool> {
        self.change(Sql::new("DELETE FROM destination WHERE name = $1").bind(name), [], audit).await
    }

    /// A statement with the two values that [`is_free`] takes.
    pub(crate) fn as_claimant(&self, text: String) -> Sql {
        Sql::new(text).bind(self.node.as_str()).bind(i64::from(self.lease.may_take_over()))
    }
}
