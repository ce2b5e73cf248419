//! What contains a colony.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

impl Sandbox {
    /// Fails if `settings` ask for something that this back end cannot give or enforce.
    pub fn check(self, settings: &Settings) -> Result<()> {
        if self == Self::Vm {
            return Ok(());
        }
        let user = settings.user.as_deref();
        let lack = if settings.on != Place::Local {
            "run on a fleet (`colony.on`)"
        } else if settings.docker {
            "run Docker (`colony.docker`)"
        } else if settings.programs.is_some() {
            "enforce a list of programs (`colony.programs`)"
        } else if !matches!(user, None | Some("root" | "0")) {
            "run as another user than its root (`colony.user`)"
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
            _ => Err(format!("{text:?} is not a sandbox; use `vm` or `native`")),
        }
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vm => "vm",
            Self::Native => "native",
        })
    }
}
