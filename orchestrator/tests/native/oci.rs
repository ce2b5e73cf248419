//! The sandbox `oci`, in real rootless Podman.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::{as_ordinary_user, await_that};
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};
use crate::verify::open_vectors;

/// crun does not run on a host that has both versions of cgroups.
const ENGINE: &str = "podman --runtime runc --cgroup-manager cgroupfs";

const BUSYBOX: &str = "mkdir -p root/bin; cp $(command -v busybox) root/bin/
    for name in $(busybox --list | grep -vx busybox); do ln -s busybox root/bin/$name; done";
/// The probes need Python, curl and git.
const BASE_IMAGE: &str = "PATH=$PATH:/usr/sbin
    fsck.erofs --extract=root --no-preserve-owner --preserve-perms \
        $(ls -t $SKEP_CACHE/assets/image-base-????????????????/root.erofs | head -1)";

/// An ordinary user who has loaded an image into Podman, and chosen it in their config.
struct Podman(User);

impl Podman {
    /// `make_root` is a script that makes the folder `root` with the image's files.
    fn with(make_root: &str) -> Self {
        let podman = Self(User::with(&[(".env", "hidden")]));
        let user = &podman.0;
        user.write(
            ".config/containers/storage.conf",
            "[storage]\ndriver = 'overlay'\n",
        );
        // Podman hands these to each container.
        let engines_own = "[containers]\nenv = ['FROM_ENGINE=yes']\n";
        user.write(".config/containers/containers.conf", engines_own);
        user.sh(&format!(
            "cd ..; mkdir -m 700 run; {make_root}; tar --owner 0 --group 0 -C root -cf root.tar .; rm -r root"
        ));

        let import = ["import", "-q", "--change=ENV FROM_IMAGE=yes", "../root.tar"];
        let image = podman.run("podman", &import).ok().stdout;
        podman.choose(image.trim());
        podman
    }

    fn choose(&self, image: &str) {
        let sandbox = format!("backend = 'oci'\nengine = '{ENGINE}'\nimage = '{image}'");
        self.0.configure(&format!("[sandbox]\n{sandbox}"));
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = as_ordinary_user(&self.0, program);
        command
            .args(args)
            .env("XDG_RUNTIME_DIR", self.0.path("run"));
        command
    }

    fn run(&self, program: &str, args: &[&str]) -> Ran {
        self.command(program, args).output().unwrap().into()
    }

    fn skep(&self, args: &[&str]) -> Ran {
        self.run("skep", args)
    }

    fn containers(&self) -> String {
        self.run("podman", &["ps", "--all", "--quiet"]).ok().stdout
    }
}

impl Drop for Podman {
    /// Ends the process with which Podman keeps its user namespace.
    fn drop(&mut self) {
        let file = self.0.path("run/libpod/tmp/pause.pid");
        let pid = fs::read_to_string(file).unwrap_or_default();
        if let Some(pid) = pid.trim().parse().ok().and_then(Pid::from_raw) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    doctor: Ran,
    variables: Ran,
    container: Ran,
    resumed: Ran,
    published: Ran,
    status: Ran,
    ledger: Ran,
    missing_image: Ran,
}

fn story() -> Observed {
    let podman = Podman::with(BUSYBOX);
    let script = "echo kept > /bin/new; echo work > work; echo ready; cat";
    let mut colony =
        User::hold_command(podman.command("skep", &["run", "--", "sh", "-ec", script]));
    let list = podman.skep(&["list"]).ok().stdout;
    let id = &list.lines().nth(1).unwrap()[..8];

    let variables = podman.skep(&["exec", id, "--", "env"]);
    let facts = "--format={{.HostConfig.ReadonlyRootfs}} {{.HostConfig.NetworkMode}} {{.HostConfig.Privileged}}";
    let container = podman.run("podman", &["inspect", facts, podman.containers().trim()]);
    colony.wait().unwrap();

    let observed = Observed {
        variables,
        container,
        resumed: podman.skep(&["resume", id, "--", "cat", "/bin/new", "work"]),
        published: podman.skep(&["publish", id]),
        status: podman.skep(&["status", id]),
        ledger: podman.skep(&["ledger", "show"]),
        doctor: podman.skep(&["doctor"]),
        missing_image: {
            podman.choose(&format!("localhost/other@sha256:{}", "0".repeat(64)));
            podman.skep(&["run", "--", "true"])
        },
    };
    await_that("no container is left", || podman.containers().is_empty());
    observed
}

#[test]
fn the_container_has_a_read_only_root_and_no_network() {
    assert_eq!(STORY.container.assert_ok().stdout, "true none false\n");
}

#[test]
fn a_command_has_the_images_variables_and_none_of_the_engines() {
    assert_has(&STORY.variables.assert_ok().stdout, "FROM_IMAGE=yes");
    assert_lacks(&STORY.variables.stdout, "FROM_ENGINE");
}

#[test]
fn a_resume_in_a_new_container_has_the_work_and_the_changes_to_the_image() {
    assert_eq!(STORY.resumed.assert_ok().stdout, "kept\nwork\n");
}

#[test]
fn a_run_in_a_container_says_that_it_trusts_the_hosts_kernel() {
    assert_has(&STORY.resumed.stderr, "`oci` trusts the host's kernel");
}

#[test]
fn the_work_of_a_container_is_published() {
    STORY.published.assert_ends(0, "pushed");
}

#[test]
fn the_record_the_ledger_and_the_doctor_name_the_sandbox_oci() {
    assert_has(&STORY.status.stdout, "sandbox     oci");
    assert_has(&STORY.ledger.stdout, "from the sandbox oci");
    assert_has(
        &STORY.doctor.assert_ok().stdout,
        "warn  sandbox          `oci` trusts",
    );
}

#[test]
fn an_image_that_the_engine_lacks_is_not_pulled() {
    STORY.missing_image.assert_ends(125, "skep pulls none");
}

#[test]
fn an_image_without_a_digest_is_refused() {
    let user = User::with(&[]);
    user.configure("sandbox.image = 'debian:12'");
    user.run(&["--sandbox=oci"], "true")
        .ends(2, "has no digest");
}

#[test]
fn root_is_refused_as_its_engine_would_not_be_rootless() {
    let host = crate::host::Host::new(&[], &format!("sandbox.image = 'sha256:{}'", "0".repeat(64)));
    host.run(&["--sandbox=oci"], "true")
        .ends(125, "needs a rootless engine");
}

#[test]
fn no_container_outlives_a_keeper_that_is_killed() {
    let podman = Podman::with(BUSYBOX);
    let run = ["run", "--", "sh", "-c", "echo ready; exec sleep 1000"];
    let mut colony = User::hold_command(podman.command("skep", &run));
    assert_ne!(podman.containers(), "");

    let processes = podman.0.processes();
    let (_, keeper) = processes
        .iter()
        .find(|(name, _)| name == "skep-keeper")
        .unwrap();
    kill_process(Pid::from_raw(*keeper).unwrap(), Signal::KILL).unwrap();
    colony.wait().unwrap();
    await_that("no container is left", || podman.containers().is_empty());
}

#[test]
fn every_vector_that_the_sandbox_oci_promises_holds() {
    let report = Podman::with(BASE_IMAGE).skep(&["verify", "--json"]);
    assert_eq!(open_vectors(report, "oci"), crate::verify::NOT_PROMISED);
}
