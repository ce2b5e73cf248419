//! A colony's model gateway. `skep-gateway` runs in the proxy process; its keys, its budgets and its log are the
//! keeper's. Which providers a colony may use for its work is decided before it starts.

mod desk;
mod keys;
mod ledger;
mod link;
mod log;
mod login;
mod sensitivity;
mod settings;

use skep_git::Source;

pub(crate) use self::desk::Desk;
pub(crate) use self::keys::Keys;
pub(crate) use self::ledger::{spent, spent_today};
pub(crate) use self::link::Link;
pub(crate) use self::log::{Totals, each_record, totals};
pub(crate) use self::login::{key_names, read_login};
pub(crate) use self::sensitivity::{Class, Mark, check_follow_up, explain_masks};
pub(crate) use self::settings::{Offer, Settings};
use crate::error::Result;
use crate::folders::Folders;

/// Checks that the colony's providers have keys, and fits it to their marks: it bars those that `task` is too
/// sensitive for, and masks the files that are too sensitive for the others. Gives the lines to tell the user.
pub(crate) fn admit(
    settings: &mut crate::settings::Settings,
    task: &str,
    source: Option<&Source>,
    folders: &Folders,
) -> Result<Vec<String>> {
    if settings.gateway.given.is_empty() {
        return Ok(Vec::new());
    }
    // The keeper fetches its own, as no spec holds a secret. This names a missing one before a set-up or a queue.
    Keys::fetch(&settings.gateway, folders)?;
    let own_file = source.map(|source| source.base_file(sensitivity::paths::FILE)).transpose()?.flatten();
    sensitivity::route(&mut settings.gateway, &mut settings.rules, task, &own_file.unwrap_or_default())
}
