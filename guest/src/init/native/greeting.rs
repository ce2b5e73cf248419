//! How an init on the host's kernel gets its descriptors, and learns that the host has gone.
//!
//! The host sends each descriptor with its name, and then `END`. Init answers `ready`, with its FUSE
//! device if it has one, or else says what has failed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process;
use std::sync::OnceLock;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::link::{receive, send};
use crate::init::Context;

/// The name under which the channel itself is kept.
const HOST: &str = "HOST";

/// The descriptors that the host has given, by name.
static GIVEN: OnceLock<BTreeMap<String, File>> = OnceLock::new();

/// Connects to the host's `socket`, and says the token that is on standard input.
pub fn call(socket: &OsStr) -> io::Result<OwnedFd> {
    let mut token = String::new();
    io::stdin().read_line(&mut token)?;
    if token.trim().is_empty() {
        return Err(io::Error::other(
            "it passes on no standard input; `docker exec` and `podman run` take `-i` for that",
        ));
    }

    let flags = SocketFlags::CLOEXEC;
    let host = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    rustix::net::connect(&host, &SocketAddrUnix::new(socket)?)
        .context(format_args!("connect to {}", socket.display()))?;
    send(&host, token.trim(), None)?;
    Ok(host)
}

/// Takes the descriptors from `host`, runs `prepare`, and tells the host how that went. It exits if
/// anything fails. `prepare` may return a FUSE device.
pub fn answer(host: io::Result<OwnedFd>, prepare: impl FnOnce() -> io::Result<Option<File>>) {
    let _ = rustix::thread::set_name(c"skep-init");
    let host = host.and_then(take_descriptors).unwrap_or_else(|error| {
        eprintln!("{error}");
        process::exit(2)
    });
    match prepare() {
        // Only the share server may keep the device. If it died, the guest would else wait for it
        // for ever.
        Ok(fuse) => {
            if send(host, "ready", fuse.as_ref().map(AsFd::as_fd)).is_err() {
                process::exit(1);
            }
        }
        Err(error) => {
            let _ = send(host, &error.to_string(), None);
            process::exit(1)
        }
    }
}

fn take_descriptors(host: OwnedFd) -> io::Result<&'static File> {
    let mut all = BTreeMap::new();
    loop {
        match receive(&host)? {
            (name, Some(descriptor)) => all.insert(name, descriptor.into()),
            (name, None) if name == "END" => break,
            _ => return Err(io::Error::other("the host has not passed its descriptors")),
        };
    }
    all.insert(HOST.to_owned(), host.into());
    let _ = GIVEN.set(all);

    let console = given("CONSOLE")?;
    rustix::stdio::dup2_stdout(console)?;
    rustix::stdio::dup2_stderr(console)?;
    given(HOST)
}

/// Whether this guest has been greeted, and so runs on the host's kernel.
pub fn is_native() -> bool {
    GIVEN.get().is_some()
}

/// The descriptor that the host has given under `name`.
pub fn given(name: &str) -> io::Result<&'static File> {
    let file = GIVEN.get().and_then(|all| all.get(name));
    file.ok_or_else(|| io::Error::other(format!("the host has passed no {name}")))
}

/// Returns once the host has closed the channel, as it also does by dying.
pub fn await_hang_up() {
    if let Ok(mut host) = given(HOST) {
        let _ = io::copy(&mut host, &mut io::sink());
    }
}
