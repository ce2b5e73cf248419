//! Changes one key in the user's `config.toml`, and keeps their comments.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;

use skep_model::{Context, Error, Folders, Result};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use crate::file;
use crate::file::Origin;

/// Sets a key, given as the segments of its name, to a string. A file that is not valid, or that
/// would not be valid afterwards, is left as it is.
pub fn set(folders: &Folders, key: &[&str], value: &str) -> Result<()> {
    edit(folders, |document| set_in_document(document, key, value))
}

/// Sets the entry `name` of the table `[section, table]`. Unlike a key, it is spelled one way only.
pub fn set_entry(
    folders: &Folders,
    [section, table]: [&str; 2],
    name: &str,
    value: &str,
) -> Result<()> {
    edit(folders, |document| {
        let section = enter_any_spelling(document.as_table_mut(), section)?;
        enter_any_spelling(section, table)?.insert(name, toml_edit::value(value));
        Ok(())
    })
}

/// Adds `item` to a list in the section of `repository`, unless it is there already. Like [`set`],
/// it leaves no invalid file.
pub fn add_for_repository(
    folders: &Folders,
    repository: &str,
    [section, list]: [&str; 2],
    item: &str,
) -> Result<()> {
    edit(folders, |document| {
        let repositories = enter_any_spelling(document.as_table_mut(), "repo")?;
        // `a_b` and `a-b` are two repositories, so only this name is not matched loosely.
        let table = enter_any_spelling(enter(repositories, repository)?, section)?;
        let list = spelling_in(table, list);
        let slot = table.entry(&list).or_insert(toml_edit::value(Array::new()));
        if let Some(only) = slot.as_str() {
            *slot = toml_edit::value(Array::from_iter([only]));
        }
        let items = slot
            .as_array_mut()
            .ok_or_else(|| Error::usage(format_args!("`{list}` in config.toml is not a list")))?;
        if !items.iter().any(|old| old.as_str() == Some(item)) {
            items.push(item);
        }
        Ok(())
    })
}

/// Reads the file, lets `change` work on it, and replaces it in one step.
fn edit(folders: &Folders, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
    let path: std::path::PathBuf = super::real(&folders.config.join("config.toml"))
        .components()
        .collect();
    let name = path.to_string_lossy();
    let writing = format!("change {}", path.display());
    let folder = path.parent().unwrap_or(&folders.config);
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .cannot(&writing)?;
    // Of two changes at once, neither may be lost. The file itself is replaced, so its folder is
    // what is locked.
    let turn = File::open(folder).cannot(&writing)?;
    turn.lock().cannot(&writing)?;

    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.cannot(&writing)?,
    };
    file::parse(Origin::Operator(&name), &bytes)?;
    let mut document: DocumentMut = skep_text::decode_lossy(&bytes).parse().cannot(&writing)?;

    change(&mut document)?;
    let text = document.to_string();
    file::parse(Origin::Operator(&name), text.as_bytes())?;

    let mut draft = tempfile::NamedTempFile::new_in(folder).cannot(&writing)?;
    draft.write_all(text.as_bytes()).cannot(&writing)?;
    draft.persist(&path).cannot(&writing)?;
    Ok(())
}

fn set_in_document(document: &mut DocumentMut, key: &[&str], value: &str) -> Result<()> {
    let (last, sections) = key.split_last().expect("a key has a name");
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for section in sections {
        table = enter_any_spelling(table, section)?;
    }

    let last = spelling_in(table, last);
    let slot = table.entry(&last).or_insert(Item::None);
    let mut new = toml_edit::Value::from(value);
    // A value's decor is the white space and the comment around it.
    if let Some(old) = slot.as_value() {
        new.decor_mut().clone_from(old.decor());
    }
    *slot = Item::Value(new);
    Ok(())
}

fn enter_any_spelling<'a>(
    table: &'a mut dyn TableLike,
    section: &str,
) -> Result<&'a mut dyn TableLike> {
    let name = spelling_in(table, section);
    enter(table, &name)
}

/// The section `name` of `table`, which is made if it is not there.
fn enter<'a>(table: &'a mut dyn TableLike, name: &str) -> Result<&'a mut dyn TableLike> {
    if !table.contains_key(name) {
        let mut new = Table::new();
        new.set_implicit(true);
        // Unlike `entry`, this makes it an inline table within one.
        table.insert(name, Item::Table(new));
    }
    table
        .get_mut(name)
        .and_then(Item::as_table_like_mut)
        .ok_or_else(|| Error::usage(format_args!("`{name}` in config.toml is not a section")))
}

/// The name `wanted` as `table` already spells it, which may differ in letter case and in `_` for
/// `-`. If the table does not have it, it is returned as it is.
fn spelling_in(table: &dyn TableLike, wanted: &str) -> String {
    table
        .iter()
        .map(|(name, _)| name)
        .find(|name| name.replace('_', "-").eq_ignore_ascii_case(wanted))
        .unwrap_or(wanted)
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn an_item_is_added_once_and_to_that_repository_alone_however_the_file_is_laid_out() {
        for (before, wanted) in [
            ("", &["new.test"][..]),
            ("repo.'h/a_b'.network.allow = ['other.test']", &["new.test"]),
            ("repo = { 'h/a-b' = { mode = 'guarded' } }", &["new.test"]),
            (
                "[repo.'h/a-b']\nNetwork.allow = 'old.test'",
                &["old.test", "new.test"],
            ),
        ] {
            let home = tempfile::tempdir().unwrap();
            let folders = Folders {
                config: home.path().into(),
                state: home.path().into(),
                cache: home.path().into(),
            };
            fs::write(home.path().join("config.toml"), before).unwrap();
            for _ in 0..2 {
                add_for_repository(&folders, "h/a-b", ["network", "allow"], "new.test").unwrap();
            }
            let allowed = |name: &str| {
                let config = Config::for_names(&folders, vec![name.into()]).unwrap();
                config.network.allow
            };
            assert_eq!(allowed("h/a-b"), wanted, "{before}");
            assert!(!allowed("h/a_b").contains(&"new.test".into()), "{before}");
        }
    }
}
