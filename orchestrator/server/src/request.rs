//! What every handler is told about its request.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{HeaderMap, ORIGIN};
use skep_core::Skep;
use skep_model::{Folders, Result};
use skep_store::Store;
use skep_store::access::{Access, Person};
use tokio::sync::OwnedSemaphorePermit;

use crate::Server;
use crate::caller::Caller;
use crate::connection::{Connection, Entrance};
use crate::guard::{Credential, Failures, SecretKind};
use crate::problem::{Code, Outcome};

/// How often an open stream or terminal checks [`Request::is_still_allowed`], even while it is
/// idle.
pub(super) const RECHECK: Duration = Duration::from_secs(2);

/// Who asks, and of which server. A handler gets one that has passed the guards.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) server: Arc<Server>,
    pub(super) caller: Caller,
    pub(super) credential: Credential,
    /// For a tunnelled request this is the relay's word, so it must grant nothing.
    pub(super) peer: IpAddr,
    entrance: Entrance,
    /// The server's own origin, as this caller reaches it.
    pub(super) origin: String,
    skep: Skep,
}

impl Request {
    /// A request whose credential has not been checked.
    pub(super) fn new(
        server: Arc<Server>,
        credential: Credential,
        connection: &Connection,
        origin: String,
    ) -> Self {
        let caller = Caller::nobody();
        Self {
            skep: server.skep.acting_as(caller.actor.clone()),
            server,
            caller,
            credential,
            peer: connection.peer,
            entrance: connection.entrance.clone(),
            origin,
        }
    }

    /// The install that the server serves. It records what is done as the caller's doing.
    pub(super) fn skep(&self) -> &Skep {
        &self.skep
    }

    /// The install's folders.
    pub(super) fn folders(&self) -> &Folders {
        self.skep().folders()
    }

    /// Opens the store of colonies.
    pub(super) fn store(&self) -> Result<Store> {
        self.skep().store()
    }

    /// Opens the store of tokens and sessions.
    pub(super) fn access(&self) -> Result<Access> {
        Access::open(self.folders())
    }

    /// Whether it came through a relay, where anyone on the internet can ask.
    pub(super) fn is_tunnelled(&self) -> bool {
        matches!(self.entrance, Entrance::Tunnel { .. })
    }

    /// The table in which this caller's wrong secrets are counted.
    pub(super) fn failures(&self) -> &Failures {
        if self.is_tunnelled() {
            &self.server.tunnel_failures
        } else {
            &self.server.failures
        }
    }

    /// Refuses a write that a page of another origin made, since a page cannot forge the `Origin`
    /// that its browser sends. Through a relay, every caller must send the right one.
    pub(super) fn check_origin(&self, headers: &HeaderMap) -> Outcome<()> {
        let own = &self.origin;
        let is_needed = self.is_tunnelled() || self.credential.may_be_a_page(headers);
        if is_needed && headers.get(ORIGIN).is_none_or(|origin| origin != own) {
            return Err(
                Code::Forbidden.because(format_args!("this needs the header `Origin: {own}`"))
            );
        }
        Ok(())
    }

    /// This request with the caller that its credential proves. A wrong token counts against the
    /// peer's address.
    pub(super) fn authenticated(self) -> Outcome<Self> {
        match self.credential.caller(self.folders()) {
            Ok(caller) => Ok(Self {
                skep: self.skep.acting_as(caller.actor.clone()),
                caller,
                ..self
            }),
            Err(problem) if matches!(self.credential, Credential::Bearer(_)) => {
                Err(self.failures().count(self.peer, SecretKind::Token, problem))
            }
            Err(problem) => Err(problem),
        }
    }

    /// A stream asks this again and again, as a token may be revoked or a person's role changed
    /// while it is open.
    pub(super) fn is_still_allowed(&self) -> bool {
        let standing = |caller: &Caller| caller.person.as_ref().map(Person::describe);
        self.credential
            .caller(self.folders())
            .is_ok_and(|now| standing(&now) == standing(&self.caller))
    }

    /// Refuses every token. What a token may not do itself, it must not get a way to do.
    pub(super) fn check_is_session(&self, what: &str) -> Outcome<()> {
        if matches!(self.credential, Credential::Bearer(_)) {
            return Err(Code::Forbidden.because(format_args!(
                "no token {what}; use the cockpit or the command line"
            )));
        }
        Ok(())
    }

    /// Takes one of the places for streams, terminals and downloads, until the permit is dropped.
    pub(super) fn stream_permit(&self) -> Outcome<OwnedSemaphorePermit> {
        let permit = self.server.streams.clone().try_acquire_owned();
        permit.map_err(|_| {
            Code::TooMany.because("too many streams and terminals are open; close one")
        })
    }
}
