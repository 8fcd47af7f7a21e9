//! What triggers a controller, and its options.

use super::signals::signal;
use crate::{cache::Cache, election::Election, object::Watchable};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, ready, try_join_all},
};
use kube_lockfree_core::{
    Collection, ControllerHandle, Error, EventSource, KeyRef, ObjectKey,
    collection::Node,
    controller::{Dispatcher, Lifetime, Options},
};
use kube_runtime::reflector::ObjectRef;
use std::{fmt, sync::Arc, time::Duration};

/// How often a controller that is held back says so.
const REMINDER_PERIOD: Duration = Duration::from_secs(30);

impl<K: Watchable> Cache<K> {
    /// Sets up a controller that reconciles this cache's objects. A cache can have any number.
    pub fn controller(&self) -> ControllerBuilder<K> {
        ControllerBuilder {
            cache: self.clone(),
            handle: ControllerHandle::new(self.name()),
            name: Arc::clone(self.name()),
            awaited: vec![self.as_collection().node()],
            triggers: Vec::new(),
            concurrency: None,
            options: Options {
                debounce: Duration::ZERO,
                skips_own_writes: false,
                sleep: |it| tokio::time::sleep(it).boxed(),
            },
            timeout: None,
            election: None,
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
#[derive(derive_more::Debug)]
#[debug("ControllerBuilder({})", self.name)]
#[must_use = "call `run` to get the controller"]
pub struct ControllerBuilder<K: Watchable> {
    pub(super) cache: Cache<K>,
    handle: ControllerHandle,
    pub(super) name: Arc<str>,
    /// The collections that must be ready before anything is reconciled.
    awaited: Vec<Arc<Node>>,
    triggers: Vec<AddTrigger<K>>,
    pub(super) concurrency: Option<u16>,
    options: Options,
    pub(super) timeout: Option<Duration>,
    pub(super) election: Option<Election>,
    pub(super) graceful_shutdowns: Vec<BoxFuture<'static, ()>>,
    pub(super) forced_shutdowns: Vec<BoxFuture<'static, ()>>,
}

type AddTrigger<K> = Box<dyn FnOnce(&mut Dispatcher<Cache<K>>) + Send>;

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
    /// Its result cannot borrow from its argument, so `collect` a lazy iterator into a `Vec`. If it panics, that is
    /// logged, and every object is reconciled.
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
        C: Collection + Clone + 'static,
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
        let name: Arc<str> = source.to_string().into();
        let for_errors = Arc::clone(&name);
        let requests = source.filter_map(move |event| {
            let event = event
                .inspect_err(|error| tracing::warn!(source = %for_errors, %error, "trigger source failed"));
            ready(event.ok().map(|reference| Some(key_named_by(&reference))))
        });
        self.trigger(|dispatcher| dispatcher.trigger_on(name, requests))
    }

    /// Reconciles every object at each item of `requests`, behind the objects that have changed.
    pub fn reconcile_all_on(self, requests: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.trigger(|dispatcher| dispatcher.trigger_on("reconcile_all_on".into(), requests.map(|()| None)))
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
        self.options.debounce = period;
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
        self.options.skips_own_writes = true;
        self
    }

    /// Reconciles only while this replica leads. Each term begins by reconciling every object. Its end cancels the
    /// reconciles under way, each at its next `await`, and the controller stands by for the next.
    ///
    /// The election's health counts in [`Caches::health`](crate::Caches::health) while the controller runs.
    pub fn leader_election(mut self, election: &Election) -> Self {
        self.election = Some(election.clone());
        let election = election.clone();
        self.trigger(|dispatcher| {
            let name: Arc<str> = election.to_string().into();
            dispatcher.trigger_on(Arc::clone(&name), election.terms().map(|()| None));
            dispatcher.add_health(&name, move || election.health());
        })
    }

    /// Keeps the names of what reconciles read, for [`ControllerHandle::graph`].
    ///
    /// That costs about 200 bytes for each read of an object, or 700 for each list, and a write to a
    /// [`RefIndex`](crate::RefIndex) whenever a reconcile reads other things than the last.
    pub fn keep_graph(self) -> Self {
        self.handle.keep_graph();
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
        let first = signal(1)
            .map(|()| tracing::info!("shutting down; another signal cancels the reconciles under way"));
        self.graceful_shutdown_on(first).force_shutdown_on(signal(2))
    }

    /// A handle that shows the controller's health and its dependency graph.
    #[must_use]
    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    pub(super) fn begin(&self) -> Lifetime {
        Lifetime::begin(&self.name, self.cache.as_collection().node(), self.handle())
    }

    /// Waits for every cache, and subscribes to the inputs before anything is reconciled.
    pub(super) async fn open(self, lifetime: &Lifetime) -> Result<Dispatcher<Cache<K>>, Error> {
        try_join_all(Vec::from_iter(self.awaited.iter().map(|input| wait_until_ready(&self.name, input))))
            .await?;
        let mut dispatcher = Dispatcher::new(self.cache, lifetime, self.options);
        // Their initial states need no trigger, as every object is reconciled after this.
        for add in self.triggers {
            add(&mut dispatcher);
        }
        Ok(dispatcher)
    }

    fn trigger(mut self, add: impl FnOnce(&mut Dispatcher<Cache<K>>) + Send + 'static) -> Self {
        self.triggers.push(Box::new(add));
        self
    }

    fn input<C: Collection + Clone + 'static>(
        mut self,
        input: &C,
        mapper: impl Fn(&C::Key, &C::Value) -> Vec<ObjectKey> + Send + 'static,
    ) -> Self {
        self.awaited.push(input.as_collection().node());
        let input = input.clone();
        self.trigger(|dispatcher| dispatcher.watch(input, mapper))
    }
}

async fn wait_until_ready(controller: &str, input: &Arc<Node>) -> Result<(), Error> {
    loop {
        if let Ok(outcome) = tokio::time::timeout(REMINDER_PERIOD, input.ready()).await {
            return outcome;
        }
        let health = input.health();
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
