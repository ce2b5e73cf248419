//! The job for one attempt at running a colony. It holds the two ids and an amount of memory.

use std::time::Duration;

use serde_json::{Value, json};
use skep_model::Place;
use skep_node::process::Role;

/// The name of the job's one task.
pub(super) const TASK: &str = "keeper";
/// Whom a keeper's identity is for.
pub(super) const AUDIENCE: &str = "skep";
/// The variable in which Nomad gives a keeper that identity.
pub(crate) const IDENTITY_VARIABLE: &str = "NOMAD_TOKEN_skep";
/// How long a keeper that is drained has to stop its guest and hand over its work.
pub(crate) const HANDOVER: Duration = Duration::from_secs(15 * 60);

/// What the keeper, the broker, the VMM and the share server take beside the guest's memory.
const OVERHEAD: u64 = 128 << 20;
/// The hub decides when a silent member is lost, so Nomad must not do that first.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn name(colony: &str, attempt: &str) -> String {
    format!("skep-{colony}-{attempt}")
}

/// The bytes that a member promises to a guest with this much `memory`.
pub(crate) fn memory_for(memory: u64) -> u64 {
    memory + OVERHEAD
}

/// The job that runs on a member of `place` other than those to `avoid`.
pub(crate) fn describe(
    colony: &str,
    attempt: &str,
    memory: u64,
    place: &Place,
    avoid: &[String],
) -> Value {
    let by_name = |operand: &str, name: &str| json!({ "LTarget": "${node.unique.name}", "Operand": operand, "RTarget": name });
    let mut constraints: Vec<_> = avoid.iter().map(|name| by_name("!=", name)).collect();
    if let Place::Member(name) = place {
        constraints.push(by_name("=", name));
    }

    let role = Role::MemberKeeper.word().to_string_lossy();
    let task = json!({
        "Name": TASK,
        "Driver": "raw_exec",
        "Config": {
            "command": "${meta.skep_program}",
            "args": [role, "${meta.skep_folder}", colony, attempt],
        },
        "Identities": [{ "Name": AUDIENCE, "Audience": [AUDIENCE], "Env": true }],
        "KillSignal": "SIGTERM",
        "KillTimeout": HANDOVER.as_nanos() as u64,
        "LogConfig": { "Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1 },
        // As on one machine, memory alone decides how many colonies run.
        "Resources": { "CPU": 1, "MemoryMB": memory_for(memory) >> 20 },
    });
    json!({
        "ID": name(colony, attempt),
        "Type": "batch",
        "Constraints": constraints,
        "TaskGroups": [{
            "Name": "colony",
            "RestartPolicy": { "Attempts": 0, "Mode": "fail" },
            "ReschedulePolicy": { "Attempts": 0, "Unlimited": false },
            "Disconnect": {
                "LostAfter": NEVER.as_nanos() as u64,
                "Replace": false,
                "Reconcile": "keep_original",
            },
            "EphemeralDisk": { "SizeMB": 10 },
            "Tasks": [task],
        }],
    })
}
