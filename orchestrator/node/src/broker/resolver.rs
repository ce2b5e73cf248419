//! Looks names up for the broker, each in a confined process of its own.
//!
//! A Landlock rule holds to a file and not to its path, and network managers replace
//! `/etc/resolv.conf` or link it elsewhere. So only a process that is confined anew for each lookup
//! is sure to read it. It also keeps a name server's answers away from the process that holds the
//! secrets.
//!
//! For each lookup, the broker hands the keeper one end of a socket pair. The keeper starts a
//! resolver on that, and reads neither the name nor the answer.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread::{self, ScopedJoinHandle};

use skep_model::{Context, Error, Result};
use skep_vmm::{Layer, Witness};

use crate::confine::{self, Confined};
use crate::process::Role;
use crate::{link, process};

/// The proxy makes 16 lookups at once, and a resolver takes a moment to exit once it has answered.
const MAX_RESOLVERS: usize = 64;

/// What a resolver sends back.
type Answer = Result<Vec<IpAddr>>;

/// In the broker: asks for a resolver on `keeper`, and waits for its answer.
pub(super) fn look_up(keeper: &UnixStream, name: &str) -> io::Result<Vec<IpAddr>> {
    let (resolver, far) = UnixStream::pair()?;
    link::send_descriptors(keeper, [far.into()])?;
    let answer = link::send(&resolver, &name).and_then(|()| link::receive::<Answer>(&resolver));
    answer
        .map_err(|_| io::Error::other("skep's resolver did not answer"))?
        .map_err(io::Error::other)
}

/// In the keeper: starts a resolver for each socket that `broker` sends, until that closes.
/// `on_kill` is told of each that made a forbidden system call.
pub fn serve(broker: &UnixStream, without: &[Layer], on_kill: impl Fn(String) + Sync) {
    thread::scope(|scope| {
        let mut running: Vec<ScopedJoinHandle<()>> = Vec::new();
        while let Ok([socket]) = link::receive_descriptors(broker) {
            running.retain(|resolver| !resolver.is_finished());
            // A socket that gets no resolver is closed, which fails that one lookup.
            if running.len() < MAX_RESOLVERS {
                running.push(scope.spawn(|| {
                    if let Ok(Some(kill)) = supervise(socket, without) {
                        on_kill(kill);
                    }
                }));
            }
        }
    });
}

/// Runs a resolver to its end, and says so if seccomp killed it.
fn supervise(socket: OwnedFd, without: &[Layer]) -> io::Result<Option<String>> {
    let mut command = process::command(Role::Resolver);
    command
        .args(without.iter().map(Layer::to_string))
        .env_clear()
        .stdin(socket)
        .stderr(Stdio::null());
    let witness = Witness::of(&mut command)?;
    let status = command.status()?;
    Ok(confine::seccomp_kill(Confined::Resolver, status, &witness))
}

/// A resolver's `main`. Its standard input is a socket to the broker; `without` names layers to
/// leave out.
pub fn run(without: &[String]) -> Result<()> {
    let broker = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin)
        .cannot("take the broker's socket")?;
    let without: Vec<_> = Layer::ALL
        .iter()
        .copied()
        .filter(|layer| without.contains(&layer.to_string()))
        .collect();

    // A failure to confine is sent as the answer, and nothing is looked up.
    let confined = confine::apply(Confined::Resolver, &without);
    let name: String = link::receive(&broker).cannot("read the name")?;
    let answer = confined.and_then(|()| addresses_of(&name));
    link::send(&broker, &answer).cannot("answer the broker")
}

/// Asks the system's resolver.
fn addresses_of(name: &str) -> Answer {
    let found = (name, 0).to_socket_addrs().map_err(Error::failed)?;
    Ok(found.map(|address| address.ip()).collect())
}
