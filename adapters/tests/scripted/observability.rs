use crate::{Script, Tracker, object};
use kube::runtime::watcher::Event;
use kube_lockfree::{Cache, Health};
use std::{cell::Cell, io};

#[tokio::test(start_paused = true)]
async fn stats_count_what_happened() {
    let (script, cache) = Script::feeding(Cache::builder());
    assert_eq!(cache.stats().last_contact, None);
    script.list(&["ns/a@1"]).await;
    let _stalled = cache.subscribe();
    script.fail(410).await;
    script.list(&["ns/a@1", "ns/b@2"]).await;
    let stats = cache.stats();
    // The subscriber lacks the error, the new object, and the recovery.
    assert_eq!((stats.objects, stats.watches, stats.subscriber_lag), (2, 1, 3));
    assert_eq!((stats.events, stats.duplicates, stats.relists, stats.errors), (3, 1, 1, 1));
    assert!(stats.last_contact.unwrap().elapsed().unwrap().as_secs() < 60);
}

#[tokio::test(start_paused = true)]
async fn debug_never_shows_contents() {
    let (script, cache) = Script::listed(&[]).await;
    let mut events = cache.subscribe();
    let mut secret = object("ns/a@1 label=hunter2");
    secret.data = Some([("password".into(), "hunter2".into())].into());
    script.send([Event::Apply(secret.clone())]).await;
    let (snapshot, builder) = (cache.snapshot(), cache.controller());
    let mut tracker = Tracker::start(cache.controller()).await;
    let reads = tracker.reads("ns/a").await;
    let events = crate::support::drain(&mut events);
    let shown = format!(
        "{cache:?} {snapshot:?} {:?} {builder:?} {:?} {reads:?} {events:?} {:?}",
        snapshot.iter(),
        tracker.handle,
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
