//! The two processes inside the lab: PID 1, and the agent that talks to the supervisor.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::process::{WaitOptions, wait};
use rustix::system::{RebootCommand, reboot};

use crate::mux::{Mux, Side};
use crate::wire::{Frame, Kind};
use crate::{AGENT_ROLE, job};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The value for `drop_caches` that drops names and inodes.
const FORGET_NAMES: &[u8] = b"2";

/// How long processes get between SIGTERM and the end of the lab.
const GRACE: Duration = Duration::from_secs(10);

/// Reaps orphans for as long as the agent runs, then shuts the lab down.
pub(crate) fn init() -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("this is the lab's first process, and runs nowhere else"));
    }
    let agent = Command::new("/proc/self/exe").arg(AGENT_ROLE).spawn()?.id();
    while wait(WaitOptions::empty())?.is_none_or(|(pid, _)| pid.as_raw_pid() as u32 != agent) {}
    let power_off = || {
        rustix::fs::sync();
        // QEMU exits instead of restarting.
        reboot(RebootCommand::Restart)
    };
    thread::spawn(move || {
        thread::sleep(GRACE);
        power_off()
    });
    #[allow(unsafe_code)]
    // SAFETY: `kill` takes no pointers.
    unsafe {
        libc::kill(-1, libc::SIGTERM)
    };
    while wait(WaitOptions::empty()).is_ok() {}
    Ok(power_off()?)
}

pub(crate) fn main() -> io::Result<()> {
    // When the lab runs out of memory, the job should pay.
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    // Opened now, since a lookup may fail when the time comes.
    let caches = File::options().write(true).open("/proc/sys/vm/drop_caches")?;
    let link = open_link()?;
    let mux = Mux::new(link.try_clone()?, Side::Lab, job::start);
    let mut frames = BufReader::with_capacity(1 << 16, link);
    // Until the host's end is connected, a write waits but a read ends.
    mux.link.send(Kind::Alive, 0, &[])?;
    for (from, to) in Frame::read(&mut frames)?.json::<Vec<(u16, u16)>>()? {
        mux.forward(TcpListener::bind((Ipv4Addr::LOCALHOST, from))?, to);
    }
    let heart = Arc::clone(&mux);
    thread::spawn(move || {
        while heart.link.send(Kind::Alive, 0, &[]).is_ok() {
            thread::sleep(HEARTBEAT);
        }
    });
    loop {
        let frame = Frame::read(&mut frames)?;
        match frame.kind {
            Kind::Stop => return Ok(()),
            Kind::Forget => caches.write_all_at(FORGET_NAMES, 0)?,
            _ => mux.deliver(frame),
        }
    }
}

/// The port appears some time after its driver has loaded.
fn open_link() -> io::Result<File> {
    loop {
        let mut devices = fs::read_dir("/dev")?.flatten();
        if let Some(port) = devices.find(|device| device.file_name().to_string_lossy().starts_with("vport")) {
            return File::options().read(true).write(true).open(port.path());
        }
        thread::sleep(Duration::from_millis(10));
    }
}
