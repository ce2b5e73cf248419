//! Words each [`Fix`] as the command or the flag that carries it out.

use skep_model::{Allowing, Approving, Choosing, Denial, Fix, Message};

/// A message or an error, as a user of the command line is to read it.
pub(crate) fn of(message: impl Into<Message>) -> String {
    message.into().worded(word_fix)
}

/// A fix by itself, for a text that has several.
pub(crate) fn word_fix(fix: &Fix) -> String {
    match fix {
        // Finding and running a colony.
        Fix::ListColonies => "`skep list` shows them all".to_owned(),
        Fix::ShowStatus(id) => format!("see `skep status {id}`"),
        Fix::ShowDefeat(id) => format!("`skep status {id}` says which"),
        Fix::Attach(id) => format!("`skep attach {id}` joins it"),
        Fix::TypeInTerminal => "`skep attach` joins it".to_owned(),
        Fix::FollowUp => "`skep ask` gives it a follow-up".to_owned(),
        Fix::Stop(id) => format!("`skep stop {id}` first"),
        Fix::WaitOrStop(id) => format!("wait for it, or `skep stop {id}`"),
        Fix::Resume(id) => format!("`skep resume {id}` starts it again"),
        Fix::ResumeToRepair(id) => format!("`skep resume {id}` says why"),
        Fix::Allow(allowing) => allow(allowing),
        Fix::ReviewNotes => "see `skep memory list`".to_owned(),
        Fix::ListNotes => "`skep memory list --all` shows them".to_owned(),

        // What a colony starts with.
        Fix::NameRepository => "name one with --repo, or use --no-repo".to_owned(),
        Fix::TakeUncommitted => "--dirty takes them along".to_owned(),
        Fix::ShareFolder => "put the rest in a folder, and share it with --mount".to_owned(),
        Fix::PickImage => "check its spelling, or use an image that has it".to_owned(),
        Fix::PickPort(guest) => format!("take another with --port PORT:{guest}"),
        Fix::RaiseTimeout => "give it longer with --timeout".to_owned(),
        Fix::RaiseMemory => "give it more with --memory".to_owned(),
        Fix::ResumeWithMemory => "resume again, with more --memory if it ran out".to_owned(),
        Fix::RaiseBudget => "raise it with --budget".to_owned(),
        Fix::SkipSetup => "--no-setup starts without set-up".to_owned(),
        Fix::FollowSetup(id) => format!("`skep logs -f {id}` shows it"),
        Fix::ReadBuildLog(id) => {
            format!("`skep logs {id}` has the whole log; --image starts on another image")
        }
        Fix::ReadSetupLog(id) => {
            format!("`skep logs {id}` has the whole log; --no-setup starts without set-up")
        }

        // Taking work out of a colony.
        Fix::TakeUnclean(id) => format!("look at `skep diff {id}`, then add --unclean"),
        Fix::TakeChanges(id) => {
            format!("`skep diff {id}` shows them, `skep apply {id}` takes them")
        }
        Fix::CopyOut(id) => format!("`skep cp {id}:PATH DEST` copies one out"),
        Fix::CheckOutSideWork(id) => {
            format!("`skep resume {id} -- git …` can merge that into its files")
        }
        Fix::Overwrite => "nothing was copied, and --force replaces it".to_owned(),
        Fix::RaiseCopyLimit => "raise --max-size".to_owned(),
        Fix::Discard(id) => format!("`skep rm --force {id}` drops all of that"),

        // Publishing.
        Fix::Publish(id) => format!("`skep publish {id}`"),
        Fix::PublishFirst(id) => format!("`skep publish {id}` comes first"),
        Fix::OpenPullRequest(id) => format!("on a forge, `skep publish {id}` opens one"),
        Fix::PublishChanged(id) => {
            format!("`skep publish {id}` takes it through the gates as it is now")
        }
        Fix::PublishAnyway(id) => format!("`skep publish {id}` would"),
        Fix::PublishAgain(id) => format!(
            "the work is kept: `skep diff {id}` shows it, and `skep publish {id}` tries again"
        ),
        Fix::ApplyDenied(denial) => format!(
            "The work is kept. To publish the rest: `skep publish {}{}`\nTo make that change yourself: {}\nTo let colonies change it, lift the denial with `files.undeny`",
            denial.id,
            each_path(denial, " --without "),
            apply_by_hand(denial)
        ),
        Fix::ApplyLeftOut(denial) => format!("To make them yourself: {}", apply_by_hand(denial)),
        Fix::ChooseTarget(Choosing { fork, .. }) => {
            format!(
                "choose once, with `skep target parent --repo {fork}` or `skep target fork --repo {fork}`"
            )
        }
        Fix::RenameBranch(id) => format!("`skep publish {id} --branch NAME` takes another"),
        Fix::Update(id) => format!("`skep update {id}` moves the work there"),
        Fix::LeaveStack(id) => format!("reopen that, or go on without it with `skep update {id}`"),
        Fix::Reopen(id) => {
            format!("reopen it, or start a new one with a follow-up: `skep ask {id} TEXT`")
        }
        Fix::EndPullRequest(id) => format!(
            "merge or close its pull request on the forge, and `skep publish {id}` opens a new one"
        ),
        Fix::LookAtForge(id) => {
            format!(
                "put that right on the forge and run `skep merge {id}`, or merge or close it there"
            )
        }
        Fix::PassChecks(id) => format!(
            "The work is kept: have the colony fix that, or try again with `skep publish {id}`"
        ),

        // Approving.
        Fix::Approve(approving) => approve(approving, ""),
        Fix::ApproveWorkflows(approving) => format!(
            "To read the change and allow this push: {}\nTo accept these workflows for this repository until they change: {}",
            approve(approving, "--no-merge "),
            approve(approving, "--accept-workflows ")
        ),
        Fix::Release(approving) => format!("{} releases it", approve(approving, "--release ")),
        Fix::RemoveOrRelease(approving) => format!(
            "The work is kept: have the colony take that out, or release it with {}",
            approve(approving, "--release ")
        ),
        Fix::PushBaseOrRelease(approving) => format!(
            "The work is kept: take it with `skep apply {}`, push the base yourself and publish again, or release it with {}",
            approving.id,
            approve(approving, "--release ")
        ),
        Fix::RequestAgain => "`skep approve` makes a new one".to_owned(),

        // Merging.
        Fix::FixCi(id) => format!("see `skep fix {id}`"),
        Fix::RaiseFixAttempts => "raise `fix.attempts`, or use `skep ask`".to_owned(),
        Fix::MergeWithoutCi(id) => format!("if no CI will run, `skep merge --without-ci {id}`"),
        Fix::MergeNow(id) => format!("`skep merge {id}` tries now, and says why"),
        Fix::KeepMerging(id) => {
            format!("`skep merge --wait {id}` merges it once it may; so does `skep serve`")
        }

        // The host.
        Fix::Unfreeze => "`skep freeze --lift` ends that".to_owned(),
        Fix::RepairAssets => "`skep setup` repairs it".to_owned(),
        Fix::BuildImage(name) => format!("`skep setup --image {name}` builds it"),
        Fix::ListenElsewhere => "pick another with --listen".to_owned(),
        Fix::StopOrListenElsewhere => "stop it, or pick another with --listen".to_owned(),
        Fix::UseLab => "to try skep without KVM, use the emulated lab: skep lab -- skep run …, \
             or `--sandbox native`, which trusts this host's kernel"
            .to_owned(),
        Fix::JoinLab(id) => format!("if that is kept, join it, as in `skep lab -- skep stop {id}`"),
        Fix::PullOutsideLab(name) => format!(
            "a lab has no network without --net; run `skep image pull {name}` outside it first"
        ),
    }
}

