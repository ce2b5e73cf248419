//! The Unified Harness Protocol, under `/v1`: other words for what `/api` does.
//!
//! A harness is an agent, a session is a colony, and a response is one turn of its agent. Each route
//! has the scope of the route in `/api` that it stands for, and passes the same layers and checks.
//!
//! `start` launches or resumes a colony, and records the turn as a `task`. `follow` reads that turn
//! from the colony's event log, and `output` puts it in the protocol's words.

mod artifacts;
mod delivery;
mod envelope;
mod follow;
mod harnesses;
mod input;
mod multipart;
mod output;
mod presets;
mod refusal;
mod responses;
mod sessions;
mod start;
mod storage;
mod task;
mod uploads;

use axum::extract::{FromRequestParts, Path};
use axum::http::Method;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skep_store::access::Scope::{Launch, Operate, Operator, Read};

pub(super) use self::envelope::{check_version, reword};
pub(super) use self::follow::watch_unfinished;
use self::refusal::Answer;
pub(super) use self::uploads::{PATH as UPLOAD_PATH, remove_expired as remove_expired_uploads};
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::route::{ANYONE, Route};

/// The one version of the protocol that is served.
const VERSION: &str = "2026-08-11";

/// The protocol has its own description, so these are not in skep's OpenAPI document.
#[rustfmt::skip]
pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/v1/uhp", ANYONE, discovery, "What this server speaks"),

        Route::new(Method::GET, "/v1/harnesses", Launch, harnesses::list, "List the agents and your presets"),
        Route::new(Method::GET, "/v1/harnesses/{harness}", Launch, harnesses::show, "One of them"),
        Route::new(Method::GET, "/v1/harnesses/{harness}/models", Launch, harnesses::models, "Its model"),
        Route::new(Method::GET, "/v1/models", Launch, harnesses::catalogue, "Each agent's model"),
        Route::new(Method::POST, "/v1/harnesses", Launch, harnesses::create, "Save a preset"),
        Route::new(Method::PUT, "/v1/harnesses/{harness}", Launch, harnesses::replace, "Change a preset"),
        Route::new(Method::DELETE, "/v1/harnesses/{harness}", Launch, harnesses::delete, "Delete a preset"),
        Route::new(Method::GET, "/v1/harnesses/{harness}/skills/{skill}/files", Launch, harnesses::skill_files, "A preset's skill"),

        Route::new(Method::POST, "/v1/responses", Launch, responses::create, "Launch or resume a colony with a task"),
        Route::new(Method::GET, "/v1/responses/{response}", Read, responses::show, "A task, as far as it has come"),
        Route::new(Method::GET, "/v1/responses/{response}/input_items", Read, responses::input_items, "Its prompt"),
        Route::new(Method::POST, "/v1/responses/{response}/cancel", Operate, responses::cancel, "Stop it"),

        Route::new(Method::GET, "/v1/sessions", Read, sessions::list, "List the colonies that have tasks"),
        Route::new(Method::GET, "/v1/sessions/{session}", Read, sessions::show, "One of them"),
        Route::new(Method::GET, "/v1/sessions/{session}/turns", Read, sessions::turns, "Its tasks"),
        Route::new(Method::POST, "/v1/sessions/{session}/cancel", Operate, sessions::cancel, "Stop it"),
        Route::new(Method::DELETE, "/v1/traces/{session}", Operator, sessions::delete, "Stop and remove it"),

        Route::new(Method::POST, UPLOAD_PATH, Launch, uploads::create, "Keep a file for a task"),
        Route::new(Method::GET, "/v1/sessions/{session}/files", Read, artifacts::list, "The files that it made"),
        Route::new(Method::GET, "/v1/containers/{container}/files/{file}/content", Read, artifacts::download, "One of them"),
        Route::new(Method::GET, "/v1/containers/{container}/files/{file}/pdf", Read, artifacts::preview, "Always refused"),
    ]
}

/// The class is not `full`, as that includes sharing a session with whoever has its link.
fn discovery(_: &Request, _: Ignored) -> Answer<Value> {
    Ok(json!({
        "object": "uhp.discovery",
        "protocol": "uhp",
        "versions": [VERSION],
        "default_version": VERSION,
        "conformance_class": "extended",
        "capabilities": {
            "streaming": true,
            "sessions": true,
            "cancellation": true,
            "files_input": true,
            "files_output": true,
            "session_listing": true,
            "harness_management": true,
            "session_sharing": false,
            "idempotency": false,
        },
        "implementation": { "name": "skep" },
    }))
}

/// The input of a route that takes none. In this protocol, an unknown field is no error.
#[derive(Deserialize, JsonSchema)]
struct Ignored {}

/// The parameters in a path: a `String`, or a pair of them.
struct InPath<T>(T);

impl<S: Sync, T: DeserializeOwned + Send> FromRequestParts<S> for InPath<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        match Path::from_request_parts(parts, &()).await {
            Ok(Path(value)) => Ok(Self(value)),
            Err(_) => Err(Code::NotFound.because("the path names nothing, as it is not UTF-8")),
        }
    }
}
