//! Finds what a request would have the provider do beside running a model. Each such thing is a way out for data that
//! the egress policy never sees, so a tool that is not known to run on the client counts as one.

use std::collections::BTreeSet;

use crate::json::Json;
use crate::record::excerpt;

/// Types of tools that the client runs, or that only choose among the client's tools.
const ON_THE_CLIENT: &str = "custom function namespace bash text_editor memory computer computer_use local_shell \
    apply_patch tool_search tool_search_tool_regex tool_search_tool_bm25";

/// Fields of a request that turn a tool on, each with that tool's name.
const FIELDS: [(&str, &str); 9] = [
    ("mcp_servers", "mcp"),
    ("web_search_options", "web_search"),
    ("search_parameters", "web_search"),
    ("container", "code_execution"),
    ("plugins", "plugins"),
    // A stored prompt brings its own tools and model.
    ("prompt", "prompt"),
    // These name models to fall back on, which the list of models and the prices do not cover.
    ("models", "fallbacks"),
    ("fallbacks", "fallbacks"),
    // The answer, and its count of tokens, would come later and elsewhere.
    ("background", "background"),
];

/// Fields that hold the user's own data, which the provider does not act on.
const DATA: [&str; 6] = ["input_schema", "parameters", "schema", "input_examples", "arguments", "metadata"];

/// What one walk through a request finds.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) tools: BTreeSet<String>,
    /// Inline images.
    pub(crate) images: u64,
    /// What those take of the body.
    pub(crate) image_bytes: u64,
    /// Whether input will be added that the request does not hold.
    pub(crate) has_hidden_input: bool,
    pub(crate) caches_for_an_hour: bool,
}

impl Survey {
    pub(crate) fn of(request: &Json) -> Self {
        let mut survey = Self::default();
        survey
            .tools
            .extend(FIELDS.iter().filter(|(field, _)| request.get(field).is_set()).map(|(_, tool)| tool.to_string()));
        let model = request.get("model").text().unwrap_or_default().to_ascii_lowercase();
        if model.contains("-search") || model.contains(":online") {
            survey.tools.insert("web_search".to_owned());
        }
        survey.walk(request);
        survey.has_hidden_input |= !survey.tools.is_empty();
        survey
    }

    fn walk(&mut self, value: &Json) {
        value.items().iter().for_each(|item| self.walk(item));
        let kind = value.get("type").text().unwrap_or_default();
        self.has_hidden_input |= kind == "item_reference";
        for (key, inner) in value.entries() {
            match &**key {
                "input" if kind.ends_with("tool_use") && inner.items().is_empty() => continue,
                key if DATA.contains(&key) => continue,
                "tools" => self.tools.extend(inner.items().iter().filter_map(provider_side)),
                "definition" => self.tools.extend(provider_side(inner)),
                "source" if inner.get("type").text() == Some("url") => self.link(inner.get("url")),
                "source" if kind == "image" => self.image(inner.get("data")),
                "image_url" | "file_url" | "video_url" | "audio_url" => {
                    self.link(if inner.entries().is_empty() { inner } else { inner.get("url") });
                }
                "previous_response_id" | "conversation" | "file_id" => self.has_hidden_input |= inner.is_set(),
                "cache_control" => self.caches_for_an_hour |= inner.get("ttl").text() == Some("1h"),
                _ => {}
            }
            self.walk(inner);
        }
    }

    fn link(&mut self, url: &Json) {
        match url.text() {
            Some(inline) if inline.starts_with("data:image/") => self.image(url),
            Some(inline) if inline.starts_with("data:") => {}
            _ => self.tools.extend(url.is_set().then(|| "url_fetch".to_owned())),
        }
    }

    fn image(&mut self, data: &Json) {
        self.images += 1;
        self.image_bytes += data.text().map_or(0, str::len) as u64;
    }
}

/// The name of `tool` without its version, unless the client runs it.
fn provider_side(tool: &Json) -> Option<String> {
    let kind = tool.get("type");
    let mut name = if kind.is_null() { "custom" } else { kind.text().unwrap_or("?") };
    name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    name = name.strip_suffix("_preview").or(name.strip_suffix("_toolset")).unwrap_or(name);
    let is_local_shell = name == "shell" && tool.get("environment").get("type").text() == Some("local");
    (!is_local_shell && !ON_THE_CLIENT.split(' ').any(|known| known == name)).then(|| excerpt(name))
}

/// Takes out the search of cached pages that Codex offers its model unasked, so that Codex works as it comes.
pub(crate) fn drop_cached_search(request: &mut Json) -> bool {
    let is_it = |tool: &Json| {
        tool.get("type").text() == Some("web_search") && matches!(tool.get("external_web_access"), Json::Bool(false))
    };
    let Some(Json::List(tools)) = request.get_mut("tools") else { return false };
    tools.extract_if(.., |tool| is_it(tool)).count() > 0
}
