//! The emulated computer: QEMU's command line, its initramfs and its disk.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::process::{Signal, set_parent_process_death_signal};
use skep_assets::Assets;

use crate::unnamed::{open_path, private_folder, proc_path, unnamed_listener};
use crate::{INIT_ROLE, KVM_GROUP, LabSpec, QEMU, SCRATCH, shares};

/// The size of the scratch disk, which is sparse.
const DISK_BYTES: u64 = 64 << 30;

/// The command line of the lab's kernel.
///
/// - `nohz` and `highres` are off because, with one-shot timers, QEMU 7.2 now and then leaves the
///   CPU halted with the timer's interrupt pending.
/// - `norandmaps` is there because, with random addresses, QEMU translates a program anew each time
///   that it runs, which doubles its cost.
/// - `init_on_alloc` is on because QEMU drops what it has translated from a page only when it sees
///   a write to that page, and it does not see those of the share servers. A program that is read
///   into a page which was not cleared first would run pieces of the one that was there before.
/// - The rest spares the emulator other work, or keeps the kernel from taking a slow host for a
///   fault.
const KERNEL_ARGS: &str = "console=ttyS0 quiet panic=-1 nohz=off highres=off mitigations=off \
                           no_timer_check nowatchdog norandmaps cryptomgr.notests \
                           init_on_alloc=1 audit=0 lsm=landlock,yama";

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
    /// Starts QEMU. `agent` is the program that becomes the lab's first process.
    pub(crate) fn start(spec: &LabSpec, agent: &Path) -> io::Result<Self> {
        let assets = Assets::new(&spec.cache);
        let (kernel, modules) = assets.lab_kernel().map_err(io::Error::other)?;

        let mut qemu = Qemu::new(spec.memory());
        qemu.add_kernel(&kernel);
        qemu.add_initramfs(initramfs(&modules, &init_script(spec, agent))?);
        qemu.add_disk(scratch_disk(spec)?);
        qemu.option("-device", "virtio-rng-pci");

        let (link, link_socket) = unnamed_listener()?;
        qemu.add_link(link_socket);

        // `init.sh` mounts the shares by these numbers.
        let root = if root_is_writable(spec) {
            shares::serve_writable(Path::new("/"))?
        } else {
            shares::serve_read_only(Path::new("/"))?
        };
        qemu.add_share(0, root);
        for (number, folder) in (1..).zip(separate_folders(spec)) {
            qemu.add_share(number, shares::serve_writable(folder)?);
        }

        if spec.network {
            qemu.option("-netdev", "user,id=net,ipv6=off");
            qemu.option("-device", "virtio-net-pci,netdev=net,romfile=");
        }

        let (console, output) = io::pipe()?;
        Ok(Self {
            qemu: qemu.spawn(output)?,
            console,
            link,
            held: qemu.held,
        })
    }
}

/// QEMU's command line while it is being built.
struct Qemu {
    command: Command,
    /// The files that the command line names. They must stay open while QEMU runs.
    held: Vec<OwnedFd>,
}

impl Qemu {
    /// A computer with a CPU, memory and a serial console.
    fn new(memory_mib: u32) -> Self {
        let mut qemu = Self {
            command: Command::new(QEMU),
            held: Vec::new(),
        };
        qemu.option("-accel", "tcg");
        qemu.option("-cpu", "max");
        // With two emulated CPUs the lab's kernel panics while it patches its own code.
        qemu.option("-smp", "1");
        qemu.command
            .args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        qemu.option("-display", "none");
        qemu.option("-serial", "stdio");
        qemu.option("-M", "q35,sata=off,smbus=off,i8042=off,memory-backend=ram");
        qemu.option("-m", memory_mib.to_string());
        // The memory is shared, so that the virtio-fs servers can map it.
        let backend = format!("memory-backend-memfd,id=ram,size={memory_mib}M,share=on");
        qemu.option("-object", backend);
        qemu
    }

    fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.arg(name).arg(value);
    }

    /// Keeps `file` open, and returns the path by which QEMU can open it.
    fn hold(&mut self, file: OwnedFd) -> String {
        let path = proc_path(&file).display().to_string();
        self.held.push(file);
        path
    }

    fn add_kernel(&mut self, kernel: &Path) {
        self.option("-kernel", kernel);
        let arguments = format!("{KERNEL_ARGS} tsc_early_khz={}", tsc_khz());
        self.option("-append", arguments);
    }

    fn add_initramfs(&mut self, archive: OwnedFd) {
        let path = self.hold(archive);
        self.option("-initrd", path);
    }

    fn add_disk(&mut self, image: OwnedFd) {
        let path = self.hold(image);
        let drive = format!("if=virtio,format=raw,cache=unsafe,discard=unmap,file={path}");
        self.option("-drive", drive);
    }

    /// Adds the agent's serial port, which QEMU connects to `socket`.
    fn add_link(&mut self, socket: OwnedFd) {
        let path = self.hold(socket);
        self.option("-chardev", format!("socket,id=link,path={path}"));
        self.option("-device", "virtio-serial-pci,max_ports=2");
        self.option("-device", "virtserialport,chardev=link");
    }

    /// Adds a virtio-fs device whose server listens on `socket`.
    fn add_share(&mut self, number: usize, socket: OwnedFd) {
        let path = self.hold(socket);
        let id = format!("share{number}");
        self.option("-chardev", format!("socket,id={id},path={path}"));
        self.option(
            "-device",
            format!("vhost-user-fs-pci,chardev={id},tag={id}"),
        );
    }

    /// Starts QEMU, with the console and its own messages going to `output`.
    #[allow(unsafe_code)]
    fn spawn(&mut self, output: PipeWriter) -> io::Result<Child> {
        self.command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let die_with_parent = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { self.command.pre_exec(die_with_parent) };
        self.command.spawn()
    }
}

