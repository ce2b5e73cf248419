//! The fleet's own certificate authority. Its certificates serve both Nomad and skep.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use skep_model::{Context, Result};

/// The name by which a keeper knows its hub.
pub(crate) const HUB_NAME: &str = "hub.skep.internal";

const ISSUING: &str = "make a certificate for the fleet";

pub(crate) struct Authority(KeyPair);

/// A certificate and its key, in PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    key: String,
}

impl Identity {
    /// Both in one text.
    pub(crate) fn pem(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        KeyPair::generate().map(Self).cannot(ISSUING)
    }

    pub(crate) fn from_key(pem: &str) -> Result<Self> {
        KeyPair::from_pem(pem).map(Self).cannot(ISSUING)
    }

    pub(crate) fn key(&self) -> String {
        self.0.serialize_pem()
    }

    pub(crate) fn certificate(&self) -> Result<String> {
        Ok(own_params().self_signed(&self.0).cannot(ISSUING)?.pem())
    }

    /// For the hub and its Nomad server.
    pub(crate) fn issue_for_hub(&self) -> Result<Identity> {
        self.issue("hub", &[HUB_NAME, "server.global.nomad", "127.0.0.1"])
    }

    /// For a member's keepers and its Nomad client. It cannot pass for the hub.
    pub(crate) fn issue_for_member(&self, name: &str) -> Result<Identity> {
        self.issue(&format!("member {name}"), &["client.global.nomad"])
    }

    fn issue(&self, subject: &str, names: &[&str]) -> Result<Identity> {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(names).cannot(ISSUING)?;
        params.distinguished_name.push(DnType::CommonName, subject);
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let key = KeyPair::generate().cannot(ISSUING)?;
        let certificate = params.signed_by(&key, &Issuer::new(own_params(), &self.0));
        Ok(Identity {
            certificate: certificate.cannot(ISSUING)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "skep fleet");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}
