//! A new user: an empty home, a repository with a remote, and the real `skep`.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

pub struct User {
    home: tempfile::TempDir,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.ends(0, "")
    }

    /// Asserts the exit code, and that stderr says `text`.
    #[track_caller]
    pub fn ends(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(text),
            "{:?}\n{}\n{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }
}

impl User {
    /// Their checkout `repo` holds `README.md` and `files` in one commit, which `origin.git` has too.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let user = Self {
            home: tempfile::tempdir().unwrap(),
        };
        user.write(
            ".gitconfig",
            "[user]\nname = Operator\nemail = operator@localhost\n",
        );
        user.configure("");
        for (name, content) in [("README.md", "hello\n")].iter().chain(files) {
            user.write(&format!("repo/{name}"), content);
        }
        user.sh("git init -qb main; git add -f .; git commit -qm Start; git clone -q --bare . ../origin.git; \
                 git remote add origin ../origin.git; git fetch -q");
        user
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Colonies are small unless a test says otherwise, as memory is slow to set up in the lab. So is a library at an
    /// address that the emulator has not seen.
    pub fn configure(&self, toml: &str) {
        let quick = "colony.memory = '256M'\ncolony.cpus = 1\ncolony.kernel-args = 'norandmaps'";
        self.write(".config/skep/config.toml", &format!("{quick}\n{toml}"));
    }

    /// A program with a cleared environment, in the checkout.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("HOME", self.home.path())
            .current_dir(self.path("repo"))
            .stdin(Stdio::null());
        let kept = ["PATH", "TMPDIR", "SKEP_CACHE", "SKEP_LAB"];
        command.envs(std::env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)));
        command
    }

    pub fn skep_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_skep"));
        command.args(args);
        command
    }

    pub fn skep(&self, args: &[&str]) -> Ran {
        self.skep_command(args).output().unwrap().into()
    }

    /// `skep run FLAGS -- sh -ec SCRIPT`.
    pub fn run_command(&self, flags: &[&str], script: &str) -> Command {
        self.skep_command(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    pub fn run(&self, flags: &[&str], script: &str) -> Ran {
        self.run_command(flags, script).output().unwrap().into()
    }

    /// Starts a colony that runs `script`, and returns once that is done and the colony waits on its standard input.
    pub fn hold(&self, flags: &[&str], script: &str) -> Child {
        Self::hold_command(self.run_command(flags, &format!("{script}; echo ready; cat")))
    }

    /// Like [`hold`](Self::hold), for a `skep run` whose script prints `ready` itself.
    pub fn hold_command(mut command: Command) -> Child {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(
            line,
            "ready\n",
            "{:?}",
            Ran::from(child.wait_with_output().unwrap())
        );
        child
    }

    /// The output of a script on the host, which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::from(self.command("sh").args(["-ec", script]).output().unwrap())
            .ok()
            .stdout
    }

    pub fn colonies(&self) -> Vec<Value> {
        serde_json::from_str(&self.skep(&["list", "--json"]).ok().stdout).unwrap()
    }

    /// A field of the newest colony's record.
    pub fn newest(&self, field: &str) -> String {
        let value = &self.colonies()[0][field];
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    }

    /// Returns once a colony has that status, and fails if it ends with another.
    #[track_caller]
    pub fn await_status(&self, id: &str, wanted: &str) {
        let mut seen_live = false;
        for _ in 0..3600 {
            let record: Value =
                serde_json::from_str(&self.skep(&["status", "--json", id]).ok().stdout).unwrap();
            if record["status"] == wanted {
                return;
            }
            let live = ["queued", "starting", "running", "waiting"]
                .iter()
                .any(|live| record["status"] == *live);
            assert!(
                live || !seen_live,
                "{record}\n{}",
                self.skep(&["logs", id]).stdout
            );
            seen_live |= live;
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        panic!("colony {id} never became {wanted}");
    }

    pub fn colony_folder(&self) -> PathBuf {
        self.path(".local/state/skep/colonies")
            .join(self.newest("id"))
    }

    /// The name and id of each of this user's keepers, and of the processes that they started.
    pub fn processes(&self) -> Vec<(String, i32)> {
        self.processes_of("keeper")
    }

    /// The same for this user's processes in another `role`.
    pub fn processes_of(&self, role: &str) -> Vec<(String, i32)> {
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| {
            let pid: i32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
            Some((
                name.to_owned(),
                pid,
                rest.split(' ').nth(1)?.parse::<i32>().ok()?,
            ))
        });
        let home = self.home.path().to_str().unwrap();
        let ours = |pid| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains(&format!("\0{role}\0")) && line.contains(home))
        };
        all.filter(|(_, pid, parent)| ours(*pid) || ours(*parent))
            .map(|(name, pid, _)| (name, pid))
            .collect()
    }
}
