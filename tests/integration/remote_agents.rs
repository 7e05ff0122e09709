//! Two installations, each of which has the other as a remote agent.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{collector::Collector, proxy::Front, *};

on_both_engines!(a_kill_on_either_side_leaves_one_remote_task_and_one_reply);

const ANA: &str = "ana@example.com";

struct Side {
    site: Site,
    front: Front,
}

impl Side {
    async fn serve(&self) -> Server {
        self.front.lead_to(self.site.serve().await)
    }

    async fn crash(&self, server: Server) {
        self.front.lead_nowhere();
        server.stop(Signal::KILL).await;
    }

    async fn parks(&self) {
        until("it waits parked", async || {
            self.site.count("conversation WHERE alarm_at IS NOT NULL AND owner IS NULL").await == 1
        })
        .await;
    }
}

/// Each knows the other as `peer`.
async fn pair(engine: Engine, fake: &Fake) -> (Side, Side) {
    let here = Side { site: Site::with_fake(engine, fake).await, front: Front::new().await };
    let there =
        Side { site: Site::with_refund(Engine::Embedded, fake).await, front: Front::new().await };
    for (own, other) in [(&here, &there), (&there, &here)] {
        own.site.connection("peer", &format!("a2a: {{ url: '{}', auth: jwt }}", other.front.url));
    }
    (here, there)
}

async fn a_kill_on_either_side_leaves_one_remote_task_and_one_reply(engine: Engine) {
    let fake = Fake::start();
    let (here, there) = pair(engine, &fake).await;
    let (ours, theirs) = tokio::join!(here.serve(), there.serve());
    let id = ours.member(ANA).begin(message("ask peer ask shop call slow-read")).await;
    fake.sees_runs("slow-read", 1).await;

    here.crash(ours).await;
    let ours = here.serve().await;
    here.parks().await;
    there.crash(theirs).await;
    until("it is missed", async || {
        here.site.count(r#"journal WHERE entry LIKE '%"lost":1%'"#).await > 0
    })
    .await;
    let _theirs = there.serve().await;
    fake.open_gate();

    assert_eq!(answer(&ours.member(ANA).ended(&id).await), "[[[done]]]");
    assert_eq!(
        there.site.count(&format!("task WHERE parent_id IS NULL AND subject = '{ANA}'")).await,
        1
    );
    tokio::join!(here.site.assert_settled(2), there.site.assert_settled(2));
}

#[tokio::test]
async fn a_loop_stops_at_the_hop_limit() {
    let fake = Fake::start();
    let (here, there) = pair(Engine::Embedded, &fake).await;
    let (ours, theirs) = tokio::join!(here.serve(), there.serve());
    let task = ours.member(ANA).ask(&("ask peer ".repeat(10) + "hi")).await;
    assert_says!(answer(&task), "[[[[", "may be passed on 3 times (limits.appHops)");
    tokio::join!(here.site.assert_settled(4), there.site.assert_settled(3));

    let far = json!({ "message": message("hi"), "metadata": { "delegationDepth": 4 } });
    assert_says!(theirs.rpc("SendMessage", far).await, "passed on 4 times", "LIMIT_REACHED");
}

#[tokio::test]
async fn questions_files_and_the_trace_come_back_and_the_context_is_kept() {
    let (fake, collector) = (Fake::start(), Collector::start());
    let (mut here, mut there) = pair(Engine::Embedded, &fake).await;
    for side in [&mut here, &mut there] {
        side.site
            .set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http_url)
            .set("OTEL_BSP_SCHEDULE_DELAY", "50")
            .report();
    }
    let (ours, _theirs) = tokio::join!(here.serve(), there.serve());
    let ana = ours.member(ANA);
    let task = ana.send(message_in("c", "ask peer ask shop call report")).await;
    assert_eq!(task["artifacts"][1]["parts"][0]["raw"].as_str().unwrap().len(), 400_000);
    let trace_of = |name: &str| {
        collector.spans().into_iter().find(|span| span.name == name).map(|span| span.trace)
    };
    let ends = || trace_of("execute_tool peer:send").zip(trace_of("execute_tool report"));
    until("both sides' spans have come", async || ends().is_some()).await;
    assert!(ends().is_some_and(|(sent, ran)| sent == ran));

    let asked = ana
        .send(message_in(
            "c",
            r#"ask peer ask shop call ask-user {"question": "Which?", "options": ["red"]}"#,
        ))
        .await;
    let question = &waits(&asked, "question")[0];
    assert_eq!((&question["question"], &question["options"]), (&json!("Which?"), &json!(["red"])));
    assert_eq!(answer(&ana.send(message_in("c", "red")).await), "[[[red]]]");

    // Enough for the remote conversation's history to be dropped.
    for _ in 0..25 {
        assert_eq!(answer(&ana.send(message_in("c", "ask peer hi")).await), "[echo: hi]");
    }
    assert_eq!(here.site.count("conversation WHERE base > 0").await, 1);
    assert_eq!(there.site.count("conversation WHERE app = 'dispatch'").await, 1);
    assert_says!(
        answer(&ours.ask("ask peer hi").await),
        "its JWT must name an email, and owner has none"
    );
}

