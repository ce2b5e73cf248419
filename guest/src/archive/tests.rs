use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

use super::write::{write_number, write_path};
use super::*;

/// The stream of a tree that has a file with a large hole, under two names.
fn stream() -> Vec<u8> {
    let top = tempfile::tempdir().unwrap();
    fs::create_dir(top.path().join("tmp")).unwrap();
    let mut file = File::create(top.path().join("tmp/a")).unwrap();
    file.seek(io::SeekFrom::Start(1 << 30)).unwrap();
    file.write_all(b"end").unwrap();
    fs::hard_link(top.path().join("tmp/a"), top.path().join("b")).unwrap();

    let mut stream = Vec::new();
    write(top.path(), &["tmp", "b"], &mut stream).unwrap();
    stream
}

/// A stream that no honest writer need make.
struct Forged(Vec<u8>);

impl Forged {
    fn new() -> Self {
        Self(MAGIC.to_vec())
    }

    fn path(mut self, path: impl AsRef<Path>) -> Self {
        write_path(&mut self.0, path.as_ref()).unwrap();
        self
    }

    fn numbers(mut self, numbers: &[u64]) -> Self {
        for number in numbers {
            write_number(&mut self.0, *number).unwrap();
        }
        self
    }

    fn entry(self, name: impl AsRef<Path>, mode: u32) -> Self {
        self.path(name).numbers(&[mode.into(), 0, 0])
    }

    fn file(self, name: impl AsRef<Path>, permissions: u32, size: u64) -> Self {
        self.entry(name, libc::S_IFREG | permissions)
            .numbers(&[size, 0])
    }

    fn folder(self, name: &str) -> Self {
        self.entry(name, libc::S_IFDIR | 0o755).numbers(&[0])
    }

    fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(name, libc::S_IFLNK).path(target)
    }

    fn hard_link(self, name: &str, first: &str) -> Self {
        self.path(name).numbers(&[HARD_LINK]).path(first)
    }

    /// Reads it into `top` of the returned folder, which also has the file `secret`.
    fn read(self) -> (TempDir, io::Result<Vec<String>>) {
        let outer = tempfile::tempdir().unwrap();
        fs::write(outer.path().join("secret"), "kept").unwrap();
        let top = outer.path().join("top");
        fs::create_dir(&top).unwrap();
        let outcome = read(&self.path("").0[..], &top, Origin::Other);
        (outer, outcome)
    }

    #[track_caller]
    fn assert_refused(self) {
        let (outer, outcome) = self.read();
        assert!(outcome.is_err());
        assert_eq!(names_in(outer.path()).unwrap(), ["secret", "top"]);
        let secret = fs::metadata(outer.path().join("secret")).unwrap();
        assert_eq!([secret.len(), secret.nlink()], [4, 1]);
    }
}

#[test]
fn holes_and_further_links_are_kept_and_take_no_room() {
    let stream = stream();
    assert!(stream.len() < 1 << 20);

    let top = tempfile::tempdir().unwrap();
    read(&stream[..], top.path(), Origin::Other).unwrap();
    let restored = fs::metadata(top.path().join("b")).unwrap();
    assert_eq!(restored.len(), (1 << 30) + 3);
    assert_eq!(restored.nlink(), 2);
}

#[test]
fn a_stream_that_is_cut_short_is_refused() {
    let stream = stream();
    for len in (0..stream.len()).step_by(stream.len() / 50) {
        let top = tempfile::tempdir().unwrap();
        let outcome = read(&stream[..len], top.path(), Origin::Other);
        assert!(outcome.is_err(), "{len}");
    }
}

#[test]
fn a_path_beyond_the_limit_is_refused_before_it_is_read() {
    let (_outer, outcome) = Forged::new().numbers(&[MAX_PATH + 1]).read();
    let error = outcome.unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ENAMETOOLONG));
}

#[test]
fn the_longest_path_is_made_however_long_that_of_the_top_is() {
    let mut forged = Forged::new();
    let mut path = String::new();
    while path.len() + 255 < MAX_PATH as usize {
        path += &"n".repeat(254);
        forged = forged.folder(&path);
        path += "/";
    }
    path += &"n".repeat(MAX_PATH as usize - path.len());
    forged.file(path, 0o644, 0).read().1.unwrap();
}

#[test]
fn a_path_that_climbs_out_is_refused() {
    Forged::new().file("../new", 0o644, 0).assert_refused();
    let inner = Forged::new().folder("a");
    inner.file("a/../../new", 0o644, 0).assert_refused();
}

#[test]
fn an_absolute_path_is_refused() {
    let elsewhere = tempfile::tempdir().unwrap();
    let path = elsewhere.path().join("new");
    Forged::new().file(path, 0o644, 0).assert_refused();
}

#[test]
fn nothing_is_made_through_a_symlink() {
    let linked = Forged::new().symlink("up", "..");
    linked.file("up/new", 0o644, 0).assert_refused();
}

#[test]
fn no_file_is_written_over_a_symlink() {
    let linked = Forged::new().symlink("a", "../secret");
    linked.file("a", 0o644, 0).assert_refused();
}

#[test]
fn no_hard_link_leads_to_a_file_outside() {
    Forged::new().hard_link("a", "../secret").assert_refused();
    let linked = Forged::new().symlink("up", "..");
    linked.hard_link("a", "up/secret").assert_refused();
}

#[test]
fn more_than_the_limit_of_bytes_is_refused_also_by_further_links() {
    let large = Forged::new().file("a", 0o644, 600 << 30);
    large.hard_link("b", "a").assert_refused();
}

#[test]
fn the_other_side_makes_no_setuid_file() {
    let (outer, outcome) = Forged::new().file("a", 0o6755, 0).read();
    outcome.unwrap();
    let made = fs::metadata(outer.path().join("top/a")).unwrap();
    assert_eq!(made.mode() & 0o7777, 0o755);
}

#[test]
fn the_other_side_makes_no_special_file() {
    let (outer, outcome) = Forged::new().entry("a", libc::S_IFIFO | 0o644).read();
    outcome.unwrap();
    assert!(names_in(&outer.path().join("top")).unwrap().is_empty());
}
