//! Colonies in the sandbox `native`, through the real binary. They need no KVM.

#[path = "../kvm/story.rs"]
mod story;
#[path = "../user/mod.rs"]
mod user;

mod choice;
mod controls;
mod host;
mod lifecycle;
mod verify;
mod work;
