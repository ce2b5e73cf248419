//! Records who asked for what, and reads that back.
//!
//! No task, follow-up, answer or command goes into the log. One may hold a secret that only the
//! colony's broker can recognise, and the log outlasts the colony.

use skep_config::Config;
use skep_model::{Result, text};
use skep_redact::Redactor;
use skep_store::activity::{self, Act, Action, Actor};
use skep_store::{Record, now};

use crate::Skep;

/// A detail is cut to this many characters.
const DETAIL_WIDTH: usize = 300;

impl Skep {
    /// The same install, where all that is asked is recorded as asked by `actor`. Without this, it
    /// is the user at this host's command line.
    #[must_use]
    pub fn acting_as(&self, actor: Actor) -> Self {
        Self {
            actor: Some(actor),
            ..self.clone()
        }
    }

    /// Who is asking.
    pub fn actor(&self) -> Actor {
        match &self.actor {
            Some(actor) => actor.clone(),
            // A config that is wrong is for the command to report, if it needs that.
            None => at_command_line(Config::general(&self.folders).ok().as_ref()),
        }
    }

    /// Like [`Self::actor`], for a caller that has read the config already.
    pub(crate) fn actor_under(&self, config: &Config) -> Actor {
        self.actor
            .clone()
            .unwrap_or_else(|| at_command_line(Some(config)))
    }

    /// Records something that concerns no single colony.
    pub fn record(&self, action: Action, detail: impl std::fmt::Display) {
        self.write_act(action, None, &detail.to_string());
    }

    /// Records something that was done to a colony.
    pub fn record_for(&self, colony: &Record, action: Action, detail: impl std::fmt::Display) {
        self.write_act(action, Some(colony), &detail.to_string());
    }

    /// A log that cannot be written must not keep anyone from stopping or removing a colony.
    fn write_act(&self, action: Action, colony: Option<&Record>, detail: &str) {
        // A child colony is part of what was asked for its parent.
        if colony.is_some_and(|colony| colony.parent.is_some()) {
            return;
        }
        // Most acts have no detail, and a launch should not wait for a redactor to be built.
        let detail = match detail {
            "" => String::new(),
            _ => Redactor::new().redact_str(&text::visible(detail)),
        };
        let act = Act {
            time: now(),
            actor: self.actor(),
            action,
            colony: colony.map(|colony| colony.id.clone()),
            repository: colony.and_then(|colony| colony.origin.clone()),
            source: colony.and_then(|colony| colony.repository.clone()),
            detail: text::shortened(&detail, DETAIL_WIDTH),
        };
        if let Err(error) = activity::add(&self.folders, &act) {
            tracing::debug!("{error}");
        }
    }

    /// The newest acts that are `wanted`, up to `most` and the newest first, each with its number.
    /// With `before`, only those with a lower number count. A launch is given its colony's task,
    /// for as long as the colony is kept.
    pub fn acts(
        &self,
        wanted: impl Fn(&Act) -> bool,
        before: Option<u64>,
        most: usize,
    ) -> Result<Vec<(u64, Act)>> {
        let mut acts = activity::newest(&self.folders, wanted, before, most)?;
        let Ok(store) = self.store() else {
            return Ok(acts);
        };
        for (_, act) in &mut acts {
            if act.action == Action::Launch
                && let Some(id) = &act.colony
                && let Ok(record) = store.find(id)
            {
                act.detail = text::shortened(&text::visible(&record.task), DETAIL_WIDTH);
            }
        }
        Ok(acts)
    }
}

/// The user of this process: `approval.name`, or else their login.
fn at_command_line(config: Option<&Config>) -> Actor {
    let configured = config.and_then(|config| config.approval.name.clone());
    let login = ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|login| !login.is_empty()));
    Actor {
        person: configured.or(login).or(Some("operator".to_owned())),
        via: "command-line".to_owned(),
    }
}
