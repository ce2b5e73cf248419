//! Claude Code's `stream-json`, both ways.

use serde_json::{Map, Value, json};

use super::event::text;
use super::{Builtin, Event, Heard, Question, Server, Stream};

pub(super) const BUILTIN: Builtin = Builtin {
    name: "claude",
    stream: Stream::Claude,
    launcher: include_str!("claude.sh"),
    servers,
    provider: "anthropic",
    wire: skep_gateway::Wire::Messages,
    models: &[],
};

/// Claude Code asks up to four questions at once, with up to four options each, and makes a few calls in a message.
const MAX_ITEMS: usize = 16;

pub(super) fn parse(line: &Value) -> Vec<Heard> {
    let blocks = items(&line["message"]["content"]);
    let events = match line["type"].as_str().unwrap_or_default() {
        // A failed request is told as if the model had said it.
        "assistant" if !line["error"].is_null() => vec![Event::Notice { text: text(&line["message"]["content"]) }],
        "assistant" => blocks.filter_map(said).collect(),
        "user" => (blocks.filter(|block| block["type"] == "tool_result"))
            .map(|block| Event::ToolResult { output: text(&block["content"]), failed: block["is_error"] == true })
            .collect(),
        "system" if line["subtype"] == "api_retry" => {
            vec![Event::notice(&format!("the model's request failed ({}); trying again", text(&line["error"])))]
        }
        "control_request" if line["request"]["subtype"] == "can_use_tool" => {
            let asks = line["request"]["tool_name"] == "AskUserQuestion";
            let questions = items(&line["request"]["input"]["questions"]).filter(|_| asks).map(question).collect();
            return vec![Heard::Request { request: line.clone(), questions }];
        }
        "result" => {
            let count = |name: &str| line["usage"][name].as_u64().unwrap_or(0);
            let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"].map(count);
            let input_tokens = inputs.into_iter().fold(0, u64::saturating_add);
            let said = text(if line["result"].is_null() { &line["subtype"] } else { &line["result"] });
            let result = Event::Result { failed: line["is_error"] == true, text: said };
            vec![Event::Usage { input_tokens, output_tokens: count("output_tokens") }, result]
        }
        _ => Vec::new(),
    };
    events.into_iter().map(Heard::Event).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().take(MAX_ITEMS)
}

fn said(block: &Value) -> Option<Event> {
    match block["type"].as_str()? {
        "text" => Some(Event::Text { text: text(&block["text"]) }),
        "tool_use" if block["name"] != "AskUserQuestion" => {
            let telling = ["command", "file_path", "pattern", "url", "query", "description"];
            let input = telling.iter().find_map(|name| block["input"].get(name)).unwrap_or(&block["input"]);
            Some(Event::Tool { name: text(&block["name"]), input: text(input) })
        }
        _ => None,
    }
}

fn question(asked: &Value) -> Question {
    let options = items(&asked["options"]).map(|option| (text(&option["label"]), text(&option["description"])));
    Question { text: text(&asked["question"]), options: options.collect(), multiple: asked["multiSelect"] == true }
}

pub(super) fn message(prompt: &str) -> String {
    format!("{}\n", json!({ "type": "user", "message": { "role": "user", "content": prompt } }))
}

/// The line that grants a [`Heard::Request`], with each question's answer. The colony is the sandbox, so none is refused.
pub(crate) fn permit(request: &Value, answers: Vec<(String, String)>) -> String {
    let mut input = request["request"]["input"].as_object().cloned().unwrap_or_default();
    if !answers.is_empty() {
        input.insert("answers".to_owned(), answers.into_iter().collect());
    }
    let leave = json!({ "behavior": "allow", "updatedInput": input });
    let response = json!({ "subtype": "success", "request_id": request["request_id"], "response": leave });
    format!("{}\n", json!({ "type": "control_response", "response": response }))
}

fn servers(servers: &[Server]) -> String {
    let described = servers.iter().map(|Server { name, command, url }| match url {
        Some(url) => (name.clone(), json!({ "type": "http", "url": url })),
        None => (name.clone(), json!({ "command": "sh", "args": ["-c", command] })),
    });
    json!({ "mcpServers": described.collect::<Map<_, _>>() }).to_string()
}
