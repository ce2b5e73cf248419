//! A colony's settings once every layer is merged, and how a variable and a mount are written.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_vmm::Layer;

use crate::image::ImageId;
use crate::units::{Size, TimeSpan};
use crate::{Error, Place, Sandbox, SandboxOptions};

/// How one colony is to run. It is made from the config and the flags, and stored in its spec.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Where it runs. Its child colonies run there too.
    #[serde(default)]
    pub on: Place,
    /// What contains it, and its child colonies.
    #[serde(default)]
    pub sandbox: Sandbox,
    /// How that sandbox is started.
    #[serde(default)]
    pub sandbox_options: SandboxOptions,
    /// The name of the guest's root image.
    pub image: String,
    /// What that name was resolved to. It is `None` for one of skep's own images.
    pub image_digest: Option<skep_image::Digest>,
    /// Whether a Docker engine runs in the guest.
    #[serde(default)]
    pub docker: bool,
    /// What prepares the workspace before the colony's command runs.
    #[serde(default)]
    pub setup: SetupPlan,
    /// The ports that are forwarded from the host's loopback.
    #[serde(default)]
    pub ports: Vec<crate::port::Port>,
    /// The guest's number of virtual CPUs.
    pub cpus: u8,
    /// The size of the guest's RAM.
    pub memory: Size,
    /// Additions to the guest kernel's command line.
    pub kernel_args: Vec<String>,
    /// The name or id of the guest's user that runs commands. `None` is root.
    #[serde(default)]
    pub user: Option<String>,
    /// The variables that the user adds to the command's environment.
    pub environment: Vec<Variable>,
    /// Those that the repository adds. They give way to all but the image's.
    #[serde(default)]
    pub repository_variables: Vec<(String, String)>,
    /// The folders of the host that the user shares besides the workspace.
    pub mounts: Vec<Mount>,
    /// The folders of the host that the operator has given the colony's agent.
    #[serde(default)]
    pub agent_folders: AgentFolders,
    /// The only programs that may run in the guest. `None` allows every program.
    pub programs: Option<Vec<String>>,
    /// The limit on the command's wall time.
    pub timeout: TimeSpan,
    /// The scratch disk's size, and how much the worktree and each writable mount may grow.
    pub disk: Size,
    /// The limit on new files in the worktree, and in each writable mount.
    pub files: u64,
    /// The limit on the guest's processes and threads.
    pub processes: u32,
    /// The limit on stdout and stderr together.
    pub output: Size,
    /// How long an agent may be silent.
    pub stall: TimeSpan,
    /// How many colonies may run at once.
    pub queue_colonies: usize,
    /// How much memory the running colonies may be promised together.
    pub queue_memory: Size,
    /// How long an ended colony with no unpublished work is kept.
    pub retention: TimeSpan,
    /// Whether a note for one repository waits for the operator's review.
    pub review_repository_notes: bool,
    /// Whether it may search the conversations of earlier colonies.
    #[serde(default)]
    pub recall: bool,
    /// What the colony may reach, and with which secrets.
    pub egress: crate::network::NetworkPolicy,
    /// The providers and the models that it may use, and its budgets.
    #[serde(default)]
    pub gateway: crate::gateway::GatewayPolicy,
    /// The configured forges, whose credentials never enter the colony.
    #[serde(default)]
    pub forges: crate::forges::Forges,
    /// The masks, pins and denied paths.
    pub rules: skep_git::Rules,
    /// The layers of the jail that the operator has turned off.
    pub jail_without: Vec<Layer>,
}

impl Settings {
    /// The image, as a node is told it.
    pub fn image_id(&self) -> ImageId {
        let options = &self.sandbox_options;
        match (self.sandbox, &self.image_digest) {
            (Sandbox::Oci, _) => ImageId::Preloaded {
                engine: options.engine.clone(),
                name: options.image.clone().unwrap_or_default(),
            },
            (Sandbox::External, _) => ImageId::Platform,
            (_, Some(digest)) => ImageId::Converted(digest.clone()),
            (_, None) => ImageId::Builtin(self.image.clone()),
        }
    }
}

