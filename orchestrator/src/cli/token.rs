//! `skep token`.

use serde_json::json;

use super::colonies::Format;
use crate::access::{Access, NewToken, Token};
use crate::colony::now;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Make a token and print it; it cannot be shown again
    Create {
        #[command(flatten)]
        token: NewToken,
        #[command(flatten)]
        format: Format,
    },
    /// Show each token's scope and limits
    List(Format),
    /// End a token at once, and its open streams
    Revoke {
        /// Its name
        name: String,
    },
}

pub(super) fn run(args: Args) -> Result<u8> {
    let access = Access::open(&Folders::from_env()?)?;
    match args {
        Args::Create { token, format } => {
            let minted = access.mint(token)?;
            text::print(if format.json { text::json(&minted) } else { minted.secret })
        }
        Args::List(format) => list(access.tokens()?.into_iter().map(|(_, token)| token).collect(), format),
        Args::Revoke { name } if access.revoke(&name)? => Ok(0),
        Args::Revoke { .. } => Err(Error::usage("there is no token of that name; `skep token list` shows them")),
    }
}

fn list(tokens: Vec<Token>, format: Format) -> Result<u8> {
    if format.json {
        return text::print(text::json(&tokens));
    }
    if tokens.is_empty() {
        text::say("no tokens yet; `skep token create NAME --scope read` makes one");
        return Ok(0);
    }
    let rows = tokens.into_iter().map(|token| {
        let expires = token.expires.map(|time| match time - now() {
            ..=0 => "expired".to_owned(),
            left => format!("in {}", super::colonies::rough(left)),
        });
        let places = [token.places.organisations, token.places.repositories].concat().join(", ");
        let scope = json!(token.scope).as_str().map(str::to_owned);
        let cap = token.max_colonies.map(|most| most.to_string());
        let cells = [Some(token.name), scope, expires, cap, token.daily_budget, Some(places)];
        cells.map(|cell| cell.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned()))
    });
    text::print(text::table(["TOKEN", "SCOPE", "EXPIRES", "COLONIES", "PER DAY", "LIMITED TO"], rows))
}
