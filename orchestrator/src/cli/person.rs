//! `skep person`: manages the people who may sign in to the cockpit.

use skep_core::Skep;
use skep_model::{Result, text};
use skep_store::access::{NewPerson, People, Person, enrolment_link_for};
use skep_store::activity::Action;

use super::colonies::Format;
use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Add a person, or replace their role and limits
    Add {
        #[command(flatten)]
        person: NewPerson,
        #[command(flatten)]
        format: Format,
    },
    /// Print a link with which a person enrols a passkey, once; `skep serve` must be running
    Link { name: String },
    /// Show each person's role and limits
    List(Format),
    /// Remove a person, with their sessions, tokens and keys
    Rm { name: String },
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    let people = People::open(skep.folders())?;
    match args {
        Args::Add { person, format } => {
            let person = people.set(person)?;
            skep.record(Action::Access, person.describe());
            if format.json {
                return output::print(text::json(&person));
            }
            output::say(format_args!(
                "{}; `skep person link {}` gives them a link to enrol a passkey",
                person.describe(),
                person.name
            ));
            Ok(0)
        }
        Args::Link { name } => {
            let person = people.find(&name)?;
            let link = enrolment_link_for(skep.folders(), &person)?;
            skep.record(
                Action::Access,
                format_args!("made a link to enrol {}", person.name),
            );
            output::print(link)
        }
        Args::List(format) => list(&people, format),
        Args::Rm { name } => {
            let person = people.remove(&name)?;
            skep.record(Action::Access, format_args!("removed {}", person.name));
            Ok(0)
        }
    }
}

fn list(people: &People, format: Format) -> Result<u8> {
    let all = people.all()?;
    if format.json {
        return output::print(text::json(&all));
    }
    if all.is_empty() {
        output::say("no people yet; `skep person add NAME --role member` adds one");
        return Ok(0);
    }
    let mut rows = Vec::new();
    for person in all {
        let passkeys = people.passkeys_of(&person.name)?.len();
        rows.push(row(person, passkeys));
    }
    let headings = [
        "PERSON",
        "ROLE",
        "PASSKEYS",
        "OPENID",
        "PER DAY",
        "LIMITED TO",
    ];
    output::print(text::table(headings, rows.into_iter()))
}

fn row(person: Person, passkeys: usize) -> [String; 6] {
    let places = [person.places.organisations, person.places.repositories].concat();
    [
        person.name,
        person.role.to_string(),
        passkeys.to_string(),
        person.email.or(person.subject).unwrap_or_default(),
        person.daily_budget.unwrap_or_default(),
        places.join(", "),
    ]
    .map(|cell| {
        if cell.is_empty() {
            "-".to_owned()
        } else {
            cell
        }
    })
}
