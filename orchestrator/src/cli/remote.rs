//! `skep remote`, which turns access through a relay on and off.

use clap::value_parser;
use skep_core::Skep;
use skep_model::{Result, text};
use skep_remote::{Changes, Destination, HostName, Instructions, PublicKey, State, Status};
use skep_store::activity::Action;
use skep_store::now;

use super::colonies::{Format, rough_duration};
use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Turn it on, and print what the relay and DNS need; what is left out stays as it was
    Enable(Box<Enable>),
    /// Turn it off, and cut what is open through the relay
    Disable,
    /// Turn it off, and remove its settings, keys and certificate
    Reset,
    /// Show whether it serves, or what holds it up
    Status(Format),
}

#[derive(clap::Args)]
pub(super) struct Enable {
    /// The public name, such as skep.example.com
    name: Option<HostName>,
    /// The account on the relay
    #[arg(long, value_name = "USER@HOST")]
    relay: Option<Destination>,
    /// The port of the relay's sshd [default: 22]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    ssh_port: Option<u16>,
    /// The port on the relay's loopback that leads here; each install needs its own [default: 7421]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1024..))]
    tunnel_port: Option<u16>,
    /// The relay's SSH host key, as the line of its .pub file [default: the key that it shows first]
    #[arg(long, value_name = "KEY")]
    relay_key: Option<PublicKey>,
    /// The ACME directory of the certificate authority [default: Let's Encrypt's]
    #[arg(long, value_name = "URL")]
    acme: Option<String>,
    /// Agree to that authority's terms of service
    #[arg(long)]
    accept_terms: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    match args {
        Args::Enable(args) => enable(&skep, *args),
        Args::Disable => {
            skep_remote::disable(skep.folders())?;
            skep.record(Action::Access, "turned remote access off");
            output::say("remote access is off");
            Ok(0)
        }
        Args::Reset => {
            skep_remote::reset(skep.folders())?;
            skep.record(Action::Access, "reset remote access");
            output::say(
                "remote access is off, and has no keys or certificate; remove its lines from the \
                 relay and from DNS",
            );
            Ok(0)
        }
        Args::Status(format) => {
            let status = skep_remote::status(skep.folders())?;
            if format.json {
                return output::print(text::json(&status));
            }
            output::print(describe(status))
        }
    }
}

fn enable(skep: &Skep, args: Enable) -> Result<u8> {
    let changes = Changes {
        host: args.name,
        relay: args.relay,
        ssh_port: args.ssh_port,
        tunnel_port: args.tunnel_port,
        relay_key: args.relay_key,
        directory: args.acme,
        accepts_terms: args.accept_terms,
    };
    let Instructions {
        url,
        relay,
        relay_fingerprint,
        authorized_key,
        haproxy,
        dns,
    } = skep_remote::enable(skep.folders(), changes)?;
    skep.record(
        Action::Access,
        format_args!("turned remote access on, at {url}"),
    );

    let code = output::print(format_args!(
        "# In DNS. Without the CAA record, the relay could get a certificate for this name.\n\
         {dns}\n\n\
         # At the end of the relay's haproxy.cfg; then reload HAProxy.\n\
         {haproxy}\n\n\
         # In ~/.ssh/authorized_keys of {relay}.\n\
         {authorized_key}"
    ))?;
    output::say(format_args!(
        "remote access is on. Once those lines are in place, `skep serve` serves {url}\n\
         `skep remote status` shows how far it has come, and `skep open --remote` signs a browser in\n\
         a passkey works only at the name where it was made; `skep approver add NAME` enrols one for this name\n\
         the relay is known by its key {relay_fingerprint}"
    ));
    Ok(code)
}

fn describe(status: Status) -> String {
    let mut lines = Vec::new();
    let mut add = |label: &str, value: &str| lines.push(format!("{label:<12} {value}"));

    match status.state {
        State::Off => add("state", "off; `skep remote enable` turns it on"),
        state => add("state", &state.to_string()),
    }
    if let Some(url) = &status.url {
        add("url", url);
    }
    if let Some(relay) = &status.relay {
        add("relay", relay);
    }
    match status.certificate_expires.map(|expires| expires - now()) {
        Some(..=0) => add("certificate", "has expired"),
        Some(left) => add("certificate", &format!("ends in {}", rough_duration(left))),
        None => {}
    }
    if let Some(problem) = &status.problem {
        add("problem", problem);
    }
    if let Some(time) = status.next_order {
        let wait = rough_duration(time - now());
        add(
            "next try",
            &format!("in {wait}, or on `skep remote enable`"),
        );
    }
    lines.join("\n")
}
