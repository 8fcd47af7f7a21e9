//! Turns the errors of kube and serde into ours.

use crate::redact;
use kube_lockfree_core::{Error, ErrorKind, KeyRef};
use kube_runtime::watcher;
use std::sync::Arc;

pub(crate) fn undecodable(origin: &Arc<str>, key: KeyRef<'_>, cause: &serde_json::Error) -> Error {
    let predicate = format!("does not deserialize: {}", redact::decode_error(cause));
    Error::of_object(ErrorKind::Undecodable, origin, key, predicate)
}

/// The fetch of `key` went wrong.
pub(crate) fn unfetched(kind: ErrorKind, origin: &Arc<str>, key: KeyRef<'_>, reason: &str) -> Error {
    let hint =
        if kind == ErrorKind::Forbidden { " (an on-demand cache needs the right to `get`)" } else { "" };
    Error::of_object(kind, origin, key, format!("cannot be fetched{hint}: {reason}"))
}

pub(crate) fn from_fetch(origin: &Arc<str>, key: KeyRef<'_>, error: &kube::Error) -> Error {
    let (kind, reason) = from_request(error);
    unfetched(kind, origin, key, &reason)
}

pub(crate) fn from_request(error: &kube::Error) -> (ErrorKind, String) {
    match error {
        kube::Error::Api(status) => from_status(status),
        other => (ErrorKind::Unavailable, other.to_string()),
    }
}

pub(crate) fn unnamed(origin: &Arc<str>) -> Error {
    Error::new(ErrorKind::Unnamed, origin, "an object has no metadata.name")
}

pub(crate) fn from_watcher(origin: &Arc<str>, error: &watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let (kind, message) = match error {
        // kube reads any line that it cannot decode as a `Status`, if it can, and gets a blank one.
        WatchFailed(kube::Error::Api(status)) if status.code == 0 => {
            (ErrorKind::Undecodable, "an object in a watch event does not deserialize".into())
        }
        WatchError(status) => from_status(status),
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
            kube::Error::SerdeError(error) if !error.is_eof() => (
                ErrorKind::Undecodable,
                format!("an object does not deserialize: {}", redact::decode_error(error)),
            ),
            other => from_request(other),
        },
        NoResourceVersion => (ErrorKind::Unavailable, error.to_string()),
    };
    Error::new(kind, origin, message)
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
