//! A request's JSON body. The gateway checks and measures it, and changes it only where it must.

use std::borrow::Cow;

use std::ops::RangeInclusive;

use crate::endpoint::{Endpoint, Work};
use crate::json::Json;
use crate::record::{Denial, MAX_NAME};
use crate::tools::{Survey, drop_cached_search};
use crate::{Code, Provider, Wire, fallbacks, gemini};

/// The highest limit on output that a request may name. No model writes more in one answer.
const MAX_OUTPUT: u64 = 1 << 20;
/// The highest `n` that a request may name. No provider gives more answers to one request.
const MAX_ANSWERS: u64 = 128;

/// A parsed body that names a model.
pub(crate) struct Request<'a> {
    endpoint: Endpoint,
    json: Json<'a>,
    /// The size of the body as the client sent it, inflated.
    bytes: u64,
    survey: Survey,
    /// Whether the body must be written anew. Otherwise the client's own bytes are sent.
    is_edited: bool,
}

impl<'a> Request<'a> {
    /// `path_model` is the model that the request's path names, on a wire that has it there.
    pub(crate) fn parse(
        endpoint: Endpoint,
        path_model: Option<&'a str>,
        body: &'a [u8],
    ) -> Result<Self, Denial> {
        // JSON on the wire is UTF-8, and only that is borrowed.
        let Ok(Cow::Borrowed(plain)) = skep_text::decode(body) else {
            return Err(Denial::malformed(
                "the body is not valid JSON: it is not UTF-8",
            ));
        };
        let mut json = Json::parse(plain.as_bytes())
            .map_err(|cause| Denial::malformed(format!("the body is not valid JSON: {cause}")))?;

        let is_gemini = endpoint.wire == Wire::Gemini;
        if is_gemini {
            gemini::normalize(&mut json)?;
            // The checks find the model where the other wires have it. `edited` takes it out again.
            json.set("model", Json::Text(path_model.unwrap_or_default().into()));
        } else {
            check_lower_case(&json)?;
        }
        if !json.get("model").text().is_some_and(is_model_name) {
            return Err(Denial::malformed(
                "the body must name its \"model\", in up to 128 ASCII characters",
            ));
        }

        let had_byte_order_mark = plain.len() < body.len();
        Ok(Self {
            endpoint,
            json,
            bytes: body.len() as u64,
            survey: Survey::default(),
            is_edited: had_byte_order_mark || is_gemini,
        })
    }

    pub(crate) fn model(&self) -> &str {
        self.json.get("model").text().unwrap_or_default()
    }

    pub(crate) fn set_model(&mut self, model: &str) {
        if model != self.model() {
            self.set("model", Json::Text(model.to_owned().into()));
        }
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.endpoint.is_streamed() || self.json.get("stream").is_set()
    }

