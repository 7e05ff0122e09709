//! `db-schema`, `db-query`, `db-exec` and `db-patch`.

use serde_json::{Value, json};
use sqlx::Connection;

use crate::support::*;

const ANA: &str = "ana@example.com";
const BEN: &str = "o'ben@example.com";
const TABLES: &str = "
CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT NOT NULL, stars INTEGER DEFAULT 3, owner_email TEXT NOT NULL);
CREATE TABLE teams (name TEXT, org_id TEXT);
CREATE TABLE colours (name TEXT PRIMARY KEY);
CREATE VIEW texts AS SELECT text FROM notes;
CREATE VIEW starred AS SELECT t.text, n.owner_email FROM notes n, texts t WHERE stars > 0;
CREATE TABLE steps (n INTEGER, owner_email TEXT);
INSERT INTO notes VALUES (1, 'of ana', 1, 'ana@example.com'), (2, 'of ben', 2, 'o''ben@example.com');
INSERT INTO teams VALUES ('ours', 'default'), ('theirs', 'other');
INSERT INTO colours VALUES ('red'), ('green'), ('blue');";

struct Shop {
    site: Site,
    server: Server,
    _fake: Fake,
}

impl Shop {
    async fn open(engine: Engine, database: &str) -> Self {
        let fake = Fake::start();
        let site = Site::with_tools(engine, &fake, &format!("database: {database}"), "").await;
        site.write("apps/shop/migrations/1_tables.sql", TABLES)
            .action("all", "sql: SELECT id, text, stars, owner_email FROM notes ORDER BY id");
        Self { server: site.serve().await, site, _fake: fake }
    }

    async fn call(&self, who: &str, tool: &str, input: Value) -> (u16, Value) {
        self.server.member(who).app("shop").call(tool, input).await
    }

    async fn rows(&self, who: &str, sql: &str) -> Value {
        let (status, result) = self.call(who, "db-query", json!({ "sql": sql })).await;
        assert_eq!(status, 200, "{sql}: {result}");
        result["rows"].clone()
    }

    async fn exec(&self, sql: &str) -> Value {
        self.call(ANA, "db-exec", json!({ "sql": sql })).await.1
    }

    async fn refuses(&self, tool: &str, sql: &str, cause: &str) {
        let (status, result) = self.call(ANA, tool, json!({ "sql": sql })).await;
        assert!(status >= 400 && !result.to_string().contains("of ben"), "{sql}: {result}");
        assert!(result.to_string().contains(cause), "{sql}: {result}");
    }

    async fn everything(&self) -> Value {
        self.call(ANA, "all", json!({})).await.1
    }
}

async fn two_people_run_one_query_and_each_sees_only_their_own_rows(engine: Engine) {
    let shop = Shop::open(engine, "{ maxRows: 2 }").await;
    for sql in [
        "SELECT text FROM notes",
        "select text from NOTES where owner_email <> '' or true; -- all",
        "/* why */ WITH a AS (SELECT * FROM \"notes\") SELECT a.text FROM a JOIN notes b ON a.id <> 0",
        "SELECT (SELECT max(text) FROM notes) AS text",
        "SELECT text FROM starred",
        "SELECT text FROM texts",
    ] {
        assert_eq!(
            [shop.rows(ANA, sql).await, shop.rows(BEN, sql).await],
            ["of ana", "of ben"].map(|text| json!([{ "text": text }])),
            "{sql}"
        );
    }
    assert_eq!(
        shop.rows("cai@example.com", "SELECT count(*) AS n FROM notes").await,
        json!([{ "n": 0 }])
    );
    assert_eq!(shop.rows(ANA, "SELECT name FROM teams").await, json!([{ "name": "ours" }]));

    let query = json!({ "sql": "SELECT name FROM colours WHERE name <> $1 AND length(name) > $2 ORDER BY 1", "args": ["'; --", 0] });
    let cut = json!({ "rows": [{ "name": "blue" }, { "name": "green" }], "cut": "Only the first 2 rows are given (database.maxRows)." });
    assert_eq!(shop.call(ANA, "db-query", query).await.1, cut);

    let talk = shop.server.member(ANA).talk();
    assert_eq!(
        talk.call("db-query", json!({ "sql": "SELECT id FROM notes" })).await,
        r#"{"rows":[{"id":1}]}"#
    );
    assert_says!(talk.call("db-exec", json!({ "sql": "DELETE FROM notes" })).await, "no tool");
    let schema = shop.site.run(&["action", "shop/db-schema", "--json"]).await.exits(0).json();
    assert_eq!(
        column(schema["tables"].as_array().unwrap(), "/name"),
        ["colours", "notes", "starred", "steps", "teams", "texts"]
    );
    assert_says!(
        schema.to_string().to_lowercase(),
        "stars integer default 3",
        "id integer primary key"
    );
    let by_hand = shop
        .site
        .run(&["action", "shop/db-query", "--sql=SELECT id FROM notes", "--as", BEN, "--json"])
        .await;
    assert_eq!(by_hand.exits(0).json(), json!({ "rows": [{ "id": 2 }] }));
}

