//! A GitHub App: its signed claim, and the short-lived token that it gets for one repository.

use std::sync::{Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skep_proxy::Secret;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::api::{Api, Call, now};
use crate::{Error, ErrorKind, Result};

/// A claim is dated back by this many seconds, for a clock that is ahead of GitHub's.
const CLOCK_DRIFT: u64 = 60;
/// GitHub takes no claim that lasts more than ten minutes.
const CLAIM_SECONDS: u64 = 540;
/// A token with fewer seconds left is replaced, so that it outlasts a push or a wait for a rate limit.
const RENEWAL: u64 = 600;
/// The most that a token may do. Without `workflows`, GitHub refuses a push that changes a workflow.
const PERMISSIONS: [(&str, &str); 7] = [
    ("actions", "read"),
    ("checks", "read"),
    ("contents", "write"),
    ("issues", "write"),
    ("metadata", "read"),
    ("pull_requests", "write"),
    ("statuses", "read"),
];

pub(crate) struct App {
    id: String,
    key: RsaKeyPair,
    /// The token, and when it expires.
    held: Mutex<Option<(Secret, u64)>>,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
    permissions: Map<String, Value>,
}

#[derive(Deserialize)]
struct Minted {
    token: String,
    expires_at: String,
}

impl App {
    pub(crate) fn new(id: &str, pem: &Secret) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(pem.expose().trim_start_matches('\u{feff}').as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let unread = "the App's key is no unencrypted RSA key in PEM; use the .pem file from the App's settings page";
        Ok(Self { id: id.trim().into(), key: key.ok_or_else(|| Error::setup(unread))?, held: Mutex::default() })
    }

    pub(crate) fn token(&self, api: &Api) -> Result<Secret> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((token, _)) = held.as_ref().filter(|(_, expiry)| now() + RENEWAL < *expiry) {
            return Ok(token.clone());
        }
        let minted = self.mint(api).map_err(|cause| match cause.kind() {
            ErrorKind::Unavailable => cause,
            _ => Error::setup(format!(
                "App {} gets no token; check its id, its key, this host's clock, and its installation on {}: {cause}",
                self.id, api.repository
            )),
        })?;
        let expiry = OffsetDateTime::parse(&minted.expires_at, &Rfc3339).map_or(0, |at| at.unix_timestamp());
        Ok(held.insert((Secret::new(minted.token), expiry.try_into().unwrap_or(0))).0.clone())
    }

    fn mint(&self, api: &Api) -> Result<Minted> {
        let claim = self.claim()?;
        let installation: Installation = api.parse(api.call(&Call::get(&api.url("/installation")), &claim)?)?;
        // To ask for more than the installation has is an error, so each is the lesser of the two.
        let lesser = |(name, wanted): (&str, &str)| {
            let granted = installation.permissions.get(name)?;
            Some((name.to_owned(), json!(if granted == "read" { "read" } else { wanted })))
        };
        let permissions: Map<_, _> = PERMISSIONS.into_iter().filter_map(lesser).collect();
        let body = json!({"repositories": [api.repository.rsplit('/').next()], "permissions": permissions});
        let url = format!("{}/app/installations/{}/access_tokens", api.root, installation.id);
        api.parse(api.call(&Call { method: "POST", url: &url, body: Some(&body), repeatable: true }, &claim)?)
    }

    /// A JSON Web Token, signed with RS256.
    fn claim(&self) -> Result<Secret> {
        let issuer = self.id.parse::<u64>().map_or_else(|_| json!(self.id), Value::from);
        let claims = json!({"iss": issuer, "iat": now().saturating_sub(CLOCK_DRIFT), "exp": now() + CLAIM_SECONDS});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::setup("its key cannot sign"))?;
        Ok(Secret::new(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))))
    }
}
