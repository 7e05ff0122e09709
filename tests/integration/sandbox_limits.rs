//! A command that passes a limit is stopped, and all else goes on.

use serde_json::json;

use crate::{sandbox::SANDBOX, support::*};

async fn limited(fake: &Fake, limits: &str) -> (Site, Server) {
    let site =
        Site::with_tools(Engine::Embedded, fake, SANDBOX, &format!("limits: {{ {limits} }}")).await;
    let server = site.serve().await;
    (site, server)
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn an_endless_loop_is_stopped_and_its_files_are_kept() {
    let fake = Fake::start();
    let (_site, server) = limited(&fake, "sandboxTime: 1s").await;
    let talk = server.talk();
    assert_says!(
        talk.bash("echo begun | tee a; trap '' TERM; while :; do :; done").await,
        "ran for more than 1s (limits.sandboxTime)",
        "begun"
    );
    assert_eq!(talk.bash("cat a").await, "begun");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn processes_memory_and_output_are_limited() {
    let fake = Fake::start();
    let (_site, server) =
        limited(&fake, "sandboxProcesses: 16, sandboxMemory: 16MiB, sandboxOutputBytes: 64KiB")
            .await;
    let (talk, other) = (server.talk(), server.talk());
    for (command, limit) in [
        ("for n in $(seq 30); do sleep 60 & done; wait", "limits.sandboxProcesses"),
        (
            "a=$(head -c 30000000 /dev/zero | tr '\\0' a); sleep 60; echo ${#a}",
            "limits.sandboxMemory",
        ),
        ("yes", "limits.sandboxOutputBytes"),
    ] {
        let (stopped, meanwhile) = tokio::join!(talk.bash(command), other.bash("echo fine"));
        assert_says!(stopped, "The command was stopped", limit);
        assert_eq!(meanwhile, "fine");
    }
    assert_eq!(talk.bash("setsid sleep 60 & echo started").await, "started");
    assert_eq!(talk.bash("set -- /proc/[0-9]*; echo $#").await, "2");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_full_workspace_says_so_and_loses_nothing() {
    let fake = Fake::start();
    let (_site, server) = limited(&fake, "sandboxBytes: 1MiB").await;
    let talk = server.talk();
    talk.bash("echo kept > a").await;
    assert_says!(
        talk.bash("head -c 2000000 /dev/zero > big").await,
        "No space left",
        "The workspace is full"
    );
    assert_says!(
        talk.call("write_file", json!({ "path": "a", "content": "x".repeat(5000) })).await,
        "There is no room"
    );
    assert_says!(talk.bash("rm big; head -c 2000000 /dev/zero > /tmp/big").await, "No space left");

    // These take no room in the sandbox, and would in the database.
    for command in ["rm a; truncate -s 2M holes", "rm a; head -c 600000 /dev/zero > b; ln b c"] {
        assert_says!(talk.bash(command).await, "was undone", "limits.sandboxBytes");
    }
    assert_eq!(talk.bash("ls; cat a").await, "a\nkept");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn conversations_share_the_sandboxes_and_a_cancel_frees_one() {
    let fake = Fake::start();
    let app = format!("{SANDBOX}\nsandbox: {{ network: {{ allow: ['{}'] }} }}", fake.url);
    let config =
        format!("limits: {{ sandboxes: 1 }}\negress: {{ allowPrivate: ['{}'] }}", fake.url);
    let site = Site::with_tools(Engine::Embedded, &fake, &app, &config).await;
    let server = site.serve().await;
    let (first, second, shop) = (server.talk(), server.talk(), server.app("shop"));
    first.bash("echo 1 > a").await;
    second.bash("echo 2 > a").await;

    let command = format!("echo half > a; curl {}/tool/hold/wait", fake.url);
    let id = shop
        .begin(message_in(&first.context, &calling("bash", json!({ "command": command }))))
        .await;
    fake.sees_runs("wait", 1).await;
    let (read, canceled) =
        tokio::join!(second.bash("cat a"), shop.rpc("CancelTask", json!({ "id": id })));
    assert_eq!((read.as_str(), state(&canceled)), ("2", "CANCELED"));
    assert_eq!(first.bash("cat a").await, "1");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_command_that_a_crash_has_cut_off_is_not_run_again() {
    let fake = Fake::start();
    let app = format!("{SANDBOX}\nsandbox: {{ network: {{ allow: '*' }} }}");
    let mut site = Site::with_tools(Engine::Embedded, &fake, &app, "").await;
    let server = site.allow(&fake.url).serve().await;
    let command = format!("curl {}/tool/hold/wait", fake.url);
    let id =
        server.app("shop").begin(message(&calling("bash", json!({ "command": command })))).await;
    fake.sees_runs("wait", 1).await;
    server.stop(rustix::process::Signal::KILL).await;

    assert_says!(answer(&site.serve().await.app("shop").ended(&id).await), "unknown");
    assert_eq!(fake.runs("wait"), 1);
}
