//! Which upstream certificates are believed.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::str::FromStr;
use std::sync::{Arc, Mutex, Weak};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::client_certificate::NoCertificate;
use crate::authority::crypto;
use crate::proxy::lock;
use crate::{Error, Failure};

/// Where distributions keep their root certificates. The first that exists is read, at the first
/// upstream handshake.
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
        let pem = pem.trim_start_matches('\u{feff}');
        let mut certificates = Vec::new();
        for item in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            match item {
                Ok(der) if webpki::anchor_from_trusted_cert(&der).is_ok() => certificates.push(der),
                _ => return Err(Error::new("a certificate in it is damaged")),
            }
        }
        if certificates.is_empty() {
            return Err(Error::new(
                "it holds no PEM certificate (-----BEGIN CERTIFICATE-----)",
            ));
        }
        Ok(Self(certificates))
    }
}

impl fmt::Display for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for certificate in &self.0 {
            writeln!(f, "-----BEGIN CERTIFICATE-----")?;
            // 48 bytes make a line of 64 characters.
            for line in certificate.chunks(48) {
                writeln!(f, "{}", STANDARD.encode(line))?;
            }
            writeln!(f, "-----END CERTIFICATE-----")?;
        }
        Ok(())
    }
}

serde_as_text!(Roots);

/// The application protocols that a TLS handshake offers.
#[derive(Clone, Copy)]
pub(super) enum Offer {
    Http1,
    Http2OrHttp1,
}

/// The TLS settings towards upstreams, one for each [`Offer`]. They share one session cache.
pub(super) struct Trust {
    http1: Arc<ClientConfig>,
    either: Arc<ClientConfig>,
}

impl Trust {
    pub(super) fn config(&self, offer: Offer) -> Arc<ClientConfig> {
        match offer {
            Offer::Http1 => self.http1.clone(),
            Offer::Http2OrHttp1 => self.either.clone(),
        }
    }

    /// Trusts `extra` and the system's roots. Unless `cache` has them, it blocks to read those: from
    /// `system` if that is given, and else from [`SYSTEM_ROOTS`].
    pub(super) fn load(
        extra: &[Roots],
        system: Option<&File>,
        cache: &RootCache,
    ) -> Result<Self, Failure> {
        let named: Vec<_> = extra
            .iter()
            .flat_map(|roots| roots.0.iter().cloned())
            .collect();
        let verifier = cache.verifier_for(named, system)?;

        let mut http1 = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Failure::Connect(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(NoCertificate));
        http1.alpn_protocols = vec![b"http/1.1".to_vec()];
        http1.enable_secret_extraction = true;
        let mut either = http1.clone();
        either.alpn_protocols.insert(0, b"h2".to_vec());
        Ok(Self {
            http1: Arc::new(http1),
            either: Arc::new(either),
        })
    }
}

/// Lets the proxies of one process share the system's roots, of which each would else parse and
/// keep a copy. They are read again once no proxy has them.
#[derive(Clone, Debug, Default)]
pub struct RootCache(Arc<Mutex<Weak<Verifier>>>);

impl RootCache {
    /// The last verifier, if it is still in use and trusts the same `named` roots. Else a new one.
    fn verifier_for(
        &self,
        named: Vec<CertificateDer<'static>>,
        system: Option<&File>,
    ) -> Result<Arc<Verifier>, Failure> {
        let mut last = lock(&self.0);
        if let Some(verifier) = last.upgrade()
            && verifier.named == named
        {
            return Ok(verifier);
        }
        let verifier = Arc::new(Verifier::new(named, system)?);
        *last = Arc::downgrade(&verifier);
        Ok(verifier)
    }
}

fn read_whole(mut file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().ok()?;
    file.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The standard verification, with one addition. `openssl req -x509` marks a self-signed server
/// certificate as a CA, which webpki refuses in a server; it is accepted if the operator named that
/// very certificate.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    /// The certificates that the operator named.
    named: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(named: Vec<CertificateDer<'static>>, system: Option<&File>) -> Result<Self, Failure> {
        let system_pem = match system {
            Some(file) => read_whole(file),
            None => SYSTEM_ROOTS
                .iter()
                .find_map(|path| std::fs::read(path).ok()),
        };
        let system_pem = system_pem.unwrap_or_default();

        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(
            CertificateDer::pem_slice_iter(&system_pem)
                .flatten()
                .chain(named.iter().cloned()),
        );
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), crypto())
            .build()
            .map_err(|_| {
                Failure::Certificate(
                    "this host has no root certificates; install ca-certificates".into(),
                )
            })?;
        Ok(Self { chains, named })
    }
}

fn is_ca_used_as_leaf(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else {
        return false;
    };
    matches!(
        cause.0.downcast_ref(),
        Some(webpki::Error::CaUsedAsEndEntity)
    )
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
        let verdict = self
            .chains
            .verify_server_cert(leaf, intermediates, name, ocsp, now);
        if !verdict.as_ref().is_err_and(is_ca_used_as_leaf) {
            return verdict;
        }

        // webpki checks the dates before it comes to that error, so only the name is left to check.
        if !self.named.contains(leaf) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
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

#[cfg(test)]
mod tests {
    use super::*;

    fn one_root() -> Vec<CertificateDer<'static>> {
        let made = rcgen::generate_simple_self_signed(["private.test".to_owned()]).unwrap();
        vec![made.cert.der().clone()]
    }

    #[test]
    fn proxies_that_name_the_same_roots_share_them() {
        let cache = RootCache::default();
        let named = one_root();
        let first = cache.verifier_for(named.clone(), None).unwrap();
        assert!(Arc::ptr_eq(
            &first,
            &cache.verifier_for(named, None).unwrap()
        ));
    }

    #[test]
    fn no_proxy_gets_a_root_that_only_another_has_named() {
        let cache = RootCache::default();
        let _other = cache.verifier_for(one_root(), None).unwrap();
        let own = one_root();
        assert_eq!(cache.verifier_for(own.clone(), None).unwrap().named, own);
    }
}
