//! The socket between a colony's gateway and its keeper. The token and the keys come down it first; then the gateway
//! asks for budget and hands in its records.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use skep_gateway::{Access, Books, Claim, Gateway, Grant, Record, Token};
use skep_secrets::Secret;

use super::Settings;
use super::keys::{Found, Keys};
use crate::error::{Context, Result};
use crate::link;

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// The keeper answers with a [`Grant`].
    Open(Record, Option<Claim>),
    Close(Record, String),
}

/// The values follow it bare, the token's first, so that no copy is made.
#[derive(Serialize, Deserialize)]
struct Manifest {
    token_length: usize,
    keys: Vec<Label>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    provider: String,
    name: String,
    length: usize,
}

pub(super) fn send_secrets(mut socket: &UnixStream, token: &Token, Keys(keys): &Keys) -> io::Result<()> {
    let label = |key: &Found| Label {
        provider: key.provider.clone(),
        name: key.name.clone(),
        length: key.value.expose().len(),
    };
    let manifest = Manifest { token_length: token.expose().len(), keys: keys.iter().map(label).collect() };
    link::send(socket, &manifest)?;
    let mut values = [token.expose()].into_iter().chain(keys.iter().map(|key| key.value.expose()));
    values.try_for_each(|value| socket.write_all(value.as_bytes()))
}

/// The proxy process's end.
pub(crate) struct Link {
    socket: UnixStream,
    token: Token,
    pub(crate) keys: Keys,
}

impl Link {
    pub(crate) fn receive(socket: OwnedFd) -> Result<Self> {
        let socket = UnixStream::from(socket);
        let value = |length| {
            let mut bytes = vec![0; length];
            (&socket).read_exact(&mut bytes)?;
            String::from_utf8(bytes).map(Secret::new).map_err(|_| io::Error::from(io::ErrorKind::InvalidData))
        };
        let received = link::receive(&socket).and_then(|Manifest { token_length, keys }| {
            let key = |Label { provider, name, length }| Ok(Found { provider, name, value: value(length)? });
            Ok((value(token_length)?.into(), Keys(keys.into_iter().map(key).collect::<io::Result<_>>()?)))
        });
        let (token, keys) = received.cannot("receive the gateway's keys")?;
        Ok(Self { socket, token, keys })
    }

    pub(crate) fn into_service(self, settings: &Settings) -> Result<Gateway> {
        let mut providers = Vec::new();
        for offer in &settings.offers {
            let name = &offer.provider.name;
            let access = match &offer.barred {
                _ if !settings.given.contains(name) => Access::Absent,
                Some(reason) => Access::Barred(reason.clone()),
                None => Access::Open(self.keys.of(name).map(Found::key).transpose()?),
            };
            providers.push((offer.provider.clone(), access));
        }
        let keeper = Keeper { socket: self.socket, asking: Mutex::default(), writing: Mutex::default() };
        Ok(Gateway::new(self.token, providers, &settings.budgets(), keeper))
    }
}

/// A record is handed in without waiting for another request's grant.
struct Keeper {
    socket: UnixStream,
    asking: Mutex<()>,
    writing: Mutex<()>,
}

impl Keeper {
    fn send(&self, call: &Call) -> io::Result<()> {
        let _turn = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        link::send(&self.socket, call)
    }
}

impl Books for Keeper {
    fn open(&self, draft: &Record, claim: Option<&Claim>) -> Grant {
        let _turn = self.asking.lock().unwrap_or_else(PoisonError::into_inner);
        let grant = self.send(&Call::Open(draft.clone(), claim.copied())).and_then(|()| link::receive(&self.socket));
        grant.unwrap_or_else(|cause| Grant::Broken(format!("the keeper does not answer: {cause}")))
    }

    fn close(&self, record: &Record, reason: &str) {
        // If the keeper is gone, this process is about to end, and what the request reserved stays spent.
        let _ = self.send(&Call::Close(record.clone(), reason.to_owned()));
    }
}
