use crate::{NOBODY, Runs, Script, object, settle, support::*};
use futures::{FutureExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    runtime::{reflector::ObjectRef, watcher::Event},
};
use kube_lockfree::{Cache, EventSource, source};
use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

type Given = Arc<Mutex<Vec<Arc<ConfigMap>>>>;

/// A controller that keeps each object that it is given.
fn keeping(cache: &Cache<ConfigMap>) -> (Running, Given) {
    let given: Given = Arc::default();
    let kept = Arc::clone(&given);
    let running = Running::start(cache.controller(), move |map, reads| {
        kept.lock().unwrap().push(Arc::clone(&map));
        idle(map, reads)
    });
    (running, given)
}

/// The names of the objects given since the last call, each of which must be the cache's own allocation.
fn take_shared(given: &Given, cache: &Cache<ConfigMap>) -> Vec<String> {
    let given = std::mem::take(&mut *given.lock().unwrap());
    for map in &given {
        assert!(Arc::ptr_eq(map, &cache.get("ns", &map.name_any()).unwrap()), "{}", map.name_any());
    }
    names(given)
}

/// Stock kube-runtime triggers at `InitApply`, and swaps its store only at `InitDone`.
#[tokio::test(start_paused = true)]
async fn an_object_edited_during_a_disconnect_is_reconciled_with_its_new_value() {
    let (script, cache) = Script::listed(&["ns/edited@1", "ns/same@2"]).await;
    let versions: Arc<Mutex<Vec<String>>> = Arc::default();
    let seen = Arc::clone(&versions);
    let controller = Running::start(cache.controller(), move |map, reads| {
        seen.lock().unwrap().extend(map.resource_version());
        idle(map, reads)
    });
    settle().await;
    controller.take();

    script.send([Event::Init, Event::InitApply(object("ns/edited@3"))]).await;
    script.send([Event::InitApply(object("ns/same@2")), Event::InitDone]).await;
    assert_eq!(
        (controller.take(), versions.lock().unwrap().pop()),
        (vec!["edited".into()], Some("3".into()))
    );
}

