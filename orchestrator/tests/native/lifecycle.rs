//! Stops, resumes and copies, and what is left when a process dies.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::{Host, NATIVE, await_that};
use crate::story::assert_has;

/// Changes the image's files in each way that an overlay records differently.
const CHANGES: &str = "echo new > /opt/new; echo soon > /tmp/soon; ln -s new /opt/link
    chmod 4710 /opt/new; touch -d @1000 /opt/new; mkfifo /opt/fifo
    rm /etc/issue; rm -r /etc/apt; mkdir /etc/apt";
const SHOW: &str = "cat /opt/link /tmp/soon; stat -c '%a %Y' /opt/new; test -p /opt/fifo
    test ! -e /etc/issue; ls /etc/apt";

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn is_running(pid: i32) -> bool {
    std::fs::read_link(Path::new(&format!("/proc/{pid}/ns/net"))).is_ok()
}

/// Kills the colony's process `name`, and waits until the others have ended too.
fn kill_one_of(host: &Host, name: &str) {
    let processes = host.user.processes();
    assert_eq!(processes.len(), 4, "{processes:?}");
    let (_, pid) = processes.iter().find(|(its, _)| its == name).unwrap();
    signal(*pid, Signal::KILL);
    await_that("every process ends", || {
        !processes.iter().any(|(_, pid)| is_running(*pid))
    });
}

#[test]
fn a_resume_has_the_files_that_the_last_run_left_outside_its_shares() {
    let host = Host::new(&[], NATIVE);
    host.run(&[], CHANGES).ok();
    assert_eq!(host.resume(SHOW).ok().stdout, "new\nsoon\n4710 1000\n");
}

/// Init adds to that file at each boot. The setting belongs to the colony's own UTS namespace, so
/// a write that did get through would change nothing of the host's.
#[test]
fn a_link_that_a_run_leaves_does_not_lead_the_next_init_into_proc() {
    let host = Host::new(&[], NATIVE);
    let file = "/root/.pki/nssdb/pkcs11.txt";
    host.run(&[], &format!("ln -sf /proc/sys/kernel/domainname {file}"))
        .ok();
    host.resume(&format!("test ! -L {file}")).ok();
}

#[test]
fn a_fork_keeps_the_sandbox_and_the_files_of_its_original() {
    let host = Host::new(&[], "");
    host.run(&["--sandbox", "native"], CHANGES).ok();
    let fork = host.skep(&["fork", &host.user.newest("id")]).ok().stdout;
    let resumed = host.skep(&["resume", fork.trim(), "--", "cat", "/opt/new"]);
    assert_eq!(resumed.ends(0, "sandbox `native`").stdout, "new\n");
}

#[test]
fn files_are_copied_in_and_out_while_it_runs_and_after() {
    let host = Host::new(&[], NATIVE);
    let mut colony = host.hold(&[], "true");
    let id = host.user.newest("id");
    host.skep(&["cp", "README.md", &format!("{id}:/opt/live")])
        .ok();
    colony.wait().unwrap();

    host.skep(&["cp", &format!("{id}:/opt/live"), "../out"])
        .ok();
    host.skep(&["cp", "../out", &format!("{id}:/opt/ended")])
        .ok();
    assert_eq!(host.resume("cat /opt/ended").ok().stdout, "hello\n");
}

#[test]
fn nothing_outlives_a_keeper_that_is_killed() {
    let host = Host::new(&[], NATIVE);
    let mut colony = host.hold(&[], "setsid sleep 1000 > /dev/null & true");
    kill_one_of(&host, "skep-keeper");
    colony.wait().unwrap();
    assert_eq!(host.user.newest("status"), "lost");
}

#[test]
fn a_run_that_dies_keeps_its_work_and_says_what_it_lost() {
    let host = Host::new(&[], NATIVE);
    host.run(&[], "echo first > /opt/kept").ok();
    let script = "echo work > work; echo second > /opt/kept; echo ready; cat";
    let id = host.user.newest("id");
    let resume = host.command(&["resume", &id, "--", "sh", "-ec", script]);
    let mut colony = crate::user::User::hold_command(resume);
    kill_one_of(&host, "skep-init");
    colony.wait().unwrap();

    let resumed = host.resume("cat work /opt/kept");
    let resumed = resumed.ends(0, "outside its shares is lost");
    assert_eq!(resumed.stdout, "work\nfirst\n");
}

#[test]
fn a_share_server_that_dies_ends_the_colony_and_is_named() {
    let host = Host::new(&[], NATIVE);
    let mut colony = host.hold(&[], "true");
    kill_one_of(&host, "skep-shares");
    colony.wait().unwrap();
    assert_has(&host.user.newest("reason"), "the share server failed");
}

#[test]
fn an_interrupt_stops_the_colony_cleanly() {
    let host = Host::new(&[], NATIVE);
    let mut colony = host.hold(&[], "echo kept > /opt/kept");
    let _input = colony.stdin.take();
    signal(colony.id() as i32, Signal::INT);
    assert_eq!(colony.wait().unwrap().code(), Some(130));
    assert_eq!(host.resume("cat /opt/kept").ok().stdout, "kept\n");
}

#[test]
fn a_command_that_ignores_signals_is_stopped_at_its_timeout() {
    let host = Host::new(&[], NATIVE);
    host.run(&["--timeout", "1s"], "trap '' TERM; sleep 1000")
        .ends(124, "stopped after 1s");
    assert_eq!(host.user.newest("synced"), "true");
}
