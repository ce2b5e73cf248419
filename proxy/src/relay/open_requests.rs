//! The requests of one connection that are under way, so that a new policy can judge them again.

use std::sync::{Arc, Mutex, Weak};

use http::request::Parts;
use http::{Method, Uri};

use crate::proxy::lock;
use crate::{Origin, Policy, Refusal};

/// What a policy needs to know of a request. It is under way for as long as anything holds it.
pub(super) struct OpenRequest {
    origin: Origin,
    method: Method,
    uri: Uri,
}

impl OpenRequest {
    fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        policy.decide_request(&self.origin, self.method.as_str(), self.uri.path())?;
        Ok(())
    }
}

/// The requests that are under way. HTTP/2's limit on streams bounds their number.
#[derive(Default)]
pub(super) struct OpenRequests(Mutex<Vec<Weak<OpenRequest>>>);

impl OpenRequests {
    /// Call this before the request is judged, so that a new policy meets it in one of the two
    /// places.
    pub(super) fn add(&self, origin: &Origin, head: &Parts) -> Arc<OpenRequest> {
        let request = Arc::new(OpenRequest {
            origin: origin.clone(),
            method: head.method.clone(),
            uri: head.uri.clone(),
        });
        let mut requests = lock(&self.0);
        requests.retain(|earlier| earlier.strong_count() > 0);
        requests.push(Arc::downgrade(&request));
        request
    }

    /// Fails if `policy` refuses any of them.
    pub(super) fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        lock(&self.0)
            .iter()
            .filter_map(Weak::upgrade)
            .try_for_each(|request| request.check(policy))
    }
}
