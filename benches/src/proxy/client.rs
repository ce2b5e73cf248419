//! The load: an HTTP/1.1 or HTTP/2 client that verifies certificates, never resumes a session, and checks
//! every answer.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::upstream::{Upstream, crypto};
use crate::{Error, KEY};

/// Large enough never to hold a download up on loopback.
const HTTP2_WINDOW: u32 = 8 << 20;

/// How to reach the upstream through one subject.
pub(super) struct Client {
    port: u16,
    /// The upstream's port, for a subject that must be asked for it with `CONNECT`.
    pub(super) tunnel_to: Option<u16>,
    config: Arc<rustls::ClientConfig>,
    /// What it sends as its key: a placeholder, or with no proxy the real one.
    key: String,
}

impl Client {
    pub(super) fn new(port: u16, trusted_pem: &[u8], key: &str) -> Result<Self, Error> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(trusted_pem)?)?;
        let builder = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            port,
            tunnel_to: None,
            config: config.into(),
            key: key.to_owned(),
        })
    }

    /// A client with no proxy before it.
    pub(super) fn direct(upstream: &Upstream) -> Result<Self, Error> {
        Self::new(upstream.port, upstream.identity.as_bytes(), KEY)
    }

    pub(super) async fn connect(&self) -> Result<Connection<'_>, Error> {
        Ok(Connection {
            stream: self.open(self.config.clone()).await?,
            key: &self.key,
            line: String::new(),
        })
    }

    pub(super) async fn connect_http2(&self) -> Result<Http2Connection, Error> {
        let mut config = (*self.config).clone();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(HTTP2_WINDOW)
            .initial_connection_window_size(HTTP2_WINDOW)
            .handshake(self.open(config.into()).await?)
            .await?;
        tokio::spawn(connection);
        Ok(Http2Connection {
            sender,
            authorization: format!("Bearer {}", self.key).try_into()?,
        })
    }

    async fn open(
        &self,
        config: Arc<rustls::ClientConfig>,
    ) -> Result<TlsStream<BufReader<TcpStream>>, Error> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        stream.set_nodelay(true)?;
        let mut line = String::new();
        if let Some(port) = self.tunnel_to {
            let request = format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\n");
            stream.write_all(request.as_bytes()).await?;
            read_success(&mut BufReader::new(&mut stream), &mut line).await?;
        }

        let buffered = BufReader::with_capacity(32 << 10, stream);
        let handshake = TlsConnector::from(config).connect("localhost".try_into()?, buffered);
        Ok(handshake.await?)
    }
}

/// Clones make their requests on the same connection.
#[derive(Clone)]
pub(super) struct Http2Connection {
    sender: h2::client::SendRequest<bytes::Bytes>,
    authorization: http::HeaderValue,
}

impl Http2Connection {
    /// Fetches `path`, whose body must have exactly `length` bytes.
    pub(super) async fn get(&mut self, path: &str, length: usize) -> Result<(), Error> {
        let request = http::Request::get(format!("https://localhost{path}"))
            .header("user-agent", "skep-bench")
            .header("accept", "*/*")
            .header("authorization", &self.authorization)
            .body(())?;
        std::future::poll_fn(|cx| self.sender.poll_ready(cx)).await?;
        let response = self.sender.send_request(request, true)?.0.await?;
        if response.status() != 200 {
            return Err(format!("the answer was {}", response.status()).into());
        }

        let mut body = response.into_body();
        let mut arrived = 0;
        while let Some(data) = body.data().await {
            let count = data?.len();
            body.flow_control().release_capacity(count)?;
            arrived += count;
        }
        if arrived != length {
            return Err("a body has the wrong length".into());
        }
        Ok(())
    }
}

pub(super) struct Connection<'a> {
    stream: TlsStream<BufReader<TcpStream>>,
    key: &'a str,
    /// A buffer for heads and events, reused so that reading allocates nothing.
    line: String,
}

impl Connection<'_> {
    /// Sends a request, and reads the head of its answer.
    pub(super) async fn ask(&mut self, path: &str) -> Result<(), Error> {
        let headers = "Host: localhost\r\nUser-Agent: skep-bench\r\nAccept: */*";
        let request = format!(
            "GET {path} HTTP/1.1\r\n{headers}\r\nAuthorization: Bearer {}\r\n\r\n",
            self.key
        );
        self.stream.write_all(request.as_bytes()).await?;
        self.stream.flush().await?;
        read_success(&mut self.stream, &mut self.line).await
    }

    /// Fetches `path`, whose body must have exactly `length` bytes.
    pub(super) async fn get(&mut self, path: &str, mut length: usize) -> Result<(), Error> {
        self.ask(path).await?;
        while length > 0 {
            let arrived = self.stream.fill_buf().await?.len();
            if arrived == 0 || arrived > length {
                return Err("a body has the wrong length".into());
            }
            length -= arrived;
            self.stream.consume(arrived);
        }
        Ok(())
    }

    pub(super) async fn next_event(&mut self) -> Result<(), Error> {
        self.line.clear();
        while !self.line.ends_with("\n\n") {
            if self.stream.read_line(&mut self.line).await? == 0 {
                return Err("a stream of events ended".into());
            }
        }
        Ok(())
    }

    pub(super) async fn close(mut self) -> Result<(), Error> {
        Ok(self.stream.shutdown().await?)
    }
}

/// Reads the head of a response into `head`, and fails unless its status is 200.
async fn read_success(
    stream: &mut (impl AsyncBufRead + Unpin),
    head: &mut String,
) -> Result<(), Error> {
    head.clear();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(head).await? == 0 {
            break;
        }
    }
    if head.starts_with("HTTP/1.1 200") {
        Ok(())
    } else {
        Err(format!("the answer was {:?}", head.lines().next()).into())
    }
}
