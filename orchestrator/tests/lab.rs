//! The promises of `skep lab`, `skep setup` and `skep doctor`, through the real binary. Most share
//! one kept lab.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::OpenptFlags;
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

const SKEP: &str = env!("CARGO_BIN_EXE_skep");

/// The lab's ends of the kept lab's port mappings.
const SERVER_IN_LAB: u16 = 8001;
const WAY_TO_HOST: u16 = 8002;

/// The kept lab's limit: the lowest that `skep doctor` accepts.
const OPEN_FILES: usize = 4096;

/// A test's folder, with `home`, `work` (the current folder), one to share and `unshared`.
struct Fixture(PathBuf);

impl Fixture {
    fn new(root: &Path) -> Self {
        for folder in ["work", "it's, shared", "unshared"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        Self(root.canonicalize().unwrap())
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs([
            ("PATH", "/usr/bin:/bin"),
            ("SKEP_CACHE", &std::env::var("SKEP_CACHE").unwrap()),
        ]);
        command
            .env("HOME", &self.0)
            .env("SKEP_HOME", self.0.join("home"));
        command
            .current_dir(self.0.join("work"))
            .stdin(Stdio::null());
        command
    }

    fn skep(&self, args: &[&str]) -> Command {
        let mut command = self.command(SKEP);
        command.args(args);
        command
    }

    /// A command that runs `script` in a lab.
    fn sh(&self, script: &str) -> Command {
        self.skep(&["lab", "--", "sh", "-ec", script])
    }

    /// Stops the kept lab and removes the folder once the result is dropped or this process ends,
    /// however it does.
    fn janitor(&self) -> Child {
        let mut janitor = self.command("sh");
        janitor
            .args(["-c", r#"read -r _; "$0" lab --stop; rm -rf "$HOME""#, SKEP])
            .process_group(0);
        janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    }
}

/// The lab that most of these tests share.
struct Kept {
    fixture: Fixture,
    /// The host's port that leads to [`SERVER_IN_LAB`].
    into_lab: u16,
    /// Where [`WAY_TO_HOST`] leads.
    on_host: TcpListener,
    _janitor: Child,
}

static KEPT: LazyLock<Kept> = LazyLock::new(|| {
    let fixture = Fixture::new(&tempfile::tempdir().unwrap().keep());
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let on_host = listen();
    let into_lab = listen().local_addr().unwrap().port();
    let forward = format!("--forward={into_lab}:{SERVER_IN_LAB}");
    let reverse = format!(
        "--reverse={WAY_TO_HOST}:{}",
        on_host.local_addr().unwrap().port()
    );
    let kept = Kept {
        _janitor: fixture.janitor(),
        fixture,
        into_lab,
        on_host,
    };
    let mut start = kept.fixture.command("prlimit");
    start.args([&format!("--nofile={OPEN_FILES}"), SKEP]);
    succeeds(start.args([
        "lab",
        "--keep",
        "--rw",
        "../it's, shared",
        &forward,
        &reverse,
    ]));
    kept
});

/// A command that runs `script` in the kept lab.
fn sh(script: &str) -> Command {
    KEPT.fixture.sh(script)
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_ended(&output, 0, "");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn ends(command: &mut Command, code: i32, saying: &str) {
    assert_ended(&command.output().unwrap(), code, saying);
}

#[track_caller]
fn assert_ended(output: &Output, code: i32, saying: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && stderr.contains(saying),
        "{}: {stderr}",
        output.status
    );
}

/// Starts `command` and waits for its first line.
fn started(command: &mut Command) -> (Child, BufReader<ChildStdout>, String) {
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut line = String::new();
    stdout.read_line(&mut line).unwrap();
    assert!(!line.is_empty(), "{:?}", child.wait_with_output());
    (child, stdout, line)
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The supervisor and QEMU of the lab that `skep` started.
fn lab_processes(skep: &Child) -> [u32; 2] {
    let supervisor = only_child(skep.id());
    [supervisor, only_child(supervisor)]
}

fn only_child(pid: u32) -> u32 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.trim().parse().unwrap()
}

/// Whether a process has exited, even if it has not been reaped.
fn is_gone(pid: u32) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => status.contains("State:\tZ"),
        Err(_) => true,
    }
}

#[test]
fn streams_are_separate_and_binary_clean_and_stdin_ends() {
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 257) as u8).collect();
    let input = KEPT.fixture.0.join("input");
    fs::write(&input, &bytes).unwrap();
    let mut command = sh(r"cat; printf 'a\r\n\0' > /dev/stderr; exit 42");
    let output = command.stdin(File::open(input).unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert_eq!(output.stderr, b"a\r\n\0");
    assert!(output.stdout == bytes);
}

