//! Calls that wait for a person.

use futures::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    an_approval_deep_in_a_tree_outlasts_a_kill_and_runs_once,
    several_are_open_in_one_round_and_each_counts_once,
    a_direct_call_waits_for_approval_too,
    an_expired_approval_tells_the_agent,
    a_cancel_ends_a_working_task_and_a_waiting_one_for_good,
    lists_hold_what_concerns_the_caller,
);

const REFUND: &str = r#"call refund {"cents": 700}"#;

async fn an_approval_deep_in_a_tree_outlasts_a_kill_and_runs_once(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let task = server.member("ana@example.com").ask(&format!("ask shop spawn - {REFUND}")).await;
    let [approval] = &waits(&task, "approval")[..] else { panic!("{task}") };
    assert_eq!((&approval["app"], &approval["action"]), (&json!("shop"), &json!("refund")));
    assert_eq!(approval["input"], json!({ "cents": 700, "note": "none" }));
    site.comes_to_rest().await;
    assert_eq!(site.count("conversation WHERE owner IS NULL").await, 3);

    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    let (ana, ben) =
        (server.approver("ana@example.com").await, server.approver("ben@example.com").await);
    assert_eq!(ana.task(&task["id"]).await["status"]["message"], task["status"]["message"]);
    let (status, refusal) = ana.decide(approval, "approve").await;
    assert_eq!((status, fake.runs("refund")), (403, 0));
    assert_says!(refusal, "someone else must decide it: group:finance");

    let mut watcher = ana.stream("SubscribeToTask", json!({ "id": task["id"] })).await;
    let (status, decided) = ben.decide(approval, "approve").await;
    assert_eq!(
        (status, &decided["status"], &decided["decidedBy"]),
        (200, &json!("approved"), &json!("ben@example.com"))
    );
    let (status, again) = ben.decide(approval, "approve").await;
    assert_eq!(status, 409);
    assert_says!(again, "NOT_PENDING", "already approved by ben@example.com");

    assert_eq!(said(&watcher.finish().await), "[[[done]]]");
    site.assert_settled(3).await;
    assert_eq!(fake.runs("refund"), 1);
    let sent = fake.record().tool_requests[0]["body"].clone();
    assert_eq!(sent, approval["input"].to_string());
    assert_eq!(
        server.admin.audit(json!({ "target": "shop/refund" })).await,
        [
            "ana@example.com [dispatch>shop] approval.request shop/refund OK",
            "ana@example.com [] approval.approve shop/refund FORBIDDEN",
            "ben@example.com [] approval.approve shop/refund OK",
            "ana@example.com [dispatch>shop] action.call shop/refund OK",
        ]
    );
}

async fn several_are_open_in_one_round_and_each_counts_once(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let (shop, ben) = (server.app("shop"), server.approver("ben@example.com").await);
    let task = shop.ask(&format!("{REFUND}\ncall charge\n{REFUND}\n{REFUND}")).await;
    let [first, second, third] = &waits(&task, "approval")[..] else { panic!("{task}") };
    fake.sees_runs("charge", 1).await;

    assert_eq!(ben.decide(second, "deny").await.0, 200);
    assert_eq!(waits(&shop.task(&task["id"]).await, "approval"), [first.clone(), third.clone()]);
    assert_eq!(ben.decide(third, "approve").await.0, 200);
    fake.sees_runs("refund", 1).await;
    let raced = join_all((0..20).map(|_| ben.decide(first, "approve"))).await;
    assert_eq!(raced.iter().filter(|(status, _)| *status == 200).count(), 1);
    assert!(raced.iter().all(|(status, _)| [200, 409].contains(status)), "{raced:?}");

    let denied =
        "Error: The call was denied by ben@example.com, and did not run. Their note: Noted.";
    assert_eq!(answer(&shop.ended(&task["id"]).await), format!("[done | done | {denied} | done]"));
    site.assert_settled(1).await;
    assert_eq!(fake.runs("refund"), 2);
}

