//! A cache's options.

use super::{
    Cache, Handle, edits::Edits, intake::Intake, task::Task, transform::Transforms, undecodable,
    update::Objects,
};
use crate::{
    object::{Watchable, built_in_terms, restore_kind, scope_of},
    watch::{Events, Periods, Server, Supervisor, Watches},
};
use futures::{Stream, StreamExt};
use kube::{Api, Resource};
use kube_runtime::watcher;
use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

/// Sets a [`Cache`] up, from [`Cache::builder`] or [`Cache::builder_with`].
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use kube::{Api, Client, runtime::watcher};
/// use kube_lockfree::Cache;
/// use std::time::Duration;
///
/// fn secrets(client: Client) -> Cache<Secret> {
///     Cache::builder()
///         .strip_apply_metadata()
///         .relist_every(Duration::from_secs(3600))
///         .watch(Api::namespaced(client.clone(), "prod"), watcher::Config::default())
///         .watch(Api::namespaced(client, "staging"), watcher::Config::default())
///         .build()
/// }
/// ```
#[must_use = "call `build` to start the cache"]
pub struct CacheBuilder<K: Watchable> {
    dyntype: K::DynamicType,
    name: String,
    transforms: Transforms<K>,
    periods: Periods,
    lag_limit: usize,
    servers: Vec<Server<K>>,
    streams: Vec<Events<K>>,
}

/// Shorter periods would only load the server.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

impl<K: Watchable> CacheBuilder<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        Self {
            name: scope_of::<K>(&dyntype).to_string(),
            dyntype,
            transforms: Transforms::none(),
            periods: Periods::default(),
            lag_limit: 65_536,
            servers: Vec::new(),
            streams: Vec::new(),
        }
    }

    /// Adds a watch. [`Cache::add_watch`] adds more later.
    pub fn watch(self, api: Api<K>, config: watcher::Config) -> Self {
        self.watch_through(api, config)
    }

    pub(crate) fn watch_through(mut self, api: Api<impl Resource>, config: watcher::Config) -> Self {
        self.servers.push(Server::new(api, config, &self.dyntype));
        self
    }

    /// Adds the events of one watcher, which needs no backoff of its own. When it ends, the cache stops.
    ///
    /// The cache can neither see a stream's requests nor restart it. So it does not relist it, check it for a
    /// rewind or notice its silence, and one object that does not deserialize fails it. Prefer [`Self::watch`].
    pub fn stream(
        mut self,
        events: impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + 'static,
    ) -> Self {
        self.streams.push(restore_kind(events, &self.dyntype).boxed());
        self
    }

    /// Names the cache in logs, errors and metrics. The default is its kind and group.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Edits each object before it is stored, after any earlier transform.
    ///
    /// The namespace, name, UID and resource version are put back afterwards. If `transform` panics,
    /// the cache stops in its last whole state, and says so to everything that uses it.
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.transforms.edits.push(Box::new(transform));
        self
    }

    /// Leaves out `managedFields`, and the annotation in which `kubectl apply` copies the object, before decoding
    /// and before any transform. They are often most of an object.
    ///
    /// Patch such an object. To `replace` it with the cached copy would remove the annotation from the cluster.
    pub fn strip_apply_metadata(mut self) -> Self {
        self.transforms.strips_apply_metadata = true;
        self
    }

    /// Relists each watch this long (at least a second) after its last list. Off by default.
    pub fn relist_every(mut self, period: Duration) -> Self {
        self.periods.relist = Some(period.max(SHORTEST_PERIOD));
        self
    }

    /// Sets how often (at least a second apart) the cache asks whether the cluster was restored from
    /// a backup. The default is 30 seconds, and `None` turns the check off. All of its watches share one
    /// check, and up to a tenth is taken off each period at random.
    ///
    /// The answers also show that the server is alive. Without them, noticing that it hangs takes up to 150 s.
    pub fn rewind_check_every(mut self, period: impl Into<Option<Duration>>) -> Self {
        self.periods.rewind_check = period.into().map(|period| period.max(SHORTEST_PERIOD));
        self
    }

    /// Makes tracked reads fail with [`ErrorKind::Stale`](crate::ErrorKind::Stale) while a watch that they need
    /// is failing, and has not been known to be current for this long.
    ///
    /// By default there is no limit, and through an outage reads answer from the last state.
    pub fn staleness_limit(mut self, limit: Duration) -> Self {
        self.periods.staleness_limit = Some(limit);
        self
    }

    /// Sets how many changes a subscriber may fall behind by; 65,536 by default. Past that, a
    /// subscriber gets a resync, and a controller reconciles every object.
    pub fn lag_limit(mut self, changes: usize) -> Self {
        self.lag_limit = changes;
        self
    }

    /// Starts the cache's task.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn build(self) -> Cache<K> {
        let (cache, task) = self.assemble();
        tokio::spawn(task);
        cache
    }

    /// The cache, and the task that runs it.
    pub(crate) fn assemble(self) -> (Cache<K>, impl Future<Output = ()> + Send + use<K>) {
        let objects: Arc<Objects<K>> = Arc::new(Objects::with_built_in_index(|object: &Arc<K>, add| {
            built_in_terms(object.meta()).for_each(add);
        }));
        let (watches, commands) = Watches::new(&self.name, self.periods);
        self.servers.into_iter().for_each(|server| _ = watches.add(server));
        self.streams.into_iter().for_each(|events| watches.add_stream(events, &self.dyntype));
        let undecodables = Arc::new(undecodable::new_table());
        let edits = Edits::new(Arc::clone(&objects), Arc::clone(&undecodables));
        let intake = Intake::new(edits, Arc::clone(&watches.status), self.transforms);
        let task = Task(Supervisor::new(intake, &watches.status, commands));
        let handle = Handle {
            objects,
            undecodables,
            watches,
            store: OnceLock::new(),
            dyntype: self.dyntype,
            lag_limit: self.lag_limit,
        };
        (Cache { handle: Arc::new(handle), filter: None }, task.run())
    }
}

impl<K: Watchable> fmt::Debug for CacheBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
