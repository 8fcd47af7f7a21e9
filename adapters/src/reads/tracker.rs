//! Turns what reconciles read into what triggers them.

use super::{
    attachment::{Attachment, Inlet},
    label,
    reconcile::Reads,
};
use crate::{
    cache::Cache,
    object::{Watchable, key_of},
    observe::{Causes, DependencyGraph},
};
use kube_lockfree_core::{Feed, ledger::ObjectKey};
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
        if self.attachment.read(|earlier| earlier.keeps_graph()) {
            attachment.keep_graph();
        }
        self.attachment.update(move |_| Some((Arc::clone(&attachment), Vec::new())));
        inlet
    }

    /// Starts recording what this reconcile of `owner` reads.
    ///
    /// A reconcile may call it more than once, say in each of its helpers. All that it reads counts.
    pub fn begin(&self, owner: &K) -> Reads<K> {
        let attachment = self.attachment.snapshot();
        attachment.check();
        Reads::new(&self.owners, attachment, self.key_of(owner))
    }

    /// The stored key, if there is one, so that the dependencies share its allocation.
    fn key_of(&self, owner: &K) -> ObjectKey {
        let key = key_of(owner).unwrap_or_default();
        let stored = self.owners.objects().read(|owners| Some(owners.get_key_value(&key)?.0.clone()));
        stored.unwrap_or_else(|| key.into())
    }

    /// Why `owner` was triggered since this was last called for it. Call it once, at the start of each reconcile.
    ///
    /// A requeue has no causes, and neither has a trigger that was added to kube's `Controller`. A trigger that comes
    /// just as a reconcile starts may be credited to that one, and not to the next. Of an object or list that was read,
    /// only the first change is named, as later ones trigger nothing.
    ///
    /// It locks one bucket of a map, which the controller's task may hold for a moment.
    ///
    /// ```
    /// # use k8s_openapi::api::apps::v1::Deployment;
    /// # use kube_lockfree::Tracker;
    /// fn log_why(tracker: &Tracker<Deployment>, deployment: &Deployment) {
    ///     // own change, Secret prod/tls deleted
    ///     tracing::info!(causes = %tracker.take_causes(deployment), "reconciling");
    /// }
    /// ```
    #[must_use]
    pub fn take_causes(&self, owner: &K) -> Causes {
        self.attachment.snapshot().wakeups.unclaimed.take(&self.key_of(owner))
    }

    /// Who reads what, or `None` if the builder was not told to [keep that](crate::ControllerBuilder::keep_graph).
    /// It is empty while the tracker has no controller.
    ///
    /// It waits for the controller's task, holds that up while it copies the edges, and then runs each distinct
    /// query. For a large controller, call it in `spawn_blocking`.
    #[must_use]
    pub fn graph(&self) -> Option<DependencyGraph> {
        let attachment = Some(self.attachment.snapshot()).filter(|it| it.keeps_graph())?;
        let inputs = if attachment.has_ended() { Vec::new() } else { label::inputs(&attachment.wakeups) };
        Some(DependencyGraph { controller: self.owners.to_string(), inputs })
    }

    pub(crate) fn keep_graph(&self) {
        self.attachment.read(|attachment| attachment.keep_graph());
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
