//! What holds on every forge, told as the life of one pull request. Each step builds on those
//! before it.

use std::collections::BTreeSet;

use serde_json::json;
use skep_forge::{CheckState, ErrorKind, Kind, Mergeable, Pull, PullState, Requests, Settings};

use crate::forges::eventually;
use crate::{Project, fails, states, token};

/// More than a page on Gitea. The stand-in for GitHub is told to make its pages smaller.
const MANY: usize = 52;
/// A name with characters that a URL must escape.
const BRANCH: &str = "skep/a&b+c#é";

pub fn tell(project: &Project) {
    let head = project.commit(BRANCH, "fix.txt", "first\nsecond\n");
    project.commit("other", "fix.txt", "another\n");
    project.push();

    a_token_is_trimmed(project);
    a_wrong_token_is_refused_and_not_repeated(project);
    a_missing_issue_is_named(project);
    an_issue_and_its_comments_read_back(project);
    for number in 1..MANY {
        let title = format!("Issue {number}");
        project.forge.file_issue(&title, "").unwrap();
    }

    let draft = a_draft_opens_once_and_cannot_be_merged(project, &head);
    issues_are_listed_from_every_page_without_pull_requests(project);
    let ready = a_draft_stays_one_until_it_is_marked_ready(project, &draft);
    submitted_reviews_read_back(project, ready.number);
    each_context_has_its_latest_status(project, &ready);

    let (closed, rival) = an_open_pull_request_comes_before_a_closed_one(project);
    let pull = a_merge_is_pinned_to_the_head(project, &ready);
    a_merge_is_a_squash_that_keeps_the_branch(project, &pull);
    a_conflict_is_reported(project, &rival);

    // A pull request is still found by its branch once that has been deleted.
    project.git(&["push", "origin", "--delete", BRANCH]);
    assert_eq!(pull_numbers(project, "skep/"), [pull.number]);
    let newest_first = [rival.number, closed.number, pull.number];
    assert_eq!(pull_numbers(project, ""), newest_first);
    let found = project.forge.pull_from(BRANCH, "main").unwrap().unwrap();
    assert_eq!(found.head, pull.head);

    a_label_names_who_added_it(project);
    a_pull_request_is_moved_to_another_base(project);
    a_pull_request_comes_from_a_fork(project);
}

fn a_label_names_who_added_it(project: &Project) {
    let forge = &project.forge;
    assert_eq!(forge.issues_labelled("skep").unwrap(), []);
    if project.kind == Kind::Gitea {
        project.api(
            "POST",
            "/labels",
            json!({"name": "skep", "color": "#e09b1a"}),
        );
    }
    match project.kind {
        Kind::GitLab => project.api("PUT", "/issues/2", json!({"add_labels": "skep"})),
        _ => project.api("POST", "/issues/2/labels", json!({"labels": ["skep"]})),
    };
    assert_eq!(
        forge.issues_labelled("skep").unwrap(),
        [forge.issue(2).unwrap()]
    );
    assert_eq!(
        forge.labelling(2, "skep").unwrap().unwrap().by,
        project.server.user
    );
    assert_eq!(forge.labelling(3, "skep").unwrap(), None);
}

fn a_pull_request_is_moved_to_another_base(project: &Project) {
    let forge = &project.forge;
    project.commit("below", "below.txt", "below\n");
    project.commit("above", "above.txt", "above\n");
    project.git(&["push", "origin", "below", "above"]);
    let pull = forge
        .open_pull("above", "below", "Above", "Why", false)
        .unwrap();
    assert!(forge.has_pulls_into("below").unwrap());

    forge.retarget(&pull, "main").unwrap();
    let moved = forge.pull(pull.number).unwrap();
    assert_eq!((&*moved.base, &*moved.body), ("main", "Why"));
    assert!(!forge.has_pulls_into("below").unwrap());
    what_cannot_be_requested_keeps_nothing_else_from_it(project, &moved);
}

