//! The spec: all that a node is told in order to run a colony.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_vmm::Layer;

use crate::Terminal;
use crate::agent::Agent;
use crate::gateway::GatewayPolicy;
use crate::image::ImageId;
use crate::network::NetworkPolicy;
use crate::passwords::Passwords;
use crate::port::Port;
use crate::settings::{AgentFolders, Mount, Variable};
use crate::units::{Size, TimeSpan};

/// What one run of a colony is. It holds none of skep's secrets.
///
/// It names no file of the host on which it was made, so a node resolves each of its inputs for
/// itself. Only `mounts` and `agent_folders`, which the operator asks for, tie it to a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The colony's id.
    pub id: String,
    /// Whether it works for another colony. A child stops once whoever started it is gone.
    pub is_child: bool,
    /// The id of that other colony.
    #[serde(default)]
    pub parent: Option<String>,
    /// `token:NAME`, if an API token launched it. That token's budget then applies.
    pub launcher: Option<String>,
    /// The person whom its spending counts against.
    #[serde(default)]
    pub person: Option<String>,
    /// The repository that it counts against, as `host/owner/name` or else its folder.
    #[serde(default)]
    pub origin: Option<String>,

    /// The program and its arguments. They need not be UTF-8.
    pub command: Vec<OsString>,
    /// `None` if the colony runs a plain command.
    pub agent: Option<Agent>,
    /// The size of the command's terminal, if it gets one.
    pub terminal: Option<Terminal>,
    /// The name or id of the guest's user that runs commands. `None` is root.
    #[serde(default)]
    pub user: Option<String>,
    /// The command's variables.
    pub environment: Vec<Variable>,
    /// Those that its repository adds. They give way to all but the image's.
    pub repository_variables: Vec<(String, String)>,
    /// What to redact from its logs, beside the secrets.
    pub passwords: Passwords,

    /// What contains it.
    #[serde(default)]
    pub sandbox: crate::Sandbox,
    /// How that sandbox is started.
    #[serde(default)]
    pub sandbox_options: crate::SandboxOptions,
    /// The root image.
    pub image: ImageId,
    /// Whether a Docker engine runs in the guest, which then boots the kernel that is built for it.
    pub docker: bool,
    /// The number of vCPUs.
    pub cpus: u8,
    /// The guest's memory.
    pub memory: Size,
    /// Additions to the guest kernel's command line.
    pub kernel_args: Vec<String>,

    /// The worktree and git's folders. It is empty for a colony without a repository.
    pub repository: Vec<RepositoryShare>,
    /// The masks, pins and denied paths.
    pub rules: skep_git::Rules,
    /// The files of the base that the colony does not get.
    #[serde(default)]
    pub withheld: Vec<skep_git::Dropped>,
    /// The folders of the host that the operator shares.
    pub mounts: Vec<Mount>,
    /// The folders of the host that the operator has given the agent.
    pub agent_folders: AgentFolders,

    /// What it may reach.
    pub egress: NetworkPolicy,
    /// The model providers that it may use, and its budgets.
    pub gateway: GatewayPolicy,
    /// The ports that are forwarded from the node's loopback.
    pub ports: Vec<Port>,
    /// Whether it may search the conversations of earlier colonies.
    #[serde(default)]
    pub recall: bool,

    /// The only programs that may run in the guest. `None` allows every program.
    pub programs: Option<Vec<String>>,
    /// The limit on the command's wall time.
    pub timeout: TimeSpan,
    /// How long an agent may be silent.
    pub stall: TimeSpan,
    /// The scratch disk's size, and how much the worktree and each writable mount may grow.
    pub disk: Size,
    /// The limit on new files in the worktree, and in each writable mount.
    pub files: u64,
    /// The limit on the guest's processes and threads.
    pub processes: u32,
    /// The limit on stdout and stderr together.
    pub output: Size,
    /// The layers of the jail that the operator has turned off.
    pub jail_without: Vec<Layer>,
    /// Runs the command as the guest's true root, with no in-guest control, for `skep verify`.
    pub hostile_guest: bool,
}

/// One folder of a colony's checkout, and how the guest gets it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepositoryShare {
    /// The share's name.
    pub name: String,
    /// Where it is, relative to the colony's folder.
    pub folder: PathBuf,
    /// Where the guest mounts it.
    pub guest: String,
    /// Whether the guest may change it.
    pub writable: bool,
    /// The names at its top that the guest may not change.
    pub pins: Vec<String>,
}
