//! The store's contract, which both engines keep.

use std::sync::Arc;

use dispatchd_domain::{
    AppName, Audit, Budget, CallId, Code, ContextId, Entry, EventSource, MessageId, Notice,
    Outcome, Part, Principal, Proof, Reply, Request, Result, Span, TaskState, Trail, Unit, Usage,
};
use dispatchd_store::{
    Accepted, Cause, Charge, Claim, Estimate, FolderLock, Intake, Location, Ownership, Reserved,
    Step, Stepped, Store, Sweep, TaskFilter,
};
use futures::future::join_all;

use crate::support::*;

on_both_engines!(
    a_repeated_message_gives_the_first_task,
    only_the_current_epoch_appends,
    a_step_sent_twice_is_committed_once,
    a_release_never_misses_a_notice,
    an_answer_never_passes_over_a_message_to_its_task,
    the_queue_of_a_conversation_has_a_bound,
    one_bad_write_fails_alone,
    one_bad_step_fails_alone,
    steps_that_share_a_commit_each_get_their_own_result,
    calls_that_share_a_commit_share_their_budget,
    a_journal_that_is_known_is_read_as_it_now_stands,
    a_child_answers_into_its_parents_inbox,
    a_canceled_task_gets_no_children_and_stays_canceled,
    a_newer_format_is_left_alone_and_a_newer_schema_opens,
    pages_hold_each_task_once,
    a_page_of_big_tasks_ends_early,
    giving_up_fails_one_task_and_cancels_its_children,
);

async fn open(site: &Site) -> Store {
    let embedded =
        || Location::Embedded(FolderLock::try_take(&site.path(".dispatchd")).unwrap().unwrap());
    Store::open(site.env.get("DATABASE_URL").cloned().map_or_else(embedded, Location::Postgres))
        .await
        .unwrap()
}

async fn store(engine: Engine) -> (Site, Store) {
    let site = Site::on(engine).await;
    let store = open(&site).await;
    (site, store)
}

fn request(context: &str) -> Arc<Request> {
    let (principal, parts) = (Principal::owner(Proof::Local), vec![Part::Text("a\0b".into())]);
    Arc::new(Request::new(
        AppName::dispatch(),
        principal,
        MessageId::generate(),
        context.parse().unwrap(),
        parts,
    ))
}

async fn accept(
    store: &Store,
    request: Arc<Request>,
    max_queued: u32,
    claim: bool,
) -> Result<Accepted> {
    let source = EventSource::a2a(&request.app, &request.principal.subject);
    let dedup_for = std::time::Duration::from_secs(3600);
    store
        .task_accept(
            request,
            source,
            Intake { max_queued, dedup_for, claim, answers: true, queue_is_full: false },
        )
        .await
}

fn audit() -> Audit {
    Audit::new(Trail::direct(&Principal::owner(Proof::Local)), "task.cancel", "")
}

async fn claimed(store: &Store, request: &Arc<Request>) -> Claim {
    accept(store, request.clone(), 100, true).await.unwrap().claim.unwrap()
}

/// The first step of a conversation.
fn step(request: &Arc<Request>, more: Vec<Entry>, release: bool) -> Arc<Step> {
    Arc::new(Step {
        long_results: Vec::new(),
        settlements: Vec::new(),
        serving: None,
        entangled: false,
        position: 0,
        entries: [vec![Entry::Asked(request.clone())], more].concat(),
        audits: Vec::new(),
        inbox_read: 1,
        took_notices: true,
        alarm: None,
        then: if release { Ownership::Park } else { Ownership::Keep },
    })
}

fn ended(request: &Request, answer: &str) -> Entry {
    let outcome = Outcome::Completed(answer.into());
    Entry::Ended {
        task: request.task.clone(),
        reply_to: request.reply_to().cloned(),
        outcome,
        usage: Usage::default(),
        own_usage: Usage::default(),
    }
}

