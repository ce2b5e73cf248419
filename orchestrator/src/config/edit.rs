//! Changes one value in the user's `config.toml`, and keeps their comments.

use std::fs;
use std::io::{ErrorKind, Write};

use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::file;
use crate::error::{Context, Error, Result};
use crate::folders::{Folders, create_private};

/// `key` has the segments of the setting's name. A file that would not be valid afterwards is left as it is.
pub(crate) fn set(folders: &Folders, key: &[&str], value: &str) -> Result<()> {
    let path: std::path::PathBuf = super::real(&folders.config.join("config.toml")).components().collect();
    let (name, writing) = (path.to_string_lossy(), format!("change {}", path.display()));
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.cannot(&writing)?,
    };
    file::parse(&name, &bytes)?;
    let mut document: DocumentMut =
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').parse().cannot(&writing)?;

    let mut table: &mut dyn TableLike = document.as_table_mut();
    let spelled = |table: &dyn TableLike, wanted: &str| {
        let same = |name: &&str| name.replace('_', "-").eq_ignore_ascii_case(wanted);
        table.iter().map(|(name, _)| name).find(same).unwrap_or(wanted).to_owned()
    };
    let (last, sections) = key.split_last().expect("a key has a name");
    for section in sections {
        let (name, mut new) = (spelled(table, section), Table::new());
        new.set_implicit(true);
        let inner = table.entry(&name).or_insert(Item::Table(new)).as_table_like_mut();
        table = inner.ok_or_else(|| Error::usage(format_args!("`{section}` in config.toml is not a section")))?;
    }
    let last = spelled(table, last);
    let (slot, mut new) = (table.entry(&last).or_insert(Item::None), toml_edit::Value::from(value));
    if let Some(old) = slot.as_value() {
        new.decor_mut().clone_from(old.decor());
    }
    *slot = Item::Value(new);

    let (text, folder) = (document.to_string(), path.parent().unwrap_or(&folders.config));
    file::parse(&name, text.as_bytes())?;
    create_private(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder).cannot(&writing)?;
    draft.write_all(text.as_bytes()).cannot(&writing)?;
    draft.persist(&path).map(drop).cannot(&writing)
}
