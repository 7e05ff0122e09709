//! Members, their tokens and their organizations.

use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_token_is_stored_as_a_hash_and_ends_when_it_should,
    disabling_someone_stops_their_tokens_and_their_parked_work,
    groups_and_roles_add_to_what_the_file_says,
    organizations_see_nothing_of_each_other,
);

async fn status(server: &Server, token: &str) -> u16 {
    server.with_token(Some(token)).get("/openapi.json").await.0
}

async fn a_token_is_stored_as_a_hash_and_ends_when_it_should(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let create = async |more: &[&str]| {
        let printed = site
            .run(&[&["tokens", "create", "--user", "Ana@example.com"], more].concat())
            .await
            .exits(0);
        assert_eq!(printed.stdout.lines().count(), 1);
        printed.stdout.trim().to_owned()
    };
    let (lasting, leaked, brief) =
        (create(&[]).await, create(&[]).await, create(&["--expires", "1s"]).await);
    let server = site.serve().await;
    let ana = server.admin.with_token(Some(&lasting));
    assert_eq!(ana.call("GetCaller", json!({})).await["member"]["subject"], "ana@example.com");
    for column in ["token WHERE hash", "audit WHERE record"] {
        assert_eq!(site.count(&format!("{column} LIKE '%{}%'", &lasting[4..])).await, 0);
    }

    until("the brief token expires", async || status(&server, &brief).await == 401).await;
    assert_says!(server.with_token(Some(&brief)).get("/openapi.json").await.1, "has expired");
    assert_eq!(status(&server, &leaked).await, 200);
    site.run(&["tokens", "revoke", &leaked]).await.exits(0);
    assert_says!(server.with_token(Some(&leaked)).get("/openapi.json").await.1, "has been revoked");
    assert_says!(site.run(&["tokens"]).await.exits(0).stdout, "active", "expired", "revoked");

    server.admin.token("", "ben@example.com", "MEMBER", &[]).await;
    let own = ana.list("ListTokens", json!({})).await;
    assert_eq!(column(&own, "/subject"), ["ana@example.com"; 3]);
    let by_jwt = server.admin.with_token(Some(&jwt(json!({ "sub": "ana@example.com" }), SECRET)));
    assert_says!(by_jwt.refusal("ListTokens", json!({})).await, "PermissionDenied");
    assert_says!(
        by_jwt.refusal("RevokeToken", json!({ "id": own[2]["id"] })).await,
        "PermissionDenied"
    );
    ana.call("RevokeToken", json!({ "id": own[2]["id"] })).await;
    assert_eq!(status(&server, &lasting).await, 401);
}

async fn disabling_someone_stops_their_tokens_and_their_parked_work(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let token = server.admin.token("", "ana@example.com", "MEMBER", &[]).await;
    let (ana, ben) = (server.with_token(Some(&token)), server.member("ben@example.com"));
    let parked = ana.begin(message_in("c", "ask shop call slow-charge")).await;
    let queued = ana.begin(message_in("c", "ask shop call charge")).await;
    let others = ben.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 2).await;

    assert_says!(
        site.run(&["users", "disable", "ana@exmaple.com"]).await.exits(2).stderr,
        "not a member"
    );
    site.run(&["users", "disable", "ANA@example.com"]).await.exits(0);
    for credential in [&token, &jwt(json!({ "sub": "ana@example.com" }), SECRET)] {
        assert_says!(
            server.with_token(Some(credential)).get("/openapi.json").await.1,
            "has been disabled"
        );
        assert_says!(
            server.admin.with_token(Some(credential)).refusal("ListTasks", json!({})).await,
            "Unauthenticated"
        );
    }
    fake.open_gate();
    assert_eq!(answer(&ben.ended(&others).await), "[[done]]");

    site.run(&["users", "enable", "ana@example.com"]).await.exits(0);
    for id in [parked, queued] {
        assert_eq!(state(&ana.task(&id).await), "CANCELED");
    }
    site.assert_settled(5).await;
    assert_eq!(fake.runs("charge"), 0);
}

/// As if the process had died between disabling them and canceling their tasks.
#[tokio::test]
async fn work_that_a_disabling_missed_goes_no_further() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.member("ana@example.com").begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    site.execute("UPDATE member SET disabled = 1").await.unwrap();
    let model_calls = fake.record().seen.len();
    fake.open_gate();
    site.assert_settled(2).await;
    let task = &server.admin.call("GetTaskTree", json!({ "id": id })).await["task"];
    assert_eq!(task["failure"]["message"], "ana@example.com has been disabled.");
    assert_eq!(fake.record().seen.len(), model_calls);
}

