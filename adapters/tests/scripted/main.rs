//! Edge cases, from scripted watch streams on paused time.

mod cache;
mod causes;
mod controller;
mod copies;
mod derived;
mod derived_faults;
mod fresh_reads;
mod graph;
mod observability;
mod overlap;
mod parts;
mod queries;
mod reads;
mod selectors;
mod storeless;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tracker.rs"]
mod tracker;

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    core::Status,
    runtime::watcher::{self, Event},
};
use kube_lockfree::{Cache, CacheBuilder, Derived, RowKey};
use std::{
    fmt::Debug,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tracker::Tracker;

const NOBODY: [&str; 0] = [];

/// Parses `[NAMESPACE/]NAME@VERSION [uid=UID] [generation=N] [owner=NAME] [LABEL=VALUE]...`.
fn object(text: &str) -> ConfigMap {
    let mut words = text.split(' ');
    let (path, version) = words.next().unwrap().split_once('@').unwrap();
    let (namespace, name) =
        path.split_once('/').map_or((None, path), |(namespace, name)| (Some(namespace), name));
    let mut object = ConfigMap::default();
    let meta = &mut object.metadata;
    [meta.namespace, meta.name, meta.uid, meta.resource_version] =
        [namespace, Some(name), Some("A"), Some(version)].map(|text| text.map(Into::into));
    for (key, value) in words.map(|word| word.split_once('=').unwrap()) {
        match key {
            "uid" => object.metadata.uid = Some(value.into()),
            "generation" => object.metadata.generation = value.parse().ok(),
            "owner" => {
                let owner = serde_json::json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": value, "uid": value });
                object.owner_references_mut().push(serde_json::from_value(owner).unwrap());
            }
            _ => drop(object.labels_mut().insert(key.into(), value.into())),
        }
    }
    object
}

fn label(object: &ConfigMap, key: &str) -> Option<String> {
    object.labels().get(key).cloned()
}

/// `KEY: VALUE` for each row, sorted.
fn rows<K: RowKey + Debug, V: Debug + Send + Sync + 'static>(derived: &Derived<K, V>) -> Vec<String> {
    let rows = std::collections::BTreeMap::from_iter(derived.snapshot());
    rows.iter().map(|(key, value)| format!("{key:?}: {value:?}").replace('"', "")).collect()
}

/// Counts the runs of a function.
#[derive(Clone, Default)]
struct Runs(Arc<AtomicUsize>);

impl Runs {
    fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Those since the last call.
    fn take(&self) -> usize {
        self.0.swap(0, Relaxed)
    }
}

/// Lets every task run until it has nothing left to do.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}

type Events = mpsc::UnboundedReceiver<watcher::Result<Event<ConfigMap>>>;

/// The server's side of a watch.
struct Script(mpsc::UnboundedSender<watcher::Result<Event<ConfigMap>>>);

impl Script {
    fn new() -> (Self, Events) {
        let (sender, events) = mpsc::unbounded();
        (Self(sender), events)
    }

    fn feeding(builder: CacheBuilder<ConfigMap>) -> (Self, Cache<ConfigMap>) {
        let (script, events) = Self::new();
        (script, builder.stream(events).build())
    }

    async fn listed(objects: &[&str]) -> (Self, Cache<ConfigMap>) {
        let (script, cache) = Self::feeding(Cache::builder());
        script.list(objects).await;
        (script, cache)
    }

    async fn send(&self, events: impl IntoIterator<Item = Event<ConfigMap>>) {
        events.into_iter().for_each(|event| self.0.unbounded_send(Ok(event)).unwrap());
        settle().await;
    }

    async fn list(&self, objects: &[&str]) {
        let listed = objects.iter().map(|text| Event::InitApply(object(text)));
        self.send([Event::Init].into_iter().chain(listed).chain([Event::InitDone])).await;
    }

    async fn apply(&self, text: &str) {
        self.send([Event::Apply(object(text))]).await;
    }

    async fn delete(&self, text: &str) {
        self.send([Event::Delete(object(text))]).await;
    }

    /// Sends an error, and waits out the first backoff.
    async fn fail(&self, code: u16) {
        let status = Status::failure("scripted", "").with_code(code).boxed();
        self.0.unbounded_send(Err(watcher::Error::WatchError(status))).unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// A cache whose script gives each object the next version.
struct Fed {
    script: Script,
    cache: Cache<ConfigMap>,
    version: AtomicUsize,
}

impl Fed {
    async fn new(objects: impl IntoIterator<Item = ConfigMap>) -> Self {
        Self::named("ConfigMap", objects).await
    }

    async fn named(name: &str, objects: impl IntoIterator<Item = ConfigMap>) -> Self {
        let (script, cache) = Script::feeding(Cache::builder().name(name));
        let this = Self { script, cache, version: AtomicUsize::new(1) };
        let listed = objects.into_iter().map(|object| Event::InitApply(this.versioned(object)));
        this.script.send([Event::Init].into_iter().chain(listed).chain([Event::InitDone])).await;
        this
    }

    fn versioned(&self, mut object: ConfigMap) -> ConfigMap {
        object.metadata.resource_version = Some(self.version.fetch_add(1, Relaxed).to_string());
        object
    }

    async fn apply(&self, object: ConfigMap) {
        self.script.send([Event::Apply(self.versioned(object))]).await;
    }

    async fn delete(&self, namespace: &str, name: &str) {
        let last = ConfigMap::clone(&self.get(namespace, name).unwrap());
        self.script.send([Event::Delete(self.versioned(last))]).await;
    }
}

impl Deref for Fed {
    type Target = Cache<ConfigMap>;

    fn deref(&self) -> &Cache<ConfigMap> {
        &self.cache
    }
}
