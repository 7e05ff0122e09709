//! The admin API as a server: outside clients, TLS, health, nodes, reloads and logins.

use std::{fs, os::unix::fs::MetadataExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    status_shows_each_node_and_why_a_reload_failed,
    migrate_can_be_run_again_and_again
);

#[tokio::test]
#[ignore = "needs grpcurl: use tests/run"]
async fn grpcurl_lists_the_services_and_sets_grants_and_revokes_a_secret() {
    let fake = Fake::start();
    let site = Site::with_secret(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let (address, bearer) =
        (server.admin.url.replace("http://", ""), format!("authorization: Bearer {ADMIN_TOKEN}"));
    let grpcurl = async |options: &[&str], verb: &[&str]| {
        let arguments = [&["-plaintext"], options, &[&address], verb].concat();
        Ran::from(site.program("grpcurl", &arguments).output().await.unwrap())
    };
    let vault = async |method: &str, request: Value| {
        grpcurl(
            &["-H", &bearer, "-d", &request.to_string()],
            &[&format!("dispatchd.v1.VaultService/{method}")],
        )
        .await
    };
    let pay = async || server.app("shop").call("pay", json!({})).await.0;

    let listed = grpcurl(&[], &["list"]).await.exits(0).stdout;
    PROTOS.services().for_each(|service| assert_says!(listed, service.full_name()));
    assert_says!(
        grpcurl(&[], &["describe", "dispatchd.v1.VaultService"]).await.exits(0).stdout,
        "// Takes a grant back."
    );
    let health = grpcurl(
        &["-d", r#"{"service": "dispatchd.v1.VaultService"}"#],
        &["grpc.health.v1.Health/Check"],
    )
    .await;
    assert_eq!(health.exits(0).json()["status"], "SERVING");

    let grant = json!({ "name": "PAY", "app": "shop" });
    assert_says!(
        vault("GrantSecret", grant.clone()).await.stderr,
        "Code: NotFound",
        r#""reason": "NOT_FOUND""#
    );
    vault("SetSecret", json!({ "name": "PAY", "value": "value-of-pay", "origins": [fake.url] }))
        .await
        .exits(0);
    assert_eq!(pay().await, 403);
    assert_eq!(vault("GrantSecret", grant.clone()).await.exits(0).json()["apps"], json!(["shop"]));
    assert_eq!((pay().await, fake.bearer()), (200, "value-of-pay".to_owned()));
    vault("RevokeSecret", grant).await.exits(0);
    assert_eq!(pay().await, 403);
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn a_python_client_generated_from_the_protos_watches_a_task() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let script = repository().join("tests/clients/watch_task.py");
    let address = server.admin.url.replace("http://", "");
    let arguments = [script.to_str().unwrap(), &address, ADMIN_TOKEN];
    fake.will([Act::Follow, Act::Follow, Act::Follow, Act::SayHalf("one two ")]);
    let mut python = site.program(&setting("DISPATCHD_TEST_PYTHON"), &arguments);
    let mut python = python.stderr(std::process::Stdio::inherit()).spawn().unwrap();
    let mut lines = lines_of(&mut python);
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("heard 'one '"));
    fake.open_gate();
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("ok"));
    assert!(python.wait().await.unwrap().success());
}

#[test]
fn every_part_of_the_protos_has_a_comment() {
    // In a file: a message, an enum or a service; and in those, what they declare.
    fn declares(path: &[i32]) -> bool {
        fn in_message(path: &[i32]) -> bool {
            match path {
                [] | [2 | 8, _] | [4, _] | [4, _, 2, _] => true,
                [3, _, rest @ ..] => in_message(rest),
                _ => false,
            }
        }
        match path {
            [4, _, rest @ ..] => in_message(rest),
            [5 | 6, _] | [5 | 6, _, 2, _] => true,
            _ => false,
        }
    }
    let mut declarations = 0;
    for file in PROTOS.files().filter(|file| file.package_name() == "dispatchd.v1") {
        let places = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
        for place in places.iter().filter(|place| declares(&place.path)) {
            assert!(place.leading_comments.is_some(), "{}:{}", file.name(), place.span[0] + 1);
            declarations += 1;
        }
    }
    assert!(declarations > 300);
}

