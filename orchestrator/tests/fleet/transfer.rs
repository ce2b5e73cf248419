//! `skep export --all` on a hub, and `skep import` on another install.

use std::fs;
use std::sync::LazyLock;

use skep_model::Status;

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};
use crate::{Scene, provider_key, secret_value};

static EXPORT: LazyLock<Export> = LazyLock::new(export);

struct Export {
    id: String,
    archive: Vec<u8>,
}

fn leaked_token() -> String {
    ["ghp", &"a1B2".repeat(9)].join("_")
}

/// The history of a hub that has every kind of key, and one colony.
fn export() -> Export {
    let scene = Scene::new("");
    let mut keeper = scene.launch("--provider anthropic --secret DEPLOY@deploy.test");
    keeper.ask_model().unwrap();
    keeper
        .print(&format!("the token is {}\n", leaked_token()))
        .unwrap();
    keeper
        .upload(&keeper.worktree(), &[], "work.txt", "some work\n")
        .unwrap();
    keeper.end(Status::Done, 0);
    scene.hub.await_end(keeper.id());
    scene.hub.does("export --all --output ../all.tar").ok();
    Export {
        id: keeper.id().to_owned(),
        archive: fs::read(scene.hub.path("all.tar")).unwrap(),
    }
}

fn import(user: &User, archive: &[u8]) -> Ran {
    fs::write(user.path("all.tar"), archive).unwrap();
    user.skep(&["import", "../all.tar"])
}

fn with_import() -> User {
    let user = User::with(&[]);
    import(&user, &EXPORT.archive).ok();
    user
}

/// An archive with one file, whatever its path.
fn archive_with(path: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_size(2);
    header.set_cksum();
    let mut archive = tar::Builder::new(Vec::new());
    archive.append(&header, &b"{}"[..]).unwrap();
    archive.into_inner().unwrap()
}

#[test]
fn an_export_holds_colonies_and_no_credential() {
    for entry in tar::Archive::new(&EXPORT.archive[..]).entries().unwrap() {
        let path = entry.unwrap().path().unwrap().into_owned();
        assert!(
            path.starts_with(&EXPORT.id) && !path.ends_with("spec.json"),
            "{path:?}"
        );
    }
    let text = String::from_utf8_lossy(&EXPORT.archive);
    assert_has(&text, "the token is");
    for secret in [
        leaked_token(),
        provider_key(),
        secret_value(),
        "PRIVATE KEY".to_owned(),
    ] {
        assert_lacks(&text, &secret);
    }
}

#[test]
fn an_imported_colony_shows_its_record_its_log_and_its_diff() {
    let user = with_import();
    assert_eq!(user.newest("status"), "done");
    assert_has(
        &user.skep(&["logs", &EXPORT.id]).ok().stdout,
        "the token is",
    );
    assert_has(&user.skep(&["diff", &EXPORT.id]).ok().stdout, "+some work");
}

#[test]
fn an_imported_colony_is_neither_published_nor_run() {
    let user = with_import();
    for command in ["publish", "resume", "apply"] {
        let ran = user.skep(&[command, &EXPORT.id]);
        assert_ne!(ran.code, Some(0));
        assert_has(&ran.stderr, "imported");
    }
}

#[test]
fn a_second_import_adds_nothing() {
    let user = with_import();
    import(&user, &EXPORT.archive).ok();
    assert_eq!(user.colonies().len(), 1);
}

#[test]
fn an_import_that_was_cut_short_can_be_made_again() {
    let user = User::with(&[]);
    import(&user, &EXPORT.archive[..EXPORT.archive.len() / 2]).ends(2, "cut short");
    assert_eq!(user.colonies().len(), 0);
    import(&user, &EXPORT.archive).ok();
    assert_eq!(user.newest("id"), EXPORT.id);
}

#[test]
fn an_import_takes_no_file_that_an_export_does_not_write() {
    let user = User::with(&[]);
    for path in [
        "0123abcd/spec.json",
        "0123abcd/out/../../../planted",
        "../planted",
    ] {
        import(&user, &archive_with(path)).ends(2, "it holds");
    }
    assert_eq!(user.sh("find .. -name planted -o -name spec.json"), "");
}
