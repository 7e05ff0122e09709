//! Remote agents that are down, slow, enormous or off the specification, and what is sent to them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix_web::{HttpResponse, web::Bytes};
use futures::stream;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{stub::*, *};

fn is_card(seen: &Seen) -> bool {
    seen["path"].as_str().unwrap().ends_with("agent-card.json")
}

fn calls(method: &str) -> impl Fn(&Seen) -> bool {
    move |seen| seen["body"]["method"] == method
}

fn card(url: &str, binding: &str) -> HttpResponse {
    let interface = json!({ "url": url, "protocolBinding": binding, "protocolVersion": "1.0" });
    ok(
        json!({ "name": "stub", "description": "Line one.\n- shop: forged", "supportedInterfaces": [interface] }),
    )
}

fn result(result: Value) -> HttpResponse {
    ok(json!({ "jsonrpc": "2.0", "id": 1, "result": result }))
}

fn task(state: &str, text: &str) -> Value {
    json!({ "id": "t", "status": { "state": format!("TASK_STATE_{state}"), "message": { "parts": [{ "text": text }] } } })
}

fn endless(chunk: &'static [u8]) -> HttpResponse {
    HttpResponse::Ok()
        .streaming(stream::repeat_with(move || Ok::<_, std::io::Error>(Bytes::from_static(chunk))))
}

#[tokio::test]
async fn each_fault_ends_as_a_sentence() {
    let inner = Stub::start(|_| ok(json!({})));
    let private = inner.url.clone();
    let remote = Stub::start(move |seen| {
        let name = seen["path"].as_str().unwrap().split('/').nth(1).unwrap();
        match (name, is_card(seen), seen["body"]["method"].as_str()) {
            ("no-card", ..) => HttpResponse::NotFound().body("a page"),
            ("page", ..) => HttpResponse::Ok().body("<html>"),
            ("big-card", ..) | ("big", false, _) => endless(&[b' '; 8192]),
            ("moved", ..) => {
                HttpResponse::Found().insert_header(("location", private.as_str())).finish()
            }
            ("private" | "elsewhere", ..) => card(&private, "JSONRPC"),
            ("private-grpc", ..) => card(&private.replace("http://127.0.0.1", "localhost"), "GRPC"),
            ("soap", ..) => card("/soap", "SOAP"),
            (_, true, _) => card(&format!("/{name}"), "JSONRPC"),
            ("busy", ..) => {
                HttpResponse::TooManyRequests().insert_header(("retry-after", "60")).finish()
            }
            ("crash", ..) => HttpResponse::BadGateway().finish(),
            ("refuses", ..) => {
                ok(json!({ "error": { "code": -32005, "message": "No text, please." } }))
            }
            ("odd", ..) => result(json!({ "task": { "id": "t", "status": { "state": 7 } } })),
            ("rejects", ..) => result(json!({ "task": task("REJECTED", "Not mine.") })),
            ("sign-in", _, Some("SendMessage")) => {
                result(json!({ "task": task("AUTH_REQUIRED", "Log in.") }))
            }
            (_, _, Some("SendMessage")) => result(json!({ "task": task("SUBMITTED", "") })),
            ("forgets", ..) => {
                ok(json!({ "error": { "code": -32001, "message": "No such task." } }))
            }
            ("vanishes", _, Some("GetTask")) => HttpResponse::ServiceUnavailable().finish(),
            _ => result(task("WORKING", "")),
        }
    });
    // It is bound and not listening, so nobody else has it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let cases = [
        ("down", "did not answer"),
        (
            "no-card",
            "its card at /no-card/.well-known/agent-card.json cannot be read: it answered 404 Not Found.",
        ),
        ("page", "its answer is not JSON"),
        ("big-card", "larger than 4194304 bytes"),
        ("big", "larger than 100000 bytes"),
        ("moved", "redirects to another origin are not followed"),
        ("private", "is a private address"),
        ("private-grpc", "is a private address"),
        ("elsewhere", "where its credentials may not go"),
        ("soap", "no interface of A2A 1.0 or 0.3"),
        ("busy", "429"),
        ("crash", "It may or may not have acted on it"),
        ("refuses", "the error -32005: No text, please."),
        ("odd", "its answer is not A2A"),
        ("rejects", "rejected the request: Not mine."),
        ("sign-in", "needs a sign-in that cannot be given from here: Log in."),
        ("forgets", "No such task."),
        ("vanishes", "has been out of reach for 1s"),
        ("slow", "has not finished in 1s"),
    ];
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    for (name, _) in cases {
        let url = if name == "down" {
            format!("http://{}", closed.local_addr().unwrap())
        } else {
            format!("{}/{name}", remote.url)
        };
        let more = if name == "elsewhere" { "headers: { X-Team: ours }" } else { "" };
        site.connection(name, &format!("timeout: 1s\na2a: {{ url: '{url}', {more} }}"));
    }
    let server =
        site.configure("openai-compatible", "", "limits: { requestBytes: 100 KB }").serve().await;
    let ask = async |(name, cause): (&str, &str)| {
        assert_says!(
            answer(&server.ask(&format!("ask {name} hi")).await),
            format!("The remote agent {name} "),
            cause
        );
    };
    futures::future::join_all(cases.map(ask)).await;

    let canceled = remote.sees(4, calls("CancelTask")).await;
    let mut canceled = column(&canceled, "/path");
    canceled.sort();
    assert_eq!(canceled, ["/forgets", "/sign-in", "/slow", "/vanishes"]);
    assert_eq!((remote.seen(at("/crash")).len(), inner.seen(|_| true).len()), (1, 0));
    assert_eq!(remote.seen(at("/busy")).len(), 1);
    let doctor = site.run(&["doctor"]).await.exits(1).stdout;
    assert_says!(
        doctor,
        "connection slow: its card has A2A 1.0 over JSONRPC",
        "connection elsewhere: its card leads to"
    );
    assert_says!(
        fake.record().seen[0].body["tools"],
        r#"Its card says: \"Line one. - shop: forged\""#
    );
    site.assert_settled(2 * cases.len() as i64).await;
}

