//! Telling pages what has changed.
//!
//! While anyone in an organization listens here, this node reads its feed a few times a second. That takes no bus,
//! so nothing can be lost on the way.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use dispatchd_domain::{AppName, Audit, Code, News, Result, Topic};
use dispatchd_identity::Caller;
use dispatchd_store::Bulletin;
use dispatchd_workspace::Workspace;
use tokio::sync::watch;

use crate::Agents;

const INTERVAL: Duration = Duration::from_millis(200);

/// The last reading of each organization's.
pub(crate) type Feeds = DashMap<String, watch::Sender<Arc<Bulletin>>>;

/// What one caller is told.
#[derive(Default)]
pub struct Tidings {
    /// From where to go on.
    pub version: i64,
    pub topics: Vec<(i64, Topic)>,
    /// See [`Bulletin::is_reset`].
    pub is_reset: bool,
    pub has_more: bool,
}

pub struct Subscription {
    agents: Arc<Agents>,
    app: Option<AppName>,
    readings: watch::Receiver<Arc<Bulletin>>,
    version: i64,
    is_behind: bool,
}

impl Agents {
    /// With no `since`, there is nothing but the version. With an app, other apps' news are left out.
    pub async fn news(
        &self,
        caller: &Caller,
        app: Option<&AppName>,
        since: Option<i64>,
    ) -> Result<Tidings> {
        Ok(self.sift(
            &self.store.feed_read(&caller.member.principal.org, since).await?,
            caller,
            app,
        ))
    }

    pub async fn subscribe(
        self: &Arc<Self>,
        caller: &Caller,
        app: Option<AppName>,
        since: Option<i64>,
    ) -> Result<Subscription> {
        let org = &caller.member.principal.org;
        let head = self.store.feed_read(org, None).await?;
        let version = since.unwrap_or(head.version);
        let feed = self.feeds.entry(org.clone()).or_insert_with(|| {
            let readings = watch::Sender::new(Arc::new(head));
            self.runtime.spawn(self.clone().keep_reading(org.clone(), readings.clone()));
            readings
        });
        Ok(Subscription {
            agents: self.clone(),
            app,
            readings: feed.subscribe(),
            version,
            is_behind: true,
        })
    }

    async fn keep_reading(self: Arc<Self>, org: String, readings: watch::Sender<Arc<Bulletin>>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if self
                .feeds
                .remove_if(&org, |_, readings| readings.is_closed() || self.is_retiring())
                .is_some()
            {
                return;
            }
            let version = readings.borrow().version;
            match self.store.feed_read(&org, Some(version)).await {
                Ok(bulletin) if bulletin.version == version => {}
                Ok(bulletin) => drop(readings.send_replace(Arc::new(bulletin))),
                Err(error) => tracing::debug!(%error, "the news wait for the database"),
            }
        }
    }

    fn sift(&self, bulletin: &Bulletin, caller: &Caller, only: Option<&AppName>) -> Tidings {
        let (revision, parties) = (self.revision(), caller.parties());
        let may_use = |app: &AppName| {
            revision.workspace.apps.get(app).is_some_and(|app| caller.member.may(&app.allow))
        };
        let is_theirs = |(_, News { audience, topic }): &&(i64, News)| {
            audience.as_ref().is_none_or(|party| parties.contains(party))
                && topic.app().map_or(only.is_none(), |app| {
                    only.is_none_or(|only| only == app) && may_use(app)
                })
        };
        let topics = bulletin
            .news
            .iter()
            .filter(is_theirs)
            .map(|(version, news)| (*version, news.topic.clone()));
        Tidings {
            version: bulletin.version,
            topics: topics.collect(),
            is_reset: bulletin.is_reset,
            has_more: bulletin.has_more,
        }
    }
}

impl Subscription {
    pub fn version(&self) -> i64 {
        self.version
    }

    /// `None` once this node is stopping. It is safe to cancel.
    pub async fn next(&mut self, caller: &Caller) -> Result<Option<Tidings>> {
        if !self.is_behind && self.readings.changed().await.is_err() {
            return Ok(None);
        }
        self.is_behind = true;
        let (last, app) = (self.readings.borrow_and_update().clone(), self.app.as_ref());
        let tidings = match last.after == self.version {
            true => self.agents.sift(&last, caller, app),
            false => self.agents.news(caller, app, Some(self.version)).await?,
        };
        (self.version, self.is_behind) = (tidings.version, tidings.has_more);
        Ok(Some(tidings))
    }
}

/// The record, with news if it is of a call that may have changed something.
pub(crate) fn with_news(workspace: &Workspace, audit: Audit) -> Audit {
    const REFUSALS: [Code; 6] = [
        Code::SignInRequired,
        Code::InvalidInput,
        Code::Forbidden,
        Code::NotFound,
        Code::NotApproved,
        Code::SecretDenied,
    ];
    let news = || {
        let (app, name) =
            audit.target.split_once('/').filter(|_| audit.operation == "action.call")?;
        let app = workspace.apps.get(app)?;
        let has_run = !app.actions.get(name)?.read_only
            && REFUSALS.iter().all(|code| code.as_str() != audit.outcome);
        has_run.then(|| {
            Box::new(News {
                audience: None,
                topic: Topic::Action { app: app.name.clone(), name: name.to_owned() },
            })
        })
    };
    Audit { news: news(), ..audit }
}
