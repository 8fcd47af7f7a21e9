//! Feeds the `Store` that kube's `Controller` insists on, without holding any object twice.
//!
//! The store's writer clones whatever it is given, so the cache goes through it first and keeps the clone.
//! The store is ready only once it is active, and its readiness is what lets kube reconcile.

use crate::{
    cache::{Hook, Offer, Share},
    object::{Named, Watchable, key_of},
    watch::WatchId,
};
use kube_lockfree_core::ledger::{Incoming, KeyRef, ObjectKey, Record};
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use std::{mem, sync::Arc};

enum Stage {
    Idle,
    /// This watch's first list is staged in the writer, where no object can be reached until it is complete.
    Collecting(WatchId, Vec<ObjectKey>),
    Active,
}

pub(super) struct StoreHook<K: Watchable> {
    writer: Writer<K>,
    pub(super) store: Store<K>,
    dyntype: K::DynamicType,
    stage: Stage,
}

impl<K: Watchable> StoreHook<K> {
    pub(super) fn new(dyntype: K::DynamicType) -> Self {
        let writer = Writer::new(dyntype.clone());
        Self { store: writer.as_reader(), writer, dyntype, stage: Stage::Idle }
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
        matches!(self.stage, Stage::Active)
    }

    fn show(&mut self, object: Arc<K>) -> Arc<K> {
        self.share(object, || ())
    }

    fn hide(&mut self, object: &K) {
        self.writer.apply_watcher_event(&Event::Delete(object.clone()));
    }

    fn activate(&mut self, share_all: &mut dyn FnMut(Share<'_, K>)) {
        if !matches!(mem::replace(&mut self.stage, Stage::Active), Stage::Active) {
            self.writer.apply_watcher_event(&Event::InitDone);
        }
        // Each original is freed just before the writer's next clone. glibc then reuses its blocks at once,
        // where it would otherwise keep them for the thread that allocated them.
        let mut previous: Option<Arc<K>> = None;
        share_all(&mut |object| self.share(Arc::clone(&object), || previous = Some(object)));
    }

    fn claim_first_list(&mut self, watch: WatchId) {
        if matches!(self.stage, Stage::Idle) {
            self.stage = Stage::Collecting(watch, Vec::new());
        }
    }

    fn offer(&mut self, watch: WatchId, record: Record<Named<K>>, prepare: &dyn Fn(K) -> K) -> Offer<K> {
        let keys = match &mut self.stage {
            Stage::Collecting(claimed, keys) if *claimed == watch => keys,
            _ => return Offer::Declined(record),
        };
        match record {
            Record::InitApply(object) => {
                keys.push(object.key().into());
                self.writer.apply_watcher_event(&Event::InitApply(prepare(object.0)));
                return Offer::Kept;
            }
            Record::InitDone => {
                let keys = mem::take(keys);
                self.stage = Stage::Active;
                self.writer.apply_watcher_event(&Event::InitDone);
                let stored = |key: ObjectKey| self.store.get(&self.reference(key.as_key_ref()));
                return Offer::Returned(keys.into_iter().filter_map(stored).collect());
            }
            Record::Apply(_) | Record::Delete(_) => return Offer::Declined(record),
            Record::Init => keys.clear(),
            // The cache may now become ready without this watch, and activate the store in the middle of a list.
            Record::Interrupted | Record::Rewound => self.stage = Stage::Idle,
        }
        self.writer.apply_watcher_event(&Event::Init);
        Offer::Declined(record)
    }
}