fn delegation(parent: &Request, claim: &Claim) -> (Arc<Request>, Entry) {
    let call = CallId { conversation: claim.conversation().clone(), position: 1, index: 0 };
    let child = Arc::new(parent.delegate(
        call,
        "shop".parse().unwrap(),
        ContextId::generate(),
        "go".into(),
    ));
    (child.clone(), Entry::CallDelegated { index: 0, request: child })
}

async fn a_repeated_message_gives_the_first_task(engine: Engine) {
    let (site, store) = store(engine).await;
    let first = request("c");
    let copies = (0..20).map(|n| {
        Arc::new(Request { message: first.message.clone(), ..(*request(&format!("c{n}"))).clone() })
    });
    let accepted: Vec<Accepted> = join_all(copies.map(|copy| accept(&store, copy, 100, true)))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert!(accepted.iter().all(|one| one.found.task == accepted[0].found.task));
    assert_eq!(accepted.iter().filter(|one| one.claim.is_some()).count(), 1);
    assert_eq!(
        (site.count("task").await, site.count("conversation").await, site.count("inbox").await),
        (1, 1, 1)
    );
}

async fn only_the_current_epoch_appends(engine: Engine) {
    let (_site, store) = store(engine).await;
    let request = request("c");
    let stale = claimed(&store, &request).await;
    assert!(store.conversation_claim(stale.conversation().clone()).await.unwrap().is_none());
    let seen = store.conversations_owned().await.unwrap().remove(0);
    let current = store.conversation_take_over(seen.clone()).await.unwrap().unwrap();
    assert!(store.conversation_take_over(seen).await.unwrap().is_none());
    assert_eq!(current.epoch(), stale.epoch() + 1);
    assert_eq!(store.inbox_read(&stale, 0).await.unwrap(), None);
    assert_eq!(store.inbox_read(&current, 1).await.unwrap(), Some(vec![]));

    let stepped = store
        .step_commit(&stale, &step(&request, vec![ended(&request, "stale")], true))
        .await
        .unwrap();
    assert!(stepped.is_none());
    let loaded = store.conversation_load(&current).await.unwrap().unwrap();
    assert_eq!(
        (loaded.journal.to_vec(), loaded.inbox),
        (vec![], vec![(1, Notice::Asked(request))])
    );
}

async fn a_step_sent_twice_is_committed_once(engine: Engine) {
    let (site, store) = store(engine).await;
    for release in [false, true] {
        let request = request(&release.to_string());
        let claim = claimed(&store, &request).await;
        let step = step(&request, vec![Entry::Replied(Arc::new(Reply::default())); 19], release);
        for _ in 0..2 {
            let stepped = store.step_commit(&claim, &step).await.unwrap().unwrap();
            assert!(matches!(
                (stepped, release),
                (Stepped::Released(_), true) | (Stepped::Held { .. }, false)
            ));
        }
    }
    assert_eq!(site.count("journal WHERE position < 20").await, 40);
}

async fn a_release_never_misses_a_notice(engine: Engine) {
    let (_site, store) = store(engine).await;
    for round in 0..40 {
        let (first, second) = (request(&round.to_string()), request(&round.to_string()));
        let claim = claimed(&store, &first).await;
        let step = step(&first, vec![ended(&first, "done")], true);
        let (release, accept) =
            (store.step_commit(&claim, &step), accept(&store, second.clone(), 100, true));
        let (stepped, accepted) = if round % 2 == 0 {
            tokio::join!(biased; release, accept)
        } else {
            let (accepted, stepped) = tokio::join!(biased; accept, release);
            (stepped, accepted)
        };
        let owner = match (stepped.unwrap().unwrap(), accepted.unwrap().claim) {
            (Stepped::Held { inbox_written: 2, .. }, None) => claim,
            (Stepped::Released(_), Some(claim)) => claim,
            neither => panic!("the second message has no owner, or two: {neither:?}"),
        };
        assert_eq!(
            store.inbox_read(&owner, 0).await.unwrap().unwrap(),
            [(2, Notice::Asked(second))]
        );
    }
}

