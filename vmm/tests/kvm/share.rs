//! Shares as programs in a real guest meet them. The guest is true root, so only the host holds it
//! back. All the tests use one guest, which is booted by the first that needs it.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use skep_guest::Boot;
use skep_vmm::Share;

use crate::{Booted, spec};

/// How many bytes the share `small` may grow by.
const QUOTA: u64 = 1 << 20;

/// The folder that holds the host's side of each share, under the share's name.
static HOST: LazyLock<PathBuf> = LazyLock::new(|| {
    let host = tempfile::tempdir().unwrap().keep();
    let files = [
        ("work/.git", "gitdir: /harness/git\n"),
        ("work/.claude/settings.json", "{}"),
        ("work/.env.example", "KEY="),
        ("frozen/file", "frozen"),
        ("live/app/.env", "hidden"),
        ("live/app/.env.example", "shown"),
        ("small/.keep", ""),
        ("outside", "outside"),
    ];
    for (path, content) in files {
        fs::create_dir_all(host.join(path).parent().unwrap()).unwrap();
        fs::write(host.join(path), content).unwrap();
    }
    symlink(host.join("outside"), host.join("live/way-out")).unwrap();
    host
});

static GUEST: LazyLock<Booted> = LazyLock::new(|| {
    let work = Share::read_write("work", HOST.join("work"))
        .exclusive()
        .pin(".git")
        .pin(".claude/")
        .pin(".vscode");
    let frozen = Share::read_only("frozen", HOST.join("frozen"));
    let live = Share::read_write("live", HOST.join("live"))
        .mask(".env")
        .mask(".env.*")
        .unmask(".env.example");
    let small = Share::read_write("small", HOST.join("small"))
        .exclusive()
        .quota(QUOTA, 10);
    let machine = spec().share(work).share(frozen).share(live).share(small);

    let boot = Boot::new()
        .mount("work", "/workspace")
        .mount_read_only("frozen", "/mnt/frozen")
        .mount("live", "/mnt/live")
        .mount("small", "/small")
        .dangerously_disable_guest_controls();
    Booted::new(machine, boot)
});

/// Runs `script` in a new folder of the workspace. Returns its output, and that folder on the host.
#[track_caller]
fn in_folder(name: &str, script: &str) -> (String, PathBuf) {
    let script = format!("mkdir /workspace/{name}; cd /workspace/{name}\n{script}");
    let output = GUEST.sh(&script);
    (output, HOST.join("work").join(name))
}

/// Runs each of the commands in the guest's `folder`, and checks that none succeeds.
#[track_caller]
fn all_fail(folder: &str, attempts: &[&str]) {
    let script: String = attempts
        .iter()
        .map(|attempt| format!("if ({attempt}) >&2; then echo \"{attempt}\"; fi\n"))
        .collect();
    let succeeded = GUEST.sh(&format!("cd {folder}\n{script}"));
    assert_eq!(succeeded, "", "these succeeded");
}

