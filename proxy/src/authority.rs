//! The proxy's own certificate authority. Its key exists only in this process's memory.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::crypto::{CryptoProvider, ring as provider};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{CipherSuite, ServerConfig};
use time::{Duration, OffsetDateTime};

use crate::proxy::lock;
use crate::secrets::random;
use crate::{Error, Host};

/// How long before its making a certificate is valid. A client's clock may be off by any time zone
/// and more.
const BACKDATED: Duration = Duration::days(2);
/// How long a certificate is valid. Some clients accept at most 398 days for a leaf.
const LIFETIME: Duration = Duration::days(365);

/// The TLS provider, towards both clients and upstreams. It prefers AES-128-GCM, which is the
/// fastest.
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    // rustls deprecates ring for having no post-quantum key exchange. aws-lc-rs has one, and the
    // same interface. But its C build is long, and by default it gathers CPU jitter in each new
    // process, which would slow every start.
    #[allow(deprecated)]
    let mut crypto = provider::default_provider();
    crypto
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(crypto)
}

/// A proxy's CA, which issues a leaf certificate for each host that the proxy answers as.
///
/// A proxy makes its own, unless it is [given one](crate::Builder::authority).
pub struct Authority {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
    /// All leaves share one key, so a new host costs one signature.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    /// The TLS settings that all hosts share. They lack only a certificate.
    template: ServerConfig,
    /// The settings of the latest hosts, newest first.
    leaves: Mutex<VecDeque<(Host, Arc<ServerConfig>)>>,
}

impl Authority {
    /// Draws the keys of a new CA.
    pub fn new() -> Result<Self, Error> {
        Self::generate()
            .map_err(|cause| Error::new(format_args!("cannot make the proxy's CA: {cause}")))
    }

    /// The CA's certificate, as PEM.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    fn generate() -> Result<Self, Box<dyn std::error::Error>> {
        // rcgen's default is P-384, which costs thirty times as much at each start and in each
        // handshake.
        let ca_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let leaf_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;

        // Clients find an issuer by name, so two CAs in one trust store must not share it.
        let ca_name = format!("skep proxy CA {:016x}", u64::from_le_bytes(random()?));
        let mut params = certificate_params(Vec::new(), &ca_name)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let pem = params.self_signed(&ca_key)?.pem();

        let leaf_signer = provider::sign::any_ecdsa_type(&leaf_key.serialized_der().try_into()?)?;
        let template = server_template(leaf_signer.clone())?;
        Ok(Self {
            pem,
            issuer: Issuer::new(params, ca_key),
            leaf_key,
            leaf_signer,
            template,
            leaves: Mutex::default(),
        })
    }

    /// The TLS settings under which the proxy answers as `host`. Those of the latest `capacity`
    /// hosts are kept.
    pub(crate) fn config_for(
        &self,
        host: &Host,
        capacity: usize,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error>> {
        if let Some((_, config)) = lock(&self.leaves).iter().find(|(cached, _)| cached == host) {
            return Ok(config.clone());
        }

        let mut params = certificate_params(vec![host.unbracketed()], "skep proxy")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;

        let certified = CertifiedKey::new(vec![leaf.into()], self.leaf_signer.clone());
        let mut config = self.template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        let config = Arc::new(config);

        let mut leaves = lock(&self.leaves);
        leaves.push_front((host.clone(), config.clone()));
        leaves.truncate(capacity);
        Ok(config)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// The server settings for any host, with an empty certificate chain.
fn server_template(signer: Arc<dyn SigningKey>) -> Result<ServerConfig, rustls::Error> {
    let no_leaf = SingleCertAndKey::from(CertifiedKey::new(Vec::new(), signer));
    let mut template = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(no_leaf));
    template.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    template.ignore_client_order = true;
    template.enable_secret_extraction = true;

    // Clients resume a session with a ticket, so the proxy stores nothing for them.
    template.ticketer = provider::Ticketer::new()?;
    template.session_storage = Arc::new(NoServerSessionStorage {});
    template.send_tls13_tickets = 1;
    Ok(template)
}

/// What the CA's certificate and the leaves have in common.
fn certificate_params(
    names: Vec<String>,
    common_name: &str,
) -> Result<CertificateParams, Box<dyn std::error::Error>> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // The default is derived from the key, which leaves share, and NSS refuses a repeated serial
    // number.
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATED;
    params.not_after = now + LIFETIME;
    Ok(params)
}
