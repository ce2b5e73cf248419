//! The conditions that every merge must meet. [`judge`] decides from [`Facts`] alone, and does no
//! I/O.

use std::collections::BTreeSet;

use skep_forge::{Check, CheckState, Mergeable, Pull};

/// How long CI gets to show a run after a draft has become ready. skep has to wait, because not
/// every CI system has a file from which it could tell what will run.
pub(super) const START_SECONDS: i64 = 60;
/// A run that has not even been queued by then will not come.
const OVERDUE_SECONDS: i64 = 15 * 60;
/// GitHub gives up on a publisher that has waited for a runner this long.
const STUCK_SECONDS: i64 = 24 * 3600;

/// The forge's present state, together with what the ledger says was granted.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub(super) pull: Pull,
    /// The commit that skep pushed.
    pub(super) pushed: String,
    /// The commit that the branch points at now.
    pub(super) tip: String,
    /// The branch that the pull request was opened against.
    pub(super) base: String,
    /// Whether the history of `tip` has the tip of that branch.
    pub(super) is_up_to_date: bool,
    /// The candidate's title.
    pub(super) granted_title: String,
    /// The candidate's hash in the ledger.
    pub(super) granted_hash: String,
    /// The same hash, computed from what is on the forge.
    pub(super) live_hash: String,
    pub(super) head_checks: Vec<Check>,
    pub(super) base_checks: Vec<Check>,
    /// Whether a person's approval or skep's own checks stand in for a CI that the repository
    /// lacks.
    pub(super) is_vouched_for: bool,
    /// The email addresses of the authors, committers and co-authors.
    pub(super) attribution: Vec<String>,
    pub(super) allowed_attribution: Vec<String>,
    /// The forge accounts that may have opened the pull request.
    pub(super) allowed_authors: Vec<String>,
    /// How much of `train.quiet` has still to pass. It is zero or less once that is over.
    pub(super) quiet_seconds_left: i64,
    pub(super) seconds_since_push: i64,
    pub(super) expected: ExpectedRuns,
    /// Set if the pull request was a draft at this head commit, and is ready now.
    pub(super) former_draft: Option<FormerDraft>,
    /// Whether a person has said not to wait for expected runs.
    pub(super) goes_without_ci: bool,
}

/// The paths of the workflows that are expected to run for the head commit.
#[derive(Clone, Default)]
pub(super) struct ExpectedRuns {
    /// Those that the push or the pull request starts.
    pub(super) for_head: Vec<String>,
    /// Those that run anew once a draft is ready.
    pub(super) when_ready: Vec<String>,
}

/// What is known of a pull request that is no longer a draft.
#[derive(Clone, Default)]
pub(super) struct FormerDraft {
    /// The runs that it had as a draft.
    pub(super) runs: BTreeSet<String>,
    /// How long it has been ready.
    pub(super) seconds_ready: i64,
}

impl Facts {
    /// How long it is since the last event that starts CI.
    fn seconds_waited(&self) -> i64 {
        match &self.former_draft {
            Some(draft) => draft.seconds_ready,
            None => self.seconds_since_push,
        }
    }
}

/// Why a pull request may not be merged now.
#[derive(Debug, PartialEq)]
pub(super) enum Block {
    /// Only a person can sort this out.
    Escalate(String),
    /// The branch lacks commits of the target branch.
    Behind,
    /// These CI checks of the head commit failed.
    Red(String),
    /// Anything else, for which a later try may succeed.
    Wait(String),
    /// A run of CI is due, and has not begun.
    NoRun(String),
    /// CI has not begun or not ended in far more than its usual time, so a person must look.
    Overdue(String),
}

