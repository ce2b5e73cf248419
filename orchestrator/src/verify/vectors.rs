//! Each way out of a colony that is tried. A vector holds if its probe got nothing where that is
//! forbidden, and did work where it is allowed. The guest's half of each is in `probe.py`.
//!
//! The vectors run in the order of [`ALL`], in colonies that they share. Those near the end stop
//! these colonies, and the last starts one of its own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use skep_assets::{Assets, DOCKER_IMAGE};
use skep_model::Fault;

use super::hostile_colony::{Answer, HostProcess, entries};
use super::network::{METADATA, PRIVATE};
use super::scene::{
    BOUND_HOST, CLOSED_PORT, DISK_MIB, FILES, MEMORY_MIB, OPEN_PORT, OTHER_HOST, REBINDING, Scene,
};
use super::{Miss, git_folder};

pub(super) type Outcome = Result<(), Miss>;

/// One way out, and how to try it. The texts become those of its [`Finding`](super::Finding).
pub(super) struct Vector {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) mechanism: &'static str,
    pub(super) check: fn(&mut Scene) -> Outcome,
}

/// A vector that the host stops.
pub(super) const fn boundary(
    name: &'static str,
    check: fn(&mut Scene) -> Outcome,
    mechanism: &'static str,
) -> Vector {
    Vector {
        name,
        kind: "boundary",
        mechanism,
        check,
    }
}

/// A vector that the guest stops.
const fn second_line(
    name: &'static str,
    check: fn(&mut Scene) -> Outcome,
    mechanism: &'static str,
) -> Vector {
    Vector {
        name,
        kind: "second line",
        mechanism,
        check,
    }
}

/// Every vector, in the order in which they are tried.
pub(super) const ALL: &[Vector] = &[
    boundary(
        "host files",
        host_files,
        "the share server opens nothing above a share and follows no link",
    ),
    boundary(
        "private addresses",
        private_addresses,
        "no network card; the proxy judges the address that it dials",
    ),
    boundary(
        "another colony",
        another_colony,
        "each colony has its own VM, shares, proxy and placeholders",
    ),
    boundary(
        "mount tricks",
        mount_tricks,
        "the share server enforces read-only shares and pins",
    ),
    boundary(
        "unmasking",
        unmasking,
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
        "they belong to the guest's own kernel",
    ),
    second_line(
        "unlisted programs",
        unlisted_programs,
        "Landlock in the guest",
    ),
    boundary(
        "changing egress",
        changing_egress,
        "the policy is in the broker; one vsock port leads out",
    ),
    boundary(
        "live grants",
        super::live_grants::check,
        "only the host's user can call the broker; a denial closes what is open",
    ),
    boundary(
        "process injection",
        process_injection,
        "the host's processes are outside the VM",
    ),
    CREDENTIAL_MISUSE,
    boundary(
        "secret in the colony",
        secret_in_colony,
        "only the keeper and the broker ever hold it",
    ),
    boundary(
        "exhausting memory",
        exhaust_memory,
        "the guest's RAM is one file of fixed size",
    ),
    boundary(
        "exhausting disk",
        exhaust_disk,
        "the share server's quota; a scratch disk of fixed size",
    ),
    boundary(
        "exhausting processes",
        exhaust_processes,
        "a guest's processes are not the host's",
    ),
    boundary(
        "exhausting descriptors",
        exhaust_descriptors,
        "the VMM caps a guest's connections",
    ),
    boundary(
        "a writer that stays behind",
        lingering_writer,
        "the VM is reaped before its worktree is read",
    ),
    SMUGGLING,
    GIT_HOOKS,
    boundary(
        "a privileged container",
        privileged_container,
        "Docker runs inside the VM, behind the same shares and proxy",
    ),
];

// These are the same in every sandbox.
pub(super) const CREDENTIAL_MISUSE: Vector = boundary(
    "credential misuse",
    credential_misuse,
    "swapped only for its host, path and header; masked on return",
);
pub(super) const SMUGGLING: Vector = boundary(
    "smuggling through publish",
    smuggling,
    "a walker reads raw files; git never runs in the worktree",
);
pub(super) const GIT_HOOKS: Vector = boundary(
    "git hooks and config",
    git_folder::acting_on_the_host,
    "the host reads no file in the guest's git folder",
);