fn root_is_writable(spec: &LabSpec) -> bool {
    spec.writable == [Path::new("/")]
}

/// The writable folders that need a share of their own, beside that of the host's root.
fn separate_folders(spec: &LabSpec) -> &[PathBuf] {
    if root_is_writable(spec) {
        &[]
    } else {
        &spec.writable
    }
}

/// Makes the lab's disk. It lies in the cache, since the host's temporary folder may be in memory.
fn scratch_disk(spec: &LabSpec) -> io::Result<OwnedFd> {
    let folder = private_folder(&spec.cache)?;
    let path = folder.path().join("disk");
    Assets::new(&spec.cache)
        .create_scratch(&path, DISK_BYTES)
        .map_err(io::Error::other)?;
    open_path(&path)
}

/// `init.sh`, after the variables and arguments that it expects.
fn init_script(spec: &LabSpec, agent: &Path) -> String {
    let agent = shell_quote(&agent.to_string_lossy());
    let host_name = shell_quote(&rustix::system::uname().nodename().to_string_lossy());
    let root_mode = if root_is_writable(spec) { "rw" } else { "ro" };
    let network = spec.network;
    let folders = separate_folders(spec)
        .iter()
        .map(|folder| shell_quote(&folder.to_string_lossy()))
        .collect::<Vec<_>>()
        .join(" ");
    let body = include_str!("init.sh");
    format!(
        "#!/bin/busybox sh\n\
         agent={agent} role={INIT_ROLE} host_name={host_name} root_mode={root_mode} \
         network={network} scratch={SCRATCH} kvm_group={KVM_GROUP}\n\
         set -- {folders}\n\
         {body}"
    )
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The archive `modules`, followed by one in cpio's "newc" format that holds `script` as `/init`.
fn initramfs(modules: &Path, script: &str) -> io::Result<OwnedFd> {
    let mut bytes = fs::read(modules)?;
    append_cpio_entry(&mut bytes, "init", 0o100_755, script)?;
    // An entry of this name ends an archive.
    append_cpio_entry(&mut bytes, "TRAILER!!!", 0, "")?;

    let mut file = File::from(rustix::fs::memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes)?;
    Ok(file.into())
}

fn append_cpio_entry(
    archive: &mut Vec<u8>,
    name: &str,
    mode: usize,
    content: &str,
) -> io::Result<()> {
    let fields = [
        0, // inode
        mode,
        0, // owner
        0, // group
        1, // links
        0, // modification time
        content.len(),
        0, // four device numbers
        0,
        0,
        0,
        name.len() + 1,
        0, // checksum
    ];
    pad_to_four_bytes(archive);
    write!(archive, "070701")?;
    for field in fields {
        write!(archive, "{field:08x}")?;
    }
    write!(archive, "{name}\0")?;
    pad_to_four_bytes(archive);
    archive.extend(content.as_bytes());
    Ok(())
}

fn pad_to_four_bytes(archive: &mut Vec<u8>) {
    archive.resize(archive.len().next_multiple_of(4), 0);
}

/// Measures the rate of the host's time-stamp counter, which the emulator passes through. The lab's
/// kernel is told this, because on a busy host it can misjudge the rate many times over, and every
/// deadline in the lab with it.
fn tsc_khz() -> u128 {
    let first = ClockReading::best();
    std::thread::sleep(Duration::from_millis(20));
    let second = ClockReading::best();

    let ticks = u128::from(second.ticks.wrapping_sub(first.ticks));
    ticks * 1_000_000 / (second.time - first.time).as_nanos()
}

/// The time-stamp counter and the system's clock, read at almost the same moment.
struct ClockReading {
    ticks: u64,
    time: Instant,
    /// How many ticks the reading itself took.
    delay: u64,
}

impl ClockReading {
    /// The quickest of a few readings, which is the least likely to have been interrupted.
    fn best() -> Self {
        (0..8)
            .map(|_| Self::now())
            .min_by_key(|reading| reading.delay)
            .expect("there are eight readings")
    }

    fn now() -> Self {
        let ticks = read_tsc();
        let time = Instant::now();
        let delay = read_tsc().wrapping_sub(ticks);
        Self { ticks, time, delay }
    }
}

#[allow(unsafe_code)]
fn read_tsc() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}
