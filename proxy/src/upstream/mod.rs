//! The side that faces upstreams: resolving, dialling, verifying and pooling.

mod dial;
mod parent;
mod pool;
mod trust;

pub(crate) use dial::{Dialer, Routes, dial};
pub use parent::Parent;
pub(crate) use pool::{Lease, Pool, RequestBody, Route};
pub use trust::{Roots, SYSTEM_ROOTS};
