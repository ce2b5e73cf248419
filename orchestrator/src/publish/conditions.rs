//! The conditions of every merge. Nothing here does I/O.

use skep_forge::{Check, CheckState, Mergeable, Pull};

/// The forge's live state, beside what was granted.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub(super) pull: Pull,
    /// The commit that skep pushed, and the one that the branch points at.
    pub(super) pushed: String,
    pub(super) tip: String,
    /// The branch that the pull request was opened against.
    pub(super) base: String,
    pub(super) is_up_to_date: bool,
    /// The candidate's hash, and the same computed from the forge.
    pub(super) granted: String,
    pub(super) live: String,
    pub(super) head_checks: Vec<Check>,
    pub(super) base_checks: Vec<Check>,
    /// Whether a person's approval or skep's own checks stand in for a CI that the repository lacks.
    pub(super) is_vouched_for: bool,
    pub(super) attribution: Vec<String>,
    pub(super) allowed_attribution: Vec<String>,
    pub(super) allowed_authors: Vec<String>,
    /// How many more seconds the head must be quiet.
    pub(super) unquiet: i64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Block {
    /// Only a person can sort this out.
    Escalate(String),
    Behind,
    /// These checks of the head failed.
    Red(String),
    Wait(String),
}

/// The first condition that does not hold, in the order in which they need attention.
pub(super) fn judge(facts: &Facts) -> Result<(), Block> {
    let Facts { pull, head_checks, base_checks, .. } = facts;
    let is_among = |name: &String, allowed: &[String]| allowed.iter().any(|item| item.eq_ignore_ascii_case(name));
    let named = |checks: &[Check], state| {
        let names: Vec<_> = checks.iter().filter(|check| check.state == state).map(|check| &*check.name).collect();
        (!names.is_empty()).then(|| crate::text::shortened(&names.join(", "), 200))
    };
    let escalate = |holds: bool, why: &str| holds.then(|| Block::Escalate(why.to_owned()));
    let wait = |holds: bool, why: &str| holds.then(|| Block::Wait(why.to_owned()));
    let stranger = facts.attribution.iter().find(|address| !is_among(address, &facts.allowed_attribution));
    let blocks = [
        escalate(facts.tip != facts.pushed, "the branch has commits that skep did not push"),
        escalate(pull.base != facts.base, "the pull request now goes to another branch"),
        wait(is_on_hold(pull), "it is marked HOLD, do-not-merge or WIP"),
        escalate(facts.live != facts.granted, "its base, files, title or text are not those that were granted"),
        escalate(
            !is_among(&pull.author, &facts.allowed_authors),
            &format!("{} is not in `train.authors`", pull.author),
        ),
        stranger.map(|address| Block::Escalate(format!("{address} is not in `train.attribution`"))),
        wait(pull.head != facts.pushed, "the forge has not yet seen the last push"),
        named(head_checks, CheckState::Failed).map(Block::Red),
        (!facts.is_up_to_date).then_some(Block::Behind),
        wait(pull.draft, "it is a draft"),
        named(head_checks, CheckState::Pending).map(|names| Block::Wait(format!("its checks still run: {names}"))),
        wait(head_checks.is_empty() && !base_checks.is_empty(), "its checks have not begun"),
        wait(
            head_checks.is_empty() && !facts.is_vouched_for,
            "nothing has checked it; set `checks.run`, or approve it",
        ),
        named(base_checks, CheckState::Failed).map(|names| Block::Wait(format!("the base's CI is red: {names}"))),
        named(base_checks, CheckState::Pending).map(|names| Block::Wait(format!("the base's CI still runs: {names}"))),
        match &pull.mergeable {
            Mergeable::Clean => None,
            Mergeable::No(why) => Some(Block::Wait(format!("the forge does not call it clean: {why}"))),
            _ => Some(Block::Wait("the forge has not yet said whether it merges".to_owned())),
        },
        wait(facts.unquiet > 0, "its head has not been quiet for `train.quiet`"),
    ];
    blocks.into_iter().flatten().next().map_or(Ok(()), Err)
}

/// In a title, the lower-case word "hold" is only a verb.
fn is_on_hold(pull: &Pull) -> bool {
    let words = |text: &str| format!(" {} ", text.split(|c: char| !c.is_alphanumeric()).collect::<Vec<_>>().join(" "));
    let has = |text: &str, marks: &[&str]| marks.iter().any(|mark| words(text).contains(&format!(" {mark} ")));
    let (title, marks) = (pull.title.to_lowercase(), ["wip", "do not merge", "donotmerge", "dnm"]);
    has(&title, &marks)
        || has(&pull.title, &["HOLD"])
        || ["hold:", "[hold]"].iter().any(|start| title.starts_with(start))
        || pull
            .labels
            .iter()
            .map(|label| label.to_lowercase())
            .any(|label| has(&label, &marks) || has(&label, &["hold"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(state: CheckState) -> Vec<Check> {
        let mut check = Check::default();
        (check.name, check.state) = ("ci".into(), state);
        vec![check]
    }

    #[test]
    fn each_condition_blocks_a_merge_by_itself() {
        use CheckState::*;
        let mut good =
            Facts { is_up_to_date: true, head_checks: check(Passed), base_checks: check(Passed), ..Facts::default() };
        (good.pull.mergeable, good.pull.title, good.pull.author) =
            (Mergeable::Clean, "Hold the lock, wipe it".into(), "Bot".into());
        (good.attribution, good.allowed_attribution) = (vec!["a@h.test".into()], vec!["A@h.test".into()]);
        good.allowed_authors = vec!["bot".into()];
        assert_eq!(judge(&good), Ok(()));
        type Case = (fn(&mut Facts), &'static str);
        let cases: [Case; 21] = [
            (|it| it.tip = "x".into(), "Escalate(\"the branch has"),
            (|it| it.pull.base = "x".into(), "Escalate(\"the pull request now"),
            (|it| it.live = "x".into(), "Escalate(\"its base"),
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
            (|it| (it.head_checks, it.is_vouched_for) = (vec![], true), "not begun"),
            (|it| (it.head_checks, it.base_checks) = Default::default(), "nothing has checked"),
            (|it| it.base_checks = check(Failed), "is red"),
            (|it| it.base_checks = check(Pending), "CI still runs"),
            (|it| it.pull.mergeable = Mergeable::Unknown, "not yet said"),
            (|it| it.pull.mergeable = Mergeable::No("blocked".into()), "blocked"),
            (|it| it.unquiet = 1, "quiet"),
        ];
        for (spoil, expected) in cases {
            let mut facts = good.clone();
            spoil(&mut facts);
            assert!(format!("{:?}", judge(&facts)).contains(expected), "{expected}: {:?}", judge(&facts));
        }
        assert_eq!(judge(&Facts { head_checks: vec![], base_checks: vec![], is_vouched_for: true, ..good }), Ok(()));
    }
}
