//! What it costs to share a cache's objects with kube's store.

use crate::{Script, object, settle, support::*};
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, core::ObjectMeta, runtime::watcher::Event};
use kube_lockfree::Cache;
use serde::Deserialize;
use std::{cell::Cell, sync::Arc};

thread_local! {
    static CLONES: Cell<usize> = const { Cell::new(0) };
    static LIVE: Cell<usize> = const { Cell::new(0) };
    static MOST_LIVE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
struct Counted {
    metadata: ObjectMeta,
}

impl Counted {
    fn new(metadata: ObjectMeta) -> Self {
        LIVE.set(LIVE.get() + 1);
        MOST_LIVE.set(MOST_LIVE.get().max(LIVE.get()));
        Self { metadata }
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        CLONES.set(CLONES.get() + 1);
        Self::new(self.metadata.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        LIVE.set(LIVE.get() - 1);
    }
}

const OBJECTS: usize = 1000;

#[tokio::test(start_paused = true)]
async fn each_object_is_held_once_and_an_update_is_cloned_once() {
    for (has_an_input, clones_of_a_listed_object) in [(false, 1), (true, 3)] {
        let (sender, events) = mpsc::unbounded();
        let send = |event: Event<Counted>| sender.unbounded_send(Ok(event)).unwrap();
        let (cache, (input_script, input)) =
            (Cache::builder().stream(events).build(), Script::feeding(Cache::builder()));
        let builder =
            has_an_input.then_some(&input).into_iter().fold(cache.controller(), |it, input| it.owns(input));
        let running = Running::of(builder.build(), idle);
        let (before, _) = (LIVE.get(), CLONES.take());
        MOST_LIVE.take();

        send(Event::Init);
        (1..=OBJECTS)
            .for_each(|n| send(Event::InitApply(Counted::new(object(&format!("ns/o{n}@{n}")).metadata))));
        send(Event::InitDone);
        settle().await;
        input_script.list(&[]).await;
        assert_eq!(running.take().len(), OBJECTS);
        assert_eq!(CLONES.take(), clones_of_a_listed_object * OBJECTS);
        assert!(MOST_LIVE.get() <= before + OBJECTS + 2, "{} at once", MOST_LIVE.get() - before);

        send(Event::Apply(Counted::new(object("ns/o1@2000").metadata)));
        settle().await;
        assert_eq!(running.take(), ["o1"]);
        assert_eq!((CLONES.get(), LIVE.get()), (1, before + OBJECTS));
        drop((running, cache));
        settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_equals_the_cache_after_a_first_list_that_failed() {
    let (script, cache) =
        Script::feeding(Cache::builder().transform(|map: &mut ConfigMap| map.immutable = Some(true)));
    let controller = cache.controller().build();
    let (store, running) = (controller.store(), Running::of(controller, idle));
    script.send([Event::Init, Event::InitApply(object("ns/abandoned@1"))]).await;
    script.fail(500).await;
    script.list(&["ns/a@2"]).await;
    assert_eq!([running.take(), names(store.state())], [["a"]; 2]);

    script.list(&["ns/a@3 uid=B", "ns/b@4"]).await;
    script.delete("ns/b@5").await;
    let [stored] = &store.state()[..] else { panic!("{} objects", store.len()) };
    assert!(Arc::ptr_eq(stored, &cache.get("ns", "a").unwrap()));
    assert_eq!((stored.uid().as_deref(), stored.immutable), (Some("B"), Some(true)));
}
