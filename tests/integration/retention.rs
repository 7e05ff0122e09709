//! `retention`, and exporting and erasing one person.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Row};

use crate::support::{
    platform::{Person::*, Platform, Transport},
    *,
};

on_both_engines!(
    what_is_past_its_retention_is_deleted_and_what_is_open_stays,
    a_person_is_exported_whole_and_erased_whole
);

/// The tables in which any text holds the phrase.
async fn tables_with(site: &Site, phrase: &str) -> BTreeSet<String> {
    let mut database = site.database().await;
    let names = match site.env.contains_key("DATABASE_URL") {
        true => "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = current_schema()",
        false => "SELECT name FROM sqlite_schema WHERE type = 'table'",
    };
    let mut found = BTreeSet::new();
    for table in sqlx::query_scalar::<_, String>(names).fetch_all(&mut database).await.unwrap() {
        if table.starts_with('_') {
            continue;
        }
        let rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}")))
            .fetch_all(&mut database)
            .await
            .unwrap();
        let mut texts = rows.iter().flat_map(|row| {
            (0..row.len()).filter_map(|column| row.try_get::<String, _>(column).ok())
        });
        found.extend(texts.any(|text| text.contains(phrase)).then_some(table));
    }
    found
}

async fn what_is_past_its_retention_is_deleted_and_what_is_open_stays(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_refund(engine, &fake).await;
    site.report().job("once", "event: a", "bygone").action("long", "command: [cat, report.json]");
    let server = site.serve().await;
    let (ana, old) = (
        server.member("ana@example.com"),
        message_in("c", "bygone\nask shop call report\nask shop call long"),
    );
    answer(&ana.send(old.clone()).await);
    server.admin.call("RunJob", json!({ "name": "shop/once" })).await;
    server.admin.runs_closed("shop/once", 1).await;
    let open = ana.ask("ask shop call refund\nask shop hi").await;
    site.comes_to_rest().await;
    server.stop(Signal::TERM).await;

    let keep = |site: &mut Site, span: &str| {
        site.configure("openai-compatible", "", &format!("{FINANCE}\nretention: {span}"));
    };
    keep(&mut site, "{ conversations: 90 }");
    assert_says!(site.run(&["check"]).await.exits(1).stdout, "`90` has no unit");
    keep(&mut site, "{ conversations: 90d, audit: 1ms }");
    let server = site.serve().await;
    until("the audit log is empty", async || site.count("audit").await == 0).await;
    assert_eq!(site.count("task").await, 7);
    server.stop(Signal::TERM).await;

    keep(&mut site, "{ conversations: 1ms }");
    let server = site.serve().await;
    until("the long result is gone", async || site.count("long_result").await == 0).await;
    assert_eq!(tables_with(&site, "bygone").await, ["job".to_owned()].into());
    assert_eq!(
        (site.count("task").await, site.count("artifact").await, site.count("job_run").await),
        (3, 0, 0)
    );
    let ana = server.member("ana@example.com");
    server.approver("ben@example.com").await.decide(&waits(&open, "approval")[0], "approve").await;
    assert_eq!(answer(&ana.ended(&open["id"]).await), "[[done] | echo: hi]");
    answer(&ana.send(old).await);
    assert_says!(site.execute("DELETE FROM audit").await.unwrap_err(), "append-only");
}

#[tokio::test]
async fn a_conversation_in_use_loses_what_an_old_summary_has_replaced() {
    let fake = Fake::start();
    let mut site = Site::with_refund(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "contextWindow: 8000", FINANCE);
    let server = site.serve().await;
    let shop = server.app("shop");
    shop.send(message_in("c", &"bygone ".repeat(500))).await;
    while !fake.record().seen.iter().any(fake::Seen::is_summary) {
        answer(&shop.send(message_in("c", &"later ".repeat(500))).await);
    }
    let open = shop.send(message_in("c", "call refund")).await;
    server.stop(Signal::TERM).await;
    site.configure(
        "openai-compatible",
        "",
        &format!("{FINANCE}\nretention: {{ conversations: 1ms }}"),
    );
    let server = site.serve().await;
    until("it is gone", async || tables_with(&site, "bygone").await.is_empty()).await;
    server.approver("ben@example.com").await.decide(&waits(&open, "approval")[0], "approve").await;
    assert_eq!(answer(&server.app("shop").ended(&open["id"]).await), "[done]");
    assert_says!(server.admin.call("GetTaskTree", json!({ "id": open["id"] })).await, "refund");
}

