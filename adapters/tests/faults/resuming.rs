//! Reopening a watch loses no event and repeats none.

use crate::*;
use kube::core::{ApiResource, DynamicObject};
use kube_lockfree::DynamicWatches;

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_reopened_from_its_version() {
    let (server, cache) = cached(&["ns/a"]).await;
    let seen = server.put("ns/a", good("second"));
    server.each_watch(Connection::go_silent);
    server.put("ns/a", good("third"));
    within_seconds(150, "the edit is seen", || value(&cache, "a").unwrap() == "third").await;
    assert_eq!(
        server.requests_to(Purpose::Watch)[1].parameter("resourceVersion"),
        seen["metadata"]["resourceVersion"]
    );
    assert_eq!(server.requests_to(Purpose::List).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn bookmarks_keep_a_watch_from_being_reopened() {
    let (server, _cache) = cached(&[]).await;
    let bookmark = json!({ "apiVersion": "v1", "kind": "B", "metadata": { "resourceVersion": "1" } });
    for _ in 0..4 {
        pass(60).await;
        server.each_watch(|watch| watch.send("BOOKMARK", &bookmark));
    }
    assert_eq!(server.requests_to(Purpose::Watch).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn deletes_that_share_a_version_all_arrive_however_the_connection_ends_after_the_first() {
    type End = fn(&mut Connection);
    let endings: [(End, u64); 3] =
        [(Connection::reset, 1), (Connection::close, 0), (Connection::go_silent, 0)];
    for (end, relists) in endings {
        let (server, cache) = cached(&["ns/a", "ns/b", "ns/c", "ns/kept"]).await;
        server.each_watch(|watch| watch.hold(true));
        server.remove(&["ns/a", "ns/b", "ns/c"]);
        server.each_watch(|watch| watch.deliver(1));
        server.each_watch(end);
        within_seconds(150, "all three are gone", || names(cache.snapshot()) == ["kept"]).await;
        assert_eq!(cache.stats().relists, relists);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_whose_version_is_no_number_is_made_sure_of_by_a_list() {
    let (server, cache) = cached(&["ns/a", "ns/b"]).await;
    server.each_watch(|watch| {
        watch.send(
            "DELETED",
            &json!({ "metadata": { "namespace": "ns", "name": "a", "resourceVersion": "x" } }),
        );
        watch.close();
    });
    server.remove(&["ns/a", "ns/b"]);
    pass(2).await;
    assert_eq!(names(cache.snapshot()), NOTHING);
    assert_eq!(cache.stats().relists, 1);
}

#[tokio::test(start_paused = true)]
async fn a_storeless_watch_reports_each_of_those_deletes_once() {
    let (server, resource) = (server_with(&["ns/a", "ns/b"]), ApiResource::erase::<ConfigMap>(&()));
    let (watches, mut sightings) = DynamicWatches::<DynamicObject>::new("test");
    watches.add(Api::all_with(server.client(), &resource), &resource, Config::default());
    assert_eq!(yielded_within(2, &mut sightings).await.len(), 2);
    server.each_watch(|watch| watch.hold(true));
    server.remove(&["ns/a", "ns/b"]);
    server.each_watch(|watch| watch.deliver(1));
    server.each_watch(Connection::close);
    assert_eq!(yielded_within(400, &mut sightings).await, ["Deleted(ns/a)", "Deleted(ns/b)"]);
}
