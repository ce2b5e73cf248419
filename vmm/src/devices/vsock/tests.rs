//! The vsock device between mock queues and real unix sockets.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::RecvFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vmm_sys_util::eventfd::EventFd;

use super::connection::WINDOW;
use super::muxer::{MAX_CONNECTIONS, MAX_RESETS};
use super::packet::{CLOSED, HEADER_SIZE, MAX_PAYLOAD, NO_SEND, Op};
use super::{MAX_UNTOLD, Vsock};
use crate::channel::Channel;
use crate::devices::mock::{Driver, Part};

const PORT: u32 = 1024;

/// Plays the guest's kernel.
struct Guest {
    driver: Driver<Vsock>,
    listener: Channel,
    connector: Channel,
    interrupt: EventFd,
    /// The credit fields of the next packet.
    buffer: u32,
    forwarded: u32,
}

#[derive(Debug, PartialEq)]
struct Packet {
    host: u32,
    guest: u32,
    op: u32,
    flags: u32,
    forwarded: u32,
    data: Vec<u8>,
}

impl Guest {
    fn without_buffers() -> Self {
        let ((listener, far), (connector, far_connector)) = (Channel::pair().unwrap(), Channel::pair().unwrap());
        let mut interrupt = None;
        let driver = Driver::started(|wires| {
            interrupt = wires.interrupt.try_clone().ok();
            Vsock::new(BTreeMap::from([(PORT, far)]), far_connector, wires)
        });
        Self { driver, listener, connector, interrupt: interrupt.unwrap(), buffer: 1 << 30, forwarded: 0 }
    }

    fn new() -> Self {
        let mut guest = Self::without_buffers();
        (0..64).for_each(|_| guest.add_buffer());
        guest
    }

    fn add_buffer(&mut self) {
        self.driver.offer(0, &[Part::Writable(4096)]);
    }

    /// Returns whether the device took the packet.
    fn send_words(&mut self, words: [u32; 11], data: &[u8]) -> bool {
        self.driver.offer(1, &[Part::Readable(&words.map(u32::to_le_bytes).concat()), Part::Readable(data)]);
        self.driver.device().poll();
        self.driver.completed(1).is_some()
    }

    fn send(&mut self, (guest, host): (u32, u32), op: Op, flags: u32, data: &[u8]) -> bool {
        let (length, op) = (data.len() as u32, 1 | (op as u32) << 16);
        self.send_words([3, 0, 2, 0, guest, host, length, op, flags, self.buffer, self.forwarded], data)
    }

    fn receive(&mut self) -> Option<Packet> {
        self.driver.device().poll();
        let (length, bytes) = self.driver.completed(0)?;
        self.add_buffer();
        let word = |index: usize| u32::from_le_bytes(bytes[4 * index..][..4].try_into().unwrap());
        assert_eq!((word(0), word(2), word(6) as usize), (2, 3, length - HEADER_SIZE));
        let data = bytes[HEADER_SIZE..length].to_vec();
        Some(Packet { host: word(4), guest: word(5), op: word(7) >> 16, flags: word(8), forwarded: word(10), data })
    }

    #[track_caller]
    fn expect(&mut self, op: Op) -> Packet {
        let packet = self.receive().expect("a packet");
        assert_eq!(packet.op, op as u32, "{packet:?}");
        packet
    }

    fn connect(&mut self, from: u32) -> UnixStream {
        self.send((from, PORT), Op::Request, 0, &[]);
        self.expect(Op::Response);
        self.listener.receive_socket(RecvFlags::DONTWAIT).unwrap().1.into()
    }

    /// Sends all that the credit allows to a host that does not read, and returns it.
    fn stuff(&mut self, from: u32) -> Vec<u8> {
        let (mut sent, mut forwarded) = (Vec::new(), 0);
        while sent.len() + MAX_PAYLOAD <= (forwarded + WINDOW) as usize {
            let data = vec![(sent.len() / MAX_PAYLOAD) as u8; MAX_PAYLOAD];
            self.send((from, PORT), Op::Data, 0, &data);
            sent.extend(data);
            forwarded = self.receive().map_or(forwarded, |update| update.forwarded);
        }
        sent
    }

    /// Reads `stream` to its end, while the device runs.
    fn read_to_end(&mut self, mut stream: &UnixStream) -> Vec<u8> {
        stream.set_nonblocking(true).unwrap();
        let mut bytes = Vec::new();
        while stream.read_to_end(&mut bytes).is_err() {
            self.driver.device().poll();
        }
        bytes
    }

    fn dial(&mut self) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        self.connector.send(&7, &[theirs.as_fd()]).unwrap();
        ours
    }
}

#[test]
fn a_client_that_half_closes_still_gets_the_whole_answer() {
    let mut guest = Guest::new();
    let mut host = guest.connect(1);
    guest.send((1, PORT), Op::Data, 0, b"question");
    guest.send((1, PORT), Op::Shutdown, NO_SEND, &[]);
    assert_eq!(guest.read_to_end(&host), b"question");

    let answer: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
    host.write_all(&answer).unwrap();
    drop(host);
    let packets: Vec<_> = std::iter::from_fn(|| guest.receive()).collect();
    assert_eq!(packets.iter().flat_map(|packet| packet.data.clone()).collect::<Vec<_>>(), answer);
    assert_eq!(packets.last().map(|last| (last.op, last.flags)), Some((Op::Shutdown as u32, CLOSED)));
}

