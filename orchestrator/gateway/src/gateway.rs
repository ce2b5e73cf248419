//! Finds a request's provider, and lets only the client's token in.

mod exchange;

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use http::request::Parts;
use http::{HeaderValue, Response, header};
use http_body_util::Full;
use serde_json::json;
use skep_proxy::{Content, Mask, Origin, Refusal, Service, Upstreams};
use tokio::sync::Semaphore;

use self::exchange::Exchange;
use crate::endpoint::Endpoint;
use crate::record::{Denial, excerpt};
use crate::ticket::Ticket;
use crate::{Books, Budget, Code, Key, Provider, Token, body};

/// Requests in a gateway's life, which bounds its records: one a second for more than a day.
const MAX_REQUESTS: u64 = 100_000;
/// Requests that may be read and judged at once, which bounds their parsed bodies and the threads that wait on the
/// books. Further ones wait; answers that are under way do not count.
const MAX_PREPARING: usize = 8;

/// Whether a client may use a provider.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Access {
    /// It may, with this key. A local server may need none.
    Open(Option<Key>),
    /// It was not given the provider. The provider's host still leads to the gateway, and to nothing else.
    Absent,
    /// Its work is too sensitive, for this reason.
    Barred(String),
}

struct Route {
    provider: Provider,
    access: Access,
    /// Built for the first request, which keeps it off the path of a start.
    mask: OnceLock<Result<Mask, skep_proxy::Error>>,
}

/// The gateway of one client.
pub struct Gateway {
    token: Token,
    routes: Vec<Route>,
    is_budgeted: bool,
    needs_prices: bool,
    books: Arc<dyn Books>,
    requests: AtomicU64,
    memory: Arc<Semaphore>,
    preparing: Semaphore,
}

impl Gateway {
    /// `budgets` are those that `books` hold requests to.
    pub fn new(
        token: Token,
        providers: impl IntoIterator<Item = (Provider, Access)>,
        budgets: &[Budget],
        books: impl Books + 'static,
    ) -> Self {
        Self {
            token,
            routes: providers.into_iter().map(|(provider, access)| Route::new(provider, access)).collect(),
            is_budgeted: budgets.iter().any(|budget| *budget != Budget::None),
            needs_prices: budgets.iter().any(|budget| matches!(budget, Budget::Money(_))),
            books: Arc::new(books),
            requests: AtomicU64::new(0),
            memory: Arc::new(Semaphore::new(body::MAX_HELD)),
            preparing: Semaphore::new(MAX_PREPARING),
        }
    }

    async fn serve(
        &self,
        origin: &Origin,
        head: &Parts,
        body: &mut Content,
        upstreams: &Upstreams,
    ) -> Result<Response<Content>, Denial> {
        // Providers may share a host.
        let here = self.routes.iter().filter(|route| route.provider.is_at(origin));
        let (route, endpoint) = (here.map(|route| (route, Endpoint::find(&route.provider, head))))
            .min_by_key(|(route, endpoint)| (matches!(route.access, Access::Absent), endpoint.is_none()))
            .ok_or_else(|| Denial(Code::ProviderNotAllowed, "no provider is here".to_owned()))?;
        let admitted = route.admit(head, endpoint);
        if !self.token.is_in(&head.headers) {
            let fix = "send the value of $SKEP_GATEWAY_TOKEN, which the provider's usual variable holds too";
            return Err(admitted.err().unwrap_or(Denial(Code::Auth, format!("this is not the colony's token; {fix}"))));
        }
        let number = self.requests.fetch_add(1, Ordering::Relaxed) + 1;
        if number > MAX_REQUESTS {
            return Err(Denial(
                Code::ProviderNotAllowed,
                format!("a colony makes at most {MAX_REQUESTS} model requests"),
            ));
        }

        let mut ticket = Ticket::new(self.books.clone(), number, &route.provider.name, head);
        ticket.record.wire = endpoint.map(|endpoint| endpoint.wire);
        Exchange::new(self, route, head, ticket).run(admitted, body, upstreams).await
    }
}

impl Route {
    fn new(provider: Provider, access: Access) -> Self {
        let mut route = Self { provider, access, mask: OnceLock::new() };
        if route.is_chatgpt() {
            route.provider.use_chatgpt();
        }
        route
    }

    fn is_chatgpt(&self) -> bool {
        matches!(&self.access, Access::Open(Some(key)) if key.is_chatgpt())
    }

    fn admit(&self, head: &Parts, endpoint: Option<Endpoint>) -> Result<(Endpoint, Option<&Key>), Denial> {
        let name = &self.provider.name;
        let wants_websocket =
            head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let (code, reason) = match (&self.access, endpoint) {
            (Access::Absent, _) => (
                Code::ProviderNotAllowed,
                format!("model traffic passes the gateway, and the colony was not given {name}; add --provider {name}"),
            ),
            (Access::Barred(reason), _) => (Code::Sensitivity, reason.clone()),
            _ if wants_websocket => (Code::Websocket, "the gateway takes no WebSocket; use HTTP".to_owned()),
            (Access::Open(key), Some(endpoint)) => return Ok((endpoint, key.as_ref())),
            (_, None) => {
                let (method, path) = (excerpt(head.method.as_str()), excerpt(head.uri.path()));
                (Code::PathNotAllowed, format!("the gateway does not serve {method} {path} for {name}"))
            }
        };
        Err(Denial(code, reason))
    }
}

impl Service for Gateway {
    fn claims(&self, origin: &Origin) -> bool {
        self.routes.iter().any(|route| route.provider.is_at(origin))
    }

    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: http::Request<Content>,
        upstreams: Upstreams,
    ) -> Pin<Box<dyn Future<Output = Response<Content>> + Send>> {
        Box::pin(async move {
            let (head, mut body) = request.into_parts();
            match self.serve(&origin, &head, &mut body, &upstreams).await {
                Ok(response) => response,
                Err(denial) => {
                    body::discard(&mut body).await;
                    refuse(denial)
                }
            }
        })
    }
}

/// An error in a shape that the clients of all three wires show.
fn refuse(denial: Denial) -> Response<Content> {
    let ((status, kind), Denial(code, reason)) = (denial.status(), denial);
    let error =
        json!({ "type": "error", "error": { "type": kind, "code": code, "message": format!("skep: {reason}") } });
    let mut response = Response::new(Content::new(Full::from(format!("{error}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if !matches!(code, Code::BudgetBusy | Code::Unreachable | Code::Timeout) {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        // Clients try a WebSocket first as a matter of course, so that is no news.
        if code != Code::Websocket {
            response.extensions_mut().insert(Refusal::Service { detail: reason });
        }
    }
    response
}
