//! What happens to an object between the watch and the cache.

use crate::object::{Arrival, Undecodable, Watchable, unpacking};
use kube::Resource;
use kube_lockfree_core::{Error, ErrorKind, ledger::Incoming};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

#[derive_where::derive_where(Default)]
pub(crate) struct Transforms<K> {
    pub(crate) strips_apply_metadata: bool,
    pub(crate) edits: Vec<Transform<K>>,
}

impl<K: Watchable> Transforms<K> {
    /// `origin` is the name of the cache.
    pub(crate) fn decode(&self, mut arrival: Arrival<K>, origin: &Arc<str>) -> Result<K, Arc<Undecodable>> {
        if self.strips_apply_metadata {
            arrival.strip_apply_metadata();
        }
        if self.edits.is_empty() {
            return arrival.decode();
        }
        let mut object = arrival.clone().decode()?;
        let edited = catch_unwind(AssertUnwindSafe(|| unpacking::catching(|| self.edit(&mut object))));
        let panicked =
            || Error::of_object(ErrorKind::Panicked, origin, arrival.key(), "has made a transform panic");
        edited
            .unwrap_or_else(|_| Err(panicked()))
            .map(|()| object)
            .map_err(|error| Arc::new(arrival.undecodable(error)))
    }

    fn edit(&self, object: &mut K) {
        let before = identity(object).map(Clone::clone);
        for edit in &self.edits {
            edit(object);
        }
        // A packed object pays for each `meta_mut`.
        if identity(object) != before.each_ref() {
            let meta = object.meta_mut();
            [meta.namespace, meta.name, meta.uid, meta.resource_version] = before;
        }
    }
}

fn identity(object: &impl Resource) -> [&Option<String>; 4] {
    let meta = object.meta();
    [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version]
}
