//! A request's way through the gateway: authenticated, judged, paid for, sent and metered.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use serde_json::json;
use skep_proxy::{Content, Mask, Origin, Refusal, Scheme, Service, Upstreams};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::credentials::upstream_headers;
use crate::endpoint::{Endpoint, Work};
use crate::meter::Meter;
use crate::record::{Denial, excerpt};
use crate::request::Request;
use crate::stream::Metered;
use crate::ticket::Ticket;
use crate::{Books, Budget, Claim, Code, Grant, Key, Provider, Token, body};

/// Requests in a gateway's life, which bounds its records: one a second for more than a day.
const MAX_REQUESTS: u64 = 100_000;
/// Requests that may be read and judged at once, which bounds their parsed bodies and the threads that wait on the
/// books. Further ones wait; answers that are under way do not count.
const MAX_PREPARING: usize = 8;
/// ChatGPT refuses a request that limits its output, so each reserves the most that its models write in one answer.
const CHATGPT_OUTPUT: u64 = 128_000;
/// How often a request that waits for budget asks again.
const ASK_EVERY: Duration = Duration::from_millis(250);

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
    mask: OnceLock<Mask>,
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
        body: &mut Incoming,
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
        let mut exchange = Exchange { gateway: self, route, head, ticket: Some(ticket) };
        let sent = async { exchange.send(admitted?, body, upstreams).await }.await;
        if let (Err(denial), Some(mut ticket)) = (&sent, exchange.ticket) {
            ticket.record.status = Some(denial.status().0.as_u16());
            ticket.close(&Meter::default(), Some(denial.0), &denial.1);
        }
        sent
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

/// An authenticated request.
struct Exchange<'a> {
    gateway: &'a Gateway,
    route: &'a Route,
    head: &'a Parts,
    /// Absent while the books are asked, and once the answer's body has it.
    ticket: Option<Ticket>,
}

