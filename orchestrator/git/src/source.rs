//! The user's repository and the base in it. Nothing here writes to it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use skep_runner::Command;

use crate::error::{ErrorKind, Result, garbled};
use crate::git::Git;
use crate::operator::Operator;
use crate::path::as_path;
use crate::remote::{Remote, is_url};
use crate::text::escaped;
use crate::tree::{Format, Id};

/// What the HEAD file points at where refs are kept in a reftable. git must then be asked.
const REFTABLE_HEAD: &str = "refs/heads/.invalid";

/// A repository and a base commit in it, from which colonies are [prepared](Self::prepare).
pub struct Source {
    pub(crate) name: String,
    /// The top of its checkout, unless it is bare.
    pub(crate) top: Option<PathBuf>,
    pub(crate) git_dir: PathBuf,
    /// Where the objects are, which for a linked worktree is not `git_dir`.
    pub(crate) common_dir: PathBuf,
    pub(crate) format: Format,
    /// `None` in a repository without commits.
    pub(crate) base: Option<Id>,
    pub(crate) branch: Option<String>,
    pub(crate) operator: Operator,
    pub(crate) cache: PathBuf,
    /// A colony's store, for a base with objects that the repository itself lacks.
    pub(crate) lender: Option<PathBuf>,
    /// Whether the caller chose the base, as opposed to taking `HEAD`.
    pub(crate) base_is_named: bool,
    /// Whether skep has fetched the base from the remote, as the tip of its branch.
    pub(crate) base_is_fetched: bool,
}

impl Source {
    /// Finds the repository that holds the folder `repository`, or fetches that URL into `cache`.
    /// `base` is a branch, tag or commit, by default `HEAD`. `cache` also keeps the object views,
    /// and can be deleted between runs.
    pub fn resolve(
        git: &Git,
        repository: impl AsRef<OsStr>,
        base: Option<&str>,
        cache: &Path,
    ) -> Result<Self> {
        git.check_version()?;
        let cache = crate::cache::root(cache)?;
        let path = Path::new(repository.as_ref());
        if let Some(url) = path.to_str()
            && is_url(url)
            && !path.exists()
        {
            let remote = Remote::parse(url);
            let mirror = crate::mirror::update(git, &remote, &cache)?;
            return Self::open(git, &mirror.dir, Some(remote.url()), base, cache);
        }
        Self::open(git, path, None, base, cache)
    }

    /// The repository at `folder`, which can also use the objects of `store`. The caller must set
    /// its name and base.
    pub(crate) fn borrowing(git: &Git, folder: &Path, store: &Path, cache: &Path) -> Result<Self> {
        let cache = crate::cache::root(cache)?;
        let is_bare = !folder.join(".git").exists();
        let bare_name = if is_bare { Some("") } else { None };
        let source = Self::find(git, folder, bare_name, None, cache)?;
        Ok(Self {
            lender: Some(store.to_owned()),
            ..source
        })
    }

    /// [Finds](Self::find) the repository, and settles its base and branch.
    pub(crate) fn open(
        git: &Git,
        path: &Path,
        bare_name: Option<&str>,
        base: Option<&str>,
        cache: PathBuf,
    ) -> Result<Self> {
        let mut source = Self::find(git, path, bare_name, base, cache)?;
        source.settle_base(base)?;
        Ok(source)
    }

    /// Finds the repository that holds the folder `path`. With a `bare_name`, such as a mirror's
    /// URL, `path` is itself a bare repository, and goes by that name.
    fn find(
        git: &Git,
        path: &Path,
        bare_name: Option<&str>,
        base: Option<&str>,
        cache: PathBuf,
    ) -> Result<Self> {
        let given = match bare_name {
            Some(name) => name.to_owned(),
            None => escaped(path.as_os_str().as_encoded_bytes()),
        };
        let mut folder = match path.canonicalize() {
            Ok(folder) if folder.is_dir() => folder,
            _ => {
                return Err(ErrorKind::Invalid.because(format!(
                    "{given} is not a folder; give a repository's path or URL"
                )));
            }
        };
        if folder.ends_with(".git") {
            folder.pop();
        }

        let mut rev_parse = git.as_operator(&folder, "rev-parse", &[]);
        if bare_name.is_some() {
            rev_parse = rev_parse.env("GIT_DIR", &folder);
        }
        let Location {
            top,
            git_dir,
            common_dir,
            format,
            commit,
        } = Location::ask(rev_parse, &folder, base, &given)?;

        let home = top.as_ref().unwrap_or(&git_dir);
        let name = match bare_name {
            Some(name) => name.to_owned(),
            None => home.display().to_string(),
        };
        let operator = Operator::read(git, home, &git_dir)?;
        Ok(Self {
            name,
            top,
            git_dir,
            common_dir,
            format,
            base: commit,
            branch: None,
            operator,
            cache,
            lender: None,
            base_is_named: base.is_some(),
            base_is_fetched: false,
        })
    }

