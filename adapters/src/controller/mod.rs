//! A kube-runtime `Controller` that runs on caches.

mod assemble;
mod dispatch;
mod store;

pub(crate) use dispatch::Dispatcher;

use crate::{
    cache::{Cache, RowUpdate, cause_of},
    collection::{self, Collection, Followed, Probe, Rows},
    error::Error,
    object::Watchable,
    observe::{Cause, CauseKind},
    reads::{Inlet, Tracker, Triggers, Wakeups},
    watch::Notice,
};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready, try_join, try_join_all},
};
use kube_lockfree_core::{
    EventSource,
    ledger::{KeyRef, ObjectKey},
};
use kube_runtime::{Controller, reflector::ObjectRef};
use std::{borrow::Borrow, fmt, sync::Arc, time::Duration};

/// How often a controller that is held back says so.
const REMINDER_PERIOD: Duration = Duration::from_secs(30);

impl<K: Watchable> Cache<K> {
    /// Sets up a kube-runtime [`Controller`] that reconciles this cache's objects.
    pub fn controller(&self) -> ControllerBuilder<K> {
        let (tracker, tracked) = Tracker::new(self.clone());
        ControllerBuilder { cache: self.clone(), inputs: Vec::new(), tracker, tracked }
    }
}

impl<K: Watchable> Tracker<K> {
    /// Sets up a new controller for the same cache, which takes this tracker over.
    ///
    /// Use it to rebuild a controller that has ended, and keep the context that holds its tracker. The new one
    /// begins by reconciling every object. End the old one first: later reads do not trigger it.
    ///
    /// ```
    /// # use k8s_openapi::api::apps::v1::Deployment;
    /// # use kube::runtime::Controller;
    /// # use kube_lockfree::Tracker;
    /// fn rebuild(tracker: &Tracker<Deployment>) -> Controller<Deployment> {
    ///     tracker.controller().build()
    /// }
    /// ```
    pub fn controller(&self) -> ControllerBuilder<K> {
        let (cache, tracked) = (self.owners.clone(), self.attach());
        ControllerBuilder { cache, inputs: Vec::new(), tracker: self.clone(), tracked }
    }
}

/// Says what triggers a [`Controller`], from [`Cache::controller`].
///
/// Nothing is reconciled until every cache named here is ready, and each trigger comes after its cache
/// shows the change. Until then the controller logs, every 30 s, which cache it waits for and why. An object that
/// does not deserialize is not reconciled until it is mended.
///
/// If one of the caches stops, the controller yields a `QueueError` and shuts down.
/// Other watch errors are logged and shown by [`Cache::health`], and hold up no trigger.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::{Deployment, ReplicaSet}, core::v1::ConfigMap};
/// # use kube::{ResourceExt, runtime::{Controller, reflector::ObjectRef}};
/// # use kube_lockfree::Cache;
/// # fn wire(deployments: Cache<Deployment>, sets: Cache<ReplicaSet>, maps: Cache<ConfigMap>) {
/// let controller: Controller<Deployment> = deployments
///     .controller()
///     .owns(&sets)
///     .watches(&maps, |map| Some(ObjectRef::new(map.labels().get("app")?).within(&map.namespace()?)))
///     .build();
/// # }
/// ```
#[must_use = "call `build` to get the controller"]
pub struct ControllerBuilder<K: Watchable> {
    cache: Cache<K>,
    /// Each resolves once its cache is ready and subscribed to.
    inputs: Vec<BoxFuture<'static, Result<Triggers, Error>>>,
    tracker: Tracker<K>,
    tracked: Inlet,
}

impl<K: Watchable> ControllerBuilder<K> {
    /// The tracker through which this controller's reconciles depend on what they read.
    #[must_use]
    pub fn tracker(&self) -> Tracker<K> {
        self.tracker.clone()
    }

    /// Keeps the names of what reconciles read, for [`Tracker::graph`], also under the tracker's later controllers.
    ///
    /// That costs each read one or two more small writes, and about 200 bytes for each object that is read, or 700
    /// for each distinct query.
    pub fn keep_graph(self) -> Self {
        self.tracker.keep_graph();
        self
    }

    /// Reconciles a child's owners when it changes: those that it had before, and those that it has now.
    pub fn owns<Child: Watchable>(self, children: &Cache<Child>) -> Self {
        let dyntype = self.cache.dyntype();
        let (group, kind) = (K::group(dyntype).into_owned(), K::kind(dyntype).into_owned());
        self.input(children, move |_, child| {
            let namespace = child.meta().namespace.as_deref().unwrap_or_default();
            // An owner reference may name another version of the same kind.
            let owners = child.meta().owner_references.iter().flatten().filter(|owner| {
                owner.kind == kind
                    && owner.api_version.split_once('/').map_or("", |(group, _)| group) == group
            });
            owners.map(|owner| KeyRef { namespace, name: &owner.name }.into()).collect()
        })
    }

