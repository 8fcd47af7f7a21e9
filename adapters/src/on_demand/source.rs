//! Tracked reads of an on-demand cache.

use super::OnDemandCache;
use crate::{
    cache::Cache,
    object::{Watchable, key_of},
    query::facts_in,
};
use futures::{TryStreamExt, future::ready, stream::FuturesUnordered};
use kube::core::PartialObjectMeta;
use kube_lockfree_core::{Error, ObjectKey, Query, Reads, Source, table::Fact};
use std::sync::Arc;

impl<K: Watchable> Source for OnDemandCache<K> {
    type Collection = Cache<PartialObjectMeta<K>>;
    type Output = Arc<K>;
    type Item = Arc<K>;

    fn collection(&self) -> &Self::Collection {
        &self.metadata
    }

    async fn load(&self, reads: &Reads, watched: Arc<PartialObjectMeta<K>>) -> Result<Option<Arc<K>>, Error> {
        self.whole(&watched, |lease| reads.keep(lease)).await
    }

    async fn load_all(
        &self,
        reads: &Reads,
        query: &Query<PartialObjectMeta<K>>,
        found: Vec<Arc<PartialObjectMeta<K>>>,
    ) -> Result<Vec<Arc<K>>, Error> {
        let load = |watched: Arc<PartialObjectMeta<K>>| async move {
            // A later state may have left the query.
            let is_selected = |object: &Arc<K>| {
                let facts = |add: &mut dyn FnMut(Fact<'_>)| facts_in(object.meta(), add);
                object.meta().resource_version == watched.metadata.resource_version
                    || query.may_admit(&ObjectKey::from(key_of(&*watched).unwrap_or_default()), Some(facts))
            };
            match self.load(reads, Arc::clone(&watched)).await {
                Err(error) if query.skips(&error) => Ok(None),
                outcome => Ok(outcome?.filter(is_selected)),
            }
        };
        let objects = FuturesUnordered::from_iter(found.into_iter().map(load));
        objects.try_filter_map(|object| ready(Ok(object))).try_collect().await
    }
}
