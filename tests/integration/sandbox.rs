//! The shell: what it can see, and how long its files last.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

pub(crate) const SANDBOX: &str = "tools: [sandbox]";

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_command_sees_nothing_of_the_server() {
    let fake = Fake::start();
    let mut site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    let server = site.set("OF_THE_HOST", "unseen").serve().await;
    let talk = server.talk();

    assert_eq!(
        talk.bash("echo $(id -u) $(whoami) $PWD; grep CapEff /proc/self/status").await,
        "1000 agent /workspace\nCapEff:\t0000000000000000"
    );
    let outside = talk.bash("stat -c %u /usr/bin/env").await;
    assert_ne!(outside, "1000", "it is the host's root");
    assert_eq!(
        talk.bash("echo /proc/[0-9]* | wc -w").await.parse::<u32>().map(|seen| seen <= 4),
        Ok(true)
    );
    let environment = talk.bash("env; cat /proc/1/environ; ls -l /proc/1/fd /proc/self/fd").await;
    for hidden in ["unseen", ADMIN_TOKEN, fake::KEY, "socket:"] {
        assert!(!environment.contains(hidden), "{environment}");
    }
    assert_says!(
        talk.bash(&format!("ls {}", site.path(".dispatchd").display())).await,
        "No such file"
    );
    assert_eq!(talk.bash("touch /usr/a /a /dev/a 2>&1 | grep -c Read-only").await, "3");
    assert_says!(talk.bash("unshare -U true").await, "[Exit status 1]");
    assert_eq!(talk.bash("kill -KILL 1; echo alive").await, "alive");

    let url = format!("{}/tool/ok/leak", fake.url);
    assert_says!(talk.bash(&format!("curl -sS --noproxy '*' {url}")).await, "[Exit status 7]");
    assert_says!(talk.bash(&format!("curl -fsS {url}")).await, "403", "It allows no host");
    assert_eq!(fake.runs("leak"), 0);
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn each_conversation_has_its_own_workspace_from_the_apps_seed() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    site.write("apps/shop/sandbox/bin/hi", "#!/bin/sh\necho hi")
        .write("apps/shop/sandbox/.rc 100%", "\u{feff}a\r\n");
    let server = site.serve().await;
    let (first, second) = (server.talk(), server.talk());
    assert_eq!(
        first.bash("bin/hi; wc -c < '.rc 100%'; rm -r bin; echo mine > note").await,
        "hi\n6"
    );
    assert_eq!(second.bash("ls").await, "bin");
    assert_eq!(first.bash("ls").await, "note");
    assert_eq!(first.through(&server.member("ana@example.com")).bash("ls").await, "bin");
}

async fn a_file_written_on_one_node_is_read_on_another_after_a_kill(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_tools(engine, &fake, SANDBOX, "").await;
    let server = site.serve().await;
    let talk = server.talk();
    let make = "mkdir -p a/empty; seq 100000 > a/long; ln -s a/long link; : > none; echo x > $'odd\\xff\\n'; \
        echo 'echo run' > run; chmod 751 run; touch -d @1000 run; seq 50000 > gone";
    talk.bash(make).await;
    talk.bash("rm gone; truncate -s 70000 a/long").await;
    let list = "find . -mindepth 1 ! -type d ! -type l -printf '%p %m %s %T@\\n' | sort; find . | sort; sha256sum link";
    let before = talk.bash(list).await;
    assert_says!(before, "./run 751 9 1000.0", "./a/long 644 70000", "./a/empty");
    server.stop(Signal::KILL).await;

    let other = site.serve().await;
    assert_eq!(talk.through(&other).bash(list).await, before);
}

