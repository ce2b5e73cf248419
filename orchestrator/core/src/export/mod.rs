//! Colonies as one tar archive that can be handed to others: their records, logs, patches and
//! reports, with no secret. Another install can [import](crate::Skep::import) it.

mod import;
mod screen;

use std::fmt;
use std::io::{Read, Write};

use serde_json::json;
use skep_model::{Context, Progress, Result};
use skep_redact::Redactor;
use skep_store::beneath::Beneath;
use skep_store::{Record, StoredSpec};

pub use self::import::Imported;
use self::screen::Screened;
use crate::Skep;

/// The version of the archive's format, which `colony.json` gives.
const VERSION: u32 = 1;
const SUMMARY: &str = "colony.json";
const PATCH: &str = "work.patch";
const LOGS: [&str; 4] = ["events.jsonl", "gateway.jsonl", "output.log", "console.log"];
/// Each file is screened in memory. Of a longer log, the archive has the start.
const MAX_FILE: usize = 64 << 20;
/// Deeper than the reports of any coverage tool, and still a bound on the recursion.
const MAX_DEPTH: usize = 64;

/// How an archive differs from the colony's patch and files.
#[derive(Default)]
pub struct Omissions {
    /// The files that are not in the archive, each with its reason.
    pub left_out: Vec<LeftOut>,
    /// The files of the patch and of `/harness/out` that have a marker in place of a secret.
    pub redacted: Vec<String>,
}

/// A file that the archive lacks. It displays as its name and the reason.
pub struct LeftOut {
    name: String,
    reason: Reason,
}

/// Why a file is left out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    KeyFile,
    Secret,
    NoFile,
    TooLarge,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.reason {
            Reason::KeyFile => "named like a key file".to_owned(),
            Reason::Secret => "holds a secret that cannot be redacted".to_owned(),
            Reason::NoFile => "not a regular file".to_owned(),
            Reason::TooLarge => format!("larger than {} MiB", MAX_FILE >> 20),
        };
        write!(f, "{} ({why})", self.name)
    }
}

impl Omissions {
    /// The names of the files that were left out, without the reasons.
    pub fn left_out_names(&self) -> Vec<&str> {
        self.left_out.iter().map(|file| &*file.name).collect()
    }
}

/// Writes the colony's archive to `to`. The agent's own folder, with its sessions, is never read.
pub fn write(spec: &StoredSpec, record: &Record, to: impl Write) -> Result<Omissions> {
    let mut tar = tar::Builder::new(to);
    let omissions = add_colony(&mut tar, spec, record)?;
    close(tar)?;
    Ok(omissions)
}

impl Skep {
    /// Writes one archive with each colony that has ended, the oldest first, and returns how many
    /// that were. It tells `progress` what it leaves out.
    pub fn export_all(&self, to: impl Write, progress: &mut dyn Progress) -> Result<usize> {
        let mut tar = tar::Builder::new(to);
        let mut count = 0;
        for record in self.list()?.iter().rev() {
            let id = &record.id;
            if record.status.is_live() {
                progress.say(format_args!("colony {id} has not ended, and is left out"));
                continue;
            }
            let omissions = self
                .spec(id)
                .and_then(|spec| add_colony(&mut tar, &spec, record))
                .map_err(|error| error.map_cause(|cause| format!("colony {id}: {cause}")))?;
            if !omissions.left_out.is_empty() {
                let heading = format!("left out of {id}");
                progress.say(skep_model::text::listed(&heading, &omissions.left_out));
            }
            count += 1;
        }
        close(tar)?;
        Ok(count)
    }
}

fn add_colony(
    tar: &mut tar::Builder<impl Write>,
    spec: &StoredSpec,
    record: &Record,
) -> Result<Omissions> {
    let mut archive = Archive {
        tar,
        record,
        redactor: Redactor::new(),
        omissions: Omissions::default(),
    };

    let folder = Beneath::open(&spec.colony().folder).cannot("open the colony's folder")?;
    for name in LOGS {
        archive.add_log(&folder, name, &spec.redactor())?;
    }
    archive.add_outputs(&folder, "out")?;
    if spec.checkout.is_some() {
        archive.add_patch(spec)?;
    } else if let Some(patch) = read(&folder, PATCH)? {
        archive.add(PATCH, &patch)?;
    }
    archive.finish()
}

fn close(tar: tar::Builder<impl Write>) -> Result<()> {
    let mut to = tar.into_inner().cannot("write the archive")?;
    to.flush().cannot("write the archive")
}

