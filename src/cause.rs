//! Why an object is reconciled.

use crate::{ObjectKey, queue};
use std::{fmt, sync::Arc};

/// One reason for a reconcile. `Display` gives names, and never contents: `Secret prod/tls changed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub(crate) kind: CauseKind,
    pub(crate) object: Option<ObjectKey>,
    pub(crate) origin: Arc<str>,
}

/// The class of a [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CauseKind {
    /// The controller started, and reconciles every object.
    Start,
    /// The object itself was added or changed.
    OwnChange,
    /// An object that it read, owns or watches appeared.
    Added,
    /// Such an object changed.
    Changed,
    /// Such an object was deleted, or left the watches.
    Deleted,
    /// The controller fell behind a cache, and reconciles every object.
    Resync,
    /// A watch or a fetch that it needs works again, or brought what no event had announced.
    Recovery,
    /// A watch that it needs was refused, went stale or was removed.
    Failure,
    /// An optional kind was installed.
    Installed,
    /// An optional kind was removed.
    Uninstalled,
    /// A source of triggers named it, or asked for every object.
    Source,
    /// A cache now shows a write that its own reconcile made.
    OwnWrite,
    /// Its last reconcile asked for this one, and nothing else has.
    Requeue,
    /// Its last reconcile failed, and the delay after that has passed.
    Retry,
}

impl Cause {
    pub(crate) fn new(kind: CauseKind, origin: &Arc<str>) -> Self {
        Self { kind, object: None, origin: Arc::clone(origin) }
    }

    pub(crate) fn of_object(kind: CauseKind, origin: &Arc<str>, object: Option<&ObjectKey>) -> Self {
        Self { object: object.cloned(), ..Self::new(kind, origin) }
    }

    /// What happened.
    #[must_use]
    pub fn kind(&self) -> CauseKind {
        self.kind
    }

    /// The name of the cache, derived collection or source.
    #[must_use]
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The namespace and name of the object that was added, changed, deleted or written, or of such a row if an
    /// [`ObjectKey`] is its key.
    #[must_use]
    pub fn object(&self) -> Option<(&str, &str)> {
        self.object.as_ref().map(ObjectKey::as_key_ref).map(|key| (key.namespace, key.name))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.kind {
            CauseKind::Start => return f.write_str("start"),
            CauseKind::OwnChange => return f.write_str("own change"),
            CauseKind::Requeue => return f.write_str("requeue"),
            CauseKind::Retry => return f.write_str("retry"),
            CauseKind::OwnWrite => "written",
            CauseKind::Added => "added",
            CauseKind::Changed => "changed",
            CauseKind::Deleted => "deleted",
            CauseKind::Resync => "resynced",
            CauseKind::Recovery => "recovered",
            CauseKind::Failure => "failed",
            CauseKind::Installed => "installed",
            CauseKind::Uninstalled => "uninstalled",
            CauseKind::Source => "asked",
        };
        write!(f, "{} ", self.origin.escape_debug())?;
        if let Some(object) = &self.object {
            write!(f, "{} ", object.as_key_ref().to_string().escape_debug())?;
        }
        f.write_str(verb)
    }
}

/// The reasons for a reconcile, from [`Reads::causes`](crate::Reads::causes).
pub type Causes = queue::Causes<Cause>;
