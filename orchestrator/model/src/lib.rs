//! The words of skep's domain: specs, settings, statuses, events and errors.
//!
//! Every other crate of the orchestrator builds on this one. It starts no process, and opens no
//! file or socket.

pub mod agent;
mod ending;
mod error;
mod folders;
pub mod forges;
pub mod gateway;
pub mod image;
mod log_event;
pub mod map;
mod mode;
pub mod network;
mod note;
pub mod passwords;
mod place;
pub mod port;
mod progress;
pub mod publishing;
pub mod reading;
pub mod recall;
mod sandbox;
pub mod server;
pub mod settings;
mod side_work;
mod spec;
mod status;
mod terminal;
pub mod text;
pub mod units;

pub use self::ending::Ending;
pub use self::error::{Allowing, Approving, Choosing, Context, Denial, Error, Fault, Fix, Result};
pub use self::folders::Folders;
pub use self::log_event::{LogEvent, LogLine};
pub use self::mode::Mode;
pub use self::note::{Note, Review};
pub use self::place::Place;
pub use self::progress::{Message, Progress};
pub use self::sandbox::{Sandbox, SandboxOptions};
pub use self::side_work::SideWork;
pub use self::spec::{RepositoryShare, Spec};
pub use self::status::{Publication, Stage, Status};
pub use self::terminal::Terminal;

/// The number by which the store knows a job.
pub type JobId = u64;
