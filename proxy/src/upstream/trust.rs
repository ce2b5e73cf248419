//! Which upstream certificates are believed.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::authority::crypto;
use crate::{Error, Failure};

/// Where distributions keep their root certificates. The first that exists is read, at the first upstream handshake.
pub const SYSTEM_ROOTS: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Certificates to trust for upstreams: private CAs, or a server's own self-signed certificate.
///
/// It parses from PEM, of which it keeps the certificates alone, and prints and serialises as PEM.
#[derive(Clone, Debug)]
pub struct Roots(Vec<CertificateDer<'static>>);

impl FromStr for Roots {
    type Err = Error;

    fn from_str(pem: &str) -> Result<Self, Error> {
        let read = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
        let sound = read.map(|read| read.ok().filter(|der| webpki::anchor_from_trusted_cert(der).is_ok()));
        match sound.collect::<Option<Vec<_>>>() {
            None => Err(Error::new("a certificate in it is damaged")),
            Some(none) if none.is_empty() => {
                Err(Error::new("it holds no PEM certificate (-----BEGIN CERTIFICATE-----)"))
            }
            Some(certificates) => Ok(Self(certificates)),
        }
    }
}

impl fmt::Display for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for certificate in &self.0 {
            writeln!(f, "-----BEGIN CERTIFICATE-----")?;
            certificate.chunks(48).try_for_each(|line| writeln!(f, "{}", STANDARD.encode(line)))?;
            writeln!(f, "-----END CERTIFICATE-----")?;
        }
        Ok(())
    }
}

serde_as_text!(Roots);

/// Client settings that share one session cache, by the protocols that they offer.
pub(super) struct Trust {
    pub(super) http1: Arc<ClientConfig>,
    pub(super) either: Arc<ClientConfig>,
}

impl Trust {
    /// Blocks, to read the system's roots.
    pub(super) fn load(extra: &[Roots]) -> Result<Self, Failure> {
        let named: Vec<_> = extra.iter().flat_map(|roots| roots.0.iter().cloned()).collect();
        let system = SYSTEM_ROOTS.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(&system).flatten().chain(named.iter().cloned()));
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), crypto())
            .build()
            .map_err(|_| Failure::Certificate("this host has no root certificates; install ca-certificates".into()))?;
        let mut http1 = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Failure::Connect(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, named }))
            .with_no_client_auth();
        http1.alpn_protocols = vec![b"http/1.1".to_vec()];
        let mut either = http1.clone();
        either.alpn_protocols.insert(0, b"h2".to_vec());
        Ok(Self { http1: Arc::new(http1), either: Arc::new(either) })
    }
}

/// The standard verification, with one addition. `openssl req -x509` marks a self-signed server certificate as a CA,
/// which webpki refuses in a server; it is accepted if the operator named that very certificate.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki checks the dates before it comes to this error.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                if !self.named.contains(leaf) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
