//! Reaches skep through a relay, with a certificate from ACME.
//!
//! ```text
//! browser ── TLS ──▶ HAProxy ──▶ sshd ══ ssh -R ══▶ ssh ──▶ unix socket ──▶ skep serve
//!                    └─ the relay ──┘               └──────── this host ────────────┘
//! ```
//!
//! [`enable`], [`disable`], [`reset`] and [`status()`] work on files in the state folder. The server
//! runs [`serve`], which follows those files and hands it each [`Visitor`]. This crate knows nothing
//! of the requests that a visitor makes.

#![forbid(unsafe_code)]

mod acme;
mod acme_http;
mod certificate;
mod files;
mod instructions;
mod link;
mod proxy_line;
mod renewal;
mod settings;
mod ssh_keys;
mod status;
mod switch;
mod tls;
mod tunnel;
mod visitor;

pub use self::instructions::Instructions;
#[cfg(fuzzing)]
pub use self::proxy_line::fuzz_proxy_line;
pub use self::settings::{Destination, HostName};
pub use self::ssh_keys::PublicKey;
pub use self::status::{State, Status, status};
pub use self::switch::{Changes, disable, enable, reset};
pub use self::tunnel::serve;
pub use self::visitor::Visitor;
