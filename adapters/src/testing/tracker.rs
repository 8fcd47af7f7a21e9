//! A stand-in for a controller, which is asked what it would reconcile.

use crate::{
    cache::Cache,
    controller::ControllerBuilder,
    object::{Watchable, key_of},
};
use futures::FutureExt;
use kube_lockfree_core::{
    Causes, ControllerHandle, DependencyGraph, Error, ObjectKey, Reads,
    controller::{Dispatcher, Lifetime},
};
use std::{
    collections::{BTreeSet, HashMap},
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};
use tokio::task::coop::unconstrained;

/// Stands in for a controller. It runs nothing, but hands out [`Reads`], and says which objects a controller would
/// reconcile.
#[derive(derive_more::Debug)]
#[debug("TestTracker({:?})", self.handle)]
pub struct TestTracker<K: Watchable> {
    dispatcher: Dispatcher<Cache<K>>,
    handle: ControllerHandle,
    _lifetime: Lifetime,
    /// Why each object was triggered since its last reconcile.
    causes: HashMap<ObjectKey, Causes>,
    last_reads: HashMap<ObjectKey, Reads>,
}

impl<K: Watchable> TestTracker<K> {
    /// Takes over the builder's triggers, such as `owns`, but not its debounce. The objects that are there now count as
    /// reconciled.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if one of the caches has stopped.
    pub async fn new(builder: ControllerBuilder<K>) -> Result<Self, Error> {
        let (handle, lifetime) = (builder.handle(), builder.begin());
        let dispatcher = builder.debounce(Duration::ZERO).open(&lifetime).await?;
        let mut this = Self {
            dispatcher,
            handle,
            _lifetime: lifetime,
            causes: HashMap::new(),
            last_reads: HashMap::new(),
        };
        this.take_triggered()?;
        this.causes.clear();
        Ok(this)
    }

    /// Begins a reconcile of `owner`, and gives what to call the reconciler with. From now on `owner` depends on
    /// exactly what is read through that.
    pub fn reads(&mut self, owner: &K) -> Reads {
        let key = ObjectKey::from(key_of(owner).unwrap_or_default());
        let causes = self.causes.remove(&key).unwrap_or_default();
        let reads = self.dispatcher.begin_unscheduled(key.clone(), owner, causes);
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
        while let Some((key, causes)) = self.dispatcher.take_unscheduled() {
            triggered.insert(key.to_string());
            self.causes.entry(key).or_default().merge(causes);
        }
        Ok(Vec::from_iter(triggered))
    }

    /// Why `owner` was among [the triggered](Self::take_triggered) since its last reconcile began. Its next
    /// [`Reads::causes`] are the same.
    #[must_use]
    pub fn causes(&self, owner: &K) -> Causes {
        self.causes.get(&key_of(owner).unwrap_or_default().into()).cloned().unwrap_or_default()
    }

    /// As [`ControllerHandle::graph`](crate::ControllerHandle::graph), with all that has been read so far.
    #[must_use]
    pub fn graph(&self) -> Option<DependencyGraph> {
        for reads in self.last_reads.values() {
            self.dispatcher.put_in_graph(reads);
        }
        self.handle.graph()
    }

    /// As [`ControllerHandle::edges`](crate::ControllerHandle::edges), with all that has been read so far.
    pub fn edges(&mut self) -> usize {
        self.dispatcher.publish(usize::MAX);
        self.handle.edges()
    }

    fn take_updates(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let mut forget = |object: &ObjectKey| {
            self.causes.remove(object);
            self.last_reads.remove(object);
        };
        while self.dispatcher.take_updates(cx, Duration::ZERO, &mut forget)? {}
        Ok(())
    }
}
