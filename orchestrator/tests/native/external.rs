//! The sandbox `external`. Its platform is bubblewrap, with the host's programs and two folders that
//! last from one colony to the next.

use std::fs;
use std::process::Stdio;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::{Host, await_that};
use crate::story::{assert_has, assert_lacks};
use crate::user::Ran;
use crate::verify::open_vectors;

/// It shares the host's processes and loopback, so what keeps a command from them is not namespaces.
const BUBBLEWRAP: &str = "bwrap --die-with-parent --unshare-user --uid 1000 --ro-bind /usr /usr --ro-bind /etc /etc \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --bind /proc /proc --dev /dev --setenv PATH /usr/bin";

const AGENT: &str = "
setup.commands = ['echo installed > ~/tool']
checks.run = ['grep -q installed ~/tool']
[agent.scripted]
stream = 'claude'
folder = '~/agent'
command = 'sh /harness/agent/run.sh first'
resume = 'sh /harness/agent/run.sh again'
";

/// `more` are further arguments for bubblewrap, in which `~` is the user's home.
fn on_platform(more: &str, config: &str) -> Host {
    let host = Host::new(&[(".env", "hidden"), (".skep/notes", "pinned")], "");
    host.user.sh("mkdir ../workspace ../harness ../meeting");
    let command = format!(
        "{BUBBLEWRAP} --bind ~/workspace /workspace --bind ~/harness /harness --ro-bind ~/meeting ~/meeting {more}"
    );
    let home = host.user.path("");
    let command = command.replace("~/", home.to_str().unwrap());
    host.user.configure(&format!(
        "sandbox = {{ backend = 'external', trust-platform = true, folder = '~/meeting', command = '{command}' }}\n{config}"
    ));
    host
}

fn contained() -> Host {
    on_platform("", "")
}

/// The user's home is mounted there, under another name.
fn exposed() -> Host {
    on_platform("--ro-bind ~/ /srv/host", "")
}

fn is_cleared(host: &Host) -> bool {
    host.user
        .sh("find ../workspace ../harness -mindepth 1")
        .is_empty()
}

fn diff(host: &Host) -> String {
    host.skep(&["diff", &host.user.newest("id")]).ok().stdout
}

fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn it_needs_the_operators_acknowledgement() {
    let host = Host::new(&[], "");
    let ran = host.run(&["--sandbox=external"], "echo ran");
    assert_eq!(
        ran.ends(2, "set `sandbox.trust-platform = true`").stdout,
        ""
    );
}

#[test]
fn a_repository_can_neither_acknowledge_nor_name_the_command() {
    let config = "[sandbox]\ntrust-platform = true\ncommand = 'touch ran'";
    let host = Host::new(&[(".skep/config.toml", config)], "");
    host.run(&["--sandbox=external"], "true")
        .ends(2, "`sandbox.trust-platform = true`");
}

#[test]
fn what_needs_a_mount_or_an_image_is_refused() {
    let host = contained();
    host.run(&["--mount=../meeting:/mnt"], "true")
        .ends(2, "(`colony.mounts`)");
    host.run(&["--image=debian"], "true")
        .ends(2, "(`colony.image`)");
}

static WORK: LazyLock<Work> = LazyLock::new(work);

struct Work {
    run: Ran,
    published: String,
    sandbox: String,
    ledger: Ran,
    follow_up: Ran,
    doctor: Ran,
    is_cleared: bool,
}

fn work() -> Work {
    let host = on_platform("", AGENT);
    let user = &host.user;
    user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
    let task = "cat ~/tool >> README.md; say done #";
    let run = host.skep(&["run", "--publish", "--agent=scripted", task]);

    let id = user.newest("id");
    Work {
        run,
        published: user.sh(&format!(
            "git -C ../origin.git show skep/{id}:README.md || true"
        )),
        sandbox: user.newest("sandbox"),
        ledger: host.skep(&["ledger", "show"]),
        follow_up: host.skep(&["ask", &id, "say $(cat /harness/home/turns)"]),
        doctor: host.skep(&["doctor"]),
        is_cleared: is_cleared(&host),
    }
}

