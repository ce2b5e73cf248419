//! The [`Hub`] that a member's keeper sees. Most of what it is told reaches the real hub through
//! the colony's event log, or with the outcome.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use skep_model::network::Amendments;
use skep_model::{Context, Ending, Error, JobId, Message, Progress, Result, Spec, Status};
use skep_node::egress::{Renewal, Values};
use skep_node::{Booted, Hub, LocalSpec, Models, Provisions, Root, link};
use skep_store::{Holder, Lease};

use super::dialer::runtime;
use super::session::Session;
use crate::protocol::{Brief, News, Outcome, Provided, Purpose};
use crate::{roots, wire};

/// The wait after the hub could not renew a secret.
const RENEW_AGAIN: Duration = Duration::from_secs(30);

pub(super) struct RemoteHub {
    session: Arc<Session>,
    brief: Brief,
    outcome: RefCell<Outcome>,
}

impl RemoteHub {
    pub(super) fn new(session: Arc<Session>, brief: Brief) -> Self {
        let unknown = Ending::new(
            Status::Error,
            Error::failed("its keeper recorded no ending"),
        );
        Self {
            outcome: RefCell::new(Outcome::of(unknown, brief.was_synced)),
            session,
            brief,
        }
    }

    /// How the keeper has said that the run ended.
    pub(super) fn outcome(self) -> Outcome {
        self.outcome.into_inner()
    }
}

impl Hub for RemoteHub {
    /// The real hub has done so.
    fn confine(&self, _: &mut Spec) -> Result<()> {
        Ok(())
    }

    fn amendments(&self) -> Result<Amendments> {
        Ok(self.brief.amendments.clone())
    }

    fn was_synced(&self) -> Result<bool> {
        Ok(self.brief.was_synced)
    }

    /// Nomad has found room for the colony.
    fn admit(&self, socket: &str) -> Result<Option<usize>> {
        let mut lease = Lease::of_this_process(Holder::Keeper)?;
        lease.socket = Some(socket.to_owned());
        let _ = self.session.lease.set(lease);
        Ok(None)
    }

    /// They came with its files.
    fn share_notes(&self) -> Result<()> {
        Ok(())
    }

    fn provide(&self, _: &LocalSpec, _: &Root) -> Result<Provisions> {
        let (provided, values) = ask_for(&self.session, Purpose::Provisions)?;
        Ok(Provisions {
            values,
            renewal: Box::new(FromHub {
                session: self.session.clone(),
                due: provided.renew_in.map(|time| Instant::now() + time),
            }),
            environment: provided.environment,
            models: Models::Elsewhere(relay_model_calls(self.session.clone())?),
        })
    }

    fn set_booted(&self, booted: Booted) -> Result<Option<String>> {
        self.session.add_news(News::Booted(booted));
        Ok(None)
    }

    fn set_status(&self, _: Status) -> Result<()> {
        Ok(())
    }

    fn add_passwords(&self, _: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn on_question(&self) -> Result<()> {
        Ok(())
    }

    fn after_turn(&self, go_on: Box<dyn FnOnce() + Send>) {
        let session = self.session.clone();
        thread::spawn(move || {
            if let Err(error) = session.upload_turn(roots::is_sent_after_turn) {
                session.add_news(News::Say(Message::from(error)));
            }
            go_on();
        });
    }

    fn recall(&self, words: String, answer: Box<dyn FnOnce(Result<String>) + Send>) {
        let session = self.session.clone();
        thread::spawn(move || {
            let found = session.request(Purpose::Recall, |hub| {
                link::send(hub, &words)?;
                link::receive(hub)
            });
            answer(found.flatten());
        });
    }

    fn set_ended(&self, ending: &Ending, synced: bool) -> Result<()> {
        self.outcome.replace(Outcome::of(ending.clone(), synced));
        Ok(())
    }

    fn wrap_up(&self, _: &Ending, _: &mut dyn Progress) -> Result<Option<JobId>> {
        Ok(None)
    }

    fn has_room_for_spare(&self) -> Result<bool> {
        Ok(false)
    }

    fn close(&self) {}
}

fn ask_for(session: &Session, purpose: Purpose) -> Result<(Provided, Values)> {
    let answer = session.request(purpose, |hub| {
        match link::receive::<Result<Provided>>(hub)? {
            Ok(provided) => {
                let values = Values::receive(hub)?.ok_or(io::ErrorKind::UnexpectedEof)?;
                Ok(Ok((provided, values)))
            }
            Err(error) => Ok(Err(error)),
        }
    });
    let (provided, values) = answer??;
    Ok((provided, values.with_own_parent()?))
}

/// Renews the secrets by asking the hub.
struct FromHub {
    session: Arc<Session>,
    due: Option<Instant>,
}

impl Renewal for FromHub {
    fn due(&self) -> Option<Instant> {
        self.due
    }

    fn refresh(&mut self) -> Result<Values> {
        self.due = Some(Instant::now() + RENEW_AGAIN);
        let (provided, values) = ask_for(&self.session, Purpose::Secrets)?;
        self.due = provided.renew_in.map(|time| Instant::now() + time);
        Ok(values)
    }
}

/// Joins each connection that the broker sends to a new one to the hub, and returns the socket for
/// that. A call waits while the hub is out of reach.
fn relay_model_calls(session: Arc<Session>) -> Result<OwnedFd> {
    let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
    thread::spawn(move || {
        while let Ok([call]) = link::receive_descriptors(&socket) {
            let session = session.clone();
            thread::spawn(move || {
                wire::splice(runtime()?, call.into(), session.open(Purpose::Models))
            });
        }
    });
    Ok(far.into())
}
