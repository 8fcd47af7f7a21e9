//! Feeds the `Store` that kube's `Controller` insists on, without holding any object twice.
//!
//! The store's writer clones whatever it is given, so the cache goes through it first and keeps the clone.
//! The store is ready only once it is active, and its readiness is what lets kube reconcile.

use crate::{
    cache::{Hook, Share},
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
    dyntype: K::DynamicType,
    is_active: bool,
}

impl<K: Watchable> StoreHook<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let writer = Writer::new(dyntype.clone());
        Self { store: writer.as_reader(), writer, dyntype, is_active: false }
    }

    fn reference(&self, key: KeyRef<'_>) -> ObjectRef<K> {
        ObjectRef::new_with(key.name, self.dyntype.clone()).within(key.namespace)
    }

    /// The store's copy of `object`. `once_copied` runs between our own copy, if any, and the writer's.
    fn share(&mut self, object: Arc<K>, once_copied: impl FnOnce()) -> Arc<K> {
        let reference = self.reference(key_of(&*object).unwrap_or_default());
        let is_stored = || self.store.get(&reference).is_some_and(|stored| Arc::ptr_eq(&stored, &object));
        if Arc::strong_count(&object) > 1 && is_stored() {
            return object;
        }
        let event = Event::Apply(Arc::unwrap_or_clone(object));
        once_copied();
        self.writer.apply_watcher_event(&event);
        self.store.get(&reference).expect("only this hook writes the store")
    }
}

impl<K: Watchable> Hook<K> for StoreHook<K> {
    fn is_active(&self) -> bool {
        self.is_active
    }

    fn show(&mut self, object: Arc<K>) -> Arc<K> {
        self.share(object, || ())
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

    fn activate(&mut self, share_all: &mut dyn FnMut(Share<'_, K>)) {
        if !mem::replace(&mut self.is_active, true) {
            self.writer.apply_watcher_event(&Event::InitDone);
        }
        // Each original is freed just before the writer's next clone. glibc then reuses its blocks at once,
        // where it would otherwise keep them for the thread that allocated them.
        let mut previous: Option<Arc<K>> = None;
        share_all(&mut |object| self.share(Arc::clone(&object), || previous = Some(object)));
    }

    fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        // The store falls back to the name alone.
        self.store.get(&self.reference(key)).filter(|object| key_of(&**object) == Some(key))
    }
}
