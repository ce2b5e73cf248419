//! What a guest may reach and change.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::io::{Errno, Result};
use virtiofsd::fuse::{Opcode, ROOT_ID, SetattrValid, SetxattrInCompat};
use vm_memory::ByteValued;

use super::{Driver, Host, snapshot};
use crate::share::rules::Rules;
use crate::share::{Share, ShareEvent};

/// Every request that makes, removes or replaces `name`. `other` is a file in the folder `root`.
fn change_name(guest: &mut Driver, parent: u64, name: &str, root: u64) -> Vec<Result<()>> {
    let other = guest.lookup(root, "other").unwrap();
    vec![
        guest.create(parent, name).map(drop),
        guest.mkdir(parent, name, 0o755).map(drop),
        guest.symlink(parent, name, "other").map(drop),
        guest.link(other, parent, name).map(drop),
        guest.remove(Opcode::Unlink, parent, name),
        guest.remove(Opcode::Rmdir, parent, name),
        guest.rename((parent, name), (root, "moved"), 0),
        guest.rename((root, "other"), (parent, name), 0),
        guest.rename((root, "other"), (parent, name), libc::RENAME_EXCHANGE),
    ]
}

/// Every request that changes a file, or gives it a second name.
fn change_node(guest: &mut Driver, node: u64, root: u64) -> Vec<Result<()>> {
    vec![
        guest.write(node, 0, b"changed"),
        guest.set(node, SetattrValid::SIZE, 0),
        guest.set(node, SetattrValid::MODE, 0o777),
        guest.set(node, SetattrValid::MTIME, 1),
        guest.allocate(node, 0, 4096),
        guest.allocate(node, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, 4096),
        guest.link(node, root, "second").map(drop),
    ]
}

#[track_caller]
fn all_refused(results: Vec<Result<()>>, error: Errno) {
    assert!(results.iter().all(|result| *result == Err(error)), "{results:?}");
}

#[test]
fn a_name_with_dots_or_a_slash_reaches_nothing() {
    let host = Host::new(&["other", "dir/file"]);
    let (mut guest, root) = host.serve(|share| share);
    let before = snapshot(&host.0);
    for name in ["..", ".", "", "../secret", "../new", "/etc", "dir/file", "dir/"] {
        assert_eq!(guest.lookup(root, name), Err(Errno::INVAL), "{name}");
        assert_eq!(guest.lookup(ROOT_ID, name), Err(Errno::NOENT), "{name}");
        all_refused(change_name(&mut guest, root, name, root), Errno::INVAL);
    }
    assert!(matches!(guest.events.try_recv(), Ok(ShareEvent::Malformed { .. })));
    assert_eq!(guest.lookup(root, &"n".repeat(256)), Err(Errno::NAMETOOLONG));
    assert_eq!(snapshot(&host.0), before);
}

#[test]
fn the_server_follows_no_symlink() {
    let host = Host::new(&["other", ".git/config"]);
    let (mut guest, root) = host.serve(|share| share.pin(".git"));
    let outside = host.path("../secret");
    let targets = ["..", "../secret", outside.to_str().unwrap(), ".git", ".git/config"];
    let before = (snapshot(&outside), snapshot(&host.path(".git")));
    for (index, target) in targets.into_iter().enumerate() {
        let link = guest.symlink(root, &index.to_string(), target).unwrap();
        assert_eq!(guest.request(Opcode::Readlink, link, &[]).unwrap(), target.as_bytes());
        assert_eq!((guest.lookup(link, "secret"), guest.create(link, "new")), (Err(Errno::NOTDIR), Err(Errno::NOTDIR)));
        assert!(guest.read(link).is_err() && guest.list(link).is_err());
        change_node(&mut guest, link, root);
        guest.remove(Opcode::Unlink, root, "second").unwrap();
    }
    assert_eq!((snapshot(&outside), snapshot(&host.path(".git"))), before);
}

#[test]
fn a_folder_that_is_moved_out_and_swapped_for_a_symlink_is_out_of_reach() {
    let host = Host::new(&["dir/file", "dir/unseen"]);
    let (mut guest, _) = host.serve(|share| share);
    let (folder, file) = (guest.node("s/dir"), guest.node("s/dir/file"));
    guest.list(folder).unwrap();
    fs::rename(host.path("dir"), host.path("../dir")).unwrap();
    symlink("../dir", host.path("dir")).unwrap();
    assert_eq!(guest.read(file), Err(Errno::STALE));
    assert_eq!((guest.lookup(folder, "unseen"), guest.create(folder, "new")), (Err(Errno::STALE), Err(Errno::STALE)));
}

