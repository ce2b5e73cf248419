//! The routes for harnesses, which are the operator's agents and the caller's own presets.

use axum::http::StatusCode;
use serde_json::{Map, Value, json};
use skep_config::{Config, Layers, Overrides, Spelling};
use skep_model::agent::Agent;
use skep_model::{Result, text};
use skep_node::gateway::Keys;
use skep_store::now_ms;

use super::presets::{Preset, Presets};
use super::refusal::{Answer, Refusal};
use super::{Ignored, InPath};
use crate::host;
use crate::problem::Code;
use crate::request::Request;

const ID_PREFIX: &str = "chrn_";
/// Stands for the model that an agent picks if it is told none.
pub(super) const OWN_MODEL: &str = "default";
/// Each may be as large as a request, and a list has them all.
const MAX_PRESETS: usize = 32;
/// The name under which changes to presets take turns.
const TURN: &str = "/v1/harnesses";

pub(super) struct Harness {
    pub(super) id: String,
    pub(super) agent: String,
    pub(super) preset: Option<Preset>,
}

impl Harness {
    fn of_agent(name: String) -> Self {
        Self {
            id: format!("{ID_PREFIX}{name}"),
            agent: name,
            preset: None,
        }
    }

    fn of_preset(word: &str, preset: Preset) -> Self {
        Self {
            id: format!("{ID_PREFIX}{word}"),
            agent: preset.base.clone(),
            preset: Some(preset),
        }
    }

    pub(super) fn find(request: &Request, id: &str) -> Answer<Self> {
        let name = id.strip_prefix(ID_PREFIX).unwrap_or_default().to_owned();
        if Config::general(request.folders())?
            .agent_names()
            .contains(&name)
        {
            return Ok(Self::of_agent(name));
        }
        match Presets::of(request).load(&name)? {
            Some(preset) => Ok(Self::of_preset(&name, preset)),
            None => Err(missing()),
        }
    }

    /// The one for a task that names none.
    pub(super) fn usual(request: &Request) -> Answer<Self> {
        let first = agents(request)?.into_iter().next();
        first.map(Self::of_agent).ok_or_else(missing)
    }

    fn object(&self) -> Value {
        let preset = self.preset.clone().unwrap_or_default();
        let name = Some(&preset.name).filter(|name| !name.is_empty());
        let mut object = json!({
            "id": self.id,
            "object": "harness",
            "name": name.unwrap_or(&self.agent),
            "base": self.agent,
            "systemPrompt": preset.system_prompt.unwrap_or_default(),
            "mcpServers": preset.mcp_servers,
            "skills": preset.skills,
            "disabledTools": preset.disabled_tools,
            "maxStep": preset.budget.max_step,
            "timeoutSeconds": preset.budget.timeout_seconds,
            "createdAt": preset.created_ms,
        });
        if let Some(model) = preset.default_model {
            object["defaultModel"] = model.into();
        }
        object
    }

    /// The model that it runs if a task names none, and whether it could do so now.
    fn models(&self, request: &Request) -> Value {
        let agent = try_agent(request, &self.agent);
        let of_preset = self
            .preset
            .as_ref()
            .and_then(|preset| preset.default_model.as_deref());
        let model = of_preset.unwrap_or(agent.as_ref().map_or(OWN_MODEL, model_of));
        let is_available = agent.is_ok() && host::check_ready(request).is_ok();
        json!({
            "harness_id": self.id,
            "backend": self.agent,
            "default": model,
            "models": [{ "id": model, "backend": self.agent, "available": is_available, "default": true }],
        })
    }
}

fn missing() -> Refusal {
    let message = "there is no such harness; /v1/harnesses lists them";
    Refusal::not_found("harness_not_found", message)
}

pub(super) fn model_of(agent: &Agent) -> &str {
    let variable = agent
        .variables
        .iter()
        .find(|(name, _)| name == "SKEP_MODEL");
    variable.map_or(OWN_MODEL, |(_, model)| model)
}

/// The agent as a launch would set it up. Fails if it takes no task, or a provider has no key.
fn try_agent(request: &Request, name: &str) -> Result<Agent> {
    let config = Config::general(request.folders())?;
    let mut settings = config.settings()?;
    let agent = config.find_agent(name, Some(String::new()), String::new(), &mut settings)?;
    Keys::fetch(&settings.gateway, request.folders())?;
    Ok(agent)
}