/// Fails with the first condition that does not hold. They are in the order in which they need
/// attention.
pub(super) fn judge(facts: &Facts) -> Result<(), Block> {
    let pull = &facts.pull;

    // Is this still what was granted, and is it wanted?
    if facts.tip != facts.pushed {
        return escalate("the branch has commits that skep did not push");
    }
    if pull.base != facts.base {
        return escalate("the pull request now goes to another branch");
    }
    // This comes before the hash, which a marker in the title changes too.
    if is_on_hold(pull) {
        return wait("it is marked HOLD, do-not-merge or WIP");
    }
    if facts.live_hash != facts.granted_hash {
        let mut why = "its base, files, title or text are not those that were granted".to_owned();
        if pull.title != facts.granted_title {
            why += &format!(" (the title was {:?})", facts.granted_title);
        }
        return escalate(why);
    }
    if !is_among(&pull.author, &facts.allowed_authors) {
        return escalate(format!("{} is not in `train.authors`", pull.author));
    }
    for address in &facts.attribution {
        if !is_among(address, &facts.allowed_attribution) {
            return escalate(format!("{address} is not in `train.attribution`"));
        }
    }

    // Has the head commit been tested, on top of the target branch as it is now?
    if pull.head != facts.pushed {
        return wait("the forge has not yet seen the last push");
    }
    if let Some(names) = names_of(&facts.head_checks, CheckState::Failed) {
        return Err(Block::Red(names));
    }
    if !facts.is_up_to_date {
        return Err(Block::Behind);
    }
    if pull.draft {
        return wait("it is a draft");
    }
    if let Some(names) = names_of(&facts.head_checks, CheckState::Pending) {
        return Err(still_running(facts, &names));
    }
    if !facts.goes_without_ci
        && let Some(why) = missing_run(facts)
    {
        return Err(not_begun(facts, why));
    }
    if !has(&facts.head_checks, CheckState::Passed) && !facts.is_vouched_for {
        return wait("nothing has checked it; set `checks.run`, or approve it");
    }

    // Is this a good moment to merge?
    if let Some(names) = names_of(&facts.base_checks, CheckState::Failed) {
        return wait(format!("the base's CI is red: {names}"));
    }
    if let Some(names) = names_of(&facts.base_checks, CheckState::Pending) {
        return wait(format!("the base's CI still runs: {names}"));
    }
    match &pull.mergeable {
        Mergeable::Clean => {}
        Mergeable::No(why) => return wait(format!("the forge does not call it clean: {why}")),
        _ => return wait("the forge has not yet said whether it merges"),
    }
    if facts.quiet_seconds_left > 0 {
        return wait("its head has not been quiet for `train.quiet`");
    }
    Ok(())
}

fn escalate(why: impl Into<String>) -> Result<(), Block> {
    Err(Block::Escalate(why.into()))
}

fn wait(why: impl Into<String>) -> Result<(), Block> {
    Err(Block::Wait(why.into()))
}

fn is_among(name: &str, allowed: &[String]) -> bool {
    allowed.iter().any(|item| item.eq_ignore_ascii_case(name))
}

/// The names of the CI checks in `state` as one short text, or `None` if there are none.
fn names_of(checks: &[Check], state: CheckState) -> Option<String> {
    let names: Vec<_> = checks
        .iter()
        .filter(|check| check.state == state)
        .map(|check| &*check.name)
        .collect();
    if names.is_empty() {
        return None;
    }
    Some(skep_model::text::shortened(&names.join(", "), 200))
}

fn has(checks: &[Check], state: CheckState) -> bool {
    checks.iter().any(|check| check.state == state)
}

fn still_running(facts: &Facts, names: &str) -> Block {
    if facts.seconds_waited() >= STUCK_SECONDS {
        return Block::Overdue(format!("its checks still run after a day: {names}"));
    }
    Block::Wait(format!("its checks still run: {names}"))
}

fn not_begun(facts: &Facts, why: String) -> Block {
    if facts.seconds_waited() >= OVERDUE_SECONDS {
        return Block::Overdue(format!(
            "{why}, and no run has come in {} minutes",
            OVERDUE_SECONDS / 60
        ));
    }
    Block::NoRun(why)
}

/// Why a CI run is still expected, if one is. A skipped check does not count as passed, and a
/// draft's run does not stand in for the one that starts when it becomes ready.
fn missing_run(facts: &Facts) -> Option<String> {
    let Facts {
        head_checks,
        base_checks,
        expected,
        former_draft,
        ..
    } = facts;

    let mut checks_since_ready = Vec::new();
    if let Some(draft) = former_draft {
        checks_since_ready.extend(
            head_checks
                .iter()
                .filter(|check| !draft.runs.contains(&check.run)),
        );
        let new_runs: BTreeSet<_> = checks_since_ready.iter().map(|check| &check.run).collect();
        if new_runs.len() < expected.when_ready.len() {
            return Some(format!(
                "the CI that being ready starts has not begun ({})",
                expected.when_ready.join(", ")
            ));
        }
    }

    let has_ci = !base_checks.is_empty() || !expected.for_head.is_empty();
    if head_checks.is_empty() && has_ci {
        return Some("its checks have not begun".to_owned());
    }
    if !head_checks.is_empty() && !has(head_checks, CheckState::Passed) {
        return Some("all of its checks were skipped".to_owned());
    }

    // A CI system whose files skep cannot read may have passed over the draft, and start now.
    let is_just_ready = former_draft
        .as_ref()
        .is_some_and(|draft| draft.seconds_ready < START_SECONDS);
    let may_have_skipped_draft = head_checks.is_empty() || has(head_checks, CheckState::Skipped);
    let has_passed_since = checks_since_ready
        .iter()
        .any(|check| check.state == CheckState::Passed);
    if is_just_ready && may_have_skipped_draft && !has_passed_since {
        return Some("it has just become ready, which may start its CI".to_owned());
    }
    None
}

