//! skep's benchmarks. A *subject* is what is measured: skep, or a *peer* that it is compared with.
//!
//! Subjects take turns within each round, so that changes in the machine's load affect all alike.
//! The first round is a warm-up, and is dropped.

pub mod boot;
pub mod builds;
pub mod chart;
pub mod colonies;
pub mod egress;
mod firecracker;
mod install;
pub mod page;
pub mod proxy;
mod report;
pub mod restore;
mod rig;
mod running;
mod saved;
mod spare;
pub mod vsock;
mod weigh;
pub mod workspace;

use std::path::PathBuf;

pub use report::Report;
use report::{Measure, SKEP};

/// The API key that the proxies put into requests. It is made up, and as long as real ones.
const KEY: &str = "made-up-for-the-benchmark-0123456789abcdefghijkl";

/// Why a benchmark could not finish.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The settings that all benchmarks share.
pub struct Options {
    /// The `skep` executable.
    pub skep: PathBuf,
    /// The program that is its VMM.
    pub vmm: PathBuf,
    /// Another `skep` executable, if one is to be a peer.
    pub against: Option<PathBuf>,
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
    /// Called with a line that says what is being measured.
    pub on_progress: fn(&str),
}

impl Options {
    fn progress(&self, doing: &str) {
        (self.on_progress)(doing);
    }

    /// Reports the start of `round`, which counts from 0 for the warm-up.
    fn announce_round(&self, title: &str, round: usize) {
        self.progress(&format!(
            "{title}: round {} of {}",
            round + 1,
            self.rounds + 1
        ));
    }
}
