//! The crate's error type.

use crate::redact;
use kube_runtime::watcher;
use std::sync::Arc;

/// What went wrong, and in which watch or cache. It never holds an object's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Error {
    kind: ErrorKind,
    origin: Arc<str>,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// RBAC refuses the list or the watch. The watch retries.
    Forbidden,
    /// The server does not serve the kind; its CRD may be missing. The watch retries.
    NotFound,
    /// The watch's version or continue token is too old. The watch relists.
    Expired,
    /// An object does not deserialize. The watch cannot complete a list until that is mended, unless
    /// it watches [`DeserializeGuard`](kube::core::DeserializeGuard)s.
    Undecodable,
    /// An object has no name. It is skipped, and the watch goes on.
    Unnamed,
    /// The server cannot be reached, or failed in another way. The watch retries.
    Unavailable,
    /// The cache has stopped for good: its stream ended, a transform or index function panicked, or its
    /// runtime shut down.
    Stopped,
    /// The cache did not become ready, or catch up with a write, in time.
    TimedOut,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, origin: &Arc<str>, message: impl Into<Arc<str>>) -> Self {
        Self { kind, origin: Arc::clone(origin), message: message.into() }
    }

    pub(crate) fn unnamed(origin: &Arc<str>) -> Self {
        Self::new(ErrorKind::Unnamed, origin, "an object has no metadata.name")
    }

    pub(crate) fn from_watcher(origin: &Arc<str>, error: &watcher::Error) -> Self {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        let (kind, message) = match error {
            // kube reads any line that it cannot decode as a `Status`, if it can, and gets a blank one.
            WatchFailed(kube::Error::Api(status)) if status.code == 0 => {
                (ErrorKind::Undecodable, "an object in a watch event does not deserialize".into())
            }
            WatchError(status) => from_status(status),
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
                kube::Error::Api(status) => from_status(status),
                kube::Error::SerdeError(error) if !error.is_eof() => (
                    ErrorKind::Undecodable,
                    format!("an object does not deserialize: {}", redact::decode_error(error)),
                ),
                other => (ErrorKind::Unavailable, other.to_string()),
            },
            NoResourceVersion => (ErrorKind::Unavailable, error.to_string()),
        };
        Self::new(kind, origin, message)
    }

    /// The class of this error.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the watch or cache that failed, such as `Secret in namespace prod`.
    #[must_use]
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Whether retrying cannot help until somebody changes the cluster.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Forbidden | ErrorKind::NotFound | ErrorKind::Undecodable)
    }
}

fn from_status(status: &kube::core::Status) -> (ErrorKind, String) {
    let kind = match status.code {
        403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        410 => ErrorKind::Expired,
        _ => ErrorKind::Unavailable,
    };
    (kind, format!("the server answered {}: {}", status.code, status.message))
}
