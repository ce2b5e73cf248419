//! A hostile guest kernel, for tests and for the fuzzer.
#![cfg_attr(not(test), allow(dead_code, reason = "the fuzzer needs only raw requests"))]

pub(super) mod driver;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use virtiofsd::fuse::Opcode;

use self::driver::{Driver, NEXT, REPLY, REQUEST, WRITE};
use super::Share;

/// A host folder with `secret` in it, beside `share/`, which holds the files given. Each file holds its own path.
pub(super) struct Host(pub PathBuf);

impl Host {
    pub fn new(files: &[&str]) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let name = || format!("skep-share-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let mut folders = (0..100).map(|_| std::env::temp_dir().join(name()));
        let host = Self(folders.find(|folder| fs::create_dir(folder).is_ok()).expect("no temporary folder"));
        fs::create_dir(host.path("")).unwrap();
        for file in files.iter().chain(&["../secret"]) {
            fs::create_dir_all(host.path(file).parent().unwrap()).unwrap();
            fs::write(host.path(file), file).unwrap();
        }
        host
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join("share").join(path)
    }

    pub fn share(&self) -> Share {
        Share::read_write("s", self.path(""))
    }

    /// Serves the share as `configure` leaves it, and returns its root's node too.
    pub fn serve(&self, configure: impl FnOnce(Share) -> Share) -> (Driver, u64) {
        let mut driver = Driver::new(&[configure(self.share())]);
        let root = driver.node("s");
        (driver, root)
    }

    pub fn mode(&self, path: &str) -> u32 {
        fs::symlink_metadata(self.path(path)).unwrap().mode() & 0o7777
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The mode, links, time and content of everything at and below `path`.
pub(super) fn snapshot(path: &Path) -> BTreeMap<PathBuf, (u32, u64, i64, Vec<u8>)> {
    let metadata = fs::symlink_metadata(path).unwrap();
    let content = if metadata.is_file() { fs::read(path).unwrap() } else { Vec::new() };
    let mut all = BTreeMap::from([(path.into(), (metadata.mode(), metadata.nlink(), metadata.mtime(), content))]);
    if metadata.is_dir() {
        all.extend(fs::read_dir(path).unwrap().flat_map(|entry| snapshot(&entry.unwrap().path())));
    }
    all
}

/// Each request with the number of 64-bit words and of names that it takes.
const SHAPES: [(Opcode, usize, usize); 16] = [
    (Opcode::Lookup, 0, 1),
    (Opcode::Forget, 1, 0),
    (Opcode::Setattr, 11, 0),
    (Opcode::Symlink, 0, 2),
    (Opcode::Mknod, 2, 1),
    (Opcode::Mkdir, 1, 1),
    (Opcode::Unlink, 0, 1),
    (Opcode::Rmdir, 0, 1),
    (Opcode::Rename, 1, 2),
    (Opcode::Link, 1, 1),
    (Opcode::Read, 5, 0),
    (Opcode::Write, 5, 2),
    (Opcode::BatchForget, 5, 0),
    (Opcode::Fallocate, 4, 0),
    (Opcode::Readdirplus, 5, 0),
    (Opcode::Rename2, 2, 2),
];
const NAMES: [&str; 12] = ["a", "b", "c", "dir", ".git", ".GIT", "config", ".env", "..", "../secret", "", "a/../.env"];
const MODES: [u32; 6] = [0o100_644, 0o106_777, 0o100_000, 0o010_600, 0o020_666, 0o060_666];
const QUOTA: (u64, u64) = (1 << 16, 12);

/// Reads `script` as FUSE requests, most of them well-formed and about things that exist, and sends them to a server.
/// Panics if that crashes, or if a pin, a mask, the quota, a read-only share or the share's edge gives way.
pub fn requests(script: &[u8]) {
    let host = Host::new(&["a", "dir/b", ".git/config", ".env", "../frozen/a"]);
    let share = host.share().pin(".git").mask(".env").quota(QUOTA.0, QUOTA.1);
    let share = if script.len().is_multiple_of(2) { share.exclusive() } else { share };
    let mut guest = Driver::new(&[share, Share::read_only("frozen", host.path("../frozen"))]);
    for path in ["s/a", "s/dir/b", "s/.git/config", "frozen/a"] {
        guest.node(path);
    }
    let guarded = || [".git", ".env", "../secret", "../frozen"].map(|path| snapshot(&host.path(path)));
    let (before, entries_before) = (guarded(), snapshot(&host.path("")).len() as u64);

    let mut script = script.iter().copied();
    while let Some(choice) = script.next() {
        let mut byte = || usize::from(script.next().unwrap_or(0));
        let (opcode, words, names) = match (choice, SHAPES[usize::from(choice) % SHAPES.len()]) {
            (240.., _) => (byte() as u32, byte() % 16, byte() % 3),
            (_, (opcode, words, names)) => (opcode as u32, words, names),
        };
        let (node, mut body) = (byte() as u64 % 16, Vec::new());
        for _ in 0..words {
            let word = match byte() {
                small @ ..160 => small as u64 % 16,
                mode @ 160..200 => MODES[mode % MODES.len()].into(),
                200..240 => 1 << (byte() % 64),
                _ => u64::from_le_bytes([(); 8].map(|()| byte() as u8)),
            };
            body.extend(word.to_le_bytes());
        }
        (0..names).for_each(|_| body.extend(NAMES[byte() % NAMES.len()].bytes().chain([0])));
        let request = Driver::message(opcode, node, &body);
        guest.submit(&request, &[(REQUEST, request.len() as u32, NEXT, 1), (REPLY, 8192, WRITE, 0)]);
        assert!(opcode != Opcode::Read as u32 || !matches!(guest.reply().as_deref(), Ok(b".env" | b"../secret")));
    }

    assert_eq!(guarded(), before);
    assert_eq!(fs::read_dir(&host.0).unwrap().count(), 3);
    let (after, mut bytes) = (snapshot(&host.path("")), 0);
    for (mode, links, _, content) in after.values() {
        assert!(mode & 0o6400 == 0o400 && ![libc::S_IFCHR, libc::S_IFBLK].contains(&(mode & libc::S_IFMT)));
        bytes += content.len() as u64 / links.max(&1);
    }
    // What was there at the start, and one write that is longer than it declares, fit in the margin.
    assert!(bytes <= QUOTA.0 + 100 && after.len() as u64 <= entries_before + QUOTA.1);
}