#[test]
fn exit_codes_are_the_shells() {
    ends(
        &mut KEPT.fixture.skep(&["lab", "--", "no-such"]),
        127,
        "\"no-such\" in the lab: command not found",
    );
    ends(
        &mut KEPT.fixture.skep(&["lab", "--", "/etc/passwd"]),
        126,
        "Permission denied",
    );
    ends(&mut sh("kill -KILL $$"), 137, "");
}

#[test]
fn the_job_has_the_callers_variables_and_skep_on_its_path() {
    let script = r#"echo "$WORD $SKEP_LAB"; command -v skep; stat -fc %T "$TMPDIR"; skep lab -- echo nested"#;
    let expected = format!(
        "a 'b' 1\n{}\next2/ext3\nnested\n",
        Path::new(SKEP).canonicalize().unwrap().display()
    );
    assert_eq!(succeeds(sh(script).env("WORD", "a 'b'")), expected);
}

#[test]
fn the_lab_has_kvm_and_every_jail_layer_and_no_network_card() {
    assert_eq!(succeeds(&mut sh("ls /sys/class/net")), "lo\n");
    // With no assets to hash, this is quick, and must fail for them alone.
    let output = sh("SKEP_CACHE=$TMPDIR/empty skep doctor --json")
        .output()
        .unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let failed: Vec<_> = checks
        .iter()
        .filter(|check| check["status"] == "fail")
        .collect();
    let names: Vec<_> = failed.iter().map(|check| &check["name"]).collect();
    assert_eq!(names, ["kernel", "image"], "{report}");
    assert!(
        failed
            .iter()
            .all(|check| check["fix"] == "run `skep setup`")
    );
    assert!(checks.iter().any(|check| check["name"] == "jail-landlock"));
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(report["ok"], false);
}

#[test]
fn a_push_arrives_in_a_shared_remote_and_fails_on_any_other() {
    let fixture = &KEPT.fixture;
    let prepare = r#"git init -q repo; git -C repo -c user.name=a -c user.email=a@b commit -qm x --allow-empty
                     for place in ../it* ../unshared; do git init -q --bare "$place/origin.git"; done"#;
    succeeds(fixture.command("sh").args(["-ec", prepare]));
    succeeds(&mut sh(
        "cd repo; git push -q ../../it*/origin.git HEAD:refs/heads/new",
    ));
    succeeds(fixture.command("git").args([
        "-C",
        "../it's, shared/origin.git",
        "cat-file",
        "-e",
        "new^{commit}",
    ]));
    ends(
        &mut sh("cd repo; git push ../../unshared/origin.git HEAD:refs/heads/new"),
        1,
        "failed to push",
    );
}

#[test]
fn the_host_refuses_a_write_outside_the_shares_even_from_the_labs_root() {
    let script = r#"[ "$(id -u)" != 0 ] || mount -o remount,rw /; touch ../unshared/file"#;
    ends(&mut sh(script), 1, "Read-only file system");
    assert!(!KEPT.fixture.0.join("unshared/file").exists());
}

