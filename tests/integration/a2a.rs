//! A2A 1.0 over JSON-RPC.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_stream_shows_the_task_its_progress_and_its_answer,
    tasks_are_listed_filtered_and_paged
);

async fn a_stream_shows_the_task_its_progress_and_its_answer(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    fake.will([Act::Follow, Act::Follow, Act::Follow, Act::SayHalf("one two ")]);
    let message = message("ask shop call charge");
    let mut stream = server.stream("SendStreamingMessage", json!({ "message": message })).await;
    stream.read_until(|stream| stream.artifact() == "one ").await;
    let id = stream.items[0]["task"]["id"].clone();
    let progress: Vec<_> =
        stream.items.iter().filter_map(|item| item.get("statusUpdate")).map(said).collect();
    assert_eq!(progress, ["dispatch asks shop: call charge", "shop calls charge {}"]);

    // A listener who joins late is given the text so far, and one who leaves stops nothing.
    let mut late = server.stream("SubscribeToTask", json!({ "id": id })).await;
    late.read_until(|stream| stream.artifact() == "one ").await;
    assert_eq!((state(&late.items[0]["task"]), late.artifact().as_str()), ("WORKING", "one "));
    drop(stream);
    fake.open_gate();
    assert_eq!(said(&late.finish().await), "one two ");
    assert_eq!(late.artifact(), "one two ");
    assert_eq!(late.items[late.items.len() - 2]["artifactUpdate"]["lastChunk"], true);

    assert_eq!(server.rpc("SubscribeToTask", json!({ "id": id })).await["code"], -32004);
    let mut repeat = server.stream("SendStreamingMessage", json!({ "message": message })).await;
    repeat.finish().await;
    assert!(
        repeat.items.len() == 1
            && repeat.items[0]["task"]["id"] == id
            && answer(&repeat.items[0]["task"]) == "one two "
    );
}

async fn tasks_are_listed_filtered_and_paged(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let mut ids = Vec::new();
    for context in ["a", "b", "a"] {
        ids.insert(0, server.send(message_in(context, "hi")).await["id"].clone());
    }
    let list = async |params: Value| server.rpc("ListTasks", params).await;
    let ids_of = |page: &Value| {
        page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()).collect::<Vec<_>>()
    };

    let first = list(json!({ "pageSize": 2 })).await;
    let second = list(
        json!({ "page_size": 2, "page_token": first["nextPageToken"], "includeArtifacts": true }),
    )
    .await;
    assert_eq!([ids_of(&first), ids_of(&second)].concat(), ids);
    assert_eq!(
        (&first["totalSize"], &first["pageSize"], &second["nextPageToken"]),
        (&json!(3), &json!(2), &json!(""))
    );
    assert!(
        first["tasks"][0].get("artifacts").is_none() && answer(&second["tasks"][0]) == "echo: hi"
    );
    for (filter, total) in [
        (json!({ "contextId": "a" }), 2),
        (json!({ "status": "TASK_STATE_COMPLETED" }), 3),
        (json!({ "status": "TASK_STATE_INPUT_REQUIRED" }), 0),
        (json!({ "statusTimestampAfter": second["tasks"][0]["status"]["timestamp"] }), 3),
        (json!({ "statusTimestampAfter": "2100-01-01T00:00:00Z" }), 0),
    ] {
        assert_eq!(list(filter.clone()).await["totalSize"], total, "{filter}");
    }

    for (length, roles) in [
        (json!(null), json!(["ROLE_USER", "ROLE_AGENT"])),
        (json!(1), json!(["ROLE_AGENT"])),
        (json!(0), json!([])),
    ] {
        let task = server.rpc("GetTask", json!({ "id": ids[0], "historyLength": length })).await;
        assert_eq!(
            task["history"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|message| message["role"].clone())
                .collect::<Value>(),
            roles
        );
    }
}

