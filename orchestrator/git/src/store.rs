//! A bare repository that skep owns. Its config is skep's, it has no hooks, and nothing in it is ever collected.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use skep_runner::{Command, Running};
use tempfile::NamedTempFile;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::git::Git;
use crate::index::{self, State};
use crate::text::lines;
use crate::tree::{Change, Entry, Files, Format, Id, read_changes};

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub git: Git,
    pub dir: PathBuf,
    pub format: Format,
}

impl Store {
    pub fn create(git: &Git, dir: PathBuf, format: Format) -> Result<Self> {
        create_git_dir(&dir, format, "ref: refs/heads/unborn", "[core]\nbare = true\n")?;
        Ok(Self { git: git.clone(), dir, format })
    }

    pub fn git(&self, subcommand: &str) -> Command {
        self.git.isolated(&self.dir, subcommand)
    }

    /// The commit that the ref `name` points at, if it exists.
    pub fn resolve(&self, name: &str) -> Result<Option<Id>> {
        let output = self.git("rev-parse").args(["--quiet", "--verify", name]).output()?;
        Ok(if output.status.code() == Some(1) { None } else { Some(output.success()?.text()) })
    }

    pub fn reaches(&self, commit: &str, ancestor: &str) -> Result<bool> {
        Ok(self.git("rev-list").args(["--max-count=1", ancestor, &format!("^{commit}")]).run()?.stdout.is_empty())
    }

    pub fn temporary(&self, content: &[u8]) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(&self.dir).cannot("write in", &self.dir)?;
        file.write_all(content).cannot("write in", &self.dir)?;
        Ok(file)
    }

    pub fn temporary_index<'a>(&self, files: impl Iterator<Item = (&'a Vec<u8>, &'a Entry)>) -> Result<NamedTempFile> {
        self.temporary(&index::encode(self.format, files.map(|(path, entry)| (path, entry, State::Unknown))))
    }

    pub fn write_tree(&self, files: &Files) -> Result<Id> {
        let index = self.temporary_index(files.iter())?;
        Ok(self.git("write-tree").env("GIT_INDEX_FILE", index.path()).run()?.text())
    }

    /// `git diff-tree`, which in a bare repository with no HEAD finds no attribute, and so no driver to run or obey.
    pub fn diff(&self, from: &str, to: &str) -> Command {
        self.git("diff-tree").args(["-r", "--find-renames", "--no-ext-diff", "--no-textconv", from, to])
    }

    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        read_changes(&self.diff(from, to).args(["--raw", "-z"]).run()?.stdout[..], |_, change| changes.push(change))?;
        Ok(changes)
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { store: self, process: None }
    }

    /// A reader that has asked for all of `ids` at once; [`Reader::take`] gives them in order.
    pub fn reader_of<'a>(&self, ids: impl Iterator<Item = &'a Id>) -> Result<Reader<'_>> {
        let ids = lines("", ids);
        let command = (!ids.is_empty()).then(|| self.git("cat-file").args(["--batch", "--buffer"]).stdin(ids));
        Ok(Reader { store: self, process: command.map(Command::spawn).transpose()?.map(BufReader::new) })
    }

    pub fn writer(&self) -> Writer<'_> {
        Writer { store: self, process: None, lock: None }
    }
}

/// Reads blobs through one git process, started when the first is wanted.
pub(crate) struct Reader<'a> {
    store: &'a Store,
    process: Option<BufReader<Running>>,
}

impl Reader<'_> {
    pub fn get(&mut self, id: &str) -> Result<Vec<u8>> {
        let process = match &mut self.process {
            Some(process) => process,
            none => none.insert(BufReader::new(self.store.git("cat-file").arg("--batch").spawn()?)),
        };
        // If git has gone, `take` says why.
        let _ = writeln!(process.get_mut(), "{id}");
        self.take()
    }

    pub fn take(&mut self) -> Result<Vec<u8>> {
        let mut header = String::new();
        let data = self.process.as_mut().and_then(|process| {
            process.read_line(&mut header).ok()?;
            let mut data = vec![0; header.trim_end().split_once(" blob ")?.1.parse::<usize>().ok()? + 1];
            process.read_exact(&mut data).ok()?;
            data.pop().map(|_| data)
        });
        data.ok_or_else(|| {
            failure(self.process.take().map(BufReader::into_inner), &format!("read an object ({})", header.trim()))
        })
    }
}

