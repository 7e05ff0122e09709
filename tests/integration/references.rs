//! `docs/reference/` is made from the program. With `UPDATE_DOCS=1` these tests write it.

use std::fs;

use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use crate::support::*;

const FILES: [(&str, &str); 8] = [
    ("dispatchd", "dispatchd.yaml"),
    ("app", "apps/APP/AGENTS.md"),
    ("action", "apps/APP/actions/NAME.yaml"),
    ("agent", "apps/APP/agents/SLUG.md"),
    ("job", "apps/APP/jobs/NAME.md"),
    ("eval", "apps/APP/evals/NAME.yaml"),
    ("connection", "connections/NAME.yaml"),
    ("scripted", "scripted.yaml"),
];

fn check(name: &str, (title, lead): (&str, &str), body: &str) {
    let path = repository().join(format!("docs/reference/{name}.md"));
    let page = format!(
        "# {title}\n\n{lead} `UPDATE_DOCS=1 tests/run references` writes this page.\n{body}"
    );
    if optional_setting("UPDATE_DOCS").is_some() {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, &page)).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/reference/{name}.md is out of date: run `UPDATE_DOCS=1 tests/run references`"
    );
}

fn cell(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|").replace('<', "&lt;")
}

#[tokio::test]
async fn of_the_command_line() {
    let (site, mut body, mut commands) = (Site::empty(), String::new(), vec![Vec::<String>::new()]);
    while let Some(command) = commands.pop() {
        let words = Vec::from_iter(command.iter().map(String::as_str).chain(["--help"]));
        let help = site.run(&words).await.exits(0).stdout;
        let listed = help
            .split("\nCommands:\n")
            .nth(1)
            .and_then(|rest| rest.split("\n\n").next())
            .unwrap_or_default();
        let names = listed
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        commands.extend(names.rev().map(|name| [command.clone(), vec![name.to_owned()]].concat()));

        // Those that every command has stand once.
        let own = help.split("\n\n").filter(|part| {
            command.is_empty()
                || !(part.starts_with("Options for ")
                    || *part == "Options:\n  -h, --help  Print help")
        });
        let (level, text) =
            (if command.len() > 1 { "###" } else { "##" }, Vec::from_iter(own).join("\n\n"));
        body += &format!(
            "\n{level} {}\n\n```text\n{}\n```\n",
            format!("dispatchd {}", command.join(" ")).trim(),
            Vec::from_iter(text.trim().lines().map(str::trim_end)).join("\n")
        );
    }
    assert_says!(body, "### dispatchd secrets set\n", "--origin <URL>");
    check(
        "cli",
        (
            "Command reference",
            "It is each command's `--help`. [Command line](../cli.md) says how they work together.",
        ),
        &body,
    );
}

/// A row for each key below `schema`.
fn keys(path: &str, schema: &Value) -> String {
    let choices =
        ["anyOf", "oneOf"].into_iter().flat_map(|key| schema[key].as_array().into_iter().flatten());
    let own = schema["properties"].as_object().into_iter().flatten().map(|(name, field)| {
        let path = format!("{path}.{name}");
        let is_needed = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let about = cell(field["description"].as_str().unwrap_or_default());
        format!(
            "| `{}` | {}{about} |\n{}",
            &path[1..],
            if is_needed { "Needed. " } else { "" },
            keys(&path, field)
        )
    });
    let below = [("additionalProperties", ".NAME"), ("items", "[]")]
        .into_iter()
        .filter(|(key, _)| schema[key].is_object());
    own.chain(below.map(|(key, step)| keys(&format!("{path}{step}"), &schema[key])))
        .chain(choices.map(|choice| keys(path, choice)))
        .collect()
}

#[tokio::test]
async fn of_the_files() {
    let (site, mut body) = (Site::empty(), String::new());
    for (kind, file) in FILES {
        body += &format!(
            "\n## `{file}`\n\n| Key | Meaning |\n|---|---|\n{}",
            keys("", &site.run(&["schema", kind]).await.exits(0).json())
        );
    }
    assert_says!(body, "| `embed.NAME.origins` | Needed.", "| `link.view` |");
    check(
        "configuration",
        (
            "Configuration reference",
            "It is every key of every file, from the [schemas](../workspace.md). In a Markdown file they are its front matter.",
        ),
        &body,
    );
}

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let places = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
    cell(
        places.iter().find(|place| place.path == path).map_or("", |place| place.leading_comments()),
    )
}

fn type_of(kind: &Kind) -> String {
    match kind {
        Kind::Message(map) if map.is_map_entry() => {
            format!("map of {}", type_of(&map.map_entry_value_field().kind()))
        }
        Kind::Message(message) => linked(message),
        Kind::Enum(choices) => {
            Vec::from_iter(choices.values().skip(1).map(|value| format!("`{}`", value.name())))
                .join(", ")
        }
        scalar => format!("{scalar:?}").to_lowercase(),
    }
}

fn linked(message: &MessageDescriptor) -> String {
    let name = message.name();
    if message.package_name() == "dispatchd.v1" && message.fields().len() > 0 {
        format!("[{name}](#{})", name.to_lowercase())
    } else {
        name.to_owned()
    }
}

#[test]
fn of_the_admin_api() {
    let (methods, mut body) = (methods(), String::new());
    for service in methods.chunk_by(|a, b| a.parent_service() == b.parent_service()) {
        let (of, file) = (service[0].parent_service(), service[0].parent_file());
        body += &format!(
            "\n## {}\n\n{}\n\n| Method | Takes | Gives | |\n|---|---|---|---|\n",
            of.name(),
            comment(&file, of.path())
        );
        for method in service {
            let stream = if method.is_server_streaming() { "a stream of " } else { "" };
            body += &format!(
                "| `{}` | {} | {stream}{} | {} |\n",
                method.name(),
                linked(&method.input()),
                linked(&method.output()),
                comment(&file, method.path())
            );
        }
    }
    body += "\n## Messages\n";
    let is_listed = |message: &MessageDescriptor| {
        message.package_name() == "dispatchd.v1"
            && !message.is_map_entry()
            && message.fields().len() > 0
    };
    for message in methods[0].parent_pool().all_messages().filter(is_listed) {
        let file = message.parent_file();
        body += &format!(
            "\n### {}\n\n{}\n\n| Field | Type | |\n|---|---|---|\n",
            message.name(),
            comment(&file, message.path())
        );
        for field in message.fields() {
            body += &format!(
                "| `{}` | {}{} | {} |\n",
                field.name(),
                if field.is_list() { "list of " } else { "" },
                type_of(&field.kind()),
                comment(&file, field.path())
            );
        }
    }
    assert_says!(body, "| `SetSecret` | [SetSecretRequest](#setsecretrequest) |");
    check(
        "grpc",
        (
            "gRPC reference",
            "It is the package `dispatchd.v1`, from `proto/`. [The admin API](../admin-api.md) has its conventions.",
        ),
        &body.replace("\n\n\n\n", "\n\n"),
    );
}
