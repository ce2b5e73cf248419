//! `skep fleet`: sets a fleet up, and shows and steers its members.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use skep_core::Skep;
use skep_fleet::{Fleet, FleetNode, Health, Member, Membership, NomadAgent};
use skep_model::units::TimeSpan;
use skep_model::{Error, Folders, Place, Result, Status, text};
use skep_node::Node;
use skep_store::Holder;
use skep_store::activity::Action;

use super::colonies::Format;
use super::export::open_input;
use crate::{assets, output, wording};

/// How often a drain looks whether its member is empty.
const DRAIN_POLL: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Make this install the hub of a fleet
    Init {
        /// The address of this machine that members dial
        #[arg(long, value_name = "IP")]
        address: Option<IpAddr>,
        /// The first of five ports in a row; members dial the first two [default: 7430]
        #[arg(long)]
        port: Option<u16>,
    },
    /// On the hub: print the line with which one machine joins; it holds that member's key
    Invite {
        /// What --on is to call the member
        #[arg(value_parser = Place::member_name)]
        name: String,
    },
    /// On a member: join with an invitation, or with none write the member's config again
    Join {
        /// The file with the invitation; - is stdin
        file: Option<PathBuf>,
    },
    /// Show the members, their capacity and their health
    Status(Format),
    /// Empty a member: it takes no new colony, and those that it has go on elsewhere
    Drain {
        #[arg(value_parser = Place::member_name)]
        name: String,
        /// How long its colonies have to end by themselves
        #[arg(long, value_name = "TIME", default_value = "10m")]
        within: TimeSpan,
        /// Move them at once
        #[arg(long, conflicts_with = "within")]
        now: bool,
        /// Have it take colonies again
        #[arg(long, conflicts_with_all = ["within", "now"])]
        lift: bool,
    },
    /// Refuse a member's key from now on; drain it first, or its colonies lose their present turn
    Remove {
        #[arg(value_parser = Place::member_name)]
        name: String,
    },
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    let folders = skep.folders();
    match args {
        Args::Init { address, port } => init(folders, address, port)?,
        Args::Invite { name } => {
            let invitation = Fleet::open(folders)?.invite(&name)?;
            skep.record(Action::Access, format_args!("invited the member {name}"));
            output::say(format_args!(
                "give this line to `skep fleet join -` on {name}, and keep no copy: it holds that member's key"
            ));
            return output::print(invitation);
        }
        Args::Join { file } => join(folders, file.as_deref())?,
        Args::Status(format) => return status(&skep, format),
        Args::Drain {
            name, lift: true, ..
        } => {
            Fleet::open(folders)?.lift_drain(&name)?;
            skep.record(Action::Setting, format_args!("{name} takes colonies again"));
            output::say(format_args!("{name} takes colonies again"));
        }
        Args::Drain {
            name, now: true, ..
        } => drain(&skep, &name, Duration::ZERO)?,
        Args::Drain { name, within, .. } => drain(&skep, &name, within.0)?,
        Args::Remove { name } => {
            Fleet::open(folders)?.remove(&name)?;
            skep.record(Action::Access, format_args!("removed the member {name}"));
            output::say(format_args!(
                "{name} is no member any more; stop its Nomad client"
            ));
        }
    }
    Ok(0)
}

fn init(folders: &Folders, address: Option<IpAddr>, port: Option<u16>) -> Result<()> {
    let (fleet, agent) = Fleet::init(folders, address, port)?;
    // Members get these from the hub.
    assets::ensure(folders, &assets::usual()?)?;
    let address = fleet.address();
    output::say(format_args!(
        "this is the hub of a fleet; members must be able to reach {address}, and the port after it"
    ));
    say_how_to_start(&agent);
    output::say("keep `skep serve` running too; then `skep fleet invite NAME` adds a member");
    Ok(())
}

