//! Serves the visitors who come through a relay.
//!
//! They have a thread and a runtime of their own, so that strangers cannot slow the local users.

use std::thread;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::STRICT_TRANSPORT_SECURITY;
use axum::middleware::map_response;
use axum::response::Response;
use skep_model::{Folders, Result};
use skep_remote::Visitor;

use crate::Log;
use crate::connection::{self, Connection, Entrance};

/// A year. The relay could answer plain HTTP itself, so a browser must never try that.
const ONLY_HTTPS: &str = "max-age=31536000";

/// From now on, serves `router` through the relay whenever remote access is on.
pub(super) fn start(folders: Folders, router: Router, log: Log) -> Result<()> {
    let runtime = connection::runtime()?;
    let router = router.layer(map_response(insist_on_https)).with_state(());
    let welcome = move |visitor: Visitor| {
        let entrance = Entrance::Tunnel { host: visitor.host };
        let connection = Connection::new(visitor.peer, entrance, visitor.permit);
        let serving = connection::serve_http(visitor.stream, connection, router.clone());
        tokio::spawn(serving);
    };
    thread::spawn(move || runtime.block_on(skep_remote::serve(&folders, log, welcome)));
    Ok(())
}

async fn insist_on_https(mut response: Response) -> Response {
    let value = HeaderValue::from_static(ONLY_HTTPS);
    response
        .headers_mut()
        .insert(STRICT_TRANSPORT_SECURITY, value);
    response
}
