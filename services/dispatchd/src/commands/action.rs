use dispatchd_domain::{Code, Link, Result};
use dispatchd_workspace::fields_from_text;
use serde_json::{Map, Value, json};

use crate::{cli::Action, client::Client, output};

const ACCEPTED: u16 = 202;

pub(super) async fn run(client: &Client, call: &Action, as_json: bool) -> Result<()> {
    let Some((app, name)) = call.target.as_deref().and_then(|target| target.split_once('/')) else {
        if call.input.is_some() || !call.fields.is_empty() {
            return Err(Code::InvalidInput.because(
                "Name the action as APP/NAME, before its fields. `dispatchd action` lists them.",
            ));
        }
        return list(client, call.target.as_deref(), as_json).await;
    };

    let given = call.input.as_deref().map(serde_json::from_str::<Map<String, Value>>).transpose();
    let mut input = given
        .map_err(|error| {
            Code::InvalidInput.because(format!("--input is not a JSON object: {error}."))
        })?
        .unwrap_or_default();
    if !call.fields.is_empty() {
        let operations = operations(client, app).await?;
        let schema = operations
            .iter()
            .find(|operation| operation["operationId"] == name)
            .map_or(&Value::Null, input_schema);
        input.extend(fields_from_text(
            schema,
            call.fields.iter().map(|(name, value)| (name, value)),
        ));
    }
    let (status, link, answer) =
        client.answer(&["apps", app, "actions", name], Some(&input.into())).await?;
    if status == ACCEPTED {
        let id = text(&answer["approval"]["id"]);
        output::progress(format_args!(
            "It has not run, and waits for approval. To decide: dispatchd approvals approve|deny {id}"
        ));
    }
    link.into_iter()
        .for_each(|Link { label, url }| output::progress(format_args!("{label}: {url}")));
    output::json(&answer)
}

async fn list(client: &Client, only: Option<&str>, as_json: bool) -> Result<()> {
    let apps = match only {
        Some(app) => vec![app.to_owned()],
        None => {
            let card = client.json(&[".well-known", "agent-card.json"], None).await?;
            let skills = card["skills"].as_array().into_iter().flatten();
            let others = skills.filter_map(|skill| skill["id"].as_str()?.strip_prefix("app:"));
            ["dispatch"].into_iter().chain(others).map(str::to_owned).collect()
        }
    };
    let mut listed = Vec::new();
    for app in apps {
        for operation in operations(client, &app).await? {
            let name = format!("{app}/{}", text(&operation["operationId"]));
            listed.push(json!({ "name": name, "description": operation["description"], "inputSchema": input_schema(&operation) }));
        }
    }
    if as_json {
        return output::json(&listed.into());
    }
    listed.iter().try_for_each(|action| {
        output::result(format_args!(
            "{}{}\n    {}",
            text(&action["name"]),
            usage(&action["inputSchema"]),
            text(&action["description"])
        ))
    })
}

/// The POST operations of the app's OpenAPI document.
async fn operations(client: &Client, app: &str) -> Result<Vec<Value>> {
    let document = client.json(&["apps", app, "openapi.json"], None).await?;
    Ok(document["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(_, path)| path["post"].clone())
        .collect())
}

fn input_schema(operation: &Value) -> &Value {
    &operation["requestBody"]["content"]["application/json"]["schema"]
}

fn usage(schema: &Value) -> String {
    let flag = |(name, field): (&String, &Value)| {
        let flag = format!("--{name}={}", field["type"].as_str().unwrap_or("value").to_uppercase());
        let required = schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name));
        if required { format!(" {flag}") } else { format!(" [{flag}]") }
    };
    schema["properties"].as_object().into_iter().flatten().map(flag).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
