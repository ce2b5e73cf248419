//! The library behind the `skep` command. Its interface is the command line; see the manual in `docs/`.

mod agent;
mod call;
mod cli;
mod colony;
mod config;
mod demo;
mod egress;
mod error;
mod export;
mod folders;
mod gateway;
mod keeper;
mod link;
mod memory;
mod proxy;
mod publish;
mod retention;
mod run;
mod settings;
mod text;
mod trial;
mod verify;

pub use cli::main;
