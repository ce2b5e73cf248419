//! What holds on both forges.

use serde_json::json;
use skep_forge::{CheckState, ErrorKind, Kind, Mergeable, Pull, PullState};

use crate::forges::eventually;
use crate::{Project, fails, token};

/// More than a page on Gitea. The stand-in for GitHub is told to make its pages smaller.
const MANY: usize = 52;
const BRANCH: &str = "skep/a&b+c#é";

pub fn tell(project: &Project) {
    let head = project.commit(BRANCH, "fix.txt", "first\nsecond\n");
    project.commit("other", "fix.txt", "another\n");
    project.push();
    credentials(project);
    issues(project);
    let pull = drafts(project, &head);
    reviews(project, pull.number);
    statuses(project, &head);
    merges(project, pull);
}

fn credentials(project: &Project) {
    let marked = format!("\u{feff}{}\r\n", project.server.token);
    assert_eq!(project.connect(token(&marked)).default_branch().unwrap(), "main");
    let wrong = "0".repeat(40);
    let refused = project.connect(token(&wrong)).default_branch();
    assert!(!format!("{refused:?}").contains(&wrong));
    fails(refused, ErrorKind::Setup, "wrong or has expired");
    fails(project.forge.issue(999), ErrorKind::Setup, "check that it exists");
}

fn issues(Project { forge, server, .. }: &Project) {
    let issue = forge.file_issue("It \"breaks\"", "On ü\nand \\n").unwrap();
    assert_eq!((&*issue.title, &*issue.body, &issue.author), ("It \"breaks\"", "On ü\nand \\n", &server.user));
    assert!(issue.url.starts_with(&server.url) && issue.url.ends_with("/issues/1"), "{issue:?}");
    assert_eq!(forge.issue(issue.number).unwrap(), issue);
    let said = ["one", "two", "three", "four", "five", "six"];
    said.iter().for_each(|body| forge.comment(issue.number, body).unwrap());
    assert_eq!(forge.comments(issue.number).unwrap().iter().map(|one| &one.body).collect::<Vec<_>>(), said);
    for number in 1..MANY {
        forge.file_issue(&format!("Issue {number}"), "").unwrap();
    }
    assert_eq!(forge.issues_since(4_000_000_000).unwrap(), []);
}

fn drafts(Project { forge, .. }: &Project, head: &str) -> Pull {
    assert_eq!(forge.pull_from(BRANCH, "main").unwrap(), None);
    let draft = forge.open_pull(BRANCH, "main", "Fix", "Why", true).unwrap();
    assert_eq!((&*draft.title, &*draft.branch, &*draft.base, &*draft.head), ("Fix", BRANCH, "main", head));
    assert!(draft.draft && !draft.from_fork && draft.merge_commit.is_none(), "{draft:?}");
    fails(forge.open_pull(BRANCH, "main", "Again", "", true), ErrorKind::Refused, "already exists");
    fails(forge.merge(&draft, "Fix", ""), ErrorKind::Refused, "405");
    let numbers: std::collections::BTreeSet<_> = forge.issues_since(0).unwrap().iter().map(|one| one.number).collect();
    assert_eq!(numbers, (1..=MANY as u64).collect(), "every page, and no pull request");

    forge.edit_pull(&draft, "Fix it", "Because").unwrap();
    let draft = forge.pull_from(BRANCH, "main").unwrap().unwrap();
    assert!(draft.draft && matches!(draft.mergeable, Mergeable::No(_)), "{draft:?}");
    forge.mark_ready(&draft).unwrap();
    let ready = eventually("it to be clean", || forge.pull(draft.number).ok().filter(is_clean));
    assert_eq!((&*ready.title, &*ready.body, ready.draft), ("Fix it", "Because", false));
    ready
}

fn is_clean(pull: &Pull) -> bool {
    pull.mergeable == Mergeable::Clean
}

fn reviews(project: &Project, number: u64) {
    let line = if project.kind == Kind::Gitea { "new_position" } else { "line" };
    let path = format!("/pulls/{number}/reviews");
    let on_line = |body| json!([{"path": "fix.txt", line: 2, "body": body}]);
    project.api("POST", &path, json!({"event": "COMMENT", "body": "Nearly", "comments": on_line("This one")}));
    project.api("POST", &path, json!({"body": "Not submitted", "comments": on_line("Nor this")}));
    project.forge.comment(number, "Thanks").unwrap();
    let all = [project.forge.reviews(number).unwrap(), project.forge.comments(number).unwrap()].concat();
    let read: Vec<_> = all.iter().map(|one| (&*one.body, one.place.as_deref())).collect();
    assert_eq!(read, [("Nearly", None), ("This one", Some("fix.txt:2")), ("Thanks", None)]);
    assert_eq!(all.iter().map(|one| &one.id).collect::<std::collections::BTreeSet<_>>().len(), 3);
}

