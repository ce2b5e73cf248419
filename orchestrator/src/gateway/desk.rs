//! The keeper's side of the gateway: it reserves budget, keeps the log, and remembers what last went wrong.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use skep_gateway::{Claim, Code, Grant, Record};

use super::ledger::Ledger;
use super::link::{Call, send_secrets};
use super::log::Log;
use super::{Settings, keys};
use crate::colony::{Spec, Status};
use crate::error::{Context, Result};
use crate::link;

pub(crate) struct Desk {
    socket: UnixStream,
    clerk: JoinHandle<Option<(Status, String)>>,
}

impl Desk {
    /// Fetches the keys, and adds the gateway's variables to `environment`. Gives the proxy process's end of the link.
    pub(crate) fn open(spec: &Spec, environment: &mut Vec<(String, OsString)>) -> Result<(Self, OwnedFd)> {
        let settings = &spec.settings.gateway;
        let keys = keys::fetch(settings, &spec.folders)?;
        keys::check_absent(&keys, &spec.command, environment)?;
        let token = keys::issue_token(settings, &keys, environment)?;
        // Without a provider the guest has no token, and so no request reaches the books.
        let books = (!settings.given.is_empty()).then(|| Books::open(spec)).transpose()?;
        let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
        let near = socket.try_clone().cannot("copy the gateway's socket")?;
        let clerk = thread::spawn(move || {
            send_secrets(&near, &token, &keys).ok()?;
            drop(keys);
            Some(books?.serve(&near)).flatten()
        });
        Ok((Self { socket, clerk }, far.into()))
    }

    /// Call it once the proxy process is gone. Gives the status and the reason for a command that failed, if the
    /// gateway or a provider turned its last requests down.
    pub(crate) fn close(self) -> Option<(Status, String)> {
        // What the gateway has sent is still read.
        let _ = self.socket.shutdown(Shutdown::Read);
        self.clerk.join().ok().flatten()
    }
}

struct Books {
    settings: Settings,
    ledger: Ledger,
    log: Log,
    /// For each request in flight, the record that stands if the gateway never sends another.
    in_flight: BTreeMap<u64, Record>,
    /// The last failure that explains a failed command, and the number of its request.
    failure: Option<(u64, Status, String)>,
    /// Once a charge or a record is lost, no further request goes.
    broken: Option<String>,
}

impl Books {
    fn open(spec: &Spec) -> Result<Self> {
        let (settings, log) = (spec.settings.gateway.clone(), Log::open(&spec.colony())?);
        let ledger = Ledger::open(&spec.folders, &spec.id, [settings.budget, settings.daily_budget])?;
        Ok(Self { settings, ledger, log, in_flight: BTreeMap::new(), failure: None, broken: None })
    }

    fn serve(mut self, socket: &UnixStream) -> Option<(Status, String)> {
        while let Ok(call) = link::receive(socket) {
            match call {
                // If the gateway is gone, so is the next call.
                Call::Open(draft, claim) => drop(link::send(socket, &self.admit(draft, claim))),
                Call::Close(record, reason) => self.enter(&record, &reason),
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        while let Some((_, mut record)) = self.in_flight.pop_first() {
            record.total_ms = now.saturating_sub(record.time);
            self.enter(&record, "");
        }
        self.failure.map(|(_, status, reason)| (status, reason))
    }

    fn admit(&mut self, mut draft: Record, claim: Option<Claim>) -> Grant {
        let grant = match (&self.broken, &claim) {
            (Some(cause), _) => Grant::Broken(cause.clone()),
            (None, Some(claim)) => self.ledger.reserve(&draft, claim).unwrap_or_else(|e| Grant::Broken(e.message)),
            (None, None) => Grant::Output(0),
        };
        draft.failure = Some(Code::Cancelled);
        if let Grant::Output(output) = grant {
            (draft.estimated, draft.charged) = (true, claim.map(|claim| claim.amount(output)).unwrap_or_default());
        }
        self.in_flight.insert(draft.request, draft);
        grant
    }

    fn enter(&mut self, record: &Record, reason: &str) {
        self.in_flight.remove(&record.request);
        if let Err(error) = self.ledger.settle(record).and(self.log.append(record)) {
            self.broken = Some(error.message);
        }
        let has_generated = record.failure.is_none() && (record.estimated || record.tokens.total() > 0);
        if has_generated {
            self.failure.take_if(|(request, ..)| *request < record.request);
        } else if let Some((status, reason)) =
            record.failure.and_then(|code| self.explain(code, &record.provider, reason))
        {
            self.failure = Some((record.request, status, reason));
        }
    }

    /// A request that was only malformed, or for a path that agents probe, explains nothing.
    fn explain(&self, code: Code, provider: &str, reason: &str) -> Option<(Status, String)> {
        Some(match code {
            Code::Auth => {
                let fix = self.settings.offer(provider)?.key_hint();
                (Status::AuthFailed, format!("{provider} refused the key, which may have expired ({reason}); {fix}"))
            }
            Code::RateLimit => (Status::RateLimited, format!("{provider} is at its rate or usage limit: {reason}")),
            Code::UsageLimit => {
                (Status::RateLimited, format!("the account at {provider} is out of credit or quota: {reason}"))
            }
            Code::Timeout => (
                Status::ProviderDown,
                format!("{provider} hangs: {reason}; `provider.{provider}.timeout` is the limit"),
            ),
            Code::ProviderError | Code::Unreachable | Code::Cut => {
                (Status::ProviderDown, format!("{provider} failed: {reason}"))
            }
            Code::BudgetSpent | Code::BudgetBusy => (Status::BudgetSpent, reason.to_owned()),
            Code::ProviderNotAllowed
            | Code::ModelNotAllowed
            | Code::ToolNotAllowed
            | Code::Sensitivity
            | Code::Unpriced => (Status::GatewayRefused, reason.to_owned()),
            Code::Ledger => (Status::Error, reason.to_owned()),
            _ => return None,
        })
    }
}
