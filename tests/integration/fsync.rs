//! Nothing is told before it is on the disk, as the kernel sees it.

#![cfg(target_os = "linux")]

use futures::future::join_all;
use rustix::process::Signal;

use crate::support::*;

/// The system calls that matter, a letter each: a sync of the log, a call of the model or the tool, an answer.
fn story(site: &Site) -> String {
    let letter = |call: &str| match call {
        _ if call.contains("sync(") && call.contains("dispatchd.db-wal") => Some('S'),
        _ if call.contains("\"POST /chat") => Some('m'),
        _ if call.contains("\"POST /tool") => Some('t'),
        _ if call.contains("\"HTTP/1.1 200") => Some('a'),
        _ => None,
    };
    std::fs::read_to_string(site.path(".trace")).unwrap().lines().filter_map(letter).collect()
}

/// The story of `work`, which ends in so many answers.
async fn traced(site: &Site, answers: usize, work: impl Future<Output = ()>) -> String {
    let before = story(site).len();
    work.await;
    let told = || story(site).split_off(before);
    until("strace has caught up", async || told().matches('a').count() == answers).await;
    told()
}

#[tokio::test]
#[ignore = "needs strace: use tests/run"]
async fn every_commit_is_synced_before_anything_follows_from_it() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    // With -D the server is our child, and strace its own.
    let strace = "-D -f -y -o .trace -e trace=fsync,fdatasync,write,writev,sendto,sendmsg";
    let arguments = strace.split(' ').chain([PROGRAM, "serve", "--listen", "127.0.0.1:0"]);
    let mut command = site.program("strace", &Vec::from_iter(arguments));
    command.env("RUST_LOG", "dispatchd_store::writer=trace").env("FAILPOINTS", "sweep=return");
    let server = site.start(command).await;
    let shop = server.app("shop");
    let turn = async |action| assert_eq!(answer(&shop.ask(action).await), "[done]");
    traced(&site, 1, turn("call charge")).await;

    for _ in 0..5 {
        assert_eq!(traced(&site, 1, turn("call charge")).await, "SmStSmSa");
    }

    let transactions = || server.log().matches("a transaction has ended").count();
    let before = transactions();
    let release = async {
        fake.sees_runs("slow-charge", 40).await;
        fake.open_gate();
    };
    let crowd =
        async { drop(tokio::join!(join_all((0..40).map(|_| turn("call slow-charge"))), release)) };
    let syncs = traced(&site, 40, crowd).await.matches('S').count();
    let transactions = transactions() - before;
    assert!(transactions < 40 * 4, "no two steps shared a transaction");
    assert!(syncs >= transactions, "{syncs} syncs for {transactions} transactions");
    server.stop(Signal::KILL).await;
}

/// The tests' own Postgres has fsync off, so this asks what each commit has been told to wait for.
#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn postgres_is_asked_to_sync_every_commit() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Cluster, &fake).await;
    let server = site.serve().await;
    for table in ["task", "journal"] {
        let column = "synced TEXT DEFAULT current_setting('synchronous_commit')";
        site.execute(&format!("ALTER TABLE {table} ADD {column}")).await.unwrap();
    }
    let shop = server.app("shop");
    join_all((0..20).map(|_| shop.ask("call charge"))).await;
    assert_eq!(site.count("task WHERE synced = 'on'").await, 20);
    assert_eq!(site.count("journal WHERE synced = 'on'").await, site.count("journal").await);
}