fn what_cannot_be_requested_keeps_nothing_else_from_it(project: &Project, pull: &Pull) {
    let requests = Requests {
        reviewers: vec!["nobody".into()],
        labels: vec!["skep".into()],
        assignees: vec![project.server.user.clone()],
    };
    let unmet = project.forge.request(pull, &requests).unwrap();
    assert!(
        unmet.len() == 1 && unmet[0].starts_with("nobody "),
        "{unmet:?}"
    );
    assert_eq!(project.forge.pull(pull.number).unwrap().labels, ["skep"]);
}

fn a_pull_request_comes_from_a_fork(project: &Project) {
    let Project { server, kind, .. } = project;
    server.fork("story", "ours");
    let fork = skep_forge::connect(
        *kind,
        &server.url,
        "ours/story",
        token(&server.token),
        Settings::default(),
    );
    assert_eq!(
        fork.unwrap().repository().unwrap().parent.as_ref(),
        Some(&project.name)
    );

    let forge = project.connect_with(Settings {
        fork: Some("ours/story".into()),
        ..Settings::default()
    });
    // The parent has a pull request from its own branch of this name.
    assert_eq!(forge.pull_from("above", "main").unwrap(), None);
    let pull = forge
        .open_pull("above", "main", "Forked", "", false)
        .unwrap();
    assert!(
        pull.from_fork && pull.url.contains(&project.name),
        "{pull:?}"
    );
    assert_eq!(
        forge.pull_from("above", "main").unwrap().unwrap().number,
        pull.number
    );
}

fn pull_numbers(project: &Project, branch_prefix: &str) -> Vec<u64> {
    let pulls = project.forge.pulls(branch_prefix).unwrap();
    pulls.iter().map(|pull| pull.number).collect()
}

/// Reads a pull request again and again, until `is_reached` holds for it.
fn wait_for(
    project: &Project,
    number: u64,
    what: &str,
    is_reached: impl Fn(&Pull) -> bool,
) -> Pull {
    eventually(what, || project.forge.pull(number).ok().filter(&is_reached))
}

fn is_clean(pull: &Pull) -> bool {
    pull.mergeable == Mergeable::Clean
}

fn a_token_is_trimmed(project: &Project) {
    let padded = format!(" {}\r\n", project.server.token);
    let forge = project.connect(token(&padded));
    assert_eq!(forge.repository().unwrap().default_branch, "main");
}

fn a_wrong_token_is_refused_and_not_repeated(project: &Project) {
    let wrong = "0".repeat(40);
    let refused = project.connect(token(&wrong)).repository();
    assert!(!format!("{refused:?}").contains(&wrong));
    fails(refused, ErrorKind::Setup, "wrong or has expired");
}

fn a_missing_issue_is_named(Project { forge, .. }: &Project) {
    fails(forge.issue(999), ErrorKind::Setup, "check that it exists");
}

fn an_issue_and_its_comments_read_back(project: &Project) {
    let Project { forge, server, .. } = project;
    let issue = forge.file_issue("It \"breaks\"", "On ü\nand \\n").unwrap();
    assert_eq!(issue.title, "It \"breaks\"");
    assert_eq!(issue.body, "On ü\nand \\n");
    assert_eq!(issue.author, server.user);
    assert!(issue.url.starts_with(&server.url), "{issue:?}");
    assert!(issue.url.ends_with("/issues/1"), "{issue:?}");
    assert_eq!(forge.issue(issue.number).unwrap(), issue);

    let written = ["one", "two", "three", "four", "five", "six"];
    for body in written {
        let list = if server.is_gitlab() {
            "notes"
        } else {
            "comments"
        };
        project.api("POST", &format!("/issues/1/{list}"), json!({"body": body}));
    }
    let comments = forge.issue_comments(issue.number).unwrap();
    let read: Vec<_> = comments.iter().map(|comment| &comment.body).collect();
    assert_eq!(read, written);
}

