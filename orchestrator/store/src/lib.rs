//! All that skep keeps in its state folder. It records what it is told, and decides nothing.
//!
//! The [`Store`] is the database, with a [`Record`] for each colony, and the notes and the ledger.
//! [`Colony`] names the files in a colony's folder: among them its [`StoredSpec`], which says what
//! to run, and its [`EventLog`]. [`Jobs`] has the progress and the result of long work.

pub mod access;
pub mod activity;
mod amendments;
pub mod beneath;
pub mod budgets;
mod colony;
mod connection;
mod copies;
mod database;
mod digests;
mod entries;
mod event_log;
mod files;
pub mod gateway_log;
mod jobs;
mod keeper_phase;
mod lease;
mod ledger_copy;
mod lock;
mod migrations;
mod notes;
mod query;
mod rebuild;
pub mod recall;
mod record;
mod row;
mod sandbox;
pub mod server_address;
pub mod side_work;
mod spec_file;
mod store;
mod stored_spec;
mod summary;
mod timeline;
mod upgrade;
pub mod vault;
mod viewer;
mod window;
mod write_switch;

pub use self::colony::Colony;
pub use self::digests::Digests;
pub use self::entries::{ApprovalRequest, StoredEntry};
pub use self::event_log::EventLog;
pub use self::files::{create_private, now, now_ms};
pub use self::jobs::{JobKind, JobRecord, JobState, Jobs};
pub use self::keeper_phase::{KeeperPhase, PhaseFile, PhaseNote};
pub use self::lease::{Holder, LAB_VARIABLE, Lease, Process};
pub use self::ledger_copy::Loss;
pub use self::lock::Lock;
pub use self::query::{Census, Filter, Show};
pub use self::record::Record;
pub use self::store::Store;
pub use self::stored_spec::StoredSpec;
pub use self::summary::Summary;
pub use self::timeline::{Phase, Timeline};
pub use self::viewer::Viewer;
pub use self::window::{Cursor, Window};
pub use self::write_switch::{check_write_switch, freeze};
