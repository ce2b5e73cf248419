//! Pull requests and the merge train.

use serde_json::{Value, json};

use crate::forges::GitHub;
use crate::hosted::Hosted;
use crate::scene::{Scene, gitea, made_up_token, sql_script};

#[test]
fn on_github_an_app_opens_a_draft_that_only_a_persons_approval_merges() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "train.enabled = true");
    let scene = &hosted.scene;
    let branch = format!("skep/{}", scene.id);
    scene.write("app.pem", &github.app_key()[0].replace('\n', "\r\n"));
    scene.add_config(&format!(
        "forge.'127.0.0.1'.app-id = {}\nforge.'127.0.0.1'.from = 'command:cat ~/app.pem'",
        GitHub::APP
    ));
    scene.as_guest(&format!(
        "mkdir $OUT/findings; printf 'A leak\\n\\nIt logs {}' > $OUT/findings/a.md",
        made_up_token()
    ));
    for _ in 0..2 {
        scene.does("publish ID").ends(0, "to have skep merge it");
    }
    assert_eq!(hosted.pull()["draft"], json!(true));
    assert_eq!(scene.newest("stage"), "open-for-approval");
    let issues = hosted.call("GET", "/issues", Value::Null);
    let filed: Vec<_> = issues
        .as_array()
        .unwrap()
        .iter()
        .filter(|issue| issue["title"] == "A leak")
        .collect();
    assert!(
        filed.len() == 1
            && filed[0]["body"]
                .as_str()
                .unwrap()
                .starts_with("It logs [REDACTED:github-token]"),
        "{issues}"
    );
    scene.as_guest("touch $OUT/report");
    let kept = scene.does("rm ID").ends(2, "/harness/out/report").stderr;
    assert!(
        !kept.contains("findings/a.md"),
        "a finding that was filed keeps its colony: {kept}"
    );

    hosted.report_ci(&branch, "pending");
    scene.does("train").ends(0, "needs a person's approval");
    assert_eq!(hosted.pull()["draft"], true);
    let nonce = scene.does("approve --request ID").ok().stdout;
    scene
        .does(&format!("approve --yes --no-merge {}", nonce.trim()))
        .ends(2, "that request is for: merge");
    scene
        .does("approve --yes ID")
        .ends(0, "its checks still run: ci");
    hosted.report_ci(&branch, "success");
    scene.add_config(&format!("train.deny = ['{}']", github.user.to_uppercase()));
    scene.does("merge --wait 1").ends(3, "`train.deny`");
    scene.sh("sed -i /train.deny/d ~/.config/skep/config.toml");
    scene
        .does_with(&["SKEP_NO_WRITE=1"], "train")
        .ends(3, "SKEP_NO_WRITE");
    scene.does("train").ends(0, "merged");
    let message = github.git("app", &["log", "-1", "--format=%B", "main"]);
    assert!(
        message.contains(" (#1)\n") && message.contains("\nSkep-Ledger: "),
        "{message}"
    );
    assert!(
        scene
            .ledger()
            .contains(&"operator granted merge".to_owned())
    );
    scene.does("ledger verify").ok();
}

#[test]
fn the_train_updates_a_branch_carries_an_approval_over_and_escalates_what_was_not_granted() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "mode = 'guarded'");
    let scene = &hosted.scene;
    let branch = format!("skep/{}", scene.id);
    scene.as_guest("printf 'Work\\n\\nCo-authored-by: Other <other@example.com>' > $OUT/pr.md");
    scene.does("publish ID").ok();
    assert_eq!(hosted.pull()["draft"], false);
    scene
        .does("approve --yes ID")
        .ends(3, "other@example.com is not in `train.attribution`");
    scene.add_config("train.attribution = ['other@example.com', 'operator@localhost']");
    hosted.call("PATCH", "/pulls/1", json!({ "title": "Work and more" }));
    scene
        .does("merge ID")
        .ends(3, "are not those that were granted");
    assert_eq!(scene.newest("status"), "needs-human");
    hosted.call("PATCH", "/pulls/1", json!({ "title": "Work" }));

    scene.sh(&hosted.others_commit("main", "other.txt"));
    scene.does("merge ID").ends(3, "moved the work to main");
    assert_eq!(
        github
            .git("app", &["log", "--format=%p", "-1", &branch])
            .split(' ')
            .count(),
        2
    );
    assert!(
        scene
            .ledger()
            .iter()
            .any(|entry| entry.ends_with("carries over"))
    );
    hosted.report_ci("main", "failure");
    hosted.report_ci(&branch, "success");
    scene.does("merge ID").ends(3, "the base's CI is red");

    // Here the base changes the file that the colony changed, so the patch is another.
    scene.sh(&hosted
        .others_commit("main", "README.md")
        .replace("echo theirs >>", "sed -i '1i theirs'"));
    scene.does("update ID").ok();
    scene.does("merge ID").ends(3, "needs a person's approval");
    let path = scene.path_with_git(
        "ls-remote",
        &format!(
            "(unset $(env | grep -o '^GIT_[A-Z_0-9]*'); {}) >&2; real \"$@\"",
            hosted.others_commit(&branch, "late.txt")
        ),
    );
    scene
        .does_with(&[&path], "approve --yes ID")
        .ends(3, "so the branch is kept");
    assert_eq!(
        github.git("app", &["show", "main:README.md"]),
        "theirs\nhello\nwork"
    );
    assert_eq!(
        github.git("app", &["show", &format!("{branch}:late.txt")]),
        "theirs"
    );
    assert!(
        scene
            .does("ledger reconcile")
            .ends(1, "")
            .stdout
            .contains(&branch)
    );
}

