//! A tracker that is asked what it would reconcile.

use crate::{
    controller::{ControllerBuilder, Dispatcher},
    error::Error,
    object::Watchable,
    reads::Tracker,
};
use futures::{FutureExt, future::ok};
use kube_lockfree_core::ledger::KeyRef;
use std::{collections::BTreeSet, fmt, ops::Deref};
use tokio::task::coop::unconstrained;

/// Stands in for a controller. It runs nothing, but says which objects a controller would reconcile.
///
/// It dereferences to its [`Tracker`], so `tracker.clone()` is what a reconciler's context needs.
pub struct TestTracker<K: Watchable> {
    tracker: Tracker<K>,
    dispatcher: Dispatcher<K>,
}

impl<K: Watchable> TestTracker<K> {
    /// Takes over the builder's tracker, and its other triggers, such as `owns`. The objects that are there now count as
    /// reconciled.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if one of the caches has stopped.
    pub async fn new(builder: ControllerBuilder<K>) -> Result<Self, Error> {
        let mut this = Self { tracker: builder.tracker(), dispatcher: builder.open(ok(())).await? };
        this.take_triggered()?;
        this.tracker.owners.snapshot().into_iter().for_each(|owner| _ = this.take_causes(&owner));
        Ok(this)
    }

    /// The objects that were triggered since the last call, sorted. Each is `NAMESPACE/NAME`, or `NAME` if it is
    /// cluster-scoped. [`Tracker::take_causes`] then says why.
    ///
    /// As under a controller, only objects in the cache are triggered. A read triggers its object once, so run the
    /// reconciler again before you expect another trigger from it.
    ///
    /// # Errors
    /// As for [`TestTracker::new`].
    pub fn take_triggered(&mut self) -> Result<Vec<String>, Error> {
        // Tokio's budget would hold back the events of a source that is one of its channels.
        let requests = unconstrained(async { self.dispatcher.drain() }).now_or_never().transpose()?;
        let names = requests.into_iter().flatten().map(|object| {
            KeyRef { namespace: object.namespace.as_deref().unwrap_or_default(), name: &object.name }
                .to_string()
        });
        Ok(Vec::from_iter(BTreeSet::from_iter(names)))
    }
}

impl<K: Watchable> Deref for TestTracker<K> {
    type Target = Tracker<K>;

    fn deref(&self) -> &Tracker<K> {
        &self.tracker
    }
}

impl<K: Watchable> fmt::Debug for TestTracker<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestTracker").field(&self.tracker).finish()
    }
}
