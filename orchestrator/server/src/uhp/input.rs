//! Reads a task's `input`: its text, and the files that come with it.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;
use skep_core::copy::GivenFile;
use skep_model::Context;
use tempfile::TempDir;

use super::refusal::{Answer, Refusal};
use super::uploads;
use crate::request::Request;

/// The folder in `/harness/out` that gets a task's files. There they are in no diff.
pub(super) const FOLDER: &str = "input";
/// Each is named in the prompt, and copied.
const MAX_FILES: usize = 16;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    #[serde(rename = "input_text")]
    Text { text: String },
    #[serde(rename = "input_file", alias = "input_image")]
    File {
        filename: Option<String>,
        #[serde(alias = "image_url")]
        file_data: Option<String>,
        file_id: Option<String>,
    },
}

/// What a task is given. Its files are on the host for as long as this lives.
pub(super) struct Input {
    texts: Vec<String>,
    /// The names of the files that the caller has attached.
    attached: Vec<String>,
    /// Those, and any others that were added.
    pub(super) files: Vec<GivenFile>,
    uploads_folder: PathBuf,
    scratch: Option<TempDir>,
}

impl Input {
    /// `value` is a text, or a list of messages and parts.
    pub(super) fn read(request: &Request, value: &Value) -> Answer<Self> {
        let mut input = Self {
            texts: Vec::new(),
            attached: Vec::new(),
            files: Vec::new(),
            uploads_folder: uploads::folder(request),
            scratch: None,
        };
        match value {
            Value::Array(items) => {
                for item in items {
                    input.add_item(item)?;
                }
            }
            other => input.add_content(other)?,
        }
        if input.files.is_empty() && input.texts.iter().all(|text| text.trim().is_empty()) {
            return Err(Refusal::invalid(
                "`input` is empty; say what the agent is to do",
            ));
        }
        Ok(input)
    }

    fn add_item(&mut self, item: &Value) -> Answer<()> {
        if item["role"] == "assistant" {
            return Err(Refusal::invalid(
                "`input` takes no earlier replies; continue a session with `previous_response_id`",
            ));
        }
        match item.get("content") {
            Some(content) => self.add_content(content),
            None => self.add_part(item),
        }
    }

    fn add_content(&mut self, content: &Value) -> Answer<()> {
        match content {
            Value::String(text) => {
                self.texts.push(text.clone());
                Ok(())
            }
            Value::Array(parts) => parts.iter().try_for_each(|part| self.add_part(part)),
            _ => Err(Refusal::invalid(
                "`input`, and a message's `content`, is a string or a list",
            )),
        }
    }

    fn add_part(&mut self, part: &Value) -> Answer<()> {
        let part = Part::deserialize(part).map_err(|cause| {
            Refusal::invalid(format_args!("a part of `input` is wrong: {cause}"))
        })?;
        match part {
            Part::Text { text } => self.texts.push(text),
            Part::File {
                filename,
                file_data: Some(data),
                file_id: None,
            } => {
                let name = filename.unwrap_or_else(|| self.name_for(&data));
                let path = self.attach(name)?;
                self.add_file(path, &decode(&data)?)?;
            }
            Part::File {
                filename,
                file_data: None,
                file_id: Some(id),
            } => {
                let upload = uploads::find(&self.uploads_folder, &id)?;
                let path = self.attach(filename.unwrap_or(upload.name))?;
                self.files.push(GivenFile {
                    path: path.into(),
                    source: upload.path,
                });
            }
            Part::File { .. } => {
                return Err(Refusal::invalid(
                    "a file has either `file_data` or `file_id`",
                ));
            }
        }
        Ok(())
    }

    /// Agents tell an image by the end of its name.
    fn name_for(&self, data: &str) -> String {
        let is_of = |kind: &&str| data.starts_with(&format!("data:image/{kind};"));
        let kind = ["png", "jpeg", "gif", "webp"].into_iter().find(is_of);
        format!("file-{}.{}", self.attached.len() + 1, kind.unwrap_or("bin"))
    }

    /// Notes a file for the prompt, and returns its path in `/harness/out`.
    fn attach(&mut self, name: String) -> Answer<String> {
        check_name(&name)?;
        if self.attached.contains(&name) {
            return Err(Refusal::invalid(
                "two files have the same `filename`; rename one",
            ));
        }
        if self.attached.len() == MAX_FILES {
            return Err(Refusal::invalid(format_args!(
                "a task has at most {MAX_FILES} files; pack them in an archive"
            )));
        }
        let path = format!("{FOLDER}/{name}");
        self.attached.push(name);
        Ok(path)
    }

    /// Adds a file at `path` in `/harness/out`.
    pub(super) fn add_file(&mut self, path: String, content: &[u8]) -> Answer<()> {
        const KEEPING: &str = "keep the task's file";
        let scratch = match self.scratch.take() {
            Some(scratch) => scratch,
            // Among the uploads, so that even what a kill leaves expires.
            None => {
                skep_store::create_private(&self.uploads_folder)?;
                TempDir::new_in(&self.uploads_folder).cannot(KEEPING)?
            }
        };
        let source = scratch.path().join(self.files.len().to_string());
        self.scratch = Some(scratch);
        fs::write(&source, content).cannot(KEEPING)?;
        self.files.push(GivenFile {
            path: path.into(),
            source,
        });
        Ok(())
    }

    /// The `instructions`, then the text, then where the attached files are.
    pub(super) fn prompt<'a>(
        &'a self,
        instructions: impl IntoIterator<Item = &'a String>,
    ) -> String {
        let mut paragraphs = Vec::from_iter(instructions.into_iter().chain(&self.texts).cloned());
        if !self.attached.is_empty() {
            let mut list = "These files are attached:".to_owned();
            for name in &self.attached {
                list += &format!("\n{}/{FOLDER}/{name}", GivenFile::FOLDER);
            }
            paragraphs.push(list);
        }
        paragraphs.join("\n\n")
    }
}

/// Checks that `name` is one name in a folder, and one line in a prompt.
pub(super) fn check_name(name: &str) -> Answer<()> {
    let is_odd = |character: char| character == '/' || character.is_control();
    if matches!(name, "" | "." | "..") || name.len() > 255 || name.contains(is_odd) {
        return Err(Refusal::invalid(
            "a name has 1 to 255 bytes with no slash or control character, and is not `.` or `..`",
        ));
    }
    Ok(())
}

/// Decodes a `data:` URL in Base64, or plain Base64.
fn decode(data: &str) -> Answer<Vec<u8>> {
    let url_parts = data
        .strip_prefix("data:")
        .and_then(|url| url.split_once(";base64,"));
    let encoded = url_parts.map_or(data, |(_media_type, encoded)| encoded);
    STANDARD.decode(encoded).map_err(|_| {
        Refusal::invalid("a file is sent as `data:TYPE;base64,…`; skep fetches no URL for it")
    })
}
