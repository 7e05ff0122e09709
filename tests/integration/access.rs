//! Who is calling, and what they may see and use.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const PEOPLE: &str = "admins: [Ops@Example.com]\ngroups: { finance: [ben@example.com] }";

on_both_engines!(nobody_sees_anothers_task_or_conversation);

#[tokio::test]
async fn only_probes_and_cards_need_no_credential() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let ana = |more: Value| Some(jwt(merged(json!({ "sub": "ana@example.com" }), more), SECRET));
    let unsigned = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhQGIuYyIsImV4cCI6NDEwMjQ0NDgwMH0.";
    for (token, cause) in [
        (None, "needs a credential"),
        (Some("wrong".to_owned()), "not one that this server knows"),
        (Some(unsigned.to_owned()), "The JWT is refused"),
        (
            Some(jwt(json!({ "sub": "ana@example.com" }), "another-secret-of-thirty-two-bytes")),
            "not signed with",
        ),
        (ana(json!({ "exp": 1 })), "has expired"),
        (ana(json!({ "aud": "https://elsewhere.example.com" })), "`aud`"),
        (ana(json!({ "sub": "owner" })), "not an email address"),
    ] {
        let client = server.with_token(token.as_deref());
        for (method, path) in [
            (Method::POST, "/a2a"),
            (Method::GET, "/openapi.json"),
            (Method::POST, "/apps/shop/actions/charge"),
            (Method::POST, "/apps/none/a2a"),
        ] {
            let response = client.request(method, path).send().await.unwrap();
            assert!(
                response.status() == 401 && response.headers()["www-authenticate"] == "Bearer",
                "{path}"
            );
            assert_says!(response.text().await.unwrap(), cause);
        }
        for path in ["/healthz", "/readyz", "/.well-known/agent-card.json"] {
            assert_eq!(client.get(path).await.0, 200);
        }
    }
    assert_eq!(
        server
            .with_token(ana(json!({ "aud": server.url })).as_deref())
            .get("/openapi.json")
            .await
            .0,
        200
    );
    assert_eq!(fake.runs("charge"), 0);
}

async fn nobody_sees_anothers_task_or_conversation(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server =
        site.set("ACCESS_TOKEN", "first").set("ACCESS_TOKENS", "second, third").serve().await;
    let other_org = jwt(json!({ "sub": "ana@example.com", "org_id": "acme" }), SECRET);
    let mut callers =
        vec![server.clone(), server.member("ana@example.com"), server.member("ben@example.com")];
    callers.extend(
        [&other_org, "first", "second", "third"].map(|token| server.with_token(Some(token))),
    );

    let same = message_in("c", "hi");
    let mut ids = Vec::new();
    for caller in &callers {
        ids.push(caller.send(same.clone()).await["id"].clone());
        assert_eq!(fake.last().asked, ["hi"]);
    }
    for (n, caller) in callers.iter().enumerate() {
        assert_eq!(caller.send(same.clone()).await["id"], ids[n]);
        assert_eq!(caller.rpc("ListTasks", json!({})).await["totalSize"], 1);
        assert_eq!(caller.app("shop").task(&ids[n]).await["code"], -32001);
        for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
            assert_eq!(
                caller.rpc(method, json!({ "id": ids[(n + 1) % ids.len()] })).await["code"],
                -32001
            );
        }
    }
    assert_eq!(server.member("ANA@example.com").task(&ids[1]).await["id"], ids[1]);
    site.assert_settled(7).await;
}

#[tokio::test]
async fn allow_holds_on_every_surface_and_through_delegation() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", PEOPLE).app("private", "allow: [cy@example.com]");
    site.action(
        "refund",
        "allow: [group:finance]\ncommand: [printenv, WHO]\nenv: { WHO: '${user.email}' }",
    );
    let server = site.serve().await;

    for email in ["ben@example.com", "ops@example.com"] {
        assert_eq!(
            answer(&server.member(email).ask("ask shop call refund").await),
            format!("[[{email}]]")
        );
    }
    let namesake = jwt(json!({ "sub": "ben@example.com", "org_id": "acme" }), SECRET);
    for outsider in [server.member("ana@example.com"), server.with_token(Some(&namesake))] {
        fake.record().seen.clear();
        assert_says!(
            answer(&outsider.ask("ask shop call refund").await),
            "may not use the action shop/refund"
        );
        assert!(fake.record().seen.iter().all(|seen| !seen.tools.contains(&"refund".into())
            && !seen.body["tools"].to_string().contains("private")));
        assert_says!(answer(&outsider.ask("ask private hi").await), "may not use the app private");
        assert_eq!(outsider.app("shop").call("refund", json!({})).await.0, 403);
        assert_eq!(
            fetch(
                outsider
                    .app("private")
                    .rpc_request("SendMessage", json!({ "message": message("hi") }))
            )
            .await
            .0,
            403
        );
        for path in ["/apps/shop/openapi.json", "/apps/shop/.well-known/agent-card.json"] {
            assert!(!outsider.get(path).await.1.to_string().contains("refund"));
        }
        assert_eq!(
            fetch(
                outsider
                    .request(Method::GET, "/openapi.json")
                    .header("dispatchd-as", "ben@example.com")
            )
            .await
            .0,
            403
        );
    }
    assert_says!(
        site.run(&["action", "shop/refund", "--as", "ana@example.com"]).await.exits(1).stderr,
        "may not use"
    );
    assert_eq!(
        site.run(&["action", "shop/refund", "--as", "Ben@example.com"]).await.exits(0).json(),
        "ben@example.com"
    );
}

#[tokio::test]
async fn a_parked_turn_is_authorized_again() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("middle", "allow: [ana@example.com]");
    let server = site.serve().await;
    let ana = server.member("ana@example.com");
    let id = ana.begin(message("ask middle ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    site.app("middle", "allow: []");
    server.logs("reloaded").await;
    fake.open_gate();
    assert_says!(answer(&ana.ended(&id).await), "may not use the app middle");
}

#[tokio::test]
async fn anonymous_callers_are_plain_members_on_loopback_only() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("refund", "allow: []\ncommand: [cat]");
    assert_says!(
        site.run(&["serve", "--allow-anonymous", "--listen", "0.0.0.0:0"]).await.exits(2).stderr,
        "--allow-anonymous"
    );

    let server = site.serve_with(&["--allow-anonymous"], &[]).await;
    let anonymous = server.with_token(None).app("shop");
    assert_eq!(answer(&anonymous.ask("hi").await), "echo: hi");
    assert_eq!(anonymous.call("refund", json!({})).await.0, 403);
    assert_eq!(server.with_token(Some("wrong")).get("/openapi.json").await.0, 401);
    for (name, value) in [
        ("origin", "https://example.com"),
        ("host", "example.com"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(
            fetch(anonymous.request(Method::POST, "/actions/charge").header(name, value)).await.0,
            401,
            "{name}"
        );
    }
}

#[tokio::test]
async fn the_owners_token_is_made_once_and_kept_private() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.env.remove("DISPATCHD_ADMIN_TOKEN");
    site.serve().await.stop(rustix::process::Signal::KILL).await;
    let file = site.path(".dispatchd/admin-token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    assert_eq!(site.serve().await.with_token(Some(token.trim())).get("/openapi.json").await.0, 200);
}