async fn an_answer_never_passes_over_a_message_to_its_task(engine: Engine) {
    let (site, store) = store(engine).await;
    let first = request("c");
    let claim = claimed(&store, &first).await;
    let sequel = Request { continues: Some(first.task.clone()), ..(*request("c")).clone() };
    assert_eq!(
        *accept(&store, Arc::new(sequel), 100, true).await.unwrap().found.task.id(),
        first.task
    );
    assert!(
        store
            .step_commit(&claim, &step(&first, vec![ended(&first, "done")], true))
            .await
            .unwrap()
            .is_none()
    );
    assert_eq!(
        (site.count("task WHERE state = 'working'").await, site.count("journal").await),
        (2, 0)
    );
}

async fn the_queue_of_a_conversation_has_a_bound(engine: Engine) {
    let (site, store) = store(engine).await;
    let results = join_all((0..10).map(|_| accept(&store, request("c"), 2, false))).await;
    assert_eq!(
        results
            .iter()
            .filter(|result| result.as_ref().is_err_and(|error| error.code == Code::QueueFull))
            .count(),
        7
    );
    assert_eq!((site.count("task").await, site.count("inbox").await), (3, 3));
}

async fn one_bad_write_fails_alone(engine: Engine) {
    let (site, store) = store(engine).await;
    let taken = request("first");
    claimed(&store, &taken).await;
    let mut requests: Vec<_> = (0..20).map(|n| request(&n.to_string())).collect();
    Arc::make_mut(&mut requests[10]).task = taken.task.clone();
    let results =
        join_all(requests.into_iter().map(|request| accept(&store, request, 100, false))).await;
    let failed: Vec<_> = results
        .iter()
        .enumerate()
        .filter_map(|(n, result)| Some((n, result.as_ref().err()?.code)))
        .collect();
    assert_eq!(failed, [(10, Code::Internal)]);
    assert_eq!(site.count("conversation").await, 20);
}

/// Conversations, each with the step that answers it with its place.
async fn ready_to_end(store: &Store, count: usize) -> Vec<(Claim, Arc<Step>)> {
    let ready = async |n: usize| {
        let request = request(&n.to_string());
        (
            claimed(store, &request).await,
            step(&request, vec![ended(&request, &n.to_string())], true),
        )
    };
    join_all((0..count).map(ready)).await
}

async fn one_bad_step_fails_alone(engine: Engine) {
    let (site, store) = store(engine).await;
    let steps = ready_to_end(&store, 20).await;
    let in_the_way =
        format!("INSERT INTO journal VALUES ('{}', 1, '', '', 0)", steps[10].0.conversation());
    site.execute(&in_the_way).await.unwrap();
    let results = join_all(steps.iter().map(|(claim, step)| store.step_commit(claim, step))).await;
    let failed = (0..20).filter(|n| !matches!(results[*n], Ok(Some(Stepped::Released(_)))));
    assert_eq!(Vec::from_iter(failed), [10]);
    assert_eq!(site.count("task WHERE state = 'completed'").await, 19);
    assert_eq!((site.count("journal").await, site.count("inbox").await), (19 * 2 + 1, 1));
}

async fn steps_that_share_a_commit_each_get_their_own_result(engine: Engine) {
    let (site, store) = store(engine).await;
    let steps = ready_to_end(&store, 20).await;
    site.execute("UPDATE conversation SET epoch = 9 WHERE context_id = '3'").await.unwrap();
    accept(&store, request("7"), 100, false).await.unwrap();

    let results = join_all(steps.iter().map(|(claim, step)| store.step_commit(claim, step))).await;
    for (n, result) in results.into_iter().enumerate() {
        let aftermath = match (n, result.unwrap()) {
            (3, None) => continue,
            (7, Some(Stepped::Held { inbox_written: 2, aftermath })) => aftermath,
            (_, Some(Stepped::Released(aftermath))) if n != 3 && n != 7 => aftermath,
            other => panic!("{other:?}"),
        };
        let outcomes = aftermath.endings.into_iter().map(|ending| ending.outcome);
        assert_eq!(Vec::from_iter(outcomes), [Outcome::Completed(n.to_string())]);
    }
    if engine == Engine::Cluster {
        let transactions = "(SELECT DISTINCT CAST(xmin AS TEXT) FROM journal) AS each";
        assert_eq!(site.count(transactions).await, 1);
    }
}

