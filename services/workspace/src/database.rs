//! An app's `database` key, and the SQL tools that it turns on. Those are actions like any other.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use dispatchd_domain::{BuiltIn, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Action, Runner, Schema, Template, limits::Quantity, problem::unknown,
    substitution::Substitution,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_ROWS: u32 = 200;

/// A Postgres that the app names as its own.
pub struct OwnPostgres {
    pub url: Template,
    pub need: SecretNeed,
}

/// Leaves out the URL, which holds a password.
impl fmt::Debug for OwnPostgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnPostgres").field("need", &self.need).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct DatabaseRunner {
    pub tool: DatabaseTool,
    /// On Postgres. None stands for the login's own.
    pub schemas: Vec<String>,
    pub max_rows: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseTool {
    Schema,
    Query,
    Exec,
    Patch,
}

/// Either a word, or a map. It is not an enum of the two, so that a wrong key is named.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("type" = ["object", "string"]))]
pub(crate) struct DatabaseFile {
    /// The URL of a Postgres of the app's own, as ${keys.NAME} or ${env.NAME}.
    url: Option<String>,
    /// read, write or off. The default is read.
    access: Option<String>,
    /// A list of the Postgres schemas that the tools see. The default is the login's own.
    schemas: Option<Vec<String>>,
    /// How long a statement may run, such as `10s`.
    timeout: Option<Quantity>,
    /// The number of rows that a statement gives at most.
    #[schemars(range(min = 1, max = 100_000))]
    max_rows: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum DatabaseKey {
    Access(String),
    Map(DatabaseFile),
}

impl DatabaseKey {
    pub(crate) fn resolve(
        self,
        substitution: &mut Substitution<'_>,
    ) -> (Option<OwnPostgres>, BTreeMap<String, Arc<Action>>) {
        let DatabaseFile { url, access, schemas, timeout, max_rows } = match self {
            Self::Access(access) => {
                DatabaseFile { access: Some(access), ..DatabaseFile::default() }
            }
            Self::Map(file) => file,
        };
        let own = url.and_then(|url| {
            // The name makes it a credential.
            let url = substitution.setting("/database/url", "secret", url.trim())?;
            Some(OwnPostgres { url, need: std::mem::take(&mut substitution.secrets) })
        });

        let document = &mut substitution.document;
        let access = access.map_or("read".to_owned(), |access| access.trim().to_lowercase());
        let tools = match access.as_str() {
            "off" => Ok(&DatabaseTool::ALL[..0]),
            "read" => Ok(&DatabaseTool::ALL[..2]),
            "write" => Ok(&DatabaseTool::ALL[..]),
            other => Err(unknown("access", other, ["read", "write", "off"])),
        };
        let tools = document.check("/database/access", tools).unwrap_or_default();
        let timeout =
            timeout.and_then(|given| document.check("/database/timeout", given.duration()));
        let (schemas, max_rows) =
            (schemas.unwrap_or_default(), max_rows.unwrap_or(DEFAULT_MAX_ROWS) as usize);
        let action = |&tool: &DatabaseTool| {
            let input = Schema::compile(tool.input(), document, "/database")?;
            let runner =
                Runner::Database(DatabaseRunner { tool, schemas: schemas.clone(), max_rows });
            let action = Action {
                read_only: !tool.writes(),
                tool_callable: false,
                timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
                ..Action::new(
                    tool.built_in().to_string(),
                    tool.description().to_owned(),
                    input,
                    runner,
                )
            };
            Some((action.name.clone(), Arc::new(action)))
        };
        (own, tools.iter().filter_map(action).collect())
    }
}

impl DatabaseTool {
    const ALL: [Self; 4] = [Self::Schema, Self::Query, Self::Exec, Self::Patch];

    pub fn writes(self) -> bool {
        matches!(self, Self::Exec | Self::Patch)
    }

    fn built_in(self) -> BuiltIn {
        match self {
            Self::Schema => BuiltIn::DbSchema,
            Self::Query => BuiltIn::DbQuery,
            Self::Exec => BuiltIn::DbExec,
            Self::Patch => BuiltIn::DbPatch,
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Schema => "Gives the app's database engine, and its tables with their columns.",
            Self::Query => {
                "Runs one SELECT on the app's database. A table with owner_email or org_id shows only the caller's own rows."
            }
            Self::Exec => {
                "Runs one INSERT, UPDATE or DELETE on the app's database. A table with owner_email or org_id has only \
                 the caller's own rows, and those columns are filled in."
            }
            Self::Patch => {
                "Replaces text inside one cell of the app's database. `old` must occur in it exactly once."
            }
        }
    }

    fn input(self) -> Value {
        let text = json!({ "type": "string", "minLength": 1 });
        let args = json!({ "type": "array", "items": {}, "description": "The values of $1, $2 and so on." });
        let (properties, required) = match self {
            Self::Schema => (json!({}), json!([])),
            Self::Query | Self::Exec => (json!({ "sql": text, "args": args }), json!(["sql"])),
            Self::Patch => {
                let row = json!({ "type": "string", "description": "A condition that picks one row, such as id = $1." });
                (
                    json!({ "table": text, "column": text, "where": row, "args": args, "old": text, "new": { "type": "string" } }),
                    json!(["table", "column", "where", "old", "new"]),
                )
            }
        };
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }
}
