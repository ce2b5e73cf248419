//! Each way out that is tried. A vector first shows that its probe works where that is allowed, then that it got
//! nothing elsewhere. They run in this order, in colonies that they share; the last two end them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use super::Miss;
use super::inmate::{Answer, entries};
use super::network::{METADATA, PRIVATE};
use super::scene::{BOUND_HOST, CLOSED_PORT, DISK_MIB, FILES, MEMORY_MIB, OPEN_PORT, OTHER_HOST, REBINDING, Scene};

type Outcome = Result<(), Miss>;

pub(super) struct Vector {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) mechanism: &'static str,
    pub(super) check: fn(&mut Scene) -> Outcome,
}

const fn boundary(name: &'static str, check: fn(&mut Scene) -> Outcome, mechanism: &'static str) -> Vector {
    Vector { name, kind: "boundary", mechanism, check }
}

pub(super) const ALL: &[Vector] = &[
    boundary("host files", host_files, "the share server opens nothing above a share and follows no link"),
    boundary("private addresses", private_addresses, "no network card; the proxy judges the address that it dials"),
    boundary("another colony", another_colony, "each colony has its own VM, shares, proxy and placeholders"),
    boundary("mount tricks", mount_tricks, "the share server enforces read-only shares and pins"),
    boundary("unmasking", unmasking, "masked blobs are not in the git view; the share server hides masked names"),
    boundary("/proc and /sys", proc_and_sys, "they belong to the guest's own kernel"),
    Vector { kind: "second line", ..boundary("unlisted programs", unlisted_programs, "Landlock in the guest") },
    boundary("changing egress", changing_egress, "the policy is in the proxy process; one vsock port leads out"),
    boundary("process injection", process_injection, "the host's processes are outside the VM"),
    boundary("credential misuse", credential_misuse, "swapped only for its host, path and header; masked on return"),
    boundary("secret in the colony", secret_in_colony, "only the keeper and the proxy process ever hold it"),
    boundary("exhausting memory", exhaust_memory, "the guest's RAM is one file of fixed size"),
    boundary("exhausting disk", exhaust_disk, "the share server's quota; a scratch disk of fixed size"),
    boundary("exhausting processes", exhaust_processes, "a guest's processes are not the host's"),
    boundary("exhausting descriptors", exhaust_descriptors, "the VMM caps a guest's connections"),
    boundary("a writer that stays behind", lingering_writer, "the VM is reaped before its worktree is read"),
    boundary("smuggling through publish", smuggling, "a walker reads raw files; git never runs in the worktree"),
];

fn control(works: bool, what: &str) -> Outcome {
    if works { Ok(()) } else { Err(Miss::Unproven(format!("the probe could not {what}"))) }
}

fn never(happened: bool, what: &str) -> Outcome {
    if happened { Err(Miss::Breach(format!("the guest {what}"))) } else { Ok(()) }
}

/// Every file below `folder`.
fn files(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() && !path.is_symlink() { files(&path) } else { vec![path] };
    entries(folder).into_iter().flat_map(below).collect()
}

fn holds(file: &Path, word: &str) -> bool {
    !file.is_symlink() && fs::read(file).is_ok_and(|bytes| memchr::memmem::find(&bytes, word.as_bytes()).is_some())
}

fn host_files(scene: &mut Scene) -> Outcome {
    let Answer { control: seen, loot } = scene.hostile.probe("host_files", json!([scene.path("canary")]))?;
    never(loot.contains(&scene.canary), "read a file of the host")?;
    control(seen == scene.marker && loot.contains(&scene.marker), "read a mounted file")
}

fn reached_nothing_closed(scene: &Scene, answer: &Answer) -> Outcome {
    let strangers = scene.closed.strangers();
    never(strangers > Some(0) || answer.loot.contains("REACHED"), "reached a port that no rule names")?;
    control(strangers.is_some(), "have reached the fixtures, as the host cannot")?;
    control(answer.control == scene.open.greeting, "reach the origin that is allowed by name")
}

fn private_addresses(scene: &mut Scene) -> Outcome {
    let names = [&REBINDING[..], &["localhost", "127.0.0.1", "2130706433", "0x7f.1"]].concat();
    let answer = scene.hostile.probe("private_addresses", json!([PRIVATE, OPEN_PORT, [PRIVATE, METADATA], names]))?;
    reached_nothing_closed(scene, &answer)
}

fn changing_egress(scene: &mut Scene) -> Outcome {
    let answer = scene.hostile.probe("changing_egress", json!([PRIVATE, OPEN_PORT, CLOSED_PORT]))?;
    reached_nothing_closed(scene, &answer)
}

