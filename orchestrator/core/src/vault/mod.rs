//! The vault: a folder of the operator's own Markdown notes. A colony gets a scrubbed copy of those
//! that are chosen for it, and never the folder itself.
//!
//! It has nothing to do with [`skep_store::vault`], which seals secrets.

mod front_matter;
pub(crate) mod inbox;
pub(crate) mod known_secrets;
mod walk;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use skep_config::Config;
use skep_git::Reason;
use skep_model::gateway::sensitivity::cleared_classes;
use skep_model::{Context, Error, Progress, Result, text};
use skep_store::beneath::Beneath;
use skep_store::{Colony, StoredSpec, create_private};

use self::front_matter::{Audience, FrontMatter};
use self::walk::Kind;
use crate::memory;

/// The most bytes in a note. One that is longer would fill an agent's context by itself.
const MAX_NOTE: u64 = 256 << 10;
/// The most bytes of notes for one colony. They are held in memory, and copied at each start.
const MAX_TOTAL: usize = 32 << 20;

/// The notes that one run of a colony gets, scrubbed.
#[derive(Default)]
pub(crate) struct Selection(Vec<VaultNote>);

struct VaultNote {
    /// From the vault's top.
    path: PathBuf,
    text: String,
}

/// What becomes of one file.
enum Verdict {
    Given(String),
    NotChosen,
    /// It is chosen, or may have been meant to be, and the operator is told why it is not given.
    LeftOut(String),
}

/// Reads the notes that the config chooses for a colony, and tells `progress` of any that it must
/// leave out.
pub(crate) fn select(
    spec: &StoredSpec,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Selection> {
    let Some(top) = folder(config)? else {
        return Ok(Selection::default());
    };
    check_not_writable(&top, spec)?;
    check_shared_folders(&top, &config.vault.share)?;
    let chooser = Chooser {
        vault: Beneath::open(&top).cannot(format_args!("read {}", top.display()))?,
        shared: &config.vault.share,
        spec,
    };

    let mut notes = Vec::new();
    let mut left_out = Vec::new();
    let mut total = 0;
    for entry in walk::entries(&top)? {
        match chooser.judge(&entry.path, entry.kind) {
            Verdict::Given(text) => {
                total += text.len();
                let path = entry.path;
                notes.push(VaultNote { path, text });
            }
            Verdict::LeftOut(why) => left_out.push(format!("{}: {why}", entry.path.display())),
            Verdict::NotChosen => {}
        }
        if total > MAX_TOTAL {
            return Err(Error::usage(format_args!(
                "the vault's chosen notes are over {} MiB; name fewer folders in `vault.share`",
                MAX_TOTAL >> 20
            )));
        }
    }
    if notes.is_empty() && left_out.is_empty() {
        return Ok(Selection::default());
    }

    let redactor = known_secrets::redactor(spec, config)?;
    notes.retain(|note| {
        let name = note.path.to_string_lossy();
        let has_secret = redactor.finds_known(name.as_bytes());
        if has_secret {
            left_out.push(format!("{name}: its name has a secret in it"));
        }
        !has_secret
    });
    for note in &mut notes {
        note.text = redactor.redact_str(&note.text);
    }
    if !left_out.is_empty() {
        progress
            .say(redactor.redact_str(&text::listed("left out of the vault's notes", &left_out)));
    }
    Ok(Selection(notes))
}

impl Selection {
    /// Puts the notes where the colony sees `/harness/memory/vault`, in the place of an earlier
    /// run's. If there are none, that folder does not exist.
    pub(crate) fn stage(&self, colony: &Colony) -> Result<()> {
        let folder = memory::take_back(colony, "vault").cannot("take back the vault's notes")?;
        for note in &self.0 {
            let path = folder.join(&note.path);
            create_private(path.parent().unwrap_or(&folder))?;
            fs::write(path, &note.text).cannot("share a note of the vault")?;
        }
        Ok(())
    }
}

/// The vault's real path, if the config names one.
fn folder(config: &Config) -> Result<Option<PathBuf>> {
    let Some(named) = &config.vault.folder else {
        return Ok(None);
    };
    if !named.is_dir() {
        return Err(Error::usage(format_args!(
            "vault.folder: {} is not a folder; make it, or correct the path",
            named.display()
        )));
    }
    config.shared_folder(Some(named), "vault.folder")
}

fn check_not_writable(top: &Path, spec: &StoredSpec) -> Result<()> {
    for mount in spec.settings.mounts.iter().filter(|mount| mount.writable) {
        if mount.host.starts_with(top) || top.starts_with(&mount.host) {
            return Err(Error::usage(format_args!(
                "the mount {} would let the colony write to the vault with no review; leave out its `:rw`",
                mount.host.display()
            )));
        }
    }
    Ok(())
}

/// A misspelt folder would otherwise choose nothing, and nobody would know.
fn check_shared_folders(top: &Path, shared: &[PathBuf]) -> Result<()> {
    for folder in shared {
        let path = top.join(folder);
        let cause = if !path.is_dir() {
            "is no folder of the vault; correct it"
        } else if !path.canonicalize().is_ok_and(|real| real == path) {
            "leads through a symbolic link, which skep does not follow; move the folder itself there"
        } else if folder.iter().any(walk::is_hidden) {
            "is hidden, and skep reads no such folder; rename it"
        } else {
            continue;
        };
        return Err(Error::usage(format_args!(
            "vault.share: {folder:?} {cause}"
        )));
    }
    Ok(())
}

/// Decides which files one colony gets.
struct Chooser<'a> {
    vault: Beneath,
    shared: &'a [PathBuf],
    spec: &'a StoredSpec,
}

