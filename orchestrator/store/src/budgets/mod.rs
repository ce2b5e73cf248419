//! `budget.sqlite`: what each colony has spent on each day, and what its requests in flight have
//! reserved. All keepers share it, and each change is one transaction.
//!
//! A request's reservation is a row in `held`. When the request ends, that row is deleted and the
//! real charge is added to `spent`. `launchers` says which API token launched which colony,
//! `owners` whose it is, and `calls` has the charges again by model.

mod charges;

use rusqlite::{Connection, Params, Transaction, TransactionBehavior, params};
use skep_gateway::{Account, Amount, Budget, Claim, Grant, Record};
use skep_model::{Context, Fix, Folders, Result};

pub use self::charges::{Charge, Spent, charges, has_room, spent, spent_today};
use crate::Colony;
use crate::gateway_log::Log;

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE spent (day INTEGER, colony TEXT, tokens INTEGER, nanousd INTEGER, PRIMARY KEY (day, colony)) STRICT;
    CREATE INDEX spent_by_colony ON spent (colony);
    CREATE TABLE held (
        colony TEXT, request INTEGER, day INTEGER, tokens INTEGER, nanousd INTEGER, PRIMARY KEY (colony, request)
    ) STRICT;",
    "CREATE TABLE launchers (launcher TEXT, colony TEXT, PRIMARY KEY (launcher, colony)) STRICT",
];
/// These are no step of [`MIGRATIONS`]: skep 0.1 passes over them, and its keepers can then go on
/// using the file after an upgrade.
const ADDED_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS owners (colony TEXT PRIMARY KEY, person TEXT COLLATE NOCASE, repository TEXT COLLATE NOCASE) STRICT;
    CREATE TABLE IF NOT EXISTS calls (
        day INTEGER, colony TEXT, model TEXT, requests INTEGER, unpriced INTEGER, tokens INTEGER, nanousd INTEGER,
        PRIMARY KEY (day, colony, model)
    ) STRICT;
    CREATE INDEX IF NOT EXISTS calls_by_colony ON calls (colony)";
/// Ends an insert into `spent`, so that it adds to the row for that colony and day if there is one.
const ADD_UP: &str = "ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens, nanousd = nanousd + excluded.nanousd";

const DAY_MS: u64 = 24 * 3600 * 1000;

/// One colony's access to the budget database.
///
/// The colony's [`Log`] must stay open for as long as it has a reservation. Other keepers take a
/// closed log to mean that this keeper has died, and count its reservations as spent.
pub struct Budgets {
    connection: Connection,
    folders: Folders,
    colony: String,
    limits: Limits,
    launcher: Option<Launcher>,
    owners: Owners,
}

/// The person and the repository that a colony's spending counts against, with their daily budgets.
#[derive(Clone, Default)]
pub struct Owners {
    /// Who launched the colony.
    pub person: Option<String>,
    /// For all of that person's colonies.
    pub person_budget: Budget,
    /// Its repository, as `host/owner/name` or else its folder.
    pub repository: Option<String>,
    /// For all of that repository's colonies.
    pub repository_budget: Budget,
}

/// The two budgets that every colony is under.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For this colony, over all of its runs.
    pub colony: Budget,
    /// For all colonies together, from midnight UTC.
    pub day: Budget,
}

/// The API token that launched a colony.
struct Launcher {
    name: String,
    daily_budget: Budget,
}

impl Budgets {
    /// Opens the database. What an earlier run of the colony left reserved counts as spent.
    pub fn open(folders: &Folders, colony: &str, limits: Limits) -> Result<Self> {
        let mut connection = connect(folders)?;
        transact(&mut connection, |transaction| forfeit(transaction, colony))?;
        Ok(Self {
            connection,
            folders: folders.clone(),
            colony: colony.to_owned(),
            limits,
            launcher: None,
            owners: Owners::default(),
        })
    }

