//! The folder in which a guest that another program starts finds its own program, and the socket to
//! the keeper.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skep_model::{Context, Result, SandboxOptions};
use tempfile::TempDir;

pub(super) const PROGRAM: &str = "skep-init";
pub(super) const SOCKET: &str = "socket";

/// All that a container engine or the platform's command gets of skep's environment. They say where
/// programs, the engine and its settings are.
pub(super) const VARIABLES: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "TMPDIR",
];

/// Those of the variables that this process has.
pub fn launcher_variables() -> Vec<(OsString, OsString)> {
    let is_passed = |name: &OsString| VARIABLES.iter().any(|passed| name == passed);
    let all = std::env::vars_os();
    all.filter(|(name, _value)| is_passed(name)).collect()
}

/// The folder, which is removed on drop.
pub(super) struct Meeting(TempDir);

impl Meeting {
    pub fn for_this_user(options: &SandboxOptions) -> Result<Self> {
        Self::new(options, 0o700)
    }

    /// Others can use what is in it, but neither list nor change that.
    pub fn for_any_user(options: &SandboxOptions) -> Result<Self> {
        Self::new(options, 0o711)
    }

    fn new(options: &SandboxOptions, mode: u32) -> Result<Self> {
        let parent = options.folder.clone().unwrap_or_else(std::env::temp_dir);
        let make = || -> std::io::Result<TempDir> {
            let folder = tempfile::Builder::new()
                .prefix("skep-")
                .tempdir_in(&parent)?;
            fs::set_permissions(folder.path(), Permissions::from_mode(mode))?;
            let program = folder.path().join(PROGRAM);
            fs::write(&program, skep_guest::program())?;
            fs::set_permissions(program, Permissions::from_mode(0o555))?;
            Ok(folder)
        };
        let doing = format_args!("write in {} (`sandbox.folder`)", parent.display());
        make().map(Self).cannot(doing)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn program(&self) -> PathBuf {
        self.folder().join(PROGRAM)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join(SOCKET)
    }
}