#[test]
fn shares_keep_databases_locks_links_sockets_and_holes() {
    let script = r#"mkdir files; cd files; python3 -c "
import fcntl, os, socket, sqlite3
with sqlite3.connect('db') as db: db.executescript('create table t(x); insert into t values (7)')
first = open('lock', 'w'); fcntl.flock(first, fcntl.LOCK_EX)
try: fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB); raise SystemExit('locked twice')
except BlockingIOError: pass
os.link('lock', 'link'); os.rename('link', 'renamed'); os.unlink('lock'); os.unlink('renamed')
first.truncate(5); assert os.fstat(first.fileno()).st_size == 5
server = socket.socket(socket.AF_UNIX); server.bind('socket'); server.listen()
socket.socket(socket.AF_UNIX).connect('socket')
with open('sparse', 'wb') as sparse: sparse.seek(1 << 30); sparse.write(b'x')""#;
    succeeds(&mut sh(script));
    let files = KEPT.fixture.0.join("work/files");
    let database = rusqlite::Connection::open(files.join("db")).unwrap();
    let stored: u8 = database
        .query_row("select x from t", [], |row| row.get(0))
        .unwrap();
    assert_eq!(stored, 7);
    let sparse = files.join("sparse").metadata().unwrap();
    assert!(sparse.len() > 1 << 30 && sparse.blocks() < 1000);
}

#[test]
fn the_lab_can_visit_more_files_than_the_host_may_open() {
    let many = KEPT.fixture.0.join("unshared/many");
    fs::create_dir(&many).unwrap();
    for name in 0..3 * OPEN_FILES {
        fs::write(many.join(name.to_string()), "").unwrap();
    }
    let found = succeeds(&mut sh("find ../unshared/many -type f -empty | wc -l"));
    assert_eq!(found, format!("{}\n", 3 * OPEN_FILES));
}

#[test]
fn code_that_is_read_into_the_page_of_other_code_is_what_runs() {
    let folder = KEPT.fixture.0.join("unshared/code");
    fs::create_dir(&folder).unwrap();
    for number in 0..10 {
        // mov eax, number; ret
        let function = [0xb8, number, 0, 0, 0, 0xc3];
        fs::write(folder.join(number.to_string()), function).unwrap();
    }
    // Each file leaves the page cache once it has run, so the next is read into the same page.
    let call_each = r#"
import ctypes, mmap, os
for number in range(10):
    with open(f"../unshared/code/{number}", "rb") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC) as page:
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            print(ctypes.CFUNCTYPE(ctypes.c_int)(address)(), end="")
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
"#;
    let mut python = KEPT
        .fixture
        .skep(&["lab", "--", "python3", "-c", call_each]);
    assert_eq!(succeeds(&mut python), "0123456789");
}

#[test]
fn a_kept_lab_sees_a_file_that_the_host_has_just_changed() {
    let file = KEPT.fixture.0.join("unshared/program");
    let draft = KEPT.fixture.0.join("unshared/draft");
    for (round, in_place) in [true, true, false, true].into_iter().enumerate() {
        let content = format!("echo {round}");
        if in_place {
            fs::write(&file, content).unwrap();
        } else {
            fs::write(&draft, content).unwrap();
            fs::rename(&draft, &file).unwrap();
        }
        assert_eq!(
            succeeds(&mut sh(". ../unshared/program")),
            format!("{round}\n")
        );
    }
}

#[test]
fn a_detached_colony_runs_on_in_a_kept_lab_and_the_host_knows_it() {
    let id = succeeds(&mut sh(
        "skep run --detach --no-repo --memory 128M -- sleep 1000",
    ));
    let on_host = |command: &[&str]| KEPT.fixture.skep(&[command, &[id.trim()]].concat());
    let status = succeeds(&mut on_host(&["status"]));
    assert!(status.contains("running"), "{status}");
    ends(&mut on_host(&["rm", "--force"]), 2, "skep lab -- skep stop");
    ends(&mut sh(&format!("skep stop {id}")), 0, "stopped");
    assert!(succeeds(&mut on_host(&["status"])).contains("stopped"));
}

