//! Miswiring works, or is loud.

use crate::{support::drain, *};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ApiResource, DynamicObject};
use kube_lockfree::{ControllerBuilder, DynamicWatches};

/// Each reconcile reads `ns/x` of the cache that `inputs` gives at the time.
fn reading(
    builder: ControllerBuilder<ConfigMap>,
    inputs: impl Fn() -> Cache<ConfigMap> + Send + Sync + 'static,
) -> Running {
    Running::start(builder, move |_, reads| {
        let inputs = inputs();
        async move { Ok(reads.get(&inputs, "ns", "x").await.map(drop)?) }.boxed()
    })
}

/// Reads through a clone, on a task of its own.
async fn read_in_a_helper(reads: &Reads, inputs: &Cache<ConfigMap>, name: &str) {
    let (reads, inputs, name) = (reads.clone(), inputs.clone(), name.to_owned());
    tokio::spawn(async move { reads.get(&inputs, "ns", &name).await }).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_reads_of_helpers_and_of_joined_futures_all_hold_and_go_when_no_longer_made() {
    let ((owner_server, owners), (server, inputs)) = (cached(&["ns/owner"]).await, cached(&[]).await);
    let running = Running::start(owners.controller(), move |owner, reads| {
        let inputs = inputs.clone();
        let reconcile = async move {
            let (first, second) =
                tokio::join!(reads.get(&inputs, "ns", "joined-1"), reads.get(&inputs, "ns", "joined-2"));
            first.and(second)?;
            read_in_a_helper(&reads, &inputs, &owner.data.as_ref().unwrap()["value"]).await;
            read_in_a_helper(&reads, &inputs, "last").await;
            Ok(())
        };
        reconcile.boxed()
    });
    let triggers = async |name: &str| {
        pass(1).await;
        running.take();
        server.put(&format!("ns/{name}"), good(""));
        pass(1).await;
        running.take() == ["owner"]
    };
    for name in ["joined-1", "joined-2", "first", "last", "first"] {
        assert!(triggers(name).await, "{name}");
    }
    owner_server.put("ns/owner", good("second"));
    assert!(!triggers("first").await);
    assert!(triggers("second").await);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_dropped_can_be_started_again_on_the_same_caches() {
    let (log, (owner_server, owners), (server, inputs)) =
        (Log::start(), cached(&["ns/a", "ns/b"]).await, cached(&[]).await);
    // Until a cache has seen an object, a read depends on the name with and without its namespace.
    for (present, edges) in [(&["a", "b"][..], 4), (&["a"], 1)] {
        let (builder, cache) = (owners.controller(), inputs.clone());
        let (handle, running) = (builder.handle(), reading(builder, move || cache.clone()));
        pass(1).await;
        assert_eq!(running.take(), present);
        assert_eq!(handle.edges(), edges);
        server.put("other/x", good(""));
        server.put("ns/x", good(""));
        pass(1).await;
        assert_eq!(running.take(), present);

        drop(running);
        owner_server.remove(&["ns/b"]);
        pass(1).await;
        assert_eq!(handle.edges(), 0);
        assert_eq!(log.lines_with("ERROR"), NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn the_readers_of_a_cache_that_is_replaced_run_again_and_follow_the_new_one() {
    let ((_owner_server, owners), (server, first)) = (cached(&["ns/a"]).await, cached(&["ns/x"]).await);
    let slot = Arc::new(Mutex::new(first));
    let current = Arc::clone(&slot);
    let running = reading(owners.controller(), move || current.lock().unwrap().clone());
    pass(1).await;
    running.take();

    *slot.lock().unwrap() = everywhere(&server).build();
    pass(1).await;
    assert_eq!(running.take(), ["a"]);
    server.put("ns/x", good("second"));
    pass(1).await;
    assert_eq!(running.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_another_kind_is_reported_and_brings_nothing() {
    let (maps, secrets) = (server_with(&["ns/map"]), server_with(&["ns/secret"]));
    let (map, secret) = (ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<Secret>(&()));
    let of_secrets = || Api::<DynamicObject>::all_with(secrets.client(), &secret);
    let cache =
        Cache::builder_with(map.clone()).watch(Api::all_with(maps.client(), &map), Config::default()).build();
    let wrong = cache.add_watch(of_secrets(), Config::default());
    cache.ready().await.unwrap();
    pass(100).await;
    assert_eq!(error_kinds(&cache.health()), [ErrorKind::WrongKind]);
    assert_eq!(names(cache.snapshot()), ["map"]);
    cache.remove_watch(wrong);
    pass(1).await;
    assert_eq!(cache.health(), Health::Healthy);

    let (watches, mut sightings) = DynamicWatches::new("test");
    watches.add(of_secrets(), &map, Config::default());
    assert_eq!(drain(&mut sightings), ["WrongKind"]);
    assert_eq!(secrets.requests_to(Purpose::List).len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_with_no_patience_always_passes_a_write_that_was_seen_and_never_one_that_was_not() {
    let server = Cluster::new();
    let written: ConfigMap = serde_json::from_value(server.put("ns/a", good(""))).unwrap();
    let cache = everywhere(&server).build();
    cache.ready().await.unwrap();
    for _ in 0..20 {
        let waits = (0..200).map(|_| cache.wait_for_write(&written, Duration::ZERO));
        futures::future::try_join_all(waits).await.unwrap();
    }
    for _ in 0..1000 {
        cache.wait_for_write(&written, Duration::ZERO).await.unwrap();
    }
    let mut unseen = written;
    unseen.metadata.resource_version = Some("99".into());
    assert_eq!(cache.wait_for_write(&unseen, Duration::ZERO).await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_the_removal_of_the_last_finalizer_lasts_until_the_object_is_gone() {
    let (server, cache) = cached(&[]).await;
    let metadata = json!({ "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["example.com/mine"] });
    let mut response: ConfigMap =
        serde_json::from_value(server.put("ns/a", json!({ "metadata": metadata }))).unwrap();
    response.finalizers_mut().clear();
    let wait =
        async || cache.wait_for_write(&response, Duration::from_secs(5)).await.map_err(|error| error.kind());
    assert_eq!(wait().await, Err(ErrorKind::TimedOut));
    server.remove(&["ns/a"]);
    assert_eq!(wait().await, Ok(()));
    assert_eq!(cache.get("ns", "a"), None);
}
