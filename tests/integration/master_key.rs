//! The vault's keys: losing one, changing one, and being killed while changing one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicBool, Ordering},
};

use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const NEW_KEY: &str = "bmV3LW1hc3Rlci1rZXktb2YtdGhlLXRlc3RzLTMyLWI=";
const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0"];

on_both_engines!(
    a_wrong_or_missing_key_stops_the_start_and_changes_nothing,
    a_kill_at_any_step_of_a_rotation_loses_nothing,
    a_ciphertext_opens_only_in_its_own_row,
);

async fn pays_with(server: &Server, fake: &Fake) -> String {
    assert_eq!(server.app("shop").call("pay", json!({})).await, (200, json!("done")));
    fake.bearer()
}

async fn a_wrong_or_missing_key_stops_the_start_and_changes_nothing(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_secret(engine, &fake).await;
    let server = site.serve().await;
    server.admin.grant("PAY", "value-of-pay", &fake.url).await;
    server.stop(Signal::TERM).await;
    let file = site.path(".dispatchd/master-key");
    let key = site.env.remove("DISPATCHD_MASTER_KEY").unwrap_or_else(|| {
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        let key = fs::read_to_string(&file).unwrap();
        fs::remove_file(&file).unwrap();
        key
    });

    assert_says!(
        site.run(SERVE).await.exits(1).stderr,
        "this node has none",
        "DISPATCHD_MASTER_KEY to that key"
    );
    assert_says!(
        site.pipe(&["secrets", "set", "PAY"], "other").await.exits(1).stderr,
        "this node has none"
    );
    assert!(!file.exists());
    site.set("DISPATCHD_MASTER_KEY", NEW_KEY);
    assert_says!(
        site.run(SERVE).await.exits(1).stderr,
        "this node has only",
        "DISPATCHD_MASTER_KEY_PREVIOUS"
    );
    site.set("DISPATCHD_MASTER_KEY", "too-short");
    assert_says!(site.run(SERVE).await.exits(1).stderr, "32 bytes in base64");
    assert_eq!(site.count("vault_key").await, 1);

    let server = site.set("DISPATCHD_MASTER_KEY", &key).serve().await;
    assert_eq!(pays_with(&server, &fake).await, "value-of-pay");
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_new_database_needs_a_key_only_once_the_vault_is_used() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Cluster, &fake).await;
    site.env.remove("DISPATCHD_MASTER_KEY");
    let server = site.serve().await;
    let refusal =
        server.admin.refusal("SetSecret", json!({ "name": "PAY", "value": "value" })).await;
    assert_says!(refusal, "FailedPrecondition VAULT_SEALED", "openssl rand -base64 32");
    site.action("pay", "command: [cat]\nenv: { KEY: '${keys.PAY}' }");
    assert_says!(site.run(SERVE).await.exits(1).stderr, "DISPATCHD_MASTER_KEY");
}

async fn a_kill_at_any_step_of_a_rotation_loses_nothing(engine: Engine) {
    // More than one batch, so that a kill leaves some secrets under each data key.
    const SECRETS: usize = 210;
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let names = Vec::from_iter((0..SECRETS).map(|n| format!("KEY_{n}")));
    let body = json!(Vec::from_iter(names.iter().map(|name| format!("${{keys.{name}}}"))));
    site.action("all", &format!("http: {{ url: '${{env.FAKE}}/tool/ok/all', json: {body} }}"));
    let server = site.serve().await;
    stream::iter(&names)
        .for_each_concurrent(16, |name| server.admin.grant(name, name, &fake.url))
        .await;
    server.stop(Signal::TERM).await;
    let opens_whole = async |site: &Site| {
        site.run(&["action", "shop/all"]).await.exits(0);
        assert_eq!(fake.record().tool_requests.pop().unwrap()["body"], json!(names).to_string());
    };
    if engine == Engine::Cluster {
        site.set("DISPATCHD_MASTER_KEY_PREVIOUS", MASTER_KEY).set("DISPATCHD_MASTER_KEY", NEW_KEY);
    }

    for commit in 0..3 {
        for point in ["before_commit", "after_commit"] {
            let mut rotate = site.program(PROGRAM, &["secrets", "rotate-key"]);
            let killed = rotate.env("FAILPOINTS", format!("{point}={commit}*off->return(abort)"));
            assert_eq!(killed.output().await.unwrap().status.code(), None, "{point} {commit}");
            opens_whole(&site).await;
        }
    }
    let rotation = site.run(&["secrets", "rotate-key", "--json"]).await.exits(0).json();
    assert_eq!(rotation["secretCount"], SECRETS);
    assert_eq!(
        site.count(&format!("secret WHERE key_version <> {}", rotation["keyVersion"])).await,
        0
    );
    site.env.remove("DISPATCHD_MASTER_KEY_PREVIOUS");
    opens_whole(&site).await;
}

