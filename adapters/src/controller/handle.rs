//! Looking at a controller from outside.

use crate::{
    observe::{ControllerHealth, DependencyGraph, Health},
    reads::{Graph, inputs_of},
};
use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Shows how a controller is doing, from [`ControllerBuilder::handle`](super::ControllerBuilder::handle).
///
/// Each call is lock-free. Clones are handles to the same controller, and none keeps it running.
#[derive(Clone)]
pub struct ControllerHandle(pub(super) Arc<Status>);

pub(super) struct Status {
    /// That of the cache whose objects it reconciles.
    pub(super) cache: Arc<str>,
    pub(super) health: ControllerHealth,
    pub(super) graph: OnceLock<Arc<Graph>>,
    pub(super) edges: AtomicUsize,
}

impl ControllerHandle {
    pub(super) fn new(cache: &Arc<str>) -> Self {
        Self(Arc::new(Status {
            cache: Arc::clone(cache),
            health: ControllerHealth::starting(),
            graph: OnceLock::new(),
            edges: AtomicUsize::new(0),
        }))
    }

    /// The controller's own health, without that of its caches. [`Caches::health`](crate::Caches::health) has both.
    ///
    /// It is `Starting` until the controller runs and its caches are ready, and `Stopped` once it has ended. It is
    /// `Degraded` while an object's reconcile hangs, its last one has panicked or timed out, or it has long waited for
    /// its writes. It is `Stale` while hung reconciles leave no slot for any other. An error that a reconcile returns
    /// does not count.
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.health.get()
    }

    /// What each object's last finished reconcile read, or `None` if the controller was not told to
    /// [keep that](super::ControllerBuilder::keep_graph). It is empty once the controller has ended.
    ///
    /// It takes a snapshot of the edges, and then runs each distinct query. For a large controller, call it in
    /// `spawn_blocking`.
    #[must_use]
    pub fn graph(&self) -> Option<DependencyGraph> {
        let graph = self.0.graph.get()?;
        let inputs = if self.0.health.has_stopped() { Vec::new() } else { inputs_of(graph) };
        Some(DependencyGraph { controller: self.0.cache.to_string(), inputs })
    }

    /// The number of edges in the dependency index: about one for each object or list read, and one more for each
    /// distinct query. It is counted whenever the controller has dealt with something, and at least every 5 s.
    #[must_use]
    pub fn edges(&self) -> usize {
        if self.0.health.has_stopped() { 0 } else { self.0.edges.load(Relaxed) }
    }
}

impl fmt::Debug for ControllerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerHandle").field("cache", &self.0.cache).finish_non_exhaustive()
    }
}
