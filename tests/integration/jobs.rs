//! Jobs on a schedule, and those that people set up by asking.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    platform::{Person::*, Platform, Transport},
    *,
};

on_both_engines!(
    an_outage_gives_one_late_run_or_a_visible_missed_one,
    runs_do_not_overlap,
    a_thousand_jobs_that_are_due_together_each_run_once,
);

const NEW_YEAR: &str = "schedule: 0 8 1 1 *";

async fn stage(engine: Engine, config: &str, jobs: impl FnOnce(&Site, &str)) -> Stage {
    let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
    let site = Stage::site(engine, &bot, &fake, ("", config)).await;
    jobs(&site, &format!("deliverTo: slack:{}", bot.group()));
    Stage::open(site, bot, fake).await
}

/// As if their next time had come.
async fn make_due(site: &Site, count: i64) {
    until("the jobs are stored", async || site.count("job").await == count).await;
    site.execute(&format!("UPDATE job SET due_at = {}", jiff::Timestamp::now().as_millisecond()))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn with_three_replicas_and_a_kill_at_the_due_moment_a_job_fires_once() {
    // Each dies at another step: with the run stored, with the run marked as started, and with its task made.
    for fatal in ["fired", "run_marked", "run_started"] {
        let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
        let site = Stage::site(Engine::Cluster, &bot, &fake, ("", "")).await;
        site.job(
            "digest",
            &format!("{NEW_YEAR}\ndeliverTo: slack:{}", bot.group()),
            "call slow-read",
        );
        let mut doomed = site.serve_with(&[], &[("FAILPOINTS", &format!("{fatal}=pause"))]).await;
        let others = [site.serve().await, site.serve().await];
        others.iter().for_each(|other| signal(&other.process, Signal::STOP));
        make_due(&site, 1).await;
        let reached = match fatal {
            "fired" => "job_run",
            "run_marked" => "job_run WHERE state = 'running'",
            _ => "task",
        };
        until("it has fired", async || site.count(reached).await == 1).await;
        doomed.process.kill().await.unwrap();
        others.iter().for_each(|other| signal(&other.process, Signal::CONT));
        fake.open_gate();

        assert_eq!(others[0].admin.runs_closed("shop/digest", 1).await, ["COMPLETED"], "{fatal}");
        until("it is delivered", async || site.count("parcel WHERE state = 'sent'").await == 1)
            .await;
        assert_eq!(bot.texts(bot.group()), ["[done]"]);
        assert_eq!(site.count("parcel").await, 1);
        site.assert_settled(1).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn three_replicas_give_each_time_one_turn_and_one_delivery() {
    let stage = stage(Engine::Cluster, "", |site, here| {
        site.job("tick", &format!("schedule: '* * * * * *'\n{here}"), "tick");
    })
    .await;
    let _others = [stage.site.serve().await, stage.site.serve().await];
    let site = &stage.site;
    until("it has run four times", async || {
        site.count("job_run WHERE state = 'completed'").await >= 4
    })
    .await;
    site.job("tick", "schedule: '* * * * * *'\nenabled: false", "tick");
    until("it has stopped", async || {
        site.count("job WHERE due_at IS NULL").await == 1
            && site.count("job_run WHERE ended_at IS NULL").await == 0
    })
    .await;
    let runs = site.count("job_run WHERE state = 'completed'").await;
    assert_eq!(
        site.count("(SELECT DISTINCT due_at FROM job_run WHERE state = 'completed') AS times")
            .await,
        runs
    );
    assert_eq!(stage.fake.record().seen.len(), runs as usize);
    let texts = stage.settled(stage.bot.group()).await;
    assert_eq!(texts.iter().filter(|text| text.starts_with("echo: tick")).count(), runs as usize);
}

async fn an_outage_gives_one_late_run_or_a_visible_missed_one(engine: Engine) {
    // The daily time was two minutes ago.
    let time =
        jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() / 60 * 60 - 120).unwrap();
    let daily = time.strftime("schedule: %-M %-H * * *");
    let stage = stage(engine, "", |site, here| {
        site.job("late", &format!("{daily}\n{here}"), "late").job(
            "days",
            &daily.to_string(),
            "days",
        );
        site.job("strict", &format!("{daily}\nmissed: skip\n{here}"), "strict");
    });
    let Stage { server, bot, fake, site } = stage.await;
    until("the jobs are stored", async || site.count("job").await == 3).await;
    server.stop(Signal::KILL).await;
    let (due, day) = (time.as_millisecond(), 86_400_000);
    site.execute(&format!(
        "UPDATE job SET due_at = {due} - CASE WHEN id LIKE '%days' THEN 3 * {day} ELSE 0 END"
    ))
    .await
    .unwrap();

    let stage = Stage::open(site, bot, fake).await;
    let admin = &stage.server.admin;
    assert_eq!(admin.runs_closed("shop/late", 1).await, ["COMPLETED"]);
    assert_eq!(admin.runs_closed("shop/strict", 1).await, ["MISSED"]);
    assert_eq!(admin.runs_closed("shop/days", 2).await, ["MISSED", "COMPLETED"]);
    let runs = admin.list("ListJobRuns", json!({ "name": "shop/days" })).await;
    assert_eq!(
        (&runs[0]["cause"], &runs[0]["dueTime"]),
        (&json!("schedule, late"), &json!(time.to_string()))
    );
    assert_says!(runs[1]["note"], "for 3 times");
    assert_eq!(stage.site.count(&format!("job WHERE due_at = {}", due + day)).await, 3);
    assert_says!(
        stage.settled(stage.bot.group()).await.concat(),
        "echo: late",
        "The job shop/strict missed its time"
    );
    stage.site.assert_settled(2).await;
}

async fn runs_do_not_overlap(engine: Engine) {
    let stage = stage(engine, "", |site, here| {
        site.job("slow", &format!("schedule: '* * * * * *'\n{here}"), "call slow-read");
    })
    .await;
    until("times have passed", async || {
        stage.site.count("job_run WHERE state = 'skipped'").await >= 2
    })
    .await;
    assert_says!(
        stage.server.admin.refusal("RunJob", json!({ "name": "shop/slow" })).await,
        "runs do not overlap"
    );
    assert_eq!(stage.site.count("task").await, 1);
    assert_eq!(stage.site.count("parcel").await, 1, "it is said once");
    stage.bot.shows(stage.bot.group(), "The run before it has not ended").await;
    stage.fake.open_gate();
    stage.fake.sees_runs("slow-read", 2).await;
}

async fn a_thousand_jobs_that_are_due_together_each_run_once(engine: Engine) {
    let site = Site::on(engine).await;
    site.write(
        "dispatchd.yaml",
        format!("name: {}\nmodels: {{ default: {{ provider: scripted }} }}", site.name),
    )
    .app("shop", "");
    for n in 0..1000 {
        site.job(&format!("j{n}"), NEW_YEAR, "hi");
    }
    let _server = site.serve().await;
    make_due(&site, 1000).await;
    until("all have run", async || site.count("job_run WHERE state = 'completed'").await == 1000)
        .await;
    assert_eq!(site.count("job_run").await, 1000);
    site.assert_settled(1000).await;
}

#[tokio::test]
async fn a_job_runs_as_its_person_and_is_quiet_or_reports_its_failure() {
    let stage = stage(Engine::Embedded, "", |site, here| {
        site.job(
            "pay",
            &format!("{NEW_YEAR}\nrunAs: Ana@example.com\n{here}\nonFailure: slack:D3"),
            "call refund",
        );
    });
    let stage = stage.await;
    let (admin, bot, job) = (&stage.server.admin, &stage.bot, json!({ "name": "shop/pay" }));
    stage.fake.will([
        Act::Say("**NO_REPLY**".into()),
        Act::Fail(400, vec![], json!({ "error": { "message": "<!channel> no" } })),
    ]);
    for count in 1..=2 {
        admin.call("RunJob", job.clone()).await;
        admin.runs_closed("shop/pay", count).await;
    }
    assert_eq!(stage.settled(bot.group()).await, [""; 0]);
    assert_says!(bot.texts("D3").concat(), "The job shop/pay failed.");
    let seen = stage.fake.last();
    assert_says!(
        seen.instructions,
        "acting for ana@example.com",
        "NO_REPLY",
        "other people can read"
    );
    assert!(!seen.tools.iter().any(|tool| tool == "ask-user" || tool == "manage-jobs"));

    admin.call("RunJob", job).await;
    bot.press(Ben, &bot.shows(&bot.direct_chat(Ben), "Approval needed").await, "Approve");
    assert_eq!(admin.runs_closed("shop/pay", 3).await, ["QUIET", "FAILED", "COMPLETED"]);
    assert_eq!(stage.settled(bot.group()).await.iter().filter(|text| *text == "[done]").count(), 1);
}

#[tokio::test]
async fn a_job_is_held_by_its_budget_and_says_so() {
    let budget = "budgets: { perTask: { tokens: 10 } }";
    let stage = stage(Engine::Embedded, budget, |site, here| {
        site.job("dear", &format!("{NEW_YEAR}\n{here}"), "hi");
    })
    .await;
    make_due(&stage.site, 1).await;
    stage.bot.shows(stage.bot.group(), "perTask").await;
    assert!(stage.fake.record().seen.is_empty());
}

#[tokio::test]
async fn a_job_whose_owner_is_disabled_stops_and_says_so() {
    let stage = stage(Engine::Embedded, "", |site, here| {
        site.job("his", &format!("{NEW_YEAR}\nrunAs: ben@example.com\n{here}"), "hi");
    })
    .await;
    stage.cli("users disable ben@example.com").await.exits(0);
    make_due(&stage.site, 1).await;
    assert_eq!(stage.server.admin.runs_closed("shop/his", 1).await, ["STOPPED"]);
    stage
        .bot
        .shows(stage.bot.group(), "shop/his has stopped. ben@example.com has been disabled.")
        .await;
    assert_says!(stage.cli("jobs").await.stdout, "stopped: ben@example.com has been disabled.");
    assert_eq!(stage.site.count("task").await, 0);
    stage.cli("users enable ben@example.com").await.exits(0);
    assert_says!(stage.cli("jobs run shop/his").await.exits(0).stdout, "echo: hi");
}

#[tokio::test]
async fn a_reminder_is_approved_and_then_comes_once_to_the_chat_that_asked() {
    let stage = Stage::start(Transport::TelegramPolling).await;
    let (bot, chat) = (&stage.bot, &stage.bot.direct_chat(Ana));
    let her = stage.server.own("ana@example.com").await;
    her.store("PERSONAL", "memory/MEMORY.md", "Likes tea.").await;
    let manage = |input: Value| format!("call manage-jobs {input}");
    bot.tell(Ana, &manage(json!({
        "action": "create", "name": "call-ben", "prompt": "Remind her.\n---\nrunAs: x", "schedule": "0 9 * * fri", "once": true, "timezone": "Asia/Tokyo",
    })));
    let card = bot.shows(chat, "Approval needed").await;
    assert_says!(card.text, "Friday 20", "09:00 JST");
    assert_eq!(stage.site.count("job").await, 0);
    bot.press(Ana, &card, "Approve");
    bot.shows(chat, "The job call-ben is saved").await;
    let job = json!({ "name": "dispatch/call-ben" });
    assert_eq!(her.call("GetJob", job.clone()).await["nextTimes"].as_array().unwrap().len(), 1);
    assert_says!(
        stage.server.own("ben@example.com").await.refusal("RunJob", job.clone()).await,
        "NOT_FOUND"
    );

    for (action, state) in [("pause", "JOB_STATE_DISABLED"), ("resume", "JOB_STATE_ACTIVE")] {
        bot.tell(Ana, &manage(json!({ "action": action, "name": "call-ben" })));
        until("it is changed", async || her.call("GetJob", job.clone()).await["state"] == state)
            .await;
        stage.settled(chat).await;
    }
    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    her.store(
        "PERSONAL",
        "jobs/call-ben.md",
        &format!("---\nschedule: {soon}\ndeliverTo: telegram:{chat}\n---\nRemind her."),
    )
    .await;
    assert_eq!(her.runs_closed("dispatch/call-ben", 1).await, ["COMPLETED"]);
    bot.shows(chat, "echo: Remind her.").await;
    assert_says!(stage.fake.last().instructions, "Likes tea.");
    assert_eq!(her.call("GetJob", job).await["state"], "JOB_STATE_DONE");
    assert_eq!(stage.site.count("job WHERE due_at IS NULL").await, 1);

    let ana = stage.server.member("ana@example.com");
    assert_says!(
        answer(&ana.ask(&manage(json!({ "action": "list" }))).await),
        "\"now\":",
        "call-ben",
        "completed"
    );
    let write =
        json!({ "action": "write", "path": "jobs/other.md", "content": "---\nevent: a\n---\nHi" });
    assert_eq!(waits(&ana.ask(&format!("call resources {write}")).await, "approval").len(), 1);
    ana.ask(&manage(json!({ "action": "delete", "name": "call-ben" }))).await;
    assert_eq!(stage.site.count("job").await, 0);
}

#[tokio::test]
async fn check_names_the_line_of_what_is_wrong_with_a_job() {
    let site = Site::with_fake(Engine::Embedded, &Fake::start()).await;
    for (n, when) in
        ["0 9 * * MON", "0 9 * * mon", "@daily", "0 0 * * 7", "*/5 * * * * # often", "'@hourly'"]
            .iter()
            .enumerate()
    {
        site.write(
            &format!("apps/shop/jobs/Fine{n}.MD"),
            format!("\u{feff}---\r\nschedule: {when}\r\ntimezone: europe/berlin\r\n---\r\nGo."),
        );
    }
    site.run(&["check"]).await.exits(0);
    assert_eq!(site.run(&["jobs", "--json"]).await.json().as_array().unwrap().len(), 6);
    assert_eq!(site.count("job").await, 0, "a command schedules nothing");

    site.job("a", "enabled: true\nschedule: 61 * * * *", "Go.")
        .job("b", "schedule: '@daily'\ntimezone: Europe/Berlni", "Go.")
        .job("c", "schedule: 0 0 30 2 *", "Go.")
        .job("d", "event: a.b\ncondition: evnet.x > 1", "Go.")
        .job("e", "shedule: '@daily'", "Go.")
        .job("f", "event: a\ndeliverTo: '#general'", "")
        .job("g", "schedule: */90 * * * *", "Go.")
        .job("h", "schedule: 0 9 * * MON, WED", "Go.")
        .job("i", "schedule: '@daily'\ntimezone: UTC+2", "Go.");
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "jobs/a.md:3: error: `61 * * * *` is not a schedule",
        "jobs/b.md:3: error: unknown time zone `Europe/Berlni`\n  fix: Did you mean `Europe/Berlin`?",
        "jobs/c.md:2: error: `0 0 30 2 *` is not a schedule: no day has that date",
        "jobs/d.md:3: error: unknown CEL variable `evnet`",
        "jobs/e.md:2: error: unknown key `shedule`",
        "jobs/f.md:1: error: the job has no prompt",
        "jobs/f.md:3: error: \"#general\" is not CHANNEL:CHAT",
        "the count of minutes starts again before a step of 90",
        "a list cannot have a space",
        "An offset is not a zone",
    );
}

#[tokio::test]
async fn a_second_reminder_keeps_the_first_and_a_shared_chat_is_told_of_neither() {
    let stage = Stage::start(Transport::SlackSocket).await;
    let ana = stage.server.approver("ana@example.com").await;
    for (prompt, replace, name) in
        [("Doctor", false, "it"), ("Lawyer", false, "it-2"), ("Dentist", true, "it")]
    {
        let create = json!({ "action": "create", "name": "it", "schedule": "in 2h", "prompt": prompt, "replace": replace });
        let task = ana.ask(&format!("call manage-jobs {create}")).await;
        ana.decide(&waits(&task, "approval")[0], "approve").await;
        assert_says!(answer(&ana.ended(&task["id"]).await), format!("The job {name} is saved"));
    }
    assert_eq!(
        column(&stage.server.admin.list("ListJobs", json!({})).await, "/prompt"),
        ["Dentist", "Lawyer"]
    );
    let calls = [
        r#"manage-jobs {"action":"list"}"#,
        r#"manage-jobs {"action":"pause","name":"it"}"#,
        r#"resources {"action":"read","path":"jobs/it.md"}"#,
    ];
    stage.bot.mention(Ana, &format!("call {}", calls.join("\ncall ")));
    stage.bot.shows(stage.bot.group(), "The job it is paused").await;
    assert!(!stage.fake.last().body.to_string().contains("Dentist"));
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn a_job_is_removed_only_once_no_worker_has_it() {
    let fake = Fake::start();
    let (new, mut old) = (
        Site::with_fake(Engine::Cluster, &fake).await,
        Site::with_fake(Engine::Embedded, &fake).await,
    );
    (old.env, old.name) = (new.env.clone(), new.name.clone());
    old.configure("openai-compatible", "", "").job("old", NEW_YEAR, "hi");
    new.job("new", NEW_YEAR, "hi");
    let _staying = new.serve().await;
    until("the first is stored", async || new.count("job").await == 1).await;
    let leaving = old.serve().await;
    until("both are stored", async || new.count("job").await == 2).await;
    new.job("new", NEW_YEAR, "changed");
    until("it has reloaded", async || new.count("job WHERE spec LIKE '%changed%'").await == 1)
        .await;
    assert_eq!(new.count("job").await, 2);
    leaving.stop(Signal::TERM).await;
    until("the old one is gone", async || new.count("job WHERE id LIKE '%old'").await == 0).await;
}