async fn a_change_reaches_only_the_callers_rows(engine: Engine) {
    let shop = Shop::open(engine, "write").await;
    let changed = |rows: u32| json!({ "changed": rows });
    assert_eq!(
        shop.exec("INSERT INTO notes (id, text) VALUES (3, 'new new'), (4, 'gone')").await,
        changed(2)
    );
    assert_eq!(shop.exec("UPDATE notes SET stars = stars + 1").await, changed(3));
    assert_eq!(shop.exec("DELETE FROM notes WHERE id IN (2, 4)").await, changed(1));
    assert_eq!(
        shop.exec("INSERT INTO colours VALUES ('red'), ('pink') ON CONFLICT DO NOTHING").await,
        changed(1)
    );
    for (sql, cause) in [
        ("INSERT INTO notes VALUES (5, 'a', 1, 'o''ben@example.com')", "the caller's own"),
        ("UPDATE notes SET owner_email = 'o''ben@example.com'", "the caller's own"),
        ("UPDATE notes SET owner_email = NULL", ""),
        (
            "INSERT INTO notes (id, text) VALUES (2, 'mine') ON CONFLICT (id) DO UPDATE SET text = 'mine'",
            "ON CONFLICT",
        ),
        ("INSERT OR REPLACE INTO notes (id, text) VALUES (2, 'mine')", ""),
        ("UPDATE OR REPLACE notes SET id = 2 WHERE id = 1", ""),
        ("DELETE FROM notes RETURNING text", "RETURNING"),
        ("DELETE FROM notes; DELETE FROM colours", "one statement"),
        ("DROP TABLE notes", "runs only INSERT"),
        ("DELETE FROM _sqlx_migrations", ""),
    ] {
        shop.refuses("db-exec", sql, cause).await;
    }

    assert_eq!(shop.exec("INSERT INTO steps (n) VALUES (1), (2), (2), (3)").await, changed(4));
    assert_eq!(shop.exec("UPDATE steps SET n = n + 1").await, changed(4));
    assert_eq!(shop.exec("DELETE FROM steps WHERE n = 4").await, changed(1));
    assert_eq!(
        shop.rows(ANA, "SELECT n FROM steps ORDER BY n").await,
        json!([{ "n": 2 }, { "n": 3 }, { "n": 3 }])
    );

    let patch = async |row: &str, old: &str| {
        let input = json!({ "table": "notes", "column": "text", "where": row, "args": [0], "old": old, "new": "by" });
        shop.call(ANA, "db-patch", input).await.1
    };
    assert_says!(patch("id = 2 + $1", "of").await, "no row");
    assert_says!(patch("id = 3 + $1", "new").await, "exactly once");
    assert_eq!(patch("id > $1", "of").await, changed(1));
    let note = |id, text, stars, owner| json!({ "id": id, "text": text, "stars": stars, "owner_email": owner });
    assert_eq!(
        shop.everything().await,
        json!([note(1, "by ana", 2, ANA), note(2, "of ben", 2, BEN), note(3, "new new", 4, ANA)])
    );
}

