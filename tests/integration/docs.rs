//! The docs say what the program does.

use std::{fs, path::Path};

use dispatchd_domain::Code;
use futures::{StreamExt, stream};
use regex::Regex;

use crate::support::{
    platform::{Person, Platform, Transport, slack, telegram},
    *,
};

fn page(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Follows a page from top to bottom. A block with `title="PATH"` is written to that file. In a
/// `console` block each `$` line is run, and each line after it must be in what it prints.
async fn follow(path: &str, setup: &str) -> usize {
    follow_with(path, setup, None).await.0
}

/// A page that sets a bot up is given the fake's address and tokens. Its server is left running.
async fn follow_with(
    path: &str,
    setup: &str,
    bot: Option<&Platform>,
) -> (usize, Site, Option<Server>) {
    let mut site = Site::empty();
    site.env.retain(|name, _| name == "PATH");
    site.set(
        "PATH",
        &format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), setting("PATH")),
    );
    let mut text = format!("```console\n$ {setup}\n```\n{}", page(path));
    if let Some(bot) = bot {
        let (token, path) = if bot.transport.is_slack() {
            (slack::BOT_TOKEN, "/api")
        } else {
            (telegram::TOKEN, "")
        };
        site.set("BOT_TOKEN", token).set("APP_TOKEN", slack::APP_TOKEN);
        text =
            text.replace("    botToken:", &format!("    apiUrl: {}{path}\n    botToken:", bot.url));
    }
    let (mut folder, mut server, mut commands) = (site.path(""), None::<Server>, 0);

    for block in Regex::new(r#"(?ms)^```(\w+)(?: title="([^"]+)")?\n(.*?)^```"#)
        .unwrap()
        .captures_iter(&text)
    {
        if let Some(file) = block.get(2) {
            site.write(folder.join(file.as_str()).to_str().unwrap(), &block[3]);
        }
        for step in format!("\n{}", block[3].replace("\\\n", ""))
            .split("\n$ ")
            .skip(1)
            .filter(|_| &block[1] == "console")
        {
            // A command goes on to the next line inside single quotes.
            let ends = step
                .match_indices('\n')
                .map(|(at, _)| at)
                .find(|at| step[..*at].matches('\'').count().is_multiple_of(2));
            let (line, expected) = step.split_at(ends.unwrap_or(step.len()));
            let address = server
                .as_ref()
                .map_or("127.0.0.1:0", |server| server.url.trim_start_matches("http://"));
            let line = line.replace("cargo run --", "dispatchd").replace("127.0.0.1:8080", address);
            let grpc =
                server.as_ref().map_or("", |server| server.admin.url.trim_start_matches("http://"));
            let line = line.replace("127.0.0.1:50051", grpc);
            if let Some(path) = line.strip_prefix("cd ") {
                folder.push(path);
            } else if let Some((name, value)) =
                line.strip_prefix("export ").and_then(|rest| rest.split_once('='))
            {
                site.set(name, value);
            } else if let Some(serve) = line.strip_suffix(" &") {
                let mut shell =
                    site.program("sh", &["-c", &format!("exec {serve} --listen 127.0.0.1:0")]);
                shell.current_dir(&folder);
                server = Some(site.start(shell).await);
            } else {
                let ran = Ran::from(
                    site.program("sh", &["-c", &line]).current_dir(&folder).output().await.unwrap(),
                );
                assert_eq!(ran.code != Some(0), expected.contains("error: "), "{line}: {ran:?}");
                let printed = ran.stderr + &ran.stdout;
                expected
                    .lines()
                    .flat_map(|line| line.split('…'))
                    .for_each(|piece| assert_says!(printed, piece));
                commands += 1;
            }
        }
    }
    (commands, site, server)
}

