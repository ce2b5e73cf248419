//! Upstreams on loopback, a proxy in front of them, and clients.

// The proxy's own TLS provider, for the reason given there.
#![allow(deprecated)]

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use skep_proxy::{Builder, Credential, Event, Policy, Proxy, Refusal, Secret};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const REAL: &str = "made-up-value-for-tests-0123456789";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub type ServerTls = tokio_rustls::server::TlsStream<TcpStream>;
pub type ClientTls = tokio_rustls::client::TlsStream<DuplexStream>;

/// The upstreams' certificate.
pub static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["api.test", "other.test", "127.0.0.1"].map(String::from)).unwrap()
});

pub fn token(value: &str) -> Credential {
    Credential::token(Secret::new(value.to_owned())).unwrap()
}

pub fn acceptor(identity: &CertifiedKey<KeyPair>, protocol: &str) -> TlsAcceptor {
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key);
    let mut config = config.unwrap();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

pub fn trusting(pem: &str, protocol: &str) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

pub struct Upstream {
    pub port: u16,
    accepted: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Upstream {
    /// For tests in which nothing is dialled.
    pub fn absent() -> Self {
        Self { port: 1, accepted: Arc::default(), requests: Arc::default() }
    }

    pub async fn tcp<F: Future<Output = ()> + Send + 'static>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let upstream = Self { port: listener.local_addr().unwrap().port(), ..Self::absent() };
        let accepted = upstream.accepted.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                accepted.fetch_add(1, Ordering::Relaxed);
                stream.set_nodelay(true).unwrap();
                tokio::spawn(serve(stream));
            }
        });
        upstream
    }

    pub async fn tls_as<F: Future<Output = ()> + Send + 'static>(
        acceptor: TlsAcceptor,
        serve: impl Fn(ServerTls) -> F + Clone + Send + 'static,
    ) -> Self {
        Self::tcp(move |stream| {
            let (accepting, serve) = (acceptor.accept(stream), serve.clone());
            async move {
                if let Ok(stream) = accepting.await {
                    serve(stream).await;
                }
            }
        })
        .await
    }

    pub async fn tls<F: Future<Output = ()> + Send + 'static>(
        serve: impl Fn(ServerTls) -> F + Clone + Send + 'static,
    ) -> Self {
        Self::tls_as(acceptor(&IDENTITY, "http/1.1"), serve).await
    }

    /// Records each request, and answers it with these very bytes. After `Connection: close`, it closes.
    pub async fn answering(answer: impl Into<Bytes>) -> Self {
        let (answer, requests) = (answer.into(), Arc::<Mutex<Vec<String>>>::default());
        let recorded = requests.clone();
        let upstream = Self::tls(move |mut stream| {
            let (answer, recorded) = (answer.clone(), recorded.clone());
            async move {
                while let Some(request) = read_message(&mut stream).await {
                    recorded.lock().unwrap().push(request);
                    let written = stream.write_all(&answer).await.and(stream.flush().await);
                    if written.is_err() || memchr::memmem::find(&answer, b"Connection: close").is_some() {
                        break;
                    }
                }
                let _ = stream.shutdown().await;
            }
        });
        Self { requests, ..upstream.await }
    }

    /// A hyper server that speaks only `protocol`.
    pub async fn hyper<F: Future<Output = Response<Fed>> + Send + 'static>(
        protocol: &'static str,
        handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Self {
        Self::tls_as(acceptor(&IDENTITY, protocol), move |stream| {
            let (handle, stream) = (handle.clone(), TokioIo::new(stream));
            let service = hyper::service::service_fn(move |request| {
                let handling = handle(request);
                async move { Ok::<_, Infallible>(handling.await) }
            });
            async move {
                let _ = match protocol {
                    "h2" => {
                        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                            .serve_connection(stream, service)
                            .await
                    }
                    _ => hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await,
                };
            }
        })
        .await
    }

    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    /// The requests since the last call, joined.
    pub fn seen(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }
}

/// A body that a test feeds frame by frame.
pub struct Fed(mpsc::Receiver<Frame<Bytes>>);

impl Fed {
    pub fn new() -> (mpsc::Sender<Frame<Bytes>>, Self) {
        let (sender, frames) = mpsc::channel(1);
        (sender, Self(frames))
    }

    pub fn whole(text: impl Into<Bytes>) -> Self {
        let (sender, body) = Self::new();
        sender.try_send(Frame::data(text.into())).unwrap();
        body
    }
}

impl Body for Fed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|frame| frame.map(Ok))
    }
}

