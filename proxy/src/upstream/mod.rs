//! The side that faces upstreams: resolving, dialling, verifying and pooling.

mod client_certificate;
mod dial;
mod http1_client;
mod lease;
mod own_address;
mod parent;
mod pool;
mod trust;

pub(crate) use dial::{DialSettings, Dialer, dial};
pub(crate) use lease::{Lease, RequestBody};
pub use parent::Parent;
pub(crate) use pool::{Pool, Route};
pub use trust::{RootCache, Roots, SYSTEM_ROOTS};
