//! Following files through renames and links, caching, and requests that are garbled on purpose.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::io::Errno;
use virtiofsd::fuse::{EntryOut, FsOptions, InitInCompat, InitOut, Opcode, ReadIn, SetattrValid, WriteIn};
use vm_memory::ByteValued;

use super::driver::{MEMORY, NEXT, REPLY, REQUEST, WRITE, decode};
use super::{Driver, Host};
use crate::share::protocol::MAX_MESSAGE;
use crate::share::{Share, ShareEvent};

#[test]
fn a_node_follows_its_file_through_renames_exchanges_and_links() {
    let host = Host::new(&["a/one", "b/two", "three"]);
    let (mut guest, root) = host.serve(|share| share);
    let [a, one, two, three] = ["s/a", "s/a/one", "s/b/two", "s/three"].map(|path| guest.node(path));
    guest.rename((root, "a"), (root, "b"), libc::RENAME_EXCHANGE).unwrap();
    guest.rename((root, "a"), (a, "inner"), 0).unwrap();
    assert_eq!(guest.rename((root, "three"), (a, "one"), libc::RENAME_NOREPLACE), Err(Errno::EXIST));
    for index in 0..20 {
        assert_eq!(guest.link(three, a, &index.to_string()), Ok(three));
    }
    guest.rename((a, "18"), (a, "19"), 0).unwrap();
    (0..20).rev().for_each(|index| guest.remove(Opcode::Unlink, a, &index.to_string()).unwrap());
    assert_eq!([one, two, three].map(|node| guest.read(node).unwrap()), ["a/one", "b/two", "three"]);
}

#[test]
fn only_an_exclusive_share_is_cached_for_long_missing_names_included() {
    let host = Host::new(&["file"]);
    let mut guest = Driver::new(&[host.share(), Share::read_only("x", host.path("")).exclusive()]);
    for (share, long) in [("s", false), ("x", true)] {
        let root = guest.node(share);
        for name in [b"file\0", b"none\0"] {
            let entry: EntryOut = decode(&guest.request(Opcode::Lookup, root, &[name]).unwrap());
            assert!(if long { entry.entry_valid > 86_400 } else { entry.entry_valid == 1 });
        }
    }
    for saved in [Opcode::Open, Opcode::Opendir, Opcode::Flush] {
        assert_eq!(guest.request(saved, 2, &[&[0; 24]]), Err(Errno::NOSYS));
    }
}

#[test]
fn an_append_goes_after_what_the_host_has_added() {
    let host = Host::new(&["log"]);
    let (mut guest, _) = host.serve(|share| share);
    let (log, write) =
        (guest.node("s/log"), WriteIn { offset: 3, size: 1, flags: libc::O_APPEND as u32, ..Default::default() });
    fs::write(host.path("log"), "log host").unwrap();
    guest.request(Opcode::Write, log, &[write.as_slice(), b"!"]).unwrap();
    assert_eq!(guest.read(log).unwrap(), "log host!");
}

#[test]
fn impossible_offsets_and_buffers_are_refused_and_the_server_goes_on() {
    let host = Host::new(&["file"]);
    let (mut guest, _) = host.serve(|share| share);
    let file = guest.node("s/file");
    for offset in [u64::MAX, 1 << 63, (1 << 63) - 1] {
        let read = ReadIn { offset, size: 1, ..Default::default() };
        assert_eq!(guest.request(Opcode::Read, file, &[read.as_slice()]), Err(Errno::FBIG));
        assert_eq!(guest.write(file, offset, b"x"), Err(Errno::FBIG));
    }
    assert_eq!(guest.set(file, SetattrValid::SIZE, u64::MAX), Err(Errno::FBIG));
    assert_eq!([0, 99, u64::MAX].map(|node| guest.read(node).unwrap_err()), [Errno::STALE; 3]);

    let read = Driver::message(Opcode::Read as u32, file, ReadIn { size: 1, ..Default::default() }.as_slice());
    let (len, too_long) = (read.len() as u32, MAX_MESSAGE as u32 + 1);
    let chains: [&[_]; 7] = [
        &[(REQUEST, len, 0, 0)],
        &[(REQUEST, len, NEXT, 1), (REPLY, 15, WRITE, 0)],
        &[(REQUEST, 10, NEXT, 1), (REPLY, 100, WRITE, 0)],
        &[(REQUEST, too_long, NEXT, 1), (REPLY, 100, WRITE, 0)],
        &[(REQUEST, len, NEXT, 1), (REPLY, too_long, WRITE, 0)],
        &[(REQUEST, len, NEXT, 1), (MEMORY - 10, 100, WRITE, 0)],
        &[(REQUEST, len, NEXT, 0)],
    ];
    for chain in chains {
        guest.submit(&read, chain);
        assert!(matches!(guest.events.try_recv(), Ok(ShareEvent::Malformed { .. })), "{chain:?}");
    }
    assert_eq!(guest.read(file).unwrap(), "file");
}

#[test]
fn a_corrupt_ring_is_reported_once_and_the_server_still_ends_with_its_socket() {
    let host = Host::new(&[]);
    let (mut guest, _) = host.serve(|share| share);
    guest.publish(1000);
    assert_eq!(guest.events.recv(), Ok(ShareEvent::Malformed { reason: "a corrupt ring".into() }));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_run_of_requests_gets_past_the_policy(script in prop::collection::vec(any::<u8>(), 4000..4002)) {
        crate::share::hostile::requests(&script);
    }
}

#[test]
fn a_forget_that_no_request_follows_is_still_acknowledged() {
    let host = Host::new(&["file"]);
    let mut guest = Driver::on_ring(0, &[Share::read_only("s", host.path(""))]);
    let file = guest.node("s/file");
    guest.forget(file);
    assert_eq!(guest.read(file), Err(Errno::STALE));
}

#[test]
fn the_guest_watches_file_times_only_if_the_host_may_change_a_share() {
    let host = Host::new(&[]);
    let share = |name: &str| Share::read_only(name, host.path(""));
    let watches = |shares: &[Share]| {
        let offer = InitInCompat { flags: u32::MAX, ..Default::default() };
        let answer: InitOut = decode(&Driver::new(shares).request(Opcode::Init, 0, &[offer.as_slice()]).unwrap());
        u64::from(answer.flags) & FsOptions::AUTO_INVAL_DATA.bits() != 0
    };
    assert!(watches(&[share("a").exclusive(), share("b")]) && !watches(&[share("a").exclusive()]));
}
