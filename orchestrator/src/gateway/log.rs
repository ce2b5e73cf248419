//! `gateway.jsonl`: one record for each authenticated request, and their totals.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;
use skep_gateway::{Amount, Record, Tokens};

use crate::colony::Colony;
use crate::error::{Context, Result};

fn path(colony: &Colony) -> PathBuf {
    colony.folder.join("gateway.jsonl")
}

/// The log of a running colony. Its lock shows that the colony's reservations will still be settled.
pub(super) struct Log(File);

impl Log {
    pub(super) fn open(colony: &Colony) -> Result<Self> {
        let open = || -> std::io::Result<_> {
            let mut file = File::options().read(true).append(true).create(true).open(path(colony))?;
            file.lock_shared()?;
            // A full disk may have cut the last line short.
            let (length, mut last) = (file.metadata()?.len(), [b'\n']);
            file.read_at(&mut last, length.saturating_sub(1))?;
            if length > 0 && last != *b"\n" {
                file.write_all(b"\n")?;
            }
            Ok(Self(file))
        };
        open().cannot("open the colony's gateway log")
    }

    /// Whether a keeper has the log of `colony` open. The kernel lets go of the lock however that keeper ends.
    pub(super) fn is_open(colony: &Colony) -> bool {
        File::open(path(colony)).is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    pub(super) fn append(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record).cannot("encode a gateway record")? + "\n";
        self.0.write_all(line.as_bytes()).cannot("write the colony's gateway log")
    }
}

/// What the providers reported for a colony, in all of its runs.
#[derive(Debug, Default, Serialize, schemars::JsonSchema)]
pub(crate) struct Totals {
    pub(crate) requests: u64,
    #[schemars(with = "std::collections::BTreeMap<String, u64>")]
    pub(crate) tokens: Tokens,
    pub(crate) cost_usd: f64,
    /// Requests whose tokens are not in the cost, as their model has no price.
    pub(crate) unpriced: u64,
    /// Requests whose final count never came.
    pub(crate) estimated: u64,
}

/// A line that was cut short is passed over.
pub(crate) fn each_record(colony: &Colony, mut visit: impl FnMut(Record)) -> Result<()> {
    let file = match File::open(path(colony)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened.cannot("open the colony's gateway log")?,
    };
    for line in BufReader::new(file).split(b'\n') {
        serde_json::from_slice(&line.cannot("read the colony's gateway log")?).into_iter().for_each(&mut visit);
    }
    Ok(())
}

pub(crate) fn totals(colony: &Colony) -> Result<Totals> {
    let (mut totals, mut cost) = (Totals::default(), Amount::default());
    each_record(colony, |record| {
        totals.requests += 1;
        totals.tokens += record.tokens;
        totals.unpriced += u64::from(record.cost_nanousd.is_none() && record.tokens.total() > 0);
        totals.estimated += u64::from(record.estimated);
        cost.nanousd = cost.nanousd.saturating_add(record.cost_nanousd.unwrap_or(0));
    })?;
    Ok(Totals { cost_usd: cost.dollars(), ..totals })
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, tokens, cost_usd, unpriced, estimated } = self;
        let (requests, input) =
            (crate::text::counted(*requests, "request", "requests"), tokens.total() - tokens.output);
        write!(f, "{requests}, {input} tokens in ({} cached), ", tokens.cache_read)?;
        write!(f, "{} out, ${cost_usd:.digits$}", tokens.output, digits = if *cost_usd < 0.1 { 4 } else { 2 })?;
        let gaps = [(unpriced, "with no price"), (estimated, "with no final count")];
        gaps.iter().filter(|(count, _)| **count > 0).try_for_each(|(count, gap)| write!(f, "; {count} {gap}"))
    }
}
