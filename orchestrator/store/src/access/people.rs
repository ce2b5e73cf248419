//! `people.sqlite`: the people who may sign in, each with a role, and their passkeys.

use std::fmt;

use rusqlite::{Connection, Params, params};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_gateway::Budget;
use skep_ledger::{Approvers, Passkey};
use skep_model::{Context, Error, Folders, Result, text};

use super::token::checked_budget;
use super::{Access, RepositoryLimits, Scope};
use crate::database;
use crate::row::json;

const FILE: &str = "people.sqlite";
const MIGRATIONS: &[&str] = &["
    CREATE TABLE people (name TEXT PRIMARY KEY COLLATE NOCASE, person TEXT NOT NULL) STRICT;
    CREATE TABLE passkeys (credential TEXT PRIMARY KEY, name TEXT NOT NULL COLLATE NOCASE, passkey TEXT NOT NULL) STRICT"];

/// What a person may do. Each role includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Look at colonies, the activity and what was spent
    Viewer,
    /// Also launch, answer, stop and publish colonies
    Member,
    /// Also approve their work
    Approver,
    /// Everything, also settings, network rules and people
    Operator,
}

impl Role {
    /// The scope of a session of such a person.
    pub fn scope(self) -> Scope {
        match self {
            Self::Viewer => Scope::Read,
            Self::Member => Scope::Launch,
            Self::Approver => Scope::Approve,
            Self::Operator => Scope::Operator,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// Someone who may sign in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    /// The name that the activity log and the ledger record.
    pub name: String,
    /// What they may do.
    pub role: Role,
    /// The repositories that they may do it in.
    #[serde(flatten)]
    pub places: RepositoryLimits,
    /// What their colonies may spend together in a day, in place of `budget.person`.
    pub daily_budget: Option<String>,
    /// The verified address by which the OpenID provider first names them.
    pub email: Option<String>,
    /// Their id at that provider. The first sign-in by address fills it in.
    pub subject: Option<String>,
    /// The provider that they have signed in with. At another, their id may be someone else's.
    #[serde(default)]
    pub issuer: Option<String>,
}

/// What a person is to be. The command line and the API both take it.
#[derive(Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct NewPerson {
    /// Their name or email address, as the activity log and the ledger will record it
    name: String,
    /// What they may do
    #[arg(long)]
    role: Role,
    /// Limit them to the repositories under this host/owner or folder
    #[arg(long = "org", value_name = "ORG")]
    #[serde(default)]
    organisations: Vec<String>,
    /// Limit them to this host/owner/name or folder
    #[arg(long = "repo", value_name = "REPO")]
    #[serde(default)]
    repositories: Vec<String>,
    /// What their colonies may spend on models in a day: dollars as '$5', or tokens as 2M
    #[arg(long, value_name = "AMOUNT")]
    daily_budget: Option<String>,
    /// Let them sign in by OpenID Connect, with this verified address
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// The same, by their id at a provider that verifies no address
    #[arg(long, value_name = "ID")]
    subject: Option<String>,
}

impl NewPerson {
    fn checked(self) -> Result<Person> {
        Approvers::check_name(&self.name).map_err(|_| {
            Error::usage("give a person's name or email address, of letters, digits and ._-+@")
        })?;
        let places = RepositoryLimits::new(&self.organisations, &self.repositories)?;
        if self.role == Role::Operator && !places.is_unlimited() {
            return Err(Error::usage(
                "an operator can change their own limits; make a person with limits an approver",
            ));
        }
        let given = |text: Option<String>| {
            text.map(|text| text.trim().to_owned())
                .filter(|text| !text.is_empty())
        };
        let email = given(self.email).map(|email| email.to_lowercase());
        if email.as_ref().is_some_and(|email| !email.contains('@')) {
            return Err(Error::usage("write the address as name@example.com"));
        }
        Ok(Person {
            name: self.name,
            role: self.role,
            places,
            daily_budget: checked_budget(self.daily_budget)?,
            email,
            subject: given(self.subject),
            issuer: None,
        })
    }
}

impl Person {
    /// What their sessions and enrolments are issued to.
    pub fn holder(&self) -> String {
        format!("person:{}", self.name)
    }

    /// Their role and limits, in a line.
    pub fn describe(&self) -> String {
        let mut line = format!("{} has the role {}", self.name, self.role);
        let places = [&self.places.organisations[..], &self.places.repositories].concat();
        if !places.is_empty() {
            line += &format!(" in {}", places.join(", "));
        }
        if let Some(budget) = &self.daily_budget {
            line += &format!(", with {budget} a day");
        }
        line
    }

    /// Whether they may approve work for a repository with these names.
    pub fn may_approve<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        self.role >= Role::Approver && self.places.cover(names)
    }
}

/// The open database of people.
pub struct People {
    connection: Connection,
    folders: Folders,
}

impl People {
    /// Opens the database, and creates it if need be.
    pub fn open(folders: &Folders) -> Result<Self> {
        Ok(Self {
            connection: database::open(&folders.state.join(FILE), MIGRATIONS, "its people")?,
            folders: folders.clone(),
        })
    }

    /// The person of this name. On an install that has never had any, this costs no database.
    pub fn look_up(folders: &Folders, name: &str) -> Result<Option<Person>> {
        if !folders.state.join(FILE).exists() {
            return Ok(None);
        }
        Self::open(folders)?.get(name)
    }

    /// The daily budget of the person of this name, if they have one of their own.
    pub fn budget_of(folders: &Folders, name: &str) -> Result<Option<Budget>> {
        let written = Self::look_up(folders, name)?.and_then(|person| person.daily_budget);
        written
            .map(|budget| budget.parse().map_err(Error::failed))
            .transpose()
    }

