//! The set-up that these tests share: a user whose colony has ended.
//!
//! Booting a colony is slow, so only one is run. Each [`Scene`] is a copy of that user's home, in
//! which a test then writes what the guest would have written.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use serde_json::Value;

use crate::forges::{Gitea, Options, Server};
use crate::user::{Ran, User};

pub const STORE: &str = "~/.local/state/skep/store.sqlite";

/// A user with one colony that has ended. It dereferences to the [`User`].
pub struct Scene {
    user: User,
    /// The colony's id.
    pub id: String,
    /// The user's config, as [`Self::add_config`] has built it up.
    config: Mutex<String>,
    /// The forge's token, once [`Self::on`] has set one.
    token: OnceLock<String>,
}

/// The home that each scene is a copy of.
struct Seed {
    /// The path at which it was made.
    home: String,
    /// The colony's id.
    id: String,
    /// Its content, as a tar archive.
    archive: Vec<u8>,
}

/// A text that the scanner takes for a GitHub token.
pub fn made_up_token() -> String {
    format!("ghp_{}", "a1B2c3D4e".repeat(4))
}

/// One Gitea serves all tests that run at the same time.
pub fn gitea() -> Arc<Gitea> {
    static SHARED: Mutex<Weak<Gitea>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap();
    let gitea = shared
        .upgrade()
        .unwrap_or_else(|| Arc::new(Gitea::start(Options { ssh: true })));
    *shared = Arc::downgrade(&gitea);
    gitea
}

/// `skep ARGS` where KVM works: here, or in a lab that can write the user's home.
pub fn with_kvm(user: &User, args: &[&str]) -> Command {
    with_kvm_reaching(user, &[], args)
}

/// The same, where these ports of the host's loopback can be reached.
pub fn with_kvm_reaching(user: &User, ports: &[u16], args: &[&str]) -> Command {
    if skep_vmm::check_kvm().is_ok() {
        return user.skep_command(args);
    }
    let mut command = user.skep_command(&["lab", "--watchdog", "600", "--rw", ".."]);
    command.args(ports.iter().map(|port| format!("--reverse={port}")));
    command.args(["--", "skep"]).args(args);
    command
}

/// Runs the one real colony. The history of its base has a secret and a denied path.
fn seed() -> Seed {
    let user = User::with(&[("CODEOWNERS", "* @operator\n")]);
    user.write("repo/old.txt", &made_up_token());
    user.sh("git add .; git commit -qm Oops; git rm -q old.txt; git commit -qm Better; git push -q origin main");
    Ran::from(
        with_kvm(&user, &["run", "--", "sh", "-c", "echo work >> README.md"])
            .output()
            .unwrap(),
    )
    .ok();
    let tar = user
        .command("tar")
        .args(["-c", "--exclude=scratch.ext4", "-C", "..", "."])
        .output()
        .unwrap();
    Seed {
        home: user.path("").to_str().unwrap().to_owned(),
        id: user.newest("id"),
        archive: tar.stdout,
    }
}

impl Scene {
    /// A scene whose colony has added a line to `README.md`.
    pub fn new(config: &str) -> Self {
        static SEED: OnceLock<Seed> = OnceLock::new();
        let Seed { home, id, archive } = SEED.get_or_init(seed);
        let user = User::with(&[]);
        std::fs::write(user.path("seed.tar"), archive).unwrap();
        user.sh(&format!(
            "cd; rm -rf repo origin.git; tar -xf seed.tar; sed -i \"s#{home}#$HOME/#g\" .local/state/skep/colonies/*/spec.json"
        ));
        user.configure(config);
        Self {
            user,
            id: id.clone(),
            config: Mutex::new(config.to_owned()),
            token: OnceLock::new(),
        }
    }

    /// Moves the repository's origin to a new one on `forge`, which skep reaches at `url`.
    pub fn on(self, forge: &Server, kind: &str, url: &str, name: &str) -> Self {
        forge.create_repository(name);
        self.sh(&format!(
            "git push -q {} main; git remote set-url origin {url}/{}/{name}.git",
            forge.push_url(name),
            forge.user
        ));
        self.token.set(forge.token.clone()).unwrap();
        self.add_config(&format!(
            "forge.'127.0.0.1'.kind = '{kind}'\nforge.'127.0.0.1'.url = '{url}'\nforge.'127.0.0.1'.secret = 'FORGE'"
        ));
        self
    }

    pub fn add_config(&self, line: &str) {
        let mut config = self.config.lock().unwrap();
        *config += &format!("\n{line}");
        self.configure(&config);
    }

