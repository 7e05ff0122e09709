//! The workspaces of conversations' sandboxes.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Changes, ChosenNetwork, ConversationId, Piece, Result};
use sqlx::{Row, any::AnyRow};

use crate::{
    Claim, Store,
    bulk::{Bulk, Json},
    json::{Columns, encode},
    sql::Sql,
    tx::Tx,
    writer::Write,
};

/// At most 22 MB.
const PIECES_AT_ONCE: usize = 256;

static PUT: Bulk = Bulk::new(
    "conversation_id, path, number BIGINT, org, node, base64",
    "INSERT INTO sandbox_piece (conversation_id, path, number, org, node, base64) SELECT * FROM given WHERE TRUE
     ON CONFLICT (conversation_id, path, number) DO UPDATE SET node = excluded.node, base64 = excluded.base64",
);

static CUT: Bulk = Bulk::new(
    "id, cut_path, kept BIGINT",
    "DELETE FROM sandbox_piece WHERE (conversation_id, path, number) IN
        (SELECT id, path, number FROM given CROSS JOIN sandbox_piece
         WHERE conversation_id = id AND path = cut_path AND number >= kept)",
);

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxRecord {
    pub version: String,
    pub network: Option<ChosenNetwork>,
}

impl Store {
    /// `None` if nothing has been saved.
    pub async fn sandbox_get(
        &self,
        conversation: &ConversationId,
    ) -> Result<Option<SandboxRecord>> {
        let sql = Sql::new(
            "SELECT version, COALESCE(network, 'null') AS network FROM sandbox WHERE conversation_id = $1",
        );
        let read = |row: AnyRow| {
            Ok(SandboxRecord { version: row.try_get("version")?, network: row.json("network")? })
        };
        self.row(sql.bind(conversation.as_str()), read).await
    }

    /// The next few pieces after the one with this path and number. There are none at the end.
    pub async fn sandbox_pieces(
        &self,
        conversation: &ConversationId,
        (path, number): (&str, u32),
    ) -> Result<Vec<Piece>> {
        let sql = Sql::new(format!(
            "SELECT path, number, node, base64 FROM sandbox_piece WHERE conversation_id = $1 AND (path, number) > ($2, $3)
             ORDER BY path, number LIMIT {PIECES_AT_ONCE}"
        ));
        let read = |row: AnyRow| {
            Ok(Piece {
                path: row.try_get("path")?,
                number: row.try_get::<i64, _>("number")?.try_into().map_err(sqlx::Error::decode)?,
                node: row.json("node")?,
                bytes: STANDARD
                    .decode(row.try_get::<&str, _>("base64")?)
                    .map_err(sqlx::Error::decode)?,
            })
        };
        self.rows(sql.bind(conversation.as_str()).bind(path).bind(i64::from(number)), read).await
    }

    /// All of it or nothing, and it is safe to repeat. Gives false if the claim is stale.
    pub async fn sandbox_save(
        &self,
        claim: &Claim,
        record: &SandboxRecord,
        changes: &Arc<Changes>,
    ) -> Result<bool> {
        self.writer
            .write(Save { claim: claim.clone(), record: record.clone(), changes: changes.clone() })
            .await
    }
}

struct Save {
    claim: Claim,
    record: SandboxRecord,
    changes: Arc<Changes>,
}

impl Write for Save {
    const NAME: &'static str = "sandbox";
    type Output = bool;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let Self { claim, record, changes } = self;
        let (id, org) = (claim.conversation().as_str(), claim.org.as_str());
        let fence = Sql::new("UPDATE conversation SET epoch = epoch WHERE id = $1 AND epoch = $2");
        if tx.run_each(&[fence.bind(id).bind(claim.epoch())]).await? == 0 {
            return Ok(false);
        }
        let head = Sql::new(
            "INSERT INTO sandbox (conversation_id, org, version, network) VALUES ($1, $2, $3, $4)
             ON CONFLICT (conversation_id) DO UPDATE SET version = excluded.version, network = excluded.network",
        );
        let network = record.network.as_ref().map(encode).transpose()?;
        tx.run_each(&[head
            .bind(id)
            .bind(org)
            .bind(record.version.as_str())
            .bind(network.as_deref())])
            .await?;
        for (path, kept) in &changes.cuts {
            tx.defer(&CUT, (id, path, kept)).await?;
        }
        for Piece { path, number, node, bytes } in &changes.pieces {
            tx.defer(&PUT, (id, path, number, org, Json(node), STANDARD.encode(bytes))).await?;
        }
        Ok(true)
    }
}
