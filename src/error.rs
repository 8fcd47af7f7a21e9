//! Why a read, a watch or a reconcile has failed.

use crate::{KeyRef, ObjectKey, key::object_named_by, latch::Latch};
use std::{any::Any, fmt, sync::Arc};

/// What went wrong, and in which watch or collection. It never holds an object's contents.
#[derive(Clone, derive_more::Debug, derive_more::Display, PartialEq, Eq)]
#[display("{}: {}", self.0.origin, self.0.message)]
#[debug("{:?}({:?})", self.kind(), self.to_string())]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    origin: Arc<str>,
    message: String,
    object: Option<ObjectKey>,
    /// For [`ErrorKind::Unlisted`]: released once the list has come or failed.
    list: Option<Latch>,
    /// Nothing is wrong with the row, but another that has failed might have taken its key.
    is_outranked: bool,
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
    /// The cache has stopped for good: its stream ended or panicked, or its runtime shut down. A derived collection
    /// or a controller stops when one of its inputs does.
    Stopped,
    /// The cache did not become ready, or catch up with a write, in time. Or the last reconcile of an object passed
    /// its timeout.
    TimedOut,
    /// The server rejects the request itself (400, 405, 406, 415 or 422), say for a bad selector. The watch retries.
    /// Or a tracked list names a namespace, and the keys of its collection have none.
    Rejected,
    /// A tracked read named a namespace that no watch of the cache covers.
    Unwatched,
    /// A watch's `Api` is for another resource than the one declared. The watch never starts.
    WrongKind,
    /// A watch has been failing for longer than its cache's staleness limit.
    Stale,
    /// A set of `Caches` has that kind already, so it cannot be configured.
    AlreadyInSet,
    /// The function of a [derived collection](crate::derived) returned [`Error::failed`].
    Failed,
    /// Several rows of a derived collection claim one key.
    Conflict,
    /// A watch has yet to list. A reconcile's read waits for that, and the function of a derived collection runs again
    /// afterwards.
    Unlisted,
    /// The function of a derived collection read that collection itself, or one that was made after it.
    Cycle,
    /// A transform, an index, a part or the function of a derived collection panicked on one row. Or the last reconcile
    /// of an object did, which is retried as after any failure.
    Panicked,
    /// A reconcile has been running for more than 30 s.
    Hung,
    /// An object has waited for more than 30 s for a cache to show its last reconcile's writes.
    WriteNotSeen,
}

/// What a read does about an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// A list is on its way, and is waited for.
    Pending,
    /// A watch cannot tell. [`Query::skip_unavailable`](crate::Query::skip_unavailable) skips it.
    Unavailable,
    /// Something is wrong with one row. [`Query::skip_undecodable`](crate::Query::skip_undecodable) skips it.
    BadRow,
}

impl Error {
    /// For the function of a [derived collection](crate::derived) that can make nothing of its row.
    ///
    /// `reason` is logged and shown in health, so keep secrets out of it.
    pub fn failed(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, &"its function".into(), reason.to_string().escape_debug().to_string())
    }

    /// An error of the watch or collection named `origin`. Keep an object's contents out of `message`.
    pub fn new(kind: ErrorKind, origin: &Arc<str>, message: impl Into<String>) -> Self {
        let (origin, message) = (Arc::clone(origin), message.into());
        Self(Arc::new(Details { kind, origin, message, object: None, list: None, is_outranked: false }))
    }

    /// An error of one object. `predicate` ends a sentence that begins with its name.
    pub fn of_object(
        kind: ErrorKind,
        origin: &Arc<str>,
        key: KeyRef<'_>,
        predicate: impl fmt::Display,
    ) -> Self {
        Self::new(kind, origin, format!("{:?} {predicate}", key.to_string())).about(Some(&key.into()))
    }

    /// The class of this error.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the watch, cache, derived collection or controller that failed, such as `Secret in namespace prod`.
    #[must_use]
    pub fn origin(&self) -> &str {
        &self.0.origin
    }

    /// The namespace and name of the object that does not deserialize or cannot be fetched, if that is what went wrong.
    /// For a derived collection, those of the source row that failed or lost a conflict. For a controller, those of
    /// the object that it reconciles.
    #[must_use]
    pub fn object(&self) -> Option<(&str, &str)> {
        self.0.object.as_ref().map(ObjectKey::as_key_ref).map(|key| (key.namespace, key.name))
    }

    /// A caller's `function` has panicked on the row under `key`.
    pub(crate) fn panicked(origin: &Arc<str>, function: &str, key: &impl Any) -> Self {
        let message = format!("{function} panicked on {}", row_name(key));
        Self::new(ErrorKind::Panicked, origin, message).about(object_named_by(key))
    }

    pub(crate) fn conflict(origin: &Arc<str>, winner: &impl Any, loser: &impl Any) -> Self {
        let message = format!("{} claims a key that goes to {}", row_name(loser), row_name(winner));
        Self::new(ErrorKind::Conflict, origin, message).about(object_named_by(loser))
    }

    pub(crate) fn unlisted(origin: &Arc<str>, list: Option<Latch>) -> Self {
        Self::new(ErrorKind::Unlisted, origin, "it has yet to list").with(|details| details.list = list)
    }

    /// This error, as that of a derived collection's source row.
    pub(crate) fn of_row(self, origin: &Arc<str>, key: &impl Any) -> Self {
        let message = format!("{} is not current: {self}", row_name(key));
        self.about(object_named_by(key)).with(|it| (it.origin, it.message) = (Arc::clone(origin), message))
    }

    pub(crate) fn about(self, object: Option<&ObjectKey>) -> Self {
        self.with(|details| details.object = object.cloned())
    }

    pub(crate) fn outranked(self, is_outranked: bool) -> Self {
        self.with(|details| details.is_outranked = is_outranked)
    }

    pub(crate) fn is_outranked(&self) -> bool {
        self.0.is_outranked
    }

    pub(crate) fn list(&self) -> Option<&Latch> {
        self.0.list.as_ref()
    }

    pub(crate) fn class(&self) -> Class {
        match self.kind() {
            ErrorKind::Unlisted => Class::Pending,
            ErrorKind::Failed | ErrorKind::Panicked => Class::BadRow,
            // With no object, it is a whole list that cannot be read.
            ErrorKind::Undecodable if self.0.object.is_some() => Class::BadRow,
            _ => Class::Unavailable,
        }
    }

    /// Whether retrying cannot help until somebody changes the cluster or the program.
    pub(crate) fn is_refusal(&self) -> bool {
        use ErrorKind::{Forbidden, NotFound, Rejected, Undecodable, WrongKind};
        matches!(self.kind(), Forbidden | NotFound | Rejected | Undecodable | WrongKind)
    }

    fn with(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }
}

fn row_name(key: &impl Any) -> String {
    object_named_by(key).map_or_else(|| "a row".into(), |key| format!("the row of {:?}", key.to_string()))
}

impl std::error::Error for Error {}
