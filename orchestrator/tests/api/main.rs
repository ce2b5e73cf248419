//! The API, on a host that cannot run colonies. `tests/kvm/api.rs` has the parts that need a live
//! colony.

mod access;
mod amendments;
mod client;
mod drive;
#[path = "../forges/mod.rs"]
mod forges;
mod knowledge;
mod mcp;
mod mcp_client;
mod merge;
mod passkey;
mod people;
mod reading;
#[path = "../sample/mod.rs"]
mod sample;
mod terminal;
mod uhp;
#[path = "../user/mod.rs"]
mod user;
mod walk;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use skep_config::Config;
use skep_model::Folders;
use skep_store::{Colony, StoredSpec};

use crate::client::{Client, Reply, Server};
use crate::sample::Sample;
use crate::user::{Ran, User};

/// Starts a server that can do no harm, whatever it is asked. With no kernel in its cache it starts
/// no VM, and its git speaks to nothing but folders.
fn serve(user: &User) -> Server {
    Server::start(user, |command| {
        command
            .env("SKEP_CACHE", user.path("no-cache"))
            .env("GIT_ALLOW_PROTOCOL", "file")
    })
}

/// Starts a server whose store has the row of one colony, `a1`. That has ended, and has no files.
fn serve_with_row(user: &User) -> Server {
    let server = serve(user);
    // The first read creates the store.
    server.operator.read("/api/colonies");
    add_row(user, "a1", &user.path("repo").display().to_string());
    server
}

/// A spec for the colony of [`serve_with_row`], from the user's config. This makes its folder.
fn spec_of_row(user: &User) -> StoredSpec {
    let folders = Folders {
        config: user.path(".config/skep"),
        state: user.path(".local/state/skep"),
        cache: user.path(".cache/skep"),
    };
    let colony = Colony::at(&folders, "a1");
    fs::create_dir_all(&colony.folder).unwrap();
    let settings = Config::general(&folders).unwrap().settings().unwrap();
    StoredSpec::new(&colony, folders, settings, Vec::new())
}

#[test]
fn a_colony_whose_files_are_gone_is_not_found() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    let reply = server.operator.get("/api/colonies/a1");
    reply.is(404, "files are gone");
}

#[test]
fn a_stream_until_the_end_sends_the_colony_and_closes() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    let mut stream = server.operator.get("/api/colonies/a1/stream?until=end");
    assert_eq!(stream.header("cache-control"), "no-store");
    assert_eq!(stream.header("x-accel-buffering"), "no");
    let names = std::iter::from_fn(|| stream.event()).map(|(name, ..)| name);
    assert_eq!(Vec::from_iter(names), ["colony", "end"]);
}

