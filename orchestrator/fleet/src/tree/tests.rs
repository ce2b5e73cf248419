use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use skep_node::link;

use super::step::Attributes;
use super::*;

/// The folders `from` and `to`, which start out empty, and the file `outside/file`.
struct Pair(tempfile::TempDir);

impl Pair {
    fn new() -> Self {
        let pair = Self(tempfile::tempdir().unwrap());
        for name in ["from", "to", "outside"] {
            fs::create_dir(pair.path(name)).unwrap();
        }
        fs::write(pair.path("outside/file"), "the host's").unwrap();
        pair
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn roots(&self, side: &str) -> Vec<Root> {
        let work = Root {
            name: "work".into(),
            folder: self.path(side),
            only: None,
            content: Content::Inline,
        };
        let disk = Root {
            name: "disk".into(),
            folder: self.path("outside"),
            only: Some("disk"),
            content: Content::Inline,
        };
        vec![work, disk]
    }

    fn sender(&self) -> Sender {
        Sender::from_present(self.roots("from"), self.path("clock"), |_, _| {
            BTreeMap::new()
        })
        .unwrap()
    }

    fn apply(&self, list: &[u8]) -> io::Result<()> {
        let drafts = Drafts::create(&self.path("drafts"))?;
        apply(list, &self.roots("to"), &drafts, &|_| {
            Err(ErrorKind::InvalidData.into())
        })
    }

    fn copy(&self, sender: &mut Sender) -> usize {
        let list = list_of(sender);
        self.apply(&list).unwrap();
        sender.confirm();
        list.len()
    }

    fn apply_steps(&self, steps: &[serde_json::Value]) -> io::Result<()> {
        let mut list = Vec::new();
        for step in steps.iter().chain([&serde_json::json!("End")]) {
            link::send(&mut list, step).unwrap();
        }
        self.apply(&list)
    }
}

fn list_of(sender: &mut Sender) -> Vec<u8> {
    let mut list = Vec::new();
    sender.send(&mut list, |_| true).unwrap();
    list
}

/// Each entry below `top`, with its kind, mode, time and content.
fn contents(top: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let metadata = path.symlink_metadata().unwrap();
            let attributes = (metadata.mode(), metadata.mtime(), metadata.mtime_nsec());
            let about = if metadata.is_symlink() {
                format!("-> {:?}", fs::read_link(&path).unwrap())
            } else if metadata.is_dir() {
                folders.push(path.clone());
                format!("{attributes:?}")
            } else {
                format!(
                    "{attributes:?} {}",
                    crate::sha256(&fs::read(&path).unwrap())
                )
            };
            found.insert(path.strip_prefix(top).unwrap().to_owned(), about);
        }
    }
    found
}

fn file_step(path: &str) -> serde_json::Value {
    let attributes = Attributes {
        mode: 0o6777,
        modified: (1, 0),
    };
    serde_json::json!({ "File": [path, 0, attributes] })
}

fn root_step(name: &str) -> serde_json::Value {
    serde_json::json!({ "Root": name })
}

/// Makes one of a few kinds of change. One that the tree does not allow is left out.
fn edit(top: &Path, kind: u8, path: &str, other: &str) {
    let path = top.join(path);
    let _ = match kind {
        0 => fs::write(path, other),
        1 => fs::create_dir_all(path),
        2 => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(path)),
        3 => symlink("nowhere", path),
        4 => fs::hard_link(top.join(other), path),
        5 => fs::rename(top.join(other), path),
        _ => File::options()
            .write(true)
            .open(path)
            .and_then(|file| file.write_all_at(other.as_bytes(), 1 << 20)),
    };
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// A list is lost, applied with its answer lost, applied twice, or applied and confirmed.
    #[test]
    fn the_copy_is_exact_whatever_became_of_earlier_lists(
        rounds in prop::collection::vec((prop::collection::vec((0..7u8, "[ab](/[ab]){0,2}", "[ab](/[ab])?"), 0..8), 0..4u8), 1..6)
    ) {
        let pair = Pair::new();
        let mut sender = pair.sender();
        for (edits, fate) in rounds {
            for (kind, path, other) in edits {
                edit(&pair.path("from"), kind, &path, &other);
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
            let list = list_of(&mut sender);
            for _ in 0..[0, 1, 2, 1][usize::from(fate)] {
                pair.apply(&list).unwrap();
            }
            if fate >= 2 {
                sender.confirm();
            }
        }
        pair.copy(&mut sender);
        prop_assert_eq!(contents(&pair.path("to")), contents(&pair.path("from")));
    }
}

