//! The routes with which an operator manages people. Only a session changes them: a token that
//! could make an approver and enrol a key for them could approve.

use schemars::JsonSchema;
use serde::Serialize;
use skep_store::access::{NewPerson, Pass, People, Person};
use skep_store::activity::Action;

use crate::extract::{Name, Nothing};
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;

#[derive(Serialize, JsonSchema)]
pub(super) struct Listed {
    #[serde(flatten)]
    person: Person,
    /// How many they have enrolled.
    passkeys: usize,
}

pub(super) fn list(request: &Request, paging: Paging) -> Outcome<Page<Listed>> {
    let people = People::open(request.folders())?;
    let mut all = Vec::new();
    for person in people.all()? {
        let passkeys = people.passkeys_of(&person.name)?.len();
        all.push(Listed { person, passkeys });
    }
    paging.of((1..).zip(all))
}

fn open_to_change(request: &Request) -> Outcome<People> {
    request.check_is_session("changes a person")?;
    Ok(People::open(request.folders())?)
}

fn find(people: &People, name: &str) -> Outcome<Person> {
    let person = people.get(name)?;
    person.ok_or_else(|| Code::NotFound.because("there is no such person; /api/people lists them"))
}

pub(super) fn set(request: &Request, new: NewPerson) -> Outcome<Person> {
    let person = open_to_change(request)?.set(new)?;
    request.skep().record(Action::Access, person.describe());
    Ok(person)
}

pub(super) fn remove(request: &Request, Name(name): Name, _: Nothing) -> Outcome<Nothing> {
    let people = open_to_change(request)?;
    let person = people.remove(&find(&people, &name)?.name)?;
    request
        .skep()
        .record(Action::Access, format_args!("removed {}", person.name));
    Ok(Nothing {})
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Invitation {
    /// It works once, for 15 minutes.
    link: String,
}

pub(super) fn link(request: &Request, Name(name): Name, _: Nothing) -> Outcome<Invitation> {
    let person = find(&open_to_change(request)?, &name)?;
    let code = request.access()?.issue(Pass::Enrolment, &person.holder())?;
    request.skep().record(
        Action::Access,
        format_args!("made a link to enrol {}", person.name),
    );
    Ok(Invitation {
        link: format!("{}/#/enrol/{code}", request.origin),
    })
}