#[test]
fn waiting_for_a_merge_ends_when_the_update_that_it_needs_fails() {
    let github = GitHub::start();
    let hosted = Hosted::new(
        &github,
        "github",
        "app",
        "mode = 'guarded'\ntrain.enabled = true",
    );
    hosted.scene.does("publish ID").ok();
    hosted.scene.sh(&hosted.others_commit("main", "README.md"));
    hosted
        .scene
        .does("merge --wait ID")
        .ends(3, "has no agent and these files did not merge");
}

#[test]
fn a_forge_that_keeps_refusing_a_merge_does_not_make_the_train_fill_the_ledger() {
    let github = GitHub::start();
    let hosted = Hosted::new(
        &github,
        "github",
        "app",
        "mode = 'guarded'\ntrain.enabled = true",
    );
    let scene = &hosted.scene;
    scene.does("publish ID").ok();
    hosted.report_ci(&format!("skep/{}", scene.id), "success");
    github.fail(json!({ "on": "/pulls/1/merge", "times": 3, "status": 405, "message": "A rule forbids it" }));
    for _ in 0..3 {
        scene.does("train").ends(0, "A rule forbids it");
    }
    let ledger = scene.ledger();
    scene.does("train").ends(0, "keeps failing");
    assert_eq!(scene.ledger(), ledger);
    scene.does("merge ID").ends(0, "merged");
}

#[test]
fn an_update_gives_way_to_a_colony_that_is_resumed_meanwhile() {
    let scene = Scene::new("");
    scene.sh("echo theirs > other.txt; git add .; git commit -qm Theirs; git push -q origin main");
    let resume = sql_script("UPDATE colonies SET ticket = ticket + 1");
    let path = scene.path_with_git("fetch", &format!("{resume}; real \"$@\""));
    scene
        .does_with(&[&path], "update ID")
        .ends(2, "was resumed meanwhile");
    scene.as_guest("echo later > later.txt");
    assert_eq!(
        scene.does("diff --name-status ID").ok().stdout,
        "M README.md\nA later.txt\n"
    );
}

#[test]
fn a_title_of_any_length_is_merged_on_gitea() {
    let gitea = gitea();
    let hosted = Hosted::new(&gitea, "gitea", "long", "");
    hosted
        .scene
        .as_guest(&format!("echo {} > $OUT/pr.md", "é".repeat(300)));
    hosted.scene.does("publish ID").ok();
    hosted.report_ci(&format!("skep/{}", hosted.scene.id), "success");
    hosted.scene.does("approve --yes ID").ok();
    hosted.scene.does("merge --wait ID").ends(0, "merged");
}

#[test]
fn a_head_that_moved_after_the_push_opens_no_pull_request_and_a_merge_by_hand_is_not_accounted_for()
{
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    let scene = &hosted.scene;
    let branch = format!("skep/{}", scene.id);
    let others = format!(
        "unset $(env | grep -o '^GIT_[A-Z_0-9]*'); PATH=${{PATH#*:}}; {}",
        hosted.others_commit(&branch, "x")
    );
    let path = scene.path_with_git("push", &format!("real \"$@\" && ({others})"));
    scene
        .does_with(&[&path], "publish ID")
        .ends(3, "has moved since skep pushed it");
    assert_eq!(
        hosted.call("GET", "/pulls?state=all", Value::Null),
        json!([])
    );

    hosted.call(
        "POST",
        "/pulls",
        json!({ "title": "By hand", "head": branch, "base": "main" }),
    );
    hosted.call("PUT", "/pulls/1/merge", json!({ "merge_method": "squash" }));
    assert!(
        scene
            .does("ledger reconcile")
            .ends(1, "")
            .stdout
            .contains("was merged from skep/")
    );
}

#[test]
fn an_ssh_remote_maps_to_its_forge_where_a_branch_that_demands_signatures_takes_the_commit() {
    let gitea = gitea();
    let hosted = Hosted::new(&gitea, "forgejo", "signed", "");
    let scene = &hosted.scene;
    hosted.call(
        "POST",
        "/branch_protections",
        json!({ "rule_name": "skep/*", "enable_push": true, "require_signed_commits": true }),
    );
    scene.sh(&format!(
        "git remote set-url origin {}; git config core.sshCommand '{}'; git config user.email {}",
        gitea.ssh_url("signed"),
        gitea.ssh_command(),
        gitea.email
    ));
    scene.does("publish ID").ends(125, "unverified commit");
    scene.sh(&format!(
        "git config commit.gpgSign true; git config gpg.format ssh; git config user.signingKey {}",
        gitea.ssh_key.display()
    ));
    scene.does("publish ID").ends(0, "/pulls/1");
    let head = hosted.pull()["head"]["sha"].as_str().unwrap().to_owned();
    assert_eq!(
        hosted.call("GET", &format!("/git/commits/{head}"), Value::Null)["commit"]["verification"]
            ["verified"],
        true
    );
}
