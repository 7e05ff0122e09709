//! The file tools, and files on their way into and out of a sandbox.

use serde_json::json;

use crate::{
    sandbox::SANDBOX,
    support::{
        platform::{Person::Ana, Platform, Transport},
        *,
    },
};

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn files_are_read_written_and_edited() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    let server = site.serve().await;
    let talk = server.talk();
    let path = "new/it's $(a) file";
    let edit = async |old: &str, new: &str| {
        talk.call("edit_file", json!({ "path": path, "old": old, "new": new })).await
    };

    assert_eq!(
        talk.call("write_file", json!({ "path": path, "content": "one\r\ntwo\r\naaa é" })).await,
        "Wrote 16 bytes."
    );
    assert_eq!(edit("one\ntwo", "1").await, "Replaced.");
    assert_eq!(edit("1", "1\n2").await, "Replaced.");
    assert_says!(edit("aa", "b").await, "occurs more than once");
    assert_says!(edit("six", "6").await, "does not occur");
    assert_says!(edit("", "6").await, "cannot be empty");
    assert_eq!(
        talk.call("read_file", json!({ "path": format!("/workspace/{path}") })).await,
        "1\r\n2\r\naaa é"
    );

    assert_says!(talk.bash(&"a".repeat(140_000)).await, "write_file");
    talk.bash("printf '\\xff' > binary; : > empty; mkfifo pipe").await;
    for (path, cause) in [
        ("none", "There is no file"),
        ("binary", "not UTF-8"),
        ("~/empty", "is empty"),
        ("other/", "names a folder"),
        ("new", "not a plain file"),
        ("pipe", "not a plain file"),
        ("a\0b", "NUL"),
    ] {
        assert_says!(talk.call("read_file", json!({ "path": path })).await, cause);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn no_path_or_link_leads_out_of_the_workspace() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    site.write("outside/private", "of the host");
    let server = site.serve().await;
    let (talk, outside) = (server.talk(), site.path("outside"));
    talk.bash(&format!(
        "ln -s {0} folder; ln -s {0}/private file; ln -s /etc/passwd users",
        outside.display()
    ))
    .await;
    server.stop(rustix::process::Signal::KILL).await;

    let server = site.serve().await;
    let talk = talk.through(&server);
    for path in [
        "file",
        "folder/private",
        "users",
        "../etc/passwd",
        "none/../../etc/passwd",
        outside.join("private").to_str().unwrap(),
    ] {
        for (tool, input) in [
            ("read_file", json!({ "path": path })),
            ("send_file", json!({ "path": path })),
            ("write_file", json!({ "path": path, "content": "changed" })),
        ] {
            assert_says!(talk.call(tool, input).await, "out of /workspace");
        }
    }
    assert_eq!(std::fs::read_to_string(outside.join("private")).unwrap(), "of the host");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn attachments_arrive_through_dispatch_and_a_file_goes_back_as_an_artifact() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    let server = site.serve().await;
    let file = |name: &str, kind: &str, raw: &str| json!({ "raw": raw, "mediaType": kind, "filename": name });
    let parts = json!([{ "text": "see" }, file("a.zip", "application/zip", "AP8="), file("a.zip", "application/zip", "AQ=="), file("../b.csv", "text/csv", "Yg==")]);
    fake.will([
        Act::call("call-agent", json!({ "agent": "shop", "message": "join them" })),
        Act::call(
            "bash",
            json!({ "command": "cd attachments; ls -A; cat a.zip 2-a.zip .._b.csv > ../all.bin" }),
        ),
        Act::call("send_file", json!({ "path": "all.bin" })),
    ]);
    let task = server.send(merged(message(""), json!({ "parts": parts }))).await;
    assert_says!(said(&task), ".._b.csv\n2-a.zip\na.zip");
    assert_says!(fake.record().seen[1].asked[0], "/workspace/attachments/a.zip");
    assert_says!(task["artifacts"], r#""raw":"AP8BYg==""#, "all.bin");
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn text_that_is_long_or_not_utf8_reaches_the_sandbox_whole() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, SANDBOX, "").await;
    site.app("plain", "");
    let server = site.serve().await;
    let file =
        |name: &str, raw: &str| json!({ "raw": raw, "mediaType": "text/csv", "filename": name });
    let parts = json!({ "parts": [file("long.csv", &"YSxi".repeat(100_000)), file("latin.csv", "Y2Fm6Q==")] });
    fake.will([Act::call("bash", json!({ "command": "cat attachments/* | wc -c" }))]);
    assert_says!(
        answer(&server.app("shop").send(merged(message(""), parts.clone())).await),
        "300004"
    );
    let asked = fake.last().asked.concat();
    assert!(
        asked.len() < 60_000
            && asked.contains("a,ba,b")
            && asked.contains("The rest is only in the file")
    );
    assert_says!(
        server.app("plain").send(merged(message(""), parts)).await["message"].as_str().unwrap(),
        r#"UTF-8, and "latin.csv" is not"#
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_file_from_a_chat_is_worked_on_and_sent_back() {
    let (bot, fake) = (Platform::start(Transport::SlackWebhook), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("app: shop", "")).await;
    site.app("shop", SANDBOX);
    let stage = Stage::open(site, bot, fake).await;
    let bot = &stage.bot;
    bot.world().files.insert("F1".into(), ("application/pdf", b"%PDF\xff".into()));
    stage.fake.will([
        Act::call("bash", json!({ "command": "tr A-Z a-z < attachments/a.pdf > b.pdf" })),
        Act::call("send_file", json!({ "path": "b.pdf" })),
        Act::Say("Done".into()),
    ]);
    let file = json!({ "name": "a.pdf", "mimetype": "application/pdf", "url_private": format!("{}/files/F1", bot.url) });
    bot.slack_say(Ana, "D1", json!({ "subtype": "file_share", "text": "see", "files": [file] }));
    assert_eq!(stage.settled("D1").await, ["b.pdf", "Done"]);
    assert_eq!(bot.replies("D1")[0].file.as_deref(), Some(&b"%pdf\xff"[..]));
}
