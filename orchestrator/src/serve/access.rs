//! Who may call: the install's token in its file, and in `access.sqlite` the hashes of named tokens, sessions and
//! one-time codes.

use std::fs;
use std::io::Write;

use rusqlite::{Connection, OptionalExtension, Params, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_gateway::Budget;
use skep_ledger::sha256;

use super::Places;
use crate::colony::now;
use crate::error::{Context, Error, Result};
use crate::folders::{Folders, create_private};
use crate::settings::Span;
use crate::{database, text};

/// A revoked token keeps its row without the hash, as its budget still binds the colonies that it launched.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT UNIQUE, token TEXT NOT NULL) STRICT;
    CREATE TABLE passes (hash TEXT PRIMARY KEY, name TEXT NOT NULL, expires INTEGER NOT NULL) STRICT"];
/// For an install's token that the operator wrote.
const MIN_SECRET: usize = 32;
const MAX_NAME: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    /// Look at colonies, memory and the ledger
    Read,
    /// Also answer, stop and publish them, and open their terminals
    Operate,
    /// Also start and resume them
    Launch,
    /// Everything. Only the install's token and its sessions have it
    #[value(skip)]
    Operator,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Token {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    #[serde(flatten)]
    pub(crate) places: Places,
    pub(crate) created: i64,
    pub(crate) expires: Option<i64>,
    pub(crate) max_colonies: Option<u32>,
    pub(crate) daily_budget: Option<String>,
}

/// What a new token is to be. The command line and the API both take it.
#[derive(Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewToken {
    /// A name of letters, digits and ._-
    name: String,
    /// What it may do
    #[arg(long)]
    scope: Scope,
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

#[derive(Serialize, JsonSchema)]
pub(crate) struct Minted {
    #[serde(flatten)]
    pub(crate) token: Token,
    /// It cannot be shown again.
    pub(crate) secret: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pass {
    SignIn,
    Session,
    Enrolment,
}

impl Pass {
    pub(super) fn seconds(self) -> i64 {
        match self {
            Self::SignIn => 5 * 60,
            Self::Session => 12 * 3600,
            Self::Enrolment => 15 * 60,
        }
    }
}

pub(crate) struct Access {
    connection: Connection,
    install_token: String,
}

impl Access {
    /// Makes the install's token if there is none.
    pub(crate) fn open(folders: &Folders) -> Result<Self> {
        let path = folders.config.join("api-token");
        if !path.exists() {
            create_private(&folders.config)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folders.config).cannot("create the API token")?;
            writeln!(draft, "{}", secret()?).cannot("write the API token")?;
            // Another process may have been first, and then its token stands.
            let _ = draft.persist_noclobber(&path);
        }
        let written = fs::read_to_string(&path).cannot(format_args!("read {}", path.display()))?;
        let install_token = written.trim_start_matches('\u{feff}').trim().to_owned();
        if install_token.len() < MIN_SECRET {
            let fix = "delete it, and skep makes a new one";
            return Err(Error::usage(format_args!("{} has under {MIN_SECRET} characters; {fix}", path.display())));
        }
        create_private(&folders.state)?;
        Ok(Self { connection: database::open(&folders.state.join("access.sqlite"), MIGRATIONS)?, install_token })
    }

    /// Hashes are compared, so the time that this takes says nothing of the token.
    pub(super) fn is_install_token(&self, secret: &str) -> bool {
        sha256(secret.as_bytes()) == sha256(self.install_token.as_bytes())
    }

    pub(crate) fn mint(&self, new: NewToken) -> Result<Minted> {
        let NewToken { name, scope, organisations, repositories, expires_in, max_colonies, daily_budget } = new;
        let name = name.to_ascii_lowercase();
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME {
            return Err(Error::usage(format_args!("a token's name has 1 to {MAX_NAME} letters, digits and ._-")));
        }
        if scope == Scope::Operator {
            return Err(Error::usage("a named token's scope is read, operate or launch"));
        }
        let lasts = expires_in.map(|text| text.parse::<Span>()).transpose().map_err(Error::usage)?;
        let budget = daily_budget.as_ref().map(|text| text.parse::<Budget>()).transpose().map_err(Error::usage)?;
        let token = Token {
            name,
            scope,
            places: Places::new(&organisations, &repositories)?,
            created: now(),
            expires: lasts.map(|span| now() + span.0.as_secs() as i64),
            max_colonies,
            daily_budget: daily_budget.filter(|_| budget != Some(Budget::None)),
        };
        let (secret, name) = (secret()?, &token.name);
        let statement = "INSERT INTO tokens VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET hash = ?2, token = ?3 WHERE hash IS NULL";
        match self.write(statement, [name, &sha256(secret.as_bytes()), &text::json(&token)])? {
            0 => Err(Error::usage(format_args!("there is a token {name} already; revoke it, or pick another name"))),
            _ => Ok(Minted { token, secret }),
        }
    }

    /// Returns whether there was such a token.
    pub(crate) fn revoke(&self, name: &str) -> Result<bool> {
        Ok(self.write("UPDATE tokens SET hash = NULL WHERE name = lower(?) AND hash NOT NULL", [name])? > 0)
    }

    /// Those that are not revoked, the oldest first, each with its number.
    pub(crate) fn tokens(&self) -> Result<Vec<(u64, Token)>> {
        self.read("hash NOT NULL", [])
    }

    pub(super) fn token(&self, secret: &str) -> Result<Option<Token>> {
        let found = self.read("hash = ?", [sha256(secret.as_bytes())])?.pop().map(|(_, token)| token);
        Ok(found.filter(|token| token.expires.is_none_or(|expires| now() < expires)))
    }

    /// The daily budget of the token that a colony names as its launcher.
    pub(crate) fn budget_of(&self, launcher: &str) -> Result<Budget> {
        let written = self.read("'token:' || name = ?", [launcher])?.pop().and_then(|(_, token)| token.daily_budget);
        written.map_or(Ok(Budget::None), |text| text.parse().map_err(Error::failed))
    }

    /// Returns the secret of a new pass.
    pub(crate) fn issue(&self, pass: Pass, name: &str) -> Result<String> {
        let secret = text::random_word()?;
        self.write("DELETE FROM passes WHERE expires <= ?", [now()])?;
        self.write(
            "INSERT INTO passes VALUES (?, ?, ?)",
            params![self.hash(pass, &secret), name, now() + pass.seconds()],
        )?;
        Ok(secret)
    }

    /// The name and the expiry of a pass that holds.
    pub(super) fn look_up(&self, pass: Pass, secret: &str) -> Result<Option<(String, i64)>> {
        let query = "SELECT name, expires FROM passes WHERE hash = ? AND expires > ?";
        let found = self.connection.query_row(query, params![self.hash(pass, secret), now()], |row| row.try_into());
        found.optional().cannot("read the sessions")
    }

    /// Ends a pass. Of several who try at once, it returns true for one.
    pub(super) fn spend(&self, pass: Pass, secret: &str) -> Result<bool> {
        Ok(self.write("DELETE FROM passes WHERE hash = ? AND expires > ?", params![self.hash(pass, secret), now()])?
            > 0)
    }

    /// A pass is good for its own purpose, and only until the install's token is replaced.
    fn hash(&self, pass: Pass, secret: &str) -> String {
        sha256(format!("{pass:?} {} {secret}", self.install_token).as_bytes())
    }

    fn read(&self, condition: &str, values: impl Params) -> Result<Vec<(u64, Token)>> {
        let rows =
            self.connection.prepare(&format!("SELECT rowid, token FROM tokens WHERE {condition} ORDER BY rowid"));
        let rows: Vec<(u64, String)> = rows
            .and_then(|mut rows| rows.query_map(values, |row| row.try_into())?.collect())
            .cannot("read the tokens")?;
        rows.into_iter()
            .map(|(number, json)| Ok((number, serde_json::from_str(&json).cannot("read a token")?)))
            .collect()
    }

    fn write(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.connection.execute(statement, values).cannot("write to access.sqlite")
    }
}

fn secret() -> Result<String> {
    Ok(format!("skep_{}{}", text::random_word()?, text::random_word()?))
}
