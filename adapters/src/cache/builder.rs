//! A cache's options.

use super::{Cache, Handle, intake::Intake, task::Task, transform::Transforms};
use crate::{
    object::{Watchable, restore_kind, scope_of, unpacking::Registration},
    watch::{Events, Options, Server, Supervisor, Watches},
};
use futures::{Stream, StreamExt};
use kube::{
    Api, Client,
    core::{NamespaceScope, Selector},
};
use kube_lockfree_core::collection::Node;
use kube_runtime::watcher;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

/// Sets a [`Cache`] up, from [`Cache::builder`] or [`Cache::builder_with`].
///
/// With a `Form`, it is the [builder of an on-demand cache](crate::OnDemandBuilder).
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
#[derive(derive_more::Debug)]
#[debug("CacheBuilder({})", self.name)]
#[must_use = "call `build` to start the cache"]
pub struct CacheBuilder<K: Watchable, Form = ()> {
    pub(crate) form: Form,
    pub(crate) dyntype: K::DynamicType,
    name: String,
    transforms: Transforms<K>,
    options: Options,
    servers: Vec<Server<K>>,
    followers: Vec<(Selector, Server<K>)>,
    streams: Vec<Events<K>>,
}

/// Shorter periods would only load the server.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

impl<K: Watchable, Form> CacheBuilder<K, Form> {
    pub(crate) fn new(dyntype: K::DynamicType, form: Form) -> Self {
        Self {
            form,
            name: scope_of::<K>(&dyntype).to_string(),
            dyntype,
            transforms: Transforms::default(),
            options: Options::default(),
            servers: Vec::new(),
            followers: Vec::new(),
            streams: Vec::new(),
        }
    }

    /// Adds a watch. [`Cache::add_watch`] adds more later.
    pub fn watch(mut self, api: Api<K>, config: watcher::Config) -> Self {
        self.servers.push(Server::new(api, config, &self.dyntype));
        self
    }

    /// Keeps a watch in each namespace whose labels match `selector`, as namespaces come, go and are relabelled.
    ///
    /// That takes the rights to list and watch Namespaces. The cache is not ready before the first of them all have
    /// listed. Later ones are as if added by [`Cache::add_watch`] and removed by [`Cache::remove_watch`], so a tracked
    /// read in any other namespace fails with [`Unwatched`](crate::ErrorKind::Unwatched).
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # use kube::{Client, core::Selector, runtime::watcher};
    /// # use kube_lockfree::Cache;
    /// fn tenants_secrets(client: Client) -> Cache<Secret> {
    ///     let tenants = Selector::from_iter([("example.com/tenant", "true")]);
    ///     Cache::builder().watch_namespaces(client, tenants, watcher::Config::default()).build()
    /// }
    /// ```
    pub fn watch_namespaces(
        mut self,
        client: Client,
        selector: impl Into<Selector>,
        config: watcher::Config,
    ) -> Self
    where
        K::Scope: NamespaceScope,
    {
        let api: Api<K> = Api::all_with(client, &self.dyntype);
        self.followers.push((selector.into(), Server::new(api, config, &self.dyntype)));
        self
    }

    /// Lets the kind's CRD be missing. The cache is then ready and empty, and its health is
    /// [`Absent`](crate::Health::Absent).
    ///
    /// A 404 shows that at once before the first list, and later once it has lasted 15 s. A 403 never does. An absent
    /// kind is asked for at least every 16 s, and at each [`Cache::relist`]. When it comes or goes, its readers run
    /// again, and so does every object of a controller that was given this cache.
    /// [`Reads::is_absent`](crate::Reads::is_absent) tells a reconcile which it is.
    ///
    /// It has no effect on a [stream](CacheBuilder::stream), which cannot be made to list again.
    pub fn optional(mut self) -> Self {
        self.options.is_optional = true;
        self
    }

    /// If there is no watch yet, adds one of all namespaces.
    pub(crate) fn or_watch_all(self, client: Client) -> Self {
        if !(self.servers.is_empty() && self.followers.is_empty() && self.streams.is_empty()) {
            return self;
        }
        let api = Api::all_with(client, &self.dyntype);
        self.watch(api, watcher::Config::default())
    }

