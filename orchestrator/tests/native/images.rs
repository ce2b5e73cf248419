//! The images that the sandbox `native` unpacks. Each test has a cache of its own.

use serde_json::Value;

use crate::host::{Host, NATIVE};
use crate::user::{Ran, User};

fn run_on(kind: &str) -> Ran {
    let host = Host::new(&[], NATIVE);
    host.user.write("archive.py", include_str!("archive.py"));
    host.user
        .sh(&format!("python3 ../archive.py {kind} ../image.tar"));
    let mut run = host.command(&["run", "--image=../image.tar", "--", "true"]);
    let cache = host.user.path("cache");
    run.env("SKEP_CACHE", cache).output().unwrap().into()
}

#[test]
fn an_image_with_a_path_that_linux_does_not_take_is_not_unpacked() {
    run_on("deep").ends(125, "it has a path that is too long");
}

#[test]
fn an_image_whose_hard_links_would_fill_the_disk_is_not_unpacked() {
    run_on("links").ends(125, "its hard links would take more than 4 GiB");
}

#[test]
fn gc_removes_an_unpacked_image_once_no_colony_runs_on_it() {
    let host = Host::new(&[], NATIVE);
    host.user.write("archive.py", include_str!("archive.py"));
    host.user.sh("python3 ../archive.py busybox ../image.tar");
    let skep = |args: &[&str]| {
        let mut command = host.command(args);
        command.env("SKEP_CACHE", host.user.path("cache"));
        command
    };
    let removed = || {
        let report = Ran::from(skep(&["gc", "--all", "--json"]).output().unwrap());
        let report: Value = serde_json::from_str(&report.ok().stdout).unwrap();
        report["unpacked_images"].clone()
    };

    let script = "echo ready; /busybox cat";
    let run = skep(&[
        "run",
        "--image=../image.tar",
        "--",
        "/busybox",
        "sh",
        "-c",
        script,
    ]);
    let mut colony = User::hold_command(run);
    assert_eq!(removed(), 0);
    colony.wait().unwrap();
    assert_eq!(removed(), 1);
    assert_eq!(host.user.sh("find ../cache/unpacked -name busybox"), "");
}

#[test]
fn setup_builds_no_kernel_for_it() {
    let ran = User::with(&[]).skep(&["setup", "--sandbox=native"]);
    assert_eq!(ran.ok().stderr, "skep: ready: base image\n");
}
