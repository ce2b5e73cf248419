//! Both ends of a connection in memory, for the tests and the fuzzer.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ContentType, RootCertStore, ServerConfig, SupportedCipherSuite};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::Tls;
use crate::authority::crypto;
use crate::wire::Wire;

/// The suites that a server with an ECDSA key can agree on.
pub(super) static SETTINGS: LazyLock<Vec<Settings>> = LazyLock::new(|| {
    let suites = crypto().cipher_suites.clone().into_iter();
    suites
        .filter(|suite| suite.usable_for_signature_algorithm(rustls::SignatureAlgorithm::ECDSA))
        .map(Settings::only)
        .collect()
});

/// A server and a client that trusts it, which know one cipher suite.
pub(super) struct Settings {
    pub(super) server: Arc<ServerConfig>,
    pub(super) client: Arc<ClientConfig>,
}

impl Settings {
    fn only(suite: SupportedCipherSuite) -> Self {
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![suite],
            ..Arc::unwrap_or_clone(crypto())
        });
        let identity = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let certificate = identity.cert.der().clone();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[suite.version()])
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap();
        server.enable_secret_extraction = true;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[suite.version()])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.enable_secret_extraction = true;
        Self {
            server: server.into(),
            client: client.into(),
        }
    }

    /// The server's end and the client's, with room for `in_flight` bytes between them.
    pub(super) async fn pair(&self, in_flight: usize) -> (Tls, Tls) {
        let (one, other) = tokio::io::duplex(in_flight);
        let server = super::accept(wire(one), self.server.clone());
        let client = super::connect(wire(other), self.client.clone(), name());
        tokio::try_join!(server, client).unwrap()
    }
}

pub(super) fn name() -> ServerName<'static> {
    "a.test".try_into().unwrap()
}

pub(super) fn wire(stream: DuplexStream) -> Wire {
    Wire::new(Box::new(stream), Duration::from_secs(600))
}

impl Tls {
    /// Seals any record, as only a hostile peer would.
    pub(super) fn seal_any(&mut self, kind: ContentType, plaintext: &[u8]) {
        let writing = &mut self.writing;
        let write = |record: &mut Vec<u8>| record.extend(plaintext);
        writing.keys.seal(kind, &mut writing.sealed, write).unwrap();
    }
}

/// Has a peer that holds the keys send records. The first byte picks the cipher suite and the side,
/// and the byte 0xfe parts the records. Each starts with its type, or with 0 for bytes that go on
/// the wire as they are. Only data may come out, and in its order.
pub(crate) async fn fuzz_records(input: &[u8], step: usize) {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let settings = &SETTINGS[usize::from(choice / 2) % SETTINGS.len()];
    let (mut peer, mut reader) = settings.pair(1 << 20).await;
    if choice % 2 == 1 {
        std::mem::swap(&mut peer, &mut reader);
    }

    let mut data = Vec::new();
    for record in input[..input.len().min(32 << 10)].split(|&byte| byte == 0xfe) {
        let Some((&kind, plaintext)) = record.split_first() else {
            continue;
        };
        if kind == 0 {
            peer.writing.sealed.extend(plaintext);
            continue;
        }
        peer.seal_any(kind.into(), plaintext);
        if ContentType::from(kind) == ContentType::ApplicationData {
            data.extend_from_slice(plaintext);
        }
    }
    peer.shutdown().await.unwrap();

    let mut read = Vec::new();
    let mut piece = vec![0; step * step];
    while let Ok(count @ 1..) = reader.read(&mut piece).await {
        read.extend_from_slice(&piece[..count]);
    }
    assert!(data.starts_with(&read));
}