async fn calls_that_share_a_commit_share_their_budget(engine: Engine) {
    let (site, store) = store(engine).await;
    let requests = Vec::from_iter((0..20).map(|n| request(&n.to_string())));
    let claims = join_all(requests.iter().map(|request| claimed(&store, request))).await;
    site.execute("UPDATE conversation SET epoch = 9 WHERE context_id = '0'").await.unwrap();
    // A call pays 10 and holds 90, so there is room for five.
    let budget = Budget { span: Span::Month, unit: Unit::Tokens, limit: 500.0 };
    let charge = Charge { budget, ledger: "month".into(), prompt: 10.0, per_output_token: 1.0 };
    let estimate = Estimate { attempt: 1, output: 90..=90, charges: vec![charge] };
    let reserve = async |claim| store.budget_reserve(claim, estimate.clone()).await.unwrap();

    // The second round is a retry of the first, and so is charged nothing more.
    for _ in 0..2 {
        for (n, reserved) in join_all(claims.iter().map(reserve)).await.into_iter().enumerate() {
            match n {
                0 => assert_eq!(reserved, None),
                1..=5 => assert_eq!(reserved, Some(Reserved::OutputTokens(90))),
                _ => assert_eq!(reserved, Some(Reserved::Contended)),
            }
        }
        assert_eq!(site.count("ledger WHERE spent = 50").await, 1);
    }

    let settle = async |n: usize| {
        let spent = Usage { input: 80, output: n as u64, ..Usage::default() };
        let first = Arc::into_inner(step(&requests[n], Vec::new(), false)).unwrap();
        let step = Arc::new(Step { settlements: vec![(1, spent)], ..first });
        store.step_commit(&claims[n], &step).await.unwrap().unwrap()
    };
    let (late, _) = tokio::join!(reserve(&claims[6]), join_all((1..=5).map(settle)));
    let Some(Reserved::Short(shortfall)) = late else { panic!("{late:?}") };
    assert_eq!((shortfall.spent, shortfall.needed), (415.0, 100.0));
    assert_eq!(site.count("ledger WHERE spent = 415").await, 1);
    assert_eq!(site.count("reservation").await, 0);
}

#[tokio::test]
#[ignore = "needs Postgres: use tests/run"]
async fn a_locked_conversation_holds_up_no_other_of_its_batch() {
    let (site, store) = store(Engine::Cluster).await;
    let steps = ready_to_end(&store, 20).await;
    let mut lock = site.database().await;
    let hold = "BEGIN; SELECT 1 FROM conversation WHERE context_id = '0' FOR UPDATE";
    sqlx::raw_sql(hold).execute(&mut lock).await.unwrap();
    let commits = join_all(steps.iter().map(|(claim, step)| store.step_commit(claim, step)));
    let (results, ()) = tokio::join!(commits, async {
        until("the others have ended", async || {
            site.count("task WHERE state = 'completed'").await == 19
        })
        .await;
        sqlx::raw_sql("COMMIT").execute(&mut lock).await.unwrap();
    });
    assert!(results.iter().all(|result| matches!(result, Ok(Some(_)))), "{results:?}");
}