async fn a_direct_call_waits_for_approval_too(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    site.action("hidden", "agentTool: false\nreadOnly: true\nneedsApproval: true\ninput: { n: integer }\ncommand: [cat]");
    let server = site.serve().await;
    let (ana, ben) =
        (server.approver("ana@example.com").await, server.approver("ben@example.com").await);
    let outcome = async |approval: &Value| {
        let read = async || ana.get(&format!("/approvals/{}", id(approval))).await.1;
        let has_ended = |view: Value| view.get("result").or(view.get("error")).is_some();
        until("the call has ended", async || has_ended(read().await)).await;
        read().await
    };

    let response = ana.app("shop").request(Method::POST, "/actions/refund").send().await.unwrap();
    assert_eq!(response.status(), 202);
    let location = response.headers()["location"].to_str().unwrap().to_owned();
    let approval =
        serde_json::from_str::<Value>(&response.text().await.unwrap()).unwrap()["approval"].take();
    assert_eq!(location, format!("{}/approvals/{}", server.url, id(&approval)));
    assert_eq!((&approval["status"], fake.runs("refund")), (&json!("pending"), 0));
    ben.decide(&approval, "approve").await;
    assert_eq!(outcome(&approval).await["result"], "done");
    assert_eq!(ben.get(&format!("/approvals/{}", id(&approval))).await.1.get("result"), None);

    for (decision, expected) in [("approve", r#""result":{"n":5}"#), ("deny", "NOT_APPROVED")] {
        let (status, pending) = ana.app("shop").get("/actions/hidden?n=5").await;
        assert_eq!((status, ana.decide(&pending["approval"], decision).await.0), (202, 200));
        assert_says!(outcome(&pending["approval"]).await, expected);
    }
    assert_eq!(ana.app("shop").call("refund", json!({ "cents": "many" })).await.0, 400);
    assert_says!(
        ana.app("shop").get("/openapi.json").await.1["paths"]["/actions/refund"],
        r#""202""#
    );
    site.assert_settled(3).await;
    assert_eq!((fake.runs("refund"), fake.record().seen.len()), (1, 0));
}

async fn an_expired_approval_tells_the_agent(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.refund("needsApproval: true\napproval: { expires: 1500ms }");
    let server = site.serve_with(&[], &[("FAILPOINTS", "sweep=return")]).await;
    let task = server.begin(message("ask shop call refund")).await;
    until("it is asked for", async || site.count("pause").await == 1).await;
    let approval = &server.admin.list("ListApprovals", json!({ "includeClosed": true })).await[0];

    // It is past deciding on time, with no sweeper to say so.
    let path = format!("/approvals/{}", id(approval));
    until("it expires", async || server.get(&path).await.1["status"] == "expired").await;
    assert_says!(server.decide(approval, "approve").await.1, "NOT_PENDING", "has expired");
    server.stop(Signal::KILL).await;

    assert_says!(answer(&site.serve().await.ended(&task).await), "expired with no decision");
    site.assert_settled(2).await;
    assert_eq!(fake.runs("refund"), 0);
}

async fn a_cancel_ends_a_working_task_and_a_waiting_one_for_good(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    let server = site.serve().await;
    let working = server.begin(message("ask shop spawn - call slow-charge")).await;
    fake.sees_runs("slow-charge", 1).await;
    let waiting = server.send(message_in("c", "ask shop spawn - call refund")).await;
    let approval = &waits(&waiting, "approval")[0];

    for id in [&working, &waiting["id"]] {
        assert_eq!(state(&server.rpc("CancelTask", json!({ "id": id })).await), "CANCELED");
    }
    fake.open_gate();
    let (status, refusal) =
        server.approver("ben@example.com").await.decide(approval, "approve").await;
    assert_eq!(status, 409);
    assert_says!(refusal, "canceled with its task");
    assert_eq!(server.send(message_to(&waiting, "go on")).await["code"], -32004);
    site.assert_settled(6).await;

    server.stop(Signal::KILL).await;
    let server = site.serve().await;
    assert_eq!(answer(&server.send(message_in("c", "ask shop hi")).await), "[echo: hi]");
    assert_eq!(site.count("task WHERE state = 'canceled'").await, 6);
    assert_eq!(fake.runs("refund"), 0);
}

async fn lists_hold_what_concerns_the_caller(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    site.action("own", "needsApproval: true\ncommand: [cat]");
    let server = site.serve().await;
    let ana = server.member("ana@example.com").app("shop");
    let task = ana.ask(&format!("call own\n{}", "call refund\n".repeat(4))).await;
    let done = ana.ask("hi").await;
    server.approver("ben@example.com").await.decide(&waits(&task, "approval")[1], "deny").await;

    for (who, pending, all) in [("ana", 4, 5), ("ben", 3, 4), ("cai", 0, 0)] {
        let token = jwt(json!({ "sub": format!("{who}@example.com") }), SECRET);
        let member = server.admin.with_token(Some(&token));
        assert_eq!(member.list("ListApprovals", json!({})).await.len(), pending, "{who}");
        assert_eq!(
            member.list("ListApprovals", json!({ "includeClosed": true })).await.len(),
            all,
            "{who}"
        );
    }
    assert_eq!(server.admin.list("ListApprovals", json!({})).await.len(), 4);

    for (state, expected) in
        [("INPUT_REQUIRED", vec![id(&task)]), ("WORKING", vec![]), ("COMPLETED", vec![id(&done)])]
    {
        let listed = ana.rpc("ListTasks", json!({ "status": format!("TASK_STATE_{state}") })).await;
        assert_eq!(column(listed["tasks"].as_array().unwrap(), "/id"), expected);
        let listed = server.admin.list("ListTasks", json!({ "state": state })).await;
        assert_eq!(column(&listed, "/id"), expected);
        assert!(listed.iter().all(|task| task["state"] == state));
    }
    server
        .admin
        .call("UpdateMember", json!({ "subject": "ana@example.com", "disabled": true }))
        .await;
    site.assert_settled(2).await;
}

#[tokio::test]
async fn only_the_right_person_with_the_right_credential_decides() {
    let fake = Fake::start();
    let mut site = Site::with_refund(Engine::Embedded, &fake).await;
    let people = "groups: { finance: [ben@example.com] }\nadmins: [ops@example.com]\nserviceAccounts: { bot: { groups: [finance] } }";
    site.configure("openai-compatible", "", people)
        .action("own", "needsApproval: true\ncommand: [cat]");
    let server = site.serve().await;
    let task = server.member("ana@example.com").app("shop").ask("call refund\ncall own").await;
    let [by_finance, by_ana] = &waits(&task, "approval")[..] else { panic!("{task}") };
    let bens =
        waits(&server.member("ben@example.com").app("shop").ask("call refund").await, "approval");

    let admin = &server.admin;
    admin.call("CreateOrganization", json!({ "name": "acme" })).await;
    let foreign = admin.token("acme", "ben@example.com", "OWNER", &["approve", "admin"]).await;
    let unscoped = admin.token("", "ben@example.com", "MEMBER", &[]).await;
    let ops = admin.token("", "ops@example.com", "ADMIN", &["approve", "admin"]).await;
    let ben = server.approver("ben@example.com").await;
    for (caller, approval, status, cause) in [
        (server.member("ben@example.com"), by_finance, 403, "scope `approve`"),
        (server.with_token(Some(&unscoped)), by_finance, 403, "scope `approve`"),
        (server.member("ana@example.com"), by_ana, 403, "scope `approve`"),
        (server.approver("service:bot").await, by_finance, 403, "Only a person"),
        (server.with_token(Some(&ops)), by_finance, 403, "It takes group:finance"),
        (server.with_token(Some(&ops)), by_ana, 403, "It takes ana@example.com"),
        (server.approver("cai@example.com").await, by_finance, 404, "no approval"),
        (server.with_token(Some(&foreign)), by_finance, 404, "no approval"),
        (ben.clone(), by_ana, 404, "no approval"),
        (ben.clone(), &bens[0], 403, "someone else must decide"),
        (ben.clone(), &json!({ "id": "nothing" }), 404, "no approval"),
    ] {
        for decision in ["approve", "deny"] {
            let (got, refusal) = caller.decide(approval, decision).await;
            assert_eq!(got, status, "{cause}: {refusal}");
            assert_says!(refusal, cause);
        }
    }
    let path = format!("/approvals/{}", id(by_finance));
    for (body, cause) in [
        (json!({}), "`decision` must be"),
        (json!({ "decision": true }), "`decision` must be"),
        (json!({ "decision": "approve", "input": { "cents": 1 } }), "cannot be changed"),
        (json!({ "decision": "approve", "note": 1 }), "`note` must be text"),
        (json!({ "decision": "approve", "note": "é".repeat(1001) }), "2000 bytes"),
    ] {
        let (status, refusal) =
            fetch(ben.request(Method::POST, &path).body(body.to_string())).await;
        assert_eq!(status, 400);
        assert_says!(refusal, cause);
    }
    // Words are no decision, whoever says them.
    let ana = server.approver("ana@example.com").await;
    assert_eq!(
        waits(&ana.app("shop").send(message_to(&task, "approve")).await, "approval").len(),
        2
    );
    assert_eq!((site.count("pause WHERE resolution IS NULL").await, fake.runs("refund")), (3, 0));

    assert_eq!(ana.decide(by_ana, "approve").await.0, 200);
    assert_eq!(server.decide(by_finance, "approve").await.0, 200);
    fake.sees_runs("refund", 1).await;
}

#[tokio::test]
async fn a_condition_that_cannot_be_told_asks() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.refund("needsApproval: input.cents > 5000 || user.email == 'new@example.com'");
    site.action("odd", "needsApproval: '1 + 1'\ncommand: [cat]");
    let shop = site.serve().await;
    for (who, action, input, status) in [
        ("ana", "refund", json!({ "cents": 5000 }), 200),
        ("ana", "refund", json!({ "cents": 5001 }), 202),
        ("ana", "refund", json!({ "cents": 5001.0 }), 202),
        ("ana", "refund", json!({ "cents": u64::MAX }), 202),
        ("ana", "refund", json!({}), 202),
        ("new", "refund", json!({ "cents": 1 }), 202),
        ("ana", "odd", json!({}), 202),
    ] {
        let caller = shop.member(&format!("{who}@example.com")).app("shop");
        assert_eq!(caller.call(action, input.clone()).await.0, status, "{input}");
    }
    assert_eq!(fake.runs("refund"), 1);
}

