//! Miswiring works, or is loud.

use crate::{support::drain, *};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ApiResource, DynamicObject};
use kube_lockfree::{ControllerBuilder, DynamicWatches, Tracker};
use testbed::fake::Verb;

/// Each reconcile reads `ns/x` of the cache that `inputs` gives at the time.
fn reading(
    builder: ControllerBuilder<ConfigMap>,
    inputs: impl Fn() -> Cache<ConfigMap> + Send + 'static,
) -> Running {
    Running::start(builder, move |_, reads| {
        let inputs = inputs();
        async move { Ok(reads.get(&inputs, "ns", "x").await.map(|_| reads.finish())?) }.boxed()
    })
}

async fn read_alone(tracker: &Tracker<ConfigMap>, owner: &ConfigMap, inputs: &Cache<ConfigMap>, name: &str) {
    let reads = tracker.begin(owner);
    reads.get(inputs, "ns", name).await.unwrap();
    reads.finish();
}

#[tokio::test(start_paused = true)]
async fn the_reads_of_helpers_and_of_joined_futures_all_hold_and_go_when_no_longer_made() {
    let ((owner_server, owners), (server, inputs)) = (cached(&["ns/owner"]).await, cached(&[]).await);
    let builder = owners.controller();
    let tracker = builder.tracker();
    let running = Running::start(builder, move |owner, reads| {
        let (tracker, inputs) = (tracker.clone(), inputs.clone());
        let reconcile = async move {
            let (first, second) =
                tokio::join!(reads.get(&inputs, "ns", "joined-1"), reads.get(&inputs, "ns", "joined-2"));
            first.and(second)?;
            read_alone(&tracker, &owner, &inputs, &owner.data.as_ref().unwrap()["value"]).await;
            read_alone(&tracker, &owner, &inputs, "last").await;
            reads.finish();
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
async fn a_tracker_without_a_controller_says_so_once_and_can_be_given_another() {
    let (log, (owner_server, owners), (server, inputs)) =
        (Log::start(), cached(&["ns/a", "ns/b"]).await, cached(&[]).await);
    let (tracker, owner) = (owners.controller().tracker(), owners.get("ns", "a").unwrap());
    for errors in 1..3 {
        for _ in 0..3 {
            read_alone(&tracker, &owner, &inputs, "x").await;
        }
        assert_eq!(log.lines_with("ERROR").len(), errors);

        let cache = inputs.clone();
        let running = reading(tracker.controller(), move || cache.clone());
        pass(1).await;
        assert_eq!(
            tracker.edges(),
            running.take().len() * 2,
            "with and without the namespace, for each owner"
        );
        server.put("other/x", good(""));
        server.put("x", good(""));
        pass(1).await;
        assert!(running.take().contains(&"a".into()));
        assert_eq!(log.lines_with("ERROR").len(), errors);

        drop(running);
        pass(1).await;
        owner_server.delete(&["ns/b"]);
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
    assert_eq!(secrets.requests(Verb::List).len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_with_no_patience_always_passes_a_write_that_was_seen_and_never_one_that_was_not() {
    let server = FakeServer::default();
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
    server.delete(&["ns/a"]);
    assert_eq!(wait().await, Ok(()));
    assert_eq!(cache.get("ns", "a"), None);
}
