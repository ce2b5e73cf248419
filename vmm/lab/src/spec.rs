//! What a lab is to have.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Each takes one of the emulated PCI bus's 32 slots.
const MAX_WRITABLE: usize = 20;

/// The lab's own kernel and agent need this much.
const MIN_MEMORY_MIB: u32 = 256;

/// Describes a lab. By default it sees the whole host read-only, has 4 GiB of memory, and has no network card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabSpec {
    pub(crate) cache: PathBuf,
    pub(crate) writable: Vec<PathBuf>,
    memory_mib: Option<u32>,
    pub(crate) network: bool,
    /// Pairs of the port that listens and the port that it leads to.
    pub(crate) into_lab: Vec<(u16, u16)>,
    pub(crate) into_host: Vec<(u16, u16)>,
    pub(crate) watchdog: Duration,
}

impl LabSpec {
    /// A lab whose kernel ([`skep_assets::Recipe::lab_kernel`]) is built in skep's cache folder `cache`.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            writable: Vec::new(),
            memory_mib: None,
            network: false,
            into_lab: Vec::new(),
            into_host: Vec::new(),
            // A lab speaks every second; this allows for a host that is badly overloaded.
            watchdog: Duration::from_secs(60),
        }
    }

    /// Lets the lab write to the host's `folder`, under the same path.
    pub fn writable(mut self, folder: impl Into<PathBuf>) -> Self {
        self.writable.push(folder.into());
        self
    }

    /// Sets the lab's memory, which the host backs on demand.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.memory_mib = Some(mib);
        self
    }

    /// Gives the lab a network card that reaches whatever the host reaches.
    pub fn network(mut self, on: bool) -> Self {
        self.network = on;
        self
    }

    /// Leads the host's `127.0.0.1:host_port` to the lab's `127.0.0.1:lab_port`.
    pub fn forward(mut self, host_port: u16, lab_port: u16) -> Self {
        self.into_lab.push((host_port, lab_port));
        self
    }

    /// Leads the lab's `127.0.0.1:lab_port` to the host's `127.0.0.1:host_port`.
    pub fn reverse(mut self, lab_port: u16, host_port: u16) -> Self {
        self.into_host.push((lab_port, host_port));
        self
    }

    /// Sets how long the lab may be silent before it counts as dead.
    pub fn watchdog(mut self, silence: Duration) -> Self {
        self.watchdog = silence;
        self
    }

    /// In MiB.
    pub(crate) fn memory(&self) -> u32 {
        self.memory_mib.unwrap_or(4096)
    }

    /// Checks the spec, and reduces the writable folders to real paths of which none holds another.
    pub(crate) fn resolved(mut self) -> Result<Self, Error> {
        let mut folders = self.writable.iter().map(|folder| real_folder(folder)).collect::<Result<Vec<_>, _>>()?;
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        if folders.len() > MAX_WRITABLE {
            return Err(Error::Spec(format!("a lab can write to {MAX_WRITABLE} folders; name one that holds several")));
        }
        if self.memory() < MIN_MEMORY_MIB {
            return Err(Error::Spec(format!("a lab needs at least {MIN_MEMORY_MIB} MiB of memory")));
        }
        self.writable = folders;
        self.cache = std::path::absolute(&self.cache)?;
        Ok(self)
    }

    /// The first thing that the resolved spec `wanted` asks for and this one does not have.
    pub(crate) fn lacks(&self, wanted: &Self) -> Option<String> {
        let folder = wanted.writable.iter().find(|folder| !self.writable.iter().any(|held| folder.starts_with(held)));
        let port = |held: &[(u16, u16)], wanted: &[(u16, u16)]| {
            wanted.iter().find(|pair| !held.contains(pair)).map(|(from, to)| format!("the port mapping {from}:{to}"))
        };
        (folder.map(|folder| format!("write access to {}", folder.display())))
            .or_else(|| (wanted.network && !self.network).then(|| "a network card".into()))
            .or_else(|| (wanted.memory_mib > Some(self.memory())).then(|| format!("{} MiB of memory", wanted.memory())))
            .or_else(|| port(&self.into_lab, &wanted.into_lab))
            .or_else(|| port(&self.into_host, &wanted.into_host))
    }
}

fn real_folder(folder: &Path) -> Result<PathBuf, Error> {
    let refuse = |why: &str| Error::Spec(format!("cannot share {} with the lab: {why}", folder.display()));
    let real = folder.canonicalize().map_err(|cause| refuse(&cause.to_string()))?;
    let kernels = ["/proc", "/sys", "/dev"].iter().any(|own| real.starts_with(own)) && !real.starts_with("/dev/shm");
    if kernels || real == Path::new("/run") {
        Err(refuse("the lab has its own"))
    } else if !real.is_dir() {
        Err(refuse("it is not a folder; name the folder that holds it"))
    } else if real.to_str().is_none() {
        Err(refuse("its name is not UTF-8"))
    } else {
        Ok(real)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sharing(root: &Path, names: &[impl AsRef<Path>]) -> Result<LabSpec, Error> {
        names.iter().for_each(|name| drop(std::fs::create_dir_all(root.join(name))));
        names.iter().fold(LabSpec::new("cache"), |spec, name| spec.writable(root.join(name))).resolved()
    }

    #[test]
    fn writable_folders_are_real_paths_and_never_nested() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("b", root.join("link")).unwrap();
        let spec = sharing(&root, &["a/x", "a-x", "a", "b/../b", "link"]).unwrap();
        assert_eq!(spec.writable, ["a", "a-x", "b"].map(|name| root.join(name)));
    }

    #[test]
    fn what_cannot_be_shared_is_refused_by_name() {
        for path in ["/no/such/folder", "/etc/passwd", "/proc", "/run"] {
            let message = LabSpec::new("cache").writable(path).resolved().unwrap_err().to_string();
            assert!(message.contains(path), "{message}");
        }
    }

    #[test]
    fn too_many_folders_or_too_little_memory_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let names: Vec<_> = (0..=MAX_WRITABLE).map(|n| n.to_string()).collect();
        sharing(root.path(), &names[1..]).unwrap();
        sharing(root.path(), &names).unwrap_err();
        LabSpec::new("cache").memory_mib(MIN_MEMORY_MIB - 1).resolved().unwrap_err();
    }

    #[test]
    fn a_lab_lacks_only_what_it_was_not_given() {
        let held = LabSpec::new("cache").writable("/a").forward(1, 2);
        assert_eq!(held.lacks(&LabSpec::new("cache").writable("/a/b").forward(1, 2).memory_mib(512)), None);
        let wants = [held.clone().writable("/ab"), held.clone().network(true), held.clone().reverse(1, 2)];
        assert!(wants.iter().all(|wanted| held.lacks(wanted).is_some()));
    }
}
