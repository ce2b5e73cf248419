//! The facts from which a forge decides which CI to run: the remote's default branch, the files in
//! a commit's folders, and the paths that change.

use std::io::BufReader;

use skep_runner::Command;

use crate::destination::Destination;
use crate::error::{Result, garbled};
use crate::operator::REMOTE;
use crate::push::PUSHED;
use crate::rules::Rules;
use crate::text::records;
use crate::tree::{EXECUTABLE, Entry, FILE, read_changes, split_record};

/// GitHub runs no workflow file of this size, so a larger one need not be read.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A file in a commit.
#[derive(Debug)]
#[non_exhaustive]
pub struct TreeFile {
    /// From the repository's top.
    pub path: String,
    /// The id of its blob.
    pub blob: String,
    /// `None` if it is no regular file, or has over 1 MiB.
    pub text: Option<String>,
}

impl Destination {
    /// The branch that the remote's `HEAD` names, if it exists.
    pub fn default_branch(&self) -> Result<Option<String>> {
        let listing = self.ls_remote(&["--symref", REMOTE, "HEAD"])?;
        let branch = listing.lines().find_map(|line| {
            line.strip_prefix("ref: refs/heads/")?
                .strip_suffix("\tHEAD")
        });
        Ok(branch.map(str::to_owned))
    }

    /// The commit of a branch, if the remote has that branch. It is fetched unless it is `known` to
    /// be in the store.
    pub fn fetch_tip(&self, branch: &str, known: Option<&str>) -> Result<Option<String>> {
        match self.tip(branch)? {
            Some(tip) if Some(tip.as_str()) != known => self.fetch(branch).map(Some),
            tip => Ok(tip),
        }
    }

    /// All files below `folders` in a commit or tree of the colony's store.
    pub fn files_in(&self, tree: &str, folders: &[&str]) -> Result<Vec<TreeFile>> {
        self.read_files(tree, folders, |_| true)
    }

    /// Those that a pattern of [`Rules`] covers, and whose names have one of `endings`.
    pub fn files_matching(
        &self,
        tree: &str,
        pattern: &str,
        endings: &[&str],
    ) -> Result<Vec<TreeFile>> {
        let names = pattern.trim_matches('/').split('/');
        let fixed: Vec<_> = names.take_while(|name| !name.contains('*')).collect();
        let start = fixed.join("/");
        let folders = Vec::from_iter(Some(start.as_str()).filter(|start| !start.is_empty()));
        let patterns = [pattern.to_owned()];
        self.read_files(tree, &folders, |path| {
            Rules::covers(&patterns, path)
                && endings
                    .iter()
                    .any(|ending| path.ends_with(ending.as_bytes()))
        })
    }

    fn read_files(
        &self,
        tree: &str,
        folders: &[&str],
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<TreeFile>> {
        let listing = self
            .store
            .git("ls-tree")
            .args(["-r", "-z", "--long", tree, "--"])
            .args(folders)
            .run()?
            .stdout;
        let mut reader = self.store.reader();
        let mut files = Vec::new();
        for record in records(&listing) {
            let (fields, path) = split_record(record).ok_or_else(|| garbled("ls-tree"))?;
            if !is_wanted(path) {
                continue;
            }
            // git pads the size with spaces, which makes empty fields before it.
            let [mode, _, blob, .., size] = fields[..] else {
                return Err(garbled("ls-tree"));
            };
            let is_regular = Entry::parse(mode, blob)
                .is_some_and(|entry| [FILE, EXECUTABLE].contains(&entry.mode));
            let is_small = size.parse().is_ok_and(|size: u64| size <= MAX_FILE_BYTES);
            let text = if is_regular && is_small {
                Some(skep_text::decode_lossy(&reader.get(blob)?).into_owned())
            } else {
                None
            };
            files.push(TreeFile {
                path: String::from_utf8_lossy(path).into_owned(),
                blob: blob.to_owned(),
                text,
            });
        }
        Ok(files)
    }

    /// The last commit of the colony's that the remote took.
    pub fn last_pushed(&self) -> Result<Option<String>> {
        self.store.resolve(PUSHED)
    }

    /// The paths in which two commits or trees differ.
    pub fn paths_between(&self, from: &str, to: &str) -> Result<Vec<String>> {
        let options = ["-r", "--raw", "-z", "--no-renames"];
        changed_paths(self.store.git("diff-tree").args(options).args([from, to]))
    }

    /// The paths that are changed by the commits which `commit` has in its history and `other` has
    /// not.
    pub fn paths_beyond(&self, commit: &str, other: &str) -> Result<Vec<String>> {
        let raw = [
            "--format=%H",
            "--raw",
            "-z",
            "--root",
            "--no-renames",
            "--diff-merges=first-parent",
        ];
        changed_paths(
            self.store
                .git("log")
                .args(raw)
                .args([commit, &format!("^{other}")]),
        )
    }
}

fn changed_paths(command: Command) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    read_changes(BufReader::new(&command.run()?.stdout[..]), |_, change| {
        paths.push(String::from_utf8_lossy(&change.new_path).into_owned());
    })?;
    Ok(paths)
}