#[test]
fn signals_reach_a_job_that_reads_none_of_its_input() {
    for (sent, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")] {
        let mut command = sh(&format!(
            "trap 'echo caught >&2; exit 9' {name}; echo ready; while :; do sleep 1; done"
        ));
        let (child, _stdout, _) = started(command.stdin(File::open("/dev/zero").unwrap()));
        signal(child.id(), sent);
        assert_ended(&child.wait_with_output().unwrap(), 9, "caught");
    }
}

#[test]
fn a_job_ends_when_its_caller_is_killed_or_stops_reading() {
    let (mut child, _stdout, pid) = started(&mut sh("echo $$; exec sleep 1000"));
    child.kill().unwrap();
    child.wait().unwrap();
    succeeds(&mut sh(&format!(
        "timeout 300 tail --pid={} -f /dev/null",
        pid.trim()
    )));

    let (mut child, stdout, _) = started(&mut sh("exec yes"));
    drop(stdout);
    assert_eq!(child.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

#[test]
fn a_caller_on_a_terminal_gives_the_job_one_and_gets_its_own_back() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(rustix::pty::openpt(flags).unwrap());
    rustix::pty::unlockpt(&terminal).unwrap();
    let size = Winsize {
        ws_row: 31,
        ws_col: 97,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&terminal, size).unwrap();
    let end = || rustix::pty::ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let script = r#"echo apart >&2; exec awk -v size="$(stty size)" 'BEGIN { print size; fflush(); getline }'"#;
    let child = sh(script)
        .stdin(end())
        .stdout(end())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(&terminal).read_line(&mut line).unwrap();
    assert_eq!(line, "31 97\r\n");
    (&terminal).write_all(b"\x03").unwrap();
    assert_ended(&child.wait_with_output().unwrap(), 130, "apart\n");
    let modes = tcgetattr(end()).unwrap().local_modes;
    assert!(modes.contains(LocalModes::ICANON));
}

#[test]
fn ports_lead_both_ways_between_the_loopbacks() {
    let script = format!(
        r#"python3 -uc "
import socket
server = socket.create_server(('127.0.0.1', {SERVER_IN_LAB})); print('ready')
heard = server.accept()[0].makefile('rb').read()
socket.create_connection(('127.0.0.1', {WAY_TO_HOST})).sendall(heard.upper())""#
    );
    let (child, _stdout, _) = started(&mut sh(&script));
    let mut into_lab = TcpStream::connect(("127.0.0.1", KEPT.into_lab)).unwrap();
    into_lab.write_all(b"hello").unwrap();
    into_lab.shutdown(Shutdown::Write).unwrap();
    assert_ended(&child.wait_with_output().unwrap(), 0, "");

    let (mut from_lab, _) = KEPT.on_host.accept().unwrap();
    let mut answer = String::new();
    from_lab.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "HELLO");
}

#[test]
fn a_kept_lab_says_what_it_lacks_and_is_for_its_owner_alone() {
    let fixture = &KEPT.fixture;
    ends(
        &mut fixture.skep(&["lab", "--rw", "../unshared", "--", "true"]),
        2,
        "unshared; run `skep lab --stop`",
    );
    ends(
        &mut fixture.skep(&["lab", "--net", "--", "true"]),
        2,
        "a network card",
    );
    ends(
        sh("true").current_dir(fixture.0.join("unshared")),
        0,
        "the current folder is read-only",
    );
    assert_eq!(
        fixture.0.join("home/lab.sock").metadata().unwrap().mode() & 0o077,
        0
    );
}

#[test]
fn bad_flags_are_refused_before_a_lab_starts() {
    let root = tempfile::tempdir().unwrap();
    let fixture = Fixture::new(root.path());
    ends(&mut fixture.skep(&["lab"]), 2, "<CMD>");
    ends(
        &mut fixture.skep(&["lab", "--rw", "missing", "--", "true"]),
        2,
        "cannot share missing",
    );
    ends(
        &mut fixture.skep(&["lab", "--forward", "70000", "--", "true"]),
        2,
        "a port from 1 to 65535",
    );
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    ends(
        &mut fixture.skep(&["lab", "--forward", &port, "--", "true"]),
        125,
        "cannot listen on",
    );
    ends(
        fixture.sh("true").env("PATH", "/nowhere"),
        125,
        "install the package qemu-system-x86",
    );
    ends(
        &mut fixture.skep(&["setup", "--image", "nope"]),
        2,
        "the images are: base",
    );
}

