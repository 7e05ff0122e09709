//! The vault's rows. Only ciphertext comes here.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{AppName, Audit, Origin, Page, Paging, Result, SecretName, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    error::OrStoreError,
    json::{Columns, encode},
    sql::{Order, Sql},
};

const SELECT: &str = "
    SELECT org, owner, name, key_version, sealed, origins, updated_at,
           (SELECT COALESCE(string_agg(app, '\n'), '') FROM secret_grant g
            WHERE g.org = secret.org AND g.owner = secret.owner AND g.name = secret.name) AS apps
    FROM secret";

const IS_THIS: &str = "org = $1 AND owner = $2 AND name = $3";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretId {
    pub org: String,
    /// A person's email, or `None` for the workspace.
    pub owner: Option<String>,
    pub name: SecretName,
}

#[derive(Debug)]
pub struct Ciphertext {
    pub key_version: i64,
    pub sealed: String,
}

#[derive(Debug)]
pub struct SecretRecord {
    pub id: SecretId,
    pub ciphertext: Ciphertext,
    pub origins: BTreeSet<Origin>,
    pub apps: BTreeSet<AppName>,
    pub updated_at: Timestamp,
}

/// A data key, encrypted by a master key.
#[derive(Debug)]
pub struct VaultKey {
    pub version: i64,
    /// The master key's fingerprint.
    pub master: String,
    pub sealed: String,
}

impl SecretId {
    /// A statement whose `$1`, `$2` and `$3` are this secret's key.
    pub(crate) fn sql(&self, text: impl Into<String>) -> Sql {
        let owner = self.owner.as_deref().unwrap_or_default();
        Sql::new(text).bind(self.org.as_str()).bind(owner).bind(self.name.as_str())
    }
}

impl Store {
    /// The oldest first.
    pub async fn vault_keys(&self) -> Result<Vec<VaultKey>> {
        let all = Sql::new("SELECT version, master, sealed FROM vault_key ORDER BY version");
        self.rows(all, vault_key).await
    }

    pub async fn vault_key(&self, version: i64) -> Result<Option<VaultKey>> {
        let one = Sql::new("SELECT version, master, sealed FROM vault_key WHERE version = $1");
        self.row(one.bind(version), vault_key).await
    }

    /// Adds a data key and replaces the older ones, in one write. Gives `false`, and changes
    /// nothing, if another process has taken that version.
    pub async fn vault_key_add(
        &self,
        new: &VaultKey,
        older: &[VaultKey],
        audit: Option<Audit>,
    ) -> Result<bool> {
        let sql = |text: &str, key: &VaultKey| {
            Sql::new(text).bind(key.version).bind(key.master.as_str()).bind(key.sealed.as_str())
        };
        let insert = "INSERT INTO vault_key (version, master, sealed) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let replace = "UPDATE vault_key SET master = $2, sealed = $3 WHERE version = $1";
        let older = Vec::from_iter(older.iter().map(|key| sql(replace, key)));
        self.change(sql(insert, new), older, audit).await
    }

    /// With no origins, an existing secret keeps its own. It keeps its grants in any case.
    pub async fn secret_set(
        &self,
        id: &SecretId,
        ciphertext: &Ciphertext,
        origins: &BTreeSet<Origin>,
        audit: Audit,
    ) -> Result<()> {
        let set = id
            .sql(
                "INSERT INTO secret (org, owner, name, key_version, sealed, origins, updated_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (org, owner, name) DO UPDATE
                 SET key_version = $4, sealed = $5, updated_at = $7,
                     origins = CASE WHEN $6 = '[]' THEN secret.origins ELSE $6 END",
            )
            .bind(ciphertext.key_version)
            .bind(ciphertext.sealed.as_str())
            .bind(encode(origins).or_store_error()?.as_str())
            .bind(Timestamp::now().0);
        self.change(set, [], audit).await.map(drop)
    }

    pub async fn secret_get(&self, id: &SecretId) -> Result<Option<SecretRecord>> {
        self.row(id.sql(format!("{SELECT} WHERE {IS_THIS}")), secret).await
    }

    /// The person's secret of this name and then the workspace's, as far as they exist.
    pub async fn secret_candidates(&self, id: &SecretId) -> Result<Vec<SecretRecord>> {
        let sql = format!(
            "{SELECT} WHERE org = $1 AND owner IN ($2, '') AND name = $3 ORDER BY owner DESC"
        );
        self.rows(id.sql(sql), secret).await
    }

