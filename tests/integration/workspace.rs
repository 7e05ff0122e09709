//! Reading, checking and reloading the files.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::*;

fn files_below(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn check_reports_every_error_with_file_line_and_remedy() {
    let site = Site::empty();
    let config = "models:\n  default:\n    provider: antropic\n  other:\n    provider: openai-compatible\n    model: m\n    apiKey: ${env.UNSET}\n    \
                  retries: many\nadmns: []\ngroups:\n  finance: [ben]\nlimits:\n  requestBytes: lots\nplugins: {}\n";
    site.write("dispatchd.yaml", config);
    site.write(
        "apps/shop/AGENTS.md",
        "\n---\nmodel: othr\nallow:\n  - a@example.com\n  - group:finanse\n---\n",
    );
    site.write("apps/Bad Name/AGENTS.md", "---\ndescription: x\n")
        .write("apps/bare/actions/.keep", "");
    site.action("a", "readonly: true\ninput:\n  id: strng\ntimeout: soon\nresult: 1 +\nhttp:\n  url: https://${input.id}/x\n  json:\n    x: ${input.idd}");
    site.action("b", "sql: SELECT :nothing\ncommand: [cat]\nallow:")
        .action("c", "needApproval: true\nhttp: { url: '${keys.URL}' }");
    site.action("d", "input: [")
        .action("call-agent", "sql: SELECT 'x")
        .write("apps/shop/actions/e.yaml", "sql: SELECT 1");
    site.write("apps/shop/actions/f.yaml", b"\xff\xfed\0")
        .write("apps/shop/actions/g.yaml", "#".repeat(2 << 20));
    site.action("h", "outputSchema: { $ref: 'https://example.com/s.json' }\ncommand: cat")
        .write("apps/shop/migrations/tables.sql", "");

    let expected = [
        ("apps/Bad Name", 1, "cannot be the app's name", "a-z"),
        ("apps/Bad Name/AGENTS.md", 1, "not closed", "---"),
        ("apps/bare/AGENTS.md", 1, "missing", "description:"),
        ("apps/shop/AGENTS.md", 1, "no description", "Dispatch routes by it"),
        ("apps/shop/AGENTS.md", 3, "unknown model `othr`", "`other`"),
        ("apps/shop/AGENTS.md", 6, "unknown group `finanse`", "`finance`"),
        ("apps/shop/actions/a.yaml", 2, "unknown key `readonly`", "`readOnly`"),
        ("apps/shop/actions/a.yaml", 4, "unknown type `strng`", "`string`"),
        ("apps/shop/actions/a.yaml", 5, "`soon` is not a time", "30s"),
        ("apps/shop/actions/a.yaml", 6, "not a CEL expression", "result.items"),
        ("apps/shop/actions/a.yaml", 8, "would choose the server", "${env.NAME}"),
        ("apps/shop/actions/a.yaml", 10, "unknown input field `idd`", "`id`"),
        ("apps/shop/actions/b.yaml", 1, "2 runners", "exactly one"),
        ("apps/shop/actions/b.yaml", 2, "unknown input field `nothing`", "define it"),
        ("apps/shop/actions/b.yaml", 4, "`allow` has no value", "[]"),
        ("apps/shop/actions/c.yaml", 2, "unknown key `needApproval`", "`needsApproval`"),
        ("apps/shop/actions/c.yaml", 3, "a secret would choose the server", "${env.NAME}"),
        ("apps/shop/actions/call-agent.yaml", 1, "built-in tool", "Rename"),
        ("apps/shop/actions/call-agent.yaml", 2, "never closed", "Close it"),
        ("apps/shop/actions/d.yaml", 2, "not valid YAML", "quotes"),
        ("apps/shop/actions/e.yaml", 1, "`description` is missing", "What the action does"),
        ("apps/shop/actions/f.yaml", 1, "not UTF-8", "Save it"),
        ("apps/shop/actions/g.yaml", 1, "larger than", "limits.fileBytes"),
        ("apps/shop/actions/h.yaml", 2, "not a valid JSON Schema", "$ref"),
        ("apps/shop/actions/h.yaml", 3, "`command` is not of type", "[python3, report.py]"),
        ("apps/shop/migrations/tables.sql", 1, "does not start with a number", "0001_tables.sql"),
        ("dispatchd.yaml", 3, "`antropic`", "`anthropic`"),
        ("dispatchd.yaml", 4, "`baseUrl` is missing", "address"),
        ("dispatchd.yaml", 7, "UNSET is not set", "Set it"),
        ("dispatchd.yaml", 8, "`models.other.retries` is not of type", "How many times"),
        ("dispatchd.yaml", 9, "unknown key `admns`", "`admins`"),
        ("dispatchd.yaml", 11, "`ben` is not an email", "by email"),
        ("dispatchd.yaml", 13, "`lots` is not a size", "MiB"),
        ("dispatchd.yaml", 14, "unknown key `plugins`", "Remove it"),
    ];
    let text = site.run(&["check"]).await.exits(1).stdout;
    let problems = site.run(&["check", "--json"]).await.exits(1).json()["problems"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(problems.len(), expected.len(), "{text}");
    for (problem, (file, line, message, remedy)) in problems.iter().zip(expected) {
        assert_eq!((&problem["file"], &problem["line"]), (&json!(file), &json!(line)), "{text}");
        assert_says!(problem["message"], message);
        assert_says!(problem["remedy"], remedy);
        assert_says!(text, format!("{file}:{line}: error: "));
    }
    assert_says!(
        site.run(&["serve"]).await.exits(1).stderr,
        "dispatchd.yaml:9: error",
        "34 errors"
    );
    assert!(!site.path(".dispatchd").exists());
}

#[tokio::test]
async fn check_finds_what_would_otherwise_go_wrong_in_silence() {
    let site = Site::empty();
    site.run(&["init"]).await.exits(0);
    let sql = |sql: &str| format!("input: {{ id: integer }}\nsql: {sql}");
    let command = |keys: &str| format!("command: [cat]\n{keys}");
    for (path, yaml, problem) in [
        ("actions/a.yaml", sql("SELECT ?"), "3: error: the placeholder `?`"),
        ("actions/a.yaml", sql("SELECT @id"), "3: error: the placeholder `@id`"),
        ("actions/a.yaml", sql("SELECT '${input.id}'"), "3: error: the placeholder `${…}`"),
        ("actions/a.yaml", sql("SELECT :id; commit"), "3: error: COMMIT cannot"),
        ("actions/a.yaml", sql("SELECT ':id'"), "2: warning: `sql` never uses :id"),
        ("actions/a.yaml", command("result: reslt.id"), "3: error: unknown CEL variable `reslt`"),
        ("actions/a.yaml", command("allow: ['*@example.com']"), "3: error: `*@example.com`"),
        ("actions/a.yaml", command("input: { n: { maximun: 1 } }"), "`maximum`"),
        (
            "actions/a.yaml",
            command("input: { n: { type: integer, default: x } }"),
            "3: error: the default",
        ),
        ("actions/a.yaml", command("needsApproval:"), "3: error: `needsApproval` has no value"),
        ("actions/a.yaml", command("needsApproval: yes"), "3: error: unknown CEL variable `yes`"),
        (
            "actions/a.yaml",
            command("approval: { expires: 1h }"),
            "3: error: `approval` does nothing",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: true\napproval:\n  by:"),
            "5: error: `by` has no value",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: true\napproval: { by: [] }"),
            "4: error: `approval.by`",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: true\napproval: { by: [group:x] }"),
            "4: error: unknown group",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: true\napproval: { by: [service:x] }"),
            "is not a person",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: true\napproval: { expires: 72 }"),
            "4: error: `72` has no unit",
        ),
        (
            "actions/a.yaml",
            command("needsApproval: input.cent > 1\ninput: { cents: integer }"),
            "3: warning: unknown field `cent`",
        ),
        ("agents/a.yaml", command(""), "a.yaml:1: warning"),
        ("actions/more/a.yaml", command(""), "more:1: warning"),
        ("action/a.yaml", command(""), "action:1: warning"),
        ("migrations/2_a.sql", ";\nBEGIN; COMMIT;".to_owned(), "error: BEGIN cannot"),
    ] {
        let path = format!("apps/notes/{path}");
        site.write(&path, format!("description: Does it.\n{yaml}"));
        assert_says!(site.run(&["check"]).await.stdout, problem);
        fs::remove_file(site.path(&path)).unwrap();
    }
}

#[tokio::test]
async fn check_reads_profiles_and_budgets() {
    let site = Site::empty();
    let models =
        "models:\n  default: { provider: scripted }\n  paid: { provider: ollama, model: m }\n";
    site.write("dispatchd.yaml", format!("{models}budgets:\n  perMonth:\n  perTask: {{ usd: 1 }}"));
    site.app("shop", "toolsOff: [agent-team]").action("charge", "command: [cat]");
    site.profile("a", "tools: [charge, chrage]\nmodel: payd\ndelegate-default: true");
    site.profile("b", "delegate-default: true\ntools:").profile("c d", "tool: []");
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "AGENTS.md:3: error: unknown built-in tool `agent-team`\n  fix: Did you mean `agent-teams`?",
        "a.md:3: error: unknown tool `chrage`\n  fix: Did you mean `charge`?",
        "a.md:4: error: unknown model `payd`",
        "b.md:3: error: `a` is the default too",
        "b.md:4: error: `tools` has no value",
        "c d.md:1: error: `c d` cannot be the sub-agent's name",
        "c d.md:3: error: unknown key `tool`",
        "dispatchd.yaml:3: error: the model `paid` has no price, and budgets.perTask is in dollars",
        "dispatchd.yaml:5: error: `perMonth` has no amount",
        "9 errors"
    );
}

#[tokio::test]
async fn values_are_sent_as_typed_and_formats_are_checked() {
    let site = Site::empty();
    site.run(&["init"]).await.exits(0);
    site.app("shop", "").action(
        "a",
        "input: { day: { type: string, format: date } }\ncommand: [echo, 1.10, 007, 1e3, no]",
    );
    let call = async |day: &str| site.run(&["action", "shop/a", day]).await;
    assert_says!(call("--day=2026-01-02").await.exits(0).stdout, "1.10 007 1e3 no");
    assert_says!(call("--day=tomorrow").await.exits(2).stderr, "`day`", "date");
}

#[tokio::test]
async fn warnings_do_not_fail_a_check() {
    let site = Site::empty();
    site.write("dispatchd.yaml", "models:\n  default: { provider: anthropic, model: m }\n  b: { provider: openai, model: m, apiKey: sk-written }");
    site.app("shop", "")
        .action("a", "http: { url: 'https://example.com', headers: { X-Api-Key: written } }")
        .write("skills/x/SKILL.md", "");
    let report = site.run(&["check"]).await.exits(0).stdout;
    assert_says!(
        report,
        "dispatchd.yaml:2: warning",
        "ANTHROPIC_API_KEY",
        "dispatchd.yaml:3: warning",
        "a.yaml:2: warning",
        "SKILL.md:1: warning: the skill has no description"
    );
    assert!(!report.contains("sk-written"));
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_answer() {
    let site = Site::empty();
    site.run(&["init", "--template", "shop"]).await.exits(0);
    let outputs = async |data: &str| {
        let answer = site
            .run(&["invoke", "dispatch", "Where is order 1042?", "--data-dir", data])
            .await
            .exits(0)
            .stdout;
        (answer, site.run(&["action", "--data-dir", data]).await.exits(0).stdout)
    };
    let (files, clean) = (files_below(&site.path("")), outputs(".clean").await);

    for path in files {
        let text =
            format!("\u{feff}\n{}", fs::read_to_string(&path).unwrap()).replace('\n', "\r\n");
        fs::remove_file(&path).unwrap();
        let name = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .replace(".yaml", ".YML")
            .replace("AGENTS.md", "agents.md");
        fs::write(path.with_file_name(name), text).unwrap();
    }
    for litter in [
        ".DS_Store",
        "._x.yaml",
        "x.yaml~",
        ".x.yaml.swp",
        "#x.yaml#",
        "x.yaml.bak",
        "x.yaml.orig",
        "Thumbs.db",
        "~$x.yaml",
        "__MACOSX/x.yaml",
    ] {
        for folder in ["", "apps/", "apps/orders/actions/", "apps/orders/migrations/"] {
            site.write(&format!("{folder}{litter}"), b"\xff: [");
        }
    }
    assert_eq!(outputs(".saved").await, clean);
    assert_says!(clean.0, "JD014600006281");
}

#[tokio::test]
async fn a_change_is_reloaded_and_a_broken_one_is_not() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve_with(&[], &[("FAILPOINTS", "sweep=return")]).await;
    site.action("new", "comand: [cat]");
    server.logs("new.yaml:2: error: unknown key `comand`").await;
    assert_eq!(answer(&server.ask("ask shop call charge").await), "[[done]]");

    site.app("added", "").action("new", "command: [echo, 1]");
    fs::remove_file(site.path("apps/shop/actions/charge.yaml")).unwrap();
    until("the change is served", async || {
        server.app("shop").call("charge", json!({})).await.0 == 404
    })
    .await;
    assert_eq!(answer(&server.ask("ask added ask shop call new").await), "[[[1]]]");
}

#[tokio::test]
async fn the_published_schemas_are_current() {
    let site = Site::empty();
    site.run(&["init"]).await.exits(0);
    for kind in ["dispatchd", "app", "action", "scripted"] {
        let printed = site.run(&["schema", kind]).await.exits(0);
        assert!(jsonschema::meta::is_valid(&printed.json()));
        let published =
            fs::read_to_string(repository().join(format!("docs/schemas/{kind}.json"))).unwrap();
        assert!(
            published == printed.stdout,
            "run: cargo run -- schema {kind} > docs/schemas/{kind}.json"
        );
        assert_eq!(
            fs::read_to_string(site.path(&format!(".schemas/{kind}.json"))).unwrap(),
            published
        );
    }
}