impl Exchange<'_> {
    fn ticket(&mut self) -> &mut Ticket {
        self.ticket.as_mut().expect("the ticket is back before it is used")
    }

    async fn send(
        &mut self,
        (endpoint, key): (Endpoint, Option<&Key>),
        body: &mut Incoming,
        upstreams: &Upstreams,
    ) -> Result<Response<Content>, Denial> {
        let (gateway, route, provider) = (self.gateway, self.route, &self.route.provider);
        let (bytes, _memory) = body::read(&self.head.headers, body, &gateway.memory).await?;
        self.ticket().record.request_bytes = bytes.len() as u64;
        let preparing = gateway.preparing.acquire().await;
        let (mut is_stream, mut hides_usage) = (false, false);
        let bytes = if endpoint.work == Work::List {
            self.reserve(None).await.map(|_| Bytes::new())?
        } else {
            let mut request = Request::parse(endpoint, &bytes)?;
            let claim = self.judge(&mut request, endpoint)?;
            let unlimited = |claim| Claim { least: CHATGPT_OUTPUT, most: CHATGPT_OUTPUT, ..claim };
            let output = self.reserve(if route.is_chatgpt() { claim.map(unlimited) } else { claim }).await?;
            if claim.is_some() && !route.is_chatgpt() {
                request.limit_output(output);
            }
            (is_stream, hides_usage) = (request.is_stream(), request.ask_for_usage());
            request.edited().map_or_else(|| bytes.clone(), Bytes::from)
        };
        drop(preparing);

        let request = http::Request::builder().method(&self.head.method).uri(endpoint.target(provider, &self.head.uri));
        let mut request = request.body(bytes).map_err(|cause| Denial::malformed(cause.to_string()))?;
        *request.headers_mut() = upstream_headers(&self.head.headers, endpoint.wire, key);
        // llama.cpp closes a connection after a stream without saying so, and a POST on it could not be sent again.
        // Without TLS, a new one costs next to nothing.
        if provider.url.origin.scheme == Scheme::Http {
            request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let mask = key.map(|key| route.mask.get_or_init(|| Mask::new(&key.secret, gateway.token.expose())));
        self.ticket().is_billable = matches!(endpoint.work, Work::Generate | Work::Compact);
        let answered = timeout(provider.timeout, upstreams.send(&provider.url.origin, request, mask)).await;
        let answered =
            answered.map_err(|_| Denial(Code::Timeout, format!("no answer came in {:?}", provider.timeout)))?;
        let (mut head, content) = answered
            .map_err(|cause| {
                self.ticket().is_billable = false;
                Denial(Code::Unreachable, cause)
            })?
            .into_parts();

        let mut ticket = self.ticket.take().expect("the ticket is back before it is used");
        (ticket.record.status, ticket.record.first_byte_ms) = (Some(head.status.as_u16()), Some(ticket.elapsed_ms()));
        let text = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let is_stream = text(header::CONTENT_TYPE).map_or(is_stream, |kind| kind.contains("event-stream"));
        let reason = match text(header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u32>().ok()) {
            _ if head.status.is_success() => "its answer ended early, or in an error".to_owned(),
            Some(seconds) => format!("it answered {}, and asks to wait {seconds} s", head.status.as_u16()),
            None => format!("it answered {}", head.status.as_u16()),
        };
        head.headers.remove(header::SET_COOKIE);
        if hides_usage {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let meter = Meter::new(head.status.as_u16(), is_stream, hides_usage);
        Ok(Response::from_parts(head, Content::new(Metered::new(content, meter, ticket, provider.timeout, reason))))
    }

    /// Holds `request` to the provider's models and tools. Gives its claim, if a budget must pay for it.
    fn judge(&mut self, request: &mut Request, endpoint: Endpoint) -> Result<Option<Claim>, Denial> {
        let (gateway, provider, requested) = (self.gateway, &self.route.provider, request.model().to_owned());
        let (name, ticket) = (&provider.name, self.ticket());
        ticket.record.requested_model = Some(requested.clone());
        let model = provider.model_for(&requested).ok_or_else(|| {
            Denial(
                Code::ModelNotAllowed,
                format!("the model {requested} is not allowed; add it to `provider.{name}.models`"),
            )
        })?;
        request.set_model(model);
        request.check_tools(&provider.tools).map_err(|tool| {
            let fix = format!("to allow that, add \"{tool}\" to `provider.{name}.tools`");
            Denial(Code::ToolNotAllowed, format!("the request would have the provider itself use {tool}; {fix}"))
        })?;
        ticket.price = provider.price_of(model);
        let is_charged = gateway.is_budgeted && endpoint.work != Work::Count;
        if is_charged && gateway.needs_prices {
            if ticket.price.is_none() {
                return Err(Denial(
                    Code::Unpriced,
                    format!(
                        "the budget is in money, and {model} has no known price; set `input` and `output` (dollars for \
                         a million tokens) under [provider.{name}.price.\"{model}\"], or give the budget in tokens"
                    ),
                ));
            }
            request.check_standard_price()?;
        }
        let claim = is_charged.then(|| request.claim(ticket.price.as_ref())).transpose()?;
        ticket.record.sent_model = Some(model.to_owned());
        Ok(claim)
    }

    /// Gives the limit on output that the budgets can pay for.
    async fn reserve(&mut self, claim: Option<Claim>) -> Result<u64, Denial> {
        let deadline = Instant::now() + self.route.provider.timeout;
        loop {
            // The ticket goes along, so that if the client leaves now, it is closed after it was opened and not before.
            let (books, ticket) = (self.gateway.books.clone(), self.ticket.take());
            let asked =
                spawn_blocking(move || ticket.map(|ticket| (books.open(&ticket.record, claim.as_ref()), ticket)));
            let (grant, ticket) =
                asked.await.ok().flatten().ok_or_else(|| Denial(Code::Ledger, "the books failed".to_owned()))?;
            let ticket = self.ticket.insert(ticket);
            let (code, reason) = match grant {
                Grant::Output(output) => {
                    ticket.reserved = claim.map(|claim| (claim, output));
                    return Ok(output);
                }
                Grant::Wait if Instant::now() < deadline => {
                    sleep(ASK_EVERY).await;
                    continue;
                }
                Grant::Wait => (Code::BudgetBusy, "other requests hold all that is left of the budget".to_owned()),
                Grant::Spent(reason) => (Code::BudgetSpent, reason),
                Grant::Broken(reason) => (Code::Ledger, reason),
            };
            ticket.record.sent_model = None;
            return Err(Denial(code, reason));
        }
    }
}

impl Service for Gateway {
    fn claims(&self, origin: &Origin) -> bool {
        self.routes.iter().any(|route| route.provider.is_at(origin))
    }

    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: http::Request<Incoming>,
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
            response.extensions_mut().insert(Refusal::Malformed { detail: reason });
        }
    }
    response
}
