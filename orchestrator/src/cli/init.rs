//! `skep init`: from nothing to a first agent run.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;

use clap::ValueEnum;
use skep_assets::Recipe;
use skep_secrets::{Secret, Store, read_value};

use super::login::{self, Agent};
use crate::assets;
use crate::config::{self, Config};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::gateway::Mark;
use crate::link::this_program;
use crate::text::say;

/// A terminal's own limit on a line.
const MAX_ANSWER: u64 = 4096;
const GITHUB: &str = "github.com";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The agent to set up. Its key comes from its variable, the secret store or a prompt [default: claude]
    #[arg(long, ignore_case = true)]
    agent: Option<Agent>,
    /// How far you trust its provider with sensitive files: none, vetted or trusted [default: as it is]
    #[arg(long)]
    mark: Option<Mark>,
    /// The forge to open pull requests on: github.com, or the URL of another. Its token comes as the key does
    #[arg(long, value_name = "HOST|URL", value_parser = forge)]
    forge: Option<Forge>,
    /// What that other forge runs
    #[arg(long, ignore_case = true, requires = "forge")]
    forge_kind: Option<Kind>,
    /// Run this task at the end, in the current repository
    #[arg(long)]
    task: Option<String>,
    /// Ask nothing, even on a terminal
    #[arg(long)]
    no_input: bool,
    /// Keep secrets in a file of mode 0600, even where a Secret Service answers
    #[arg(long)]
    plain_text: bool,
}

#[derive(Clone)]
struct Forge {
    host: String,
    url: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Github,
    Gitea,
    Forgejo,
}

/// Asks on a terminal, and elsewhere takes each default.
struct Questions {
    asks: bool,
    store: Store,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let config = Config::general(&folders)?;
    let needs_lab = !skep_lab::inside() && skep_vmm::check_kvm().is_err();
    // No Secret Service answers in the lab.
    let store = Store::open(&folders.config);
    let store = if args.plain_text || needs_lab { store.file_only() } else { store };
    let user = Questions { asks: !args.no_input && io::stdin().is_terminal(), store };

    let agent = user.ask(args.agent, "Agent: claude or codex", "claude", |text| Agent::from_str(text, true))?;
    let provider = agent.provider();
    let key = user.secret(crate::gateway::key_names(provider))?;
    let marked: Mark = config.one(&format!("provider.{provider}.mark"))?;
    let question = format!(
        "A provider sees files such as infra/ and *.pem only if you mark it trusted.\n\
         Mark of {provider}: none, vetted or trusted"
    );
    let mark = user.ask(args.mark, &question, &marked.to_string(), str::parse)?;

    let mut settings = Vec::from_iter((mark != marked).then(|| (["provider", provider, "mark"], mark.to_string())));
    let question = "Forge for pull requests: github.com, or the URL of another";
    let forge = user.ask(args.forge.map(Some), question, "none", |text| unless_none(text).map(forge).transpose())?;
    let mut token = None;
    if let Some(Forge { host, url }) = &forge {
        let name = config.maybe(&format!("forge.{host}.secret"))?.unwrap_or_else(|| token_name(host));
        if host != GITHUB {
            let question = "It runs github, gitea or forgejo";
            let known = config.maybe::<String>(&format!("forge.{host}.kind"))?.unwrap_or_default();
            let parse = |text: &str| Kind::from_str(text, true).map_err(|_| "--forge-kind is github, gitea or forgejo");
            let kind = name_of(user.ask(args.forge_kind, question, &known, parse)?);
            let values = [("kind", kind), ("url", url.clone()), ("secret", name.clone())];
            settings.extend(values.map(|(key, value)| (["forge", host, key], value)));
        }
        token = user.secret(&[&name])?.map(|value| (name, value));
    }
    let question = "A first task for the agent, in this repository";
    let task =
        user.ask(args.task.map(Some), question, "none", |text| Ok::<_, Error>(unless_none(text).map(Into::into)))?;

