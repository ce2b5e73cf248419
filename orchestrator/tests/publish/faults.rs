//! The process is killed, or a call fails, before and after each step. A rerun ends with one commit, one pull request,
//! one merge and a true ledger.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::forges::{Gitea, eventually};
use crate::scene::{Scene, gitea};
use crate::user::Ran;

const TRAIN: &str = "mode = 'guarded'\ntrain = { enabled = true, quiet = 0 }";
/// Leaves skep's process id in `~/pid`.
const NOTE_PID: [&str; 3] = ["sh", "-c", "echo $$ > ~/pid; exec \"$0\" \"$@\""];

#[derive(Clone, Copy, Debug)]
struct Fault {
    kills: bool,
    is_after: bool,
}

fn faults() -> impl Iterator<Item = Fault> {
    (0..4).map(|bits| Fault { kills: bits & 1 == 1, is_after: bits & 2 == 2 })
}

#[track_caller]
fn breaks(scene: &Scene, prefix: &[&str], words: &str) {
    let ran = Ran::from(scene.prefixed(prefix, words).output().unwrap());
    assert_ne!(ran.code, Some(0), "{prefix:?} did not stop {words}: {ran:?}");
}

fn break_git(scene: &Scene, subcommand: &str, fault: Fault, words: &str) {
    let script = [(fault.is_after, "real \"$@\"; "), (fault.kills, "kill -9 $(cat ~/pid); "), (true, "exit 1")];
    let path = scene.path_with_git(subcommand, &script.map(|(wanted, step)| if wanted { step } else { "" }).concat());
    breaks(scene, &[&[&*path][..], &NOTE_PID].concat(), words);
}

/// SQLite commits by truncating its journal, so this comes after all transactions before the `nth`, and before that one.
fn break_store(scene: &Scene, nth: usize, kills: bool, words: &str) {
    let inject = format!("inject=ftruncate:{}:when={nth}", if kills { "signal=KILL" } else { "error=EIO" });
    breaks(scene, &["strace", "-o", "/dev/null", "-e", "trace=ftruncate", "-e", &inject], words);
}

#[track_caller]
fn assert_true_ledger(scene: &Scene, once: &[&str]) {
    let ledger = scene.ledger();
    let count = |start: &&str| ledger.iter().filter(|entry| entry.starts_with(start)).count();
    assert!(once.iter().all(|start| count(start) == 1) && !ledger.concat().contains("not by skep"), "{ledger:#?}");
    for command in ["ledger verify", "ledger reconcile"] {
        scene.does(command).ok();
    }
}

/// Has `publishing` go wrong and publishes again; then the same for `merging`.
fn through_to_a_merge(scene: &Scene, gitea: &Gitea, name: &str, publishing: impl Fn(), merging: impl Fn()) {
    let repository = format!("/repos/{}/{name}", gitea.user);
    let get = |path: &str| gitea.api("GET", &format!("{repository}{path}"), Value::Null);
    let commits = |branch: &str| {
        scene.sh(&format!("git fetch -q {} {branch}; git rev-list main..FETCH_HEAD", gitea.push_url(name)))
    };
    publishing();
    scene.does("publish ID").ends(0, "/pulls/1");
    let head = commits(&format!("skep/{}", scene.id));
    assert_eq!((head.lines().count(), get("/pulls?state=all").as_array().unwrap().len()), (1, 1));
    gitea.api(
        "POST",
        &format!("{repository}/statuses/{}", head.trim()),
        json!({ "context": "ci", "state": "success" }),
    );
    eventually("Gitea to test the merge", || (get("/pulls/1")["mergeable"] == true).then_some(()));
    merging();
    scene.does("merge --wait ID").ends(0, "merged");
    assert_eq!((commits("main").lines().count(), &*scene.newest("stage")), (1, "merged"));
    assert_eq!(scene.sh(&format!("git ls-remote {} 'refs/heads/skep/*'", gitea.push_url(name))), "");
    assert_true_ledger(scene, &["proposed", "pushed", "pull request", "merged"]);
}