pub async fn text(body: Incoming) -> String {
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Reads up to and with `end`, or `None` if the stream ends first.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(stream.read_u8().await.ok()?);
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// An HTTP/1 head, with the body if it has a length.
pub async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> Option<String> {
    let head = read_until(stream, "\r\n\r\n").await?;
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.ok()?;
    Some(head + &String::from_utf8_lossy(&body))
}

/// Sends `request`, half-closes, and gives all that comes back, even if that breaks off.
pub async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: impl AsRef<[u8]>) -> String {
    let _ = stream.write_all(request.as_ref()).await.and(stream.shutdown().await);
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8_lossy(&answer).into_owned()
}

/// A proxy for which `api.test` and `other.test` are on loopback.
pub struct Rig {
    pub proxy: Proxy,
    pub port: u16,
    events: watch::Receiver<Vec<Event>>,
}

impl Rig {
    /// Each rule is `allow RULE`, `deny RULE` or `bind BINDING`, and `PORT` in it stands for the upstream's.
    pub fn new(upstream: &Upstream, rules: &[&str]) -> Self {
        Self::with(upstream, rules, |builder| builder)
    }

    /// `api.test` is allowed, and has the secret `KEY`.
    pub fn guarding(upstream: &Upstream) -> Self {
        Self::new(upstream, &["allow api.test:PORT", "bind KEY@api.test"])
    }

    pub fn with(upstream: &Upstream, rules: &[&str], adjust: impl FnOnce(Builder) -> Builder) -> Self {
        let rules: Vec<_> = rules.iter().map(|rule| rule.replace("PORT", &upstream.port.to_string())).collect();
        let (sink, events) = watch::channel(Vec::new());
        let mut builder = Proxy::builder(policy(&rules))
            .roots(IDENTITY.cert.pem().parse().unwrap())
            .resolver(|_| Ok(vec![Ipv4Addr::LOCALHOST.into()]))
            .events(move |event| sink.send_modify(|events| events.push(event)));
        if rules.iter().any(|rule| rule.starts_with("bind KEY@")) {
            builder = builder.secret("KEY", token(REAL));
        }
        Self { proxy: adjust(builder).build().unwrap(), port: upstream.port, events }
    }

    pub fn placeholder(&self) -> &str {
        self.proxy.placeholders().next().unwrap().1
    }

    pub fn open(&self, host: &str) -> DuplexStream {
        let (client, stream) = tokio::io::duplex(256 << 10);
        let (proxy, host, port) = (self.proxy.clone(), host.to_owned(), self.port);
        tokio::spawn(async move { proxy.serve(&host, port, stream).await });
        client
    }

    pub fn open_as_proxy_client(&self) -> DuplexStream {
        let (client, stream) = tokio::io::duplex(256 << 10);
        let proxy = self.proxy.clone();
        tokio::spawn(async move { proxy.serve_proxy_client(stream).await });
        client
    }

    /// TLS by a client that trusts only the proxy's CA.
    pub async fn secure(&self, stream: DuplexStream, name: &str, protocol: &str) -> ClientTls {
        trusting(self.proxy.ca_pem(), protocol).connect(name.to_owned().try_into().unwrap(), stream).await.unwrap()
    }

    pub async fn tls(&self, host: &str) -> ClientTls {
        self.secure(self.open(host), host, "http/1.1").await
    }

    pub async fn http2(&self) -> hyper::client::conn::http2::SendRequest<Fed> {
        let stream = TokioIo::new(self.secure(self.open("api.test"), "api.test", "h2").await);
        let (sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender
    }

    /// A request to `api.test`. `line` is its method and target, and each of `headers` ends in a line break.
    pub async fn ask(&self, line: &str, headers: &str) -> String {
        exchange(self.tls("api.test").await, format!("{line} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n")).await
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.borrow().clone()
    }

    /// Waits for the first refusal.
    pub async fn refusal(&self) -> Refusal {
        let mut events = self.events.clone();
        let events = events.wait_for(|events| events.iter().any(Event::is_refusal)).await.unwrap();
        let refusal =
            |event: &Event| if let Event::Refused { refusal, .. } = event { Some(refusal.clone()) } else { None };
        events.iter().find_map(refusal).unwrap()
    }
}

pub fn policy(rules: &[impl AsRef<str>]) -> Policy {
    rules.iter().fold(Policy::default(), |policy, rule| match rule.as_ref().split_once(' ').unwrap() {
        ("allow", rule) => policy.allow(rule.parse().unwrap()).unwrap(),
        ("deny", rule) => policy.deny(rule.parse().unwrap()),
        (_, binding) => policy.bind(binding.parse().unwrap()),
    })
}

/// Asserts that `text` has each of `present`, and none of `absent`.
#[track_caller]
pub fn check(text: &str, present: &[&str], absent: &[&str]) {
    present.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part:?} is in:\n{text}"));
}