    pub(crate) fn json(&self) -> &Json<'a> {
        &self.json
    }

    /// Empty until [`Self::check_tools`].
    pub(crate) fn survey(&self) -> &Survey {
        &self.survey
    }

    /// The request itself, and then each of its fallbacks, which may override its fields.
    fn attempts(&self) -> impl Iterator<Item = &Json<'a>> {
        let fallbacks = self.json.get("fallbacks").items();
        std::iter::once(&self.json).chain(fallbacks)
    }

    /// The models that may run, in their order.
    pub(crate) fn models(&self) -> impl Iterator<Item = &str> {
        self.attempts()
            .map(|attempt| attempt.get("model").text().unwrap_or_default())
    }

    /// Whether it asks for a summary, for which a limit on output does not hold.
    pub(crate) fn is_compaction(&self) -> bool {
        let is_trigger = |item: &Json| item.get("type").text() == Some("compaction_trigger");
        self.endpoint.work == Work::Compact || self.json.get("input").items().iter().any(is_trigger)
    }

    /// Drops each fallback model that `provider` does not allow, or has no price for.
    pub(crate) fn screen_fallbacks(&mut self, provider: &Provider) {
        if self.endpoint.wire == Wire::Messages {
            self.is_edited |= fallbacks::screen(&mut self.json, provider);
        }
    }

    /// Takes out what an agent adds unasked and does well without, where no budget could cover it.
    pub(crate) fn drop_unbounded_extras(&mut self) {
        self.is_edited |= drop_cached_search(&mut self.json);
        // The provider's default fallbacks are models that the gateway does not know.
        if self.json.get("fallbacks").text().is_some() {
            self.is_edited |= self.json.remove("fallbacks");
        }
    }

    /// Takes out what agents add unasked and `provider` does not allow, and surveys the rest. Fails
    /// with the name of the first provider-side tool that is not allowed. Call it after
    /// [`Self::screen_fallbacks`].
    pub(crate) fn check_tools(&mut self, provider: &Provider) -> Result<(), String> {
        if !provider.allows_tool("web_search") {
            self.is_edited |= drop_cached_search(&mut self.json);
        }

        self.survey = match self.endpoint.wire {
            Wire::Gemini => gemini::survey(&self.json),
            Wire::Messages | Wire::Chat | Wire::Responses | Wire::SystemOne => {
                Survey::of(&self.json)
            }
        };
        // Anthropic's fallbacks have been screened, unlike a router's list in `models`.
        if self.endpoint.wire == Wire::Messages && !self.json.get("models").is_set() {
            self.survey.tools.remove("fallbacks");
        }
        match self
            .survey
            .tools
            .iter()
            .find(|tool| !provider.allows_tool(tool))
        {
            Some(tool) => Err(tool.clone()),
            None => Ok(()),
        }
    }

    /// Refuses a faster service and sound, as each has a price of its own.
    pub(crate) fn check_standard_price(&self) -> Result<(), Denial> {
        if self.survey.may_have_audio {
            let reason = "the budget is in money, and audio and video have no known price; give the budget in tokens";
            return Err(Denial::new(Code::Unpriced, reason));
        }
        for field in ["service_tier", "serviceTier", "speed"] {
            if !self
                .attempts()
                .all(|attempt| is_standard_tier(attempt.get(field)))
            {
                let fix = "leave it out, or give the budget in tokens";
                let reason = format!(
                    "the budget is in money, and this \"{field}\" has no known price; {fix}"
                );
                return Err(Denial::new(Code::Unpriced, reason));
            }
        }
        Ok(())
    }

    /// The fields that can limit the output on this wire. The gateway sets the first in a request
    /// that has no limit.
    fn limit_fields(&self) -> &'static [&'static str] {
        match self.endpoint.wire {
            Wire::Messages => &["max_tokens"],
            Wire::Chat => &["max_completion_tokens", "max_tokens", "n_predict"],
            Wire::Responses => &["max_output_tokens"],
            Wire::Gemini => &["maxOutputTokens"],
            Wire::SystemOne => &[],
        }
    }

    /// The limit for a request that has none: what the older models that still take this wire can
    /// write.
    fn default_limit(&self) -> u64 {
        match self.endpoint.wire {
            Wire::Messages | Wire::Chat => 16_384,
            Wire::Responses | Wire::Gemini => 64_000,
            // It takes no limit. This is ample for the one question that skep asks there.
            Wire::SystemOne => 256,
        }
    }

    /// The object in which `attempt` has its limit on output and its number of answers.
    fn settings_of<'b>(&self, attempt: &'b Json<'a>) -> &'b Json<'a> {
        if self.endpoint.wire == Wire::Gemini {
            attempt.get(gemini::CONFIG)
        } else {
            attempt
        }
    }

    /// The highest limit on output that the request names, or else the default.
    pub(crate) fn output_limit(&self) -> Result<u64, Denial> {
        // With 0, Anthropic only fills its cache. Some servers of the other wires take 0 for no
        // limit.
        let least = if self.endpoint.wire == Wire::Messages {
            0
        } else {
            1
        };
        let mut highest = None;
        for attempt in self.attempts() {
            for field in self.limit_fields() {
                let limit = whole_number(self.settings_of(attempt), field, least..=MAX_OUTPUT)?;
                highest = highest.max(limit);
            }
        }
        Ok(highest.unwrap_or(self.default_limit()))
    }

    /// How many answers it asks for, each within the limit on output.
    pub(crate) fn answers(&self) -> Result<u64, Denial> {
        let field = if self.endpoint.wire == Wire::Gemini {
            "candidateCount"
        } else {
            "n"
        };
        Ok(whole_number(self.settings_of(&self.json), field, 1..=MAX_ANSWERS)?.unwrap_or(1))
    }

    /// The most tokens that its own text, images and tools come to.
    pub(crate) fn shown_tokens(&self) -> u64 {
        self.bytes.saturating_sub(self.survey.image_bytes) + self.survey.added_tokens
    }

    /// Has the provider stop at `limit` tokens, or earlier if the request says so.
    pub(crate) fn limit_output(&mut self, limit: u64) {
        let fields = self.limit_fields();
        if self.endpoint.work == Work::Compact || fields.is_empty() {
            return;
        }
        if self.endpoint.wire == Wire::Gemini {
            let mut config = self.take(gemini::CONFIG);
            let own = config.get(fields[0]).count().unwrap_or(limit);
            config.set(fields[0], Json::Number(own.min(limit).into()));
            self.set(gemini::CONFIG, config);
            return;
        }

        // Only llama.cpp knows `n_predict`, so that field alone does not count as a limit.
        let has_limit = fields
            .iter()
            .any(|field| *field != "n_predict" && !self.json.get(field).is_null());
        if !has_limit {
            self.set(fields[0], Json::Number(limit.into()));
        }

        self.is_edited |= lower_limits(&mut self.json, fields, limit);
        if let Some(Json::List(fallbacks)) = self.json.get_mut("fallbacks") {
            for fallback in fallbacks {
                self.is_edited |= lower_limits(fallback, fields, limit);
            }
        }
    }

    /// Makes a stream of Chat Completions report its tokens, which it does only when asked to.
    /// Returns whether this changed the request.
    pub(crate) fn ask_for_usage(&mut self) -> bool {
        let has_asked = matches!(
            self.json.get("stream_options").get("include_usage"),
            Json::Bool(true)
        );
        if self.endpoint.wire != Wire::Chat || !self.is_stream() || has_asked {
            return false;
        }

        let mut options = self.take("stream_options");
        options.set("include_usage", Json::Bool(true));
        self.set("stream_options", options);
        true
    }

    /// The value of `field`, or null. The caller sets it again.
    fn take(&mut self, field: &str) -> Json<'a> {
        match self.json.get_mut(field) {
            Some(value) => std::mem::replace(value, Json::Null),
            None => Json::Null,
        }
    }

    fn set(&mut self, field: &'static str, value: Json<'a>) {
        self.json.set(field, value);
        self.is_edited = true;
    }

    /// The new body, unless the client's own bytes will do.
    pub(crate) fn edited(mut self) -> Option<Vec<u8>> {
        if self.endpoint.wire == Wire::Gemini {
            self.json.remove("model");
        }
        if !self.is_edited {
            return None;
        }
        Some(serde_json::to_vec(&self.json).expect("every key is a string"))
    }
}

