//! Logging in as a GitHub App. The App signs a JSON Web Token (JWT) with its key, and trades that
//! for a short-lived access token for one repository.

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

/// A JWT is dated back by this many seconds, for a clock that is ahead of GitHub's.
const CLOCK_DRIFT_SECONDS: u64 = 60;
/// How long a JWT lasts. GitHub takes none that lasts more than ten minutes.
const JWT_SECONDS: u64 = 540;
/// A token with fewer seconds left is replaced, so that it outlasts a push or a wait for a rate
/// limit.
const RENEWAL_SECONDS: u64 = 600;
/// The most that the usual token may do. Without `workflows`, GitHub refuses a push that changes a
/// workflow.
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
    cached: Mutex<Option<CachedToken>>,
}

struct CachedToken {
    token: Secret,
    /// In seconds since the Unix epoch.
    expires: u64,
}

/// The App's installation on the repository.
#[derive(Deserialize)]
struct Installation {
    id: u64,
    permissions: Map<String, Value>,
}

/// GitHub's reply to a request for an access token.
#[derive(Deserialize)]
struct NewToken {
    token: String,
    expires_at: String,
}

impl App {
    pub(crate) fn new(id: &str, pem: &Secret) -> Result<Self> {
        let Some(key) = parse_key(pem) else {
            return Err(Error::setup(
                "the App's key is no unencrypted RSA key in PEM; use the .pem file from the App's settings page",
            ));
        };
        Ok(Self {
            id: id.trim().into(),
            key,
            cached: Mutex::default(),
        })
    }

    /// An access token that has a while left. The lock is held while a new one is fetched, so that
    /// other threads use that one too.
    pub(crate) fn token(&self, api: &Api) -> Result<Secret> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = &*cached
            && now() + RENEWAL_SECONDS < cached.expires
        {
            return Ok(cached.token.clone());
        }

        let new = self
            .installation(api)
            .and_then(|installation| {
                self.request_token(api, &installation, installation.permissions_to_ask_for())
            })
            .map_err(|cause| self.explain(cause, api))?;
        let token = Secret::new(new.token);
        *cached = Some(CachedToken {
            token: token.clone(),
            // A token whose end cannot be read is used only once.
            expires: unix_time(&new.expires_at).unwrap_or(0),
        });
        Ok(token)
    }

    /// An access token that may push workflows too. It serves one push, and is not kept.
    pub(crate) fn token_for_workflows(&self, api: &Api) -> Result<Secret> {
        let installation = self.installation(api)?;
        if installation.permissions.get("workflows") != Some(&json!("write")) {
            return Err(Error::setup(format!(
                "App {} may not push workflows; give it the permission Workflows (write) on {}",
                self.id, api.repository
            )));
        }
        let mut permissions = installation.permissions_to_ask_for();
        permissions.insert("workflows".into(), json!("write"));
        let new = self.request_token(api, &installation, permissions)?;
        Ok(Secret::new(new.token))
    }

    /// Adds what to check to a failure to get a token, unless GitHub was just unavailable.
    fn explain(&self, cause: Error, api: &Api) -> Error {
        if cause.kind() == ErrorKind::Unavailable {
            return cause;
        }
        Error::setup(format!(
            "App {} gets no token; check its id, its key, this host's clock, and its installation on {}: {cause}",
            self.id, api.repository
        ))
    }

    fn installation(&self, api: &Api) -> Result<Installation> {
        api.parse(api.call(&Call::get(&api.url("/installation")), &self.jwt()?)?)
    }

    fn request_token(
        &self,
        api: &Api,
        installation: &Installation,
        permissions: Map<String, Value>,
    ) -> Result<NewToken> {
        let url = format!(
            "{}/app/installations/{}/access_tokens",
            api.root, installation.id
        );
        let body = json!({
            "repositories": [api.repository.rsplit('/').next()],
            "permissions": permissions,
        });
        let call = Call {
            repeatable: true,
            ..Call::write("POST", &url, &body)
        };
        api.parse(api.call(&call, &self.jwt()?)?)
    }

    /// A JWT that names the App, signed with RS256.
    fn jwt(&self) -> Result<Secret> {
        // An App ID is a number, and a client ID is text.
        let issuer = match self.id.parse::<u64>() {
            Ok(number) => json!(number),
            Err(_) => json!(self.id),
        };
        let header = json!({"alg": "RS256", "typ": "JWT"});
        let claims = json!({
            "iss": issuer,
            "iat": now().saturating_sub(CLOCK_DRIFT_SECONDS),
            "exp": now() + JWT_SECONDS,
        });
        let signed = [header, claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");

        let mut signature = vec![0; self.key.public().modulus_len()];
        let random = SystemRandom::new();
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &random,
                signed.as_bytes(),
                &mut signature,
            )
            .map_err(|_| Error::setup("its key cannot sign"))?;
        let signature = URL_SAFE_NO_PAD.encode(signature);
        Ok(Secret::new(format!("{signed}.{signature}")))
    }
}

impl Installation {
    /// [`PERMISSIONS`], lowered to what the installation has. To ask for more is an error.
    fn permissions_to_ask_for(&self) -> Map<String, Value> {
        let mut permissions = Map::new();
        for (name, wanted) in PERMISSIONS {
            if let Some(granted) = self.permissions.get(name) {
                let level = if granted == "read" { "read" } else { wanted };
                permissions.insert(name.to_owned(), json!(level));
            }
        }
        permissions
    }
}

fn parse_key(pem: &Secret) -> Option<RsaKeyPair> {
    match PrivateKeyDer::from_pem_slice(pem.expose().as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
        PrivateKeyDer::Pkcs8(der) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        _ => None,
    }
}

fn unix_time(rfc3339: &str) -> Option<u64> {
    let time = OffsetDateTime::parse(rfc3339, &Rfc3339).ok()?;
    time.unix_timestamp().try_into().ok()
}
