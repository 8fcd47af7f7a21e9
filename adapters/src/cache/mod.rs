//! The cache's handle, and reading through it.

mod builder;
mod contents;
mod driver;
mod entry;
mod events;
mod filter;
mod fresh;
mod holdings;
mod intake;
mod mirror;
mod shared;
mod snapshot;
mod transform;
mod watches;

pub use builder::CacheBuilder;
pub(crate) use contents::{Changed, Contents};
pub use events::CacheEvent;
pub use filter::ChangeFilter;
pub(crate) use shared::Update;
pub use snapshot::{Snapshot, SnapshotIntoIter, SnapshotIter};
pub use transform::strip_managed_fields;

use crate::{
    Error, ErrorKind, Health, Index, Query, Stats, Watchable,
    key::KeyRef,
    query::{Identity, Indexer},
    watch::Periods,
};
use driver::Command;
use futures::{Stream, StreamExt, channel::oneshot, future::ready};
use kube::Api;
use kube_lockfree_core::source::Sender;
use kube_runtime::{reflector::Store, watcher};
use shared::Shared;
use std::{fmt, hash::Hash, sync::Arc};

/// The objects of one kind, kept current by one or more watches and read without a lock.
///
/// Objects are immutable and shared as `Arc<K>`. A relist is one atomic commit of the differences, and
/// a failing watch leaves the last good state readable. `K` may be a typed resource, a
/// `PartialObjectMeta<_>` or a `DynamicObject`.
///
/// Clones are handles to the same cache. Its watches stop when the last handle, subscription and
/// controller is dropped.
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
#[derive(Clone)]
pub struct Cache<K: Watchable> {
    handle: Arc<Handle<K>>,
    filter: Option<ChangeFilter<K>>,
}

struct Handle<K: Watchable> {
    shared: Arc<Shared<K>>,
    /// The task ends when this is dropped.
    commands: Sender<Command<K>>,
    store: Store<K>,
    dyntype: K::DynamicType,
    periods: Periods,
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
        CacheBuilder::new(dyntype)
    }

    /// The object with this name. A cluster-scoped object is found under any namespace, such as `""`.
    ///
    /// Before the cache is [ready](Cache::ready), objects that exist may be missing, and so are those of
    /// a watch that the server refuses. A [tracked read](crate::Reads::get) waits or fails instead.
    #[inline]
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.read(|contents| contents.get(KeyRef { namespace, name }).cloned())
    }

    /// The objects that `query` selects, in no particular order.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        self.install_indexes_of(query);
        self.snapshot().list(query)
    }

    /// All objects and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot(self.handle.shared.contents.snapshot())
    }

    /// Indexes every object, now and later, under the keys that `keys_of` gives it.
    ///
    /// The index lasts as long as the cache, so add it once and keep the result. `keys_of` must be pure:
    /// it may run more than once for an object, on any thread.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Cache, Index, Query};
    /// # fn index(pods: Cache<Pod>) {
    /// let by_node: Index<Pod, String> = pods.add_index(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_node = pods.list(&Query::all().indexed(&by_node, "node-1"));
    /// # }
    /// ```
    ///
    /// # Panics
    /// If `keys_of` panics on an object that is already cached; the cache is then unchanged. If it
    /// panics on a later one, the cache stops, as it does for a [transform](CacheBuilder::transform).
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Index<K, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq + Send + Sync + 'static>,
    {
        let index = Index::new(move |object| keys_of(object).into_iter().collect());
        self.install(&index.indexer);
        index
    }

    /// A handle to the same cache whose controllers, triggers and subscriptions ignore the updates
    /// that `filter` rejects. Reads, tracked ones too, still see and follow every update.
    #[must_use]
    pub fn filtered(&self, filter: ChangeFilter<K>) -> Self {
        let filter = self.filter.clone().into_iter().fold(filter, ChangeFilter::and);
        Self { handle: Arc::clone(&self.handle), filter: Some(filter) }
    }

    /// Whether the cache can be trusted now, and if not, why.
    #[must_use]
    pub fn health(&self) -> Health {
        self.handle.shared.coverage.health()
    }

    /// The cache's sizes and counters.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.handle.shared.stats()
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&Contents<K>) -> R) -> R {
        self.handle.shared.contents.read(read)
    }

    pub(crate) fn id(&self) -> Identity {
        self.handle.shared.id
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.handle.shared.name
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.handle.dyntype
    }

    /// An index that was made for another cache of this kind is added to this one too.
    pub(crate) fn install_indexes_of(&self, query: &Query<K>) {
        query.lookups.iter().for_each(|lookup| self.install(&lookup.indexer));
    }

    fn install(&self, indexer: &Indexer<K>) {
        let indexer = indexer.clone();
        self.handle.shared.contents.update(move |contents| {
            (!contents.has_index(&indexer)).then(|| (contents.with_index(&indexer), Vec::new()))
        });
    }

    /// Every update from now on. The stream does not keep the cache running.
    pub(crate) fn updates(&self) -> impl Stream<Item = Update<K>> + Send + use<K> {
        self.handle.shared.updates()
    }

    /// The updates from now on that pass this handle's filter. The stream keeps the cache running.
    pub(crate) fn filtered_updates(&self) -> impl Stream<Item = Update<K>> + Send + use<K> {
        let cache = self.clone();
        self.updates().filter(move |update| ready(cache.passes(update)))
    }

    fn passes(&self, update: &Update<K>) -> bool {
        match (update, &self.filter) {
            (Update::Changed(changed), Some(filter)) => filter.passes(changed),
            _ => true,
        }
    }

    /// kube's view of this cache. It is empty and not ready until [`Self::fill_store`].
    pub(crate) fn store(&self) -> Store<K> {
        self.handle.store.clone()
    }

    /// Lets the store be filled by the first list itself, and so become ready with the cache.
    pub(crate) fn expect_controller(&self) {
        self.command(Command::ExpectController);
    }

    pub(crate) async fn fill_store(&self) -> Result<(), Error> {
        let (done, is_done) = oneshot::channel();
        self.command(Command::FillMirror(done));
        is_done.await.map_err(|_| self.stopped())
    }

    /// A stopped cache drops the command, and with it any reply channel inside.
    fn command(&self, command: Command<K>) {
        self.handle.commands.send(command).ok();
    }

    fn stopped(&self) -> Error {
        match self.health() {
            Health::Stopped(error) => error,
            _ => Error::new(ErrorKind::Stopped, self.name(), "the cache stopped"),
        }
    }
}

/// The cache's name, which never changes.
impl<K: Watchable> fmt::Display for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<K: Watchable> fmt::Debug for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({self})")
    }
}
