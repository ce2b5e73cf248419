//! The keeper's side of the gateway: it reserves budget, writes the log, and remembers the last
//! failure, which may explain why the colony's command failed.

use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use skep_gateway::{Claim, Code, Grant, Record};
use skep_model::gateway::{GatewayPolicy, neutral_refusal};
use skep_model::{Context, Result, Status};
use skep_store::budgets::{Budgets, Limits, Owners};
use skep_store::gateway_log::Log;

use super::Passes;
use super::link::{Call, send_secrets};
use crate::{LocalSpec, link};

/// The keeper's thread that answers the gateway's calls.
pub(crate) struct Accounting {
    socket: UnixStream,
    thread: JoinHandle<Option<(Status, String)>>,
}

impl Accounting {
    /// Starts the thread. Also returns the gateway's end of the link.
    pub(crate) fn open(
        spec: &LocalSpec,
        Passes { token, keys }: Passes,
    ) -> Result<(Self, OwnedFd)> {
        let policy = &spec.gateway;
        // Without a provider the guest gets no token, so there will be no request to account for.
        let books = if policy.given.is_empty() {
            None
        } else {
            Some(Books::open(spec)?)
        };

        let (socket, proxy_end) = UnixStream::pair().cannot("create a socket pair")?;
        let thread_socket = socket.try_clone().cannot("copy the gateway's socket")?;
        let thread = thread::spawn(move || {
            send_secrets(&thread_socket, &token, &keys).ok()?;
            drop(keys);
            books?.serve(&thread_socket)
        });
        Ok((Self { socket, thread }, proxy_end.into()))
    }

    /// Ends the thread. Call it once the broker is gone.
    ///
    /// If the gateway or a provider turned the colony's last requests down, it returns the status
    /// and the reason to record for a command that failed.
    pub(crate) fn close(self) -> Option<(Status, String)> {
        // The thread still reads what the gateway has already sent.
        let _ = self.socket.shutdown(Shutdown::Read);
        self.thread.join().ok().flatten()
    }
}

/// The state of the accounting thread, for one run of a colony.
struct Books {
    policy: GatewayPolicy,
    budgets: Budgets,
    log: Log,
    /// For each request in flight, the record to write if the gateway never sends the final one.
    in_flight: BTreeMap<u64, Record>,
    failure: Option<Failure>,
    /// Why a charge or a record could not be written. Once it is set, every request is refused.
    broken: Option<String>,
}

/// The last failure that would explain a failed command.
struct Failure {
    request: u64,
    status: Status,
    reason: String,
}

impl Books {
    fn open(spec: &LocalSpec) -> Result<Self> {
        let policy = spec.gateway.clone();
        let log = Log::open(&spec.colony())?;
        let limits = Limits {
            colony: policy.budget,
            day: policy.daily_budget,
        };
        let budgets = Budgets::open(&spec.folders, &spec.id, limits)?
            .launched_by(spec.launcher.as_deref(), policy.launcher_budget)?
            .owned_by(Owners {
                person: spec.person.clone(),
                person_budget: policy.person_budget,
                repository: spec.origin.clone(),
                repository_budget: policy.repository_budget,
            })?;
        Ok(Self {
            policy,
            budgets,
            log,
            in_flight: BTreeMap::new(),
            failure: None,
            broken: None,
        })
    }

    /// Answers calls until the link closes, and returns the last failure's status and reason.
    fn serve(mut self, socket: &UnixStream) -> Option<(Status, String)> {
        while let Ok(call) = link::receive(socket) {
            match call {
                Call::Open(draft, claim) => {
                    let grant = self.open_request(draft, claim);
                    // If the gateway is gone, the loop ends when it has no more calls to read.
                    let _ = link::send(socket, &grant);
                }
                Call::Close(record, reason) => self.close_request(&record, &reason),
            }
        }

        while let Some((_, mut record)) = self.in_flight.pop_first() {
            record.total_ms = record.age_ms();
            self.close_request(&record, "");
        }
        self.failure.map(|failure| (failure.status, failure.reason))
    }

    /// Decides whether a request may be sent, and reserves budget for it if it has a claim.
    fn open_request(&mut self, mut draft: Record, claim: Option<Claim>) -> Grant {
        let grant = if let Some(cause) = &self.broken {
            Grant::Broken(cause.clone())
        } else if let Some(claim) = &claim {
            self.budgets
                .reserve(&draft, claim)
                .unwrap_or_else(|error| Grant::Broken(error.to_string()))
        } else {
            Grant::Output(0)
        };

        // Until its final record comes, the request counts as cancelled, at the full reservation.
        draft.failure = Some(Code::Cancelled);
        if let Grant::Output(output) = grant {
            draft.estimated = true;
            draft.charged = claim.map(|claim| claim.amount(output)).unwrap_or_default();
        }
        self.in_flight.insert(draft.request, draft);
        grant
    }

    /// Charges and logs a request that has ended.
    fn close_request(&mut self, record: &Record, reason: &str) {
        self.in_flight.remove(&record.request);

        let settled = self.budgets.settle(record);
        let logged = self.log.append(record);
        if let Err(error) = settled.and(logged) {
            self.broken = Some(error.to_string());
        }

        let has_generated =
            record.failure.is_none() && (record.estimated || record.tokens.total() > 0);
        if has_generated {
            // Requests overlap, so a success clears only the failure of one that began before it.
            self.failure
                .take_if(|failure| failure.request < record.request);
        } else if let Some(code) = record.failure
            && let Some((status, reason)) = self.explain(code, &record.provider, reason)
        {
            self.failure = Some(Failure {
                request: record.request,
                status,
                reason,
            });
        }
    }

