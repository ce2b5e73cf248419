//! One file of the base, read before a colony exists.

use skep_runner::Command;

use crate::error::{Context, ErrorKind, Result};
use crate::rules::Rules;
use crate::source::Source;
use crate::store::{Store, create_private};
use crate::tree::{EXECUTABLE, FILE, parse_listing};
use crate::view::View;

/// These files are config, a thousand times smaller than this.
const MAX_BASE_FILE: usize = 1 << 20;

impl Source {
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
}
