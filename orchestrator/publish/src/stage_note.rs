//! Reads a colony's stored stage note back as a [`Message`].

use skep_ledger::Approvers;
use skep_model::{Approving, Denial, Fix, Folders, Message};
use skep_store::Record;

/// What the colony's stage waits for, with the fix set apart for a front end to word.
pub fn stage_note(record: &Record, folders: &Folders) -> Option<Message> {
    let note = record.stage_note.as_ref()?;
    let id = &record.id;
    let approving = Approving {
        id: id.clone(),
        must_enrol: Approvers::at(&folders.config).is_empty(),
    };
    let fixes = [
        Fix::ApplyDenied(Denial {
            id: id.clone(),
            paths: Vec::new(),
        }),
        Fix::Publish(id.clone()),
        Fix::Update(id.clone()),
        Fix::LeaveStack(id.clone()),
        Fix::Reopen(id.clone()),
        Fix::LookAtForge(id.clone()),
        Fix::PassChecks(id.clone()),
        Fix::FixCi(id.clone()),
        Fix::MergeWithoutCi(id.clone()),
        Fix::Approve(approving.clone()),
        Fix::ApproveWorkflows(approving.clone()),
        Fix::RemoveOrRelease(approving.clone()),
        Fix::PushBaseOrRelease(approving),
    ];
    Some(Message::from_stored(note, fixes))
}
