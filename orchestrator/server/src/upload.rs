//! The route that writes a file into a colony. An upload's body is not JSON, and is not read until
//! every guard has passed.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::copy::Upload;
use skep_model::Context;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use crate::connection::READ_TIME;
use crate::extract::VisibleColony;
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::{lock, shell, uhp, work};

/// Each upload is first written to the host's disk, and as many may be under way as streams.
pub(super) const MAX_BYTES: u64 = 64 << 20;
/// The time for the whole body. It lets the largest come at 2 Mbit/s.
const MAX_TIME: Duration = Duration::from_secs(300);

/// Whether the route with this method and pattern is an upload.
pub(super) fn is_route(method: &Method, pattern: &str) -> bool {
    (method == Method::PUT && pattern == "/api/colonies/{id}/file")
        || (method == Method::POST && pattern == uhp::UPLOAD_PATH)
}

/// A body that is still to be read. A request has it as an extension, which must be `Clone`.
#[derive(Clone)]
pub(super) struct UnreadBody(Arc<Mutex<Body>>);

impl UnreadBody {
    pub(super) fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }

    /// Reads it into `sink`, within its limits of size and time.
    pub(super) fn read_into(&self, mut sink: impl Write) -> Outcome<()> {
        let too_large = || {
            Code::TooLarge.because(format_args!(
                "an upload has at most {} MiB; `skep cp` on the host takes more",
                MAX_BYTES >> 20
            ))
        };
        let mut body = lock(&self.0);
        if body.size_hint().lower() > MAX_BYTES {
            return Err(too_large());
        }

        let deadline = Instant::now() + MAX_TIME;
        let mut received = 0;
        loop {
            let due = deadline.min(Instant::now() + READ_TIME);
            let next = Handle::current().block_on(async { timeout_at(due, body.frame()).await });
            let frame = match next {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => return Ok(()),
                Ok(Some(Err(cause))) => {
                    return Err(
                        Code::BadRequest.because(format_args!("cannot read the body: {cause}"))
                    );
                }
                Err(_) => return Err(Code::Timeout.because("the body did not come in time")),
            };
            let bytes = frame.into_data().unwrap_or_default();
            received += bytes.len() as u64;
            if received > MAX_BYTES {
                return Err(too_large());
            }
            sink.write_all(&bytes).cannot("keep the upload")?;
        }
    }
}

impl<S: Sync> FromRequestParts<S> for UnreadBody {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let body = parts.extensions.get().cloned();
        Ok(body.expect("the body of an upload is left unread"))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Destination {
    /// From `/workspace`, or a whole path in that or in `/harness/out`. Missing folders are made.
    path: String,
    #[serde(default)]
    executable: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Uploaded {
    bytes: u64,
}

pub(super) fn put(
    request: &Request,
    colony: VisibleColony,
    body: UnreadBody,
    Destination { path, executable }: Destination,
) -> Outcome<Uploaded> {
    let _permit = request.stream_permit()?;
    let upload = match begin(request, &colony, &path) {
        Ok(upload) => upload,
        Err(refusal) => {
            // Many clients read no reply until they have sent all, and would see only a reset.
            let _ = body.read_into(io::sink());
            return Err(refusal);
        }
    };
    body.read_into(upload.file())?;
    if !request.is_still_allowed() {
        return Err(Code::Unauthorized.because("the caller's access ended during the upload"));
    }
    let mode = if executable { 0o755 } else { 0o644 };
    Ok(Uploaded {
        bytes: upload.finish(mode)?,
    })
}

fn begin(request: &Request, colony: &VisibleColony, path: &str) -> Outcome<Upload> {
    work::check_path(path)?;
    request.caller.check_may_set_to_work(colony)?;
    shell::check_allowed(request, colony)?;
    Ok(request.skep().upload(colony.id(), Path::new(path))?)
}
