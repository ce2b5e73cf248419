//! What a keeper needs from whoever keeps the records.

use serde::{Deserialize, Serialize};
use skep_model::network::Amendments;
use skep_model::{Ending, JobId, Progress, Result, Spec, Status};

use crate::{LocalSpec, Provisions, Root};

/// The keeper's view of the store, the queue and all that follows a run. One is made for each
/// colony, and concerns only that one.
pub trait Hub {
    /// Adds the limits that may have changed since the spec was made.
    fn confine(&self, spec: &mut Spec) -> Result<()>;

    /// The network rules that the operator has added so far. Ask once the colony has left the queue:
    /// later ones come as [calls](crate::call::Call::Amend).
    fn amendments(&self) -> Result<Amendments>;

    /// Whether the colony's last run, if it had one, ended with all its files written.
    fn was_synced(&self) -> Result<bool>;

    /// Gives this process the colony's lease, with `socket` as the place to call it. Returns `None`
    /// once the colony may start, and until then how many others are ahead.
    fn admit(&self, socket: &str) -> Result<Option<usize>>;

    /// Puts the notes that the colony is to read into its folder.
    fn share_notes(&self) -> Result<()>;

    /// The colony's secrets, its variables and its way to the model providers.
    fn provide(&self, spec: &LocalSpec, root: &Root) -> Result<Provisions>;

    /// Records what the colony boots. Returns a warning if that has changed since its last run.
    fn set_booted(&self, booted: Booted) -> Result<Option<String>>;

    /// Records a change from one live status to another.
    fn set_status(&self, status: Status) -> Result<()>;

    /// Keeps passwords that a person has said, so that later runs redact them too.
    fn add_passwords(&self, passwords: Vec<String>) -> Result<()>;

    /// The agent has asked a question, which is in the event log. This must not block.
    fn on_question(&self) -> Result<()>;

    /// A turn is over, and a follow-up waits. The next turn begins once `go_on` is called. This
    /// must not block.
    fn after_turn(&self, go_on: Box<dyn FnOnce() + Send>);

    /// Searches the earlier conversations that the colony may find for the guest's `words`, and
    /// calls `answer` once with the text for the guest. This must not block.
    fn recall(&self, words: String, answer: Box<dyn FnOnce(Result<String>) + Send>);

    /// Records how the colony ended. `synced` says whether the guest confirmed that it had written
    /// all its files.
    fn set_ended(&self, ending: &Ending, synced: bool) -> Result<()>;

    /// Does what follows a run, once the VM is reaped. Returns the job that publishes the work, if
    /// one was started.
    fn wrap_up(&self, ending: &Ending, progress: &mut dyn Progress) -> Result<Option<JobId>>;

    /// Whether to leave a spare like this colony, which has ended: the operator wants spares, and no
    /// other colony needs the room.
    fn has_room_for_spare(&self) -> Result<bool>;

    /// The keeper's last step, however the run went.
    fn close(&self);
}

/// The SHA-256 of each thing that a colony boots, as `sha256:…`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Booted {
    /// The guest's kernel.
    pub kernel: String,
    /// The root image.
    pub image: String,
    /// The agent, if it is one that skep installs.
    pub agent: Option<String>,
}
