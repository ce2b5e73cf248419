//! Set-up: commands that install what a repository needs. They run in a colony of their own, on the clean base, and
//! each later colony gets a copy of the result. Nothing that an agent has touched ever enters that cache.

mod cache;
mod key;

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use skep_git::{Git, Source};

use self::cache::Entry;
use crate::colony::{self, Colony, Journal, Record, Spec, Status, Store};
use crate::config::Effective;
use crate::error::{Context, Error, Fault, Result};
use crate::run::errand;
use crate::units::Size;
use crate::{retention, text};

/// Runs its arguments one by one, until one fails.
const RUNNER: &str = r#"for line; do printf '+ %s\n' "$line"; sh -ec "$line" </dev/null; done"#;
/// How much of the log goes into the message about a failure.
const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    commands: Vec<String>,
    inputs: Vec<String>,
    cache_bytes: u64,
    /// The result that the colony started from.
    key: Option<String>,
}

impl Settings {
    pub(crate) fn of(config: &Effective) -> Result<Self> {
        let commands = if config.one("setup.skip")? { Vec::new() } else { config.listed("setup.commands") };
        for (line, _) in commands.iter().filter(|(_, from_repository)| *from_repository) {
            let refused = |error: Error| {
                Error::new(error.fault, format_args!("the repository's set-up: {error}, or pass --no-setup"))
            };
            config.check_line(line).map_err(refused)?;
        }
        Ok(Self {
            commands: commands.into_iter().map(|(line, _)| line).collect(),
            inputs: config.list("setup.inputs")?,
            cache_bytes: config.one::<Size>("setup.cache")?.0,
            key: None,
        })
    }
}

/// Gives a new colony the result of set-up, which is run first if it is not cached. Call it before the colony joins the
/// queue, where set-up would wait behind it.
pub(crate) fn apply(
    spec: &mut Spec,
    source: Option<&Source>,
    store: &Store,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    if spec.settings.setup.commands.is_empty() {
        return Ok(());
    }
    let key = key::of(spec)?;
    let mut waiting = Some("waiting for another colony's set-up".to_owned());
    let entry = Entry::open(&spec.folders.cache, &key, || waiting.take().into_iter().for_each(&mut *say))?;
    spec.settings.setup.key = Some(key);
    if !entry.is_complete() {
        run(spec, source, &entry, store, say)?;
    }
    entry.copy_to(spec)
}

/// Gives an errand, which has its checkout, the result that its parent started from.
pub(crate) fn restore(spec: &Spec) -> Result<()> {
    let (Some(key), Some(parent)) = (&spec.settings.setup.key, &spec.parent) else { return Ok(()) };
    let parent = Spec::load(&Colony::at(&spec.folders, parent).spec_file())?;
    // The result may hold copies of files that are masked from a reviewer.
    if spec.settings.rules != parent.settings.rules {
        return Ok(());
    }
    let entry = Entry::open(&spec.folders.cache, key, || ())?;
    if !entry.is_complete() {
        let base = |it: &skep_git::Checkout| it.source_at(&Git::from_env(), it.base(), &spec.folders.cache);
        let source = parent.checkout.as_ref().map(base).transpose()?;
        run(&parent, source.as_ref(), &entry, &Store::open(&spec.folders)?, &mut drop)?;
    }
    entry.copy_to(spec)
}

fn run(
    parent: &Spec,
    source: Option<&Source>,
    entry: &Entry,
    store: &Store,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    let (setup, began) = (&parent.settings.setup, Instant::now());
    let words = ["sh", "-ec", RUNNER, "set-up"].into_iter().chain(setup.commands.iter().map(String::as_str));
    let mut spec = errand::spec(parent, "set-up", words.map(OsString::from).collect())?;
    let (colony, id) = (spec.colony(), spec.id.clone());
    let checkout = source.map(|source| source.prepare(&colony.repository(), &spec.settings.rules, false));
    spec.checkout = checkout.transpose().inspect_err(|_| drop(colony.remove()))?;

    say(format!("running set-up, once for these inputs; `skep logs -f {id}` shows it"));
    // A start that was refused for a secret in its settings must not stay on disk.
    let discard = |_: &Error| {
        if !colony.output_log().exists() {
            let _ = (store.remove(&id), colony.remove());
        }
    };
    let record = errand::run(&spec, store, &|| false).inspect_err(discard)?;
    if record.status != Status::Done || !record.synced {
        return Err(failure(&record, &colony));
    }
    let left_out = entry.fill(&spec)?;
    if !left_out.is_empty() {
        say(text::listed("set-up changed these, which are not kept as no .gitignore covers them", &left_out));
    }
    entry.make_room(setup.cache_bytes).cannot("tidy the results of set-up")?;
    say(format!("set-up took {} s", began.elapsed().as_secs()));
    retention::remove(&record, &spec.folders, store, true)
}

/// The colony stays, for its log.
fn failure(record: &Record, colony: &Colony) -> Error {
    let mut log = Vec::new();
    // Without a log, the reason says why.
    let _ = File::open(colony.output_log()).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut log)
    });
    let log = String::from_utf8_lossy(&log);
    let tail: String = text::last_lines(&log, TAIL_LINES).map(|line| format!("\n  {line}")).collect();
    let cause = record.reason.clone().unwrap_or_else(|| match record.exit_code {
        Some(code @ 1..) => format!("exit code {code}"),
        _ => "it did not stop cleanly".to_owned(),
    });
    let fault = if record.status == Status::Flagged { Fault::Policy } else { Fault::Failed };
    // A host that is not allowed is the usual cause, and the refusal names the flag.
    let mut events = Journal::read(colony, 0).map(|line| line.event);
    let refusal = events.find(|event| matches!(event, colony::Entry::Network(skep_proxy::Event::Refused { .. })));
    let refusal = refusal.map(|refusal| format!("\nskep {refusal}")).unwrap_or_default();
    let advice = format!("`skep logs {}` has the whole log; --no-setup starts without set-up", record.id);
    Error::new(fault, format_args!("set-up failed ({cause}):{tail}{refusal}\n{advice}"))
}
