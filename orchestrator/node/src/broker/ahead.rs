//! What a broker does before it has a colony: it confines itself, and makes its CA. That runs
//! while the VM starts, and in a spare long before.

use std::fs::File;
use std::os::unix::net::UnixStream;

use skep_model::{Context, Error, Result};
use skep_proxy::Authority;
use skep_redact::Redactor;
use skep_vmm::Listener;

use super::clock::ClockJumps;
use super::{Opening, Purpose};
use crate::confine::{self, Confined};
use crate::{egress, link, process};

/// What a confined broker has.
pub(super) struct Ahead {
    pub(super) authority: Authority,
    pub(super) system_roots: Option<File>,
    pub(super) clock_jumps: ClockJumps,
    pub(super) init: Init,
}

/// The guest's init, which waits for its boot message.
pub(super) enum Init {
    Awaited(Listener),
    Parked(UnixStream),
}

impl Init {
    /// Waits for the guest to connect. The listener is dropped here, so that nothing in the guest
    /// can ask for the token a second time.
    pub(super) fn connection(self) -> Result<UnixStream, skep_guest::Error> {
        match self {
            Self::Awaited(listener) => listener.accept().map_err(skep_guest::Error::Lost),
            Self::Parked(connection) => Ok(connection),
        }
    }
}

impl Ahead {
    pub(super) fn prepare(keeper: &UnixStream) -> Result<Self> {
        let opening: Opening = link::receive(keeper).cannot("read the broker's first message")?;

        // These steps need rights that the confined process no longer has.
        rustix::thread::set_name(c"skep-broker").cannot("name the process")?;
        egress::raise_open_file_limit();
        process::prepare_for_threads();
        // An open file stays readable when the host updates its roots by replacing it.
        let system_roots = skep_proxy::SYSTEM_ROOTS
            .iter()
            .find_map(|path| File::open(path).ok());
        let clock_jumps = ClockJumps::watch()?;
        confine::apply(Confined::Broker, &opening.jail_without)?;

        let authority = Authority::new().map_err(Error::failed)?;
        let [listener] = link::receive_descriptors(keeper).cannot("take the guest's listener")?;
        let mut init = Init::Awaited(listener.into());
        if opening.purpose == Purpose::Spare {
            // This builds the redactor's tables, which the first output would wait for.
            Redactor::new().redact_str("a first use");
            let connection = init.connection().cannot("reach the guest")?;
            skep_guest::trust_ahead(&connection, authority.pem()).cannot("reach the guest")?;
            link::send(keeper, &()).cannot("reach the keeper")?;
            init = Init::Parked(connection);
        }
        Ok(Self {
            authority,
            system_roots,
            clock_jumps,
            init,
        })
    }
}
