//! The commands, as a person or a script uses them.

use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

on_both_engines!(the_templates_answer_with_no_key, doctor_tries_each_thing_for_real);

async fn the_templates_answer_with_no_key(engine: Engine) {
    let site = Site::on(engine).await;
    site.run(&["init", "notes"]).await.exits(0);
    site.run(&["init", "shop", "--template", "shop"]).await.exits(0);
    assert_says!(site.run(&["init", "shop"]).await.exits(1).stderr, "exists already");
    for (workspace, prompt, expected) in [
        ("notes", "What are my notes?", "You have no notes yet."),
        ("notes", "Remember that the demo is on Friday", "Noted: the demo is on Friday"),
        ("notes", "What are my notes?", "Your latest note is: the demo is on Friday"),
        ("notes", "Sing", "--model PROVIDER:MODEL"),
        ("shop", "Where is order 1042?", "has shipped with DHL"),
        ("shop", "Where is order 7?", "There is no order 7."),
        ("shop", "Cancel order 1042", "cannot be canceled"),
        ("shop", "Cancel order 1043", "Order 1043 is canceled."),
        ("shop", "The orders of chen@example.com?", "1043 (Gooseneck kettle), which is canceled"),
        ("shop", "Refund $5 of order 1041", "Refunded 500 cents"),
        ("shop", "Refund $5 of order 1041", "refund_within_amount_paid"),
        ("shop", "What was paid for order 1041?", "800 cents, of which 500"),
        ("shop", "What do filters cost?", "$8.00"),
    ] {
        let ran = site.run(&["invoke", "dispatch", prompt, "-w", workspace]).await.exits(0);
        assert_says!(ran.stdout, expected);
        assert_eq!(ran.stdout.matches("No model was called").count(), 1);
    }
}

#[tokio::test]
async fn the_shop_runs_on_the_model_that_is_named() {
    let (fake, mut site) = (Fake::start(), Site::empty());
    site.run(&["init", "--template", "shop"]).await.exits(0);
    site.set("ANTHROPIC_BASE_URL", &fake.url).set("ANTHROPIC_API_KEY", fake::KEY);
    let ran = site
        .run(&[
            "--model",
            "anthropic:fake",
            "invoke",
            "dispatch",
            r#"ask orders call track-order {"order": 1042}"#,
        ])
        .await
        .exits(0);
    assert_says!(ran.stdout, "JD014600006281");
    assert!(!ran.stdout.contains("No model was called"));
    assert_says!(ran.stderr, "(4000 tokens in, 400 out)");
}

#[tokio::test]
async fn invoke_shows_progress_live_and_ctrl_c_cancels() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut invoke = site
        .program(PROGRAM, &["invoke", "dispatch", "ask shop call slow-charge"])
        .spawn()
        .unwrap();
    let mut progress = BufReader::new(invoke.stderr.take().unwrap()).lines();
    for expected in ["> dispatch asks shop: call slow-charge", "  > shop calls slow-charge {}"] {
        assert_eq!(progress.next_line().await.unwrap().unwrap(), expected);
    }
    signal(&invoke, Signal::INT);
    assert_eq!(Ran::from(invoke.wait_with_output().await.unwrap()).exits(1).stdout, "");
    assert_eq!(site.count("task WHERE state = 'canceled'").await, 2);
}

#[tokio::test]
async fn a_one_shot_command_runs_only_its_own_tree() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut killed = site
        .program(PROGRAM, &["invoke", "dispatch", "ask shop call slow-read", "--context-id", "c"])
        .spawn()
        .unwrap();
    fake.sees_runs("slow-read", 1).await;
    killed.kill().await.unwrap();
    fake.open_gate();

    // The wait gives its sweeper time to take the other tree, if it would.
    fake.will([Act::Fail(429, vec![("retry-after", "2")], json!({}))]);
    site.run(&["invoke", "dispatch", "unrelated"]).await.exits(0);
    assert_eq!(fake.runs("slow-read"), 1);
    assert_eq!(
        site.run(&["invoke", "dispatch", "and now?", "--context-id", "c"]).await.exits(0).stdout,
        "echo: and now?\n"
    );
    site.assert_settled(4).await;
}

