//! Every route, with the scope that it needs.

use axum::http::Method;
use skep_store::access::Scope::{Approve, Launch, Operate, Operator, Read};

use crate::route::{ANYONE, Route};
use crate::{
    accounts, approvals, colonies, enrolment, exec, fork, host, installs, launch, launches, ledger,
    logs, maps, network, openapi, people, publishing, recall, resume, session, stream, terminal,
    tokens, upload, work,
};

/// The table from which both the router and the OpenAPI document are made.
#[rustfmt::skip]
pub(super) fn all() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/status", ANYONE, host::status, "Version, counts, capacity and health"),
        Route::new(Method::GET, "/api/overview", Read, host::overview, "The same within your limits, with the freeze and who you are"),
        Route::new(Method::GET, "/api/openapi.json", Read, openapi::document, "This document"),
        Route::new(Method::GET, "/api/metrics", Read, host::metrics, "Metrics for Prometheus"),
        Route::new(Method::GET, "/api/doctor", Operator, host::doctor, "Check that this host can run colonies"),

        Route::new(Method::POST, "/api/session", ANYONE, session::by_link, "Sign in with the code from `skep open`"),
        Route::new(Method::GET, "/api/session", Read, session::caller, "Who is calling"),
        Route::new(Method::DELETE, "/api/session", Read, session::sign_out, "Sign out"),
        Route::new(Method::GET, "/api/sign-in", ANYONE, session::ways, "The ways in which a person can sign in"),
        Route::new(Method::POST, "/api/sign-in/challenge", ANYONE, session::challenge, "Begin to sign in with a passkey"),
        Route::new(Method::POST, "/api/sign-in/passkey", ANYONE, session::by_passkey, "Sign in with a passkey"),
        Route::new(Method::POST, "/api/sign-in/redirect", ANYONE, session::redirect, "Begin to sign in by OpenID Connect"),
        Route::new(Method::POST, "/api/sign-in/provider", ANYONE, session::by_provider, "Sign in with the provider's code"),
        Route::new(Method::GET, "/api/tokens", Read, tokens::list, "List your named tokens; not for a named token"),
        Route::new(Method::POST, "/api/tokens", Read, tokens::mint, "Make a named token; not for a named token"),
        Route::new(Method::DELETE, "/api/tokens/{name}", Read, tokens::revoke, "Revoke a named token; not for a named token"),
        Route::new(Method::GET, "/api/people", Operator, people::list, "List the people"),
        Route::new(Method::POST, "/api/people", Operator, people::set, "Add or change a person; not for a token"),
        Route::new(Method::DELETE, "/api/people/{name}", Operator, people::remove, "Remove a person; not for a token"),
        Route::new(Method::POST, "/api/people/{name}/link", Operator, people::link, "A link that enrols their passkey; not for a token"),
        Route::new(Method::GET, "/api/activity", Read, accounts::activity, "Who did what, the newest first"),
        Route::new(Method::GET, "/api/spend", Read, accounts::spend, "What was spent, in groups"),
        Route::new(Method::GET, "/api/spend.csv", Read, accounts::spend_as_csv, "The same as CSV"),

        Route::new(Method::GET, "/api/launch-options", Launch, launch::options, "The agents on offer, and recent repositories"),
        Route::new(Method::POST, "/api/colonies", Launch, launch::launch, "Launch a colony"),
        Route::new(Method::POST, "/api/launches", Launch, launches::begin, "Launch a colony, without waiting for it"),
        Route::new(Method::GET, "/api/launches", Launch, launches::list, "Your launches that are under way or have failed"),
        Route::new(Method::GET, "/api/launches/{job}", Launch, launches::show, "How far a launch has come"),
        Route::new(Method::DELETE, "/api/launches/{job}", Launch, launches::give_up, "Cancel a launch, or dismiss its failure"),
        Route::new(Method::POST, "/api/launches/{job}/stop", Launch, launches::stop, "Stop its colony, as soon as there is one"),
        Route::new(Method::GET, "/api/colonies", Read, colonies::list, "List colonies, the newest first"),
        Route::new(Method::GET, "/api/stream", Read, stream::all, "Each colony that appears or changes from now on"),
        Route::new(Method::GET, "/api/colonies/{id}", Read, colonies::show, "A colony with its question, boot and totals"),
        Route::new(Method::DELETE, "/api/colonies/{id}", Operator, colonies::remove, "Remove a colony that has ended"),
        Route::new(Method::POST, "/api/colonies/{id}/answer", Operate, colonies::answer, "Answer its question"),
        Route::new(Method::POST, "/api/colonies/{id}/ask", Operate, resume::ask, "Give a follow-up; to resume for it needs launch"),
        Route::new(Method::POST, "/api/colonies/{id}/stop", Operate, colonies::stop, "Stop it, and keep its work"),
        Route::new(Method::POST, "/api/colonies/{id}/resume", Launch, resume::resume, "Start it again"),
        Route::new(Method::POST, "/api/colonies/{id}/fork", Launch, fork::fork, "Copy it, to try another way"),
        Route::new(Method::GET, "/api/colonies/{id}/events", Read, logs::events, "A page of its events; the last by default"),
        Route::new(Method::GET, "/api/colonies/{id}/stream", Read, stream::one, "Its events and changes, as they come"),
        Route::new(Method::GET, "/api/colonies/{id}/output", Read, logs::output, "A piece of its output; the last by default"),
        Route::new(Method::GET, "/api/colonies/{id}/spend", Read, logs::spend, "What it has spent on models, over time"),
        Route::new(Method::GET, "/api/colonies/{id}/network", Read, network::show, "The origins that it reached or was refused"),
        Route::new(Method::POST, "/api/colonies/{id}/allow", Operator, network::allow, "Let it reach more, from its next request"),
        Route::new(Method::POST, "/api/colonies/{id}/deny", Operator, network::deny, "Deny it origins, and close its connections to them"),
        Route::new(Method::POST, "/api/colonies/{id}/lift", Operator, network::lift, "Take back an earlier `deny`"),
        Route::new(Method::GET, "/api/colonies/{id}/terminal", Operate, terminal::open, "A terminal in it, over WebSocket"),
        Route::new(Method::POST, "/api/colonies/{id}/exec", Operate, exec::whole, "Run one command in it"),
        Route::new(Method::POST, "/api/colonies/{id}/exec/stream", Operate, exec::streamed, "The same, with its output as it comes"),

        Route::new(Method::GET, "/api/colonies/{id}/diff", Read, work::diff, "Its work as a patch"),
        Route::new(Method::GET, "/api/colonies/{id}/patch", Read, work::patch, "The whole patch, or one file's, to download"),
        Route::new(Method::GET, "/api/colonies/{id}/files", Read, work::files, "List what it made that is in no diff"),
        Route::new(Method::GET, "/api/colonies/{id}/file", Read, work::file, "A file, or a folder as an archive"),
        Route::new(Method::PUT, "/api/colonies/{id}/file", Operate, upload::put, "Write a file into it"),
        Route::new(Method::GET, "/api/colonies/{id}/export", Read, work::export, "Its record, logs and patch as an archive"),
        Route::new(Method::POST, "/api/colonies/{id}/apply", Operator, publishing::apply, "Bring its work into the checkout"),
        Route::new(Method::GET, "/api/colonies/{id}/report", Read, ledger::report, "Its gates and its entries in the ledger"),
        Route::new(Method::POST, "/api/colonies/{id}/publish", Operate, publishing::publish, "Publish its work"),
        Route::new(Method::POST, "/api/colonies/{id}/merge", Operate, publishing::merge, "Merge it, if the train would"),
        Route::new(Method::POST, "/api/colonies/{id}/update", Launch, publishing::update, "Bring its branch up to date"),
        Route::new(Method::POST, "/api/colonies/{id}/fix", Launch, publishing::fix, "Have its agent fix the failed checks"),
        Route::new(Method::POST, "/api/colonies/{id}/review", Launch, publishing::review, "Have its agent answer the reviews"),
        Route::new(Method::PUT, "/api/target", Operator, publishing::choose_target, "Choose where a fork's pull requests go"),
        Route::new(Method::PUT, "/api/freeze", Operator, ledger::freeze, "Set the no-write switch"),
        Route::new(Method::GET, "/api/ledger", Read, ledger::ledger, "List the ledger's entries; a page may be short before the last"),
        Route::new(Method::GET, "/api/ledger/verification", Read, ledger::verify, "Verify the whole chain afresh"),

        Route::new(Method::POST, "/api/colonies/{id}/approvals", Approve, approvals::request, "Ask a person to approve its work"),
        Route::new(Method::GET, "/api/approvals/{nonce}", Approve, approvals::preview, "What would be approved; spends nothing"),
        Route::new(Method::POST, "/api/approvals/{nonce}", Approve, approvals::grant, "Approve with a passkey, and publish"),
        Route::new(Method::POST, "/api/colonies/{id}/withdraw", Approve, approvals::withdraw, "Stop accepting its workflows"),
        Route::new(Method::GET, "/api/approvers", Operator, enrolment::approvers, "List the passkeys and SSH keys that may approve"),
        Route::new(Method::POST, "/api/enrolment/options", ANYONE, enrolment::enrolment, "What a new passkey needs; spends nothing"),
        Route::new(Method::POST, "/api/enrolment", ANYONE, enrolment::enrol, "Enrol with the code of a link"),

        Route::new(Method::GET, "/api/memory", Read, host::notes, "List the notes that agents proposed"),
        Route::new(Method::PUT, "/api/memory/{note}", Operator, host::review, "Approve or reject a note"),
        Route::new(Method::GET, "/api/maps", Read, maps::list, "The newest architecture map of each repository"),
        Route::new(Method::GET, "/api/recall", Read, recall::search, "Search the conversations of earlier colonies"),

        Route::new(Method::POST, "/api/telemetry/heartbeat", ANYONE, installs::heartbeat, "Take another install's heartbeat, if the receiver is on"),
        Route::new(Method::POST, "/api/telemetry/usage", ANYONE, installs::usage, "Take another install's usage, if the receiver is on"),
        Route::new(Method::GET, "/api/installs", Read, installs::map, "The installs that report to this one, and their usage"),
    ]
}
