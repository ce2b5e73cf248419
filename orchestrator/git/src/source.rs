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
use crate::text::shown;
use crate::tree::{Format, Id};

/// A repository and a base commit in it, from which colonies are [prepared](Self::prepare).
pub struct Source {
    pub(crate) name: String,
    /// The top of its checkout, unless it is bare.
    pub(crate) top: Option<PathBuf>,
    pub(crate) git_dir: PathBuf,
    /// Where the objects are, which for a linked worktree is not `git_dir`.
    pub(crate) common_dir: PathBuf,
    pub(crate) format: Format,
    pub(crate) base: Option<Id>,
    pub(crate) branch: Option<String>,
    pub(crate) operator: Operator,
    pub(crate) cache: PathBuf,
    /// A colony's store that has objects of the base which the repository lacks.
    pub(crate) lender: Option<PathBuf>,
    /// Whether the caller chose the base, which is else `HEAD`.
    pub(crate) base_is_named: bool,
}

impl Source {
    /// Finds the repository that holds the folder `repository`, or fetches that URL into `cache`. `base` is a branch,
    /// tag or commit, by default `HEAD`. `cache` also keeps the object views, and can be deleted between runs.
    pub fn resolve(git: &Git, repository: impl AsRef<OsStr>, base: Option<&str>, cache: &Path) -> Result<Self> {
        let cache = crate::cache::root(cache)?;
        let path = Path::new(repository.as_ref());
        match path.to_str().filter(|text| is_url(text) && !path.exists()).map(Remote::parse) {
            Some(remote) => {
                let mirror = crate::mirror::update(git, &remote, &cache)?;
                Self::open(git, &mirror.dir, Some(remote.url()), base, cache)
            }
            None => Self::open(git, path, None, base, cache),
        }
    }

    /// The repository at `folder`, with the objects of `store` too. Its base is the caller's to set.
    pub(crate) fn borrowing(git: &Git, folder: &Path, store: &Path, cache: &Path) -> Result<Self> {
        let cache = crate::cache::root(cache)?;
        let is_bare = !folder.join(".git").exists();
        let source = Self::find(git, folder, is_bare.then_some(""), None, cache)?;
        Ok(Self { lender: Some(store.to_owned()), ..source })
    }

    /// With `url`, `path` is skep's mirror of it.
    fn open(git: &Git, path: &Path, url: Option<&str>, base: Option<&str>, cache: PathBuf) -> Result<Self> {
        let mut source = Self::find(git, path, url, base, cache)?;
        source.settle_base(base)?;
        Ok(source)
    }

    /// With `url`, `path` is a bare repository of skep's own, which goes by that name.
    fn find(git: &Git, path: &Path, url: Option<&str>, base: Option<&str>, cache: PathBuf) -> Result<Self> {
        let given = url.map_or_else(|| shown(path.as_os_str().as_encoded_bytes()), str::to_owned);
        let Some(mut folder) = path.canonicalize().ok().filter(|folder| folder.is_dir()) else {
            return Err(
                ErrorKind::Invalid.because(format!("{given} is not a folder; give --repo a repository's path or URL"))
            );
        };
        if folder.ends_with(".git") {
            folder.pop();
        }
        let rev_parse = || {
            let command = git.as_operator(&folder, "rev-parse", &[]);
            if url.is_some() { command.env("GIT_DIR", &folder) } else { command }
        };
        // One process answers all of this. It exits with 1 if only the base is unknown.
        let output = rev_parse()
            .args(["--path-format=absolute", "--git-dir", "--git-common-dir", "--show-object-format"])
            .args(["--is-inside-work-tree", "--show-prefix", "--quiet", "--verify", "--end-of-options"])
            .arg(format!("{}^{{commit}}", base.unwrap_or("HEAD")))
            .output()?;
        let lines: Vec<_> = output.stdout.split(|&byte| byte == b'\n').collect();
        let [git_dir, common_dir, format, in_checkout, prefix, commit, ..] = lines[..] else {
            return Err(ErrorKind::Invalid.because(match output.stderr.contains("not a git repository (or any") {
                true => {
                    format!("{} is not in a git repository; name one with --repo, or use --no-repo", folder.display())
                }
                false => format!("git cannot open {given}:\n{}", output.stderr),
            }));
        };
        let format = match format {
            b"sha1" => Format::Sha1,
            b"sha256" => Format::Sha256,
            _ => return Err(garbled("rev-parse")),
        };
        let (git_dir, subfolder) = (as_path(git_dir).to_owned(), as_path(prefix).components().collect::<PathBuf>());
        let top =
            folder.ancestors().nth(subfolder.iter().count()).filter(|_| in_checkout == b"true").map(Path::to_owned);
        Ok(Self {
            name: url.map_or_else(|| top.as_ref().unwrap_or(&git_dir).display().to_string(), str::to_owned),
            operator: Operator::read(git, top.as_ref().unwrap_or(&git_dir), &git_dir)?,
            common_dir: as_path(common_dir).to_owned(),
            // git also verifies `^main`, which names no commit.
            base: (output.status.success() && !commit.starts_with(b"^"))
                .then(|| String::from_utf8_lossy(commit).into_owned()),
            branch: None,
            base_is_named: base.is_some(),
            lender: None,
            top,
            git_dir,
            format,
            cache,
        })
    }

