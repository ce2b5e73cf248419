//! Merge requests, on the stand-in for GitLab.

use serde_json::json;

use crate::forges::StandIn;
use crate::hosted::Hosted;
use crate::scene::Scene;

#[test]
fn a_merge_request_is_opened_and_merged_and_no_text_of_the_guests_is_a_command() {
    let gitlab = StandIn::gitlab();
    let hosted = Hosted::new(&gitlab, "gitlab", "app", "");
    let scene = &hosted.scene;
    scene.as_guest(
        "mkdir $OUT/findings; printf 'Work\\n\\n/merge\\n' | tee $OUT/pr.md > $OUT/findings/a.md",
    );
    scene.does("publish ID").ends(0, "/-/merge_requests/1");
    let head = gitlab.git("app", &["rev-parse", &format!("skep/{}", scene.id)]);
    let report = |state| {
        hosted.call(
            "POST",
            &format!("/statuses/{head}"),
            json!({ "name": "test", "state": state }),
        )
    };

    report("failed");
    scene
        .does("approve --yes ID")
        .ends(0, "its CI is red (test)");
    report("success");
    scene.does("merge ID").ends(0, "merged");
    assert_eq!(
        gitlab.git("app", &["show", "main:README.md"]),
        "hello\nwork"
    );
    scene.does("ledger reconcile").ok();
    assert_eq!(gitlab.violations(), [""; 0]);
}

#[test]
fn the_pipeline_and_all_that_it_includes_are_denied() {
    let scene = Scene::new("");
    scene.move_base(
        "mkdir ci; echo 'include: ci/a.yml' > .gitlab-ci.yml; echo 'include: {local: /deep.yml}' > ci/a.yml; commit",
    );
    for file in [".gitlab-ci.yml", "ci/a.yml", "deep.yml"] {
        scene.as_guest(&format!("echo '# more' >> {file}"));
        scene
            .does("publish ID")
            .ends(3, &format!("--without {file}"));
    }
    scene.as_guest("echo 'a: b' > other.yml");
    scene
        .does("publish ID --without .gitlab-ci.yml --without ci --without deep.yml")
        .ends(0, "pushed");
}
