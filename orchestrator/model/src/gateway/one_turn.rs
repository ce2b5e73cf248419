//! A conversation of one turn with a model that has no tools, on each wire.

use serde_json::{Value, json};
use skep_gateway::Wire;

/// The wires on which a model writes text, the preferred one first.
pub const WIRES: [Wire; 4] = [Wire::Messages, Wire::Chat, Wire::Responses, Wire::Gemini];

/// The path and the body of a request for `prompt`.
pub fn request(wire: Wire, model: &str, prompt: &str) -> (String, Value) {
    let messages = json!([{ "role": "user", "content": prompt }]);
    match wire {
        Wire::Messages => (
            "/v1/messages".to_owned(),
            json!({ "model": model, "max_tokens": 2048, "messages": messages }),
        ),
        Wire::Chat => (
            "/v1/chat/completions".to_owned(),
            json!({ "model": model, "messages": messages }),
        ),
        Wire::Gemini => {
            // The gateway takes no other character in a path, and a shell must not get one.
            let model = model.replace(
                |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c),
                "",
            );
            (
                format!("/v1beta/models/{model}:generateContent"),
                json!({ "contents": [{ "role": "user", "parts": [{ "text": prompt }] }] }),
            )
        }
        _ => (
            "/v1/responses".to_owned(),
            // A ChatGPT login takes only a request that is streamed, not stored, and has instructions.
            json!({
                "model": model,
                "instructions": "Answer as the message asks.",
                "input": messages,
                "stream": true,
                "store": false,
            }),
        ),
    }
}

/// The model's text in `reply`, without the Markdown code block in which models like to put JSON.
/// Of a stream of the Responses wire, `reply` is the event `response.output_text.done`.
pub fn answer_in(reply: &Value) -> Option<&str> {
    let places = [
        &reply["candidates"][0]["content"]["parts"][0]["text"],
        &reply["choices"][0]["message"]["content"],
        &reply["text"],
    ];
    let blocks = reply["content"].as_array().into_iter().flatten();
    let text = blocks
        .map(|block| &block["text"])
        .chain(places)
        .find_map(Value::as_str)?;
    Some(text.trim().trim_matches('`').trim_start_matches("json"))
}
