//! A user with a home, a repository and a remote, all in a temporary folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};

use skep_git::{Candidate, Checkout, Error, ErrorKind, Git, Message, Pushed, Rules, Source};

pub struct World {
    pub root: PathBuf,
    pub git: Git,
    variables: Vec<(&'static str, OsString)>,
    colonies: AtomicU32,
}

/// Runs `test` in a new world for each git. The repository `repo` has one commit, which `origin.git` has too.
pub fn each_git(test: impl Fn(&World)) {
    let path = std::env::var_os("PATH").unwrap();
    let gits: BTreeMap<_, _> =
        std::env::split_paths(&path).filter_map(|dir| Some((dir.join("git").canonicalize().ok()?, dir))).collect();
    assert!(!gits.is_empty(), "git is not installed");
    for (program, dir) in gits {
        println!("with {}", program.display());
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let path = std::env::join_paths([root.join("bin"), dir].into_iter().chain(std::env::split_paths(&path)));
        let variables = vec![
            ("PATH", path.unwrap()),
            ("HOME", root.join("home").into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("GIT_CEILING_DIRECTORIES", root.clone().into()),
        ];
        let world = World { git: Git::from_vars(variables.clone()), root, variables, colonies: AtomicU32::new(0) };
        std::fs::create_dir(world.root.join("repo")).unwrap();
        world.user(
            "mkdir ../home ../bin ../out; printf '[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always' >~/.gitconfig
             git init -q; git init -q --bare ../origin.git; git remote add origin ../origin.git
             mkdir src; seq 20 >src/lib; echo hello >README; save first; git push -q origin main",
        );
        test(&world);
    }
}

impl World {
    fn shell(&self, folder: &Path, script: &str) -> Command {
        let save = r#"save() { git add -Af; git -c commit.gpgSign=false commit -q --allow-empty -m "${1:-more}"; }"#;
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{save}\n{script}")])
            .current_dir(folder)
            .env_clear()
            .envs(self.variables.clone());
        command.env("ROOT", &self.root).env("EMAIL", "test@example.com");
        command.env("GIT_AUTHOR_NAME", "Test").env("GIT_COMMITTER_NAME", "Test");
        command
    }

    /// Runs a script in the user's checkout, and returns what it printed. `save` commits everything.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        printed(script, self.shell(&self.root.join("repo"), script).output().unwrap())
    }

    /// Runs a script in the remote.
    #[track_caller]
    pub fn origin(&self, script: &str) -> String {
        printed(script, self.shell(&self.root.join("origin.git"), script).output().unwrap())
    }

    /// Runs a script in the colony's worktree. There `guest` is git as a guest has it, given the same folders.
    #[track_caller]
    pub fn colony(&self, checkout: &Checkout, script: &str) -> String {
        let guest = format!(r#"guest() {{ git --git-dir={:?} --work-tree=. "$@"; }}"#, checkout.shares()[1].host);
        printed(script, self.shell(&checkout.worktree(), &format!("{guest}\n{script}")).output().unwrap())
    }

    pub fn resolve(&self, repository: &str, base: Option<&str>) -> Result<Source, Error> {
        let repository = if repository.contains(':') { repository.into() } else { self.root.join(repository) };
        Source::resolve(&self.git, repository, base, &self.root.join("cache"))
    }

    /// The checkout goes through JSON, as it does on its way to another process.
    pub fn prepare_with(&self, source: &Source, rules: &Rules, dirty: bool) -> Result<Checkout, Error> {
        let folder = self.root.join(format!("colonies/{}", self.colonies.fetch_add(1, Ordering::Relaxed)));
        let record = serde_json::to_string(&source.prepare(&folder, rules, dirty)?).unwrap();
        Ok(serde_json::from_str(&record).unwrap())
    }

    #[track_caller]
    pub fn prepare_from(&self, repository: &str, base: Option<&str>) -> Checkout {
        self.prepare_with(&self.resolve(repository, base).unwrap(), &Rules::default(), false).unwrap()
    }

    #[track_caller]
    pub fn prepare(&self) -> Checkout {
        self.prepare_from("repo", None)
    }

    #[track_caller]
    pub fn prepare_dirty(&self) -> Checkout {
        self.prepare_with(&self.resolve("repo", None).unwrap(), &Rules::default(), true).unwrap()
    }

    /// Runs a script in the colony, and reads the result.
    #[track_caller]
    pub fn work(&self, checkout: &Checkout, script: &str) -> Candidate {
        self.colony(checkout, script);
        checkout.read(&self.git).unwrap()
    }

    /// The name, times and content of every file under `folder`.
    pub fn fingerprint(&self, folder: &str) -> String {
        self.user(&format!(
            "cd ../{folder}; find . -printf '%p %m %T@ %C@ %l\n' | sort; find . -type f -exec cksum {{}} + | sort"
        ))
    }

    /// The subcommands of the git processes that skep starts during `action`.
    pub fn processes(&self, action: impl FnOnce()) -> String {
        self.user(r#"printf '#!/bin/sh\necho $1 >>%s\nexec %s "$@"' $ROOT/log $(command -v git) >../git; chmod +x ../git; mv ../git ../bin"#);
        action();
        self.user("rm ../bin/git; xargs <../log; rm ../log")
    }
}

#[track_caller]
fn printed(script: &str, output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    assert!(output.status.success(), "{script}\n{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

pub fn shown(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub fn patch(candidate: &Candidate) -> String {
    let mut patch = Vec::new();
    candidate.write_patch(&mut patch).unwrap();
    String::from_utf8_lossy(&patch).into_owned()
}

pub fn publish(candidate: &Candidate, colony: &str, message: &Message) -> Result<Pushed, Error> {
    let proposal = candidate.propose()?;
    proposal.destination()?.push(&proposal.commit(message, "")?, colony)
}

/// Publishes as `skep/c`.
#[track_caller]
pub fn push(candidate: &Candidate) -> Pushed {
    let proposal = candidate.propose().unwrap();
    assert!(!proposal.changes().is_empty());
    publish(candidate, "c", &Message::new("Work")).unwrap()
}

#[track_caller]
pub fn assert_fails(result: Result<impl std::fmt::Debug, Error>, kind: ErrorKind, saying: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(saying), "{error:?}");
}
