//! How much memory a list takes on its way into a cache. There is one test, as it counts the whole process's heap.

#![cfg(feature = "packed")]

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, client::Body, runtime::watcher::Config};
use kube_lockfree::{Cache, Packed};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::{
    alloc::System,
    convert::Infallible,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

static PEAK: AtomicUsize = AtomicUsize::new(0);

const MIB: usize = 1 << 20;

fn note_peak() {
    let stats = ALLOCATOR.stats();
    PEAK.fetch_max(stats.bytes_allocated - stats.bytes_deallocated, Relaxed);
}

/// It makes each object of its one page only when that is read, and opens no watch.
fn client(objects: usize) -> Client {
    let item = |number: usize| {
        note_peak();
        let (comma, value) = (if number == 0 { "" } else { "," }, "x".repeat(MIB));
        format!(
            r#"{comma}{{"metadata":{{"name":"{number}","resourceVersion":"1"}},"data":{{"key":"{value}"}}}}"#
        )
    };
    let serve = move |request: http::Request<Body>| async move {
        if !request.uri().query().is_some_and(|query| query.contains("limit=500")) {
            std::future::pending::<()>().await;
        }
        let head = r#"{"metadata":{"resourceVersion":"1"},"items":["#.to_owned();
        let page = stream::iter([head].into_iter().chain((0..objects).map(item)).chain(["]}".into()]));
        let frames = page.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames)))
    };
    Client::new(tower::service_fn(serve), "default")
}

/// `OBJECTS=n` sets their number.
#[tokio::test]
async fn a_page_of_large_objects_is_never_in_memory_as_a_whole() {
    let objects: usize = std::env::var("OBJECTS").map_or(40, |objects| objects.parse().unwrap());
    let builder = Cache::builder().transform(|_| note_peak());
    let cache: Cache<Packed<ConfigMap>> = builder.watch(Api::all(client(objects)), Config::default()).build();
    cache.ready().await.unwrap();
    assert_eq!(cache.snapshot().len(), objects);
    let peak = PEAK.load(Relaxed) / MIB;
    println!("the peak was {peak} MiB");
    assert!((1..16).contains(&peak), "{peak} MiB");
}
