//! Faults that a real server cannot be made to show, from the in-memory one on paused time.

mod bad_objects;
mod caches;
mod controller;
#[cfg(feature = "metrics")]
mod controller_metrics;
mod costs;
mod derived;
mod derived_histories;
mod election;
mod health;
mod lists;
#[cfg(feature = "metrics")]
mod metrics;
mod namespaces;
mod on_demand;
mod optional;
mod own_writes;
#[cfg(feature = "packed")]
mod packed;
mod protocol;
mod races;
mod reads;
mod resuming;
#[path = "../../../tests/support/shapes.rs"]
mod shapes;
#[path = "../support/skew.rs"]
mod skew;
mod stripping;
#[path = "../support/mod.rs"]
mod support;
mod tenants;
#[path = "../support/tracker.rs"]
mod tracker;
mod views;
mod wiring;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, runtime::watcher::Config};
use kube_lockfree::{Cache, CacheBuilder, ErrorKind, Health, Query, Reads, source::BoxSource};
use kube_lockfree_testing::{Answer, Cluster, Connection, Request};
use serde_json::{Value, json};
use std::{
    cell::RefCell,
    fmt::Debug,
    io, mem,
    sync::{Arc, Mutex, Once},
    time::Duration,
};
use support::{Running, names};
use testbed::{Purpose, Shorthand};
use tokio::time::{Instant, sleep};
use tracker::Tracker;

const NOTHING: [&str; 0] = [];

fn good(value: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "value": value } })
}

fn bad() -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "immutable": "hunter2" })
}

fn labelled(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["labels"][key] = value.into();
    object
}

fn server_with(paths: &[&str]) -> Cluster {
    let server = Cluster::new();
    paths.iter().for_each(|path| drop(server.put(path, good("first"))));
    server
}

fn everywhere(server: &Cluster) -> CacheBuilder<ConfigMap> {
    Cache::builder().watch(Api::all(server.client()), Config::default())
}

fn within(server: &Cluster, namespace: &str) -> Api<ConfigMap> {
    Api::namespaced(server.client(), namespace)
}

/// A server with these objects, and a cache of it whose watch has been open for a while.
async fn cached(paths: &[&str]) -> (Cluster, Cache<ConfigMap>) {
    let server = server_with(paths);
    let cache = everywhere(&server).build();
    pass(2).await;
    (server, cache)
}

fn refuse(server: &Cluster, namespace: &'static str, code: u16) {
    server.answer(
        move |it| if it.namespace() == Some(namespace) { Answer::Status(code) } else { Answer::Serve },
    );
    server.each_watch(Connection::close);
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Fails unless `holds` does within so many seconds.
async fn within_seconds(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(seconds), "not within {seconds} s: {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Fails unless `holds` does all through the next seconds.
async fn throughout(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(seconds) {
        assert!(holds(), "no longer after {:?}: {what}", start.elapsed());
        sleep(Duration::from_millis(50)).await;
    }
}

/// What a source yields while it is polled for so many seconds.
async fn yielded_within<T: Debug>(
    seconds: u64,
    source: &mut BoxSource<T, kube_lockfree::Error>,
) -> Vec<String> {
    let (end, mut items) = (Instant::now() + Duration::from_secs(seconds), Vec::new());
    while Instant::now() < end {
        items.extend(support::drain(source));
        sleep(Duration::from_millis(50)).await;
    }
    items
}

fn is_healthy(cache: &Cache<ConfigMap>) -> bool {
    cache.health() == Health::Healthy
}

fn error_kinds(health: &Health) -> Vec<ErrorKind> {
    health.errors().iter().map(kube_lockfree::Error::kind).collect()
}

fn value(cache: &Cache<ConfigMap>, name: &str) -> Option<String> {
    Some(cache.get("ns", name)?.data.as_ref()?["value"].clone())
}

/// A controller whose owners each make one tracked read, and never ask for a requeue.
struct Readers {
    outcomes: Arc<Mutex<Vec<String>>>,
    _running: Running,
}

#[derive(Clone)]
enum Read {
    Get(&'static str, &'static str),
    List(Query<ConfigMap>),
}

impl Read {
    /// The value or names that were read, or the kind of the error.
    async fn make(&self, reads: &Reads, cache: &Cache<ConfigMap>) -> String {
        let value_of = |map: Arc<ConfigMap>| map.data.as_ref().unwrap()["value"].clone();
        let outcome = match self {
            Self::Get(namespace, name) => {
                reads.get(cache, namespace, name).await.map(|it| it.map_or("none".into(), value_of))
            }
            Self::List(query) => {
                reads.list(cache, query).await.map(|found| format!("[{}]", names(found).join(" ")))
            }
        };
        outcome.unwrap_or_else(|error| format!("{:?}", error.kind()))
    }
}

impl Readers {
    async fn start(cache: &Cache<ConfigMap>, plans: &[(&str, Read)]) -> Self {
        let server = Cluster::new();
        let plans = Vec::from_iter(
            plans
                .iter()
                .map(|(name, read)| (server.put(name, good(""))["metadata"]["name"].clone(), read.clone())),
        );
        let (outcomes, cache) = (Arc::<Mutex<Vec<String>>>::default(), cache.clone());
        let noted = Arc::clone(&outcomes);
        let running =
            Running::start(everywhere(&server).name("owners").build().controller(), move |owner, reads| {
                let (_, read) = plans.iter().find(|(name, _)| *name == owner.name_any()).unwrap().clone();
                let (cache, noted) = (cache.clone(), Arc::clone(&noted));
                let reconcile = async move {
                    let outcome = read.make(&reads, &cache).await;
                    noted.lock().unwrap().push(format!("{} {outcome}", owner.name_any()));
                    Ok(())
                };
                reconcile.boxed()
            });
        Self { outcomes, _running: running }
    }

    /// Lets time pass, and returns `OWNER OUTCOME` for each reconcile since the last call.
    async fn after(&self, seconds: u64) -> Vec<String> {
        pass(seconds).await;
        let mut outcomes = mem::take(&mut *self.outcomes.lock().unwrap());
        outcomes.sort();
        outcomes
    }
}

/// What this thread logs from now on, from any crate and at any level.
struct Log;

thread_local!(static LOGGED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) });

impl Log {
    fn start() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt()
                .with_max_level(tracing::Level::TRACE)
                .with_ansi(false)
                .with_writer(|| Self)
                .init();
        });
        LOGGED.set(Some(Vec::new()));
        Self
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        let log = String::from_utf8(LOGGED.with_borrow(Clone::clone).unwrap()).unwrap();
        log.lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|log| log.iter_mut().for_each(|log| log.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
