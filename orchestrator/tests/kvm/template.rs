//! Templates, as `skep run` makes and uses them.

mod reused;
mod shared;

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::user::{Ran, User};

/// A spare would have started from the template before a test has damaged that.
const NO_SPARE: &str = "queue.spare = false";

/// `skep run` with a cache of the user's own, which has the assets and at first no template.
fn run(user: &User, flags: &[&str], script: &str) -> Command {
    if fs::create_dir(user.path("cache")).is_ok() {
        let assets = Path::new(&std::env::var_os("SKEP_CACHE").unwrap()).join("assets");
        symlink(assets, user.path("cache/assets")).unwrap();
    }
    let mut command = user.run_command(&[&["--timings"], flags].concat(), script);
    command
        .env("SKEP_CACHE", user.path("cache"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// How a colony started.
#[derive(PartialEq)]
enum Start {
    /// It booted a kernel of its own.
    Cold,
    FromTemplate,
}

/// Runs `command`, and checks how its colony started.
#[track_caller]
fn finish(command: &mut Command, start: Start) -> Ran {
    let ran = Ran::from(command.output().unwrap()).ends(0, "guest: parked");
    let booted = ran.stderr.contains("guest: kernel");
    assert_eq!(booted, start == Start::Cold, "{}", ran.stderr);
    ran
}

#[track_caller]
fn only_template(user: &User) -> PathBuf {
    let mut found: Vec<_> = fs::read_dir(user.path("cache/templates"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() != "disk")
        .collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

#[test]
fn a_colony_boots_cold_when_told_to() {
    let user = User::with(&[]);
    let ran = finish(
        run(&user, &["--no-repo"], "true").env("SKEP_COLD_BOOT", "1"),
        Start::Cold,
    );
    assert!(!ran.stderr.contains("template") && !user.path("cache/templates").exists());
}

#[test]
fn a_colony_boots_cold_and_says_so_when_no_template_can_be_made() {
    let user = User::with(&[]);
    let mut command = run(&user, &["--no-repo"], "true");
    user.write("cache/templates", "in the way");
    finish(&mut command, Start::Cold).ends(0, "boots without a template");
}

/// Makes a template, and puts `code` in place of each page of init in it. The file keeps its time,
/// so it passes for whole.
fn spoil_template(user: &User, code: &[u8]) {
    const PAGE: usize = 4096;
    const NOP: u8 = 0x90;
    user.configure(NO_SPARE);
    finish(&mut run(user, &["--no-repo"], "true"), Start::FromTemplate);

    let initramfs = skep_guest::initramfs();
    let init = &initramfs[memchr::memmem::find(initramfs, b"\x7fELF").unwrap()..];
    let pages: HashSet<_> = init
        .chunks_exact(PAGE)
        .filter(|page| page.iter().any(|byte| *byte != 0))
        .collect();
    let mut spoiled = vec![NOP; PAGE - code.len()];
    spoiled.extend(code);

    let path = only_template(user);
    let template = File::options().write(true).open(&path).unwrap();
    let sealed = template.metadata().unwrap().modified().unwrap();
    for (index, page) in fs::read(&path).unwrap().chunks(PAGE).enumerate() {
        if pages.contains(page) {
            template
                .write_all_at(&spoiled, (index * PAGE) as u64)
                .unwrap();
        }
    }
    template.set_modified(sealed).unwrap();
}

#[track_caller]
fn assert_boots_cold_and_drops_the_template(user: &User) {
    user.write("input", "once\n");
    let mut command = run(user, &["--no-repo"], "cat");
    let ran = finish(
        command.stdin(File::open(user.path("input")).unwrap()),
        Start::Cold,
    );
    assert_eq!(
        ran.ends(0, "did not start from its template").stdout,
        "once\n"
    );
    assert_eq!(
        fs::read_dir(user.path("cache/templates")).unwrap().count(),
        0
    );
}

#[test]
fn a_template_whose_clone_hangs_is_dropped_and_the_same_run_boots_cold() {
    let user = User::with(&[]);
    // Calls `pause` for ever.
    spoil_template(&user, &[0xb8, 34, 0, 0, 0, 0x0f, 0x05, 0xeb, 0xf7]);
    assert_boots_cold_and_drops_the_template(&user);
}

#[test]
fn a_template_whose_clone_crashes_is_dropped_and_the_same_run_boots_cold() {
    let user = User::with(&[]);
    // An illegal instruction, which kills init and so panics the kernel.
    spoil_template(&user, &[0x0f, 0x0b]);
    assert_boots_cold_and_drops_the_template(&user);
}

#[test]
fn the_first_colony_starts_from_the_template_that_setup_has_made() {
    let user = User::with(&[]);
    let mut first = run(&user, &["--no-repo"], "true");
    let mut setup = user.skep_command(&["setup"]);
    Ran::from(
        setup
            .env("SKEP_CACHE", user.path("cache"))
            .output()
            .unwrap(),
    )
    .ok();
    let made = only_template(&user);
    let modified = made.metadata().unwrap().modified().unwrap();

    finish(&mut first, Start::FromTemplate);
    assert_eq!(only_template(&user), made);
    assert_eq!(made.metadata().unwrap().modified().unwrap(), modified);
}