#[tokio::test]
async fn an_action_that_changes_while_its_approval_waits_does_not_run() {
    const FILE: &str = "apps/shop/actions/pay.yaml";
    const PAY: &str = "description: Pays.\nneedsApproval: true\ncommand: [sh, pay.sh]\n";
    type Change = fn(&Site);
    let changes: [(Change, &str); 6] = [
        (|site| _ = site.write(FILE, PAY.replace("pay.sh", "pay.sh, more")), "was changed while"),
        (|site| _ = site.write(FILE, PAY.replace("true", "false")), "was changed while"),
        (|site| _ = site.write("apps/shop/pay.sh", "touch paid; echo 2"), "was changed while"),
        (|site| std::fs::remove_file(site.path(FILE)).unwrap(), "was removed while"),
        (|site| _ = site.app("shop", "allow: []"), "may not use the app shop"),
        (
            |site| {
                _ = site.write(FILE, "# Tidied.\r\ncommand:\r\n  - sh\r\n  - pay.sh\r\nneedsApproval: true\r\ndescription: Pays.\r\n")
            },
            "[1]",
        ),
    ];
    for (change, outcome) in changes {
        let fake = Fake::start();
        let site = Site::with_fake(Engine::Embedded, &fake).await;
        site.write(FILE, PAY).write("apps/shop/pay.sh", "touch paid; echo 1");
        let server = site.serve().await;
        let ana = server.approver("ana@example.com").await;
        let task = ana.ask("ask shop call pay").await;
        change(&site);
        server.logs("reloaded").await;
        assert_eq!(ana.decide(&waits(&task, "approval")[0], "approve").await.0, 200);
        assert_says!(answer(&ana.ended(&task["id"]).await), outcome);
        assert_eq!(site.path("apps/shop/paid").exists(), outcome == "[1]");
    }
}

