//! Builds the router from the table of routes, and puts the layers around it in their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::http::header::ALLOW;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{MethodRouter, any};
use tower::ServiceBuilder;

use crate::problem::Code;
use crate::route::Route;
use crate::{Server, files, layers, routes, uhp};

/// The router for the API and the cockpit's files.
pub(super) fn build(server: Arc<Server>) -> Router {
    let mut routes_by_path = BTreeMap::<_, Vec<_>>::new();
    for route in routes::all().into_iter().chain(uhp::routes()) {
        routes_by_path.entry(route.path).or_default().push(route);
    }

    let mut router = Router::new().fallback(files::serve);
    for (path, routes) in routes_by_path {
        router = router.route(path, by_method(&server, routes));
    }

    // A request passes these from the top down, and its reply from the bottom up.
    let on_every_request = ServiceBuilder::new()
        .layer(map_response(layers::add_security_headers))
        .layer(from_fn_with_state(server.clone(), layers::record_reply))
        .layer(from_fn(uhp::reword))
        .layer(from_fn(layers::read_body))
        .layer(from_fn(layers::run_to_end))
        .layer(from_fn_with_state(server, layers::check_host))
        .layer(from_fn(uhp::check_version));
    // Without `with_state`, axum would put the layers together again for each request.
    router.layer(on_every_request).with_state(())
}

/// Joins the routes of one path, and refuses every other method.
fn by_method(server: &Arc<Server>, routes: Vec<Route>) -> MethodRouter {
    let methods = Vec::from_iter(routes.iter().map(|route| route.method.as_str())).join(", ");
    let refuse = move || async move {
        let problem = Code::MethodNotAllowed.because(format_args!("this route takes {methods}"));
        ([(ALLOW, methods)], problem)
    };

    // axum would answer HEAD with the handler for GET, which may open a stream or make an export.
    let mut joined = any(refuse.clone()).head(refuse);
    for route in routes {
        joined = joined.merge(guarded(server, route));
    }
    joined
}

/// A route's handler behind its guards. The layer that is added last runs first.
fn guarded(server: &Arc<Server>, route: Route) -> MethodRouter {
    let is_about_colony = route.parameter() == Some("id");
    let mut handler = route.handler;
    if is_about_colony {
        handler = handler.route_layer(from_fn(layers::find_colony));
    }
    let state = (server.clone(), route.scope);
    handler.route_layer(from_fn_with_state(state, layers::authorize))
}