fn join(folders: &Folders, file: Option<&Path>) -> Result<()> {
    let is_piped = !std::io::stdin().is_terminal();
    let (membership, agent) = match (file, Membership::find(folders)?) {
        (Some(file), _) => Membership::join(folders, open_input(file)?)?,
        (None, Some(membership)) => {
            let agent = membership.refresh()?;
            (membership, agent)
        }
        (None, None) if is_piped => Membership::join(folders, std::io::stdin())?,
        (None, None) => {
            return Err(Error::usage(
                "name the file with an invitation, or - to paste one; `skep fleet invite NAME` on the hub prints it",
            ));
        }
    };
    output::say(format_args!(
        "this is the member {} of the fleet at {}",
        membership.name, membership.hub
    ));
    if let Err(error) = skep_node::check_kvm() {
        output::say(format_args!("it can run no colony yet: {}", error.cause()));
    }
    say_how_to_start(&agent);
    Ok(())
}

fn say_how_to_start(agent: &NomadAgent) {
    let quoted = |path: &Path| {
        shlex::try_quote(&path.to_string_lossy())
            .map(String::from)
            .unwrap_or_default()
    };
    output::say(format_args!(
        "start its Nomad agent, now and at each boot:\n  systemctl --user enable --now {} && loginctl enable-linger\n\
         or without systemd:\n  {} agent -config {}",
        agent.unit,
        quoted(&agent.program),
        quoted(&agent.config),
    ));
}

fn status(skep: &Skep, format: Format) -> Result<u8> {
    let folders = skep.folders();
    if Fleet::find(folders)?.is_none()
        && let Some(membership) = Membership::find(folders)?
    {
        return Err(Error::usage(format_args!(
            "this is the member {}; ask on its hub, {}",
            membership.name,
            membership.hub.ip()
        )));
    }
    let fleet = Fleet::open(folders)?;
    let members = fleet.members()?;
    let trouble = FleetNode::new(folders.clone())
        .check_ready()
        .err()
        .map(wording::of);
    let mut queued = skep.store()?.live()?;
    queued.retain(|record| record.is_held_by(Holder::Fleet) && record.status == Status::Queued);

    if format.json {
        let hub = json!({ "address": fleet.address(), "trouble": trouble });
        return output::print(text::json(
            &json!({ "hub": hub, "members": members, "queued": queued.len() }),
        ));
    }
    if members.is_empty() {
        output::say("the fleet has no member; `skep fleet invite NAME` adds one");
    } else {
        let headings = ["MEMBER", "HEALTH", "CPUS", "MEMORY", "PROMISED", "COLONIES"];
        output::print(text::table(headings, members.iter().map(row)))?;
    }
    for member in &members {
        if let Some(trouble) = &member.trouble {
            output::say(format_args!(
                "{} last turned a colony down: {trouble}",
                member.name
            ));
        }
    }
    if !queued.is_empty() {
        output::say(format_args!(
            "colonies that wait for room: {}",
            queued.len()
        ));
    }
    if let Some(trouble) = trouble {
        output::say(trouble);
    }
    Ok(0)
}

fn row(member: &Member) -> [String; 6] {
    let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    [
        member.name.clone(),
        member.health.to_string(),
        member.cpus.to_string(),
        gib(member.memory),
        gib(member.memory_promised),
        member.colonies.len().to_string(),
    ]
}

/// Returns once the member is empty. The drain goes on if this process ends first.
fn drain(skep: &Skep, name: &str, within: Duration) -> Result<()> {
    let fleet = Fleet::open(skep.folders())?;
    // Only a hub that runs can take the colonies' work.
    FleetNode::new(skep.folders().clone()).check_ready()?;
    fleet.drain(name, within)?;
    skep.record(Action::Setting, format_args!("drained {name}"));

    let mut shown = Vec::new();
    while let Some(member) = fleet
        .members()?
        .into_iter()
        .find(|member| member.name == name)
        && (!member.colonies.is_empty() && member.health != Health::Ready)
    {
        if member.colonies != shown {
            output::say(format_args!("waiting for {}", member.colonies.join(" ")));
            shown = member.colonies;
        }
        std::thread::sleep(DRAIN_POLL);
    }
    output::say(format_args!(
        "{name} is empty; `skep fleet drain --lift {name}` has it take colonies again"
    ));
    Ok(())
}
