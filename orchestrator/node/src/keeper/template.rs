//! The cache of templates. A template is a snapshot of a guest that has booted and waits for its
//! boot message, and so knows nothing of any colony. A VM that is restored from one is a "clone".

use std::fs::{self, File, FileTimes};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use skep_assets::Assets;
use skep_guest::BOOT_PORT;
use skep_model::{Context, Error, Result};
use skep_store::{KeeperPhase, create_private};
use skep_vmm::{Vm, VmSpec};

use super::machine::Machine;
use super::standby::Plan;
use super::watch::BOOT_DEADLINE;
use crate::LocalSpec;

/// Set to anything but `0`, it makes each colony boot its own kernel.
const COLD_BOOT: &str = "SKEP_COLD_BOOT";
/// A template takes about 25 MiB and a 64th of its memory. The one that has been unused longest
/// makes room.
const MAX_TEMPLATES: usize = 8;
/// A draft of this age was left by a keeper that died. It is also how long no template is made
/// after a new one has hung.
const ABANDONED: Duration = Duration::from_secs(3600);

/// A clone takes commands within a fraction of a second, or within some seconds in a lab whose host
/// is busy. Mistaking a slow one for hung costs only a cold boot.
const CLONE_DEADLINE: Duration = Duration::from_secs(10);
const CLONE_DEADLINE_IN_LAB: Duration = Duration::from_secs(60);

/// How far a template's guest has come.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Stage {
    /// It has not touched its scratch disk, so a clone may have any.
    Booted,
    /// It has mounted a new scratch disk, and started agentd. The disk is saved beside the snapshot,
    /// and each clone gets a copy: any other disk would be corrupted.
    Prepared,
}

/// The furthest template that a colony can start from. `None` if the user has turned templates off.
pub(super) fn stage_for(spec: &LocalSpec) -> Option<Stage> {
    if std::env::var_os(COLD_BOOT).is_some_and(|value| !value.is_empty() && value != "0") {
        return None;
    }
    if spec.sandbox != skep_model::Sandbox::Vm {
        return None;
    }
    if spec.docker || spec.hostile_guest || spec.colony().scratch_disk().exists() {
        return Some(Stage::Booted);
    }
    Some(Stage::Prepared)
}

/// The template that a VM was cloned from.
pub(super) struct Template {
    path: PathBuf,
    /// Tells this file from a later one at the same path.
    identity: Option<Identity>,
    /// Whether it was made for this very start.
    is_new: bool,
    /// The clone's scratch disk, if that came with the template.
    pub(super) new_disk: Option<PathBuf>,
}

impl Template {
    /// How long a clone has until it takes commands.
    pub(super) fn deadline() -> Duration {
        if skep_lab::inside() {
            CLONE_DEADLINE_IN_LAB
        } else {
            CLONE_DEADLINE
        }
    }

