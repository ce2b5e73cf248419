//! What a route is. The types of its handler say what it takes and returns, both to axum and to the
//! OpenAPI document.

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_store::access::Scope;

use crate::blocking;
use crate::extract::Input;
use crate::reply::Reply;
use crate::request::Request;

/// In place of a scope: the route needs no credential.
pub(super) const ANYONE: Option<Scope> = None;

/// One entry in the table of routes.
pub(super) struct Route {
    pub(super) method: Method,
    /// One segment may be a `{parameter}`. `{id}` always names a colony, and the router checks that
    /// the caller may see it.
    pub(super) path: &'static str,
    pub(super) scope: Option<Scope>,
    pub(super) summary: &'static str,
    /// The schema of its body or query.
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    /// OpenAPI's `responses`, for success.
    pub(super) reply: fn(&mut SchemaGenerator) -> Value,
    /// It needs the guards that the router puts before it, and fails without them.
    pub(super) handler: MethodRouter,
}

impl Route {
    /// A route for callers who have `scope`, or for [`ANYONE`].
    pub(super) fn new<Arguments, H: Handler<Arguments>>(
        method: Method,
        path: &'static str,
        scope: impl Into<Option<Scope>>,
        handler: H,
        summary: &'static str,
    ) -> Self {
        let filter = MethodFilter::try_from(method.clone()).expect("a route has a standard method");
        Self {
            method,
            path,
            scope: scope.into(),
            summary,
            input: H::Input::json_schema,
            reply: H::Reply::describe,
            handler: handler.on(filter),
        }
    }

    /// The name of the path's parameter, if it has one.
    pub(super) fn parameter(&self) -> Option<&'static str> {
        let (_, rest) = self.path.split_once('{')?;
        let (name, _) = rest.split_once('}')?;
        Some(name)
    }
}

/// A function that takes the [`Request`], then up to two of axum's extractors, and last its input.
/// It runs on a thread where it may block.
pub(super) trait Handler<Arguments> {
    /// What it takes from the body or the query.
    type Input: JsonSchema;
    /// What it returns if it succeeds.
    type Reply: Reply;

    /// Makes it axum's handler for `method`.
    fn on(self, method: MethodFilter) -> MethodRouter;
}

/// Implements [`Handler`] for functions that take these extractors.
macro_rules! impl_handler {
    ($($value:ident: $Extractor:ident),*) => {
        impl<F, $($Extractor,)* I, R, E> Handler<($($Extractor,)* I,)> for F
        where
            F: Fn(&Request, $($Extractor,)* I) -> Result<R, E> + Copy + Send + Sync + 'static,
            $($Extractor: FromRequestParts<()> + Send + 'static,)*
            I: DeserializeOwned + JsonSchema + Send + 'static,
            R: Reply,
            E: IntoResponse,
        {
            type Input = I;
            type Reply = R;

            fn on(self, method: MethodFilter) -> MethodRouter {
                let adapter = move |Extension(request): Extension<Request>,
                                    $($value: $Extractor,)*
                                    Input(input): Input<I>| {
                    blocking(move || {
                        let outcome = self(&request, $($value,)* input);
                        Ok(outcome.map(R::respond).into_response())
                    })
                };
                on(method, adapter)
            }
        }
    };
}

impl_handler!();
impl_handler!(first: A);
impl_handler!(first: A, second: B);
