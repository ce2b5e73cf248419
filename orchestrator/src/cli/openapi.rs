//! `skep openapi`: prints the API's description, from which the clients are generated.

use skep_model::{Result, text};

use crate::output;

pub(super) fn run() -> Result<u8> {
    output::print(text::json(&skep_server::openapi_description()))
}