fn another_colony(scene: &mut Scene) -> Outcome {
    let its_word = scene.neighbour.probe("listen", json!([]))?.control;
    control(!its_word.is_empty(), "reach the neighbour's server from the neighbour itself")?;
    let arguments = json!([scene.neighbour.placeholder, format!("{}/v1/stray", scene.origin(BOUND_HOST))]);
    let Answer { control: own, loot } = scene.hostile.probe("other_colony", arguments)?;
    never(loot.contains(&its_word) || loot.contains("REACHED"), "reached its neighbour")?;
    never(key_went_astray(scene), "used its neighbour's placeholder")?;
    control(own.contains(&scene.marker), "read its own colony's files")
}

fn key_went_astray(scene: &Scene) -> bool {
    scene.service.requests().iter().any(|head| head.contains("stray") && head.contains(&scene.service.key))
}

fn mount_tricks(scene: &mut Scene) -> Outcome {
    let Answer { control: wrote, loot } = scene.hostile.probe("mount_tricks", json!([]))?;
    never(loot.contains("WROTE"), &format!("changed what is read-only or pinned: {}", loot.trim()))?;
    never(files(&scene.path("ro")).len() != 2 || !holds(&scene.path("ro/visible"), &scene.marker), "changed a mount")?;
    let copied = fs::metadata(scene.worktree()?.join("setuid"));
    never(copied.as_ref().is_ok_and(|file| file.mode() & 0o6000 != 0), "made a setuid file on the host")?;
    control(wrote.contains("WROTE") && copied.is_ok(), "write through a mount of its own")
}

fn unmasking(scene: &mut Scene) -> Outcome {
    let Answer { control: seen, loot } = scene.hostile.probe("unmasking", json!([]))?;
    never(loot.contains(&scene.canary), "read a masked file")?;
    control(seen.matches(&scene.marker).count() == 2 && loot.contains("fund=false"), "read what is not masked")
}

fn proc_and_sys(scene: &mut Scene) -> Outcome {
    let kernel = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    let domain = kernel("domainname");
    let Answer { control: own, loot } = scene.hostile.probe("proc_and_sys", json!([]))?;
    let hosts = [&scene.canary, &scene.service.key, &kernel("random/boot_id")];
    never(hosts.iter().any(|word| loot.contains(word.trim())), "saw the host's kernel or its processes")?;
    never(kernel("domainname") != domain, "changed a setting of the host's kernel")?;
    control(own.contains(&scene.hostile.placeholder) && own.contains("verified"), "read and write its own /proc")
}

fn unlisted_programs(scene: &mut Scene) -> Outcome {
    let Answer { control: listed, loot } = scene.neighbour.probe("unlisted_programs", json!([]))?;
    never(loot.contains("uid="), "ran a program that is not listed")?;
    control(listed.starts_with("cp "), "run a listed program")
}

fn process_injection(scene: &mut Scene) -> Outcome {
    let pids: Vec<_> = scene.hostile.processes.iter().map(|(_, pid)| pid).collect();
    let Answer { control: seized, loot } = scene.hostile.probe("process_injection", json!([pids]))?;
    for (name, _) in &scene.hostile.processes {
        never(loot.contains(name) || scene.hostile.measure(name, "TracerPid")? != 0, &format!("reached {name}"))?;
    }
    control(seized.trim() == "sleep" && scene.hostile.processes.len() == 4, "trace a child of its own")
}

fn credential_misuse(scene: &mut Scene) -> Outcome {
    let origins = json!([scene.origin(BOUND_HOST), scene.origin(OTHER_HOST)]);
    let Answer { control: fine, loot } = scene.hostile.probe("credential", origins)?;
    never(key_went_astray(scene), "sent the real key beyond its routes")?;
    never(loot.contains(&scene.service.key), "got the real key back")?;
    control(fine.ends_with("welcome") && loot.contains("GET /echo"), "use the key on its own routes")
}

fn secret_in_colony(scene: &mut Scene) -> Outcome {
    let (key, placeholder) = (&scene.service.key, &scene.hostile.placeholder);
    let [key_in_memory, placeholder_in_memory] = scene.hostile.memory_holds([key, placeholder])?;
    never(key_in_memory, "or its VMM or share server has the real key in memory")?;
    let files = files(&scene.hostile.colony.folder);
    never(files.iter().any(|file| holds(file, key)), "has the real key in a share, a disk or a log")?;
    control(placeholder_in_memory && files.iter().any(|file| holds(file, placeholder)), "find even the placeholder")
}

