//! What happens to an object between the watch and the cache.

use crate::{Watchable, kind::KindFix};
use kube::Resource;

pub(super) type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

/// A [transform](crate::CacheBuilder::transform) that drops `managedFields`, often half of an object.
pub fn strip_managed_fields<K: Resource>(object: &mut K) {
    object.meta_mut().managed_fields = None;
}

pub(super) struct Preparation<K> {
    pub(super) kind: KindFix<K>,
    pub(super) transforms: Vec<Transform<K>>,
}

impl<K: Watchable> Preparation<K> {
    pub(super) fn prepare(&self, mut object: K) -> K {
        self.kind.apply(&mut object);
        if !self.transforms.is_empty() {
            let meta = object.meta();
            let identity = [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version].map(Clone::clone);
            self.transforms.iter().for_each(|transform| transform(&mut object));
            let meta = object.meta_mut();
            [meta.namespace, meta.name, meta.uid, meta.resource_version] = identity;
        }
        object
    }
}
