//! A colony's model gateway.
//!
//! The gateway itself (`skep-gateway`) runs in the confined broker. The keeper fetches its keys,
//! holds its budgets and writes its log, and the two talk over a `Link`.
//!
//! A member of a fleet has no key. Its broker has a `Relay` in the gateway's place, and the hub runs
//! both halves as a [`HubGateway`].

mod accounting;
mod at_hub;
mod keys;
mod link;
mod login;
mod own_call;
mod relay;

pub(crate) use self::accounting::Accounting;
pub use self::at_hub::HubGateway;
pub use self::keys::{Keys, Passes};
pub(crate) use self::link::Link;
pub use self::login::read_login;
pub use self::own_call::OwnCall;
pub(crate) use self::relay::Relay;
