//! Counting tries, as at signing in, for all nodes together.

use std::time::Duration;

use dispatchd_domain::{Result, Timestamp};
use sqlx::Row;

use crate::{Store, sql::Sql, tx::Tx, writer::Write};

impl Store {
    /// Counts one more, unless there have been `most` since a first try less than `window` ago. Then it gives when that ends.
    pub async fn attempt_count(
        &self,
        name: &str,
        most: i64,
        window: Duration,
    ) -> Result<Option<Timestamp>> {
        // So that a flood writes nothing.
        match self.row(spent(name, most), |row| row.try_get(0)).await? {
            Some(end) => Ok(Some(Timestamp(end))),
            None => self.writer.write(Count { name: name.to_owned(), most, window }).await,
        }
    }

    /// Takes back one try.
    pub async fn attempt_forgive(&self, name: &str) -> Result<()> {
        let one = Sql::new("UPDATE attempt SET tries = tries - 1 WHERE name = $1 AND tries > 0");
        self.change(one.bind(name), [], None).await.map(drop)
    }

    pub async fn attempt_clear(&self, name: &str) -> Result<()> {
        self.change(Sql::new("DELETE FROM attempt WHERE name = $1").bind(name), [], None)
            .await
            .map(drop)
    }
}

fn spent(name: &str, most: i64) -> Sql {
    Sql::new("SELECT expires_at FROM attempt WHERE name = $1 AND tries >= $2 AND expires_at > $3")
        .bind(name)
        .bind(most)
        .bind(Timestamp::now().0)
}

struct Count {
    name: String,
    most: i64,
    window: Duration,
}

impl Write for Count {
    const NAME: &'static str = "attempt";
    type Output = Option<Timestamp>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let now = Timestamp::now();
        let count = Sql::new(
            "INSERT INTO attempt (name, tries, expires_at) VALUES ($1, 1, $3) ON CONFLICT (name) DO UPDATE SET
                 tries = CASE WHEN attempt.expires_at > $2 THEN attempt.tries + 1 ELSE 1 END,
                 expires_at = CASE WHEN attempt.expires_at > $2 THEN attempt.expires_at ELSE $3 END
             RETURNING tries, expires_at",
        ).bind(self.name.as_str()).bind(now.0).bind(now.plus(self.window).0);
        let counted = tx
            .row(&count, |row| Ok((row.try_get::<i64, _>(0)?, Timestamp(row.try_get(1)?))))
            .await?;
        Ok(counted.filter(|(tries, _)| *tries > self.most).map(|(_, end)| end))
    }
}