    /// Runs a script in the colony's worktree, with `$OUT` as its `/harness/out`.
    pub fn as_guest(&self, script: &str) {
        self.sh(&format!(
            "cd ~/.local/state/skep/colonies/{}; OUT=$PWD/out; cd $(ls -d repo*/worktree | head -n 1); {script}",
            self.id
        ));
    }

    /// Pushes the commits that `script` makes in the user's checkout by calling `commit`.
    pub fn push_commits(&self, script: &str) {
        self.sh(&format!(
            "commit() {{ git add -Af; git commit -qm More; }}\n{script}\ngit push -q origin HEAD"
        ));
    }

    /// Like [`Self::push_commits`], and then moves the colony's work onto those commits without
    /// publishing it.
    pub fn move_base(&self, script: &str) {
        self.push_commits(script);
        self.configure("publish.approve = ['commit']");
        self.does("update ID").ends(3, "the commit waits");
        self.add_config("");
    }

    /// Makes `operator` an approver.
    pub fn enrol(self) -> Self {
        enrol(&self);
        self
    }

    /// The command `env PREFIX skep WORDS`, in which `ID` stands for the colony. `prefix` can set
    /// variables, and name a program that runs skep.
    pub fn prefixed(&self, prefix: &[&str], words: &str) -> Command {
        let mut command = self.command("env");
        command
            .args(prefix)
            .arg(env!("CARGO_BIN_EXE_skep"))
            .args(words.replace("ID", &self.id).split(' '));
        command.envs(self.token.get().map(|token| ("FORGE", token)));
        command
    }

    /// Runs `skep WORDS`, in which `ID` stands for the colony.
    pub fn does(&self, words: &str) -> Ran {
        self.does_with(&[], words)
    }

    /// Runs the command that [`Self::prefixed`] makes.
    pub fn does_with(&self, prefix: &[&str], words: &str) -> Ran {
        self.prefixed(prefix, words).output().unwrap().into()
    }

    /// Runs a script that has `skep` on its `PATH`, and the forge's token.
    pub fn sh_with_skep(&self, script: &str) -> String {
        let programs = Path::new(env!("CARGO_BIN_EXE_skep"))
            .parent()
            .unwrap()
            .display();
        let token = self.token.get().map_or("", String::as_str);
        self.sh(&format!(
            "export FORGE={token} PATH={programs}:$PATH; {script}"
        ))
    }

    /// Changes the store behind skep's back.
    pub fn sql(&self, statements: &str) {
        self.sh(&sql_script(statements));
    }

    /// What each entry of the ledger says.
    pub fn ledger(&self) -> Vec<String> {
        let entries: Vec<Value> =
            serde_json::from_str(&self.does("ledger show --json").ok().stdout).unwrap();
        entries
            .iter()
            .map(|entry| entry["summary"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The messages of the commits on the colony's branch in the plain remote.
    pub fn published(&self) -> String {
        self.sh("git -C ../origin.git log --format=%B --branches=skep ^main")
    }

    /// Returns a `PATH=…` prefix under which `git SUBCOMMAND` runs `script` instead. In the script,
    /// `real` is the real git.
    pub fn path_with_git(&self, subcommand: &str, script: &str) -> String {
        let git = self.sh("command -v git");
        let wrapper = format!(
            "#!/bin/sh\n[ \"$1\" = {subcommand} ] || exec {0} \"$@\"\nreal() {{ {0} \"$@\"; }}\nexport HOME={1}\n{script}\n",
            git.trim(),
            self.path("").display()
        );
        // Another test's child could inherit a file that this process has open for writing, and the
        // file could then not be run. So `install` makes the copy that is run.
        self.write("wrapper", &wrapper);
        self.sh("mkdir -p ../bin; install ../wrapper ../bin/git");
        format!(
            "PATH={}:{}",
            self.path("bin").display(),
            std::env::var("PATH").unwrap()
        )
    }
}

/// The script that [`Scene::sql`] runs.
pub fn sql_script(statements: &str) -> String {
    let run = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    format!("python3 -c '{run}' {STORE} \"{statements}\"")
}

/// Gives `user` an SSH key, and makes them the approver `operator`.
pub fn enrol(user: &User) {
    user.sh("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519");
    user.skep(&[
        "approver",
        "add",
        "operator",
        "--ssh-key",
        "../.ssh/id_ed25519.pub",
    ])
    .ok();
}

impl Deref for Scene {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}
