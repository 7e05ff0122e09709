//! Agents use secrets that they can never read.

use std::{fs, os::unix::process::ExitStatusExt};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use futures::StreamExt;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use crate::support::*;

on_both_engines!(
    a_secret_is_used_only_while_it_is_granted_and_only_at_its_origins,
    a_canary_is_nowhere_but_at_its_service,
    a_secret_costs_one_commit_which_comes_before_its_release,
    a_persons_own_secret_serves_only_them,
    an_agent_asks_for_a_secret_and_an_admin_answers,
);

async fn a_secret_is_used_only_while_it_is_granted_and_only_at_its_origins(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    let server = site.serve().await;
    // In a cluster, the changes are made on another node than the calls.
    let other = if engine == Engine::Cluster { Some(site.serve().await) } else { None };
    let (admin, shop) = (&other.as_ref().unwrap_or(&server).admin, server.app("shop"));
    let (secret, grant) = (json!({ "name": "PAY" }), json!({ "name": "PAY", "app": "shop" }));
    let set = async |value: &str, origins: &[&str]| {
        admin.call("SetSecret", json!({ "name": "PAY", "value": value, "origins": origins })).await
    };
    let refused = async || {
        let (status, refusal) = shop.call("pay", json!({})).await;
        assert_eq!((status, &refusal["error"]["code"]), (403, &json!("SECRET_DENIED")));
        refusal
    };

    assert_says!(refused().await, "secret PAY, which is not set", "`dispatchd secrets set PAY`");
    set("first-value", &["https://pay.example.com"]).await;
    assert_says!(
        answer(&server.ask("ask shop call pay").await),
        "The secret PAY is not granted to the app shop",
        "`dispatchd secrets grant PAY shop`"
    );
    admin.call("GrantSecret", grant.clone()).await;
    assert_says!(
        refused().await,
        "may go only to https://pay.example.com",
        format!(
            "`dispatchd secrets set PAY --origin https://pay.example.com --origin {}`",
            fake.url
        )
    );
    assert_eq!(fake.runs("pay"), 0);

    set("first-value", &[&fake.url]).await;
    assert_eq!(answer(&server.ask("ask shop call pay").await), "[[done]]");
    assert_eq!(fake.bearer(), "first-value");
    let replaced = set("second-value", &[]).await;
    assert_eq!((&replaced["origins"], &replaced["apps"]), (&json!([fake.url]), &json!(["shop"])));
    assert_eq!(shop.call("pay", json!({})).await.0, 200);
    assert_eq!(fake.bearer(), "second-value");

    assert_says!(
        admin.refusal("RevokeSecret", json!({ "name": "PAY", "app": "shpo" })).await,
        "NotFound",
        "no grant"
    );
    admin.call("RevokeSecret", grant.clone()).await;
    assert_says!(refused().await, "not granted");
    admin.call("GrantSecret", grant.clone()).await;
    admin.call("DeleteSecret", secret).await;
    assert_says!(admin.refusal("GrantSecret", grant).await, "NotFound", "no secret named PAY");
    assert_eq!(set("third-value", &[]).await["apps"], json!([]), "a grant outlived its secret");
    assert_eq!(fake.runs("pay"), 2);
}

/// The letters on both sides of the characters that encodings change show up in any escaped copy.
const CANARY: &str = "cAnArYheAd \"q\" a/b+c&d=é%41\\n cAnArYtAiL";

fn traces_of_canary() -> Vec<String> {
    let mut traces = vec!["cAnArYheAd".to_owned(), "cAnArYtAiL".to_owned()];
    for skipped in 0..3 {
        let piece = &CANARY.as_bytes()[skipped..skipped + 9];
        traces.extend([STANDARD.encode(piece), URL_SAFE_NO_PAD.encode(piece)]);
    }
    traces
}

