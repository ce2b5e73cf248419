//! The user's repository and the base in it. Nothing here writes to it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use skep_runner::Command;

use crate::error::{Context, ErrorKind, Result, garbled};
use crate::folder::as_path;
use crate::git::{Git, setting};
use crate::operator::Operator;
use crate::remote::{Remote, is_url};
use crate::rules::Rules;
use crate::store::{Store, create_private};
use crate::text::{records, shown};
use crate::tree::{EXECUTABLE, FILE, Format, Id, parse_listing};
use crate::view::View;

/// What is read from the base before a colony exists is config, a thousand times smaller than this.
const MAX_BASE_FILE: usize = 1 << 20;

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
    subfolder: PathBuf,
    base_is_named: bool,
}

impl Source {
    /// Finds the repository that holds the folder `repository`, or fetches that URL into `cache`. `base` is a branch,
    /// tag or commit, by default `HEAD`. `cache` also keeps the object views, and can be deleted between runs.
    pub fn resolve(git: &Git, repository: impl AsRef<OsStr>, base: Option<&str>, cache: &Path) -> Result<Self> {
        let cache = std::path::absolute(cache).cannot("find", cache)?.join("git");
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
        let cache = std::path::absolute(cache).cannot("find", cache)?.join("git");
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
            subfolder,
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

    /// The file at `path`, from the top, in the base commit. It must be a regular file of at most 1 MiB.
    pub fn base_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(base) = &self.base else { return Ok(None) };
        if let Some(store) = &self.lender {
            return self.file_in(|subcommand| self.operator.git.isolated(store, subcommand), base, path);
        }
        if self.promisor().is_none() {
            return self.file_in(|subcommand| self.git(subcommand), base, path);
        }
        // A partial clone may lack the file, and nothing is fetched into the user's repository.
        create_private(&self.cache)?;
        let scratch = tempfile::tempdir_in(&self.cache).cannot("write in", &self.cache)?;
        let store = Store::create(&self.operator.git, scratch.path().to_owned(), self.format)?;
        View::import(self, &Rules::default(), &store)?;
        self.file_in(|subcommand| store.git(subcommand), base, path)
    }

    fn file_in(&self, git: impl Fn(&str) -> Command, base: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let listing = git("ls-tree").args(["--full-tree", "-z", base, "--", path]).run()?.stdout;
        let Some(entry) = parse_listing(&listing)?.remove(path.as_bytes()) else { return Ok(None) };
        let refusal = || {
            let rule = format!("must be a regular file of at most {} KiB", MAX_BASE_FILE >> 10);
            Err(ErrorKind::Invalid.because(format!("{path} in the base of {} {rule}", self.name)))
        };
        if ![FILE, EXECUTABLE].contains(&entry.mode) {
            return refusal();
        }
        match git("cat-file").args(["blob", &entry.id]).stdout_limit(MAX_BASE_FILE).run() {
            Err(skep_runner::Error::TooMuchOutput { .. }) => refusal(),
            output => Ok(Some(output?.stdout)),
        }
    }

    /// The remote that has promised the objects which a partial clone lacks.
    pub(crate) fn promisor(&self) -> Option<&str> {
        let named = self.operator.all().find_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".promisor"));
        named.or(self.operator.get("extensions.partialclone"))
    }

    /// Where in the checkout the folder that was named lies; empty at the top.
    pub fn subfolder(&self) -> &Path {
        &self.subfolder
    }

    /// The paths that are changed, or untracked and not ignored, in the user's checkout; escaped to be safe to show.
    pub fn uncommitted(&self) -> Result<Vec<String>> {
        Ok(self.status()?.iter().map(|path| shown(path)).collect())
    }

    pub(crate) fn status(&self) -> Result<Vec<Vec<u8>>> {
        let Some(top) = &self.top else { return Ok(Vec::new()) };
        // The file monitor and Git LFS's filter would each write into .git.
        let mut settings = vec![setting("core.fsmonitor", "false"), setting("core.hooksPath", "/dev/null")];
        let scratch = self.operator.get("filter.lfs.clean").map(|_| tempfile::tempdir()).transpose();
        let scratch = scratch.cannot("write in", std::env::temp_dir())?;
        settings.extend(scratch.iter().map(|scratch| setting("lfs.storage", scratch.path().to_string_lossy())));
        let output = (self.operator.git.as_operator(top, "status", &settings))
            .args(["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"])
            .run()?;
        let mut paths: Vec<_> = records(&output.stdout).filter_map(|record| record.get(3..)).map(Vec::from).collect();
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    /// The checkout whose uncommitted changes can go on top of the base.
    pub(crate) fn dirty_checkout(&self) -> Result<&Path> {
        let refusal =
            |why: &str| Err(ErrorKind::Invalid.because(format!("--dirty takes uncommitted changes, but {why}")));
        let Some(top) = &self.top else { return refusal(&format!("{} has no checkout; leave it out", self.name)) };
        if self.base_is_named && Some(self.git("rev-parse").arg("HEAD").output()?.text()) != self.base {
            return refusal("they were made on HEAD and --base names another commit; leave out one of the two");
        }
        Ok(top)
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

    fn git(&self, subcommand: &str) -> Command {
        self.operator.git.as_operator(&self.operator.folder, subcommand, &[]).env("GIT_DIR", &self.git_dir)
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("name", &self.name).field("base", &self.base).finish_non_exhaustive()
    }
}