#[tokio::test]
async fn the_examples_in_the_docs_run() {
    let shop = "dispatchd init --template shop";
    let pages = [
        ("README.md", "dispatchd init examples/shop --template shop"),
        ("examples/shop/README.md", shop),
        ("docs/getting-started.md", "true"),
        ("docs/workspace.md", "true"),
        ("docs/actions.md", shop),
        ("docs/models.md", shop),
        ("docs/channels.md", shop),
        ("docs/outbox.md", shop),
        ("docs/teams.md", shop),
        ("docs/approvals.md", shop),
        ("docs/conversations.md", shop),
        ("docs/budgets.md", shop),
        ("docs/http.md", shop),
        ("docs/a2a.md", shop),
        ("docs/remote-agents.md", shop),
        ("docs/mcp.md", shop),
        ("docs/mcp-clients.md", shop),
        ("docs/connections.md", "dispatchd init"),
        ("docs/accounts.md", "dispatchd init"),
        ("docs/embedding.md", shop),
        ("docs/own-agents.md", "dispatchd init"),
        ("docs/ag-ui.md", shop),
        ("docs/extensions.md", "dispatchd init --template app"),
        ("docs/deep-links.md", "dispatchd init --template app"),
        ("docs/mcp-apps.md", "dispatchd init"),
        ("docs/public-web.md", shop),
        ("docs/cli.md", shop),
        ("docs/access.md", shop),
        ("docs/sign-in.md", shop),
        ("docs/results.md", shop),
        ("docs/pages.md", shop),
        ("docs/live.md", shop),
        ("docs/vault.md", shop),
        ("docs/events.md", shop),
        ("docs/resources.md", shop),
        ("docs/skills.md", shop),
        ("docs/memory.md", shop),
        ("docs/jobs.md", shop),
        ("docs/event-jobs.md", shop),
        ("docs/mail.md", "dispatchd init"),
        ("docs/evals.md", shop),
        ("docs/retention.md", shop),
        ("docs/audit.md", shop),
        ("docs/network.md", "dispatchd init"),
        ("docs/scripts.md", shop),
        ("docs/code-mode.md", shop),
        ("docs/sql-tools.md", "dispatchd init"),
        ("docs/backup.md", shop),
        ("docs/observability.md", shop),
    ];
    let check =
        async |(path, setup)| assert!(follow(path, setup).await > 1, "{path} has no example");
    stream::iter(pages).for_each_concurrent(3, check).await;
}

#[tokio::test]
#[ignore = "needs grpcurl: use tests/run"]
async fn the_examples_for_the_admin_api_run() {
    assert!(follow("docs/admin-api.md", "dispatchd init --template shop").await > 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn the_examples_for_the_sandbox_run() {
    assert!(follow("docs/sandbox.md", "dispatchd init").await > 1);
}

#[tokio::test]
async fn each_set_up_page_ends_in_a_first_answer() {
    for transport in [Transport::SlackSocket, Transport::TelegramPolling] {
        let bot = Platform::start(transport);
        let (_, site, _server) =
            follow_with(&format!("docs/{}.md", bot.name), "true", Some(&bot)).await;
        if !transport.is_slack() {
            let code = site.run(&["users", "link", "ana@example.com"]).await.stdout;
            bot.tell(Person::Ana, &format!("/link {code}"));
        }
        bot.tell(Person::Ana, "Where is order 1042?");
        bot.shows(&bot.direct_chat(Person::Ana), "has shipped with DHL").await;
    }
}

#[test]
fn every_rpc_is_listed() {
    let page = page("docs/admin-api.md");
    methods().iter().for_each(|method| assert_says!(page, format!("`{}`", method.name())));
}

#[test]
fn every_error_code_is_explained() {
    let page = page("docs/errors.md");
    Code::ALL.iter().for_each(|code| assert_says!(page, format!("| `{}` |", code.as_str())));
}

#[test]
fn every_test_that_the_architecture_names_exists() {
    let page = page("docs/architecture.md");
    let named: Vec<_> =
        Regex::new(r"`(\w+)::(\w+_\w+_\w+)`").unwrap().captures_iter(&page).collect();
    assert!(named.len() > 10);
    for test in named {
        let file = match &test[1] {
            "properties" => "services/turn/tests/properties/main.rs".to_owned(),
            "chaos" => "tests/integration/chaos/mod.rs".to_owned(),
            module => format!("tests/integration/{module}.rs"),
        };
        assert_says!(self::page(&file), format!("fn {}(", &test[2]));
    }
}