async fn a_canary_is_nowhere_but_at_its_service(engine: Engine) {
    let (fake, elsewhere) = (Fake::start(), Fake::start());
    let mut site = Site::with_fake(engine, &fake).await;
    let carry = "headers: { X-Key: '${keys.CANARY}' }, query: { key: '${keys.CANARY}' }";
    for (name, kind, body) in
        [("echo", "echo", "json"), ("refuse", "refuse", "form"), ("encode", "encode", "json")]
    {
        let url = format!("${{env.FAKE}}/tool/{kind}/${{keys.CANARY}}/{name}");
        site.action(
            name,
            &format!("http: {{ url: '{url}', {carry}, {body}: {{ key: '${{keys.CANARY}}' }} }}"),
        );
    }
    let away = format!("${{env.FAKE}}/tool/redirect/away?{}/tool/echo/stolen", elsewhere.url);
    site.action(
        "away",
        &format!("http: {{ url: '{away}', headers: {{ X-Key: '${{keys.CANARY}}' }} }}"),
    );
    site.action(
        "print",
        "command: [sh, -c, 'printenv KEY; printf \"user:%s and more to fill a line of base64\" \"$KEY\" | base64; exit 3']\n\
         env: { KEY: '${keys.CANARY}' }",
    );
    let mut heard = None;
    if engine == Engine::Cluster {
        let nats = nats().await;
        let subscription = nats.subscribe(format!("dispatchd.{}.>", site.name)).await.unwrap();
        nats.flush().await.unwrap();
        heard = Some((nats, subscription));
    }

    let server = site.set("RUST_LOG", "trace").serve().await;
    site.set("DISPATCHD_GRPC_URL", &server.admin.url).set("DISPATCHD_TOKEN", ADMIN_TOKEN);
    let mut places: Vec<(&str, Vec<u8>)> = Vec::new();
    let mut keep = |place, text: String| places.push((place, text.into_bytes()));
    let set =
        site.pipe(&["secrets", "set", "CANARY", "--origin", &fake.url], CANARY).await.exits(0);
    keep("the output of `secrets set`", format!("{set:?}"));
    site.run(&["secrets", "grant", "CANARY", "shop"]).await.exits(0);

    for action in ["echo", "refuse", "encode", "print", "away"] {
        let sent = json!({ "message": message(&format!("ask shop call {action}")) });
        let mut stream = server.stream("SendStreamingMessage", sent).await;
        let end = stream.finish().await;
        assert_says!(said(&end), if action == "away" { "not followed" } else { "[redacted]" });
        keep("a stream", json!(stream.items).to_string());
        keep("a direct call", server.app("shop").call(action, json!({})).await.1.to_string());
        keep(
            "a tree",
            server.admin.call("GetTaskTree", json!({ "id": end["taskId"] })).await.to_string(),
        );
    }
    assert_eq!(fake.record().tool_requests[0]["headers"]["x-key"], CANARY);
    assert_eq!(elsewhere.record().tool_requests, [Value::Null; 0]);

    let export = site.run(&["audit", "export"]).await.exits(0);
    assert_eq!(export.stdout.matches("secret.use").count(), 10);
    keep("the audit log", format!("{export:?}"));
    keep("the list of secrets", format!("{:?}", site.run(&["secrets", "--json"]).await.exits(0)));
    keep(
        "a prompt",
        Value::from_iter(fake.record().seen.iter().map(|seen| seen.body.clone())).to_string(),
    );
    assert_says!(server.log(), "TRACE");
    keep("the log", server.log());

    if let Some((nats, mut subscription)) = heard {
        nats.publish(format!("dispatchd.{}.end", site.name), "".into()).await.unwrap();
        let messages = subscription
            .by_ref()
            .take_while(|message| std::future::ready(!message.subject.ends_with(".end")));
        let messages = messages.map(|message| {
            format!("{:?} {}", message.headers, String::from_utf8_lossy(&message.payload))
        });
        let messages = messages.collect::<String>().await;
        assert_says!(messages, "[redacted]");
        keep("a NATS message", messages);

        let mut database = site.database().await;
        let tables = "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'";
        for table in sqlx::query_scalar::<_, String>(tables).fetch_all(&mut database).await.unwrap()
        {
            let rows =
                sqlx::query_scalar(AssertSqlSafe(format!("SELECT CAST(t AS TEXT) FROM {table} t")));
            let rows: Vec<String> = rows.fetch_all(&mut database).await.unwrap();
            keep("the database", rows.concat());
        }
    } else {
        let files = fs::read_dir(site.path(".dispatchd")).unwrap();
        places.extend(files.map(|file| ("the database", fs::read(file.unwrap().path()).unwrap())));
    }

    let holds =
        |bytes: &[u8], text: &str| String::from_utf8_lossy(bytes).replace('\n', "").contains(text);
    assert!(
        places.iter().any(|(place, bytes)| *place == "the database" && holds(bytes, "[redacted]"))
    );
    for (place, bytes) in &places {
        for trace in traces_of_canary() {
            assert!(!holds(bytes, &trace), "{place} holds {trace}");
        }
    }
}

