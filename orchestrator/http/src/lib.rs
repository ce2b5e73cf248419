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

#[cfg(test)]
mod tests;
mod url;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body, http};
pub use url::Url;

/// How long a name may take to resolve, and then a connection to open, with its TLS handshake.
const CONNECT: Duration = Duration::from_secs(15);
/// How long a server may be silent. A forge that merges a large repository takes tens of seconds.
const SILENCE: Duration = Duration::from_secs(60);
/// Registries and forges hand a download to their storage in one or two steps.
const MAX_REDIRECTS: usize = 5;

/// Why there is no response. Of a URL it names the origin alone, since a path or a query may hold a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, a header or the root certificates cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The server's certificate is not believed. Nothing was sent.
    #[error("the certificate of {0} is not trusted ({1}); if a private CA issued it, name that CA in SSL_CERT_FILE")]
    Untrusted(String, String),
    /// No connection was made. Nothing was sent.
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, String),
    /// The exchange broke off. The server may have acted on the request.
    #[error("no whole answer from {0}: {1}")]
    Broken(String, String),
    /// The server answered with what this client does not take.
    #[error("{0} {1}")]
    Unacceptable(String, String),
}

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An HTTP/1.1 client. It goes by `HTTPS_PROXY` and `NO_PROXY`, except to loopback.
#[derive(Clone, Debug)]
pub struct Client(Agent);

impl Client {
    /// Trusts the system's roots, those in `SSL_CERT_FILE`, and `extra_roots_pem`.
    pub fn new(extra_roots_pem: Option<&[u8]>) -> Result<Self> {
        let system = skep_proxy::SYSTEM_ROOTS.iter().find_map(|path| fs::read(path).ok());
        let mut roots = certificates(&system.unwrap_or_default());
        if let Some(path) = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) {
            let unread = |cause| Error::Invalid(format!("cannot read SSL_CERT_FILE, {}: {cause}", path.display()));
            roots.extend(certificates(&fs::read(&path).map_err(unread)?));
        }
        if let Some(pem) = extra_roots_pem {
            let checked = String::from_utf8_lossy(pem).parse::<skep_proxy::Roots>();
            let checked = checked.map_err(|cause| Error::Invalid(format!("cannot use the CA file: {cause}")))?;
            roots.extend(certificates(checked.to_string().as_bytes()));
        }
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto())
            .root_certs(RootCerts::Specific(Arc::new(roots)));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("skep/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            // A write on a connection that the server has just closed would have an unknown outcome.
            .max_idle_connections(0)
            .timeout_resolve(Some(CONNECT))
            .timeout_connect(Some(CONNECT))
            .timeout_recv_response(Some(SILENCE))
            .timeout_per_read(Some(SILENCE))
            .timeout_per_write(Some(SILENCE));
        Ok(Self(config.build().into()))
    }

    /// Makes one request, and follows no redirect.
    pub fn send(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Response> {
        let url = Url::parse(url)?;
        let request = http::Request::builder().method(method).uri(url.uri().clone());
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        if body.is_empty() && matches!(method, "GET" | "HEAD" | "DELETE") {
            self.run(url, request.body(()))
        } else {
            self.run(url, request.body(body))
        }
    }

    fn run(&self, url: Url, request: http::Result<http::Request<impl ureq::AsSendBody>>) -> Result<Response> {
        let request = request.map_err(|cause| Error::Invalid(format!("cannot ask {}: {cause}", url.origin())))?;
        let mut request = self.0.configure_request(request);
        if url.is_loopback() {
            request = request.proxy(None);
        }
        let (head, body) = self.0.run(request.build()).map_err(|cause| failure(&url, cause))?.into_parts();
        Ok(Response { status: head.status.as_u16(), headers: head.headers, body, url })
    }

    /// A GET that follows up to five redirects, none from HTTPS to HTTP. `Authorization` stays with the first origin.
    pub fn get_following(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let (mut url, mut headers) = (Url::parse(url)?, headers.to_vec());
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send("GET", &url.to_string(), &headers, &[])?;
            let (301..=303 | 307 | 308, Some(location)) = (response.status, response.header("location")) else {
                return Ok(response);
            };
            let next = url.join(location)?;
            if next.origin() != url.origin() {
                headers.retain(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
            }
            url = next;
        }
        Err(Error::Unacceptable(url.origin(), format!("redirects more than {MAX_REDIRECTS} times")))
    }
}

// As in skep-proxy, which says why.
#[allow(deprecated)]
fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let items = ureq::tls::parse_pem(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)).flatten();
    items.filter_map(|item| if let PemItem::Certificate(one) = item { Some(one) } else { None }).collect()
}

fn failure(url: &Url, cause: ureq::Error) -> Error {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Rustls, Timeout};
    let tls = match &cause {
        Rustls(tls) => Some(tls),
        Io(io) => io.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    if let Some(rustls::Error::InvalidCertificate(why)) = tls {
        return Error::Untrusted(url.origin(), why.to_string());
    }
    let unsent = match &cause {
        HostNotFound | ConnectionFailed | ConnectProxyFailed(_) => true,
        Timeout(stage) => matches!(stage, ureq::Timeout::Resolve | ureq::Timeout::Connect),
        // The standard library gives a name that does not resolve no kind of its own.
        Io(io) if io.to_string().starts_with("failed to lookup address") => true,
        Io(io) => matches!(io.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable),
        _ => false,
    };
    let cause = if let Io(io) = cause { io.to_string() } else { cause.to_string() };
    if unsent { Error::Unreachable(url.origin(), cause) } else { Error::Broken(url.origin(), cause) }
}

/// A response whose body is still to be read.
pub struct Response {
    /// Its status code.
    pub status: u16,
    headers: http::HeaderMap,
    body: Body,
    url: Url,
}

impl Response {
    /// Where it came from, after any redirects.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The first value of the header `name`, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The whole body, which is an error if it has more than `limit` bytes.
    pub fn bytes(self, limit: u64) -> Result<Vec<u8>> {
        let (origin, mut bytes) = (self.url.origin(), Vec::new());
        match self.reader().take(limit.saturating_add(1)).read_to_end(&mut bytes) {
            Err(cause) => Err(Error::Broken(origin, cause.to_string())),
            Ok(read) if read as u64 > limit => Err(Error::Unacceptable(origin, format!("sent over {limit} bytes"))),
            Ok(_) => Ok(bytes),
        }
    }

    /// The body as a stream, with no limit.
    pub fn reader(self) -> impl Read + Send + 'static {
        self.body.into_reader()
    }
}
