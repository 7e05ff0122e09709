//! What extensions keep.

use dispatchd_domain::{Code, Result, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{ResourceId, Store, sql::Sql, tx::Tx, writer::Write};

/// For one extension and one person, or everyone together.
const MOST_ITEMS: i64 = 10_000;
const MOST_BYTES: i64 = 16 << 20;

const IN_THE_EXTENSION: &str = "org = $1 AND owner = $2 AND name = $3 AND subject = $4";

/// One collection of one extension.
#[derive(Clone)]
pub struct Drawer {
    pub extension: ResourceId,
    /// Empty for the one that everyone shares.
    pub subject: String,
    pub collection: String,
}

pub struct ExtensionItem {
    pub id: String,
    pub data: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Drawer {
    fn sql(&self, text: String) -> Sql {
        let ResourceId { org, owner, path } = &self.extension;
        Sql::new(text)
            .bind(org.as_str())
            .bind(owner.as_str())
            .bind(path.name())
            .bind(self.subject.as_str())
            .bind(self.collection.as_str())
    }
}

impl Store {
    /// The most recently written first.
    pub async fn extension_items(
        &self,
        drawer: &Drawer,
        id: Option<&str>,
        most: u16,
    ) -> Result<Vec<ExtensionItem>> {
        let sql = drawer.sql(format!("SELECT id, data, created_at, updated_at FROM extension_item WHERE {IN_THE_EXTENSION} AND collection = $5"));
        let read = |row: AnyRow| {
            Ok(ExtensionItem {
                id: row.try_get(0)?,
                data: row.try_get(1)?,
                created_at: Timestamp(row.try_get(2)?),
                updated_at: Timestamp(row.try_get(3)?),
            })
        };
        self.rows(
            sql.and("id =", id).then(&format!("ORDER BY updated_at DESC, id LIMIT {most}")),
            read,
        )
        .await
    }

    pub async fn extension_item_set(&self, drawer: Drawer, id: String, data: String) -> Result<()> {
        self.writer.write(Set { drawer, id, data }).await?
    }

    pub async fn extension_item_delete(&self, drawer: &Drawer, id: &str) -> Result<()> {
        let delete = drawer.sql(format!(
            "DELETE FROM extension_item WHERE {IN_THE_EXTENSION} AND collection = $5 AND id = $6"
        ));
        self.change(delete.bind(id), [], None).await.map(drop)
    }
}

struct Set {
    drawer: Drawer,
    id: String,
    data: String,
}

impl Write for Set {
    const NAME: &'static str = "extension_item";
    type Output = Result<()>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let (Self { drawer, id, data }, bytes) =
            (self, i64::try_from(self.data.len()).unwrap_or(MOST_BYTES));
        let others = drawer.sql(format!("SELECT count(*), CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM extension_item WHERE {IN_THE_EXTENSION} AND NOT (collection = $5 AND id = $6)"));
        let held = tx
            .row(&others.bind(id.as_str()), |row| {
                Ok((row.try_get::<i64, _>(0)?, row.try_get::<i64, _>(1)?))
            })
            .await?;
        if held.is_some_and(|(count, held)| count >= MOST_ITEMS || held + bytes > MOST_BYTES) {
            return Ok(Err(Code::LimitReached.because(format!("An extension may keep {MOST_ITEMS} items of {MOST_BYTES} bytes for one person, and as many for everyone. Remove some first."))));
        }
        let set = drawer.sql(
            "INSERT INTO extension_item (org, owner, name, subject, collection, id, data, bytes, created_at, updated_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9)
             ON CONFLICT (org, owner, name, subject, collection, id) DO UPDATE SET data = $7, bytes = $8, updated_at = $9".to_owned(),
        );
        tx.run_each(&[set
            .bind(id.as_str())
            .bind(data.as_str())
            .bind(bytes)
            .bind(Timestamp::now().0)])
            .await
            .map(|_| Ok(()))
    }
}
