//! Who may call the API.
//!
//! There are three kinds of secret. The install's token is the operator's, and is kept in the file
//! `api-token`. A named [`Token`] has a scope and limits. A [`Pass`] is a browser's session or a
//! one-time code. Of the last two, `access.sqlite` keeps only hashes. A session or a token that is a
//! [`Person`]'s can do what their role allows.

mod people;
mod places;
mod remote_switch;
mod token;

use std::io::Write;

use rusqlite::{Connection, OptionalExtension, Params, params};
use skep_gateway::Budget;
use skep_ledger::sha256;
use skep_model::{Context, Error, Folders, Result, Spec, text};

pub use self::people::{NewPerson, People, Person, Role};
pub use self::places::{RepositoryLimits, name_of};
pub use self::remote_switch::RemoteSwitch;
pub use self::token::{Minted, NewToken, Scope, Token};
use crate::server_address::ServerAddress;
use crate::{create_private, database, now};

/// A revoked token keeps its row without the hash, as its budget still binds the colonies that it
/// launched.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT UNIQUE, token TEXT NOT NULL) STRICT;
    CREATE TABLE passes (hash TEXT PRIMARY KEY, name TEXT NOT NULL, expires INTEGER NOT NULL) STRICT"];
/// The fewest characters in the install's token. It matters if the operator wrote their own.
const MIN_SECRET: usize = 32;

/// The kinds of short-lived secret.
#[derive(Clone, Copy)]
pub enum Pass {
    /// The one-time code in a link from `skep open`.
    SignIn,
    /// What a browser gets for that code.
    Session,
    /// The one-time code with which a person enrols a passkey.
    Enrolment,
    /// What a passkey signs, or an OpenID provider hands back, for one sign-in.
    Challenge,
}

impl Pass {
    /// How long a pass of this kind is valid.
    pub fn seconds(self) -> i64 {
        match self {
            Self::SignIn => 5 * 60,
            Self::Session => 12 * 3600,
            Self::Enrolment | Self::Challenge => 15 * 60,
        }
    }

    /// The word that is hashed with the secret. Hashes stored with the word "Session" are those of
    /// cookies, which any server on the host may have been sent, so it must never be used again.
    fn purpose(self) -> &'static str {
        match self {
            Self::SignIn => "SignIn",
            Self::Session => "HeaderSession",
            Self::Enrolment => "Enrolment",
            Self::Challenge => "Challenge",
        }
    }
}

/// The install's token, and the database of named tokens and passes.
pub struct Access {
    connection: Connection,
    install_token: String,
}

impl Access {
    /// Opens the database, and creates the install's token if there is none.
    pub fn open(folders: &Folders) -> Result<Self> {
        let install_token = load_install_token(folders)?;
        create_private(&folders.state)?;
        let connection = database::open(
            &folders.state.join("access.sqlite"),
            MIGRATIONS,
            "its tokens and sessions",
        )?;
        Ok(Self {
            connection,
            install_token,
        })
    }

    /// Whether `secret` is the install's token. It compares hashes, so that the time it takes says
    /// nothing about the token.
    pub fn is_install_token(&self, secret: &str) -> bool {
        sha256(secret.as_bytes()) == sha256(self.install_token.as_bytes())
    }

    /// Creates a named token. The name of a revoked token may be used again.
    pub fn mint(&self, new: NewToken) -> Result<Minted> {
        let token = new.checked()?;
        let secret = new_token_secret()?;
        let name = &token.name;
        let hash = sha256(secret.as_bytes());

        let statement = "INSERT INTO tokens VALUES (?1, ?2, ?3) \
                         ON CONFLICT (name) DO UPDATE SET hash = ?2, token = ?3 WHERE hash IS NULL";
        let changed = self.write(statement, [name, &hash, &text::json(&token)])?;
        if changed == 0 {
            return Err(Error::usage(format_args!(
                "there is a token {name} already; revoke it, or pick another name"
            )));
        }
        Ok(Minted { token, secret })
    }

    /// Revokes a named token. Returns whether there was one of that name.
    pub fn revoke(&self, name: &str) -> Result<bool> {
        let statement = "UPDATE tokens SET hash = NULL WHERE name = lower(?) AND hash NOT NULL";
        let changed = self.write(statement, [name])?;
        Ok(changed > 0)
    }

    /// Ends a person's tokens, sessions and links.
    fn end_all_of(&self, person: &Person) -> Result<()> {
        let tokens = "UPDATE tokens SET hash = NULL WHERE lower(token ->> 'person') = lower(?)";
        self.write(tokens, [&person.name])?;
        self.write("DELETE FROM passes WHERE name = ?", [person.holder()])?;
        Ok(())
    }

    /// The named tokens that are not revoked, the oldest first, each with its row number.
    pub fn tokens(&self) -> Result<Vec<(u64, Token)>> {
        self.select_tokens("hash NOT NULL", [])
    }

    /// The named token with this secret, unless it has expired or been revoked.
    pub fn token(&self, secret: &str) -> Result<Option<Token>> {
        let hash = sha256(secret.as_bytes());
        let Some((_, token)) = self.select_tokens("hash = ?", [hash])?.pop() else {
            return Ok(None);
        };
        if token.expires.is_some_and(|expires| expires <= now()) {
            return Ok(None);
        }
        Ok(Some(token))
    }

