//! mem0 as a second home for approved notes, which installs and other agents can share.
//!
//! The store stays the record of what a person here has approved. So all that comes back from mem0
//! is someone else's text.

mod api;

use std::collections::{BTreeSet, HashSet};
use std::fs;

use skep_config::Config;
use skep_model::agent::prompt;
use skep_model::gateway::sensitivity::{Class, TrustLevel, cleared_classes, required_level};
use skep_model::recall::Exposure;
use skep_model::{Context, Error, Note, Progress, Result, Review};
use skep_store::{Colony, Store, StoredSpec, check_write_switch, create_private};

use self::api::{MAX_LISTED, Memory, Metadata, Server};
use crate::vault::known_secrets;
use crate::{Skep, memory};

/// The most bytes of memories for one colony. Its agent is told to read them all.
const MAX_TOTAL: usize = 64 << 10;

/// What mem0 calls the notes of one scope. It takes no white space there.
fn user_id(scope: &str, subject: &str) -> String {
    let id = format!("skep:{scope}:{subject}");
    id.trim_end_matches(':')
        .replace('%', "%25")
        .replace(char::is_whitespace, "%20")
}

/// What mem0 calls one note. The colony's id keeps the notes of two installs apart.
fn run_id(note: &Note) -> String {
    format!("skep:{}-{}", note.colony, note.id)
}

/// Makes mem0 agree with a person's review of `note`.
pub(crate) fn follow(
    skep: &Skep,
    note: &Note,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<()> {
    let Some(server) = Server::of(config, skep.folders())? else {
        return Ok(());
    };
    let run_id = run_id(note);
    let mut copies = server.list("run_id", &run_id)?;
    copies.retain(|memory| memory.run_id.as_ref() == Some(&run_id));
    if note.review != Review::Approved {
        return copies.iter().try_for_each(|copy| server.delete(copy));
    }

    if copies.is_empty() {
        check_write_switch(skep.folders())?;
        let source = skep.spec_to_read(&note.colony);
        let classes = match source.and_then(|source| classes_for(&source, config.mem0.mark)) {
            Ok(classes) => classes,
            Err(cause) => {
                progress.say(format_args!(
                    "note {} is not sent to mem0: {}",
                    note.id,
                    cause.cause()
                ));
                return Ok(());
            }
        };
        let metadata = Metadata {
            skep_classes: Some(classes),
        };
        server.add(
            &user_id(&note.scope, &note.subject),
            &run_id,
            &note.text,
            &metadata,
        )?;
    }
    progress.say(format_args!("note {} is in mem0", note.id));
    Ok(())
}

/// The classes of files that the colony of `source` could see. Fails unless a service of the trust
/// level `mark` may see them all.
fn classes_for(source: &StoredSpec, mark: TrustLevel) -> Result<Vec<Class>> {
    let policy = &source.settings.gateway;
    let classes = Vec::from_iter(Exposure::of(&source.settings).into_classes());
    if classes.contains(&Class::Restricted) && !policy.restricted_vendors.is_empty() {
        return Err(Error::usage(
            "its colony could see restricted files, which `sensitivity.restricted-vendors` keeps to those vendors",
        ));
    }
    for class in classes.iter().rev() {
        let required = required_level(policy, *class);
        if mark < required {
            return Err(Error::usage(format_args!(
                "its colony could see {class} files; if mem0 may too, set `mem0.mark = \"{required}\"` and approve it again"
            )));
        }
    }
    Ok(classes)
}

/// What one run of a colony gets from mem0, scrubbed and wrapped.
#[derive(Default)]
pub(crate) struct Selection(String);

/// Fetches the memories in the colony's scopes, if the config asks for that. A server that fails
/// costs the colony those, and not its start.
pub(crate) fn select(
    spec: &StoredSpec,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Selection> {
    if !config.mem0.colonies {
        return Ok(Selection::default());
    }
    let Some(server) = Server::of(config, &spec.folders)? else {
        return Err(Error::usage(
            "`mem0.colonies` needs a server; set `mem0.url`",
        ));
    };
    let mut memories = match in_scopes(&server, spec) {
        Ok(memories) => memories,
        Err(error) => {
            progress.say(format_args!(
                "the colony starts without mem0's memories: {}",
                error.cause()
            ));
            return Ok(Selection::default());
        }
    };

    // The colony has those of this install that are approved, and must not get the others.
    let notes = Store::open(&spec.folders)?.notes(None)?;
    let own: HashSet<String> = notes.iter().map(run_id).collect();
    let cleared = cleared_classes(&spec.settings.gateway);
    memories.retain(|memory| {
        let is_own = memory.run_id.as_ref().is_some_and(|id| own.contains(id));
        !is_own && classes_of(memory).is_subset(&cleared)
    });
    if memories.is_empty() {
        return Ok(Selection::default());
    }

    let redactor = known_secrets::redactor(spec, config)?;
    let mut texts = Vec::new();
    let mut room = MAX_TOTAL;
    for memory in &memories {
        if let Some(left) = room.checked_sub(memory.text.len()) {
            room = left;
            // Invisible characters go first, as they could split a secret.
            texts.push(redactor.redact_str(skep_model::text::visible(&memory.text).trim()));
        }
    }
    if texts.len() < memories.len() {
        progress.say(format_args!(
            "the colony gets {} of mem0's {} memories, as it takes {} KiB at most",
            texts.len(),
            memories.len(),
            MAX_TOTAL >> 10
        ));
    }
    Ok(Selection(prompt::contained(&texts.join("\n\n---\n\n"))?))
}

/// Those of the narrowest scope come first.
fn in_scopes(server: &Server, spec: &StoredSpec) -> Result<Vec<Memory>> {
    let mut memories = Vec::new();
    for (scope, subject) in memory::scopes(spec) {
        let listed = server.list("user_id", &user_id(scope, subject))?;
        memories.extend(listed.into_iter().take(MAX_LISTED));
    }
    Ok(memories)
}

/// A memory that skep has not written counts as standard, like a file that no pattern covers.
fn classes_of(memory: &Memory) -> BTreeSet<Class> {
    let metadata = memory.metadata.as_ref();
    match metadata.and_then(|metadata| metadata.skep_classes.clone()) {
        Some(classes) => BTreeSet::from_iter(classes),
        None => BTreeSet::from([Class::Standard]),
    }
}

impl Selection {
    /// Puts the memories where the colony sees `/harness/memory/mem0`, in the place of an earlier
    /// run's. If there are none, that folder does not exist.
    pub(crate) fn stage(&self, colony: &Colony) -> Result<()> {
        let folder = memory::take_back(colony, "mem0").cannot("take back mem0's memories")?;
        if self.0.is_empty() {
            return Ok(());
        }
        create_private(&folder)?;
        let text = format!("{}\n", self.0.trim_start());
        fs::write(folder.join("memories.md"), text).cannot("share mem0's memories")
    }
}
