//! The API's errors. Each is sent as `{"error": {"code": …, "message": …}}`.

use std::fmt::Display;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use skep_model::{Error, Fault, Message};
use tokio::task::JoinError;

use crate::reply::Reply;
use crate::step::Step;
use crate::wording;

/// What a handler returns.
pub(super) type Outcome<T> = Result<T, Problem>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Code {
    BadRequest = 400,
    Unauthorized = 401,
    Forbidden = 403,
    NotFound = 404,
    MethodNotAllowed = 405,
    Timeout = 408,
    Conflict = 409,
    TooLarge = 413,
    WrongHost = 421,
    TooMany = 429,
    Failed = 500,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(super) struct Problem {
    pub(super) error: Cause,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(super) struct Cause {
    pub(super) code: Code,
    /// The cause, and then the fix.
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) step: Option<Step>,
}

impl Code {
    /// Makes an error with this code. The message gives the cause, and then the fix.
    pub(super) fn because(self, message: impl Display) -> Problem {
        Problem {
            error: Cause {
                code: self,
                message: message.to_string(),
                step: None,
            },
        }
    }

    /// The same from a message whose fix is still to be worded.
    pub(super) fn advising(self, message: Message) -> Problem {
        let step = Step::of(message.fix.as_ref());
        let mut problem = self.because(wording::of(message));
        problem.error.step = step;
        problem
    }

    /// The HTTP status, which is the variant's discriminant.
    fn status(self) -> StatusCode {
        StatusCode::from_u16(self as u16).expect("each code is a status")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let is_about_state = matches!(
            error,
            Error::StillLive { .. }
                | Error::HasEnded(_)
                | Error::OnPlatform(_)
                | Error::StillQueued
                | Error::NoAgent(_)
        );
        let code = match error.fault() {
            _ if is_about_state => Code::Conflict,
            Fault::Usage | Fault::NotFound => Code::BadRequest,
            Fault::Policy | Fault::Timeout => Code::Conflict,
            Fault::Refused => Code::Forbidden,
            Fault::Failed => Code::Failed,
        };
        code.advising(error.into())
    }
}

/// A task ends without a result only if it panics.
impl From<JoinError> for Problem {
    fn from(_: JoinError) -> Self {
        Code::Failed.because("skep has a bug; the server's log says where")
    }
}

/// The response has the problem as an extension too, for the layer that logs it.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let code = self.error.code;
        let mut response = (&self).respond();
        *response.status_mut() = code.status();
        response.headers_mut().extend(match code {
            Code::Unauthorized => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Code::TooMany => Some((RETRY_AFTER, HeaderValue::from(60))),
            _ => None,
        });
        response.extensions_mut().insert(self);
        response
    }
}
