//! One colony's trace, from its queue through its checks to the merge on the real Gitea.

use std::sync::LazyLock;

use serde_json::Value;

use crate::collector::{Collector, attribute, named, settle};
use crate::hosted::Hosted;
use crate::scene::gitea;

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    id: String,
    spans: Vec<Value>,
    logs: Vec<Value>,
    requests_of_idle_train: usize,
}

fn story() -> Observed {
    let gitea = gitea();
    let config = "mode = 'guarded'\ntrain.enabled = true\nchecks.run = ['true']";
    let hosted = Hosted::new(&gitea, "gitea", "traced", config);
    let scene = &hosted.scene;
    let collector = Collector::answering(200);
    scene
        .does(&format!("telemetry on otlp --to {}", collector.url))
        .ok();

    // A lab cannot reach the collector, so there the run's spans wait for the next job.
    let id = hosted.boots(&[
        "run",
        "--publish",
        "--",
        "sh",
        "-c",
        "echo more >> README.md",
    ]);
    scene.does(&format!("publish {id}")).ok();
    settle(scene);
    hosted.report_ci(&format!("skep/{id}"), "pending");
    let before = collector.requests().len();
    scene.does("train").ok();
    settle(scene);
    let requests_of_idle_train = collector.requests().len() - before;

    hosted.merge(&id);
    settle(scene);
    Observed {
        id,
        spans: collector.spans(),
        logs: collector.logs(),
        requests_of_idle_train,
    }
}

#[test]
fn the_run_its_checks_and_its_jobs_are_one_trace() {
    let root = named(&STORY.spans, "colony");
    assert_eq!(attribute(root, "skep.colony.id"), STORY.id);
    for name in ["run", "checks", "publish", "merge"] {
        assert_eq!(named(&STORY.spans, name)["parentSpanId"], root["spanId"]);
    }
    for item in STORY.spans.iter().chain(&STORY.logs) {
        assert_eq!(item["traceId"], root["traceId"]);
    }
}

#[test]
fn each_span_but_the_root_has_one_parent() {
    for span in STORY.spans.iter().filter(|span| span["name"] != "colony") {
        let parents = STORY
            .spans
            .iter()
            .filter(|other| other["spanId"] == span["parentSpanId"]);
        assert_eq!(parents.count(), 1, "{span}");
    }
}

#[test]
fn each_step_of_publishing_is_logged_once() {
    let steps = STORY.logs.iter().map(|log| attribute(log, "skep.step"));
    let steps: Vec<_> = steps.filter(|step| !step.is_empty()).collect();
    assert_eq!(steps, ["commit", "push", "pull-request", "merge"]);
}

#[test]
fn a_round_of_the_train_that_changes_nothing_is_not_reported() {
    assert_eq!(STORY.requests_of_idle_train, 0);
}
