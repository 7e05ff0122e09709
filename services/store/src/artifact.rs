//! The files that a task gives with its answer.

use dispatchd_domain::{Code, File, Result, TaskId};
use sqlx::Row;

use crate::{
    Store,
    json::{Columns, encode},
    sql::Sql,
    tx::Tx,
    writer::Write,
};

impl Store {
    /// Keeps one file for each `source`, while the task is working and its files take at most `limit` bytes.
    pub async fn artifact_add(
        &self,
        task: &TaskId,
        source: &str,
        file: &File,
        limit: usize,
    ) -> Result<()> {
        let (task, source, file) = (task.clone(), source.to_owned(), file.clone());
        self.writer.write(Add { task, source, file, limit }).await?
    }

    /// In the order of their making.
    pub async fn artifact_list(&self, task: &TaskId) -> Result<Vec<File>> {
        let sql = Sql::new("SELECT file FROM artifact WHERE task_id = $1 ORDER BY start");
        self.rows(sql.bind(task.as_str()), |row| row.json("file")).await
    }
}

struct Add {
    task: TaskId,
    source: String,
    file: File,
    limit: usize,
}

impl Write for Add {
    const NAME: &'static str = "artifact";
    type Output = Result<()>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Self { task, source, file, limit } = self;
        let lock = sqlx::query(
            "UPDATE task SET file_bytes = file_bytes
             WHERE id = $1 AND state = 'working' AND NOT EXISTS (SELECT 1 FROM artifact WHERE task_id = $1 AND source = $2)
             RETURNING org, file_bytes",
        );
        let Some(row) =
            lock.bind(task.as_str()).bind(source).fetch_optional(tx.sql().await?).await?
        else {
            return Ok(Ok(()));
        };
        let (org, start): (&str, i64) = (row.try_get("org")?, row.try_get("file_bytes")?);
        let end = start.saturating_add_unsigned(file.size() as u64);
        if end.unsigned_abs() > *limit as u64 {
            return Ok(Err(Code::TooLarge.because(format!(
                "The file {} was made but not kept: one task's files may take {limit} bytes (limits.requestBytes).",
                file.name
            ))));
        }
        let insert = Sql::new(
            "INSERT INTO artifact (task_id, source, org, start, file) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(task.as_str()).bind(source.as_str()).bind(org).bind(start);
        let count = Sql::new("UPDATE task SET file_bytes = $2 WHERE id = $1");
        let writes = [insert.bind(encode(file)?.as_str()), count.bind(task.as_str()).bind(end)];
        tx.run_each(&writes).await.map(|_| Ok(()))
    }
}
