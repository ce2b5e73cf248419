//! Who chooses the sandbox, and what it refuses.

use crate::host::{Host, NATIVE};
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

#[test]
fn a_repository_cannot_choose_the_sandbox() {
    let user = User::with(&[(".skep/config.toml", NATIVE)]);
    let shown = user.skep(&["config", "effective"]);
    assert_has(&shown.stdout, "runs in the sandbox `vm`");
    let said = shown.stdout + &shown.stderr;
    assert_has(&said, "`sandbox.backend` is ignored");
}

#[test]
fn the_effective_config_names_the_sandbox_of_the_flag() {
    let shown = User::with(&[]).skep(&["config", "effective", "--sandbox", "native"]);
    assert_has(&shown.stdout, "`native`, which trusts the host's kernel");
}

#[test]
fn a_host_without_kvm_is_never_given_the_native_sandbox_unasked() {
    let user = User::with(&[]);
    let script = r#"if [ -e /dev/kvm ]; then mount --bind /dev/null /dev/kvm; fi
        exec "$0" run -- echo ran"#;
    let mut command = user.command("unshare");
    command.args(["--map-root-user", "--mount", "--net", "sh", "-ec", script]);
    let ran = Ran::from(command.arg(env!("CARGO_BIN_EXE_skep")).output().unwrap());
    assert_has(&ran.stderr, "`--sandbox native`");
    assert_lacks(&ran.stdout, "ran");
    assert!(user.colonies().is_empty());
}

#[test]
fn an_unknown_sandbox_is_refused_with_those_that_there_are() {
    let ran = User::with(&[]).run(&["--sandbox", "jail"], "true");
    ran.ends(
        2,
        "--sandbox: \"jail\" is not a sandbox; use `vm`, `native`, `oci` or `external`",
    );
}

#[test]
fn what_the_sandbox_cannot_enforce_is_refused_before_there_is_a_colony() {
    let host = Host::new(&[], "");
    for (key, value) in [
        ("colony.programs", "['sh']"),
        ("colony.docker", "true"),
        ("colony.user", "'app'"),
        ("colony.on", "'fleet'"),
    ] {
        host.user.configure(&format!("{NATIVE}\n{key} = {value}"));
        host.run(&[], "true").ends(2, &format!("(`{key}`)"));
    }
    assert!(host.user.colonies().is_empty());
}

#[test]
fn the_controls_cannot_be_turned_off() {
    let ran = Host::new(&[], NATIVE).run(&["--hostile-guest"], "echo ran");
    assert_ne!(ran.code, Some(0));
    assert_lacks(&ran.stdout, "ran");
}

#[test]
fn the_doctor_names_the_sandbox_and_runs_a_colony_in_it() {
    let report = Host::new(&[], "").skep(&["doctor", "--sandbox", "native"]);
    let report = report.ok().stdout;
    assert_has(&report, "warn  sandbox          `native` trusts");
    assert_has(&report, "ok    colony");
}
