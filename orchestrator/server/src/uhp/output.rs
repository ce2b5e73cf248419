//! Turns an agent's events into a response's items, and into the events of its stream.
//!
//! A stream and a whole response are both made here, so they cannot differ.

use std::collections::VecDeque;

use serde_json::{Value, json};
use skep_model::agent::Event;

/// The most that a response has of the agent's text, and again of its tools. The two are apart, so
/// that much use of tools does not cost the answer.
const MAX_BYTES: usize = 4 << 20;
/// What each event counts for beside its text, so that empty ones are bounded too.
const OVERHEAD: usize = 200;

/// The items of a response so far.
#[derive(Default)]
pub(super) struct Output {
    items: Vec<Value>,
    /// The text of the message that is still being written. It follows the `items`.
    open_text: Option<String>,
    /// The calls that have no result yet. The log gives them no ids, so they are paired in order.
    open_calls: VecDeque<String>,
    text_bytes: usize,
    tool_bytes: usize,
    /// What a stream has yet to send, without sequence numbers.
    events: Vec<Value>,
}

impl Output {
    pub(super) fn add(&mut self, event: Event) {
        match event {
            Event::Text { text } => self.add_text(&text),
            Event::Tool { name, input } => self.add_call(&name, json!({ "input": input })),
            Event::Question(question) => self.add_call("skep_question", json!(question)),
            Event::ToolResult { output: text, .. } | Event::Answer { text } => {
                self.add_result(&text)
            }
            _ => {}
        }
    }

    /// Ends the last message, which is given the `citations` of files.
    pub(super) fn finish(&mut self, citations: &[Value]) {
        if self.open_text.is_none() && !citations.is_empty() {
            self.open_message();
        }
        self.close_message(citations);
    }

    /// Whether anything was left out for its size.
    pub(super) fn is_truncated(&self) -> bool {
        self.text_bytes > MAX_BYTES || self.tool_bytes > MAX_BYTES
    }

    pub(super) fn items(&self) -> Vec<Value> {
        let open = self.open_text.iter();
        let open = open.map(|text| self.message("in_progress", &[part(text, &[])]));
        self.items.iter().cloned().chain(open).collect()
    }

    pub(super) fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }

    /// Texts that follow each other are the lines of one message.
    fn add_text(&mut self, text: &str) {
        self.text_bytes += text.len() + OVERHEAD;
        if self.text_bytes > MAX_BYTES {
            return;
        }
        let delta = if self.open_text.is_some() {
            format!("\n{text}")
        } else {
            self.open_message();
            text.to_owned()
        };
        self.open_text.get_or_insert_default().push_str(&delta);
        self.emit_for_text("output_text.delta", json!({ "delta": delta }));
    }

    fn open_message(&mut self) {
        let shell = self.message("in_progress", &[]);
        self.emit("output_item.added", json!({ "item": shell }));
        self.emit_for_text("content_part.added", json!({ "part": part("", &[]) }));
        self.open_text = Some(String::new());
    }

    fn close_message(&mut self, citations: &[Value]) {
        let Some(text) = self.open_text.take() else {
            return;
        };
        for (index, citation) in citations.iter().enumerate() {
            let fields = json!({ "annotation_index": index, "annotation": citation });
            self.emit_for_text("output_text.annotation.added", fields);
        }
        let whole = part(&text, citations);
        self.emit_for_text("output_text.done", json!({ "text": text }));
        self.emit_for_text("content_part.done", json!({ "part": whole }));
        self.complete(self.message("completed", &[whole]));
    }

    fn add_call(&mut self, name: &str, arguments: Value) {
        let arguments = arguments.to_string();
        if !self.admit_tool(name.len() + arguments.len()) {
            return;
        }
        let call_id = self.next_id("call");
        self.add_whole(json!({
            "id": self.next_id("fc"),
            "type": "function_call",
            "status": "completed",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }));
        self.open_calls.push_back(call_id);
    }

    fn add_result(&mut self, output: &str) {
        if !self.admit_tool(output.len()) {
            return;
        }
        let open_call = self.open_calls.pop_front();
        self.add_whole(json!({
            "id": self.next_id("fco"),
            "type": "function_call_output",
            "status": "completed",
            "call_id": open_call.unwrap_or_else(|| self.next_id("call")),
            "output": output,
        }));
    }

    /// Ends any message, and returns whether there is room for a tool's item of this size.
    fn admit_tool(&mut self, bytes: usize) -> bool {
        self.close_message(&[]);
        self.tool_bytes += bytes + OVERHEAD;
        self.tool_bytes <= MAX_BYTES
    }

    fn add_whole(&mut self, item: Value) {
        self.emit("output_item.added", json!({ "item": item }));
        self.complete(item);
    }

    fn complete(&mut self, item: Value) {
        self.emit("output_item.done", json!({ "item": item }));
        self.items.push(item);
    }

    fn message(&self, status: &str, content: &[Value]) -> Value {
        json!({
            "id": self.next_id("msg"),
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        })
    }

    fn next_id(&self, prefix: &str) -> String {
        format!("{prefix}_{}", self.items.len())
    }

    fn emit_for_text(&mut self, name: &str, mut fields: Value) {
        fields["item_id"] = self.next_id("msg").into();
        fields["content_index"] = 0.into();
        self.emit(name, fields);
    }

    /// Adds an event about the item that is being written.
    fn emit(&mut self, name: &str, mut fields: Value) {
        fields["type"] = format!("response.{name}").into();
        fields["output_index"] = self.items.len().into();
        self.events.push(fields);
    }
}

fn part(text: &str, annotations: &[Value]) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": annotations })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn much_use_of_tools_is_cut_and_does_not_cost_the_answer() {
        let mut output = Output::default();
        for _ in 0..5 {
            output.add(Event::ToolResult {
                output: "x".repeat(MAX_BYTES / 3),
                failed: false,
            });
        }
        output.add(Event::Text {
            text: "Done".into(),
        });
        let items = output.items();
        assert!(output.is_truncated());
        assert_eq!(items.len(), 3);
        assert_eq!(items[2]["content"][0]["text"], "Done");
    }

    #[test]
    fn endless_empty_lines_are_cut() {
        let mut output = Output::default();
        for _ in 0..MAX_BYTES / OVERHEAD + 100 {
            output.add(Event::Text {
                text: String::new(),
            });
        }
        assert_eq!(output.take_events().len(), MAX_BYTES / OVERHEAD + 2);
    }
}
