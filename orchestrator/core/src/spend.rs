//! Adds up what colonies have spent on models.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Result, text};
use skep_store::budgets::{self, Charge};
use time::OffsetDateTime;

use crate::Skep;

/// What the sums are grouped by.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Grouping {
    /// Who launched the colony
    Person,
    /// Its repository
    Repo,
    /// The model that was asked
    Model,
    /// The day, in UTC
    #[default]
    Day,
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        text::variant(self, f)
    }
}

/// What was spent in some days.
#[derive(Serialize, JsonSchema)]
pub struct Spending {
    /// What the groups are.
    pub by: Grouping,
    /// How many days are counted, up to and with today in UTC.
    pub days: u64,
    /// Days come the oldest first, and other groups the dearest first.
    pub groups: Vec<Sum>,
    /// All groups together.
    pub total: Sum,
}

/// What one group has spent.
#[derive(Default, Serialize, JsonSchema)]
pub struct Sum {
    /// The person, repository, model or day. `null` if that was not recorded, and in the total.
    pub name: Option<String>,
    /// How many requests it made.
    pub requests: u64,
    /// The tokens of all of them.
    pub tokens: u64,
    /// What those with a price cost, in US dollars.
    pub cost_usd: f64,
    /// How many have no price, and are not in the cost.
    pub unpriced: u64,
    #[serde(skip)]
    nanousd: u64,
}

impl Sum {
    fn add(&mut self, charge: &Charge) {
        self.requests += charge.requests;
        self.tokens += charge.spent.amount.tokens;
        self.unpriced += charge.spent.unpriced;
        self.nanousd += charge.spent.amount.nanousd;
        self.cost_usd = self.nanousd as f64 / 1e9;
    }
}

impl Skep {
    /// What was spent in the last `days` days, in the repositories that the caller `sees`. That is
    /// given a colony's origin and the folder or URL that it started on, where those are known.
    pub fn spending(
        &self,
        by: Grouping,
        days: u64,
        sees: impl Fn([Option<&str>; 2]) -> bool,
    ) -> Result<Spending> {
        let records = self.list()?;
        let records: HashMap<_, _> = records.iter().map(|it| (it.id.as_str(), it)).collect();

        let mut groups: BTreeMap<Option<String>, Sum> = BTreeMap::new();
        let mut total = Sum::default();
        for charge in budgets::charges(&self.folders, days)? {
            let record = records.get(charge.colony.as_str());
            let origin = record.and_then(|record| record.origin.as_deref());
            let repository = charge.owners.repository.as_deref().or(origin);
            if !sees([repository, record.and_then(|it| it.repository.as_deref())]) {
                continue;
            }
            let name = match by {
                Grouping::Person => charge.owners.person.clone(),
                Grouping::Repo => repository.map(str::to_owned),
                Grouping::Model => charge.model.clone(),
                Grouping::Day => Some(date(charge.day)?),
            };
            groups.entry(name).or_default().add(&charge);
            total.add(&charge);
        }

        let mut groups: Vec<_> = groups
            .into_iter()
            .map(|(name, sum)| Sum { name, ..sum })
            .collect();
        if by != Grouping::Day {
            groups.sort_by_key(|sum| std::cmp::Reverse((sum.nanousd, sum.tokens)));
        }
        Ok(Spending {
            by,
            days,
            groups,
            total,
        })
    }
}

fn date(day: u64) -> Result<String> {
    let midnight = OffsetDateTime::from_unix_timestamp(day as i64 * 24 * 3600);
    Ok(midnight.cannot("read a charge's day")?.date().to_string())
}

impl Spending {
    /// The groups as CSV, with a line of headings.
    pub fn csv(&self) -> Result<String> {
        const WRITING: &str = "write the CSV";
        let mut csv = csv::Writer::from_writer(Vec::new());
        let by = self.by.to_string();
        csv.write_record([&by, "requests", "tokens", "cost_usd", "unpriced_requests"])
            .cannot(WRITING)?;
        for sum in &self.groups {
            let name = as_text(sum.name.as_deref().unwrap_or_default());
            let cost = format!("{:.6}", sum.cost_usd);
            csv.serialize((name, sum.requests, sum.tokens, cost, sum.unpriced))
                .cannot(WRITING)?;
        }
        String::from_utf8(csv.into_inner().cannot(WRITING)?).cannot(WRITING)
    }
}

/// A guest chooses a model's name, and a spreadsheet would run one that starts like a formula.
fn as_text(cell: &str) -> String {
    let cell = text::escape_controls(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}")
    } else {
        cell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        let group = |name: &str| Sum {
            name: Some(name.into()),
            ..Sum::default()
        };
        let spending = Spending {
            by: Grouping::Model,
            days: 1,
            groups: vec![group("=1+1"), group("a,\"b\"")],
            total: Sum::default(),
        };
        let csv = spending.csv().unwrap();
        let rows: Vec<_> = csv.lines().skip(1).collect();
        assert_eq!(
            rows,
            ["'=1+1,0,0,0.000000,0", "\"a,\"\"b\"\"\",0,0,0.000000,0"]
        );
    }
}
