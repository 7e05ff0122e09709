//! What the SDKs' clients do not try: cards, refusals in each binding, direct calls and slow readers.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use dispatchd_a2a::{Dialect, Form, Method as Operation, protobuf};
use dispatchd_net::grpc::Verbatim;
use reqwest::Method;
use serde_json::{Value, json};
use tonic::Code;
use tonic_types::StatusExt;

use crate::support::*;

on_both_engines!(files_come_with_the_answer_once);

const CARD: &str = "/.well-known/agent-card.json";

fn invoking(name: &str, input: Value) -> Value {
    merged(
        message(""),
        json!({ "parts": [{ "data": { "invokeAction": { "name": name, "input": input } } }] }),
    )
}

fn skills(card: &Value) -> Vec<String> {
    column(card["skills"].as_array().unwrap(), "/id")
}

async fn over_grpc(
    server: &Server,
    token: Option<&str>,
    path: &str,
    message: Vec<u8>,
) -> Result<(), tonic::Status> {
    let mut request = tonic::Request::new(message.into());
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let mut client = tonic::client::Grpc::new(server.admin.channel.clone());
    client.ready().await.unwrap();
    client.unary(request, path.parse().unwrap(), Verbatim).await.map(drop)
}

#[tokio::test]
async fn a_card_shows_each_reader_its_own_and_can_be_cached() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("hours", "publicAgent: { expose: true }\ncommand: [cat]");
    site.connection("depot", "allow: [ana@example.com]\na2a: { nats: depot }");
    let server = site.serve().await;
    let (stranger, ana) = (server.with_token(None), server.member("ana@example.com"));
    assert_eq!(skills(&stranger.get(CARD).await.1), [""; 0]);
    assert_eq!(skills(&stranger.app("shop").get(CARD).await.1), ["hours"]);
    assert_eq!(skills(&ana.get(CARD).await.1), ["app:shop", "app:depot"]);
    assert_eq!(skills(&server.member("ben@example.com").get(CARD).await.1), ["app:shop"]);
    assert_eq!(
        skills(&ana.app("shop").rpc("GetExtendedAgentCard", json!({})).await),
        ["charge", "hours", "slow-charge", "slow-read"]
    );
    assert_eq!(stranger.app("nothing").get(CARD).await.0, 404);

    let shop = stranger.app("shop");
    assert_eq!(shop.get(CARD).await.1["url"], format!("{}/a2a", shop.url));
    let current = fetch(shop.request(Method::GET, CARD).header("a2a-version", "1.0")).await.1;
    assert!(
        current.get("url").is_none() && current["supportedInterfaces"][2]["tenant"] == "shop",
        "{current}"
    );
    server.stop(rustix::process::Signal::KILL).await;

    let key = signing_key();
    let server = site
        .serve_with(
            &[],
            &[
                ("DISPATCHD_PUBLIC_URL", "https://example.com/agents/"),
                ("DISPATCHD_CARD_KEY", &key),
            ],
        )
        .await;
    let (shop, stranger) = (server.app("shop"), server.with_token(None).app("shop"));
    let card = shop.get(CARD).await.1.to_string();
    assert!(
        card.contains("https://example.com/agents/apps/shop/a2a") && !card.contains("GRPC"),
        "{card}"
    );
    let first = stranger.request(Method::GET, CARD).send().await.unwrap();
    assert_eq!(first.headers()["cache-control"], "public, max-age=60");
    let again = async |reader: &Client| {
        reader
            .request(Method::GET, CARD)
            .header("if-none-match", &first.headers()["etag"])
            .send()
            .await
            .unwrap()
    };
    assert_eq!(again(&stranger).await.status(), 304);
    let extended = again(&shop).await;
    assert!(
        extended.status() == 200 && extended.headers()["cache-control"] == "private, max-age=60"
    );
    server.stop(rustix::process::Signal::KILL).await;

    for (name, cause) in
        [("DISPATCHD_CARD_KEY", "P-256"), ("DISPATCHD_PUBLIC_GRPC", "a host and a port")]
    {
        let mut serve = site.program(PROGRAM, &["serve", "--listen=127.0.0.1:0"]);
        assert_says!(
            Ran::from(serve.env(name, "https://wrong").output().await.unwrap()).exits(1).stderr,
            name,
            cause
        );
    }
}

