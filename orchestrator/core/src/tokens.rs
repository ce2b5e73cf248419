//! Makes API tokens, each of which belongs to a person.

use skep_model::{Error, Result};
use skep_store::access::{Access, Minted, NewToken, People};
use skep_store::activity::Action;

use crate::Skep;

impl Skep {
    /// Makes a token for the person that it names, or else for whoever asks.
    pub fn mint_token(&self, mut new: NewToken) -> Result<Minted> {
        let person = match &new.person {
            Some(name) => Some(People::open(&self.folders)?.find(name)?),
            None => {
                new.person = self.actor().person;
                People::look_up(&self.folders, new.person.as_deref().unwrap_or_default())?
            }
        };
        if let Some(person) = person {
            if new.scope > person.role.scope() {
                return Err(Error::usage(format_args!(
                    "{} has the role {}, and their token can do no more",
                    person.name, person.role
                )));
            }
            new.person = Some(person.name);
        }

        let minted = Access::open(&self.folders)?.mint(new)?;
        let owner = minted.token.person.as_deref().unwrap_or("the operator");
        let name = &minted.token.name;
        self.record(
            Action::Access,
            format_args!("made the token {name} for {owner}"),
        );
        Ok(minted)
    }
}
