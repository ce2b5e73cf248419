//! The Grafana dashboard and the manual, against what is really sent.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Scene;
use crate::collector::{METRICS, items};
use crate::content::{add_call, bodies};

const DASHBOARD: &str = include_str!("../../../packaging/grafana/skep.json");
const MANUAL: &str = include_str!("../../../docs/telemetry.md");

/// What is sent for a job, and then for a run with a model call.
fn everything() -> Vec<Value> {
    let scene = Scene::with_otlp(200, &[]);
    scene.publish();
    add_call(&scene, "small");
    let mut all = bodies(&scene);
    all.extend(scene.collector.taken("traces"));
    all.extend(scene.collector.taken("logs"));
    all
}

/// The names of a metric's series, as Prometheus spells them.
fn series_names(metric: &Value) -> Vec<String> {
    let mut name = metric["name"].as_str().unwrap().replace('.', "_");
    if metric["unit"] == "s" {
        name += "_seconds";
    }
    let endings = if metric["histogram"].is_object() {
        &["_bucket", "_count", "_sum"][..]
    } else if metric["sum"].is_object() {
        &["_total"]
    } else {
        &[""]
    };
    endings
        .iter()
        .map(|ending| format!("{name}{ending}"))
        .collect()
}

/// Each string that is the value of a field with this name, at any depth.
fn strings_at(value: &Value, field: &str) -> BTreeSet<String> {
    let own = value[field].as_str().map(str::to_owned);
    let fields = value.as_object().into_iter().flat_map(|all| all.values());
    let inner = fields.chain(value.as_array().into_iter().flatten());
    inner
        .flat_map(|one| strings_at(one, field))
        .chain(own)
        .collect()
}

#[test]
fn the_dashboard_names_only_metrics_and_labels_that_are_sent() {
    let metrics = items(&everything(), METRICS);
    let labels = strings_at(&Value::from(metrics.clone()), "key");
    let mut sent: BTreeSet<_> = labels.iter().map(|key| key.replace('.', "_")).collect();
    sent.extend(metrics.iter().flat_map(series_names));

    let queries = strings_at(&serde_json::from_str(DASHBOARD).unwrap(), "expr");
    let words = queries
        .iter()
        .flat_map(|query| query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let named: BTreeSet<_> = words
        .filter(|word| word.starts_with("skep") || word.starts_with("gen_ai"))
        .map(str::to_owned)
        .collect();
    assert!(named.len() > 10);
    assert_eq!(Vec::from_iter(named.difference(&sent)), [""; 0]);
}

#[test]
fn the_manual_lists_each_attribute_event_and_metric() {
    let all = Value::from(everything());
    let mut names = strings_at(&all, "key");
    names.extend(strings_at(&all, "eventName"));
    names.extend(
        skep_telemetry::metrics::ALL
            .iter()
            .map(|one| one.name.to_owned()),
    );
    names.retain(|name| !MANUAL.contains(&format!("`{name}`")));
    assert_eq!(names, BTreeSet::new());
}
