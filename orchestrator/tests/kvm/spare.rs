//! The spare that a colony leaves: whom it serves, what it holds, and when it ends.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

/// What `--timings` says of a start from a spare.
const FROM_SPARE: &str = "a spare's VM";
const PATIENCE: Duration = Duration::from_secs(600);

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    first: Ran,
    /// The names of the spare's processes.
    processes: Vec<String>,
    /// Those of their memory holds, of a text that they must have and of the first caller's own.
    texts_held: Vec<String>,
    /// Where their descriptors lead.
    descriptors: String,
    first_colony: String,
    second: Ran,
    other_machine: Ran,
    after_kill: Ran,
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "{what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// The names and ids of the spare's processes, once all have started.
fn await_spare(user: &User) -> Vec<(String, i32)> {
    let has = |name: &str| user.processes_of("spare").iter().any(|own| own.0 == name);
    wait_until("no spare starts", || has("skep-vmm") && has("skep-broker"));
    user.processes_of("spare")
}

fn await_no_spare(user: &User) {
    wait_until("the spare stays", || user.processes_of("spare").is_empty());
    assert_eq!(
        fs::read_dir(user.path(".local/state/skep/spares"))
            .unwrap()
            .count(),
        0
    );
}

/// All that a process can write to, apart from its guest's memory.
fn memory_of(pid: i32) -> Vec<u8> {
    let mut memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut bytes = Vec::new();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    for line in maps.lines() {
        if !line.contains(" rw-p ") || line.contains(".snapshot") {
            continue;
        }
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        memory.seek(SeekFrom::Start(start)).unwrap();
        // A mapping may have gone since it was listed.
        let _ = (&memory).take(end - start).read_to_end(&mut bytes);
    }
    bytes
}

fn descriptors_of(pid: i32) -> String {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
    targets
        .map(|path| format!("{}\n", path.display()))
        .collect()
}

fn timed(user: &User, flags: &[&str], script: &str) -> Command {
    user.run_command(&[&["--timings"], flags].concat(), script)
}

fn finish(command: &mut Command) -> Ran {
    Ran::from(command.output().unwrap()).ok()
}

fn story() -> Observed {
    let user = User::with(&[]);
    // The answer says whether the proxy may dial: nothing listens there.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://service.test:{}", port.local_addr().unwrap().port());
    drop(port);
    let facts = format!(
        "cat README.md; ls /mark /data || :; echo \"[$MARK]\" \"[$KEY]\"; touch /mark
         sed -n 3p $NODE_EXTRA_CA_CERTS; tail -n3 $NODE_EXTRA_CA_CERTS | head -n1
         curl -so /dev/null -w '%{{http_code}}\\n' {origin}"
    );

    let canary = format!("canary-{}-", std::process::id()).repeat(3);
    user.write("data/of-the-first", "");
    let flags = format!(
        "--secret KEY@api.example.com --env MARK={canary}mark --mount ../data:/data \
         --allow {origin} --resolve service.test=127.0.0.1"
    );
    let mut first = timed(&user, &Vec::from_iter(flags.split_whitespace()), &facts);
    let first = finish(
        first
            .env("KEY", format!("{canary}key"))
            .env("OTHER", &canary),
    );
    let first_colony = user.newest("id");

    let spare = await_spare(&user);
    let (mut texts_held, mut descriptors) = (Vec::new(), String::new());
    // A colony's processes hide both from their own user.
    if rustix::process::geteuid().is_root() {
        let memory: Vec<u8> = spare.iter().flat_map(|own| memory_of(own.1)).collect();
        let texts = ["vmlinux", &canary, "service.test", &first_colony];
        let held = texts
            .into_iter()
            .filter(|text| memchr::memmem::find(&memory, text.as_bytes()).is_some());
        texts_held = held.map(String::from).collect();
        descriptors = spare.iter().map(|own| descriptors_of(own.1)).collect();
    } else {
        fs::read(format!("/proc/{}/environ", spare[0].1)).unwrap_err();
        texts_held.push("vmlinux".into());
    }

    // The secret comes from the new caller's environment.
    user.sh("echo changed >README.md; git commit -qam Change");
    let flags = ["--secret", "KEY@api.example.com"];
    let second = finish(timed(&user, &flags, &facts).env("KEY", "another-made-up-value"));

    await_spare(&user);
    let other_machine = finish(&mut timed(
        &user,
        &["--no-repo", "--memory", "288M"],
        "true",
    ));

    for (_, pid) in await_spare(&user) {
        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    }
    let after_kill = finish(&mut timed(
        &user,
        &["--no-repo", "--memory", "288M"],
        "true",
    ));

    Observed {
        first,
        processes: spare.into_iter().map(|own| own.0).collect(),
        texts_held,
        descriptors,
        first_colony,
        second,
        other_machine,
        after_kill,
    }
}

#[test]
fn the_next_colony_starts_from_the_spare() {
    assert_lacks(&STORY.first.stderr, FROM_SPARE);
    assert_has(&STORY.second.stderr, FROM_SPARE);
    assert!(STORY.processes.contains(&"skep-spare".to_owned()));
}

#[test]
fn a_spare_holds_nothing_of_the_last_callers() {
    assert_eq!(STORY.texts_held, ["vmlinux"]);
    assert_lacks(&STORY.descriptors, &STORY.first_colony);
    assert_lacks(&STORY.descriptors, "/repo");
}

#[test]
fn a_colony_from_a_spare_has_only_its_own_files_variables_rules_and_ca() {
    let first = Vec::from_iter(STORY.first.stdout.lines());
    let second = Vec::from_iter(STORY.second.stdout.lines());
    assert_eq!(first[..3], ["hello", "/data:", "of-the-first"]);
    assert_eq!(first[6], "502");

    assert_eq!(second[0], "changed");
    assert!(second[1].starts_with("[] [") && !second[1].ends_with("[]"));
    assert_lacks(second[1], "another-made-up-value");
    assert_ne!(second[3], first[5]);
    assert_eq!(second[4], "403");
}

#[test]
fn a_colony_of_another_machine_starts_without_the_spare() {
    assert_lacks(&STORY.other_machine.stderr, FROM_SPARE);
}

#[test]
fn a_spare_that_was_killed_keeps_no_colony_from_starting() {
    assert_lacks(&STORY.after_kill.stderr, FROM_SPARE);
}

#[test]
fn a_spare_ends_when_the_config_changes_and_none_follows_once_they_are_off() {
    let user = User::with(&[]);
    user.run(&["--no-repo"], "true").ok();
    await_spare(&user);
    user.configure("queue.spare = false");
    await_no_spare(&user);

    user.run(&["--no-repo"], "true").ok();
    wait_until("the keeper stays", || user.processes().is_empty());
    assert_eq!(user.processes_of("spare"), []);
}

#[test]
fn a_spare_gives_way_to_a_colony_that_is_queued() {
    let user = User::with(&[]);
    user.configure("queue.memory = '512M'");
    let mut running = user.hold(&["--no-repo"], ":");
    user.run(&["--no-repo"], "true").ok();
    await_spare(&user);

    // One that boots cold does not call the spare, and so does not end it by not fitting.
    let mut queued = user.run_command(&["--detach", "--no-repo", "--memory", "512M"], "true");
    let id = finish(queued.env("SKEP_COLD_BOOT", "1")).stdout;
    user.await_status(id.trim(), "queued");
    await_no_spare(&user);

    user.skep(&["stop", id.trim()]).ok();
    running.stdin = None;
    running.wait().unwrap();
}
