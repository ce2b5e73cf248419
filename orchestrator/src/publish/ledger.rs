//! The ledger in the store. Nothing is read from it without being verified.

use std::cell::RefCell;
use std::collections::HashMap;

use skep_ledger::{Anchor, Body, Entry, Keys, Link, sha256};

use super::history::History;
use crate::colony::{Store, Stored, now};
use crate::error::{Error, Fault, Result};
use crate::folders::Folders;

/// How many entries are held in memory while all are read.
const BATCH: usize = 512;

pub(crate) struct Ledger<'a> {
    store: &'a Store,
    keys: Keys,
    /// The entries that [`Self::of`] has opened, by their hash. Each read still takes the rows from the store and checks
    /// their links; this spares it the signatures of bytes that it has seen, and with them an `ssh-keygen` per approval.
    opened: RefCell<HashMap<String, Entry>>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn open(folders: &Folders, store: &'a Store) -> Result<Self> {
        let keys = Keys::open(&folders.config, store.last_entry()?.is_none()).map_err(Error::failed)?;
        Ok(Self { store, keys, opened: RefCell::default() })
    }

    pub(super) fn append(&self, colony: &str, candidate: &str, body: Body) -> Result<Entry> {
        self.store.atomically(|| self.append_in_transaction(colony, candidate, body))
    }

    pub(super) fn append_in_transaction(&self, colony: &str, candidate: &str, body: Body) -> Result<Entry> {
        let head = self.head()?.head;
        let (entry, envelope) =
            Entry::seal(&self.keys, &head, colony, candidate, now(), body).map_err(Error::failed)?;
        self.store.add_entry(&entry, &envelope).map(|()| entry)
    }

    pub(crate) fn head(&self) -> Result<Anchor> {
        let last = self.verified(self.store.last_entry()?.into_iter().collect())?.pop();
        Ok(self.anchor(last.map_or(Link::START, |entry| entry.link())))
    }

    pub(super) fn anchor(&self, head: Link) -> Anchor {
        Anchor { ledger: self.keys.ledger_id(), head }
    }

    /// A colony's entries. Each is checked against its neighbours, and the ledger for a gap.
    pub(crate) fn of(&self, colony: &str) -> Result<Vec<Entry>> {
        let (count, last) = self.store.count_entries()?;
        if count != last {
            self.verify()?;
        }
        let mut entries = self.verified(self.store.entries_around(colony)?)?;
        self.opened.replace(entries.iter().map(|entry| (entry.hash.clone(), entry.clone())).collect());
        entries.retain(|entry| entry.colony == colony);
        Ok(entries)
    }

    pub(super) fn history(&self, colony: &str) -> Result<History> {
        self.of(colony).map(History)
    }

    /// Up to `limit` entries that follow the position `after`.
    pub(crate) fn page(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let rows = self.store.entries_after(after.saturating_sub(1), limit + usize::from(after > 0))?;
        let mut entries = self.verified(rows)?;
        entries.retain(|entry| entry.position > after);
        match (after + 1..).zip(&entries).find(|(expected, entry)| entry.position != *expected) {
            Some((missing, _)) => Err(broken(missing, "it is missing")),
            None => Ok(entries),
        }
    }

    /// Goes through the whole chain, and returns its length.
    pub(crate) fn each(&self, mut take: impl FnMut(Entry)) -> Result<u64> {
        let mut done = 0;
        while let page = self.page(done, BATCH)?
            && !page.is_empty()
        {
            done += page.len() as u64;
            page.into_iter().for_each(&mut take);
        }
        Ok(done)
    }

    pub(crate) fn verify(&self) -> Result<u64> {
        let length = self.each(drop)?;
        let (count, last) = self.store.count_entries()?;
        if count == last { Ok(length) } else { Err(broken(0, "it stands before the first")) }
    }

    fn verified(&self, rows: Vec<Stored>) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        for Stored { position, colony, envelope } in rows {
            let known = self.opened.borrow().get(&sha256(envelope.as_bytes())).cloned();
            let entry = known.map_or_else(|| Entry::open(&self.keys, &envelope), Ok);
            let entry = entry.map_err(|cause| broken(position, cause))?;
            if (entry.position, &entry.colony) != (position, &colony) {
                let was = format_args!("it was made as entry {}, for colony {}", entry.position, entry.colony);
                return Err(broken(position, was));
            }
            let before = entries.last().map_or(Link::START, Entry::link);
            if before.position + 1 == position {
                entry.follows(&before).map_err(|cause| broken(position, cause))?;
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

fn broken(position: u64, cause: impl std::fmt::Display) -> Error {
    let fix = "nothing is published until store.sqlite is restored from a backup";
    Error::new(Fault::Policy, format_args!("the ledger is broken at entry {position}: {cause}; {fix}"))
}