impl Chooser<'_> {
    fn judge(&self, path: &Path, kind: Kind) -> Verdict {
        let is_in_shared_folder = self.shared.iter().any(|folder| path.starts_with(folder));
        let bytes = match self.read(path, kind) {
            Ok(bytes) => bytes,
            Err(why) if is_in_shared_folder => return Verdict::LeftOut(why.to_owned()),
            Err(_) => return Verdict::NotChosen,
        };
        let front_matter = match FrontMatter::read(&skep_text::decode_lossy(&bytes)) {
            Ok(front_matter) => front_matter,
            Err(why) => return Verdict::LeftOut(why),
        };
        let is_chosen = match &front_matter.audience {
            None => is_in_shared_folder,
            Some(Audience::All) => true,
            Some(Audience::Nobody) => false,
            Some(Audience::Repositories(patterns)) => self.is_named_by(patterns),
        };
        if !is_chosen {
            return Verdict::NotChosen;
        }
        match self.admit(path, &front_matter, &bytes) {
            Ok(text) => Verdict::Given(text),
            Err(why) => Verdict::LeftOut(why),
        }
    }

    /// The file's bytes, up to one more than a note may have.
    fn read(&self, path: &Path, kind: Kind) -> Result<Vec<u8>, &'static str> {
        const UNREADABLE: &str = "it cannot be read; check its permissions";
        match kind {
            Kind::Link => return Err("it is a symbolic link, which skep does not follow"),
            Kind::UnreadableFolder => return Err(UNREADABLE),
            Kind::Note => {}
        }
        let name = path.to_str().ok_or("its name is not UTF-8; rename it")?;
        let file = self.vault.file(name).ok_or(UNREADABLE)?;
        let mut bytes = Vec::new();
        file.take(MAX_NOTE + 1)
            .read_to_end(&mut bytes)
            .map_err(|_| UNREADABLE)?;
        Ok(bytes)
    }

    fn is_named_by(&self, patterns: &[String]) -> bool {
        let names = self.spec.repository_names();
        patterns
            .iter()
            .any(|pattern| names.iter().any(|name| skep_glob::matches(pattern, name)))
    }

    /// The text of a chosen note, or why the colony cannot have it.
    fn admit(
        &self,
        path: &Path,
        front_matter: &FrontMatter,
        bytes: &[u8],
    ) -> Result<String, String> {
        let settings = &self.spec.settings;
        let class = front_matter.class;
        if !cleared_classes(&settings.gateway).contains(&class) {
            return Err(format!(
                "it is {class}, which is too sensitive for the colony's providers"
            ));
        }
        let rules = settings.rules.by_name_only();
        if rules.covering(path.as_os_str().as_encoded_bytes()) == Some(Reason::Masked) {
            return Err("its name, or its folder's, is masked from the colony".to_owned());
        }
        if bytes.len() as u64 > MAX_NOTE {
            return Err(format!("it is over {} KiB; split it", MAX_NOTE >> 10));
        }
        let text = skep_text::decode(bytes).map_err(|cause| cause.to_string())?;
        // UTF-16 without a mark passes for UTF-8, as long as it has only ASCII.
        if text.contains('\0') {
            return Err(skep_text::NotText.to_string());
        }
        Ok(text::visible(&text))
    }
}

#[cfg(test)]
mod tests;
