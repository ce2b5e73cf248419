//! From a colony that has ended to a pushed branch. The keeper and `skep publish` both come here; it is safe to repeat.

use skep_git::{Candidate, Git, Message, Published};

use crate::colony::{Publication, Record, Spec, Status, Store};
use crate::error::{Error, Fault, Result};

/// A commit's title is cut to what git's tools show whole.
const TITLE_LENGTH: usize = 72;

/// Reads the colony's worktree, and says what was left out of it.
pub(crate) fn candidate(spec: &Spec, say: &mut dyn FnMut(String)) -> Result<Candidate> {
    let checkout = spec.checkout.as_ref().ok_or_else(|| {
        let workspace = spec.colony().plain_workspace();
        Error::usage(format_args!("colony {} has no repository; its files are in {}", spec.id, workspace.display()))
    })?;
    let candidate = checkout.read(&Git::from_env())?;
    if !candidate.dropped().is_empty() {
        say(crate::text::listed("left out", candidate.dropped()));
    }
    Ok(candidate)
}

/// Refuses every external effect while `SKEP_NO_WRITE` is set to anything but 0, false, off or no.
pub(crate) fn check_write_switch() -> Result<()> {
    let off =
        |value: &std::ffi::OsString| ["0", "false", "off", "no"].iter().any(|word| value.eq_ignore_ascii_case(word));
    match std::env::var_os("SKEP_NO_WRITE").filter(|value| !off(value)) {
        Some(_) => Err(Error::new(Fault::Policy, "SKEP_NO_WRITE is set, so nothing is published; unset it to publish")),
        None => Ok(()),
    }
}

/// Whether the way in which the colony ended lets its work be published or applied. `unclean` is a person's word that
/// it may be even without an acknowledged sync.
pub(crate) fn may(record: &Record, unclean: bool) -> Result<()> {
    let id = &record.id;
    let refusal = match record.status {
        Status::Flagged => {
            format!("colony {id} defeated a control, so its work is never taken; `skep status {id}` says which")
        }
        status if status.is_live() => format!("colony {id} is still {status}; wait for it, or `skep stop {id}`"),
        _ if !record.synced && !unclean => format!(
            "colony {id} did not stop cleanly, so its files may be incomplete; look at `skep diff {id}`, then \
             add --unclean"
        ),
        _ => return Ok(()),
    };
    Err(Error::new(Fault::Policy, refusal))
}

pub(crate) fn publish(spec: &Spec, store: &Store, unclean: bool, say: &mut dyn FnMut(String)) -> Result<()> {
    may(&store.find(&spec.id)?, unclean)?;
    let candidate = candidate(spec, say)?;
    let message = Message::read(&spec.colony().out())?.unwrap_or_else(|| fallback_message(spec));
    check_write_switch()?;
    match candidate.publish(&spec.id, &message)? {
        Published::Pushed(pushed) => {
            let publication = Publication { remote: pushed.remote, branch: pushed.branch, commit: pushed.commit };
            store.set_published(&spec.id, &publication)?;
            let Publication { remote, branch, commit } = publication;
            say(format!("pushed {branch} ({commit:.12}) to {remote}\n{}", pushed.remote_said).trim_end().to_owned());
        }
        _ => say("nothing to publish: the colony changed no file".to_owned()),
    }
    Ok(())
}

pub(crate) fn retry_hint(id: &str) -> String {
    format!("the work is kept: `skep diff {id}` shows it, and `skep publish {id}` tries again")
}

/// The command line is the operator's own text, but only its start goes into a commit that others read.
fn fallback_message(spec: &Spec) -> Message {
    let title = crate::text::shortened(&format!("Run {}", spec.task()), TITLE_LENGTH);
    Message::new(&format!("{title}\n\nMade by skep colony {}.", spec.id))
}
