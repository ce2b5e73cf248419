//! A call that skep itself makes for a colony. It passes a [`HubGateway`], and so has the same keys,
//! checks, budgets and log as a guest's.

use std::error::Error as StdError;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use skep_gateway::{Provider, Token};
use skep_model::{Context, Error, Result};
use skep_proxy::{Proxy, RootCache};

use super::{HubGateway, Keys, Passes};
use crate::LocalSpec;

/// The longest reply. A stream takes some hundred bytes for each token.
const MAX_REPLY_BYTES: usize = 2 << 20;
/// The buffer between the caller and the gateway.
const PIPE_BYTES: usize = 64 << 10;
/// How long a lookup of the provider's name may hold up a call that has been given up.
const GRACE: Duration = Duration::from_secs(1);

type Failure = Box<dyn StdError + Send + Sync>;

/// One `POST` to one of a colony's providers.
pub struct OwnCall<'a> {
    /// It must be among those that the spec gives the colony.
    pub provider: &'a Provider,
    /// Such as `/v1/messages`.
    pub path: &'a str,
    /// The request.
    pub body: &'a Value,
    /// How long the whole call may take.
    pub time_limit: Duration,
}

impl OwnCall<'_> {
    /// Returns the body of a reply that has succeeded.
    ///
    /// The colony must have no other gateway meanwhile, as each takes the reservations that it
    /// finds for those of a run that was lost.
    pub fn send(&self, spec: &LocalSpec, keys: Keys) -> Result<Bytes> {
        let token = Token::new("sk-").cannot("draw the gateway's token")?;
        let request = Request::post(self.path)
            .header(HOST, self.provider.gateway_host())
            .header(AUTHORIZATION, format!("Bearer {}", token.expose()))
            .header(CONTENT_TYPE, "application/json")
            .header("anthropic-version", "2023-06-01")
            .body(self.body.to_string())
            .cannot("build the model's request")?;

        let amendments = spec.colony().amendments_to_enforce(&spec.folders)?;
        let passes = Passes { token, keys };
        let gateway = HubGateway::open(spec, passes, &amendments, RootCache::default(), drop)?;
        let proxy = gateway.proxy();
        // The caller's own thread may be in a runtime already.
        let outcome = std::thread::scope(|scope| scope.spawn(|| self.run(proxy, request)).join());
        let refusal = gateway.close();

        let name = &self.provider.name;
        let cause = match (outcome, refusal) {
            (Ok(Ok(reply)), _) if reply.status().is_success() => return Ok(reply.into_body()),
            (_, Some((_, reason))) => reason,
            (Ok(Ok(reply)), None) => format!("{name} answered {}", describe(&reply)),
            (Ok(Err(cause)), None) => format!("the call to {name} failed: {cause}"),
            (Err(panic), None) => std::panic::resume_unwind(panic),
        };
        Err(Error::failed(cause))
    }

    fn run(&self, proxy: Proxy, request: Request<String>) -> Result<Response<Bytes>, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let exchange = self.exchange(proxy, request);
        let outcome =
            runtime.block_on(async { tokio::time::timeout(self.time_limit, exchange).await });
        // This drops a request that is still under way, which closes it in the books.
        runtime.shutdown_timeout(GRACE);
        outcome.map_err(|_| format!("no answer came in {:?}", self.time_limit))?
    }

    async fn exchange(
        &self,
        proxy: Proxy,
        request: Request<String>,
    ) -> Result<Response<Bytes>, Failure> {
        let origin = format!("https://{}", self.provider.gateway_host()).parse()?;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(async move { proxy.serve_relayed(origin, far).await });
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(near)).await?;
        tokio::spawn(connection);

        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// The status of a reply that has failed, with its message if that is in the usual place.
fn describe(reply: &Response<Bytes>) -> String {
    let status = reply.status().as_u16();
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    match body["error"]["message"].as_str() {
        Some(message) => format!("{status}: {message}"),
        None => status.to_string(),
    }
}
