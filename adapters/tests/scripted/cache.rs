use crate::{Script, object, settle, support::*};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, runtime::watcher::Event};
use kube_lockfree::{Cache, CacheEvent, ChangeFilter, Error, ErrorKind, Health, source::BoxSource};
use std::{sync::Arc, thread, time::Duration};

fn changes_of(cache: &Cache<ConfigMap>) -> BoxSource<CacheEvent<ConfigMap>, Error> {
    let mut events = cache.subscribe();
    assert!(matches!(events.next().now_or_never(), Some(Some(Ok(CacheEvent::Initial(_))))));
    events
}

/// upbound/provider-terraform
#[tokio::test(start_paused = true)]
async fn annotations_being_copied_are_never_written_to() {
    let annotate = |map: &mut ConfigMap| map.metadata.annotations = Some(map.labels().clone());
    let (script, cache) = Script::feeding(Cache::builder().transform(annotate));
    script.list(&["ns/a@1 x=1 y=1"]).await;
    let held = cache.get("ns", "a").unwrap();
    let reader = cache.clone();
    let copier = thread::spawn(move || {
        let copies = std::iter::from_fn(|| Some(reader.get("ns", "a")?.annotations().clone()));
        copies.take(10_000_000).all(|copy| copy["x"] == copy["y"])
    });
    for version in 2..500 {
        script.apply(&format!("ns/a@{version} x={version} y={version}")).await;
    }
    script.delete("ns/a@500").await;
    assert!(copier.join().unwrap());
    assert_eq!(held.annotations()["x"], "1");
}

