//! Several processes on one Postgres and one NATS server.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use futures::StreamExt;
use hmac::{Hmac, KeyInit, Mac};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const NO_SWEEPER: (&str, &str) = ("FAILPOINTS", "sweep=return");

async fn next_json(subscriber: &mut async_nats::Subscriber) -> (async_nats::Message, Value) {
    let message = tokio::time::timeout(std::time::Duration::from_secs(90), subscriber.next())
        .await
        .unwrap()
        .unwrap();
    let body = serde_json::from_slice(&message.payload).unwrap();
    (message, body)
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn an_envelope_starts_a_delegation_on_another_process() {
    let (first_model, second_model) = (Fake::start(), Fake::start());
    let site = Site::with_fake(Engine::Cluster, &first_model).await;
    let nats = nats().await;
    let mut envelopes = nats.subscribe(format!("dispatchd.{}.a2a.*", site.name)).await.unwrap();
    nats.flush().await.unwrap();
    // Each process has a model of its own, which shows where a turn ran.
    let first = site.serve_with(&[], &[NO_SWEEPER]).await;
    let _second = site.serve_with(&[], &[NO_SWEEPER, ("FAKE", &second_model.url)]).await;

    until("the second process is given a delegation", async || {
        assert_eq!(
            answer(&first.member("ana@example.com").ask("ask shop call charge").await),
            "[[done]]"
        );

        let (asked, request) = next_json(&mut envelopes).await;
        assert!(asked.subject.ends_with(".a2a.shop"));
        assert_eq!(
            (&request["jsonrpc"], &request["method"]),
            (&json!("2.0"), &json!("SendMessage"))
        );
        assert_eq!(request["params"]["message"]["role"], "ROLE_USER");
        assert_eq!(request["params"]["message"]["parts"], json!([{ "text": "call charge" }]));
        let caller = BASE64
            .decode(asked.headers.unwrap().get("Dispatchd-Caller").unwrap().as_str())
            .unwrap();
        assert_says!(String::from_utf8(caller).unwrap(), "ana@example.com");

        let (answered, response) = next_json(&mut envelopes).await;
        assert!(answered.subject.ends_with(".a2a.dispatch"));
        assert_eq!(response["id"], request["id"]);
        assert_eq!(answer(&response["result"]["task"]), "[done]");
        second_model.runs("charge") == 1
    })
    .await;
    assert_eq!(site.count("conversation WHERE takeovers > 0").await, 0);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn progress_is_published_only_for_those_who_follow_it() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let (worker, other) = (site.serve().await, site.serve().await);
    let nats = nats().await;
    let mut events = nats.subscribe(format!("dispatchd.{}.task.>", site.name)).await.unwrap();
    nats.flush().await.unwrap();
    until("the node has heard of no listener", async || {
        let task = worker.ask("hi").await;
        let mut own =
            (&mut events).filter(|event| std::future::ready(event.subject.contains(id(&task))));
        own.next().await.unwrap().subject.ends_with(".outcome")
    })
    .await;

    fake.will([Act::SayHalf("first second")]);
    let id = worker.begin(message("hi")).await;
    let mut stream = other.stream("SubscribeToTask", json!({ "id": id })).await;
    stream.read_until(|stream| stream.artifact() == "first ").await;
    fake.open_gate();
    assert_eq!(said(&stream.finish().await), "first second");
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_big_message_goes_by_reference() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let server = site.serve_with(&[], &[NO_SWEEPER]).await;
    let big = "x".repeat(2 << 20);
    assert_says!(
        answer(&server.ask(&format!("ask shop {big}")).await),
        "[echo: xxx",
        "limits.toolResultBytes"
    );
    assert!(fake.record().seen.iter().any(|seen| seen.asked == [big.as_str()]));
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn an_outside_program_can_use_the_subjects_only_with_the_key() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let server = site.serve().await;
    let (nats, subject) = (nats().await, format!("dispatchd.{}.a2a.shop", site.name));
    let inbox = nats.new_inbox();
    let mut responses = nats.subscribe(inbox.clone()).await.unwrap();
    let publish_to = async |key: &str, who: &str, message: &Value, reply_to: &str| {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": { "message": message } }).to_string();
        let caller = BASE64.encode(json!({ "org": "default", "subject": who }).to_string());
        let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())
            .unwrap()
            .chain_update(format!("{subject}\n{caller}\n{inbox}\n{body}"));
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Dispatchd-Signature", BASE64.encode(mac.finalize().into_bytes()));
        headers.insert("Dispatchd-Caller", caller);
        headers.insert("Dispatchd-Reply-To", reply_to);
        nats.publish_with_headers(subject.clone(), headers, body.into()).await.unwrap();
    };

    let publish =
        async |key: &str, who: &str, message: &Value| publish_to(key, who, message, &inbox).await;

    publish("another key", "ana@example.com", &message("call charge")).await;
    publish_to(SECRET, "ana@example.com", &message("call charge"), "not.the.signed.subject").await;
    until("both are dropped", async || {
        server.log().matches("not signed with this node's A2A_SECRET").count() == 2
    })
    .await;
    publish(SECRET, "owner", &message("call charge")).await;
    server.logs("is not an email address").await;

    let message = message("call charge");
    publish(SECRET, "ana@example.com", &message).await;
    let id = next_json(&mut responses).await.1["result"]["task"]["id"].clone();
    publish(SECRET, "ana@example.com", &message).await;
    assert_eq!(next_json(&mut responses).await.1["result"]["task"]["id"], id);
    assert_eq!(answer(&server.member("ana@example.com").app("shop").ended(&id).await), "[done]");
    site.assert_settled(1).await;
    assert_eq!(fake.runs("charge"), 1);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn wiping_nats_costs_time_and_never_work() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    let (jetstream, stream) =
        (async_nats::jetstream::new(nats().await), format!("dispatchd-{}", site.name));
    jetstream.delete_stream(&stream).await.unwrap();
    fake.open_gate();

    assert_eq!(answer(&server.ended(&id).await), "[[done]]");
    until("the stream and its consumers are back", async || {
        jetstream
            .get_stream(&stream)
            .await
            .is_ok_and(|stream| stream.cached_info().state.consumer_count == 2)
    })
    .await;
    site.assert_settled(2).await;
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_frozen_owner_cannot_commit_when_it_wakes() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let frozen = site.serve().await;
    fake.will([Act::SayHalf("from the frozen node")]);
    let id = frozen.begin(message("hi")).await;
    until("the model is called", async || fake.record().seen.len() == 1).await;
    signal(&frozen.process, Signal::STOP);

    let other = site.serve().await;
    assert_eq!(answer(&other.ended(&id).await), "echo: hi");
    fake.open_gate();
    signal(&frozen.process, Signal::CONT);
    frozen.logs("has moved on without this actor").await;
    assert_eq!(answer(&frozen.task(&id).await), "echo: hi");
    site.assert_settled(1).await;
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn an_owner_frozen_in_a_commit_does_not_start_its_call_when_it_wakes() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let frozen = site.serve().await;
    // Holds the step inside its COMMIT, so that it goes through while its owner is frozen.
    let hold = "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON journal INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT 1 FROM pg_advisory_lock(1)";
    let mut holder = site.database().await;
    sqlx::raw_sql(hold).execute(&mut holder).await.unwrap();
    let id = frozen.app("shop").begin(message("call charge")).await;
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    until("the step is committing", async || site.count(waiting).await == 1).await;
    signal(&frozen.process, Signal::STOP);
    drop(holder);

    let other = site.serve().await;
    assert_says!(answer(&other.app("shop").ended(&id).await), "its outcome is unknown");
    signal(&frozen.process, Signal::CONT);
    frozen.logs("has moved on without this actor").await;
    assert_eq!(fake.runs("charge"), 0);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_turn_is_followed_and_canceled_from_another_process() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let (first, second) =
        tokio::join!(site.serve_with(&[], &[NO_SWEEPER]), site.serve_with(&[], &[NO_SWEEPER]));
    fake.will([Act::SayHalf("one two ")]);
    let mut original =
        first.stream("SendStreamingMessage", json!({ "message": message("hi") })).await;
    original.read_until(|stream| stream.artifact() == "one ").await;
    let id = original.items[0]["task"]["id"].clone();

    let mut late = second.stream("SubscribeToTask", json!({ "id": id })).await;
    late.read_until(|stream| stream.artifact() == "one ").await;
    assert_eq!(late.artifact(), "one ");
    second.rpc("CancelTask", json!({ "id": id })).await;
    assert_eq!(state(&original.finish().await), "CANCELED");
    site.assert_settled(1).await;
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn copies_of_a_message_sent_to_two_processes_make_one_task() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let servers = <[Server; 2]>::from(tokio::join!(site.serve(), site.serve()));
    let message = message("ask shop call charge");
    let tasks = futures::future::join_all(
        servers.iter().cycle().take(40).map(|server| server.send(message.clone())),
    )
    .await;
    assert!(tasks.iter().all(|task| task["id"] == tasks[0]["id"] && answer(task) == "[[done]]"));
    site.assert_settled(2).await;
    assert_eq!(fake.runs("charge"), 1);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn postgres_alone_works_and_outlives_its_connections() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Cluster, &fake).await;
    site.env.remove("NATS_URL");
    let server = site.serve().await;
    let id = server.begin(message("ask shop call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    let others = "pg_stat_activity WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()";
    assert!(
        site.count(&format!("(SELECT pg_terminate_backend(pid) FROM {others} OFFSET 0) AS cut"))
            .await
            > 0
    );
    fake.open_gate();
    assert_eq!(answer(&server.ended(&id).await), "[[done]]");
    assert_eq!(
        site.run(&["invoke", "dispatch", "ask shop hi"]).await.exits(0).stdout,
        "[echo: hi]\n"
    );
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn no_lookup_reads_more_as_the_tables_grow() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let started = std::time::Instant::now();
    let server = site.serve_with(&[], &[NO_SWEEPER]).await;
    for turn in 0..100 {
        // As autovacuum may at any time. It finds that no conversation is awake.
        if turn == 50 {
            sqlx::query("ANALYZE").execute(&mut site.database().await).await.unwrap();
        }
        answer(&server.ask("ask shop call charge").await);
    }
    server.stop(Signal::TERM).await;
    let seconds = started.elapsed().as_secs().cast_signed();
    let counted = "pg_stat_user_tables WHERE relname = 'task' AND n_tup_ins = 200";
    until("the statistics are in", async || site.count(counted).await == 1).await;
    let scans: Vec<(String, i64, i64)> = sqlx::query_as(
        "SELECT CAST(indexrelname AS TEXT), idx_scan, idx_tup_read FROM pg_stat_user_indexes",
    )
    .fetch_all(&mut site.database().await)
    .await
    .unwrap();
    for (index, scans, rows) in scans {
        match index.as_str() {
            // Only the count of the queue may read this, once a second. That steps over each dead entry once.
            "conversation_awake" => assert!(scans <= 3 + seconds, "{scans} scans in {seconds} s"),
            _ => assert!(rows <= 10 * scans, "{index}: {rows} rows in {scans} scans"),
        }
    }
}
