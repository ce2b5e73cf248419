//! Colonies in the sandboxes that need no KVM, through the real binary. All but `oci` and `external`
//! are about `native`.

#[path = "../kvm/story.rs"]
mod story;
#[path = "../user/mod.rs"]
mod user;

mod choice;
mod controls;
mod external;
mod host;
mod images;
mod lifecycle;
mod oci;
mod verify;
mod work;
