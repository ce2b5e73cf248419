//! `skep serve` and `skep open`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};

use crate::access::{Access, Pass};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::site::Site;
use crate::{serve, text};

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
}

pub(super) fn serve(args: Serve) -> Result<u8> {
    serve::run(Folders::from_env()?, args.listen)
}

pub(super) fn open(args: Open) -> Result<u8> {
    let folders = Folders::from_env()?;
    let site = Site::running(&folders)?;
    let origin = args.host.map_or(Some(site.local_origin()), |host| site.origin_of(&host, Ipv4Addr::LOCALHOST.into()));
    let origin = origin.ok_or_else(|| Error::usage("--host: list it in `serve.hosts`, and restart `skep serve`"))?;
    let link = format!("{origin}/#/sign-in/{}", Access::open(&folders)?.issue(Pass::SignIn, "operator")?);
    if !args.print {
        let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some());
        let opened = has_desktop && browse(&folders, &link).is_ok();
        let lead = if opened { "if your browser does not open the cockpit, give it" } else { "open" };
        text::say(format_args!("{lead} this link; it works once, for 5 minutes"));
    }
    text::print(link)
}

/// Other users can read a command line, so the browser gets a private file that leads on to the link.
fn browse(folders: &Folders, link: &str) -> Result<()> {
    let page = folders.state.join("open.html");
    let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&page);
    file.and_then(|mut file| writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}">"#))
        .and_then(|()| {
            Command::new("xdg-open").arg(&page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        })
        .map(drop)
        .cannot("start a browser")
}
