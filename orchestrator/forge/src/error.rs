//! Why a call failed.

use crate::Pull;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of a failure and its fix. It never holds a token.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The status of the forge's reply, if there was one.
    status: Option<u16>,
}

/// What sort of failure it is, which tells the caller what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The operator must act: the URL, the credential or its permissions are wrong, or the thing
    /// does not exist.
    Setup,
    /// The forge understood, and would not do it. Nothing changed.
    Refused,
    /// The forge is down, overloaded or out of reach. A write may have taken effect.
    Unavailable,
}

impl Error {
    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            status: None,
        }
    }

    pub(crate) fn with_status(self, status: u16) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    /// Whether the credential may not see what was asked for, or that is not there. Forges do not
    /// always tell the two apart.
    pub(crate) fn is_denied_or_missing(&self) -> bool {
        self.kind == ErrorKind::Setup && matches!(self.status, Some(403 | 404))
    }

    pub(crate) fn still_a_draft(pull: &Pull) -> Self {
        let message = format!(
            "{} is still a draft; take the mark off the start of its title",
            pull.url
        );
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn no_merge_method(pull: &Pull) -> Self {
        let message = format!(
            "{} allows no squash, merge commit or rebase; allow one of them",
            pull.base
        );
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn setup(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setup, message)
    }
}

impl From<skep_http::Error> for Error {
    fn from(cause: skep_http::Error) -> Self {
        let kind = match cause {
            skep_http::Error::Invalid(_) | skep_http::Error::Untrusted(..) => ErrorKind::Setup,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, cause.to_string())
    }
}
