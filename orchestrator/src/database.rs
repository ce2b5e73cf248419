//! Opens one of skep's SQLite files, and brings it to the current version.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use crate::error::{Context, Error, Result};
use crate::folders::create_private;

/// Each write is a few short statements, so this covers a great many processes that write at once.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// Step `n` of `migrations` takes the file from version `n` to the next. A step that has been released never changes.
pub(crate) fn open(path: &Path, migrations: &[&str]) -> Result<Connection> {
    path.parent().map_or(Ok(()), create_private)?;
    let opening = format!("open {}", path.display());
    let mut connection = Connection::open(path).cannot(&opening)?;
    connection.busy_timeout(BUSY_TIMEOUT).cannot(&opening)?;
    // No write-ahead log: it needs shared memory, which the lab and its host do not have in common.
    // A row is wiped when it is removed, since a task may have held a secret by mistake.
    let settings = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON";
    connection.execute_batch(settings).cannot(&opening)?;
    if migrate(&mut connection, migrations).cannot(&opening)? > migrations.len() {
        return Err(Error::usage(format_args!("{} is from a newer skep; upgrade this one", path.display())));
    }
    Ok(connection)
}

/// Returns the version that the file had.
fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<usize> {
    let version =
        |connection: &Connection| connection.query_row("PRAGMA user_version", [], |row| row.get::<_, usize>(0));
    let found = version(connection)?;
    if found < migrations.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have got here first.
        for (done, step) in migrations.iter().enumerate().skip(version(&transaction)?) {
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "user_version", done + 1)?;
        }
        transaction.commit()?;
    }
    Ok(found)
}
