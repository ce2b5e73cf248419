//! Reads what has been spent, by colony and in detail. It outlasts the colonies.

use rusqlite::Row;
use skep_gateway::{Amount, Budget};
use skep_model::{Context, Folders, Result};

use super::{Owners, connect, owner_accounts, sum, today};

const READING: &str = "read budget.sqlite";

/// What has been charged, with how much of it has no price.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    /// The tokens of all requests, and the cost of those that have a price.
    pub amount: Amount,
    /// How many requests have none.
    pub unpriced: u64,
}

/// What one colony spent on one model in one day.
pub struct Charge {
    /// Days since the Unix epoch, in UTC.
    pub day: u64,
    /// The colony's id.
    pub colony: String,
    /// Whose colony it is.
    pub owners: Owners,
    /// `None` for what skep 0.1 counted, and for requests whose keeper died.
    pub model: Option<String>,
    /// How many requests it made.
    pub requests: u64,
    /// What they were charged.
    pub spent: Spent,
}

/// What each of `colonies` has been charged over all of its runs, in the same order.
pub fn spent<'a>(folders: &Folders, colonies: impl Iterator<Item = &'a str>) -> Result<Vec<Spent>> {
    let connection = connect(folders)?;
    let sums = connection.unchecked_transaction().and_then(|transaction| {
        colonies
            .map(|id| spent_where(&transaction, "colony = ?", &id))
            .collect()
    });
    sums.cannot(READING)
}

/// What all colonies together have been charged since midnight UTC.
pub fn spent_today(folders: &Folders) -> Result<Spent> {
    spent_where(&connect(folders)?, "day = ?", &today()).cannot(READING)
}

fn spent_where(
    database: &rusqlite::Connection,
    condition: &str,
    value: &dyn rusqlite::ToSql,
) -> rusqlite::Result<Spent> {
    let query = format!("SELECT ifnull(sum(unpriced), 0) FROM calls WHERE {condition}");
    Ok(Spent {
        amount: sum(database, &format!("spent WHERE {condition}"), [value])?,
        unpriced: database.query_row(&query, [value], |row| row.get(0))?,
    })
}

/// Whether a new colony of `owners` would find something left of the day's budget, and of theirs.
pub fn has_room(folders: &Folders, day_budget: Budget, owners: &Owners) -> Result<bool> {
    let connection = connect(folders)?;
    let mut accounts = owner_accounts(&connection, owners, today()).cannot(READING)?;
    accounts.push(super::day_account(&connection, today(), day_budget).cannot(READING)?);
    Ok(accounts.iter().all(|account| match account.budget {
        Budget::Tokens(most) => account.spent.tokens < most,
        Budget::Money(most) => account.spent.nanousd < most,
        _ => true,
    }))
}

/// Every charge of the last `days` days, today included.
pub fn charges(folders: &Folders, days: u64) -> Result<Vec<Charge>> {
    // The second half is what `spent` has beyond `calls`, so that the two always add up alike.
    let query = "
        SELECT day, colony, person, repository, model, requests, unpriced, tokens, nanousd FROM (
            SELECT day, colony, model, requests, unpriced, tokens, nanousd FROM calls
            UNION ALL
            SELECT day, colony, NULL, 0, 0, spent.tokens - ifnull(sum(calls.tokens), 0) AS rest,
                spent.nanousd - ifnull(sum(calls.nanousd), 0)
            FROM spent LEFT JOIN calls USING (day, colony) GROUP BY day, colony HAVING rest > 0
        ) LEFT JOIN owners USING (colony) WHERE day >= ?";
    let first = (today() + 1).saturating_sub(days);
    let connection = connect(folders)?;
    let rows = connection
        .prepare(query)
        .and_then(|mut statement| statement.query_map([first], charge_from_row)?.collect());
    rows.cannot(READING)
}

fn charge_from_row(row: &Row) -> rusqlite::Result<Charge> {
    let amount = Amount {
        tokens: row.get("tokens")?,
        nanousd: row.get("nanousd")?,
    };
    Ok(Charge {
        day: row.get("day")?,
        colony: row.get("colony")?,
        owners: Owners {
            person: row.get("person")?,
            repository: row.get("repository")?,
            ..Owners::default()
        },
        model: row.get("model")?,
        requests: row.get("requests")?,
        spent: Spent {
            amount,
            unpriced: row.get("unpriced")?,
        },
    })
}