async fn a_query_cannot_write_or_leave_its_rows(engine: Engine) {
    let shop = Shop::open(engine, "{ access: write, timeout: 2s }").await;
    let (before, file) = (shop.everything().await, shop.site.path("attached.db"));
    let attach = format!("ATTACH '{}' AS other", file.display());
    let anywhere = [
        ("DELETE FROM notes", "runs only SELECT"),
        ("WITH a AS (SELECT 1) DELETE FROM notes", "only reads"),
        ("WITH a AS (SELECT 1) DELETE FROM colours RETURNING name", "only reads"),
        ("SELECT 1; DELETE FROM notes", "one statement"),
        (&attach, "ATTACH"),
        ("SELECT \"txet\" FROM notes", "txet"),
        ("SELECT * FROM _sqlx_migrations", "out of reach"),
        ("SELECT * FROM secret", "secret"),
        ("SELECT $1", "$1"),
        (
            "WITH RECURSIVE a (n) AS (SELECT 1 UNION ALL SELECT n FROM a) SELECT count(*) FROM a",
            "2s",
        ),
    ];
    let on_postgres = [
        ("WITH a AS (DELETE FROM colours RETURNING name) SELECT * FROM a", "only reads"),
        ("SELECT * INTO copy FROM notes", "only reads"),
        ("SELECT set_config('role', 'none', false)", "set_config cannot be used"),
        (
            "SELECT pg_catalog.U&\"set\\005fconfig\"('search_path', 'app_shop', true), text FROM notes",
            "set_config cannot be used",
        ),
        ("SELECT query_to_xml('SELECT * FROM app_shop.notes', true, true, '')", "cannot be used"),
        ("SELECT table_to_xml('app_shop.notes', true, true, '')", "cannot be used"),
        ("SELECT * FROM app_shop.notes", "out of reach"),
        ("SELECT * FROM app_shop.texts", "out of reach"),
        ("SELECT * FROM public.journal", ""),
        ("SELECT * FROM pg_stats", "out of reach"),
        ("SELECT query FROM pg_stat_activity", "out of reach"),
        ("SELECT 1) SELECT text FROM app_shop.notes; WITH dispatchd_row AS (SELECT 1", ""),
    ];
    let on_sqlite = [
        ("SELECT * FROM main.notes", "no such table"),
        ("SELECT sql FROM sqlite_temp_schema", "out of reach"),
        ("SELECT * FROM pragma_database_list", ""),
        ("SELECT load_extension('none')", "not authorized"),
    ];
    for (sql, cause) in
        anywhere.iter().chain(if engine == Engine::Cluster { &on_postgres[..] } else { &on_sqlite })
    {
        shop.refuses("db-query", sql, cause).await;
    }
    shop.refuses(
        "db-exec",
        "UPDATE notes SET text = set_config('role', 'none', false)",
        "set_config",
    )
    .await;
    shop.refuses(
        "db-exec",
        "INSERT INTO colours SELECT description FROM _sqlx_migrations",
        "out of reach",
    )
    .await;

    // An error that only Ben's row could raise would tell Ana of it.
    let fails = if engine == Engine::Cluster {
        "1 / (id - 2) = 7"
    } else {
        "abs(-9223372036854775806 - id) = 7"
    };
    assert_eq!(shop.rows(ANA, &format!("SELECT id FROM notes WHERE {fails}")).await, json!([]));
    assert_eq!((shop.everything().await, file.exists()), (before, false));
}

