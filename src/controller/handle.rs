//! Looking at a controller from outside.

use crate::{
    Feed, Health,
    collection::Node,
    graph::{DependencyGraph, Edges},
};
use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Shows how a controller is doing, from `ControllerBuilder::handle`.
///
/// Each call is lock-free. Clones are handles to the same controller, and none keeps it running.
#[derive(Clone)]
pub struct ControllerHandle(pub(super) Arc<Status>);

pub(super) struct Status {
    /// The name of the collection whose rows it reconciles.
    pub(super) collection: Arc<str>,
    pub(super) health: Feed<Health, ()>,
    pub(super) node: OnceLock<Weak<Node>>,
    pub(super) graph: OnceLock<Edges>,
    pub(super) edges: AtomicUsize,
}

impl ControllerHandle {
    /// For a controller that has yet to [begin](super::Lifetime::begin), of the collection with this name.
    #[must_use]
    pub fn new(collection: &Arc<str>) -> Self {
        Self(Arc::new(Status {
            collection: Arc::clone(collection),
            health: Feed::new(Health::Starting(Vec::new())),
            node: OnceLock::new(),
            graph: OnceLock::new(),
            edges: AtomicUsize::new(0),
        }))
    }

    /// Makes the reconciles that begin from now on keep the names of what they read, for [`Self::graph`].
    pub fn keep_graph(&self) {
        self.0.graph.get_or_init(Edges::default);
    }

    /// Once it is `Stopped`, it stays so.
    pub(super) fn set_health(&self, health: Health) {
        self.0
            .health
            .update(move |now| (now.is_live() && *now != health).then(|| (health.clone(), Vec::new())));
    }

    /// The controller's own health, without that of its caches. `Caches::health` has both.
    ///
    /// It is `Starting` until the controller runs and its caches are ready, and `Stopped` once it has ended. It is
    /// `Degraded` while an object's reconcile hangs, its last one has panicked or timed out, or it has long waited for
    /// its writes. It is `Stale` while hung reconciles leave no slot for any other. An error that a reconcile returns
    /// does not count.
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.health.snapshot()
    }

    /// What each object's last finished reconcile read, or `None` if the controller was not told to
    /// keep that. It is empty once the controller has ended.
    ///
    /// It takes a snapshot of the edges, and then runs each distinct query. For a large controller, call it in
    /// `spawn_blocking`.
    #[must_use]
    pub fn graph(&self) -> Option<DependencyGraph> {
        let controller = self.0.node.get().and_then(Weak::upgrade).filter(|_| self.health().is_live());
        Some(DependencyGraph::of(&self.0.collection, controller, self.0.graph.get()?))
    }

    /// The number of edges in the dependency index: about one for each object or list read, and one more for each
    /// distinct query. It is counted whenever the controller has dealt with something, and at least every 5 s.
    #[must_use]
    pub fn edges(&self) -> usize {
        if self.health().is_live() { self.0.edges.load(Relaxed) } else { 0 }
    }
}

opaque_debug!(ControllerHandle, collection: |it| it.0.collection);
