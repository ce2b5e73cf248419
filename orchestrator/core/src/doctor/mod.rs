//! Checks that this host can run colonies.

mod colony;
mod sandbox;

use std::fmt::Display;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Serialize;
use skep_assets::{Assets, BASE_IMAGE, Recipe};
use skep_config::Config;
use skep_model::{Folders, Sandbox};
use skep_vmm::Layer;

const GIB: u64 = 1 << 30;

/// A busy proxy holds about 3,100 descriptors.
const OPEN_FILES: u64 = 4096;

/// Room for the kernel's build, or for a few colonies' worktrees and scratch disks.
const FREE_DISK: u64 = 4 * GIB;

/// Enough for one colony that compiles something.
const FREE_MEMORY: u64 = 2 * GIB;

// The doc comments on and in the types that derive `JsonSchema` are part of the API's description.
/// How a check came out.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "CheckStatus")]
pub enum Status {
    /// Nothing is wrong.
    Ok,
    /// Colonies run, but something is worth knowing.
    Warn,
    /// Colonies cannot run.
    Fail,
}

/// One thing that was checked.
#[derive(Serialize, JsonSchema)]
pub struct Check {
    /// What was checked, such as `kvm`.
    pub name: String,
    /// How it came out.
    pub status: Status,
    /// What was found.
    pub detail: String,
    /// Present unless the status is ok.
    pub fix: Option<String>,
}

