//! Which of a colony's files travel, and which way.

use std::path::PathBuf;

use skep_model::Spec;
use skep_store::Colony;

use crate::tree::{Content, Root};

/// The name of the root that is the scratch disk.
const DISK: &str = "disk";
/// The name of the root with the agent's conversation.
const HOME: &str = "home";

/// All that a member needs to run the colony.
pub(crate) fn given(spec: &Spec, colony: &Colony) -> Vec<Root> {
    let mut roots = returned(spec, colony);
    roots.extend(shared(spec, colony, false));
    roots.push(root("memory", colony.memory()));
    let folders = &spec.agent_folders;
    roots.extend(folders.program.clone().map(|path| root("agent", path)));
    roots.extend(folders.plugins.clone().map(|path| root("plugins", path)));

    // No other colony has the same conversation, notes or reports, and a member's cache should not
    // keep them.
    for root in &mut roots {
        if ![HOME, "memory", "out"].contains(&root.name.as_str()) {
            root.content = Content::ByDigest;
        }
    }
    roots
}

/// All that the guest can write. A hub takes nothing else back.
pub(crate) fn returned(spec: &Spec, colony: &Colony) -> Vec<Root> {
    let mut roots = shared(spec, colony, true);
    roots.push(root("out", colony.out()));
    if spec.repository.is_empty() {
        roots.push(root("workspace", colony.plain_workspace()));
    }
    if spec.agent.is_some() {
        roots.push(root(HOME, colony.home()));
    }
    roots.push(Root {
        only: Some(Colony::SCRATCH_DISK),
        ..root(DISK, colony.folder.clone())
    });
    roots
}

/// Whether a root goes to the hub after a turn. A disk that is mounted cannot be copied.
pub(crate) fn is_sent_after_turn(root: &Root) -> bool {
    root.name != DISK
}

/// Whether it goes there when a person looks at the work. The hub keeps the conversation of the
/// last whole turn, since that is where another member would go on.
pub(crate) fn is_sent_for_a_look(root: &Root) -> bool {
    root.name != DISK && root.name != HOME
}

/// The parts of the checkout and the mounts that are `writable`, or else those that are not.
fn shared(spec: &Spec, colony: &Colony, writable: bool) -> Vec<Root> {
    let mut roots = Vec::new();
    for share in &spec.repository {
        if share.writable == writable {
            roots.push(root(&share.name, colony.folder.join(&share.folder)));
        }
    }
    for (index, mount) in spec.mounts.iter().enumerate() {
        if mount.writable == writable {
            roots.push(root(&format!("mount-{index}"), mount.host.clone()));
        }
    }
    roots
}

fn root(name: &str, folder: PathBuf) -> Root {
    Root {
        name: name.to_owned(),
        folder,
        only: None,
        content: Content::Inline,
    }
}

/// Points the folders that `spec` names on the hub at copies in a member's `colony`.
pub(crate) fn move_into(spec: &mut Spec, colony: &Colony) {
    for (index, mount) in spec.mounts.iter_mut().enumerate() {
        mount.host = colony.folder.join(format!("mount-{index}"));
    }
    if let Some(program) = &mut spec.agent_folders.program {
        *program = colony.folder.join("agent");
    }
    if let Some(plugins) = &mut spec.agent_folders.plugins {
        *plugins = colony.folder.join("plugins");
    }
}
