//! Each example, on real guests.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use skep_assets::{Assets, BASE_IMAGE};
use skep_vmm::{Share, VmSpec};

fn kernel_and_image() -> [PathBuf; 2] {
    let assets =
        Assets::new(std::env::var_os("SKEP_CACHE").expect("cargo's runner sets SKEP_CACHE"));
    [assets.kernel().unwrap(), assets.image(BASE_IMAGE).unwrap()]
}

/// The sorted lines that an example prints, in a folder that holds `one` and `two`.
fn run(program: &str, args: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    ["one", "two"]
        .into_iter()
        .for_each(|name| fs::write(folder.path().join(name), "").unwrap());
    let output = Command::new(program)
        .args(kernel_and_image())
        .args(args)
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut lines = Vec::from_iter(output.stdout.lines().map(Result::unwrap));
    lines.sort();
    lines
}

/// Runs a program in `home`, as a new user with a cleared environment. It must succeed.
fn run_as_new_user(home: &Path, program: &str, args: &[&str]) -> Output {
    let kept = ["PATH", "TMPDIR", "SKEP_CACHE", "SKEP_LAB"];
    let output = Command::new(program)
        .args(args)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)))
        .env("HOME", home)
        .env("SKEP_HOME", home.join("skep"))
        .current_dir(home)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

#[test]
fn the_manual_shows_the_colony_example_whole() {
    let source = include_str!("../../src/bin/colony.rs");
    assert!(include_str!("../../../docs/embedding.md").contains(source));
}

#[test]
fn the_colony_example_shows_a_refused_request_and_prints_the_patch() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    // Memory is slow to set up in the lab.
    let small = "colony.memory = '256M'\ncolony.cpus = 1\ncolony.kernel-args = 'norandmaps'";
    fs::create_dir(home.join("skep")).unwrap();
    fs::write(home.join("skep/config.toml"), small).unwrap();
    let make_repository = "git init -qb main app; cd app; echo hello > README.md; git add .
        git -c user.name=Operator -c user.email=operator@localhost commit -qm Start";
    run_as_new_user(home, "sh", &["-ec", make_repository]);

    let program = env!("CARGO_BIN_EXE_example-colony");
    let script = "echo more >> README.md; curl -s http://other.test";
    let output = run_as_new_user(home, program, &["./app", "sh", "-c", script]);

    let events = String::from_utf8(output.stderr).unwrap();
    let is_refusal = |line: &str| line.starts_with("refused ") && line.contains("other.test");
    assert!(events.lines().any(is_refusal), "{events}");
    let patch = String::from_utf8(output.stdout).unwrap();
    assert!(patch.contains("+++ b/README.md\n"), "{patch}");
    assert!(patch.ends_with(" hello\n+more\n"), "{patch}");
}

#[test]
fn the_manual_shows_the_boot_example_whole() {
    let source = include_str!("../../src/bin/boot.rs");
    assert!(include_str!("../../../docs/embedding.md").contains(source));
}

#[test]
fn the_boot_example_shares_a_folder_and_lists_it() {
    assert_eq!(
        run(env!("CARGO_BIN_EXE_example-boot"), &[]),
        ["ls exited with code 0: one, two"]
    );
}

#[test]
fn clones_of_a_snapshot_have_their_own_names_and_randomness() {
    let lines = run(env!("CARGO_BIN_EXE_example-fork"), &["snapshot"]);
    let (names, random): (Vec<_>, Vec<_>) = lines
        .iter()
        .map(|line| line.split_once(' ').unwrap())
        .unzip();
    assert_eq!(names, ["left", "right"]);
    assert_ne!(random[0], random[1]);
}

#[test]
fn an_image_from_a_registry_boots_and_its_fork_goes_its_own_way() {
    let folder = tempfile::tempdir().unwrap();
    let script = include_str!("oci.sh");
    let example = env!("CARGO_BIN_EXE_example-oci");
    let output = run_as_new_user(folder.path(), "sh", &["-ec", script, example]);
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.ends_with("child: before after\nparent: before\n"),
        "{printed}"
    );
}

#[test]
fn the_proxy_behind_vsock_passes_the_one_origin_and_refuses_another() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        let (stream, _) = server.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .find(String::is_empty);
        (&stream)
            .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
            .unwrap();
    });
    let lines = run(env!("CARGO_BIN_EXE_example-proxy"), &[&port]);
    assert_eq!(
        lines,
        [
            format!("http://wiki.internal:{port}: 204"),
            "https://other.test: 403".into()
        ]
    );
}

#[test]
fn one_process_runs_several_vms_with_tokio_and_without() {
    for program in [
        env!("CARGO_BIN_EXE_example-threads"),
        env!("CARGO_BIN_EXE_example-tasks"),
    ] {
        assert_eq!(run(program, &["2"]), ["vm-0", "vm-1"]);
    }
}

#[test]
fn the_libraries_take_over_no_signal_umask_or_working_folder() {
    let state = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let kept = [
            "SigBlk:",
            "SigIgn:",
            "SigCgt:",
            "Umask:",
            "NoNewPrivs:",
            "Seccomp:",
        ];
        let lines = status
            .lines()
            .filter(|line| kept.iter().any(|name| line.starts_with(name)));
        (
            Vec::from_iter(lines.map(str::to_owned)),
            std::env::current_dir().unwrap(),
        )
    };
    // The C library takes two signals of its own when the first thread starts.
    std::thread::spawn(|| ()).join().unwrap();
    let (before, [kernel, image], folder) =
        (state(), kernel_and_image(), tempfile::tempdir().unwrap());
    assert_eq!(before.0.len(), 6);

    let _proxy = skep_proxy::Proxy::builder(Default::default())
        .build()
        .unwrap();
    let spec = VmSpec::new(kernel, image)
        .initramfs(skep_guest::initramfs())
        .helper(env!("CARGO_BIN_EXE_example-boot"));
    let vm = spec
        .share(Share::read_write("folder", folder.path()))
        .start()
        .unwrap();
    vm.pause().unwrap();
    assert_eq!(state(), before);
    vm.stop().unwrap();
    assert_eq!(state(), before);
}
