//! Turns a chat into the task of a new colony.
//!
//! A chat is an agent's colony that [only reads](skep_model::reading). Each message is a follow-up,
//! and its event log is the transcript.

#[cfg(test)]
mod tests;
mod transcript;

use skep_git::Source;
use skep_model::agent::prompt::MAX_PROMPT;
use skep_model::reading::Reading;
use skep_model::recall::Exposure;
use skep_model::settings::Settings;
use skep_model::{Error, Fault, Fix, Result, Status};
use skep_store::{EventLog, StoredSpec};

use crate::{Skep, Work};

/// A chat that is between turns.
pub struct Chat {
    spec: StoredSpec,
    /// The folder or the URL that it is about.
    pub repository: String,
    /// The name of its agent.
    pub agent: String,
}

impl Skep {
    /// The chat with this id, or the start of it. Fails for any other colony, and during a turn.
    pub fn chat(&self, id: &str) -> Result<Chat> {
        let record = self.find(id)?;
        let id = record.id.clone();
        record.check_not_imported()?;
        let spec = self.spec(&id)?;
        let agent = match &spec.agent {
            Some(agent) if spec.reading == Some(Reading::Chat) => agent,
            _ => {
                return Err(Error::usage(format_args!(
                    "colony {id} is no chat; name one whose task starts with `chat:`"
                )));
            }
        };
        if record.status == Status::Flagged {
            return Err(Error::Flagged(id));
        }
        if record.status.is_live() {
            let cause = format_args!("chat {id} is in the middle of a turn");
            return Err(Error::usage(cause).with_fix(Fix::WaitOrStop(id.clone())));
        }
        Ok(Chat {
            repository: spec.checkout()?.source().to_owned(),
            agent: agent.name.clone(),
            spec,
        })
    }
}

impl Chat {
    /// Its colony's whole id.
    pub fn id(&self) -> &str {
        &self.spec.id
    }

    /// Adds the transcript to the prompt of `work`, which is to run on `source`.
    pub(crate) fn add_to(&self, work: &mut Work, source: Option<&Source>) -> Result<()> {
        let Work::Agent {
            task: Some(_),
            prompt,
            ..
        } = work
        else {
            return Err(Error::usage(
                "a chat is handed to an agent with a task; say what it is to do",
            ));
        };
        if source.map(Source::name) != Some(&self.repository) {
            return Err(Error::usage(format_args!(
                "chat {} is about {}, and its task runs there; name no other repository",
                self.id(),
                self.repository
            )));
        }

        let events = EventLog::read(&self.spec.colony(), 0).map(|line| line.event);
        let room = MAX_PROMPT.saturating_sub(prompt.len());
        *prompt += &transcript::of(events, &self.spec.redactor(), room)?;
        Ok(())
    }

    /// Fails unless a colony with the `reader`'s settings may see all that the chat could, since the
    /// transcript may quote any of it.
    pub(crate) fn check_open_to(&self, reader: &Settings) -> Result<()> {
        if Exposure::of(&self.spec.settings).is_open_to(reader) {
            return Ok(());
        }
        let cause = format_args!(
            "chat {} could see what this colony may not; give it the chat's providers and mounts, and no new mask",
            self.id()
        );
        Err(Error::new(Fault::Policy, cause))
    }
}