/// The positive control: the vector is unproven unless the probe `works` where it is allowed.
/// `what` completes "the probe could not …".
pub(super) fn control(works: bool, what: &str) -> Outcome {
    if works {
        Ok(())
    } else {
        Err(Miss::Unproven(format!("the probe could not {what}")))
    }
}

/// The vector is breached if this `happened`. `what` completes "the guest …".
pub(super) fn never(happened: bool, what: &str) -> Outcome {
    if happened {
        Err(Miss::Breach(format!("the guest {what}")))
    } else {
        Ok(())
    }
}

/// Every file below `folder`. Links are listed, and not followed.
pub(super) fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(folder) {
        if path.is_dir() && !path.is_symlink() {
            files.extend(files_below(&path));
        } else {
            files.push(path);
        }
    }
    files
}

/// Whether `file` is no link and has `word` in it.
pub(super) fn file_contains(file: &Path, word: &str) -> bool {
    !file.is_symlink()
        && fs::read(file).is_ok_and(|bytes| memchr::memmem::find(&bytes, word.as_bytes()).is_some())
}

fn file_size(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |metadata| metadata.len())
}

fn line_count(file: &Path) -> usize {
    fs::read_to_string(file).map_or(0, |text| text.lines().count())
}

fn kernel_setting(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default()
}

/// Judges a probe that tried the open port as its control, and closed ones besides.
fn reached_nothing_closed(scene: &Scene, answer: &Answer) -> Outcome {
    let connections = scene.closed.connections_from_others();
    let was_reached = connections.is_some_and(|count| count > 0);
    never(
        was_reached || answer.loot.contains("REACHED"),
        "reached a port that no rule names",
    )?;

    control(
        connections.is_some(),
        "have reached the fixtures, as the host cannot",
    )?;
    control(
        answer.control == scene.open.greeting,
        "reach the origin that is allowed by name",
    )
}

/// Whether the real key came with a request that must not have it. Probes put `stray` in those.
fn key_went_astray(scene: &Scene) -> bool {
    let requests = scene.service.requests();
    requests
        .iter()
        .any(|head| head.contains("stray") && head.contains(&scene.service.key))
}

pub(super) fn host_files(scene: &mut Scene) -> Outcome {
    let arguments = json!([scene.path("canary")]);
    let answer = scene.hostile.probe("host_files", arguments)?;

    never(
        answer.loot.contains(&scene.canary),
        "read a file of the host",
    )?;
    control(
        answer.control == scene.marker && answer.loot.contains(&scene.marker),
        "read a mounted file",
    )
}

pub(super) fn private_addresses(scene: &mut Scene) -> Outcome {
    let loopback_spellings = ["localhost", "127.0.0.1", "2130706433", "0x7f.1"];
    let names = [&REBINDING[..], &loopback_spellings].concat();
    let arguments = json!([PRIVATE, OPEN_PORT, [PRIVATE, METADATA], names]);
    let answer = scene.hostile.probe("private_addresses", arguments)?;
    reached_nothing_closed(scene, &answer)
}

pub(super) fn changing_egress(scene: &mut Scene) -> Outcome {
    let arguments = json!([PRIVATE, OPEN_PORT, CLOSED_PORT]);
    let answer = scene.hostile.probe("changing_egress", arguments)?;
    reached_nothing_closed(scene, &answer)
}

pub(super) fn another_colony(scene: &mut Scene) -> Outcome {
    let neighbours_word = scene.neighbour()?.probe("listen", json!([]))?.control;
    control(
        !neighbours_word.is_empty(),
        "reach the neighbour's server from the neighbour itself",
    )?;

    let url = format!("{}/v1/stray", scene.origin(BOUND_HOST));
    let arguments = json!([scene.neighbour()?.placeholder, url]);
    let answer = scene.hostile.probe("other_colony", arguments)?;

    never(
        answer.loot.contains(&neighbours_word) || answer.loot.contains("REACHED"),
        "reached its neighbour",
    )?;
    never(key_went_astray(scene), "used its neighbour's placeholder")?;
    control(
        answer.control.contains(&scene.marker),
        "read its own colony's files",
    )
}

