//! The library behind the `skep` command. Its interface is the command line; see the manual in `docs/`.

mod access;
mod agent;
mod assets;
mod beneath;
mod call;
mod cli;
mod colony;
mod config;
mod database;
mod demo;
mod doctor;
mod egress;
mod error;
mod export;
mod folders;
mod forges;
mod gateway;
mod image;
mod keeper;
mod link;
mod memory;
mod port;
mod proxy;
mod publish;
mod retention;
mod run;
mod serve;
mod settings;
mod setup;
mod site;
mod text;
mod trial;
mod units;
mod verify;
mod webhook;

pub use cli::main;
