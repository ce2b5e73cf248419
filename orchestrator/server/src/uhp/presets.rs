//! The harnesses that callers define. A preset is an agent together with parts of a task.
//!
//! It holds only what its caller could send with each task, and nobody else can use it. So it is no
//! way to change the operator's config, or to put words into another's task.

use std::fs;
use std::path::{Path, PathBuf};

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_core::copy::GivenFile;
use skep_model::{Context, Result};

use super::input::{Input, check_name};
use super::refusal::{Answer, Refusal};
use super::storage;
use super::task::Budget;
use crate::request::Request;

/// The folder in `/harness/out` that gets a preset's skills.
pub(super) const SKILLS_FOLDER: &str = "skills";
const MANIFEST: &str = "SKILL.md";
/// Each launch writes them all, one by one.
const MAX_SKILL_FILES: usize = 256;
/// With a skill's name before it, it must still be a path that Linux takes.
const MAX_SKILL_PATH: usize = 1024;

/// The protocol spells its fields one way in requests and another in replies. Both are taken, so
/// that a client can send back what it has read.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Preset {
    pub(super) name: String,
    /// The agent's name.
    pub(super) base: String,
    #[serde(alias = "defaultModel")]
    pub(super) default_model: Option<String>,
    #[serde(alias = "systemPrompt")]
    pub(super) system_prompt: Option<String>,
    #[serde(alias = "mcpServers")]
    pub(super) mcp_servers: Vec<McpServer>,
    pub(super) skills: Vec<Skill>,
    #[serde(alias = "disabledTools")]
    pub(super) disabled_tools: Vec<String>,
    #[serde(flatten)]
    pub(super) budget: Budget,
    /// In milliseconds since the Unix epoch. The server sets it.
    pub(super) created_ms: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct McpServer {
    name: String,
    url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    transport: Option<String>,
    #[serde(default = "yes")]
    enabled: bool,
    #[serde(skip_serializing)]
    auth: Option<Value>,
    #[serde(skip_serializing)]
    headers: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct Skill {
    pub(super) name: String,
    #[serde(default = "yes")]
    enabled: bool,
    #[serde(default)]
    pub(super) files: Vec<SkillFile>,
    /// Short for a `SKILL.md` among the `files`.
    #[serde(skip_serializing)]
    content: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct SkillFile {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_b64: Option<String>,
}

fn yes() -> bool {
    true
}

impl Preset {
    /// Checks what a caller has sent, and returns it in the form in which it is kept.
    pub(super) fn checked(mut self) -> Answer<Self> {
        let is_in_use = |server: &McpServer| {
            server.enabled || server.auth.is_some() || server.headers.is_some()
        };
        if self.mcp_servers.iter().any(is_in_use) {
            let message = "only the operator's config gives a colony an MCP server or a credential; \
                add [mcp.NAME] there, and leave this one out or disable it";
            let status = StatusCode::UNPROCESSABLE_ENTITY;
            return Err(Refusal::new(status, "skep_operator_only", message));
        }

        let mut paths = Vec::new();
        for skill in &mut self.skills {
            skill
                .files
                .extend(skill.content.take().map(|text| SkillFile {
                    path: MANIFEST.to_owned(),
                    content: Some(text),
                    content_b64: None,
                }));
            skill.check()?;
            let folder = Path::new(&skill.name);
            paths.extend(skill.files.iter().map(|file| folder.join(&file.path)));
        }
        if paths.len() > MAX_SKILL_FILES {
            return Err(Refusal::invalid(format_args!(
                "a harness's skills have at most {MAX_SKILL_FILES} files; put more in `agent.NAME.plugins`"
            )));
        }
        paths.sort();
        if paths.windows(2).any(|pair| pair[1].starts_with(&pair[0])) {
            return Err(Refusal::invalid(
                "two skills or files have the same path, or a file is another's folder; rename one",
            ));
        }
        Ok(self)
    }

    /// The paragraphs that come before a session's first task.
    pub(super) fn instructions(&self) -> Vec<String> {
        let mut paragraphs = Vec::from_iter(self.system_prompt.clone());
        paragraphs.retain(|text| !text.is_empty());
        if !self.disabled_tools.is_empty() {
            let names = self.disabled_tools.join(", ");
            paragraphs.push(format!("Never use these tools: {names}."));
        }
        let mut manifests = String::new();
        for Skill { name, .. } in self.enabled_skills() {
            manifests += &format!("\n{}/{SKILLS_FOLDER}/{name}/{MANIFEST}", GivenFile::FOLDER);
        }
        if !manifests.is_empty() {
            paragraphs.push(format!(
                "Read these skills, and use any that fits:{manifests}"
            ));
        }
        paragraphs
    }

    pub(super) fn add_skills_to(&self, input: &mut Input) -> Answer<()> {
        for skill in self.enabled_skills() {
            for file in &skill.files {
                let path = format!("{SKILLS_FOLDER}/{}/{}", skill.name, file.path);
                input.add_file(path, &file.bytes()?)?;
            }
        }
        Ok(())
    }

    fn enabled_skills(&self) -> impl Iterator<Item = &Skill> {
        self.skills.iter().filter(|skill| skill.enabled)
    }
}

impl Skill {
    fn check(&self) -> Answer<()> {
        check_name(&self.name)?;
        for file in &self.files {
            if file.path.len() > MAX_SKILL_PATH {
                return Err(Refusal::invalid(format_args!(
                    "a path in a skill has at most {MAX_SKILL_PATH} bytes"
                )));
            }
            file.path.split('/').try_for_each(check_name)?;
            file.bytes()?;
        }
        if !self.files.iter().any(|file| file.path == MANIFEST) {
            return Err(Refusal::invalid(format_args!(
                "the skill {} has no {MANIFEST}; add one to its `files`",
                self.name
            )));
        }
        Ok(())
    }
}

impl SkillFile {
    fn bytes(&self) -> Answer<Vec<u8>> {
        let bytes = match (&self.content, &self.content_b64) {
            (Some(text), None) => Some(text.clone().into_bytes()),
            (None, Some(encoded)) => STANDARD.decode(encoded).ok(),
            _ => None,
        };
        bytes.ok_or_else(|| {
            Refusal::invalid("a skill's file has either `content`, or Base64 in `content_b64`")
        })
    }
}

/// One caller's presets, each under a random word.
pub(super) struct Presets(PathBuf);

impl Presets {
    pub(super) fn of(request: &Request) -> Self {
        Self(storage::own_folder(request).join("presets"))
    }

    pub(super) fn words(&self) -> Vec<String> {
        let paths = storage::entries(&self.0);
        let stems = paths.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()));
        stems.filter(|stem| storage::is_random_word(stem)).collect()
    }

    pub(super) fn load(&self, word: &str) -> Result<Option<Preset>> {
        if !storage::is_random_word(word) {
            return Ok(None);
        }
        storage::load(&self.file(word))
    }

    pub(super) fn save(&self, word: &str, preset: &Preset) -> Result<()> {
        storage::save(&self.file(word), preset)
    }

    pub(super) fn remove(&self, word: &str) -> Result<()> {
        fs::remove_file(self.file(word)).cannot("delete the harness")
    }

    fn file(&self, word: &str) -> PathBuf {
        self.0.join(format!("{word}.json"))
    }
}
