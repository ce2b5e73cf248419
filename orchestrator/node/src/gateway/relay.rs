//! Passes a colony's model calls on to the machine that has the keys.
//!
//! Each call gets a connection of its own, which begins with a frame that names the origin and goes
//! on as HTTP/1.1. The broker hands its far end to the keeper, since it cannot dial the hub itself.

use std::error::Error;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;

use http::header::{CONNECTION, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use skep_gateway::Provider;
use skep_model::gateway::GatewayPolicy;
use skep_proxy::{Content, Origin, Service, Upstreams};

use crate::link;

/// Stands in the gateway's place in a member's proxy.
pub(crate) struct Relay {
    providers: Vec<Provider>,
    keeper: UnixStream,
}

impl Relay {
    pub(crate) fn new(policy: &GatewayPolicy, keeper: OwnedFd) -> Self {
        let providers = policy.offers.iter().map(|offer| offer.provider.clone());
        Self {
            providers: providers.collect(),
            keeper: keeper.into(),
        }
    }

    async fn pass_on(
        &self,
        origin: &Origin,
        mut request: Request<Content>,
    ) -> Result<Response<Content>, Box<dyn Error + Send + Sync>> {
        let (near, far) = UnixStream::pair()?;
        link::send(&near, origin)?;
        link::send_descriptors(&self.keeper, [far.into()])?;
        near.set_nonblocking(true)?;
        let stream = TokioIo::new(tokio::net::UnixStream::from_std(near)?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);

        // A request that came as HTTP/2 has its host in the URI.
        if let Some(authority) = request.uri().authority() {
            let host = HeaderValue::from_str(authority.as_str())?;
            request.headers_mut().insert(HOST, host);
        }
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
        *request.version_mut() = Version::HTTP_11;

        let mut response = sender.send_request(request).await?;
        response.headers_mut().remove(CONNECTION);
        response.headers_mut().remove(TRANSFER_ENCODING);
        Ok(response.map(Content::new))
    }
}

impl Service for Relay {
    fn claims(&self, origin: &Origin) -> bool {
        self.providers.iter().any(|provider| provider.is_at(origin))
    }

    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: Request<Content>,
        _: Upstreams,
    ) -> Pin<Box<dyn Future<Output = Response<Content>> + Send>> {
        Box::pin(async move {
            match self.pass_on(&origin, request).await {
                Ok(response) => response,
                // Every provider's client tries again after this status.
                Err(cause) => {
                    let text = format!("skep: the fleet's hub gave no answer: {cause}\n");
                    let mut response = Response::new(Content::new(text));
                    *response.status_mut() = StatusCode::BAD_GATEWAY;
                    response
                }
            }
        })
    }
}