fn statuses(project: &Project, head: &str) {
    assert_eq!(project.forge.checks(head).unwrap(), []);
    let set = |context: &str, state| {
        let status = json!({"context": context, "state": state, "description": format!("{context} says {state}")});
        project.api("POST", &format!("/statuses/{head}"), status);
    };
    [("lint", "pending"), ("lint", "error"), ("slow", "pending")].into_iter().for_each(|(one, state)| set(one, state));
    (0..MANY).for_each(|number| set(&format!("job {number}"), "success"));
    let mut checks = project.forge.checks(head).unwrap();
    assert_eq!(checks.len(), MANY + 2);
    checks.retain(|check| check.state != CheckState::Passed);
    checks.sort_by_key(|check| check.name.clone());
    assert_eq!(checks.iter().map(|check| check.state).collect::<Vec<_>>(), [CheckState::Failed, CheckState::Pending]);
    assert_eq!(project.forge.log(&checks[0]).unwrap(), "lint says error");
    ["lint", "slow"].into_iter().for_each(|context| set(context, "success"));
}

fn merges(project: &Project, stale: Pull) {
    let forge = &project.forge;
    let closed = forge.open_pull("other", "main", "Closed", "", false).unwrap();
    project.api("PATCH", &format!("/pulls/{}", closed.number), json!({"state": "closed"}));
    assert_eq!(forge.pull_from("other", "main").unwrap().unwrap().state, PullState::Closed);
    let rival = forge.open_pull("other", "main", "Rival", "", false).unwrap();
    assert_eq!(forge.pull_from("other", "main").unwrap().unwrap().number, rival.number);

    let head = project.commit(BRANCH, "more.txt", "more\n");
    project.push();
    let moved = || forge.pull(stale.number).ok().filter(|pull| pull.head == head && is_clean(pull));
    let pull = eventually("the new head", moved);
    // Gitea refuses any merge while it checks for conflicts.
    let merge = |pull: &Pull| {
        let busy = |result: &skep_forge::Result<()>| format!("{result:?}").contains("try again later");
        eventually("a verdict", || Some(forge.merge(pull, "Fix it (#53)", "Because.")).filter(|result| !busy(result)))
    };
    fails(merge(&stale), ErrorKind::Refused, "409");
    let mut unpinned = pull.clone();
    unpinned.head.clear();
    fails(merge(&unpinned), ErrorKind::Refused, "no head");
    merge(&pull).unwrap();
    fails(merge(&pull), ErrorKind::Refused, "405");

    let merged = eventually("the merge", || forge.pull(pull.number).ok().filter(|pull| pull.state != PullState::Open));
    assert_eq!((merged.state, merged.merged_by.as_ref()), (PullState::Merged, Some(&project.server.user)));
    project.git(&["fetch", "origin", "main"]);
    let squashed =
        format!("{} {} Fix it (#53)\n\nBecause.", merged.merge_commit.unwrap(), project.git(&["rev-parse", "main"]));
    let landed = project.git(&["log", "-1", "--format=%H %P %B", "FETCH_HEAD"]);
    assert!(landed.starts_with(&squashed), "{landed}");
    assert_eq!(project.git(&["diff", "FETCH_HEAD", &head]), "");
    eventually("a conflict", || matches!(forge.pull(rival.number).unwrap().mergeable, Mergeable::No(_)).then_some(()));

    assert!(project.git(&["ls-remote", "origin", BRANCH]).starts_with(&head), "the branch is kept");
    project.git(&["push", "origin", "--delete", BRANCH]);
    let numbers = |prefix| forge.pulls(prefix).unwrap().iter().map(|pull| pull.number).collect::<Vec<_>>();
    assert_eq!((numbers("skep/"), numbers("")), (vec![pull.number], vec![rival.number, closed.number, pull.number]));
    assert_eq!(forge.pull_from(BRANCH, "main").unwrap().unwrap().head, head);
}
