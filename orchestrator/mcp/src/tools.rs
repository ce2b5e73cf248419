//! Every tool, with the scope that it needs.

use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_model::{Error, Result};

use crate::api::Scope::{Launch, Operate, Read};
use crate::api::{Api, Scope};
use crate::colonies::{self, Started};
use crate::work;

/// The tools that a token with `scope` may use. The server checks each call all the same.
#[rustfmt::skip]
pub(crate) fn within(scope: Scope) -> Vec<Tool> {
    let mut tools = vec![
        Tool::new("list_colonies", Read, colonies::list, "List the newest colonies, with their status."),
        Tool::new("read_file", Read, work::read_file, "Read a text file of a colony, whether it runs or has ended."),
        Tool::new("diff", Read, work::diff, "Show what a colony has changed in its repository, as a patch."),
        Tool::new("exec", Operate, work::exec, "Run a script or a program in /workspace of a colony that runs, and wait for it."),
        Tool::new("write_file", Operate, work::write_file, "Create or replace a text file of a colony."),
        Tool::new("stop_colony", Operate, colonies::stop, "Stop a colony. Its processes end, and its files are kept."),
        Tool::new("open_colony", Launch, colonies::open, "Start a colony that stays up for exec, until it is stopped or this session ends."),
        Tool::new("resume_colony", Launch, colonies::resume, "Start a stopped colony again, with its files."),
        Tool::new("fork_colony", Launch, colonies::fork, "Copy a stopped colony, to try another way. The copy is stopped too."),
    ];
    tools.retain(|tool| tool.scope <= scope);
    tools
}

/// What a tool works with, for one call.
pub(crate) struct Call<'a> {
    pub(crate) api: &'a Api,
    pub(crate) started: &'a Started,
    pub(crate) is_cancelled: &'a dyn Fn() -> bool,
}

impl Call<'_> {
    /// Fails once the client has cancelled the call.
    pub(crate) fn check_wanted(&self) -> Result<()> {
        if (self.is_cancelled)() {
            return Err(Error::failed("the call was cancelled"));
        }
        Ok(())
    }
}

/// Takes a tool's arguments as JSON, and returns the text for the agent. It may block.
type Action = dyn Fn(&Call, Value) -> Result<String> + Send + Sync;

pub(crate) struct Tool {
    /// What the client is told of it.
    pub(crate) offer: rmcp::model::Tool,
    scope: Scope,
    action: Box<Action>,
}

impl Tool {
    fn new<A: DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        scope: Scope,
        action: fn(&Call, A) -> Result<String>,
        description: &'static str,
    ) -> Self {
        let offer = rmcp::model::Tool::new(name, description, JsonObject::new())
            .with_input_schema::<A>()
            .with_annotations(ToolAnnotations::new().read_only(scope == Read));
        let action = move |call: &Call, arguments| match serde_json::from_value(arguments) {
            Ok(arguments) => action(call, arguments),
            Err(cause) => Err(Error::usage(format_args!(
                "the arguments are wrong: {cause}"
            ))),
        };
        Self {
            offer,
            scope,
            action: Box::new(action),
        }
    }

    pub(crate) fn run(&self, call: &Call, arguments: Value) -> Result<String> {
        (self.action)(call, arguments)
    }
}
