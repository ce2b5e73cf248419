//! What tokens cost.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Tokens;

/// US dollars for a million tokens, to a tenth of a cent. That is a whole number of billionths of a dollar for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate(u64);

/// Far above any model's, and low enough that no sum overflows.
const MAX_DOLLARS: f64 = 10_000.0;

impl Rate {
    fn dollars(dollars: f64) -> Self {
        // Rounded up, but not for the error in a binary fraction.
        Self((dollars * 1000.0 - 1e-6).ceil() as u64)
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = text.trim().trim_start_matches('$').parse().ok().filter(|n| (0.0..=MAX_DOLLARS).contains(n));
        dollars.map(Self::dollars).ok_or_else(|| format!("{text:?} is not a price; write dollars for a million tokens"))
    }
}

/// The prices of one model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Price {
    /// For input that the provider's cache has no part in.
    pub input: Rate,
    /// For output, reasoning included.
    pub output: Rate,
    /// For input that is read from the cache.
    pub cache_read: Rate,
    /// For input that is written to the cache. Keeping it for an hour costs at least twice `input`.
    pub cache_write: Rate,
    long: Option<Surcharge>,
}

/// A whole request costs more once its input is longer than `above`. Specs store it as three numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
struct Surcharge {
    above: u64,
    input_percent: u64,
    output_percent: u64,
}

impl From<[u64; 3]> for Surcharge {
    fn from([above, input_percent, output_percent]: [u64; 3]) -> Self {
        Self { above, input_percent, output_percent }
    }
}

impl From<Surcharge> for [u64; 3] {
    fn from(Surcharge { above, input_percent, output_percent }: Surcharge) -> Self {
        [above, input_percent, output_percent]
    }
}

const HAIKU_LONG: Option<Surcharge> = Some(Surcharge { above: 100_000, input_percent: 500, output_percent: 500 });
const OPENAI_LONG: Option<Surcharge> = Some(Surcharge { above: 272_000, input_percent: 200, output_percent: 150 });

/// List prices as of December 2026: the models, then input, output, cache read and cache write.
#[rustfmt::skip]
const PUBLISHED: &[(&str, &str, [f64; 4], Option<Surcharge>)] = &[
    ("anthropic", "claude-fable-5-1",                                  [10.0, 50.0, 0.25,  12.5],  None),
    ("anthropic", "claude-fable-5",                                    [10.0, 50.0, 1.0,   12.5],  None),
    ("anthropic", "claude-opus-5-6 claude-opus-5-5",                   [4.0,  20.0, 0.2,   5.0],   None),
    ("anthropic", "claude-opus-5 claude-opus-4-8 claude-opus-4-7 claude-opus-4-6 claude-opus-4-5",
                                                                       [5.0,  25.0, 0.5,   6.25],  None),
    ("anthropic", "claude-sonnet-5-6 claude-sonnet-5-5 claude-sonnet-5", [2.0, 10.0, 0.2,  2.5],   None),
    ("anthropic", "claude-sonnet-4-6 claude-sonnet-4-5",               [3.0,  15.0, 0.3,   3.75],  None),
    ("anthropic", "claude-haiku-5-5",                                  [0.1,  0.5,  0.01,  0.125], HAIKU_LONG),
    ("anthropic", "claude-haiku-4-5",                                  [1.0,  5.0,  0.1,   1.25],  None),
    ("openai",    "gpt-6.2-astra",                                     [8.0,  40.0, 0.4,   10.0],  OPENAI_LONG),
    ("openai",    "gpt-6.2-sol gpt-6.1-sol",                           [2.0,  10.0, 0.1,   2.5],   OPENAI_LONG),
    ("openai",    "gpt-6.1-terra",                                     [1.0,  5.0,  0.05,  1.25],  OPENAI_LONG),
    ("openai",    "gpt-6-astra",                                       [10.0, 50.0, 1.0,   12.5],  OPENAI_LONG),
    ("openai",    "gpt-6-sol",                                         [2.0,  10.0, 0.2,   2.5],   OPENAI_LONG),
    ("openai",    "gpt-6-luna",                                        [0.1,  0.5,  0.01,  0.125], OPENAI_LONG),
    ("openai",    "gpt-5.6-sol",                                       [5.0,  30.0, 0.5,   6.25],  OPENAI_LONG),
    ("openai",    "gpt-5.6-terra",                                     [2.0,  12.0, 0.2,   2.5],   OPENAI_LONG),
    ("openai",    "gpt-5.6-luna",                                      [0.2,  1.2,  0.02,  0.25],  OPENAI_LONG),
    ("openai",    "gpt-5.5",                                           [5.0,  30.0, 0.5,   5.0],   OPENAI_LONG),
    ("openai",    "gpt-5.4",                                           [2.5,  15.0, 0.25,  2.5],   OPENAI_LONG),
    ("openai",    "gpt-5.4-mini",                                      [0.75, 4.5,  0.075, 0.75],  None),
    ("openai",    "gpt-5.2 gpt-5.2-codex gpt-5.3-codex",               [1.75, 14.0, 0.175, 1.75],  None),
    ("openai",    "gpt-5.1 gpt-5-codex gpt-5.1-codex gpt-5.1-codex-max", [1.25, 10.0, 0.125, 1.25], None),
];