    /// Reconciles the objects that `mapper` names, for both the old and the new state of each change.
    ///
    /// Its result cannot borrow from its argument, so `collect` a lazy iterator into a `Vec`.
    pub fn watches<Other, Refs>(
        self,
        others: &Cache<Other>,
        mapper: impl Fn(&Other) -> Refs + Send + 'static,
    ) -> Self
    where
        Other: Watchable,
        Refs: IntoIterator<Item = ObjectRef<K>>,
    {
        self.input(others, move |_, other| {
            mapper(other).into_iter().map(|reference| key_named_by(&reference)).collect()
        })
    }

    /// As [`ControllerBuilder::watches`], for the rows of a [derived collection](crate::Derived) or a table.
    pub fn watches_rows<C, Refs>(
        self,
        rows: &C,
        mapper: impl Fn(&C::Key, &C::Value) -> Refs + Send + 'static,
    ) -> Self
    where
        C: Rows,
        Refs: IntoIterator<Item = ObjectRef<K>>,
    {
        self.input(rows, move |key, value| {
            mapper(key, value).into_iter().map(|reference| key_named_by(&reference)).collect()
        })
    }

    /// Holds reconciles back until `cache` is ready, for one that they read but do not follow.
    pub fn waits_for<Other: Watchable>(self, cache: &Cache<Other>) -> Self {
        self.input(cache, |_, _| Vec::new())
    }

    /// Reconciles the objects that `source` names. Its errors are logged, and its end stops nothing else.
    pub fn triggered_by<S>(mut self, source: S) -> Self
    where
        S: EventSource<Event = ObjectRef<K>, Error: fmt::Display> + Send + 'static,
    {
        let (name, wakeups) = (source.to_string(), Arc::clone(self.tracked.wakeups()));
        let cause = Cause::new(CauseKind::Source, &name.as_str().into());
        let triggers = source.map(move |event| {
            match event {
                Ok(reference) => wakeups.request([key_named_by(&reference)], &cause),
                Err(error) => tracing::warn!(source = name, %error, "trigger source failed"),
            }
            Ok(())
        });
        self.inputs.push(ready(Ok(triggers.boxed())).boxed());
        self
    }

    /// The controller, to configure and run as any other.
    ///
    /// It shares its objects with the cache. Its [`Store`](Controller::store), which kube locks once for
    /// each reconcile, is ready once the caches are and the controller is polled.
    #[must_use]
    pub fn build(self) -> Controller<K> {
        assemble::assemble(self)
    }

    /// Waits for every cache, and subscribes to the inputs before anything is reconciled.
    pub(crate) async fn open(
        self,
        when_ready: impl Future<Output = Result<(), Error>>,
    ) -> Result<Dispatcher<K>, Error> {
        let Self { cache, inputs, tracked, .. } = self;
        let (inputs, ()) =
            try_join(try_join_all(inputs), wait_until_ready(cache.name(), cache.probe())).await?;
        when_ready.await?;
        Ok(Dispatcher::new(cache, inputs, tracked))
    }

    fn input<C: Collection>(
        mut self,
        input: &C,
        concerned_by: impl Fn(&C::Key, &C::Value) -> Vec<ObjectKey> + Send + 'static,
    ) -> Self {
        let (input, controller) = (input.clone(), Arc::clone(self.cache.name()));
        let wakeups = Arc::clone(self.tracked.wakeups());
        let on_update =
            move |wakeups: &Wakeups, source: &Arc<str>, update: RowUpdate<C::Key, C::Row>| match update {
                RowUpdate::Changed(changed) => {
                    let sides = changed.old_value().into_iter().chain(changed.new_value());
                    // Both sides mostly name the same objects, and a change must count once.
                    let mut concerned =
                        Vec::from_iter(sides.map(|side| concerned_by(changed.key(), side.borrow())));
                    concerned.dedup();
                    wakeups.request(concerned.concat(), &cause_of(&changed, source));
                }
                // Any object may now be able to make children of this kind, or no longer.
                RowUpdate::Notice(Notice::Outdated(
                    _,
                    kind @ (CauseKind::Installed | CauseKind::Uninstalled),
                )) => {
                    wakeups.wake_all(source, kind);
                }
                _ => {}
            };
        let open = async move {
            let probe = input.probe();
            wait_until_ready(&controller, Arc::clone(&probe)).await?;
            // The initial state needs no trigger: every object is reconciled after it is taken.
            Ok(wakeups.follow(probe.name(), input.filtered_updates(), on_update))
        };
        self.inputs.push(open.boxed());
        self
    }
}

async fn wait_until_ready(controller: &str, input: Arc<dyn Probe>) -> Result<(), Error> {
    loop {
        if let Ok(outcome) = tokio::time::timeout(REMINDER_PERIOD, input.ready()).await {
            return outcome;
        }
        let health = collection::health(Arc::clone(&input));
        let reason = if health.errors().is_empty() {
            "its first list is not complete".into()
        } else {
            health.to_string()
        };
        tracing::warn!(source = controller, waits_for = %input.name(), reason, "the controller is held back");
    }
}

fn key_named_by<K: Watchable>(reference: &ObjectRef<K>) -> ObjectKey {
    KeyRef { namespace: reference.namespace.as_deref().unwrap_or_default(), name: &reference.name }.into()
}

impl<K: Watchable> fmt::Debug for ControllerBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerBuilder").field("cache", &self.cache).finish_non_exhaustive()
    }
}
