//! The real agents in real colonies, against a stand-in for their models. `make test-agents` runs these.

mod claude;
mod claude_background;
mod codex;
mod gemini;
mod headroom;
mod later_turns;
mod opencode;
mod screen;
#[path = "../kvm/story.rs"]
mod story;
mod task;
#[path = "../user/mod.rs"]
mod user;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use user::{Ran, User};

struct Model(Child);

impl Drop for Model {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn made_up(prefix: &str) -> String {
    format!(
        "{prefix}{}",
        format!("madeUp{}", std::process::id()).repeat(5)
    )
}

/// A user whose `provider` is at `path` of a model that answers only to `key`.
fn with_model(provider: &str, path: &str, key: &str, config: &str) -> (User, Model) {
    let user = User::with(&[]);
    let mut python = user.command("python3");
    let mut model = Model(
        python
            .args(["-c", include_str!("model.py")])
            .env("KEY", key)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let port = BufReader::new(model.0.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    user.configure(&format!(
        "provider.{provider}.url = 'http://127.0.0.1:{port}{path}'\n{config}"
    ));
    (user, model)
}

fn log_in(user: &User, agent: &str, given: &str) -> Ran {
    let mut login = user
        .skep_command(&["login", agent])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(login.stdin.take().unwrap(), "{given}").unwrap();
    login.wait_with_output().unwrap().into()
}