#[test]
fn an_agents_work_on_a_platform_is_set_up_checked_and_published() {
    WORK.run.assert_ends(0, "pushed");
    assert_eq!(WORK.published, "hello\ninstalled\n");
}

#[test]
fn an_agent_on_a_platform_is_followed_up() {
    assert_has(&WORK.follow_up.assert_ok().stdout, "first again");
}

#[test]
fn the_run_says_that_it_trusts_the_platform() {
    assert_has(&WORK.run.stderr, "`external` trusts the platform");
}

#[test]
fn the_record_the_ledger_and_the_doctor_name_the_sandbox_external() {
    assert_eq!(WORK.sandbox, "external");
    assert_has(&WORK.ledger.stdout, "from the sandbox external");
    assert_has(
        &WORK.doctor.assert_ok().stdout,
        "warn  sandbox          `external` trusts",
    );
}

#[test]
fn nothing_of_a_colony_stays_on_the_platform() {
    assert!(WORK.is_cleared);
}

#[test]
fn a_platform_that_shows_skeps_folders_gets_no_secret() {
    let host = exposed();
    let mut run = host.command(&["run", "--secret=KEY@service.test", "--", "echo", "ran"]);
    let ran = Ran::from(run.env("KEY", "made-up".repeat(4)).output().unwrap());
    assert_eq!(
        ran.ends(3, "refuses secrets, as its command can read")
            .stdout,
        ""
    );
}

