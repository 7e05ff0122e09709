//! Each story is told once for every commit that it makes and every way in which a commit can fail.

use std::os::unix::process::ExitStatusExt;

use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    a_fault_at_every_commit_of_a_delegation,
    a_fault_at_every_commit_of_a_spawn_and_its_approval,
    a_fault_at_every_commit_of_a_cancel,
    a_fault_at_every_commit_of_a_budget_and_a_question,
    a_fault_at_every_commit_of_a_compaction,
);

async fn a_fault_at_every_commit_of_a_delegation(engine: Engine) {
    at_every_commit(engine, "", async |run| {
        let task = run.send("dispatch", message("ask shop call charge")).await;
        run.settles(2).await;
        // Killed between marking the call and recording its result, nobody can know whether it ran.
        let doubt = match run.fault {
            Some((3, "after_commit", "abort")) => Some(0),
            Some((4, "before_commit", "abort")) => Some(1),
            _ => None,
        };
        assert_says!(answer(&task), doubt.map_or("[[done]]", |_| "its outcome is unknown"));
        assert_eq!(run.fake.runs("charge"), doubt.unwrap_or(1));
    })
    .await;
}

async fn a_fault_at_every_commit_of_a_spawn_and_its_approval(engine: Engine) {
    at_every_commit(engine, "", async |run| {
        let asking = message("spawn - call refund");
        let task = run.send("shop", asking.clone()).await;
        let [approval] = &waits(&task, "approval")[..] else { panic!("{task}") };
        let path = format!("/approvals/{}", id(approval));
        let decided = run
            .insist(|server| server.request(Method::POST, &path).body(r#"{"decision": "approve"}"#))
            .await;
        assert_says!(decided, "approved");

        run.settles(2).await;
        let task = run.send("shop", asking).await;
        let doubt = match run.fault {
            Some((6, "after_commit", "abort")) => Some(0),
            Some((7, "before_commit", "abort")) => Some(1),
            _ => None,
        };
        assert_says!(answer(&task), doubt.map_or("[[done]]", |_| "its outcome is unknown"));
        assert_eq!(
            (run.fake.runs("refund"), run.site.count("pause").await),
            (doubt.unwrap_or(1), 1)
        );
    })
    .await;
}

async fn a_fault_at_every_commit_of_a_cancel(engine: Engine) {
    at_every_commit(engine, "", async |run| {
        let task = run.send("shop", message("detach - call refund")).await;
        assert_eq!(waits(&task, "approval").len(), 1);
        run.insist(|server| {
            server.app("shop").rpc_request("CancelTask", json!({ "id": task["id"] }))
        })
        .await;
        run.settles(2).await;
        assert_eq!(
            (run.site.count("task WHERE state = 'canceled'").await, run.fake.runs("refund")),
            (2, 0)
        );
    })
    .await;
}

async fn a_fault_at_every_commit_of_a_budget_and_a_question(engine: Engine) {
    at_every_commit(engine, "budgets: { perTask: { tokens: 1 } }", async |run| {
        let asking = message(r#"call ask-user {"question": "Sure?"}"#);
        let task = run.send("shop", asking.clone()).await;
        assert_eq!(waits(&task, "budget").len(), 1);
        until("the budget is raised", async || {
            run.revive().await;
            let extended = run
                .server
                .admin
                .attempt("ExtendTask", json!({ "id": task["id"], "tokens": 50_000 }))
                .await;
            run.has_struck |= extended.is_err();
            extended.err().is_none_or(|status| status.message().contains("not waiting"))
        })
        .await;
        assert_eq!(waits(&run.send("shop", asking).await, "question").len(), 1);
        assert_eq!(answer(&run.send("shop", message_to(&task, "yes")).await), "[yes]");
        run.settles(1).await;
        // At most one prompt is paid for and lost.
        assert_eq!(
            run.site.count("ledger WHERE extension = 50000 AND spent BETWEEN 2200 AND 3500").await,
            1
        );
    })
    .await;
}

async fn a_fault_at_every_commit_of_a_compaction(engine: Engine) {
    at_every_commit(engine, "", async |run| {
        answer(&run.send("shop", message_in("c", &"word ".repeat(1500))).await);
        let task = run.send("shop", message_in("c", "hi")).await;
        run.settles(2).await;
        let [asked] = <[_; 1]>::try_from(run.fake.last().asked).unwrap();
        assert_says!(asked, "a summary of", " bytes\n\nhi");
        assert_eq!(answer(&task), format!("echo: {asked}"));
        assert_eq!(run.site.count(r#"journal WHERE entry LIKE '{"compacted"%'"#).await, 1);
    })
    .await;
}

/// Which commit, counted from 0, the fail point, and what it does.
type Fault = (usize, &'static str, &'static str);

struct Run {
    fake: Fake,
    site: Site,
    server: Server,
    fault: Option<Fault>,
    has_struck: bool,
}

async fn at_every_commit(engine: Engine, config: &str, story: impl AsyncFn(&mut Run)) {
    let mut clean = Run::start(engine, config, None).await;
    story(&mut clean).await;
    let commits = clean.server.log().matches("committed write=").count() - 2;

    let ways = ["before_commit", "after_commit"]
        .map(|point| [(point, "abort"), (point, "error")])
        .concat();
    let faults =
        (0..commits).flat_map(|commit| ways.iter().map(move |(point, how)| (commit, *point, *how)));
    let runs = stream::iter(faults).map(async |fault| {
        let mut run = Run::start(engine, config, Some(fault)).await;
        story(&mut run).await;
        let has_struck = run.has_struck || run.server.log().contains("injected fault");
        run.server.process.kill().await.unwrap();
        (fault, has_struck)
    });
    let missed: Vec<_> = runs
        .buffer_unordered(8)
        .filter(|(_, has_struck)| std::future::ready(!has_struck))
        .collect()
        .await;
    // Steps that run side by side may share a commit, and the story may be over as its last one fails.
    assert!(
        missed.iter().all(|((commit, ..), _)| commit + 3 >= commits),
        "{missed:?} of {commits}"
    );
}

impl Run {
    async fn start(engine: Engine, config: &str, fault: Option<Fault>) -> Self {
        let fake = Fake::start();
        let mut site = Site::with_fake(engine, &fake).await;
        site.configure("openai-compatible", "contextWindow: 8000", config)
            .with_short_prompts()
            .refund("needsApproval: true");
        // The first start makes the vault and the owner's link, with one commit each.
        let case = fault
            .map(|(commit, point, how)| format!("{point}={}*off->1*return({how})", commit + 2));
        let server = site
            .serve_with(&[], &[case.as_deref().map_or(LOG_COMMITS, |case| ("FAILPOINTS", case))])
            .await;
        Self { fake, site, server, fault, has_struck: false }
    }

    async fn revive(&mut self) {
        if let Some(status) = self.server.process.try_wait().unwrap() {
            assert_eq!(
                (status.signal(), self.fault.map(|(.., how)| how)),
                (Some(Signal::ABORT.as_raw()), Some("abort"))
            );
            (self.server, self.has_struck) = (self.site.serve().await, true);
        }
    }

    /// Sends a request until it gets an answer that is not the fault, as a client would.
    async fn insist(&mut self, request: impl Fn(&Server) -> RequestBuilder) -> Value {
        let mut answer = None;
        until("the server answers", async || {
            self.revive().await;
            let text = async { request(&self.server).send().await.ok()?.text().await.ok() }.await;
            answer = text.filter(|text| !text.contains("injected fault"));
            self.has_struck |= answer.is_none();
            answer.is_some()
        })
        .await;
        serde_json::from_str(&answer.unwrap()).unwrap()
    }

    /// Gives the task once it has ended or is paused.
    async fn send(&mut self, app: &str, message: Value) -> Value {
        self.insist(|server| {
            server.app(app).rpc_request("SendMessage", json!({ "message": message }))
        })
        .await["result"]["task"]
            .take()
    }

    async fn settles(&mut self, tasks: i64) {
        until("no conversation has work", async || {
            self.revive().await;
            self.site.count("conversation WHERE wake_at IS NOT NULL").await == 0
        })
        .await;
        self.site.assert_settled(tasks).await;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The fault was {:?}.", self.fault);
        }
    }
}
