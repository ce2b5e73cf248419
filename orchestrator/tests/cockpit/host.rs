//! The machine on which the server and its colonies run.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use crate::user::{Ran, User};

/// Where skep runs: this host, or a kept lab if the host has no KVM.
pub struct Host<'a> {
    user: &'a User,
    port: u16,
    /// Stops the lab once this process is gone, however it ends.
    janitor: Option<Child>,
    server: Option<(Child, String)>,
}

impl<'a> Host<'a> {
    /// `service_port` is the one port of this machine that skep can reach.
    pub fn new(user: &'a User, port: u16, service_port: u16) -> Self {
        let janitor = skep_vmm::check_kvm().is_err().then(|| {
            let mut janitor = user.command("sh");
            janitor
                .args([
                    "-c",
                    r#"read -r _; "$0" lab --stop"#,
                    env!("CARGO_BIN_EXE_skep"),
                ])
                .process_group(0);
            janitor
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        });
        let host = Self {
            user,
            port,
            janitor,
            server: None,
        };
        if host.janitor.is_some() {
            let forward = format!("--forward={port}");
            let reverse = format!("--reverse={service_port}");
            host.user
                .skep(&["lab", "--keep", "--rw", "..", &forward, &reverse])
                .ok();
        }
        host
    }

    /// Does what a browser's script asks for: `serve`, `kill`, or a shell script.
    pub fn answer(&mut self, request: &str) -> String {
        match request {
            "serve" => self.serve(),
            "kill" => self.kill(),
            script => return Ran::from(self.sh(script).output().unwrap()).ok().stdout,
        }
        String::new()
    }

    fn sh(&self, script: &str) -> Command {
        let mut command = match self.janitor {
            Some(_) => self.user.skep_command(&["lab", "--", "sh"]),
            None => self.user.command("sh"),
        };
        command.args([
            "-ec",
            &format!(r#"PATH=${{0%/*}}:$PATH; {script}"#),
            env!("CARGO_BIN_EXE_skep"),
        ]);
        command.envs(
            ["ANTHROPIC_API_KEY", "RATES_KEY"]
                .map(|name| (name, format!("made-up-{name}").repeat(2))),
        );
        command
    }

    fn serve(&mut self) {
        let mut command = self.sh(&format!(
            "echo $$; exec skep serve --listen 127.0.0.1:{} 2>&1",
            self.port
        ));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        self.server = Some((child, lines.next().unwrap()));
        let said = lines
            .by_ref()
            .inspect(|line| eprintln!("{line}"))
            .find(|line| line.contains("serving"));
        assert!(said.is_some(), "skep serve did not start");
        std::thread::spawn(move || lines.for_each(|line| eprintln!("{line}")));
    }

    fn kill(&mut self) {
        if let Some((mut child, pid)) = self.server.take() {
            let _ = self.sh(&format!("kill -KILL {pid}")).status();
            let _ = child.wait();
        }
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        self.kill();
        match self.janitor.take() {
            Some(mut janitor) => drop(janitor.wait()),
            None => self
                .user
                .colonies()
                .iter()
                .filter(|colony| colony["ended"].is_null())
                .for_each(|colony| {
                    self.user.skep(&["stop", colony["id"].as_str().unwrap()]);
                }),
        }
    }
}

/// Below the range that the kernel hands out, so that no other test takes one while the server is down.
pub fn free_ports() -> [u16; 2] {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first =
        20_000 + (std::process::id() % 10_000) as u16 + TAKEN.fetch_add(100, Ordering::Relaxed);
    let mut free = (first..).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    [(); 2].map(|()| free.next().unwrap())
}
