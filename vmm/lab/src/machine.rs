//! The emulated computer: QEMU's command line, its initramfs, and the host's files served to it.

use std::fs::{self, File};
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::process::Signal;
use skep_assets::Assets;
use vhost_user_backend::VhostUserDaemon;
use virtiofsd::filesystem::{FileSystem, SerializableFileSystem};
use virtiofsd::passthrough::read_only::PassthroughFsRo;
use virtiofsd::passthrough::{CachePolicy, Config, PassthroughFs};
use virtiofsd::vhost_user::VhostUserFsBackend;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use crate::{INIT_ROLE, KVM_GROUP, LabSpec, QEMU, SCRATCH};

/// How long the lab trusts what it knows of a host file. Contents stay cached until the file's time or size changes,
/// because the emulator must translate a program anew whenever its pages are read anew.
pub(crate) const FILE_VALIDITY: Duration = Duration::from_millis(200);

/// The disk is sparse.
const DISK_BYTES: u64 = 64 << 30;

/// With one-shot timers, QEMU 7.2 now and then leaves the CPU halted with the timer's interrupt pending; hence `nohz`
/// and `highres`. With random addresses, QEMU translates a program anew each time that it runs, which doubles its cost.
/// The rest spares the emulator other work, or keeps the kernel from taking a slow host for a fault.
const KERNEL_ARGS: &str = "console=ttyS0 quiet panic=-1 nohz=off highres=off mitigations=off no_timer_check \
                           nowatchdog norandmaps cryptomgr.notests init_on_alloc=0 audit=0 lsm=landlock,yama";

/// A running QEMU, which ends with the thread that started it.
pub(crate) struct Machine {
    pub(crate) qemu: Child,
    /// The serial console and QEMU's own messages.
    pub(crate) console: PipeReader,
    /// QEMU connects the agent's serial port to this.
    pub(crate) link: UnixListener,
    /// What QEMU opens through `/proc`. None of it has a name, so nothing can be left behind.
    pub(crate) held: Vec<OwnedFd>,
}

impl Machine {
    pub(crate) fn start(spec: &LabSpec, agent: &Path) -> io::Result<Self> {
        let assets = Assets::new(&spec.cache);
        let (kernel, modules) = assets.lab_kernel().map_err(io::Error::other)?;
        let mut held = Vec::new();
        let mut hold = |file: OwnedFd| {
            let path = proc_path(&file).display().to_string();
            held.push(file);
            path
        };
        let root_is_writable = spec.writable == [Path::new("/")];
        let folders = if root_is_writable { &[][..] } else { &spec.writable };

        let mut qemu = Command::new(QEMU);
        // With two emulated CPUs the lab's kernel panics while it patches its own code.
        qemu.args("-accel tcg -cpu max -smp 1 -nodefaults -no-user-config -no-reboot -display none".split(' '));
        qemu.args(["-serial", "stdio", "-M", "q35,sata=off,smbus=off,i8042=off,memory-backend=ram"]);
        qemu.args(["-m", &spec.memory().to_string()]);
        qemu.args(["-object", &format!("memory-backend-memfd,id=ram,size={}M,share=on", spec.memory())]);
        qemu.arg("-kernel").arg(kernel).args(["-append", &format!("{KERNEL_ARGS} tsc_early_khz={}", tsc_khz())]);
        qemu.args(["-initrd", &hold(initramfs(&modules, &init_script(spec, agent, folders, root_is_writable))?)]);
        qemu.args(["-drive", &format!("if=virtio,format=raw,cache=unsafe,discard=unmap,file={}", hold(disk(spec)?))]);
        qemu.args(["-device", "virtio-rng-pci"]);

        let (link, name) = unnamed_listener()?;
        qemu.args(["-chardev", &format!("socket,id=link,path={}", hold(name))]);
        qemu.args(["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=link"]);

        let writable = folders.iter().map(|folder| (&**folder, true));
        for (index, (folder, writable)) in [(Path::new("/"), root_is_writable)].into_iter().chain(writable).enumerate()
        {
            qemu.args(["-chardev", &format!("socket,id=share{index},path={}", hold(share(folder, writable)?))]);
            qemu.args(["-device", &format!("vhost-user-fs-pci,chardev=share{index},tag=share{index}")]);
        }
        if spec.network {
            qemu.args(["-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="]);
        }

        let (console, output) = io::pipe()?;
        qemu.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe {
            qemu.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
        };
        Ok(Self { qemu: qemu.spawn()?, console, link, held })
    }
}