async fn a_secret_costs_one_commit_which_comes_before_its_release(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    site.action(
        "pay-twice",
        "http: { url: '${env.FAKE}/tool/ok/twice', json: ['${keys.PAY}', '${keys.TIP}'] }",
    );
    let server = site.serve_with(&[], &[LOG_COMMITS]).await;
    server.admin.grant("PAY", "value-of-pay", &fake.url).await;
    server.admin.grant("TIP", "value-of-tip", &fake.url).await;
    let shop = server.app("shop");
    for (action, more) in [("charge", 0), ("pay", 1), ("pay-twice", 1)] {
        let commits =
            server.commits(async { drop(shop.ask(&format!("call {action}")).await) }).await;
        assert_eq!(commits.len(), 4 + more, "{action}: {commits:?}");
        let commits = server.commits(async { drop(shop.call(action, json!({})).await) }).await;
        assert_eq!(commits.len(), 2 + more, "{action}: {commits:?}");
    }
    server.stop(rustix::process::Signal::TERM).await;

    // A direct call's first commit is its release. Only the owner's link comes before it.
    let (runs, uses) = (fake.runs("pay"), site.count("audit WHERE operation = 'secret.use'").await);
    for (fault, recorded) in
        [("before_commit=1*off->return(error)", 0), ("after_commit=1*off->return(abort)", 1)]
    {
        let mut server = site.serve_with(&[], &[("FAILPOINTS", fault)]).await;
        match server.app("shop").request(reqwest::Method::POST, "/actions/pay").send().await {
            Ok(response) => assert_eq!(response.status(), 503),
            Err(_) => assert!(server.process.wait().await.unwrap().signal().is_some()),
        }
        assert_eq!(site.count("audit WHERE operation = 'secret.use'").await, uses + recorded);
        assert_eq!(fake.runs("pay"), runs);
    }
}

async fn a_persons_own_secret_serves_only_them(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    let server = site.serve().await;
    server.admin.grant("PAY", "the-workspaces", &fake.url).await;
    let ana = server
        .admin
        .with_token(Some(&server.admin.token("", "ana@example.com", "MEMBER", &[]).await));
    let used_for = async |email: &str| {
        assert_eq!(answer(&server.member(email).ask("ask shop call pay").await), "[[done]]");
        fake.bearer()
    };

    let own = |more: Value| merged(json!({ "name": "PAY", "owner": "Ana@example.com" }), more);
    ana.call("SetSecret", own(json!({ "value": "anas-own" }))).await;
    assert_eq!(column(&ana.list("ListSecrets", json!({})).await, "/owner"), ["ana@example.com"]);
    assert_says!(
        ana.refusal("GrantSecret", own(json!({ "app": "shop" }))).await,
        "PermissionDenied"
    );
    assert_says!(
        ana.refusal("SetSecret", own(json!({ "owner": "ben@example.com", "value": "x" }))).await,
        "PermissionDenied"
    );
    assert_eq!(used_for("ana@example.com").await, "the-workspaces");

    server.admin.call("GrantSecret", own(json!({ "app": "shop" }))).await;
    assert_eq!(used_for("ana@example.com").await, "anas-own");
    assert_eq!(used_for("ben@example.com").await, "the-workspaces");
    ana.call("DeleteSecret", own(json!({}))).await;
    assert_eq!(used_for("ana@example.com").await, "the-workspaces");
}

async fn an_agent_asks_for_a_secret_and_an_admin_answers(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_secret(engine, &fake).await;
    let server = site.serve().await;
    let (admin, ana) = (&server.admin, server.member("ana@example.com"));
    let ask = async |name: &str| {
        let input = json!({ "name": name, "reason": "to pay\0 a bill" });
        answer(&ana.app("shop").ask(&format!("call request-secret {input}")).await).to_owned()
    };
    let requests = async || admin.list("ListGrantRequests", json!({})).await;

    ana.ask("hi").await;
    assert_eq!(
        fake.last().tools,
        ["call-agent", "agent-teams", "resources", "manage-jobs", "read-more", "ask-user"]
    );
    assert_says!(ask("OTHER").await, "must be a secret that an action uses (PAY)");
    assert_says!(ask("PAY").await, "is filed", "dispatchd secrets grant PAY shop");
    ask("PAY").await;
    let filed = requests().await;
    assert_eq!(column(&filed, "/subject"), ["ana@example.com"]);
    assert_eq!(column(&filed, "/reason"), ["to pay  a bill"]);

    admin.call("DenyGrantRequest", json!({ "name": "PAY", "app": "shop" })).await;
    assert_eq!(requests().await, [Value::Null; 0]);
    ask("PAY").await;
    admin.grant("PAY", "value-of-pay", &fake.url).await;
    assert_eq!(requests().await, [Value::Null; 0]);
    assert_says!(ask("PAY").await, "granted to shop already");
}