#[tokio::test]
async fn only_the_listed_domains_join_unless_an_admin_says_otherwise() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure(
        "openai-compatible",
        "",
        "auth: { domains: ['@Example.com'] }\nadmins: [ops@agency.example]",
    );
    let server = site.serve().await;
    let joins = async |claims: Value| status(&server, &jwt(claims, SECRET)).await;
    for (email, status) in [
        ("ana@EXAMPLE.com", 200),
        ("ops@agency.example", 200),
        ("eve@agency.example", 403),
        ("eve@notexample.com", 403),
        ("eve@sub.example.com", 403),
        ("eve@example.com@agency.example", 403),
    ] {
        assert_eq!(joins(json!({ "sub": email })).await, status, "{email}");
    }
    assert_eq!(joins(json!({ "sub": "eve@agency.example", "org_id": "new" })).await, 403);
    assert_eq!((site.count("member").await, site.count("org").await), (2, 1));

    let refusal =
        site.run(&["tokens", "create", "--user", "cy@agency.example"]).await.exits(1).stderr;
    assert_says!(refusal, "auth.domains", "dispatchd users add cy@agency.example");
    site.run(&["users", "add", "cy@agency.example"]).await.exits(0);
    assert_eq!(joins(json!({ "sub": "cy@agency.example" })).await, 200);
}

#[tokio::test]
async fn a_service_account_lasts_as_long_as_what_made_it() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let finance = "groups: { finance: [] }";
    site.configure(
        "openai-compatible",
        "",
        &format!("{finance}\nserviceAccounts:\n  digest: {{ groups: [finance] }}"),
    );
    site.action("who", "allow: [group:finance, service:cron]\ncommand: [printenv, WHO]\nenv: { WHO: '${user.email}' }");
    let server = site.serve().await;
    let token = async |site: &Site, who| site.run(&["tokens", "create", "--user", who]).await;

    assert_says!(token(&site, "service:cron").await.exits(2).stderr, "no service account named");
    site.run(&["users", "add", "service:cron"]).await.exits(0);
    let mut tokens = Vec::new();
    for who in ["service:digest", "service:cron"] {
        tokens.push(token(&site, who).await.exits(0).stdout.trim().to_owned());
        let account = server.with_token(tokens.last().map(String::as_str));
        assert_eq!(answer(&account.ask("ask shop call who").await), format!("[[{who}]]"));
    }
    assert_eq!(status(&server, &jwt(json!({ "sub": "service:digest" }), SECRET)).await, 401);
    assert_says!(
        site.run(&["users", "delete", "service:Digest"]).await.exits(1).stderr,
        "Change it there"
    );

    site.run(&["users", "delete", "service:cron"]).await.exits(0);
    site.run(&["users", "add", "service:cron"]).await.exits(0);
    site.configure("openai-compatible", "", finance);
    server.admin.call("ReloadWorkspace", json!({})).await;
    for token in tokens {
        assert_eq!(status(&server, &token).await, 401);
    }
}

