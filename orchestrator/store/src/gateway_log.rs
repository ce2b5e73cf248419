//! `gateway.jsonl`: one record for each authenticated request, and their totals.

use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;
use skep_gateway::{Amount, Record, Tokens};
use skep_model::{Context, Result};

use crate::Colony;

fn path(colony: &Colony) -> PathBuf {
    colony.folder.join("gateway.jsonl")
}

/// The log of a running colony. The keeper holds a lock on it, which tells other keepers that the
/// colony's reservations will still be settled.
pub struct Log(File);

impl Log {
    /// Opens the colony's log for appending, and creates it if need be.
    pub fn open(colony: &Colony) -> Result<Self> {
        let file = open_locked(colony).cannot("open the colony's gateway log")?;
        Ok(Self(file))
    }

    /// Whether a keeper has the log of `colony` open. The kernel releases the lock however that
    /// keeper ends.
    pub fn is_open(colony: &Colony) -> bool {
        let Ok(file) = File::open(path(colony)) else {
            return false;
        };
        matches!(file.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Adds one request's record as a line.
    pub fn append(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record).cannot("encode a gateway record")? + "\n";
        self.0
            .write_all(line.as_bytes())
            .cannot("write the colony's gateway log")
    }
}

fn open_locked(colony: &Colony) -> io::Result<File> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path(colony))?;
    file.lock_shared()?;

    // A full disk may have cut the last line short. End it, so that the next record is readable.
    let length = file.metadata()?.len();
    let mut last_byte = [b'\n'];
    file.read_at(&mut last_byte, length.saturating_sub(1))?;
    if length > 0 && last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// What the providers reported for a colony, in all of its runs.
#[derive(Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Totals {
    /// How many requests the gateway has recorded.
    pub requests: u64,
    /// The tokens of those requests, by kind.
    #[schemars(with = "std::collections::BTreeMap<String, u64>")]
    pub tokens: Tokens,
    /// What the requests with a known price cost, in US dollars.
    pub cost_usd: f64,
    /// Requests whose tokens are not in the cost, as their model has no price.
    pub unpriced: u64,
    /// Requests whose final count never came.
    pub estimated: u64,
}

/// Calls `visit` with each record in the colony's log. A line that was cut short is skipped.
pub fn each_record(colony: &Colony, mut visit: impl FnMut(Record)) -> Result<()> {
    let file = match File::open(path(colony)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened.cannot("open the colony's gateway log")?,
    };
    for line in BufReader::new(file).split(b'\n') {
        let line = line.cannot("read the colony's gateway log")?;
        if let Ok(record) = serde_json::from_slice(&line) {
            visit(record);
        }
    }
    Ok(())
}

/// Adds up the colony's log.
pub fn totals(colony: &Colony) -> Result<Totals> {
    let mut totals = Totals::default();
    let mut cost = Amount::default();
    each_record(colony, |record| {
        totals.requests += 1;
        totals.tokens += record.tokens;
        totals.unpriced += u64::from(record.cost_nanousd.is_none() && record.tokens.total() > 0);
        totals.estimated += u64::from(record.estimated);
        cost.nanousd = cost
            .nanousd
            .saturating_add(record.cost_nanousd.unwrap_or(0));
    })?;
    Ok(Totals {
        cost_usd: cost.dollars(),
        ..totals
    })
}

/// The line that tells the user what the colony has spent, if it has made a request.
pub fn summary(colony: &Colony) -> Option<String> {
    let totals = totals(colony).ok()?;
    if totals.requests == 0 {
        return None;
    }
    Some(format!("models: {totals}"))
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = skep_model::text::counted(self.requests, "request", "requests");
        let output = self.tokens.output;
        let input = self.tokens.total() - output;
        let cached = self.tokens.cache_read;
        write!(f, "{requests}, {input} tokens in ({cached} cached), ")?;

        let cost = skep_model::text::cost(self.cost_usd, self.unpriced);
        let label = if self.unpriced > 0 { "cost " } else { "" };
        write!(f, "{output} out, {label}{cost}")?;

        if self.unpriced > 0 {
            write!(f, "; {} with no price", self.unpriced)?;
        }
        if self.estimated > 0 {
            write!(f, "; {} with no final count", self.estimated)?;
        }
        Ok(())
    }
}
