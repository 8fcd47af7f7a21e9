use crate::{Script, object};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    client::Body,
    runtime::watcher::{Config, Event},
};
use kube_lockfree::{Cache, Health};
use std::{cell::Cell, future::pending, io, mem, time::Duration};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn stats_count_what_happened() {
    let (script, cache) = Script::feeding(Cache::builder());
    assert_eq!(cache.stats().last_contact, None);
    script.list(&["ns/a@1"]).await;
    let _stalled = cache.subscribe();
    script.fail(410).await;
    script.list(&["ns/a@1", "ns/b@2"]).await;
    let stats = cache.stats();
    assert_eq!((stats.objects, stats.watches, stats.subscriber_lag), (2, 1, 2));
    assert_eq!((stats.events, stats.duplicates, stats.relists, stats.errors), (3, 1, 1, 1));
    assert!(stats.last_contact.unwrap().elapsed().unwrap().as_secs() < 60);
}

/// Has no objects, drops the first watch, keeps the next one silent, and takes 5 s over a rewind check.
fn slow_server() -> Client {
    let mut has_dropped_a_watch = false;
    let serve = move |request: http::Request<Body>| {
        let has = |parameter: &str| request.uri().query().unwrap().split('&').any(|it| it == parameter);
        let (is_watch, is_rewind_check) = (has("watch=true"), has("limit=1"));
        let is_dropped = is_watch && !mem::replace(&mut has_dropped_a_watch, true);
        async move {
            if is_dropped {
                return Err(io::Error::from(io::ErrorKind::ConnectionReset));
            } else if is_watch {
                pending::<()>().await;
            } else if is_rewind_check {
                sleep(Duration::from_secs(5)).await;
            }
            Ok(http::Response::new(Body::from(
                br#"{"metadata":{"resourceVersion":"1"},"items":[]}"#.to_vec(),
            )))
        }
    };
    Client::new(tower::service_fn(serve), "ns")
}

#[tokio::test(start_paused = true)]
async fn the_answer_that_proves_a_recovery_counts_as_contact() {
    let cache = Cache::watch(Api::<ConfigMap>::all(slow_server()), Config::default());
    sleep(Duration::from_secs(7)).await;
    let during = cache.stats();
    assert!(matches!(cache.health(), Health::Stale(_)), "{}", cache.health());

    // Contact is noted in milliseconds of real time.
    std::thread::sleep(Duration::from_millis(2));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cache.health(), Health::Healthy);
    assert!(cache.stats().last_contact > during.last_contact);
}

#[tokio::test(start_paused = true)]
async fn debug_never_shows_contents() {
    let (script, cache) = Script::listed(&[]).await;
    let mut events = cache.subscribe();
    let mut secret = object("ns/a@1 label=hunter2");
    secret.data = Some([("password".into(), "hunter2".into())].into());
    script.send([Event::Apply(secret.clone())]).await;
    let (snapshot, builder) = (cache.snapshot(), cache.controller());
    let reads = builder.tracker().begin(&secret);
    let events = crate::support::drain(&mut events);
    let shown = format!(
        "{cache:?} {snapshot:?} {:?} {builder:?} {reads:?} {events:?} {:?}",
        snapshot.iter(),
        cache.stats()
    );
    assert!(shown.contains("ns/a@1") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_runtime_that_shuts_down_stops_its_caches_and_only_a_fault_is_logged() {
    thread_local!(static ERRORS_LOGGED: Cell<usize> = const { Cell::new(0) });
    let count = || {
        ERRORS_LOGGED.set(ERRORS_LOGGED.get() + 1);
        io::sink()
    };
    tracing_subscriber::fmt().with_max_level(tracing::Level::ERROR).with_writer(count).init();

    for (ends_its_stream, reason, errors) in [(false, "runtime shut down", 0), (true, "stream ended", 1)] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (script, cache) = runtime.block_on(Script::listed(&["ns/a@1"]));
        if ends_its_stream {
            drop(script);
            runtime.block_on(crate::settle());
        }
        drop(runtime);
        assert!(matches!(cache.health(), Health::Stopped(error) if error.to_string().ends_with(reason)));
        assert_eq!(ERRORS_LOGGED.get(), errors);
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn the_metrics_feature_exports_every_documented_figure() {
    use crate::support::{Running, idle};
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (_script, cache) = Script::listed(&["ns/a@1", "ns/b@2"]).await;
    let _controller = Running::of(cache.controller().build(), idle);
    sleep(Duration::from_secs(6)).await;

    let exported = recorder.snapshotter().snapshot().into_vec();
    assert_eq!(exported.len(), 10);
    for (key, .., value) in exported {
        let name = key.key().name().strip_prefix("kube_lockfree_").unwrap();
        assert!(include_str!("../../../docs/operating.md").contains(&format!("`{name}`")), "{name}");
        assert_eq!(key.key().labels().next().unwrap().value(), "ConfigMap");
        assert!(name != "objects" || value == DebugValue::Gauge(2.0.into()));
        assert!(name != "events_total" || value == DebugValue::Counter(2));
    }
}