/// One colony's part of an archive that is being written.
struct Archive<'a, W: Write> {
    tar: &'a mut tar::Builder<W>,
    record: &'a Record,
    /// Knows secrets by their form only, and none of this colony's in particular.
    redactor: Redactor,
    omissions: Omissions,
}

impl<W: Write> Archive<'_, W> {
    /// Adds a log, if it exists. `redactor` knows the colony's passwords, since a line may have
    /// been logged before one of them was given.
    fn add_log(&mut self, folder: &Beneath, name: &str, redactor: &Redactor) -> Result<()> {
        let Some(mut log) = read(folder, name)? else {
            return Ok(());
        };
        if log.len() > MAX_FILE {
            // Half of a line could be half of a secret, which the redactor would not know.
            log.truncate(memchr::memrchr(b'\n', &log).unwrap_or(0));
        }
        let text = redactor.redact_str(&String::from_utf8_lossy(&log));
        self.add(name, text.as_bytes())
    }

    /// Adds the file `path`, or all that is below it.
    fn add_outputs(&mut self, folder: &Beneath, path: &str) -> Result<()> {
        if path.matches('/').count() < MAX_DEPTH
            && let Some(names) = folder.names(path)
        {
            for name in &names {
                self.add_outputs(folder, &format!("{path}/{name}"))?;
            }
            return Ok(());
        }

        let content = read(folder, path)?;
        let screened = match &content {
            None => Screened::LeftOut(Reason::NoFile),
            Some(content) if content.len() > MAX_FILE => Screened::LeftOut(Reason::TooLarge),
            Some(content) => screen::file(&self.redactor, path, content),
        };
        let whole = content.as_deref().unwrap_or_default();
        if let Some(kept) = self.account_for(path, &screened, whole) {
            self.add(path, kept)?;
        }
        Ok(())
    }

    /// Adds the colony's work as one patch, which is screened file by file.
    fn add_patch(&mut self, spec: &StoredSpec) -> Result<()> {
        let mut patch = Vec::new();
        skep_publish::candidate(spec, &mut |_| {})?.file_patches(|file| {
            let screened = screen::patch(&self.redactor, &file);
            if let Some(kept) = self.account_for(&file.change.path(), &screened, file.patch) {
                patch.extend_from_slice(kept);
            }
        })?;
        self.add(PATCH, &patch)
    }

    /// Records what became of a file, and returns what the archive gets of it.
    fn account_for<'c>(
        &mut self,
        name: &str,
        screened: &'c Screened,
        whole: &'c [u8],
    ) -> Option<&'c [u8]> {
        match screened {
            Screened::Whole => Some(whole),
            Screened::Redacted(content) => {
                self.omissions.redacted.push(name.to_owned());
                Some(content)
            }
            Screened::LeftOut(reason) => {
                // The path is redacted name by name, since the redactor would take the folders for
                // a part of a secret.
                let names: Vec<_> = name
                    .split('/')
                    .map(|name| self.redactor.redact_str(name))
                    .collect();
                self.omissions.left_out.push(LeftOut {
                    name: names.join("/"),
                    reason: *reason,
                });
                None
            }
        }
    }

    /// Adds one file, in a folder that is named after the colony.
    fn add(&mut self, name: &str, content: &[u8]) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(self.record.ended.unwrap_or(self.record.created) as u64);

        let path = format!("{}/{name}", self.record.id);
        self.tar
            .append_data(&mut header, path, content)
            .cannot("write the archive")
    }

    /// Adds the summary, which comes last because it lists the omissions.
    fn finish(mut self) -> Result<Omissions> {
        let summary = json!({
            "version": VERSION,
            "record": self.record,
            "left_out": self.omissions.left_out_names(),
            "redacted": self.omissions.redacted,
        });
        let summary = self.redactor.redact_str(&summary.to_string());
        self.add(SUMMARY, summary.as_bytes())?;
        Ok(self.omissions)
    }
}

/// Reads up to a byte more than [`MAX_FILE`], so that a longer file shows. `None` unless `name` is
/// a regular file.
fn read(folder: &Beneath, name: &str) -> Result<Option<Vec<u8>>> {
    let Some(file) = folder.file(name) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    file.take(MAX_FILE as u64 + 1)
        .read_to_end(&mut bytes)
        .cannot(format_args!("read {name}"))?;
    Ok(Some(bytes))
}
