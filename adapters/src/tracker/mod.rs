//! Turns what reconciles read into what triggers them.

mod interests;
mod reads;

pub use reads::Reads;

use crate::{
    Cache, Watchable,
    cache::Update,
    controller::{Trigger, Triggers},
    key::{KeyRef, ObjectKey},
    query::{Fact, Identity},
};
use futures::{StreamExt, future::ready, stream};
use interests::Interests;
use kube_lockfree_core::{SnapshotSet, source::Sender};
use std::{fmt, sync::Arc};

/// Makes each reconcile depend on what it reads, from [`ControllerBuilder::tracker`].
///
/// There is nothing to wire up: the first read of a cache subscribes the controller to it. A reconcile
/// is triggered again when an object that it read changes, appears or goes, and when an object enters,
/// changes within or leaves a list that it made. Clones are handles to the same tracker.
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
///     let mut reads = context.tracker.begin(&service);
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
    owners: Cache<K>,
    interests: Arc<Interests>,
    subscribed: Arc<SnapshotSet<Identity>>,
    to_controller: Sender<Triggers>,
}

impl<K: Watchable> Tracker<K> {
    pub(crate) fn new(owners: Cache<K>, to_controller: Sender<Triggers>) -> Self {
        Self { owners, interests: Arc::default(), subscribed: Arc::default(), to_controller }
    }

    /// Starts recording what this reconcile of `owner` reads.
    ///
    /// Call it once for each reconcile and pass the result around: [`Reads::finish`] drops the
    /// dependencies that were not read through that same value.
    pub fn begin(&self, owner: &K) -> Reads<K> {
        let key = KeyRef::of(owner.meta()).unwrap_or_default();
        Reads::new(self.clone(), self.owners.read(|contents| contents.stored_key(key)))
    }

    /// The number of edges in the dependency index: about one for each object read, and two for each list.
    #[must_use]
    pub fn edges(&self) -> usize {
        self.interests.len()
    }

    /// Drops the dependencies of owners that are gone.
    ///
    /// If a new owner of that name loses some too, its own `Added` update is still to come.
    pub(crate) fn on_owner_update(&self, update: &Update<K>) {
        match update {
            Update::Changed(changed) if changed.new.is_none() => self.interests.forget(&changed.key),
            Update::Resync(contents) => {
                self.interests.forget_all_but(|owner| contents.objects.contains(owner))
            }
            _ => {}
        }
    }

    fn forget_if_gone(&self, owner: &ObjectKey) {
        if !self.owners.read(|contents| contents.objects.contains(owner)) {
            self.interests.forget(owner);
        }
    }

    fn subscribe_to<Input: Watchable>(&self, input: &Cache<Input>) {
        let cache = input.id();
        if self.subscribed.contains(&cache) {
            return;
        }
        // Subscribe before saying so: whoever finds the cache in the set reads it at once.
        let updates = input.updates();
        if !self.subscribed.insert(cache) {
            return;
        }
        let (interests, subscribed) = (Arc::clone(&self.interests), Arc::clone(&self.subscribed));
        let triggers = updates.filter_map(move |update| {
            ready(match update {
                Update::CoverageChanged => {
                    Some(Trigger::Objects(interests.owners_of(cache.term(Fact::CoverageChanged.term()))))
                }
                other => Trigger::for_update(other, |changed| interests.concerned_by(cache, changed)),
            })
        });
        let unsubscribe = stream::once(async move {
            subscribed.remove(&cache);
            Trigger::Objects(Vec::new())
        });
        // If the controller is gone, there is nobody left to trigger.
        self.to_controller.send(Triggers::new(input.name(), triggers.chain(unsubscribe))).ok();
    }
}

impl<K: Watchable> fmt::Debug for Tracker<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").field("owners", &self.owners).field("edges", &self.edges()).finish()
    }
}
