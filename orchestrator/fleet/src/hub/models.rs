//! What stays on the hub: a colony's gateway, and the sources of its secrets.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Instant;

use skep_model::{Context, Error, LogEvent, Result};
use skep_node::egress::{Renewal, Supply, Values};
use skep_node::gateway::{HubGateway, Keys, Passes};
use skep_node::{Models, link};
use skep_proxy::{Origin, Proxy};
use skep_secrets::Secret;
use skep_store::EventLog;

use super::tenant::{Tenant, provide};
use crate::protocol::Provided;
use crate::{lock, wire};

/// An origin has a few hundred bytes at most.
const MAX_ORIGIN: usize = 4 << 10;

impl Tenant {
    /// Sends the variables and the secrets. The providers' keys are only checked.
    pub(super) fn send_provisions(&self, attempt: &str, socket: &UnixStream) -> Result<()> {
        let gather = || {
            let provisions = provide(&self.spec()?, &*self.records()?)?;
            if let Models::Here(passes) = provisions.models {
                let mut state = self.state_of(attempt)?;
                state.placement.attempt.token = Some(passes.token.expose().to_owned());
                self.save(&state)?;
            }
            let provided = Provided {
                environment: provisions.environment,
                renew_in: time_until(provisions.renewal.due()),
            };
            Ok((provided, provisions.values))
        };
        send_values(socket, gather()).cannot("send a keeper its secrets")
    }

    pub(super) fn send_secrets(&self, socket: &UnixStream) -> Result<()> {
        let gather = || {
            let spec = self.spec()?;
            let (supply, values) = Supply::start(&spec.egress, &spec.folders)?;
            let provided = Provided {
                environment: Vec::new(),
                renew_in: time_until(supply.due()),
            };
            Ok((provided, values))
        };
        send_values(socket, gather()).cannot("send a keeper its secrets")
    }

    pub(super) fn serve_model_call(&self, attempt: &str, socket: UnixStream) -> Result<()> {
        let origin: Origin =
            link::receive_at_most(&socket, MAX_ORIGIN).cannot("read a model call")?;
        let proxy = self
            .gateway(attempt)
            .inspect_err(|error| self.hub.log(self.id(), error))?;
        let runtime = self.hub.runtime.handle();
        let socket = wire::adopt(runtime, socket).cannot("serve a model call")?;
        runtime.spawn(async move { proxy.serve_relayed(origin, socket).await });
        Ok(())
    }

    /// The attempt's gateway, which is made for its first call.
    fn gateway(&self, attempt: &str) -> Result<Proxy> {
        let mut state = self.state_of(attempt)?;
        if let Some(gateway) = &state.line.gateway {
            return Ok(gateway.proxy());
        }
        let Some(token) = state.placement.attempt.token.clone() else {
            return Err(Error::failed(
                "its member has made a model call before it had a guest",
            ));
        };

        let spec = self.spec()?;
        let passes = Passes {
            token: Secret::new(token).into(),
            keys: Keys::fetch(&spec.gateway, &spec.folders)?,
        };
        let log = Mutex::new(EventLog::create(&self.colony)?.hiding(&self.passwords));
        let on_event = move |event| {
            // The gateway's own log has the request too, and refuses the next if it is not written.
            let _ = lock(&log).add(LogEvent::Network(event));
        };
        let amendments = self.records()?.amendments()?;
        let roots = self.hub.roots.clone();
        let gateway = HubGateway::open(&spec, passes, &amendments, roots, on_event)?;
        Ok(state.line.gateway.insert(gateway).proxy())
    }
}

fn time_until(due: Option<Instant>) -> Option<std::time::Duration> {
    Some(due?.saturating_duration_since(Instant::now()))
}

fn send_values(socket: &UnixStream, gathered: Result<(Provided, Values)>) -> io::Result<()> {
    match gathered {
        Ok((provided, values)) => {
            link::send(socket, &Ok::<_, Error>(provided))?;
            values.without_parent().send(socket)
        }
        Err(error) => link::send(socket, &Err::<Provided, _>(error)),
    }
}