/// The agents' names. Those that could run come first.
fn agents(request: &Request) -> Result<Vec<String>> {
    let mut names = Config::general(request.folders())?.agent_names();
    names.sort_by_cached_key(|name| try_agent(request, name).is_err());
    Ok(names)
}

pub(super) fn list(request: &Request, _: Ignored) -> Answer<Value> {
    let presets = Presets::of(request);
    let mut own = Vec::new();
    for word in presets.words() {
        own.extend(
            presets
                .load(&word)?
                .map(|preset| Harness::of_preset(&word, preset)),
        );
    }
    own.sort_by_key(|harness| harness.preset.as_ref().map(|preset| preset.created_ms));
    let all = agents(request)?
        .into_iter()
        .map(Harness::of_agent)
        .chain(own);
    Ok(json!({ "harnesses": Vec::from_iter(all.map(|harness| harness.object())) }))
}

pub(super) fn show(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    Ok(Harness::find(request, &id)?.object())
}

pub(super) fn models(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    Ok(Harness::find(request, &id)?.models(request))
}

pub(super) fn catalogue(request: &Request, _: Ignored) -> Answer<Value> {
    let mut backends = Map::new();
    for name in Config::general(request.folders())?.agent_names() {
        backends.insert(name.clone(), Harness::of_agent(name).models(request));
    }
    Ok(json!({ "backends": backends }))
}

pub(super) fn skill_files(
    request: &Request,
    InPath((id, name)): InPath<(String, String)>,
    _: Ignored,
) -> Answer<Value> {
    let preset = Harness::find(request, &id)?.preset.unwrap_or_default();
    match preset.skills.iter().find(|skill| skill.name == name) {
        Some(skill) => Ok(json!({ "files": skill.files })),
        None => Err(Code::NotFound
            .because("the harness has no such skill; its `skills` list them")
            .into()),
    }
}

pub(super) fn create(request: &Request, mut preset: Preset) -> Answer<Value> {
    let supported = agents(request)?;
    if !supported.contains(&preset.base) {
        let message = format!("`base` is one of {}", supported.join(", "));
        let refusal = Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "unsupported_base",
            message,
        );
        return Err(refusal.with_detail(json!({ "supported": supported })));
    }
    let _turn = request.server.turns.take(TURN);
    if Presets::of(request).words().len() >= MAX_PRESETS {
        let message = format_args!("a caller has at most {MAX_PRESETS} harnesses; delete one");
        return Err(Code::Conflict.because(message).into());
    }
    preset.created_ms = now_ms();
    save(request, &text::random_word()?, preset)
}

pub(super) fn replace(
    request: &Request,
    InPath(id): InPath<String>,
    mut preset: Preset,
) -> Answer<Value> {
    let _turn = request.server.turns.take(TURN);
    let old = own_preset(request, &id)?;
    if !preset.base.is_empty() && preset.base != old.base {
        return Err(Refusal::invalid(
            "a harness keeps its `base`; create another one",
        ));
    }
    preset.base = old.base;
    preset.created_ms = old.created_ms;
    save(request, &id[ID_PREFIX.len()..], preset)
}

pub(super) fn delete(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let _turn = request.server.turns.take(TURN);
    own_preset(request, &id)?;
    Presets::of(request).remove(&id[ID_PREFIX.len()..])?;
    Ok(json!({ "id": id, "deleted": true }))
}

fn own_preset(request: &Request, id: &str) -> Answer<Preset> {
    Harness::find(request, id)?.preset.ok_or_else(|| {
        let message = "only config.toml changes an agent; create a harness with it as the `base`";
        Code::Forbidden.because(message).into()
    })
}

fn save(request: &Request, word: &str, preset: Preset) -> Answer<Value> {
    let preset = preset.checked()?;
    check_model(request, preset.default_model.as_deref())?;
    Presets::of(request).save(word, &preset)?;
    Ok(Harness::of_preset(word, preset).object())
}

/// Refuses a model's name that a launch would refuse.
pub(super) fn check_model(request: &Request, model: Option<&str>) -> Result<()> {
    let overrides = Overrides {
        spelling: Spelling::Field,
        model: model.map(str::to_owned),
        ..Overrides::default()
    };
    Layers::load(request.folders(), &overrides)?;
    Ok(())
}
