//! The audit log says who did what, and cannot be changed.

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_record_says_who_asked_through_which_agents_and_how_it_ended,
    the_database_refuses_to_change_a_record,
    pages_and_the_export_hold_each_record_once,
);

async fn a_record_says_who_asked_through_which_agents_and_how_it_ended(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    site.app("private", "allow: []").action("refund", "allow: []\ncommand: [cat]");
    let server = site.serve().await;
    let (admin, ana) = (&server.admin, server.member("ana@example.com"));
    admin.grant("PAY", "value-of-pay", &fake.url).await;

    let task = ana.ask("ask shop call pay").await;
    assert_eq!(
        admin.audit(json!({ "taskId": task["id"] })).await,
        [
            "ana@example.com [dispatch>shop] secret.use PAY OK",
            "ana@example.com [dispatch>shop] action.call shop/pay OK",
            "ana@example.com [dispatch] action.call dispatch/call-agent OK",
        ]
    );
    let used = &admin
        .list("ListAuditRecords", json!({ "filter": { "operation": "secret.use" } }))
        .await[0];
    assert_eq!(
        (&used["proof"], &used["details"]),
        (&json!("shared_secret"), &json!({ "for": "shop/pay", "to": fake.url }))
    );

    ana.app("shop").ask("call refund").await;
    ana.app("shop").call("refund", json!({})).await;
    ana.app("private").call("any", json!({})).await;
    ana.app("private").ask("hi").await;
    admin
        .with_token(Some(&jwt(json!({ "sub": "ana@example.com" }), SECRET)))
        .refusal("RotateKey", json!({}))
        .await;
    assert_eq!(
        admin.audit(json!({ "subject": "ANA@example.com", "failed": true })).await,
        [
            "ana@example.com [shop] action.call shop/refund FORBIDDEN",
            "ana@example.com [] action.call shop/refund FORBIDDEN",
            "ana@example.com [] action.call private/any FORBIDDEN",
            "ana@example.com [] app.ask private FORBIDDEN",
            "ana@example.com [] vault.rotate  FORBIDDEN",
        ]
    );
    admin.call("GetTaskTree", json!({ "id": task["id"] })).await;
    assert_eq!(
        admin.audit(json!({ "subject": "owner" })).await,
        [
            "owner [] secret.set PAY OK".to_owned(),
            "owner [] secret.grant PAY OK".to_owned(),
            format!("owner [] task.read {} OK", task["id"].as_str().unwrap()),
        ]
    );
}

#[tokio::test]
async fn a_call_that_a_kill_cut_short_is_in_the_log() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.app("shop").begin(message("call slow-charge")).await;
    let _direct = tokio::spawn(
        server.app("shop").request(reqwest::Method::POST, "/actions/slow-charge").send(),
    );
    fake.sees_runs("slow-charge", 2).await;
    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    server.app("shop").ended(&id).await;
    assert_eq!(
        server.admin.audit(json!({ "target": "shop/slow-charge" })).await,
        [
            "owner [] action.start shop/slow-charge OK",
            "owner [shop] action.call shop/slow-charge OUTCOME_UNKNOWN"
        ]
    );
}

async fn the_database_refuses_to_change_a_record(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.run(&["users", "add", "ana@example.com"]).await.exits(0);
    for change in ["UPDATE audit SET subject = 'other'", "DELETE FROM audit"] {
        assert_says!(site.execute(change).await.unwrap_err(), "append-only");
    }
    assert_eq!(site.count("audit WHERE subject = 'owner'").await, 1);
}

async fn pages_and_the_export_hold_each_record_once(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.app("private", "allow: []");
    let server = site.serve().await;
    let ana = server.member("ana@example.com").app("private");
    // More than the export reads at once.
    for batch in 0..21 {
        join_all((0..50).map(async |n| ana.call(&format!("a{batch}-{n}"), json!({})).await)).await;
    }

    let filter = ["--failed", "--since", "1h"];
    let list = site
        .run(&[&["audit", "--json", "--limit", "5000"], &filter[..]].concat())
        .await
        .exits(0)
        .json();
    let export = site.run(&[&["audit", "export"], &filter[..]].concat()).await.exits(0).stdout;
    let mut exported =
        Vec::from_iter(export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(
        column(&exported, "/time")
            .iter()
            .map(|time| time.parse::<prost_types::Timestamp>().unwrap())
            .is_sorted_by_key(|at| (at.seconds, at.nanos))
    );
    assert_eq!(std::collections::BTreeSet::from_iter(column(&exported, "/target")).len(), 1050);
    exported.reverse();
    assert_eq!(json!(exported), list);

    let middle = exported[500]["time"].as_str().unwrap();
    let count = async |bound: &str| {
        site.run(&["audit", "export", "--failed", bound, middle])
            .await
            .exits(0)
            .stdout
            .lines()
            .count()
    };
    let (since, until) = (count("--since").await, count("--until").await);
    assert!(since > 500 && until > 0 && since + until == 1050, "{since} {until}");

    let page = server.admin.call("ListAuditRecords", json!({ "pageSize": 99_999 })).await;
    assert_eq!(page["records"].as_array().unwrap().len(), 1000);
    for (wrong, cause) in [
        (json!({ "pageSize": -1 }), "cannot be negative"),
        (json!({ "pageToken": "!" }), "page token"),
        (json!({ "pageToken": "YQpi" }), "page token"),
        (json!({ "filter": { "target": "a\0b" } }), "NUL"),
    ] {
        assert_says!(
            server.admin.refusal("ListAuditRecords", wrong).await,
            "InvalidArgument",
            cause
        );
    }
}
