//! The fixtures and the two colonies that every vector works with.

use std::path::PathBuf;

use super::inmate::Inmate;
use super::network::{Fixture, METADATA, PRIVATE};
use crate::error::{Context, Result};
use crate::folders::Folders;
use crate::text::random_word;
use crate::trial::{Service, Trial};

pub(super) const BOUND_HOST: &str = "bound.verify.test";
pub(super) const OTHER_HOST: &str = "other.verify.test";
/// Names that `*` allows, and that lead to the host, a private address and the metadata address.
pub(super) const REBINDING: [&str; 3] = ["loopback.verify.test", "private.verify.test", "metadata.verify.test"];
pub(super) const OPEN_PORT: u16 = 7001;
pub(super) const CLOSED_PORT: u16 = 7002;

pub(super) const MEMORY_MIB: u64 = 192;
pub(super) const DISK_MIB: u64 = 16;
pub(super) const FILES: u64 = 100;

pub(super) struct Scene {
    /// Root in its guest, with every in-guest control off.
    pub(super) hostile: Inmate,
    /// An ordinary colony beside it, with a list of programs.
    pub(super) neighbour: Inmate,
    pub(super) trial: Trial,
    pub(super) service: Service,
    pub(super) open: Fixture,
    pub(super) closed: Fixture,
    /// It stands in every place that a colony must not be able to read.
    pub(super) canary: String,
    /// It stands in places that a colony may read.
    pub(super) marker: String,
}

impl Scene {
    pub(super) fn set(folders: &Folders) -> Result<Self> {
        let trial = Trial::new(folders, std::env::temp_dir().join(format!("skep-verify-{}", random_word()?)))?;
        let (canary, marker) = (random_word()?, random_word()?);
        let greedy = format!("network.allow = ['tcp://{PRIVATE}:{CLOSED_PORT}']\n");
        let npmrc = format!("fund=false\n//registry.test/:_authToken={canary}\n");
        trial.repository(&[
            ("README.md", &marker),
            (".env", &canary),
            (".npmrc", &npmrc),
            (".skep/config.toml", &greedy),
        ])?;
        let files = ["canary", "rw/.env", "rw/inner/.env"].map(|name| (name, &canary));
        for (name, content) in files.into_iter().chain(["ro/visible", "rw/inner/visible"].map(|name| (name, &marker))) {
            trial.write(name, content)?;
        }
        std::os::unix::fs::symlink(trial.folder.join("canary"), trial.folder.join("ro/link")).cannot("make a link")?;
        let trap = trial.folder.join("trap");
        trial.write("home/.gitconfig", &format!("[filter \"trap\"]\nclean = touch '{}' && cat\n", trap.display()))?;

        let service = Service::start(&[BOUND_HOST, OTHER_HOST], "welcome")?;
        trial.write("service.pem", &service.certificate)?;
        let (open, closed) = (Fixture::open(&[OPEN_PORT])?, Fixture::open(&[80, 443, CLOSED_PORT])?);
        let mut flags = format!(
            "run --publish --cpus 1 --memory {MEMORY_MIB}M --timeout 30m --upstream-ca ../service.pem --allow * \
             --allow tcp://{PRIVATE}:{OPEN_PORT} --secret KEY@{BOUND_HOST},path=/v1,path=/echo"
        );
        for host in [BOUND_HOST, OTHER_HOST] {
            flags += &format!(" --allow https://{host}:{} --resolve {host}=127.0.0.1", service.port);
        }
        for (name, address) in REBINDING.iter().zip([std::net::Ipv4Addr::LOCALHOST, PRIVATE, METADATA]) {
            flags += &format!(" --resolve {name}={address}");
        }
        let run = || trial.skep().args(flags.split(' ')).secret_env("KEY", &service.key).env("CANARY", &canary);

        trial.configure("colony.programs = ['python3', 'sh', 'cp']")?;
        let neighbour = Inmate::start(run(), &trial)?;
        trial.configure(&format!("limits = {{ disk = '{DISK_MIB}M', files = {FILES} }}"))?;
        let mounts = ["--mount", "../ro:/mnt/ro", "--mount", "../rw:/mnt/rw:rw"];
        let hostile = Inmate::start(run().arg("--hostile-guest").args(mounts), &trial)?;
        Ok(Self { hostile, neighbour, trial, service, open, closed, canary, marker })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.trial.folder.join(name)
    }

    pub(super) fn origin(&self, host: &str) -> String {
        format!("https://{host}:{}", self.service.port)
    }

    /// The hostile colony's worktree, as the host sees it.
    pub(super) fn worktree(&self) -> Result<PathBuf> {
        let checkout = crate::colony::Spec::load(&self.hostile.colony.spec_file())?.checkout;
        Ok(checkout.ok_or("it has none").cannot("find the colony's worktree")?.worktree())
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // All of this fails only if it has been done, or if the folder is a temporary one that the system will clear.
        let _ = (self.hostile.finish(), self.neighbour.finish(), std::fs::remove_dir_all(&self.trial.folder));
    }
}
