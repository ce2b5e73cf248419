//! `skep serve`, which runs the server, and `skep open`, which signs a browser in to its cockpit.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use skep_core::Skep;
use skep_model::{Error, Folders, Result};
use skep_store::access::{Access, Pass};
use skep_store::server_address::ServerAddress;

use crate::output;

#[derive(clap::Args)]
pub(super) struct Serve {
    /// The address and port; port 0 takes a free one [default: the setting serve.listen, 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

#[derive(clap::Args)]
pub(super) struct Open {
    /// Print the link, and start no browser
    #[arg(long)]
    print: bool,
    /// Make the link for this name from the setting serve.hosts [default: localhost]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Make the link for the name from `skep remote enable`
    #[arg(long, conflicts_with = "host")]
    remote: bool,
}

pub(super) fn serve(args: Serve) -> Result<u8> {
    skep_server::run(Skep::from_env()?, args.listen, output::tell)
}

pub(super) fn open(args: Open) -> Result<u8> {
    let folders = Folders::from_env()?;
    let server = ServerAddress::running(&folders)?;
    let origin = match &args.host {
        Some(host) => server
            .origin_of(host, Ipv4Addr::LOCALHOST.into())
            .ok_or_else(|| {
                Error::usage("--host: list it in `serve.hosts`, and restart `skep serve`; for the name at a relay, use --remote")
            })?,
        None if args.remote => server.remote_origin().map(str::to_owned).ok_or_else(|| {
            Error::usage("remote access is off; turn it on with `skep remote enable`")
        })?,
        None => server.local_origin(),
    };
    let name = Skep::at(folders.clone()).actor().person.unwrap_or_default();
    let pass = Access::open(&folders)?.issue(Pass::SignIn, &format!("host:{name}"))?;
    let link = format!("{origin}/#/sign-in/{pass}");

    if !args.print {
        let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        let opened = has_desktop && start_browser(&folders, &link).is_ok();
        let lead = if opened {
            "if your browser does not open the cockpit, give it"
        } else {
            "open"
        };
        output::say(format_args!(
            "{lead} this link; it works once, for 5 minutes"
        ));
    }
    output::print(link)
}

/// Opens `link` in the user's browser. The link signs in, and other users can read a command line,
/// so the browser is given a private file that redirects to it.
fn start_browser(folders: &Folders, link: &str) -> io::Result<()> {
    let page = folders.state.join("open.html");
    write_redirect(&page, link)?;
    Command::new("xdg-open")
        .arg(&page)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(())
}

fn write_redirect(page: &Path, link: &str) -> io::Result<()> {
    let mut file = std::fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(page)?;
    writeln!(
        file,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}">"#
    )
}
