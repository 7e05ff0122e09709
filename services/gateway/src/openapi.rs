//! An app's actions as OpenAPI 3.1, for the caller who asks. One with no credential gets the public ones.

use actix_web::{HttpRequest, HttpResponse, web::Data};
use dispatchd_identity::no_credential;
use dispatchd_workspace::{Action, Kind};
use serde_json::{Map, Value, json};

use crate::{Gateway, caller::app_of, error::Refusal};

pub(crate) async fn get(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let revision = gateway.agents.revision();
    let (workspace, member) = (&revision.workspace, gateway.visitor(&revision, &request).await?);
    let app = match (&member, app_of(&revision, &request)) {
        (Some(member), app) => app.and_then(|app| member.authorize_app(app).map(|()| app))?,
        (None, app) => app.ok().filter(|app| app.has_public_actions()).ok_or_else(no_credential)?,
    };
    let actions = app.actions.values().filter(|action| {
        member.as_ref().map_or(action.public.is_some(), |member| member.may(&action.allow))
    });
    let paths: Map<_, _> =
        actions.map(|action| (format!("/actions/{}", action.name), path(action))).collect();

    let text = json!({ "type": "string" });
    let error = json!({ "type": "object", "required": ["code", "message"], "properties": { "code": text, "message": text } });
    Ok(HttpResponse::Ok().json(json!({
        "openapi": "3.1.0",
        "info": { "title": app.name, "description": app.description, "version": workspace.revision },
        "servers": [{ "url": gateway.app_url(&request) }],
        "security": Value::from_iter(member.iter().map(|_| json!({ "bearer": [] }))),
        "paths": paths,
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "responses": { "Error": {
                "description": "The call was refused, or it failed. The message names the cause.",
                "content": as_json(&json!({ "type": "object", "required": ["error"], "properties": { "error": error } })),
            } },
        },
    })))
}

fn path(action: &Action) -> Value {
    let output = action
        .output
        .as_ref()
        .map_or_else(|| json!({}), |schema| standalone(schema.json(), action, "output"));
    let mut responses = json!({
        "200": { "description": "The action's result.", "content": as_json(&output) },
        "default": { "$ref": "#/components/responses/Error" },
    });
    if action.gate.is_some() {
        let pending = json!({ "type": "object", "required": ["approval"], "properties": { "approval": { "type": "object" } } });
        let description = "It runs once a person has approved. GET the `Location` for the decision and the result.";
        responses["202"] = json!({ "description": description, "content": as_json(&pending) });
    }
    let input = standalone(action.input.json(), action, "input");
    let mut path = json!({ "post": {
        "operationId": action.name,
        "description": action.description,
        "requestBody": { "required": true, "content": as_json(&input) },
        "responses": responses,
    } });
    // A field's schema cannot be lifted out of one that it refers into.
    if action.read_only && input.get("$id").is_none() {
        let parameter = |(name, schema): (&String, &Value)| {
            let is_json = Kind::of_field(&input, name) == Kind::Json;
            let (key, value) =
                if is_json { ("content", as_json(schema)) } else { ("schema", schema.clone()) };
            json!({ "name": name, "in": "query", "required": action.input.requires(name), key: value })
        };
        path["get"] = json!({
            "operationId": format!("{}.get", action.name),
            "description": action.description,
            "parameters": Value::from_iter(action.input.fields().map(parameter)),
            "responses": responses,
        });
    }
    path
}

/// Inside a larger document, a schema's `#/…` references mean itself only if it has an `$id`.
fn standalone(schema: &Value, action: &Action, role: &str) -> Value {
    let mut schema = schema.clone();
    if schema.to_string().contains("\"$ref\":")
        && let Value::Object(keywords) = &mut schema
    {
        keywords
            .entry("$id")
            .or_insert_with(|| format!("urn:dispatchd:{}:{role}", action.name).into());
    }
    schema
}

fn as_json(schema: &Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}
