//! The jail of a VM's helpers, as the host sees it.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use skep_assets::BASE_IMAGE;
use skep_vmm::Vm;

use crate::machine::{entries, field, proc, with_a_share};
use crate::{assets, spec};

/// What `/proc` shows of one helper.
pub struct Jail {
    /// The kinds of namespace that it has in common with this process.
    shared_namespaces: Vec<&'static str>,
    root: Vec<PathBuf>,
    environment: Vec<u8>,
    /// Each thread's name, with its `Seccomp`, `NoNewPrivs` and `CapPrm`.
    threads: Vec<(String, [String; 3])>,
}

impl Jail {
    /// The jails of the VMM and of the share server.
    pub fn of_helpers(vm: &Vm) -> [Self; 2] {
        let pids: [u32; 2] = vm.pids().try_into().expect("the VM has both helpers");
        pids.map(Self::of)
    }

    fn of(pid: u32) -> Self {
        let is_shared = |kind: &&str| {
            let namespace = |pid| fs::read_link(proc(pid, "ns").join(kind)).unwrap();
            namespace(pid) == namespace(std::process::id())
        };
        let thread = |task: PathBuf| {
            let status = task.join("status");
            let state = ["Seccomp", "NoNewPrivs", "CapPrm"].map(|name| field(&status, name));
            (field(&status, "Name"), state)
        };
        let kinds = ["user", "mnt", "pid", "net", "ipc", "uts"];
        Self {
            shared_namespaces: kinds.into_iter().filter(is_shared).collect(),
            root: entries(proc(pid, "root")),
            environment: fs::read(proc(pid, "environ")).unwrap(),
            threads: entries(proc(pid, "task")).into_iter().map(thread).collect(),
        }
    }

    /// Checks that the helper has its own namespaces, an empty root and environment, and on each
    /// thread a filter and no capability.
    pub fn assert_holds(&self) {
        assert_eq!(self.shared_namespaces, Vec::<&str>::new());
        assert_eq!(self.root, Vec::<PathBuf>::new());
        assert_eq!(self.environment, b"");
        for (name, state) in &self.threads {
            assert_eq!(*state, ["2", "1", "0000000000000000"], "{name}");
        }
    }
}

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    jails: [Jail; 2],
    files_open_in_vmm: Vec<PathBuf>,
    pids_left_after_drop: Vec<u32>,
}

fn story() -> Observed {
    let vm = with_a_share(spec()).start().unwrap();
    let pids = vm.pids();
    let jails = Jail::of_helpers(&vm);
    let files_open_in_vmm = entries(proc(pids[0], "fd"))
        .into_iter()
        .map(|fd| fs::read_link(fd).unwrap())
        .filter(|file| file.is_absolute() && !file.starts_with("/dev/null"))
        .filter(|file| !file.to_string_lossy().starts_with("/memfd:"))
        // The guest's memory is on a tmpfs that the VMM has made for it.
        .filter(|file| file.as_os_str() != "/guest-ram")
        .collect();

    drop(vm);
    let pids_left_after_drop = pids
        .into_iter()
        .filter(|&pid| proc(pid, "").exists())
        .collect();
    Observed {
        jails,
        files_open_in_vmm,
        pids_left_after_drop,
    }
}

#[test]
fn each_helper_runs_in_its_own_jail() {
    for jail in &STORY.jails {
        jail.assert_holds();
    }
}

#[test]
fn the_vmm_holds_no_file_of_the_host_open_but_the_root_image() {
    assert_eq!(
        STORY.files_open_in_vmm,
        [assets().image(BASE_IMAGE).unwrap()]
    );
}

#[test]
fn a_dropped_vm_leaves_no_process() {
    assert_eq!(STORY.pids_left_after_drop, Vec::<u32>::new());
}
