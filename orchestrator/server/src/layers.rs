//! The layers that a request passes on its way to a handler. `router` has their order.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{MatchedPath, Request as HttpRequest, State};
use axum::http::header::{HOST, UPGRADE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use skep_model::Message;
use skep_store::access::{RemoteSwitch, Scope};

use crate::connection::{Connection, Entrance, READ_TIME};
use crate::extract::{ColonyId, VisibleColony};
use crate::guard::Credential;
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::upload::{self, UnreadBody};
use crate::{Server, blocking, lock};

/// The longest prompt, with room for JSON's escapes.
pub(super) const MAX_BODY: usize = 1 << 20;

/// The Content Security Policy: a page loads nothing but the server's own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The server's own origin, as the caller reaches it. [`check_host`] adds it to a request.
#[derive(Clone)]
pub(super) struct OwnOrigin(String);

/// Sets the [`SECURITY_HEADERS`], in place of any that the reply has.
pub(super) async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Counts a reply for the metrics, and traces it. An error that is skep's own fault also goes to
/// the server's log.
pub(super) async fn record_reply(
    State(server): State<Arc<Server>>,
    http: HttpRequest,
    next: Next,
) -> Response {
    let method = http.method().clone();
    // The route's pattern is traced, and never the path, which can hold a nonce.
    let route = http.extensions().get::<MatchedPath>().cloned();
    let response = next.run(http).await;

    if let Some(Problem { error }) = response.extensions().get()
        && error.code == Code::Failed
    {
        (server.log)(Message::plain(&error.message));
    }
    let status = response.status().as_u16();
    if let Some(route) = route {
        tracing::debug!(%method, route = route.as_str(), status, "reply");
    }
    *lock(&server.replies).entry(status).or_default() += 1;
    response
}

/// Reads the whole body, within its limits of size and time, whether or not the route takes one.
/// An upload's is left for its handler, so that only a caller who has passed the guards can send
/// so much.
pub(super) async fn read_body(http: HttpRequest, next: Next) -> Outcome<Response> {
    let (mut head, body) = http.into_parts();
    let route = head.extensions.get::<MatchedPath>();
    if route.is_some_and(|route| upload::is_route(&head.method, route.as_str())) {
        head.extensions.insert(UnreadBody::new(body));
        return Ok(next.run(HttpRequest::from_parts(head, Body::empty())).await);
    }

    let reading = Limited::new(body, MAX_BODY).collect();
    let bytes = match tokio::time::timeout(READ_TIME, reading).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
            return Err(Code::TooLarge.because("a body has at most 1 MiB"));
        }
        Ok(Err(cause)) => {
            return Err(Code::BadRequest.because(format_args!("cannot read the body: {cause}")));
        }
        Err(_) => return Err(Code::Timeout.because("the body did not come in time")),
    };
    let http = HttpRequest::from_parts(head, Body::from(bytes));
    Ok(next.run(http).await)
}

/// Carries a request out even if its client goes away. It counts as a connection until then, so
/// that a client cannot occupy more threads by hanging up.
pub(super) async fn run_to_end(
    Extension(connection): Extension<Connection>,
    http: HttpRequest,
    next: Next,
) -> Outcome<Response> {
    let task = tokio::spawn(async move {
        let response = next.run(http).await;
        drop(connection);
        response
    });
    Ok(task.await?)
}

/// Refuses a `Host` that is no name of this server, as it is after DNS rebinding.
pub(super) async fn check_host(
    State(server): State<Arc<Server>>,
    Extension(connection): Extension<Connection>,
    mut http: HttpRequest,
    next: Next,
) -> Outcome<Response> {
    let host = http.headers().get(HOST).and_then(|host| host.to_str().ok());
    let host = host.unwrap_or_default();
    let origin = match &connection.entrance {
        Entrance::Direct { local } => server.address.origin_of(host, *local).ok_or_else(|| {
            Code::WrongHost.because(
                "this server does not go by that name; list it in the setting `serve.hosts`",
            )
        })?,
        Entrance::Tunnel { host: name } => tunnel_origin(&server, name, host)?,
    };
    http.extensions_mut().insert(OwnOrigin(origin));
    Ok(next.run(http).await)
}

/// The origin of a request for `host` on a tunnelled connection to `name`. The switch is read for
/// each request, as the tunnel takes a moment to close.
fn tunnel_origin(server: &Server, name: &str, host: &str) -> Outcome<String> {
    if RemoteSwitch::of(server.skep.folders()).host().as_deref() != Some(name) {
        return Err(Code::Forbidden.because("remote access is off"));
    }
    let host = host.strip_suffix(":443").unwrap_or(host);
    if !host.eq_ignore_ascii_case(name) {
        return Err(Code::WrongHost.because(format_args!(
            "through the relay, this server goes only by {name}"
        )));
    }
    Ok(format!("https://{name}"))
}

/// Checks that the caller has the route's scope, and that a write comes from no foreign page. Adds
/// the [`Request`] that handlers take.
pub(super) async fn authorize(
    State((server, scope)): State<(Arc<Server>, Option<Scope>)>,
    Extension(connection): Extension<Connection>,
    Extension(OwnOrigin(origin)): Extension<OwnOrigin>,
    mut http: HttpRequest,
    next: Next,
) -> Outcome<Response> {
    let credential = Credential::of(http.headers());
    let mut request = Request::new(server, credential, &connection, origin);
    if let Some(scope) = scope {
        request = blocking(move || request.authenticated()).await?;
        request.caller.check_scope(scope)?;
    }
    if is_write(&http) {
        request.check_origin(http.headers())?;
    }
    http.extensions_mut().insert(request);
    Ok(next.run(http).await)
}

/// Checks that the caller may see the colony in the path, and adds it as a [`VisibleColony`].
pub(super) async fn find_colony(
    Extension(request): Extension<Request>,
    ColonyId(id): ColonyId,
    mut http: HttpRequest,
    next: Next,
) -> Outcome<Response> {
    let colony = blocking(move || VisibleColony::find(&request, id)).await?;
    let spec_file = colony.files().spec_file();
    let is_read = !is_write(&http);
    http.extensions_mut().insert(colony);
    let response = next.run(http).await;

    // Removing a colony deletes its files before its row, and a page that shows it goes on asking
    // meanwhile.
    let has_failed = response.status() == StatusCode::INTERNAL_SERVER_ERROR;
    if is_read && has_failed && !blocking(move || Ok(spec_file.exists())).await? {
        return Err(Code::NotFound
            .because("this colony's files are gone; removing it takes it off the list too"));
    }
    Ok(response)
}

/// Whether a request can change anything. A WebSocket can, though it begins with a GET.
fn is_write(http: &HttpRequest) -> bool {
    !http.method().is_safe() || http.headers().contains_key(UPGRADE)
}
