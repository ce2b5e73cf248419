//! Set-ups that are ordinary on GitHub.

use serde_json::json;

use crate::forges::GitHub;
use crate::hosted::Hosted;

/// A pull request whose CI is green.
fn ready(github: &GitHub) -> Hosted<'_> {
    let hosted = Hosted::new(
        github,
        "github",
        "app",
        "mode = 'guarded'\ntrain.enabled = true",
    );
    hosted.scene.does("publish ID").ok();
    hosted.report_ci(&format!("skep/{}", hosted.scene.id), "success");
    hosted
}

#[test]
fn a_merge_goes_through_the_queue_and_is_accounted_for() {
    let github = GitHub::start();
    github.set(json!({ "merge_queue": true }));
    let hosted = ready(&github);
    hosted.scene.does("train").ends(0, "merge queue");
    github.end_queues(true);
    hosted.scene.does("train").ends(0, "merged");
    hosted.scene.does("ledger reconcile").ok();
}

#[test]
fn what_the_queue_drops_is_queued_again_only_by_a_person() {
    let github = GitHub::start();
    github.set(json!({ "merge_queue": true }));
    let hosted = ready(&github);
    hosted.scene.does("train").ok();
    github.end_queues(false);
    for _ in 0..2 {
        hosted.scene.does("train").ends(0, "has dropped");
    }
    hosted
        .scene
        .does("merge ID")
        .ends(3, "it is in the forge's merge queue");
}

#[test]
fn a_red_check_on_the_base_that_is_not_required_holds_nothing_up() {
    let github = GitHub::start();
    let hosted = ready(&github);
    github.set(json!({ "required_checks": ["test"] }));
    hosted.report_ci("main", "failure");
    hosted.scene.does("merge ID").ends(0, "merged");
}

#[test]
fn findings_do_not_fail_the_publish_where_issues_are_off() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    hosted.call("PATCH", "", json!({ "has_issues": false }));
    hosted
        .scene
        .as_guest("mkdir $OUT/findings; echo 'A leak' > $OUT/findings/a.md");
    hosted.scene.does("publish ID").ends(0, "issues");
    hosted.scene.does("rm ID").ends(2, "findings/a.md");
}

#[test]
fn an_app_pushes_the_bases_workflow_only_with_that_permission_and_says_so() {
    let github = GitHub::start();
    let hosted = ready(&github);
    let scene = &hosted.scene;
    scene.write("app.pem", &github.app_key()[0]);
    scene.add_config(&format!(
        "forge.'127.0.0.1'.app-id = {}\nforge.'127.0.0.1'.from = 'command:cat ~/app.pem'",
        GitHub::APP
    ));
    let write = "mkdir -p .github/workflows; printf 'on: workflow_dispatch\\njobs: {}\\n' >";
    scene.sh(&hosted
        .others_commit("main", ".github/workflows/ci.yml")
        .replace("echo theirs >>", write));

    let mut granted = json!({ "metadata": "read", "contents": "write", "pull_requests": "write" });
    github.set(json!({ "permissions": granted }));
    scene
        .does("update ID")
        .ends(2, "give it the permission Workflows");
    granted["workflows"] = "write".into();
    github.set(json!({ "permissions": granted }));
    scene.does("update ID").ends(0, "pushed");
}
