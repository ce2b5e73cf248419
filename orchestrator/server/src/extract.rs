//! The extractors for what a request names in its path, and for its body or query.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request as HttpRequest};
use axum::http::Method;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_model::Result;
use skep_store::{Colony, Record, StoredSpec};

use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::upload::UnreadBody;

/// A colony that the caller may see. As an extractor, it is the `{id}` in the path.
#[derive(Clone)]
pub(super) struct VisibleColony {
    request: Request,
    id: String,
}

impl VisibleColony {
    /// The colony with exactly this id. One outside the caller's limits looks as if it did not
    /// exist.
    pub(super) fn find(request: &Request, id: String) -> Outcome<Self> {
        let colony = Self {
            request: request.clone(),
            id,
        };
        colony.record()?;
        Ok(colony)
    }

    /// Its whole id.
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// Its record, read afresh.
    pub(super) fn record(&self) -> Outcome<Record> {
        match self.request.store()?.get(&self.id)? {
            Some(record) if self.request.caller.sees_colony(&record) => Ok(record),
            _ => Err(Code::NotFound.because("there is no such colony; /api/colonies lists them")),
        }
    }

    /// Where its files are.
    pub(super) fn files(&self) -> Colony {
        self.request.skep().colony(&self.id)
    }

    /// What it was launched with.
    pub(super) fn spec(&self) -> Result<StoredSpec> {
        self.request.skep().spec(&self.id)
    }
}

impl<S: Sync> FromRequestParts<S> for VisibleColony {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let colony = parts.extensions.remove();
        Ok(colony.expect("a handler that takes a colony has `{id}` in its path"))
    }
}

/// Defines an extractor for the one parameter of a path.
macro_rules! path_parameter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub(super) struct $name(pub(super) String);

        impl<S: Sync> FromRequestParts<S> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
                parameter(parts).await.map(Self)
            }
        }
    };
}

path_parameter! {
    /// The `{id}` in the path, not yet checked. Handlers take a [`VisibleColony`].
    ColonyId
}
path_parameter! {
    /// The `{name}` of a named token, or of a person.
    Name
}
path_parameter! {
    /// The number of the `{job}` of a launch.
    JobNumber
}
path_parameter! {
    /// The `{nonce}` of a request for approval.
    Nonce
}
path_parameter! {
    /// The id of the `{note}` that an agent proposed.
    NoteId
}

async fn parameter(parts: &mut Parts) -> Outcome<String> {
    match Path::from_request_parts(parts, &()).await {
        Ok(Path(value)) => Ok(value),
        Err(_) => Err(Code::NotFound.because("the path names nothing, as it is not UTF-8")),
    }
}

/// What a handler takes from the JSON body, or from the query if the request has no such body.
///
/// Unlike axum's `Json`, it asks for no `Content-Type`, so that a plain `curl -d` works.
pub(super) struct Input<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Problem;

    async fn from_request(http: HttpRequest, _: &S) -> Outcome<Self> {
        let is_upload = http.extensions().get::<UnreadBody>().is_some();
        if is_upload || !has_body(http.method()) {
            return parse_query(http.uri().query().unwrap_or_default()).map(Self);
        }
        let body = Bytes::from_request(http, &()).await;
        let body = body.map_err(|cause| wrong("body", cause))?;
        parse_body(&body).map(Self)
    }
}

// The input of a route that takes none, and the reply of one that has nothing to say. A doc comment
// would appear in the OpenAPI document at each of them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// Whether a route with this method takes its input from the body.
pub(super) fn has_body(method: &Method) -> bool {
    matches!(*method, Method::POST | Method::PUT)
}

/// Parses a JSON body. An empty one stands for `{}`, and a byte order mark is skipped.
fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    let text = skep_text::decode(body).map_err(|_| wrong("body", "it is not UTF-8"))?;
    let json = text.trim_ascii();
    let json = if json.is_empty() { "{}" } else { json };
    serde_json::from_str(json).map_err(|cause| wrong("body", cause))
}

fn parse_query<T: DeserializeOwned>(query: &str) -> Outcome<T> {
    serde_urlencoded::from_str(query).map_err(|cause| wrong("query", cause))
}

fn wrong(part: &str, cause: impl std::fmt::Display) -> Problem {
    Code::BadRequest.because(format_args!(
        "the {part} is wrong: {cause}; see /api/openapi.json"
    ))
}