    /// Removes a template whose clone crashed, unless another colony has replaced it already.
    pub(super) fn discard(&self) {
        self.remove_new_disk();
        if identity(&self.path).ok() == self.identity {
            // If it stays, the next colony finds out as this one did.
            if let Ok(snapshot) = fs::metadata(&self.path) {
                let _ = fs::remove_file(disk_of(&self.path, &snapshot));
            }
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Removes a template whose clone hung. If it was new, the next one would hang too and make
    /// each start wait, so a `.hung` file is left that stops another from being made for a while.
    pub(super) fn discard_as_hung(&self) {
        if self.is_new {
            let _ = File::create(self.path.with_extension("hung"));
        }
        self.discard();
    }

    /// Removes the clone's disk, if that came with the template. No command may have run on it.
    pub(super) fn remove_new_disk(&self) {
        if let Some(disk) = &self.new_disk {
            let _ = fs::remove_file(disk);
        }
    }
}

/// Starts a clone of the template for the plan's machine, which is made if it is missing or unfit.
/// `vm_spec` describes the clone.
pub(super) fn start_clone(
    plan: &Plan,
    stage: Stage,
    on_phase: &dyn Fn(KeeperPhase),
    vm_spec: impl Fn() -> Result<VmSpec>,
) -> Result<(Vm, Template)> {
    let path = path_of(&plan.machine, stage, plan.cache)?;
    if stage == Stage::Booted && !plan.disk.exists() {
        Assets::new(plan.cache).create_scratch(plan.disk, plan.machine.disk)?;
    }
    let seen = identity(&path).ok();
    if let Ok(clone) = restore(plan, stage, &path, vm_spec()?)? {
        return Ok(clone);
    }

    let hung_lately =
        fs::metadata(path.with_extension("hung")).is_ok_and(|mark| !is_abandoned(&mark));
    if hung_lately {
        return Err(Error::failed(
            "a new one hung on this host within the last hour",
        ));
    }
    on_phase(KeeperPhase::Template);
    replace(&plan.machine, stage, plan.cache, &path, seen)?;

    on_phase(KeeperPhase::Boot);
    let (vm, mut template) = restore(plan, stage, &path, vm_spec()?)?.map_err(Error::failed)?;
    template.is_new = true;
    Ok((vm, template))
}

/// Makes the template for `machine`, unless there is one.
pub(super) fn ensure(machine: &Machine, stage: Stage, cache: &Path) -> Result<()> {
    replace(
        machine,
        stage,
        cache,
        &path_of(machine, stage, cache)?,
        None,
    )
}

/// Starts a clone of the template at `path`. The inner error says why that is missing or unfit.
fn restore(
    plan: &Plan,
    stage: Stage,
    path: &Path,
    spec: VmSpec,
) -> Result<Result<(Vm, Template), String>> {
    let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, file) = match opened {
        Ok(opened) => opened,
        Err(cause) => return Ok(Err(format!("{}: {cause}", path.display()))),
    };
    // The access time only orders the templates for eviction, so a failure does no harm.
    let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
    let mut template = Template {
        path: path.to_owned(),
        identity: identity_of(&metadata).ok(),
        is_new: false,
        new_disk: None,
    };

    if stage == Stage::Prepared {
        if !Assets::unpack_scratch(&disk_of(path, &metadata), plan.disk, plan.machine.disk)? {
            return Ok(Err("its disk is missing or damaged".to_owned()));
        }
        template.new_disk = Some(plan.disk.to_owned());
    }
    // The path may lead to a newer snapshot by now, which has another disk.
    match spec.restore(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        Ok(vm) => Ok(Ok((vm, template))),
        Err(error) => {
            template.remove_new_disk();
            match error {
                skep_vmm::Error::Snapshot(_) => Ok(Err(error.to_string())),
                other => Err(other.into()),
            }
        }
    }
}

/// Where a template is: its name is a hash of what it depends on. This executable stands for the
/// VMM and the guest's programs. The CPU is left out, because the VMM itself checks that it fits.
fn path_of(machine: &Machine, stage: Stage, cache: &Path) -> Result<PathBuf> {
    let mut key = DefaultHasher::new();
    for file in [Path::new("/proc/self/exe"), &machine.kernel, &machine.image] {
        identity(file).cannot("name the template")?.hash(&mut key);
    }
    (machine.cpus, machine.memory, machine.disk).hash(&mut key);
    (&machine.kernel_args, stage).hash(&mut key);
    Ok(cache.join(format!("templates/{:016x}.snapshot", key.finish())))
}

/// Where the disk of the snapshot at `path` is. The name has the snapshot's inode, so that no clone
/// pairs it with a snapshot that has replaced that one.
fn disk_of(path: &Path, snapshot: &fs::Metadata) -> PathBuf {
    path.with_extension(format!("{}.disk", snapshot.ino()))
}

/// Makes a template at `path`, unless one other than `unfit` has appeared there.
fn replace(
    machine: &Machine,
    stage: Stage,
    cache: &Path,
    path: &Path,
    unfit: Option<Identity>,
) -> Result<()> {
    let folder = path.parent().unwrap_or(cache);
    create_private(folder)?;
    // Of many colonies that start at once, one makes the template and the others wait for it.
    let _lock = lock_folder(folder).cannot("lock the templates")?;
    if identity(path).is_ok_and(|now| Some(now) != unfit) {
        return Ok(());
    }
    make(machine, stage, cache, path)?;
    evict(folder, path).cannot(format_args!("tidy {}", folder.display()))
}

/// Boots a guest and saves its snapshot at `path`. The guest gets a new disk, and never a share or
/// a boot message.
fn make(machine: &Machine, stage: Stage, cache: &Path, path: &Path) -> Result<()> {
    let draft = Draft(path.with_extension(format!("{}.draft", skep_model::text::random_word()?)));
    let [disk, packed, snapshot] = ["disk", "packed", "snapshot"].map(|name| draft.0.join(name));
    create_private(&draft.0)?;
    Assets::new(cache).create_scratch(&disk, machine.disk)?;
    let spec = machine.vm_spec().disk(&disk).share_later();
    let mut vm = spec.allow_snapshots().start()?;

    let listener = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
    let parked = listener
        .accept_timeout(BOOT_DEADLINE)
        .cannot("boot the template's guest")?;
    if stage == Stage::Prepared {
        skep_guest::prepare(&parked).cannot("prepare the template's guest")?;
    }
    let kernel_only =
        skep_guest::settle(&parked, BOOT_DEADLINE).cannot("settle the template's guest")?;
    // The guest must not write to its disk after the snapshot.
    vm.pause()?;
    vm.snapshot(&snapshot, &kernel_only)?;
    vm.stop()?;

    let save = || {
        if stage == Stage::Prepared {
            Assets::pack_scratch(&disk, &packed)?;
            fs::rename(&packed, disk_of(path, &fs::metadata(&snapshot)?))?;
        }
        fs::rename(&snapshot, path)
    };
    save().cannot(format_args!("write {}", path.display()))
}

/// Waits for an exclusive lock, which lasts until the returned file is dropped.
fn lock_folder(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

/// The folder in which a template is made. It is removed on drop.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        // What is left is evicted later.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// A file's inode, length and modification time, which change when it is replaced or written to.
pub(super) type Identity = (u64, u64, SystemTime);

pub(super) fn identity(path: &Path) -> io::Result<Identity> {
    identity_of(&fs::metadata(path)?)
}

fn identity_of(file: &fs::Metadata) -> io::Result<Identity> {
    Ok((file.ino(), file.len(), file.modified()?))
}

fn is_abandoned(file: &fs::Metadata) -> bool {
    file.modified()
        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED))
}

