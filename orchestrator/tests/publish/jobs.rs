//! Publishing as a job: it outlives the command that asked for it, and its end is on record.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use skep_model::Folders;
use skep_store::{JobKind, Jobs};

use crate::forges::eventually;
use crate::scene::{Scene, made_up_token};
use crate::user::Ran;

/// The worker that the process `command` has started.
pub fn worker_of(command: u32) -> Pid {
    eventually("the worker to start", || {
        let children =
            fs::read_to_string(format!("/proc/{command}/task/{command}/children")).ok()?;
        let worker = children.split_whitespace().find(|pid| {
            fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|name| name == "skep-worker\n")
        })?;
        Pid::from_raw(worker.parse().ok()?)
    })
}

/// A job that has been recorded, and for which a test starts the worker itself.
pub struct RecordedJob<'a> {
    scene: &'a Scene,
}

impl<'a> RecordedJob<'a> {
    pub fn new(scene: &'a Scene, kind: JobKind, task: Value) -> Self {
        let folders = Folders {
            config: scene.path(".config/skep"),
            state: scene.path(".local/state/skep"),
            cache: std::env::var_os("SKEP_CACHE").map_or(scene.path(".cache/skep"), Into::into),
        };
        let job = Jobs::open(&folders)
            .unwrap()
            .add(kind, Some(&scene.id))
            .unwrap();
        let actor = json!({ "via": "skep" });
        let assignment = json!({ "folders": folders, "actor": actor, "job": job, "task": task });
        scene.write("assignment.json", &assignment.to_string());
        Self { scene }
    }

    /// The command `env PREFIX skep worker`, for this job.
    pub fn worker(&self, prefix: &[&str]) -> Command {
        let mut command = self.scene.prefixed(prefix, "worker");
        command.stdin(File::open(self.scene.path("assignment.json")).unwrap());
        command
    }
}

/// A `skep publish` whose worker waits for the colony's lock.
struct HeldUp {
    scene: Scene,
    command: Child,
    worker: Pid,
    lock: File,
}

impl HeldUp {
    fn new() -> Self {
        let scene = Scene::new("");
        let path = format!(".local/state/skep/colonies/{}/publishing", scene.id);
        let lock = File::create(scene.path(&path)).unwrap();
        lock.lock().unwrap();
        let mut publish = scene.prefixed(&["--default-signal"], "publish ID");
        let command = publish.stderr(Stdio::piped()).spawn().unwrap();
        let worker = worker_of(command.id());
        Self {
            scene,
            command,
            worker,
            lock,
        }
    }
}

/// The colony's jobs, as `skep status --json` shows them.
fn jobs(scene: &Scene) -> Value {
    let status: Value = serde_json::from_str(&scene.does("status --json ID").ok().stdout).unwrap();
    status["jobs"].clone()
}

#[test]
fn a_job_goes_on_when_the_command_that_asked_for_it_is_killed() {
    let HeldUp {
        scene,
        mut command,
        lock,
        ..
    } = HeldUp::new();
    command.kill().unwrap();
    command.wait().unwrap();
    assert_eq!(jobs(&scene)[0]["kind"], "publish");

    lock.unlock().unwrap();
    eventually("the job to end", || {
        (jobs(&scene) == json!([])).then_some(())
    });
    assert_eq!(scene.newest("stage"), "pushed");
}

#[test]
fn ctrl_c_cancels_the_job() {
    let HeldUp {
        scene,
        command,
        lock: _lock,
        ..
    } = HeldUp::new();
    kill_process(Pid::from_child(&command), Signal::INT).unwrap();
    Ran::from(command.wait_with_output().unwrap()).ends(130, "the work is kept");
    assert_eq!(jobs(&scene)[0]["error"], "the publish job was stopped");
}

#[test]
fn stopping_a_colony_cancels_its_job() {
    let HeldUp {
        scene,
        command,
        lock: _lock,
        ..
    } = HeldUp::new();
    scene.does("stop ID").ok();
    Ran::from(command.wait_with_output().unwrap()).ends(125, "the publish job was stopped");
}

#[test]
fn a_command_whose_worker_is_killed_says_so() {
    let HeldUp {
        scene: _scene,
        command,
        worker,
        lock: _lock,
    } = HeldUp::new();
    kill_process(worker, Signal::KILL).unwrap();
    Ran::from(command.wait_with_output().unwrap()).ends(125, "worker was killed");
}

#[test]
fn status_says_why_a_job_failed_until_a_later_one_succeeds() {
    let scene = Scene::new("");
    let path = scene.path_with_git("push", "echo the remote is on fire >&2; exit 1");
    assert_ne!(scene.does_with(&[&path], "publish ID").code, Some(0));
    let status = scene.does("status ID").ok().stdout;
    assert!(status.contains("the remote is on fire"), "{status}");

    scene.does("publish ID").ok();
    assert_eq!(jobs(&scene), json!([]));
}

#[test]
fn a_push_that_ssh_refuses_says_that_there_is_no_agent() {
    let scene = Scene::new("");
    let refusal = "echo 'git@forge.test: Permission denied (publickey).' >&2; exit 128";
    let path = scene.path_with_git("push", refusal);
    let said = scene.does_with(&[&path], "publish ID").stderr;
    assert!(said.contains("has no SSH agent"), "{said}");
}

#[test]
fn each_signer_is_a_confined_process_of_its_own() {
    let scene = Scene::new("");
    let list_siblings = r#"for pid in $(cat /proc/$PPID/task/*/children); do
            echo $(tr '\0' ' ' < /proc/$pid/cmdline) $(grep Seccomp: /proc/$pid/status) >&2
        done; exit 1"#;
    let path = scene.path_with_git("push", list_siblings);
    let said = scene.does_with(&[&path], "publish ID").stderr;
    for role in ["proposer", "executor"] {
        let confined = format!("signer {role} Seccomp: 2");
        assert!(said.contains(&confined), "{said}");
    }
}

#[test]
fn a_second_worker_for_a_job_does_nothing() {
    let scene = Scene::new("");
    let task = json!({ "Publish": { "id": scene.id, "unclean": false } });
    let job = RecordedJob::new(&scene, JobKind::Publish, task);
    Ran::from(job.worker(&[]).output().unwrap()).ok();
    let after_first = scene.published();
    assert!(after_first.contains("Skep-Ledger"));

    scene.as_guest("echo more >> README.md");
    Ran::from(job.worker(&[]).output().unwrap()).ok();
    assert_eq!(scene.published(), after_first);
}

#[test]
fn a_jobs_record_holds_no_secret() {
    let scene = Scene::new("");
    let token = made_up_token();
    // The check is announced before its colony fails to start or runs.
    scene.add_config(&format!("checks.run = ['false {token}']"));
    let said = scene.does("publish ID").stderr;
    assert!(said.contains("running the checks"), "{said}");

    let stored = fs::read(scene.path(".local/state/skep/jobs.sqlite")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains(&token));
}

#[test]
fn a_damaged_table_of_jobs_keeps_nobody_from_a_colony() {
    let scene = Scene::new("");
    scene.write(".local/state/skep/jobs.sqlite", &"rubbish".repeat(1000));
    scene.does("status ID").ends(0, "jobs.sqlite is damaged");
}
