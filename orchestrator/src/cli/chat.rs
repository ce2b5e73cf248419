//! `skep chat`: talks with an agent about a repository, in a colony that only reads.

use std::ffi::OsString;

use skep_config::Config;
use skep_core::{LaunchRequest, Skep, Work};
use skep_git::Source;
use skep_model::reading::Reading;
use skep_model::{Error, Fix, Result};

use super::colonies::{Chosen, Format};
use super::run::ColonyFlags;
use crate::foreground::chat::Sitting;
use crate::foreground::view::Subject;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The first message [default: the first line of stdin]
    message: Option<String>,
    /// Show an earlier chat, and go on with it
    #[arg(long, value_name = "ID", exclusive = true)]
    resume: Option<String>,
    #[command(flatten)]
    reader: ReaderFlags,
}

// The flags of a colony that only reads. `skep map` takes them too.
#[derive(clap::Args)]
#[command(mut_arg("no_repo", |flag| flag.hide(true)))]
pub(super) struct ReaderFlags {
    /// The agent: claude, codex, gemini, opencode, or one from the config [default: `colony.agent`]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    colony: ColonyFlags,
}

impl ReaderFlags {
    /// The repository's folder or URL.
    fn repository(&self) -> Result<OsString> {
        if self.colony.no_repo {
            return Err(Error::usage("this needs a repository; leave --no-repo out"));
        }
        Ok(self.colony.repo.clone().unwrap_or_else(|| ".".into()))
    }

    pub(super) fn find_repository(&self, skep: &Skep) -> Result<Source> {
        let layers = self.colony.config(skep.folders())?;
        let base = self.colony.base.as_deref();
        let (source, _) = skep.find_repository(&self.repository()?, base, &layers)?;
        Ok(source)
    }

    pub(super) fn agent(&self, skep: &Skep) -> Result<String> {
        match &self.agent {
            Some(name) => Ok(name.clone()),
            None => Ok(Config::general(skep.folders())?.colony.agent),
        }
    }

    pub(super) fn request(&self, reading: Reading, work: Work) -> Result<LaunchRequest> {
        Ok(LaunchRequest {
            reading: Some(reading),
            repository: Some(self.repository()?),
            base: self.colony.base.clone(),
            overrides: self.colony.overrides(),
            ..LaunchRequest::new(work)
        })
    }
}

/// The usual advice for a folder with no repository includes `--no-repo`, which would not help.
pub(super) fn insist_on_repository(error: Error) -> Error {
    match error.fix() {
        Some(Fix::NameRepository) => {
            Error::usage(format_args!("{}; name one with --repo", error.cause()))
        }
        _ => error,
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    if let Some(id) = &args.resume {
        let chosen = Chosen::named(skep.chat(id)?.id())?;
        let transcript = chosen.view(Subject::Conversation, Format { json: false });
        chosen.show(transcript, false)?;
        return Sitting::new(&skep)?.go_on(chosen.id());
    }

    let reader = args.reader;
    let agent = reader.agent(&skep)?;
    let mut sitting = Sitting::new(&skep)?;
    let message = match args.message {
        Some(message) => Some(message),
        None => {
            // A wrong folder or flag is reported before the user has typed anything.
            reader.find_repository(&skep)?;
            sitting.next_message()?
        }
    };
    let Some(message) = message else {
        output::say("there was no message, so no chat was started");
        return Ok(0);
    };
    sitting.begin(reader.request(Reading::Chat, Work::agent(&agent, &message)?)?)
}
