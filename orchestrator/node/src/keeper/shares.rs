//! Decides which host folders a colony sees, where they are mounted, and under what rules.

use std::path::PathBuf;

use skep_assets::Recipe;
use skep_model::agent::Compressor;
use skep_model::{Result, Spec};
use skep_store::create_private;
use skep_vmm::Share;

use crate::LocalSpec;
use crate::broker::Mount;

/// The quota of each writable share below `/harness/`, such as `/harness/out`: room for reports
/// and screenshots.
const SMALL_QUOTA_BYTES: u64 = 512 << 20;
const SMALL_QUOTA_FILES: u64 = 10_000;

/// A host folder, and where the guest is to see it.
pub(crate) struct Folder<'a> {
    /// The share's name, by which the guest mounts it.
    pub name: &'a str,
    pub host: PathBuf,
    pub guest: &'a str,
    pub writable: bool,
    /// The names at its top that the guest may not change.
    pins: &'a [String],
}

impl<'a> Folder<'a> {
    fn read_write(name: &'a str, host: PathBuf, guest: &'a str) -> Self {
        Self {
            writable: true,
            ..Self::read_only(name, host, guest)
        }
    }

    fn read_only(name: &'a str, host: PathBuf, guest: &'a str) -> Self {
        Self {
            name,
            host,
            guest,
            writable: false,
            pins: &[],
        }
    }

    /// Its share, with no rule but the pins.
    pub fn pinned_share(&self) -> Share {
        let share = if self.writable {
            Share::read_write(self.name, &self.host)
        } else {
            Share::read_only(self.name, &self.host)
        };
        self.pins.iter().fold(share, Share::pin)
    }

    /// The share for the VM, and the mount that the broker tells the guest about.
    fn into_share(self, spec: &Spec) -> (Share, Mount) {
        let share = self.pinned_share();
        let share = if !self.writable {
            share
        } else if self.guest.starts_with("/harness/") {
            share.quota(SMALL_QUOTA_BYTES, SMALL_QUOTA_FILES)
        } else {
            share.quota(spec.disk.0, spec.files)
        };
        let mount = Mount {
            share: self.name.to_owned(),
            path: self.guest.to_owned(),
            writable: self.writable,
        };
        (share, mount)
    }
}

/// All of the colony's shares, in the order in which the guest mounts them.
pub(super) fn all(spec: &LocalSpec) -> Result<Vec<(Share, Mount)>> {
    let mut shares = Vec::new();
    for folder in own_folders(spec)? {
        let (share, mount) = folder.into_share(spec);
        // The host leaves these alone while the guest runs, so the guest may cache them for good.
        shares.push((share.exclusive(), mount));
    }
    shares.extend(user_mounts(spec));

    // An outer mount must come before one inside it.
    shares.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    Ok(shares)
}

/// The folders that skep provides, in the order in which the guest mounts them: those below
/// `/harness/`, and the workspace.
pub(crate) fn own_folders(spec: &LocalSpec) -> Result<Vec<Folder<'_>>> {
    let colony = spec.colony();
    let mut folders = vec![Folder::read_write("out", colony.out(), "/harness/out")];

    for part in &spec.repository {
        folders.push(Folder {
            name: &part.name,
            host: colony.folder.join(&part.folder),
            guest: &part.guest,
            writable: part.writable,
            pins: &part.pins,
        });
    }
    if spec.repository.is_empty() {
        create_private(&colony.plain_workspace())?;
        folders.push(Folder::read_write(
            "workspace",
            colony.plain_workspace(),
            "/workspace",
        ));
    }

    if colony.memory().exists() {
        folders.push(Folder::read_only(
            "memory",
            colony.memory(),
            "/harness/memory",
        ));
    }

    if let Some(agent) = &spec.agent {
        create_private(&colony.home())?;
        folders.push(Folder::read_write("home", colony.home(), "/harness/home"));
        let program = if agent.fetched {
            Some(spec.assets().agent(&agent.name)?)
        } else {
            spec.agent_folders.program.clone()
        };
        if let Some(host) = program {
            folders.push(Folder::read_only("agent", host, "/harness/agent"));
        }
        if let Some(host) = &spec.agent_folders.plugins {
            folders.push(Folder::read_only(
                "plugins",
                host.clone(),
                "/harness/plugins",
            ));
        }
        if agent.compressor.is_some() {
            let host = spec.assets().find(&Recipe::headroom())?;
            folders.push(Folder::read_only("headroom", host, Compressor::FOLDER));
        }
    }
    folders.sort_by_key(|folder| folder.guest);
    Ok(folders)
}

/// The folders that the user asked to have mounted, with the colony's masks and pins.
fn user_mounts(spec: &Spec) -> Vec<(Share, Mount)> {
    let rules = &spec.rules;
    let mut shares = Vec::new();
    for (index, wanted) in spec.mounts.iter().enumerate() {
        let name = format!("mount-{index}");
        let folder = Folder {
            name: &name,
            host: wanted.host.clone(),
            guest: &wanted.guest,
            writable: wanted.writable,
            // The user goes on to work in a mounted folder, so its pinned paths (git hooks, editor
            // tasks) matter there too.
            pins: &rules.pins,
        };
        let (share, mount) = folder.into_share(spec);

        let unmasked_names = rules.unmasks.iter().filter(|name| !name.contains('/'));
        let share = unmasked_names.fold(share, Share::unmask);
        let share = rules.mask_names().fold(share, Share::mask);
        shares.push((share, mount));
    }
    shares
}
