//! Who may call the API: the install's token in its file, and in `access.sqlite` the hashes of named tokens, sessions and
//! one-time codes.

mod places;
mod token;

use std::fs;
use std::io::Write;

use rusqlite::{Connection, OptionalExtension, Params, params};
use skep_gateway::Budget;
use skep_ledger::sha256;

pub(crate) use self::places::{Places, name_of};
pub(crate) use self::token::{Minted, NewToken, Scope, Token};
use crate::colony::{Spec, now};
use crate::error::{Context, Error, Result};
use crate::folders::{Folders, create_private};
use crate::site::Site;
use crate::{database, text};

/// A revoked token keeps its row without the hash, as its budget still binds the colonies that it launched.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT UNIQUE, token TEXT NOT NULL) STRICT;
    CREATE TABLE passes (hash TEXT PRIMARY KEY, name TEXT NOT NULL, expires INTEGER NOT NULL) STRICT"];
/// For an install's token that the operator wrote.
const MIN_SECRET: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pass {
    SignIn,
    Session,
    Enrolment,
}

impl Pass {
    pub(crate) fn seconds(self) -> i64 {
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
    pub(crate) fn is_install_token(&self, secret: &str) -> bool {
        sha256(secret.as_bytes()) == sha256(self.install_token.as_bytes())
    }

    pub(crate) fn mint(&self, new: NewToken) -> Result<Minted> {
        let token = new.checked()?;
        let (secret, name) = (secret()?, &token.name);
        let statement = "INSERT INTO tokens VALUES (?1, ?2, ?3) \
                         ON CONFLICT (name) DO UPDATE SET hash = ?2, token = ?3 WHERE hash IS NULL";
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

    pub(crate) fn token(&self, secret: &str) -> Result<Option<Token>> {
        let found = self.read("hash = ?", [sha256(secret.as_bytes())])?.pop().map(|(_, token)| token);
        Ok(found.filter(|token| token.expires.is_none_or(|expires| now() < expires)))
    }

    /// The daily budget of the token that a colony names as its launcher.
    fn budget_of(&self, launcher: &str) -> Result<Budget> {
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
    pub(crate) fn look_up(&self, pass: Pass, secret: &str) -> Result<Option<(String, i64)>> {
        let query = "SELECT name, expires FROM passes WHERE hash = ? AND expires > ?";
        let found = self.connection.query_row(query, params![self.hash(pass, secret), now()], |row| row.try_into());
        found.optional().cannot("read the sessions")
    }

    /// Ends a pass. Of several who try at once, it returns true for one.
    pub(crate) fn spend(&self, pass: Pass, secret: &str) -> Result<bool> {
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

/// What the API means for any colony as it starts: it cannot reach the server, and its launcher's budget binds it.
pub(crate) fn confine(mut spec: Spec) -> Result<Spec> {
    spec.settings.egress.reserved_ports.extend(Site::last(&spec.folders).map(|site| site.address.port()));
    if let Some(launcher) = &spec.launcher {
        spec.settings.gateway.launcher_budget = Access::open(&spec.folders)?.budget_of(launcher)?;
    }
    Ok(spec)
}

/// A link with which `name` enrols a passkey, once.
pub(crate) fn enrolment_link(folders: &Folders, name: &str) -> Result<String> {
    skep_ledger::Approvers::check_name(name).map_err(Error::usage)?;
    let origin = Site::running(folders)?.public_origin();
    Ok(format!("{origin}/#/enrol/{}", Access::open(folders)?.issue(Pass::Enrolment, name)?))
}

fn secret() -> Result<String> {
    Ok(format!("skep_{}{}", text::random_word()?, text::random_word()?))
}
