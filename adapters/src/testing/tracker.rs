//! A stand-in for a controller, which is asked what it would reconcile.

use crate::{
    controller::{ControllerBuilder, Dispatcher},
    error::Error,
    object::{Watchable, key_of},
    observe::{Cause, Causes, DependencyGraph},
    reads::Reads,
};
use futures::FutureExt;
use kube_lockfree_core::{ObjectKey, queue};
use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};
use tokio::task::coop::unconstrained;

/// Stands in for a controller. It runs nothing, but hands out [`Reads`], and says which objects a controller would
/// reconcile.
pub struct TestTracker<K: Watchable> {
    dispatcher: Dispatcher<K>,
    /// Why each object was triggered since its last reconcile.
    causes: HashMap<ObjectKey, queue::Causes<Cause>>,
    last_reads: HashMap<ObjectKey, Reads>,
}

impl<K: Watchable> TestTracker<K> {
    /// Takes over the builder's triggers, such as `owns`, but not its debounce. The objects that are there now count as
    /// reconciled.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if one of the caches has stopped.
    pub async fn new(builder: ControllerBuilder<K>) -> Result<Self, Error> {
        let dispatcher = builder.debounce(Duration::ZERO).open().await?;
        let mut this = Self { dispatcher, causes: HashMap::new(), last_reads: HashMap::new() };
        this.take_triggered()?;
        this.causes.clear();
        Ok(this)
    }

    /// Begins a reconcile of `owner`, and gives what to call the reconciler with. From now on `owner` depends on
    /// exactly what is read through that.
    pub fn reads(&mut self, owner: &K) -> Reads {
        let key = ObjectKey::from(key_of(owner).unwrap_or_default());
        let causes = self.causes.remove(&key).unwrap_or_default();
        let run = self.dispatcher.scheduler().begin_unscheduled(key.clone(), causes);
        let reads = Reads::new(run, &self.dispatcher.attachment);
        self.last_reads.insert(key, reads.clone());
        reads
    }

    /// The objects that were triggered since the last call, sorted. Each is `NAMESPACE/NAME`, or `NAME` if it is
    /// cluster-scoped.
    ///
    /// As under a controller, only objects in the cache are triggered. A read triggers its object once, so run the
    /// reconciler again before you expect another trigger from it.
    ///
    /// # Errors
    /// As for [`TestTracker::new`].
    pub fn take_triggered(&mut self) -> Result<Vec<String>, Error> {
        // Tokio's budget would hold back the events of a source that is one of its channels.
        unconstrained(poll_fn(|cx| Poll::Ready(self.take_updates(cx)))).now_or_never().transpose()?;
        let mut triggered: BTreeSet<String> = BTreeSet::new();
        while let Some(work) = self.dispatcher.scheduler().take() {
            if self.dispatcher.load(&work.key).is_some() {
                self.dispatcher.scheduler().pass_over(&work.key);
                triggered.insert(work.key.to_string());
                self.causes.entry(work.key).or_default().merge(work.causes);
            }
        }
        Ok(Vec::from_iter(triggered))
    }

    /// Why `owner` was among [the triggered](Self::take_triggered) since its last reconcile began. Its next
    /// [`Reads::causes`] are the same.
    #[must_use]
    pub fn causes(&self, owner: &K) -> Causes {
        Causes(self.causes.get(&key_of(owner).unwrap_or_default().into()).cloned().unwrap_or_default())
    }

    /// As [`ControllerHandle::graph`](crate::ControllerHandle::graph), with all that has been read so far.
    #[must_use]
    pub fn graph(&self) -> Option<DependencyGraph> {
        for reads in self.last_reads.values() {
            self.dispatcher.put_in_graph(reads);
        }
        self.dispatcher.handle.graph()
    }

    /// As [`ControllerHandle::edges`](crate::ControllerHandle::edges), with all that has been read so far.
    pub fn edges(&mut self) -> usize {
        self.dispatcher.count_edges()
    }

    fn take_updates(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        while self.dispatcher.take_updates(cx)? {}
        for object in self.dispatcher.wakeups.deleted.drain(..) {
            self.causes.remove(&object);
            self.last_reads.remove(&object);
        }
        Ok(())
    }
}

impl<K: Watchable> fmt::Debug for TestTracker<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestTracker").field(&self.dispatcher.owners).finish()
    }
}
