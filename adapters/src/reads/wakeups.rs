//! One controller's dependencies, and how the updates of a cache make its objects due.
//!
//! They sit behind a mutex that only the controller's task waits for. Others merely try it: to count the edges,
//! and to keep the log short while no controller does. Only taking the graph waits for it too.

use super::unclaimed::Unclaimed;
use crate::{
    cache::RowUpdate,
    error::Error,
    observe::{Cause, CauseKind},
};
use futures::{Stream, StreamExt, stream::BoxStream};
use kube_lockfree_core::{
    dependency::{Dependencies, Recorder},
    ledger::ObjectKey,
};
use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A running controller takes the log in long before it has this many records.
const LONGEST_LOG: usize = 16_384;

/// One source of a controller. Each item is an update that was dealt with, or says that a cache has stopped.
pub(crate) type Triggers = BoxStream<'static, Result<(), Error>>;

type Everybody = Box<dyn Iterator<Item = ObjectKey> + Send>;

pub(crate) struct Wakeups {
    dependencies: Mutex<Dependencies<ObjectKey, Cause>>,
    pub(super) recorder: Recorder<ObjectKey>,
    pub(crate) unclaimed: Unclaimed,
    /// As last counted.
    edges: AtomicUsize,
    /// Names the controller's objects, as they are when it is first advanced.
    everybody: Box<dyn Fn() -> Everybody + Send + Sync>,
}

impl Wakeups {
    pub(super) fn new(everybody: impl Fn() -> Everybody + Send + Sync + 'static) -> Self {
        let dependencies = Dependencies::default();
        Self {
            recorder: dependencies.recorder(),
            dependencies: Mutex::new(dependencies),
            unclaimed: Unclaimed::default(),
            edges: AtomicUsize::new(0),
            everybody: Box::new(everybody),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Dependencies<ObjectKey, Cause>> {
        self.dependencies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits. While the controller is at work, it gives the count from that one's last slice.
    pub(crate) fn edges(&self) -> usize {
        if let Ok(mut dependencies) = self.dependencies.try_lock() {
            self.count_edges(&mut dependencies);
        }
        self.edges.load(Relaxed)
    }

    pub(crate) fn count_edges(&self, dependencies: &mut Dependencies<ObjectKey, Cause>) {
        self.edges.store(dependencies.edges(), Relaxed);
    }

    pub(super) fn keep_the_log_short(&self) {
        if self.recorder.backlog() > LONGEST_LOG {
            self.edges();
        }
    }

    /// For an object that is gone.
    pub(crate) fn forget(&self, object: &ObjectKey) {
        self.lock().forget(object);
        self.unclaimed.forget(object);
    }

    pub(crate) fn wake_all(&self, source: &Arc<str>, kind: CauseKind) {
        tracing::debug!(source = &**source, "reconciling every object");
        self.lock().wake_all_because((self.everybody)(), Cause::new(kind, source));
    }

    pub(crate) fn request(
        &self,
        objects: impl IntoIterator<Item = ObjectKey, IntoIter: ExactSizeIterator>,
        cause: &Cause,
    ) {
        let objects = objects.into_iter();
        if objects.len() > 0 {
            tracing::trace!(source = cause.origin(), objects = objects.len(), "trigger");
            self.lock().request_because(objects, cause);
        }
    }

    /// Deals with a resync and a stop, and leaves the other updates to `on_update`.
    pub(crate) fn follow<Key, Row>(
        self: &Arc<Self>,
        source: &Arc<str>,
        updates: impl Stream<Item = RowUpdate<Key, Row>> + Send + 'static,
        mut on_update: impl FnMut(&Self, &Arc<str>, RowUpdate<Key, Row>) + Send + 'static,
    ) -> Triggers {
        let (wakeups, source) = (Arc::clone(self), Arc::clone(source));
        let follow = move |update: RowUpdate<Key, Row>| {
            match &update {
                RowUpdate::Stopped(error) => return Err(error.clone()),
                // Changes were missed, and any object may have read them.
                RowUpdate::Resync(_) => wakeups.wake_all(&source, CauseKind::Resync),
                _ => {}
            }
            on_update(&wakeups, &source, update);
            Ok(())
        };
        updates.map(follow).boxed()
    }
}
