//! The network shim. The guest has no network card: a stub resolver gives each name a synthetic address, every address
//! is routed to the forwarder, and that turns each TCP connection into a destination and a byte stream over vsock.
//!
//! One thread serves all of it, and sleeps in `epoll` when there is nothing to do.

mod relay;
pub(super) mod resolver;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use self::relay::{Progress, Relay};
use self::resolver::Resolver;
use super::{Context, checked, vsock};
use crate::EGRESS_PORT;
use crate::egress::Destination;

pub(super) const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The source of outgoing IPv4 connections. With loopback alone, `getaddrinfo` takes a machine to be offline.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The forwarder listens on addresses that nothing else uses, so that all of loopback stays free.
const FORWARDER_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FORWARDER_V6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0);
const FORWARDER_PORT: u16 = 1;

/// Open connections. Package managers use a few hundred; more than this are reset, to bound init's memory.
const MAX_RELAYS: usize = 4096;
/// One read: the largest packet that vsock carries.
const BUFFER_LEN: usize = 64 << 10;

/// The `epoll` keys: 0 and 1 are the listeners, and each relay has its own after the resolver's.
const RESOLVER_KEY: u64 = 2;

pub(super) struct Shim {
    epoll: OwnedFd,
    listeners: [TcpListener; 2],
    queries: UdpSocket,
    resolver: Resolver,
    relays: BTreeMap<u64, Relay>,
    last_key: u64,
}

impl Shim {
    pub fn new() -> io::Result<Self> {
        routes::install()?;
        let listeners =
            [listen((FORWARDER_V4, FORWARDER_PORT).into())?, listen((FORWARDER_V6, FORWARDER_PORT).into())?];
        let queries = UdpSocket::bind(SocketAddr::from((RESOLVER, 53))).context("start the resolver")?;
        queries.set_nonblocking(true)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        for (key, socket) in (0..).zip([listeners[0].as_fd(), listeners[1].as_fd(), queries.as_fd()]) {
            epoll::add(&epoll, socket, EventData::new_u64(key), EventFlags::IN)?;
        }
        Ok(Self {
            epoll,
            listeners,
            queries,
            resolver: Resolver::default(),
            relays: BTreeMap::new(),
            last_key: RESOLVER_KEY,
        })
    }

    pub fn run(mut self) -> io::Error {
        let mut buffer = vec![0; BUFFER_LEN];
        let mut events = Vec::with_capacity(64);
        // Relays that may have more to move. Each gets one turn a round, so that none starves the others.
        let mut busy = BTreeSet::new();
        loop {
            let timeout = (!busy.is_empty()).then(Timespec::default);
            match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return error.into(),
            }
            for event in events.drain(..) {
                // An error here costs one query or one connection, and its client sees that.
                let _ = match event.data.u64() {
                    key @ ..RESOLVER_KEY => self.accept(key as usize),
                    RESOLVER_KEY => self.answer(&mut buffer),
                    key => {
                        busy.insert(key);
                        Ok(())
                    }
                };
            }
            busy.retain(|key| match self.relays.get_mut(key).map(|relay| relay.turn(&mut buffer)) {
                Some(Progress::Moved) => true,
                Some(Progress::Waiting) | None => false,
                Some(Progress::Finished) => {
                    self.relays.remove(key);
                    false
                }
            });
        }
    }

    fn answer(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let (len, client) = self.queries.recv_from(buffer)?;
        self.resolver.answer(&buffer[..len]).map_or(Ok(()), |answer| self.queries.send_to(&answer, client).map(drop))
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let client = TcpStream::from(rustix::net::accept_with(&self.listeners[listener], flags)?);
        if self.relays.len() == MAX_RELAYS {
            relay::reset_on_close(&client);
            return Ok(());
        }
        // A transparent socket's own address is the one that the client dialled.
        let dialled = client.local_addr()?;
        let destination = Destination { host: self.resolver.host(dialled.ip()), port: dialled.port() };
        let host = vsock::dial(EGRESS_PORT, true)?;
        self.last_key += 1;
        for socket in [client.as_fd(), host.as_fd()] {
            let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
            epoll::add(&self.epoll, socket, EventData::new_u64(self.last_key), changes)?;
        }
        self.relays.insert(self.last_key, Relay::new(client.into(), host, destination.header()));
        Ok(())
    }
}

/// A listener that may be handed connections to any address.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    let on: libc::c_int = 1;
    #[allow(unsafe_code)]
    // SAFETY: the pointer is to a live `int`. The option holds for IPv6 sockets too.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_IP, libc::IP_TRANSPARENT, (&raw const on).cast(), 4)
    })?;
    // Accepted sockets inherit both. Without the first, a connection out to port 80 would stop a server from binding it.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    rustix::net::bind(&socket, &address).context(format_args!("listen on {address}"))?;
    rustix::net::listen(&socket, MAX_RELAYS as i32)?;
    Ok(socket.into())
}
