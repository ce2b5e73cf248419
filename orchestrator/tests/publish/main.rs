//! Publishing, through the real binary: to a plain remote, to the real Gitea, and to stand-ins for GitHub and GitLab.

#[path = "../browser/mod.rs"]
mod browser;
#[path = "../api/client.rs"]
mod client;
#[path = "../telemetry/collector.rs"]
mod collector;
#[path = "../forges/mod.rs"]
mod forges;
#[path = "../user/mod.rs"]
mod user;

mod after_the_end;
mod approvals;
mod base;
mod ci;
mod copy;
mod faults;
mod fork;
mod forks;
mod gates;
mod hosted;
mod init;
mod interrupted;
mod jobs;
mod labelled;
mod ledger;
mod lost_store;
mod on_github;
mod on_gitlab;
mod pull_requests;
mod reading;
mod retention;
mod scene;
mod secrets;
mod shown;
mod stacks;
mod stops;
mod traced;
mod webhook;
mod whole;
mod workflows;