    /// The person of this name, in any letter case.
    pub fn get(&self, name: &str) -> Result<Option<Person>> {
        let mut found = self.select("SELECT person FROM people WHERE name = ?", [name])?;
        Ok(found.pop())
    }

    /// Like [`Self::get`], but fails if there is no such person.
    pub fn find(&self, name: &str) -> Result<Person> {
        self.get(name)?
            .ok_or_else(|| Error::usage(format_args!("there is no person {name}")))
    }

    /// Everyone, by name.
    pub fn all(&self) -> Result<Vec<Person>> {
        self.select("SELECT person FROM people ORDER BY name", [])
    }

    /// Adds a person, or replaces their role and limits. They keep their passkeys.
    pub fn set(&self, new: NewPerson) -> Result<Person> {
        let mut person = new.checked()?;
        for other in self.all()? {
            if other.name.eq_ignore_ascii_case(&person.name) {
                person.name = other.name;
                let is_same_account = match &person.subject {
                    Some(_) => person.subject == other.subject,
                    None => person.email.is_some() && person.email == other.email,
                };
                if is_same_account {
                    person.subject = other.subject;
                    person.issuer = other.issuer;
                }
            } else if (person.email.is_some() && person.email == other.email)
                || (person.subject.is_some() && person.subject == other.subject)
            {
                return Err(Error::usage(format_args!(
                    "{} signs in with that already",
                    other.name
                )));
            }
        }
        self.save(&person)?;
        if person.role >= Role::Approver {
            for passkey in self.passkeys_of(&person.name)? {
                self.approvers()
                    .add_passkey(passkey)
                    .map_err(Error::failed)?;
            }
        } else {
            self.approvers()
                .remove(&person.name)
                .map_err(Error::failed)?;
        }
        Ok(person)
    }

    /// The person whom the OpenID provider `issuer` calls `subject`. The first time, their verified
    /// `email` finds them too. They are then tied to that id, as an address can pass to another.
    pub fn recognise(
        &self,
        issuer: &str,
        subject: &str,
        email: Option<&str>,
    ) -> Result<Option<Person>> {
        let all = self.all()?;
        let has_id_here = |person: &Person| {
            person.subject.is_some() && person.issuer.as_deref().is_none_or(|known| known == issuer)
        };
        let email = email.map(str::to_lowercase);
        let by_id = all
            .iter()
            .find(|person| has_id_here(person) && person.subject.as_deref() == Some(subject));
        let by_address = all
            .iter()
            .find(|person| !has_id_here(person) && email.is_some() && person.email == email);
        let Some(mut person) = by_id.or(by_address).cloned() else {
            return Ok(None);
        };
        person.subject = Some(subject.to_owned());
        person.issuer = Some(issuer.to_owned());
        self.save(&person)?;
        Ok(Some(person))
    }

    /// Removes a person, with their sessions, tokens and keys.
    pub fn remove(&self, name: &str) -> Result<Person> {
        let person = self.find(name)?;
        // Without the person, their tokens would no longer be held to their limits.
        Access::open(&self.folders)?.end_all_of(&person)?;
        self.approvers()
            .remove(&person.name)
            .map_err(Error::failed)?;
        self.write("DELETE FROM passkeys WHERE name = ?", [name])?;
        self.write("DELETE FROM people WHERE name = ?", [name])?;
        Ok(person)
    }

    /// Lets a person sign in with `passkey`, and approve with it if their role allows that.
    pub fn enrol(&self, passkey: Passkey) -> Result<()> {
        let person = self.find(&passkey.name)?;
        passkey.check_key().map_err(Error::usage)?;
        if self.passkey(&passkey.credential)?.is_some() {
            return Err(Error::usage("that passkey is enrolled already"));
        }
        let row = params![passkey.credential, person.name, json(&passkey)];
        self.write("INSERT INTO passkeys VALUES (?, ?, ?)", row)?;
        if person.role >= Role::Approver {
            self.approvers()
                .add_passkey(passkey)
                .map_err(Error::failed)?;
        }
        Ok(())
    }

    /// The passkey with this credential id.
    pub fn passkey(&self, credential: &str) -> Result<Option<Passkey>> {
        let query = "SELECT passkey FROM passkeys WHERE credential = ?";
        Ok(self.select(query, [credential])?.pop())
    }

    /// Whether anyone has a passkey.
    pub fn has_passkeys(&self) -> Result<bool> {
        let any: Vec<Passkey> = self.select("SELECT passkey FROM passkeys LIMIT 1", [])?;
        Ok(!any.is_empty())
    }

    /// A person's passkeys.
    pub fn passkeys_of(&self, name: &str) -> Result<Vec<Passkey>> {
        self.select("SELECT passkey FROM passkeys WHERE name = ?", [name])
    }

    fn approvers(&self) -> Approvers {
        Approvers::at(&self.folders.config)
    }

    fn save(&self, person: &Person) -> Result<()> {
        let row = params![person.name, json(person)];
        self.write("INSERT OR REPLACE INTO people VALUES (?, ?)", row)
    }

    /// Runs a query whose one column holds JSON.
    fn select<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        let rows = self.connection.prepare(query).and_then(|mut statement| {
            statement
                .query_map(values, |row| crate::row::parse(&row.get::<_, String>(0)?))?
                .collect()
        });
        rows.cannot("read the people")
    }

    fn write(&self, statement: &str, values: impl Params) -> Result<()> {
        self.connection
            .execute(statement, values)
            .cannot("write to people.sqlite")?;
        Ok(())
    }
}
