//! `/api/openapi.json`, from the table of routes.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use serde_json::{Value, json};

use crate::extract::{Nothing, has_body};
use crate::guard::SESSION_HEADER;
use crate::problem::{Outcome, Problem};
use crate::request::Request;
use crate::{routes, upload};

pub(super) fn document(_: &Request, _: Nothing) -> Outcome<Value> {
    Ok(description())
}

/// The OpenAPI document.
pub fn description() -> Value {
    // Some generators of clients cannot read `true` as a schema.
    let mut without_booleans = ReplaceBoolSchemas::default();
    without_booleans.skip_additional_properties = true;
    let settings = SchemaSettings::draft2020_12()
        .with_transform(without_booleans)
        .with_transform(RecursiveTransform(join_words))
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut inputs = settings
        .clone()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut replies = settings.for_serialize().into_generator();
    let mut paths = json!({});
    let problem = json!({ "application/json": { "schema": replies.subschema_for::<Problem>() } });

    for route in routes::all() {
        let method = route.method.as_str().to_lowercase();
        let mut input = (route.input)(&mut inputs);
        for transform in inputs.transforms_mut() {
            transform.transform(&mut input);
        }
        let input = input.to_value();
        let in_path = |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
        let mut parameters = Vec::from_iter(route.parameter().map(in_path));
        let security = match route.scope {
            Some(scope) => json!([{ "token": [scope] }, { "session": [] }]),
            None => json!([]),
        };
        let mut operation = json!({
            "operationId": format!("{method}{}", route.path["/api".len()..].replace(['{', '}'], "").replace(['/', '.'], "-")),
            "summary": route.summary,
            "responses": (route.reply)(&mut replies),
            "security": security,
        });
        operation["responses"]["default"] =
            json!({ "description": "An error", "content": problem });
        let is_upload = upload::is_route(&route.method, route.path);
        if is_upload {
            let bytes = json!({ "schema": { "type": "string", "format": "binary" } });
            operation["requestBody"] =
                json!({ "required": true, "content": { "application/octet-stream": bytes } });
        }
        if has_body(&route.method) && !is_upload {
            let content = json!({ "application/json": { "schema": input } });
            operation["requestBody"] =
                json!({ "required": input.get("required").is_some(), "content": content });
        } else {
            let fields = input["properties"].as_object().into_iter().flatten();
            let required = input["required"].as_array().cloned().unwrap_or_default();
            parameters.extend(fields.map(|(name, schema)| {
                json!({
                    "name": name,
                    "in": "query",
                    "required": required.contains(&json!(name)),
                    "schema": never_null(schema),
                })
            }));
        }
        operation["parameters"] = parameters.into();
        paths[route.path][method] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "skep", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": replies.take_definitions(true),
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "session": { "type": "apiKey", "in": "header", "name": SESSION_HEADER },
            },
        },
    })
}

/// Turns a choice between single words into one `enum`, with their meanings in its description.
/// schemars gives each documented word a schema of its own, and the Python client's generator then
/// takes only the first.
fn join_words(schema: &mut Schema) {
    let Some(choices) = schema.get("oneOf").and_then(Value::as_array) else {
        return;
    };
    let about = schema.get("description").and_then(Value::as_str);
    let mut lines = Vec::from_iter(about.map(str::to_owned));
    let mut words = Vec::new();
    for choice in choices {
        if let Some(word) = choice["const"].as_str() {
            words.push(json!(word));
            let meaning = choice["description"].as_str();
            lines.extend(meaning.map(|meaning| format!("- `{word}`: {meaning}")));
        } else if let Some(several) = choice["enum"].as_array() {
            words.extend_from_slice(several);
        } else {
            return;
        }
    }
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), words.into());
    schema.insert("description".into(), lines.join("\n").into());
}

/// Removes null from what a schema allows. A query can leave a parameter out, but it has no null.
fn never_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    for key in ["type", "enum", "anyOf"] {
        if let Some(choices) = schema.get_mut(key).and_then(Value::as_array_mut) {
            choices
                .retain(|choice| !choice.is_null() && choice != "null" && choice["type"] != "null");
        }
    }
    schema
}
