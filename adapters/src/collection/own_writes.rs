//! Whether a collection shows a reconcile's write. A derived one does once its caches do, and it has followed them.

use super::{Probe, lineage};
use crate::cache::AnyCache;
use kube_lockfree_core::{schedule::Write, table::Term};
use std::sync::Arc;

/// The caches of `resource` that a collection is, or is derived from.
pub(crate) fn caches_under(input: &Arc<dyn Probe>, resource: Term) -> Vec<Arc<dyn AnyCache>> {
    let mut caches = match input.cache() {
        Some(cache) => vec![cache],
        None => lineage(Arc::clone(input)).iter().filter_map(|probe| probe.cache()).collect(),
    };
    caches.retain(|cache| cache.resource() == resource);
    caches
}

/// False if that cannot be told at once. A collection that has nothing to do with a write shows it.
pub(crate) fn shows(input: &Arc<dyn Probe>, write: &Write) -> bool {
    match input.cache() {
        Some(cache) => cache.resource() != write.resource || cache.shows(write),
        None => caches_under(input, write.resource).is_empty(),
    }
}

pub(crate) async fn catch_up(input: Arc<dyn Probe>, write: &Arc<Write>) {
    for cache in caches_under(&input, write.resource) {
        if !cache.shows(write) {
            cache.catch_up(write).await;
        }
    }
    for probe in lineage(input) {
        probe.flush().await;
    }
}
