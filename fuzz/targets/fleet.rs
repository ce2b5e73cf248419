//! What a hub reads from a member: a keeper's identity, and a list of changes to a tree of files.
#![no_main]

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use skep_fleet::tree::{self, Content, Drafts, Root, Usage};
use skep_node::link;

const ROOM: Usage = Usage {
    bytes: 1 << 20,
    files: 100,
};

/// Random text would seldom name one path twice, and so would never lead through a link.
const PATHS: [&str; 12] = [
    "a",
    "b",
    "a/b",
    "a/file",
    "b/file",
    "a/b/file",
    "..",
    "../outside",
    "../outside/file",
    "%2e%2e/outside/file",
    "a/../../outside",
    "",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    skep_fleet::fuzz_identity(&String::from_utf8_lossy(bytes));

    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "untouched").unwrap();
    let before = describe(&outside);

    take(folder.path(), bytes);
    take(folder.path(), &as_steps(bytes));
    assert_eq!(describe(&outside), before);
});

/// Takes a list as a hub does. It may well be refused.
fn take(folder: &Path, list: &[u8]) {
    let mut checked = Vec::new();
    if tree::spool(list, &mut checked, ROOM, |_| ()).is_err() {
        return;
    }
    let root = Root {
        name: "root".to_owned(),
        folder: folder.join("root"),
        only: None,
        content: Content::Inline,
    };
    let drafts = Drafts::create(&folder.join("drafts")).unwrap();
    let _ = tree::apply(&checked[..], &[root], &drafts, &|_| Ok(b"cached".to_vec()));
}

/// A well-formed list, with one step for each three bytes.
fn as_steps(bytes: &[u8]) -> Vec<u8> {
    let mut list = Vec::new();
    link::send(&mut list, &json!({ "Root": "root" })).unwrap();
    for &[kind, first, second] in bytes.as_chunks().0 {
        let step = step(kind, first, second);
        link::send(&mut list, &step).unwrap();
        if step["Piece"][1] == "Follows" {
            link::send_frame(&mut list, link::BYTES, &[second; 9]).unwrap();
        }
    }
    link::send(&mut list, &"End").unwrap();
    list
}

fn step(kind: u8, first: u8, second: u8) -> Value {
    let path = |byte: u8| PATHS[usize::from(byte) % PATHS.len()];
    let attributes = json!({ "mode": u32::from(second) << 4, "modified": [second, 0] });
    match kind % 9 {
        0 => json!({ "Folder": path(first) }),
        1 => json!({ "Link": [path(first), path(second)] }),
        2 => json!({ "Alias": [path(first), path(second)] }),
        3 => json!({ "File": [path(first), second, attributes] }),
        4 => json!({ "Piece": [first % 2, "Follows"] }),
        5 => json!({ "Piece": [first % 2, "Unchanged"] }),
        6 => json!({ "Piece": [first % 2, { "Digest": path(second) }] }),
        7 => json!({ "Remove": path(first) }),
        _ => json!({ "Settle": [path(first), attributes] }),
    }
}

/// All that a step could change about `folder` and its file.
fn describe(folder: &Path) -> String {
    use std::os::unix::fs::MetadataExt;
    let facts = |path: &Path| {
        let metadata = path.symlink_metadata().unwrap();
        (
            metadata.mode(),
            metadata.nlink(),
            metadata.modified().unwrap(),
        )
    };
    let file = folder.join("file");
    format!(
        "{:?} {:?} {:?}",
        facts(folder),
        facts(&file),
        fs::read(&file)
    )
}