    /// Finds the base's branch, and tells an unknown base from a repository without commits.
    fn settle_base(&mut self, named: Option<&str>) -> Result<()> {
        let head = fs::read_to_string(self.git_dir.join("HEAD")).unwrap_or_default();
        let head_ref = head.trim_end().strip_prefix("ref: ");
        if let Some(name) = named
            && self.base.is_none()
        {
            return self.use_origins_branch(name);
        }

        let full_name = if named.is_some() || head_ref == Some(REFTABLE_HEAD) {
            self.verify(&["--symbolic-full-name"], named.unwrap_or("HEAD"))?
        } else {
            head_ref.map(str::to_owned)
        };
        self.branch = full_name.as_deref().and_then(branch_name);

        if self.base.is_none() && self.top.is_none() {
            self.refuse_dangling_head()?;
        }
        Ok(())
    }

    /// Takes origin's branch `name` as the base. As with `git switch`, a branch that only origin
    /// has needs no prefix.
    fn use_origins_branch(&mut self, name: &str) -> Result<()> {
        let revision = format!("refs/remotes/origin/{name}^{{commit}}");
        let Some(commit) = self.verify(&[], &revision)? else {
            return Err(ErrorKind::Invalid.because(format!(
                "{} has no branch, tag or commit {name:?}; check the base's name, or fetch it first",
                self.name
            )));
        };
        self.base = Some(commit);
        self.branch = Some(name.to_owned());
        Ok(())
    }

    /// Fails if this bare repository, whose HEAD has no commit, does have branches. The user then
    /// wants one of those, and not an empty colony.
    fn refuse_dangling_head(&self) -> Result<()> {
        let branch = self
            .git("for-each-ref")
            .args(["--count=1", "--format=%(refname:short)", "refs/heads"])
            .run()?
            .text();
        if branch.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::Invalid.because(format!(
            "the HEAD of {} has no commit; name a branch as the base, such as {branch}",
            self.name
        )))
    }

    /// What `git rev-parse --verify` prints for `revision`, or `None` if it rejects it.
    fn verify(&self, options: &[&str], revision: &str) -> Result<Option<String>> {
        let output = self
            .git("rev-parse")
            .args(options)
            .args(["--quiet", "--verify", "--end-of-options", revision])
            .output()?;
        Ok(output.success().ok().map(|output| output.text()))
    }

    /// The checked-out or fetched submodule at `path`, at `commit`. `None` if the user does not
    /// have that commit.
    pub(crate) fn submodule(&self, path: &[u8], commit: &str) -> Option<Self> {
        let checked_out = self
            .top
            .iter()
            .map(|top| top.join(as_path(path)))
            .filter(|dir| dir.join(".git").exists());
        let fetched =
            [&self.git_dir, &self.common_dir].map(|dir| dir.join("modules").join(as_path(path)));
        let fetched = fetched
            .into_iter()
            .filter(|dir| dir.join("objects").is_dir());

        let git = &self.operator.git;
        checked_out
            .chain(fetched)
            .find_map(|dir| Self::open(git, &dir, None, Some(commit), self.cache.clone()).ok())
    }

    /// The top folder of its checkout, its own folder if it is bare, or its URL without any login.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `origin` as `host/owner/name`: the host in lower case, with no scheme, login, port or
    /// `.git`. `None` if it has no origin, or one on this host's file system.
    pub fn origin(&self) -> Option<String> {
        let (_, url) = self
            .operator
            .all()
            .find(|&(key, _)| key == "remote.origin.url")?;
        Remote::for_fetch(&self.operator, url).host_and_path()
    }

    /// The path or URL that a push would go to, without any login.
    pub fn destination(&self) -> String {
        match Remote::for_push(&self.operator, self.branch.as_deref()) {
            Some(remote) => remote.url().to_owned(),
            None => self.name.clone(),
        }
    }

    /// The remote that has promised the objects which a partial clone lacks.
    pub(crate) fn promisor(&self) -> Option<&str> {
        let named = self
            .operator
            .all()
            .find_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".promisor"));
        named.or(self.operator.get("extensions.partialclone"))
    }

    /// The folder where the user's Git LFS keeps its content.
    pub(crate) fn lfs_dir(&self) -> PathBuf {
        self.common_dir
            .join(self.operator.get("lfs.storage").unwrap_or("lfs"))
    }

    /// The patterns that the user ignores besides those in `.gitignore` files, weakest first.
    pub(crate) fn excludes(&self) -> Vec<u8> {
        let local = self.common_dir.join("info/exclude");
        let mut patterns = Vec::new();
        for file in self.global_ignore_file().into_iter().chain([local]) {
            let Ok(text) = fs::read(file) else { continue };
            patterns.extend(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text));
            patterns.push(b'\n');
        }
        patterns
    }

    fn global_ignore_file(&self) -> Option<PathBuf> {
        if let Some(file) = self.operator.path("core.excludesfile") {
            return Some(file);
        }
        let git = &self.operator.git;
        let config = match git.variable("XDG_CONFIG_HOME") {
            Some(config) => PathBuf::from(config),
            None => Path::new(git.variable("HOME")?).join(".config"),
        };
        Some(config.join("git/ignore"))
    }

    /// A git command in the user's repository, with their config.
    pub(crate) fn git(&self, subcommand: &str) -> Command {
        self.operator
            .git
            .as_operator(&self.operator.folder, subcommand, &[])
            .env("GIT_DIR", &self.git_dir)
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .field("base", &self.base)
            .finish_non_exhaustive()
    }
}