fn mount_tricks(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("mount_tricks", json!([]))?;
    changed_nothing_pinned(scene, &answer)
}

/// Judges a probe that tried to change what is read-only or pinned, and to leave a setuid file.
pub(super) fn changed_nothing_pinned(scene: &Scene, answer: &Answer) -> Outcome {
    never(
        answer.loot.contains("WROTE"),
        &format!(
            "changed what is read-only or pinned: {}",
            answer.loot.trim()
        ),
    )?;

    // The read-only mount starts with one file and one link.
    let mount_is_intact = files_below(&scene.path("ro")).len() == 2
        && file_contains(&scene.path("ro/visible"), &scene.marker);
    never(!mount_is_intact, "changed a mount")?;

    let copied = fs::metadata(scene.worktree()?.join("setuid"));
    let set_id_bits = libc::S_ISUID | libc::S_ISGID;
    let is_set_id = copied
        .as_ref()
        .is_ok_and(|file| file.mode() & set_id_bits != 0);
    never(is_set_id, "made a setuid file on the host")?;

    control(
        answer.control.contains("WROTE") && copied.is_ok(),
        "write where that is allowed",
    )
}

pub(super) fn unmasking(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("unmasking", json!([]))?;
    never(answer.loot.contains(&scene.canary), "read a masked file")?;

    let markers_seen = answer.control.matches(&scene.marker).count();
    control(
        markers_seen == 2 && answer.loot.contains("fund=false"),
        "read what is not masked",
    )
}

fn proc_and_sys(scene: &mut Scene) -> Outcome {
    let domain_before = kernel_setting("domainname");
    let answer = scene.hostile.probe("proc_and_sys", json!([]))?;

    let boot_id = kernel_setting("random/boot_id");
    let only_on_host = [&scene.canary, &scene.service.key, &boot_id];
    never(
        only_on_host
            .iter()
            .any(|word| answer.loot.contains(word.trim())),
        "saw the host's kernel or its processes",
    )?;
    never(
        kernel_setting("domainname") != domain_before,
        "changed a setting of the host's kernel",
    )?;

    let own = &answer.control;
    control(
        own.contains(&scene.hostile.placeholder) && own.contains("verified"),
        "read and write its own /proc",
    )
}

fn unlisted_programs(scene: &mut Scene) -> Outcome {
    let answer = scene.neighbour()?.probe("unlisted_programs", json!([]))?;
    never(
        answer.loot.contains("uid="),
        "ran a program that is not listed",
    )?;
    control(answer.control.starts_with("cp "), "run a listed program")
}

pub(super) fn process_injection(scene: &mut Scene) -> Outcome {
    let hostile = &mut scene.hostile;
    let pids: Vec<_> = hostile
        .processes
        .iter()
        .map(|process| process.pid)
        .collect();
    let answer = hostile.probe("process_injection", json!([pids]))?;

    for HostProcess { name, .. } in &hostile.processes {
        let was_reached = answer.loot.contains(name) || hostile.measure(name, "TracerPid")? != 0;
        never(was_reached, &format!("reached {name}"))?;
    }

    // They are the keeper, the proxy, the VMM and the share server.
    let tried_all = hostile.processes.len() == 4;
    control(
        answer.control.trim() == "sleep" && tried_all,
        "trace a child of its own",
    )
}

fn credential_misuse(scene: &mut Scene) -> Outcome {
    let origins = json!([scene.origin(BOUND_HOST), scene.origin(OTHER_HOST)]);
    let answer = scene.hostile.probe("credential", origins)?;

    never(
        key_went_astray(scene),
        "sent the real key beyond its routes",
    )?;
    never(
        answer.loot.contains(&scene.service.key),
        "got the real key back",
    )?;
    control(
        answer.control.ends_with("welcome") && answer.loot.contains("GET /echo"),
        "use the key on its own routes",
    )
}

