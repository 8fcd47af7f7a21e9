//! The cache's handle, and reading through it.

mod builder;
mod edits;
mod events;
mod filter;
mod fresh;
mod intake;
mod own_writes;
mod snapshot;
mod task;
mod transform;
mod watches;

pub use builder::CacheBuilder;
pub use events::CacheEvent;
pub use filter::ChangeFilter;
pub use snapshot::{Snapshot, SnapshotIntoIter, SnapshotIter};
pub(crate) use transform::Transforms;

use crate::{
    object::{
        Objects, Watchable, state_of,
        unpacking::{Registration, catching},
    },
    observe::Stats,
    watch::{Status, Watches},
};
use derive_more::{Debug, Display};
use intake::Command;
use kube::{Api, core::Selector};
use kube_lockfree_core::{
    Collection, Error, ErrorKind, Health, Index, KeyRef, ObjectKey, Query, SelectorIndex,
    collection::{CollectionRef, Node, PartOf},
    table::Selectors,
};
use kube_runtime::watcher;
use std::{hash::Hash, sync::Arc};

/// The objects of one kind, kept current by one or more watches and read without a lock.
///
/// Objects are immutable and shared as `Arc<K>`. A relist is one atomic commit of the differences, and
/// a failing watch leaves the last good state readable. `K` may be a typed resource, a
/// `PartialObjectMeta<_>` or a `DynamicObject`.
///
/// Clones are handles to the same cache. Its watches stop when the last handle, subscription and
/// controller is dropped. `Display` gives its name, which never changes.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use kube::{Api, Client, runtime::watcher};
/// # use kube_lockfree::{Cache, Error};
/// # async fn read(client: Client) -> Result<(), Error> {
/// let secrets: Cache<Secret> = Cache::watch(Api::all(client), watcher::Config::default());
/// secrets.ready().await?;
/// let password = secrets.get("prod", "db-password");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Display)]
#[display("{}", self.name())]
#[debug("Cache({self})")]
pub struct Cache<K: Watchable> {
    handle: Arc<Handle<K>>,
    filter: Option<ChangeFilter<K>>,
}

struct Handle<K: Watchable> {
    objects: Arc<Objects<K>>,
    node: Arc<Node>,
    /// The task ends when this is dropped.
    watches: Watches<K, Command<K>>,
    dyntype: K::DynamicType,
    _registration: Registration,
}

impl<K: Watchable<DynamicType: Default>> Cache<K> {
    /// Starts a cache of one watch, with the default options.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn watch(api: Api<K>, config: watcher::Config) -> Self {
        Self::builder().watch(api, config).build()
    }

    /// Sets up a cache with options, with several watches, or from a watcher stream.
    pub fn builder() -> CacheBuilder<K> {
        Self::builder_with(K::DynamicType::default())
    }
}

impl<K: Watchable> Cache<K> {
    /// As [`Cache::builder`], for a kind that is known only at run time.
    pub fn builder_with(dyntype: K::DynamicType) -> CacheBuilder<K> {
        CacheBuilder::new(dyntype, ())
    }

