//! Looks at every colony once a second, for a job that Nomad lacks or a keeper that is gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skep_model::Error;
use skep_model::units::TimeSpan;
use skep_node::Notice;

use super::Shared;
use super::ending::Departure;
use super::tenant::Tenant;
use crate::lock;
use crate::nomad::{Allocation, job};

const PAUSE: Duration = Duration::from_secs(1);
/// Nomad places a job well within this time, if there is room.
const PLACING: Duration = Duration::from_secs(2);
/// A job that has waited this long is submitted again, in case Nomad has lost it.
const RESUBMIT: Duration = Duration::from_secs(60);

/// What is known in one round.
struct Round {
    /// When it began. Nothing that was heard later counts as silence.
    began: Instant,
    grace: Duration,
    members: Vec<String>,
    /// By job. `None` if Nomad was not asked, or did not answer.
    allocations: Option<HashMap<String, Allocation>>,
    /// How many colonies wait before the one that is looked at.
    queued: usize,
}

pub(super) fn for_ever(hub: &Arc<Shared>) {
    for tenant in tenants(hub) {
        let mut state = lock(&tenant.state);
        if let Some(outcome) = state.placement.outcome.clone() {
            state.line.is_fenced = true;
            drop(state);
            tenant.finish(outcome);
        }
    }

    loop {
        let before = Instant::now();
        std::thread::sleep(PAUSE);
        let tenants = tenants(hub);
        // While this process was stopped or starved, no keeper could be heard.
        if before.elapsed() > 5 * PAUSE {
            for tenant in &tenants {
                lock(&tenant.state).line.heard = Instant::now();
            }
        }
        if !tenants.is_empty() {
            let mut round = Round::begin(hub, &tenants);
            tenants.iter().for_each(|tenant| round.look_at(tenant));
        }
    }
}

fn tenants(hub: &Shared) -> Vec<Arc<Tenant>> {
    lock(&hub.tenants).values().cloned().collect()
}

impl Round {
    fn begin(hub: &Shared, tenants: &[Arc<Tenant>]) -> Self {
        let began = Instant::now();
        let is_any_unconnected = tenants
            .iter()
            .any(|tenant| lock(&tenant.state).line.control.is_none());
        let mut allocations = None;
        if is_any_unconnected && let Ok(all) = hub.nomad.allocations() {
            allocations = Some(all.into_iter().map(|it| (it.job.clone(), it)).collect());
        }
        Self {
            began,
            grace: hub.host.grace(),
            members: hub.fleet.member_names(),
            allocations,
            queued: 0,
        }
    }

    fn look_at(&mut self, tenant: &Arc<Tenant>) {
        let state = lock(&tenant.state);
        if state.line.is_fenced {
            return;
        }
        let attempt = state.placement.attempt.id.clone();
        let member = state.placement.attempt.member().map(str::to_owned);
        let silence = self.began.saturating_duration_since(state.line.heard);
        let is_connected = state.line.control.is_some();
        let is_starter_overdue = state.starter.due.is_some_and(|due| due < self.began);
        let ignores_stop = state
            .stopping_since
            .is_some_and(|since| since.elapsed() > job::HANDOVER);
        drop(state);

        if is_starter_overdue {
            tenant.on_starter_gone();
        }
        let job = job::name(tenant.id(), &attempt);
        let allocation = self.allocations.as_ref().and_then(|all| all.get(&job));
        let reason = match (&member, allocation) {
            (Some(member), _) if !self.members.contains(member) => {
                "it was removed from the fleet".to_owned()
            }
            _ if ignores_stop => "it has not stopped the colony".to_owned(),
            (_, Some(allocation)) if allocation.has_exited() && !is_connected => {
                let detail = tenant.hub.nomad.allocation(&allocation.id).ok();
                let words = detail.as_ref().and_then(Allocation::last_words);
                format!(
                    "its keeper has ended ({})",
                    words.unwrap_or("Nomad does not say how")
                )
            }
            (None, None) => return self.keep_waiting(tenant, &attempt, silence),
            _ if silence > self.grace => format!("it was silent for {}", TimeSpan(self.grace)),
            _ => return,
        };

        // A keeper that never came may be on a member where none can start.
        let departure = match (member, allocation) {
            (None, Some(allocation)) => Departure::Unfit {
                member: allocation.node_name.clone(),
                error: Error::failed(format_args!(
                    "{reason}; see member/keeper.log in its state folder"
                )),
            },
            _ => Departure::Lost(reason),
        };
        tenant.depart(&attempt, departure);
    }

    /// For a colony that has no place yet.
    fn keep_waiting(&mut self, tenant: &Tenant, attempt: &str, waited: Duration) {
        let Ok(mut state) = tenant.state_of(attempt) else {
            return;
        };
        if !state.line.is_queued && waited < PLACING {
            return;
        }
        // A keeper's time to come counts from when it has a place.
        state.line.heard = Instant::now();
        if !state.line.is_queued {
            state.line.is_queued = true;
            state.starter.notify(&Notice::Queued(self.queued));
        }
        self.queued += 1;

        let is_due = state
            .line
            .submitted
            .is_none_or(|time| time.elapsed() > RESUBMIT);
        if is_due && self.allocations.is_some() {
            state.line.submitted = Some(Instant::now());
            drop(state);
            tenant.submit_or_log();
        }
    }
}
