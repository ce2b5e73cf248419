//! The calls that GitHub's REST API lacks.

use serde_json::{Value, json};

use crate::api::{Api, Call, error_message};
use crate::{Error, ErrorKind, Pull, Result};

const MARK_READY: &str = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }";
const QUEUE: &str = "query($id: ID!) { node(id: $id) { ... on PullRequest { isMergeQueueEnabled isInMergeQueue } } }";
const ENQUEUE: &str = "mutation($id: ID!, $head: GitObjectID!) { enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { mergeQueueEntry { id } } }";

/// Where a pull request stands with the merge queue of its base.
#[derive(PartialEq)]
pub(crate) enum Queue {
    /// The base has none.
    None,
    Outside,
    Inside,
}

pub(crate) fn mark_ready(api: &Api, pull: &Pull) -> Result<()> {
    let reply = send(api, MARK_READY, json!({"id": pull.node}))?;
    if reply["data"]["markPullRequestReadyForReview"]["pullRequest"]["isDraft"] == false {
        return Ok(());
    }
    Err(failure(api, &reply, pull, "is still a draft")?)
}

pub(crate) fn queue(api: &Api, pull: &Pull) -> Result<Queue> {
    let reply = send(api, QUEUE, json!({"id": pull.node}))?;
    let node = &reply["data"]["node"];
    if node["isInMergeQueue"] == true {
        return Ok(Queue::Inside);
    }
    // An Enterprise Server from before merge queues does not know the fields.
    let has_no_queues = reply["errors"][0]["extensions"]["code"] == "undefinedField";
    match node["isMergeQueueEnabled"].as_bool() {
        Some(true) => Ok(Queue::Outside),
        Some(false) => Ok(Queue::None),
        None if has_no_queues => Ok(Queue::None),
        None => Err(failure(api, &reply, pull, "cannot be read")?),
    }
}

/// Adds the pull request to the merge queue, if its head is still `pull.head`.
pub(crate) fn enqueue(api: &Api, pull: &Pull) -> Result<()> {
    let reply = send(api, ENQUEUE, json!({"id": pull.node, "head": pull.head}))?;
    if reply["data"]["enqueuePullRequest"]["mergeQueueEntry"].is_object() {
        return Ok(());
    }
    Err(failure(api, &reply, pull, "did not join the merge queue")?)
}

fn send(api: &Api, query: &str, variables: Value) -> Result<Value> {
    let url = format!("{}/graphql", api.root.trim_end_matches("/v3"));
    let body = json!({"query": query, "variables": variables});
    let call = Call {
        repeatable: query.starts_with("query"),
        ..Call::write("POST", &url, &body)
    };
    api.parse(api.call(&call, &api.token()?)?)
}

/// GraphQL reports an error in the body of a successful reply.
fn failure(api: &Api, reply: &Value, pull: &Pull, outcome: &str) -> Result<Error> {
    let kind = match reply["errors"][0]["type"].as_str() {
        Some("FORBIDDEN" | "NOT_FOUND" | "INSUFFICIENT_SCOPES") => ErrorKind::Setup,
        Some("RATE_LIMITED") => ErrorKind::Unavailable,
        _ => ErrorKind::Refused,
    };
    let why = error_message(reply, &api.token()?);
    Ok(Error::new(kind, format!("{} {outcome} ({why})", pull.url)))
}
