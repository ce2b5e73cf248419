//! Whether a spare can stand in for the keeper that a caller would start.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use serde::{Deserialize, Serialize};

use crate::LocalSpec;
use crate::keeper::template::{self, Stage};

/// The lines of `/proc/self/status` that a child inherits, and that change what it may do.
const INHERITED: [&str; 8] = [
    "Umask:",
    "Uid:",
    "Gid:",
    "Groups:",
    "CapEff:",
    "NoNewPrivs:",
    "Seccomp",
    "Cpus_allowed:",
];
/// The network namespace is left out, as a spare in another cannot be reached.
const NAMESPACES: [&str; 3] = ["mnt", "pid", "user"];

/// A hash of a colony's machine, and of all that its keeper would inherit from the caller and that
/// a claim does not pass on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fit(u64);

impl Fit {
    /// The fit of a colony that this process launches. `None` if it can have no spare.
    pub(crate) fn of(spec: &LocalSpec) -> Option<Self> {
        // A child colony is short, and would take the place of a spare for the user's own.
        if spec.is_child || template::stage_for(spec) != Some(Stage::Prepared) {
            return None;
        }
        let mut hash = DefaultHasher::new();
        let machine = (spec.cpus, spec.memory.0, spec.disk.0, &spec.kernel_args);
        let rest = (&spec.image, &spec.jail_without, &spec.folders);
        serde_json::to_vec(&(machine, rest)).ok()?.hash(&mut hash);
        hash_this_process(&mut hash).ok()?;
        Some(Self(hash.finish()))
    }
}

fn hash_this_process(hash: &mut DefaultHasher) -> io::Result<()> {
    template::identity("/proc/self/exe".as_ref())?.hash(hash);
    for line in fs::read_to_string("/proc/self/status")?.lines() {
        if INHERITED.iter().any(|name| line.starts_with(name)) {
            line.hash(hash);
        }
    }
    for namespace in NAMESPACES {
        fs::read_link(format!("/proc/self/ns/{namespace}"))?.hash(hash);
    }
    fs::read("/proc/self/limits")?.hash(hash);
    rustix::process::getpriority_process(None)?.hash(hash);

    // A server is moved into this part of its own cgroup while a colony runs, and back.
    let cgroups = fs::read_to_string("/proc/self/cgroup")?;
    cgroups
        .replace(&format!("/{}", crate::keeper::cgroup::KEEPERS), "")
        .hash(hash);
    Ok(())
}
