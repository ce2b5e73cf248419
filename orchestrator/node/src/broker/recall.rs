//! Takes the guest's searches of earlier conversations, and passes each to the keeper.
//!
//! A search is a `POST` whose body is the words, so any program in the guest can make one.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Body;
use skep_model::recall::{HOST, MAX_QUERY, PATH, Query};
use skep_model::{Error, Fault, Result};
use skep_proxy::{Content, Origin, Service, Upstreams};
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::{Report, Reporter, lock};

/// The way to the keeper, which gets one search at a time. Clones share it.
#[derive(Clone)]
pub(super) struct Recall {
    reporter: Reporter,
    turn: Arc<tokio::sync::Mutex<()>>,
    open: Arc<Mutex<Option<OpenSearch>>>,
}

/// The search that the keeper has.
struct OpenSearch {
    asker: oneshot::Sender<Result<String>>,
    /// It is kept here, so that the next search waits even if the guest hangs up on this one.
    _turn: OwnedMutexGuard<()>,
}

impl Recall {
    pub(super) fn new(reporter: Reporter) -> Self {
        Self {
            reporter,
            turn: Arc::default(),
            open: Arc::default(),
        }
    }

    /// The service that answers searches, and leaves its own origins to `models`.
    pub(super) fn beside(self, models: impl Service + 'static) -> impl Service {
        Both {
            recall: self,
            models: Arc::new(models),
        }
    }

    /// Takes the keeper's answer.
    pub(super) fn deliver(&self, answer: Result<String>) {
        if let Some(search) = lock(&self.open).take() {
            // This fails if the guest has hung up.
            let _ = search.asker.send(answer);
        }
    }

    async fn search(&self, request: Request<Content>) -> Result<String> {
        if request.method() != Method::POST || request.uri().path() != PATH {
            return Err(Error::usage(format_args!(
                "search with: curl -s {HOST}{PATH} -d \"a few words\""
            )));
        }
        let words = read_words(request.into_body()).await?;
        Query::parse(&words)?;

        let (asker, answer) = oneshot::channel();
        let turn = self.turn.clone().lock_owned().await;
        *lock(&self.open) = Some(OpenSearch { asker, _turn: turn });
        self.reporter.send(&Report::Recall(words));
        answer.await.map_err(Error::failed)?
    }
}

/// Reads a body up to the first piece that makes it too long for a query.
async fn read_words(mut body: Content) -> Result<String> {
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_QUERY
        && let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
    {
        if let Some(data) = frame.map_err(Error::usage)?.data_ref() {
            bytes.extend_from_slice(data);
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn respond(answer: Result<String>) -> Response<Content> {
    let (status, text) = match answer {
        Ok(text) => (StatusCode::OK, text),
        Err(error) if error.fault() == Fault::Usage => {
            (StatusCode::BAD_REQUEST, format!("skep: {error}\n"))
        }
        Err(error) => (StatusCode::BAD_GATEWAY, format!("skep: {error}\n")),
    };
    let mut response = Response::new(Content::new(text));
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}

/// A proxy takes one service.
struct Both<S> {
    recall: Recall,
    models: Arc<S>,
}

impl<S: Service + 'static> Service for Both<S> {
    fn claims(&self, origin: &Origin) -> bool {
        origin.host.name() == Some(HOST) || self.models.claims(origin)
    }

    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: Request<Content>,
        upstreams: Upstreams,
    ) -> Pin<Box<dyn Future<Output = Response<Content>> + Send>> {
        if self.models.claims(&origin) {
            return self.models.clone().answer(origin, request, upstreams);
        }
        Box::pin(async move { respond(self.recall.search(request).await) })
    }
}