async fn a_journal_that_is_known_is_read_as_it_now_stands(engine: Engine) {
    let (site, store) = store(engine).await;
    let request = request("c");
    let claim = claimed(&store, &request).await;
    let long = |text: &str| {
        Entry::Replied(Arc::new(Reply { text: text.repeat(9000), ..Reply::default() }))
    };
    let append = async |position, entries| {
        let first = Arc::into_inner(step(&request, Vec::new(), false)).unwrap();
        store
            .step_commit(&claim, &Arc::new(Step { position, entries, ..first }))
            .await
            .unwrap()
            .unwrap()
    };
    let load = async || store.conversation_load(&claim).await.unwrap().unwrap().journal.to_vec();

    append(0, vec![long("a")]).await;
    assert!(load().await == [long("a")]);
    append(1, vec![long("b"), long("c")]).await;
    assert!(load().await == [long("a"), long("b"), long("c")]);

    // As after a failover to a replica that was behind.
    site.execute("DELETE FROM journal WHERE position > 0").await.unwrap();
    site.execute("UPDATE conversation SET position = 1").await.unwrap();
    append(1, vec![long("x"), long("y")]).await;
    assert!(load().await == [long("a"), long("x"), long("y")]);
}

async fn a_child_answers_into_its_parents_inbox(engine: Engine) {
    let (_site, store) = store(engine).await;
    let request = request("c");
    let parent = claimed(&store, &request).await;
    let (child, entry) = delegation(&request, &parent);
    let Some(Stepped::Released(mut sent)) =
        store.step_commit(&parent, &step(&request, vec![entry], true)).await.unwrap()
    else {
        panic!()
    };
    let claim = store.conversation_claim(sent.wakes.remove(0).conversation).await.unwrap().unwrap();
    assert_eq!(claim.root(), parent.conversation());

    let Some(Stepped::Released(sent)) =
        store.step_commit(&claim, &step(&child, vec![ended(&child, "a\0b")], true)).await.unwrap()
    else {
        panic!()
    };
    assert!(
        matches!(&sent.wakes[..], [wake] if wake.owner.is_none() && matches!(wake.cause, Cause::Answered(_)))
    );
    let parent = store.conversation_claim(parent.conversation().clone()).await.unwrap().unwrap();
    let (call, outcome) = (child.reply_to().unwrap().clone(), Outcome::Completed("a\0b".into()));
    assert_eq!(
        store.conversation_load(&parent).await.unwrap().unwrap().inbox,
        [(2, Notice::Answered { call, outcome, usage: Usage::default() })]
    );
}

async fn a_canceled_task_gets_no_children_and_stays_canceled(engine: Engine) {
    let (site, store) = store(engine).await;
    let request = request("c");
    let Accepted { found, claim, .. } = accept(&store, request.clone(), 100, true).await.unwrap();
    assert!(store.task_cancel(found.clone(), audit()).await.unwrap().is_some());
    assert!(store.task_cancel(found, audit()).await.unwrap().is_none());

    let claim = claim.unwrap();
    let late =
        step(&request, vec![delegation(&request, &claim).1, ended(&request, "too late")], true);
    let stepped = store.step_commit(&claim, &late).await.unwrap().unwrap();
    assert!(
        matches!(stepped, Stepped::Held { inbox_written: 2, aftermath } if aftermath.wakes.is_empty() && aftermath.endings.is_empty())
    );
    assert_eq!(
        (site.count("task").await, site.count("task WHERE state = 'canceled'").await),
        (1, 1)
    );
}

async fn a_newer_format_is_left_alone_and_a_newer_schema_opens(engine: Engine) {
    let (site, store) = store(engine).await;
    let conversation = accept(&store, request("new"), 100, false).await.unwrap().found.conversation;
    let old = accept(&store, request("old"), 100, false).await.unwrap().found.conversation;
    drop(store);
    let from_the_future = "UPDATE conversation SET wake_at = 0; UPDATE conversation SET format = 99 WHERE context_id = 'new';
        INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        SELECT 99, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    sqlx::raw_sql(from_the_future).execute(&mut site.database().await).await.unwrap();

    let store = open(&site).await;
    assert!(store.conversation_claim(conversation).await.unwrap().is_none());
    let due = store
        .conversations_due(Sweep {
            apps: &[AppName::dispatch()],
            root: None,
            is_eager: false,
            limit: 10,
        })
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(due.into_iter().map(|due| due.conversation)), [old]);
}