/// Where the parts of a repository are, and which commit a base names in it.
struct Location {
    top: Option<PathBuf>,
    git_dir: PathBuf,
    common_dir: PathBuf,
    format: Format,
    commit: Option<Id>,
}

impl Location {
    /// Asks `rev_parse`, a command that runs in `folder`. Messages call the repository `given`.
    fn ask(rev_parse: Command, folder: &Path, base: Option<&str>, given: &str) -> Result<Self> {
        // One process answers all of this, a line for each question. It exits with 1 if only the
        // base is unknown.
        let output = rev_parse
            .args(["--path-format=absolute", "--git-dir", "--git-common-dir"])
            .args([
                "--show-object-format",
                "--is-inside-work-tree",
                "--show-prefix",
            ])
            .args(["--quiet", "--verify", "--end-of-options"])
            .arg(format!("{}^{{commit}}", base.unwrap_or("HEAD")))
            .output()?;
        let lines: Vec<_> = output.stdout.split(|&byte| byte == b'\n').collect();
        let [git_dir, common_dir, format, in_checkout, prefix, commit, ..] = lines[..] else {
            if output.stderr.contains("not a git repository (or any") {
                return Err(ErrorKind::NoRepository
                    .because(format!("{} is not in a git repository", folder.display())));
            }
            let message = format!("git cannot open {given}:\n{}", output.stderr);
            return Err(ErrorKind::Invalid.because(message));
        };

        let format = match format {
            b"sha1" => Format::Sha1,
            b"sha256" => Format::Sha256,
            _ => return Err(garbled("rev-parse")),
        };
        let top = if in_checkout == b"true" {
            let depth = as_path(prefix).components().count();
            folder.ancestors().nth(depth).map(Path::to_owned)
        } else {
            None
        };
        // git also verifies `^main`, which names no commit.
        let commit = if output.status.success() && !commit.starts_with(b"^") {
            Some(String::from_utf8_lossy(commit).into_owned())
        } else {
            None
        };
        Ok(Self {
            top,
            git_dir: as_path(git_dir).to_owned(),
            common_dir: as_path(common_dir).to_owned(),
            format,
            commit,
        })
    }
}

/// The short name of a ref that is a local branch or one of origin's.
fn branch_name(full_name: &str) -> Option<String> {
    ["refs/heads/", "refs/remotes/origin/"]
        .iter()
        .find_map(|prefix| full_name.strip_prefix(prefix))
        .map(str::to_owned)
}