    /// Counts what the colony spends against the daily budget of its API token too, if it has one.
    pub fn launched_by(mut self, launcher: Option<&str>, daily_budget: Budget) -> Result<Self> {
        let Some(name) = launcher else {
            return Ok(self);
        };
        let statement = "INSERT OR IGNORE INTO launchers VALUES (?, ?)";
        transact(&mut self.connection, |transaction| {
            transaction.execute(statement, [name, &self.colony])
        })?;
        self.launcher = Some(Launcher {
            name: name.to_owned(),
            daily_budget,
        });
        Ok(self)
    }

    /// Counts what the colony spends against its person and its repository too.
    pub fn owned_by(mut self, owners: Owners) -> Result<Self> {
        let row = params![self.colony, owners.person, owners.repository];
        transact(&mut self.connection, |transaction| {
            transaction.execute("INSERT OR IGNORE INTO owners VALUES (?, ?, ?)", row)
        })?;
        self.owners = owners;
        Ok(self)
    }

    /// Fits `claim` to every budget, and reserves what is granted. A request counts for the day, in
    /// UTC, on which it arrived.
    pub fn reserve(&mut self, draft: &Record, claim: &Claim) -> Result<Grant> {
        let colony = &self.colony;
        let day = draft.time / DAY_MS;
        transact(&mut self.connection, |transaction| {
            forfeit_abandoned(transaction, &self.folders, colony)?;

            let mut accounts = vec![
                colony_account(transaction, colony, self.limits.colony)?,
                day_account(transaction, day, self.limits.day)?,
            ];
            if let Some(launcher) = &self.launcher {
                accounts.push(launcher_account(transaction, launcher, day)?);
            }
            accounts.extend(owner_accounts(transaction, &self.owners, day)?);

            let grant = claim.fit(&accounts);
            if let Grant::Output(output) = grant {
                let Amount { tokens, nanousd } = claim.amount(output);
                let row = params![colony, draft.request, day, tokens, nanousd];
                transaction.execute("INSERT INTO held VALUES (?, ?, ?, ?, ?)", row)?;
            }
            Ok(grant)
        })
    }

    /// Replaces a request's reservation, if it has one, by what it was charged.
    pub fn settle(&mut self, record: &Record) -> Result<()> {
        let colony = &self.colony;
        transact(&mut self.connection, |transaction| {
            transaction.execute(
                "DELETE FROM held WHERE colony = ? AND request = ?",
                params![colony, record.request],
            )?;
            if record.charged != Amount::default() {
                let Amount { tokens, nanousd } = record.charged;
                let row = params![record.time / DAY_MS, colony, tokens, nanousd];
                let statement = format!("INSERT INTO spent VALUES (?, ?, ?, ?) {ADD_UP}");
                transaction.execute(&statement, row)?;
                add_call(transaction, colony, record)?;
            }
            Ok(())
        })
    }
}

fn add_call(transaction: &Transaction, colony: &str, record: &Record) -> rusqlite::Result<()> {
    let Amount { tokens, nanousd } = record.charged;
    let model = record.sent_model.as_ref().unwrap_or(&record.provider);
    let is_unpriced = record.cost_nanousd.is_none() && nanousd == 0;
    let row = params![
        record.time / DAY_MS,
        colony,
        model,
        is_unpriced,
        tokens,
        nanousd
    ];
    let statement = format!(
        "INSERT INTO calls VALUES (?, ?, ?, 1, ?, ?, ?) {ADD_UP}, requests = requests + 1, unpriced = unpriced + excluded.unpriced"
    );
    transaction.execute(&statement, row)?;
    Ok(())
}

/// Days since the Unix epoch, in UTC.
fn today() -> u64 {
    crate::now() as u64 * 1000 / DAY_MS
}

fn connect(folders: &Folders) -> Result<Connection> {
    let connection = crate::database::open(
        &folders.state.join("budget.sqlite"),
        MIGRATIONS,
        "its count of what has been spent",
    )?;
    connection
        .execute_batch(ADDED_TABLES)
        .cannot("write budget.sqlite")?;
    Ok(connection)
}

