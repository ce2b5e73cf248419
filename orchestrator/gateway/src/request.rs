//! A request's body: judged, priced, and changed only where it must be.

use crate::endpoint::{Endpoint, Work};
use crate::json::Json;
use crate::record::{Denial, MAX_NAME};
use crate::tools::{Survey, drop_cached_search};
use crate::{Amount, Claim, Code, Price, Wire};

/// Text has at most one token for each byte. These allow for what else becomes input: the provider's own preamble, an
/// image of any size, and stored or fetched content.
const PREAMBLE_TOKENS: u64 = 512;
const IMAGE_TOKENS: u64 = 8192;
const HIDDEN_TOKENS: u64 = 200_000;
/// A limit on output is not lowered below this: Anthropic's least budget for thinking, and as much for the answer.
const MIN_OUTPUT: u64 = 2048;
/// No model writes more in one answer, and no provider gives more answers to one request.
const MAX_OUTPUT: u64 = 1 << 20;
const MAX_ANSWERS: u64 = 128;

pub(crate) struct Request<'a> {
    endpoint: Endpoint,
    json: Json<'a>,
    bytes: u64,
    survey: Survey,
    is_edited: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(endpoint: Endpoint, body: &'a [u8]) -> Result<Self, Denial> {
        let plain = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let json =
            Json::parse(plain).map_err(|cause| Denial::malformed(format!("the body is not valid JSON: {cause}")))?;
        // Some servers match a field's name in any letter case, and would read one that was not judged.
        if json.entries().iter().any(|(key, _)| !key.is_ascii() || key.contains(char::is_uppercase)) {
            return Err(Denial::malformed("the names of a request's fields are in lower case"));
        }
        let is_name = |name: &str| (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_graphic());
        if !json.get("model").text().is_some_and(is_name) {
            return Err(Denial::malformed("the body must name its \"model\", in up to 128 ASCII characters"));
        }
        let (survey, is_edited) = (Survey::default(), plain.len() < body.len());
        Ok(Self { endpoint, json, bytes: body.len() as u64, survey, is_edited })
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
        self.json.get("stream").is_set()
    }

    /// Gives the first provider-side tool that is not `allowed`.
    pub(crate) fn check_tools(&mut self, allowed: &[String]) -> Result<(), String> {
        let is_allowed = |tool: &str| allowed.iter().any(|name| name.replace('-', "_").eq_ignore_ascii_case(tool));
        self.is_edited |= !is_allowed("web_search") && drop_cached_search(&mut self.json);
        self.survey = Survey::of(&self.json);
        self.survey.tools.iter().find(|tool| !is_allowed(tool)).cloned().map_or(Ok(()), Err)
    }

    /// Refuses a faster service, as it has a price of its own.
    pub(crate) fn check_standard_price(&self) -> Result<(), Denial> {
        let is_usual = |value: &Json| {
            value.is_null() || matches!(value.text(), Some("auto" | "default" | "standard" | "standard_only" | "flex"))
        };
        ["service_tier", "speed"].into_iter().find(|field| !is_usual(self.json.get(field))).map_or(Ok(()), |field| {
            let fix = "leave it out, or give the budget in tokens";
            Err(Denial(
                Code::Unpriced,
                format!("the budget is in money, and this \"{field}\" has no known price; {fix}"),
            ))
        })
    }

    /// The fields that can limit the output, and the limit for a request that has none: what the older models that
    /// still take each wire can write.
    fn limit_fields(&self) -> (&'static [&'static str], u64) {
        match self.endpoint.wire {
            Wire::Messages => (&["max_tokens"], 16_384),
            Wire::Chat => (&["max_completion_tokens", "max_tokens", "n_predict"], 16_384),
            Wire::Responses => (&["max_output_tokens"], 64_000),
        }
    }

    /// The most that the request can cost. Call it after [`Self::check_tools`].
    pub(crate) fn claim(&self, price: Option<&Price>) -> Result<Claim, Denial> {
        let number = |field: &str, most: u64| {
            let value = self.json.get(field);
            let wrong = || Denial::malformed(format!("under a budget, \"{field}\" is a whole number from 1 to {most}"));
            (!value.is_null()).then(|| value.count().filter(|n| (1..=most).contains(n)).ok_or_else(wrong)).transpose()
        };
        let (fields, usual) = self.limit_fields();
        let limits = fields.iter().map(|field| number(field, MAX_OUTPUT)).collect::<Result<Vec<_>, _>>()?;
        let most = limits.into_iter().flatten().max().unwrap_or(usual);
        let least = if self.endpoint.work == Work::Compact { most } else { most.min(MIN_OUTPUT) };
        let answers = number("n", MAX_ANSWERS)?.unwrap_or(1);

        let Survey { images, image_bytes, .. } = self.survey;
        let hidden = if self.survey.has_hidden_input { HIDDEN_TOKENS } else { 0 };
        let added = (images * IMAGE_TOKENS).min(crate::meter::MAX_COUNT) + PREAMBLE_TOKENS + hidden;
        let tokens = self.bytes.saturating_sub(image_bytes) + added;
        let (nanousd, each) = price.map_or((0, 0), |price| price.at_worst(tokens, self.survey.caches_for_an_hour));
        let step = Amount { tokens: answers, nanousd: answers * each };
        Ok(Claim { input: Amount { tokens, nanousd }, step, least, most })
    }

    /// Has the provider stop at `limit` tokens, or earlier if the request says so.
    pub(crate) fn limit_output(&mut self, limit: u64) {
        if self.endpoint.work == Work::Compact {
            return;
        }
        let (fields, _) = self.limit_fields();
        // Only llama.cpp knows `n_predict`, so that does not do by itself.
        if fields.iter().all(|field| *field == "n_predict" || self.json.get(field).is_null()) {
            self.set(fields[0], Json::Number(limit.into()));
        }
        for field in fields {
            if self.json.get(field).count() > Some(limit) {
                self.set(field, Json::Number(limit.into()));
                let thinking = self.json.get_mut("thinking");
                if let Some(thinking) = thinking.filter(|thinking| thinking.get("budget_tokens").count() >= Some(limit))
                {
                    thinking.set("budget_tokens", Json::Number((limit / 2).into()));
                }
            }
        }
    }

    /// A stream of Chat Completions reports its tokens only when asked to. Tells whether the client had not asked.
    pub(crate) fn ask_for_usage(&mut self) -> bool {
        let has_asked = matches!(self.json.get("stream_options").get("include_usage"), Json::Bool(true));
        if self.endpoint.wire != Wire::Chat || !self.is_stream() || has_asked {
            return false;
        }
        let mut options =
            self.json.get_mut("stream_options").map_or(Json::Null, |old| std::mem::replace(old, Json::Null));
        options.set("include_usage", Json::Bool(true));
        self.set("stream_options", options);
        true
    }

    fn set(&mut self, field: &'static str, value: Json<'a>) {
        self.json.set(field, value);
        self.is_edited = true;
    }

    /// The new body, unless the client's own bytes will do.
    pub(crate) fn edited(self) -> Option<Vec<u8>> {
        self.is_edited.then(|| serde_json::to_vec(&self.json).expect("every key is a string"))
    }
}
