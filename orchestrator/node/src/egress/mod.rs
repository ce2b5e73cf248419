//! Builds a colony's proxy from its network policy.
//!
//! The secrets are in [`Values`], which the keeper's [`Supply`] fetches and which only ever cross a
//! socket.

mod supply;
mod values;
mod withheld;

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skep_model::network::NetworkPolicy;
use skep_model::{Error, Result};
use skep_proxy::{Builder, Limits, Proxy};

pub use self::supply::{Renewal, Supply};
pub use self::values::Values;
pub use self::withheld::{Role, Withheld};

/// How long a colony may take over a TLS handshake. A client loads its root certificates in the
/// middle of one, and a busy guest is slow at that.
const COLONY_HANDSHAKE: Duration = Duration::from_secs(5 * 60);

/// Starts to build a proxy, with a colony's limits. It reads no file and no environment variable.
pub fn builder(network: &NetworkPolicy, values: &Values) -> Result<Builder> {
    let mut builder = Proxy::builder(network.proxy_policy()?);
    for roots in &network.upstream_ca {
        builder = builder.roots(roots.clone());
    }
    for (host, address) in &network.resolve {
        builder = builder.pin(host.clone(), *address);
    }
    for (name, credential) in values.credentials()? {
        builder = builder.secret(name, credential);
    }

    let mut limits = Limits::default();
    limits.handshake = COLONY_HANDSHAKE;
    Ok(builder.parent(values.parent()?).limits(limits))
}

/// Converts `cause`, and says in its message which secret it is about.
pub fn about_secret(name: &str, cause: skep_secrets::Error) -> Error {
    Error::from(cause).map_cause(|cause| format!("the secret {name}: {cause}"))
}

/// Raises this process's limit on open files as far as it may. A proxy at its limits holds about
/// 3,100 descriptors, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // A failure is not fatal: if descriptors do run out, the dial that needs one says so.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
