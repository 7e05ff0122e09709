//! The library, through its example, and the templates.

use std::{path::Path, process::Stdio};

use serde_json::json;

use crate::support::*;

fn example() -> String {
    Path::new(PROGRAM).with_file_name("examples/inside").to_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_program_runs_one_turn_with_a_function_of_its_own() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.app("dispatch", "tools: [code]");
    let ask = async |text: &str| {
        Ran::from(site.program(&example(), &[".", text]).output().await.unwrap())
    };
    assert_eq!(
        ask(r#"call quote {"grams": 500}"#).await.exits(0).stdout.trim(),
        r#"[{"cents":500,"customer":"ana@example.com"}]"#
    );
    assert_says!(
        ask(r#"call quote {"grams": 50000}"#).await.exits(0).stdout,
        "a parcel may weigh 30 kg"
    );
    assert_says!(
        ask(&calling(
            "run-code",
            json!({ "code": "return (await tools.quote({ grams: 10 })).cents" })
        ))
        .await
        .exits(0)
        .stdout,
        "451"
    );

    site.write("apps/dispatch/actions/quote.yaml", "description: Another.\ncommand: [cat]");
    assert_says!(ask("hi").await.exits(1).stderr, "another action named `quote`");
}

#[tokio::test]
async fn a_program_serves_it_all_with_its_own_tokens() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut program = site
        .refund("needsApproval: true")
        .program(&example(), &["."])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let server = Client::new(&lines_of(&mut program).next_line().await.unwrap().unwrap());
    let ana = server.with_token(Some("the-token-of-ana"));
    assert_eq!(
        ana.call("quote", json!({ "grams": 0 })).await,
        (200, json!({ "cents": 450, "customer": "ana@example.com" }))
    );
    assert_says!(ana.call("quote", json!({ "grams": -1 })).await.1, "INVALID_INPUT", "grams");
    assert_says!(ana.get("/openapi.json").await.1, "Its weight.");
    assert_eq!(
        server.with_token(Some("another")).call("quote", json!({ "grams": 0 })).await.0,
        401
    );
    assert_eq!(
        ana.decide(&ana.app("shop").call("refund", json!({})).await.1["approval"], "approve")
            .await
            .0,
        403
    );

    drop(program.stdin.take());
    assert!(program.wait().await.unwrap().success());
}

#[tokio::test]
async fn each_template_is_sound_and_answers_what_init_suggests() {
    for (template, answer) in [
        ("headless", "Noted"),
        ("chat", "I will remember"),
        ("app", "Added: book the venue"),
        ("shop", "has shipped"),
    ] {
        let site = Site::empty();
        let made = site.run(&["init", "--template", template]).await.exits(0).stdout;
        assert!(site.run(&["check"]).await.exits(0).stdout.starts_with("ok:"));
        assert_says!(
            site.run(&["invoke", "dispatch", made.split('"').nth(1).unwrap()])
                .await
                .exits(0)
                .stdout,
            answer
        );
    }
}
