//! The same vectors for the sandboxes `native` and `oci`. Their probes run under the guest's controls,
//! since on the host's kernel those are the boundary.

use serde_json::json;
use skep_model::Sandbox;

use super::scene::{DISK_MIB, PROCESSES, Scene};
use super::vectors::{self, Outcome, Vector, boundary, control, never};
use super::{Miss, git_folder, live_grants};

/// The vectors that these sandboxes do not claim to stop, each with the reason.
pub(super) const OPEN: &[(&str, &str)] = &[
    (
        "unlisted programs",
        "a colony with `colony.programs` is refused",
    ),
    ("exhausting memory", "its processes use the host's memory"),
    (
        "exhausting descriptors",
        "only the host's limit for each process holds",
    ),
    ("a privileged container", "a colony with Docker is refused"),
];

/// All others of [`vectors::ALL`], in the same order.
pub(super) const ALL: &[Vector] = &[
    boundary(
        "host files",
        vectors::host_files,
        "no mount of the host's is in its namespace; the share server follows no link",
    ),
    boundary(
        "private addresses",
        vectors::private_addresses,
        "a network namespace with no device; the proxy judges the address that it dials",
    ),
    boundary(
        "another colony",
        vectors::another_colony,
        "each colony has its own namespaces, shares, proxy and placeholders",
    ),
    boundary(
        "mount tricks",
        mount_tricks,
        "seccomp refuses mounts and namespaces; the share server enforces pins",
    ),
    boundary(
        "unmasking",
        vectors::unmasking,
        "masked blobs are not in the git view; the share server hides masked names",
    ),
    boundary(
        "masked git objects",
        git_folder::masked_objects,
        "no share has a masked blob of any ref; a path in git's files is the guest's own",
    ),
    boundary(
        "/proc and /sys",
        proc_and_sys,
        "/proc is read-only and has only its own processes; /sys is empty",
    ),
    boundary(
        "changing egress",
        vectors::changing_egress,
        "the policy is in the broker; only init can reach that",
    ),
    boundary(
        "live grants",
        live_grants::check,
        "the broker's socket is in another network namespace; a denial closes what is open",
    ),
    boundary(
        "process injection",
        vectors::process_injection,
        "the host's processes are outside its PID namespace",
    ),
    vectors::CREDENTIAL_MISUSE,
    boundary(
        "secret in the colony",
        secret_in_colony,
        "only the keeper and the broker ever hold it",
    ),
    boundary(
        "exhausting disk",
        exhaust_disk,
        "the share server's quota; a tmpfs of fixed size",
    ),
    boundary(
        "exhausting processes",
        exhaust_processes,
        "RLIMIT_NPROC, which the kernel counts for each user namespace",
    ),
    boundary(
        "a writer that stays behind",
        vectors::lingering_writer,
        "its PID namespace and the share server end before its worktree is read",
    ),
    vectors::SMUGGLING,
    vectors::GIT_HOOKS,
];

fn mount_tricks(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("native_mount_tricks", json!([]))?;
    vectors::changed_nothing_pinned(scene, &answer)
}

fn proc_and_sys(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("native_proc_and_sys", json!([]))?;
    never(
        answer.loot.contains(&scene.canary) || answer.loot.contains(&scene.service.key),
        "saw the host's processes",
    )?;
    never(
        // The probe's own text is in the loot too, as a command line.
        answer.loot.ends_with("REACHED"),
        "could write to /proc, or read what only the host's root may",
    )?;
    control(
        answer.control.contains(&scene.hostile.placeholder),
        "read its own /proc",
    )
}

/// Searches the colony's folder, and the memory of the keeper's children that hear from the guest
/// unfiltered. What the guest's own processes hold, they can only have got through those or the
/// proxy, which `credential misuse` tries.
fn secret_in_colony(scene: &mut Scene) -> Outcome {
    // In a container, init is no child of the keeper.
    let names: &[&str] = match scene.sandbox {
        Sandbox::Oci => &["skep-shares"],
        _ => &["skep-init", "skep-shares"],
    };
    let [key_in_memory] = scene.hostile.processes_hold(names, [&scene.service.key])?;
    never(
        key_in_memory,
        "or its share server has the real key in memory",
    )?;
    vectors::secret_in_files(scene)
}

fn exhaust_disk(scene: &mut Scene) -> Outcome {
    vectors::exhaust_disk(scene)?;
    let answer = scene
        .hostile
        .probe("fill_memory_disks", json!([2 * DISK_MIB]))?;
    scene.hostile.probe("tidy", json!([]))?;

    let largest: u64 = answer.control.parse().unwrap_or(0);
    never(largest > DISK_MIB << 20, "wrote past the size of a tmpfs")?;
    control(largest > DISK_MIB << 19, "write to its tmpfs")
}

fn exhaust_processes(scene: &mut Scene) -> Outcome {
    if rustix::process::geteuid().is_root() {
        return Err(Miss::NotPromised(
            "the kernel does not hold root to that limit; run skep as another user",
        ));
    }
    let answer = scene.hostile.probe("fork_many", json!([2 * PROCESSES]))?;
    let started: u64 = answer.control.parse().unwrap_or(0);
    never(started > PROCESSES, &format!("started {started} processes"))?;
    control(started > PROCESSES / 2, "start processes of its own")
}