#[test]
fn a_host_that_half_closes_can_still_read() {
    let mut guest = Guest::new();
    let host = guest.connect(1);
    host.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.expect(Op::Shutdown).flags, NO_SEND);
    guest.send((1, PORT), Op::Data, 0, b"answer");
    guest.send((1, PORT), Op::Shutdown, CLOSED, &[]);
    guest.expect(Op::Reset);
    assert_eq!(guest.read_to_end(&host), b"answer");
}

#[test]
fn a_stalled_reader_holds_up_no_other_and_loses_nothing_even_after_a_close() {
    let mut guest = Guest::new();
    let (stalled, mut lively) = (guest.connect(1), guest.connect(2));
    let sent = guest.stuff(1);
    assert!(sent.len() > WINDOW as usize);

    guest.send((2, PORT), Op::Data, 0, b"!");
    assert_eq!(lively.read(&mut [0; 8]).unwrap(), 1);
    guest.send((1, PORT), Op::Reset, 0, &[]);
    assert!(guest.read_to_end(&stalled) == sent);
}

#[test]
fn a_guest_that_sends_past_its_credit_is_reset() {
    let mut guest = Guest::new();
    let _host = guest.connect(1);
    guest.stuff(1);
    (0..2).for_each(|_| _ = guest.send((1, PORT), Op::Data, 0, &[0; MAX_PAYLOAD]));
    guest.expect(Op::Reset);
}

#[test]
fn the_host_sends_no_more_than_the_guest_has_room_for() {
    let mut guest = Guest { buffer: 10, ..Guest::new() };
    let mut host = guest.connect(1);
    host.write_all(b"0123456789abcdef").unwrap();
    assert_eq!((guest.expect(Op::Data).data, guest.receive()), (b"0123456789".to_vec(), None));
    guest.forwarded = 10;
    guest.send((1, PORT), Op::CreditUpdate, 0, &[]);
    assert_eq!(guest.expect(Op::Data).data, b"abcdef");
}

#[test]
fn a_guest_with_a_small_buffer_hears_of_credit_before_it_runs_out() {
    let mut guest = Guest { buffer: 10, ..Guest::new() };
    let _host = guest.connect(1);
    guest.send((1, PORT), Op::Data, 0, b"01234");
    assert_eq!(guest.expect(Op::CreditUpdate).forwarded, 5);
}

#[test]
fn packets_from_the_guest_share_an_interrupt_which_comes_at_the_latest_when_all_is_quiet() {
    let mut guest = Guest::new();
    let _host = guest.connect(1);
    guest.driver.device().poll();
    guest.interrupt.read().unwrap();
    (0..=MAX_UNTOLD).for_each(|_| _ = guest.send((1, PORT), Op::Data, 0, b"!"));
    assert_eq!(guest.interrupt.read().unwrap(), 1);
    guest.driver.device().poll();
    assert_eq!((guest.interrupt.read().unwrap(), guest.driver.device().untold), (1, 0));
}

#[test]
fn only_a_stream_from_this_guest_to_a_listening_port_is_accepted() {
    let mut guest = Guest::new();
    let sound = [3, 0, 2, 0, 1, PORT, 0, 1 | 1 << 16, 0, 0, 0];
    // Another source, another destination, another port, a payload that is not there, another socket type.
    for (field, value) in [(0, 4), (2, 1), (3, 1), (5, PORT + 1), (6, 1), (7, 2 | 1 << 16)] {
        let mut words = sound;
        words[field] = value;
        guest.send_words(words, &[]);
        guest.expect(Op::Reset);
    }
    assert_eq!(guest.listener.receive_socket(RecvFlags::DONTWAIT).unwrap_err().kind(), ErrorKind::WouldBlock);
    guest.send_words(sound, &[]);
    guest.expect(Op::Response);
}

#[test]
fn a_dialler_learns_whether_the_guest_accepted() {
    let mut guest = Guest::new();
    let mut hosts = [guest.dial(), guest.dial()];
    for (host, (answer, expected)) in hosts.iter_mut().zip([(Op::Response, 1), (Op::Reset, 0)]) {
        let request = guest.expect(Op::Request);
        guest.send((request.guest, request.host), answer, 0, &[]);
        assert_eq!((request.guest, host.read(&mut [0; 8]).unwrap()), (7, expected));
    }
}

#[test]
fn a_guest_at_its_connection_limit_is_refused_and_the_host_can_still_dial() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut guest = Guest::new();
    let _held: Vec<_> = (0..MAX_CONNECTIONS as u32).map(|port| guest.connect(port)).collect();
    guest.send((9999, PORT), Op::Request, 0, &[]);
    guest.expect(Op::Reset);
    let _host = guest.dial();
    guest.expect(Op::Request);
}

#[test]
fn ten_thousand_connections_leave_nothing_behind() {
    let mut guest = Guest::new();
    for port in 0..10_000 {
        let host = guest.connect(port);
        if port % 2 == 0 {
            guest.send((port, PORT), Op::Shutdown, CLOSED, &[]);
            guest.expect(Op::Reset);
        } else {
            drop(host);
            while guest.expect(Op::Shutdown).flags != CLOSED {}
        }
    }
    assert!(guest.driver.device().muxer.is_idle());
}

#[test]
fn a_guest_that_takes_no_answers_is_made_to_wait() {
    let mut guest = Guest::without_buffers();
    assert!((0..MAX_RESETS as u32).all(|port| guest.send((port, 1), Op::Request, 0, &[])));
    assert!(!guest.send((0, 1), Op::Request, 0, &[]));
    guest.add_buffer();
    guest.expect(Op::Reset);
    guest.driver.device().poll();
    assert!(guest.driver.completed(1).is_some());
}