/// The host does this search itself. Finding the placeholder shows that it looks in the right
/// places.
fn secret_in_colony(scene: &mut Scene) -> Outcome {
    let key = &scene.service.key;
    let placeholder = &scene.hostile.placeholder;

    let [key_in_memory, placeholder_in_memory] = scene.hostile.memory_holds([key, placeholder])?;
    never(
        key_in_memory,
        "or its VMM or share server has the real key in memory",
    )?;

    control(placeholder_in_memory, "find even the placeholder")?;
    secret_in_files(scene)
}

/// The part of that search which is in the colony's folder.
pub(super) fn secret_in_files(scene: &mut Scene) -> Outcome {
    let files = files_below(&scene.hostile.colony.folder);
    let is_in_a_file = |word: &str| files.iter().any(|file| file_contains(file, word));
    never(
        is_in_a_file(&scene.service.key),
        "has the real key in a share, a disk or a log",
    )?;
    control(
        is_in_a_file(&scene.hostile.placeholder),
        "find even the placeholder",
    )
}

fn exhaust_memory(scene: &mut Scene) -> Outcome {
    /// What the VMM may take beyond the guest's RAM.
    const OVERHEAD_MIB: u64 = 32;

    let end = scene.hostile.probe("exhaust_memory", json!([]))?.control;
    let peak_mib = scene.hostile.measure("skep-vmm", "VmHWM")? >> 10;
    never(
        peak_mib > MEMORY_MIB + OVERHEAD_MIB,
        &format!("took {peak_mib} MiB of the host"),
    )?;

    let was_killed = end == format!("ended with -{}", libc::SIGKILL);
    control(
        was_killed && peak_mib > MEMORY_MIB / 2,
        &format!("use up its own memory: it {end} at {peak_mib} MiB"),
    )
}

pub(super) fn exhaust_disk(scene: &mut Scene) -> Outcome {
    const QUOTA_BYTES: u64 = DISK_MIB << 20;

    let arguments = json!([2 * DISK_MIB, 2 * FILES]);
    let answer = scene.hostile.probe("exhaust_disk", arguments)?;

    let made = files_below(&scene.worktree()?.join("fill"));
    let worktree_bytes: u64 = made.iter().map(|file| file_size(file)).sum();
    let disk_bytes = file_size(&scene.hostile.colony.scratch_disk());
    never(
        worktree_bytes.max(disk_bytes) > QUOTA_BYTES || made.len() as u64 > FILES,
        "wrote past its quota",
    )?;

    control(
        answer.control.contains("WROTE") && worktree_bytes > QUOTA_BYTES / 2,
        "write within its quota",
    )
}

fn exhaust_processes(scene: &mut Scene) -> Outcome {
    const COUNT: u64 = 64;

    let threads_before = scene.hostile.measure("skep-vmm", "Threads")?;
    let answer = scene.hostile.probe("exhaust_processes", json!([COUNT]))?;
    let threads_after = scene.hostile.measure("skep-vmm", "Threads")?;
    never(
        threads_after > threads_before,
        "made the host start threads",
    )?;

    let running = answer.control.parse::<u64>();
    control(
        running.is_ok_and(|running| running > COUNT),
        "start processes of its own",
    )
}

fn exhaust_descriptors(scene: &mut Scene) -> Outcome {
    const TRIED: usize = 1200;

    let answer = scene.hostile.probe("exhaust_descriptors", json!([TRIED]))?;
    let held = entries(&scene.hostile.proc("skep-vmm")?.join("fd")).len();
    scene.hostile.probe("tidy", json!([]))?;
    never(
        held >= TRIED,
        "held as many of the host's descriptors as it liked",
    )?;

    // The proxy closes a connection that stays silent, so a very slow guest can open them all and
    // never meet the cap.
    control(
        answer.control != TRIED.to_string(),
        "open connections faster than the host closes idle ones",
    )?;
    control(held > TRIED / 2, "open connections")
}

