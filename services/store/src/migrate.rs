//! Applies migrations, ours and the apps'.

use dispatchd_domain::{Code, Result};
use sqlx::{
    AnyConnection, AssertSqlSafe, Connection, SqlSafeStr,
    any::Any,
    migrate::{MigrateError, MigrationType, Migrator},
};

use crate::{
    engine::Database,
    error::{OrStoreError, store_error},
};

macro_rules! ours {
    ($version:literal, $name:literal) => {
        Migration {
            version: $version,
            name: $name,
            sql: include_str!(concat!("../migrations/", $name)),
        }
    };
}

pub struct Migration<'a> {
    pub version: i64,
    pub name: &'a str,
    pub sql: &'a str,
}

/// Gives the version that the schema now has at least.
pub(crate) async fn ours(database: &Database) -> Result<i64> {
    let migrations = [
        ours!(1, "0001_conversations.sql"),
        ours!(2, "0002_control.sql"),
        if database.is_postgres() {
            ours!(3, "0003_append_only.postgres.sql")
        } else {
            ours!(3, "0003_append_only.sqlite.sql")
        },
        ours!(4, "0004_channels.sql"),
        ours!(5, "0005_hold.sql"),
        ours!(6, "0006_peers.sql"),
        ours!(7, "0007_unattended.sql"),
        if database.is_postgres() {
            ours!(8, "0008_audit_retention.postgres.sql")
        } else {
            ours!(8, "0008_audit_retention.sqlite.sql")
        },
        ours!(9, "0009_sandbox.sql"),
        ours!(10, "0010_console.sql"),
        ours!(11, "0011_oauth.sql"),
        ours!(12, "0012_extensions.sql"),
    ];
    let [.., Migration { version, .. }] = migrations;
    apply(database, &migrations).await.map(|()| version)
}

/// Applies all that are new, or none of them.
pub(crate) async fn apply(database: &Database, migrations: &[Migration<'_>]) -> Result<()> {
    let mut migrator = Migrator::with_migrations(migrations.iter().map(for_sqlx).collect());
    // An older release runs on a newer schema. And sqlx's own lock is tied to the session,
    // which a connection pooler would break.
    migrator.set_ignore_missing(true).set_locking(false);

    let mut connection = database.connect().await.or_store_error()?;
    let mut tx = begin_schema_change(database, &mut connection).await.or_store_error()?;
    // The future of `run` is not `Send`. This is the form that sqlx offers for that.
    migrator.run_direct(None, &mut *tx, false).await.map_err(|error| {
        let name = |version| migrations.iter().find(|m| m.version == version).map_or("?", |m| m.name);
        match error {
            MigrateError::Execute(error) => store_error(&error),
            MigrateError::ExecuteMigration(error, version) => {
                Code::Misconfigured.because(format!("The migration {} failed: {error}", name(version)))
            }
            MigrateError::VersionMismatch(version) => Code::Misconfigured.because(format!(
                "The migration {} was edited after it was applied. Restore it, and put the change in a new file.",
                name(version)
            )),
            error => Code::Misconfigured.because(format!("The migrations cannot be applied: {error}")),
        }
    })?;
    tx.commit().await.or_store_error()?;
    connection.close().await.or_store_error()
}

/// Begins a transaction that no other node's change of schema overlaps.
pub(crate) async fn begin_schema_change<'c>(
    database: &Database,
    connection: &'c mut AnyConnection,
) -> sqlx::Result<sqlx::Transaction<'c, Any>> {
    // The key is "dispatch" in ASCII.
    let postgres = "BEGIN; SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock(7235441202855961448)";
    connection
        .begin_with(if database.is_postgres() { postgres } else { database.begin(false) })
        .await
}

fn for_sqlx(migration: &Migration<'_>) -> sqlx::migrate::Migration {
    let sql = AssertSqlSafe(migration.sql).into_sql_str();
    sqlx::migrate::Migration::new(
        migration.version,
        migration.name.to_owned().into(),
        MigrationType::Simple,
        sql,
        false,
    )
}
