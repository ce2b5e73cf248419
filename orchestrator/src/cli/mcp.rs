//! `skep mcp`: finds the server and the token, and hands over to [`skep_mcp`].

use std::env;
use std::path::PathBuf;

use skep_model::{Error, Folders, Result};
use skep_store::server_address::ServerAddress;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file that holds a named token [default: the token in SKEP_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where `skep serve` is [default: SKEP_URL, or else the one on this host]
    #[arg(long)]
    url: Option<String>,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let token = match args.token_file {
        // The error names no path, in case someone has put the token itself there.
        Some(file) => skep_text::read(file).map_err(|cause| {
            Error::usage(format_args!(
                "cannot read the file of --token-file: {cause}"
            ))
        })?,
        None => env::var("SKEP_TOKEN").unwrap_or_default(),
    };
    if token.trim().is_empty() {
        return Err(Error::usage(
            "there is no token; make one with `skep token create NAME --scope launch`, and give it in SKEP_TOKEN or --token-file",
        ));
    }
    let url = match args.url.or_else(|| env::var("SKEP_URL").ok()) {
        Some(url) => url,
        None => ServerAddress::running(&Folders::from_env()?)?.local_origin(),
    };
    skep_mcp::serve(&url, token.trim())?;
    Ok(0)
}
