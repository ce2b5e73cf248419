//! The quota, and the bounds on the server's own descriptors, memory and reports.

use std::fs;
use std::path::Path;

use rustix::io::Errno;
use virtiofsd::fuse::{Opcode, SetattrValid, WriteIn};
use vm_memory::ByteValued;

use super::{Driver, Host};
use crate::share::events::BURST;
use crate::share::nodes::{FIRST_SHARE, Identity, MAX_KEPT, MAX_NODES, Nodes, Place};
use crate::share::{Share, ShareEvent};

/// Other tests run in this process, so count by where a descriptor points.
fn descriptors_below(folder: &Path) -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.starts_with(folder)).count()
}

#[test]
fn a_share_grows_by_no_more_than_its_quota_of_bytes() {
    let host = Host::new(&[]);
    let (mut guest, root) = host.serve(|share| share.quota(1000, 10));
    let (first, second) = (guest.create(root, "first").unwrap(), guest.create(root, "second").unwrap());
    guest.write(first, 0, &[1; 1000]).unwrap();
    guest.write(first, 500, &[2; 500]).unwrap();
    let more = [guest.write(second, 0, b"x"), guest.set(first, SetattrValid::SIZE, 1001), guest.allocate(second, 0, 1)];
    assert_eq!(more, [Err(Errno::DQUOT); 3]);
    assert_eq!(guest.allocate(second, libc::FALLOC_FL_KEEP_SIZE, 1 << 20), Err(Errno::OPNOTSUPP));
    assert_eq!(guest.events.try_recv(), Ok(ShareEvent::QuotaReached { share: "s".into() }));

    // The space is free only once the last name is gone and the guest has let go of the file.
    guest.link(first, root, "link").unwrap();
    for name in ["first", "link"] {
        guest.remove(Opcode::Unlink, root, name).unwrap();
        assert_eq!(guest.write(second, 0, b"x"), Err(Errno::DQUOT));
    }
    guest.forget(first);
    guest.forget(first);
    assert_eq!((guest.write(second, 1000, b"x"), guest.write(second, 999, b"x")), (Err(Errno::DQUOT), Ok(())));
}

#[test]
fn a_write_that_is_longer_than_it_declares_is_charged_in_full() {
    let host = Host::new(&[]);
    let (mut guest, root) = host.serve(|share| share.quota(1000, 10));
    let file = guest.create(root, "file").unwrap();
    for offset in [0, 4999, 9998] {
        let write = WriteIn { offset, size: 1, ..Default::default() };
        assert!(guest.request(Opcode::Write, file, &[write.as_slice(), &[0; 5000]]).is_err());
    }
    assert_eq!(fs::metadata(host.path("file")).unwrap().len(), 5000);
    guest.set(file, SetattrValid::SIZE, 0).unwrap();
    guest.write(file, 0, &[0; 1000]).unwrap();
}

#[test]
fn a_share_grows_by_no_more_than_its_quota_of_files() {
    let host = Host::new(&["old"]);
    let (mut guest, root) = host.serve(|share| share.quota(1000, 1));
    let file = guest.create(root, "file").unwrap();
    let more = [
        guest.create(root, "a"),
        guest.mkdir(root, "a", 0),
        guest.symlink(root, "a", "b"),
        guest.link(file, root, "a"),
    ];
    assert_eq!(more, [Err(Errno::DQUOT); 4]);
    guest.rename((root, "file"), (root, "old"), 0).unwrap();
    assert_eq!((guest.mkdir(root, "a", 0).is_ok(), guest.create(root, "b")), (true, Err(Errno::DQUOT)));
}

#[test]
fn walking_300_000_files_takes_far_fewer_than_1024_descriptors() {
    // In memory where possible: a disk takes many seconds to make this many.
    let host = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    for folder in (0..1000).map(|index| host.path().join(index.to_string())) {
        fs::create_dir(&folder).unwrap();
        (0..300).for_each(|index| drop(fs::File::create(folder.join(index.to_string())).unwrap()));
    }
    let mut guest = Driver::new(&[Share::read_only("s", host.path()).exclusive()]);
    let (root, mut seen) = (guest.node("s"), 0);
    for (_, folder) in guest.list(root).unwrap() {
        let files = guest.list(folder).unwrap();
        assert_eq!(guest.read(files[seen % 7].1), Ok(String::new()));
        seen += files.len();
    }
    assert_eq!(seen, 300_000);
    assert!(descriptors_below(host.path()) <= 257);
}

#[test]
fn removed_files_stay_usable_up_to_a_bound_and_are_closed_when_forgotten() {
    let host = Host::new(&[]);
    let (mut guest, root) = host.serve(|share| share);
    let mut removed = || {
        let file = guest.create(root, "file").unwrap();
        guest.remove(Opcode::Unlink, root, "file").unwrap();
        file
    };
    let files: Vec<_> = (0..MAX_KEPT + 100).map(|_| removed()).collect();
    guest.write(files[0], 0, b"still here").unwrap();
    assert_eq!((guest.read(files[0]), guest.read(files[MAX_KEPT])), (Ok("still here".into()), Err(Errno::STALE)));
    assert_eq!(descriptors_below(&host.path("")), 1 + MAX_KEPT);
    files.into_iter().for_each(|file| guest.forget(file));
    assert_eq!(descriptors_below(&host.path("")), 1);
}

#[test]
fn the_table_of_nodes_is_bounded_and_a_cycle_in_it_ends() {
    let (mut nodes, mut stat) = (Nodes::default(), rustix::fs::stat("/").unwrap());
    // The first node is its own parent.
    let place = Place { parent: FIRST_SHARE, name: [b'n'].into() };
    let mut add = |inode| {
        stat.st_ino = inode;
        nodes.found(Identity::new(0, false, &stat), place.clone()).map(drop)
    };
    assert_eq!((0..MAX_NODES as u64).try_for_each(&mut add), Ok(()));
    assert_eq!((add(u64::MAX), add(0)), (Err(Errno::NFILE), Ok(())));
    assert_eq!(nodes.path(&place), Err(Errno::NAMETOOLONG));
}

#[test]
fn a_flood_of_one_kind_of_event_is_cut_short_and_hides_no_other() {
    let host = Host::new(&[]);
    let (mut guest, root) = host.serve(|share| share.pin(".git").quota(0, 0));
    let start = std::time::Instant::now();
    (0..1000).for_each(|_| assert_eq!(guest.create(root, ".git"), Err(Errno::PERM)));
    let passed = guest.events.try_iter().count() as u64;
    assert!((BURST.into()..=u64::from(BURST) + start.elapsed().as_secs()).contains(&passed), "{passed}");
    assert_eq!(guest.create(root, "file"), Err(Errno::DQUOT));
    assert!(matches!(guest.events.try_recv(), Ok(ShareEvent::QuotaReached { .. })));
}
