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
struct Folder<'a> {
    /// The share's name, by which the guest mounts it.
    name: &'a str,
    host: PathBuf,
    guest: &'a str,
    writable: bool,
}

impl<'a> Folder<'a> {
    fn read_write(name: &'a str, host: PathBuf, guest: &'a str) -> Self {
        Self {
            name,
            host,
            guest,
            writable: true,
        }
    }

    fn read_only(name: &'a str, host: PathBuf, guest: &'a str) -> Self {
        Self {
            name,
            host,
            guest,
            writable: false,
        }
    }

    /// The share for the VM, and the mount that the broker tells the guest about.
    fn into_share(self, spec: &Spec) -> (Share, Mount) {
        let share = if !self.writable {
            Share::read_only(self.name, self.host)
        } else if self.guest.starts_with("/harness/") {
            Share::read_write(self.name, self.host).quota(SMALL_QUOTA_BYTES, SMALL_QUOTA_FILES)
        } else {
            Share::read_write(self.name, self.host).quota(spec.disk.0, spec.files)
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
    for (share, mount) in own_shares(spec)? {
        // The host leaves these alone while the guest runs, so the guest may cache them for good.
        shares.push((share.exclusive(), mount));
    }
    shares.extend(user_mounts(spec));

    // An outer mount must come before one inside it.
    shares.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    Ok(shares)
}

/// The shares that skep provides: the workspace, and the folders below `/harness/`.
fn own_shares(spec: &LocalSpec) -> Result<Vec<(Share, Mount)>> {
    let colony = spec.colony();

    let out = Folder::read_write("out", colony.out(), "/harness/out");
    let mut shares = vec![out.into_share(spec)];

    if !spec.repository.is_empty() {
        for part in &spec.repository {
            let folder = Folder {
                name: &part.name,
                host: colony.folder.join(&part.folder),
                guest: &part.guest,
                writable: part.writable,
            };
            let (share, mount) = folder.into_share(spec);
            let share = part.pins.iter().fold(share, Share::pin);
            shares.push((share, mount));
        }
    } else {
        create_private(&colony.plain_workspace())?;
        let workspace = Folder::read_write("workspace", colony.plain_workspace(), "/workspace");
        shares.push(workspace.into_share(spec));
    }

    if colony.memory().exists() {
        let memory = Folder::read_only("memory", colony.memory(), "/harness/memory");
        shares.push(memory.into_share(spec));
    }

    if let Some(agent) = &spec.agent {
        create_private(&colony.home())?;
        let home = Folder::read_write("home", colony.home(), "/harness/home");
        shares.push(home.into_share(spec));
        let program = if agent.fetched {
            Some(spec.assets().agent(&agent.name)?)
        } else {
            spec.agent_folders.program.clone()
        };
        if let Some(host) = program {
            let program = Folder::read_only("agent", host, "/harness/agent");
            shares.push(program.into_share(spec));
        }
        if let Some(host) = &spec.agent_folders.plugins {
            let plugins = Folder::read_only("plugins", host.clone(), "/harness/plugins");
            shares.push(plugins.into_share(spec));
        }
        if agent.compressor.is_some() {
            let host = spec.assets().find(&Recipe::headroom())?;
            let headroom = Folder::read_only("headroom", host, Compressor::FOLDER);
            shares.push(headroom.into_share(spec));
        }
    }
    Ok(shares)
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
        };
        let (share, mount) = folder.into_share(spec);

        let unmasked_names = rules.unmasks.iter().filter(|name| !name.contains('/'));
        let share = unmasked_names.fold(share, Share::unmask);
        let share = rules.mask_names().fold(share, Share::mask);
        // The user goes on to work in a mounted folder, so its pinned paths (git hooks, editor
        // tasks) matter there too.
        let share = rules.pins.iter().fold(share, Share::pin);
        shares.push((share, mount));
    }
    shares
}