/// A colony's settings for set-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SetupPlan {
    /// The shell commands, in the order in which they run.
    pub commands: Vec<String>,
    /// Patterns of further files that the result depends on.
    pub inputs: Vec<String>,
    /// The most that all cached results may take together.
    pub cache_bytes: u64,
    /// The key of the result that the colony started from.
    pub key: Option<String>,
}

/// The folders of `agent.NAME.folder` and `agent.NAME.plugins`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentFolders {
    /// The agent's program, which is shared as `/harness/agent`.
    pub program: Option<PathBuf>,
    /// What is shared as `/harness/plugins`.
    pub plugins: Option<PathBuf>,
}

/// `NAME=VALUE`, or `NAME` for the value that it has on the host when the colony starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variable {
    /// The same in the colony as on the host.
    pub name: String,
    /// `None` takes the host's value.
    pub value: Option<String>,
}

impl Variable {
    /// The value that it was given, or else the one that it has in this process.
    pub fn resolve(&self) -> Result<OsString, Error> {
        if let Some(value) = &self.value {
            return Ok(value.into());
        }
        let name = &self.name;
        std::env::var_os(name).ok_or_else(|| {
            Error::usage(format_args!(
                "the variable {name} is not set here; export it, or give {name}=VALUE"
            ))
        })
    }
}

impl FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (text, None),
        };
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
            // The text is not shown: it may be a secret that was given in the place of its name.
            return Err(
                "a variable's name has only letters, digits and _, and starts with no digit"
                    .to_owned(),
            );
        }
        Ok(Self {
            name: name.to_owned(),
            value,
        })
    }
}

/// `HOST:GUEST[:rw]`: a folder of the host that the colony sees too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The folder's path on the host.
    pub host: PathBuf,
    /// Where the colony sees it.
    pub guest: String,
    /// Whether the colony's writes reach the host, rather than being refused.
    pub writable: bool,
}

/// The places that skep and the guest's kernel mount themselves. A mount in `/workspace` would also
/// hide work from publishing.
const RESERVED: &[&str] = &["/workspace", "/harness", "/proc", "/sys", "/dev"];

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, writable) = match text.rsplit_once(':') {
            Some((paths, mode)) if mode.eq_ignore_ascii_case("rw") => (paths, true),
            Some((paths, mode)) if mode.eq_ignore_ascii_case("ro") => (paths, false),
            _ => (text, false),
        };
        let (host, guest) = match paths.rsplit_once(':') {
            Some((host, guest)) if !host.is_empty() && guest.starts_with('/') => (host, guest),
            _ => {
                return Err(format!(
                    "{text:?} is not a mount; write HOST:GUEST or HOST:GUEST:rw, with GUEST \
                     absolute"
                ));
            }
        };

        // This drops each `.` and each repeated or trailing slash, but keeps `..`.
        let guest: PathBuf = Path::new(guest).components().collect();
        let climbs = guest.components().any(|part| part == Component::ParentDir);
        let is_root = guest.parent().is_none();
        let is_reserved = RESERVED.iter().any(|place| guest.starts_with(place));
        if climbs || is_root || is_reserved {
            return Err(format!(
                "nothing can be mounted at {}; pick a place such as /mnt/data",
                guest.display()
            ));
        }
        Ok(Self {
            host: host.into(),
            guest: guest.to_string_lossy().into_owned(),
            writable,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_unless_it_says_otherwise() {
        let mount = |host: &str, writable| {
            Ok(Mount {
                host: host.into(),
                guest: "/mnt/x".into(),
                writable,
            })
        };
        assert_eq!("a:b:/mnt//x/".parse(), mount("a:b", false));
        assert_eq!("a:/mnt/x:ro".parse(), mount("a", false));
        assert_eq!("a:/mnt/x:rw".parse(), mount("a", true));
    }

    #[test]
    fn a_mount_that_is_malformed_or_in_a_reserved_place_is_refused() {
        for text in [
            "a",
            "a:b",
            ":/x",
            "a:/",
            "a:/x:w",
            "a:/workspace/x",
            "a://harness",
            "a:/mnt/../proc",
        ] {
            assert!(text.parse::<Mount>().is_err(), "{text}");
        }
    }
}
