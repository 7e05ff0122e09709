//! Each organization's news, numbered in the order of their commits and with no gap.

use dispatchd_domain::{News, PauseId, Result, Topic};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    bulk::{Bulk, Json},
    json::Columns,
    sql::Sql,
    tx::Tx,
};

/// How far a reader may fall behind.
pub(crate) const KEPT: i64 = 100_000;
const AT_ONCE: i64 = 1000;

static INSERT: Bulk = Bulk::new(
    "org, version BIGINT, audience, news",
    "INSERT INTO feed (org, version, audience, news) SELECT * FROM given",
);

/// The news from after one version, up to another.
#[derive(Debug, Default)]
pub struct Bulletin {
    pub after: i64,
    pub version: i64,
    pub news: Vec<(i64, News)>,
    pub has_more: bool,
    /// Whether those news are not to be had, so that anything may have changed.
    pub is_reset: bool,
}

impl Store {
    /// With no `after`, it gives only the newest version.
    pub async fn feed_read(&self, org: &str, after: Option<i64>) -> Result<Bulletin> {
        let head = Sql::new("SELECT version FROM feed_head WHERE org = $1").bind(org);
        let head: i64 = self.row(head, |row| row.try_get("version")).await?.unwrap_or_default();
        let after = after.unwrap_or(head);
        if !(head - KEPT..head).contains(&after) {
            return Ok(Bulletin {
                after,
                version: head,
                is_reset: after != head,
                ..Bulletin::default()
            });
        }
        let version = head.min(after + AT_ONCE);
        let between = Sql::new(
            "SELECT version, audience, news FROM feed WHERE org = $1 AND version > $2 AND version <= $3 ORDER BY version",
        );
        let read = |row: AnyRow| {
            Ok((
                row.try_get("version")?,
                News { audience: row.try_get("audience")?, topic: row.json("news")? },
            ))
        };
        let news = self.rows(between.bind(org).bind(after).bind(version), read).await?;
        Ok(Bulletin { after, version, news, has_more: version < head, is_reset: false })
    }
}

impl Tx<'_> {
    pub(crate) fn tell(&mut self, org: &str, news: News) {
        self.news.entry(org.to_owned()).or_default().push(news);
    }

    /// Tells those whom the pause concerns, if it is an approval.
    pub(crate) async fn tell_parties(&mut self, pause: &PauseId) -> sqlx::Result<()> {
        let parties = sqlx::query_as::<_, (String, String)>(
            "SELECT org, party FROM approval_party WHERE pause_id = $1",
        );
        for (org, party) in parties.bind(pause.as_str()).fetch_all(self.sql().await?).await? {
            self.tell(&org, News { audience: Some(party), topic: Topic::Approval });
        }
        Ok(())
    }

    /// It comes last, since other writes with news wait for this one's commit.
    pub(crate) async fn post_news(&mut self) -> sqlx::Result<()> {
        for (org, all) in std::mem::take(&mut self.news) {
            let count = i64::try_from(all.len()).unwrap_or(i64::MAX);
            let advance = sqlx::query_scalar(
                "INSERT INTO feed_head (org, version) VALUES ($1, $2)
                 ON CONFLICT (org) DO UPDATE SET version = feed_head.version + $2 RETURNING version",
            );
            let last: i64 = advance.bind(&org).bind(count).fetch_one(self.sql().await?).await?;
            for (version, News { audience, topic }) in (last - count + 1..).zip(all) {
                self.defer(&INSERT, (&org, version, audience, Json(topic))).await?;
            }
        }
        Ok(())
    }
}
