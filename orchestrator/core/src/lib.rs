//! The one typed interface to skep. The command line, the server and the merge train all call it,
//! and so can your own program.
//!
//! Start with [`Skep`]. Its methods neither print nor exit: each returns a value or an [`Error`],
//! and one that takes time reports [`Message`]s to a [`Progress`]. Work that may take hours, such
//! as publishing, is a [`Job`], which a worker process runs and the store records.
//!
//! skep starts its keepers, VMMs and workers by running the current executable again, so call
//! [`run_helper_if_asked`] first in `main`.
//!
//! ```no_run
//! use skep_core::{LaunchRequest, Skep, Work};
//!
//! skep_core::run_helper_if_asked();
//! let skep = Skep::from_env()?;
//! let request = LaunchRequest::new(Work::Command(vec!["true".into()]));
//! let mut show = |message| eprintln!("{message}");
//! let exit_code = skep.launch(request, &mut show)?.wait(&mut show)?;
//! # Ok::<(), skep_core::Error>(())
//! ```

mod activity;
mod acts;
mod agent;
mod amend;
mod apply;
mod chat;
mod child;
mod colonies;
pub mod copy;
mod devcontainer;
pub mod doctor;
mod events;
mod exec;
pub mod export;
mod fleet;
mod fork;
mod helper;
mod hub;
pub mod image;
mod job;
mod labelled;
mod launch;
mod live;
pub mod logging;
mod map;
mod mem0;
mod memory;
mod model_call;
pub mod openid;
mod publishing;
pub mod question;
mod queue;
mod recall;
mod rehearsal;
mod remove;
mod resume;
mod retention;
mod reuse;
mod routing;
mod run;
mod setup;
mod skep;
mod spend;
mod summary;
mod target;
pub mod telemetry;
mod tokens;
mod traffic;
pub mod trial;
mod vault;
mod webhook;

pub use skep_config::Overrides;
pub use skep_git::Candidate;
pub use skep_model::{
    Error, Fault, Fix, Folders, LogEvent, LogLine, Message, Progress, Result, Stage, Status,
};
pub use skep_node::Notice;
pub use skep_store::{KeeperPhase, Record};

pub use self::activity::{Activity, GuestProcess, Look};
pub use self::amend::RuleChange;
pub use self::apply::{Applied, ApplyRequest};
pub use self::chat::Chat;
pub use self::events::Events;
pub use self::exec::{ExecEnd, ExecOutcome, ExecRequest, Execution, OutputStream};
pub use self::fork::{ForkPlan, ForkRequest, Forked};
pub use self::helper::run_helper_if_asked;
pub use self::job::{Job, JobOutcome, JobReport, LaunchState, Launching};
pub use self::launch::{LaunchRequest, Plan, Work};
pub use self::live::{Asked, IfQueued};
pub use self::map::MapNote;
pub use self::publishing::{Approval, MergeRequest, PublishRequest, Resumer};
pub use self::recall::{Passage, RecallRequest, Recalled, Speaker};
pub use self::rehearsal::Rehearsal;
pub use self::remove::{Collected, Collection, UnsavedWork};
pub use self::resume::ResumeRequest;
pub use self::retention::{Removal, Unsaved};
pub use self::run::{Controller, Prepared, Run};
pub use self::skep::Skep;
pub use self::spend::{Grouping, Spending, Sum};
pub use self::target::Target;
pub use self::traffic::{Traffic, Visits};
