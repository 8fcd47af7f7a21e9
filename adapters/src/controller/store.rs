//! Feeds the `Store` that kube's `Controller` insists on, without holding any object twice.
//!
//! The store's writer clones whatever it is given, so the cache goes through it first and keeps the clone.
//! The store is ready only once it is active, and its readiness is what lets kube reconcile.

use crate::{
    cache::Hook,
    object::{Watchable, key_of},
};
use kube_lockfree_core::ledger::KeyRef;
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use std::{mem, sync::Arc};

pub(super) struct StoreHook<K: Watchable> {
    writer: Writer<K>,
    pub(super) store: Store<K>,
    /// Reused, as each lookup would otherwise allocate twice.
    reference: ObjectRef<K>,
    is_active: bool,
}

impl<K: Watchable> StoreHook<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let writer = Writer::new(dyntype.clone());
        Self {
            store: writer.as_reader(),
            writer,
            reference: ObjectRef::new_with("", dyntype),
            is_active: false,
        }
    }

    fn point_at(&mut self, key: KeyRef<'_>) {
        key.name.clone_into(&mut self.reference.name);
        key.namespace.clone_into(self.reference.namespace.get_or_insert_default());
    }

    fn look_up(&mut self, key: KeyRef<'_>) -> Option<Arc<K>> {
        self.point_at(key);
        self.store.get(&self.reference)
    }
}

impl<K: Watchable> Hook<K> for StoreHook<K> {
    fn is_active(&self) -> bool {
        self.is_active
    }

    fn show(&mut self, object: Arc<K>) -> Arc<K> {
        let key = key_of(&*object).unwrap_or_default();
        if Arc::strong_count(&object) > 1
            && self.look_up(key).is_some_and(|stored| Arc::ptr_eq(&stored, &object))
        {
            return object;
        }
        self.point_at(key);
        self.writer.apply_watcher_event(&Event::Apply(Arc::unwrap_or_clone(object)));
        self.store.get(&self.reference).expect("only this hook writes the store")
    }

    fn hide(&mut self, key: KeyRef<'_>) {
        if let Some(object) = self.get(key) {
            self.writer.apply_watcher_event(&Event::Delete(K::clone(&object)));
        }
    }

    fn stage(&mut self, object: K) {
        self.writer.apply_watcher_event(&Event::InitApply(object));
    }

    fn discard_staged(&mut self) {
        self.writer.apply_watcher_event(&Event::Init);
    }

    fn activate(&mut self) {
        if !mem::replace(&mut self.is_active, true) {
            self.writer.apply_watcher_event(&Event::InitDone);
        }
    }

    fn get(&mut self, key: KeyRef<'_>) -> Option<Arc<K>> {
        // The store falls back to the name alone.
        self.look_up(key).filter(|object| key_of(&**object) == Some(key))
    }
}
