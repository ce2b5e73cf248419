//! The one HTTP client with which skep itself calls forges, registries and webhooks.
//!
//! ```no_run
//! let client = skep_http::Client::new(None)?;
//! let response = client.send("GET", "https://example.com/", &[("accept", "text/html")], &[])?;
//! if response.status == 200 {
//!     let page = response.bytes(1 << 20)?;
//! }
//! # Ok::<(), skep_http::Error>(())
//! ```
//!
//! It blocks. A status is never an error, and a request is never repeated.

#![forbid(unsafe_code)]

mod error;
mod response;
#[cfg(test)]
mod tests;
mod url;

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

pub use error::{Error, Result};
pub use response::Response;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, http};
pub use url::Url;

/// How long a name may take to resolve, and then a connection to open, with its TLS handshake.
const CONNECT: Duration = Duration::from_secs(15);
/// How long a server may be silent. A forge that merges a large repository takes tens of seconds.
const SILENCE: Duration = Duration::from_secs(60);
/// The most redirects that are followed. Registries and forges hand a download to their storage in
/// one or two steps.
const MAX_REDIRECTS: usize = 5;

/// An HTTP/1.1 client. It goes by `HTTPS_PROXY` and `NO_PROXY`, except to loopback.
#[derive(Clone, Debug)]
pub struct Client(Agent);

impl Client {
    /// Trusts the system's roots, those in `SSL_CERT_FILE`, and `extra_roots_pem`.
    pub fn new(extra_roots_pem: Option<&[u8]>) -> Result<Self> {
        Ok(Self::with_tls(trusted_roots(extra_roots_pem)?, None))
    }

    /// Trusts only `roots_pem`, and shows the certificate and the key in `identity_pem`.
    pub fn private(roots_pem: &[u8], identity_pem: &[u8]) -> Result<Self> {
        let key = PrivateKey::from_pem(identity_pem)
            .map_err(|cause| Error::Invalid(format!("cannot use the client's key: {cause}")))?;
        let identity = ClientCert::new_with_certs(&certificates(identity_pem), key);
        Ok(Self::with_tls(certificates(roots_pem), Some(identity)))
    }

    fn with_tls(roots: Vec<Certificate<'static>>, identity: Option<ClientCert>) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto())
            .client_cert(identity)
            .root_certs(RootCerts::Specific(Arc::new(roots)));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("skep/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            // No connection is kept for reuse. A write on one that the server has just closed would
            // have an unknown outcome.
            .max_idle_connections(0)
            .timeout_resolve(Some(CONNECT))
            .timeout_connect(Some(CONNECT))
            .timeout_recv_response(Some(SILENCE))
            .timeout_per_read(Some(SILENCE))
            .timeout_per_write(Some(SILENCE));
        Self(config.build().into())
    }

    /// Makes one request, and follows no redirect.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response> {
        let url = Url::parse(url)?;
        let mut request = http::Request::builder()
            .method(method)
            .uri(url.uri().clone());
        for &(name, value) in headers {
            request = request.header(name, value);
        }

        // These methods usually have no body, so an empty one is left out rather than sent.
        if body.is_empty() && matches!(method, "GET" | "HEAD" | "DELETE") {
            self.run(url, request.body(()))
        } else {
            self.run(url, request.body(body))
        }
    }

    /// Sends a request, unless building it has failed.
    fn run(
        &self,
        url: Url,
        request: http::Result<http::Request<impl ureq::AsSendBody>>,
    ) -> Result<Response> {
        let request = request
            .map_err(|cause| Error::Invalid(format!("cannot ask {}: {cause}", url.origin())))?;
        let method = request.method().clone();
        let mut request = self.0.configure_request(request);
        if url.is_loopback() {
            request = request.proxy(None);
        }
        let outcome = self.0.run(request.build());

        // The path, the query and the headers stay out of the log, since each may hold a secret.
        let status = outcome.as_ref().ok().map(|answer| answer.status().as_u16());
        tracing::debug!(%method, origin = url.origin(), status, "request");
        match outcome {
            Ok(response) => Ok(Response::new(response, url)),
            Err(cause) => Err(Error::from_ureq(&url, cause)),
        }
    }

    /// A GET that follows up to five redirects, none from HTTPS to HTTP. `Authorization` stays with
    /// the first origin.
    pub fn get_following(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let mut url = Url::parse(url)?;
        let mut headers = headers.to_vec();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send("GET", &url.to_string(), &headers, &[])?;
            let Some(location) = response.redirect_location() else {
                return Ok(response);
            };
            let next = url.join(location)?;
            if next.origin() != url.origin() {
                headers.retain(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
            }
            url = next;
        }
        Err(Error::Unacceptable(
            url.origin(),
            format!("redirects more than {MAX_REDIRECTS} times"),
        ))
    }
}

/// The TLS provider. rustls deprecates ring, which is used for the reasons that skep-proxy's
/// `authority.rs` gives.
#[allow(deprecated)]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The system's roots, then those in `SSL_CERT_FILE`, and then those in `extra_pem`.
fn trusted_roots(extra_pem: Option<&[u8]>) -> Result<Vec<Certificate<'static>>> {
    let system = skep_proxy::SYSTEM_ROOTS
        .iter()
        .find_map(|path| fs::read(path).ok());
    let mut roots = certificates(&system.unwrap_or_default());

    if let Some(path) = env::var_os("SSL_CERT_FILE")
        && !path.is_empty()
    {
        let pem = fs::read(&path).map_err(|cause| {
            let path = path.display();
            Error::Invalid(format!("cannot read SSL_CERT_FILE, {path}: {cause}"))
        })?;
        roots.extend(certificates(&pem));
    }

    if let Some(pem) = extra_pem {
        // Unlike the files above, this one is an error if it is damaged or holds no certificate.
        let checked: skep_proxy::Roots = skep_text::decode_lossy(pem)
            .parse()
            .map_err(|cause| Error::Invalid(format!("cannot use the CA file: {cause}")))?;
        roots.extend(certificates(checked.to_string().as_bytes()));
    }
    Ok(roots)
}

/// The certificates in `pem`. Whatever else it holds is skipped.
fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let pem = skep_text::decode_lossy(pem);
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let Ok(PemItem::Certificate(certificate)) = item {
            certificates.push(certificate);
        }
    }
    certificates
}
