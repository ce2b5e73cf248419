//! The MCP servers in the operator's config. Each runs, or is reached from, inside the colony.

use crate::config::Effective;
use crate::error::{Error, Result};

/// It has either a command or a URL.
pub(super) struct Server {
    pub(super) name: String,
    pub(super) command: Option<String>,
    pub(super) url: Option<String>,
}

pub(super) fn servers(config: &Effective) -> Result<Vec<Server>> {
    let server = |name: String| {
        let (command, url) = (config.maybe(&format!("mcp.{name}.command"))?, config.maybe(&format!("mcp.{name}.url"))?);
        if command.is_some() == url.is_some() {
            return Err(Error::usage(format_args!("[mcp.{name}] needs either `command` or `url`")));
        }
        Ok(Server { name, command, url })
    };
    config.names("mcp.*").into_iter().map(server).collect()
}
