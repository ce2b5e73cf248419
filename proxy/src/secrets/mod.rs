//! Real values, their placeholders, and the swap in each direction.

mod forms;
mod mask;
mod sigv4;
mod swap;
mod value;
mod vault;

pub(crate) use mask::{Masker, Masking};
pub(crate) use sigv4::sign;
pub(crate) use swap::{Swapped, swap};
pub(crate) use value::check_value;
pub use value::{Credential, Secret};
pub(crate) use vault::{Vault, random};
