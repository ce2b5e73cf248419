//! One call to a model that skep makes for a colony, while that has no guest. The colony's budgets
//! pay for it, and its gateway log has it.

#[cfg(test)]
pub(crate) mod scene;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use skep_gateway::{Provider, Wire};
use skep_model::gateway::sensitivity::cleared_classes;
use skep_model::gateway::{Class, GatewayPolicy, NamedModel, one_turn};
use skep_model::{Error, Fault, Result, text};
use skep_node::LocalSpec;
use skep_node::gateway::{Keys, OwnCall};
use skep_redact::Redactor;
use skep_store::{StoredSpec, access};

/// The limit on an answer's tokens. It leaves a model room to think before a few lines.
const MAX_OUTPUT: u64 = 2048;
/// A provider's words about a failure are cut to this many characters.
const CAUSE_WIDTH: usize = 400;

/// A model that is ready to be asked once.
pub(crate) struct ModelCall {
    spec: LocalSpec,
    provider: Provider,
    model: String,
    keys: Keys,
    time_limit: Duration,
}

impl ModelCall {
    /// `policy` is from [`policy_for`]. The caller sees to it that the provider may read what it
    /// is sent.
    pub(crate) fn new(
        colony: &StoredSpec,
        policy: GatewayPolicy,
        model: &NamedModel,
        time_limit: Duration,
    ) -> Result<Self> {
        let provider = policy.require(&model.provider)?.provider.clone();
        let keys = Keys::fetch(&policy, &colony.folders)?;
        let mut spec = colony.for_node()?;
        spec.gateway = GatewayPolicy {
            budget: spec.gateway.budget,
            ..policy
        };
        access::confine(&mut spec, &colony.folders)?;
        Ok(Self {
            spec: LocalSpec {
                spec,
                folders: colony.folders.clone(),
            },
            time_limit: time_limit.min(provider.timeout),
            provider,
            model: model.model.clone(),
            keys,
        })
    }

    pub(crate) fn speaks(&self, wire: Wire) -> bool {
        // A ChatGPT login has only one wire.
        let is_open = wire == Wire::Responses || !self.keys.is_chatgpt_login(&self.provider.name);
        is_open && self.provider.wires.contains(&wire)
    }

    /// The model's answer to `prompt`, which is untrusted.
    pub(crate) fn ask(self, prompt: &str) -> Result<String> {
        let name = self.provider.name.clone();
        let Some(wire) = one_turn::WIRES.into_iter().find(|wire| self.speaks(*wire)) else {
            return Err(Error::usage(format_args!(
                "{name} writes no text; name a model of another provider"
            )));
        };
        let (path, mut body) = one_turn::request(wire, &self.model, prompt);
        match wire {
            Wire::Chat => body["max_completion_tokens"] = json!(MAX_OUTPUT),
            Wire::Gemini => body["generationConfig"] = json!({ "maxOutputTokens": MAX_OUTPUT }),
            Wire::Responses if !self.keys.is_chatgpt_login(&name) => {
                body["max_output_tokens"] = json!(MAX_OUTPUT);
            }
            _ => {}
        }
        match one_turn::answer_in(&self.post(&path, &body)?) {
            Some(answer) => Ok(answer.to_owned()),
            None => Err(Error::failed(format_args!("{name}'s reply has no text"))),
        }
    }

    /// The provider's reply to `body`, which is untrusted. It is null if it is not JSON.
    pub(crate) fn post(self, path: &str, body: &Value) -> Result<Value> {
        let call = OwnCall {
            provider: &self.provider,
            path,
            body,
            time_limit: self.time_limit,
        };
        let reply = call.send(&self.spec, self.keys)?;
        Ok(serde_json::from_slice(&reply).unwrap_or_else(|_| final_text_event(&reply)))
    }
}

/// The event with the whole text, in a stream of the Responses wire.
fn final_text_event(stream: &[u8]) -> Value {
    stream
        .rsplit(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line.strip_prefix(b"data:")?).ok())
        .find(|event| event["type"] == "response.output_text.done")
        .unwrap_or_default()
}

/// `policy`, with only the provider of `model` given. Fails if there is no such provider.
pub(crate) fn policy_for(policy: &GatewayPolicy, model: &NamedModel) -> Result<GatewayPolicy> {
    policy.require(&model.provider)?;
    Ok(GatewayPolicy {
        given: vec![model.provider.clone()],
        ..policy.clone()
    })
}

/// Fails unless the providers of `reader` may see all that a colony under `colony` could.
pub(crate) fn check_may_read(reader: &GatewayPolicy, colony: &GatewayPolicy) -> Result<()> {
    let cleared = cleared_classes(reader);
    let Some(class) = visible_classes(colony).difference(&cleared).max().copied() else {
        return Ok(());
    };
    let name = reader.given.join(", ");
    Err(Error::new(
        Fault::Policy,
        format_args!(
            "the colony could see {class} files, and {name} may not; see `provider.{name}.mark`"
        ),
    ))
}

/// The classes that were not masked from a colony, nor kept out of its task.
fn visible_classes(colony: &GatewayPolicy) -> BTreeSet<Class> {
    let readers = colony.given_offers().filter(|offer| offer.barred.is_none());
    cleared_classes(&GatewayPolicy {
        given: readers.map(|offer| offer.provider.name.clone()).collect(),
        ..colony.clone()
    })
}

/// A model's or a provider's `words` as one plain line. The cut comes last, as the redactor would
/// miss a secret that was split.
pub(crate) fn plain_line(words: &str, redactor: &Redactor, width: usize) -> String {
    let redacted = redactor.redact_str(&text::visible(words));
    text::shortened(&redacted, width)
}

/// Why a call failed, fit to show and to store.
pub(crate) fn plain_cause(error: &Error, redactor: &Redactor) -> String {
    plain_line(&error.to_string(), redactor, CAUSE_WIDTH)
}
