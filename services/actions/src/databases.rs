use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use dispatchd_domain::{AppName, BuiltIn, Code, Result, SecretValue};
use dispatchd_store::{AppDatabase, Migration, Store};
use dispatchd_workspace::{App, Workspace};
use serde_json::json;

use crate::{Means, means::keys};

/// The apps' own databases, migrated to one revision of the workspace.
pub struct Databases {
    kept: HashMap<AppName, AppDatabase>,
    /// Those that apps name, each with the URL that it was last opened by.
    elsewhere: Mutex<HashMap<AppName, (SecretValue, AppDatabase)>>,
}

impl Databases {
    pub async fn open(store: &Store, workspace: &Workspace) -> Result<Self> {
        let mut databases = HashMap::new();
        for app in workspace.apps.values().filter(|app| app.has_database()) {
            let migrations: Vec<_> = app
                .migrations
                .iter()
                .map(|file| Migration { version: file.version, name: &file.path, sql: &file.sql })
                .collect();
            let database = store.app_database_open(&app.name, &migrations).await;
            let database = database.map_err(|error| {
                error.context(format_args!("The database of the app {}", app.name))
            })?;
            databases.insert(app.name.clone(), database);
        }
        Ok(Self { kept: databases, elsewhere: Mutex::default() })
    }

    pub fn of(&self, app: &AppName) -> Result<&AppDatabase> {
        self.kept.get(app).ok_or_else(|| {
            Code::Misconfigured.because(format!(
                "the app {app} has no database. Give it migrations/ or `database.url`"
            ))
        })
    }
}

impl Means<'_> {
    /// A URL from the vault is asked for at each use, so that a revoked grant holds at once.
    pub(crate) async fn database(self, app: &App) -> Result<AppDatabase> {
        let Some(own) = &app.own_postgres else { return self.databases.of(&app.name).cloned() };
        let secrets = self.release(&app.name, BuiltIn::DbQuery.name(), &own.need).await?;
        let url = own.url.render(&json!({ "keys": keys(&secrets) })).unwrap_or_default();
        let url = SecretValue::from_bytes(url.as_bytes())?;

        let mut opened = self.databases.elsewhere.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, database)) = opened.get(&app.name).filter(|(last, _)| *last == url) {
            return Ok(database.clone());
        }
        let database = AppDatabase::elsewhere(url.expose())?;
        opened.insert(app.name.clone(), (url, database.clone()));
        Ok(database)
    }
}
