//! Turns what reconciles read into what triggers them.

use super::{
    attachment::{Attachment, Inlet},
    reconcile::Reads,
};
use crate::{
    cache::Cache,
    object::{Watchable, key_of},
};
use kube_lockfree_core::Feed;
use std::{fmt, sync::Arc};

/// Makes each reconcile depend on what it reads, from [`ControllerBuilder::tracker`].
///
/// There is nothing to wire up: the first read of a cache subscribes the controller to it. A reconcile
/// is triggered again when an object that it read changes, appears or goes, and when an object enters,
/// changes within or leaves a list that it made. Clones are handles to the same tracker.
///
/// Triggers are merged. Once a change has triggered a reconcile, further changes of that object or list cost
/// nothing, until a reconcile reads it again.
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
    /// To its latest controller.
    attachment: Arc<Feed<Arc<Attachment>, ()>>,
}

impl<K: Watchable> Tracker<K> {
    pub(crate) fn new(owners: Cache<K>) -> (Self, Inlet) {
        let (attachment, inlet) = Attachment::new(&owners);
        (Self { owners, attachment: Arc::new(Feed::new(attachment)) }, inlet)
    }

    /// From now on, reads trigger the holder of the result.
    pub(crate) fn attach(&self) -> Inlet {
        if !self.attachment.read(|earlier| earlier.has_ended()) {
            tracing::warn!(source = %self.owners, "a tracker was taken from a controller that has not ended");
        }
        let (attachment, inlet) = Attachment::new(&self.owners);
        self.attachment.update(move |_| Some((Arc::clone(&attachment), Vec::new())));
        inlet
    }

    /// Starts recording what this reconcile of `owner` reads.
    ///
    /// A reconcile may call it more than once, say in each of its helpers. All that it reads counts.
    pub fn begin(&self, owner: &K) -> Reads<K> {
        let attachment = self.attachment.snapshot();
        attachment.check();
        let key = key_of(owner).unwrap_or_default();
        // The stored key, if there is one, so that the dependencies share its allocation.
        let stored = self.owners.objects().read(|owners| Some(owners.get_key_value(&key)?.0.clone()));
        Reads::new(&self.owners, attachment, stored.unwrap_or_else(|| key.into()))
    }

    /// The number of edges in the dependency index: about one for each object or list read, and one more
    /// for each distinct query.
    #[must_use]
    pub fn edges(&self) -> usize {
        self.attachment.read(|attachment| attachment.wakeups.edges())
    }
}

impl<K: Watchable> fmt::Debug for Tracker<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").field("owners", &self.owners).field("edges", &self.edges()).finish()
    }
}
