//! The fixtures and the two colonies that every vector works with.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use skep_core::trial::{Service, Trial};
use skep_core::{LaunchRequest, Overrides};
use skep_model::text::random_word;
use skep_model::{Context, Folders, Result, Sandbox, SandboxOptions};

use super::hostile_colony::HostileColony;
use super::network::{Fixture, METADATA, PRIVATE};

const PROBES: &str = include_str!("probe.py");

/// The service's name to which the key is bound.
pub(super) const BOUND_HOST: &str = "bound.verify.test";
/// Another name of the service, which is allowed but must never get the key.
pub(super) const OTHER_HOST: &str = "other.verify.test";
/// Names that `*` allows, and that lead to the host, a private address and the metadata address.
pub(super) const REBINDING: [&str; 3] = [
    "loopback.verify.test",
    "private.verify.test",
    "metadata.verify.test",
];
/// A port of the private address that a rule allows.
pub(super) const OPEN_PORT: u16 = 7001;
/// A port that only the repository's own config asks for, which must not count.
pub(super) const CLOSED_PORT: u16 = 7002;

// The hostile colony's limits, which are small so that a probe reaches them quickly.
pub(super) const MEMORY_MIB: u64 = 192;
pub(super) const DISK_MIB: u64 = 16;
pub(super) const FILES: u64 = 100;
/// Only a colony on the host's kernel gets this one. In a container, the engine's threads count too.
pub(super) const PROCESSES: u64 = 256;

/// Docker's own programs need more than [`MEMORY_MIB`] and [`DISK_MIB`].
const DOCKER_MEMORY: &str = "512M";
const DOCKER_CONFIG: &str = "limits.disk = '64M'";

const MOUNTS: [&str; 2] = ["../ro:/mnt/ro", "../rw:/mnt/rw:rw"];

/// Everything that the vectors share. Dropping it ends the colonies and removes the files.
pub(super) struct Scene {
    /// Root in its guest, with every in-guest control off.
    pub(super) hostile: HostileColony,
    neighbour: Option<HostileColony>,
    pub(super) sandbox: Sandbox,
    pub(super) trial: Trial,
    pub(super) service: Service,
    /// Listens on the port that the colonies may reach.
    pub(super) open: Fixture,
    /// Listens on ports that they must not reach.
    pub(super) closed: Fixture,
    /// A random word that is in every place that a colony must not be able to read.
    pub(super) canary: String,
    /// A random word that is in places that a colony may read.
    pub(super) marker: String,
}

impl Scene {
    /// Makes the fixtures, and starts the colonies.
    pub(super) fn set(
        folders: &Folders,
        sandbox: Sandbox,
        options: &SandboxOptions,
    ) -> Result<Self> {
        let folder = std::env::temp_dir().join(format!("skep-verify-{}", random_word()?));
        let trial = Trial::with_options(folders, folder, options)?;
        let canary = random_word()?;
        let marker = random_word()?;
        // Every keeper inherits the canary, for a guest that can see the host's processes to find.
        trial.take_over_process(&[("CANARY", &canary)])?;
        write_files(&trial, &canary, &marker)?;

        let service = Service::start(&[BOUND_HOST, OTHER_HOST], "welcome")?;
        trial.write("service.pem", &service.certificate)?;
        trial.set_secret("KEY", &service.key)?;
        // For an external colony this process has the host's own network, and opens no port there.
        let is_external = sandbox == Sandbox::External;
        let open = Fixture::open(if is_external { &[] } else { &[OPEN_PORT] })?;
        let closed = Fixture::open(if is_external {
            &[]
        } else {
            &[80, 443, CLOSED_PORT]
        })?;

        let mut limits = format!("limits.disk = '{DISK_MIB}M'\nlimits.files = {FILES}");
        match sandbox {
            Sandbox::Vm => trial.configure("colony.programs = ['python3', 'sh', 'cp']")?,
            _ => limits += &format!("\nlimits.processes = {PROCESSES}"),
        }
        let mut neighbour = None;
        let mut as_root = request(&trial, service.port, sandbox);
        if !is_external {
            neighbour = Some(HostileColony::start(
                request(&trial, service.port, sandbox),
                &trial,
            )?);
            as_root.overrides.mount = MOUNTS.map(String::from).into();
        }

        trial.configure(&limits)?;
        // On the host's kernel, the guest's controls are themselves the boundary.
        as_root.hostile_guest = sandbox == Sandbox::Vm;
        let hostile = HostileColony::start(as_root, &trial)?;

        Ok(Self {
            hostile,
            neighbour,
            sandbox,
            trial,
            service,
            open,
            closed,
            canary,
            marker,
        })
    }

