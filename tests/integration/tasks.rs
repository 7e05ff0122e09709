//! Tasks as an operator sees them.

use futures::{StreamExt, TryStreamExt};
use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_tree_shows_each_call_and_usage_counts_it_once,
    a_watch_follows_a_task_to_its_end,
    lists_are_filtered_and_a_member_sees_only_their_own,
);

async fn a_tree_shows_each_call_and_usage_counts_it_once(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let server = site
        .configure("openai-compatible", "price: { input: 100, output: 1000 }", "")
        .serve()
        .await;
    let ana = server.member("ana@example.com");
    ana.send(message_in("c", "ask shop earlier")).await;
    let task = ana.send(message_in("c", "ask shop call charge\ncall none")).await;
    let child = server.admin.list("ListTasks", json!({ "app": "shop" })).await.remove(0);
    assert_eq!(child["parentId"], task["id"]);

    assert_eq!(server.admin.audit(json!({ "taskId": child["id"] })).await.len(), 3);

    let drawn = site.run(&["tasks", "show", child["id"].as_str().unwrap()]).await.exits(0).stdout;
    let varying = Regex::new(
        r"\b\d+ms|\d+\.\ds|\([0-9a-f-]{36}\)|\d{4}-\S+Z|\d+ tokens in, \d+ out  \$\d\.\d{4}",
    )
    .unwrap();
    let expected = r#"Asked by ana@example.com at _
dispatch  completed  _  _  _
├─ asked: ask shop call charge call none
├─ model  _  _
├─ call-agent shop  completed  _  _  _
│  ├─ asked: call charge
│  ├─ model  _  _
│  ├─ charge {}  _
│  │  └─ gave: done
│  ├─ model  _  _
│  └─ answered: [done]
├─ none {}  _
│  └─ NOT_FOUND: There is no tool named "none". The tools are: call-agent, agent-teams, resources, manage-jobs, read-more, ask-user.
├─ model  _  _
└─ answered: [[done] | "#;
    assert_says!(varying.replace_all(&drawn, "_"), expected);

    let whole = server.admin.call("GetTaskTree", json!({ "id": task["id"] })).await;
    let one_call = whole["steps"][0]["modelCall"]["inputTokens"].as_i64().unwrap();
    assert_eq!(whole["task"]["usage"]["inputTokens"], 4 * one_call);
    for (by, expected) in [
        ("app", json!([["dispatch", 2, 4 * one_call], ["shop", 2, 3 * one_call]])),
        ("user", json!([["ana@example.com", 4, 7 * one_call]])),
    ] {
        let totals = site.run(&["usage", "--by", by, "--json"]).await.exits(0).json();
        let row = |total: &Value| {
            json!([total["key"], total["taskCount"], total["usage"]["inputTokens"]])
        };
        assert_eq!(Value::from_iter(totals.as_array().unwrap().iter().map(row)), expected);
    }
    let day = &child["createTime"].as_str().unwrap()[..10];
    assert_says!(site.run(&["usage", "--by", "day"]).await.exits(0).stdout, day, "$1.4000");
    assert_eq!(site.run(&["usage", "--until", "1h", "--json"]).await.exits(0).json(), json!([]));
}

async fn a_watch_follows_a_task_to_its_end(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let other = if engine == Engine::Cluster { Some(site.serve().await) } else { None };
    let watcher = &other.as_ref().unwrap_or(&server).admin;
    fake.will([Act::SayHalf("one two ")]);
    let invoke =
        json!({ "app": "shop", "text": "hi", "messageId": "m", "returnImmediately": true });
    let watch = json!({ "id": server.admin.call("Invoke", invoke.clone()).await["id"] });

    let mut updates = watcher.stream("WatchTask", watch.clone()).await.unwrap();
    assert_eq!(updates.next().await.unwrap().unwrap()["task"]["state"], "WORKING");
    assert_eq!(
        updates.next().await.unwrap().unwrap()["text"],
        json!({ "text": "one ", "restart": true })
    );
    fake.open_gate();
    let rest: Vec<_> = updates.try_collect().await.unwrap();
    assert_eq!(rest.last().unwrap()["task"]["answer"], "one two ");
    assert_eq!(server.admin.call("Invoke", invoke).await["id"], watch["id"]);
    assert_eq!(
        site.run(&["tasks", "watch", watch["id"].as_str().unwrap()]).await.exits(0).stdout,
        "one two \n"
    );
}

#[tokio::test]
async fn a_task_outlives_its_server_and_is_canceled_without_one() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-charge")).await;
    let (watch, id) = (json!({ "id": id }), id.as_str().unwrap());
    fake.sees_runs("slow-charge", 1).await;
    assert_says!(
        site.run(&["tasks", "show", id]).await.exits(0).stdout,
        "shop  working",
        "no result yet"
    );

    let updates = server.admin.stream("WatchTask", watch).await.unwrap();
    signal(&server.process, Signal::TERM);
    assert_eq!(updates.try_collect::<Vec<_>>().await.unwrap_err().code(), tonic::Code::Unavailable);
    server.stop(Signal::KILL).await;

    assert_says!(site.run(&["tasks", "watch", id]).await.exits(1).stderr, "No server is running");
    site.run(&["tasks", "cancel", id]).await.exits(0);
    assert_says!(site.run(&["tasks", "cancel", id]).await.exits(1).stderr, "has ended already");
    assert_says!(site.run(&["tasks", "watch", id]).await.exits(1).stderr, "was canceled");
    assert_says!(
        site.run(&["tasks", "show", "none"]).await.exits(2).stderr,
        "There is no task none"
    );
    assert_eq!(site.count("task WHERE state = 'canceled'").await, 2);
}