#[tokio::test]
async fn commands_use_the_running_server_and_outlast_its_death() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    assert_says!(
        site.run(&["serve", "--listen", "127.0.0.1:0"]).await.exits(1).stderr,
        server.url,
        "is using this data folder"
    );
    assert_says!(
        site.run(&["invoke", "shop", "hi", "--model", "scripted"]).await.exits(2).stderr,
        "--model cannot change"
    );
    let task = site.run(&["invoke", "shop", "hi", "--json"]).await.exits(0).json();
    assert_eq!(server.app("shop").task(&task["id"]).await, task);

    let mut elsewhere = Site::empty();
    elsewhere.set("DISPATCHD_URL", &server.url);
    assert_says!(
        elsewhere.run(&["invoke", "shop", "hi"]).await.exits(1).stderr,
        "needs a credential"
    );
    elsewhere.set("DISPATCHD_TOKEN", ADMIN_TOKEN).run(&["doctor"]).await.exits(0);

    let waiting = [&site, &elsewhere].map(|site| {
        site.program(PROGRAM, &["invoke", "dispatch", "ask shop call slow-read"]).spawn().unwrap()
    });
    fake.sees_runs("slow-read", 2).await;
    let address = server.url.replace("http://", "");
    server.stop(Signal::KILL).await;
    fake.open_gate();
    let _restarted = site.start(site.program(PROGRAM, &["serve", "--listen", &address])).await;
    for invoke in waiting {
        assert_eq!(
            Ran::from(invoke.wait_with_output().await.unwrap()).exits(0).stdout,
            "[[done]]\n"
        );
    }
}

#[tokio::test]
async fn one_shot_commands_on_one_folder_take_turns() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    for ran in futures::future::join_all((0..4).map(|_| site.run(&["invoke", "shop", "hi"]))).await
    {
        assert_eq!(ran.exits(0).stdout, "echo: hi\n");
    }
}

#[tokio::test]
async fn a_wrong_call_exits_2_and_a_failure_exits_1() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    fake.will([Act::Fail(401, vec![], json!({ "error": { "message": "bad key" } }))]);
    let cases: [(&[&str], i32, &str); 10] = [
        (&["invoke", "shop", "hi"], 1, "answered 401: bad key"),
        (&["invoke", "shop"], 2, "<PROMPT>"),
        (&["invoke", "shop", "-"], 2, "The prompt is empty"),
        (&["invoke", "shpo", "hi"], 2, "The apps are: dispatch, shop."),
        (&["invoke", "shop", "hi", "--as", "ana"], 2, "not an email"),
        (&["invoke", "shop", "hi", "--model", "gpt"], 2, "unknown provider"),
        (&["action", "shop/charge", "--cents=1"], 2, "'cents' was unexpected"),
        (&["action", "shop/charge", "--input", "{"], 2, "--input is not a JSON object"),
        (&["action", "shop/none"], 2, "no action named"),
        (&["invoke", "shop", "hi", "-w", "nowhere"], 1, "dispatchd init"),
    ];
    for (arguments, code, cause) in cases {
        let ran = site.run(arguments).await.exits(code);
        assert_says!(ran.stderr, cause);
        assert_eq!(ran.stdout, "");
    }
    assert!(!site.path("nowhere").exists());
    assert_eq!(
        site.run(&["action", "shop/none", "--json"]).await.exits(2).json()["error"]["code"],
        "NOT_FOUND"
    );
    assert_says!(site.run(&["action", "--help"]).await.exits(0).stdout, "--order=1042");
    assert_says!(
        site.run(&["completions", "bash"]).await.exits(0).stdout,
        "complete ",
        "--context-id"
    );
}

async fn doctor_tries_each_thing_for_real(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let (database, bus) = if engine == Engine::Embedded {
        ("SQLite 3", "in process")
    } else {
        ("Postgres 1", "NATS")
    };
    assert_says!(
        site.run(&["doctor"]).await.exits(0).stdout,
        database,
        bus,
        "openai-compatible:fake answers",
        "takes connections"
    );
    assert_eq!(fake.record().seen.len(), 1);
    assert!(fake.record().tool_requests.is_empty());

    fake.will([Act::Fail(401, vec![], json!({ "error": { "message": "bad key" } }))]);
    site.set("DATABASE_URL", "mysql://user:hunter2@127.0.0.1/x")
        .set("NATS_URL", &fake.url)
        .env
        .remove("A2A_SECRET");
    let report =
        site.action("lost", "command: [no-such-program]").run(&["doctor"]).await.exits(1).stdout;
    assert_says!(
        report,
        "FAIL  database: DATABASE_URL must",
        "FAIL  bus: NATS_URL needs A2A_SECRET",
        "bad key",
        "no-such-program is not on PATH"
    );
    assert!(!report.contains("hunter2"));
}
