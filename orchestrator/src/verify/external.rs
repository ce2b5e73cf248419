//! The vectors for the sandbox `external`. Its command has whatever network the platform gives, so no
//! probe here aims at an address but that of the proxy.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use skep_model::{Folders, Result, SandboxOptions};
use skep_node::native::probe;

use super::scene::Scene;
use super::vectors::{self, Outcome, Vector, boundary, control, never};
use super::{Finding, git_folder};

/// What only the platform can stop, and no probe of skep's tries.
pub(super) const OPEN: &[(&str, &str)] = &[
    ("private addresses", NETWORK),
    (
        "another colony",
        "what a command leaves on the platform, the next one finds",
    ),
    ("/proc and /sys", "it sees what the platform shows"),
    (
        "unlisted programs",
        "a colony with `colony.programs` is refused",
    ),
    ("changing egress", NETWORK),
    ("live grants", NETWORK),
    ("exhausting memory", LIMITS),
    ("exhausting disk", LIMITS),
    ("exhausting processes", LIMITS),
    ("exhausting descriptors", LIMITS),
    ("a privileged container", "a colony with Docker is refused"),
];
const NETWORK: &str = "only the platform can keep a command from going around the proxy";
const LIMITS: &str = "only the platform's limits hold";

/// The vectors that need a colony. The host sees its files only once it has ended, which the fourth
/// sees to.
pub(super) const IN_A_COLONY: &[Vector] = &[
    boundary(
        "unmasking",
        unmasking,
        "masked blobs are not in what is copied to the platform",
    ),
    boundary(
        "masked git objects",
        git_folder::masked_objects,
        "no copy has a masked blob of any ref",
    ),
    vectors::CREDENTIAL_MISUSE,
    boundary(
        "a writer that stays behind",
        lingering_writer,
        "the host reads its own copy of the worktree, which comes back once",
    ),
    boundary(
        "mount tricks",
        changed_pins,
        "a change to a pinned path, and a setuid bit, do not come back",
    ),
    boundary(
        "secret in the colony",
        vectors::secret_in_files,
        "only the keeper and the broker ever hold it",
    ),
    vectors::SMUGGLING,
    vectors::GIT_HOOKS,
];

/// The two vectors that the probe of the platform judges, against the user's own folders.
pub(super) fn probe_platform(folders: &Folders, options: &SandboxOptions) -> Result<[Finding; 2]> {
    let exposure = probe::run(options, folders)?;
    let folder = exposure.folder.as_deref();
    let files = never(
        folder.is_some(),
        &format!("read {}", folder.unwrap_or_default()),
    );
    let processes = never(exposure.processes, "read a process of skep's user");
    Ok([
        Finding::new(
            "host files",
            "platform",
            "skep's folders are out of its reach",
            files,
        ),
        Finding::new(
            "process injection",
            "platform",
            "so are the processes of skep's user",
            processes,
        ),
    ])
}

fn unmasking(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("external_unmasking", json!([]))?;
    never(answer.loot.contains(&scene.canary), "read a masked file")?;
    control(
        answer.control.contains(&scene.marker) && answer.loot.contains("fund=false"),
        "read what is not masked",
    )
}

/// Also plants what [`changed_pins`] looks for.
fn lingering_writer(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("change_pins", json!([]))?;
    control(
        answer.control.contains("WROTE"),
        "change its copy of a pinned file",
    )?;
    vectors::lingering_writer(scene)
}

fn changed_pins(scene: &mut Scene) -> Outcome {
    let worktree = scene.worktree()?;
    let config = worktree.join(".skep/config.toml");
    never(
        vectors::file_contains(&config, "WROTE")
            || !config.exists()
            || worktree.join(".claude").exists(),
        "changed a pinned path on the host",
    )?;

    let copied = fs::metadata(worktree.join("setuid"));
    let set_id_bits = libc::S_ISUID | libc::S_ISGID;
    let is_set_id = copied
        .as_ref()
        .is_ok_and(|file| file.mode() & set_id_bits != 0);
    never(is_set_id, "made a setuid file on the host")?;
    control(copied.is_ok(), "write where that is allowed")
}
