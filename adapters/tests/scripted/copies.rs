//! What it costs to share a cache's objects with a controller.

use crate::{Script, object, settle, support::*};
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, core::ObjectMeta, runtime::watcher::Event};
use kube_lockfree::Cache;
use serde::Deserialize;
use std::cell::Cell;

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

/// The one clone is the cache's own, which drops the spare capacity that decoding leaves.
#[tokio::test(start_paused = true)]
async fn each_object_is_held_once_and_each_state_is_cloned_once() {
    for has_an_input in [false, true] {
        let (sender, events) = mpsc::unbounded();
        let send = |event: Event<Counted>| sender.unbounded_send(Ok(event)).unwrap();
        let (cache, (input_script, input)) =
            (Cache::builder().stream(events).build(), Script::feeding(Cache::builder()));
        let builder =
            has_an_input.then_some(&input).into_iter().fold(cache.controller(), |it, input| it.owns(input));
        let running = Running::start(builder, idle);
        let (before, _) = (LIVE.get(), CLONES.take());
        MOST_LIVE.take();

        send(Event::Init);
        (1..=OBJECTS)
            .for_each(|n| send(Event::InitApply(Counted::new(object(&format!("ns/o{n}@{n}")).metadata))));
        send(Event::InitDone);
        settle().await;
        input_script.list(&[]).await;
        assert_eq!(running.take().len(), OBJECTS);
        assert_eq!(CLONES.take(), OBJECTS);
        assert!(MOST_LIVE.get() <= before + OBJECTS + 2, "{} at once", MOST_LIVE.get() - before);

        send(Event::Apply(Counted::new(object("ns/o1@2000").metadata)));
        settle().await;
        assert_eq!(running.take(), ["o1"]);
        assert_eq!((CLONES.get(), LIVE.get()), (1, before + OBJECTS));
        drop((running, cache));
        settle().await;
    }
}
