//! Feeds the `Store` that kube's `Controller` insists on, without holding any object twice.

use crate::{WatchId, Watchable, key::KeyRef};
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unused,
    /// This watch's first list is staged in the writer. Copying it there afterwards would free as
    /// much again, in holes that the allocator may never give back.
    Collecting(WatchId),
    /// The store is ready, which lets a controller reconcile.
    Active,
}

pub(super) struct Mirror<K: Watchable> {
    writer: Writer<K>,
    store: Store<K>,
    dyntype: K::DynamicType,
    stage: Stage,
}

impl<K: Watchable> Mirror<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let writer = Writer::new(dyntype.clone());
        Self { store: writer.as_reader(), writer, dyntype, stage: Stage::Unused }
    }

    pub(super) fn store(&self) -> Store<K> {
        self.store.clone()
    }

    pub(super) fn is_active(&self) -> bool {
        self.stage == Stage::Active
    }

    pub(super) fn is_collecting(&self, watch: WatchId) -> bool {
        self.stage == Stage::Collecting(watch)
    }

    pub(super) fn start_collecting(&mut self, watch: WatchId) {
        if self.stage == Stage::Unused {
            self.stage = Stage::Collecting(watch);
        }
    }

    pub(super) fn collect(&mut self, object: K) {
        self.writer.apply_watcher_event(&Event::InitApply(object));
    }

    pub(super) fn discard_collected(&mut self) {
        self.writer.apply_watcher_event(&Event::Init);
    }

    /// Makes the store ready, with what was collected.
    pub(super) fn activate(&mut self) {
        self.writer.apply_watcher_event(&Event::InitDone);
        self.stage = Stage::Active;
    }

    pub(super) fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        let mut reference = ObjectRef::new_with(key.name, self.dyntype.clone());
        reference.namespace = Some(key.namespace.to_owned());
        self.store.get(&reference)
    }

    /// The store's own copy of `object`, for the cache to hold in its place.
    pub(super) fn share(&mut self, key: KeyRef<'_>, object: &Arc<K>) -> Option<Arc<K>> {
        if !self.get(key).is_some_and(|stored| Arc::ptr_eq(&stored, object)) {
            self.writer.apply_watcher_event(&Event::Apply(K::clone(object)));
        }
        self.get(key)
    }

    pub(super) fn remove(&mut self, object: &K) {
        self.writer.apply_watcher_event(&Event::Delete(object.clone()));
    }
}
