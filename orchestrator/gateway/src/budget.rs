//! Budgets. A request reserves the most that it can cost before it is sent, and is settled when its answer ends.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Record;

const NANOS_IN_A_DOLLAR: f64 = 1e9;
/// A smaller bare number was surely meant as dollars.
const MIN_BARE_TOKENS: f64 = 1000.0;
/// A billion dollars, in billionths: sums of such amounts still fit SQLite's integers.
const MAX_UNITS: f64 = 1e18;

/// Something spent or reserved, in both units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Tokens of every kind.
    pub tokens: u64,
    /// Billionths of a US dollar.
    pub nanousd: u64,
}

impl Amount {
    /// The money, in US dollars.
    pub fn dollars(&self) -> f64 {
        self.nanousd as f64 / NANOS_IN_A_DOLLAR
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), nanousd: self.nanousd.saturating_add(other.nanousd) }
    }
}

/// A limit on spending, written as `$5`, `2M`, `500k tokens` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Budget {
    /// No limit.
    #[default]
    None,
    /// Tokens of every kind.
    Tokens(u64),
    /// Billionths of a US dollar.
    Money(u64),
}

impl Budget {
    /// The limit, and how much of its unit `amount` is.
    fn measure(self, amount: Amount) -> (u64, u64) {
        match self {
            Self::None => (u64::MAX, 0),
            Self::Tokens(limit) => (limit, amount.tokens),
            Self::Money(limit) => (limit, amount.nanousd),
        }
    }

    fn with(self, units: u64) -> Self {
        if matches!(self, Self::Money(_)) { Self::Money(units) } else { Self::Tokens(units) }
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let units = |number: &str, scale: f64| {
            let plain = number.trim().parse::<f64>().ok().filter(|_| !number.contains(['e', '-', '+']));
            plain.map(|number| (number * scale).round()).filter(|units| *units <= MAX_UNITS).map(|units| units as u64)
        };
        let count = lower.strip_suffix("tokens").map(str::trim_end);
        let budget = if lower == "none" {
            Some(Self::None)
        } else if let Some(dollars) = lower.strip_prefix('$').or(lower.strip_suffix('$')).or(lower.strip_suffix("usd"))
        {
            units(dollars, NANOS_IN_A_DOLLAR).map(Self::Money)
        } else {
            let number = count.unwrap_or(&lower);
            let scaled = [('k', 1e3), ('m', 1e6), ('b', 1e9)]
                .into_iter()
                .find_map(|(suffix, scale)| units(number.strip_suffix(suffix)?, scale));
            let bare = || units(number, 1.0).filter(|&tokens| count.is_some() || tokens as f64 >= MIN_BARE_TOKENS);
            scaled.or_else(bare).map(Self::Tokens)
        };
        budget.ok_or_else(|| {
            format!("{text:?} is not a budget; write dollars as '$5' (quoted, for the shell), tokens as 2M, or none")
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => f.write_str("none"),
            Self::Tokens(tokens) => write!(f, "{tokens} tokens"),
            Self::Money(nanos) => {
                let digits = if (1..10_000_000).contains(&nanos) { 4 } else { 2 };
                write!(f, "${:.digits$}", nanos as f64 / NANOS_IN_A_DOLLAR)
            }
        }
    }
}

/// One budget and where it stands.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    /// What to call it in a refusal.
    pub name: &'a str,
    /// How to raise it.
    pub fix: &'a str,
    /// Its limit.
    pub budget: Budget,
    /// What is gone for good.
    pub spent: Amount,
    /// What requests in flight have reserved.
    pub held: Amount,
}

/// What a request may cost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// The most for its input.
    pub input: Amount,
    /// The cost of each token by which its limit on output is higher.
    pub step: Amount,
    /// The lowest limit on output with which it is worth sending.
    pub least: u64,
    /// The limit on output that it asks for.
    pub most: u64,
}

