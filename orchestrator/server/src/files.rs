//! Serves the cockpit's files, which are built into the executable.

use axum::http::{Method, Uri};
use axum::response::Response;

use crate::problem::{Code, Outcome};
use crate::reply::response;

/// Each file in `cockpit/web` with its path, as `build.rs` lists them.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/cockpit.rs"));

/// Answers each request whose path is no route's.
pub(super) async fn serve(method: Method, uri: Uri) -> Outcome<Response> {
    if method.is_safe()
        && let Some(file) = find(uri.path())
    {
        return Ok(file);
    }
    Err(Code::NotFound.because("there is no such route; see /api/openapi.json"))
}

/// The reply for `path`, if it is one of the cockpit's files.
fn find(path: &str) -> Option<Response> {
    let path = match path {
        "/" | crate::session::RETURN_PATH => "/index.html",
        path => path,
    };
    let (_, content) = FILES.iter().find(|(name, _)| *name == path)?;
    let (_, extension) = path.rsplit_once('.')?;
    let media_type = match extension {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "json" | "webmanifest" => "application/json",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "ico" => "image/x-icon",
        _ => return None,
    };
    Some(response(media_type, *content))
}