impl Check {
    fn passed(name: impl Display, detail: impl Display) -> Self {
        Self {
            name: name.to_string(),
            status: Status::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    fn problem(
        name: impl Display,
        status: Status,
        detail: impl Display,
        fix: impl Display,
    ) -> Self {
        Self {
            name: name.to_string(),
            status,
            detail: detail.to_string(),
            fix: Some(fix.to_string()),
        }
    }

    /// For an outcome whose error message ends with its fix, after a semicolon.
    fn explained(
        name: impl Display,
        outcome: Result<impl Display, impl Display>,
        on_error: Status,
    ) -> Self {
        match outcome {
            Ok(detail) => Self::passed(name, detail),
            Err(error) => {
                let message = error.to_string();
                let (cause, fix) = message.rsplit_once("; ").unwrap_or((&message, &message));
                Self::problem(name, on_error, cause, fix)
            }
        }
    }

    /// Warns if the host has less of something than is needed.
    fn at_least(
        name: &str,
        available: u64,
        needed: u64,
        detail: String,
        fix: impl Display,
    ) -> Self {
        if available >= needed {
            Self::passed(name, detail)
        } else {
            Self::problem(name, Status::Warn, detail, fix)
        }
    }
}

/// The result of checking this host.
#[derive(Serialize, JsonSchema)]
pub struct Examination {
    /// Whether no check failed.
    pub ok: bool,
    /// Every check, in the order in which they ran.
    pub checks: Vec<Check>,
}

/// Runs every check of the host and, if none fails, a real colony, in the config's sandbox.
pub fn examine(folders: &Folders) -> Examination {
    // A mistake in the config is one of the checks.
    let sandbox = Config::general(folders).map(|config| config.sandbox.backend);
    examine_for(folders, sandbox.unwrap_or_default())
}

/// Like [`examine`], for `sandbox`.
pub fn examine_for(folders: &Folders, sandbox: Sandbox) -> Examination {
    let mut checks = host_checks(folders, sandbox);
    // After a failed check, a colony would only fail for the same cause.
    if none_failed(&checks) {
        checks.push(trial_colony(folders, sandbox));
    }
    Examination {
        ok: none_failed(&checks),
        checks,
    }
}

fn none_failed(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != Status::Fail)
}

/// The checks that start no colony, in the order in which they are shown.
fn host_checks(folders: &Folders, sandbox: Sandbox) -> Vec<Check> {
    let is_vm = sandbox == Sandbox::Vm;
    let mut checks = vec![if is_vm {
        kvm()
    } else {
        sandbox::host(folders, sandbox)
    }];
    let needs_lab = is_vm && !none_failed(&checks);
    if needs_lab {
        let lab = skep_lab::check_host()
            .map(|()| "`skep lab -- CMD` runs a command with an emulated KVM");
        checks.push(Check::explained("lab", lab, Status::Warn));
    }

    let waived = Config::general(folders).map(|config| config.jail.without);
    checks.push(match &waived {
        Ok(_) => Check::passed("config", "valid"),
        Err(error) => Check::problem("config", Status::Fail, error, "correct that setting"),
    });
    checks.push(sandbox::chosen(sandbox));
    if sandbox == Sandbox::External && none_failed(&checks) {
        checks.push(sandbox::platform(folders));
    }
    let waived = waived.unwrap_or_default();
    for &layer in Layer::ALL.iter() {
        checks.push(jail_layer(layer, &waived));
    }

    let assets = Assets::new(&folders.cache);
    if is_vm {
        checks.push(asset(&assets, "kernel", Ok(Recipe::kernel()), Status::Fail));
    }
    if sandbox.uses_colony_image() {
        checks.push(asset(
            &assets,
            "image",
            Recipe::image(BASE_IMAGE),
            Status::Fail,
        ));
    }
    if needs_lab {
        checks.push(lab_kernel(&assets));
    }

    if is_vm {
        let mkfs = Assets::check_scratch().map(|()| "mkfs.ext4 found");
        checks.push(Check::explained("scratch-disks", mkfs, Status::Fail));
    }
    let git = skep_git::Git::from_env().check_version();
    checks.push(Check::explained("git", git, Status::Fail));

    checks.extend([
        open_files(),
        disk("state-disk", &folders.state),
        disk("cache-disk", &folders.cache),
        memory(),
        Check::passed("cgroups", skep_node::keeper::cgroup::describe()),
        Check::explained("secrets", skep_store::vault::examine(folders), Status::Warn),
    ]);
    checks
}

fn kvm() -> Check {
    let outcome = skep_vmm::check_kvm().map(|()| {
        if skep_lab::inside() {
            "usable (lab)"
        } else {
            "usable"
        }
    });
    Check::explained("kvm", outcome, Status::Fail)
}

/// Tries one layer of the jail, unless the config has waived it.
fn jail_layer(layer: Layer, waived: &[Layer]) -> Check {
    let name = format!("jail-{layer}");
    if waived.contains(&layer) {
        let detail = "left out by the setting jail.without";
        return Check::problem(name, Status::Warn, detail, "remove it from that setting");
    }

    let probed = layer.probe();
    if probed.is_ok() && layer == Layer::Landlock && skep_vmm::landlock_forbids_moves() {
        let detail = "ABI 1 forbids renames across folders, so the share server alone runs without this layer";
        return Check::problem(name, Status::Warn, detail, "use Linux 5.19 or later");
    }
    let outcome = probed.map(|()| "a helper process can enter it");
    Check::explained(name, outcome, Status::Fail)
}

/// Checks that an asset is built and undamaged.
fn asset(
    assets: &Assets,
    name: &str,
    recipe: Result<Recipe, skep_assets::Error>,
    on_error: Status,
) -> Check {
    let outcome = recipe
        .and_then(|recipe| assets.verify(&recipe))
        .map(|asset| format!("SHA-256 matches in {}", asset.folder.display()));
    Check::explained(name, outcome, on_error)
}

/// Checks the lab's kernel. The asset's own fix names a flag, which means nothing to an API client.
fn lab_kernel(assets: &Assets) -> Check {
    let mut check = asset(assets, "lab-kernel", Ok(Recipe::lab_kernel()), Status::Warn);
    if check.status != Status::Ok {
        check.fix = Some("run any command with `skep lab`, which builds it first".to_owned());
    }
    check
}

fn open_files() -> Check {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let detail = format!("up to {limit}");
    let fix = format!(
        "raise the hard limit to {OPEN_FILES}, in /etc/security/limits.conf or by LimitNOFILE="
    );
    Check::at_least("open-files", limit, OPEN_FILES, detail, fix)
}

/// Checks that `folder` can be written and has room. If it does not exist yet, the nearest folder
/// above it stands in.
fn disk(name: &str, folder: &Path) -> Check {
    let nearest = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(folder);
    if !nearest.is_dir() || rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() {
        let detail = format!("{} is not a folder that can be written", nearest.display());
        let fix = "name another with SKEP_HOME or SKEP_CACHE";
        return Check::problem(name, Status::Fail, detail, fix);
    }

    let free = match rustix::fs::statvfs(nearest) {
        Ok(disk) => disk.f_bavail.saturating_mul(disk.f_frsize),
        Err(_) => 0,
    };
    let detail = format!("{} free for {}", gib(free), folder.display());
    let fix = "free some space, or move skep's folders with SKEP_HOME and SKEP_CACHE";
    Check::at_least(name, free, FREE_DISK, detail, fix)
}

fn memory() -> Check {
    let free = available_memory_kib().unwrap_or(0) * 1024;
    let detail = format!("{} available", gib(free));
    let fix = "close other programs, or give colonies less with the setting colony.memory";
    Check::at_least("memory", free, FREE_MEMORY, detail, fix)
}

fn available_memory_kib() -> Option<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    let value = info
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    value.split_whitespace().next()?.parse().ok()
}

fn trial_colony(folders: &Folders, sandbox: Sandbox) -> Check {
    let fix =
        "correct the cause shown; if it is not a problem of this host, report it with this output";
    match colony::try_one(folders, sandbox) {
        Ok(()) => Check::passed(
            "colony",
            "one started, worked on a sample repository and stopped",
        ),
        Err(error) => Check::problem("colony", Status::Fail, error, fix),
    }
}

fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / GIB as f64)
}
