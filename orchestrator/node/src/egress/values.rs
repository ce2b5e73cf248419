//! The values of a colony's secrets, and how they travel from the keeper to the broker.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use skep_model::{Error, Result};
use skep_proxy::{Credential, Parent, Proxy, Secret};
use zeroize::Zeroizing;

/// The version of [`Frame`].
const VERSION: u32 = 1;
/// Room for a hundred secrets of the greatest length.
const MAX_FRAME: usize = 1 << 20;

/// All that a proxy needs and that must not be written to disk.
#[derive(Clone)]
pub struct Values {
    /// By each secret's name: a token, or the two or three parts of AWS keys.
    pub(super) secrets: BTreeMap<String, Vec<Secret>>,
    /// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. The first two may hold a password.
    pub(super) parent: [Secret; 3],
}

/// [`Values`] on the socket: this as JSON, after its length in four little-endian bytes.
#[derive(Serialize, Deserialize)]
struct Frame<Text> {
    version: u32,
    secrets: BTreeMap<String, Vec<Text>>,
    parent: [Text; 3],
}

impl Values {
    /// No secret, and no parent proxy.
    pub fn none() -> Self {
        Self {
            secrets: BTreeMap::new(),
            parent: [""; 3].map(|none| Secret::new(none.to_owned())),
        }
    }

    /// The secrets alone, for another machine, which has a parent proxy of its own.
    #[must_use]
    pub fn without_parent(self) -> Self {
        Self {
            secrets: self.secrets,
            ..Self::none()
        }
    }

    /// The same secrets, with the parent proxy that this process's environment names.
    pub fn with_own_parent(mut self) -> Result<Self> {
        self.parent = ["https_proxy", "http_proxy", "no_proxy"].map(proxy_variable);
        self.parent()?;
        Ok(self)
    }

    /// Writes these values as one frame.
    pub fn send(&self, mut socket: impl Write) -> io::Result<()> {
        let secrets = self
            .secrets
            .iter()
            .map(|(name, parts)| (name.clone(), parts.iter().map(Secret::expose).collect()));
        let frame = Frame {
            version: VERSION,
            secrets: secrets.collect(),
            parent: self.parent.each_ref().map(Secret::expose),
        };

        // The buffer is sized once, since growing would leave a copy that is never wiped. Escapes
        // at most double a value.
        let texts = frame.secrets.values().flatten().chain(&frame.parent);
        let capacity = texts.map(|text| 2 * text.len() + 256).sum();
        let mut json = Zeroizing::new(Vec::with_capacity(capacity));
        serde_json::to_writer(&mut *json, &frame)?;

        let length = u32::try_from(json.len()).unwrap_or(u32::MAX);
        socket.write_all(&length.to_le_bytes())?;
        socket.write_all(&json)
    }

    /// Reads exactly one frame, or `None` if the other end has closed.
    pub fn receive(mut socket: impl Read) -> io::Result<Option<Self>> {
        let mut length = [0; 4];
        match socket.read_exact(&mut length) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME {
            return Err(io::Error::other(
                "the secrets are larger than 1 MiB together",
            ));
        }

        let mut json = Zeroizing::new(vec![0; length]);
        socket.read_exact(&mut json)?;
        let frame = match serde_json::from_slice::<Frame<String>>(&json) {
            Ok(frame) if frame.version == VERSION => frame,
            // The parser's own message is not passed on, as it may quote a value.
            _ => {
                return Err(io::Error::other(
                    "the secrets came from another version of skep",
                ));
            }
        };

        let secrets = frame
            .secrets
            .into_iter()
            .map(|(name, parts)| (name, parts.into_iter().map(Secret::new).collect()));
        Ok(Some(Self {
            secrets: secrets.collect(),
            parent: frame.parent.map(Secret::new),
        }))
    }

    /// Each value with the name of its secret. AWS keys give one item for each part.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.secrets
            .iter()
            .flat_map(|(name, parts)| parts.iter().map(move |part| (&**name, part)))
    }

    /// Gives a running proxy these values.
    pub fn apply(self, proxy: &Proxy) -> Result<()> {
        for (name, credential) in self.credentials()? {
            proxy
                .replace_secret(name, credential)
                .map_err(Error::failed)?;
        }
        Ok(())
    }

    pub(super) fn credentials(&self) -> Result<Vec<(&str, Credential)>> {
        self.secrets
            .iter()
            .map(|(name, parts)| Ok((&**name, credential(name, parts)?)))
            .collect()
    }

    pub(super) fn parent(&self) -> Result<Parent> {
        let [https, http, exceptions] = self.parent.each_ref().map(Secret::expose);
        Parent::new(https, http, exceptions).map_err(Error::usage)
    }
}

/// The value of a variable such as `https_proxy`, or an empty one. Its upper-case spelling wins,
/// unless that is blank.
fn proxy_variable(name: &str) -> Secret {
    let value = [name.to_uppercase(), name.to_owned()]
        .into_iter()
        .flat_map(std::env::var)
        .map(|value| value.trim().to_owned())
        .find(|value| !value.is_empty());
    Secret::new(value.unwrap_or_default())
}

/// Builds the proxy's form of the secret `name` from its parts.
pub(super) fn credential(name: &str, parts: &[Secret]) -> Result<Credential> {
    let credential = match parts {
        [] => {
            return Err(Error::failed(format_args!(
                "the secret {name} came with no value"
            )));
        }
        [token] => Credential::token(token.clone()),
        [id, key, session @ ..] => {
            Credential::aws(id.clone(), key.clone(), session.first().cloned())
        }
    };
    credential.map_err(|cause| Error::usage(format_args!("the secret {name}: {cause}")))
}