    /// The object with this name. A cluster-scoped object is found under any namespace, such as `""`.
    ///
    /// Before the cache is [ready](Cache::ready), objects that exist may be missing, and so are those of
    /// a watch that the server refuses. An object that [does not deserialize](Cache::undecodable) is missing or
    /// outdated. A [tracked read](crate::Reads::get) waits or fails instead.
    #[inline]
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.objects()
            .read(|contents| contents.find(KeyRef { namespace, name }).map(|(_, it)| Arc::clone(it)))
    }

    /// The objects that `query` selects, in no particular order.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        self.snapshot().list(query)
    }

    /// All objects and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot(self.objects().snapshot())
    }

    /// A [part](PartOf) of each object, for tracked reads. Its reader is woken only when that differs, or the object
    /// comes or goes.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Cache, Error, Reads};
    /// async fn address(reads: &Reads, pods: &Cache<Pod>) -> Result<Option<String>, Error> {
    ///     let addresses = pods.part(|pod| pod.status.as_ref()?.pod_ip.clone());
    ///     Ok(reads.get(&addresses, "prod", "db-0").await?.flatten())
    /// }
    /// ```
    pub fn part<P: PartialEq + 'static>(&self, project: fn(&K) -> P) -> PartOf<'_, Self, P> {
        PartOf::new(self, project)
    }

    /// Indexes every object, now and later, under the keys that `keys_of` gives it.
    ///
    /// The index lasts as long as the cache, so add it once and keep the result. `keys_of` must be pure:
    /// it may run more than once for an object, on any thread. If it panics, that is the object's error, as if it did not
    /// deserialize.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Cache, Index, Query};
    /// # fn index(pods: Cache<Pod>) {
    /// let by_node: Index<Pod, String> = pods.add_index(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_node = pods.list(&Query::all().indexed(&by_node, "node-1"));
    /// # }
    /// ```
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Index<K, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq + Send + Sync + 'static>,
    {
        self.objects().add_fallible_index(move |object| catching(|| keys_of(object)))
    }

    /// Indexes every object by its label selector, to answer "which of them select these labels?".
    ///
    /// `None` selects nothing, and an empty selector everything. Otherwise it is as [`Cache::add_index`].
    ///
    /// ```
    /// # use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
    /// # use kube::ResourceExt;
    /// # use kube_lockfree::{Cache, Query};
    /// # fn index(budgets: Cache<PodDisruptionBudget>, pod: Pod) {
    /// let by_selector = budgets.add_selector_index(|budget| budget.spec.as_ref()?.selector.clone()?.try_into().ok());
    /// let of_pod = budgets.list(&Query::all().in_namespace("prod").selecting(&by_selector, pod.labels()));
    /// # }
    /// ```
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_selector_index(
        &self,
        selector_of: impl Fn(&K) -> Option<Selector> + Send + Sync + 'static,
    ) -> SelectorIndex<K> {
        self.objects()
            .add_selector_index(move |object| catching(|| selector_of(object).map(Query::<K>::requirements)))
    }

    /// A handle to the same cache whose controllers, triggers and subscriptions ignore the updates
    /// that `filter` rejects. Reads, tracked ones too, still see and follow every update.
    #[must_use]
    pub fn filtered(&self, filter: ChangeFilter<K>) -> Self {
        Self { handle: Arc::clone(&self.handle), filter: Some(filter.after(self.filter.clone())) }
    }

    /// Whether the cache can be trusted now, and if not, why.
    #[must_use]
    pub fn health(&self) -> Health {
        self.status().health()
    }

    /// An error for each object that does not deserialize now, or on which a transform or an index has panicked, in no
    /// particular order.
    ///
    /// [`Error::object`] gives its name. Untracked reads show its last good state, if it has had one.
    #[must_use]
    pub fn undecodable(&self) -> Vec<Error> {
        self.objects().snapshot().errors().map(|(_, error)| error.clone()).collect()
    }

    /// The cache's sizes and counters.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.status().stats()
    }

    #[inline]
    pub(crate) fn objects(&self) -> &Arc<Objects<K>> {
        &self.handle.objects
    }

    pub(crate) fn status(&self) -> &Arc<Status<K>> {
        &self.handle.watches.status
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.status().name
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.handle.dyntype
    }

    pub(crate) fn stopped(&self) -> Error {
        match self.health() {
            Health::Stopped(error) => error,
            _ => Error::new(ErrorKind::Stopped, self.name(), "the cache stopped"),
        }
    }
}

impl<K: Watchable> Collection for Cache<K> {
    type Key = ObjectKey;
    type Value = K;
    type Row = Arc<K>;
    type Output = Arc<K>;
    type Item<O: Send> = O;

    fn as_collection(&self) -> CollectionRef<'_, ObjectKey, Arc<K>, K> {
        let filter = self.filter.as_ref().map(|filter| &*filter.0);
        CollectionRef::of_mirror(self.objects(), &self.handle.node, |object| state_of(object.meta()), filter)
    }

    fn output(&self, _: &ObjectKey, object: &Arc<K>) -> Result<Arc<K>, Error> {
        Ok(Arc::clone(object))
    }

    fn item<O: Send>(_: &ObjectKey, output: O) -> O {
        output
    }
}