#[tokio::test]
async fn each_binding_and_version_refuses_in_its_own_form() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("private", "allow: []");
    let server = site.serve().await;
    let done = server.ask("hi").await;
    let done = id(&done);
    let http = async |version: &str, route: &str, body: &str| {
        let (method, path) = route.split_once(' ').unwrap();
        fetch(
            server
                .request(method.parse().unwrap(), path)
                .header("a2a-version", version)
                .body(body.to_owned()),
        )
        .await
    };

    let pdf = json!({ "message": merged(message(""), json!({ "parts": [{ "raw": "AA==", "mediaType": "application/pdf" }] })) });
    for (version, route, body, status, name, reason) in [
        ("1.0", "GET /a2a/tasks/a%2Fb", "", 404, "NOT_FOUND", "TASK_NOT_FOUND"),
        ("1.0", &format!("GET /a2a/shop/tasks/{done}"), "", 404, "NOT_FOUND", "TASK_NOT_FOUND"),
        (
            "1.0",
            &format!("POST /a2a/tasks/{done}:cancel"),
            "",
            400,
            "FAILED_PRECONDITION",
            "TASK_NOT_CANCELABLE",
        ),
        (
            "1.0",
            &format!("GET /a2a/tasks/{done}:subscribe"),
            "",
            400,
            "FAILED_PRECONDITION",
            "UNSUPPORTED_OPERATION",
        ),
        ("1.0", "GET /a2a/tasks?page_size=many", "", 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
        ("1.0", "GET /a2a/tasks?status=asleep", "", 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
        ("1.0", "GET /apps/shop/a2a/private/tasks", "", 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
        ("1.0", "POST /a2a/message:send", "{", 400, "INVALID_ARGUMENT", "PARSE_ERROR"),
        ("1.0", "POST /a2a/message:send", "[]", 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
        (
            "1.0",
            "POST /a2a/message:send",
            &pdf.to_string(),
            400,
            "INVALID_ARGUMENT",
            "CONTENT_TYPE_NOT_SUPPORTED",
        ),
        ("1.0", "PUT /a2a/tasks", "", 404, "UNIMPLEMENTED", "METHOD_NOT_FOUND"),
        ("", "GET /a2a/tasks", "", 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"),
        ("2.0", "GET /a2a/tasks", "", 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"),
    ] {
        let (given, response) = http(version, route, body).await;
        let error = &response["error"];
        assert_eq!(
            json!([given, error["code"], error["status"], error["details"][0]["reason"]]),
            json!([status, status, name, reason]),
            "{route}"
        );
    }
    assert_eq!(
        http("1.0", &format!("GET /_agent-native/a2a/dispatch/tasks/{done}?historyLength=0"), "")
            .await
            .1["id"],
        done
    );
    let (status, legacy) = http("", "GET /a2a/v1/tasks/unknown", "").await;
    assert_eq!(
        json!([status, legacy["code"], legacy["type"]]),
        json!([404, -32001, "TaskNotFoundError"])
    );

    let no_id =
        json!({ "message": { "role": "user", "parts": [{ "kind": "text", "text": "hi" }] } });
    for (version, method, params, code) in [
        ("", "tasks/get", json!({ "id": "unknown" }), -32001),
        ("0.3", "tasks/cancel", json!({ "id": done }), -32002),
        ("0.3", "tasks/list", json!({}), -32601),
        ("0.3", "message/send", no_id, -32602),
        ("0.3", "message/send", json!([1]), -32602),
        ("0.3", "tasks/pushNotificationConfig/set", json!({ "taskId": done }), -32602),
        ("0.2", "tasks/get", json!({ "id": done }), -32009),
    ] {
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        assert_eq!(http(version, "POST /a2a", &body).await.1["error"]["code"], code, "{method}");
    }

    let ben = jwt(json!({ "sub": "ben@example.com" }), SECRET);
    let (owner, private) =
        (Some(ADMIN_TOKEN), json!({ "tenant": "private", "message": message("hi") }));
    for (token, dialect, method, params, code, reason) in [
        (
            owner,
            Dialect::Current,
            Operation::Get,
            json!({ "id": "unknown" }),
            Code::NotFound,
            "TASK_NOT_FOUND",
        ),
        (
            owner,
            Dialect::LegacyProto,
            Operation::Cancel,
            json!({ "id": done }),
            Code::FailedPrecondition,
            "TASK_NOT_CANCELABLE",
        ),
        (
            owner,
            Dialect::Current,
            Operation::Send,
            json!({}),
            Code::InvalidArgument,
            "INVALID_PARAMS",
        ),
        (
            Some(ben.as_str()),
            Dialect::Current,
            Operation::Send,
            private,
            Code::PermissionDenied,
            "FORBIDDEN",
        ),
        (
            Some(ben.as_str()),
            Dialect::Current,
            Operation::Get,
            json!({ "id": done }),
            Code::NotFound,
            "TASK_NOT_FOUND",
        ),
        (
            None,
            Dialect::Current,
            Operation::List,
            json!({}),
            Code::Unauthenticated,
            "UNAUTHENTICATED",
        ),
        (
            None,
            Dialect::LegacyProto,
            Operation::Card,
            json!({}),
            Code::Unauthenticated,
            "UNAUTHENTICATED",
        ),
    ] {
        let form = Form::new(dialect, method);
        let message =
            protobuf::encode(form, protobuf::Side::Request, form.write_params(params)).unwrap();
        let status = over_grpc(&server, token, &protobuf::path(form), message).await.unwrap_err();
        assert_eq!(
            (status.code(), status.get_details_error_info().unwrap().reason.as_str()),
            (code, reason),
            "{form:?}"
        );
    }
    for (name, code) in [("GetTask", Code::InvalidArgument), ("Nothing", Code::Unimplemented)] {
        let path = format!("/{}/{name}", protobuf::SERVICE);
        assert_eq!(over_grpc(&server, owner, &path, vec![0xff]).await.unwrap_err().code(), code);
    }
    site.assert_settled(1).await;
}

#[tokio::test]
async fn a_data_part_calls_one_action_with_no_model() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    site.action("hidden", "agentTool: false\ncommand: [cat]")
        .action("find", "input: { n: integer }\ncommand: [cat]");
    let server = site.serve().await;
    let ana = server.member("ana@example.com").app("shop");
    let found = ana.send(invoking("find", json!({ "n": 7 }))).await;
    assert_eq!(found["artifacts"][0]["parts"], json!([{ "data": { "n": 7 } }]));

    let charge = invoking("charge", json!({}));
    assert_eq!(ana.send(charge.clone()).await["id"], ana.send(charge.clone()).await["id"]);
    assert_eq!(fake.runs("charge"), 1);

    let refund = ana.send(invoking("refund", json!({ "cents": 5 }))).await;
    assert_eq!(fake.runs("refund"), 0);
    server
        .approver("ben@example.com")
        .await
        .decide(&waits(&refund, "approval")[0], "approve")
        .await;
    assert_eq!(ana.ended(&refund["id"]).await["artifacts"][0]["parts"][0]["data"], "done");

    for (message, cause) in [
        (invoking("find", json!({ "n": "x" })), "The input of find is not valid"),
        (invoking("hidden", json!({})), "no action named"),
        (merged(invoking("charge", json!({})), json!({ "contextId": "c" })), "no contextId"),
        (
            merged(message(""), json!({ "parts": [{ "data": { "invokeAction": 1 } }] })),
            "`invokeAction` is not valid",
        ),
    ] {
        let refusal = ana.send(message).await;
        assert_eq!(refusal["code"], -32602, "{refusal}");
        assert_says!(refusal, cause);
    }
    site.assert_settled(3).await;
    assert!(fake.record().seen.is_empty());
}

#[tokio::test]
async fn a_stranger_may_call_only_public_actions_and_only_so_often() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("hours", "publicAgent: { expose: true, perMinute: 3 }\nreadOnly: true\ninput: { day: string? }\ncommand: [cat]");
    site.action(
        "broken",
        "publicAgent: { expose: true }\nhttp: { url: '${env.FAKE}/tool/refuse/inner' }",
    );
    let server = site.serve().await;
    let stranger = server.with_token(None).app("shop");
    let day = json!({ "day": "mon" });
    assert_eq!(
        stranger.send(invoking("hours", day.clone())).await["message"]["parts"][0]["data"],
        day
    );
    assert_eq!(stranger.get("/_agent-native/actions/hours?day=mon").await, (200, day.clone()));
    let invoke = json!({ "jsonrpc": "2.0", "id": 1, "method": "actions/invoke", "params": { "action": "hours", "input": day } });
    assert_eq!(
        fetch(stranger.request(Method::POST, "/a2a").body(invoke.to_string())).await.1["result"]["status"],
        "completed"
    );
    assert_eq!(stranger.call("hours", json!({})).await.0, 429);
    assert_eq!(server.app("shop").call("hours", json!({})).await.0, 200);

    let (status, failure) = stranger.call("broken", json!({})).await;
    assert!(status == 502 && !failure.to_string().contains("inner"), "{failure}");
    for (method, params) in [
        ("SendMessage", json!({ "message": message("hi") })),
        ("SendMessage", json!({ "message": invoking("charge", json!({})) })),
        ("SendMessage", json!({ "message": invoking("nothing", json!({})) })),
        ("ListTasks", json!({})),
        ("GetExtendedAgentCard", json!({})),
    ] {
        assert_eq!(fetch(stranger.rpc_request(method, params)).await.0, 401, "{method}");
    }
    assert_eq!(stranger.call("charge", json!({})).await.0, 401);
    assert_eq!(server.with_token(None).app("nothing").call("hours", json!({})).await.0, 401);
    assert_eq!(stranger.call("hours", json!({ "day": "x".repeat(70_000) })).await.0, 413);
    assert_eq!(
        (site.count("task").await, site.count("member").await, fake.runs("charge")),
        (0, 0, 0)
    );

    site.action("open", "publicAgent: { expose: true }\nneedsApproval: true\ncommand: [cat]");
    let checked = site.run(&["check"]).await.exits(1);
    assert_says!(checked.stdout + &checked.stderr, "both open to anyone and guarded");
}

async fn files_come_with_the_answer_once(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server = site
        .configure("openai-compatible", "", "limits: { requestBytes: 700 KB }")
        .report()
        .serve()
        .await;
    let task = server.app("shop").ask("call report\ncall report\ncall report").await;
    assert_says!(
        answer(&task),
        "The file .._a.csv (300000 bytes) will be given",
        "was made but not kept"
    );
    let artifacts = task["artifacts"].as_array().unwrap();
    assert_eq!(column(artifacts, "/artifactId"), ["answer", "file-1", "file-2"]);
    let file = json!([{ "raw": STANDARD.encode("é".repeat(150_000)), "filename": ".._a.csv", "mediaType": "text/csv" }]);
    assert!(
        artifacts[2]["parts"] == file
            && server.app("shop").task(&task["id"]).await["artifacts"] == task["artifacts"]
    );

    let invoke = [
        "--server-url",
        &server.url,
        "--server-token",
        ADMIN_TOKEN,
        "invoke",
        "dispatch",
        "ask shop call report",
        "--files",
        "out",
    ];
    site.run(&invoke).await.exits(0);
    assert_eq!(std::fs::read_to_string(site.path("out/.._a.csv")).unwrap(), "é".repeat(150_000));
    assert_says!(site.run(&invoke).await.exits(2).stderr, "cannot be saved");
}

#[tokio::test]
async fn a_reader_that_does_not_read_stalls_nothing_and_misses_no_text() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    // More than the sockets hold, in more pieces than a listener keeps.
    let (piece, count) = ("x".repeat(4000), 3000);
    let delta = json!({ "choices": [{ "index": 0, "delta": { "content": piece } }] });
    let end = json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "stop" }] });
    fake.will([Act::Raw([vec![delta; count], vec![end]].concat())]);
    let mut stream =
        server.stream("SendStreamingMessage", json!({ "message": message("hi") })).await;
    until("the task has ended", async || site.count("task WHERE state = 'completed'").await == 1)
        .await;
    assert_eq!(state(&stream.finish().await), "COMPLETED");
    assert!(
        stream.artifact() == piece.repeat(count) && stream.items.len() < count,
        "{} items",
        stream.items.len()
    );
}
