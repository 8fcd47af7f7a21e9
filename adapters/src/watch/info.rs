//! What never changes about a watch, and the ways to prompt it.

use super::{flag::Flag, server::Server};
use crate::object::Watchable;
use kube_lockfree_core::Scope;
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};
use tokio::sync::{Notify, Semaphore};

/// Writes that a lagging watch has yet to bring can be thousands, and must not add to the server's load.
const MOST_QUESTIONS_AT_ONCE: usize = 4;

/// Names one watch of a [`Cache`](crate::Cache) or of [`DynamicWatches`](crate::DynamicWatches).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(u64);

impl WatchId {
    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

pub(crate) struct WatchInfo<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Scope,
    /// `None` for a caller's stream, and for a follower.
    pub(crate) server: Option<Server<K>>,
    /// It brings no objects, but adds and removes other watches (`namespaces.rs`).
    pub(super) is_follower: bool,
    pub(super) must_relist: Flag,
    pub(super) rewound: Flag,
    /// Wakes the reads that wait for its first list.
    pub(super) settled: Notify,
    /// A permit for each request that asks what it should hold.
    pub(crate) questions: Semaphore,
}

impl<K: Watchable> WatchInfo<K> {
    pub(super) fn new(name: Arc<str>, scope: Scope, server: Option<Server<K>>) -> Self {
        let (must_relist, rewound, settled) = Default::default();
        let questions = Semaphore::new(MOST_QUESTIONS_AT_ONCE);
        Self { name, scope, server, is_follower: false, must_relist, rewound, settled, questions }
    }

    pub(super) fn of(server: Server<K>) -> Self {
        let scope = server.scope();
        Self::new(scope.to_string().into(), scope, Some(server))
    }

    /// Asks for a relist. A caller's stream ignores that.
    pub(crate) fn relist(&self) {
        self.must_relist.raise();
    }

    /// `None` for all of them.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.server.as_ref()?.namespace()
    }

    /// Whether the watch may bring objects of `namespace`.
    pub(crate) fn covers(&self, namespace: &str) -> bool {
        !self.is_follower
            && self.namespace().is_none_or(|watched| watched == namespace)
            && !self.excluded_namespaces().any(|excluded| excluded == namespace)
    }

    pub(super) fn excluded_namespaces(&self) -> impl Iterator<Item = &str> {
        self.server.iter().flat_map(Server::excluded_namespaces)
    }
}