/// The answer to a [`Claim`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Grant {
    /// The request may go, with this limit on its output.
    Output(u64),
    /// Requests in flight hold what it needs. Ask again.
    Wait,
    /// A budget cannot pay for it. The text says which, and how to raise it.
    Spent(String),
    /// The books cannot be kept, for this reason.
    Broken(String),
}

impl Claim {
    /// What to reserve for a limit of `output` tokens.
    pub fn amount(&self, output: u64) -> Amount {
        let times = |step: u64| step.saturating_mul(output);
        self.input + Amount { tokens: times(self.step.tokens), nanousd: times(self.step.nanousd) }
    }

    /// The highest limit on output that every account can pay for. A request waits for what others may give back,
    /// rather than be cut short by them.
    pub fn fit(&self, accounts: &[Account]) -> Grant {
        let mut output = self.most;
        for &Account { name, fix, budget, spent, .. } in accounts {
            let ((limit, used), (_, step)) = (budget.measure(spent + self.input), budget.measure(self.step));
            let affordable = limit.checked_sub(used).map(|left| left.checked_div(step).unwrap_or(u64::MAX));
            let Some(affordable) = affordable.filter(|affordable| *affordable >= self.least) else {
                let left = budget.with(limit.saturating_sub(budget.measure(spent).1));
                let needed = budget.with(budget.measure(self.amount(self.least)).1);
                return Grant::Spent(format!(
                    "{name} of {budget} is spent: the next request may take {needed}, and it has {left} left; {fix}"
                ));
            };
            output = output.min(affordable);
        }
        let fits = |account: &Account| {
            let (limit, used) = account.budget.measure(account.spent + account.held + self.amount(output));
            used <= limit
        };
        if accounts.iter().all(fits) { Grant::Output(output) } else { Grant::Wait }
    }
}

/// Where the gateway reserves budget and leaves its records.
pub trait Books: Send + Sync {
    /// Notes that a request is about to be sent, and reserves what it grants. It may block. Without a claim there is
    /// nothing to reserve, and any [`Grant::Output`] lets the request go as it is.
    fn open(&self, draft: &Record, claim: Option<&Claim>) -> Grant;

    /// Takes the one record of a request, opened or not, and replaces its reservation by [`Record::charged`]. If it
    /// failed, `reason` says why. This runs on the runtime, so it should be quick.
    fn close(&self, record: &Record, reason: &str);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budgets_are_read_as_people_write_them() {
        for text in ["$2.50", " $ 2.5\n", "2.5$", "2.5 USD"] {
            assert_eq!(text.parse(), Ok(Budget::Money(2_500_000_000)), "{text}");
        }
        for text in ["2M", "2m tokens", "2000k", "2000000", "0.002B"] {
            assert_eq!(text.parse(), Ok(Budget::Tokens(2_000_000)), "{text}");
        }
        // The shell turns an unquoted $5 into nothing, and $5.50 into .50.
        for text in ["", ".50", "5", "$", "$-1", "$NaN", "$inf", "1e9", "5 euro", "$1,000", "99999999999B"] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_claim_is_granted_lowered_put_off_or_refused() {
        let tokens = |tokens| Amount { tokens, nanousd: 0 };
        let claim = Claim { input: tokens(100), step: tokens(2), least: 10, most: 200 };
        let fit = |spent, held| {
            let account =
                Account { name: "it", fix: "", budget: Budget::Tokens(1000), spent: tokens(spent), held: tokens(held) };
            claim.fit(&[
                Account { budget: Budget::None, ..account },
                account,
                Account { budget: Budget::Money(0), ..account },
            ])
        };
        assert_eq!(
            [fit(0, 500), fit(0, 501), fit(880, 0), fit(880, 1)],
            [Grant::Output(200), Grant::Wait, Grant::Output(10), Grant::Wait]
        );
        assert!([fit(881, 0), fit(5000, 0)].iter().all(|grant| matches!(grant, Grant::Spent(_))));
    }
}