/// A write that reports a failure may still be on its way to the disk.
#[tokio::test]
async fn no_key_leaves_the_file_until_a_rotation_is_known_to_be_committed() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server =
        site.serve_with(&[], &[("FAILPOINTS", "before_commit=2*off->2*return(error)")]).await;
    for keys in [2, 3, 1] {
        assert_eq!(server.admin.attempt("RotateKey", json!({})).await.is_ok(), keys == 1);
        assert_eq!(
            fs::read_to_string(site.path(".dispatchd/master-key")).unwrap().lines().count(),
            keys
        );
    }
}

#[tokio::test]
async fn an_embedded_vault_moves_to_a_key_in_the_environment_only_when_told() {
    let fake = Fake::start();
    let mut site = Site::with_secret(Engine::Embedded, &fake).await;
    site.pipe(&["secrets", "set", "PAY"], "value-of-pay").await.exits(0);
    site.run(&["secrets", "grant", "PAY", "shop"]).await.exits(0);
    site.set("DISPATCHD_MASTER_KEY", NEW_KEY);
    assert_says!(site.run(SERVE).await.exits(1).stderr, "this node has only");

    let filed = fs::read_to_string(site.path(".dispatchd/master-key")).unwrap();
    site.set("DISPATCHD_MASTER_KEY_PREVIOUS", &filed);
    assert_says!(site.run(&["secrets", "rotate-key"]).await.exits(0).stdout, "PREVIOUS can go");
    site.env.remove("DISPATCHD_MASTER_KEY_PREVIOUS");
    assert_says!(site.run(&["secrets", "rotate-key"]).await.exits(0).stdout, "the same as before");
    assert_eq!(pays_with(&site.serve().await, &fake).await, "value-of-pay");
}

#[tokio::test]
async fn an_embedded_vault_changes_its_own_key_while_it_is_in_use() {
    let fake = Fake::start();
    let site = Site::with_secret(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    server.admin.grant("PAY", "value-of-pay", &fake.url).await;
    let key = || fs::read_to_string(site.path(".dispatchd/master-key")).unwrap();
    let (first, done) = (key(), AtomicBool::new(false));
    let pay = async {
        while !done.load(Ordering::Relaxed) {
            assert_eq!(pays_with(&server, &fake).await, "value-of-pay");
        }
    };
    let rotate = async {
        for _ in 0..5 {
            assert_says!(
                site.run(&["secrets", "rotate-key"]).await.exits(0).stdout,
                "Back up",
                "master-key"
            );
        }
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(pay, rotate);
    assert!(key() != first && key().lines().count() == 1);

    server.stop(Signal::KILL).await;
    assert_eq!(pays_with(&site.serve().await, &fake).await, "value-of-pay");
    let server_gone =
        async || site.write(".dispatchd/master-key", &first).run(&["secrets"]).await.stderr;
    until("the old key is refused", async || server_gone().await.contains("Restore")).await;
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_cluster_rotates_only_once_every_node_holds_the_new_key() {
    let fake = Fake::start();
    let site = Site::with_secret(Engine::Cluster, &fake).await;
    let both = [("DISPATCHD_MASTER_KEY", NEW_KEY), ("DISPATCHD_MASTER_KEY_PREVIOUS", MASTER_KEY)];
    let (old, new) = (site.serve().await, site.serve_with(&[], &both).await);
    new.admin.grant("PAY", "set-mid-rollout", &fake.url).await;
    assert_eq!(pays_with(&old, &fake).await, "set-mid-rollout");
    assert_says!(new.admin.refusal("RotateKey", json!({})).await, "so nothing was rotated");

    old.stop(Signal::TERM).await;
    let other = site.serve_with(&[], &both).await;
    assert_says!(
        site.run(&["secrets", "rotate-key"]).await.exits(1).stderr,
        "so nothing was rotated"
    );
    assert_eq!(new.admin.call("RotateKey", json!({})).await["keyVersion"], 2);
    for server in [&new, &other, &site.serve_with(&[], &both[..1]).await] {
        assert_eq!(pays_with(server, &fake).await, "set-mid-rollout");
    }
    assert_says!(site.run(SERVE).await.exits(1).stderr, "this node has only");
}

async fn a_ciphertext_opens_only_in_its_own_row(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    let server = site.serve().await;
    server.admin.grant("PAY", "value-of-pay", &fake.url).await;
    server.admin.call("CreateOrganization", json!({ "name": "acme" })).await;
    for (other, row) in [
        (json!({ "name": "OTHER" }), "name = 'OTHER'"),
        (json!({ "organization": "acme" }), "org = 'acme'"),
        (json!({ "owner": "ana@example.com" }), "owner <> ''"),
    ] {
        server
            .admin
            .call("SetSecret", merged(json!({ "name": "PAY", "value": "anothers" }), other))
            .await;
        let swap = format!(
            "UPDATE secret SET sealed = (SELECT sealed FROM secret WHERE {row})
             WHERE org = 'default' AND owner = '' AND name = 'PAY'"
        );
        site.execute(&swap).await.unwrap();
        assert_says!(server.app("shop").call("pay", json!({})).await.1, "PAY cannot be decrypted");
    }
    assert_eq!(fake.runs("pay"), 0);
}
