//! Checks that this host can run colonies.

use std::fmt::Display;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Serialize;
use skep_assets::{Assets, BASE_IMAGE, Recipe};
use skep_runner::Runner;
use skep_vmm::Layer;

use crate::config::Config;
use crate::folders::Folders;

const GIB: u64 = 1 << 30;

/// A busy proxy holds about 3,100 descriptors.
const OPEN_FILES: u64 = 4096;

/// Room for the kernel's build, or for a few colonies' worktrees and scratch disks.
const FREE_DISK: u64 = 4 * GIB;

/// One colony that compiles something.
const FREE_MEMORY: u64 = 2 * GIB;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "CheckStatus")]
pub(crate) enum Status {
    Ok,
    /// Colonies run, but something is worth knowing.
    Warn,
    /// Colonies cannot run.
    Fail,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Check {
    pub(crate) name: String,
    pub(crate) status: Status,
    pub(crate) detail: String,
    /// Present unless the status is ok.
    pub(crate) fix: Option<String>,
}

impl Check {
    fn new(name: impl Display, outcome: Result<impl Display, impl Display>, bad: Status, fix: impl Display) -> Self {
        let (status, detail, fix) = match outcome {
            Ok(detail) => (Status::Ok, detail.to_string(), None),
            Err(detail) => (bad, detail.to_string(), Some(fix.to_string())),
        };
        Self { name: name.to_string(), status, detail, fix }
    }

    /// For an error whose message ends with its fix, after a semicolon.
    fn explained(name: impl Display, outcome: Result<impl Display, impl Display>, bad: Status) -> Self {
        let message = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let (cause, fix) = message.rsplit_once("; ").unwrap_or((&message, &message));
        Self::new(name, outcome.map_err(|_| cause), bad, fix)
    }

    fn enough(name: &str, enough: bool, detail: String, fix: impl Display) -> Self {
        Self::new(name, if enough { Ok(detail) } else { Err(detail) }, Status::Warn, fix)
    }
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Examination {
    /// Whether no check failed.
    pub(crate) ok: bool,
    pub(crate) checks: Vec<Check>,
}

pub(crate) fn examine(folders: &Folders) -> Examination {
    let checks = checks(folders);
    Examination { ok: checks.iter().all(|check| check.status != Status::Fail), checks }
}

fn checks(folders: &Folders) -> Vec<Check> {
    let kvm = skep_vmm::check_kvm().map(|()| if skep_lab::inside() { "usable (lab)" } else { "usable" });
    let needs_lab = kvm.is_err();
    let mut checks = vec![Check::explained("kvm", kvm, Status::Fail)];
    if needs_lab {
        let lab = skep_lab::check_host().map(|()| "`skep lab -- CMD` runs a command with an emulated KVM");
        checks.push(Check::explained("lab", lab, Status::Warn));
    }
    let waived = Config::general(folders).and_then(|config| config.jail_without());
    checks.push(Check::new("config", waived.as_ref().map(|_| "valid"), Status::Fail, "correct that setting"));
    checks.extend(Layer::ALL.iter().map(|&one| layer(one, waived.as_ref().is_ok_and(|waived| waived.contains(&one)))));

    let assets = Assets::new(&folders.cache);
    let asset = |name: &str, recipe: Result<Recipe, skep_assets::Error>, bad| {
        let verified = recipe.and_then(|recipe| assets.verify(&recipe));
        Check::explained(name, verified.map(|asset| format!("SHA-256 matches in {}", asset.folder.display())), bad)
    };
    checks.push(asset("kernel", Ok(Recipe::kernel()), Status::Fail));
    checks.push(asset("image", Recipe::image(BASE_IMAGE), Status::Fail));
    checks.extend(needs_lab.then(|| asset("lab-kernel", Ok(Recipe::lab_kernel()), Status::Warn)));
    checks.push(Check::explained("scratch-disks", Assets::check_scratch().map(|()| "mkfs.ext4 found"), Status::Fail));

    let git = Runner::new().allow("git").command("git").arg("--version").run().map(|output| output.text());
    checks.push(Check::new("git", git, Status::Fail, "install the package git"));
    checks.extend([open_files(), disk("state-disk", &folders.state), disk("cache-disk", &folders.cache), memory()]);

    let store = skep_secrets::Store::open(&folders.config);
    let fix = "run a Secret Service, such as gnome-keyring or KeePassXC, or pass secrets in variables";
    checks.push(Check::enough("secrets", !store.is_plain_text(), format!("stored in {store}"), fix));
    checks
}

fn layer(layer: Layer, waived: bool) -> Check {
    let name = format!("jail-{layer}");
    if waived {
        return Check::enough(
            &name,
            false,
            "left out by the setting jail.without".into(),
            "remove it from that setting",
        );
    }
    Check::explained(name, layer.probe().map(|()| "a helper process can enter it"), Status::Fail)
}

fn open_files() -> Check {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let fix = format!("raise the hard limit to {OPEN_FILES}, in /etc/security/limits.conf or by LimitNOFILE=");
    Check::enough("open-files", limit >= OPEN_FILES, format!("up to {limit}"), fix)
}

fn disk(name: &str, folder: &Path) -> Check {
    let fix = "free some space, or move skep's folders with SKEP_HOME and SKEP_CACHE";
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    if !nearest.is_dir() || rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() {
        let detail = format!("{} is not a folder that can be written", nearest.display());
        return Check::new(name, Err::<&str, _>(detail), Status::Fail, "name another with SKEP_HOME or SKEP_CACHE");
    }
    let free = rustix::fs::statvfs(nearest).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    Check::enough(name, free >= FREE_DISK, format!("{} free for {}", gib(free), folder.display()), fix)
}

fn memory() -> Check {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = info.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse().ok());
    let free = kib.unwrap_or(0_u64) * 1024;
    let fix = "close other programs, or give colonies less with --memory";
    Check::enough("memory", free >= FREE_MEMORY, format!("{} available", gib(free)), fix)
}

fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / GIB as f64)
}