async fn a_person_is_exported_whole_and_erased_whole(engine: Engine) {
    let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
    let site =
        Stage::site(engine, &bot, &fake, ("", "budgets: { perUserDay: { tokens: 1000000 } }"))
            .await;
    site.report();
    let stage = Stage::open(site, bot, fake).await;
    let (server, site, who) = (&stage.server, &stage.site, json!({ "subject": "ana@example.com" }));
    let (her, ana, other) = (
        server.own("ana@example.com").await,
        server.member("ana@example.com"),
        server.member("hana@example.com"),
    );
    other.ask("stays").await;
    stage.bot.tell(Ana, "private in a chat");
    stage.settled("D1").await;
    for text in ["private 1", "private 2"] {
        her.store("PERSONAL", "memory/MEMORY.md", text).await;
    }
    her.store("PERSONAL", "jobs/mine.md", "---\nschedule: 0 8 1 1 *\n---\nprivate").await;
    her.call("ShareResource", json!({ "path": "MEMORY.md", "party": "group:finance" })).await;
    her.call(
        "SetSecret",
        json!({ "name": "MINE", "owner": "ana@example.com", "value": "a-value-of-hers" }),
    )
    .await;
    her.call("RunJob", json!({ "name": "dispatch/mine" })).await;
    for n in 0..55 {
        ana.ask(&format!("private {n}")).await;
    }
    ana.ask("private\nask shop call report").await;
    ana.ask("private\nask shop call refund").await;
    ana.begin(message("private\nask shop call slow-charge")).await;
    stage.fake.sees_runs("slow-charge", 1).await;

    let rows: Vec<Value> =
        futures::TryStreamExt::try_collect(her.stream("ExportMember", who.clone()).await.unwrap())
            .await
            .unwrap();
    let count = |kind: &str| rows.iter().filter(|row| row["kind"] == kind).count() as i64;
    assert_eq!(count("task"), site.count("task WHERE subject = 'ana@example.com'").await);
    assert_eq!(
        ["member", "token", "identity", "secret", "resource", "share", "job_run", "file", "pause"]
            .map(count),
        [1, 1, 1, 1, 3, 1, 1, 1, 1]
    );
    assert!(count("journal") > 150 && count("audit") > 5);
    let export = column(&rows, "/json").concat();
    assert!(!export.contains("stays") && !export.contains("a-value-of-hers"));

    assert_says!(her.refusal("EraseMember", who.clone()).await, "FORBIDDEN");
    assert_eq!(server.admin.call("EraseMember", who.clone()).await["declared"], false);
    stage.fake.open_gate();
    until("all is quiet", async || stage.is_quiet().await).await;
    assert_eq!(tables_with(site, "private").await, BTreeSet::new());
    assert_eq!(tables_with(site, "\"ana@example.com").await, ["audit".to_owned()].into());
    assert_eq!(
        (
            site.count("task").await,
            site.count("member WHERE subject LIKE '%ana@%'").await,
            site.count("ledger").await
        ),
        (1, 1, 1)
    );
    for table in [
        "artifact",
        "resource",
        "resource_share",
        "job",
        "job_run",
        "secret",
        "token",
        "chat_identity",
        "seat",
        "pause",
        "approval_party",
        "inbox",
    ] {
        assert_eq!(site.count(table).await, 0, "{table}");
    }
    assert_says!(server.admin.refusal("EraseMember", who).await, "is not a member");
    assert_eq!(answer(&other.ask("still").await), "echo: still");
}

#[tokio::test]
async fn what_ran_as_an_erased_person_stays_stopped() {
    let site = Site::with_fake(Engine::Embedded, &Fake::start()).await;
    site.job("hers", "event: a\nrunAs: ana@example.com", "hi");
    let server = site.serve().await;
    server.own("ana@example.com").await;
    let admin = server
        .admin
        .with_token(Some(&server.admin.token("", "ops@example.com", "ADMIN", &["admin"]).await));
    admin.store("SHARED", "jobs/team.md", "---\nevent: a\n---\nhi").await;
    for who in ["ana@example.com", "ops@example.com"] {
        assert_says!(site.run(&["users", "erase", who]).await.exits(2).stderr, "--yes");
        assert_says!(
            site.run(&["users", "erase", who, "--yes"]).await.exits(0).stdout,
            "stay a disabled member"
        );
    }
    assert_eq!(
        column(&server.admin.list("ListJobs", json!({})).await, "/state"),
        ["JOB_STATE_STOPPED"; 2]
    );
    assert_eq!(site.count("token").await, 0);
}

#[tokio::test]
async fn a_time_that_could_be_minutes_or_months_is_refused() {
    let site = Site::empty();
    let config = |span| {
        format!("models: {{ default: {{ provider: scripted }} }}\nretention: {{ audit: {span} }}")
    };
    site.run(&["init"]).await.exits(0);
    site.write("dispatchd.yaml", config("6m"));
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "dispatchd.yaml:2: error: `6m` could be minutes or months"
    );
    for span in ["6months", "7years"] {
        site.write("dispatchd.yaml", config(span));
        site.run(&["check"]).await.exits(0);
    }
}
