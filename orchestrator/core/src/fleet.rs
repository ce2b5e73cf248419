//! Joins a fleet's hub to the rest of skep, and readies a colony to run on another machine.

use std::thread;
use std::time::Duration;

use skep_config::Config;
use skep_fleet::Fleet;
use skep_fleet::hub::{self, Host};
use skep_model::settings::{Settings, Variable};
use skep_model::{Error, Message, Place, Result, Terminal};
use skep_node::Hub;
use skep_store::StoredSpec;
use skep_store::activity::Actor;

use crate::Skep;
use crate::hub::LocalHub;

/// How often a server looks whether its install has become a hub.
const LOOK_PAUSE: Duration = Duration::from_secs(1);
/// For as long as the config cannot be read. No member is given up on because of a typing error.
const LONGEST_GRACE: Duration = Duration::from_secs(24 * 3600);

impl Skep {
    /// Makes this process the hub of the install's fleet, now or as soon as there is one. Only one
    /// process may call it, and `skep serve` does.
    pub fn start_fleet_hub(&self, log: fn(Message)) {
        let host = HubHost {
            skep: self.acting_as(Actor::skep()),
            log,
        };
        let mut last_error = None;
        if host.try_start(&mut last_error) {
            return;
        }
        thread::spawn(move || {
            while !host.try_start(&mut last_error) {
                thread::sleep(LOOK_PAUSE);
            }
        });
    }
}

#[derive(Clone)]
struct HubHost {
    skep: Skep,
    log: fn(Message),
}

impl HubHost {
    /// Returns whether the hub has started. An error is logged unless it is the `last_error`.
    fn try_start(&self, last_error: &mut Option<Message>) -> bool {
        let started = Fleet::find(&self.skep.folders).and_then(|fleet| {
            let Some(fleet) = fleet else {
                return Ok(false);
            };
            let address = fleet.address();
            hub::start(fleet, Box::new(self.clone()))?;
            self.log(Message::plain(format_args!(
                "the fleet's hub is at {address}"
            )));
            Ok(true)
        });
        started.unwrap_or_else(|error| {
            let message = Message::from(error);
            if last_error.replace(message.clone()).as_ref() != Some(&message) {
                self.log(message);
            }
            false
        })
    }
}

impl Host for HubHost {
    fn spec(&self, id: &str) -> Result<StoredSpec> {
        self.skep.spec(id)
    }

    fn records(&self, id: &str) -> Result<Box<dyn Hub>> {
        Ok(Box::new(LocalHub::of(self.skep.clone(), id)?))
    }

    fn grace(&self) -> Duration {
        Config::general(&self.skep.folders).map_or(LONGEST_GRACE, |config| config.fleet.grace.0)
    }

    fn log(&self, message: Message) {
        (self.log)(message);
    }
}

/// If the colony is to run on a fleet, takes from this process what the hub would lack, and refuses
/// what cannot leave this machine.
pub(crate) fn make_portable(settings: &mut Settings, terminal: Option<Terminal>) -> Result<()> {
    if settings.on == Place::Local {
        return Ok(());
    }
    if let Some(mount) = settings.mounts.first() {
        return Err(Error::usage(format_args!(
            "the mount {} ties the colony to this machine; leave it out, or run it on `local`",
            mount.host.display()
        )));
    }

    let environment = &mut settings.environment;
    if terminal.is_some()
        && let Ok(term) = std::env::var("TERM")
        && !environment.iter().any(|variable| variable.name == "TERM")
    {
        environment.push(Variable {
            name: "TERM".to_owned(),
            value: Some(term),
        });
    }
    for variable in environment {
        let value = variable.resolve()?.into_string().map_err(|_| {
            Error::usage(format_args!(
                "the variable {} is not UTF-8, as it must be on a fleet",
                variable.name
            ))
        })?;
        variable.value = Some(value);
    }
    Ok(())
}