/// Some servers match a field's name in any letter case, and would read one that the gateway has
/// not checked.
fn check_lower_case(request: &Json) -> Result<(), Denial> {
    for (key, _) in request.entries() {
        if !key.is_ascii() || key.contains(char::is_uppercase) {
            return Err(Denial::malformed(
                "the names of a request's fields are in lower case",
            ));
        }
    }
    Ok(())
}

fn is_model_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_graphic())
}

/// Whether a `service_tier` or a `speed` costs no more than the list price.
fn is_standard_tier(tier: &Json) -> bool {
    tier.is_null()
        || matches!(
            tier.text(),
            Some("auto" | "default" | "standard" | "standard_only" | "flex")
        )
}

/// Reads a field that is either absent or a whole number within `allowed`.
fn whole_number(
    object: &Json,
    field: &str,
    allowed: RangeInclusive<u64>,
) -> Result<Option<u64>, Denial> {
    let value = object.get(field);
    if value.is_null() {
        return Ok(None);
    }
    match value.count() {
        Some(number) if allowed.contains(&number) => Ok(Some(number)),
        _ => {
            let (least, most) = allowed.into_inner();
            Err(Denial::malformed(format!(
                "under a budget, \"{field}\" is a whole number from {least} to {most}"
            )))
        }
    }
}

/// Lowers each of `fields` to `limit`, and the budget for thinking with it. Returns whether any was
/// higher.
fn lower_limits(attempt: &mut Json, fields: &[&'static str], limit: u64) -> bool {
    let mut was_higher = false;
    for field in fields {
        if attempt.get(field).count() > Some(limit) {
            attempt.set(field, Json::Number(limit.into()));
            was_higher = true;
        }
    }
    if was_higher
        && let Some(thinking) = attempt.get_mut("thinking")
        && thinking.get("budget_tokens").count() >= Some(limit)
    {
        thinking.set("budget_tokens", Json::Number((limit / 2).into()));
    }
    was_higher
}
