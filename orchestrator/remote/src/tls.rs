//! Ends TLS for the one name, and answers the CA's check of that name.

use std::io;
use std::sync::Arc;

use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use skep_model::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::settings::HostName;

/// The protocol that a CA asks for when it checks a name (RFC 8737).
const ACME: &[u8] = b"acme-tls/1";
const HTTP: &[u8] = b"http/1.1";

/// What is shown to one kind of client, once there is something to show.
type Identity = watch::Sender<Option<Arc<ServerConfig>>>;

pub(crate) struct Tls {
    pub(crate) host: HostName,
    for_visitors: Identity,
    for_ca: Identity,
}

impl Tls {
    pub(crate) fn new(host: HostName) -> Self {
        Self {
            host,
            for_visitors: Identity::new(None),
            for_ca: Identity::new(None),
        }
    }

    /// Shows this certificate from the next handshake on.
    pub(crate) fn show(&self, certificate: CertifiedKey) -> Result<()> {
        self.for_visitors
            .send_replace(Some(config(certificate, HTTP)?));
        Ok(())
    }

    /// Answers the CA with a certificate that holds `digest`, the answer to its challenge.
    pub(crate) fn offer_proof(&self, digest: &[u8]) -> Result<()> {
        let answering = "answer the CA's challenge";
        let mut params = CertificateParams::new([self.host.to_string()]).cannot(answering)?;
        params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
        let key = KeyPair::generate().cannot(answering)?;
        let certificate = params.self_signed(&key).cannot(answering)?;

        // `CertifiedKey::from_der` would refuse the extension, which is critical and unknown to it.
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let key = skep_http::crypto()
            .key_provider
            .load_private_key(key.into());
        let proof = CertifiedKey::new(vec![certificate.into()], key.cannot(answering)?);
        self.for_ca.send_replace(Some(config(proof, ACME)?));
        Ok(())
    }

    pub(crate) fn withdraw_proof(&self) {
        self.for_ca.send_replace(None);
    }

    /// Shakes hands. `None` if the client was the CA, which wants nothing more.
    pub(crate) async fn accept(
        &self,
        stream: UnixStream,
    ) -> io::Result<Option<TlsStream<UnixStream>>> {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let hello = begun.client_hello();
        if hello.server_name() != Some(self.host.as_str()) {
            return Err(io::Error::other("the client asks for another name"));
        }

        let is_ca = hello.alpn().is_some_and(|offered| offered.eq([ACME]));
        let identity = if is_ca {
            &self.for_ca
        } else {
            &self.for_visitors
        };
        let Some(config) = identity.borrow().clone() else {
            return Err(io::Error::other("there is no certificate to show"));
        };

        let mut stream = begun.into_stream(config).await?;
        if is_ca {
            stream.shutdown().await?;
            return Ok(None);
        }
        Ok(Some(stream))
    }
}

fn config(certificate: CertifiedKey, protocol: &[u8]) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(skep_http::crypto())
        .with_safe_default_protocol_versions()
        .cannot("set up TLS")?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)));
    config.alpn_protocols = vec![protocol.to_vec()];
    Ok(Arc::new(config))
}
