//! What contains a colony.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_assets::BASE_IMAGE;

use crate::settings::Settings;
use crate::{Error, Place, Result};

/// The back end that contains a colony. Only the operator chooses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    /// A microVM on KVM.
    #[default]
    Vm,
    /// Namespaces, Landlock and seccomp on the host's kernel, which it trusts.
    Native,
    /// The same inside a rootless container.
    Oci,
    /// Whatever the operator's platform gives, which it trusts.
    External,
}

/// The keys of `[sandbox]` beside `backend`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SandboxOptions {
    /// For `oci`: the container engine's program, and its own arguments.
    pub engine: Vec<String>,
    /// For `oci`: the image, by digest.
    pub image: Option<String>,
    /// For `external`: what is put before a program to run it on the platform.
    pub command: Vec<String>,
    /// For `external`: the operator's acknowledgement.
    pub trust_platform: bool,
    /// Where the guest's program and its socket are put. `None` is the temporary folder.
    pub folder: Option<PathBuf>,
}

impl SandboxOptions {
    /// Fails if these lack what `sandbox` needs.
    pub fn check(&self, sandbox: Sandbox) -> Result<()> {
        match sandbox {
            Sandbox::Oci if self.image.is_none() => Err(Error::usage(
                "the sandbox `oci` needs an image; pull one with your engine, and set \
                 `sandbox.image` to its NAME@sha256:DIGEST",
            )),
            Sandbox::External if !self.trust_platform => Err(Error::usage(
                "in the sandbox `external`, skep does not contain the command; if your platform \
                 does, set `sandbox.trust-platform = true`",
            )),
            _ => Ok(()),
        }
    }
}

impl Sandbox {
    /// What it trusts, and what it leaves unlimited. It completes "the sandbox …".
    pub fn trust(self) -> &'static str {
        match self {
            Self::Vm => "gives each colony a kernel of its own",
            Self::Native | Self::Oci => {
                "trusts the host's kernel, and limits neither memory nor CPUs"
            }
            Self::External => {
                "trusts the platform to contain the command, also on the network, and to limit it"
            }
        }
    }

    /// Whether a colony's root is one of skep's images, which `colony.image` names.
    pub fn uses_colony_image(self) -> bool {
        matches!(self, Self::Vm | Self::Native)
    }

    /// Fails if `settings` ask for something that this back end cannot give or enforce.
    pub fn check(self, settings: &Settings) -> Result<()> {
        if self == Self::Vm {
            return Ok(());
        }
        settings.sandbox_options.check(self)?;
        let is_external = self == Self::External;
        let keeps_user = match settings.user.as_deref() {
            None => true,
            Some(user) => !is_external && matches!(user, "root" | "0"),
        };
        let lack = if settings.on != Place::Local {
            "run on a fleet (`colony.on`)"
        } else if settings.docker {
            "run Docker (`colony.docker`)"
        } else if settings.programs.is_some() {
            "enforce a list of programs (`colony.programs`)"
        } else if !keeps_user {
            "run as another user than its own (`colony.user`)"
        } else if !self.uses_colony_image() && !settings.image.eq_ignore_ascii_case(BASE_IMAGE) {
            "use another image than its own (`colony.image`)"
        } else if is_external && settings.ports.iter().any(|port| port.host == port.guest) {
            // The platform may share the host's loopback, where skep would then dial itself.
            "forward a port to the same number (`colony.ports`), only as HOST:GUEST"
        } else if is_external && !settings.mounts.is_empty() {
            "mount a folder (`colony.mounts`)"
        } else {
            return Ok(());
        };
        Err(Error::usage(format_args!(
            "the sandbox `{self}` cannot {lack}; do without that, or use the sandbox `vm`"
        )))
    }
}

impl FromStr for Sandbox {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "vm" => Ok(Self::Vm),
            "native" => Ok(Self::Native),
            "oci" => Ok(Self::Oci),
            "external" => Ok(Self::External),
            _ => Err(format!(
                "{text:?} is not a sandbox; use `vm`, `native`, `oci` or `external`"
            )),
        }
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vm => "vm",
            Self::Native => "native",
            Self::Oci => "oci",
            Self::External => "external",
        })
    }
}
