//! An on-demand cache's options.

use super::{OnDemandCache, fetcher::Fetcher, task};
use crate::{
    cache::{Cache, CacheBuilder},
    object::Watchable,
};
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube_lockfree_core::{demand::Demand, source};
use std::{mem, sync::Arc, time::Duration};

/// Sets an [`OnDemandCache`] up, from [`OnDemandCache::builder`] or [`OnDemandCache::builder_with`].
///
/// It has the options of a [`CacheBuilder`]. Its watches are of the metadata, and their objects are fetched through the
/// same client.
pub type OnDemandBuilder<K> = CacheBuilder<K, OnDemand<K>>;

/// The options that only an [`OnDemandBuilder`] has.
#[derive(Debug)]
pub struct OnDemand<K: Watchable> {
    metadata: CacheBuilder<PartialObjectMeta<K>>,
    fetch_limit: usize,
    grace: Duration,
    kept_annotations: Vec<String>,
}

impl<K: Watchable> OnDemand<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let metadata = Cache::builder_with(dyntype).strip_apply_metadata();
        Self { metadata, fetch_limit: 32, grace: Duration::from_secs(10), kept_annotations: Vec::new() }
    }
}

impl<K: Watchable> OnDemandBuilder<K> {
    /// Sets how many fetches (at least one) may be under way at once; 32 by default. Further reads wait their turn.
    ///
    /// A namespace gets another only while it has fewer than are free. So it has at most half, and one whose fetches hang
    /// leaves room for the rest.
    pub fn fetch_limit(mut self, fetches: usize) -> Self {
        self.form.fetch_limit = fetches.max(1);
        self
    }

    /// Sets how long an object stays after its last reader has let go of it; 10 seconds by default.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.form.grace = grace;
        self
    }

    /// Keeps these annotations in the [watched metadata](OnDemandCache::metadata). By default it has none, as some tools
    /// copy a whole Secret into one. A fetched object has them all.
    pub fn keep_annotations(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.form.kept_annotations.extend(keys.into_iter().map(Into::into));
        self
    }

    /// As [`CacheBuilder::transform`], for the watched metadata. It runs before the annotations are dropped.
    pub fn transform_metadata(mut self, transform: impl Fn(&mut ObjectMeta) + Send + Sync + 'static) -> Self {
        self.form.metadata = self.form.metadata.transform(move |object| transform(&mut object.metadata));
        self
    }

    /// Starts the cache's task.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn build(mut self) -> OnDemandCache<K> {
        let kept: Vec<String> = mem::take(&mut self.form.kept_annotations);
        self = self.transform_metadata(move |metadata| {
            let mut annotations = metadata.annotations.take().unwrap_or_default();
            annotations.retain(|key, _| kept.contains(key));
            metadata.annotations = Some(annotations).filter(|annotations| !annotations.is_empty());
        });
        let (fetch_limit, grace) = (self.form.fetch_limit, self.form.grace);
        let (metadata, transforms) = self.into_watches_of(|form| form.metadata);
        let (metadata, watches) = metadata.assemble();
        let (messages, inbox) = source::channel(metadata.to_string(), usize::MAX);
        let fetcher = Fetcher::new(&metadata, messages.clone());
        let demand = Demand::new(fetcher, fetch_limit, grace);
        let fetched = Arc::clone(demand.fetched());
        let fetches = task::start(demand, &metadata, transforms, inbox);
        // One task, so that a panic in either half stops the whole cache, and says so.
        tokio::spawn(async {
            tokio::select! {
                biased;
                () = watches => {}
                () = fetches => {}
            }
        });
        OnDemandCache { metadata, fetched, messages }
    }
}
