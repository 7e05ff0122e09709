//! Stored resources, as someone can see them.

mod write;

use std::sync::Arc;

use dispatchd_domain::{
    Audit, Brief, Layer, Page, Paging, ResourcePath, Result, TaskId, Timestamp,
};
use sqlx::{Row, any::AnyRow};

pub use self::write::{Allowance, Revise, Version};
use crate::{
    Store,
    bulk::Bulk,
    error::OrStoreError,
    json::{Columns, encode},
    lookup::Keyed,
    sql::{Order, Sql},
};

const FIELDS: &str = "r.owner, r.path, r.version, r.author, r.created_at, r.bytes";

#[derive(Clone, Debug)]
pub struct ResourceId {
    pub org: String,
    /// A subject, or [`Layer::EVERYONE`].
    pub owner: String,
    pub path: ResourcePath,
}

/// One version, without its text.
#[derive(Clone, Debug)]
pub struct ResourceRecord {
    pub owner: String,
    pub path: ResourcePath,
    pub version: i64,
    pub author: String,
    pub created_at: Timestamp,
    /// `None` for a version that deletes it.
    pub bytes: Option<i64>,
}

#[derive(Debug)]
pub struct StoredBrief {
    pub owner: String,
    pub path: ResourcePath,
    pub brief: Brief,
    made_by: String,
}

pub struct Viewer<'a> {
    pub org: &'a str,
    pub subject: &'a str,
    /// Each as `group:NAME`.
    pub groups: Vec<String>,
}

impl Viewer<'_> {
    /// The names under which something can be theirs to see.
    fn parties(&self) -> impl Iterator<Item = &str> {
        [Layer::EVERYONE, self.subject].into_iter().chain(self.groups.iter().map(String::as_str))
    }
}

impl Keyed for Arc<StoredBrief> {
    /// An organization, a party and what has replaced the version.
    type Key = (String, String, String);

    fn query() -> &'static Bulk {
        static EACH: Bulk = Bulk::new("org, party, replaced_by",
            "SELECT given.*, r.owner, path, brief, made_by FROM given CROSS JOIN resource r
             WHERE r.org = given.org AND r.owner = given.party AND r.replaced_by = given.replaced_by AND brief IS NOT NULL
             UNION ALL
             SELECT given.*, r.owner, path, brief, made_by FROM given CROSS JOIN resource_share s CROSS JOIN resource r
             WHERE given.replaced_by = '' AND s.org = given.org AND s.party = given.party
               AND r.org = s.org AND r.owner = s.owner AND r.replaced_by = '' AND r.unit = s.unit AND brief IS NOT NULL");
        &EACH
    }

    fn read(row: AnyRow) -> sqlx::Result<(Self::Key, Self)> {
        let key = (row.try_get("org")?, row.try_get("party")?, row.try_get("replaced_by")?);
        Ok((key, stored_brief(row)?))
    }
}

impl Store {
    /// All that a prompt needs, in one query. What the tree of `root` has changed is given as it was before.
    pub async fn resource_briefs(
        &self,
        viewer: &Viewer<'_>,
        root: Option<&TaskId>,
    ) -> Result<Vec<Arc<StoredBrief>>> {
        let key = |party: &str, replaced_by: &str| {
            (viewer.org.to_owned(), party.to_owned(), replaced_by.to_owned())
        };
        let before = root
            .into_iter()
            .flat_map(|root| viewer.parties().take(2).map(|owner| key(owner, root.as_str())));
        let keys = viewer.parties().map(|party| key(party, "")).chain(before);
        let mut briefs = self.lookups.briefs.get(keys.collect()).await?;
        briefs.retain(|brief| root.is_none_or(|root| brief.made_by != root.as_str()));
        Ok(briefs)
    }

    /// As they stood at a time, as far as their versions are kept.
    pub async fn resource_briefs_at(
        &self,
        viewer: &Viewer<'_>,
        at: Timestamp,
    ) -> Result<Vec<Arc<StoredBrief>>> {
        let then =
            "r.brief IS NOT NULL AND r.created_at <= $3 AND COALESCE(r.replaced_at > $3, TRUE)";
        let sql = self.visible(viewer, "r.owner, path, brief, made_by", then)?;
        self.rows(sql.bind(at.0), stored_brief).await
    }

    /// Those that exist, or only those of one unit. One that reaches them in two ways is there twice.
    pub async fn resource_list(
        &self,
        viewer: &Viewer<'_>,
        unit: Option<&str>,
    ) -> Result<Vec<ResourceRecord>> {
        let narrow = if unit.is_some() { "AND r.unit = $3" } else { "" };
        let sql = self.visible(
            viewer,
            FIELDS,
            &format!("r.replaced_at IS NULL AND r.bytes IS NOT NULL {narrow}"),
        )?;
        self.rows(unit.into_iter().fold(sql, Sql::bind), record).await
    }