#[test]
fn a_kept_lab_that_died_is_reported_and_replaced_and_stop_leaves_nothing() {
    let fixture = Fixture::new(&tempfile::tempdir().unwrap().keep());
    let mut janitor = fixture.janitor();
    let socket = fixture.0.join("home/lab.sock");
    fs::create_dir(fixture.0.join("home")).unwrap();
    // A socket that nothing listens on, as a lab that died leaves it.
    drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());

    let script = "ls /sys/class/net | xargs; exec sleep 1000";
    let (child, _stdout, cards) =
        started(&mut fixture.skep(&["lab", "--keep", "--net", "--", "sh", "-c", script]));
    assert_eq!(cards, "eth0 lo\n");
    let [_, qemu] = lab_processes(&child);
    ends(&mut fixture.skep(&["lab", "--stop"]), 0, "has stopped");
    assert!(is_gone(qemu) && !socket.exists());
    assert_ended(
        &child.wait_with_output().unwrap(),
        125,
        "starting another\nskep: the lab died: it was stopped",
    );
    ends(
        &mut fixture.skep(&["lab", "--stop"]),
        0,
        "no lab is running",
    );
    janitor.wait().unwrap();
}

#[test]
fn a_frozen_lab_is_reported_as_dead_and_cleared_away() {
    let root = tempfile::tempdir().unwrap();
    let mut command = Fixture::new(root.path()).skep(&[
        "lab",
        "--watchdog=15",
        "--",
        "sh",
        "-c",
        "echo; sleep 1000",
    ]);
    let (child, _stdout, _) = started(&mut command);
    let processes = lab_processes(&child);
    signal(processes[1], Signal::STOP);
    assert_ended(
        &child.wait_with_output().unwrap(),
        125,
        "the lab died: it was silent for 15 s",
    );
    assert!(processes.into_iter().all(is_gone));
}

#[test]
fn an_unprivileged_user_gets_kvm_owns_what_it_writes_and_leaves_nothing() {
    let root = tempfile::tempdir().unwrap();
    let fixture = Fixture::new(root.path());
    // That user may be unable to read this checkout or this cache.
    let copy = r#"mkdir -p ../cache/assets ../tmp; cp -r "$SKEP_CACHE"/assets/lab-kernel-* ../cache/assets; cp "$0" ..
                  [ "$(id -u)" != 0 ] || chown -R 65534:65534 .."#;
    succeeds(fixture.command("sh").args(["-ec", copy, SKEP]));
    let owner = fixture.0.metadata().unwrap();

    let mut command = fixture.command(fixture.0.join("skep"));
    command.args([
        "lab",
        "--",
        "sh",
        "-ec",
        ": <> /dev/kvm; umask 077; id -u | tee /dev/stderr mine; cat",
    ]);
    command
        .env("SKEP_CACHE", fixture.0.join("cache"))
        .env("TMPDIR", fixture.0.join("tmp"));
    let (child, _stdout, uid) = started(
        command
            .uid(owner.uid())
            .gid(owner.gid())
            .stdin(Stdio::piped()),
    );
    let processes = lab_processes(&child);
    assert_ended(&child.wait_with_output().unwrap(), 0, &uid);

    assert!(owner.uid() != 0 && uid == format!("{}\n", owner.uid()));
    let mine = fixture.0.join("work/mine").metadata().unwrap();
    assert_eq!(mine.uid(), owner.uid());
    assert_eq!(mine.mode() & 0o777, 0o600);
    assert!(processes.into_iter().all(is_gone));
    let entries = |folder| fs::read_dir(fixture.0.join(folder)).unwrap().count();
    assert_eq!(
        [entries("tmp"), entries("home"), entries("cache")],
        [0, 0, 1]
    );
}