    /// The daily budget of the token that a colony names as its launcher.
    fn budget_of(&self, launcher: &str) -> Result<Budget> {
        let found = self
            .select_tokens("'token:' || name = ?", [launcher])?
            .pop();
        match found.and_then(|(_, token)| token.daily_budget) {
            Some(budget) => budget.parse().map_err(Error::failed),
            None => Ok(Budget::None),
        }
    }

    /// Creates a pass for `name`, and returns its secret. It also clears out the expired ones.
    pub fn issue(&self, pass: Pass, name: &str) -> Result<String> {
        let secret = text::random_word()?;
        self.write("DELETE FROM passes WHERE expires <= ?", [now()])?;
        self.write(
            "INSERT INTO passes VALUES (?, ?, ?)",
            params![self.hash(pass, &secret), name, now() + pass.seconds()],
        )?;
        Ok(secret)
    }

    /// The holder's name and the time of expiry, if `secret` is a valid pass of this kind.
    pub fn look_up(&self, pass: Pass, secret: &str) -> Result<Option<(String, i64)>> {
        let query = "SELECT name, expires FROM passes WHERE hash = ? AND expires > ?";
        let hash = self.hash(pass, secret);
        self.connection
            .query_row(query, params![hash, now()], |row| row.try_into())
            .optional()
            .cannot("read the sessions")
    }

    /// Ends a pass, and returns whether it was valid. If several try at once, only one gets true.
    pub fn spend(&self, pass: Pass, secret: &str) -> Result<bool> {
        let statement = "DELETE FROM passes WHERE hash = ? AND expires > ?";
        let deleted = self.write(statement, params![self.hash(pass, secret), now()])?;
        Ok(deleted > 0)
    }

    /// What is stored of a pass. It covers the kind and the install's token, so a pass works only
    /// for its own purpose, and only until that token is replaced.
    fn hash(&self, pass: Pass, secret: &str) -> String {
        sha256(format!("{} {} {secret}", pass.purpose(), self.install_token).as_bytes())
    }

    /// The tokens that meet an SQL `condition`, the oldest first, each with its row number.
    fn select_tokens(&self, condition: &str, values: impl Params) -> Result<Vec<(u64, Token)>> {
        let query = format!("SELECT rowid, token FROM tokens WHERE {condition} ORDER BY rowid");
        let rows: Vec<(u64, String)> = self
            .connection
            .prepare(&query)
            .and_then(|mut statement| statement.query_map(values, |row| row.try_into())?.collect())
            .cannot("read the tokens")?;

        let mut tokens = Vec::new();
        for (number, json) in rows {
            let token = serde_json::from_str(&json).cannot("read a token")?;
            tokens.push((number, token));
        }
        Ok(tokens)
    }

    /// Runs a statement, and returns how many rows it changed.
    fn write(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.connection
            .execute(statement, values)
            .cannot("write to access.sqlite")
    }
}

/// Reads the install's token, after creating it if there is none.
fn load_install_token(folders: &Folders) -> Result<String> {
    let path = folders.config.join("api-token");
    if !path.exists() {
        create_private(&folders.config)?;
        let mut draft =
            tempfile::NamedTempFile::new_in(&folders.config).cannot("create the API token")?;
        writeln!(draft, "{}", new_token_secret()?).cannot("write the API token")?;
        // Another process may have been first, and then its token stands.
        let _ = draft.persist_noclobber(&path);
    }

    let written = skep_text::read(&path).cannot(format_args!("read {}", path.display()))?;
    let token = written.trim();
    if token.len() < MIN_SECRET {
        let fix = "delete it, and skep makes a new one";
        return Err(Error::usage(format_args!(
            "{} has under {MIN_SECRET} characters; {fix}",
            path.display()
        )));
    }
    Ok(token.to_owned())
}

/// Adds the API's limits to a colony that is about to start: it cannot reach the server's port,
/// and the daily budgets of the token and the person that launched it apply.
pub fn confine(spec: &mut Spec, folders: &Folders) -> Result<()> {
    if let Some(server) = ServerAddress::last(folders) {
        spec.egress.reserved_ports.push(server.address.port());
    }
    if let Some(launcher) = &spec.launcher {
        spec.gateway.launcher_budget = Access::open(folders)?.budget_of(launcher)?;
    }
    if let Some(person) = &spec.person
        && !spec.gateway.given.is_empty()
        && let Some(budget) = People::budget_of(folders, person)?
    {
        spec.gateway.person_budget = budget;
    }
    Ok(())
}

/// A link with which the approver `name` enrols a passkey, once.
pub fn enrolment_link(folders: &Folders, name: &str) -> Result<String> {
    skep_ledger::Approvers::check_name(name).map_err(Error::usage)?;
    match People::look_up(folders, name)? {
        Some(person) => enrolment_link_for(folders, &person),
        None => link_for_holder(folders, name),
    }
}

/// The same for a person, who can then sign in with that passkey.
pub fn enrolment_link_for(folders: &Folders, person: &Person) -> Result<String> {
    link_for_holder(folders, &person.holder())
}

fn link_for_holder(folders: &Folders, name: &str) -> Result<String> {
    let origin = ServerAddress::running(folders)?.public_origin();
    let code = Access::open(folders)?.issue(Pass::Enrolment, name)?;
    Ok(format!("{origin}/#/enrol/{code}"))
}

fn new_token_secret() -> Result<String> {
    Ok(format!(
        "skep_{}{}",
        text::random_word()?,
        text::random_word()?
    ))
}