    /// The given version, or else the last. Its text is `None` if it deletes the resource.
    pub async fn resource_get(
        &self,
        id: &ResourceId,
        version: Option<i64>,
    ) -> Result<Option<(ResourceRecord, Option<String>)>> {
        let sql = id.keyed(&format!(
            "SELECT {FIELDS}, content FROM resource r WHERE org = $1 AND owner = $2 AND path = $3 AND COALESCE(version = $4, TRUE)
             ORDER BY version DESC LIMIT 1"
        ));
        self.row(sql.bind(version), with_text).await
    }

    /// The newest first.
    pub async fn resource_versions(&self, id: &ResourceId) -> Result<Vec<ResourceRecord>> {
        let sql = format!(
            "SELECT {FIELDS} FROM resource r WHERE org = $1 AND owner = $2 AND path = $3 ORDER BY version DESC"
        );
        self.rows(id.keyed(&sql), record).await
    }

    /// The last version of each resource that someone has had, with its text.
    pub async fn resource_texts(
        &self,
        org: &str,
        owner: &str,
        paging: &Paging,
    ) -> Result<Page<(ResourceRecord, Option<String>)>> {
        let sql = Sql::new(format!(
            "SELECT {FIELDS}, content FROM resource r WHERE org = $1 AND owner = $2 AND replaced_at IS NULL"
        ));
        self.page(sql.bind(org).bind(owner), Order::Rising(&["path"]), paging, with_text).await
    }

    /// Lets a party read the resource's unit, or stops that. Gives whether anything changed.
    pub async fn resource_share(
        &self,
        id: &ResourceId,
        party: &str,
        shares: bool,
        audit: Audit,
    ) -> Result<bool> {
        let sql = Sql::new(match shares {
            true => {
                "INSERT INTO resource_share (org, owner, unit, party) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
            }
            false => {
                "DELETE FROM resource_share WHERE org = $1 AND owner = $2 AND unit = $3 AND party = $4"
            }
        });
        self.change(
            sql.bind(id.org.as_str()).bind(id.owner.as_str()).bind(id.path.unit()).bind(party),
            [],
            audit,
        )
        .await
    }

    /// Each unit that someone has shared, with each party.
    pub async fn resource_shares(&self, org: &str, owner: &str) -> Result<Vec<(String, String)>> {
        let sql = Sql::new(
            "SELECT unit, party FROM resource_share WHERE org = $1 AND owner = $2 ORDER BY party",
        );
        self.rows(sql.bind(org).bind(owner), |row| {
            Ok((row.try_get("unit")?, row.try_get("party")?))
        })
        .await
    }

    /// Selects from the viewer's own, the shared and the received. `$3` is free for `condition`.
    fn visible(&self, viewer: &Viewer<'_>, fields: &str, condition: &str) -> Result<Sql> {
        let parties = self.texts_in("$2");
        let sql = Sql::new(format!(
            "SELECT {fields} FROM resource r WHERE r.org = $1 AND r.owner IN ({parties}) AND {condition}
             UNION ALL
             SELECT {fields} FROM resource_share s CROSS JOIN resource r
             WHERE s.org = $1 AND s.party IN ({parties})
               AND r.org = s.org AND r.owner = s.owner AND r.unit = s.unit AND {condition}"
        ));
        Ok(sql
            .bind(viewer.org)
            .bind(encode(&Vec::from_iter(viewer.parties())).or_store_error()?.as_str()))
    }
}

impl ResourceId {
    /// The statement, with these three as its first values.
    fn keyed(&self, sql: &str) -> Sql {
        Sql::new(sql).bind(self.org.as_str()).bind(self.owner.as_str()).bind(self.path.as_str())
    }
}

fn stored_brief(row: AnyRow) -> sqlx::Result<Arc<StoredBrief>> {
    Ok(Arc::new(StoredBrief {
        owner: row.try_get("owner")?,
        path: row.id("path")?,
        brief: row.json("brief")?,
        made_by: row.try_get("made_by")?,
    }))
}

fn with_text(row: AnyRow) -> sqlx::Result<(ResourceRecord, Option<String>)> {
    let text = row.json("content")?;
    Ok((record(row)?, text))
}

fn record(row: AnyRow) -> sqlx::Result<ResourceRecord> {
    Ok(ResourceRecord {
        owner: row.try_get("owner")?,
        path: row.id("path")?,
        version: row.try_get("version")?,
        author: row.try_get("author")?,
        created_at: Timestamp(row.try_get("created_at")?),
        bytes: row.try_get("bytes")?,
    })
}
