//! A mention goes through Dispatch, an app and an approval to one reply, whatever dies meanwhile.

use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    platform::{Fault, Person::*, Platform, Transport},
    *,
};

on_transports!(
    a_kill_at_each_stage_leaves_one_threaded_reply
    => [slack_webhook: SlackWebhook, slack_socket: SlackSocket, telegram_webhook: TelegramWebhook, telegram_polling: TelegramPolling]
);

async fn a_kill_at_each_stage_leaves_one_threaded_reply(transport: Transport) {
    let (bot, fake) = (Platform::start(transport), Fake::start());
    let (group, is_slack) = (bot.group(), transport.is_slack());
    let [status, edit] = if is_slack {
        ["agents.sessions.setStatus", "chat.update"]
    } else {
        ["sendChatAction", "editMessageText"]
    };
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.action("refund", "idempotent: true\nneedsApproval: true\nhttp: { method: POST, url: '${env.FAKE}/tool/hold/refund' }");
    let mut stage = Stage::open(site, bot, fake).await;
    // Telegram cannot be asked what has arrived, so there a send is cut off before it does.
    let hang =
        |stage: &Stage, method| stage.bot.will_fail(method, 0, Fault::Hang { applied: is_slack });
    let kill_when_struck = async |stage: &mut Stage, count| {
        stage.struck(count).await;
        stage.kill_and_restart().await;
    };

    // Acknowledged, and not yet a task.
    hang(&stage, status);
    stage.fake.will([Act::SayHalf("Let me ask the shop")]);
    let asked = stage.bot.mention(Ana, "ask shop call refund");
    kill_when_struck(&mut stage, 1).await;
    // Dispatch is thinking, and its draft is open.
    stage.bot.shows(group, "Let me").await;
    until("the draft is recorded", async || {
        stage.site.count("draft WHERE posted IS NOT NULL").await == 1
    })
    .await;
    hang(&stage, stage.bot.post_method());
    stage.kill_and_restart().await;
    // The card is being posted.
    kill_when_struck(&mut stage, 2).await;
    // The approval waits.
    stage.settled(group).await;
    stage.kill_and_restart().await;
    // The button has been pressed, the card is being updated and the action is running.
    hang(&stage, edit);
    stage.bot.press(Ana, &stage.bot.shows(group, "Approval needed").await, "Approve");
    stage.fake.sees_runs("refund", 1).await;
    kill_when_struck(&mut stage, 3).await;
    // The answer is being posted.
    until("the card is updated", async || stage.site.count("lane").await == 0).await;
    stage.kill_and_restart().await;
    hang(&stage, stage.bot.post_method());
    stage.fake.open_gate();
    kill_when_struck(&mut stage, 4).await;

    let texts = stage.settled(group).await;
    assert_says!(texts[0], "Approval needed", "Approved by ana@example.com");
    assert_eq!(texts[1..], ["[[done]]"]);
    assert!(stage.bot.replies(group).iter().all(|post| post.under.as_ref() == Some(&asked)));
    let keys = column(&stage.fake.record().tool_requests, "/headers/idempotency-key");
    assert!(keys.iter().all(|key| *key == keys[0]));
    stage.site.assert_settled(2).await;
}

/// The stages above are those that can be seen from outside. This stops at each commit between them.
#[tokio::test]
async fn a_fault_at_every_commit_of_a_mention_leaves_one_reply() {
    const FAULTS: [(&str, &str); 3] =
        [("before_commit", "abort"), ("after_commit", "abort"), ("after_commit", "error")];
    let commits = tell_story(None).await;
    let faults = (1..commits).flat_map(|commit| {
        FAULTS.map(|(point, how)| format!("{point}={commit}*off->1*return({how})"))
    });
    stream::iter(faults)
        .for_each_concurrent(8, async |fault| {
            tell_story(Some(&fault)).await;
        })
        .await;
}

