//! What never changes about a watch, and the ways to prompt it.

use super::{flag::Flag, server::Server};
use crate::object::Watchable;
use kube_lockfree_core::{Scope, coverage::Extent};
use std::sync::{Arc, atomic::AtomicBool};
use tokio::sync::Semaphore;

/// Writes that a lagging watch has yet to bring can be thousands, and must not add to the server's load.
const MOST_QUESTIONS_AT_ONCE: usize = 4;

pub(crate) struct WatchInfo<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Scope,
    /// `None` for a caller's stream, and for a follower.
    pub(crate) server: Option<Server<K>>,
    pub(super) extent: Arc<Extent>,
    pub(super) must_relist: Flag,
    pub(super) rewound: Flag,
    pub(super) is_failing: AtomicBool,
    /// A permit for each request that asks what it should hold.
    pub(crate) questions: Semaphore,
}

impl<K: Watchable> WatchInfo<K> {
    pub(super) fn new(name: Arc<str>, scope: Scope, extent: Extent, server: Option<Server<K>>) -> Self {
        Self {
            name,
            scope,
            server,
            extent: Arc::new(extent),
            must_relist: Flag::default(),
            rewound: Flag::default(),
            is_failing: AtomicBool::new(false),
            questions: Semaphore::new(MOST_QUESTIONS_AT_ONCE),
        }
    }

    pub(super) fn of(server: Server<K>) -> Self {
        let scope = server.scope();
        Self::new(scope.to_string().into(), scope, server.extent(), Some(server))
    }

    /// Asks for a relist. A caller's stream ignores that.
    pub(crate) fn relist(&self) {
        self.must_relist.raise();
    }

    /// `None` for all of them.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.extent.namespace.as_deref()
    }
}