    pub async fn secret_list(
        &self,
        org: &str,
        owner: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<SecretRecord>> {
        let sql = Sql::new(SELECT)
            .then("WHERE org = $1 AND name NOT LIKE '%:%'")
            .bind(org)
            .and("owner =", owner);
        self.page(sql, Order::Rising(&["owner", "name"]), paging, secret).await
    }

    /// What the person has of one [`SecretName::internal`] kind, each with the time of its last change.
    pub async fn secrets_of_kind(
        &self,
        org: &str,
        owner: &str,
        kind: &str,
    ) -> Result<BTreeMap<String, Timestamp>> {
        let sql = "SELECT substr(name, length($3) + 2), updated_at FROM secret WHERE org = $1 AND owner = $2 AND name LIKE $3 || ':%'";
        let read = |row: AnyRow| Ok((row.try_get(0)?, Timestamp(row.try_get(1)?)));
        self.rows(Sql::new(sql).bind(org).bind(owner).bind(kind), read)
            .await
            .map(BTreeMap::from_iter)
    }

    pub async fn secret_delete(&self, id: &SecretId, audit: Audit) -> Result<bool> {
        self.change(id.sql(format!("DELETE FROM secret WHERE {IS_THIS}")), [], audit).await
    }

    /// Also closes the requests that the grant answers. Gives `false` if there is no such secret.
    pub async fn secret_grant(&self, id: &SecretId, app: &str, audit: Audit) -> Result<bool> {
        let grant = id.sql(format!(
            "INSERT INTO secret_grant (org, owner, name, app) SELECT org, owner, name, $4 FROM secret WHERE {IS_THIS}
             ON CONFLICT (org, owner, name, app) DO UPDATE SET app = $4"
        ));
        let close = id.sql(
            "DELETE FROM grant_request WHERE org = $1 AND name = $3 AND app = $4 AND $2 IN (subject, '')",
        );
        self.change(grant.bind(app), [close.bind(app)], audit).await
    }

    /// Gives `false` if there was no such grant.
    pub async fn secret_revoke(&self, id: &SecretId, app: &str, audit: Audit) -> Result<bool> {
        let revoke = id.sql(format!("DELETE FROM secret_grant WHERE {IS_THIS} AND app = $4"));
        self.change(revoke.bind(app), [], audit).await
    }

    /// The secrets of every organization that an older data key than `version` encrypts.
    pub async fn secrets_before(
        &self,
        version: i64,
        paging: &Paging,
    ) -> Result<Page<SecretRecord>> {
        let sql = Sql::new(SELECT).then("WHERE key_version < $1").bind(version);
        self.page(sql, Order::Rising(&["org", "owner", "name"]), paging, secret).await
    }

    /// Gives each secret a new ciphertext of the same value, unless it has been set since it was read.
    pub async fn secrets_reseal(&self, resealed: &[(SecretRecord, Ciphertext)]) -> Result<u64> {
        let replace = |(old, new): &(SecretRecord, Ciphertext)| {
            old.id
                .sql(format!(
                    "UPDATE secret SET key_version = $5, sealed = $6 WHERE {IS_THIS} AND sealed = $4"
                ))
                .bind(old.ciphertext.sealed.as_str())
                .bind(new.key_version)
                .bind(new.sealed.as_str())
        };
        self.change_each(resealed.iter().map(replace).collect()).await
    }
}

fn vault_key(row: AnyRow) -> sqlx::Result<VaultKey> {
    Ok(VaultKey {
        version: row.try_get("version")?,
        master: row.try_get("master")?,
        sealed: row.try_get("sealed")?,
    })
}

fn secret(row: AnyRow) -> sqlx::Result<SecretRecord> {
    let (owner, apps): (String, String) = (row.try_get("owner")?, row.try_get("apps")?);
    Ok(SecretRecord {
        id: SecretId {
            org: row.try_get("org")?,
            owner: Some(owner).filter(|owner| !owner.is_empty()),
            name: SecretName::of_stored(row.try_get("name")?).map_err(sqlx::Error::decode)?,
        },
        ciphertext: Ciphertext {
            key_version: row.try_get("key_version")?,
            sealed: row.try_get("sealed")?,
        },
        origins: row.json("origins")?,
        apps: apps.lines().map(str::parse).collect::<Result<_>>().map_err(sqlx::Error::decode)?,
        updated_at: Timestamp(row.try_get("updated_at")?),
    })
}