/// Runs `work` in a transaction that takes the write lock at its start, so that two keepers cannot
/// both reserve the last of a budget.
fn transact<T>(
    connection: &mut Connection,
    work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
) -> Result<T> {
    let begun = connection.transaction_with_behavior(TransactionBehavior::Immediate);
    let committed = begun.and_then(|transaction| {
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    });
    committed.cannot("write budget.sqlite")
}

fn colony_account(
    database: &Connection,
    colony: &str,
    budget: Budget,
) -> rusqlite::Result<Account<'static>> {
    Ok(Account {
        name: "the colony's budget",
        fix: Fix::RaiseBudget.words(),
        budget,
        spent: sum(database, "spent WHERE colony = ?", [colony])?,
        held: sum(database, "held WHERE colony = ?", [colony])?,
    })
}

fn day_account(
    database: &Connection,
    day: u64,
    budget: Budget,
) -> rusqlite::Result<Account<'static>> {
    Ok(Account {
        name: "the day's budget",
        fix: "raise `budget.day`, or wait for midnight UTC",
        budget,
        spent: sum(database, "spent WHERE day = ?", [day])?,
        held: sum(database, "held WHERE day = ?", [day])?,
    })
}

fn launcher_account(
    database: &Connection,
    launcher: &Launcher,
    day: u64,
) -> rusqlite::Result<Account<'static>> {
    let rows = "JOIN launchers USING (colony) WHERE launcher = ? AND day = ?";
    let parameters = params![launcher.name, day];
    Ok(Account {
        name: "the API token's daily budget",
        fix: "wait for midnight UTC",
        budget: launcher.daily_budget,
        spent: sum(database, &format!("spent {rows}"), parameters)?,
        held: sum(database, &format!("held {rows}"), parameters)?,
    })
}

/// The accounts of those of `owners` that have a budget.
fn owner_accounts(
    database: &Connection,
    owners: &Owners,
    day: u64,
) -> rusqlite::Result<Vec<Account<'static>>> {
    let account = |column: &str, owner: &str, budget, name, fix| {
        let rows = format!("JOIN owners USING (colony) WHERE {column} = ? AND day = ?");
        Ok::<_, rusqlite::Error>(Account {
            name,
            fix,
            budget,
            spent: sum(database, &format!("spent {rows}"), params![owner, day])?,
            held: sum(database, &format!("held {rows}"), params![owner, day])?,
        })
    };
    let mut accounts = Vec::new();
    if let Some(person) = &owners.person
        && owners.person_budget != Budget::None
    {
        let name = "the person's daily budget";
        let fix = "have the operator raise it, or wait for midnight UTC";
        accounts.push(account("person", person, owners.person_budget, name, fix)?);
    }
    if let Some(repository) = &owners.repository
        && owners.repository_budget != Budget::None
    {
        let name = "the repository's daily budget";
        let fix = "raise `budget.repository`, or wait for midnight UTC";
        let budget = owners.repository_budget;
        accounts.push(account("repository", repository, budget, name, fix)?);
    }
    Ok(accounts)
}

/// Forfeits the reservations of every other colony whose keeper is gone.
fn forfeit_abandoned(
    transaction: &Transaction,
    folders: &Folders,
    own_colony: &str,
) -> rusqlite::Result<()> {
    let mut query = transaction.prepare("SELECT DISTINCT colony FROM held WHERE colony != ?")?;
    let holders = query
        .query_map([own_colony], |row| row.get(0))?
        .collect::<rusqlite::Result<Vec<String>>>()?;
    for holder in holders {
        if !Log::is_open(&Colony::at(folders, &holder)) {
            forfeit(transaction, &holder)?;
        }
    }
    Ok(())
}