#[tokio::test(start_paused = true)]
async fn the_controllers_and_the_cache_hold_one_object_between_them() {
    let (script, cache) = Script::listed(&["ns/early@1"]).await;
    let controllers = [keeping(&cache), keeping(&cache)];
    settle().await;
    script.apply("ns/late@2").await;
    for (_, given) in &controllers {
        assert_eq!(take_shared(given, &cache), ["early", "late"]);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_of_a_first_list_that_is_interrupted_is_reconciled() {
    let (script, cache) = Script::feeding(Cache::builder());
    script.send([Event::Init, Event::InitApply(object("ns/abandoned@1"))]).await;
    let (_running, given) = keeping(&cache);
    script.send([Event::InitApply(object("ns/abandoned-too@2"))]).await;
    script.send([Event::Init, Event::InitApply(object("ns/a@3")), Event::InitApply(object("node@4"))]).await;
    assert!(given.lock().unwrap().is_empty() && cache.snapshot().is_empty());

    script.send([Event::InitDone]).await;
    assert_eq!([take_shared(&given, &cache), names(cache.snapshot())], [["a", "node"]; 2]);
}

#[tokio::test(start_paused = true)]
async fn reconciles_get_the_caches_objects_after_a_first_list_that_failed() {
    let (script, cache) =
        Script::feeding(Cache::builder().transform(|map: &mut ConfigMap| map.immutable = Some(true)));
    let (_running, given) = keeping(&cache);
    script.send([Event::Init, Event::InitApply(object("ns/abandoned@1"))]).await;
    script.fail(500).await;
    script.list(&["ns/a@2"]).await;
    assert_eq!(take_shared(&given, &cache), ["a"]);

    script.list(&["ns/a@3 uid=B", "ns/b@4"]).await;
    assert_eq!(take_shared(&given, &cache), ["a", "b"]);
    script.delete("ns/b@5").await;
    assert_eq!(take_shared(&given, &cache), NOBODY);
    let replaced = cache.get("ns", "a").unwrap();
    assert_eq!((replaced.uid().as_deref(), replaced.immutable), (Some("B"), Some(true)));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_reconciled_until_every_cache_is_ready_whoever_triggers() {
    let (_owners_script, owners) = Script::listed(&["ns/a@1"]).await;
    let (inputs_script, inputs) = Script::feeding(Cache::builder());
    let eager = source::named("eager", stream::iter([Ok::<_, Infallible>(ObjectRef::new("a").within("ns"))]));
    let controller = Running::start(owners.controller().waits_for(&inputs).triggered_by(eager), idle);
    settle().await;
    assert_eq!(controller.take(), NOBODY);
    inputs_script.list(&[]).await;
    assert_eq!(controller.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn owners_and_mappers_see_the_old_and_the_new_object() {
    let (_owners_script, owners) = Script::listed(&["ns/x@1", "ns/y@2", "ns/z@3"]).await;
    let (children_script, children) = Script::listed(&["ns/child@1 owner=x"]).await;
    let (others_script, others) = Script::listed(&["ns/other@1 for=y"]).await;
    let builder = owners
        .controller()
        .owns(&children)
        .watches(&others, |other| [ObjectRef::new(&other.labels()["for"]).within("ns")]);
    let controller = Running::start(builder, idle);
    settle().await;
    assert_eq!(controller.take(), ["x", "y", "z"]);

    children_script.apply("ns/child@2 owner=y").await;
    assert_eq!(controller.take(), ["x", "y"]);
    others_script.apply("ns/other@2 for=z").await;
    assert_eq!(controller.take(), ["y", "z"]);

    let mut foreign = object("ns/foreign@3 owner=x");
    foreign.owner_references_mut()[0].api_version = "example.com/v1".into();
    let brief = [Event::Apply, Event::Delete].map(|event| event(object("ns/brief@4 owner=z")));
    children_script.send([Event::Apply(foreign)].into_iter().chain(brief)).await;
    assert_eq!(controller.take(), ["z"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_owner_is_never_reconciled_twice_at_once() {
    let (_owners_script, owners) = Script::listed(&["node@1"]).await;
    let (script, children) = Script::listed(&[]).await;
    let turn = Arc::new(tokio::sync::Mutex::new(()));
    let overlaps = Runs::default();
    let counted = overlaps.clone();
    let controller = Running::start(owners.controller().owns(&children), move |_, _| {
        // A panic would only fail this one reconcile, so an overlap is counted.
        let turn = Arc::clone(&turn).try_lock_owned().inspect_err(|_| counted.count());
        settle().then(async |()| settle().await).map(|()| drop(turn)).map(Ok).boxed()
    });
    settle().await;
    script.send(["one/a@1 owner=node", "two/b@2 owner=node"].map(|text| Event::Apply(object(text)))).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(controller.take() == ["node"] && !controller.task.is_finished());
    assert_eq!(overlaps.take(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_users_source_triggers_and_its_errors_and_end_stop_nothing() {
    let (script, cache) = Script::listed(&["ns/a@1", "ns/b@2"]).await;
    let (webhook, calls) = source::channel("webhook", 8);
    let broken = source::named("broken", stream::iter([Err("no connection")]));
    let builder = cache.controller().triggered_by(calls.map_events(|name| ObjectRef::new(name).within("ns")));
    let controller = Running::start(builder.triggered_by(broken), idle);
    settle().await;
    controller.take();

    webhook.send("b").and(webhook.send("unknown")).unwrap();
    drop(webhook);
    settle().await;
    assert_eq!(controller.take(), ["b"]);
    script.apply("ns/a@3").await;
    assert_eq!(controller.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_whose_input_is_gone_says_so_and_ends() {
    let (_owners_script, owners) = Script::listed(&["ns/a@1"]).await;
    let (_, inputs) = Script::feeding(Cache::builder().name("inputs"));
    let mut controller = Running::start(owners.controller().owns(&inputs), idle);
    let error = (&mut controller.task).await.unwrap().unwrap_err().to_string();
    assert!(error.contains("inputs: it has stopped: its watch stream ended"), "{error}");
    assert_eq!(controller.take(), NOBODY);
}
