//! What a named token is, and what it may do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_gateway::Budget;
use skep_model::units::TimeSpan;
use skep_model::{Error, Result};

use super::RepositoryLimits;
use crate::now;

/// A token's name is shown in tables, and stored in the record of each colony that it launches.
const MAX_NAME: usize = 64;

/// What a token may do.
#[derive(
    Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
// The order matters: each scope includes those before it.
pub enum Scope {
    /// Look at colonies, memory and the ledger
    Read,
    /// Also answer, stop and publish them, open their terminals, and run commands and write files in them
    Operate,
    /// Also start and resume them
    Launch,
    /// Also approve their work. Only an approver's session has it
    #[value(skip)]
    Approve,
    /// Everything. Only the install's token and an operator's session have it
    #[value(skip)]
    Operator,
}

/// An API token's name and limits, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// Colonies that it launches have `token:NAME` as their launcher.
    pub name: String,
    /// What it may do.
    pub scope: Scope,
    /// The person whom it belongs to. It can do no more than they can.
    #[serde(default)]
    pub person: Option<String>,
    /// The repositories whose colonies it sees.
    #[serde(flatten)]
    pub places: RepositoryLimits,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// When it stops working, in seconds since the Unix epoch.
    pub expires: Option<i64>,
    /// How many live colonies it may have at once.
    pub max_colonies: Option<u32>,
    /// What its colonies may spend together in a day.
    pub daily_budget: Option<String>,
}

/// What a new token is to be. The command line and the API both take it.
#[derive(Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// A name of letters, digits and ._-
    name: String,
    /// What it may do
    #[arg(long)]
    pub scope: Scope,
    /// The person whom it belongs to, and whose role and limits bind it too [default: you]
    #[arg(long, value_name = "NAME")]
    pub person: Option<String>,
    /// Limit it to the repositories under this host/owner or folder
    #[arg(long = "org", value_name = "ORG")]
    #[serde(default)]
    organisations: Vec<String>,
    /// Limit it to this host/owner/name or folder
    #[arg(long = "repo", value_name = "REPO")]
    #[serde(default)]
    repositories: Vec<String>,
    /// How long it works, such as 30d [default: until it is revoked]
    #[arg(long, value_name = "TIME")]
    expires_in: Option<String>,
    /// How many of its colonies may be unfinished at once
    #[arg(long, value_name = "N")]
    max_colonies: Option<u32>,
    /// What its colonies may spend on models in a day: dollars as '$5', or tokens as 2M
    #[arg(long, value_name = "AMOUNT")]
    daily_budget: Option<String>,
}

/// A token that has just been made, with its secret.
#[derive(Serialize, JsonSchema)]
pub struct Minted {
    /// What is kept of it.
    #[serde(flatten)]
    pub token: Token,
    /// It cannot be shown again.
    pub secret: String,
}

impl NewToken {
    /// Checks each field, and returns the token as it is stored.
    pub(super) fn checked(self) -> Result<Token> {
        let NewToken {
            name,
            scope,
            person,
            organisations,
            repositories,
            expires_in,
            max_colonies,
            daily_budget,
        } = self;

        let name = name.to_ascii_lowercase();
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME {
            return Err(Error::usage(format_args!(
                "a token's name has 1 to {MAX_NAME} letters, digits and ._-"
            )));
        }
        if scope > Scope::Launch {
            return Err(Error::usage(
                "a named token's scope is read, operate or launch",
            ));
        }

        let lifetime = match expires_in {
            // Elsewhere a bare number is seconds, which nobody means here.
            Some(text) if text.trim().parse::<f64>().is_ok() => {
                return Err(Error::usage(format_args!(
                    "give the time with its unit, such as {0}d or {0}h",
                    text.trim()
                )));
            }
            Some(text) => Some(text.parse::<TimeSpan>().map_err(Error::usage)?),
            None => None,
        };

        Ok(Token {
            name,
            scope,
            person,
            places: RepositoryLimits::new(&organisations, &repositories)?,
            created: now(),
            expires: lifetime.map(|span| now() + span.0.as_secs() as i64),
            max_colonies,
            daily_budget: checked_budget(daily_budget)?,
        })
    }
}

/// A budget is stored as it was written, unless it sets no limit.
pub(super) fn checked_budget(written: Option<String>) -> Result<Option<String>> {
    let Some(text) = written else {
        return Ok(None);
    };
    let budget: Budget = text.parse().map_err(Error::usage)?;
    Ok((budget != Budget::None).then_some(text))
}