#[tokio::test(start_paused = true)]
async fn a_relist_is_one_commit_of_the_true_differences() {
    let (script, cache) = Script::listed(&["ns/same@1", "ns/edited@2", "ns/gone@3"]).await;
    let (mut events, same) = (changes_of(&cache), cache.get("ns", "same").unwrap());
    script.send([Event::Init]).await;
    script.send(["ns/same@1", "ns/edited@5", "ns/new@6"].map(|text| Event::InitApply(object(text)))).await;
    assert_eq!(
        (names(cache.snapshot()), drain(&mut events).len()),
        (["edited", "gone", "same"].map(String::from).into(), 0)
    );

    script.send([Event::InitDone]).await;
    assert_eq!(
        drain(&mut events),
        ["Deleted(ns/gone@3)", "Updated(ns/edited@2 -> ns/edited@5)", "Added(ns/new@6)"]
    );
    assert!(Arc::ptr_eq(&same, &cache.get("ns", "same").unwrap()));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_relist_is_discarded() {
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    let mut events = changes_of(&cache);
    script.send([Event::Init, Event::InitApply(object("ns/b@2"))]).await;
    script.fail(500).await;
    script.send([Event::InitDone, Event::Init, Event::InitApply(object("ns/c@3"))]).await;
    assert!(matches!(cache.health(), Health::Stale(_)));
    script.list(&["ns/a@1"]).await;
    assert_eq!((drain(&mut events), names(cache.snapshot())), (vec!["Unavailable".into()], vec!["a".into()]));
    assert_eq!(cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_brings_a_new_uid_is_a_delete_and_then_an_add() {
    let (script, cache) = Script::listed(&["ns/a@1 uid=A"]).await;
    let mut events = changes_of(&cache.filtered(ChangeFilter::new(|_, _| false)));
    script.list(&["ns/a@2 uid=B"]).await;
    assert_eq!(drain(&mut events), ["Deleted(ns/a@1)", "Added(ns/a@2)"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_brings_a_lower_version_is_accepted_and_emitted_under_any_filter() {
    let (script, cache) = Script::listed(&["ns/a@1200 generation=1"]).await;
    let mut events = changes_of(&cache.filtered(ChangeFilter::generation()));
    script.list(&["ns/a@1001 generation=1"]).await;
    assert_eq!(drain(&mut events), ["Updated(ns/a@1200 -> ns/a@1001)"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_at_the_same_version_and_generation_passes() {
    let (script, cache) = Script::listed(&[]).await;
    let mut events = changes_of(&cache.filtered(ChangeFilter::generation()));
    script.send([Event::Apply, Event::Delete].map(|event| event(object("ns/a@5 generation=1")))).await;
    assert_eq!(drain(&mut events), ["Added(ns/a@5)", "Deleted(ns/a@5)"]);
}

#[tokio::test(start_paused = true)]
async fn late_and_repeated_events_change_nothing() {
    let (script, cache) = Script::listed(&["ns/a@7 uid=B"]).await;
    let mut events = changes_of(&cache);
    script.delete("ns/a@6 uid=A").await;
    script.apply("ns/a@7 uid=B").await;
    script.apply("ns/a@5 uid=A").await;
    assert_eq!((drain(&mut events).len(), cache.get("ns", "a").unwrap().uid()), (0, Some("B".into())));
    assert_eq!(cache.stats().duplicates, 3);
}

#[tokio::test(start_paused = true)]
async fn versions_that_cannot_be_ordered_are_taken_as_they_come() {
    let (script, cache) = Script::listed(&["ns/a@zebra"]).await;
    let mut events = changes_of(&cache);
    script.send(["ns/a@zebra", "ns/a@apple", "ns/a@", "ns/a@"].map(|text| Event::Apply(object(text)))).await;
    assert_eq!(
        drain(&mut events),
        ["Updated(ns/a@zebra -> ns/a@apple)", "Updated(ns/a@apple -> ns/a@)", "Updated(ns/a@ -> ns/a@)"]
    );
}

#[tokio::test(start_paused = true)]
async fn each_filter_passes_its_own_kind_of_update() {
    let (script, cache) = Script::listed(&["ns/a@1 generation=1", "ns/secret@1"]).await;
    let both = cache.filtered(ChangeFilter::generation()).filtered(ChangeFilter::labels());
    let either = ChangeFilter::labels().or(ChangeFilter::annotations());
    let mut views = [cache.filtered(ChangeFilter::generation()), cache.filtered(either), both]
        .map(|view| changes_of(&view));
    let mut annotated = object("ns/a@6 generation=3 x=2");
    annotated.annotations_mut().insert("note".into(), "hello".into());
    let updates = [
        (object("ns/a@2 generation=1"), [0, 0, 0]),
        (object("ns/a@3 generation=2"), [1, 0, 0]),
        (object("ns/a@4 generation=2 x=1"), [0, 1, 0]),
        (object("ns/a@5 generation=3 x=2"), [1, 1, 1]),
        (annotated, [0, 1, 0]),
        (object("ns/secret@7"), [1, 0, 0]),
    ];
    for (update, passed) in updates {
        script.send([Event::Apply(update)]).await;
        assert_eq!(views.each_mut().map(|events| drain(events).len()), passed);
    }
}

#[tokio::test(start_paused = true)]
async fn each_watch_relists_alone_and_a_shared_object_stays_until_both_lose_it() {
    let (one, events) = Script::new();
    let (two, cache) = Script::feeding(Cache::builder().stream(events));
    let mut events = changes_of(&cache);
    one.list(&["one/a@1", "both/c@3"]).await;
    assert!(cache.ready().now_or_never().is_none());
    two.list(&["two/b@2", "both/c@3"]).await;
    assert_eq!(
        (names(cache.snapshot()), drain(&mut events).len()),
        (["a", "b", "c"].map(String::from).into(), 3)
    );

    two.apply("both/c@4").await;
    one.list(&["one/a@1", "both/c@3"]).await;
    one.list(&["one/a@1"]).await;
    assert_eq!(drain(&mut events), ["Updated(both/c@3 -> both/c@4)"]);
    two.delete("both/c@5").await;
    assert_eq!(drain(&mut events), ["Deleted(both/c@4)"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_object_is_found_under_any_namespace() {
    let (_script, cache) = Script::listed(&["node@1", "ns/pod@2"]).await;
    assert!(cache.get("", "node").is_some() && cache.snapshot().get("ns", "node").is_some());
    assert!(cache.get("", "pod").is_none());
}

#[tokio::test(start_paused = true)]
async fn an_object_with_no_name_is_a_typed_error_and_the_watch_goes_on() {
    let (script, cache) = Script::listed(&[]).await;
    let mut events = changes_of(&cache);
    script.send([Event::Apply, Event::Delete].map(|event| event(ConfigMap::default()))).await;
    script.list(&["ns/@1", "ns/a@2"]).await;
    assert_eq!(drain(&mut events), ["Unnamed", "Unnamed", "Unnamed", "Added(ns/a@2)"]);
    assert_eq!(cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn errors_back_off_stay_visible_and_leave_the_last_state_readable() {
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    for _ in 0..6 {
        script.fail(403).await;
    }
    assert!(cache.stats().errors < 6, "the sixth retry is due after 12.4 s at the earliest");
    assert_eq!(cache.health().to_string(), "stale; ConfigMap: the server answered 403: scripted");
    assert!(cache.get("ns", "a").is_some());

    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(
        (cache.health(), cache.stats().last_error.unwrap().kind()),
        (Health::Healthy, ErrorKind::Forbidden)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bounded_wait_for_readiness_gives_the_reason() {
    let (script, cache) = Script::feeding(Cache::builder());
    let outcome = async || cache.ready_within(Duration::from_secs(9)).await.map_err(|error| error.kind());
    assert_eq!(outcome().await, Err(ErrorKind::TimedOut));
    script.fail(403).await;
    assert_eq!(outcome().await, Err(ErrorKind::Forbidden));
    script.list(&[]).await;
    assert_eq!(outcome().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_readiness_fails_when_the_watch_is_gone() {
    let (script, cache) = Script::feeding(Cache::builder());
    let early = cache.subscribe();
    let (ready, ()) = tokio::join!(cache.ready(), async { drop(script) });
    assert_eq!(ready.unwrap_err().kind(), ErrorKind::Stopped);
    for events in [early, cache.subscribe()] {
        let events: Vec<_> = events.collect().await;
        assert!(
            matches!(&events[..], [Ok(CacheEvent::Initial(_)), Err(error)] if error.kind() == ErrorKind::Stopped)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_the_watch_and_frees_the_objects() {
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    let (subscription, object) = (cache.subscribe(), Arc::downgrade(&cache.get("ns", "a").unwrap()));
    drop(cache);
    settle().await;
    assert!(!script.0.is_closed());
    drop(subscription);
    settle().await;
    assert!(script.0.is_closed() && object.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_object_is_freed_in_a_quiet_process() {
    let (script, cache) = Script::listed(&["ns/a@1 x=y"]).await;
    let _controller = Running::start(cache.controller(), idle);
    settle().await;
    let object = Arc::downgrade(&cache.get("ns", "a").unwrap());
    script.delete("ns/a@2").await;
    assert!(object.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_transform_cannot_change_an_objects_identity() {
    let (script, cache) =
        Script::feeding(Cache::builder().transform(|map| *map = object("other/name@9 uid=Z new=label")));
    script.list(&["ns/a@1"]).await;
    assert_eq!(*cache.get("ns", "a").unwrap(), object("ns/a@1 new=label"));
}

#[tokio::test(start_paused = true)]
async fn a_transform_or_an_index_that_panics_on_one_object_stops_no_other() {
    fn reject_poison(map: &ConfigMap) -> Option<u8> {
        assert_ne!(map.name_any(), "poison");
        Some(0)
    }
    let transformed = Script::feeding(Cache::builder().transform(|map| _ = reject_poison(map)));
    let indexed = Script::feeding(Cache::builder());
    let _index = indexed.1.add_index(reject_poison);
    for (script, cache) in [transformed, indexed] {
        script.list(&["ns/old@1"]).await;
        let (mut events, controller) = (changes_of(&cache), Running::start(cache.controller(), idle));
        settle().await;
        script.list(&["ns/new@2", "ns/poison@3"]).await;

        assert_eq!(controller.take(), ["new", "old"]);
        assert!(
            matches!(cache.health(), Health::Degraded(errors) if errors[0].object() == Some(("ns", "poison")))
        );
        assert!(drain(&mut events).contains(&"Panicked".into()));
        script.delete("ns/poison@4").await;
        assert_eq!((names(cache.snapshot()), cache.health()), (vec!["new".into()], Health::Healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn an_index_that_panics_while_it_is_added_marks_those_objects() {
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    let _index = cache.add_index(|_| -> Option<u8> { panic!("a bad index") });
    assert_eq!(Vec::from_iter(cache.undecodable().iter().map(|it| it.kind())), [ErrorKind::Panicked]);
    script.delete("ns/a@2").await;
    assert_eq!((cache.snapshot().len(), cache.health()), (0, Health::Healthy));
}

#[tokio::test(start_paused = true)]
async fn a_replaced_object_is_freed_with_no_later_write() {
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    let old = Arc::downgrade(&cache.get("ns", "a").unwrap());
    script.apply("ns/a@2").await;
    assert_eq!(old.strong_count(), 0);
}
