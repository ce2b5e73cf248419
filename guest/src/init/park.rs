//! The parked guest: it dials the host and waits for the boot message. The host may first ask it to
//! go as far as it can without one, or to settle for a template; or have it repair the scratch disk
//! instead.

use std::fs::File;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use rustix::net::SocketFlags;

use super::report::{Report, Timeline};
use super::{die, power_off, repair, template, vsock};
use crate::protocol::{Ahead, Frame, MAX_REQUEST, Settled, Setup};
use crate::{BOOT_PORT, Error, Repair};

/// How often, and how far apart, init dials a host that refuses it. This is time enough for the
/// host's side of a restored VM to start listening.
const DIALS: u32 = 500;
const DIAL_PAUSE: Duration = Duration::from_millis(10);

/// How far a parked guest has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// A phase has failed, which the answer to the boot message will say.
    Failed,
    InInitramfs,
    InRoot,
}

/// What the host wants of a parked guest, of the things that change it.
pub(super) enum Order {
    Boot(Box<Setup>),
    Prepare,
    /// Trust this CA.
    Trust(String),
}

/// Connects to the host, or powers off.
pub(super) fn connect() -> File {
    dial_host().unwrap_or_else(|error| die(format_args!("no boot message: {error}")))
}

/// Waits for the host's next order. Restoring a snapshot that was taken here resets the connection,
/// so each clone dials again.
pub(super) fn next_order(report: &mut Report, stage: Stage) -> Order {
    loop {
        match serve(report, stage) {
            Ok(Some(order)) => return order,
            Ok(None) | Err(Error::Lost(_)) => report.host = connect(),
            Err(error) => die(format_args!("no boot message: {error}")),
        }
    }
}

fn dial_host() -> io::Result<File> {
    let mut refusals = 0;
    loop {
        match vsock::dial(BOOT_PORT, SocketFlags::empty()) {
            Ok(host) => return Ok(host.into()),
            Err(error) if refusals == DIALS => return Err(error),
            Err(_) => {
                refusals += 1;
                thread::sleep(DIAL_PAUSE);
            }
        }
    }
}

/// Settles whenever the host asks, until another order comes. `None` means that the guest is unfit
/// to be a template, which it tells the host by hanging up.
fn serve(report: &mut Report, stage: Stage) -> Result<Option<Order>, Error> {
    let mut host = &report.host;
    let mut frame = Frame::default();
    while Settled::is_asked_for(frame.read(host, MAX_REQUEST)?) {
        let settled = match stage {
            Stage::Failed => return Ok(None),
            Stage::InInitramfs => template::settle("/image"),
            Stage::InRoot => template::settle(""),
        };
        let Ok(mut settled) = settled else {
            return Ok(None);
        };
        // A clone reports only its own phases, counted from the snapshot.
        report.timeline = Timeline::starting_now();
        host.write_all(settled.bytes())?;
    }

    if Repair::is_asked_for(&frame) && stage != Stage::InRoot {
        repair_and_power_off(host);
    }
    let order = match Ahead::decode(&frame)? {
        Some(Ahead::Prepare) => Order::Prepare,
        Some(Ahead::Trust(ca_pem)) => Order::Trust(ca_pem),
        None => Order::Boot(Box::new(Setup::decode(&frame)?)),
    };
    Ok(Some(order))
}

fn repair_and_power_off(mut host: &File) -> ! {
    let outcome = match repair::run() {
        Ok(outcome) => outcome,
        Err(error) => {
            let _ = writeln!(io::stderr(), "skep init: {error}");
            Repair::Failed
        }
    };
    let _ = host.write_all(&[outcome.to_wire()]);
    // Powering off before the host hangs up could lose the answer.
    let _ = io::copy(&mut host, &mut io::sink());
    power_off()
}
