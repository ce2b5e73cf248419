//! The layers that give each reply under `/v1` the protocol's version and its form of error.

use axum::extract::Request as HttpRequest;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::refusal::Refusal;
use super::{UPLOAD_PATH, VERSION};
use crate::problem::{Code, Problem};
use crate::{layers, upload};

const VERSION_HEADER: &str = "uhp-version";
/// Some shared errors end with this advice, which is wrong for these routes.
const SEE_OPENAPI: &str = "; see /api/openapi.json";

fn is_ours(http: &HttpRequest) -> bool {
    http.uri().path().starts_with("/v1/")
}

/// Refuses a request that asks for another version of the protocol.
pub(crate) async fn check_version(http: HttpRequest, next: Next) -> Response {
    let asked = http.headers().get(VERSION_HEADER);
    if is_ours(&http) && asked.is_some_and(|asked| asked != VERSION) {
        let message = format_args!("this server speaks only version {VERSION}; ask for that");
        let code = "unsupported_protocol_version";
        return Refusal::new(StatusCode::BAD_REQUEST, code, message)
            .with_detail(json!({ "supported": [VERSION] }))
            .into_response();
    }
    next.run(http).await
}

/// Adds the version, and rewords a [`Problem`] from any of the layers and checks below.
pub(crate) async fn reword(http: HttpRequest, next: Next) -> Response {
    if !is_ours(&http) {
        return next.run(http).await;
    }
    let has_credential = http.headers().contains_key(AUTHORIZATION);
    let max_bytes = match http.uri().path() {
        UPLOAD_PATH => upload::MAX_BYTES,
        _ => layers::MAX_BODY as u64,
    };

    let (mut head, mut body) = next.run(http).await.into_parts();
    if let Some(Problem { error }) = head.extensions.get() {
        let detail = match error.code {
            Code::TooLarge => json!({ "max_bytes": max_bytes }),
            _ => Value::Null,
        };
        let code = code_for(error.code, has_credential);
        let message = error.message.trim_end_matches(SEE_OPENAPI);
        let refusal = Refusal::new(head.status, code, message).with_detail(detail);
        body = refusal.into_response().into_body();
        head.headers.remove(CONTENT_LENGTH);
    }
    head.headers
        .insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    Response::from_parts(head, body)
}

/// A code that the protocol does not define must begin with its vendor's name.
fn code_for(code: Code, has_credential: bool) -> &'static str {
    match code {
        Code::BadRequest => "invalid_input",
        Code::Unauthorized if has_credential => "invalid_credential",
        Code::Unauthorized => "missing_credential",
        Code::Forbidden => "insufficient_scope",
        Code::TooLarge => "file_too_large",
        Code::TooMany => "rate_limited",
        Code::NotFound => "skep_not_found",
        Code::MethodNotAllowed => "skep_method_not_allowed",
        Code::Timeout => "skep_timeout",
        Code::Conflict => "skep_conflict",
        Code::WrongHost => "skep_wrong_host",
        Code::Failed => "skep_failed",
    }
}
