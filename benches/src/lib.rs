//! skep's benchmarks, each beside its peers.
//!
//! Subjects take turns within each round, so that a machine's moods fall on all alike, and the first round is dropped.

pub mod boot;
pub mod chart;
pub mod colonies;
pub mod egress;
pub mod proxy;
mod report;
mod rig;
mod running;
pub mod vsock;
mod weigh;
pub mod workspace;

use std::path::PathBuf;

pub use report::Report;
use report::{Measure, SKEP};

/// Made up, and as long as real ones.
const KEY: &str = "made-up-for-the-benchmark-0123456789abcdefghijkl";

/// Why a benchmark could not finish.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What every benchmark is told.
#[derive(Clone)]
pub struct Options {
    /// The `skep` executable.
    pub skep: PathBuf,
    /// skep's cache folder.
    pub cache: PathBuf,
    /// How many rounds count. One more runs first, and is dropped.
    pub rounds: usize,
    /// How many files the sample repository has.
    pub files: usize,
    /// How many colonies run at once.
    pub colonies: usize,
    /// The size of each transfer to or from a guest.
    pub transfer_mib: usize,
    /// microsandbox's executable, if it is to be a peer.
    pub microsandbox: Option<PathBuf>,
    /// Firecracker's executable, if it is to be a peer.
    pub firecracker: Option<PathBuf>,
    /// Told what is being measured.
    pub on_progress: fn(&str),
}

impl Options {
    fn progress(&self, doing: &str) {
        (self.on_progress)(doing);
    }
}
