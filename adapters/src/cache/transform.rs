//! What happens to an object between the watch and the cache.

use crate::object::{Arrival, Undecodable, Watchable};
use kube::Resource;
use std::sync::Arc;

type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

/// A [transform](crate::CacheBuilder::transform) that drops `managedFields`, often half of an object.
///
/// [`CacheBuilder::strip_apply_metadata`](crate::CacheBuilder::strip_apply_metadata) never builds them, and is faster.
pub fn strip_managed_fields<K: Resource>(object: &mut K) {
    object.meta_mut().managed_fields = None;
}

pub(crate) struct Transforms<K> {
    pub(crate) strips_apply_metadata: bool,
    pub(crate) edits: Vec<Transform<K>>,
}

impl<K: Watchable> Transforms<K> {
    pub(crate) fn none() -> Self {
        Self { strips_apply_metadata: false, edits: Vec::new() }
    }

    pub(crate) fn decode(&self, mut arrival: Arrival<K>) -> Result<K, Arc<Undecodable>> {
        if self.strips_apply_metadata {
            arrival.strip_apply_metadata();
        }
        let mut object = arrival.decode()?;
        if !self.edits.is_empty() {
            let before = identity(&object).map(Clone::clone);
            self.edits.iter().for_each(|edit| edit(&mut object));
            // A packed object pays for each `meta_mut`.
            if identity(&object) != before.each_ref() {
                let meta = object.meta_mut();
                [meta.namespace, meta.name, meta.uid, meta.resource_version] = before;
            }
        }
        Ok(object)
    }
}

fn identity(object: &impl Resource) -> [&Option<String>; 4] {
    let meta = object.meta();
    [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version]
}
