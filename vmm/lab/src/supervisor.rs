//! The host process that owns one lab: it runs QEMU, joins callers to jobs, and watches that the lab lives.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::LabSpec;
use crate::machine::{Machine, open_path, proc_path, unnamed_listener};
use crate::mux::{Mux, Side, Target};
use crate::wire::{Frame, Kind, Sender, VERSION};

/// A lab starts in seconds on an idle host.
const BOOT_TIME_LIMIT: Duration = Duration::from_secs(300);

/// Longer than the lab gives its own processes to end.
const STOP_TIME_LIMIT: Duration = Duration::from_secs(20);

/// A lab looks up a few hundred files in this time.
const DESCRIPTOR_CHECK: Duration = Duration::from_millis(50);

/// Enough of the console to hold a kernel panic.
const CONSOLE_TAIL: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) spec: LabSpec,
    /// The socket of a lab that outlives its first caller.
    pub(crate) kept_at: Option<PathBuf>,
}

/// What a watcher learns first.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ready {
    pub(crate) spec: LabSpec,
    pub(crate) address: PathBuf,
    pub(crate) pid: u32,
}

enum Event {
    Booted(Arc<Mux>),
    Watcher(UnixStream),
    Stop(UnixStream),
    OwnerLeft,
    Silent,
    /// QEMU's output ended with this text.
    Exited(String),
}

/// Stdin is a socket to the caller that started this process.
pub(crate) fn main() -> io::Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: nothing in this process owns a descriptor yet. A kept lab must not hold its caller's pipes and locks.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0)
    };
    // Ctrl-C is for the job.
    rustix::process::setsid()?;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    let owner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let plan: Plan = Frame::read(&owner)?.json()?;
    let mut watchers = vec![owner];
    if let Err(cause) = supervise(&plan, &mut watchers) {
        for watcher in &watchers {
            let _ = Sender::new(watcher).send(Kind::Dead, 0, cause.to_string().as_bytes());
        }
    }
    Ok(())
}

/// Returns once QEMU is reaped. The first of `watchers` is the owner.
fn supervise(plan: &Plan, watchers: &mut Vec<UnixStream>) -> io::Result<()> {
    let spec = &plan.spec;
    let mut ports = Vec::new();
    for &(from, to) in &spec.into_lab {
        let taken = |cause| io::Error::other(format!("cannot listen on 127.0.0.1:{from}: {cause}"));
        ports.push((TcpListener::bind((Ipv4Addr::LOCALHOST, from)).map_err(taken)?, to));
    }
    let (events, inbox) = mpsc::channel();
    let mut owner = watchers[0].try_clone()?;
    let Machine { mut qemu, console, link, held: _held } = Machine::start(spec, &std::env::current_exe()?)?;
    report(&events, move |_| Some(Event::Exited(tail(console))));
    report(&events, move |_| owner.read_exact(&mut [0]).err().map(|_| Event::OwnerLeft));
    let link_spec = spec.clone();
    report(&events, move |events| {
        // A link that ends or fails in another way is explained by QEMU's exit.
        let silent =
            read_link(&link, &link_spec, events).is_err_and(|cause| cause.kind() != io::ErrorKind::UnexpectedEof);
        silent.then_some(Event::Silent)
    });

    let ended = match inbox.recv_timeout(BOOT_TIME_LIMIT) {
        Ok(Event::Booted(mux)) => {
            ports.into_iter().for_each(|(listener, to)| mux.forward(listener, to));
            serve(plan, mux, watchers, &events, &inbox)
        }
        Ok(Event::Exited(console)) => Err(io::Error::other(format!("it ended while it started\n{console}"))),
        Ok(Event::OwnerLeft) => Ok(()),
        _ => Err(io::Error::other(format!("it did not start within {} s", BOOT_TIME_LIMIT.as_secs()))),
    };
    qemu.kill().and_then(|()| qemu.wait())?;
    // Now the console has ended too, unless it had before.
    drop(events);
    ended.map_err(|cause| match inbox.recv_timeout(Duration::from_millis(200)) {
        Ok(Event::Exited(console)) => io::Error::other(format!("{cause}\n{console}")),
        _ => cause,
    })
}