#[tokio::test]
async fn an_approval_over_there_is_waited_for_until_a_push() {
    let fake = Fake::start();
    let (mut here, mut there) = pair(Engine::Embedded, &fake).await;
    here.site.set("DISPATCHD_PUBLIC_URL", &here.front.url).set(LOG_COMMITS.0, LOG_COMMITS.1);
    there.site.configure(
        "openai-compatible",
        "",
        &format!("{FINANCE}\negress: {{ allowPrivate: ['{}'] }}", here.front.url),
    );
    let (ours, theirs) = tokio::join!(here.serve(), there.serve());
    let id = ours.member(ANA).begin(message("ask peer ask shop call refund")).await;
    here.parks().await;
    until("the first push has been acted on", async || {
        there.site.count("parcel WHERE state = 'sent'").await == 1
    })
    .await;
    here.site.comes_to_rest().await;
    // From here on only a push can wake it.
    here.site.execute("UPDATE conversation SET alarm_at = NULL").await.unwrap();
    assert_eq!(state(&ours.member(ANA).task(&id).await), "WORKING");

    let tasks = ours.member(ANA).rpc("ListTasks", json!({})).await;
    let wrong = async {
        for task in column(tasks["tasks"].as_array().unwrap(), "/id") {
            let callback = ours
                .with_token(None)
                .request(reqwest::Method::POST, &format!("/callbacks/{task}/wrong"));
            assert_eq!(callback.send().await.unwrap().status(), 204);
        }
    };
    assert_eq!(ours.commits(wrong).await, [""; 0]);

    let tree = here.site.run(&["tasks", "show", id.as_str().unwrap()]).await.exits(0).stdout;
    assert_says!(tree, "peer:send {\"to\":", "shop/refund needs approval");

    let approval = &theirs.admin.list("ListApprovals", json!({})).await[0];
    assert_eq!(theirs.approver("ben@example.com").await.decide(approval, "approve").await.0, 200);
    assert_eq!(answer(&ours.member(ANA).ended(&id).await), "[[[done]]]");
    assert_eq!(fake.runs("refund"), 1);
}

#[tokio::test]
async fn a_cancel_is_forwarded_though_the_remote_is_down_just_then() {
    let fake = Fake::start();
    let (here, there) = pair(Engine::Embedded, &fake).await;
    let (ours, theirs) = tokio::join!(here.serve(), there.serve());
    let asked = ours.member(ANA).ask(r#"ask peer call ask-user {"question": "Which?"}"#).await;
    there.crash(theirs).await;
    assert_eq!(
        state(&ours.member(ANA).rpc("CancelTask", json!({ "id": asked["id"] })).await),
        "CANCELED"
    );
    ours.logs("a delivery will be tried again").await;
    let _theirs = there.serve().await;
    until("it is canceled there", async || {
        there.site.count("task WHERE state = 'canceled'").await == 1
    })
    .await;
    tokio::join!(here.site.assert_settled(2), there.site.assert_settled(1));
}

#[tokio::test]
async fn invoke_talks_to_a_url_with_only_the_headers_that_it_is_given() {
    let fake = Fake::start();
    let there = Site::with_fake(Engine::Embedded, &fake).await;
    let (server, mut site) = (there.serve().await, Site::empty());
    let (url, bearer) = (server.app("shop").url, format!("Authorization: Bearer {ADMIN_TOKEN}"));
    site.set("DISPATCHD_TOKEN", ADMIN_TOKEN);
    assert_says!(
        site.run(&["invoke", &url, "hi"]).await.exits(1).stderr,
        "401",
        "-H 'Authorization"
    );
    assert_says!(
        site.run(&["invoke", &format!("{url}/a2a"), "hi"]).await.exits(1).stderr,
        "leave out the /a2a"
    );

    let asked = site
        .run(&["invoke", &url, "-H", &bearer, r#"call ask-user {"question": "Which?"}"#])
        .await
        .exits(0);
    assert_eq!(asked.stdout, "Which?\n");
    let flags = asked.stderr.trim().strip_prefix("To go on, add: ").unwrap().split(' ');
    let answering =
        Vec::from_iter(["--json", "invoke", &url, "-H", &bearer, "red"].into_iter().chain(flags));
    assert_eq!(answer(&site.run(&answering).await.exits(0).json()), "[red]");
}