fn a_draft_opens_once_and_cannot_be_merged(Project { forge, .. }: &Project, head: &str) -> Pull {
    assert_eq!(forge.pull_from(BRANCH, "main").unwrap(), None);
    let draft = forge.open_pull(BRANCH, "main", "Fix", "Why", true).unwrap();
    assert_eq!(draft.title, "Fix");
    assert_eq!(draft.branch, BRANCH);
    assert_eq!(draft.base, "main");
    assert_eq!(draft.head, head);
    assert_eq!(draft.merge_commit, None);
    assert!(draft.draft, "{draft:?}");
    assert!(!draft.from_fork, "{draft:?}");

    let again = forge.open_pull(BRANCH, "main", "Again", "", true);
    fails(again, ErrorKind::Refused, "already exists");
    fails(forge.merge(&draft, "Fix", ""), ErrorKind::Refused, "405");
    draft
}

fn issues_are_listed_from_every_page_without_pull_requests(Project { forge, .. }: &Project) {
    assert_eq!(forge.issues_since(4_000_000_000).unwrap(), []);
    let issues = forge.issues_since(0).unwrap();
    let numbers: BTreeSet<_> = issues.iter().map(|issue| issue.number).collect();
    assert_eq!(numbers, (1..=MANY as u64).collect());
}

fn a_draft_stays_one_until_it_is_marked_ready(project: &Project, draft: &Pull) -> Pull {
    let forge = &project.forge;
    forge.edit_pull(draft, "Fix it", "Because").unwrap();
    let edited = forge.pull_from(BRANCH, "main").unwrap().unwrap();
    assert!(edited.draft, "{edited:?}");
    assert!(matches!(edited.mergeable, Mergeable::No(_)), "{edited:?}");

    forge.mark_ready(&edited).unwrap();
    let ready = wait_for(project, edited.number, "it to be clean", is_clean);
    assert_eq!(ready.title, "Fix it");
    assert_eq!(ready.body, "Because");
    assert!(!ready.draft);
    ready
}

fn post_reviews(project: &Project, number: u64) {
    let line = match project.kind {
        Kind::Gitea => "new_position",
        Kind::GitHub => "line",
        Kind::GitLab => {
            let position = json!({"new_path": "fix.txt", "new_line": 2});
            for note in [
                json!({"body": "This one", "position": position}),
                json!({"body": "Nearly"}),
                json!({"body": "Only for members", "internal": true}),
            ] {
                project.api(
                    "POST",
                    &format!("/merge_requests/{number}/discussions"),
                    note,
                );
            }
            return;
        }
    };
    let on_line = |body| json!([{"path": "fix.txt", line: 2, "body": body}]);
    let submitted = json!({"event": "COMMENT", "body": "Nearly", "comments": on_line("This one")});
    let pending = json!({"body": "Not submitted", "comments": on_line("Nor this")});
    for review in [submitted, pending] {
        project.api("POST", &format!("/pulls/{number}/reviews"), review);
    }
}

fn submitted_reviews_read_back(project: &Project, number: u64) {
    post_reviews(project, number);
    project.forge.comment(number, "Thanks").unwrap();

    let mut all = project.forge.reviews(number).unwrap();
    all.extend(project.forge.comments(number).unwrap());
    let read: Vec<_> = all
        .iter()
        .map(|comment| (comment.body.as_str(), comment.place.as_deref()))
        .collect();
    let mut expected = [
        ("Nearly", None),
        ("This one", Some("fix.txt:2")),
        ("Thanks", None),
    ];
    // GitLab's review has no body of its own.
    if project.kind == Kind::GitLab {
        expected.swap(0, 1);
    }
    assert_eq!(read, expected);
    let ids: BTreeSet<_> = all.iter().map(|comment| &comment.id).collect();
    assert_eq!(ids.len(), 3);
}

fn set_status(project: &Project, head: &str, context: &str, state: &str) {
    let description = format!("{context} says {state}");
    let status = match project.kind {
        Kind::GitLab => {
            json!({"name": context, "state": state.replace("error", "failed"), "description": description})
        }
        _ => json!({"context": context, "state": state, "description": description}),
    };
    project.api("POST", &format!("/statuses/{head}"), status);
}

