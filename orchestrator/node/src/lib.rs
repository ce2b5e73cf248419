//! Runs one colony from one [`Spec`](skep_model::Spec).
//!
//! A [`Node`] starts colonies and reaches those that run; [`LocalNode`] does so on this machine.
//! Each colony gets a [`keeper`], which starts and watches its [`broker`], its VMM and its share
//! server. The keeper knows nothing of forges, the ledger or other colonies: it reports to a
//! [`Hub`].

pub mod broker;
pub mod call;
mod confine;
pub mod egress;
pub mod gateway;
mod hub;
pub mod keeper;
pub mod link;
mod local;
mod local_spec;
pub mod native;
mod node;
pub mod process;
mod provisions;
pub mod reached;
mod root;
mod short_boot;

pub use self::hub::{Booted, Hub};
pub use self::local::{LocalNode, check_kvm};
pub use self::local_spec::LocalSpec;
pub use self::node::{Node, Notice, Started};
pub use self::provisions::{Models, Provisions, PublishingCredentials};
pub use self::root::Root;
pub use self::short_boot::ShortBoot;
