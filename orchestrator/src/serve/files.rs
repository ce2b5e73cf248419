//! The cockpit's files, out of the executable.

use hyper::Response;

use super::http::Body;
use super::route::response;

/// Each file in `cockpit/web` with its path, as `build.rs` lists them.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/cockpit.rs"));

pub(super) fn find(path: &str) -> Option<Response<Body>> {
    let (path, content) = FILES.iter().find(|(name, _)| *name == if path == "/" { "/index.html" } else { path })?;
    let media_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "json" | "webmanifest" => "application/json",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "ico" => "image/x-icon",
        _ => return None,
    };
    Some(response(media_type, (*content).into()))
}
