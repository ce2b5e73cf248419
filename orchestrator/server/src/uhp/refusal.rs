//! The protocol's errors.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use skep_model::Error;

use crate::problem::Problem;
use crate::reply::Reply;

/// What a handler under `/v1` returns.
pub(super) type Answer<T> = Result<T, Refusal>;

pub(super) enum Refusal {
    /// One that `/api` would make too. The `envelope` rewords it.
    Shared(Problem),
    /// One for which the protocol has a code of its own.
    Own {
        status: StatusCode,
        code: &'static str,
        message: String,
        detail: Value,
    },
}

impl Refusal {
    /// The message gives the cause, and then the fix.
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self::Own {
            status,
            code,
            message: message.to_string(),
            detail: Value::Null,
        }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_input", message)
    }

    pub(super) fn not_found(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    /// Adds facts for a program to read.
    pub(super) fn with_detail(mut self, facts: Value) -> Self {
        if let Self::Own { detail, .. } = &mut self {
            *detail = facts;
        }
        self
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Shared(problem)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Shared(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Shared(problem) => problem.into_response(),
            Self::Own {
                status,
                code,
                message,
                detail,
            } => {
                let error = error_object(kind_of(status), code, &message, detail);
                (status, json!({ "error": error }).respond()).into_response()
            }
        }
    }
}

/// An error as a refusal or a failed response carries it.
pub(super) fn error_object(kind: &str, code: &str, message: &str, detail: Value) -> Value {
    json!({ "type": kind, "code": code, "message": message, "param": null, "detail": detail })
}

fn kind_of(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        _ if status.is_server_error() => "server_error",
        _ => "invalid_request_error",
    }
}
