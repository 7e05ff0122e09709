//! `dispatchd eval`.

use serde_json::json;

use crate::support::*;

async fn shop() -> Site {
    let site = Site::empty();
    site.run(&["init", "--template", "shop"]).await.exits(0);
    site
}

#[tokio::test]
async fn the_shops_evals_pass_and_one_fails_when_routing_is_broken() {
    let site = shop().await;
    assert_says!(
        site.run(&["eval"]).await.exits(0).stdout,
        "3 of 3 evals passed",
        "No model was called"
    );
    assert!(!site.path(".dispatchd").exists());
    let rules = std::fs::read_to_string(site.path("scripted.yaml")).unwrap();
    site.write("scripted.yaml", rules.replace("agent: orders", "agent: catalog"));
    let report = site.run(&["eval", "--junit", "out/evals.xml"]).await.exits(1).stdout;
    assert_says!(
        report,
        "FAIL  dispatch/tracking",
        "route: expected [orders], but it was [catalog].",
        "2 of 3"
    );
    let xml = std::fs::read_to_string(site.path("out/evals.xml")).unwrap();
    assert_says!(
        xml,
        r#"tests="3""#,
        r#"failures="1""#,
        r#"<testcase name="tracking" classname="dispatch""#,
        "<failure message=\"route:",
        "&quot;order&quot;"
    );
    site.run(&["eval", "billing"]).await.exits(0);
    assert_says!(
        site.run(&["eval", "billing/none"]).await.exits(2).stderr,
        "There is no eval billing/none"
    );
}

#[tokio::test]
async fn each_expectation_can_fail_and_nothing_is_reached() {
    let fake = Fake::start();
    let mut site = Site::with_refund(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "price: { input: 1000, output: 1000 }", FINANCE);
    site.connection(
        "far",
        &format!("description: Far.\na2a: {{ url: '{}/tool/ok/far' }}", fake.url),
    );
    let common = "prompt: \"ask shop call refund {\\\"cents\\\": 5}\\nask far hi\"\nas: ana@example.com\napprovals: approve";
    let mocks = "mocks: { refund: { id: 77 }, far: Greetings }";
    let cases = [
        (
            "route: [shop, far], calls: [{ tool: refund, input: { cents: 5.0 } }], contains: [77, greetings], lacks: error, maxUsd: 5, maxModelCalls: 4",
            "",
        ),
        ("state: failed", "state: expected failed, but it is completed."),
        ("route: [shop]", "route: expected [shop], but it was [far, shop]."),
        (
            "calls: [{ tool: refund, input: { cents: 6 } }]",
            "calls: expected shop/refund {\"cents\":6}",
        ),
        ("calls: [{ tool: refund }, { tool: refund }]", "calls: expected shop/refund {}"),
        ("noCalls: [shop/refund]", "noCalls: shop/refund was called."),
        ("contains: 78", "contains: the answer lacks \"78\"."),
        ("lacks: [77]", "lacks: the answer has \"77\"."),
        ("matches: ^77", "matches: the answer has nothing like ^77."),
        ("maxUsd: 1", "maxUsd: it cost $4.4000"),
        ("maxTokens: 4000", "maxTokens: it used 4400"),
        ("maxModelCalls: 3", "maxModelCalls: it made 4"),
    ];
    for (n, (expect, _)) in cases.iter().enumerate() {
        site.write(
            &format!("apps/dispatch/evals/e{n:02}.yaml"),
            format!("{common}\n{mocks}\nexpect: {{ {expect} }}"),
        );
    }
    let as_owner = common.replace("as: ana@example.com", "");
    site.write(
        "apps/dispatch/evals/unmocked.yaml",
        format!("{as_owner}\nexpect: {{ state: completed }}"),
    );
    let report = site.run(&["eval", "--json"]).await.exits(1).json();
    let failures = |n: usize| report["evals"][n]["runs"][0]["failures"].as_array().unwrap().clone();
    for (n, (expect, failure)) in cases.iter().enumerate() {
        assert_eq!(failures(n).len(), usize::from(n > 0), "{expect}: {:?}", failures(n));
        assert_says!(column(&failures(n), "").concat(), failure);
    }
    assert_says!(json!(failures(cases.len())), "no mock for shop/refund", "no mock for far");
    assert!(fake.record().tool_requests.is_empty());
}

#[tokio::test]
async fn repeats_give_a_pass_rate_and_only_a_judges_plain_pass_counts() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let eval = |rest: &str| site.write("apps/shop/evals/a.yaml", format!("prompt: hi\n{rest}"));
    for (rate, code) in [(0.75, 0), (0.8, 1)] {
        eval(&format!("repeat: 4\npassRate: {rate}\nexpect: {{ contains: echo }}"));
        fake.will([Act::Say("no".into())]);
        assert_says!(site.run(&["eval"]).await.exits(code).stdout, "3 of 4 (75%)");
    }
    eval("expect: { judge: It is polite. }");
    for (verdict, code) in [("**PASS** It is.", 0), ("FAIL\nIt would not PASS.", 1), ("Perhaps", 1)]
    {
        fake.will([Act::Say("Good day".into()), Act::Say(verdict.into())]);
        site.run(&["eval"]).await.exits(code);
        assert_says!(fake.last().asked.concat(), "It is polite.", "Good day");
    }
    site.write("apps/shop/evals/a.yaml", "prompt: ['call ask-user {\"question\": \"Which?\"}', This]\nexpect: { contains: '[This]' }");
    site.run(&["eval", "--repeat", "2"]).await.exits(0);
}

#[tokio::test]
async fn an_eval_made_from_a_past_task_passes_and_guards_it() {
    let site = shop().await;
    site.run(&[
        "invoke",
        "dispatch",
        "Refund $5 of order 1042\nas: \"x\"",
        "--as",
        "ana@example.com",
    ])
    .await
    .exits(0);
    let task = site.run(&["tasks", "--json"]).await.json()[0].take();
    let make = ["eval", "small-refund", "--from-task", id(&task)];
    assert_says!(site.run(&make).await.exits(0).stdout, "apps/dispatch/evals/small-refund.yaml");
    assert_says!(site.run(&make).await.exits(2).stderr, "exists");
    site.run(&["eval", "dispatch/small-refund"]).await.exits(0);
    let rules = std::fs::read_to_string(site.path("scripted.yaml")).unwrap();
    site.write("scripted.yaml", rules.replace("${match.dollars}00", "${match.dollars}"));
    assert_says!(
        site.run(&["eval", "dispatch/small-refund"]).await.exits(1).stdout,
        "calls: expected billing/refund-order"
    );
}

#[tokio::test]
async fn check_refuses_an_eval_that_could_not_fail() {
    let site = shop().await;
    site.write("apps/orders/evals/c.yaml", "prompt: hi\nexpect: { calls: [] }");
    site.write("apps/orders/evals/a.yaml", "prompt: hi\nexpect: {}").write(
        "apps/orders/evals/b.yaml",
        "prompt: hi\nmocks: { trak-order: 1 }\nexpect:\n  route: [biling]\n  noCalls: [refund-ordr]\n  matches: '('",
    );
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "a.yaml:2: error: the eval expects nothing",
        "c.yaml:2: error: an empty `calls` always holds",
        "b.yaml:2: error: unknown action `trak-order`",
        "b.yaml:4: error: unknown agent `biling`",
        "b.yaml:5: error: unknown action `refund-ordr`\n  fix: Did you mean `refund-order`?",
        "b.yaml:6: error: `matches` is not a regular expression",
    );
}