fn metadata(path: impl AsRef<Path>) -> fs::Metadata {
    fs::metadata(path).unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn everyday_file_operations_reach_the_host() {
    let (output, host) = in_folder(
        "everyday",
        "echo a much longer line >file; echo one >file; echo two >>file; mkdir -p a/b; mv file a/b; mv a c
         ln c/b/file hard; ln -s c/b/file soft; echo three >>hard; cat soft; stat -c %h c/b/file; rm hard
         printf '#!/bin/sh\necho ran' >script; chmod +x script; ./script; touch -d @1000000000 script
         head -c 3000000 /dev/urandom >big; cp big copy; truncate -s 10 big; fallocate -l 5000 room; sync copy
         tar cf /tmp/all.tar --owner=1234 c; mkdir again; tar xf /tmp/all.tar -C again; echo 3 >/proc/sys/vm/drop_caches
         md5sum <copy >/tmp/sum; cp /tmp/sum .; ls",
    );
    assert_eq!(
        output,
        "one\ntwo\nthree\n2\nran\nagain\nbig\nc\ncopy\nroom\nscript\nsoft\nsum\n"
    );
    assert_eq!(read(host.join("again/c/b/file")), "one\ntwo\nthree\n");
    assert_eq!(
        fs::read_link(host.join("soft")).unwrap(),
        Path::new("c/b/file")
    );

    let script = metadata(host.join("script"));
    assert_eq!(script.mode() & 0o777, 0o755);
    assert_eq!(script.mtime(), 1_000_000_000);
    assert_eq!(metadata(host.join("big")).len(), 10);
    assert_eq!(metadata(host.join("copy")).len(), 3_000_000);
    assert_eq!(metadata(host.join("room")).len(), 5000);

    let sum = std::process::Command::new("md5sum")
        .stdin(fs::File::open(host.join("copy")).unwrap())
        .output()
        .unwrap();
    assert_eq!(sum.stdout, read(host.join("sum")).into_bytes());
}

#[test]
fn a_file_that_is_removed_or_replaced_while_open_keeps_working() {
    let script = "echo old >a; exec 3<a 4>>a; rm a; echo more >&4; echo old >b; exec 5<b; echo new >c; mv c b
        echo 3 >/proc/sys/vm/drop_caches; cat <&3; cat <&5; cat b; stat -Lc %h /dev/fd/3; ls";
    let (output, _) = in_folder("unlinked", script);
    assert_eq!(output, "old\nmore\nold\nnew\n0\nb\n");
}

#[test]
fn mmap_locks_sqlite_inotify_fifos_and_sockets_work() {
    let program = "python3 -S - <<'END'
import _socket, _sqlite3, ctypes, fcntl, mmap, os
libc = ctypes.CDLL(None); watcher = libc.inotify_init(); libc.inotify_add_watch(watcher, b'.', 8)
open('mapped', 'wb').write(b'-' * 8192); print(b'mapped' in os.read(watcher, 99))
file = open('mapped', 'r+b'); view = mmap.mmap(file.fileno(), 0); view[4094:4098] = b'bees'; view.close()
fcntl.flock(file, fcntl.LOCK_EX)
try: fcntl.flock(open('mapped'), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: print('locked')
writer, reader = (_sqlite3.connect('db', isolation_level=None) for _ in 'wr')
print(*writer.execute('pragma journal_mode=wal').fetchone()); writer.execute('create table t(n)')
for n in range(5): writer.execute('insert into t values (?)', (n,)); total = reader.execute('select sum(n) from t').fetchone()
print(*total, *reader.execute('pragma integrity_check').fetchone())
server = _socket.socket(_socket.AF_UNIX); server.bind('socket'); server.listen(); _socket.socket(_socket.AF_UNIX).connect('socket')
END
mkfifo fifo; echo piped >fifo & cat fifo; rm fifo socket";
    let (output, host) = in_folder("programs", program);
    assert_eq!(output, "True\nlocked\nwal\n10 ok\npiped\n");
    assert_eq!(&read(host.join("mapped"))[4093..4099], "-bees-");
}

#[test]
fn git_works_on_files_of_another_owner_and_only_the_roots_names_are_pinned() {
    let host = HOST.join("live/repository");
    fs::create_dir(&host).unwrap();
    fs::write(host.join("theirs"), "text").unwrap();
    // Only root can give a file away. For anyone else this fails, and is not needed: the file's
    // owner already differs from the guest's root.
    let _ = chown(host.join("theirs"), Some(1234), Some(1234));
    let commit = "git init -q; git add .; git -c user.name=t -c user.email=t@example.test commit -qm one; git status -s";
    let output = GUEST.sh(&format!(
        "cd /mnt/live/repository; stat -c %u theirs .; {commit}"
    ));
    assert_eq!(output, "0\n0\n");

    // Pinned names are free below a share's root, and one share's masks do not hold in another.
    in_folder(
        "fixture",
        &format!("mkdir .vscode; echo {{}} >.vscode/x; {commit}; cd ..; cp .env.example .env"),
    );
}

#[test]
fn guest_root_cannot_write_to_a_read_only_share_by_remounting_it() {
    let mount = libc::SYS_mount;
    let flags = libc::MS_REMOUNT | libc::MS_BIND;
    let remount =
        format!(r#"perl -e '$path = "/mnt/frozen"; syscall({mount}, 0, $path, 0, {flags}, 0)'"#);
    GUEST.sh(&format!(
        "{remount}; grep -q ' /mnt/frozen virtiofs rw' /proc/mounts"
    ));

    let attempts = [
        "echo x >file",
        "echo x >>file",
        "touch new",
        "rm file",
        "mv file x",
        "chmod 777 file",
        "mkdir d",
    ];
    all_fail("/mnt/frozen", &attempts);
    assert_eq!(read(HOST.join("frozen/file")), "frozen");
    assert_eq!(GUEST.sh("cat /mnt/frozen/*"), "frozen");
}

#[test]
fn guest_root_cannot_change_a_pinned_path() {
    let attempts = [
        "echo x >.git",
        "echo x >>.git",
        "rm .git",
        "mv .git moved",
        "ln .git second",
        "touch other; mv other .git",
        "mkdir .GIT",
        "mkdir .vscode",
        "ln -s .git via; echo x >>via",
        "touch .claude/new",
        "rm -r .claude",
        "mv .claude/settings.json .",
    ];
    all_fail("/workspace", &attempts);
    assert_eq!(
        GUEST.sh("cat /workspace/.git"),
        read(HOST.join("work/.git"))
    );
    assert_eq!(read(HOST.join("work/.git")), "gitdir: /harness/git\n");
    assert!(!HOST.join("work/.vscode").exists());
}

#[test]
fn guest_root_cannot_read_a_masked_file_or_follow_a_link_out() {
    let attempts = [
        "cat app/.env",
        "ln app/.env x",
        "mv app/.env x",
        "ln -s app/.env y; cat y",
        "cat way-out",
    ];
    all_fail("/mnt/live", &attempts);
    assert_eq!(
        GUEST.sh("cd /mnt/live; mv app moved; ls -A moved; cat moved/.e*"),
        ".env.example\nshown"
    );
    all_fail(
        "/mnt/live",
        &["cat moved/.env", "echo x >moved/.env", "rm -r moved"],
    );
    assert_eq!(read(HOST.join("live/moved/.env")), "hidden");
}

#[test]
fn the_host_gets_no_setuid_bit_device_or_capability_and_can_read_all() {
    let script =
        "cp /bin/true program; chmod 6755 program; mkdir closed; echo x >closed/file; chmod 0 closed/file closed
        echo y >>closed/file; cat closed/file";
    let (output, host) = in_folder("modes", script);
    assert_eq!(output, "x\ny\n");
    let modes =
        ["program", "closed", "closed/file"].map(|name| metadata(host.join(name)).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o700, 0o400]);

    let capability = r#"python3 -Sc 'import os; os.setxattr("program", "security.capability", b"\0\0\0\2\x80" + bytes(15))'"#;
    all_fail(
        "/workspace/modes",
        &["mknod null c 1 3", "mknod disk b 8 0"],
    );
    // Setting a capability works in /tmp, so its failure in the share is the share's doing.
    GUEST.sh(&format!(
        "cd /tmp; cp /bin/true program; {capability}; cd /workspace/modes; if {capability}; then exit 1; fi"
    ));
}

#[test]
fn a_full_share_refuses_more_until_something_is_removed() {
    GUEST.sh("cd /small; head -c 1000000 /dev/zero >first");
    all_fail(
        "/small",
        &[
            "head -c 100000 /dev/zero >second",
            "truncate -s 1G second",
            "touch $(seq 10)",
        ],
    );
    let sizes = fs::read_dir(HOST.join("small"))
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= QUOTA);

    GUEST.sh("cd /small; rm *; head -c 1000000 /dev/zero >third; test $(($(stat -fc '%a * %S' .))) -lt 50000");
}

#[test]
fn the_guest_soon_sees_what_the_host_changes_in_a_share_that_is_not_exclusive() {
    let host = HOST.join("live/edited");
    fs::create_dir(&host).unwrap();
    for name in ["same-size", "replaced", "removed"] {
        fs::write(host.join(name), "old").unwrap();
    }
    symlink("old", host.join("link")).unwrap();
    let look =
        "cd /mnt/live/edited; look() { echo $(ls; cat same-size replaced added; readlink link); }";
    assert_eq!(
        GUEST.sh(&format!("{look}; set +e; look")),
        "link removed replaced same-size oldoldold\n"
    );

    fs::remove_file(host.join("link")).unwrap();
    symlink("new", host.join("link")).unwrap();
    for name in ["same-size", "added", "next"] {
        fs::write(host.join(name), "new").unwrap();
    }
    fs::rename(host.join("next"), host.join("replaced")).unwrap();
    fs::remove_file(host.join("removed")).unwrap();

    let wanted = "added link replaced same-size newnewnewnew";
    GUEST.sh(&format!(
        r#"{look}; set +e; until test "$(look)" = "{wanted}"; do sleep 0.2; done"#
    ));
}

#[test]
fn the_guest_asks_only_once_about_an_exclusive_share() {
    let look = "ls; cat file; test ! -e absent";
    // The guest looks twice here. Linux doubts a file's access time after it has read the file, and
    // so asks for its attributes one more time.
    let (first, host) = in_folder(
        "cached",
        &format!("echo old >file; ({look}) >/dev/null; {look}"),
    );

    // The host breaks its promise not to change the share. If the guest asked again, it would see.
    fs::write(host.join("file"), "new\n").unwrap();
    fs::write(host.join("absent"), "").unwrap();
    let later = GUEST.sh(&format!("sleep 1.5; cd /workspace/cached; {look}"));
    assert_eq!(later, first);
}

#[test]
fn a_tree_of_more_files_than_the_server_has_descriptors_is_listed_and_removed() {
    let host = HOST.join("live/many");
    fs::create_dir(&host).unwrap();
    for index in 0..1200 {
        fs::write(host.join(format!("file-{index}")), "").unwrap();
    }

    assert_eq!(
        GUEST.sh("cd /mnt/live; find many -size 0 | wc -l; rm -r many"),
        "1200\n"
    );
    assert!(!host.exists());
}

#[test]
fn an_exclusive_create_and_a_change_of_mode_are_decided_by_what_the_host_has() {
    // The guest's kernel skips the lookup before the first, and a change that changes nothing.
    let (_, host) = in_folder(
        "skipped",
        "echo kept >known; chmod 644 known; chmod 600 known",
    );
    fs::write(host.join("unknown"), "kept\n").unwrap();
    for name in ["known", "unknown"] {
        let create = format!("python3 -c 'open(\"{name}\", \"x\")'");
        all_fail("/workspace/skipped", &[&create]);
        assert_eq!(read(host.join(name)), "kept\n");
    }
    assert_eq!(metadata(host.join("known")).mode() & 0o777, 0o600);
}
