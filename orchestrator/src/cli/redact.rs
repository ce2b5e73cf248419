//! `skep redact` and `skep scan`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use skep_redact::{Finding, MIN_KNOWN, Redactor};
use skep_runner::Runner;
use skep_secrets::{Source, Store};

use crate::egress::about_secret;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::text;

/// Room for the names of some million files.
const MAX_LISTING: usize = 1 << 30;

#[derive(clap::Args)]
pub(super) struct Known {
    /// Also look for the exact value of this secret, from the store or else the variable NAME
    #[arg(long = "secret", value_name = "NAME")]
    secrets: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct Scan {
    /// Files and folders, or - for stdin
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read the files that git ignores too
    #[arg(long)]
    all: bool,
    /// Print each finding as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    known: Known,
}

impl Known {
    fn redactor(&self) -> Result<Redactor> {
        let mut values = Vec::new();
        for name in &self.secrets {
            let store = Store::open(&Folders::from_env()?.config);
            let value = Source::default().token(name, &store).map_err(|cause| about_secret(name, cause))?;
            if value.expose().len() < MIN_KNOWN {
                return Err(Error::usage(format_args!(
                    "the secret {name} has fewer than {MIN_KNOWN} bytes, which any text would match; leave it out"
                )));
            }
            values.push(value);
        }
        Ok(Redactor::knowing(values.iter().map(|value| value.expose())))
    }
}

pub(super) fn redact(known: Known) -> Result<u8> {
    match known.redactor()?.copy(io::stdin().lock(), io::stdout().lock()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(0),
        copied => copied.cannot("copy stdin to stdout").map(|()| 0),
    }
}

pub(super) fn scan(args: Scan) -> Result<u8> {
    let mut scanner = Scanner { redactor: args.known.redactor()?, json: args.json, found: 0, unread: 0, output: Ok(0) };
    for path in &args.paths {
        // What the user names is followed and read whatever it is, such as the pipe of `<(git diff)`.
        let read = if path == Path::new("-") {
            scanner.read(path, Part::Content, io::stdin().lock())
        } else if path.is_dir() {
            scanner.folder(path, args.all);
            Ok(())
        } else {
            File::open(path).and_then(|file| scanner.read(path, Part::Content, file))
        };
        scanner.note(path, read);
    }
    scanner.output?;
    match (scanner.found, scanner.unread) {
        (0, 0) => text::say("found no secret"),
        (0, unread) => {
            return Err(Error::usage(format_args!("{} not scanned", text::counted(unread, "path", "paths"))));
        }
        (found, _) => {
            let found = text::counted(found, "secret", "secrets");
            text::say(format_args!("found {found}; take each out, and revoke any that was shared"))
        }
    }
    Ok(u8::from(scanner.found > 0))
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Part {
    Content,
    Name,
    LinkTarget,
}

struct Scanner {
    redactor: Redactor,
    json: bool,
    found: u64,
    unread: u64,
    /// How printing has gone so far.
    output: Result<u8>,
}

impl Scanner {
    fn folder(&mut self, root: &Path, all: bool) {
        // In reverse order, the next one last.
        let mut pending = if all { Vec::new() } else { listed_by_git(root).unwrap_or_default() };
        if pending.is_empty() {
            let listed = add_entries(root, &mut pending);
            self.note(root, listed);
        }
        while let Some(path) = pending.pop() {
            let read = self.entry(root, &path, &mut pending);
            // git lists a tracked file even if it has been deleted.
            self.note(
                &path,
                read.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }),
            );
        }
    }

    /// No link is followed, and no pipe or device is opened.
    fn entry(&mut self, root: &Path, path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        let kind = fs::symlink_metadata(path)?.file_type();
        if kind.is_dir() {
            return add_entries(path, pending);
        }
        self.read(path, Part::Name, path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes())?;
        if kind.is_symlink() {
            self.read(path, Part::LinkTarget, fs::read_link(path)?.as_os_str().as_bytes())?;
        } else if kind.is_file() {
            self.read(path, Part::Content, File::open(path)?)?;
        }
        Ok(())
    }

    fn read(&mut self, path: &Path, part: Part, source: impl Read) -> io::Result<()> {
        self.redactor.clone().scan(source, |Finding { line, kind, .. }| {
            let shown = self.shown(path);
            let report = match part {
                _ if self.json => {
                    let line = matches!(part, Part::Content).then_some(line);
                    text::json(&serde_json::json!({"path": shown, "in": part, "line": line, "kind": kind.name()}))
                }
                Part::Content => format!("{shown}:{line}: {kind}"),
                Part::Name => format!("{shown}: {kind} in the name"),
                Part::LinkTarget => format!("{shown}: {kind} in the link's target"),
            };
            self.found += 1;
            if self.output.is_ok() {
                self.output = text::print(report.replace('\n', "\\n"));
            }
        })
    }

    fn note(&mut self, path: &Path, read: io::Result<()>) {
        if let Err(error) = read {
            self.unread += 1;
            text::say(format_args!("cannot read {}: {error}", self.shown(path)));
        }
    }

    /// A name may itself be a secret.
    fn shown(&self, path: &Path) -> String {
        self.redactor.redact_str(&path.strip_prefix(".").unwrap_or(path).to_string_lossy())
    }
}

fn add_entries(folder: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    pending.extend(paths.into_iter().rev().filter(|path| !path.ends_with(".git")));
    Ok(())
}

/// The files that are tracked or could be. `None` outside a repository, and in a colony's folder, where git never runs.
fn listed_by_git(folder: &Path) -> Option<Vec<PathBuf>> {
    let colonies = Folders::from_env().ok()?.state.join("colonies").canonicalize();
    if colonies.is_ok_and(|colonies| folder.canonicalize().is_ok_and(|folder| folder.starts_with(colonies))) {
        return None;
    }
    let git =
        Runner::new().allow("git").command("git").current_dir(folder).inherit(["PATH", "HOME", "XDG_CONFIG_HOME"]);
    let git = git.env("GIT_NO_LAZY_FETCH", "1").args(["-c", "core.fsmonitor=", "-c", "protocol.allow=never"]);
    let git = git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let listing = git.stdout_limit(MAX_LISTING).run().ok()?;
    // git only warns of a folder that it cannot open. Walking reports it.
    listing.stderr.is_empty().then_some(())?;
    let names = listing.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    let mut paths: Vec<_> = names.map(|name| folder.join(OsStr::from_bytes(name))).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths.dedup();
    Some(paths)
}
