//! What the feature `metrics` exports.

use crate::{support::idle, *};
use kube_lockfree::{Derived, Error, OnDemandCache, table::Table};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use std::collections::BTreeMap;

fn exported(recorder: &DebuggingRecorder) -> BTreeMap<String, f64> {
    let figures = recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, .., value)| {
        assert_eq!(key.key().labels().next().unwrap().value(), "ConfigMap");
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => samples.len() as f64,
        };
        (key.key().name().strip_prefix("kube_lockfree_").unwrap().to_owned(), value)
    });
    figures.collect()
}

fn assert_documented(figures: &BTreeMap<String, f64>) {
    for name in figures.keys() {
        assert!(include_str!("../../../docs/operating.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_figure_is_exported_and_documented() {
    let recorder = DebuggingRecorder::new();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let (server, cache) = cached(&["ns/a", "ns/b"]).await;
    server.put("ns/c", bad());
    let _controller = Running::start(cache.controller(), idle);
    pass(6).await;
    let figures = exported(&recorder);
    assert_eq!(figures.len(), 20);
    assert_documented(&figures);
    let names = ["ready", "objects", "undecodable_objects", "events_total", "stale_since_timestamp_seconds"];
    assert_eq!(names.map(|name| figures[name]), [1.0, 2.0, 1.0, 3.0, 0.0]);

    server.answer(|_| Answer::Unreachable);
    server.each_watch(Connection::reset);
    pass(10).await;
    let since = cache.stats().stale_since.unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(exported(&recorder)["stale_since_timestamp_seconds"], since.as_secs_f64());
}

#[tokio::test(start_paused = true)]
async fn a_derived_collection_exports_its_figures_until_it_is_dropped() {
    let recorder = DebuggingRecorder::new();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let numbers: Arc<Table<u8, u8>> = Arc::default();
    numbers.apply([(0, 0), (1, 1), (2, 2), (3, 2)].map(|(key, number)| (key, Some(number))));
    let inverse = Derived::flat_map("ConfigMap", &numbers, |_, key, number| match number {
        0 => Err(Error::failed("it is zero")),
        _ => Ok([(*number, *key)]),
    });
    pass(1).await;
    let figures = exported(&recorder);
    assert_documented(&figures);
    let names = ["ready", "derived_rows", "derived_failures", "derived_conflicts", "derived_runs_total"];
    assert_eq!(names.map(|name| figures[name]), [1.0, 2.0, 1.0, 1.0, 4.0]);
    assert_eq!(figures["derived_round_duration_seconds"], 1.0);

    drop(inverse);
    pass(1).await;
    let figures = exported(&recorder);
    assert_eq!([figures["ready"], figures["derived_rows"], figures["derived_failures"]], [0.0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_cache_is_not_ready_and_its_successor_counts_on() {
    let recorder = DebuggingRecorder::new();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let (_server, cache) = cached(&["ns/a", "ns/b", "ns/c"]).await;
    pass(5).await;
    drop(cache);
    pass(1).await;
    let (_server, successor) = cached(&["ns/a"]).await;
    pass(5).await;
    drop(successor);
    pass(1).await;
    let figures = exported(&recorder);
    assert_eq!(
        ["ready", "objects", "watches", "events_total"].map(|name| figures[name]),
        [0.0, 0.0, 0.0, 4.0]
    );
}

#[tokio::test(start_paused = true)]
async fn an_on_demand_cache_exports_what_it_knows_holds_and_has_fetched() {
    let recorder = DebuggingRecorder::new();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let server = server_with(&["ns/a", "ns/b"]);
    let cache: OnDemandCache<ConfigMap> = OnDemandCache::watch(Api::all(server.client()), Config::default());
    let _controller = Running::start(cache.metadata().controller(), move |_, reads| {
        let cache = cache.clone();
        async move { Ok(reads.get(&cache, "ns", "a").await.map(drop)?) }.boxed()
    });
    pass(6).await;
    let figures = exported(&recorder);
    assert_documented(&figures);
    assert_eq!(["objects", "held_objects", "fetches_total"].map(|name| figures[name]), [2.0, 1.0, 1.0]);
}

#[tokio::test(start_paused = true)]
async fn triggers_are_counted_and_logged_by_their_causes() {
    let (recorder, log) = (DebuggingRecorder::new(), Log::start());
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let (server, cache) = cached(&[]).await;
    let readers =
        Readers::start(&cache, &["o/a", "o/b", "o/c"].map(|name| (name, Read::Get("ns", "input")))).await;
    for _ in 0..2 {
        readers.after(1).await;
        server.put("ns/input", good("hunter2"));
    }
    readers.after(1).await;
    let figures = recorder.snapshotter().snapshot().into_vec().into_iter();
    let triggers = figures.filter(|(key, ..)| key.key().name() == "kube_lockfree_triggers_total");
    let labels =
        |key: &::metrics::Key| Vec::from_iter(key.labels().map(|it| format!("{}={}", it.key(), it.value())));
    assert_eq!(
        BTreeMap::from_iter(triggers.map(|(key, .., count)| (labels(key.key()).join(" "), count))),
        [("source=owners cause=ConfigMap", 6), ("source=owners cause=owners", 3)]
            .map(|(labels, count)| (labels.into(), DebugValue::Counter(count)))
            .into()
    );
    let event =
        r#"kube_lockfree::causes: triggered source=owners object="o/a" causes=ConfigMap ns/input changed"#;
    assert_eq!(log.lines_with(event).len(), 1);
}
