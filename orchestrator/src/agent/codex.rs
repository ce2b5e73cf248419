//! The events of `codex exec --json`.

use serde_json::{Value, json};

use super::event::{clipped, text};
use super::{Builtin, Event, Heard, Server, Stream};

pub(super) const BUILTIN: Builtin = Builtin {
    name: "codex",
    stream: Stream::Codex,
    launcher: include_str!("codex.sh"),
    servers,
    provider: "openai",
    wire: skep_gateway::Wire::Responses,
    models: &["gpt-6.3-astra", "gpt-6.2-astra"],
};

pub(super) fn parse(line: &Value) -> Vec<Heard> {
    let item = &line["item"];
    let tool = |name: &str, input| vec![Event::Tool { name: clipped(name), input }];
    let result = |output| vec![Event::ToolResult { output: text(output), failed: item["status"] != "completed" }];
    let events = match (line["type"].as_str().unwrap_or_default(), item["type"].as_str().unwrap_or_default()) {
        ("item.started", "command_execution") => tool("shell", text(&item["command"])),
        ("item.completed", "command_execution") => result(&item["aggregated_output"]),
        ("item.started", "mcp_tool_call") => tool(&text(&item["tool"]), text(&item["arguments"])),
        ("item.completed", "mcp_tool_call") => result(&item["result"]["content"]),
        ("item.completed", "web_search") => tool("search", text(&item["query"])),
        ("item.completed", "file_change") => {
            let paths = item["changes"].as_array().into_iter().flatten().filter_map(|change| change["path"].as_str());
            tool("edit", clipped(&Vec::from_iter(paths).join(" ")))
        }
        ("item.completed", "agent_message") => vec![Event::Text { text: text(&item["text"]) }],
        ("item.completed", "error") => vec![Event::Notice { text: text(&item["message"]) }],
        ("error", _) => vec![Event::Notice { text: text(&line["message"]) }],
        ("turn.completed", _) => {
            let count = |name: &str| line["usage"][name].as_u64().unwrap_or(0);
            let usage = Event::Usage { input_tokens: count("input_tokens"), output_tokens: count("output_tokens") };
            vec![usage, Event::Result { failed: false, text: String::new() }]
        }
        ("turn.failed", _) => vec![Event::Result { failed: true, text: text(&line["error"]["message"]) }],
        _ => Vec::new(),
    };
    events.into_iter().map(Heard::Event).collect()
}

/// Sections of Codex's `config.toml`. A JSON string is a TOML string too.
fn servers(servers: &[Server]) -> String {
    let sections = servers.iter().map(|Server { name, command, url }| match url {
        Some(url) => format!("[mcp_servers.{}]\nurl = {}\n", json!(name), json!(url)),
        None => format!("[mcp_servers.{}]\ncommand = \"sh\"\nargs = [\"-c\", {}]\n", json!(name), json!(command)),
    });
    sections.collect()
}