#[tokio::test]
async fn each_bad_request_gets_its_error_and_the_server_stays_up() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let server =
        site.configure("openai-compatible", "", "limits: { requestBytes: 100 KB }").serve().await;
    let done = server.ask("hi").await["id"].clone();
    let rpc = |method: &str, params: Value| {
        json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string()
    };
    let send = |key: &str, value: Value| {
        let mut message = message("hi");
        message[key] = value;
        rpc("SendMessage", json!({ "message": message }))
    };
    let push = json!({ "taskPushNotificationConfig": { "url": "file:///x" } });
    for (body, code, cause) in [
        ("{".to_owned(), -32700, "not valid JSON"),
        ("[".repeat(10_000), -32700, "recursion limit"),
        ("[]".to_owned(), -32600, "batches"),
        (r#"{"id": 1, "method": "GetTask"}"#.to_owned(), -32600, "`jsonrpc`"),
        (r#"{"jsonrpc": "2.0", "id": {}, "method": "GetTask"}"#.to_owned(), -32600, "`id`"),
        (rpc("message/send", json!({})), -32601, "message/send"),
        (rpc("SendMessage", json!({})), -32602, "missing field `message`"),
        (send("messageId", json!("")), -32602, "messageId"),
        (send("contextId", json!("a\0b")), -32602, "contextId"),
        (send("role", json!("user")), -32602, "message.role"),
        (send("parts", json!([{ "text": " " }])), -32602, "no text, data or image"),
        (
            send("parts", json!([{ "raw": "AA==", "mediaType": "application/pdf" }])),
            -32005,
            "application/pdf",
        ),
        (send("parts", json!([{ "data": nested(65) }])), -32602, "more than 64 levels"),
        (send("taskId", json!("unknown")), -32001, "no task unknown"),
        (send("taskId", done.clone()), -32004, "is completed"),
        (
            rpc("SendMessage", json!({ "message": message("hi"), "configuration": push })),
            -32602,
            "http or https",
        ),
        (rpc("GetTask", json!({ "id": "unknown" })), -32001, "TASK_NOT_FOUND"),
        (rpc("SubscribeToTask", json!({ "id": "*.>" })), -32001, "TASK_NOT_FOUND"),
        (rpc("GetTask", json!({ "id": done, "historyLength": -1 })), -32602, "historyLength"),
        (rpc("ListTasks", json!({ "pageSize": 101 })), -32602, "pageSize"),
        (rpc("ListTasks", json!({ "pageToken": "made up" })), -32602, "pageToken"),
        (
            rpc("GetTaskPushNotificationConfig", json!({ "taskId": done, "id": "x" })),
            -32001,
            "no webhook",
        ),
        (rpc("GetTask", json!({ "id": done, "tenant": "shop" })), -32001, "in the app shop"),
    ] {
        let (status, response) = fetch(server.post_a2a(body)).await;
        assert_eq!((status, &response["error"]["code"]), (200, &json!(code)), "{response}");
        assert_says!(response, cause, "a2a-protocol.org");
    }

    let unversioned =
        |path: &str| server.request(Method::POST, path).body(rpc("GetTask", json!({ "id": done })));
    assert_eq!(fetch(unversioned("/a2a")).await.1["error"]["code"], -32009);
    assert_eq!(fetch(unversioned("/a2a?A2A-Version=1.0")).await.1["result"]["id"], done);

    assert_eq!(server.get("/a2a").await.0, 405);
    assert_eq!(server.request(Method::HEAD, "/readyz").send().await.unwrap().status(), 200);

    let big = send("parts", json!([{ "text": "x".repeat(100_000) }]));
    let chunked =
        reqwest::Body::wrap_stream(futures::stream::iter([Ok::<_, std::io::Error>(big.clone())]));
    for body in [big.into(), chunked] {
        let (status, response) = fetch(server.post_a2a(body)).await;
        assert_eq!(status, 413);
        assert_says!(response, "limits.requestBytes");
    }

    let parts = json!([{ "text": "a\0b" }, { "data": { "k": 1 } }, { "raw": "77u/Yw==", "mediaType": "text/csv", "filename": "f.csv" }]);
    let task = fetch(server.post_a2a(format!("\u{feff}{}", send("parts", parts)))).await.1;
    assert_eq!(answer(&task["result"]["task"]), "echo: a\0b\n\n{\"k\":1}\n\nFile \"f.csv\":\nc");
    site.assert_settled(2).await;
}
