//! Real colonies, through the real binary. Cargo's runner sends these to the lab where the host has no usable KVM.

#[path = "../user/mod.rs"]
mod user;

mod agents;
mod api;
mod clients;
mod gateway;
mod images;
mod install;
mod lifecycle;
mod repository;
mod template;
mod wall;
