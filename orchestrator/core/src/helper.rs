//! The entry point of skep's own processes.

use skep_model::{Result, text};
use skep_node::process::Role;
use skep_node::{broker, keeper};

use crate::hub::LocalHub;
use crate::job::worker;
use crate::webhook::outbox;

/// If skep has started this process as a keeper, a worker or another of its helpers, does that work
/// and exits. Otherwise it returns at once. Call it first in `main`, before any thread starts.
pub fn run_helper_if_asked() {
    skep_vmm::run_helper_if_asked();
    let Some(role) = Role::of_this_process() else {
        return;
    };
    // A spare has no variables yet, and starts its log when it becomes a keeper.
    if role != Role::Spare {
        crate::logging::init_helper(role);
    }
    let Err(error) = run(role) else {
        std::process::exit(0);
    };
    // The standard error of these processes is a log file.
    eprintln!("skep: {}", text::escape_controls(&error.to_string()));
    std::process::exit(error.fault().exit_code().into());
}

fn run(role: Role) -> Result<()> {
    match role {
        Role::Keeper => keeper::run(LocalHub::open),
        Role::Spare => keeper::run_as_spare(|spec| {
            crate::logging::init_helper(Role::Keeper);
            LocalHub::open(spec)
        }),
        Role::MemberKeeper => skep_fleet::member::run(),
        Role::Reporter => crate::telemetry::run_reporter(),
        Role::Broker => broker::run(),
        Role::Resolver => broker::resolver::run(&Vec::from_iter(std::env::args().skip(2))),
        Role::Collector => skep_node::native::collector::run(),
        Role::Worker => worker::run(),
        Role::Signer => skep_publish::signer::run(),
        Role::Courier => outbox::run_courier(),
    }
}