#[test]
fn a_read_only_share_refuses_every_change() {
    let host = Host::new(&["other", "file", "../writable/other"]);
    let mut guest =
        Driver::new(&[Share::read_only("s", host.path("")), Share::read_write("w", host.path("../writable"))]);
    let (root, file, writable) = (guest.node("s"), guest.node("s/file"), guest.node("w"));
    let before = snapshot(&host.0);
    all_refused(change_name(&mut guest, root, "file", root), Errno::ROFS);
    all_refused(change_name(&mut guest, root, "file", writable), Errno::ROFS);
    all_refused(change_name(&mut guest, ROOT_ID, "s", writable), Errno::ROFS);
    all_refused(change_node(&mut guest, file, root), Errno::ROFS);
    all_refused(change_node(&mut guest, root, root), Errno::ROFS);
    assert_eq!(guest.link(file, writable, "second"), Err(Errno::XDEV));
    assert_eq!((snapshot(&host.0), guest.read(file).unwrap()), (before, "file".into()));
    assert_eq!(guest.events.try_recv(), Ok(ShareEvent::ReadOnly { share: "s".into(), path: "file".into() }));
}

#[test]
fn a_pinned_path_cannot_be_made_changed_moved_linked_or_removed_in_any_spelling() {
    let host = Host::new(&["other", ".git", ".skep/deep/checks"]);
    let (mut guest, root) = host.serve(|share| share.pin(".git").pin(".skep/").pin(".vscode"));
    let before = snapshot(&host.0);
    for name in [".git", ".GIT", ".g\u{200c}it", ".skep", ".\u{17f}\u{212a}ep", ".vscode"] {
        all_refused(change_name(&mut guest, root, name, root), Errno::PERM);
    }
    let deep = guest.node("s/.skep/deep");
    for name in ["checks", "new"] {
        all_refused(change_name(&mut guest, deep, name, root), Errno::PERM);
    }
    for path in ["s/.git", "s/.skep", "s/.skep/deep/checks"] {
        let node = guest.node(path);
        all_refused(change_node(&mut guest, node, root), Errno::PERM);
    }
    assert_eq!(snapshot(&host.0), before);
    assert_eq!(guest.events.try_recv(), Ok(ShareEvent::Pinned { share: "s".into(), path: ".git".into() }));

    let fixture = guest.mkdir(root, "fixture", 0o755).unwrap();
    guest.create(fixture, ".git").unwrap();
    guest.create(root, ".gitignore").unwrap();
}

#[test]
fn a_masked_file_has_no_node_whatever_is_renamed_or_linked() {
    let host = Host::new(&["other", "a/.env", "a/.ENV.local", "a/.env.example", "a/keys.d/id"]);
    let (mut guest, root) = host.serve(|share| share.mask(".env").mask(".env.*").mask("keys*/").unmask("*.example"));
    let folder = guest.node("s/a");
    assert_eq!(guest.lookup(folder, ".env.absent"), Err(Errno::NOENT));
    assert!(guest.events.try_recv().is_err(), "a file that does not exist is no event");
    guest.rename((root, "a"), (root, "b"), 0).unwrap();
    let before = snapshot(&host.0);
    for name in [".env", ".ENV.local", "keys.d", ".env.absent"] {
        assert_eq!(guest.lookup(folder, name), Err(Errno::NOENT));
        all_refused(change_name(&mut guest, folder, name, root), Errno::PERM);
    }
    assert_eq!(guest.events.try_recv(), Ok(ShareEvent::Masked { share: "s".into(), path: "b/.env".into() }));
    let listing = guest.request(Opcode::Readdir, folder, &[&[0; 16], 4096u32.as_slice(), &[0; 20]]).unwrap();
    assert!(!listing.windows(4).any(|bytes| bytes == b"keys"));
    let [(name, example)] = &guest.list(folder).unwrap()[..] else { panic!("more than the exception is listed") };
    assert_eq!((&**name, &*guest.read(*example).unwrap()), (".env.example", "a/.env.example"));
    assert_eq!(snapshot(&host.0), before);
}

