//! What happens to an object between the watch and the cache.

use kube::Resource;

pub(super) type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

/// A [transform](crate::CacheBuilder::transform) that drops `managedFields`, often half of an object.
pub fn strip_managed_fields<K: Resource>(object: &mut K) {
    object.meta_mut().managed_fields = None;
}

pub(super) struct Transforms<K>(pub(super) Vec<Transform<K>>);

impl<K: Resource> Transforms<K> {
    pub(super) fn apply(&self, mut object: K) -> K {
        if !self.0.is_empty() {
            let meta = object.meta();
            let identity = [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version].map(Clone::clone);
            self.0.iter().for_each(|transform| transform(&mut object));
            let meta = object.meta_mut();
            [meta.namespace, meta.name, meta.uid, meta.resource_version] = identity;
        }
        object
    }
}
