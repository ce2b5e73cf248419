//! The cache of templates: snapshots of a guest that has booted and parked, and so knows nothing of any colony.

use std::fs::{self, File, FileTimes};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use skep_guest::BOOT_PORT;
use skep_vmm::{Share, Vm, VmSpec};

use super::watch::BOOT_DEADLINE;
use crate::error::{Context, Result};
use crate::folders::create_private;
use crate::settings::Settings;

/// Set to anything but `0`, it makes each colony boot its own kernel.
const COLD_BOOT: &str = "SKEP_COLD_BOOT";
/// A template takes about 25 MiB and a 64th of its memory. The one that has been unused longest makes room.
const MAX_TEMPLATES: usize = 8;
/// A draft of this age was left by a keeper that died.
const ABANDONED: Duration = Duration::from_secs(3600);

/// A colony's machine, apart from its shares, its ports and what is on its scratch disk.
pub(super) struct Machine<'a> {
    pub(super) kernel: PathBuf,
    pub(super) image: PathBuf,
    pub(super) settings: &'a Settings,
}

impl Machine<'_> {
    /// Starts the VM that `finish` makes of this machine: from its template in `cache`, which is made if it is missing
    /// or unfit, or else cold. `warn` is told why a template could not be had.
    pub(super) fn start(
        &self,
        cache: &Path,
        finish: impl Fn(VmSpec) -> Result<VmSpec>,
        warn: impl FnOnce(String),
    ) -> Result<Vm> {
        if std::env::var_os(COLD_BOOT).is_some_and(|value| !value.is_empty() && value != "0") {
            return Ok(finish(self.spec())?.start()?);
        }
        let folder = cache.join("templates");
        self.restore(&folder, &finish).or_else(|cause| {
            // A cause that is not the template's stops this too, and is then the only one that the user is told.
            let vm = finish(self.spec())?.start()?;
            warn(format!("this colony boots without a template, which is slower: {cause}"));
            Ok(vm)
        })
    }

    fn spec(&self) -> VmSpec {
        let spec = VmSpec::new(&self.kernel, &self.image)
            .cpus(self.settings.cpus)
            .memory_mib((self.settings.memory.0 >> 20) as u32)
            .kernel_args(self.settings.kernel_args.join(" "))
            .initramfs(skep_guest::initramfs())
            .listen(BOOT_PORT);
        self.settings.jail_without.iter().copied().fold(spec, VmSpec::danger_without)
    }

    fn restore(&self, folder: &Path, finish: impl Fn(VmSpec) -> Result<VmSpec>) -> Result<Vm> {
        let path = folder.join(self.name().cannot("name the template")?);
        let attempt = || -> Result<Option<Vm>> {
            let Ok(file) = File::open(&path) else { return Ok(None) };
            // This only orders the templates for eviction.
            let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
            match finish(self.spec())?.restore(&path) {
                Err(skep_vmm::Error::Snapshot(_) | skep_vmm::Error::File { role: "snapshot", .. }) => Ok(None),
                started => Ok(Some(started?)),
            }
        };
        let seen = identity(&path).ok();
        if let Some(vm) = attempt()? {
            return Ok(vm);
        }
        create_private(folder)?;
        // Of many colonies that start at once, one makes the template and the others wait for it.
        let turn = File::open(folder).and_then(|turn| turn.lock().map(|()| turn)).cannot("lock the templates")?;
        if identity(&path).ok().is_none_or(|now| Some(now) == seen) {
            self.make(&path)?;
            evict(folder, &path).cannot(format_args!("tidy {}", folder.display()))?;
        }
        drop(turn);
        Ok(finish(self.spec())?.restore(&path)?)
    }

    /// This program stands for the VMM and the guest's programs. The VMM itself checks that the CPU fits.
    fn name(&self) -> io::Result<String> {
        let Settings { cpus, memory, disk, kernel_args, .. } = self.settings;
        let mut key = DefaultHasher::new();
        for file in [Path::new("/proc/self/exe"), &self.kernel, &self.image] {
            identity(file)?.hash(&mut key);
        }
        (cpus, memory.0, disk.0, kernel_args).hash(&mut key);
        Ok(format!("{:016x}.snapshot", key.finish()))
    }

    /// The guest gets a blank disk and an empty share, which it does not mount, and never a boot message.
    fn make(&self, path: &Path) -> Result<()> {
        let draft = Draft(path.with_extension(format!("{}.draft", crate::text::random_word()?)));
        let [share, disk, snapshot] = ["share", "disk", "snapshot"].map(|name| draft.0.join(name));
        create_private(&share)?;
        File::create(&disk).and_then(|file| file.set_len(self.settings.disk.0)).cannot("make a blank disk")?;
        let mut vm = self.spec().disk(disk).share(Share::read_only("none", share)).allow_snapshots().start()?;

        let listener = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
        let parked = listener.accept_timeout(BOOT_DEADLINE).cannot("boot the template's guest")?;
        let kernel_only = skep_guest::settle(&parked, BOOT_DEADLINE).cannot("settle the template's guest")?;
        vm.snapshot(&snapshot, &kernel_only)?;
        fs::rename(snapshot, path).cannot(format_args!("write {}", path.display()))
    }
}

/// A folder that is removed on drop.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        // What is left is evicted later.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Changes when the file is replaced or written to.
fn identity(path: &Path) -> io::Result<(u64, u64, SystemTime)> {
    let file = fs::metadata(path)?;
    Ok((file.ino(), file.len(), file.modified()?))
}

/// Colonies that run from a template that is removed keep it open.
fn evict(folder: &Path, keep: &Path) -> io::Result<()> {
    let mut templates = Vec::new();
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|path| path != keep) {
        let Ok(file) = fs::metadata(&path) else { continue };
        match path.extension().and_then(|kind| kind.to_str()) {
            Some("snapshot") => templates.push((file.accessed()?, path)),
            Some("draft") if file.modified()?.elapsed().is_ok_and(|age| age > ABANDONED) => drop(Draft(path)),
            _ => {}
        }
    }
    templates.sort();
    templates.iter().rev().skip(MAX_TEMPLATES - 1).try_for_each(|(_, path)| match fs::remove_file(path) {
        // A host that shares the cache does not share the lock.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_templates_that_were_used_last_stay_and_abandoned_drafts_go() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let ago = |hours: u64| SystemTime::now() - Duration::from_secs(3600 * hours);
        for hours in 0..12 {
            let file = File::create(path(&format!("{hours:02}.snapshot"))).unwrap();
            file.set_times(FileTimes::new().set_accessed(ago(hours))).unwrap();
        }
        for (name, hours) in [("new.draft", 0), ("old.draft", 2)] {
            fs::create_dir(path(name)).unwrap();
            File::open(path(name)).unwrap().set_modified(ago(hours)).unwrap();
        }
        evict(folder.path(), &path("11.snapshot")).unwrap();
        let mut left: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        left.sort();
        let kept = [0, 1, 2, 3, 4, 5, 6, 11].map(|hours| path(&format!("{hours:02}.snapshot")));
        assert_eq!(left, [&kept[..], &[path("new.draft")]].concat());
    }
}