#[tokio::test]
async fn declared_keys_follow_their_files_and_are_changed_only_there() {
    let fake = Fake::start();
    let mut site = Site::with_secret(Engine::Embedded, &fake).await;
    let declare = |site: &mut Site, source: &str, apps: &str| {
        let key =
            format!("keys:\n  PAY: {{ {source}, origins: ['${{env.FAKE}}'], apps: [{apps}] }}");
        site.configure("openai-compatible", "", &key);
    };
    // As Kubernetes replaces a mounted file: by swapping a link to its folder.
    let mount = |site: &Site, version: &str| {
        site.write(&format!(".mount/{version}/pay"), format!("\u{feff}value-{version}\r\n"));
        std::os::unix::fs::symlink(version, site.path(".mount/next")).unwrap();
        fs::rename(site.path(".mount/next"), site.path(".mount/data")).unwrap();
    };
    declare(site.set("STRIPE_KEY", "from-the-environment\n"), "fromEnv: STRIPE_KEY", "shop");
    let server = site.serve().await;
    let pay = async || server.app("shop").call("pay", json!({})).await;
    let reload = async || server.admin.call("ReloadWorkspace", json!({})).await;
    assert_eq!((pay().await.0, fake.bearer()), (200, "from-the-environment".to_owned()));

    declare(&mut site, "fromFile: .mount/data/pay", "shop");
    reload().await;
    assert_says!(pay().await.1, "PAY cannot be read from", ".mount/data/pay");
    for version in ["one", "two"] {
        mount(&site, version);
        assert_eq!((pay().await.0, fake.bearer()), (200, format!("value-{version}")));
    }
    assert_says!(site.run(&["secrets"]).await.exits(0).stdout, "PAY", "shop", "in dispatchd.yaml");
    assert_says!(
        site.run(&["secrets", "revoke", "PAY", "shop"]).await.exits(1).stderr,
        "Change it there"
    );
    assert_says!(
        site.pipe(&["secrets", "set", "PAY"], "another").await.exits(1).stderr,
        "Change it there"
    );

    let stranger = jwt(json!({ "sub": "eve@acme.example", "org_id": "acme" }), SECRET);
    let (_, refusal) = server.with_token(Some(&stranger)).app("shop").call("pay", json!({})).await;
    assert_says!(refusal, "is not set", "--org acme");
    declare(&mut site, "fromFile: .mount/data/pay", "");
    reload().await;
    assert_says!(pay().await.1, "not granted to the app shop", "keys.PAY.apps");
    assert_eq!(site.count("secret").await, 0);
}

#[tokio::test]
async fn a_piped_value_arrives_as_it_was_meant_with_no_server_running() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("send", "http: { url: '${env.FAKE}/tool/ok/send', json: '${keys.KEY}' }");
    site.action("show", "command: [printenv, KEY]\nenv: { KEY: '${keys.KEY}' }");
    let pem = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----\n";
    let account = "{\n  \"type\": \"service_account\",\n  \"private_key\": \"abc\\ndef\"\n}\n";
    for (piped, meant) in
        [("sk_1\n", "sk_1"), ("\u{feff}sk_2\r\n", "sk_2"), (pem, pem), (account, account)]
    {
        site.pipe(&["secrets", "set", "KEY"], piped).await.exits(0);
        site.run(&["secrets", "grant", "KEY", "shop"]).await.exits(0);
        site.run(&["action", "shop/send"]).await.exits(0);
        assert_eq!(fake.record().tool_requests.last().unwrap()["body"], json!(meant).to_string());
        assert_eq!(site.run(&["action", "shop/show"]).await.exits(0).json(), "[redacted]");
    }
    for (arguments, piped, cause) in [
        (&["KEY"][..], "\n".to_owned(), "cannot be empty"),
        (&["KEY"], "x".repeat((64 << 10) + 1), "at most 64 KiB"),
        (&["KEY", "sk_3"], String::new(), "never from an argument"),
        (&["KEY=sk_3"], String::new(), "A secret's name is"),
        (
            &["KEY", "--origin", "pay.example.com"],
            "sk_3".to_owned(),
            "like https://pay.example.com",
        ),
    ] {
        let refusal =
            site.pipe(&[&["secrets", "set"], arguments].concat(), &piped).await.exits(2).stderr;
        assert_says!(refusal, cause);
        assert!(!refusal.contains("sk_3"));
    }
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn a_terminal_shows_no_value_and_leaves_none_for_the_shell() {
    let fake = Fake::start();
    let site = Site::with_secret(Engine::Embedded, &fake).await;
    let script = repository().join("tests/clients/terminal.py");
    for (typed, outcome) in
        [("hush-one\n", "PAY is set"), ("hush-two\nhush-three\nhush-four", "Several lines")]
    {
        let arguments = [script.to_str().unwrap(), typed, PROGRAM, "secrets", "set", "PAY"];
        let screen = site.program(&setting("DISPATCHD_TEST_PYTHON"), &arguments).output().await;
        let screen = Ran::from(screen.unwrap()).exits(0).stdout;
        assert_says!(screen, outcome, "left over: <>");
        assert!(!screen.contains("hush"), "{screen}");
    }
    site.run(&["secrets", "grant", "PAY", "shop"]).await.exits(0);
    site.run(&["action", "shop/pay"]).await.exits(0);
    assert_eq!(fake.bearer(), "hush-one");
}

