//! The last phases of the boot, which agentd runs: all that depends on the boot message.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use super::native::is_native;
use super::park::{self, Order, Stage};
use super::settings::Settings;
use super::{Account, Report, apply_time_and_seed, die, home, root, template};
use crate::Phase;
use crate::protocol::Setup;

/// About what the mounts and a small program need.
const TAKEN_BY_FIRST_COMMAND: usize = 2 << 20;

/// What agentd starts with: a guest that is in its root, and may still lack its boot message.
pub struct Handover {
    pub(super) report: Report,
    /// `None` in a guest that was [prepared](crate::prepare) ahead.
    pub(super) setup: Option<Setup>,
    pub(super) settings: Settings,
    pub(super) scratch: File,
    /// The initramfs.
    pub(super) old_root: OwnedFd,
}

/// A guest that lacks only its controls.
pub struct Furnished {
    pub setup: Setup,
    /// Who runs the commands.
    pub account: Account,
    /// The variables that make programs trust the host's CA.
    pub trust: Vec<(&'static str, &'static str)>,
    /// The top folder of the scratch disk.
    pub scratch: File,
    pub report: Report,
}

impl Handover {
    /// Does `work` now if the boot message is still to come, so that it becomes part of a template.
    /// A mount namespace that it makes will get the shares, if it is a slave of this one.
    pub fn ahead<T>(&mut self, work: impl FnOnce() -> io::Result<T>) -> Option<T> {
        if self.setup.is_some() {
            return None;
        }
        let done = prepare_account(None)
            .and_then(|_root| self.settings.prepare())
            .and_then(|()| root::propagate_mounts())
            .and_then(|()| work());
        Some(done.unwrap_or_else(|error| die(format_args!("{error}"))))
    }

    /// Waits for the boot message if need be, and applies it.
    pub fn finish(mut self) -> Furnished {
        let was_ahead = self.setup.is_none();
        let setup = match self.setup.take() {
            Some(setup) => setup,
            None => self.wait_for_setup(),
        };

        let report = &mut self.report;
        let account = report.run(Phase::Root, || match &setup.user {
            None if was_ahead => Ok(Account::root()),
            user => prepare_account(user.as_deref()),
        });
        report.run(Phase::Shares, || {
            root::mount_shares(self.old_root, &setup.mounts, &account)
        });
        let trust = report.run(Phase::Settings, || {
            let trust = self.settings.apply(&setup)?;
            if is_native() {
                root::mount_native_proc()?;
            }
            Ok(trust)
        });
        Furnished {
            setup,
            account,
            trust,
            scratch: self.scratch,
            report: self.report,
        }
    }

    fn wait_for_setup(&mut self) -> Setup {
        let setup = loop {
            match park::next_order(&mut self.report, Stage::InRoot) {
                Order::Boot(setup) => break *setup,
                Order::Trust(ca_pem) => {
                    // The boot tries again, and reports a failure.
                    let _ = self.settings.trust(&ca_pem);
                    // This guest has time to spare, so the host can back these pages now.
                    template::touch_free_pages(TAKEN_BY_FIRST_COMMAND);
                }
                Order::Prepare => {}
            }
        };
        self.report.run(Phase::Parked, || {
            if setup.controls.docker || setup.controls.dangerously_disabled {
                return Err(io::Error::other(
                    "a guest that was prepared ahead cannot run Docker, or go without its controls",
                ));
            }
            apply_time_and_seed(&setup)
        });
        setup
    }
}

fn prepare_account(user: Option<&str>) -> io::Result<Account> {
    let account = Account::prepare(user)?;
    home::furnish(&account)?;
    Ok(account)
}
