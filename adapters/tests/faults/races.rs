//! A reader on one thread against a cache's task on another. Only a state that the cache has had may be read.

use crate::*;
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// Each distinct outcome of reading `ns/a` again and again during `work`. A read that would wait is left out.
async fn outcomes_during(cache: &Cache<ConfigMap>, work: impl Future<Output = ()>) -> BTreeSet<String> {
    let (_server, owners) = cached(&["ns/owner"]).await;
    let mut tracker = Tracker::start(owners.controller()).await;
    let reads = tracker.reads("ns/owner").await;
    let (cache, is_done) = (cache.clone(), Arc::new(AtomicBool::new(false)));
    let has_ended = Arc::clone(&is_done);
    let reader = std::thread::spawn(move || {
        let mut outcomes: BTreeSet<String> = BTreeSet::new();
        while !has_ended.load(Relaxed) {
            outcomes.extend(Read::Get("ns", "a").make(&reads, &cache).now_or_never());
        }
        outcomes
    });
    work.await;
    is_done.store(true, Relaxed);
    reader.join().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_mended_never_reads_as_absent() {
    let server = Cluster::new();
    server.put("ns/a", bad());
    let cache = everywhere(&server).build();
    let work = async {
        for _ in 0..1500 {
            // Made again as a bad one, it has no last good state. Only a relist brings that with no absence between.
            server.each_watch(Connection::go_silent);
            server.remove(&["ns/a"]);
            server.put("ns/a", bad());
            cache.relist();
            pass(1).await;
            server.put("ns/a", good("mended"));
            pass(1).await;
        }
    };
    assert_eq!(outcomes_during(&cache, work).await, ["Undecodable".into(), "mended".into()].into());
}

#[tokio::test(start_paused = true)]
async fn an_object_whose_watch_is_removed_never_reads_as_absent() {
    let (server, cache) = (server_with(&["ns/a"]), Cache::builder().build());
    let work = async {
        for _ in 0..500 {
            let watch = cache.add_watch(within(&server, "ns"), Config::default());
            pass(1).await;
            cache.remove_watch(watch);
            pass(1).await;
        }
    };
    assert_eq!(outcomes_during(&cache, work).await, ["Unwatched".into(), "first".into()].into());
}
