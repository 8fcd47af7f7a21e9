//! What triggers a controller, and its options.

use super::{
    dispatch::{Dispatcher, resolve},
    handle::ControllerHandle,
};
use crate::{
    cache::{Cache, RowUpdate, cause_of},
    collection::{self, Collection, Followed, Probe, Rows},
    error::Error,
    object::Watchable,
    observe::{Cause, CauseKind},
    reads::{Origin, Triggers, Wakeups},
    watch::Notice,
};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, try_join_all},
};
use kube_lockfree_core::{EventSource, KeyRef, ObjectKey};
use kube_runtime::reflector::ObjectRef;
use std::{borrow::Borrow, fmt, sync::Arc, time::Duration};

/// How often a controller that is held back says so.
const REMINDER_PERIOD: Duration = Duration::from_secs(30);

impl<K: Watchable> Cache<K> {
    /// Sets up a controller that reconciles this cache's objects. A cache can have any number.
    pub fn controller(&self) -> ControllerBuilder<K> {
        ControllerBuilder {
            cache: self.clone(),
            handle: ControllerHandle::new(self.name()),
            name: Arc::clone(self.name()),
            inputs: Vec::new(),
            sources: Vec::new(),
            concurrency: None,
            debounce: Duration::ZERO,
            timeout: None,
            skips_own_writes: false,
            graceful_shutdowns: Vec::new(),
            forced_shutdowns: Vec::new(),
        }
    }
}

/// Says what triggers a controller and how it runs, from [`Cache::controller`].
///
/// An object is reconciled when the controller starts, when it changes, and when anything changes that its last
/// reconcile [read](crate::Reads). The other triggers are for what it does not read.
///
/// Nothing is reconciled until every cache named here is ready, and each trigger comes after its cache
/// shows the change. Until then the controller logs, every 30 s, which cache it waits for and why. An object that
/// does not deserialize is not reconciled until it is mended.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::{Deployment, ReplicaSet}, core::v1::ConfigMap};
/// # use kube::{ResourceExt, runtime::reflector::ObjectRef};
/// # use kube_lockfree::{Action, Cache, Error, Reads};
/// # use std::sync::Arc;
/// # async fn reconcile(_: Arc<Deployment>, _: Reads, _: Arc<()>) -> Result<Action, Error> { Ok(Action::await_change()) }
/// # async fn wire(deployments: Cache<Deployment>, sets: Cache<ReplicaSet>, maps: Cache<ConfigMap>) -> Result<(), Error> {
/// deployments
///     .controller()
///     .owns(&sets)
///     .watches(&maps, |map| Some(ObjectRef::new(map.labels().get("app")?).within(&map.namespace()?)))
///     .shutdown_on_signal()
///     .run(reconcile, Arc::new(()))
///     .await
/// # }
/// ```
#[must_use = "call `run` to get the controller"]
pub struct ControllerBuilder<K: Watchable> {
    pub(super) cache: Cache<K>,
    pub(super) handle: ControllerHandle,
    pub(super) name: Arc<str>,
    inputs: Vec<Input>,
    sources: Vec<Triggers>,
    pub(super) concurrency: Option<u16>,
    debounce: Duration,
    pub(super) timeout: Option<Duration>,
    skips_own_writes: bool,
    pub(super) graceful_shutdowns: Vec<BoxFuture<'static, ()>>,
    pub(super) forced_shutdowns: Vec<BoxFuture<'static, ()>>,
}

/// A collection that the builder was given.
struct Input {
    probe: Arc<dyn Probe>,
    subscribe: Box<dyn FnOnce() -> Triggers + Send>,
}

impl<K: Watchable> ControllerBuilder<K> {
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
    pub fn triggered_by<S>(self, source: S) -> Self
    where
        S: EventSource<Event = ObjectRef<K>, Error: fmt::Display> + Send + 'static,
    {
        let (name, owners): (Arc<str>, Cache<K>) = (source.to_string().into(), self.cache.clone());
        self.source(source, move |wakeups, event| match event {
            Ok(reference) => {
                let object = resolve(&owners, key_named_by(&reference).as_key_ref());
                wakeups.scheduler.trigger(
                    object.as_slice(),
                    None,
                    || None,
                    || Cause::new(CauseKind::Source, &name),
                );
            }
            Err(error) => tracing::warn!(source = %name, %error, "trigger source failed"),
        })
    }

    /// Reconciles every object at each item of `requests`, behind the objects that have changed.
    pub fn reconcile_all_on(self, requests: impl Stream<Item = ()> + Send + 'static) -> Self {
        let name: Arc<str> = "reconcile_all_on".into();
        self.source(requests, move |wakeups, ()| wakeups.wake_all(&name, CauseKind::Source))
    }

