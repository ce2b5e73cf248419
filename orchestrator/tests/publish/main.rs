//! Publishing, through the real binary: to a plain remote, to the real Gitea, and to a stand-in for GitHub.

#[path = "../forges/mod.rs"]
mod forges;
#[path = "../user/mod.rs"]
mod user;

mod approvals;
mod faults;
mod gates;
mod ledger;
mod pull_requests;
mod scene;
mod whole;
