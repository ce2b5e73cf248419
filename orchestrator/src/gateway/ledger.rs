//! `budget.sqlite`: what each colony has spent on each day, and what its requests in flight have reserved. All keepers
//! share it, and each change is one transaction.

use rusqlite::{Connection, Params, Transaction, TransactionBehavior, params};
use skep_gateway::{Account, Amount, Budget, Claim, Grant, Record};

use super::log::Log;
use crate::colony::Colony;
use crate::error::{Context, Result};
use crate::folders::Folders;

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE spent (day INTEGER, colony TEXT, tokens INTEGER, nanousd INTEGER, PRIMARY KEY (day, colony)) STRICT;
    CREATE INDEX spent_by_colony ON spent (colony);
    CREATE TABLE held (
        colony TEXT, request INTEGER, day INTEGER, tokens INTEGER, nanousd INTEGER, PRIMARY KEY (colony, request)
    ) STRICT;",
    "CREATE TABLE launchers (launcher TEXT, colony TEXT, PRIMARY KEY (launcher, colony)) STRICT",
];
const ADD_UP: &str =
    "ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens, nanousd = nanousd + excluded.nanousd";

const DAY_MS: u64 = 24 * 3600 * 1000;

/// One colony's access to the ledger. That colony's [`Log`] must be open for as long as it has a reservation.
pub(super) struct Ledger {
    connection: Connection,
    folders: Folders,
    colony: String,
    /// The colony's and the day's.
    budgets: [Budget; 2],
    /// The API token that launched the colony, and its budget for a day.
    launcher: Option<(String, Budget)>,
}

impl Ledger {
    pub(super) fn open(folders: &Folders, colony: &str, budgets: [Budget; 2]) -> Result<Self> {
        let mut connection = connect(folders)?;
        transact(&mut connection, |change| forfeit(change, colony))?;
        Ok(Self { connection, folders: folders.clone(), colony: colony.to_owned(), budgets, launcher: None })
    }

    /// Counts what the colony spends against its launcher too.
    pub(super) fn launched_by(mut self, launcher: Option<&str>, budget: Budget) -> Result<Self> {
        let Some(launcher) = launcher else { return Ok(self) };
        let statement = "INSERT OR IGNORE INTO launchers VALUES (?, ?)";
        transact(&mut self.connection, |change| change.execute(statement, [launcher, &self.colony]))?;
        Ok(Self { launcher: Some((launcher.to_owned(), budget)), ..self })
    }

    /// A request counts for the day, in UTC, on which it arrived.
    pub(super) fn reserve(&mut self, draft: &Record, claim: &Claim) -> Result<Grant> {
        let (colony, day, folders, [own, daily]) = (&self.colony, draft.time / DAY_MS, &self.folders, self.budgets);
        transact(&mut self.connection, |change| {
            let mut holders = change.prepare("SELECT DISTINCT colony FROM held WHERE colony != ?")?;
            for holder in holders.query_map([colony], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
                if !Log::is_open(&Colony::at(folders, &holder)) {
                    forfeit(change, &holder)?;
                }
            }
            let mut accounts = vec![
                Account {
                    name: "the colony's budget",
                    fix: "raise it with --budget",
                    budget: own,
                    spent: sum(change, "spent WHERE colony = ?", [colony])?,
                    held: sum(change, "held WHERE colony = ?", [colony])?,
                },
                Account {
                    name: "the day's budget",
                    fix: "raise `budget.day`, or wait for midnight UTC",
                    budget: daily,
                    spent: sum(change, "spent WHERE day = ?", [day])?,
                    held: sum(change, "held WHERE day = ?", [day])?,
                },
            ];
            if let Some((launcher, budget)) = &self.launcher {
                let rows = "JOIN launchers USING (colony) WHERE launcher = ? AND day = ?";
                accounts.push(Account {
                    name: "the API token's daily budget",
                    fix: "wait for midnight UTC",
                    budget: *budget,
                    spent: sum(change, &format!("spent {rows}"), params![launcher, day])?,
                    held: sum(change, &format!("held {rows}"), params![launcher, day])?,
                });
            }
            let grant = claim.fit(&accounts);
            if let Grant::Output(output) = grant {
                let Amount { tokens, nanousd } = claim.amount(output);
                let row = params![colony, draft.request, day, tokens, nanousd];
                change.execute("INSERT INTO held VALUES (?, ?, ?, ?, ?)", row)?;
            }
            Ok(grant)
        })
    }

    /// Replaces a request's reservation, if it has one, by what it was charged.
    pub(super) fn settle(&mut self, record: &Record) -> Result<()> {
        let (colony, Amount { tokens, nanousd }) = (&self.colony, record.charged);
        transact(&mut self.connection, |change| {
            change.execute("DELETE FROM held WHERE colony = ? AND request = ?", params![colony, record.request])?;
            if record.charged != Amount::default() {
                let row = params![record.time / DAY_MS, colony, tokens, nanousd];
                change.execute(&format!("INSERT INTO spent VALUES (?, ?, ?, ?) {ADD_UP}"), row)?;
            }
            Ok(())
        })
    }
}

fn connect(folders: &Folders) -> Result<Connection> {
    crate::database::open(&folders.state.join("budget.sqlite"), MIGRATIONS)
}

/// What each of `colonies` has been charged, in all.
pub(crate) fn spent<'a>(folders: &Folders, colonies: impl Iterator<Item = &'a str>) -> Result<Vec<Amount>> {
    let connection = connect(folders)?;
    let sums = connection
        .unchecked_transaction()
        .and_then(|once| colonies.map(|id| sum(&once, "spent WHERE colony = ?", [id])).collect());
    sums.cannot("read the budget ledger")
}

