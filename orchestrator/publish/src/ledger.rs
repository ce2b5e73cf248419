//! Reads and appends the ledger's entries in the store. No entry is returned without being
//! verified. The entries' format and signatures are in the crate `skep-ledger`.

use std::cell::RefCell;
use std::collections::HashMap;

use skep_ledger::{Anchor, Body, Draft, Entry, Keys, Link, Role, sha256};
use skep_model::{Error, Fault, Folders, Result};
use skep_store::{Loss, Store, StoredEntry, now};

use crate::history::History;
use crate::signer::Signers;

/// How many entries are held in memory while all are read.
const BATCH: usize = 512;
/// The end of each message about a ledger that can be restored.
const RESTORE: &str =
    "nothing is published until `skep ledger restore` brings it back from skep's copy";

/// The ledger in the store, together with the keys that sign and verify it.
pub struct Ledger<'a> {
    store: &'a Store,
    keys: Keys,
    signers: RefCell<Signers>,
    /// The entries that [`Self::of`] last verified, by their hash. Each read still takes the rows
    /// from the store and checks their links. But it need not check the signatures of bytes that it
    /// has seen, which saves a run of `ssh-keygen` for each approval.
    opened: RefCell<HashMap<String, Entry>>,
}

impl<'a> Ledger<'a> {
    /// Opens the ledger, and makes its keys if it is still empty and has none. Fails if the store
    /// has lost entries.
    pub fn open(folders: &Folders, store: &'a Store) -> Result<Self> {
        check_not_lost(store)?;
        let is_empty = store.last_entry()?.is_none();
        let keys = skep_store::vault::ledger_keys(folders, is_empty)?;
        let ledger = Self {
            store,
            keys,
            signers: RefCell::new(Signers::new(folders)),
            opened: RefCell::default(),
        };
        // A keeper of skep 0.1 does not add its entries to the recovery copy, so that is done here.
        // They are verified first, so that a forged one cannot spoil the copy.
        if store.has_uncopied_entries()? && ledger.verify().is_ok() {
            store.copy_new_entries()?;
        }
        Ok(ledger)
    }

    /// Signs and appends one entry, in a transaction of its own.
    pub(super) fn append(&self, colony: &str, candidate: &str, body: Body) -> Result<Entry> {
        self.store
            .transaction(|| self.append_in_transaction(colony, candidate, body))
    }

    /// Like [`Self::append`], for a caller that is already inside [`Store::transaction`].
    pub(super) fn append_in_transaction(
        &self,
        colony: &str,
        candidate: &str,
        body: Body,
    ) -> Result<Entry> {
        let head = self.head()?.head;
        let draft = Draft::new(&head, colony, candidate, now(), body);
        let signature = match draft.role {
            Role::Proposer | Role::Executor => {
                self.signers.borrow_mut().sign(draft.role, &draft.payload)?
            }
            Role::Policy | Role::Clerk => self
                .keys
                .signing_key(draft.role)
                .and_then(|key| key.sign(&draft.payload))
                .map_err(Error::failed)?,
        };
        let (entry, envelope) = draft
            .signed(&self.keys, &signature)
            .map_err(Error::failed)?;
        self.store.add_entry(&entry, &envelope)?;
        Ok(entry)
    }

    /// The anchor of the newest entry.
    pub fn head(&self) -> Result<Anchor> {
        // The store may have been lost since this was opened, and a new first entry must not take
        // the old one's place.
        check_not_lost(self.store)?;
        let rows = Vec::from_iter(self.store.last_entry()?);
        let entries = self.verified(rows)?;
        Ok(self.anchor(last_link(&entries)))
    }

    /// The anchor that names the entry at `head` in this ledger.
    pub(super) fn anchor(&self, head: Link) -> Anchor {
        Anchor {
            ledger: self.keys.ledger_id(),
            head,
        }
    }