    /// The colony's status for a failed request, and the reason to show with it. There is none for
    /// a request that was only malformed, or that was for a path that agents probe.
    fn explain(&self, code: Code, provider: &str, reason: &str) -> Option<(Status, String)> {
        Some(match code {
            Code::Auth => {
                let fix = self.policy.offer(provider)?.key_hint();
                (
                    Status::AuthFailed,
                    format!("{provider} refused the key, which may have expired ({reason}); {fix}"),
                )
            }
            Code::RateLimit => (
                Status::RateLimited,
                format!("{provider} is at its rate or usage limit: {reason}"),
            ),
            Code::UsageLimit => (
                Status::RateLimited,
                format!("the account at {provider} is out of credit or quota: {reason}"),
            ),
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
            | Code::Unpriced
            | Code::Unbounded => (Status::GatewayRefused, neutral_refusal(reason)),
            Code::Ledger => (Status::Error, reason.to_owned()),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use skep_config::{Layers, Subject};
    use skep_gateway::{Amount, Budget};
    use skep_model::Folders;
    use skep_store::Colony;
    use skep_store::gateway_log::totals;

    use super::*;

    fn record(request: u64, failure: Option<Code>) -> Record {
        let mut record = Record::default();
        record.request = request;
        record.provider = "anthropic".to_owned();
        record.failure = failure;
        record.tokens.output = if failure.is_some() { 0 } else { 5 };
        record
    }

    struct Outcome {
        colony: Colony,
        failure: Option<(Status, String)>,
        last_grant: Option<Grant>,
    }

    /// Has a keeper answer `calls`, for a colony with a budget of 150 tokens.
    fn run(state: &tempfile::TempDir, calls: Vec<Call>) -> Outcome {
        let folders = Folders {
            config: state.path().into(),
            state: state.path().into(),
            cache: state.path().into(),
        };
        let colony = Colony::at(&folders, "one");
        std::fs::create_dir_all(&colony.folder).unwrap();
        let config = Layers::load(&folders, &Default::default()).unwrap();
        let config = config.for_repository(&Subject::default()).unwrap();
        let policy = config.settings().unwrap().gateway;
        let log = Log::open(&colony).unwrap();
        let limits = Limits {
            colony: Budget::Tokens(150),
            day: Budget::None,
        };
        let budgets = Budgets::open(&folders, &colony.id, limits).unwrap();
        let books = Books {
            policy,
            budgets,
            log,
            in_flight: BTreeMap::new(),
            failure: None,
            broken: None,
        };

        let (keeper, gateway) = UnixStream::pair().unwrap();
        for call in &calls {
            link::send(&gateway, call).unwrap();
        }
        gateway.shutdown(Shutdown::Write).unwrap();
        let failure = books.serve(&keeper);
        keeper.shutdown(Shutdown::Both).unwrap();
        let last_grant = std::iter::from_fn(|| link::receive(&gateway).ok()).last();
        Outcome {
            colony,
            failure,
            last_grant,
        }
    }

    #[test]
    fn the_last_failure_gives_the_status_unless_a_later_request_succeeds() {
        let cases = [
            (
                &[(1, None), (2, Some(Code::Auth))][..],
                Some(Status::AuthFailed),
            ),
            (
                &[(1, Some(Code::Auth)), (2, Some(Code::UsageLimit))],
                Some(Status::RateLimited),
            ),
            (
                &[(1, Some(Code::RateLimit)), (2, Some(Code::PathNotAllowed))],
                Some(Status::RateLimited),
            ),
            (
                &[(2, Some(Code::Timeout)), (1, None)],
                Some(Status::ProviderDown),
            ),
            (
                &[(1, Some(Code::Sensitivity))],
                Some(Status::GatewayRefused),
            ),
            (&[(1, Some(Code::RateLimit)), (2, None)], None),
        ];
        let state = tempfile::tempdir().unwrap();
        for (records, expected) in cases {
            let calls = records
                .iter()
                .map(|&(request, failure)| Call::Close(record(request, failure), String::new()));
            assert_eq!(
                run(&state, calls.collect())
                    .failure
                    .map(|(status, _)| status),
                expected,
                "{records:?}"
            );
        }
    }

    #[test]
    fn a_request_in_flight_at_the_end_is_recorded_and_paid_and_a_resumed_colony_appends() {
        let state = tempfile::tempdir().unwrap();
        let claim = Claim {
            input: Amount {
                tokens: 100,
                nanousd: 0,
            },
            step: Amount::default(),
            least: 1,
            most: 1,
        };
        let open = || vec![Call::Open(record(1, Some(Code::Cancelled)), Some(claim))];
        let first = run(&state, open());
        assert_eq!(first.failure, None);
        assert_eq!(first.last_grant, Some(Grant::Output(1)));

        let log = first.colony.folder.join("gateway.jsonl");
        std::fs::write(&log, std::fs::read_to_string(&log).unwrap() + "{\"cut").unwrap();
        let grant = run(&state, open()).last_grant;
        assert!(matches!(grant, Some(Grant::Spent(why)) if why.contains("50 tokens left")));
        let totals = totals(&first.colony).unwrap();
        assert_eq!((totals.requests, totals.estimated), (2, 1));
    }

    #[test]
    fn no_request_goes_once_a_record_could_not_be_written() {
        let state = tempfile::tempdir().unwrap();
        let colony = run(&state, Vec::new()).colony;
        let log = colony.folder.join("gateway.jsonl");
        std::fs::remove_file(&log).unwrap();
        std::os::unix::fs::symlink("/dev/full", &log).unwrap();

        let calls = vec![
            Call::Close(record(1, None), String::new()),
            Call::Open(record(2, None), None),
        ];
        let grant = run(&state, calls).last_grant;
        assert!(matches!(grant, Some(Grant::Broken(why)) if why.contains("No space left")));
    }
}
