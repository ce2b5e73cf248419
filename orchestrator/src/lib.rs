//! The library behind the `skep` command. Its interface is the command line; see the manual in `docs/`.

mod cli;
mod error;
mod folders;
mod text;

pub use cli::main;
