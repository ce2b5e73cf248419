//! What a user can do about an error or a warning.

mod words;

use serde::{Deserialize, Serialize};

/// A step that each front end offers in its own way: as a command, a flag, a field or a button.
///
/// [`Fix::words`] and `Display` fit any front end, and so name no flag. They are what is stored,
/// and what a front end falls back on. Unless a variant says otherwise, its `String` is the id of
/// the colony that the step is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fix {
    // Finding and running a colony.
    /// Look the colony up in the list.
    ListColonies,
    /// Read the colony's status.
    ShowStatus(String),
    /// Find out which control the colony defeated.
    ShowDefeat(String),
    /// Join the colony's terminal or conversation.
    Attach(String),
    /// Give input to the colony's command at its terminal.
    TypeInTerminal,
    /// Give the agent a follow-up, in place of an answer.
    FollowUp,
    /// Stop the colony before going on.
    Stop(String),
    /// Wait for the colony to end, or stop it.
    WaitOrStop(String),
    /// Start the colony again.
    Resume(String),
    /// Resume the colony, which checks its scratch disk in full.
    ResumeToRepair(String),
    /// Allow what the colony was refused.
    Allow(Allowing),
    /// Read the notes that wait for review.
    ReviewNotes,
    /// Look the note up in the list.
    ListNotes,

    // What a colony starts with.
    /// Name a repository, or start with an empty workspace.
    NameRepository,
    /// Start the colony with the checkout's uncommitted changes.
    TakeUncommitted,
    /// Give the agent a long text as a mounted folder.
    ShareFolder,
    /// Correct the command's name, or start from another image.
    PickImage,
    /// Forward another port of the host to this port of the guest.
    PickPort(u16),
    /// Give the command more wall time.
    RaiseTimeout,
    /// Give the colony more memory.
    RaiseMemory,
    /// Resume the colony, with more memory if it needs that.
    ResumeWithMemory,
    /// Raise the colony's own budget.
    RaiseBudget,
    /// Start the colony without the repository's set-up.
    SkipSetup,
    /// Follow the output of the child colony that runs the set-up.
    FollowSetup(String),
    /// Read the output of the child colony whose set-up failed, or skip set-up.
    ReadSetupLog(String),
    /// Read the log of this child colony, which failed to build an image, or start on another image.
    ReadBuildLog(String),

    // Taking work out of a colony.
    /// Take the work of a colony that did not stop cleanly.
    TakeUnclean(String),
    /// Read the colony's changes, and apply them to the checkout.
    TakeChanges(String),
    /// Copy a file out of the colony.
    CopyOut(String),
    /// Have the colony bring its stashes and other branches into its worktree.
    CheckOutSideWork(String),
    /// Let a copy replace the file that is in its way.
    Overwrite,
    /// Let a copy be larger.
    RaiseCopyLimit,
    /// Remove the colony with its unsaved work.
    Discard(String),

    // Publishing.
    /// Publish the work, so that the pull request has all of it.
    Publish(String),
    /// Publish the work, so that there is something to approve.
    PublishFirst(String),
    /// Publish the work, so that it has a pull request.
    OpenPullRequest(String),
    /// Publish the work as it is after a change.
    PublishChanged(String),
    /// Publish the colony's work, though its command did not succeed.
    PublishAnyway(String),
    /// Read the colony's work, and publish it again.
    PublishAgain(String),
    /// Publish the work without its changes to denied paths, and apply those by hand.
    ApplyDenied(Denial),
    /// Apply by hand the changes that were left out of what was published.
    ApplyLeftOut(Denial),
    /// Say whether a fork's pull requests go to its parent.
    ChooseTarget(Choosing),
    /// Publish under another name than the branch that is taken.
    RenameBranch(String),
    /// Move the work to the tip of the branch that it builds on.
    Update(String),
    /// Reopen the pull request below, or move the work off it.
    LeaveStack(String),
    /// Reopen the pull request, or start another with a follow-up.
    Reopen(String),
    /// Put right on the forge what differs there, and try the merge again.
    LookAtForge(String),
    /// Merge or close the pull request on the forge, and publish the newer work as another.
    EndPullRequest(String),
    /// Have the agent fix what a check or the review found, or run those again.
    PassChecks(String),

    // Approving.
    /// Approve the effect that waits.
    Approve(Approving),
    /// Approve one push that starts workflows, or accept those until they change.
    ApproveWorkflows(Approving),
    /// Release a hold, in place of another approval.
    Release(Approving),
    /// Have the agent take out what a gate holds, or release it.
    RemoveOrRelease(Approving),
    /// Get past a hold on masked files in the base, which the agent cannot take out.
    PushBaseOrRelease(Approving),
    /// Make a new request for approval.
    RequestAgain,

    // Merging.
    /// Have the agent fix the failed CI.
    FixCi(String),
    /// Allow the agent more attempts at the CI, or tell it what to do.
    RaiseFixAttempts,
    /// Merge without waiting for CI that has not begun.
    MergeWithoutCi(String),
    /// Try the merge at once, without the train's pause.
    MergeNow(String),
    /// Keep trying to merge the colony's pull request.
    KeepMerging(String),

    // The host.
    /// End the block on every external effect.
    Unfreeze,
    /// Build the kernel and the images again.
    RepairAssets,
    /// Build skep's own image of this name.
    BuildImage(String),
    /// Serve the API on another address.
    ListenElsewhere,
    /// Stop the colony that may reach the port, or serve the API on another.
    StopOrListenElsewhere,
    /// Run skep in the emulated lab.
    UseLab,
    /// Act on the colony from inside the lab that it runs in.
    JoinLab(String),
    /// Pull the image of this name on the host, which has a network.
    PullOutsideLab(String),
}

/// What a front end must know to offer a rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowing {
    /// The id of the colony that was refused.
    pub id: String,
    /// The rule. A guest chose its host, but it holds no quotation mark.
    pub rule: String,
    /// Whether the rule can be kept for a repository too.
    pub has_repository: bool,
}

/// What a front end must know to send a person to an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approving {
    /// The id of the colony whose work waits.
    pub id: String,
    /// Whether nobody may approve yet, so that the person has to enrol first.
    pub must_enrol: bool,
}

/// What a front end must know to offer a way around paths that are not published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    /// The id of the colony.
    pub id: String,
    /// The paths, where they are known. A guest chose them.
    pub paths: Vec<String>,
}

/// What a front end must know to offer the choice of where a fork's pull requests go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choosing {
    /// The fork, as `host/owner/name`.
    pub fork: String,
    /// Its parent.
    pub parent: String,
}