    /// Names the cache in logs, errors and metrics. The default is its kind and group.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Edits each object before it is stored, after any earlier transform.
    ///
    /// The namespace, name, UID and resource version are put back afterwards. If `transform` panics, that is the
    /// object's error, as if it did not deserialize. In an on-demand cache it edits each fetched object, and queries do
    /// not see its edits.
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.transforms.edits.push(Box::new(transform));
        self
    }

    /// Leaves out `managedFields`, and the annotation in which `kubectl apply` copies the object, before decoding
    /// and before any transform. They are often most of an object. The metadata that an on-demand cache watches never has
    /// them.
    ///
    /// Patch such an object. To `replace` it with the cached copy would remove the annotation from the cluster.
    pub fn strip_apply_metadata(mut self) -> Self {
        self.transforms.strips_apply_metadata = true;
        self
    }

    /// Relists each watch this long (at least a second) after its last list. Off by default. An on-demand cache
    /// then fetches the objects that are read again.
    pub fn relist_every(mut self, period: Duration) -> Self {
        self.options.relist = Some(period.max(SHORTEST_PERIOD));
        self
    }

    /// Sets how often (at least a second apart) the cache asks whether the cluster was restored from
    /// a backup. The default is 30 seconds, and `None` turns the check off. All of its watches share one
    /// check, and up to a tenth is taken off each period at random.
    ///
    /// The answers also show that the server is alive. Without them, noticing that it hangs takes up to 150 s.
    pub fn rewind_check_every(mut self, period: impl Into<Option<Duration>>) -> Self {
        self.options.rewind_check = period.into().map(|period| period.max(SHORTEST_PERIOD));
        self
    }

    /// Makes tracked reads fail with [`ErrorKind::Stale`](crate::ErrorKind::Stale) while a watch that they need
    /// is failing, and has not been known to be current for this long.
    ///
    /// By default there is no limit, and through an outage reads answer from the last state.
    pub fn staleness_limit(mut self, limit: Duration) -> Self {
        self.options.staleness_limit = Some(limit);
        self
    }

    /// Sets how many changes a subscriber may fall behind by; 65,536 by default. Past that, a
    /// subscriber gets a resync, and a controller reconciles every object.
    pub fn lag_limit(mut self, changes: usize) -> Self {
        self.options.lag_limit = changes;
        self
    }

    /// Gives its name, options and watches to the builder that `split` takes out of its form. That is for another form of
    /// the same kind.
    pub(crate) fn into_watches_of<Other: Watchable<DynamicType = K::DynamicType>>(
        self,
        other: impl FnOnce(Form) -> CacheBuilder<Other>,
    ) -> (CacheBuilder<Other>, Transforms<K>) {
        let other = other(self.form);
        let servers = self.servers.into_iter().map(Server::into_form).collect();
        let followers = self.followers.into_iter().map(|(selector, it)| (selector, it.into_form())).collect();
        (
            CacheBuilder { name: self.name, options: self.options, servers, followers, ..other },
            self.transforms,
        )
    }
}

impl<K: Watchable> CacheBuilder<K> {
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
        let (watches, commands) = Watches::new(&self.name, self.options);
        for server in self.servers {
            watches.add(server);
        }
        for (selector, server) in self.followers {
            watches.follow(&selector, server);
        }
        for events in self.streams {
            watches.add_stream(events, &self.dyntype);
        }
        let status = Arc::clone(&watches.status);
        let task =
            Task(Supervisor::new(Intake::new(Arc::clone(&status), self.transforms), &status, commands));
        let handle = Arc::new_cyclic(|handle: &Weak<Handle<K>>| Handle {
            objects: Arc::clone(&status.objects),
            node: Node::of_mirror(&status.name, &status.objects, handle.clone()),
            watches,
            dyntype: self.dyntype,
            _registration: Registration::of(&status.objects),
        });
        (Cache { handle, filter: None }, task.run())
    }
}
