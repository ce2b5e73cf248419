//! Against the stand-in for GitLab.

use serde_json::json;
use skep_forge::{Kind, Merge};

use crate::forges::StandIn;
use crate::{Project, story};

#[test]
fn the_trait_holds_on_gitlab() {
    let gitlab = StandIn::gitlab();
    story::tell(&Project::new(&gitlab, Kind::GitLab, "story"));
}

#[test]
fn no_text_runs_a_quick_action_on_gitlab() {
    const TEXT: &str = "Done.\r\n/merge\n/app\rrove";
    let gitlab = StandIn::gitlab();
    let project = Project::new(&gitlab, Kind::GitLab, "app");
    let forge = &project.forge;
    project.commit("fix", "fix.txt", "fix\n");
    project.push();

    let pull = forge.open_pull("fix", "main", "Fix", TEXT, false).unwrap();
    forge.edit_pull(&pull, "Fix", TEXT).unwrap();
    forge.comment(pull.number, TEXT).unwrap();
    forge.file_issue("Found", TEXT).unwrap();
    assert_eq!(gitlab.violations(), [""; 0]);

    project.api("POST", "/merge_requests/1/notes", json!({"body": TEXT}));
    assert_eq!(
        gitlab.violations().len(),
        1,
        "the stand-in would have noticed"
    );
}

#[test]
fn a_gitlab_project_that_never_squashes_gets_a_merge_commit() {
    let gitlab = StandIn::gitlab();
    let project = Project::new(&gitlab, Kind::GitLab, "app");
    project.api("PUT", "", json!({"squash_option": "never"}));
    let pull = project.open("fix", "fix\n");
    assert_eq!(project.forge.merge(&pull, "Fix", "").unwrap(), Merge::Done);
    assert_eq!(gitlab.git("app", &["rev-parse", "main^2"]), pull.head);
}