    /// Names the controller in logs, errors and metrics. The default is its cache's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into().into();
        self
    }

    /// Sets how many reconciles run at once, or for 0 any number. The default is 16, or the number of the runtime's
    /// threads if that is more.
    ///
    /// A reconcile that has run for 30 s gives up its slot, so that a few hung objects do not stop the rest. At most
    /// `limit` do, so there are never more than twice that many. To keep reconciles apart whatever happens, use a lock.
    pub fn concurrency(mut self, limit: u16) -> Self {
        self.concurrency = Some(limit);
        self
    }

    /// Waits until an object has not been triggered for `period`, but for no more than five periods. The start,
    /// requeues and retries do not wait. There is no debounce by default.
    pub fn debounce(mut self, period: Duration) -> Self {
        self.debounce = period;
        self
    }

    /// Cancels a reconcile that takes longer than `limit`, which then counts as failed. There is none by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Does not reconcile an object for the changes that its own reconcile has [written](crate::track_writes). Any
    /// other writer's change still triggers it, as does a change that cannot be proved to be its own.
    ///
    /// For that proof, an update, patch or delete of a cached object is first sent with a precondition on the version
    /// that the cache holds. If the server answers 409, it is sent again as it was given.
    pub fn skip_own_writes(mut self) -> Self {
        self.skips_own_writes = true;
        self
    }

    /// Keeps the names of what reconciles read, for [`ControllerHandle::graph`].
    ///
    /// That costs about 200 bytes for each read of an object, or 700 for each list, and a write to a
    /// [`RefIndex`](crate::RefIndex) whenever a reconcile reads other things than the last.
    pub fn keep_graph(self) -> Self {
        self.handle.0.graph.get_or_init(Arc::default);
        self
    }

    /// Starts no more reconciles once `trigger` resolves, and ends when those under way have.
    pub fn graceful_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.graceful_shutdowns.push(trigger.boxed());
        self
    }

    /// Cancels the reconciles under way once `trigger` resolves, and ends.
    pub fn force_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.forced_shutdowns.push(trigger.boxed());
        self
    }

    /// Shuts down gracefully at the first SIGINT or SIGTERM, and by force at the second.
    ///
    /// Once the controller has started, those signals no longer end the process by themselves.
    pub fn shutdown_on_signal(self) -> Self {
        let (first, second) = super::signals::first_and_second();
        self.graceful_shutdown_on(first).force_shutdown_on(second)
    }

    /// A handle that shows the controller's health and its dependency graph.
    #[must_use]
    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Waits for every cache, and subscribes to the inputs before anything is reconciled.
    pub(crate) async fn open(self) -> Result<Dispatcher<K>, Error> {
        let Self { cache, handle, name, inputs, mut sources, debounce, skips_own_writes, .. } = self;
        let probes = Vec::from_iter(inputs.iter().map(|input| Arc::clone(&input.probe)));
        let awaited = probes.iter().cloned().chain([cache.probe()]);
        try_join_all(Vec::from_iter(awaited.map(|input| wait_until_ready(&name, input)))).await?;
        // Their initial states need no trigger, as every object is reconciled after this.
        sources.extend(inputs.into_iter().map(|input| (input.subscribe)()));
        let dispatcher = Dispatcher::new(cache, handle, sources, debounce, skips_own_writes);
        for input in probes {
            dispatcher.attachment.add_input(input);
        }
        Ok(dispatcher)
    }

    fn source<T>(
        mut self,
        events: impl Stream<Item = T> + Send + 'static,
        mut on_event: impl FnMut(&mut Wakeups, T) + Send + 'static,
    ) -> Self {
        let mut events = Box::pin(events);
        self.sources.push(Box::new(move |cx, wakeups| {
            events.poll_next_unpin(cx).map(|event| event.map(|event| on_event(wakeups, event)).map(Ok))
        }));
        self
    }

    fn input<C: Collection>(
        mut self,
        input: &C,
        concerned_by: impl Fn(&C::Key, &C::Value) -> Vec<ObjectKey> + Send + 'static,
    ) -> Self {
        let owners = self.cache.clone();
        let on_update = move |wakeups: &mut Wakeups,
                              origin: &Origin<C::Row>,
                              update: RowUpdate<C::Key, C::Row>| match update {
            RowUpdate::Changed(change) => {
                let sides = change.old_value().into_iter().chain(change.new_value());
                // Both sides mostly name the same objects, and a change must count once.
                let mut named = Vec::from_iter(sides.map(|side| concerned_by(change.key(), side.borrow())));
                named.dedup();
                let objects = named.iter().flatten().filter_map(|key| resolve(&owners, key.as_key_ref()));
                let (transition, cause) = (|| origin.transition(&change), || cause_of(&change, &origin.name));
                wakeups.scheduler.trigger(&Vec::from_iter(objects), None, transition, cause);
            }
            // Any object may now be able to make children of this kind, or no longer.
            RowUpdate::Notice(Notice::Outdated(
                _,
                kind @ (CauseKind::Installed | CauseKind::Uninstalled),
            )) => {
                wakeups.wake_all(&origin.name, kind);
            }
            _ => {}
        };
        let (probe, input) = (input.probe(), input.clone());
        let subscribe = Box::new(move || Origin::of(&input).follow(input.filtered_updates(), on_update));
        self.inputs.push(Input { probe, subscribe });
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
