//! `skep token`: manages the named tokens with which programs call the API.

use serde_json::json;
use skep_core::Skep;
use skep_model::{Error, Result, text};
use skep_store::access::{Access, NewToken, Token};
use skep_store::activity::Action;
use skep_store::now;

use super::colonies::{Format, rough_duration};
use crate::output;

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
    let skep = Skep::from_env()?;
    let access = Access::open(skep.folders())?;
    match args {
        Args::Create { token, format } => {
            let minted = skep.mint_token(token)?;
            if format.json {
                return output::print(text::json(&minted));
            }
            output::print(minted.secret)
        }
        Args::List(format) => {
            let tokens = access.tokens()?.into_iter().map(|(_, token)| token);
            list(tokens.collect(), format)
        }
        Args::Revoke { name } => {
            if !access.revoke(&name)? {
                return Err(Error::usage(
                    "there is no token of that name; `skep token list` shows them",
                ));
            }
            skep.record(Action::Access, format_args!("revoked the token {name}"));
            Ok(0)
        }
    }
}

fn list(tokens: Vec<Token>, format: Format) -> Result<u8> {
    if format.json {
        return output::print(text::json(&tokens));
    }
    if tokens.is_empty() {
        output::say("no tokens yet; `skep token create NAME --scope read` makes one");
        return Ok(0);
    }

    let headings = [
        "TOKEN",
        "SCOPE",
        "PERSON",
        "EXPIRES",
        "COLONIES",
        "PER DAY",
        "LIMITED TO",
    ];
    output::print(text::table(headings, tokens.into_iter().map(row)))
}

/// A token's row in the table, with a dash for each limit that it does not have.
fn row(token: Token) -> [String; 7] {
    let scope = json!(token.scope).as_str().map(str::to_owned);
    let expires = token.expires.map(time_left);
    let max_colonies = token.max_colonies.map(|most| most.to_string());
    let places = [token.places.organisations, token.places.repositories].concat();

    let cells = [
        Some(token.name),
        scope,
        token.person,
        expires,
        max_colonies,
        token.daily_budget,
        Some(places.join(", ")),
    ];
    cells.map(|cell| match cell {
        Some(text) if !text.is_empty() => text,
        _ => "-".to_owned(),
    })
}

fn time_left(expires: i64) -> String {
    let seconds = expires - now();
    if seconds <= 0 {
        return "expired".to_owned();
    }
    format!("in {}", rough_duration(seconds))
}