#[tokio::test]
async fn commands_carry_an_approval_through_with_no_server() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let run = async |line: &str| site.run(&Vec::from_iter(line.split(' '))).await;

    let asked = site
        .run(&["invoke", "dispatch", "ask shop call refund", "--as", "ana@example.com"])
        .await
        .exits(0);
    let listed = run("approvals --json --as ben@example.com").await.exits(0).json();
    let (first, task) = (id(&listed[0]), listed[0]["taskId"].as_str().unwrap());
    assert_says!(asked.stdout, "shop/refund needs approval from group:finance", first);
    assert_says!(asked.stderr, format!("approvals approve|deny {first}"));
    assert_says!(run("tasks --state input-required").await.stdout, task, "input-required");
    assert_says!(
        run(&format!("tasks show {task}")).await.stdout,
        "waits: shop/refund needs approval"
    );
    assert_says!(
        run(&format!("tasks watch {task}")).await.exits(1).stderr,
        "Waiting: shop/refund",
        "No server is running"
    );
    assert_says!(
        run(&format!("approvals approve {first} --as ana@example.com")).await.exits(1).stderr,
        "someone else"
    );
    assert_says!(
        run(&format!("approvals approve {first} --as ben@example.com")).await.exits(0).stdout,
        "is approved"
    );
    assert_eq!((fake.runs("refund"), site.count("task WHERE state = 'completed'").await), (1, 2));
    assert_says!(run(&format!("approvals deny {first}")).await.exits(1).stderr, "already approved");

    let called = run("action shop/refund --cents=5 --as ana@example.com").await.exits(0);
    assert_says!(called.stderr, "It has not run");
    let second = called.json()["approval"].take();
    assert_says!(
        run(&format!("approvals deny {} --note Never", id(&second))).await.exits(0).stderr,
        "Their note: Never"
    );
    assert_says!(
        run(&format!("approvals show {}", id(&second))).await.stdout,
        "denied",
        r#"{"cents":5,"note":"none"}"#
    );
    assert_says!(run("approvals").await.stderr, "There are no approvals");
    assert_eq!(run("approvals --all").await.stdout.lines().count(), 3);
    site.assert_settled(3).await;
    assert_eq!(fake.runs("refund"), 1);
}

