//! MCP servers' lists of tools. One is read when an agent first looks for a tool, and never for a turn that does not.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dispatchd_actions::{Call, Halt};
use dispatchd_domain::Code;
use dispatchd_workspace::{Service, Transport};
use quick_cache::{Weighter, sync::Cache};
use serde_json::{Value, json};

use crate::{outlasting, scene::Scene};

const FRESH: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_BYTES: u64 = 64 << 20;
const USUAL_COUNT: usize = 1000;

/// A connection, its address, and whose list it is if that may differ from person to person.
type Key = (String, Option<String>, Option<(String, String)>);

pub(crate) struct Catalogs {
    kept: Cache<Key, Catalog, BySize>,
    /// When each was last given up on.
    late: Cache<Key, Instant>,
}

#[derive(Clone)]
struct Catalog {
    tools: Arc<[Value]>,
    bytes: usize,
    read_at: Instant,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Catalog> for BySize {
    fn weight(&self, _: &Key, catalog: &Catalog) -> u64 {
        catalog.bytes as u64
    }
}

impl Default for Catalogs {
    fn default() -> Self {
        Self {
            kept: Cache::with_weighter(USUAL_COUNT, MOST_BYTES, BySize),
            late: Cache::new(USUAL_COUNT),
        }
    }
}

impl Scene<'_> {
    /// With `wanted`, one that is kept counts only if it has that tool.
    pub(super) async fn tools_of(
        self,
        service: &Arc<Service>,
        wanted: Option<&str>,
    ) -> Result<Arc<[Value]>, Halt> {
        let (kept, key) = (&self.revision.catalogs.kept, self.catalog_key(service));
        let will_do = |catalog: &Catalog| {
            catalog.read_at.elapsed() < FRESH
                && wanted.is_none_or(|name| catalog.tools.iter().any(|tool| tool["name"] == name))
        };
        if let Some(catalog) = kept.get(&key).filter(will_do) {
            return Ok(catalog.tools);
        }
        let call = Call::admit(
            &self.revision.workspace,
            self.app,
            &Arc::new(service.lister()?),
            self.member,
            json!({}),
        )?
        .unlock(None)?;
        let secrets = outlasting(|| call.release(self.means())).await?;
        let mut listed = call.run("", secrets, self.means(), &self).await?;
        let bytes = listed.to_string().len();
        let tools: Arc<[Value]> =
            listed.as_array_mut().map(std::mem::take).unwrap_or_default().into();
        self.revision.catalogs.late.remove(&key);
        kept.insert(key, Catalog { tools: tools.clone(), bytes, read_at: Instant::now() });
        Ok(tools)
    }

    /// For a search that is not meant for this server above all, which one that hangs must not hold up again and again.
    pub(super) async fn tools_if_quick(self, service: &Arc<Service>) -> Result<Arc<[Value]>, Halt> {
        let (late, key) = (&self.revision.catalogs.late, self.catalog_key(service));
        if late.get(&key).is_none_or(|since| since.elapsed() > FRESH) {
            match tokio::time::timeout(PATIENCE, self.tools_of(service, None)).await {
                Ok(tools) => return tools,
                Err(_) => late.insert(key, Instant::now()),
            }
        }
        Err(Code::Unreachable
            .because("It is slow to answer. A query with its name waits longer.")
            .into())
    }

    fn catalog_key(self, service: &Service) -> Key {
        let who = &self.member.principal;
        let has_headers = service.server.as_ref().is_some_and(|server| {
            matches!(&server.transport, Transport::Web { headers, .. } if !headers.is_empty())
        });
        let whose = (has_headers || service.provision.is_some())
            .then(|| (who.org.clone(), who.subject.clone()));
        (service.name.clone(), service.url().map(ToString::to_string), whose)
    }
}