/// The path by which this user's processes reach `file`. It is short enough for a socket address.
pub(crate) fn proc_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

pub(crate) fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// A listener that can be reached only through the [`proc_path`] of the descriptor beside it.
pub(crate) fn unnamed_listener() -> io::Result<(UnixListener, OwnedFd)> {
    let folder = private_folder(&std::env::temp_dir())?;
    let handle = open_path(folder.path())?;
    let path = proc_path(&handle).join("socket");
    Ok((UnixListener::bind(&path)?, open_path(&path)?))
}

fn private_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("skep-lab").permissions(mode).tempdir_in(parent)
}

/// The disk lies in the cache, since the host's temporary folder may be in memory.
fn disk(spec: &LabSpec) -> io::Result<OwnedFd> {
    let folder = private_folder(&spec.cache)?;
    let path = folder.path().join("disk");
    Assets::new(&spec.cache).create_scratch(&path, DISK_BYTES).map_err(io::Error::other)?;
    open_path(&path)
}

/// Serves `folder` by virtio-fs on the returned socket. Writes go straight through to the host.
fn share(folder: &Path, writable: bool) -> io::Result<OwnedFd> {
    let config = Config {
        root_dir: folder.to_string_lossy().into(),
        cache_policy: CachePolicy::Always,
        entry_timeout: FILE_VALIDITY,
        attr_timeout: FILE_VALIDITY,
        // Each entry that the lab looks up costs a descriptor here.
        readdirplus: false,
        ..Config::default()
    };
    if writable { serve(PassthroughFs::new(config)?) } else { serve(PassthroughFsRo::new(config)?) }
}

fn serve(files: impl FileSystem + SerializableFileSystem + Send + Sync + 'static) -> io::Result<OwnedFd> {
    let backend = Arc::new(VhostUserFsBackend::new(files)?);
    let daemon = VhostUserDaemon::new("share".into(), backend, GuestMemoryAtomic::new(GuestMemoryMmap::new()));
    let mut daemon = daemon.map_err(|cause| io::Error::other(cause.to_string()))?;
    let (listener, name) = unnamed_listener()?;
    // If this fails, QEMU says so.
    std::thread::spawn(move || drop(daemon.start(&mut listener.into()).and_then(|()| daemon.wait())));
    Ok(name)
}

fn init_script(spec: &LabSpec, agent: &Path, folders: &[PathBuf], root_is_writable: bool) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let folders: Vec<_> = folders.iter().map(|folder| quote(&folder.to_string_lossy())).collect();
    format!(
        "#!/bin/busybox sh\nagent={} role={INIT_ROLE} host_name={} root_mode={} network={} scratch={SCRATCH} \
         kvm_group={KVM_GROUP}\nset -- {}\n{}",
        quote(&agent.to_string_lossy()),
        quote(&rustix::system::uname().nodename().to_string_lossy()),
        if root_is_writable { "rw" } else { "ro" },
        spec.network,
        folders.join(" "),
        include_str!("init.sh"),
    )
}

/// The archive `modules`, followed by one in cpio's "newc" format that holds `script` as `/init`.
fn initramfs(modules: &Path, script: &str) -> io::Result<OwnedFd> {
    let mut bytes = fs::read(modules)?;
    let align = |bytes: &mut Vec<u8>| bytes.resize(bytes.len().next_multiple_of(4), 0);
    for (name, mode, content) in [("init", 0o100_755, script), ("TRAILER!!!", 0, "")] {
        align(&mut bytes);
        // Inode, mode, owner, group, links, time, size, four device numbers, the name's length, checksum.
        let fields = [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
        write!(bytes, "070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat())?;
        align(&mut bytes);
        bytes.extend(content.as_bytes());
    }
    let mut file = File::from(rustix::fs::memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes)?;
    Ok(file.into())
}

/// The rate of the host's time-stamp counter, which the emulator passes through. On a busy host the lab's kernel can
/// misjudge it many times over, and every deadline in the lab with it.
#[allow(unsafe_code)]
fn tsc_khz() -> u128 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    // Of a few readings of both clocks, the quickest was not interrupted.
    let reading = || (0..8).map(|_| (ticks(), Instant::now(), ticks())).min_by_key(|(a, _, b)| b.wrapping_sub(*a));
    let first = reading();
    std::thread::sleep(Duration::from_millis(20));
    let rate =
        first.zip(reading()).map(|(a, b)| u128::from(b.0.wrapping_sub(a.0)) * 1_000_000 / (b.1 - a.1).as_nanos());
    rate.unwrap_or_default()
}