    // Nothing is written until every answer is good.
    for (key, value) in settings {
        config::set(&folders, &key, &value)?;
        say(format_args!("set {} to {value} in config.toml", key.join(".")));
    }
    if let Some(key) = key {
        login::keep(agent, key, &user.store)?;
    }
    if let Some((name, value)) = token {
        user.store.set(&name, || Ok(value))?;
        say(format_args!("stored {name} in {}", user.store));
    }

    let (agent, lab) = (name_of(agent), if needs_lab { "skep lab --net -- " } else { "" });
    let Some(task) = task else {
        say(format_args!("next, in a repository: {lab}skep run --agent {agent} \"TASK\""));
        return Ok(0);
    };
    if !skep_lab::inside() {
        let mut recipes = assets::usual()?;
        // A run in the lab does not fetch its agent.
        if needs_lab && config.maybe::<String>(&format!("agent.{agent}.command"))?.is_none() {
            recipes.push(Recipe::agent(&agent)?);
        }
        assets::ensure(&folders, &recipes)?;
    }
    let mut words = lab.split_whitespace().chain(["skep", "run", "--agent", &agent]).skip(1);
    say(format_args!("running: {lab}skep run --agent {agent} …"));
    // clap would take a task that starts with `-` for a flag.
    let task = if task.starts_with('-') { format!(" {task}") } else { task };
    Err(this_program(words.next().unwrap_or_default()).args(words).arg(task).exec()).cannot("start the first run")
}

impl Questions {
    /// The flag's value, or else the first answer that parses.
    fn ask<T, E: std::fmt::Display>(
        &self,
        flag: Option<T>,
        question: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T> {
        if flag.is_some() || !self.asks {
            return flag.map_or_else(|| parse(default).map_err(Error::usage), Ok);
        }
        loop {
            let mut line = String::new();
            let shown = if default.is_empty() { String::new() } else { format!(" [{default}]") };
            let asked = write!(io::stderr(), "{question}{shown}: ");
            let read = asked.and_then(|()| io::stdin().lock().take(MAX_ANSWER).read_line(&mut line));
            if read.cannot("read the answer")? == 0 {
                return Err(Error::usage("the input ended, and nothing was changed"));
            }
            match parse(Some(line.trim()).filter(|answer| !answer.is_empty()).unwrap_or(default)) {
                Ok(value) => return Ok(value),
                Err(cause) => say(cause),
            }
        }
    }

    /// A value to store under one of `names`, or `None` if one is stored already.
    fn secret(&self, names: &[&str]) -> Result<Option<Secret>> {
        let stored = self.store.names()?;
        if let Some(name) = names.iter().find(|name| stored.contains(**name)) {
            say(format_args!("keeping the stored {name}; `skep secret set {name}` replaces it"));
            return Ok(None);
        }
        let variable = |name: &&str| std::env::var_os(name).filter(|value| !value.is_empty());
        let (name, either) = (names[0], names.join(" or "));
        match names.iter().find_map(variable) {
            Some(value) => Ok(Some(read_value(value.as_encoded_bytes())?)),
            None if self.asks => Ok(Some(super::secret::ask(&either)?)),
            None => Err(Error::usage(format_args!(
                "there is no {either}; set that variable, run `skep secret set {name}`, or run skep init on a terminal"
            ))),
        }
    }
}

fn unless_none(answer: &str) -> Option<&str> {
    (!answer.eq_ignore_ascii_case("none")).then_some(answer)
}

fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn forge(text: &str) -> Result<Forge, String> {
    let text = text.trim().trim_end_matches('/');
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (scheme, authority) = (scheme.to_lowercase(), authority.to_lowercase());
    let (host, port) = authority.split_once(':').unwrap_or((&authority, "443"));
    let plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte));
    if scheme != "https" || host.is_empty() || !plain(host) || !plain(path) || port.parse::<u16>().is_err() {
        return Err("write a forge as github.com or as https://git.example.com, with no user or token".into());
    }
    Ok(Forge { host: host.into(), url: format!("https://{authority}{path}") })
}

/// Each forge has a secret of its own, so that none gets another's token.
fn token_name(host: &str) -> String {
    match host {
        GITHUB => "GITHUB_TOKEN".into(),
        _ => format!("FORGE_TOKEN_{}", host.to_uppercase().replace(['.', '-', '~'], "_")),
    }
}
