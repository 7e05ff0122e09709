//! Application state: a few small values for each person in each app.

use dispatchd_domain::{AppName, Code, News, Principal, Result, Timestamp, Topic};
use serde_json::Value;
use sqlx::{Row, any::AnyRow};

use crate::{Store, json::Columns, sql::Sql, tx::Tx, writer::Write};

const MOST_KEYS: i64 = 200;

#[derive(Clone)]
pub struct StateKey {
    pub principal: Principal,
    pub app: AppName,
    pub key: String,
}

pub struct StateRecord {
    pub app: AppName,
    pub key: String,
    pub value: Value,
}

impl Store {
    /// The most recently written first.
    pub async fn state_list(
        &self,
        principal: &Principal,
        app: Option<&AppName>,
        key: Option<&str>,
    ) -> Result<Vec<StateRecord>> {
        let sql =
            Sql::new("SELECT app, name, value FROM app_state WHERE org = $1 AND subject = $2")
                .bind(principal.org.as_str())
                .bind(principal.subject.as_str())
                .and("app =", app.map(AppName::as_str))
                .and("name =", key)
                .then("ORDER BY updated_at DESC");
        let read = |row: AnyRow| {
            Ok(StateRecord {
                app: row.id("app")?,
                key: row.try_get("name")?,
                value: row.json("value")?,
            })
        };
        self.rows(sql, read).await
    }

    /// `None` deletes it.
    pub async fn state_set(&self, key: StateKey, value: Option<&Value>) -> Result<()> {
        self.writer.write(Set { key, json: value.map(Value::to_string) }).await?
    }
}

struct Set {
    key: StateKey,
    json: Option<String>,
}

impl Write for Set {
    const NAME: &'static str = "state";
    type Output = Result<()>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let StateKey { principal: Principal { org, subject, .. }, app, key } = &self.key;
        let keyed = |text: &str| {
            Sql::new(text)
                .bind(org.as_str())
                .bind(subject.as_str())
                .bind(app.as_str())
                .bind(key.as_str())
        };
        let change = match &self.json {
            None => keyed(
                "DELETE FROM app_state WHERE org = $1 AND subject = $2 AND app = $3 AND name = $4",
            ),
            Some(json) => {
                let others = keyed(
                    "SELECT count(*) FROM app_state WHERE org = $1 AND subject = $2 AND app = $3 AND name <> $4",
                );
                if tx.row(&others, |row| row.try_get(0)).await? >= Some(MOST_KEYS) {
                    return Ok(Err(Code::LimitReached.because(format!(
                        "One person may have {MOST_KEYS} keys of state in an app. Delete one first."
                    ))));
                }
                keyed(
                    "INSERT INTO app_state (org, subject, app, name, value, updated_at) VALUES ($1, $2, $3, $4, $5, $6)
                     ON CONFLICT (org, subject, app, name) DO UPDATE SET value = $5, updated_at = $6",
                ).bind(json.as_str()).bind(Timestamp::now().0)
            }
        };
        if tx.run_each(&[change]).await? > 0 {
            let topic = Topic::State {
                app: app.clone(),
                key: key.clone(),
                is_deleted: self.json.is_none(),
            };
            tx.tell(org, News { audience: Some(subject.clone()), topic });
        }
        Ok(Ok(()))
    }
}
