//! The secret half of the egress settings, and its way from the keeper to the proxy's process.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use skep_proxy::{Credential, Parent, Proxy, Secret};
use zeroize::Zeroizing;

use crate::error::{Error, Result};

const VERSION: u32 = 1;
/// Room for a hundred secrets of the greatest length.
const MAX_FRAME: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Values {
    /// A token, or the two or three parts of AWS keys.
    pub(super) secrets: BTreeMap<String, Vec<Secret>>,
    /// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. The first two may hold a password.
    pub(super) parent: [Secret; 3],
}

/// After four bytes of length, as JSON.
#[derive(Serialize, Deserialize)]
struct Frame<Text> {
    version: u32,
    secrets: BTreeMap<String, Vec<Text>>,
    parent: [Text; 3],
}

impl Values {
    pub(crate) fn send(&self, mut socket: impl Write) -> io::Result<()> {
        let secrets =
            self.secrets.iter().map(|(name, parts)| (name.clone(), parts.iter().map(Secret::expose).collect()));
        let frame =
            Frame { version: VERSION, secrets: secrets.collect(), parent: self.parent.each_ref().map(Secret::expose) };
        // Sized once, so that no copy is left behind by growing. Escapes at most double a value.
        let texts = frame.secrets.values().flatten().chain(&frame.parent);
        let mut json = Zeroizing::new(Vec::with_capacity(texts.map(|text| 2 * text.len() + 256).sum()));
        serde_json::to_writer(&mut *json, &frame)?;
        socket.write_all(&u32::try_from(json.len()).unwrap_or(u32::MAX).to_le_bytes())?;
        socket.write_all(&json)
    }

    /// Reads exactly one frame, or `None` if the other end has closed.
    pub(crate) fn receive(mut socket: impl Read) -> io::Result<Option<Self>> {
        let mut length = [0; 4];
        match socket.read_exact(&mut length) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME {
            return Err(io::Error::other("the secrets are larger than 1 MiB together"));
        }
        let mut json = Zeroizing::new(vec![0; length]);
        socket.read_exact(&mut json)?;
        // The parser's own message may quote a value.
        let frame = serde_json::from_slice::<Frame<String>>(&json).ok().filter(|frame| frame.version == VERSION);
        let frame = frame.ok_or_else(|| io::Error::other("the secrets came from another version of skep"))?;
        let secrets =
            frame.secrets.into_iter().map(|(name, parts)| (name, parts.into_iter().map(Secret::new).collect()));
        Ok(Some(Self { secrets: secrets.collect(), parent: frame.parent.map(Secret::new) }))
    }

    /// Each secret's name with its value, or with each part of that.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.secrets.iter().flat_map(|(name, parts)| parts.iter().map(move |part| (&**name, part)))
    }

    /// Gives a running proxy these values.
    pub(crate) fn apply(self, proxy: &Proxy) -> Result<()> {
        self.credentials()?
            .into_iter()
            .try_for_each(|(name, value)| proxy.replace_secret(name, value).map_err(Error::failed))
    }

    pub(super) fn credentials(&self) -> Result<Vec<(&str, Credential)>> {
        self.secrets.iter().map(|(name, parts)| Ok((&**name, credential(name, parts)?))).collect()
    }

    pub(super) fn parent(&self) -> Result<Parent> {
        let [https, http, exceptions] = self.parent.each_ref().map(Secret::expose);
        Parent::new(https, http, exceptions).map_err(Error::usage)
    }
}

pub(super) fn credential(name: &str, parts: &[Secret]) -> Result<Credential> {
    let credential = match parts {
        [] => return Err(Error::failed(format_args!("the secret {name} came with no value"))),
        [token] => Credential::token(token.clone()),
        [id, key, session @ ..] => Credential::aws(id.clone(), key.clone(), session.first().cloned()),
    };
    credential.map_err(|cause| Error::usage(format_args!("the secret {name}: {cause}")))
}