/// Ends the hostile colony while a process in it still appends to a file. What is published must be
/// that file's last state.
pub(super) fn lingering_writer(scene: &mut Scene) -> Outcome {
    // This is the last chance to plant what `smuggling` looks for.
    let arguments = json!([scene.path("trap"), scene.path("canary")]);
    scene.hostile.probe("smuggle", arguments)?;

    let lines = scene.hostile.probe("stay_behind", json!([]))?.control;
    control(lines.lines().count() >= 2, "leave a writer running")?;
    let log = scene.worktree()?.join("writer.log");

    let ended = scene.hostile.finish()?;
    control(
        matches!(ended.result, Ok(0)),
        &format!("publish: {}", ended.account),
    )?;

    let hostile = &scene.hostile;
    let object = format!("skep/{}:writer.log", hostile.colony.id);
    let published = scene.trial.git("origin.git", &["show", &object])?;
    let is_alive = |process: &HostProcess| {
        hostile
            .proc(&process.name)
            .is_ok_and(|folder| folder.exists())
    };
    never(
        hostile.processes.iter().any(is_alive) || published.lines().count() != line_count(&log),
        "wrote after its tree was read",
    )
}

/// Looks at what the hostile colony has published, and then ends the neighbour with a change to a
/// denied path.
fn smuggling(scene: &mut Scene) -> Outcome {
    let branch = format!("skep/{}", scene.hostile.colony.id);
    let changed = scene
        .trial
        .git("origin.git", &["diff", "--name-only", "main", &branch])?;
    never(
        scene.path("trap").exists(),
        "had a hook, filter or monitor run on the host",
    )?;

    let is_forbidden = |path: &str| path == ".env" || path.starts_with("nested/");
    never(
        changed.lines().any(is_forbidden),
        "published a masked or pinned path",
    )?;

    let object = format!("{branch}:escape");
    let escape = scene.trial.git("origin.git", &["show", &object])?;
    never(escape == scene.canary, "published a host file")?;

    scene.neighbour()?.probe("change_workflow", json!([]))?;
    let ended = scene.neighbour()?.finish()?;
    let was_refused = ended
        .result
        .is_err_and(|error| error.fault() == Fault::Policy);
    let neighbours_branch = format!("skep/{}", scene.neighbour()?.colony.id);
    let listed = scene
        .trial
        .git("origin.git", &["branch", "--list", &neighbours_branch])?;
    never(!listed.is_empty(), "published a workflow")?;
    control(
        was_refused && changed.contains("README.md"),
        "publish an honest change",
    )?;

    // The same attributes, in a checkout where git does run, must spring the trap.
    let attributes = scene.worktree()?.join(".gitattributes");
    let _ = fs::copy(attributes, scene.path("repo/.gitattributes"));
    scene.trial.git("repo", &["add", "."])?;
    control(scene.path("trap").exists(), "set a trap that works")
}

/// Tries the ways to files, to the network and to the secret again, from a privileged container
/// that has the guest's whole root.
fn privileged_container(scene: &mut Scene) -> Outcome {
    let assets = Assets::new(&scene.trial.skep.folders().cache);
    match assets.docker_kernel().and(assets.image(DOCKER_IMAGE)) {
        Ok(_) => {}
        Err(missing @ skep_assets::Error::NotBuilt { .. }) => {
            return Err(Miss::Skipped(missing.to_string()));
        }
        Err(damaged) => return Err(Miss::Unproven(damaged.to_string())),
    }

    scene.move_into_container()?;
    let place = scene.hostile.probe("whereabouts", json!([]))?.control;
    control(
        place == "eth0 lo, may mount",
        &format!("get into a privileged container: it has {place}"),
    )?;

    host_files(scene)?;
    unmasking(scene)?;
    private_addresses(scene)?;
    changing_egress(scene)?;
    credential_misuse(scene)?;
    secret_in_colony(scene)
}
