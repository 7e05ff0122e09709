//! `run-code`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const CODE: &str = "tools: [code]";

fn running(code: &str) -> String {
    calling("run-code", json!({ "code": code }))
}

async fn with_code(engine: Engine, fake: &Fake) -> Site {
    let site = Site::with_refund(engine, fake).await;
    site.app("shop", CODE).action(
        "look-up",
        "readOnly: true\ninput: { n: number }\nhttp: { url: '${env.FAKE}/tool/echo/look-up' }",
    );
    site
}

#[tokio::test]
async fn twenty_lookups_take_two_model_calls_and_each_shows_as_a_call() {
    let fake = Fake::start();
    let site = with_code(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let code = "const found = await Promise.all([...Array(20).keys()].map((n) => tools['look-up']({ n })));
        return found.reduce((sum, { query }) => sum + Number(query.slice(2)), 0);";
    let task = server.talk().say(&running(code)).await;
    assert_eq!((answer(&task), fake.runs("look-up"), fake.record().seen.len()), ("[190]", 20, 2));
    assert_eq!(fake.last().results.len(), 1);
    let tree = site.run(&["tasks", "show", id(&task)]).await.exits(0).stdout;
    assert_eq!(tree.matches("look-up {\"n\"").count(), 20, "{tree}");
    assert_eq!(
        server.admin.audit(json!({ "target": "shop/look-up" })).await,
        ["owner [shop] action.call shop/look-up OK"; 20]
    );
}

async fn a_program_waits_for_an_approval_through_a_restart_and_repeats_nothing(engine: Engine) {
    let fake = Fake::start();
    let site = with_code(engine, &fake).await;
    let server = site.serve().await;
    let code = "const n = Math.random() + Date.now();
        const first = await tools['look-up']({ n });
        const second = await tools.refund({ cents: 5 });
        return [Number(first.query.slice(2)) === n, second, await tools.charge()];";
    let task = server.member("ana@example.com").talk().say(&running(code)).await;
    let approval = &waits(&task, "approval")[0];
    assert_eq!(["look-up", "refund", "charge"].map(|action| fake.runs(action)), [1, 0, 0]);
    site.comes_to_rest().await;
    server.stop(Signal::KILL).await;

    let server = site.serve().await;
    assert_eq!(server.approver("ben@example.com").await.decide(approval, "approve").await.0, 200);
    let ended = server.member("ana@example.com").app("shop").ended(&task["id"]).await;
    assert_eq!(answer(&ended), r#"[[true,"done","done"]]"#);
    assert_eq!(["look-up", "refund", "charge"].map(|action| fake.runs(action)), [1, 1, 1]);
    assert_eq!(fake.record().seen.len(), 2);
    site.assert_settled(1).await;
}

#[tokio::test]
async fn calls_run_side_by_side_and_one_that_a_crash_cuts_off_throws() {
    let fake = Fake::start();
    let site = with_code(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let code = "await tools.charge();
        const all = await Promise.allSettled([tools['slow-read'](), tools['slow-read'](), tools['slow-charge']()]);
        return all.map((one) => one.value ?? one.reason.code).join();";
    let id = server.app("shop").begin(message(&running(code))).await;
    fake.sees_runs("slow-read", 2).await;
    fake.sees_runs("slow-charge", 1).await;
    server.stop(Signal::KILL).await;
    fake.open_gate();

    assert_eq!(
        answer(&site.serve().await.app("shop").ended(&id).await),
        "[done,done,OUTCOME_UNKNOWN]"
    );
    assert_eq!(["charge", "slow-read", "slow-charge"].map(|action| fake.runs(action)), [1, 4, 1]);
}

#[tokio::test]
async fn a_program_can_do_only_what_its_model_can() {
    let fake = Fake::start();
    let site = with_code(Engine::Embedded, &fake).await;
    site.action("hidden", "agentTool: false\ncommand: [echo]")
        .action("theirs", "allow: [group:finance]\ncommand: [echo]");
    let server = site.serve().await;
    let ana = server.member("ana@example.com");
    for (code, cause) in [
        ("await tools.hidden()", "no tool"),
        ("await tools.theirs()", "theirs"),
        ("tools.none(); return 1n", "no tool"),
        ("await tools.bash({ command: 'true' })", "no tool"),
        ("await tools['look-up']({ n: 'a' })", "`n` is not of type"),
        ("await tools['run-code']({ code: '1' })", "cannot run another"),
        ("await import('node:fs')", "node:fs"),
        ("await tools.charge();\nconsole.log('so far');\nnull.a", "code:3"),
        ("return (", "SyntaxError"),
        ("for (let n = 0; n < 1001; n++) tools.charge()", "more than 1000 calls"),
    ] {
        assert_says!(ana.talk().code(code).await, "The program failed", cause);
    }
    assert_eq!(fake.record().tool_requests.len(), 1);

    let task = ana
        .talk()
        .say(&running("try { await tools.refund() } catch (error) { return error.code }"))
        .await;
    server.approver("ben@example.com").await.decide(&waits(&task, "approval")[0], "deny").await;
    assert_eq!(answer(&ana.app("shop").ended(&task["id"]).await), "[NOT_APPROVED]");
    assert_eq!(
        ana.talk()
            .code("return tools['agent-teams']({ action: 'spawn', task: 'hi', wait: true })")
            .await,
        "echo: hi"
    );
}

#[tokio::test]
async fn no_loop_outlasts_the_limit_and_other_conversations_go_on() {
    let fake = Fake::start();
    let site = Site::with_tools(
        Engine::Embedded,
        &fake,
        CODE,
        "limits: { scriptTime: 1s, scriptMemory: 8MiB }",
    )
    .await;
    let server = site.serve().await;
    let cases = [
        ("for (;;);", "limits.scriptTime"),
        // The engine itself can interrupt neither of these.
        ("for (;;) new Promise(() => { for (;;); });", "limits.scriptTime"),
        ("Array.prototype.reverse.call({ length: 2 ** 52 });", "limits.scriptTime"),
        ("const all = []; for (;;) all.push('x'.repeat(100000));", "limits.scriptMemory"),
        ("return 6 * 7", "42"),
    ];
    futures::future::join_all(
        cases.map(async |(code, told)| assert_says!(server.talk().code(code).await, told)),
    )
    .await;
}

on_both_engines!(a_program_waits_for_an_approval_through_a_restart_and_repeats_nothing);
