//! Turns each kind of telemetry on and off.

use skep_model::{Error, Progress, Result};
use skep_store::activity::Action;
use skep_store::now;
use skep_telemetry::metrics::Totals;
use skep_telemetry::{
    Collector, Destination, Folder, InstallId, Installs, Kind, Otlp, Outbox, Switches, Variables,
};

use super::reporter;
use crate::Skep;

impl Skep {
    /// Turns one kind of telemetry on, or changes its address to `to`. For OTLP this reads the
    /// `OTEL_*` variables, and keeps what they say.
    pub fn turn_telemetry_on(
        &self,
        kind: Kind,
        to: Option<&str>,
        progress: &mut dyn Progress,
    ) -> Result<Switches> {
        let folder = Folder::of(&self.folders);
        folder.create()?;
        let turn = folder.take_turn()?;
        let mut switches = Switches::read(&self.folders)?;
        match (kind, to) {
            (Kind::Otlp, _) => switches.otlp = Some(self.otlp(to, switches.otlp, progress)?),
            (Kind::Usage, Some(to)) => switches.usage = Some(Destination::new(to, switches.usage)?),
            (Kind::Map, Some(to)) => switches.map = Some(Destination::new(to, switches.map)?),
            (Kind::Usage | Kind::Map, None) => {
                return Err(Error::usage(format_args!(
                    "{kind} has no default address; add --to URL, with the address of a `skep serve` that receives it"
                )));
            }
            (Kind::Receiver, None) => {
                switches.receiver.get_or_insert(InstallId::random()?);
            }
            (Kind::Receiver, Some(_)) => {
                return Err(Error::usage(
                    "the receiver listens where `skep serve` does; leave --to out",
                ));
            }
        }
        switches.save(&self.folders, &turn)?;
        reporter::forget_failures(kind, &turn)?;
        drop(turn);

        self.record(Action::Setting, format_args!("telemetry: {kind} is on"));
        // What waited for a wrong address can go now.
        if kind == Kind::Otlp {
            self.send_waiting_telemetry()?;
        }
        Ok(switches)
    }

    fn otlp(
        &self,
        to: Option<&str>,
        earlier: Option<Otlp>,
        progress: &mut dyn Progress,
    ) -> Result<Otlp> {
        let mut variables = Variables::from_env();
        let collector = Collector::new(to, &mut variables, &self.folders)?;
        let unused = variables.unused();
        if !unused.is_empty() {
            progress.say(format_args!("not used: {}", unused.join(", ")));
        }
        if collector.exposes_headers() {
            progress.say("the headers go over plain HTTP, where the network can read them; prefer an https:// address");
        }
        Ok(match earlier {
            Some(earlier) => Otlp {
                collector,
                ..earlier
            },
            None => Otlp {
                id: InstallId::random()?,
                since: now(),
                collector,
            },
        })
    }

    /// Turns one kind off, or else all. Its id is forgotten, and what waits to be sent is dropped.
    pub fn turn_telemetry_off(&self, kind: Option<Kind>) -> Result<()> {
        let folder = Folder::of(&self.folders);
        folder.create()?;
        let turn = folder.take_turn()?;
        // To turn all off needs no reading, so it also mends a damaged file.
        let mut switches = Switches::default();
        if let Some(kind) = kind {
            switches = Switches::read(&self.folders)?;
            switches.turn_off(kind);
        }
        switches.save(&self.folders, &turn)?;

        if switches.otlp.is_none() {
            Outbox::of(&folder).clear(&turn)?;
            Totals::forget(&turn)?;
        }
        if switches.receiver.is_none() {
            Installs::forget_usage(&turn)?;
        }
        for off in Kind::ALL.into_iter().filter(|kind| !switches.is_on(*kind)) {
            reporter::forget_failures(off, &turn)?;
        }
        let name = kind.map_or("all".to_owned(), |kind| kind.to_string());
        self.record(Action::Setting, format_args!("telemetry: {name} is off"));
        Ok(())
    }

    /// Starts the reporter, if anything waits or is due.
    pub(crate) fn send_waiting_telemetry(&self) -> Result<()> {
        reporter::start(&self.folders, &Switches::read(&self.folders)?)
    }
}
