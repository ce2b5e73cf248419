//! An authenticated request's way through the gateway: judged, paid for, sent and metered.

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, header};
use skep_proxy::{Content, Mask, Scheme, Upstreams};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::{Gateway, Route};
use crate::credentials::upstream_headers;
use crate::endpoint::{Endpoint, Work};
use crate::meter::Meter;
use crate::record::Denial;
use crate::request::Request;
use crate::stream::Metered;
use crate::ticket::Ticket;
use crate::{Claim, Code, Grant, Key, body};

/// ChatGPT refuses a request that limits its output, so each reserves the most that its models write in one answer.
const CHATGPT_OUTPUT: u64 = 128_000;
/// How often a request that waits for budget asks again.
const ASK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Exchange<'a> {
    gateway: &'a Gateway,
    route: &'a Route,
    head: &'a Parts,
    /// Absent while the books are asked, and once the answer's body has it.
    ticket: Option<Ticket>,
}

/// A body that has been judged and paid for.
#[derive(Default)]
struct Prepared {
    body: Bytes,
    is_stream: bool,
    /// The gateway has asked for the event with the counts, and the client has not.
    hides_usage: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(gateway: &'a Gateway, route: &'a Route, head: &'a Parts, ticket: Ticket) -> Self {
        Self { gateway, route, head, ticket: Some(ticket) }
    }

    /// A denial goes on record, also if it is that of `admitted`.
    pub(super) async fn run(
        mut self,
        admitted: Result<(Endpoint, Option<&Key>), Denial>,
        body: &mut Content,
        upstreams: &Upstreams,
    ) -> Result<Response<Content>, Denial> {
        let outcome = async {
            let (endpoint, key) = admitted?;
            let (bytes, _memory) = body::read(&self.head.headers, body, &self.gateway.memory).await?;
            let prepared = self.prepare(endpoint, bytes).await?;
            let answer = self.send(endpoint, key, prepared.body, upstreams).await?;
            Ok(self.meter(answer, prepared.is_stream, prepared.hides_usage))
        };
        let outcome: Result<_, Denial> = outcome.await;
        if let (Err(denial), Some(mut ticket)) = (&outcome, self.ticket) {
            ticket.record.status = Some(denial.status().0.as_u16());
            ticket.close(&Meter::default(), Some(denial.0), &denial.1);
        }
        outcome
    }

    fn ticket(&mut self) -> &mut Ticket {
        self.ticket.as_mut().expect("the ticket is back before it is used")
    }

    async fn prepare(&mut self, endpoint: Endpoint, bytes: Bytes) -> Result<Prepared, Denial> {
        self.ticket().record.request_bytes = bytes.len() as u64;
        let _turn = self.gateway.preparing.acquire().await;
        if endpoint.work == Work::List {
            return self.reserve(None).await.map(|_| Prepared::default());
        }
        let mut request = Request::parse(endpoint, &bytes)?;
        match self.judge(&mut request, endpoint)? {
            Some(claim) if self.route.is_chatgpt() => {
                self.reserve(Some(Claim { least: CHATGPT_OUTPUT, most: CHATGPT_OUTPUT, ..claim })).await?;
            }
            Some(claim) => request.limit_output(self.reserve(Some(claim)).await?),
            None => drop(self.reserve(None).await?),
        }
        let (is_stream, hides_usage) = (request.is_stream(), request.ask_for_usage());
        Ok(Prepared { body: request.edited().map_or_else(|| bytes.clone(), Bytes::from), is_stream, hides_usage })
    }

    async fn send(
        &mut self,
        endpoint: Endpoint,
        key: Option<&Key>,
        body: Bytes,
        upstreams: &Upstreams,
    ) -> Result<Response<Content>, Denial> {
        let (token, route, provider) = (&self.gateway.token, self.route, &self.route.provider);
        let request = http::Request::builder().method(&self.head.method).uri(endpoint.target(provider, &self.head.uri));
        let mut request = request.body(body).map_err(|cause| Denial::malformed(cause.to_string()))?;
        *request.headers_mut() = upstream_headers(&self.head.headers, endpoint.wire, key);
        // llama.cpp closes a connection after a stream without saying so, and a POST on it could not be sent again.
        // Without TLS, a new one costs next to nothing.
        if provider.url.origin.scheme == Scheme::Http {
            request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let mask = key.map(|key| route.mask.get_or_init(|| Mask::new(&key.secret, token.expose())).as_ref());
        let mask = mask.transpose().map_err(|cause| Denial(Code::Auth, format!("the token is unusable: {cause}")))?;
        self.ticket().is_billable = matches!(endpoint.work, Work::Generate | Work::Compact);
        match timeout(provider.timeout, upstreams.send(&provider.url.origin, request, mask)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(cause)) => {
                self.ticket().is_billable = false;
                Err(Denial(Code::Unreachable, cause.to_string()))
            }
            Err(_) => Err(Denial(Code::Timeout, format!("no answer came in {:?}", provider.timeout))),
        }
    }

    /// Hands the ticket to the answer's body.
    fn meter(&mut self, answer: Response<Content>, asked_for_stream: bool, hides_usage: bool) -> Response<Content> {
        let (mut head, content) = answer.into_parts();
        let status = head.status.as_u16();
        let mut ticket = self.ticket.take().expect("the ticket is back before it is used");
        (ticket.record.status, ticket.record.first_byte_ms) = (Some(status), Some(ticket.elapsed_ms()));
        let text = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let is_stream = text(header::CONTENT_TYPE).map_or(asked_for_stream, |kind| kind.contains("event-stream"));
        let reason = match text(header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u32>().ok()) {
            _ if head.status.is_success() => "its answer ended early, or in an error".to_owned(),
            Some(seconds) => format!("it answered {status}, and asks to wait {seconds} s"),
            None => format!("it answered {status}"),
        };
        head.headers.remove(header::SET_COOKIE);
        if hides_usage {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let (meter, patience) = (Meter::new(status, is_stream, hides_usage), self.route.provider.timeout);
        Response::from_parts(head, Content::new(Metered::new(content, meter, ticket, patience, reason)))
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