#[tokio::test]
async fn tls_and_client_certificates_are_gates_before_the_token() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    ["server", "client", "stranger"].into_iter().for_each(|name| site.certify(name));
    let words = |line: &'static str| Vec::from_iter(line.split_whitespace());
    let status = async |url: &str, token: &str, options: &'static str| {
        site.run(
            &[&["status", "--grpc-url", url, "--server-token", token], &words(options)[..]]
                .concat(),
        )
        .await
    };
    let mismatched =
        "serve --listen 127.0.0.1:0 --grpc-tls-cert server.pem --grpc-tls-key client.key";
    assert_says!(
        site.run(&words(mismatched)).await.exits(1).stderr,
        "certificate, key or CA cannot be used"
    );

    let server =
        site.serve_with(&words("--grpc-tls-cert server.pem --grpc-tls-key server.key"), &[]).await;
    status(&server.admin.url, ADMIN_TOKEN, "--grpc-ca server-ca.pem").await.exits(0);
    assert_says!(
        status(&server.admin.url, ADMIN_TOKEN, "--grpc-ca stranger-ca.pem").await.exits(1).stderr,
        "certificate"
    );
    assert_says!(
        status(&server.admin.url.replace("https", "http"), ADMIN_TOKEN, "").await.exits(1).stderr,
        "TLS"
    );
    server.stop(Signal::TERM).await;

    let mutual = words(
        "--grpc-tls-cert server.pem --grpc-tls-key server.key --grpc-client-ca client-ca.pem",
    );
    let server = site.serve_with(&mutual, &[]).await;
    let (url, client) =
        (&server.admin.url, "--grpc-ca server-ca.pem --grpc-cert client.pem --grpc-key client.key");
    status(url, ADMIN_TOKEN, client).await.exits(0);
    assert_says!(
        status(url, "wrong", client).await.exits(1).stderr,
        "not one that this server knows"
    );
    status(url, ADMIN_TOKEN, "--grpc-ca server-ca.pem").await.exits(1);
    status(
        url,
        ADMIN_TOKEN,
        "--grpc-ca server-ca.pem --grpc-cert stranger.pem --grpc-key stranger.key",
    )
    .await
    .exits(1);

    // The command line on the data folder needs no certificate, and its port takes no other token.
    site.run(&["status"]).await.exits(0);
    let plain = fs::read_to_string(site.path(".dispatchd/server-url")).unwrap();
    assert_says!(
        status(plain.lines().nth(1).unwrap(), ADMIN_TOKEN, "").await.exits(1).stderr,
        "only the command line"
    );
}

async fn status_shows_each_node_and_why_a_reload_failed(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    assert_says!(
        site.run(&["status"]).await.exits(0).stdout,
        "2 apps, 3 actions",
        "No server is running"
    );
    let server = site.serve().await;
    let other = if engine == Engine::Cluster { Some(site.serve().await) } else { None };
    let nodes = async || server.admin.list("ListNodes", json!({})).await;
    let before =
        server.admin.call("GetWorkspace", json!({})).await["revision"].as_str().unwrap().to_owned();
    assert_eq!(column(&nodes().await, "/revision"), vec![before.clone(); 1 + other.iter().count()]);

    site.action("broken", "readonly: true\ncommand: [cat]");
    let refusal = server.admin.refusal("ReloadWorkspace", json!({})).await;
    assert_says!(refusal, "FailedPrecondition MISCONFIGURED", "actions/broken.yaml:2");
    until("every node has tried", async || {
        column(&nodes().await, "/reloadError").iter().all(|error| !error.is_empty())
    })
    .await;
    let status =
        site.run(&["status", "--grpc-url", &server.admin.url, "--server-token", ADMIN_TOKEN]).await;
    assert_says!(status.exits(0).stdout, before, "The last reload", "unknown key `readonly`");

    site.action("broken", "readOnly: true\ninput: { n: integer }\ncommand: [cat]").app("new", "");
    let reloaded = server.admin.call("ReloadWorkspace", json!({})).await;
    assert!(reloaded["revision"] != before && reloaded["reloadError"] == "");
    assert_eq!(answer(&server.ask("ask new hi").await), "[echo: hi]");
    assert_eq!(
        column(&server.admin.list("ListApps", json!({})).await, "/name"),
        ["dispatch", "new", "shop"]
    );
    let shop = server.admin.call("GetApp", json!({ "name": "shop" })).await;
    assert_says!(shop["actions"][0]["inputSchemaJson"], "integer");
    let card: Value = serde_json::from_str(shop["cardJson"].as_str().unwrap()).unwrap();
    assert_eq!(card, server.app("shop").get("/.well-known/agent-card.json").await.1);
}

