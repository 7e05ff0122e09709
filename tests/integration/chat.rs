//! `dispatchd chat`, through a pseudo-terminal.

use serde_json::{Value, json};

use crate::support::*;

const PROMPT: &str = "> ";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

fn see(text: &str) -> Value {
    json!({ "see": text })
}

fn keys(text: &str) -> Value {
    json!({ "type": text })
}

fn line(text: &str) -> Value {
    keys(&format!("{text}\r"))
}

/// Gives the screen.
async fn chat(site: &Site, arguments: &[&str], script: &[Value]) -> String {
    let (driver, script) =
        (repository().join("tests/clients/dialogue.py"), json!(script).to_string());
    let arguments = [&[driver.to_str().unwrap(), &script, PROGRAM, "chat"], arguments].concat();
    let output = site.program(&setting("DISPATCHD_TEST_PYTHON"), &arguments).output().await;
    Ran::from(output.unwrap()).exits(0).stdout
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn markdown_streams_lines_are_edited_and_a_conversation_resumes() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    fake.will([
        Act::Say("# Title\n- **bold** [docs](https://example.com/a_b_c?x=1&amp;y) \x1b[2J\nhttps://example.com/_a_/*b*/c".into()),
        Act::SayHalf("The first half is here, and the rest never comes"),
    ]);
    let script = [
        line("helo\x1b[Dl"),
        see("\x1b[1mTitle"),
        see("• "),
        see("\x1b[1mbold\x1b[0m"),
        see("docs (https://example.com/a_b_c?x=1&amp;y)"),
        see("https://example.com/_a_/*b*/c"),
        see("(1000 tokens in, 100 out)"),
        line("\x1b[A again"),
        see("The first half is "),
        json!({ "press": CTRL_C }),
        see("The task was canceled."),
        keys("dropped"),
        see("dropped"),
        keys(CTRL_C),
        see(PROMPT),
        line("ask shop spawn - call charge"),
        see("> dispatch asks shop: spawn - call charge"),
        see("  > shop asks shop/sub-agent: call charge"),
        see("    > shop/sub-agent calls charge {}"),
        see("[[[done]]]"),
        keys(CTRL_D),
        see("To go on: dispatchd chat dispatch --context-id"),
    ];
    let screen = chat(&site, &[], &script).await;
    assert!(!screen.contains("\x1b[2J") && screen.matches("[[[done]]]").count() == 1, "{screen}");
    assert_eq!(fake.record().hang_ups, 1);

    let script = [
        see("> hello"),
        see("Title"),
        see("[[[done]]]"),
        line("back"),
        see("echo: back"),
        line("/exit"),
    ];
    chat(&site, &["--resume"], &script).await;
    assert_eq!(fake.last().asked, ["hello", "hello again", "ask shop spawn - call charge", "back"]);
    site.assert_settled(6).await;
}

#[tokio::test]
#[ignore = "needs Python: use tests/run"]
async fn approvals_and_questions_are_given_in_place() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    site.action("own", "needsApproval: true\ninput: { n: integer }\ncommand: [cat]");
    let ana = ["shop", "--as", "ana@example.com", "--context-id", "c"];
    let approve_as_ben = format!(
        "{PROGRAM} approvals approve $({PROGRAM} approvals | awk 'NR == 2 {{ print $1 }}') --as ben@example.com"
    );
    let guard_charge = format!(
        "was=$({PROGRAM} status); echo 'needsApproval: true' >> apps/shop/actions/charge.yaml
         while [ \"$({PROGRAM} status)\" = \"$was\" ]; do :; done"
    );
    let script = [
        line(r#"spawn - call own {"n": 7}"#),
        see("shop/own needs approval"),
        see(r#""n": 7"#),
        line("maybe"),
        see("maybe"),
        see("\n"),
        see("Approve?"),
        line("Yes"),
        see(r#"[[{"n":7}]]"#),
        line(r#"call own {"n": 8}"#),
        see("Approve?"),
        line("no too dear"),
        see("Their note: too dear"),
        line(r#"call ask-user {"question": "Which?", "options": ["red", "blue"]}"#),
        see("2. blue"),
        line("2"),
        see("[blue]"),
        line(r#"call own {"n": 9}"#),
        see("Approve?"),
        keys(CTRL_C),
        see("The task was canceled."),
        line("call refund"),
        see("Waiting for group:finance: dispatchd approvals"),
        json!({ "press": CTRL_D }),
    ];
    chat(&site, &ana, &script).await;
    assert_eq!((site.count("pause WHERE resolution IS NULL").await, fake.runs("refund")), (1, 0));

    // Another command reaches the server inside the chat.
    let script = [
        see("shop/refund needs approval"),
        see("Waiting for group:finance"),
        json!({ "run": ["sh", "-c", approve_as_ben] }),
        see("[done]"),
        json!({ "run": ["sh", "-c", guard_charge] }),
        line("call charge"),
        see("Approve?"),
        line("/exit"),
    ];
    chat(&site, &ana, &script).await;
    assert_eq!((site.count("task WHERE state = 'working'").await, fake.runs("charge")), (1, 0));
    assert_eq!(fake.runs("refund"), 1);
}

#[tokio::test]
async fn a_wrong_call_is_refused_before_the_prompt() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    assert_says!(
        site.run(&["chat", "nobody"]).await.exits(2).stderr,
        "The apps are: dispatch, shop"
    );
    assert_says!(site.run(&["chat", "--resume"]).await.exits(2).stderr, "no recent conversation");
    let piped = site.pipe(&["chat"], "one\ntwo\n").await.exits(0).stdout;
    assert!(
        piped.contains("echo: one\n") && piped.contains("echo: two\n") && !piped.contains('\x1b'),
        "{piped}"
    );
}
