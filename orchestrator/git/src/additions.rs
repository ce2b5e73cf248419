//! All that a push would add to a remote, for the gates to read.

use std::io::{BufReader, Read};

use crate::convert::Pointer;
use crate::error::{Context, ErrorKind, Result};
use crate::publish::Proposal;
use crate::text::{decode, lines};
use crate::tree::{Change, Entry, LINK, SUBMODULE, read_changes};

/// Every file of each is read. A base that is further ahead of its remote is better pushed by its owner.
const MAX_UNPUSHED: usize = 1000;

/// A piece of text that would be published.
#[derive(Debug)]
#[non_exhaustive]
pub struct Addition {
    /// Where it is, safe to show: a path, the name of a path, a link's target or a commit's message.
    pub place: String,
    /// All of it. UTF-16 is decoded, and bytes that are no text stand as U+FFFD.
    pub text: String,
    /// What stood there before.
    pub before: String,
}

impl Addition {
    /// Text that is all new.
    pub fn new(place: impl Into<String>, text: String) -> Self {
        Self { place: place.into(), text, before: String::new() }
    }
}

impl Proposal {
    /// Hands over what the colony added: each new name, link target and version of a file, Git LFS content included.
    pub fn additions(&self, each: &mut dyn FnMut(Addition)) -> Result<()> {
        self.added_by(self.changes.iter().map(|change| (String::new(), change)), each)
    }

    /// The same for `commits`, with their messages. It fails with [`ErrorKind::Denied`] if one changes a denied path.
    pub fn additions_in(&self, commits: &[String], each: &mut dyn FnMut(Addition)) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        if commits.len() > MAX_UNPUSHED {
            let why = format!("the base has over {MAX_UNPUSHED} commits that the remote lacks; push the base first");
            return Err(ErrorKind::Unacceptable.because(why));
        }
        let log = || self.store.git("log").args(["--no-walk", "--stdin", "-z"]).stdin(lines("", commits));
        // Of a merge's differences from its first parent, the remote may have some. They are read all the same.
        let raw = ["--format=%H", "--raw", "--no-abbrev", "--root", "--find-renames", "--diff-merges=first-parent"];
        let mut changes = Vec::new();
        read_changes(BufReader::new(&log().args(raw).run()?.stdout[..]), |commit, change| {
            changes.push((format!(" in the unpushed commit {commit:.12}"), change));
        })?;
        self.checkout.refuse_denied(changes.iter().map(|(commit, change)| (&**commit, change)))?;
        for record in crate::text::records(&log().arg("--format=%H%an <%ae>%n%B").run()?.stdout) {
            let (id, message) = record.split_at(commits[0].len().min(record.len()));
            let place = format!("the message of the unpushed commit {:.12}", decode(id));
            each(Addition::new(place, decode(message)));
        }
        self.added_by(changes.iter().map(|(commit, change)| (commit.clone(), change)), each)
    }

    fn added_by<'a>(
        &self,
        changes: impl Iterator<Item = (String, &'a Change)>,
        each: &mut dyn FnMut(Addition),
    ) -> Result<()> {
        let (mut reader, lfs) = (self.store.reader(), self.store.dir.join("lfs"));
        let mut content = |entry: Option<&Entry>| -> Result<String> {
            let Some(entry) = entry.filter(|entry| entry.mode != SUBMODULE) else { return Ok(String::new()) };
            let mut data = reader.get(&entry.id)?;
            if let Some(mut large) = Pointer::parse(&data).and_then(|pointer| pointer.open(&lfs)) {
                data.clear();
                large.read_to_end(&mut data).cannot("read", &lfs)?;
            }
            Ok(decode(&data))
        };
        for (commit, change) in changes {
            let Some(new) = &change.new else { continue };
            let path = change.path();
            if change.old.is_none() || change.old_path != change.new_path {
                let text = String::from_utf8_lossy(&change.new_path).into_owned();
                each(Addition::new(format!("the name {path}{commit}"), text));
            }
            if change.old.as_ref().is_none_or(|old| old.id != new.id) {
                let place = format!("{}{path}{commit}", if new.mode == LINK { "the target of " } else { "" });
                each(Addition { place, text: content(Some(new))?, before: content(change.old.as_ref())? });
            }
        }
        Ok(())
    }
}