    /// A colony's entries, the oldest first. Each is checked against its neighbours, and the whole
    /// ledger for a gap.
    pub fn of(&self, colony: &str) -> Result<Vec<Entry>> {
        let (count, last) = self.store.count_entries()?;
        if count != last {
            // There is a gap, and this finds where.
            self.verify()?;
        }
        let mut entries = self.verified(self.store.entries_around(colony)?)?;
        let by_hash = entries
            .iter()
            .map(|entry| (entry.hash.clone(), entry.clone()))
            .collect();
        self.opened.replace(by_hash);
        entries.retain(|entry| entry.colony == colony);
        Ok(entries)
    }

    pub(super) fn history(&self, colony: &str) -> Result<History> {
        Ok(History {
            entries: self.of(colony)?,
            earlier: Vec::new(),
        })
    }

    /// Up to `limit` entries that follow the position `after`.
    pub fn page(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        // The entry at `after` is read too, so that the link from the first one can be checked.
        let rows = match after {
            0 => self.store.entries_after(0, limit)?,
            _ => self.store.entries_after(after - 1, limit + 1)?,
        };
        let mut entries = self.verified(rows)?;
        entries.retain(|entry| entry.position > after);

        for (expected, entry) in (after + 1..).zip(&entries) {
            if entry.position != expected {
                return Err(broken(expected, "it is missing"));
            }
        }
        Ok(entries)
    }

    /// Calls `take` with every entry, the oldest first. Returns how many there are.
    pub fn each(&self, mut take: impl FnMut(Entry)) -> Result<u64> {
        let mut count = 0;
        loop {
            let page = self.page(count, BATCH)?;
            if page.is_empty() {
                return Ok(count);
            }
            count += page.len() as u64;
            for entry in page {
                take(entry);
            }
        }
    }

    /// Checks every signature and link, and returns the number of entries.
    pub fn verify(&self) -> Result<u64> {
        let length = self.each(drop)?;
        // The chain from position 1 on is whole, so any further row has a position below that.
        let (count, last) = self.store.count_entries()?;
        if count == last {
            Ok(length)
        } else {
            Err(broken(0, "it stands before the first"))
        }
    }

    /// Turns rows into entries. It checks each one's signature, that it is in the row for which it
    /// was made, and its link to the entry before it if that is among the rows.
    fn verified(&self, rows: Vec<StoredEntry>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for row in rows {
            let position = row.position;
            let known = self
                .opened
                .borrow()
                .get(&sha256(row.envelope.as_bytes()))
                .cloned();
            let entry = match known {
                Some(entry) => entry,
                None => Entry::open(&self.keys, &row.envelope)
                    .map_err(|cause| broken(position, cause))?,
            };
            if entry.position != position || entry.colony != row.colony {
                let was = format_args!(
                    "it was made as entry {}, for colony {}",
                    entry.position, entry.colony
                );
                return Err(broken(position, was));
            }

            let before = last_link(&entries);
            if before.position + 1 == position {
                entry
                    .follows(&before)
                    .map_err(|cause| broken(position, cause))?;
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

/// The link to the last of `entries`, or the start of the chain if there are none.
fn last_link(entries: &[Entry]) -> Link {
    match entries.last() {
        Some(entry) => entry.link(),
        None => Link::START,
    }
}

fn broken(position: u64, cause: impl std::fmt::Display) -> Error {
    Error::new(
        Fault::Policy,
        format_args!("the ledger is broken at entry {position}: {cause}; {RESTORE}"),
    )
}

/// Fails if the store lacks entries that the ledger is known to have had.
fn check_not_lost(store: &Store) -> Result<()> {
    let Some(loss) = store.ledger_loss()? else {
        return Ok(());
    };
    let message = match loss {
        Loss::CutShort(0) => format!("the ledger is missing from the store; {RESTORE}"),
        Loss::CutShort(last) => format!("the ledger was cut short after entry {last}; {RESTORE}"),
        Loss::Gone => "the ledger is missing, and skep has no copy of it; nothing is published until you put a backup \
                       of the state folder back, give an export to `skep ledger restore FILE`, or begin a new ledger \
                       with `skep ledger restart`"
            .to_owned(),
    };
    Err(Error::new(Fault::Policy, message))
}
