//! A user whose commands all run in one network namespace, which has two servers and no way out.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::user::{Ran, User};

pub const NATIVE: &str = "sandbox.backend = 'native'";

pub struct Host {
    pub user: User,
    /// Holds the namespace, and serves the ports 8001 and 8002 of its loopback.
    servers: Child,
}

impl Host {
    /// The repository has `files`, and the user's config is `config`.
    pub fn new(files: &[(&str, &str)], config: &str) -> Self {
        let user = User::with(files);
        user.configure(config);
        let mut servers = user.command("unshare");
        servers.args(["--map-root-user", "--net", "python3", "-c"]);
        servers.arg(include_str!("servers.py"));
        Self {
            servers: User::hold_command(servers),
            user,
        }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.user.command("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target"]);
        command.arg(self.servers.id().to_string());
        command.arg(env!("CARGO_BIN_EXE_skep")).args(args);
        command
    }

    pub fn skep(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// `skep run FLAGS -- sh -ec SCRIPT`.
    pub fn run(&self, flags: &[&str], script: &str) -> Ran {
        self.skep(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Starts a colony that runs `script`, and then waits for its standard input to end.
    pub fn hold(&self, flags: &[&str], script: &str) -> Child {
        let script = format!("{script}; echo ready; cat");
        User::hold_command(self.command(&[&["run"], flags, &["--", "sh", "-ec", &script]].concat()))
    }

    /// Runs `script` in the newest colony, which is live.
    pub fn exec(&self, script: &str) -> Ran {
        self.skep(&["exec", &self.user.newest("id"), "--", "sh", "-ec", script])
    }

    /// Runs `script` in the newest colony, which has ended.
    pub fn resume(&self, script: &str) -> Ran {
        self.skep(&["resume", &self.user.newest("id"), "--", "sh", "-ec", script])
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its standard input.
        let _ = self.servers.wait();
    }
}

/// Has root become `nobody`, in a mount namespace where that user has what an ordinary host gives:
/// skep, its assets, and a `/dev/fuse` of mode 666.
const AS_NOBODY: &str = r#"mkdir -p ~/bin ~/dev ~/cache/assets; [ -e ~/bin/skep ] || cp "$0" ~/bin/skep
    [ -O ~ ] && chown -R 65534:65534 ~
    for asset in "$SKEP_CACHE"/assets/image-base-????????????????; do
        mkdir -p ~/cache/assets/"${asset##*/}"; mount --bind "$asset" ~/cache/assets/"${asset##*/}"
    done
    mount -t tmpfs dev ~/dev; mknod -m 666 ~/dev/fuse c 10 229; mount --bind ~/dev/fuse /dev/fuse
    PATH=~/bin:/usr/bin:/bin:/usr/sbin SKEP_CACHE=~/cache exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@""#;

/// `program`, which may be `skep`, run by another user than root.
pub fn as_ordinary_user(user: &User, program: &str) -> Command {
    let skep = env!("CARGO_BIN_EXE_skep");
    if !rustix::process::geteuid().is_root() {
        return user.command(if program == "skep" { skep } else { program });
    }
    let mut command = user.command("unshare");
    command.args(["--mount", "sh", "-ec", AS_NOBODY, skep, program]);
    command
}

/// Fails if `condition` does not come to hold.
#[track_caller]
pub fn await_that(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