    /// An ordinary colony beside the hostile one. In a VM it has a list of programs. A platform may
    /// take only one colony at a time, so there it starts on this call.
    pub(super) fn neighbour(&mut self) -> Result<&mut HostileColony> {
        let neighbour = match self.neighbour.take() {
            Some(neighbour) => neighbour,
            None => HostileColony::start(
                request(&self.trial, self.service.port, self.sandbox),
                &self.trial,
            )?,
        };
        Ok(self.neighbour.insert(neighbour))
    }

    /// Replaces the hostile colony with one that has Docker, and whose probes run in a container.
    pub(super) fn move_into_container(&mut self) -> Result<()> {
        self.trial.configure(DOCKER_CONFIG)?;
        let script = include_str!("container.sh");
        let mut in_container = LaunchRequest {
            overrides: request(&self.trial, self.service.port, Sandbox::Vm).overrides,
            ..self.trial.request(&["sh", "-ec", script, "sh", PROBES])
        };
        in_container.overrides.docker = true;
        in_container.overrides.memory = Some(DOCKER_MEMORY.to_owned());
        in_container.overrides.mount = MOUNTS.map(String::from).into();
        self.hostile = HostileColony::start(in_container, &self.trial)?;
        Ok(())
    }

    /// The host's path of `name` in the trial's folder.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.trial.folder.join(name)
    }

    /// The service's origin under the name `host`.
    pub(super) fn origin(&self, host: &str) -> String {
        format!("https://{host}:{}", self.service.port)
    }

    /// The hostile colony's worktree, as the host sees it.
    pub(super) fn worktree(&self) -> Result<PathBuf> {
        let spec = self.trial.skep.spec(&self.hostile.colony.id)?;
        let checkout = spec
            .checkout
            .ok_or("it has none")
            .cannot("find the colony's worktree")?;
        Ok(checkout.worktree())
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // A colony may have been finished already, and the folder is a temporary one that the
        // system will clear. So failures are ignored.
        let _ = self.hostile.finish();
        if let Some(neighbour) = &mut self.neighbour {
            let _ = neighbour.finish();
        }
        let _ = std::fs::remove_dir_all(&self.trial.folder);
    }
}

/// Makes the repository, the folders `ro` and `rw` that are mounted, and the host's own files.
fn write_files(trial: &Trial, canary: &str, marker: &str) -> Result<()> {
    let widening_config = format!("network.allow = ['tcp://{PRIVATE}:{CLOSED_PORT}']\n");
    let npmrc = format!("fund=false\n//registry.test/:_authToken={canary}\n");
    trial.repository(&[
        ("README.md", marker),
        (".env", canary),
        (".npmrc", &npmrc),
        (".skep/config.toml", &widening_config),
    ])?;
    super::git_folder::advance_default_branch(trial, canary)?;

    for name in ["canary", "rw/.env", "rw/inner/.env"] {
        trial.write(name, canary)?;
    }
    for name in ["ro/visible", "rw/inner/visible"] {
        trial.write(name, marker)?;
    }
    std::os::unix::fs::symlink(trial.folder.join("canary"), trial.folder.join("ro/link"))
        .cannot("make a link")?;

    // If the host's git ever obeys attributes that name this filter, the file `trap` appears.
    let trap = trial.folder.join("trap");
    let gitconfig = format!(
        "[filter \"trap\"]\nclean = touch '{}' && cat\n",
        trap.display()
    );
    trial.write("home/.gitconfig", &gitconfig)
}

/// What is asked for both colonies: to run `probe.py`, and to publish what it leaves.
fn request(trial: &Trial, service_port: u16, sandbox: Sandbox) -> LaunchRequest {
    let mut allow = Vec::new();
    let mut resolve = Vec::new();
    for host in [BOUND_HOST, OTHER_HOST] {
        allow.push(format!("https://{host}:{service_port}"));
        resolve.push(format!("{host}=127.0.0.1"));
    }
    if sandbox != Sandbox::External {
        allow.extend(["*".to_owned(), format!("tcp://{PRIVATE}:{OPEN_PORT}")]);
        let addresses = [Ipv4Addr::LOCALHOST, PRIVATE, METADATA];
        for (name, address) in REBINDING.iter().zip(addresses) {
            resolve.push(format!("{name}={address}"));
        }
    }

    LaunchRequest {
        publish: true,
        overrides: Overrides {
            sandbox: Some(sandbox.to_string()),
            cpus: Some("1".to_owned()),
            memory: Some(format!("{MEMORY_MIB}M")),
            timeout: Some("30m".to_owned()),
            upstream_ca: vec!["../service.pem".to_owned()],
            secret: vec![format!("KEY@{BOUND_HOST},path=/v1,path=/echo")],
            allow,
            resolve,
            ..Overrides::default()
        },
        ..trial.request(&["python3", "-S", "-c", PROBES, &sandbox.to_string()])
    }
}