fn each_context_has_its_latest_status(project: &Project, pull: &Pull) {
    let head = &pull.head;
    assert_eq!(project.forge.checks(pull).unwrap(), []);
    set_status(project, head, "lint", "pending");
    set_status(project, head, "lint", "error");
    set_status(project, head, "slow", "pending");
    for number in 0..MANY {
        set_status(project, head, &format!("job {number}"), "success");
    }

    let mut checks = project.forge.checks(pull).unwrap();
    assert_eq!(checks.len(), MANY + 2);
    checks.retain(|check| check.state != CheckState::Passed);
    checks.sort_by_key(|check| check.name.clone());
    assert_eq!(states(&checks), [CheckState::Failed, CheckState::Pending]);
    assert_eq!(project.forge.log(&checks[0]).unwrap(), "lint says error");

    set_status(project, head, "lint", "success");
    set_status(project, head, "slow", "success");
}

/// Returns the closed and the open pull request from the branch "other".
fn an_open_pull_request_comes_before_a_closed_one(project: &Project) -> (Pull, Pull) {
    let forge = &project.forge;
    let open = |title| forge.open_pull("other", "main", title, "", false).unwrap();
    let find = || forge.pull_from("other", "main").unwrap().unwrap();

    let closed = open("Closed");
    let number = closed.number;
    match project.kind {
        Kind::GitLab => project.api(
            "PUT",
            &format!("/merge_requests/{number}"),
            json!({"state_event": "close"}),
        ),
        _ => project.api(
            "PATCH",
            &format!("/pulls/{number}"),
            json!({"state": "closed"}),
        ),
    };
    assert_eq!(find().state, PullState::Closed);

    let rival = open("Rival");
    assert_eq!(find().number, rival.number);
    (closed, rival)
}

/// Moves the branch on, and returns the pull request at its new head, which it has merged.
fn a_merge_is_pinned_to_the_head(project: &Project, stale: &Pull) -> Pull {
    let head = project.commit(BRANCH, "more.txt", "more\n");
    project.push();
    let pull = wait_for(project, stale.number, "the new head", |pull| {
        pull.head == head && is_clean(pull)
    });
    let mut unpinned = pull.clone();
    unpinned.head.clear();

    let merge = |pull| project.merge_when_checked(pull, "Fix it (#53)", "Because.");
    fails(merge(stale), ErrorKind::Refused, "409");
    fails(merge(&unpinned), ErrorKind::Refused, "no head");
    merge(&pull).unwrap();
    fails(merge(&pull), ErrorKind::Refused, "405");
    pull
}

fn a_merge_is_a_squash_that_keeps_the_branch(project: &Project, pull: &Pull) {
    let merged = wait_for(project, pull.number, "the merge", |pull| {
        pull.state != PullState::Open
    });
    assert_eq!(merged.state, PullState::Merged);
    assert_eq!(merged.merged_by.as_ref(), Some(&project.server.user));

    project.git(&["fetch", "origin", "main"]);
    let commit = merged.merge_commit.unwrap();
    let parent = project.git(&["rev-parse", "main"]);
    let squashed = format!("{commit} {parent} Fix it (#53)\n\nBecause.");
    let landed = project.git(&["log", "-1", "--format=%H %P %B", "FETCH_HEAD"]);
    assert!(landed.starts_with(&squashed), "{landed}");
    assert_eq!(project.git(&["diff", "FETCH_HEAD", &pull.head]), "");

    let branch = project.git(&["ls-remote", "origin", BRANCH]);
    assert!(branch.starts_with(&pull.head), "the branch is kept");
}

fn a_conflict_is_reported(project: &Project, rival: &Pull) {
    wait_for(project, rival.number, "a conflict", |pull| {
        matches!(pull.mergeable, Mergeable::No(_))
    });
}
