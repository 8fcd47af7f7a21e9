//! Turns what reconciles read into what triggers them.

use super::{
    reconcile::Reads,
    subscriptions::{Inlet, Subscriptions},
};
use crate::{
    cache::{Cache, Update},
    object::{Watchable, key_of},
};
use kube_lockfree_core::ledger::ObjectKey;
use std::fmt;

/// Makes each reconcile depend on what it reads, from [`ControllerBuilder::tracker`].
///
/// There is nothing to wire up: the first read of a cache subscribes the controller to it. A reconcile
/// is triggered again when an object that it read changes, appears or goes, and when an object enters,
/// changes within or leaves a list that it made. Clones are handles to the same tracker.
///
/// A tracker serves one controller. If that one's builder is dropped, or the controller ends, reads trigger
/// nothing, and an error is logged. [`Tracker::controller`] gives it a new controller.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Secret, Service};
/// # use kube::{core::Selector, runtime::controller::Action};
/// # use kube_lockfree::{Cache, Error, Query, Tracker};
/// # use std::sync::Arc;
/// struct Context {
///     tracker: Tracker<Service>,
///     secrets: Cache<Secret>,
///     pods: Cache<Pod>,
/// }
///
/// async fn reconcile(service: Arc<Service>, context: Arc<Context>) -> Result<Action, Error> {
///     let reads = context.tracker.begin(&service);
///     let tls = reads.get(&context.secrets, "prod", "tls").await?;
///     let web = Selector::from_iter([("tier", "web")]);
///     let backends = reads.list(&context.pods, &Query::all().matching(web)).await?;
///     reads.finish();
///     // ...act on `tls` and `backends`...
///     Ok(Action::await_change())
/// }
/// ```
///
/// [`ControllerBuilder::tracker`]: crate::ControllerBuilder::tracker
#[derive(Clone)]
pub struct Tracker<K: Watchable> {
    pub(crate) owners: Cache<K>,
    subscriptions: Subscriptions,
}

impl<K: Watchable> Tracker<K> {
    pub(crate) fn new(owners: Cache<K>) -> Self {
        Self { subscriptions: Subscriptions::new(owners.name()), owners }
    }

    /// From now on, the caches that are read send their triggers to the holder of the result.
    pub(crate) fn attach(&self) -> Inlet {
        self.subscriptions.attach()
    }

    /// Starts recording what this reconcile of `owner` reads.
    ///
    /// A reconcile may call it more than once, say in each of its helpers. All that it reads counts.
    pub fn begin(&self, owner: &K) -> Reads<K> {
        self.subscriptions.check_attached();
        let key = key_of(owner).unwrap_or_default();
        // The stored key, if there is one, so that the dependencies share its allocation.
        let stored = self.owners.objects().read(|owners| Some(owners.get_key_value(&key)?.0.clone()));
        Reads::new(&self.owners, &self.subscriptions, stored.unwrap_or_else(|| key.into()))
    }

    /// The number of edges in the dependency index: about one for each object or list read, and one more
    /// for each distinct query.
    #[must_use]
    pub fn edges(&self) -> usize {
        self.subscriptions.dependencies.len()
    }

    /// Notes that each of `owners` is about to be reconciled, so that what it has read so far may be dropped.
    pub(crate) fn on_requests(&self, owners: Vec<ObjectKey>) {
        self.subscriptions.dependencies.begin_all(owners);
    }

    /// Drops the dependencies of owners that are gone.
    ///
    /// If a new owner of that name loses some too, its own `Added` update is still to come.
    pub(crate) fn on_owner_update(&self, update: &Update<K>) {
        let dependencies = &self.subscriptions.dependencies;
        match update {
            Update::Changed(changed) if changed.new_value().is_none() => dependencies.forget(changed.key()),
            Update::Initial(owners) | Update::Resync(owners) => {
                dependencies.retain(|owner| owners.get(owner).is_some());
            }
            _ => {}
        }
    }
}

impl<K: Watchable> fmt::Debug for Tracker<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").field("owners", &self.owners).field("edges", &self.edges()).finish()
    }
}
