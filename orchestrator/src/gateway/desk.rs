//! The keeper's side of the gateway: it reserves budget, keeps the log, and remembers what last went wrong.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use skep_gateway::{Claim, Code, Grant, Record};

use super::ledger::Ledger;
use super::link::{Call, send_secrets};
use super::log::Log;
use super::{Keys, Settings, keys};
use crate::colony::{Spec, Status};
use crate::error::{Context, Result};
use crate::link;

pub(crate) struct Desk {
    socket: UnixStream,
    clerk: JoinHandle<Option<(Status, String)>>,
}

impl Desk {
    /// Adds the gateway's variables to `environment`. Gives the proxy process's end of the link.
    pub(crate) fn open(spec: &Spec, keys: Keys, environment: &mut Vec<(String, OsString)>) -> Result<(Self, OwnedFd)> {
        let settings = &spec.settings.gateway;
        let token = keys::issue_token(settings, &keys, environment)?;
        // Without a provider the guest has no token, and so no request reaches the books.
        let books = (!settings.given.is_empty()).then(|| Books::open(spec)).transpose()?;
        let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
        let near = socket.try_clone().cannot("copy the gateway's socket")?;
        let clerk = thread::spawn(move || {
            send_secrets(&near, &token, &keys).ok()?;
            drop(keys);
            books?.serve(&near)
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
    failure: Option<Failure>,
    /// Once a charge or a record is lost, no further request goes.
    broken: Option<String>,
}

/// The last failure that would explain a failed command.
struct Failure {
    request: u64,
    status: Status,
    reason: String,
}

impl Books {
    fn open(spec: &Spec) -> Result<Self> {
        let (settings, log) = (spec.settings.gateway.clone(), Log::open(&spec.colony())?);
        let ledger = Ledger::open(&spec.folders, &spec.id, [settings.budget, settings.daily_budget])?;
        let ledger = ledger.launched_by(spec.launcher.as_deref(), settings.launcher_budget)?;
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
        while let Some((_, mut record)) = self.in_flight.pop_first() {
            record.total_ms = record.age_ms();
            self.enter(&record, "");
        }
        self.failure.map(|Failure { status, reason, .. }| (status, reason))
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
            self.failure.take_if(|failure| failure.request < record.request);
        } else if let Some((status, reason)) =
            record.failure.and_then(|code| self.explain(code, &record.provider, reason))
        {
            self.failure = Some(Failure { request: record.request, status, reason });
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

#[cfg(test)]
mod tests {
    use skep_gateway::{Amount, Budget};

    use super::*;
    use crate::colony::Colony;
    use crate::config::{Config, Subject};
    use crate::folders::Folders;
    use crate::gateway::totals;

    fn record(request: u64, failure: Option<Code>) -> Record {
        let mut record = Record::default();
        (record.request, record.provider, record.failure) = (request, "anthropic".to_owned(), failure);
        record.tokens.output = failure.map_or(5, |_| 0);
        record
    }

    /// Runs a keeper's books on the calls of a gateway, and gives the verdict and the last grant.
    fn run(state: &tempfile::TempDir, calls: Vec<Call>) -> (Colony, Option<(Status, String)>, Option<Grant>) {
        let folders = Folders { config: state.path().into(), state: state.path().into(), cache: state.path().into() };
        let colony = Colony::at(&folders, "one");
        std::fs::create_dir_all(&colony.folder).unwrap();
        let config = Config::load(&folders, Vec::new()).unwrap();
        let settings = config.for_subject(&Subject::default()).unwrap().settings().unwrap().gateway;
        let log = Log::open(&colony).unwrap();
        let ledger = Ledger::open(&folders, &colony.id, [Budget::Tokens(150), Budget::None]).unwrap();
        let books = Books { settings, ledger, log, in_flight: BTreeMap::new(), failure: None, broken: None };
        let (keeper, gateway) = UnixStream::pair().unwrap();
        calls.iter().for_each(|call| link::send(&gateway, call).unwrap());
        gateway.shutdown(Shutdown::Write).unwrap();
        let verdict = books.serve(&keeper);
        keeper.shutdown(Shutdown::Both).unwrap();
        (colony, verdict, std::iter::from_fn(|| link::receive(&gateway).ok()).last())
    }

    #[test]
    fn the_last_failure_gives_the_status_unless_a_later_request_succeeds() {
        let cases = [
            (&[(1, None), (2, Some(Code::Auth))][..], Some(Status::AuthFailed)),
            (&[(1, Some(Code::Auth)), (2, Some(Code::UsageLimit))], Some(Status::RateLimited)),
            (&[(1, Some(Code::RateLimit)), (2, Some(Code::PathNotAllowed))], Some(Status::RateLimited)),
            (&[(2, Some(Code::Timeout)), (1, None)], Some(Status::ProviderDown)),
            (&[(1, Some(Code::Sensitivity))], Some(Status::GatewayRefused)),
            (&[(1, Some(Code::RateLimit)), (2, None)], None),
        ];
        let state = tempfile::tempdir().unwrap();
        for (records, expected) in cases {
            let calls = records.iter().map(|&(request, failure)| Call::Close(record(request, failure), String::new()));
            assert_eq!(run(&state, calls.collect()).1.map(|(status, _)| status), expected, "{records:?}");
        }
    }

    #[test]
    fn a_request_in_flight_at_the_end_is_recorded_and_paid_and_a_resumed_colony_appends() {
        let state = tempfile::tempdir().unwrap();
        let claim = Claim { input: Amount { tokens: 100, nanousd: 0 }, step: Amount::default(), least: 1, most: 1 };
        let open = || vec![Call::Open(record(1, Some(Code::Cancelled)), Some(claim))];
        let (colony, verdict, grant) = run(&state, open());
        assert_eq!((verdict, grant), (None, Some(Grant::Output(1))));
        let log = colony.folder.join("gateway.jsonl");
        std::fs::write(&log, std::fs::read_to_string(&log).unwrap() + "{\"cut").unwrap();
        assert!(matches!(run(&state, open()).2, Some(Grant::Spent(why)) if why.contains("50 tokens left")));
        let totals = totals(&colony).unwrap();
        assert_eq!((totals.requests, totals.estimated), (2, 1));
    }

    #[test]
    fn no_request_goes_once_a_record_could_not_be_written() {
        let state = tempfile::tempdir().unwrap();
        let (colony, ..) = run(&state, Vec::new());
        let log = colony.folder.join("gateway.jsonl");
        std::fs::remove_file(&log).and_then(|()| std::os::unix::fs::symlink("/dev/full", &log)).unwrap();
        let calls = vec![Call::Close(record(1, None), String::new()), Call::Open(record(2, None), None)];
        assert!(matches!(run(&state, calls).2, Some(Grant::Broken(why)) if why.contains("No space left")));
    }
}
