//! `skep verify`, as an ordinary user. It makes a network namespace of its own.

use serde_json::Value;

use crate::host::as_ordinary_user;
use crate::user::{Ran, User};

/// By the sandboxes on the host's kernel.
pub const NOT_PROMISED: [&str; 4] = [
    "unlisted programs",
    "exhausting memory",
    "exhausting descriptors",
    "a privileged container",
];

/// The vectors that did not hold in a report that has passed.
#[track_caller]
pub fn open_vectors(report: Ran, sandbox: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&report.ok().stdout).unwrap();
    assert_eq!(report["sandbox"], sandbox);
    let vectors = report["vectors"].as_array().unwrap();
    let not_held = vectors.iter().filter(|vector| vector["verdict"] != "held");
    let names = not_held.map(|vector| vector["vector"].as_str().unwrap().to_owned());
    names.collect()
}

#[test]
fn every_vector_that_the_native_sandbox_promises_holds_for_an_ordinary_user() {
    let user = User::with(&[]);
    let mut verify = as_ordinary_user(&user, "skep");
    verify.args(["verify", "--sandbox", "native", "--json"]);
    let report = verify.output().unwrap().into();
    assert_eq!(open_vectors(report, "native"), NOT_PROMISED);
}