async fn lists_are_filtered_and_a_member_sees_only_their_own(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (ana, ben) = (server.member("ana@example.com"), server.member("ben@example.com"));
    for n in 0..4 {
        ana.ask(&format!("a{n}")).await;
    }
    ben.ask("ask shop b0").await;
    ben.app("shop").begin(message("call slow-charge")).await;
    ben.ask(&format!("b1\t\u{1b}[2J\n{}", "x".repeat(5 << 20))).await;

    let prompts = async |client: &Grpc, filter: Value| {
        let prompts = column(&client.list("ListTasks", filter).await, "/prompt");
        Vec::from_iter(prompts.iter().map(|prompt| prompt[..2].to_owned())).join(" ")
    };
    for (filter, expected) in [
        (json!({}), "b1 ca as a3 a2 a1 a0"),
        (json!({ "subject": "Ben@example.com" }), "b1 ca as"),
        (json!({ "app": "shop" }), "ca b0"),
        (json!({ "state": "WORKING" }), "ca"),
        (json!({ "state": "COMPLETED", "app": "shop" }), "b0"),
        (json!({ "endTime": "2020-01-01T00:00:00Z" }), ""),
    ] {
        assert_eq!(prompts(&server.admin, filter).await, expected);
    }
    let own = server.admin.with_token(Some(&jwt(json!({ "sub": "ana@example.com" }), SECRET)));
    assert_eq!(prompts(&own, json!({})).await, "a3 a2 a1 a0");
    assert_eq!(own.list("ListUsage", json!({})).await[0]["taskCount"], 4);

    let table = site.run(&["tasks", "--user", "ben@example.com", "--limit", "2"]).await.exits(0);
    assert_eq!(table.stdout.lines().count(), 3);
    assert!(!table.stdout.contains(['\t', '\u{1b}']));
    assert_says!(table.stderr, "stops at 2");
    assert_says!(
        site.run(&["tasks", "--app", "shop", "list"]).await.exits(2).stderr,
        "after the subcommand"
    );
    for (period, cause) in [
        (&["--since", "03/06/2026"][..], "2026-03-06"),
        (&["--since", "18446744073709551615s 1000000000ns"], "such as 2h"),
        (&["--since", "1h", "--until", "2h"], "The period is empty"),
    ] {
        assert_says!(site.run(&[&["tasks"], period].concat()).await.exits(2).stderr, cause);
    }
    assert!(
        server
            .admin
            .audit(json!({ "operation": "task.list" }))
            .await
            .iter()
            .all(|line| line.starts_with("owner"))
    );
    assert!(site.count("audit WHERE operation = 'task.list'").await > 0);
}
