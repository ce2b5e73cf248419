//! The HTTPS server behind every subject. It answers only to the real key, so a subject cannot skip its work.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::{CryptoProvider, ring};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_rustls::TlsAcceptor;

use super::client::{Client, Connection};
use crate::{Error, KEY};

pub(super) const SMALL_BYTES: usize = 1 << 10;
pub(super) const BLOCK_BYTES: usize = 1 << 20;

type ServerEnd = BufReader<tokio_rustls::server::TlsStream<TcpStream>>;

/// One cipher and one key exchange, so that all subjects do the same cryptography.
pub(super) fn crypto() -> Arc<CryptoProvider> {
    #[allow(deprecated)] // The proxy's own provider, for the reason given there.
    let all = ring::default_provider();
    Arc::new(CryptoProvider {
        cipher_suites: vec![TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![ring::kx_group::X25519],
        ..all
    })
}

pub(super) struct Upstream {
    pub(super) port: u16,
    /// A P-256 certificate for `localhost` and its key, as PEM. The peers present it too.
    pub(super) identity: String,
    /// Each response that is a stream of events, after its first one.
    streams: UnboundedReceiver<ServerEnd>,
}

impl Upstream {
    pub(super) fn start() -> Result<Self, Error> {
        let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let cert = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&signing_key)?;
        let config = rustls::ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], signing_key.serialize_der().try_into()?)?;
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (listener, acceptor) = (socket.listen(1024)?, TlsAcceptor::from(Arc::new(config)));
        let (hand_over, streams) = unbounded_channel();
        let port = listener.local_addr()?.port();
        let text: Arc<[u8]> = text().into();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(acceptor.clone(), stream, text.clone(), hand_over.clone()));
            }
        });
        Ok(Self { port, identity: cert.pem() + &signing_key.serialize_pem(), streams })
    }

    /// Both ends of a new stream of events.
    pub(super) async fn stream_to<'a>(&mut self, client: &'a Client) -> Result<(ServerEnd, Connection<'a>), Error> {
        let mut connection = client.connect().await?;
        connection.ask("/events").await?;
        connection.next_event().await?;
        Ok((self.streams.recv().await.ok_or("the upstream has stopped")?, connection))
    }
}

/// Numbers that look random, and are the same in every run.
pub(super) fn draws() -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)))
        .map(|state| (state >> 33) as usize)
}

/// Random letters and digits: the hardest text in which to look for a key.
fn text() -> Vec<u8> {
    let alphabet: Vec<_> = (0..=u8::MAX).filter(u8::is_ascii_alphanumeric).collect();
    draws().map(|draw| alphabet[draw % alphabet.len()]).take(BLOCK_BYTES).collect()
}

pub(super) async fn write_event(stream: &mut ServerEnd) -> io::Result<()> {
    stream.write_all(b"1c\r\ndata: {\"delta\": \"a token\"}\n\n\r\n").await?;
    stream.flush().await
}

async fn serve(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    text: Arc<[u8]>,
    hand_over: UnboundedSender<ServerEnd>,
) -> io::Result<()> {
    let mut stream = BufReader::new(acceptor.accept(stream).await?);
    let sized = |length| {
        format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n").into_bytes()
    };
    let small = [&sized(SMALL_BYTES), &text[..SMALL_BYTES]].concat();
    let mut head = String::new();
    loop {
        head.clear();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let path = head.split(' ').nth(1).filter(|_| head.contains(KEY)).unwrap_or_default();
        if path == "/small" {
            stream.write_all(&small).await?;
        } else if let Some(blocks) = path.strip_prefix("/large/").and_then(|blocks| blocks.parse::<usize>().ok()) {
            stream.write_all(&sized(blocks * BLOCK_BYTES)).await?;
            for _ in 0..blocks {
                stream.write_all(&text).await?;
            }
        } else if path == "/events" {
            let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
            stream.write_all(head.as_bytes()).await?;
            write_event(&mut stream).await?;
            return hand_over.send(stream).map_err(|_| io::ErrorKind::BrokenPipe.into());
        } else {
            stream.write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n").await?;
        }
        stream.flush().await?;
    }
}
