//! Real colonies, through the real binary. Cargo's runner sends these to the lab where the host has
//! no usable KVM.

#[path = "../images/registry.rs"]
mod registry;
#[path = "../sample/mod.rs"]
mod sample;
#[path = "../user/mod.rs"]
mod user;

mod agents;
mod amendments;
mod api;
mod chats;
mod clients;
mod docker;
mod gateway;
mod guest_copy;
mod hosts;
mod images;
mod install;
mod knowledge;
mod lifecycle;
mod maps;
mod questions;
mod released;
mod repository;
mod routing;
mod scratch;
mod spare;
mod story;
mod stuck;
mod template;
mod tools;
mod turns;
mod wall;
