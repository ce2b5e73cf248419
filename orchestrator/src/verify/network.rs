//! A network of fixtures: a namespace with no way out, in which private addresses lead to listeners that count.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::error::{Context, Result};

pub(super) const PRIVATE: Ipv4Addr = Ipv4Addr::new(10, 203, 0, 1);
pub(super) const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
const LOOPBACK_INDEX: u32 = 1;

/// Moves this process, and so all that it starts, into a network namespace that has only `lo`.
#[allow(unsafe_code)]
pub(super) fn isolate() -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: only unsharing the descriptor table is unsafe, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }
        .cannot("make a network namespace for the fixtures (`skep doctor` has the fix)")?;
    let maps = [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ];
    maps.iter().try_for_each(|(file, text)| fs::write(format!("/proc/self/{file}"), text)).cannot("map this user")?;

    let up = libc::IFF_UP as u32;
    route(libc::RTM_SETLINK, &[0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes)).cannot("bring up lo")?;
    for address in [PRIVATE, METADATA] {
        let local = (8 | u32::from(libc::IFA_LOCAL) << 16).to_le_bytes();
        let message = [[libc::AF_INET as u8, 32, 0, 0], LOOPBACK_INDEX.to_ne_bytes(), local, address.octets()];
        route(libc::RTM_NEWADDR, &message).cannot("add a fixture's address")?;
    }
    Ok(())
}

/// One rtnetlink request.
fn route(kind: u16, body: &[[u8; 4]; 4]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u32;
    let header = [32, u32::from(kind) | flags << 16, 0, 0].map(u32::to_le_bytes);
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(&socket, [header, *body].as_flattened().as_flattened(), SendFlags::empty())?;
    let mut reply = [0; 20];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    match reply {
        [.., 0, 0, 0, 0] => Ok(()),
        [.., a, b, c, d] => Err(io::Error::from_raw_os_error(-i32::from_le_bytes([a, b, c, d]))),
    }
}

/// Listens on some ports of every address of the namespace, and greets whoever comes.
pub(super) struct Fixture {
    ports: &'static [u16],
    pub(super) greeting: String,
    visits: Arc<AtomicUsize>,
}

impl Fixture {
    pub(super) fn open(ports: &'static [u16]) -> Result<Self> {
        let fixture = Self { ports, greeting: crate::text::random_word()?, visits: Arc::default() };
        for &port in ports {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).cannot("open a fixture")?;
            let (greeting, visits) = (fixture.greeting.clone(), fixture.visits.clone());
            std::thread::spawn(move || {
                for mut visitor in listener.incoming().flatten() {
                    visits.fetch_add(1, Ordering::SeqCst);
                    // Closing on unread bytes would reset the connection and could lose the greeting.
                    let _ = visitor
                        .write_all(greeting.as_bytes())
                        .and_then(|()| visitor.shutdown(std::net::Shutdown::Write));
                    std::thread::spawn(move || io::copy(&mut visitor, &mut io::sink()));
                }
            });
        }
        Ok(fixture)
    }

    /// How many have come since the last call, or `None` if the host itself cannot reach the fixture at every address.
    /// Its own visits queue behind any other, so none that came before is missed.
    pub(super) fn strangers(&self) -> Option<usize> {
        let addresses = [Ipv4Addr::LOCALHOST, PRIVATE, METADATA];
        for (address, &port) in addresses.iter().flat_map(|address| self.ports.iter().map(move |port| (*address, port)))
        {
            TcpStream::connect((address, port)).ok()?.read_exact(&mut [0]).ok()?;
        }
        Some(self.visits.swap(0, Ordering::SeqCst) - addresses.len() * self.ports.len())
    }
}
