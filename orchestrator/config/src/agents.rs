//! Builds an [`Agent`] from what is built in and from the keys for agents and MCP servers.

use skep_model::agent::{Agent, BUILTINS, Builtin, Server};
use skep_model::settings::Settings;
use skep_model::{Error, Result};

use crate::{AgentSection, Config};

impl Config {
    /// The names of all agents: skep's own, and then those in the config.
    pub fn agent_names(&self) -> Vec<String> {
        let configured = self
            .agent
            .keys()
            .filter(|name| Builtin::find(name).is_none());
        BUILTINS
            .iter()
            .map(|builtin| builtin.name.to_owned())
            .chain(configured.cloned())
            .collect()
    }

    /// The agent called `name`, with what it is to do. Its providers are added to `settings`,
    /// and so are its folders.
    pub fn find_agent(
        &self,
        name: &str,
        task: Option<String>,
        prompt: String,
        settings: &mut Settings,
    ) -> Result<Agent> {
        let model = self.fixed_model(&name.to_ascii_lowercase());
        self.find_agent_for_model(name, model, task, prompt, settings)
    }

    /// Like [`Self::find_agent`], with `model` in place of the one that the config names.
    pub fn find_agent_for_model(
        &self,
        name: &str,
        model: Option<String>,
        task: Option<String>,
        prompt: String,
        settings: &mut Settings,
    ) -> Result<Agent> {
        let name = name.to_ascii_lowercase();
        check_known(&name, self)?;
        let gateway = &mut settings.gateway;
        let unset = AgentSection::default();
        let section = self.agent.get(&name).unwrap_or(&unset);

        for provider in &section.providers {
            gateway.give(provider)?;
        }

        // A `command` in the config replaces the built-in agent of the same name.
        let command = section.command.clone();
        let builtin = if command.is_some() {
            None
        } else {
            Builtin::find(&name)
        };
        let fetched = builtin.is_some() && section.folder.is_none();

        let variables;
        let stream;
        let scripts;
        if let Some(builtin) = builtin {
            variables = builtin.configure(model, &mcp_servers(self)?, task.as_deref(), gateway)?;
            scripts = builtin.scripts(task.as_deref());
            stream = builtin.stream;
        } else {
            variables = Vec::from_iter(model.map(|model| ("SKEP_MODEL".to_owned(), model)));
            scripts = match task {
                Some(_) => [command, section.resume.clone()],
                None => [section.screen.clone(), section.screen.clone()],
            };
            stream = section.stream;
        }
        if scripts[0].is_none() {
            return Err(missing_script(&name, task.as_deref()));
        }
        if let Some(compressor) = section.compress {
            compressor.check_fits(&name, builtin, gateway)?;
        }

        settings.agent_folders.program =
            self.shared_folder(section.folder.as_deref(), &format!("agent.{name}.folder"))?;
        settings.agent_folders.plugins =
            self.shared_folder(section.plugins.as_deref(), &format!("agent.{name}.plugins"))?;
        Ok(Agent {
            name,
            stream,
            fetched,
            compressor: section.compress,
            scripts,
            variables,
            task,
            prompt,
            begun: false,
            events_before: 0,
        })
    }
}

fn check_known(name: &str, config: &Config) -> Result<()> {
    let known = config.agent_names();
    if known.iter().any(|other| other == name) {
        return Ok(());
    }
    Err(Error::usage(format_args!(
        "there is no agent {name:?}; use one of {}, or add [agent.NAME] to config.toml",
        known.join(", ")
    )))
}

/// The error for a configured agent that has no script to start with.
fn missing_script(name: &str, task: Option<&str>) -> Error {
    let (key, alternative) = match task {
        Some(_) => ("command", ""),
        None => ("screen", ", or give it a task"),
    };
    Error::usage(format_args!(
        "the agent {name} has no `{key}`; set agent.{name}.{key}{alternative}"
    ))
}

fn mcp_servers(config: &Config) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for (name, section) in &config.mcp {
        let command = section.command.clone();
        let url = section.url.clone();
        if command.is_some() == url.is_some() {
            return Err(Error::usage(format_args!(
                "[mcp.{name}] needs either `command` or `url`"
            )));
        }
        servers.push(Server {
            name: name.clone(),
            command,
            url,
        });
    }
    Ok(servers)
}

#[cfg(test)]
mod tests {
    use skep_model::Folders;

    #[test]
    fn opencode_uses_the_colonys_first_provider_and_needs_a_model_for_a_custom_one() {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        let chosen = |toml: &str| {
            let local = "provider.local = { url = 'http://127.0.0.1:1', wire = ['openai'] }";
            std::fs::write(home.path().join("config.toml"), format!("{local}\n{toml}")).unwrap();
            let config = crate::Config::general(&folders).unwrap();
            let mut settings = config.settings().unwrap();
            match config.find_agent("opencode", None, String::new(), &mut settings) {
                Ok(agent) => format!("{:?} {}", settings.gateway.given, agent.variables[0].1),
                Err(error) => error.to_string(),
            }
        };
        let local = "gateway.providers = ['local']";
        for (toml, start, model) in [
            ("", r#"["anthropic"]"#, r#""anthropic/claude-"#),
            (
                "gateway.providers = ['google']",
                r#"["google"]"#,
                r#""google/gemini-"#,
            ),
            (
                local,
                "opencode has no default model",
                "agent.opencode.model",
            ),
            (
                &format!("{local}\ncolony.model = 'local/m'"),
                r#"["local"]"#,
                r#""local/m""#,
            ),
        ] {
            let chosen = chosen(toml);
            assert!(
                chosen.starts_with(start) && chosen.contains(model),
                "{chosen}"
            );
        }
    }

    #[test]
    fn under_a_budget_in_money_codex_gets_a_model_that_has_a_price() {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        // The value of `SKEP_MODEL`, or the error.
        let model = |agent, toml: &str| {
            std::fs::write(home.path().join("config.toml"), toml).unwrap();
            let config = crate::Layers::load(&folders, &Default::default()).unwrap();
            let config = config.for_repository(&Default::default()).unwrap();
            let found =
                config.find_agent(agent, None, String::new(), &mut config.settings().unwrap());
            match found {
                Ok(agent) => {
                    let mut variables = agent.variables.into_iter();
                    let variable = variables.find(|(name, _)| name == "SKEP_MODEL");
                    variable.map(|(_, model)| model).unwrap_or_default()
                }
                Err(error) => error.to_string(),
            }
        };
        assert_eq!(model("codex", "budget.day = '2M'"), "");
        assert_eq!(model("codex", "budget.day = '$5'"), "gpt-6.2-astra");
        assert_eq!(
            model(
                "codex",
                "budget.day = '$5'\nprovider.openai.price.'*' = { input = 1, output = 1 }"
            ),
            "gpt-6.3-astra"
        );
        assert!(
            model("codex", "budget.day = '$5'\nagent.codex.model = 'new'")
                .ends_with(r#"[provider.openai.price."new"]"#)
        );
        assert_eq!(
            model("claude", "budget.day = '$5'\nagent.claude.model = 'opus'"),
            "opus"
        );
    }
}
