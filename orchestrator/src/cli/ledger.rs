//! `skep ledger`.

use std::collections::BTreeSet;

use serde_json::json;
use skep_git::{Git, Source};
use skep_ledger::Entry;

use super::colonies::Format;
use crate::colony::Store;
use crate::config::{Config, Effective};
use crate::error::{Fault, Result};
use crate::folders::Folders;
use crate::publish::Ledger;
use crate::publish::audit::Audit;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Print the entries, the oldest first
    Show {
        /// Only those of this colony
        colony: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print each entry's DSSE envelope, one to a line
    Export,
    /// Check each signature and link, and the anchors on the remotes and the witness; exit with 1 if one fails
    Verify {
        /// Look at no remote, and so for no anchor
        #[arg(long, conflicts_with = "repo")]
        offline: bool,
        #[command(flatten)]
        places: Places,
    },
    /// List the branches and merges under skep/ that the ledger does not account for; exit with 1 if there is one
    Reconcile(Places),
}

#[derive(clap::Args)]
pub(super) struct Places {
    /// Look only at this repository's remote [default: all that the ledger names, and the current repository's]
    #[arg(long, value_name = "PATH|URL")]
    repo: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let store = Store::open(&folders)?;
    let ledger = Ledger::open(&folders, &store)?;
    match args {
        Args::Show { colony, format } => show(&ledger, &store, colony, format),
        Args::Export => {
            let length = ledger.verify()? as usize;
            store.entries_after(0, length)?.iter().try_fold(0, |_, stored| text::print(&stored.envelope))
        }
        Args::Verify { offline, places } => audit(&ledger, &folders, places, |audit, config, mut remotes| {
            remotes.extend(config.maybe::<String>("ledger.witness")?);
            remotes.retain(|_| !offline);
            let mut anchors = 0;
            let problems = problems_in(&remotes, |remote| {
                let (count, problems) = audit.check_anchors(remote)?;
                anchors += count;
                Ok(problems)
            });
            let entries = text::counted(audit.entries(), "entry", "entries");
            let anchors = text::counted(anchors, "anchor", "anchors");
            let summary = format!("the ledger holds: {entries}, and {anchors} outside the store");
            Ok(Findings { problems, summary })
        }),
        Args::Reconcile(places) => audit(&ledger, &folders, places, |audit, _, remotes| {
            let places = text::counted(remotes.len(), "remote", "remotes");
            let summary = format!("the ledger accounts for all under skep/ in {places}");
            Ok(Findings { problems: problems_in(&remotes, |remote| audit.reconcile(remote)), summary })
        }),
    }
}

struct Findings {
    problems: Vec<String>,
    /// What is said if there is no problem.
    summary: String,
}

/// Verifies the whole chain, has `check` hold it against the remotes that `places` stands for, and prints the result.
fn audit(
    ledger: &Ledger,
    folders: &Folders,
    places: Places,
    check: impl FnOnce(&Audit, &Effective, BTreeSet<String>) -> Result<Findings>,
) -> Result<u8> {
    let source = |place: &str| Source::resolve(&Git::from_env(), place, None, &folders.cache);
    let here = source(".").ok();
    let names = here.iter().flat_map(|here| [here.name().to_owned()].into_iter().chain(here.origin())).collect();
    let config = Config::load(folders, Vec::new())?.for_subject(&crate::config::Subject { names, own_file: None })?;
    let audit = match Audit::of(ledger, folders, &config) {
        Err(broken) if broken.fault == Fault::Policy => return conclude(places.format, &[broken.message], ""),
        audit => audit?,
    };

    let remote_of = |place: &String| match std::path::Path::new(place).exists() {
        true => source(place).map(|source| source.destination()),
        false => Ok(place.clone()),
    };
    let mut remotes: BTreeSet<_> = places.repo.iter().map(remote_of).collect::<Result<_, _>>()?;
    if remotes.is_empty() {
        remotes.extend(audit.remotes.iter().cloned().chain(here.map(|here| here.destination())));
    }
    let Findings { problems, summary } = check(&audit, &config, remotes)?;
    conclude(places.format, &problems, &summary)
}

/// A remote that cannot be read is a problem too.
fn problems_in(remotes: &BTreeSet<String>, mut check: impl FnMut(&str) -> Result<Vec<String>>) -> Vec<String> {
    let unchecked = |remote, error| vec![format!("{remote} was not checked: {error}")];
    remotes.iter().flat_map(|remote| check(remote).unwrap_or_else(|error| unchecked(remote, error))).collect()
}

fn conclude(format: Format, problems: &[String], summary: &str) -> Result<u8> {
    match problems {
        _ if format.json => text::print(text::json(&json!({ "ok": problems.is_empty(), "problems": problems }))),
        [] => text::print(summary),
        _ => text::print(problems.join("\n")),
    }?;
    Ok(u8::from(!problems.is_empty()))
}

fn show(ledger: &Ledger, store: &Store, colony: Option<String>, format: Format) -> Result<u8> {
    let mut entries = Vec::new();
    match colony {
        // The ledger outlasts a colony, whose whole id then still finds its entries.
        Some(name) => entries = ledger.of(&store.find(&name).map_or(name, |record| record.id))?,
        None => drop(ledger.each(|entry| entries.push(entry))?),
    }
    if format.json {
        return text::print(text::json(&entries));
    }
    let row =
        |entry: Entry| [entry.position.to_string(), entry.colony, entry.signer, text::shortened(&entry.summary, 120)];
    text::print(text::table(["ENTRY", "COLONY", "SIGNED BY", "WHAT"], entries.into_iter().map(row)))
}
