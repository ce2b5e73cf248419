//! Words each [`Fix`] so that it fits any front end.

use std::fmt;

use super::Fix;

impl Fix {
    /// The step in words that name no flag and no button. A stored text is matched against them by
    /// [`Message::from_stored`](crate::Message::from_stored).
    pub fn words(&self) -> &'static str {
        match self {
            // Finding and running a colony.
            Self::ListColonies => "look for it in the list of colonies",
            Self::ShowStatus(_) => "see its status",
            Self::ShowDefeat(_) => "its status says which",
            Self::Attach(_) => "use its terminal",
            Self::TypeInTerminal => "use its terminal",
            Self::FollowUp => "give it a follow-up",
            Self::Stop(_) => "stop it first",
            Self::WaitOrStop(_) => "wait for it, or stop it",
            Self::Resume(_) => "resume it to start it again",
            Self::ResumeToRepair(_) => "resume the colony to see why",
            Self::Allow(_) => "the operator can add a rule for it",
            Self::ReviewNotes => "see the list of notes",
            Self::ListNotes => "look for it in the list of notes",

            // What a colony starts with.
            Self::NameRepository => "name one, or start with an empty workspace",
            Self::TakeUncommitted => "commit them to take them along",
            Self::ShareFolder => "put the rest in a folder, and add that to `colony.mounts`",
            Self::PickImage => "check its spelling, or pick an image that has it",
            Self::PickPort(_) => "take another in `colony.ports`",
            Self::RaiseTimeout => "`limits.timeout` sets how long it may take",
            Self::RaiseMemory => "`colony.memory` sets how much it gets",
            Self::ResumeWithMemory => "resume it again, with more memory if it ran out",
            Self::RaiseBudget => "give the colony a larger budget",
            Self::SkipSetup => "`setup.skip` starts a colony without set-up",
            Self::FollowSetup(_) => "its child colony's output shows it",
            Self::ReadBuildLog(_) => {
                "Its child colony has the whole log; `colony.image` starts a colony on another image"
            }
            Self::ReadSetupLog(_) => {
                "Its child colony has the whole log; `setup.skip` starts a colony without set-up"
            }

            // Taking work out of a colony.
            Self::TakeUnclean(_) => "read its changes before you take them all the same",
            Self::TakeChanges(_) => "they can be read, published or applied",
            Self::CopyOut(_) => "they can be copied out on the host",
            Self::CheckOutSideWork(_) => "resume the colony to merge that into its files",
            Self::Overwrite => "nothing was copied, as that would replace it",
            Self::RaiseCopyLimit => "raise the copy's limit",
            Self::Discard(_) => "removing it by force drops all of that",

            // Publishing.
            Self::Publish(_) => "publish it first",
            Self::PublishFirst(_) => "publishing comes first",
            Self::OpenPullRequest(_) => "on a forge, publishing opens one",
            Self::PublishChanged(_) => "publishing takes it through the gates as it is now",
            Self::PublishAnyway(_) => "its work can still be published",
            Self::PublishAgain(_) => "the work is kept, and can be published again",
            Self::ApplyDenied(_) => "The work is kept: read it, and apply it to your checkout",
            Self::ApplyLeftOut(_) => "take them from the colony's patch, and commit them yourself",
            Self::ChooseTarget(_) => "the operator chooses that once, in `publish.targets`",
            Self::RenameBranch(_) => "publish it under another name",
            Self::Update(_) => "updating moves the work there",
            Self::LeaveStack(_) => "reopen that, or update this one to go on without it",
            Self::Reopen(_) => "reopen it, or give the colony a follow-up, which starts a new one",
            Self::EndPullRequest(_) => {
                "merge or close its pull request on the forge, and publish again to open a new one"
            }
            Self::LookAtForge(_) => {
                "put that right on the forge and merge again, or merge or close it there"
            }
            Self::PassChecks(_) => {
                "The work is kept: have the colony fix that, or publish it again"
            }

            // Approving.
            Self::Approve(_) => "review the work and approve it",
            Self::ApproveWorkflows(_) => {
                "Approve this push, or accept these workflows until they change"
            }
            Self::Release(_) => "ask for its release instead",
            Self::RemoveOrRelease(_) => {
                "The work is kept: have the colony take that out, or release it"
            }
            Self::PushBaseOrRelease(_) => {
                "The work is kept: apply it to your checkout, push the base yourself and publish again, or release it"
            }
            Self::RequestAgain => "make a new one",

            // Merging.
            Self::FixCi(_) => "its agent can be asked to fix that",
            Self::RaiseFixAttempts => "raise `fix.attempts`, or give it a follow-up",
            Self::MergeWithoutCi(_) => "if no CI will run, merge it without CI",
            Self::MergeNow(_) => "merge it yourself to see why",
            Self::KeepMerging(_) => "the merge train merges it once it may",

            // The host.
            Self::Unfreeze => "the host's operator can lift the freeze",
            Self::RepairAssets => "`skep setup` on the host repairs it",
            Self::BuildImage(_) => "`skep setup` on the host can build it",
            Self::ListenElsewhere => "pick another in `serve.listen`",
            Self::StopOrListenElsewhere => "stop it, or pick another in `serve.listen`",
            Self::UseLab => "without KVM, skep runs only in its emulated lab",
            Self::JoinLab(_) => "only a command in that lab can reach it",
            Self::PullOutsideLab(_) => {
                "a lab has no network by default, so pull the image outside it first"
            }
        }
    }

    /// What stands between `text` and this fix.
    pub(crate) fn separator_after(&self, text: &str) -> &'static str {
        if text.contains('\n') {
            "\n"
        } else if matches!(self, Self::Approve(_)) {
            // The text names what is needed, and the fix is that very thing.
            ": "
        } else {
            "; "
        }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words())
    }
}
