//! The crate's error type.

use crate::redact;
use kube_lockfree_core::ledger::{KeyRef, ObjectKey};
use kube_runtime::watcher;
use std::{fmt, sync::Arc};

/// What went wrong, and in which watch or cache. It never holds an object's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Error {
    kind: ErrorKind,
    origin: Arc<str>,
    message: Arc<str>,
    object: Option<ObjectKey>,
}

/// The class of an [`Error`]. Where a watch retries, so does an on-demand cache's fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server refuses the credentials (401) or their rights (403). The watch retries.
    Forbidden,
    /// The server does not serve the kind; its CRD may be missing. The watch retries.
    NotFound,
    /// The watch's version or continue token is too old. The watch relists.
    Expired,
    /// An object does not deserialize; [`Error::object`] names it. The other objects stay current.
    ///
    /// With no object named, a whole list or event could not be read, and the watch retries.
    Undecodable,
    /// An object has no name, or none that can be used. It is skipped, and the watch goes on.
    Unnamed,
    /// The server cannot be reached, or failed in another way. The watch retries.
    Unavailable,
    /// The cache has stopped for good: its stream ended, a transform or index function panicked, or its
    /// runtime shut down. A derived collection also stops if its function panics, or one of its inputs stops, and
    /// so does a controller if one of its mappers, filters or parts panics.
    Stopped,
    /// The cache did not become ready, or catch up with a write, in time. Or the last reconcile of an object passed
    /// its [timeout](crate::ControllerBuilder::timeout).
    TimedOut,
    /// The server rejects the request itself (400, 405, 406, 415 or 422), say for a bad selector. The watch retries.
    Rejected,
    /// A tracked read named a namespace that no watch of the cache covers.
    Unwatched,
    /// A watch's `Api` is for another resource than the one declared. The watch never starts.
    WrongKind,
    /// A watch has been failing for longer than the [staleness limit](crate::CacheBuilder::staleness_limit).
    Stale,
    /// A set of [`Caches`](crate::Caches) has that kind already, so it cannot be configured.
    AlreadyInSet,
    /// The function of a [derived collection](crate::Derived) returned [`Error::failed`].
    Failed,
    /// Several rows of a derived collection claim one key.
    Conflict,
    /// The function of a derived collection read an input that has yet to list. It runs again when that has.
    Unlisted,
    /// The function of a derived collection read that collection itself, or one that was made after it.
    Cycle,
    /// The last reconcile of an object panicked. It is retried, as after any failure.
    Panicked,
    /// A reconcile has been running for more than 30 s.
    Hung,
    /// An object has waited for more than 30 s for a cache to show its last reconcile's writes.
    WriteNotSeen,
}

impl Error {
    /// For the function of a [derived collection](crate::Derived) that can make nothing of its row.
    ///
    /// `reason` is logged and shown in health, so keep secrets out of it.
    pub fn failed(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, &"its function".into(), reason.to_string().escape_debug().to_string())
    }

    /// This error, as one of a derived collection's source row. A row with no `object` has no name to show.
    pub(crate) fn of_row(&self, origin: &Arc<str>, object: Option<&ObjectKey>) -> Self {
        let message = format!("{} is not current: {self}", row_name(object));
        Self { object: object.cloned(), ..Self::new(self.kind, origin, message) }
    }

    pub(crate) fn conflict(origin: &Arc<str>, winner: Option<&ObjectKey>, loser: Option<&ObjectKey>) -> Self {
        let message = format!("{} claims a key that goes to {}", row_name(loser), row_name(winner));
        Self { object: loser.cloned(), ..Self::new(ErrorKind::Conflict, origin, message) }
    }

    pub(crate) fn new(kind: ErrorKind, origin: &Arc<str>, message: impl Into<Arc<str>>) -> Self {
        Self { kind, origin: Arc::clone(origin), message: message.into(), object: None }
    }

    /// Something is wrong with the reconciles of `object`. `predicate` ends a sentence about that.
    pub(crate) fn of_reconcile(
        kind: ErrorKind,
        controller: &Arc<str>,
        object: &ObjectKey,
        predicate: &str,
    ) -> Self {
        let message = format!("the reconcile of {:?} {predicate}", object.to_string());
        Self { object: Some(object.clone()), ..Self::new(kind, controller, message) }
    }

    pub(crate) fn undecodable(origin: &Arc<str>, key: KeyRef<'_>, cause: &serde_json::Error) -> Self {
        let message = format!("{:?} does not deserialize: {}", key.to_string(), redact::decode_error(cause));
        Self { object: Some(key.into()), ..Self::new(ErrorKind::Undecodable, origin, message) }
    }

    /// The fetch of `key` went wrong.
    pub(crate) fn unfetched(kind: ErrorKind, origin: &Arc<str>, key: KeyRef<'_>, reason: &str) -> Self {
        let hint =
            if kind == ErrorKind::Forbidden { " (an on-demand cache needs the right to `get`)" } else { "" };
        let message = format!("{:?} cannot be fetched{hint}: {reason}", key.to_string());
        Self { object: Some(key.into()), ..Self::new(kind, origin, message) }
    }

    pub(crate) fn from_fetch(origin: &Arc<str>, key: KeyRef<'_>, error: &kube::Error) -> Self {
        let (kind, reason) = match error {
            kube::Error::Api(status) => from_status(status),
            other => (ErrorKind::Unavailable, other.to_string()),
        };
        Self::unfetched(kind, origin, key, &reason)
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

    /// The name of the watch, cache, derived collection or controller that failed, such as `Secret in namespace prod`.
    #[must_use]
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The namespace and name of the object that does not deserialize or cannot be fetched, if that is what went wrong.
    /// For a derived collection, those of the source row that failed or lost a conflict. For a controller, those of
    /// the object that it reconciles.
    #[must_use]
    pub fn object(&self) -> Option<(&str, &str)> {
        self.object.as_ref().map(ObjectKey::as_key_ref).map(|key| (key.namespace, key.name))
    }

    /// Whether retrying cannot help until somebody changes the cluster or the program.
    pub(crate) fn is_refusal(&self) -> bool {
        use ErrorKind::{Forbidden, NotFound, Rejected, Undecodable, WrongKind};
        matches!(self.kind, Forbidden | NotFound | Rejected | Undecodable | WrongKind)
    }
}

fn row_name(object: Option<&ObjectKey>) -> String {
    object.map_or_else(|| "a row".into(), |key| format!("the row of {:?}", key.to_string()))
}

fn from_status(status: &kube::core::Status) -> (ErrorKind, String) {
    let kind = match status.code {
        400 | 405 | 406 | 415 | 422 => ErrorKind::Rejected,
        401 | 403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        410 => ErrorKind::Expired,
        _ => ErrorKind::Unavailable,
    };
    (kind, format!("the server answered {}: {}", status.code, status.message))
}