/// Writes blobs through one git process, started when the first comes. They can be read after [`Writer::finish`].
pub(crate) struct Writer<'a> {
    store: &'a Store,
    process: Option<Running>,
    /// Two imports of the same blobs would collide on their pack's `.keep` file.
    lock: Option<File>,
}

impl Writer<'_> {
    /// Writes nothing if `data` is the blob `known`.
    pub fn put(&mut self, data: &[u8], known: Option<&Entry>) -> Result<Id> {
        let id = self.store.format.blob_id(data);
        if known.is_some_and(|known| known.id == id) {
            return Ok(id);
        }
        let process = match &mut self.process {
            Some(process) => process,
            none => {
                self.lock = Some(lock(&self.store.dir)?);
                remove_leftovers(&self.store.dir.join("objects/pack"));
                none.insert(self.store.git("fast-import").args(["--quiet", "--depth=0"]).spawn()?)
            }
        };
        match writeln!(process, "blob\ndata {}", data.len()).and_then(|()| process.write_all(data)) {
            Ok(()) => Ok(id),
            Err(_) => Err(failure(self.process.take(), "store a file")),
        }
    }

    pub fn finish(self) -> Result<()> {
        self.process.map(|process| process.finish()?.success()).transpose()?;
        Ok(())
    }
}

/// Removes what an import that was killed has left.
fn remove_leftovers(packs: &Path) {
    for file in fs::read_dir(packs).into_iter().flatten().flatten() {
        if file.file_name().to_str().is_some_and(|name| name.starts_with("tmp_") || name.ends_with(".keep")) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn failure(process: Option<Running>, doing: &str) -> Error {
    match process.map(|process| process.finish()?.success()) {
        Some(Err(cause)) => cause.into(),
        _ => ErrorKind::Failed
            .because(format!("git could not {doing}; `git fsck` shows whether the repository is whole")),
    }
}

/// Does what `git init` would, without a process or a template. Where the repository exists, resets its HEAD and config.
pub(crate) fn create_git_dir(dir: &Path, format: Format, head: &str, config: &str) -> Result<()> {
    for folder in ["objects/pack", "objects/info", "refs", "info"] {
        fs::create_dir_all(dir.join(folder)).cannot("create", dir)?;
    }
    let format = match format {
        Format::Sha1 => "repositoryFormatVersion = 0",
        Format::Sha256 => "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256",
    };
    let common = "[gc]\nauto = 0\n[maintenance]\nauto = false\n[fastimport]\nunpackLimit = 0";
    replace(&dir.join("config"), format!("[core]\n{format}\n{common}\n{config}").as_bytes())?;
    replace(&dir.join("HEAD"), format!("{head}\n").as_bytes())
}

/// Writes `file` so that no reader sees it half done.
pub(crate) fn replace(file: &Path, content: &[u8]) -> Result<()> {
    let mut temporary = NamedTempFile::new_in(file.parent().unwrap_or(file)).cannot("write", file)?;
    temporary.write_all(content).cannot("write", file)?;
    temporary.into_temp_path().persist(file).cannot("write", file)
}

/// Copies only where `from` is on another file system.
pub(crate) fn link(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        return Ok(());
    }
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop)).cannot("copy", from)
}

pub(crate) fn create_private(folder: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).cannot("create", folder)
}

/// The file by which a folder is locked. Its modification time is that of the last [`lock`].
pub(crate) const LOCK: &str = "lock";

/// Creates `folder` and waits to have it alone, until the returned file is dropped.
pub(crate) fn lock(folder: &Path) -> Result<File> {
    create_private(folder)?;
    let file = File::create(folder.join(LOCK)).cannot("lock", folder)?;
    file.lock().cannot("lock", folder)?;
    Ok(file)
}