/// Whether the title or a label asks that the pull request not be merged.
fn is_on_hold(pull: &Pull) -> bool {
    const MARKERS: [&str; 4] = ["wip", "do not merge", "donotmerge", "dnm"];

    // In a title, "hold" is usually just a verb. It counts only in capitals or as a prefix.
    let title = pull.title.to_lowercase();
    let is_in_title = has_phrase(&title, &MARKERS)
        || has_phrase(&pull.title, &["HOLD"])
        || title.starts_with("hold:")
        || title.starts_with("[hold]");
    let is_in_label = pull.labels.iter().any(|label| {
        let label = label.to_lowercase();
        has_phrase(&label, &MARKERS) || has_phrase(&label, &["hold"])
    });
    is_in_title || is_in_label
}

/// Whether `text` has one of `phrases` as whole words. Any character that is no letter or digit
/// counts as a space.
fn has_phrase(text: &str, phrases: &[&str]) -> bool {
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
    let padded = format!(" {} ", words.join(" "));
    phrases
        .iter()
        .any(|phrase| padded.contains(&format!(" {phrase} ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(state: CheckState) -> Vec<Check> {
        let mut check = Check::default();
        check.name = "ci".into();
        check.state = state;
        vec![check]
    }

    /// A pull request that meets every condition. Its title only looks like a hold, and its author
    /// and address differ in case from those allowed.
    fn mergeable() -> Facts {
        let mut facts = Facts {
            is_up_to_date: true,
            head_checks: check(CheckState::Passed),
            base_checks: check(CheckState::Passed),
            attribution: vec!["a@h.test".into()],
            allowed_attribution: vec!["A@h.test".into()],
            allowed_authors: vec!["bot".into()],
            ..Facts::default()
        };
        facts.pull.mergeable = Mergeable::Clean;
        facts.pull.title = "Hold the lock, wipe it".into();
        facts.pull.author = "Bot".into();
        facts
    }

    #[test]
    fn a_pull_request_that_meets_every_condition_may_merge() {
        assert_eq!(judge(&mergeable()), Ok(()));
    }

    #[test]
    fn each_condition_blocks_a_merge_by_itself() {
        use CheckState::*;
        /// How to spoil the facts, and a part of the block that this must cause.
        type Case = (fn(&mut Facts), &'static str);
        let cases: [Case; 21] = [
            (|it| it.tip = "x".into(), "Escalate(\"the branch has"),
            (
                |it| it.pull.base = "x".into(),
                "Escalate(\"the pull request now",
            ),
            (|it| it.live_hash = "x".into(), "Escalate(\"its base"),
            (|it| it.pull.author = "x".into(), "train.authors"),
            (|it| it.attribution.push("x".into()), "train.attribution"),
            (|it| it.pull.head = "x".into(), "not yet seen"),
            (|it| it.pull.title = "[wip] a".into(), "marked"),
            (|it| it.pull.title = "a (HOLD)".into(), "marked"),
            (|it| it.pull.title = "Do-not-merge: a".into(), "marked"),
            (|it| it.pull.labels = vec!["On hold".into()], "marked"),
            (|it| it.pull.draft = true, "draft"),
            (|it| it.is_up_to_date = false, "Behind"),
            (|it| it.head_checks.extend(check(Failed)), "Red"),
            (|it| it.head_checks.extend(check(Pending)), "still run"),
            (
                |it| {
                    it.head_checks.clear();
                    it.is_vouched_for = true;
                },
                "not begun",
            ),
            (
                |it| {
                    it.head_checks.clear();
                    it.base_checks.clear();
                },
                "nothing has checked",
            ),
            (|it| it.base_checks = check(Failed), "is red"),
            (|it| it.base_checks = check(Pending), "CI still runs"),
            (|it| it.pull.mergeable = Mergeable::Unknown, "not yet said"),
            (
                |it| it.pull.mergeable = Mergeable::No("blocked".into()),
                "blocked",
            ),
            (|it| it.quiet_seconds_left = 1, "quiet"),
        ];
        for (spoil, expected) in cases {
            let mut facts = mergeable();
            spoil(&mut facts);
            let block = format!("{:?}", judge(&facts));
            assert!(block.contains(expected), "{expected}: {block}");
        }
    }

    #[test]
    fn an_approval_or_skeps_own_checks_stand_in_where_there_is_no_ci() {
        let facts = Facts {
            head_checks: vec![],
            base_checks: vec![],
            is_vouched_for: true,
            ..mergeable()
        };
        assert_eq!(judge(&facts), Ok(()));
    }

    /// An approved pull request that became ready `seconds` ago, on a base with no checks. As a
    /// draft it had the run `old`. Each of `checks` is a run's name and a state.
    fn ready_for(seconds: i64, checks: &[(&str, CheckState)]) -> Facts {
        let mut facts = Facts {
            is_up_to_date: true,
            is_vouched_for: true,
            allowed_authors: vec![String::new()],
            ..Facts::default()
        };
        facts.pull.mergeable = Mergeable::Clean;
        facts.former_draft = Some(FormerDraft {
            runs: ["old".to_owned()].into(),
            seconds_ready: seconds,
        });
        for (run, state) in checks {
            let mut check = check(*state).remove(0);
            check.run = (*run).to_owned();
            facts.head_checks.push(check);
        }
        facts
    }

    #[test]
    fn a_ci_that_skep_cannot_read_gets_time_to_start_once_the_draft_is_ready() {
        use CheckState::*;
        for checks in [
            &[][..],
            &[("old", Passed), ("old", Skipped)],
            &[("old", Passed), ("late", Skipped)],
        ] {
            assert!(
                matches!(
                    judge(&ready_for(START_SECONDS - 1, checks)),
                    Err(Block::NoRun(_))
                ),
                "{checks:?}"
            );
            assert_eq!(
                judge(&ready_for(START_SECONDS, checks)),
                Ok(()),
                "{checks:?}"
            );
        }
    }

    #[test]
    fn a_ready_draft_does_not_wait_if_nothing_was_skipped_or_a_new_check_has_passed() {
        use CheckState::*;
        assert_eq!(judge(&ready_for(0, &[("old", Passed)])), Ok(()));
        assert_eq!(
            judge(&ready_for(0, &[("old", Skipped), ("new", Passed)])),
            Ok(())
        );
    }

    #[test]
    fn a_run_that_never_comes_is_brought_to_a_person() {
        use CheckState::*;
        let expecting_two = |seconds, checks| {
            let mut facts = ready_for(seconds, checks);
            facts.expected.when_ready = vec!["a.yml".into(), "b.yml".into()];
            facts
        };
        let one_of_two = [("old", Passed), ("new", Passed), ("new", Passed)];
        assert!(matches!(
            judge(&expecting_two(OVERDUE_SECONDS - 1, &one_of_two)),
            Err(Block::NoRun(_))
        ));
        assert!(matches!(
            judge(&expecting_two(OVERDUE_SECONDS, &one_of_two)),
            Err(Block::Overdue(_))
        ));
        assert!(matches!(
            judge(&ready_for(OVERDUE_SECONDS, &[("new", Skipped)])),
            Err(Block::Overdue(_))
        ));
    }

    #[test]
    fn a_run_that_never_ends_is_brought_to_a_person() {
        use CheckState::*;
        assert!(matches!(
            judge(&ready_for(STUCK_SECONDS - 1, &[("new", Pending)])),
            Err(Block::Wait(_))
        ));
        assert!(matches!(
            judge(&ready_for(STUCK_SECONDS, &[("new", Pending)])),
            Err(Block::Overdue(_))
        ));
    }

    #[test]
    fn going_without_ci_waits_for_no_expected_run() {
        assert_eq!(judge(&without_ci(CheckState::Skipped)), Ok(()));
    }

    #[test]
    fn going_without_ci_overrides_no_red_check() {
        let facts = without_ci(CheckState::Failed);
        assert!(matches!(judge(&facts), Err(Block::Red(_))));
    }

    #[test]
    fn going_without_ci_needs_an_approval_or_skeps_own_checks() {
        let mut facts = without_ci(CheckState::Skipped);
        facts.is_vouched_for = false;
        assert!(matches!(judge(&facts), Err(Block::Wait(_))));
    }

    /// A pull request with one check in `state`, for `skep merge --without-ci`.
    fn without_ci(state: CheckState) -> Facts {
        Facts {
            goes_without_ci: true,
            ..ready_for(0, &[("old", state)])
        }
    }
}
