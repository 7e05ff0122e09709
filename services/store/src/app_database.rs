//! A database for an app's own tables, which the engine keeps apart from ours and from other apps'.

use std::path::Path;

use dispatchd_domain::{AppName, Code, Result};
use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgPool, SqlitePool,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

use crate::{
    Migration, Store,
    engine::{Database, Engine, pool, refuse_unknown_tls_setting},
    error::OrStoreError,
    migrate,
};

/// The statements that give the role `$2` what is in the schema `$1`. After a restore, that is the restorer's.
/// What depends on another object, as a table's sequence does, goes with that.
const HAND_OVER: &str = "
    SELECT format('ALTER %s %s OWNER TO %I', type, identity, $2)
    FROM pg_depend d, pg_identify_object(classid, objid, 0)
    WHERE refclassid = CAST('pg_namespace' AS regclass) AND refobjid = CAST(quote_ident($1) AS regnamespace)
      AND type IN ('table', 'view', 'materialized view', 'sequence', 'function', 'procedure', 'aggregate', 'type')
      AND NOT EXISTS (SELECT 1 FROM pg_depend o WHERE (o.classid, o.objid) = (d.classid, d.objid)
                      AND (o.deptype IN ('i', 'e') OR (o.deptype = 'a' AND type = 'sequence')))";

#[derive(Clone, Debug)]
pub enum AppDatabase {
    /// A file of its own. The readers' connections are opened read-only.
    Sqlite { readers: SqlitePool, writer: SqlitePool },
    /// A schema of its own, and a login that owns nothing else.
    Postgres(PgPool),
}

impl AppDatabase {
    /// A database that is not ours, and that we do not migrate. The error does not quote the URL.
    pub fn elsewhere(url: &str) -> Result<Self> {
        let url = url::Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let url = url.ok_or_else(|| {
            Code::Misconfigured
                .because("`database.url` must look like postgres://user:password@host/database")
        })?;
        refuse_unknown_tls_setting("`database.url`", &url)?;
        Self::at(&url)
    }

    fn at(url: &url::Url) -> Result<Self> {
        let options = PgConnectOptions::from_url(url).or_store_error()?.disable_statement_logging();
        Ok(Self::Postgres(pool(4).connect_lazy_with(options)))
    }
}

impl Store {
    /// Makes the app's database if need be, and applies its migrations.
    pub async fn app_database_open(
        &self,
        app: &AppName,
        migrations: &[Migration<'_>],
    ) -> Result<AppDatabase> {
        match &self.database.engine {
            Engine::Sqlite { folder } => sqlite(folder, app, migrations).await,
            Engine::Postgres => postgres(&self.database, app, migrations).await,
        }
    }
}

pub(crate) fn file_of(app: &AppName) -> String {
    format!("app-{app}.db")
}

async fn sqlite(folder: &Path, app: &AppName, migrations: &[Migration<'_>]) -> Result<AppDatabase> {
    let file = folder.join(file_of(app));
    migrate::apply(&Database::sqlite(folder, &file)?, migrations).await?;
    let options = SqliteConnectOptions::new()
        .filename(file)
        .synchronous(SqliteSynchronous::Full)
        .disable_statement_logging();
    Ok(AppDatabase::Sqlite {
        readers: pool(4).connect_lazy_with(options.clone().read_only(true)),
        writer: pool(1).connect_lazy_with(options),
    })
}

async fn postgres(
    ours: &Database,
    app: &AppName,
    migrations: &[Migration<'_>],
) -> Result<AppDatabase> {
    let (role, password) = provision(ours, app).await.or_store_error().map_err(|error| {
        let doing = "Its schema and login cannot be made (the user in DATABASE_URL needs CREATEROLE and CREATE)";
        Code::Misconfigured.because(format!("{doing}: {error}"))
    })?;
    // Parameters win over the URL's own user, and later ones over earlier ones.
    let mut url = ours.url().clone();
    if url.path().trim_start_matches('/').is_empty() {
        let default_database = url.username().to_owned();
        url.set_path(&default_database);
    }
    url.query_pairs_mut().append_pair("user", &role).append_pair("password", &password);
    migrate::apply(&Database::new(Engine::Postgres, &url)?, migrations).await?;
    AppDatabase::at(&url)
}

/// Gives the app's role and its password, making them and the schema where they are missing.
async fn provision(ours: &Database, app: &AppName) -> sqlx::Result<(String, String)> {
    let mut connection = ours.connect().await?;
    let mut tx = migrate::begin_schema_change(ours, &mut connection).await?;

    // Roles belong to the whole server, and several installations may share one.
    let database: String =
        sqlx::query_scalar("SELECT CAST(current_database() AS TEXT)").fetch_one(&mut *tx).await?;
    let installation = hex::encode(&Sha256::digest(database)[..4]);
    let role = format!("dispatchd_{installation}_{app}");

    let fresh = Alphanumeric.sample_string(&mut rand::rng(), 32);
    let password: String = sqlx::query_scalar(
        "INSERT INTO app_login (app, password) VALUES ($1, $2)
         ON CONFLICT (app) DO UPDATE SET app = excluded.app RETURNING password",
    )
    .bind(app.as_str())
    .bind(&fresh)
    .fetch_one(&mut *tx)
    .await?;
    let exists = sqlx::query("SELECT 1 FROM pg_roles WHERE rolname = $1")
        .bind(&role)
        .fetch_optional(&mut *tx)
        .await?;

    if exists.is_none() || password == fresh {
        // DDL takes no parameters, so Postgres quotes the names and the password itself.
        let ddl: String = sqlx::query_scalar(
            "SELECT format('%1$s ROLE %2$I LOGIN PASSWORD %3$L; GRANT %2$I TO CURRENT_USER;
                            CREATE SCHEMA IF NOT EXISTS %4$I AUTHORIZATION %2$I; ALTER SCHEMA %4$I OWNER TO %2$I;
                            GRANT CONNECT ON DATABASE %5$I TO %2$I; ALTER ROLE %2$I SET search_path = %4$I',
                           $1, $2, $3, $4, current_database())",
        )
        .bind(if exists.is_some() { "ALTER" } else { "CREATE" })
        .bind(&role)
        .bind(&password)
        .bind(format!("app_{app}"))
        .fetch_one(&mut *tx)
        .await?;
        sqlx::raw_sql(AssertSqlSafe(ddl)).execute(&mut *tx).await?;
        let restored: Vec<String> = sqlx::query_scalar(HAND_OVER)
            .bind(format!("app_{app}"))
            .bind(&role)
            .fetch_all(&mut *tx)
            .await?;
        sqlx::raw_sql(AssertSqlSafe(restored.join(";"))).execute(&mut *tx).await?;
    }
    tx.commit().await?;
    connection.close().await?;
    Ok((role, password))
}
