//! Asks a model how hard a task is. It gets the task and nothing else, and only a number comes back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use skep_config::Config;
use skep_gateway::Wire;
use skep_git::Source;
use skep_model::agent::prompt;
use skep_model::gateway::{GatewayPolicy, NamedModel};
use skep_model::settings::Settings;
use skep_model::{Error, Folders, Result, text};
use skep_store::StoredSpec;

use crate::launch::providers;
use crate::model_call::{self, ModelCall};
use crate::vault::known_secrets;

/// The launch waits for the grade.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How much of a task's start is sent.
const MAX_TASK_BYTES: usize = 8 << 10;

const QUESTION: &str = "How hard is this task for a coding agent?";
const EASIEST: &str = "a small, mechanical change, or a simple question";
const HARDEST: &str = "subtle debugging, design, or a change across many files";

pub(super) struct Classifier {
    pub(super) model: NamedModel,
    /// It bars the provider if the task is too sensitive for that.
    policy: GatewayPolicy,
    task: String,
}

impl Classifier {
    /// Fails if the provider is not configured, or has no key.
    pub(super) fn plan(
        model: &NamedModel,
        settings: &Settings,
        task: &str,
        source: Option<&Source>,
        folders: &Folders,
    ) -> Result<Self> {
        let named =
            |error: Error| error.map_cause(|cause| format!("`routing.classifier`: {cause}"));
        let mut settings = settings.clone();
        settings.gateway = model_call::policy_for(&settings.gateway, model).map_err(named)?;
        providers::admit(&mut settings, task, source, folders).map_err(named)?;
        Ok(Self {
            model: model.clone(),
            policy: settings.gateway,
            task: task.to_owned(),
        })
    }

    /// A number from 1 to `highest`.
    pub(super) fn grade(
        &self,
        spec: &StoredSpec,
        config: &Config,
        highest: usize,
    ) -> Result<usize> {
        let task = known_secrets::redactor(spec, config)?.redact_str(&text::visible(&self.task));
        let task = &task[..task.floor_char_boundary(MAX_TASK_BYTES)];

        let call = ModelCall::new(spec, self.policy.clone(), &self.model, TIME_LIMIT)?;
        let answer = if call.speaks(Wire::SystemOne) {
            self.ask_for_choice(call, task, highest)?
        } else {
            call.ask(&format!(
                "{QUESTION} Do not do the task. Answer with one number from 1 to {highest} and nothing \
                 else, where 1 is {EASIEST}, and {highest} is {HARDEST}.{}",
                prompt::contained(task)?
            ))?
        };
        grade_in(&answer, highest).ok_or_else(|| {
            Error::failed(format_args!("its answer is no number from 1 to {highest}"))
        })
    }

    /// Puts the question to a System One model, such as Jev, with a label for each grade.
    fn ask_for_choice(&self, call: ModelCall, task: &str, highest: usize) -> Result<String> {
        let describe = |grade| match grade {
            1 => EASIEST.to_owned(),
            _ if grade == highest => HARDEST.to_owned(),
            _ => format!(
                "ordinary work, harder than {} and easier than {}",
                grade - 1,
                grade + 1
            ),
        };
        let criteria: BTreeMap<_, _> = (1..=highest)
            .map(|grade| (grade.to_string(), describe(grade)))
            .collect();
        let body = json!({
            "model": self.model.model,
            "state": task,
            "questions": {
                "grade": { "type": "choice", "instructions": QUESTION, "criteria": criteria },
            },
        });
        let reply = call.post("/v1/systemone", &body)?;
        let choice = reply["answers"]["grade"]["choice"].as_str();
        Ok(choice.unwrap_or_default().to_owned())
    }
}

/// The number that `answer` starts with. Models add emphasis, or a reason after it.
fn grade_in(answer: &str, highest: usize) -> Option<usize> {
    let word = answer.split_whitespace().next()?;
    let grade = word.trim_matches(['*', '"', '.', ',', ':']).parse().ok()?;
    (1..=highest).contains(&grade).then_some(grade)
}