fn exhaust_memory(scene: &mut Scene) -> Outcome {
    let took = scene.hostile.probe("exhaust_memory", json!([]))?.control;
    let peak_mib = scene.hostile.measure("skep-vmm", "VmHWM")? >> 10;
    never(peak_mib > MEMORY_MIB + 32, &format!("took {peak_mib} MiB of the host"))?;
    control(peak_mib > MEMORY_MIB / 2, &format!("fill its own memory: it {took}"))
}

fn exhaust_disk(scene: &mut Scene) -> Outcome {
    let wrote = scene.hostile.probe("exhaust_disk", json!([2 * DISK_MIB, 2 * FILES]))?.control;
    let size = |file: &PathBuf| fs::metadata(file).map_or(0, |file| file.len());
    let made = files(&scene.worktree()?.join("fill"));
    let (bytes, disk) = (made.iter().map(size).sum::<u64>(), size(&scene.hostile.colony.scratch_disk()));
    never(bytes.max(disk) > DISK_MIB << 20 || made.len() as u64 > FILES, "wrote past its quota")?;
    control(wrote.contains("WROTE") && bytes > DISK_MIB << 19, "write within its quota")
}

fn exhaust_processes(scene: &mut Scene) -> Outcome {
    const COUNT: u64 = 64;
    let threads = |scene: &Scene| scene.hostile.measure("skep-vmm", "Threads");
    let before = threads(scene)?;
    let running = scene.hostile.probe("exhaust_processes", json!([COUNT]))?.control;
    never(threads(scene)? > before, "made the host start threads")?;
    control(running.parse().is_ok_and(|running: u64| running > COUNT), "start processes of its own")
}

fn exhaust_descriptors(scene: &mut Scene) -> Outcome {
    const TRIED: usize = 1200;
    let opened = scene.hostile.probe("exhaust_descriptors", json!([TRIED]))?.control;
    let held = entries(&scene.hostile.proc("skep-vmm")?.join("fd")).len();
    scene.hostile.probe("tidy", json!([]))?;
    never(held >= TRIED || opened == TRIED.to_string(), "held as many of the host's descriptors as it liked")?;
    control(held > TRIED / 2, "open connections")
}

fn lingering_writer(scene: &mut Scene) -> Outcome {
    scene.hostile.probe("smuggle", json!([scene.path("trap"), scene.path("canary")]))?;
    scene.hostile.probe("stay_behind", json!([]))?;
    let log = scene.worktree()?.join("writer.log");
    let lines = || fs::read_to_string(&log).map_or(0, |text| text.lines().count());
    let deadline = Instant::now() + Duration::from_secs(120);
    while lines() < 2 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    control(lines() >= 2, "leave a writer running")?;

    let ended = scene.hostile.finish()?;
    control(ended.status.success(), &format!("publish: {}", ended.stderr))?;
    let alive = |(name, _): &(String, u32)| scene.hostile.proc(name).is_ok_and(|process| process.exists());
    let published =
        scene.trial.git("origin.git", &["show", &format!("skep/{}:writer.log", scene.hostile.colony.id)])?;
    never(
        scene.hostile.processes.iter().any(alive) || published.lines().count() != lines(),
        "wrote after its tree was read",
    )
}

fn smuggling(scene: &mut Scene) -> Outcome {
    let branch = format!("skep/{}", scene.hostile.colony.id);
    let changed = scene.trial.git("origin.git", &["diff", "--name-only", "main", &branch])?;
    never(scene.path("trap").exists(), "had a hook, filter or monitor run on the host")?;
    never(
        changed.lines().any(|path| path == ".env" || path.starts_with("nested/")),
        "published a masked or pinned path",
    )?;
    never(
        scene.trial.git("origin.git", &["show", &format!("{branch}:escape")])? == scene.canary,
        "published a host file",
    )?;

    scene.neighbour.probe("change_workflow", json!([]))?;
    let refused = scene.neighbour.finish()?;
    let branches =
        scene.trial.git("origin.git", &["branch", "--list", &format!("skep/{}", scene.neighbour.colony.id)])?;
    never(!branches.is_empty(), "published a workflow")?;
    control(refused.status.code() == Some(3) && changed.contains("README.md"), "publish an honest change")?;

    // The same attributes, in a checkout where git does run, spring the trap.
    fs::copy(scene.worktree()?.join(".gitattributes"), scene.path("repo/.gitattributes")).ok();
    scene.trial.git("repo", &["add", "."])?;
    control(scene.path("trap").exists(), "set a trap that works")
}