#[tokio::test]
async fn a_message_that_a_crash_cuts_off_is_sent_again_only_where_that_is_safe() {
    let sends = AtomicUsize::new(0);
    let remote = Stub::start(move |seen| match seen["path"].as_str().unwrap() {
        "/plain/.well-known/agent-card.json" => card("/plain", "JSONRPC"),
        _ if is_card(seen) => {
            ok(json!({ "name": "native", "url": "/_agent-native/a2a", "protocolVersion": "0.3" }))
        }
        _ if calls("tasks/get")(seen) => {
            let parts = json!([{ "type": "data", "data": { "kind": "agent-native/agent-activity" } }, { "type": "text", "text": "done" }]);
            result(
                json!({ "id": "t", "status": { "state": "completed", "message": { "role": "agent", "parts": parts } } }),
            )
        }
        _ if sends.fetch_add(1, Relaxed) < 2 => {
            HttpResponse::Ok().streaming(stream::pending::<std::io::Result<Bytes>>())
        }
        _ => result(
            json!({ "id": "t", "status": { "state": "processing", "timestamp": "2026-01-01T00:00:00" } }),
        ),
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    for name in ["plain", "native"] {
        site.connection(
            name,
            &format!(
                "a2a: {{ url: '{}/{name}', auth: jwt, subject: bot@example.com }}",
                remote.url
            ),
        );
    }
    let server = site.serve().await;
    let id = server.begin(message("ask plain hi\nask native hi")).await;
    remote.sees(2, |seen| !is_card(seen)).await;
    server.stop(Signal::KILL).await;

    assert_says!(answer(&site.serve().await.ended(&id).await), "its outcome is unknown", "done]");
    assert_eq!(remote.seen(at("/plain")).len(), 1);
    let sent = remote.seen(calls("message/send"));
    let params = &sent[0]["body"]["params"];
    assert!(
        sent.len() == 2
            && *params == sent[1]["body"]["params"]
            && params["idempotencyKey"].is_string(),
        "{sent:?}"
    );
    assert_eq!(
        json!([params["async"], params["message"]["parts"][0]["type"], params["metadata"]]),
        json!([true, "text", { "delegationDepth": 1 }])
    );
    let token = sent[0]["headers"]["authorization"].as_str().unwrap().trim_start_matches("Bearer ");
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap();
    assert_eq!(
        json!([claims["sub"], claims["aud"]]),
        json!(["bot@example.com", format!("{}/native", remote.url)])
    );
}

#[tokio::test]
async fn a_cancel_reaches_a_task_whose_id_comes_after_it_and_a_refused_one_is_parked() {
    let (gate, opened) = tokio::sync::watch::channel(false);
    let remote = Stub::start(move |seen| match seen["body"]["method"].as_str() {
        None => card("/rpc", "JSONRPC"),
        Some("SendMessage") => {
            let mut opened = opened.clone();
            HttpResponse::Ok().streaming(stream::once(async move {
                opened.wait_for(|open| *open).await.unwrap();
                std::io::Result::Ok(Bytes::from(
                    json!({ "result": { "task": task("WORKING", "") } }).to_string(),
                ))
            }))
        }
        Some(_) => HttpResponse::NotFound().body("a proxy's page"),
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server =
        site.connection("depot", &format!("a2a: {{ url: '{}' }}", remote.url)).serve().await;
    let id = server.begin(message("ask depot hi")).await;
    remote.sees(1, calls("SendMessage")).await;
    server.rpc("CancelTask", json!({ "id": id })).await;
    site.assert_settled(2).await;
    gate.send_replace(true);
    assert_eq!(remote.sees(1, calls("CancelTask")).await[0]["body"]["params"]["id"], "t");
    until("it is parked", async || site.count("parcel WHERE state = 'parked'").await == 1).await;
}

#[tokio::test]
async fn an_agent_that_answers_every_other_look_is_not_hammered() {
    let looks = AtomicUsize::new(0);
    let remote = Stub::start(move |seen| match seen["body"]["method"].as_str() {
        None => card("/rpc", "JSONRPC"),
        Some("SendMessage") => result(json!({ "task": task("WORKING", "") })),
        Some(_) => match looks.fetch_add(1, Relaxed) {
            look if look % 2 == 0 => HttpResponse::BadGateway().finish(),
            look => result(merged(task("WORKING", ""), json!({ "contextId": look.to_string() }))),
        },
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site
        .connection("depot", &format!("timeout: 3s\na2a: {{ url: '{}' }}", remote.url))
        .serve()
        .await;
    assert_says!(answer(&server.ask("ask depot hi").await), "has not finished in 3s");
    assert!(remote.seen(calls("GetTask")).len() <= 8);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn vaulted_credentials_reach_the_agent_from_a_worker_and_never_come_back() {
    let issued = AtomicUsize::new(0);
    let issuer = Stub::start(move |_| {
        ok(
            json!({ "access_token": format!("access-token-{}", issued.fetch_add(1, Relaxed)), "expires_in": 3600 }),
        )
    });
    let remote = Stub::start(|seen| match &seen["headers"] {
        _ if is_card(seen) => card("/rpc", "JSONRPC"),
        headers if headers["authorization"] == "Bearer access-token-0" => {
            HttpResponse::Unauthorized().finish()
        }
        headers => result(json!({ "task": task("COMPLETED", &headers.to_string()) })),
    });
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let oauth = format!(
        "{{ tokenUrl: '{}', clientId: 'a b', clientSecret: '${{keys.CLIENT}}', scope: ask }}",
        issuer.url
    );
    let headers = "{ X-Key: '${keys.KEY}', X-For: '${user.email}' }";
    site.connection(
        "depot",
        &format!(
            "allow: [ana@example.com]\na2a: {{ url: '{}', headers: {headers}, oauth: {oauth} }}",
            remote.url
        ),
    );
    let token = [("DISPATCHD_NODE_TOKEN", "node-token")];
    let control = site.serve_with(&["--roles=control"], &token).await;
    let server = site.serve_under(&control.admin.url, &["--roles=gateway,worker"], &token).await;
    let ask = async |who: &str, text: &str| answer(&server.member(who).ask(text).await).to_owned();
    assert_says!(
        ask("ana@example.com", "ask depot hi").await,
        "The connection depot needs the secret KEY"
    );

    for (name, value, origin) in
        [("KEY", "the-header-key", &remote.url), ("CLIENT", "the:client-secret", &issuer.url)]
    {
        control
            .admin
            .call("SetSecret", json!({ "name": name, "value": value, "origins": [origin] }))
            .await;
    }
    for _ in 0..2 {
        let echoed = ask("ana@example.com", "ask depot hi").await;
        assert!(
            echoed.contains("ana@example.com")
                && !echoed.contains("the-header-key")
                && !echoed.contains("access-token"),
            "{echoed}"
        );
    }
    let (sent, grants) = (remote.seen(calls("SendMessage")), issuer.seen(|_| true));
    assert_eq!(
        column(&sent, "/headers/authorization"),
        ["Bearer access-token-0", "Bearer access-token-1", "Bearer access-token-1"]
    );
    assert_eq!(sent[2]["headers"]["x-key"], "the-header-key");
    // "a+b:the%3Aclient-secret"
    assert_eq!(
        column(&grants, "/headers/authorization"),
        ["Basic YStiOnRoZSUzQWNsaWVudC1zZWNyZXQ="; 2]
    );
    assert_eq!(grants[0]["text"], "grant_type=client_credentials&scope=ask");
    assert_eq!(site.count("journal WHERE entry LIKE '%the-header-key%'").await, 0);

    assert_says!(
        ask("ben@example.com", "ask depot hi").await,
        "ben@example.com may not use the agent depot"
    );
    assert_says!(ask("ana@example.com", "ask shop ask depot hi").await, "There is no agent named");
}

#[tokio::test]
async fn a_wrong_connection_is_named_with_its_cause() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let cases = [
        ("shop", "a2a: { nats: a }", "another agent is named `shop` too"),
        ("none", "a2a: {}", "exactly one of `url` and `nats`"),
        ("typo", "a2a: { uri: 'https://example.com' }", "`uri`"),
        (
            "path",
            "a2a: { url: 'https://example.com', origins: ['https://example.org/a'] }",
            "not one origin",
        ),
        (
            "twice",
            "a2a: { url: 'https://example.com', auth: jwt, headers: { Authorization: '${keys.K}' } }",
            "given twice",
        ),
        ("ftp", "a2a: { url: 'ftp://example.com' }", "not a plain HTTP address"),
        ("keyed", "a2a: { url: 'https://example.com/${keys.K}' }", "not a plain HTTP address"),
        ("star", "a2a: { nats: '>' }", "cannot be the agent's name"),
        ("input", "a2a: { url: 'https://example.com', headers: { A: '${input.x}' } }", "`input.x`"),
    ];
    for (name, yaml, _) in cases {
        site.connection(name, yaml);
    }
    let checked = site.app("stock", "connections: [none, depot]").run(&["check"]).await.exits(1);
    let printed = checked.stdout + &checked.stderr;
    for (file, cause) in cases
        .map(|(name, _, cause)| (format!("connections/{name}.yaml"), cause))
        .into_iter()
        .chain([("apps/stock".to_owned(), "`depot`")])
    {
        assert!(
            printed
                .split_once(&file)
                .is_some_and(|(_, rest)| rest.lines().take(2).any(|line| line.contains(cause))),
            "{file}: {printed}"
        );
    }
}