    /// Finds the base's branch, and tells an unknown base from a repository without commits.
    fn settle_base(&mut self, named: Option<&str>) -> Result<()> {
        let verify = |options: &[&str], name: &str| -> Result<Option<String>> {
            let command = self.git("rev-parse").args(options).args(["--quiet", "--verify", "--end-of-options", name]);
            Ok(command.output()?.success().ok().map(|output| output.text()))
        };
        let head = fs::read_to_string(self.git_dir.join("HEAD")).unwrap_or_default();
        let full_name = match (named, head.trim_end().strip_prefix("ref: ")) {
            (Some(name), _) if self.base.is_none() => {
                // As with `git switch`, a branch that only origin has needs no prefix.
                let Some(commit) = verify(&[], &format!("refs/remotes/origin/{name}^{{commit}}"))? else {
                    return Err(ErrorKind::Invalid.because(format!(
                        "{} has no branch, tag or commit {name:?}; check --base, or fetch it first",
                        self.name
                    )));
                };
                (self.base, self.branch) = (Some(commit), Some(name.to_owned()));
                return Ok(());
            }
            // The second is what the HEAD file holds where refs are kept in a reftable.
            (Some(_), _) | (None, Some("refs/heads/.invalid")) => {
                verify(&["--symbolic-full-name"], named.unwrap_or("HEAD"))?
            }
            (None, target) => target.map(str::to_owned),
        };
        let short = |name: String| {
            ["refs/heads/", "refs/remotes/origin/"].iter().find_map(|p| name.strip_prefix(p).map(str::to_owned))
        };
        self.branch = full_name.and_then(short);
        if self.base.is_none() && self.top.is_none() {
            let branch =
                self.git("for-each-ref").args(["--count=1", "--format=%(refname:short)", "refs/heads"]).run()?.text();
            if !branch.is_empty() {
                let message = format!("the HEAD of {} has no commit; name a branch, as in --base {branch}", self.name);
                return Err(ErrorKind::Invalid.because(message));
            }
        }
        Ok(())
    }

    /// The checked-out or fetched submodule at `path`, at `commit`. `None` if the user does not have that commit.
    pub(crate) fn submodule(&self, path: &[u8], commit: &str) -> Option<Self> {
        let checked_out = self.top.iter().map(|top| top.join(as_path(path))).filter(|dir| dir.join(".git").exists());
        let fetched = [&self.git_dir, &self.common_dir].map(|dir| dir.join("modules").join(as_path(path)));
        (checked_out.chain(fetched.into_iter().filter(|dir| dir.join("objects").is_dir())))
            .find_map(|dir| Self::open(&self.operator.git, &dir, None, Some(commit), self.cache.clone()).ok())
    }

    /// The top folder of its checkout, its own folder if it is bare, or its URL without any login.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `origin` as `host/owner/name`: the host in lower case, with no scheme, login, port or `.git`. `None` if it has
    /// no origin, or one on this host's file system.
    pub fn origin(&self) -> Option<String> {
        let url = self.operator.all().find(|&(key, _)| key == "remote.origin.url")?.1;
        Remote::for_fetch(&self.operator, url).host_and_path()
    }

    /// The path or URL that a push would go to, without any login.
    pub fn destination(&self) -> String {
        Remote::for_push(&self.operator).map_or_else(|| self.name.clone(), |remote| remote.url().to_owned())
    }

    /// The nearest tag with a digit in its name that the base reaches, and its commit. Many builds take their version
    /// from it.
    pub(crate) fn version_tag(&self) -> Option<(String, Id)> {
        let ask = |command: Command| Some(command.run().ok()?.text());
        let nearest = ["--tags", "--abbrev=0", "--candidates=1", "--match=*[0-9]*", self.base.as_ref()?];
        let tag = format!("refs/tags/{}", ask(self.git("describe").args(nearest))?);
        let commit = ask(self.git("rev-parse").args(["--quiet", "--verify", &format!("{tag}^{{commit}}")]))?;
        Some((tag, commit))
    }

    /// The remote that has promised the objects which a partial clone lacks.
    pub(crate) fn promisor(&self) -> Option<&str> {
        let named = self.operator.all().find_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".promisor"));
        named.or(self.operator.get("extensions.partialclone"))
    }

    pub(crate) fn lfs_dir(&self) -> PathBuf {
        self.common_dir.join(self.operator.get("lfs.storage").unwrap_or("lfs"))
    }

    /// The patterns that the user ignores besides those in `.gitignore` files, weakest first.
    pub(crate) fn excludes(&self) -> Vec<u8> {
        let variable = |name| self.operator.git.variable(name).map(PathBuf::from);
        let config = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        let global = self.operator.path("core.excludesfile").or_else(|| Some(config?.join("git/ignore")));
        let files = global.into_iter().chain([self.common_dir.join("info/exclude")]);
        let texts = files.filter_map(|file| fs::read(file).ok());
        texts.flat_map(|text| [text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text), b"\n"].concat()).collect()
    }

    pub(crate) fn git(&self, subcommand: &str) -> Command {
        self.operator.git.as_operator(&self.operator.folder, subcommand, &[]).env("GIT_DIR", &self.git_dir)
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("name", &self.name).field("base", &self.base).finish_non_exhaustive()
    }
}
