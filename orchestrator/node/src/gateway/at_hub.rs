//! The gateway of a colony that runs on another machine.

use skep_model::network::{Amendments, NetworkPolicy};
use skep_model::{Error, Result, Status};
use skep_proxy::{Event, Proxy, RootCache};

use super::{Accounting, Link, Passes};
use crate::LocalSpec;
use crate::egress::{self, Values};

/// A proxy that has only the gateway behind it, with the colony's budgets and log.
pub struct HubGateway {
    proxy: Proxy,
    accounting: Accounting,
    launched_with: NetworkPolicy,
}

impl HubGateway {
    /// `on_event` is told what the gateway reaches and refuses.
    pub fn open(
        spec: &LocalSpec,
        passes: Passes,
        amendments: &Amendments,
        roots: RootCache,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (accounting, link) = Accounting::open(spec, passes)?;
        let gateway = Link::receive(link)?.into_service(&spec.gateway)?;
        let network = spec.egress.amended(amendments).closed();
        let proxy = egress::builder(&network, &Values::none().with_own_parent()?)?
            .root_cache(roots)
            .service(gateway)
            .events(on_event)
            .build()
            .map_err(Error::usage)?;
        Ok(Self {
            proxy,
            accounting,
            launched_with: spec.egress.clone(),
        })
    }

    /// The proxy, for [`Proxy::serve_relayed`].
    pub fn proxy(&self) -> Proxy {
        self.proxy.clone()
    }

    /// Enforces the deny rules among `amendments` from now on.
    pub fn amend(&self, amendments: &Amendments) -> Result<()> {
        let network = self.launched_with.amended(amendments).closed();
        self.proxy
            .replace_policy(network.proxy_policy()?)
            .map_err(Error::failed)
    }

    /// Closes the books, so that no later request is paid for. If the last requests were turned
    /// down, it returns the status and the reason to record for a command that failed.
    pub fn close(self) -> Option<(Status, String)> {
        self.accounting.close()
    }
}
