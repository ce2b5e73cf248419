//! What a handler may return.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use skep_model::text;

/// A reply that can describe itself. Any type that can be written as JSON is one.
pub(super) trait Reply {
    /// OpenAPI's `responses`, for success.
    fn describe(schemas: &mut SchemaGenerator) -> Value;

    /// What is sent to the client.
    fn respond(self) -> Response;
}

impl<T: Serialize + JsonSchema> Reply for T {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let mut schema = schemas.subschema_for::<T>();
        // For any value at all this is `true`, which some generators of clients cannot read.
        schema.ensure_object();
        described("application/json", json!(schema))
    }

    /// Unlike axum's `Json`, this escapes what could affect the terminal of someone who uses curl.
    fn respond(self) -> Response {
        response("application/json", text::json(&self) + "\n")
    }
}

/// OpenAPI's `responses` for a reply with status 200.
pub(super) fn described(media_type: &str, schema: Value) -> Value {
    json!({ "200": { "description": "Success", "content": { media_type: { "schema": schema } } } })
}

/// A reply with status 200.
pub(super) fn response(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, media_type)], body.into()).into_response()
}