async fn migrate_can_be_run_again_and_again(engine: Engine) {
    let site = Site::on(engine).await;
    let bare = site.run(&["migrate"]).await;
    assert_eq!(
        (bare.code == Some(0), site.path(".dispatchd").exists()),
        (engine == Engine::Cluster, false)
    );
    site.run(&["init", "--template", "shop"]).await.exits(0);
    for _ in 0..2 {
        assert_eq!(
            site.run(&["migrate", "--json"]).await.exits(0).json(),
            json!({ "version": 12, "apps": 3 })
        );
    }
    assert_eq!(site.count("org").await, 1);
}

#[tokio::test]
async fn a_login_sends_commands_to_its_server_until_a_folder_is_named() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let token = server.admin.token("", "ops@example.com", "ADMIN", &["admin"]).await;
    let mut laptop = Site::empty();
    let home = laptop.path(".home");
    laptop.set("HOME", home.to_str().unwrap()).run(&["init"]).await.exits(0);
    let file = home.join(".config/dispatchd/login.json");

    assert_says!(
        laptop.pipe(&["login", &server.admin.url], "wrong").await.exits(1).stderr,
        "not one that this server knows"
    );
    assert_says!(
        laptop.pipe(&["login", "--grpc-url", &server.url], &token).await.exits(1).stderr,
        "its gRPC port"
    );
    assert!(!file.exists());
    let login = laptop.pipe(&["login", &server.admin.url], &format!("{token}\n")).await;
    assert_says!(login.exits(0).stdout, "as ops@example.com of default");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

    let users = laptop.run(&["users"]).await.exits(0);
    assert_says!(users.stdout + &users.stderr, "ops@example.com", "Using the server at");
    assert_eq!(laptop.run(&["users", "-w", ".", "--json"]).await.exits(0).json(), json!([]));
    assert_says!(laptop.run(&["invoke", "shop", "hi"]).await.exits(2).stderr, "--server-url");
    laptop.pipe(&["login", &server.admin.url, "--server-url", &server.url], &token).await.exits(0);
    assert_eq!(laptop.run(&["invoke", "shop", "hi"]).await.exits(0).stdout, "echo: hi\n");
    assert_says!(
        laptop.run(&["users", "--server-url", &server.url]).await.exits(2).stderr,
        "DISPATCHD_GRPC_URL"
    );

    laptop.run(&["logout"]).await.exits(0);
    assert_eq!(laptop.run(&["users", "--json"]).await.exits(0).json(), json!([]));
}

#[tokio::test]
async fn a_request_past_its_limit_is_refused_and_anonymous_callers_stay_out() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "limits: { requestBytes: 1000 }");
    let server = site.serve_with(&["--allow-anonymous"], &[]).await;
    let invoke = |bytes: usize| json!({ "app": "shop", "text": "x".repeat(bytes) });
    assert_says!(
        server.admin.refusal("Invoke", invoke(1001)).await,
        "TOO_LARGE",
        "limits.requestBytes"
    );
    assert_says!(server.admin.refusal("Invoke", invoke(1 << 20)).await, "OutOfRange");
    assert_says!(
        server.admin.with_token(None).refusal("Invoke", invoke(1)).await,
        "Unauthenticated"
    );
    let long = server.admin.refusal("GetApp", json!({ "name": "é".repeat(50_000) })).await;
    assert_says!(long, "NotFound NOT_FOUND");
}