async fn groups_and_roles_add_to_what_the_file_says(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure(
        "openai-compatible",
        "",
        "admins: [ops@example.com]\ngroups: { finance: [ben@example.com] }",
    );
    site.action("refund", "allow: [group:finance]\ncommand: [cat]");
    let server = site.serve().await;
    let refunds =
        async || server.member("ana@example.com").app("shop").call("refund", json!({})).await.0;
    let run = async |line: &str| site.run(&Vec::from_iter(line.split(' '))).await;

    assert_says!(run("groups add sales ana@example.com").await.exits(2).stderr, "not a member");
    assert_eq!(refunds().await, 403);
    assert_says!(run("groups add sales ana@example.com").await.exits(0).stderr, "no group named");
    for (change, status) in [
        ("groups add finance ana@example.com", 200),
        ("groups remove finance ana@example.com", 403),
        ("users role ana@example.com admin", 200),
    ] {
        run(change).await.exits(0);
        assert_eq!(refunds().await, status, "{change}");
    }
    assert_says!(
        run("groups remove finance ben@example.com").await.exits(1).stderr,
        "Remove them there"
    );
    assert_says!(
        run("users role ops@example.com member").await.exits(1).stderr,
        "Remove them there"
    );
    run("users add cy@example.com,dee@example.com").await.exits(2);
    run("users add cy@example.com").await.exits(0);
    assert_eq!(run("groups add finance cy@example.com").await.exits(0).stderr, "");
    assert_eq!(
        json!(server.admin.list("ListGroups", json!({})).await),
        json!([
            { "name": "finance", "members": ["ben@example.com", "cy@example.com"], "declared": true },
            { "name": "sales", "members": ["ana@example.com"], "declared": false },
        ])
    );
    let members = server.admin.list("ListMembers", json!({})).await;
    assert_eq!(
        column(&members, "/subject"),
        ["ben", "ops", "ana", "cy"].map(|name| format!("{name}@example.com"))
    );
    assert_eq!(column(&members, "/role"), ["MEMBER", "ADMIN", "ADMIN", "MEMBER"]);

    run("users add boss@example.com --role owner").await.exits(0);
    run("users add service:boss --role owner").await.exits(0);
    let token = run("tokens create --user boss@example.com --json").await.exits(0).json();
    for above_her in [
        "users role ana@example.com owner",
        "users add eve@example.com --role owner",
        "users role boss@example.com member",
        "users disable boss@example.com",
        "users delete service:boss",
        "tokens create --user boss@example.com",
        &format!("tokens revoke {}", token["token"]["id"].as_str().unwrap()),
    ] {
        assert_says!(
            run(&format!("{above_her} --as ana@example.com")).await.exits(1).stderr,
            "the role `owner`"
        );
    }
    run("users role ana@example.com owner --as boss@example.com").await.exits(0);
}

async fn organizations_see_nothing_of_each_other(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_secret(engine, &fake).await;
    site.configure("openai-compatible", "", "groups: { finance: [] }")
        .app("books", "allow: [group:finance]");
    let server = site.serve().await;
    site.run(&["orgs", "create", "acme"]).await.exits(0);
    assert_says!(site.run(&["orgs", "create", "acme"]).await.exits(1).stderr, "exists already");
    assert_says!(
        site.run(&["--org", "acne", "users"]).await.exits(2).stderr,
        "no organization named"
    );

    // The same names on both sides, and each thing marked with its side.
    let mut admins = Vec::new();
    for org in ["default", "acme"] {
        let admin = server.admin.with_token(Some(
            &server.admin.token(org, "ana@example.com", "OWNER", &["admin"]).await,
        ));
        let mark = format!("only-in-{org}");
        admin.grant("PAY", &format!("value-of-{org}"), &fake.url).await;
        admin.grant(&mark, "value", &fake.url).await;
        admin
            .call("AddGroupMember", json!({ "group": "finance", "subject": "ana@example.com" }))
            .await;
        admin.call("CreateMember", json!({ "email": format!("{mark}@example.com") })).await;
        admin
            .call(
                "AddGroupMember",
                json!({ "group": mark, "subject": format!("{mark}@example.com") }),
            )
            .await;
        admin
            .call("CreateToken", json!({ "subject": "ana@example.com", "description": mark }))
            .await;
        let event = json!({ "app": "shop", "source": "s", "id": "same", "text": mark });
        assert_eq!(admin.call("PublishEvent", event.clone()).await["duplicate"], false);
        admin.call("PublishEvent", merged(event, json!({ "id": mark }))).await;
        admin.call("Invoke", json!({ "app": "shop", "text": "call pay" })).await;
        assert_eq!(fake.bearer(), format!("value-of-{org}"));
        admins.push(admin);
    }

    for (admin, own, other) in [(&admins[0], "default", "acme"), (&admins[1], "acme", "default")] {
        for list in [
            "ListSecrets",
            "ListMembers",
            "ListGroups",
            "ListTokens",
            "ListTasks",
            "ListEvents",
            "ListAuditRecords",
        ] {
            let listed = json!(admin.list(list, json!({})).await).to_string();
            assert!(
                listed.contains(&format!("only-in-{own}")) && !listed.contains(other),
                "{list}: {listed}"
            );
        }
        assert_eq!(column(&admin.list("ListOrganizations", json!({})).await, "/name"), [own]);
        assert_eq!(admin.list("ListUsage", json!({})).await[0]["taskCount"], 3);
    }
    assert_says!(admins[1].refusal("GetApp", json!({ "name": "books" })).await, "PermissionDenied");
    assert_eq!(site.run(&["--org", "acme", "action", "shop/pay"]).await.exits(0).json(), "done");
    assert_eq!(fake.bearer(), "value-of-acme");
}