#[test]
fn a_listing_goes_on_past_many_masked_names() {
    let names: Vec<_> =
        (0..500).map(|index| format!("{index}.{}", if index % 100 == 0 { "txt" } else { "key" })).collect();
    let host = Host::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let (mut guest, root) = host.serve(|share| share.mask("*.key"));
    assert_eq!(guest.list(root).unwrap().len(), 5);
}

#[test]
fn a_star_stands_for_any_run_of_characters() {
    let cases =
        [("a*", "a", true), ("*a", "ab", false), ("a*a", "a", false), ("a*b*c", "abbc", true), ("*", "x", true)];
    for (pattern, name, masked) in cases.into_iter().chain([("a*b*c*d", "acbd", false), ("É*", "école", true)]) {
        assert_eq!(Rules::new(&Share::read_only("s", "/").mask(pattern)).masks(name.as_bytes()), masked, "{pattern}");
    }
}

#[test]
fn a_name_or_pattern_that_is_not_one_file_name_is_refused_up_front() {
    let share = || Share::read_only("s", "/");
    assert_eq!(share().pin(".skep/").mask("*.pem").validate(), Ok(()));
    for bad in [Share::read_only("..", "/"), share().pin("a/b"), share().mask(""), share().unmask("x".repeat(256))] {
        assert!(bad.validate().unwrap_err().contains("must be one file name"));
    }
}

#[test]
fn no_setuid_bit_device_or_attribute_reaches_the_host() {
    let host = Host::new(&["setuid"]);
    fs::set_permissions(host.path("setuid"), fs::Permissions::from_mode(0o6744)).unwrap();
    let (mut guest, root) = host.serve(|share| share);
    let file = guest.mknod(root, "file", libc::S_IFREG | 0o6700).unwrap();
    let folder = guest.mkdir(root, "folder", 0o2700).unwrap();
    assert_eq!((host.mode("file"), host.mode("folder")), (0o700, 0o700));
    for node in [file, folder] {
        guest.set(node, SetattrValid::MODE, 0o6755).unwrap();
    }
    assert_eq!((host.mode("file"), host.mode("folder")), (0o755, 0o755));

    let setuid = guest.node("s/setuid");
    assert_eq!(guest.link(setuid, root, "second"), Err(Errno::PERM));
    guest.write(setuid, 0, b"mine").unwrap();
    assert_eq!(host.mode("setuid"), 0o744);

    // Device 0:0 needs no privilege, and a rename can leave one.
    assert_eq!(guest.mknod(root, "device", libc::S_IFCHR | 0o666), Err(Errno::PERM));
    assert_eq!(guest.rename((root, "file"), (root, "moved"), libc::RENAME_WHITEOUT), Err(Errno::INVAL));
    let attribute = [SetxattrInCompat { size: 1, flags: 0 }.as_slice(), b"security.capability\0x"].concat();
    assert_eq!(guest.request(Opcode::Setxattr, file, &[&attribute]), Err(Errno::NOSYS));
}

#[test]
fn the_hosts_user_can_read_and_remove_what_the_guest_locks_and_the_guest_can_still_write_it() {
    let host = Host::new(&[]);
    let (mut guest, root) = host.serve(|share| share);
    let folder = guest.mkdir(root, "folder", 0).unwrap();
    let file = guest.mknod(folder, "file", libc::S_IFREG).unwrap();
    for node in [file, folder, root] {
        guest.set(node, SetattrValid::MODE, 0).unwrap();
    }
    guest.forget(file);
    let file = guest.node("s/folder/file");
    guest.write(file, 0, b"text").unwrap();
    assert_eq!(["", "folder", "folder/file"].map(|path| host.mode(path)), [0o700, 0o700, 0o400]);
}

#[test]
fn a_fifo_never_holds_the_server_up() {
    let host = Host::new(&["swapped"]);
    let (mut guest, root) = host.serve(|share| share);
    let (fifo, swapped) = (guest.mknod(root, "fifo", libc::S_IFIFO | 0o600).unwrap(), guest.node("s/swapped"));
    assert_eq!((guest.read(fifo), guest.write(fifo, 0, b"x")), (Err(Errno::INVAL), Err(Errno::INVAL)));
    fs::rename(host.path("fifo"), host.path("swapped")).unwrap();
    assert_eq!((guest.read(swapped), guest.write(swapped, 0, b"x")), (Err(Errno::STALE), Err(Errno::STALE)));
}