/// Removes abandoned drafts and `.hung` files, the least recently used templates beyond
/// [`MAX_TEMPLATES`] but never `keep`, and disks that have lost their snapshots. A colony that runs
/// from a removed template has it open, and is not harmed.
fn evict(folder: &Path, keep: &Path) -> io::Result<()> {
    let mut templates = Vec::new();
    let mut disks = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let path = entry.path();
        if path == keep {
            continue;
        }
        let Ok(file) = fs::metadata(&path) else {
            continue;
        };
        // A leftover that cannot be removed now is tried again at the next eviction.
        match path.extension().and_then(|kind| kind.to_str()) {
            Some("snapshot") => templates.push((file.accessed()?, path)),
            Some("disk") => disks.push(path),
            Some("draft") if is_abandoned(&file) => {
                let _ = fs::remove_dir_all(path);
            }
            Some("hung") if is_abandoned(&file) => {
                let _ = fs::remove_file(path);
            }
            _ => {}
        }
    }

    templates.sort();
    // `keep` takes one of the places.
    for (_, path) in templates.iter().rev().skip(MAX_TEMPLATES - 1) {
        match fs::remove_file(path) {
            Ok(()) => {}
            // Another host that shares the cache does not share the lock, and may have been first.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    for disk in disks {
        let snapshot = disk.with_extension("").with_extension("snapshot");
        if !fs::metadata(&snapshot).is_ok_and(|file| disk_of(&snapshot, &file) == disk) {
            let _ = fs::remove_file(disk);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_goes_when_its_snapshot_is_removed_or_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let snapshot = folder.path().join("a.snapshot");
        let own = disk_of(
            &snapshot,
            &File::create(&snapshot).unwrap().metadata().unwrap(),
        );
        let strays = ["a.0.disk", "b.1.disk"].map(|name| folder.path().join(name));
        for disk in strays.iter().chain([&own]) {
            File::create(disk).unwrap();
        }
        evict(folder.path(), &snapshot).unwrap();
        assert!(own.exists());
        assert!(!strays.iter().any(|disk| disk.exists()));
    }

    #[test]
    fn the_templates_that_were_used_last_stay_and_abandoned_drafts_go() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let ago = |hours: u64| SystemTime::now() - Duration::from_secs(3600 * hours);
        for hours in 0..12 {
            let file = File::create(path(&format!("{hours:02}.snapshot"))).unwrap();
            file.set_times(FileTimes::new().set_accessed(ago(hours)))
                .unwrap();
        }
        for (name, hours) in [("new.draft", 0), ("old.draft", 2)] {
            fs::create_dir(path(name)).unwrap();
            File::open(path(name))
                .unwrap()
                .set_modified(ago(hours))
                .unwrap();
        }
        evict(folder.path(), &path("11.snapshot")).unwrap();
        let mut left: Vec<_> = fs::read_dir(folder.path())
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        left.sort();
        let kept = [0, 1, 2, 3, 4, 5, 6, 11].map(|hours| path(&format!("{hours:02}.snapshot")));
        assert_eq!(left, [&kept[..], &[path("new.draft")]].concat());
    }
}
