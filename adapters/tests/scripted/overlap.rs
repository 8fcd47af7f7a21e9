//! Two watches of the same objects, one of them slow.

use crate::{NOBODY, Script, object, settle, support::drain};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    core::{ApiResource, DynamicObject},
    runtime::watcher::Config,
};
use kube_lockfree::{
    Cache, DynamicWatches, Error, ResourceVersionMap, Scope, Sighting, deduplicate, source::BoxSource,
};
use kube_lockfree_testing::Cluster;
use serde_json::json;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(5);

/// The quick watch, the slow one and their cache, which has caught up with the write of `ns/a@11`.
async fn after_a_write() -> (Script, Script, Cache<ConfigMap>) {
    let (slow, events) = Script::new();
    let (quick, cache) = Script::feeding(Cache::builder().stream(events));
    tokio::join!(slow.list(&[]), quick.list(&[]));
    quick.apply("ns/a@11").await;
    cache.wait_for_write(&object("ns/a@11"), PATIENCE).await.unwrap();
    (quick, slow, cache)
}

fn version(cache: &Cache<ConfigMap>) -> Option<u64> {
    cache.get("ns", "a")?.resource_version()?.parse().ok()
}

#[tokio::test(start_paused = true)]
async fn a_slow_watch_does_not_bring_back_what_was_deleted() {
    let (quick, slow, cache) = after_a_write().await;
    quick.delete("ns/a@12").await;
    for late in ["ns/a@10", "ns/a@11"] {
        slow.apply(late).await;
        assert_eq!(version(&cache), None, "{late}");
    }
    slow.delete("ns/a@12").await;
    slow.apply("ns/a@13 uid=B").await;
    assert_eq!(version(&cache), Some(13));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_leaves_the_quick_watch_does_not_fall_back_to_the_slow_ones_state() {
    for by_relist in [false, true] {
        let (quick, slow, cache) = after_a_write().await;
        slow.apply("ns/a@9").await;
        if by_relist {
            quick.list(&[]).await
        } else {
            quick.delete("ns/a@12").await
        }
        assert_eq!(version(&cache), Some(11));
        slow.apply("ns/a@10").await;
        assert_eq!(version(&cache), Some(11));
        slow.apply("ns/a@12").await;
        assert_eq!(version(&cache), Some(12));
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_state_is_believed_after_a_relist_or_four_minutes() {
    for by_relist in [false, true] {
        let (quick, slow, cache) = after_a_write().await;
        slow.apply("ns/a@10").await;
        quick.delete("ns/a@12").await;
        sleep(Duration::from_secs(120)).await;
        assert_eq!(version(&cache), Some(11));
        if by_relist {
            slow.list(&["ns/a@10"]).await
        } else {
            sleep(Duration::from_secs(120)).await
        }
        assert_eq!(version(&cache), Some(10));
    }
}

#[tokio::test(start_paused = true)]
async fn deduplicate_drops_the_delete_of_an_object_whose_name_was_taken_again() {
    let (versions, (quick, quick_events), (slow, slow_events)) =
        (ResourceVersionMap::new(), Script::new(), Script::new());
    let [mut quick_news, mut slow_news] =
        [quick_events, slow_events].map(|events| deduplicate(events, &versions, Scope::new("", "ConfigMap")));
    quick.list(&["ns/a@1 uid=A"]).await;
    quick.delete("ns/a@2 uid=A").await;
    quick.apply("ns/a@3 uid=B").await;
    assert_eq!(drain(&mut quick_news), ["Added(ns/a)", "Deleted(ns/a)", "Added(ns/a)"]);
    slow.delete("ns/a@2 uid=A").await;
    slow.apply("ns/a@3 uid=B").await;
    assert_eq!(drain(&mut slow_news), NOBODY);
}

/// A server that lists nothing, and sends what it is given with the object before the type, as `json!` does.
struct Wire(Cluster);

impl Wire {
    fn new() -> (Self, Client) {
        let server = Cluster::new();
        (Self(server.clone()), server.client())
    }

    fn send(&self, kind: &str, text: &str) {
        let event = json!({ "type": kind, "object": object(text) });
        self.0.each_watch(|watch| watch.send_text(format!("{event}\n")));
    }
}

#[tokio::test(start_paused = true)]
async fn removing_the_quick_watch_does_not_take_the_cache_back() {
    let [(quick, quick_client), (slow, slow_client)] = [(); 2].map(|()| Wire::new());
    let cache =
        Cache::builder().rewind_check_every(None).watch(Api::all(slow_client), Config::default()).build();
    let quick_watch = cache.add_watch(Api::namespaced(quick_client, "ns"), Config::default());
    settle().await;
    quick.send("ADDED", "ns/a@11");
    cache.wait_for_write(&object("ns/a@11"), PATIENCE).await.unwrap();
    slow.send("ADDED", "ns/a@10");
    settle().await;
    cache.remove_watch(quick_watch);
    settle().await;
    assert_eq!((cache.stats().watches, version(&cache)), (1, Some(11)));
}

async fn news(sightings: &mut BoxSource<Sighting<DynamicObject>, Error>) -> Vec<String> {
    let mut news = Vec::new();
    while let Ok(Some(sighting)) = timeout(Duration::from_millis(20), sightings.next()).await {
        news.push(format!("{:?}", sighting.unwrap()));
    }
    news
}

#[tokio::test(start_paused = true)]
async fn a_slow_dynamic_watch_leaves_the_last_news_true() {
    let (watches, mut sightings) = DynamicWatches::new("test");
    let resource = ApiResource::erase::<ConfigMap>(&());
    let [(quick, _), (slow, slow_watch)] = [(); 2].map(|()| {
        let (wire, client) = Wire::new();
        (wire, watches.add(Api::all_with(client, &resource), &resource, Config::default()))
    });
    assert_eq!(news(&mut sightings).await, NOBODY);
    type History = [(&'static str, &'static str)];
    let histories: [(&History, &[&str]); 3] = [
        (&[("ADDED", "ns/reborn@2"), ("DELETED", "ns/reborn@3"), ("ADDED", "ns/reborn@4 uid=B")], &[]),
        (&[("ADDED", "ns/returned@5"), ("DELETED", "ns/returned@6"), ("ADDED", "ns/returned@7")], &[]),
        (&[("ADDED", "ns/gone@8"), ("DELETED", "ns/gone@9")], &["Deleted(ns/gone)"]),
    ];
    for (history, from_the_slow_one) in histories {
        history.iter().for_each(|(kind, text)| quick.send(kind, text));
        assert_eq!(news(&mut sightings).await.len(), history.len());
        history.iter().for_each(|(kind, text)| slow.send(kind, text));
        assert_eq!(news(&mut sightings).await, from_the_slow_one);
    }

    // Only the slow watch has seen this one, and nobody will send its delete.
    slow.send("ADDED", "ns/brief@10");
    assert_eq!(news(&mut sightings).await, ["Added(ns/brief)"]);
    watches.remove(slow_watch);
    assert!(news(&mut sightings).await.contains(&"Vanished(ns/brief)".into()));
}
