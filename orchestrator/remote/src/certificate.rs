//! The certificate as it is stored, with its sealed key and its dates.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Result};
use skep_secrets::{Sealed, Vault};

use crate::acme::Issued;
use crate::files::{Files, Stored};
use crate::settings::{HostName, Settings};

/// What the certificate's key is sealed for.
const PURPOSE: &str = "the key of the remote certificate";

/// Where the dates are among a certificate's fields: after its version, serial number, algorithm
/// and issuer.
const VALIDITY_FIELD: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Certificate {
    host: HostName,
    /// The URL of the account that ordered it.
    account: String,
    /// In PEM, the install's own first.
    chain: String,
    key: Sealed,
    starts: i64,
    pub(crate) expires: i64,
}

impl Stored for Certificate {
    const FILE: &str = "certificate.json";
}

impl Certificate {
    pub(crate) fn seal(issued: Issued, settings: &Settings, vault: &Vault) -> Result<Self> {
        let own = CertificateDer::from_pem_slice(issued.chain.as_bytes());
        let own = own.cannot("read the CA's certificate")?;
        let Some([starts, expires]) = validity(&own) else {
            return Err(Error::failed("cannot read the certificate's dates"));
        };
        Ok(Self {
            host: settings.host.clone(),
            account: settings.account.url.clone(),
            key: vault.seal(PURPOSE, issued.key.as_bytes())?,
            chain: issued.chain,
            starts,
            expires,
        })
    }

    /// The stored certificate, if it goes with these settings. One that cannot be read is as good
    /// as none, since another can be ordered.
    pub(crate) fn stored(files: &Files, settings: &Settings) -> Option<Self> {
        let stored: Self = files.read().ok()??;
        if stored.host != settings.host || stored.account != settings.account.url {
            return None;
        }
        Some(stored)
    }

    /// When a third of its life is left, which leaves time to try again however short that life is.
    pub(crate) fn renewal_time(&self) -> i64 {
        self.expires - (self.expires - self.starts) / 3
    }

    pub(crate) fn unseal(&self, vault: &Vault) -> Result<CertifiedKey> {
        let key = PrivateKeyDer::from_pem_slice(&vault.open(PURPOSE, &self.key)?);
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect();
        CertifiedKey::from_der(
            chain.cannot("read the certificate")?,
            key.cannot("read the certificate's key")?,
            &skep_http::crypto(),
        )
        .cannot("use the certificate")
    }
}

/// When an X.509 certificate starts and ends, in seconds since the Unix epoch.
fn validity(certificate: &[u8]) -> Option<[i64; 2]> {
    let fields = items(items(certificate)?.first()?)?;
    let dates = items(fields.get(VALIDITY_FIELD)?)?;
    Some([seconds(dates.first()?)?, seconds(dates.get(1)?)?])
}

/// The items of a DER sequence.
fn items(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |all| all.collect_sequence_of(|item| item.read_der())).ok()
}

/// X.509 writes a date in one form until 2049, and in another from then on.
fn seconds(der: &[u8]) -> Option<i64> {
    if let Ok(time) = yasna::parse_der(der, |date| date.read_utctime()) {
        return Some(time.datetime().unix_timestamp());
    }
    let time = yasna::parse_der(der, |date| date.read_generalized_time()).ok()?;
    Some(time.datetime().unix_timestamp())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn both_forms_of_a_certificates_dates_are_read() {
        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(2030, 1, 1);
        params.not_after = date_time_ymd(2050, 1, 1);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(
            validity(certificate.der()),
            Some([1_893_456_000, 2_524_608_000])
        );
    }
}