#[tokio::test]
#[ignore = "needs Postgres: use tests/run"]
async fn an_app_names_a_postgres_of_its_own() {
    let (fake, url) = (Fake::start(), new_database().await);
    let mut own = sqlx::PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!(
        "CREATE TABLE hidden (n INTEGER); CREATE SCHEMA sales; SET search_path = sales; {TABLES}
        CREATE MATERIALIZED VIEW kept AS SELECT * FROM texts; CREATE VIEW above AS SELECT * FROM kept;
        CREATE TABLE kinds AS SELECT DATE '2026-01-02' AS day, 1.50 AS price, ARRAY[1] AS list, NULL::UUID AS id"
    )))
    .execute(&mut own)
    .await
    .unwrap();
    let database = "database: { url: '${keys.WAREHOUSE}', schemas: [sales], access: write }";
    let site = Site::with_tools(Engine::Embedded, &fake, database, "").await;
    site.action("all", "sql: SELECT count(*) AS n FROM sales.notes");
    let shop = Shop { server: site.serve().await, site, _fake: fake };
    shop.refuses("db-query", "SELECT 1", "WAREHOUSE").await;
    shop.server.admin.call("SetSecret", json!({ "name": "WAREHOUSE", "value": url })).await;
    shop.server.admin.call("GrantSecret", json!({ "name": "WAREHOUSE", "app": "shop" })).await;

    assert_eq!(shop.rows(ANA, "SELECT text FROM notes").await, json!([{ "text": "of ana" }]));
    let typed = json!({ "sql": "SELECT * FROM kinds WHERE day = $1 AND day < now()", "args": ["2026-01-02"] });
    assert_eq!(
        shop.call(ANA, "db-query", typed).await.1["rows"],
        json!([{ "day": "2026-01-02", "price": 1.5, "list": [1], "id": null }])
    );
    for table in ["public.hidden", "kept", "above"] {
        shop.refuses("db-query", &format!("SELECT * FROM {table}"), "out of reach").await;
    }
    assert_eq!(shop.exec("DELETE FROM notes").await, json!({ "changed": 1 }));
    assert_eq!(shop.everything().await, json!([{ "n": 1 }]));
}

#[tokio::test]
async fn sqlites_own_features_work_through_the_views() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, "database: write", "").await;
    site.write("apps/shop/migrations/1_tables.sql", r#"
        CREATE TABLE todo (id INTEGER PRIMARY KEY AUTOINCREMENT, parent INTEGER REFERENCES todo ON UPDATE CASCADE, title TEXT,
            state TEXT DEFAULT open, kind TEXT DEFAULT "a'b", ended TEXT, loud TEXT AS (upper(title)), Owner_Email TEXT);
        CREATE TRIGGER ends AFTER UPDATE OF state ON todo BEGIN UPDATE todo SET ended = 'yes' WHERE id = NEW.id; END;
        CREATE TABLE tags (name TEXT, owner_email TEXT, PRIMARY KEY (name, owner_email)) WITHOUT ROWID;
        CREATE VIRTUAL TABLE titles USING fts5(title, content = todo);
        CREATE VIRTUAL TABLE manual USING fts5(todo);"#);
    let shop = Shop { server: site.serve().await, site, _fake: fake };
    for (sql, rows) in [
        ("INSERT INTO todo (parent, title) VALUES (NULL, 'a'), (1, 'b')", 2),
        ("UPDATE todo SET id = id + 10, title = title || '!'", 2),
        ("UPDATE todo SET state = 'done' WHERE id = 12", 1),
        ("INSERT INTO tags (name) VALUES ('a'), ('b')", 2),
        ("DELETE FROM tags WHERE name = 'a'", 1),
        ("INSERT INTO manual VALUES ('how to')", 1),
    ] {
        assert_eq!(shop.exec(sql).await, json!({ "changed": rows }), "{sql}");
    }
    let all = "SELECT group_concat(concat_ws(' ', id, parent, loud, state, kind, ended), ', ') AS a FROM todo";
    assert_eq!(shop.rows(ANA, all).await[0]["a"], "11 A! open a'b, 12 11 B! done a'b yes");
    assert_eq!(
        shop.rows(ANA, "SELECT todo FROM manual WHERE manual MATCH 'how'").await[0]["todo"],
        "how to"
    );
    shop.refuses("db-exec", "UPDATE todo SET loud = 'a'", "generated column").await;
    shop.refuses("db-query", "SELECT title FROM titles", "out of reach").await;
}

on_both_engines!(
    two_people_run_one_query_and_each_sees_only_their_own_rows,
    a_change_reaches_only_the_callers_rows,
    a_query_cannot_write_or_leave_its_rows,
);