#[test]
fn a_platform_that_shows_skeps_folders_gets_no_secret_at_a_resume() {
    let host = exposed();
    host.run(&[], "true").ok();
    let id = host.user.newest("id");
    let mut resume = host.command(&[
        "resume",
        &id,
        "--secret=KEY@service.test",
        "--",
        "echo",
        "ran",
    ]);
    let ran = Ran::from(resume.env("KEY", "made-up".repeat(4)).output().unwrap());
    assert_has(&ran.stderr, "refuses secrets");
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_platform_that_shows_skeps_folders_gets_no_providers_key() {
    let host = exposed();
    let mut run = host.command(&["run", "--provider=anthropic", "--", "true"]);
    run.env("ANTHROPIC_API_KEY", "made-up".repeat(4));
    Ran::from(run.output().unwrap()).ends(3, "refuses providers' keys");
}

#[test]
fn a_command_that_is_not_contained_at_all_is_found_to_read_skeps_processes() {
    let host = Host::new(
        &[],
        "sandbox = { backend = 'external', trust-platform = true }",
    );
    host.run(&["--publish"], "true")
        .ends(3, "and skep's processes");
    assert!(host.user.colonies().is_empty());
}

#[test]
fn work_from_a_platform_that_showed_skeps_folders_is_never_published() {
    let host = exposed();
    host.run(&[], "echo work > work").ok();
    let original = host.user.newest("id");
    let fork = host.skep(&["fork", &original]).ok().stdout;
    for id in [&original, fork.trim()] {
        host.skep(&["publish", id])
            .ends(3, "take its work with `skep apply`");
    }
}

#[test]
fn a_command_that_does_not_run_the_probe_proves_nothing() {
    let config = "sandbox = { backend = 'external', trust-platform = true, command = 'true' }";
    Host::new(&[], config)
        .run(&["--publish"], "true")
        .ends(125, "has not run the probe");
}

#[test]
fn a_command_that_passes_on_no_input_is_told_so() {
    let host = on_platform(r#"sh -c "exec \"$@\" < /dev/null" sh"#, "");
    host.run(&[], "true").ends(125, "take `-i` for that");
}

#[test]
fn the_proxy_lets_through_only_what_is_allowed() {
    let flags = [
        "--allow=http://open.test:8001",
        "--resolve=open.test=127.0.0.1",
    ];
    let ran = contained().run(
        &flags,
        "curl -s http://open.test:8001/ http://open.test:8002/",
    );
    assert_eq!(ran.stdout.matches("greetings").count(), 1, "{ran:?}");
}

#[test]
fn a_change_to_a_pinned_path_is_dropped_and_named() {
    let host = contained();
    let ran = host.run(&[], "echo x > .skep/notes; mkdir .CLAUDE; echo x > free");
    assert_has(
        &ran.ok().stderr,
        "pinned paths are dropped:\n        .CLAUDE\n        .skep\n",
    );
    assert_eq!(
        host.resume("ls -A; cat .skep/notes").ok().stdout,
        ".git\n.skep\nREADME.md\nfree\npinned"
    );
}

#[test]
fn a_resume_has_the_commits_the_home_and_the_unreadable_files_of_the_last_run() {
    let host = contained();
    let script = "git commit -qm Second --allow-empty; echo own > ~/file; mkdir dark; echo x > dark/x; chmod 0 dark/x dark";
    assert_lacks(&host.run(&[], script).ok().stderr, "pinned");
    let resumed = host.resume("git log -1 --format=%s; cat ~/file dark/x");
    assert_eq!(resumed.ok().stdout, "Second\nown\nx\n");
}

#[test]
fn a_live_colonys_files_are_never_read_from_the_hosts_old_copy() {
    let host = contained();
    let mut colony = host.hold(&[], "echo new > README.md");
    let id = host.user.newest("id");
    host.skep(&["cp", &format!("{id}:README.md"), "../copy"])
        .ok();
    host.skep(&["diff", &id]).ends(2, "are on the platform");
    colony.wait().unwrap();
    assert_eq!(fs::read_to_string(host.user.path("copy")).unwrap(), "new\n");
}

#[test]
fn a_second_colony_leaves_the_first_ones_files_alone() {
    let host = contained();
    let mut colony = host.hold(&[], "echo work > work");
    host.run(&[], "true")
        .ends(125, "another colony runs on the platform");
    colony.wait().unwrap();
    assert_has(&diff(&host), "+work");
}

#[test]
fn files_that_the_platform_has_already_are_left_alone() {
    let host = contained();
    host.user.write("workspace/theirs", "kept");
    host.run(&[], "true")
        .ends(125, "/workspace on the platform is not empty");
    assert!(host.user.path("workspace/theirs").exists());
}

#[test]
fn what_a_command_leaves_running_is_ended() {
    let ran = contained().run(
        &[],
        "setsid sh -c 'sleep 1000 & echo $!; wait' > pid & until [ -s pid ]; do :; done; cat pid",
    );
    let process = format!("/proc/{}", ran.ok().stdout.trim());
    assert!(!std::path::Path::new(&process).exists());
}

#[test]
fn the_work_comes_back_though_the_keeper_is_killed() {
    let host = contained();
    let mut colony = host.hold(&[], "echo work > work");
    let processes = host.user.processes();
    let (_, keeper) = processes
        .iter()
        .find(|(name, _)| name == "skep-keeper")
        .unwrap();
    kill(*keeper);
    colony.wait().unwrap();

    let returned = host.user.colony_folder().join("returned");
    await_that("the files come back", || !returned.exists());
    assert_has(&diff(&host), "+work");
}

#[test]
fn a_guest_that_is_killed_fails_the_run_and_leaves_its_work_on_the_platform() {
    let host = contained();
    let kill_init = "echo work > work; kill -KILL $(cut -d ' ' -f 4 /proc/$PPID/stat)";
    host.run(&[], kill_init)
        .ends(125, "still in /workspace and /harness there");
    assert!(host.user.path("workspace/work").exists());
}

#[test]
fn a_dropped_change_to_a_pinned_path_is_in_the_events() {
    let host = contained();
    host.run(&[], "echo x > .skep/notes").ok();
    let events = host.skep(&["logs", "--events", &host.user.newest("id")]);
    assert_has(&events.ok().stdout, ".skep");
}

#[test]
fn a_port_is_not_forwarded_to_its_own_number() {
    contained()
        .run(&["--port=8123"], "true")
        .ends(2, "only as HOST:GUEST");
}

#[test]
fn a_stop_while_the_guest_starts_is_clean() {
    // This holds the guest back, and not the probe, until there is a file `go`.
    let wait = r#"sh -c "[ \"$2\" = --probe ] || { touch /gate/waits; until [ -e /gate/go ]; do sleep 0.1; done; }; exec \"$@\"" sh"#;
    let host = on_platform(&format!("--bind ~/gate /gate {wait}"), "");
    host.user.sh("mkdir ../gate");
    let mut run = host.command(&["run", "--", "sleep", "1000"]);
    let mut colony = run.stderr(Stdio::null()).spawn().unwrap();
    await_that("the guest waits", || host.user.path("gate/waits").exists());

    let processes = host.user.processes();
    let (_, keeper) = processes
        .iter()
        .find(|(name, _)| name == "skep-keeper")
        .unwrap();
    kill_process(Pid::from_raw(*keeper).unwrap(), Signal::TERM).unwrap();
    host.user.write("gate/go", "");
    colony.wait().unwrap();
    assert_eq!(host.user.newest("status"), "stopped");
    assert_eq!(host.user.newest("synced"), "true");
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_costs_no_other() {
    let host = contained();
    let too_deep =
        "name=$(printf %0250d 0); for level in $(seq 17); do mkdir $name; cd -P $name; done";
    let ran = host.run(
        &[],
        &format!("echo work > work; cd /harness/out; {too_deep}"),
    );
    assert_has(&ran.ok().stderr, "could not be read on the platform");
    assert_eq!(host.user.newest("synced"), "false");
    assert_has(&diff(&host), "+work");
}

#[test]
fn a_change_that_keeps_a_files_size_and_time_comes_back() {
    let host = contained();
    host.run(
        &[],
        "cp -p README.md ~/; echo jello > README.md; touch -r ~/README.md README.md",
    )
    .ok();
    assert_has(&diff(&host), "+jello");
}

#[test]
fn what_is_removed_or_replaced_on_the_platform_is_so_on_the_host() {
    let host = contained();
    host.run(&[], "mkdir -p a/b c; touch a/b/x a/y d; ln -s a e")
        .ok();
    host.resume("rm -r a/b c d e README.md; touch c; mkdir d; ln -s c e")
        .ok();
    let listed = host.resume("find . -name '.?*' -prune -o -printf '%p %y%l\\n' | sort");
    assert_eq!(
        listed.ok().stdout,
        ". d\n./a d\n./a/y f\n./c f\n./d d\n./e lc\n"
    );
}

#[test]
fn set_up_is_not_said_to_change_the_files_that_it_left_alone() {
    assert_lacks(&WORK.run.stderr, "changed");
}

#[test]
fn a_stop_at_which_no_files_come_back_is_not_clean() {
    let host = contained();
    let mut colony = host.hold(&[], "truncate -s 2T large");
    let _input = colony.stdin.take();
    let id = host.user.newest("id");
    host.skep(&["stop", &id]).ok();
    colony.wait().unwrap();
    assert_eq!(host.user.newest("synced"), "false");
}

#[test]
fn nothing_uses_the_old_files_of_a_colony_whose_new_ones_are_held_up() {
    let host = contained();
    host.run(&[], "truncate -s 2T large")
        .ends(125, "more than 1 TiB");
    let id = host.user.newest("id");
    let place = format!("{id}:/workspace/");
    for command in [
        &["diff", &id][..],
        &["fork", &id],
        &["publish", "--unclean", &id],
        &["cp", "README.md", &place],
    ] {
        host.skep(command).ends(2, "are on the platform");
    }
}

#[test]
fn a_check_that_finds_the_platform_exposed_stops_the_publishing() {
    let host = on_platform("--ro-bind-try ~/later /srv/host", "checks.run = ['true']");
    host.run(&[], "echo work > work").ok();
    host.user.sh("ln -s . ../later");
    let ran = host.skep(&["publish", &host.user.newest("id")]);
    ran.ends(3, "as its command could read");
}

#[test]
fn every_vector_that_the_sandbox_external_promises_holds() {
    let report = contained().skep(&["verify", "--json"]);
    assert_eq!(open_vectors(report, "external").len(), 11);
}

#[test]
fn verify_finds_the_breach_on_a_platform_that_shows_skeps_folders() {
    let report = exposed().skep(&["verify"]).ends(3, "1 breached");
    assert_has(&report.stdout, "BREACHED  host files");
}