pub(crate) fn spent_today(folders: &Folders) -> Result<Amount> {
    sum(&connect(folders)?, "spent WHERE day = ?", [crate::colony::now() as u64 * 1000 / DAY_MS])
        .cannot("read the budget ledger")
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
    let begun = connection.transaction_with_behavior(TransactionBehavior::Immediate);
    begun
        .and_then(|change| work(&change).and_then(|done| change.commit().map(|()| done)))
        .cannot("write the budget ledger")
}

/// Counts as spent what a keeper that is gone had reserved: the provider may have done all of that work.
fn forfeit(change: &Transaction, colony: &str) -> rusqlite::Result<()> {
    let moved = format!("INSERT INTO spent SELECT day, colony, tokens, nanousd FROM held WHERE colony = ? {ADD_UP}");
    change.execute(&moved, [colony])?;
    change.execute("DELETE FROM held WHERE colony = ?", [colony]).map(drop)
}

fn sum(change: &Connection, rows: &str, parameters: impl Params) -> rusqlite::Result<Amount> {
    let query = format!("SELECT ifnull(sum(tokens), 0), ifnull(sum(nanousd), 0) FROM {rows}");
    change.query_row(&query, parameters, |row| Ok(Amount { tokens: row.get(0)?, nanousd: row.get(1)? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(tokens: u64) -> Amount {
        Amount { tokens, nanousd: 0 }
    }

    const CLAIM: Claim =
        Claim { input: Amount { tokens: 90, nanousd: 0 }, step: Amount { tokens: 1, nanousd: 0 }, least: 10, most: 10 };

    fn request(number: u64, day: u64, charged: u64) -> Record {
        let mut record = Record::default();
        (record.request, record.time, record.charged) = (number, day * DAY_MS, tokens(charged));
        record
    }

    fn keeper(state: &tempfile::TempDir, id: &str, budgets: [u64; 2]) -> (Ledger, Log) {
        let folders = Folders { config: state.path().into(), state: state.path().into(), cache: state.path().into() };
        let colony = Colony::at(&folders, id);
        std::fs::create_dir_all(&colony.folder).unwrap();
        let log = Log::open(&colony).unwrap();
        (Ledger::open(&folders, id, budgets.map(Budget::Tokens)).unwrap(), log)
    }

    #[test]
    fn keepers_that_reserve_at_once_share_one_day() {
        let state = tempfile::tempdir().unwrap();
        let run = |id: usize| {
            let (mut ledger, log) = keeper(&state, &id.to_string(), [u64::MAX, 1050]);
            let granted = (0..6).filter(|&at| ledger.reserve(&request(at, 7, 0), &CLAIM).unwrap() == Grant::Output(10));
            (granted.count(), log)
        };
        let ended =
            std::thread::scope(|scope| [0, 1, 2, 3].map(|id| scope.spawn(move || run(id))).map(|t| t.join().unwrap()));
        assert_eq!(ended.iter().map(|(granted, _)| granted).sum::<usize>(), 10);
        let (mut late, _log) = keeper(&state, "late", [u64::MAX, 1050]);
        assert_eq!(
            [7, 8].map(|day| late.reserve(&request(day, day, 0), &CLAIM).unwrap()),
            [Grant::Wait, Grant::Output(10)]
        );
    }

    #[test]
    fn colonies_of_one_token_that_reserve_at_once_share_its_day_and_bind_no_other() {
        let state = tempfile::tempdir().unwrap();
        let run = |id: usize, launcher: &str, day: u64| {
            let (ledger, log) = keeper(&state, &id.to_string(), [u64::MAX; 2]);
            let mut ledger = ledger.launched_by(Some(launcher), Budget::Tokens(750)).unwrap();
            let granted =
                (0..6).filter(|&at| ledger.reserve(&request(at, day, 0), &CLAIM).unwrap() == Grant::Output(10));
            (granted.count(), log)
        };
        let ended = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|id| scope.spawn(move || run(id, "token:a", 7))).map(|t| t.join().unwrap())
        });
        assert_eq!(ended.iter().map(|(granted, _)| granted).sum::<usize>(), 7);
        assert_eq!([run(4, "token:b", 7).0, run(5, "token:a", 8).0], [6, 6]);
    }

    #[test]
    fn what_a_lost_keeper_reserved_is_spent_and_a_resumed_colony_carries_on() {
        let state = tempfile::tempdir().unwrap();
        let (mut first, first_log) = keeper(&state, "first", [220, 220]);
        let (mut other, _log) = keeper(&state, "other", [220, 220]);
        for number in [1, 2] {
            assert_eq!(first.reserve(&request(number, 7, 0), &CLAIM).unwrap(), Grant::Output(10));
        }
        first.settle(&request(1, 7, 30)).unwrap();
        assert_eq!(other.reserve(&request(1, 7, 0), &CLAIM).unwrap(), Grant::Wait);
        drop((first, first_log));
        let is_spent = |grant, whose| matches!(grant, Ok(Grant::Spent(why)) if why.starts_with(whose) && why.contains("has 90 tokens left"));
        assert!(is_spent(other.reserve(&request(1, 7, 0), &CLAIM), "the day's"));
        let (mut resumed, _log) = keeper(&state, "first", [220, 220]);
        assert!(is_spent(resumed.reserve(&request(2, 8, 0), &CLAIM), "the colony's"));
    }

    #[test]
    fn a_ledger_from_a_newer_skep_is_left_alone() {
        let state = tempfile::tempdir().unwrap();
        let (ledger, _log) = keeper(&state, "a", [1, 1]);
        ledger.connection.execute_batch("PRAGMA user_version = 99").unwrap();
        assert!(
            Ledger::open(&ledger.folders, "a", ledger.budgets).is_err_and(|error| error.message.contains("newer skep"))
        );
    }
}