#[test]
fn a_change_to_a_large_file_sends_one_piece_and_its_holes_stay() {
    let pair = Pair::new();
    let mut sender = pair.sender();
    let file = File::create(pair.path("from/disk")).unwrap();
    file.set_len(1 << 30).unwrap();
    file.write_all_at(&vec![7; 8 << 20], 64 << 20).unwrap();
    pair.copy(&mut sender);

    file.write_all_at(b"new", 66 << 20).unwrap();
    assert!(pair.copy(&mut sender) < 2 << 20);
    let copy = File::open(pair.path("to/disk")).unwrap();
    let mut bytes = [0; 5];
    copy.read_exact_at(&mut bytes, (66 << 20) - 1).unwrap();
    assert_eq!(&bytes, b"\x07new\x07");
    assert!(copy.metadata().unwrap().blocks() * 512 < 9 << 20);
}

#[test]
fn no_step_reaches_beyond_its_root() {
    let pair = Pair::new();
    symlink(pair.path("outside"), pair.path("to/link")).unwrap();
    let before = contents(&pair.path("outside"));
    let absolute = pair.path("outside/file").display().to_string();
    let work = || root_step("work");
    for steps in [
        [work(), file_step("../outside/file")],
        [work(), file_step("%2e%2e/outside/file")],
        [work(), file_step(&absolute)],
        [work(), file_step("link/file")],
        [work(), serde_json::json!({ "Folder": "link/new" })],
        [
            work(),
            serde_json::json!({ "Alias": ["mine", "link/file"] }),
        ],
        [root_step("outside"), file_step("file")],
        [root_step("disk"), file_step("file")],
        [
            root_step("disk"),
            serde_json::json!({ "Link": ["disk", "file"] }),
        ],
        [root_step("disk"), serde_json::json!({ "Remove": "file" })],
    ] {
        assert!(pair.apply_steps(&steps).is_err(), "{steps:?}");
    }
    let removal = [work(), serde_json::json!({ "Remove": "link/file" })];
    pair.apply_steps(&removal).unwrap();
    assert_eq!(contents(&pair.path("outside")), before);
}

#[test]
fn no_file_gets_a_set_id_bit() {
    let pair = Pair::new();
    pair.apply_steps(&[root_step("work"), file_step("a")])
        .unwrap();
    assert_eq!(pair.path("to/a").metadata().unwrap().mode() & 0o7777, 0o777);
}

#[test]
fn a_list_beyond_the_colonys_limits_is_refused() {
    let pair = Pair::new();
    let mut sender = pair.sender();
    for name in ["from/a", "from/b"] {
        fs::write(pair.path(name), [1; 5000]).unwrap();
    }
    let list = list_of(&mut sender);
    let check = |bytes, files| spool(&list[..], io::sink(), Usage { bytes, files }, |_| ());
    check(20_000, 2).unwrap();
    assert_eq!(check(10_000, 2).unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(check(20_000, 1).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_damaged_piece_in_the_cache_counts_as_missing() {
    let pair = Pair::new();
    let cache = PieceCache::new(&pair.path("cache"));
    let digest = crate::sha256(b"piece");
    cache.add(&digest, b"piece").unwrap();
    assert!(cache.has(&digest));
    fs::write(
        pair.path(&format!("cache/pieces/{}/{}", &digest[..2], &digest[2..])),
        "",
    )
    .unwrap();
    assert!(!cache.has(&digest));
}