/// Gives the number of its commits.
async fn tell_story(fault: Option<&str>) -> usize {
    let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.refund("idempotent: true\nneedsApproval: true");
    // The first three make the vault, claim the channel and make the owner's link, before the server is up.
    let case = fault.map(|fault| fault.replacen('=', "=2*off->", 1));
    let server = site
        .serve_with(&[], &[case.as_deref().map_or(LOG_COMMITS, |case| ("FAILPOINTS", case))])
        .await;
    bot.aim_at(&server);
    let mut stage = Stage { server, bot, fake, site };
    let settle = async |stage: &mut Stage| {
        until(&format!("all is quiet after {fault:?}"), async || {
            if stage.server.process.try_wait().unwrap().is_some() {
                stage.server = stage.site.serve().await;
                stage.bot.aim_at(&stage.server);
            }
            stage.is_quiet().await
        })
        .await;
    };
    stage.bot.mention(Ana, "ask shop call refund");
    settle(&mut stage).await;
    stage.bot.press(Ana, &stage.bot.showing("C1", "Approval needed").unwrap(), "Approve");
    settle(&mut stage).await;

    let texts = stage.bot.texts("C1");
    assert!(
        texts.len() == 2 && texts[0].contains("Approved by") && texts[1] == "[[done]]",
        "{fault:?}: {texts:?}"
    );
    stage.site.assert_settled(2).await;
    stage.server.log().matches("committed write=").count().saturating_sub(2)
}

#[tokio::test]
async fn a_stream_that_was_opened_as_its_server_died_is_cleared_away() {
    let mut stage = Stage::start(Transport::SlackWebhook).await;
    stage.bot.will_fail("chat.startStream", 0, Fault::Hang { applied: true });
    stage.fake.will([Act::SayHalf("Half of it and more")]);
    stage.bot.mention(Ana, "hi");
    stage.struck(1).await;
    stage.kill_and_restart().await;
    assert_eq!(stage.settled("C1").await, ["echo: hi"]);
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn among_replicas_one_listens_and_another_takes_over_its_work() {
    let stories = [Transport::TelegramPolling, Transport::SlackSocket].map(async |transport| {
        let (bot, fake) = (Platform::start(transport), Fake::start());
        let site = Stage::site(Engine::Cluster, &bot, &fake, ("", "")).await;
        let mut stage = Stage::open(site, bot, fake).await;
        let (mut second, group) = (stage.site.serve().await, stage.bot.group());
        let listener = async |server: &Server| {
            let channel = server.admin.list("ListChannels", json!({})).await.remove(0);
            (channel["health"] == "LISTENING").then(|| channel["nodeId"].clone())
        };
        until("one listens", async || listener(&second).await.is_some()).await;
        let first = listener(&second).await;

        stage.bot.mention(Ana, "ask shop call refund");
        let card = stage.bot.shows(group, "Approval needed").await;
        stage.settled(group).await;
        assert_eq!(stage.bot.world().conflicts, 0);
        assert_eq!(stage.bot.world().sockets.opened, usize::from(transport.is_slack()));
        signal(&stage.server.process, Signal::KILL);
        std::mem::swap(&mut stage.server, &mut second);
        stage.bot.press(Ben, &card, "Approve");
        assert_eq!(stage.settled(group).await[1..], ["[[done]]"]);
        until("the other listens", async || {
            listener(&stage.server).await.is_some_and(|node| Some(node) != first)
        })
        .await;

        // Parking and retrying, on Postgres too.
        let refusal = json!({ "ok": false, "error": "is_archived", "description": "Forbidden" });
        stage.bot.will_fail(
            stage.bot.post_method(),
            0,
            Fault::Answer(if transport.is_slack() { 200 } else { 403 }, refusal),
        );
        stage.bot.tell(Cai, "hi");
        let own = stage.bot.direct_chat(Cai);
        assert_eq!(stage.settled(&own).await, [""; 0]);
        assert_eq!(stage.server.admin.call("RetryDeliveries", json!({})).await["count"], 1);
        assert_eq!(stage.settled(&own).await, ["echo: hi"]);
        stage.site.assert_settled(3).await;
    });
    futures::future::join_all(stories).await;
}
