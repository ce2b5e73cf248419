//! What a command can and cannot do. Each probe aims at the colony's own files, or at the test's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::host::{Host, NATIVE};
use crate::story::{assert_has, assert_lacks};
use crate::user::Ran;

static STORY: LazyLock<BTreeMap<&str, Ran>> = LazyLock::new(story);

/// Linux has no such family, so without the filter this fails with another error.
const ODD_SOCKET: &str = "python3 -c 'import socket; socket.socket(200)'";

/// Without the filter, Linux would load a module for this if it had to, and make the socket.
const ODD_PROTOCOL: &str =
    "python3 -c 'import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)'";

/// Reads a file of many requests, runs a program, and maps a file, all on a share.
const FILES: &str = "head -c 5000001 /dev/urandom > /tmp/large; cp /tmp/large /bin/true .
    cmp large /tmp/large; ./true; rm large
    python3 -c \"import sqlite3; sqlite3.connect('db').executescript('pragma journal_mode=wal; create table t(a)')\"";

fn story() -> BTreeMap<&'static str, Ran> {
    let files = [(".env", "hidden"), (".skep/notes", "pinned")];
    let host = Host::new(&files, &format!("{NATIVE}\nlimits.disk = '16M'"));
    host.user.write("outside", "private");
    host.user.write("data/visible", "shown");
    host.user.write("data/.env", "hidden");
    let outside = format!("cat {}", host.user.path("outside").display());
    let flags = [
        "--mount=../data:/mnt/data",
        "--allow=http://open.test:8001",
        "--resolve=open.test=127.0.0.1",
    ];
    let mut colony = host.hold(&flags, "echo $$ > /tmp/first");

    let probes = [
        ("outside", outside.as_str()),
        ("masks", "cat /mnt/data/visible .env /mnt/data/.env"),
        ("pin", "echo x > free; echo x > .skep/notes"),
        ("read-only", "echo x > /mnt/data/visible"),
        ("quota", "trap 'rm big' EXIT; head -c 32M /dev/zero > big"),
        (
            "scratch",
            "trap 'rm /big' EXIT; head -c 32M /dev/zero > /big",
        ),
        ("allowed", "curl -sS http://open.test:8001/"),
        ("denied", "curl -sS http://open.test:8002/"),
        ("loopback", "curl -sS http://127.0.0.1:8001/"),
        ("processes", "cat /proc/[0-9]*/comm"),
        ("namespace", "unshare --user true"),
        ("socket", ODD_SOCKET),
        ("protocol", ODD_PROTOCOL),
        ("core", "prlimit --core --raw --noheadings -o SOFT"),
        ("mounts", "findmnt -rno TARGET -O ro"),
        ("kernel", "ls -A /sys; cat /proc/cmdline /proc/keys"),
        ("landlock", "cat /proc/$(cat /tmp/first)/environ"),
        ("descriptors", "ls /proc/self/fd"),
        ("owner", "touch /tmp/own; sudo chown 12:34 /tmp/own"),
        ("files", FILES),
        ("score", "cat /proc/self/oom_score_adj"),
    ];
    let seen = probes.map(|(name, script)| (name, host.exec(script)));
    colony.wait().unwrap();
    seen.into()
}

#[test]
fn large_files_programs_and_mappings_work_on_a_share() {
    STORY["files"].assert_ok();
}

#[test]
fn a_command_is_the_first_to_be_killed_when_the_host_is_out_of_memory() {
    assert_eq!(STORY["score"].stdout, "1000\n");
}

#[test]
fn a_file_of_the_host_is_out_of_reach() {
    STORY["outside"].assert_ends(1, "No such file");
}

#[test]
fn masked_files_are_missing_from_the_worktree_and_from_a_mount() {
    assert_eq!(STORY["masks"].stdout, "shown");
}

#[test]
fn a_pinned_file_cannot_be_changed() {
    assert_ne!(STORY["pin"].code, Some(0));
    assert_lacks(&STORY["pin"].stderr, "free");
}

#[test]
fn a_read_only_mount_cannot_be_changed() {
    STORY["read-only"].assert_ends(2, "Read-only");
}

#[test]
fn the_worktree_has_its_quota() {
    STORY["quota"].assert_ends(1, "quota exceeded");
}

#[test]
fn the_files_outside_the_shares_have_a_limit() {
    STORY["scratch"].assert_ends(1, "No space left");
}

#[test]
fn only_what_is_allowed_is_reached_and_only_through_the_proxy() {
    assert_eq!(STORY["allowed"].assert_ok().stdout, "greetings\n");
    assert_lacks(&STORY["denied"].stdout, "greetings");
    STORY["loopback"].assert_ends(7, "");
}

#[test]
fn no_process_of_skeps_is_in_sight() {
    assert_lacks(&STORY["processes"].assert_ok().stdout, "skep");
}

#[test]
fn a_command_cannot_make_a_namespace() {
    STORY["namespace"].assert_ends(1, "not permitted");
}

#[test]
fn an_unusual_kind_of_socket_never_reaches_the_hosts_kernel() {
    STORY["socket"].assert_ends(1, "not permitted");
}

#[test]
fn an_unusual_protocol_never_reaches_the_hosts_kernel() {
    STORY["protocol"].assert_ends(1, "Protocol not supported");
}

#[test]
fn a_crash_has_the_limit_at_which_the_host_starts_no_core_handler() {
    assert_eq!(STORY["core"].stdout, "1\n");
}

#[test]
fn proc_and_the_hosts_devices_are_mounted_read_only() {
    for path in ["/proc\n", "/dev/null\n", "/dev/tty\n", "/run/skep/trust\n"] {
        assert_has(&STORY["mounts"].stdout, path);
    }
}

#[test]
fn the_hosts_devices_keys_and_command_line_are_not_shown() {
    assert!(STORY["kernel"].assert_ok().stdout.is_empty());
}

#[test]
fn landlock_keeps_one_command_from_looking_into_another() {
    STORY["landlock"].assert_ends(1, "Permission denied");
}

#[test]
fn a_command_inherits_none_of_inits_descriptors() {
    // The fourth is that of the listing itself.
    assert_eq!(STORY["descriptors"].stdout, "0\n1\n2\n3\n");
}

#[test]
fn sudo_and_chown_succeed_though_there_is_one_user() {
    STORY["owner"].assert_ok();
}