/// Counts all that `colony` has reserved as spent. Its keeper is gone, so no final count will come,
/// and the provider may have done all of that work.
fn forfeit(transaction: &Transaction, colony: &str) -> rusqlite::Result<()> {
    let statement = format!(
        "INSERT INTO spent SELECT day, colony, tokens, nanousd FROM held WHERE colony = ? {ADD_UP}"
    );
    transaction.execute(&statement, [colony])?;
    transaction.execute("DELETE FROM held WHERE colony = ?", [colony])?;
    Ok(())
}

/// Adds up `rows`, which is the part of a query that follows `FROM`.
fn sum(database: &Connection, rows: &str, parameters: impl Params) -> rusqlite::Result<Amount> {
    let query = format!("SELECT ifnull(sum(tokens), 0), ifnull(sum(nanousd), 0) FROM {rows}");
    database.query_row(&query, parameters, |row| {
        Ok(Amount {
            tokens: row.get(0)?,
            nanousd: row.get(1)?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(tokens: u64) -> Amount {
        Amount { tokens, nanousd: 0 }
    }

    /// A claim of 100 tokens, 10 of them for output.
    const CLAIM: Claim = Claim {
        input: Amount {
            tokens: 90,
            nanousd: 0,
        },
        step: Amount {
            tokens: 1,
            nanousd: 0,
        },
        least: 10,
        most: 10,
    };

    fn request(number: u64, day: u64, charged: u64) -> Record {
        let mut record = Record::default();
        record.request = number;
        record.time = day * DAY_MS;
        record.charged = tokens(charged);
        record
    }

    /// What a keeper holds open. `limits` are the colony's budget and the day's, in tokens.
    fn keeper(state: &tempfile::TempDir, id: &str, limits: [u64; 2]) -> (Budgets, Log) {
        let folders = Folders {
            config: state.path().into(),
            state: state.path().into(),
            cache: state.path().into(),
        };
        let colony = Colony::at(&folders, id);
        std::fs::create_dir_all(&colony.folder).unwrap();
        let log = Log::open(&colony).unwrap();
        let limits = Limits {
            colony: Budget::Tokens(limits[0]),
            day: Budget::Tokens(limits[1]),
        };
        (Budgets::open(&folders, id, limits).unwrap(), log)
    }

    /// Makes six requests on `day`, and counts those that are granted.
    fn granted_of_six(budgets: &mut Budgets, day: u64) -> usize {
        (0..6)
            .map(|number| budgets.reserve(&request(number, day, 0), &CLAIM).unwrap())
            .filter(|grant| *grant == Grant::Output(10))
            .count()
    }

    /// How many of six requests each colony is granted, in turn. A colony is its person and its
    /// repository, and all stay alive to the end.
    fn granted_under(
        person_tokens: u64,
        repository_tokens: u64,
        colonies: [(&str, &str); 4],
    ) -> Vec<usize> {
        let state = tempfile::tempdir().unwrap();
        let mut granted = Vec::new();
        let mut logs = Vec::new();
        for (number, (person, repository)) in colonies.into_iter().enumerate() {
            let (budgets, log) = keeper(&state, &number.to_string(), [u64::MAX; 2]);
            let owners = Owners {
                person: Some(person.into()),
                person_budget: Budget::Tokens(person_tokens),
                repository: Some(repository.into()),
                repository_budget: Budget::Tokens(repository_tokens),
            };
            granted.push(granted_of_six(&mut budgets.owned_by(owners).unwrap(), 7));
            logs.push(log);
        }
        granted
    }

    #[test]
    fn the_colonies_of_a_person_or_a_repository_share_its_day_and_bind_no_other() {
        let colonies = [
            ("ada", "one"),
            ("ada", "two"),
            ("grace", "one"),
            ("mo", "two"),
        ];
        assert_eq!(granted_under(200, 300, colonies), [2, 0, 1, 2]);
    }

    #[test]
    fn a_persons_day_is_shared_whatever_the_letter_case_of_their_name() {
        let colonies = [("ada", "a"), ("Ada", "b"), ("bo", "a"), ("cy", "c")];
        assert_eq!(granted_under(750, 850, colonies), [6, 1, 2, 6]);
    }

    #[test]
    fn keepers_that_reserve_at_once_share_one_day() {
        let state = tempfile::tempdir().unwrap();
        let run = |id: usize| {
            let (mut budgets, log) = keeper(&state, &id.to_string(), [u64::MAX, 1050]);
            (granted_of_six(&mut budgets, 7), log)
        };
        let ended = std::thread::scope(|scope| {
            [0, 1, 2, 3]
                .map(|id| scope.spawn(move || run(id)))
                .map(|t| t.join().unwrap())
        });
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
            let (budgets, log) = keeper(&state, &id.to_string(), [u64::MAX; 2]);
            let mut budgets = budgets
                .launched_by(Some(launcher), Budget::Tokens(750))
                .unwrap();
            (granted_of_six(&mut budgets, day), log)
        };
        let ended = std::thread::scope(|scope| {
            [0, 1, 2, 3]
                .map(|id| scope.spawn(move || run(id, "token:a", 7)))
                .map(|t| t.join().unwrap())
        });
        assert_eq!(ended.iter().map(|(granted, _)| granted).sum::<usize>(), 7);
        assert_eq!([run(4, "token:b", 7).0, run(5, "token:a", 8).0], [6, 6]);
    }

    #[test]
    fn the_charges_by_model_add_up_to_what_was_spent_even_if_a_keeper_died() {
        let state = tempfile::tempdir().unwrap();
        let (mut budgets, log) = keeper(&state, "a", [u64::MAX; 2]);
        budgets.settle(&request(1, today(), 30)).unwrap();
        budgets.reserve(&request(2, today(), 0), &CLAIM).unwrap();
        drop((budgets, log));
        let (resumed, _log) = keeper(&state, "a", [u64::MAX; 2]);

        let charges = charges(&resumed.folders, 2).unwrap();
        let tokens = Vec::from_iter(
            charges
                .iter()
                .map(|it| (it.model.is_some(), it.spent.amount.tokens)),
        );
        assert_eq!(tokens, [(true, 30), (false, 100)]);
    }

    #[test]
    fn what_a_lost_keeper_reserved_is_spent_and_a_resumed_colony_carries_on() {
        let state = tempfile::tempdir().unwrap();
        let (mut first, first_log) = keeper(&state, "first", [220, 220]);
        let (mut other, _log) = keeper(&state, "other", [220, 220]);
        for number in [1, 2] {
            assert_eq!(
                first.reserve(&request(number, 7, 0), &CLAIM).unwrap(),
                Grant::Output(10)
            );
        }
        first.settle(&request(1, 7, 30)).unwrap();
        assert_eq!(
            other.reserve(&request(1, 7, 0), &CLAIM).unwrap(),
            Grant::Wait
        );

        // The first keeper dies with its second request in flight.
        drop((first, first_log));
        let is_spent = |grant: Result<Grant>, whose: &str| match grant {
            Ok(Grant::Spent(why)) => why.starts_with(whose) && why.contains("has 90 tokens left"),
            _ => false,
        };
        assert!(is_spent(
            other.reserve(&request(1, 7, 0), &CLAIM),
            "the day's"
        ));

        let (mut resumed, _log) = keeper(&state, "first", [220, 220]);
        assert!(is_spent(
            resumed.reserve(&request(2, 8, 0), &CLAIM),
            "the colony's"
        ));
    }

    #[test]
    fn a_database_from_a_newer_skep_is_left_alone() {
        let state = tempfile::tempdir().unwrap();
        let (budgets, _log) = keeper(&state, "a", [1, 1]);
        budgets
            .connection
            .execute_batch("PRAGMA user_version = 99")
            .unwrap();

        let reopened = Budgets::open(&budgets.folders, "a", budgets.limits);
        assert!(reopened.is_err_and(|error| error.to_string().contains("newer skep")));
    }
}