impl Price {
    /// Cached input costs as much as other input, until its fields are set.
    pub fn new(input: Rate, output: Rate) -> Self {
        Self { input, output, cache_read: input, cache_write: input, long: None }
    }

    /// A snapshot, such as `NAME-20251001` or `NAME-2026-03-05`, has the price of its model.
    pub(crate) fn published(provider: &str, model: &str) -> Option<Self> {
        let is_date = |rest: &str| {
            rest.starts_with("-20") && rest.len() >= 9 && rest.bytes().all(|b| b.is_ascii_digit() || b == b'-')
        };
        let is_model = |name| model.strip_prefix(name).is_some_and(|rest| rest.is_empty() || is_date(rest));
        let (_, _, dollars, long) =
            PUBLISHED.iter().find(|(seller, names, ..)| *seller == provider && names.split(' ').any(is_model))?;
        let [input, output, cache_read, cache_write] = dollars.map(Rate::dollars);
        Some(Self { input, output, cache_read, cache_write, long: *long })
    }

    fn hour_write(&self) -> u64 {
        self.cache_write.0.max(2 * self.input.0)
    }

    fn percentages(&self, input: u64) -> (u64, u64) {
        let long = self.long.filter(|long| input > long.above);
        long.map_or((100, 100), |long| (long.input_percent, long.output_percent))
    }

    /// In billionths of a dollar.
    pub(crate) fn cost(&self, tokens: &Tokens) -> u64 {
        let (on_input, on_output) = self.percentages(tokens.total() - tokens.output);
        let input = tokens.input * self.input.0
            + tokens.cache_read * self.cache_read.0
            + (tokens.cache_write - tokens.cache_write_1h) * self.cache_write.0
            + tokens.cache_write_1h * self.hour_write();
        (input * on_input + tokens.output * self.output.0 * on_output).div_ceil(100)
    }

    /// The most that `input` tokens can cost, and what each token of output then does.
    pub(crate) fn at_worst(&self, input: u64, caches_for_an_hour: bool) -> (u64, u64) {
        let (on_input, on_output) = self.percentages(input);
        let write = if caches_for_an_hour { self.hour_write() } else { self.cache_write.0 };
        let rate = write.max(self.input.0).max(self.cache_read.0);
        ((input * rate * on_input).div_ceil(100), (self.output.0 * on_output).div_ceil(100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_model_or_its_snapshot_has_a_price() {
        let priced = |model| Price::published("anthropic", model).map(|price| price.input.0);
        let models =
            ["claude-haiku-4-5", "claude-haiku-4-5-20251001", "claude-opus-5-9", "claude-opus-5-fast", "gpt-5.5"];
        assert_eq!(models.map(priced), [Some(1000), Some(1000), None, None, None]);
    }

    #[test]
    fn each_kind_of_token_has_its_rate_and_a_long_input_its_surcharge() {
        let opus = Price::published("anthropic", "claude-opus-5").unwrap();
        let tokens = Tokens { input: 1, output: 10, cache_read: 100, cache_write: 3000, cache_write_1h: 1000 };
        assert_eq!(opus.cost(&tokens), 5000 + 250_000 + 50_000 + 12_500_000 + 10_000_000);
        let sol = Price::published("openai", "gpt-6-sol").unwrap();
        let cost = |input| sol.cost(&Tokens { input, output: 1000, ..Tokens::default() });
        assert_eq!([272_000, 300_000].map(cost), [554_000_000, 1_215_000_000]);
        assert_eq!(["0", "$0.175", "0.0001"].map(|text| text.parse()), [Ok(Rate(0)), Ok(Rate(175)), Ok(Rate(1))]);
        assert!(["", "-1", "NaN", "inf", "1e9"].iter().all(|text| text.parse::<Rate>().is_err()));
    }
}
