//! Runs colonies on other machines. Nomad decides which; all else stays with skep.
//!
//! ```text
//! FleetNode ──▶ hub, in `skep serve` ── a job ──▶ Nomad ── starts ──▶ member's keeper
//!                └──────────────────────◀── TLS, dialled by that keeper ──┘
//! ```
//!
//! - [`Fleet`] and [`Membership`] are what `skep fleet init` and `join` write.
//! - [`FleetNode`] is how any command on the hub's machine starts and reaches a colony.
//! - [`hub`] keeps each colony's record, serves its keeper, and replaces one that has died.
//! - [`member`] is the keeper's side. It runs the same keeper as a single machine does.
//! - [`protocol`] is what those two say, and [`tree`] how a colony's files travel.

mod assets;
mod authority;
mod fleet;
pub mod hub;
pub mod member;
mod members;
mod membership;
mod node;
mod nomad;
pub mod protocol;
mod roots;
mod streams;
pub mod tree;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::fleet::Fleet;
pub use self::members::{Health, Member};
pub use self::membership::Membership;
pub use self::node::FleetNode;
pub use self::nomad::agent::NomadAgent;
#[cfg(fuzzing)]
pub use self::nomad::identity::fuzz_identity;

/// Locks a mutex, even if a thread has panicked while it held it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The SHA-256 of `bytes`, in hexadecimal.
fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