#[tokio::test]
async fn with_no_server_an_expired_approval_does_not_block_its_conversation() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let invoke =
        async |text| site.run(&["invoke", "shop", text, "--context-id", "c"]).await.exits(0).stdout;
    assert_says!(invoke("call refund").await, "needs approval");
    site.execute("UPDATE pause SET expires_at = 1").await.unwrap();
    assert_eq!(invoke("hi").await, "echo: hi\n");
    assert_says!(fake.last().body, "expired with no decision");
}

#[tokio::test]
async fn a_command_that_meets_a_pause_lets_the_other_calls_finish() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    let mut invoke = site
        .program(PROGRAM, &["invoke", "shop", "call refund\ncall slow-charge"])
        .spawn()
        .unwrap();
    let mut progress =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(invoke.stderr.take().unwrap()));
    while !progress.next_line().await.unwrap().unwrap().contains("Finishing the work") {}
    fake.open_gate();
    assert!(invoke.wait().await.unwrap().success());
    assert_eq!(site.count(r#"journal WHERE entry LIKE '{"call_ended"%"done"%'"#).await, 1);
}

#[tokio::test]
async fn an_approval_is_bound_to_the_script_on_disk_and_not_to_its_data() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("pay", "needsApproval: true\ncommand: [sh, pay.sh, paid.txt]")
        .write("apps/shop/pay.sh", "echo paid >> $1");
    let server = site.serve().await;
    let task = server.app("shop").ask(&"call pay\n".repeat(3)).await;
    let paid = || {
        std::fs::read_to_string(site.path("apps/shop/paid.txt")).unwrap_or_default().lines().count()
    };
    for (n, approval) in waits(&task, "approval")[..2].iter().enumerate() {
        server.decide(approval, "approve").await;
        until("it has run", async || paid() == n + 1).await;
    }
    // The workspace is broken, so the server stays on the revision with the old script.
    site.write("apps/shop/actions/broken.yaml", "[").write("apps/shop/pay.sh", "echo twice >> $1");
    server.decide(&waits(&task, "approval")[2], "approve").await;
    assert_says!(
        answer(&server.app("shop").ended(&task["id"]).await),
        "null | null | Error: The action pay was changed"
    );
    assert_eq!(paid(), 2);
}
