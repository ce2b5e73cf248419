//! The routes for named tokens. An operator manages all of them, and any other person their own.

use skep_store::access::{Minted, NewToken, Token};
use skep_store::activity::Action;

use crate::extract::{Name, Nothing};
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;

/// A named token could otherwise make one without its own limits.
fn check_no_named_token(request: &Request) -> Outcome<()> {
    if request.caller.token.is_some() {
        return Err(Code::Forbidden
            .because("no named token may do this; use the install's, or the cockpit"));
    }
    Ok(())
}

/// The tokens that the caller manages, each with its row number.
fn managed(request: &Request) -> Outcome<Vec<(u64, Token)>> {
    check_no_named_token(request)?;
    let caller = &request.caller;
    let mut tokens = request.access()?.tokens()?;
    tokens.retain(|(_, token)| caller.is_operator() || caller.is(token.person.as_deref()));
    Ok(tokens)
}

pub(super) fn list(request: &Request, paging: Paging) -> Outcome<Page<Token>> {
    paging.of(managed(request)?)
}

pub(super) fn mint(request: &Request, new: NewToken) -> Outcome<Minted> {
    check_no_named_token(request)?;
    let is_own = new.person.is_none() || request.caller.is(new.person.as_deref());
    if !is_own && !request.caller.is_operator() {
        return Err(Code::Forbidden.because("only an operator makes a token for someone else"));
    }
    Ok(request.skep().mint_token(new)?)
}

pub(super) fn revoke(request: &Request, Name(name): Name, _: Nothing) -> Outcome<Nothing> {
    let is_managed = managed(request)?
        .iter()
        .any(|(_, token)| token.name.eq_ignore_ascii_case(&name));
    if !is_managed || !request.access()?.revoke(&name)? {
        return Err(Code::NotFound.because("there is no such token; /api/tokens lists them"));
    }
    request
        .skep()
        .record(Action::Access, format_args!("revoked the token {name}"));
    Ok(Nothing {})
}