async fn pages_hold_each_task_once(engine: Engine) {
    let (_site, store) = store(engine).await;
    let requests: Vec<_> = (0..25).map(|n| request(["even", "odd"][n % 2])).collect();
    join_all(requests.iter().map(|request| accept(&store, request.clone(), 100, false))).await;
    let Request { principal, app, .. } = &*requests[0];

    let (mut filter, mut listed) =
        (TaskFilter { page_size: 4, ..TaskFilter::default() }, Vec::new());
    loop {
        let page = store.task_list(principal, app, &filter).await.unwrap();
        assert_eq!(page.total, 25);
        listed.extend(page.tasks.iter().map(|task| (task.updated_at, task.id().clone())));
        let Some(next) = page.next else { break };
        filter.after = Some(next);
    }
    assert!(listed.len() == 25 && listed.is_sorted_by(|newer, older| newer > older));

    let total = async |filter| store.task_list(principal, app, &filter).await.unwrap().total;
    assert_eq!(
        total(TaskFilter { context: Some("odd".parse().unwrap()), ..TaskFilter::default() }).await,
        12
    );
    assert_eq!(
        total(TaskFilter { state: Some(TaskState::Failed), ..TaskFilter::default() }).await,
        0
    );
}

async fn a_page_of_big_tasks_ends_early(engine: Engine) {
    let (_site, store) = store(engine).await;
    for _ in 0..5 {
        let big =
            Request { parts: vec![Part::Text("x".repeat(2 << 20))], ..(*request("c")).clone() };
        accept(&store, Arc::new(big), 100, false).await.unwrap();
    }
    let (mut filter, mut lengths) =
        (TaskFilter { page_size: 100, ..TaskFilter::default() }, Vec::new());
    loop {
        let page = store
            .task_list(&Principal::owner(Proof::Local), &AppName::dispatch(), &filter)
            .await
            .unwrap();
        lengths.push(page.tasks.len());
        let Some(next) = page.next else { break };
        filter.after = Some(next);
    }
    assert_eq!(lengths, [2, 2, 1]);
}

async fn giving_up_fails_one_task_and_cancels_its_children(engine: Engine) {
    let (_site, store) = store(engine).await;
    let (first, queued) = (request("c"), request("c"));
    let claim = claimed(&store, &first).await;
    let (child, entry) = delegation(&first, &claim);
    store.step_commit(&claim, &step(&first, vec![entry], false)).await.unwrap();
    accept(&store, queued.clone(), 100, false).await.unwrap();

    let (seen, cause) =
        (store.conversations_owned().await.unwrap().remove(0), Code::Internal.because("given up"));
    for _ in 0..2 {
        store.conversation_give_up(seen.clone(), cause.clone()).await.unwrap();
    }
    for (request, outcome) in
        [(first, Some(Outcome::Failed(cause))), (child, Some(Outcome::Canceled)), (queued, None)]
    {
        assert_eq!(
            store.task_ending(&request.task).await.unwrap().map(|ending| ending.outcome),
            outcome
        );
    }
    assert_eq!(store.inbox_read(&claim, 0).await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs Postgres: use tests/run"]
async fn a_node_that_is_alive_at_the_claim_keeps_its_conversation() {
    let (site, owner) = store(Engine::Cluster).await;
    let other = open(&site).await;
    claimed(&owner, &request("c")).await;
    let seen = owner.conversations_owned().await.unwrap().remove(0);
    assert!(other.conversation_take_over(seen.clone()).await.unwrap().is_none());
    owner.close().await.unwrap();
    until("the lease is gone", async || {
        other.conversation_take_over(seen.clone()).await.unwrap().is_some()
    })
    .await;
}
