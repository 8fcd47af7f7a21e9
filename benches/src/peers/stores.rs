//! Object caches with one writer and any number of readers.

use super::Table;
use crate::keys::Parts;
use futures::{FutureExt, StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{
    reflector::{self, ObjectRef},
    watcher::Event,
};
use kube_lockfree::Cache;
use std::sync::Arc;

/// Applies one object, and returns once readers can see it.
type Writer = Box<dyn FnMut(ConfigMap) + Send>;

/// The reading end of an object cache.
pub trait Store: Sized + Sync + 'static {
    /// An empty cache.
    fn open() -> (Self, Writer);
    /// One object.
    fn get(&self, key: &ObjectRef<ConfigMap>) -> Option<Arc<ConfigMap>>;
    /// Looks at every object, and counts those that have labels.
    fn scan(&self) -> usize;
}

fn has_labels(object: &ConfigMap) -> bool {
    object.metadata.labels.is_some()
}

/// The whole [`Cache`], with its indexes, its task and a subscriber, and a commit for each write.
#[derive(Debug)]
pub struct OurCache(Cache<ConfigMap>);

impl Store for OurCache {
    fn open() -> (Self, Writer) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (watch, events) = mpsc::unbounded();
        let cache = runtime.block_on(async { Cache::builder().stream(events).build() });
        let (reader, mut subscriber) = (cache.clone(), cache.subscribe());
        let write = move |object: ConfigMap| {
            let before = cache.stats().events;
            watch.unbounded_send(Ok(Event::Apply(object))).unwrap();
            // The cache's task runs on this thread, and commits before it yields.
            runtime.block_on(async {
                while cache.stats().events == before {
                    tokio::task::yield_now().await;
                }
            });
            while subscriber.next().now_or_never().flatten().is_some() {}
        };
        (Self(reader), Box::new(write))
    }

    fn get(&self, key: &ObjectRef<ConfigMap>) -> Option<Arc<ConfigMap>> {
        self.0.get(key.namespace.as_deref()?, &key.name)
    }

    fn scan(&self) -> usize {
        self.0.snapshot().iter().filter(|object| has_labels(object)).count()
    }
}

/// kube-runtime's `Store`.
#[derive(Debug)]
pub struct KubeStore(reflector::Store<ConfigMap>);

impl Store for KubeStore {
    fn open() -> (Self, Writer) {
        let (store, mut writer) = reflector::store();
        (Self(store), Box::new(move |object| writer.apply_watcher_event(&Event::Apply(object))))
    }

    fn get(&self, key: &ObjectRef<ConfigMap>) -> Option<Arc<ConfigMap>> {
        self.0.get(key)
    }

    fn scan(&self) -> usize {
        self.0.state().iter().filter(|object| has_labels(object)).count()
    }
}

/// A bare map of objects, with no indexes, snapshots or feed.
#[derive(Debug)]
pub struct TableStore<T>(Arc<T>);

fn parts<'a>(namespace: &'a Option<String>, name: &'a str) -> Parts<'a> {
    Parts(["", namespace.as_deref().unwrap_or_default(), name].map(str::as_bytes))
}

impl<T: Table<Arc<ConfigMap>>> Store for TableStore<T> {
    fn open() -> (Self, Writer) {
        let table = Arc::new(T::default());
        let reader = Self(Arc::clone(&table));
        let write = move |object: ConfigMap| {
            let object = Arc::new(object);
            table.put(
                parts(&object.metadata.namespace, object.metadata.name.as_ref().unwrap()),
                Arc::clone(&object),
            );
        };
        (reader, Box::new(write))
    }

    fn get(&self, key: &ObjectRef<ConfigMap>) -> Option<Arc<ConfigMap>> {
        self.0.look(parts(&key.namespace, &key.name), Arc::clone)
    }

    fn scan(&self) -> usize {
        let mut count = 0;
        self.0.visit(|object| count += usize::from(has_labels(object)));
        count
    }
}
