//! An on-demand cache's options.

use super::{OnDemandCache, fetcher::Fetcher, task};
use crate::{
    cache::{Cache, CacheBuilder, Objects, Transforms},
    object::Watchable,
};
use kube::{
    Api, Client,
    core::{NamespaceScope, ObjectMeta, PartialObjectMeta, Selector},
};
use kube_lockfree_core::{demand::Demand, source};
use kube_runtime::watcher;
use std::{fmt, sync::Arc, time::Duration};

/// Sets an [`OnDemandCache`] up, from [`OnDemandCache::builder`] or [`OnDemandCache::builder_with`].
#[must_use = "call `build` to start the cache"]
pub struct OnDemandBuilder<K: Watchable> {
    pub(crate) metadata: CacheBuilder<PartialObjectMeta<K>>,
    /// In a unit test, what stands in for the server.
    pub(crate) in_memory: Option<Arc<Objects<K>>>,
    transforms: Transforms<K>,
    fetch_limit: usize,
    grace: Duration,
}

impl<K: Watchable> OnDemandBuilder<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let metadata = Cache::builder_with(dyntype).strip_apply_metadata();
        let grace = Duration::from_secs(10);
        Self { metadata, in_memory: None, transforms: Transforms::none(), fetch_limit: 16, grace }
    }

    /// Adds a watch of the metadata. Its objects are fetched through the same client.
    pub fn watch(self, api: Api<K>, config: watcher::Config) -> Self {
        Self { metadata: self.metadata.watch_through(api, config), ..self }
    }

    /// As [`CacheBuilder::watch_namespaces`].
    pub fn watch_namespaces(
        self,
        client: Client,
        selector: impl Into<Selector>,
        config: watcher::Config,
    ) -> Self
    where
        K::Scope: NamespaceScope,
    {
        Self { metadata: self.metadata.watch_namespaces(client, selector, config), ..self }
    }

    /// As [`CacheBuilder::optional`].
    pub fn optional(self) -> Self {
        Self { metadata: self.metadata.optional(), ..self }
    }

    pub(crate) fn or_watch_all(self, client: Option<Client>) -> Self {
        Self { metadata: self.metadata.or_watch_all(client), ..self }
    }

    /// Sets how many fetches (at least one) may be under way at once; 16 by default. Further reads wait their turn.
    pub fn fetch_limit(self, fetches: usize) -> Self {
        Self { fetch_limit: fetches.max(1), ..self }
    }

    /// Sets how long an object stays after its last reader has let go of it; 10 seconds by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// As [`CacheBuilder::transform`], for each fetched object. Queries do not see its edits.
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.transforms.edits.push(Box::new(transform));
        self
    }

    /// As [`CacheBuilder::transform`], for the watched metadata. Use it to drop annotations into which other tools
    /// than kubectl copy an object.
    pub fn transform_metadata(self, transform: impl Fn(&mut ObjectMeta) + Send + Sync + 'static) -> Self {
        Self { metadata: self.metadata.transform(move |object| transform(&mut object.metadata)), ..self }
    }

    /// As [`CacheBuilder::strip_apply_metadata`], for each fetched object. The watched metadata never has it.
    pub fn strip_apply_metadata(mut self) -> Self {
        self.transforms.strips_apply_metadata = true;
        self
    }

    /// As [`CacheBuilder::name`].
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { metadata: self.metadata.name(name), ..self }
    }

    /// As [`CacheBuilder::relist_every`]. Each relist also fetches the objects that are read again.
    pub fn relist_every(self, period: Duration) -> Self {
        Self { metadata: self.metadata.relist_every(period), ..self }
    }

    /// As [`CacheBuilder::rewind_check_every`].
    pub fn rewind_check_every(self, period: impl Into<Option<Duration>>) -> Self {
        Self { metadata: self.metadata.rewind_check_every(period), ..self }
    }

    /// As [`CacheBuilder::staleness_limit`].
    pub fn staleness_limit(self, limit: Duration) -> Self {
        Self { metadata: self.metadata.staleness_limit(limit), ..self }
    }

    /// As [`CacheBuilder::lag_limit`].
    pub fn lag_limit(self, changes: usize) -> Self {
        Self { metadata: self.metadata.lag_limit(changes), ..self }
    }

    /// Starts the cache's task.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn build(self) -> OnDemandCache<K> {
        let (metadata, watches) = self.metadata.assemble();
        let (messages, inbox) = source::channel(metadata.to_string(), usize::MAX);
        let fetcher = Fetcher::new(&metadata, self.in_memory, messages.clone());
        let demand = Demand::new(fetcher, self.fetch_limit, self.grace);
        let shelf = Arc::clone(demand.shelf());
        let fetches = task::start(demand, &metadata, self.transforms, inbox);
        // One task, so that a panic in either half stops the whole cache, and says so.
        tokio::spawn(async {
            tokio::select! {
                biased;
                () = watches => {}
                () = fetches => {}
            }
        });
        OnDemandCache { metadata, shelf, messages }
    }
}

impl<K: Watchable> fmt::Debug for OnDemandBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnDemandBuilder").field("metadata", &self.metadata).finish_non_exhaustive()
    }
}