#[test]
fn a_fault_around_the_commit_or_the_store_leaves_one_commit() {
    let check = |go_wrong: &dyn Fn(&Scene)| {
        let scene = Scene::new("");
        go_wrong(&scene);
        scene.does("publish ID").ok();
        assert_eq!((scene.published().matches("Skep-Ledger").count(), &*scene.newest("stage")), (1, "pushed"));
        assert_true_ledger(&scene, &["proposed", "pushed"]);
    };
    faults().for_each(|fault| check(&|scene| break_git(scene, "commit-tree", fault, "publish ID")));
    for (nth, kills) in (1..=7).flat_map(|nth| [(nth, true), (nth, false)]) {
        check(&|scene| break_store(scene, nth, kills, "publish ID"));
    }
}

#[test]
fn a_fault_around_the_push_the_pull_request_or_the_merge_leaves_one_of_each() {
    let gitea = gitea();
    let scene = |name: &str, url: &str| Scene::new(TRAIN).on(&gitea, "gitea", url, name);
    for (index, fault) in faults().enumerate() {
        let name = format!("push-{index}");
        let pushing = scene(&name, &gitea.url);
        let go_wrong = |words| break_git(&pushing, "push", fault, words);
        through_to_a_merge(&pushing, &gitea, &name, || go_wrong("publish ID"), || go_wrong("merge --wait ID"));

        let (name, relay) = (format!("call-{index}"), Relay::to(gitea.port));
        let calling = scene(&name, &relay.url);
        let go_wrong = |words| {
            *relay.armed.lock().unwrap() = Some((fault, calling.path("pid")));
            breaks(&calling, &NOTE_PID, words);
        };
        through_to_a_merge(&calling, &gitea, &name, || go_wrong("publish ID"), || go_wrong("merge --wait ID"));
    }
    // The pull request's grant is the seventh transaction, and the merge's the first of its own process.
    for (nth, kills) in (1..=3).flat_map(|nth| [(nth, true), (nth, false)]) {
        let name = format!("store-{nth}-{kills}");
        let storing = scene(&name, &gitea.url);
        let go_wrong = |nth, words| break_store(&storing, nth, kills, words);
        through_to_a_merge(
            &storing,
            &gitea,
            &name,
            || go_wrong(6 + nth, "publish ID"),
            || go_wrong(nth, "merge --wait ID"),
        );
    }

    let racing = scene("race", &gitea.url);
    let twice = |words| {
        let both = [(); 2].map(|()| racing.prefixed(&[], words).stderr(Stdio::piped()).spawn().unwrap());
        both.into_iter().for_each(|one| drop(Ran::from(one.wait_with_output().unwrap()).ok()));
    };
    through_to_a_merge(&racing, &gitea, "race", || twice("publish ID"), || twice("merge --wait ID"));
}

/// Stands before Gitea. Once it is armed, it cuts off the next POST to the API.
struct Relay {
    url: String,
    armed: Arc<Mutex<Option<(Fault, PathBuf)>>>,
}

impl Relay {
    fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), armed: Arc::default() };
        let armed = relay.armed.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (armed, server) = (armed.clone(), TcpStream::connect(("127.0.0.1", port)).unwrap());
                thread::spawn(move || pass(&client, &server, &armed));
            }
        });
        relay
    }
}

fn pass(client: &TcpStream, server: &TcpStream, armed: &Mutex<Option<(Fault, PathBuf)>>) {
    let (caught, is_cut) = (Mutex::new(None), AtomicBool::new(false));
    let copy = |mut from: &TcpStream, mut to: &TcpStream, is_answer: bool| {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            let mut caught = caught.lock().unwrap();
            if bytes.starts_with(b"POST /api/") {
                *caught = armed.lock().unwrap().take();
            }
            if let Some((fault, pid)) = caught.take_if(|(fault, _)| fault.is_after == is_answer) {
                let pid = std::fs::read_to_string(pid).unwrap().trim().parse().unwrap();
                fault.kills.then(|| kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap());
                is_cut.store(true, SeqCst);
            }
            drop(caught);
            if is_cut.load(SeqCst) || to.write_all(&bytes[..length]).is_err() {
                break;
            }
        }
        [client, server].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(server, client, true));
        copy(client, server, false);
    });
}
