//! One template serves a loose policy and then a tight one, and is then damaged.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

use super::{NO_SPARE, Start, finish, only_template, run};
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    loose_run: Ran,
    tight_run: Ran,
    inode_kept: bool,
    bytes_kept: bool,
    damage_left: bool,
}

fn story() -> Observed {
    let user = User::with(&[("notes.txt", "private\n")]);
    // Nothing listens there, so the proxy answers 502 if it may dial, and 403 if it may not.
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let origin = format!("http://service.test:{port}");
    let resolve = "service.test=127.0.0.1";
    let script = format!(
        "cat notes.txt || :; touch /data/new && echo wrote; id -u || :; test ! -e /mark; touch /mark
         curl -so /dev/null -w '%{{http_code}}' {origin}"
    );
    fs::create_dir(user.path("data")).unwrap();
    let loose = [
        "--mount",
        "../data:/data:rw",
        "--allow",
        &origin,
        "--resolve",
        resolve,
    ];
    let loose_run = finish(&mut run(&user, &loose, &script), Start::FromTemplate);
    let template = only_template(&user);
    let inode = template.metadata().unwrap().ino();
    let bytes = fs::read(&template).unwrap();

    user.configure("files.mask = ['notes.txt']\ncolony.programs = ['sh', 'cat', 'touch', 'curl']");
    let tight = ["--mount", "../data:/data", "--resolve", resolve];
    let tight_run = finish(&mut run(&user, &tight, &script), Start::FromTemplate);
    let inode_kept = only_template(&user).metadata().unwrap().ino() == inode;
    let bytes_kept = fs::read(&template).unwrap() == bytes;

    user.configure(NO_SPARE);
    File::options()
        .write(true)
        .open(&template)
        .unwrap()
        .write_all_at(&[0xf4; 1 << 20], 1 << 20)
        .unwrap();
    finish(&mut run(&user, &["--no-repo"], "true"), Start::FromTemplate);
    let damage_left = fs::read(only_template(&user)).unwrap()[1 << 20..][..4096] == [0xf4; 4096];
    Observed {
        loose_run,
        tight_run,
        inode_kept,
        bytes_kept,
        damage_left,
    }
}

#[test]
fn a_tighter_policy_holds_on_the_same_template() {
    assert_eq!(STORY.loose_run.stdout, "private\nwrote\n0\n502");
    assert_eq!(STORY.tight_run.stdout, "403");
    assert!(STORY.inode_kept);
}

#[test]
fn a_colony_leaves_its_template_unchanged() {
    assert!(STORY.bytes_kept);
}

#[test]
fn a_damaged_template_is_made_again() {
    assert!(!STORY.damage_left);
}
