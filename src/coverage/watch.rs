//! One watch: what it covers, and what can happen to it.

use crate::Error;
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

/// Names one watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(u64);

impl WatchId {
    /// One that no other watch has.
    #[must_use]
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Which rows a watch brings. The default may bring any.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// `None` for all of them.
    pub namespace: Option<Arc<str>>,
    /// The namespaces that it leaves out.
    pub excluded_namespaces: Vec<String>,
    /// Empty if it selects every row, and `None` if that is not known. The text is compared, never parsed.
    pub selector: Option<String>,
    /// It brings no rows, but adds and removes other watches as namespaces come and go.
    pub is_follower: bool,
}

impl Extent {
    /// Whether it may bring rows of `namespace`, or for `None` of every namespace.
    pub(super) fn covers(&self, namespace: Option<&str>) -> bool {
        !self.is_follower
            && (self.namespace.is_none() || self.namespace.as_deref() == namespace)
            && !self.excluded_namespaces.iter().any(|excluded| namespace.is_none_or(|it| it == excluded))
    }

    /// Whether its selector passes every row that the other's does.
    pub(super) fn selects_all_of(&self, other: &Self) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.is_empty() || self.selector == other.selector)
    }
}

/// What has happened to a watch, for [`Commit::change_watch`](crate::table::Commit::change_watch).
#[derive(Clone, Debug)]
pub enum WatchChange {
    /// It is new, has this name, and has yet to list.
    Added(Arc<str>, Arc<Extent>),
    /// It has listed. After its first list, this changes nothing.
    Listed,
    /// It has listed, and works.
    Working,
    /// It works, and has found its optional kind absent.
    Absent,
    /// Its optional kind is no longer absent.
    Present,
    /// It fails, and was last known to be current at this time. Reads go on relying on it.
    Failing(Error, SystemTime),
    /// Reads can no longer rely on it, and get this error.
    Lapsed(Error),
    /// It is gone.
    Removed,
}