#[test]
fn a_publish_that_fails_stays_in_the_colonys_jobs() {
    let sample = Sample::restored();
    let id = sample.id("done");
    // The server sees the sample's home where it is, and not where it was made.
    sample.sh(r#"sed -i "s#/srv/user#$HOME#g" ~/.local/state/skep/colonies/*/spec.json"#);
    sample.skep(&["list"]).ok();
    let unclean = "UPDATE colonies SET synced = 0 WHERE id = ?";
    store(&sample).execute(unclean, [&id]).unwrap();
    let server = serve(&sample);
    let colony = format!("/api/colonies/{id}");

    // On a slow host the reply comes before the job's end.
    server
        .operator
        .post(&format!("{colony}/publish"), json!({}));
    wait_for_jobs(&server);

    let job = server.operator.read(&colony)["jobs"][0].take();
    assert_eq!(job["kind"], "publish");
    let error = format!(
        "colony {id} did not stop cleanly, so its files may be incomplete; read its changes, then set `unclean`"
    );
    assert_eq!(job["error"], error);
}

/// These checks share one test, and so one colony, because booting a VM is slow.
#[test]
fn a_colony_that_has_ended_is_read_guarded_approved_and_fuzzed() {
    let user = User::with(&[]);
    user.write("else/.keep", "");
    let script = "echo made > made.txt; echo said; mkdir -p /harness/out/memory/repo; echo Note > /harness/out/memory/repo/a";
    let lab: &[_] = if skep_vmm::check_kvm().is_ok() {
        &[]
    } else {
        &["lab", "--", "skep"]
    };
    user.skep(&[lab, &["run", "--", "sh", "-ec", script]].concat())
        .ok();
    let server = serve(&user);
    let id = user.newest("id");

    reads_one_colony(&server, &id);
    lists_in_pages(&user, &server, &id);
    passkey::enrols_and_approves(&user, &server, &id);
    limits_hide_it_everywhere(&user, &server, &id);
    schemathesis_finds_no_server_error(&user, &server, &id);
    wait_for_jobs(&server);
    drop(server);
    let server = merge::opens_and_merges_a_pull_request(&user, &id);
    server
        .operator
        .send("DELETE", &format!("/api/colonies/{id}?force=true"), "")
        .is(200, "");
    server
        .operator
        .get(&format!("/api/colonies/{id}"))
        .is(404, "no such colony");
}

fn wait_for_jobs(server: &Server) {
    loop {
        let metrics = server.operator.get("/api/metrics").text;
        if metrics.contains("\nskep_jobs 0\n") {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

fn store(user: &User) -> rusqlite::Connection {
    rusqlite::Connection::open(user.path(".local/state/skep/store.sqlite")).unwrap()
}

/// Adds the row of a colony that ended on the repository `origin`.
fn add_row(user: &User, id: &str, origin: &str) {
    let statement = "INSERT INTO colonies (id, created, task, origin, status) VALUES (?1, 1, 'Task ' || ?1, ?2, 'done')";
    store(user).execute(statement, [id, origin]).unwrap();
}

fn ids(page: &Value) -> Vec<&str> {
    page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|colony| colony["id"].as_str().unwrap())
        .collect()
}

fn reads_one_colony(server: &Server, id: &str) {
    let api = &server.operator;
    let at = |rest: &str| format!("/api/colonies/{id}{rest}");

    let shown = api.read(&at(""));
    assert!(
        shown["status"] == "done" && shown["boot"][0]["ms"].as_f64() > Some(0.0),
        "{shown}"
    );
    assert_eq!(api.read(&at("/output"))["text"], "said\n");
    api.get(&at("/diff")).is(200, "+made");
    api.get(&at("/export")).is(200, "work.patch");
    api.post(&at("/answer"), json!({ "text": "1" }))
        .is(409, "waits for no answer");
    api.post(&at("/resume"), json!({}))
        .is(409, "cannot run colonies");
    api.send("PUT", "/api/memory/1", r#"{"review": "approved"}"#)
        .is(200, "Note");
    api.get("/api/memory?review=pending")
        .is(200, r#""items":[]"#);
}

fn lists_in_pages(user: &User, server: &Server, id: &str) {
    let api = &server.operator;
    for id in ["a1", "a2", "a3"] {
        add_row(user, id, "forge.test/acme/one");
    }

    // A colony that appears between two pages does not shift the second.
    let first = api.read("/api/colonies?limit=2");
    add_row(user, "a4", "forge.test/acme-two/one");
    let second = api.read(&format!("/api/colonies?limit=2&after={}", first["next"]));
    assert_eq!(ids(&first), ["a3", "a2"]);
    assert_eq!(ids(&second), ["a1", id]);
    assert_eq!(second["next"], Value::Null);

    assert_eq!(ids(&api.read("/api/colonies?search=TASK%20a2")), ["a2"]);
    store(user)
        .execute("UPDATE colonies SET stage = 'held' WHERE id = 'a1'", [])
        .unwrap();
    assert_eq!(ids(&api.read("/api/colonies?show=needs-person")), ["a1"]);
    let counts = json!({ "total": 5, "queued": 0, "running": 0, "waiting": 0, "needs_person": 1 });
    assert_eq!(server.nobody().read("/api/status")["counts"], counts);
    api.get("/api/metrics")
        .is(200, "\nskep_colonies{status=\"done\"} 4\n");
    api.get("/api/colonies?limit=0").is(400, "from 1 to 200");
}

/// Goes on from the rows that [`lists_in_pages`] has added, and deletes them at its end.
fn limits_hide_it_everywhere(user: &User, server: &Server, id: &str) {
    let acme = server.token(
        user,
        &["acme", "--scope", "launch", "--org", "Forge.test/ACME"],
    );
    assert_eq!(ids(&acme.read("/api/colonies")), ["a3", "a2", "a1"]);
    acme.get("/api/metrics")
        .is(200, "\nskep_colonies{status=\"done\"} 2\n");
    for (path, items) in [
        ("/api/memory", "items"),
        ("/api/ledger", "items"),
        ("/api/launch-options", "repositories"),
    ] {
        assert_eq!(acme.read(path)[items], json!([]), "{path}");
        assert_ne!(server.operator.read(path)[items], json!([]), "{path}");
    }

    let mut own = acme.get("/api/stream");
    let mut all = server.operator.get("/api/stream");
    for (id, origin) in [
        ("b1", "forge.test/other/one"),
        ("b2", "forge.test/acme/two"),
    ] {
        add_row(user, id, origin);
        assert_eq!(all.event().unwrap().2["id"], id);
    }
    assert_eq!(own.event().unwrap().2["id"], "b2");

    launches_only_within_its_folders(user, server);
    launches_only_within_its_organisation(&acme);
    a_budget_keeps_a_token_to_its_own_colonies(user, server, id);

    user.skep(&["token", "revoke", "acme"]).ok();
    add_row(user, "b3", "forge.test/acme/two");
    assert_eq!(own.event(), None);
    store(user)
        .execute("DELETE FROM colonies WHERE id != ?", [id])
        .unwrap();
}

/// Asks to launch an agent with a task, and with the other `fields`.
fn launch(client: &Client, mut fields: Value) -> Reply {
    fields["agent"] = "claude".into();
    fields["task"] = "Do it".into();
    client.post("/api/colonies", fields)
}

fn launches_only_within_its_folders(user: &User, server: &Server) {
    let repo = user.path("repo");
    let part = user.path("repo/part");
    fs::create_dir(&part).unwrap();
    std::os::unix::fs::symlink(&repo, user.path("else/link")).unwrap();
    let elsewhere = user.path("else").display().to_string();
    let inside = part.display().to_string();
    let folders = server.token(
        user,
        &[
            "folders", "--scope", "launch", "--org", &elsewhere, "--org", &inside,
        ],
    );
    for place in [
        json!(repo),
        json!(part),
        json!(user.path("else/link")),
        json!(user.path("else/../repo")),
        json!(null),
    ] {
        launch(&folders, json!({ "repository": place })).is(403, "within its limits");
    }
}

fn launches_only_within_its_organisation(acme: &Client) {
    let url = "https://forge.test/acme/one";
    launch(
        acme,
        json!({ "repository": url, "issue": format!("{url}/issues/1") }),
    )
    .is(409, "cannot run colonies");
    launch(
        acme,
        json!({ "repository": "https://forge.test/other/one" }),
    )
    .is(403, "within its limits");
    launch(
        acme,
        json!({ "repository": url, "issue": "https://forge.test/other/one/issues/1" }),
    )
    .is(403, "limits");
    launch(acme, json!({ "repository": url, "budget": "none" })).is(403, "leave them out");
    launch(acme, json!({ "repository": url, "user": "root" })).is(403, "operator's `user`");
    launch(acme, json!({ "repository": url, "docker": true })).is(403, "leave `docker` out");
    for wider in ["allow", "mount", "secret", "env", "mode", "sandbox"] {
        launch(acme, json!({ "repository": url, wider: "x" })).is(400, "unknown field");
    }
}

fn a_budget_keeps_a_token_to_its_own_colonies(user: &User, server: &Server, id: &str) {
    let rationed = server.token(
        user,
        &["rationed", "--scope", "launch", "--daily-budget", "$1"],
    );
    for (route, body) in [
        ("resume", json!({})),
        ("fork", json!({})),
        ("ask", json!({ "text": "a" })),
        ("answer", json!({ "text": "a" })),
    ] {
        rationed
            .post(&format!("/api/colonies/{id}/{route}"), body)
            .is(403, "only to its own colonies");
    }
}

/// Runs Schemathesis, a fuzzer that makes its requests from the OpenAPI document.
fn schemathesis_finds_no_server_error(user: &User, server: &Server, id: &str) {
    let program = Path::new(&std::env::var_os("SKEP_CACHE").unwrap())
        .join("test-tools/venv/bin/schemathesis");
    assert!(program.exists(), "run scripts/install-test-tools");
    user.write(
        "else/schemathesis.toml",
        &format!("[parameters]\n\"path.id\" = \"{id}\"\n"),
    );
    let mut command = user.command(program);
    command
        .current_dir(user.path("else"))
        .args(["run", &format!("{}/api/openapi.json", server.origin())]);
    command.args([
        "--header",
        &format!("Authorization: {}", server.operator.header("Authorization")),
        "--seed",
        "1",
    ]);
    command.args([
        "--checks",
        "not_a_server_error,response_schema_conformance,content_type_conformance",
    ]);
    command.args([
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "8",
        "--suppress-health-check",
        "all",
    ]);
    // A stream may never end, and deleting the colony would leave the other routes none to use.
    command.args([
        "--request-timeout",
        "300",
        "--exclude-operation-id-regex",
        "stream$|^delete-colonies",
    ]);
    let report = Ran::from(command.output().unwrap()).ok().stdout;
    // Besides those four, it leaves out the route of the document itself.
    let operations = walk::operations(server).len();
    assert!(
        report.contains(&format!("Tested: {}", operations - 5)),
        "{report}"
    );
}