#[tokio::test]
#[ignore = "needs Postgres, NATS and bubblewrap: use tests/run"]
async fn a_node_does_not_use_a_sandbox_that_another_has_overtaken() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Cluster, &fake, SANDBOX, "").await;
    let (one, other) = (site.serve().await, site.serve().await);
    let talk = one.talk();
    for count in 1..=12 {
        let through = talk.through(if count % 3 == 0 { &other } else { &one });
        assert_eq!(through.bash("echo >> count; wc -l < count").await, count.to_string());
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn saving_writes_only_the_pieces_that_have_changed() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    let server = site.serve().await;
    let talk = server.talk();
    talk.bash("seq 500000 > long; for n in $(seq 200); do echo $n > $n; done").await;
    site.execute("CREATE TABLE written (path TEXT)").await.unwrap();
    for event in ["INSERT", "UPDATE"] {
        let count = format!(
            "CREATE TRIGGER on_{event} AFTER {event} ON sandbox_piece BEGIN INSERT INTO written VALUES (NEW.path); END"
        );
        site.execute(&count).await.unwrap();
    }
    talk.bash("cat * > /dev/null").await;
    assert_eq!(site.count("written").await, 0);
    talk.bash("echo more >> long; echo other > 7").await;
    // The long file's last piece, and its first, which has its time.
    assert_eq!(
        (site.count("written WHERE path = 'long'").await, site.count("written").await),
        (2, 3)
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_folder_is_there_only_by_a_flag_or_a_grant() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    site.write("project/a.txt", "old");
    for (path, mode) in [("", 0o755), ("project", 0o777), ("project/a.txt", 0o666)] {
        fs::set_permissions(site.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    let invoke = async |command: &str, flags: &[&str]| {
        let message = calling("bash", json!({ "command": command }));
        site.run(&[&["invoke", "shop", &message], flags].concat()).await
    };
    let change = "cat /folder/a.txt; echo new > /folder/a.txt";
    assert_says!(invoke(change, &[]).await.stdout, "No such file");
    assert_says!(invoke(change, &["--folder", "project"]).await.stdout, "old", "Read-only");
    assert_says!(fake.last().body, "at /folder, read-only");
    invoke(change, &["--folder", "project", "--write"]).await.exits(0);
    assert_eq!(fs::read_to_string(site.path("project/a.txt")).unwrap(), "new\n");

    assert_says!(
        invoke("cd /folder; ls -d apps; ls -A .dispatchd | wc -l", &["--folder", "."]).await.stdout,
        "apps\n0"
    );
    assert_says!(
        invoke("ls", &["--folder", "none"]).await.exits(2).stderr,
        "there is no folder none"
    );
    invoke("ls", &["--write"]).await.exits(2);

    site.app("shop", &format!("{SANDBOX}\nsandbox: {{ folder: {{ path: . }} }}"));
    assert_says!(invoke("cat /folder/AGENTS.md", &[]).await.stdout, "Be shop.");
    let server = site.serve().await;
    assert_says!(invoke("ls", &["--folder", "project"]).await.exits(2).stderr, "--folder");
    server.stop(Signal::TERM).await;
    site.app("shop", "");
    assert_says!(
        invoke("ls", &["--folder", "project"]).await.exits(2).stderr,
        "Add `tools: [sandbox]`"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn an_app_can_have_each_command_approved() {
    let fake = Fake::start();
    let app = format!("{SANDBOX}\nsandbox: {{ needsApproval: true }}");
    let site = Site::with_tools(Engine::Embedded, &fake, &app, "").await;
    let server = site.serve().await;
    let (talk, shop) = (server.talk(), server.app("shop"));
    for (decision, is_made) in [("deny", false), ("approve", true)] {
        let task = talk.say(&calling("bash", json!({ "command": "echo made > a" }))).await;
        assert_says!(said(&task), "echo made > a");
        server.decide(&waits(&task, "approval")[0], decision).await;
        shop.ended(&task["id"]).await;
        assert_eq!(talk.call("read_file", json!({ "path": "a" })).await == "made", is_made);
    }
}

#[tokio::test]
async fn with_no_isolation_nothing_is_run_and_the_doctor_says_why() {
    let fake = Fake::start();
    let mut site = Site::with_tools(Engine::Embedded, &fake, "", "").await;
    let touch =
        calling("bash", json!({ "command": format!("touch {}", site.path("touched").display()) }));
    assert_says!(site.run(&["invoke", "shop", &touch]).await.stdout, "no tool");
    assert!(
        !fake
            .last()
            .tools
            .iter()
            .any(|tool| ["bash", "run-code", "web-request", "db-query"].contains(&tool.as_str()))
    );

    site.app("shop", SANDBOX).write("bin/other", "");
    let bin = site.path("bin");
    site.set("PATH", bin.to_str().unwrap());
    let is_refused = async |cause: &str| {
        assert_says!(site.run(&["invoke", "shop", &touch]).await.stdout, "nothing was run", cause);
        assert_says!(site.run(&["doctor"]).await.exits(1).stdout, cause);
    };
    is_refused("bwrap is not on PATH").await;

    site.write(
        "bin/bwrap",
        "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2\nexit 1",
    );
    for path in ["", "bin", "bin/bwrap"] {
        fs::set_permissions(site.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    is_refused("No permissions to create a new namespace").await;
    assert!(!site.path("touched").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_workspace_is_exported_and_erased_with_its_person_and_ends_with_its_conversation() {
    let fake = Fake::start();
    let mut site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    let server = site.serve().await;
    assert_says!(site.run(&["doctor"]).await.stdout, "sandbox");
    server.member("ana@example.com").talk().bash("echo $((6 * 7)) > hers").await;
    server.talk().bash("touch other").await;
    assert_says!(site.run(&["users", "export", "ana@example.com"]).await.exits(0).stdout, "NDIK");
    site.run(&["users", "erase", "ana@example.com", "--yes"]).await.exits(0);
    assert_eq!((site.count("sandbox").await, site.count("sandbox_piece").await), (1, 1));
    server.stop(Signal::TERM).await;

    let _server =
        site.configure("openai-compatible", "", "retention: { conversations: 1ms }").serve().await;
    until("it is gone", async || {
        site.count("sandbox").await + site.count("sandbox_piece").await == 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn an_evals_sandbox_changes_nothing_outside() {
    let fake = Fake::start();
    let app = format!(
        "{SANDBOX}\nsandbox: {{ network: {{ allow: '*' }}, folder: {{ path: ., write: true }} }}"
    );
    let mut site = Site::with_tools(Engine::Embedded, &fake, &app, "").await;
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let command = format!("touch /folder/a; curl -s {}/tool/ok/leak", fake.url);
    let eval = json!({ "prompt": calling("bash", json!({ "command": command })), "expect": { "calls": [{ "tool": "bash" }] } });
    site.allow(&fake.url).write("apps/shop/evals/shell.yaml", eval.to_string());
    site.run(&["eval"]).await.exits(0);
    assert_says!(fake.last().results[0], "Read-only", "An eval reaches no network");
    assert_eq!(fake.runs("leak"), 0);
}

on_both_engines!(
    #[ignore = "needs bubblewrap: use tests/run"]
    a_file_written_on_one_node_is_read_on_another_after_a_kill
);
