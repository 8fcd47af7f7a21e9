//! What the feature `metrics` exports of a controller.

use crate::{
    controller::{DONE, Recorded},
    *,
};
use kube_lockfree::Action;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use std::{collections::BTreeMap, panic::resume_unwind};

/// By name and outcome. A histogram gives its greatest value.
fn exported(recorder: &DebuggingRecorder) -> BTreeMap<String, f64> {
    let mut figures: BTreeMap<String, f64> = BTreeMap::new();
    for (key, _, description, value) in recorder.snapshotter().snapshot().into_vec() {
        let name = key.key().name().strip_prefix("kube_lockfree_").unwrap();
        assert!(description.is_some(), "{name} has no description");
        assert!(include_str!("../../../docs/operating.md").contains(&format!("`{name}`")), "{name}");
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(values) => values.iter().map(|value| value.0).fold(0.0, f64::max),
        };
        let outcome = key.key().labels().find(|label| label.key() == "outcome");
        figures.insert(outcome.map_or(name, |label| label.value()).into(), value.round());
    }
    figures
}

#[tokio::test(start_paused = true)]
async fn the_queue_the_workers_and_each_outcome_are_exported_and_described() {
    let recorder = DebuggingRecorder::new();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let (server, cache) = cached(&["ns/a", "ns/b", "ns/c", "ns/d", "ns/e"]).await;
    let builder = cache.controller().concurrency(2).timeout(Duration::from_secs(20));
    let controller = Recorded::start(builder, async |map, reads| match map.name_any().as_str() {
        _ if reads.causes().to_string() == "retry" => DONE,
        "requeue" => Ok(Action::requeue(Duration::MAX)),
        "error" => anyhow::bail!("down"),
        "panic" => resume_unwind(Box::new(())),
        name => pass(if name == "timeout" { 100 } else { 10 }).map(|()| DONE).await,
    });
    let gauges = ["queue_depth", "active_workers", "longest_running_seconds"];
    sleep(Duration::from_millis(7500)).await;
    let figures = exported(&recorder);
    assert_eq!(gauges.map(|name| figures[name]), [3.0, 2.0, 7.0]);

    pass(30).await;
    let figures = exported(&recorder);
    let names = ["success", "queue_duration_seconds", "reconcile_duration_seconds"];
    assert_eq!(names.map(|name| figures[name]), [5.0, 20.0, 10.0]);

    let outcomes = ["requeue", "error", "panic", "timeout"];
    outcomes.iter().for_each(|name| drop(server.put(&format!("ns/{name}"), good(""))));
    pass(30).await;
    let figures = exported(&recorder);
    assert_eq!(outcomes.map(|name| figures[name]), [1.0; 4]);

    server.put("ns/a", good("edited"));
    pass(5).await;
    drop(controller);
    pass(1).await;
    let figures = exported(&recorder);
    assert_eq!(gauges.map(|name| figures[name]), [0.0; 3]);
}