#[tokio::test]
async fn a_models_key_can_come_from_the_vault() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let config = fs::read_to_string(site.path("dispatchd.yaml")).unwrap();
    site.write("dispatchd.yaml", config.replace("${env.MODEL_KEY}", "${keys.MODEL}"));
    assert_says!(site.run(&["doctor"]).await.exits(1).stdout, "the secret MODEL is not set");
    site.pipe(&["secrets", "set", "MODEL", "--origin", "https://example.com"], fake::KEY)
        .await
        .exits(0);
    assert_says!(
        site.run(&["doctor"]).await.exits(1).stdout,
        format!("may not go to {}", fake.url)
    );
    site.run(&["secrets", "delete", "MODEL"]).await.exits(0);
    let server = site.serve().await;
    assert_says!(said(&server.ask("hi").await), "`dispatchd secrets set MODEL`");
    site.pipe(&["secrets", "set", "MODEL", "--origin", &fake.url], fake::KEY).await.exits(0);
    assert_eq!(answer(&server.ask("hi").await), "echo: hi");
    site.run(&["doctor"]).await.exits(0);

    // The quote of a refusal is cut at 400 bytes, which here is inside the key.
    let echo = format!("{}{}", "x".repeat(390), fake::KEY);
    fake.will([Act::Fail(401, Vec::new(), json!({ "error": { "message": echo } }))]);
    assert_says!(said(&server.ask("hi").await), "x[redacted]");
}

#[tokio::test]
async fn the_node_token_resolves_what_a_call_needs_and_no_more() {
    let fake = Fake::start();
    let site = Site::with_secret(Engine::Embedded, &fake).await;
    let server = site.serve_with(&[], &[("DISPATCHD_NODE_TOKEN", "token-of-a-node")]).await;
    let node = server.admin.with_token(Some("token-of-a-node"));
    let call = |action: &str| json!({ "organization": "default", "subject": "ana@example.com", "app": "shop", "action": action });
    assert_says!(node.refusal("ResolveSecrets", call("pay")).await, "is not a member");
    assert_eq!(
        server.admin.audit(json!({})).await,
        ["ana@example.com [] secret.resolve shop/pay FORBIDDEN"]
    );
    server.member("ana@example.com").ask("hi").await;
    assert_says!(
        node.refusal("ResolveSecrets", call("pay")).await,
        "PermissionDenied SECRET_DENIED"
    );
    server.admin.grant("PAY", "value-of-pay", &fake.url).await;
    server.admin.grant("OTHER", "value-of-other", &fake.url).await;
    assert_eq!(
        node.call("ResolveSecrets", call("pay")).await["values"],
        json!({ "PAY": "value-of-pay" })
    );
    assert_eq!(node.call("ResolveSecrets", call("charge")).await["values"], json!({}));
    assert_says!(server.admin.refusal("ResolveSecrets", call("pay")).await, "Only the node token");
    assert_eq!(
        server.admin.audit(json!({ "operation": "secret.use" })).await,
        ["ana@example.com [] secret.use PAY SECRET_DENIED", "ana@example.com [] secret.use PAY OK"]
    );
}
