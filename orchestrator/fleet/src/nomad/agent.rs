//! The config of a fleet's Nomad agents, and the systemd units that start them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skep_model::{Context, Error, Result};
use skep_store::create_private;

use super::job::HANDOVER;
use crate::Membership;
use crate::fleet::{CA, IDENTITY, write};

pub(super) const SERVER_UNIT: &str = "skep-nomad-server";
const CLIENT_UNIT: &str = "skep-nomad-client";
/// The MiB that a member keeps for its own system.
const RESERVED_MEMORY: u64 = 512;

/// Nomad's ports, which follow the hub's own.
pub(crate) struct Ports {
    /// The one that members dial. The others are on loopback.
    rpc: u16,
    pub(crate) api: u16,
    gossip: u16,
    client_api: u16,
}

impl Ports {
    pub(crate) fn after(hub: u16) -> Result<Self> {
        if hub == 0 || hub > u16::MAX - 4 {
            return Err(Error::usage(
                "the fleet takes five ports in a row; pick a --port from 1 to 65531",
            ));
        }
        Ok(Self {
            rpc: hub + 1,
            api: hub + 2,
            gossip: hub + 3,
            client_api: hub + 4,
        })
    }
}

/// A Nomad agent whose config has been written.
pub struct NomadAgent {
    /// The name of the user's systemd unit that starts it.
    pub unit: &'static str,
    /// Nomad itself.
    pub program: PathBuf,
    /// What `nomad agent -config` takes.
    pub config: PathBuf,
}

impl NomadAgent {
    pub(crate) fn find_program() -> Result<PathBuf> {
        let Some(program) = skep_runner::find_program("nomad") else {
            return Err(Error::usage(
                "a fleet needs Nomad, which does not come with skep; put `nomad` 1.11 or later on PATH",
            ));
        };
        std::path::absolute(program).cannot("find Nomad")
    }

    pub(crate) fn write_server(nomad: &Path, folder: &Path, hub: SocketAddr) -> Result<Self> {
        let ports = Ports::after(hub.port())?;
        let mut config = common(folder)?;
        config["name"] = json!("hub");
        config["addresses"] = json!({ "rpc": hub.ip() });
        config["advertise"]["rpc"] = json!(SocketAddr::new(hub.ip(), ports.rpc));
        config["ports"] = json!({ "rpc": ports.rpc, "http": ports.api, "serf": ports.gossip });
        config["server"] = json!({
            "enabled": true,
            "bootstrap_expect": 1,
            "batch_eval_gc_threshold": "5m",
            "default_scheduler_config": { "scheduler_algorithm": "spread" },
        });
        // The hub's calls and each keeper's identity all come from one address.
        config["limits"] = json!({ "http_max_conns_per_client": 0 });
        Self::write(SERVER_UNIT, nomad, folder, &config)
    }

    pub(crate) fn write_client(nomad: &Path, member: &Membership) -> Result<Self> {
        let ports = Ports::after(member.hub.port())?;
        let folder = member.folder();
        let mut config = common(&folder)?;
        config["name"] = json!(member.name);
        config["ports"] = json!({ "http": ports.client_api });
        config["client"] = json!({
            "enabled": true,
            "servers": [SocketAddr::new(member.hub.ip(), ports.rpc)],
            "meta": { "skep_program": as_text(&own_program()?)?, "skep_folder": as_text(&folder)? },
            "max_kill_timeout": format!("{}s", HANDOVER.as_secs()),
            "reserved": { "memory": RESERVED_MEMORY },
            "disable_remote_exec": true,
            // No task has a port.
            "network_interface": "lo",
            "options": {
                // The first four would dial a cloud's metadata address.
                "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                "driver.allowlist": "raw_exec",
            },
        });
        config["plugin"] = json!({ "raw_exec": { "config": { "enabled": true } } });
        Self::write(CLIENT_UNIT, nomad, &folder, &config)
    }

    fn write(unit: &'static str, nomad: &Path, folder: &Path, config: &Value) -> Result<Self> {
        let agent = Self {
            unit,
            program: nomad.to_owned(),
            config: folder.join("nomad.json"),
        };
        write(&agent.config, &format!("{config:#}\n"))?;
        let units = units_folder()?;
        create_private(&units)?;
        write(&units.join(format!("{unit}.service")), &agent.unit_file()?)?;
        Ok(agent)
    }

    fn unit_file(&self) -> Result<String> {
        let program = quoted(&self.program)?;
        let config = quoted(&self.config)?.replace('$', "$$");
        Ok(format!(
            "# Written by `skep fleet`.

[Unit]
Description=Nomad for skep's fleet

[Service]
Type=exec
ExecStart={program} agent -config {config}
Restart=always
RestartSec=5

# Colonies outlive a restart of the agent, and each other.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=65536
Delegate=yes

[Install]
WantedBy=default.target
"
        ))
    }
}

/// What the server and the clients have in common: mutual TLS, ACLs, and no call to anyone else.
fn common(folder: &Path) -> Result<Value> {
    let path = |name: &str| as_text(&folder.join(name));
    Ok(json!({
        "data_dir": path("nomad")?,
        "bind_addr": "127.0.0.1",
        "advertise": { "http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1" },
        "log_level": "warn",
        "disable_update_check": true,
        "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
        "ui": { "enabled": false },
        "acl": { "enabled": true },
        "tls": {
            "http": true,
            "rpc": true,
            "ca_file": path(CA)?,
            "cert_file": path(IDENTITY)?,
            "key_file": path(IDENTITY)?,
            "verify_server_hostname": true,
            "verify_https_client": true,
        },
    }))
}

/// skep knows by its file's name that it was started in a role.
fn own_program() -> Result<PathBuf> {
    let program = std::env::current_exe().cannot("find skep's own executable")?;
    if !program.ends_with("skep") {
        return Err(Error::usage(format_args!(
            "on a member, skep's executable must be named `skep`; rename {}",
            program.display()
        )));
    }
    Ok(program)
}

fn units_folder() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config = configured
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    let config = config.ok_or_else(|| Error::usage("HOME is not set; set it"))?;
    Ok(config.join("systemd/user"))
}

fn as_text(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) if !text.contains(char::is_control) => Ok(text.to_owned()),
        _ => Err(Error::usage(format_args!(
            "Nomad cannot be given the path {path:?}; move that to one of plain text"
        ))),
    }
}

/// A path as one word of a unit's command line.
fn quoted(path: &Path) -> Result<String> {
    let escaped = as_text(path)?
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('%', "%%");
    Ok(format!("\"{escaped}\""))
}