fn serve(
    plan: &Plan,
    mux: Arc<Mux>,
    watchers: &mut Vec<UnixStream>,
    events: &mpsc::Sender<Event>,
    inbox: &mpsc::Receiver<Event>,
) -> io::Result<()> {
    let (listener, name) = match &plan.kept_at {
        Some(path) => named_listener(path)?,
        None => unnamed_listener()?,
    };
    let ready = Ready { spec: plan.spec.clone(), address: proc_path(&name), pid: std::process::id() };
    Sender::new(&watchers[0]).send_json(Kind::Ready, VERSION, &ready)?;
    let (jobs, events) = (Arc::clone(&mux), events.clone());
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let jobs = Arc::clone(&jobs);
            report(&events, move |_| match Frame::read(&caller).ok()?.kind {
                Kind::Watch => Some(Event::Watcher(caller)),
                Kind::Stop => Some(Event::Stop(caller)),
                _ => {
                    jobs.open(caller.into(), Target::Job);
                    None
                }
            });
        }
    });

    let stopper = loop {
        match inbox.recv().map_err(io::Error::other)? {
            Event::Watcher(watcher) => {
                // Those who have left fail this empty write.
                watchers.retain(|watcher| rustix::io::write(watcher, &[]).is_ok());
                let _ = Sender::new(&watcher).send_json(Kind::Ready, VERSION, &ready);
                watchers.push(watcher);
            }
            Event::OwnerLeft if plan.kept_at.is_none() => break None,
            Event::Stop(stopper) => break Some(stopper),
            Event::Silent => {
                return Err(io::Error::other(format!("it was silent for {} s", plan.spec.watchdog.as_secs())));
            }
            Event::Exited(console) => return Err(io::Error::other(format!("QEMU ended\n{console}"))),
            Event::OwnerLeft | Event::Booted(_) => {}
        }
    };
    // The stopper waits for its connection to close. A lab that dies leaves its socket, to tell the next caller.
    watchers.extend(stopper);
    plan.kept_at.iter().try_for_each(fs::remove_file)?;
    thread::spawn(move || mux.link.send(Kind::Stop, 0, &[]));
    while !matches!(inbox.recv_timeout(STOP_TIME_LIMIT), Ok(Event::Exited(_)) | Err(_)) {}
    Ok(())
}

/// Runs `watch` on a thread of its own and reports what it returns.
fn report(events: &mpsc::Sender<Event>, watch: impl FnOnce(&mpsc::Sender<Event>) -> Option<Event> + Send + 'static) {
    let events = events.clone();
    thread::spawn(move || watch(&events).map(|event| events.send(event).is_ok()));
}

fn named_listener(path: &Path) -> io::Result<(UnixListener, OwnedFd)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    let folder = open_path(folder)?;
    let socket = rustix::net::socket(rustix::net::AddressFamily::UNIX, rustix::net::SocketType::STREAM, None)?;
    // The socket's file is born with this mode, whatever the umask.
    rustix::fs::fchmod(&socket, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
    rustix::net::bind(&socket, &rustix::net::SocketAddrUnix::new(proc_path(&folder).join(name))?)?;
    rustix::net::listen(&socket, libc::SOMAXCONN)?;
    Ok((socket.into(), open_path(path)?))
}

fn read_link(listener: &UnixListener, spec: &LabSpec, events: &mpsc::Sender<Event>) -> io::Result<()> {
    let (link, _) = listener.accept()?;
    let no_jobs_here = || Err(io::ErrorKind::Unsupported.into());
    let mux = Mux::new(File::from(OwnedFd::from(link.try_clone()?)), Side::Host, no_jobs_here);
    let mut frames = BufReader::with_capacity(1 << 16, &link);
    // The agent greets, learns which ports to listen on, and speaks again once it does.
    Frame::read(&mut frames)?;
    mux.link.send_json(Kind::Plan, 0, &spec.into_host)?;
    Frame::read(&mut frames)?;
    link.set_read_timeout(Some(spec.watchdog))?;
    let _ = events.send(Event::Booted(Arc::clone(&mux)));
    let sparing = Arc::clone(&mux);
    thread::spawn(move || spare_descriptors(&sparing));
    loop {
        mux.deliver(Frame::read(&mut frames)?);
    }
}

/// The share servers hold a descriptor for each host file that the lab's kernel remembers, and it would remember more
/// than they may open.
fn spare_descriptors(mux: &Mux) -> io::Result<()> {
    let half = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    loop {
        thread::sleep(DESCRIPTOR_CHECK);
        // A new descriptor gets the lowest free number.
        if rustix::io::fcntl_dupfd_cloexec(io::stdin(), 0).map_or(true, |next| next.as_raw_fd() as u64 > half) {
            mux.link.send(Kind::Forget, 0, &[])?;
        }
    }
}

fn tail(mut console: impl Read) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; CONSOLE_TAIL]);
    while let Ok(length @ 1..) = console.read(&mut chunk) {
        kept.extend(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(CONSOLE_TAIL));
    }
    String::from_utf8_lossy(&kept).replace('\r', "")
}