/// The command that allows a rule, and how to keep it.
fn allow(allowing: &Allowing) -> String {
    let Allowing { id, rule, .. } = allowing;
    let quote = if rule.contains([' ', '[']) { "'" } else { "" };
    let for_colony = format!("`skep allow {id} {quote}{rule}{quote}` for this colony");
    if !allowing.has_repository {
        return for_colony;
    }
    format!("{for_colony}, or with --for-repo for this repository")
}

/// The command with which a person approves. `flag` is empty, or ends with a space.
fn approve(approving: &Approving, flag: &str) -> String {
    let enrol = if approving.must_enrol { "--enrol " } else { "" };
    format!("`skep approve {flag}{enrol}{}`", approving.id)
}

/// The command that brings the changes to these paths into the current checkout.
fn apply_by_hand(denial: &Denial) -> String {
    format!(
        "`skep diff {} --{} | git apply`",
        denial.id,
        each_path(denial, " ")
    )
}

/// Each of the paths after `before`, quoted for a shell. A guest chose them.
fn each_path(denial: &Denial, before: &str) -> String {
    if denial.paths.is_empty() {
        return format!("{before}PATH");
    }
    let quoted = denial
        .paths
        .iter()
        .filter_map(|path| shlex::try_quote(path).ok());
    quoted.map(|path| format!("{before}{path}")).collect()
}
