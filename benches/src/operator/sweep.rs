//! How our costs grow with each thing that a user can have more of. Each run needs a process of its own.

use super::{
    App,
    scenarios::{delete_all, fanout, first_list, run},
    stage::{Stage, app, cpu_of, events, secret, until},
};
use crate::{OURS, scaled};
use futures::{FutureExt, StreamExt, channel::mpsc, future::BoxFuture};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    core::Selector,
    runtime::watcher::{Config, Event},
};
use kube_lockfree::{Action, Cache, Query, Reads, WatchId};
use std::{sync::Arc, time::Duration};

const EVENTS: usize = scaled(20_000);

/// One thing that can grow.
#[derive(Debug)]
pub struct Dimension {
    /// The work, for `N` of them.
    pub work: &'static str,
    /// The smaller `N`. The other is ten times as large.
    pub size: usize,
    run: fn(usize) -> BoxFuture<'static, f64>,
}

impl Dimension {
    /// The CPU milliseconds of the work at this size.
    pub fn measure(&self, size: usize) -> f64 {
        run(2, (self.run)(size))
    }
}

const fn dimension(work: &'static str, size: usize, run: fn(usize) -> BoxFuture<'static, f64>) -> Dimension {
    Dimension { work, size: scaled(size), run }
}

/// Every dimension, in the order of the reports.
pub const ALL: [Dimension; 9] = [
    dimension("list and reconcile N objects", 20_000, |size| first_list(OURS, size).boxed()),
    dimension("delete N objects and their N inputs", 20_000, |size| delete_all(OURS, size, || ()).boxed()),
    dimension("edit an input of N readers 200 times", 5000, |size| fanout(OURS, size, 200).boxed()),
    dimension("list N inputs, all read by one reconcile", 5000, |size| many_reads(size).boxed()),
    dimension("start N namespace watches", 168, |size| watches(size, false).boxed()),
    dimension("remove N namespace watches", 168, |size| watches(size, true).boxed()),
    dimension("20,000 events beside N namespace watches", 168, |size| events_beside_watches(size).boxed()),
    dimension("20,000 events beside N waits for other writes", 1000, |size| {
        events_beside_waiters(size).boxed()
    }),
    dimension("20,000 events beside N other tracked queries", 1000, |size| {
        events_beside_queries(size).boxed()
    }),
];

async fn many_reads(inputs: usize) -> f64 {
    let stage = Stage::with(1, inputs);
    stage.server.fill("apps", 1, |number| app(number, 1, 0..inputs));
    cpu_of(stage.start(OURS, 1)).await
}

async fn add_watches(stage: &Stage, cache: &Cache<Secret>, count: usize) -> Vec<WatchId> {
    let (client, before) = (stage.server.client(), stage.server.watches("secrets"));
    let add = |at: usize| {
        cache.add_watch(Api::namespaced(client.clone(), &format!("other-{at}")), Config::default())
    };
    let watches = (0..count).map(add).collect();
    until(|| stage.server.watches("secrets") == before + count).await;
    watches
}

async fn watches(count: usize, is_removal: bool) -> f64 {
    let (stage, cache, mut watches) = (Stage::default(), Cache::builder().build(), Vec::new());
    let start = cpu_of(async { watches = add_watches(&stage, &cache, count).await }).await;
    let removal = cpu_of(async { watches.into_iter().for_each(|watch| cache.remove_watch(watch)) }).await;
    if is_removal { removal } else { start }
}

/// Adds a watch of all Secrets, and measures edits of one once `prepare` is done.
async fn edits(stage: &Stage, cache: &Cache<Secret>, prepare: impl Future) -> f64 {
    let edits = events("MODIFIED", (2..2 + EVENTS as u64).map(|version| secret(0, version)));
    let before = stage.server.watches("secrets");
    cache.add_watch(Api::all(stage.server.client()), Config::default());
    until(|| stage.server.watches("secrets") > before).await;
    prepare.await;
    cpu_of(async {
        stage.server.send("secrets", &edits).await;
        until(|| cache.stats().events >= EVENTS as u64).await;
    })
    .await
}

async fn events_beside_watches(count: usize) -> f64 {
    let (stage, cache) = (Stage::default(), Cache::builder().build());
    add_watches(&stage, &cache, count).await;
    edits(&stage, &cache, async {}).await
}

/// On a stream of our own, or each waiter would also keep asking the server.
async fn events_beside_waiters(count: usize) -> f64 {
    let decoded =
        |number: usize, version: u64| -> Secret { serde_json::from_value(secret(number, version)).unwrap() };
    let (watch, stream) = mpsc::unbounded();
    let cache: Cache<Secret> = Cache::builder().stream(stream).build();
    let send = |event: Event<Secret>| watch.unbounded_send(Ok(event)).unwrap();
    [Event::Init, Event::InitDone].into_iter().for_each(send);
    for number in 1..=count {
        let (cache, written) = (cache.clone(), decoded(number, u32::MAX.into()));
        tokio::spawn(async move { cache.wait_for_write(&written, Duration::MAX).await });
    }
    // Each waiter is filed twice in its first 250 ms, which is no cost of the events.
    tokio::time::sleep(Duration::from_millis(600)).await;
    let edits = Vec::from_iter((1..=EVENTS as u64).map(|version| Event::Apply(decoded(0, version))));
    cpu_of(async {
        edits.into_iter().for_each(send);
        until(|| cache.stats().events >= EVENTS as u64).await;
    })
    .await
}

/// Each query shares one label with the edited Secret, and has another of its own.
async fn events_beside_queries(count: usize) -> f64 {
    let stage = Stage::with(count, 1);
    let (cache, apps) =
        (Cache::builder().build(), Cache::watch(Api::<App>::all(stage.server.client()), Config::default()));
    let read_all = async {
        let reconcile = async |app: Arc<App>, reads: Reads, secrets: Arc<Cache<Secret>>| {
            let labels = [("tier".into(), "web".into()), ("app".to_owned(), app.name_any())];
            let query = Query::all().matching(Selector::from_iter(labels));
            reads.list(&secrets, &query).await.map(|_| Action::await_change())
        };
        let (on_result, results) = mpsc::unbounded();
        let controller = apps.controller().run(reconcile, Arc::new(cache.clone()));
        tokio::spawn(controller.on_result(move |_, result| _ = on_result.unbounded_send(result.clone())));
        results.take(count).for_each(async |result| _ = result.unwrap()).await;
    };
    edits(&stage, &cache, read_all).await
}
