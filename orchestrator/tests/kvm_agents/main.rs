//! The real Claude Code and Codex in real colonies, against a stand-in for their models. `make test-agents` runs these.

#[path = "../user/mod.rs"]
mod user;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use user::{Ran, User};

const TASK: &str =
    "Fix it.\nRUN echo fixed >> README.md; echo 'Fix the README' > /harness/out/pr.md; env | grep -e _KEY= -e _TOKEN=";

struct Model(Child);

impl Drop for Model {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A user who has logged in to `agent`, and a model that answers only to their key.
fn logged_in(agent: &str, provider: &str, prefix: &str) -> (User, Model, String) {
    let (user, key) = (User::with(&[]), format!("{prefix}{}", format!("madeUp{}", std::process::id()).repeat(5)));
    let mut python = user.command("python3");
    let mut model =
        Model(python.args(["-c", include_str!("model.py")]).env("KEY", &key).stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(model.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    user.configure(&format!("provider.{provider}.url = 'http://127.0.0.1:{port}'"));
    user.skep(&["run", "--agent", agent, TASK]).ends(2, &format!("skep login {agent}"));

    let mut login = user.skep_command(&["login", agent]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    writeln!(login.stdin.take().unwrap(), "{key}").unwrap();
    Ran::from(login.wait_with_output().unwrap()).ends(0, "stored");
    (user, model, key)
}

/// Returns the colony's id.
fn completes_a_task(user: &User, agent: &str, key: &str) -> String {
    let shown = user.skep(&["run", "--memory", "1500M", "--publish", "--agent", agent, TASK]).ends(0, "pushed").stdout;
    assert!(shown.contains("Result:") && shown.ends_with("= finished\n"), "{shown}");
    let id = user.newest("id");
    let pushed = user.sh(&format!("git -C ../origin.git show --format=%s skep/{id}"));
    assert!(pushed.starts_with("Fix the README") && pushed.ends_with("+fixed\n"), "{pushed}");
    assert_eq!(user.sh(&format!("grep -rl {key} '{}' || true", user.colony_folder().display())), "");
    assert!(user.skep(&["status"]).ok().stdout.contains("models"));
    id
}

#[test]
fn claude_code_completes_a_task_on_a_subscription_and_then_asks_a_question() {
    let (user, _model, key) = logged_in("claude", "anthropic", "sk-ant-oat01-");
    let id = completes_a_task(&user, "claude", &key);
    user.skep(&["ask", "--detach", &id, "ASK"]).ok();
    user.await_status(&id, "waiting");
    user.skep(&["ask", &id, "RECALL"]).ok();
    user.skep(&["answer", &id, "2"]).ok();
    let shown = user.skep(&["attach", &id]).ok().stdout;
    assert!(shown.contains(r#""Which colour?"="Blue""#) && shown.contains("You said: RUN echo fixed"), "{shown}");
}

#[test]
fn codex_completes_a_task_and_remembers_it() {
    let (user, _model, key) = logged_in("codex", "openai", "sk-proj-");
    let id = completes_a_task(&user, "codex", &key);
    let shown = user.skep(&["ask", &id, "RECALL"]).ok().stdout;
    assert!(shown.contains("You said: RUN echo fixed"), "{shown}");
}
