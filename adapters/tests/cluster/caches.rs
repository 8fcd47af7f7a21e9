use crate::{Cluster, PATIENCE, Tracker, next_ok, support::*, until_holds};
use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    core::{ApiResource, DynamicObject, PartialObjectMeta, TypeMeta},
    runtime::watcher::{self, Config},
};
use kube_lockfree::{Cache, ChangeFilter, ErrorKind, Health, Index, Query};
use std::{
    io,
    sync::{Arc, Mutex},
};
use testbed::{ControlPlane, eventually};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn typed_dynamic_and_metadata_caches_follow_paged_and_streaming_lists_with_their_true_kind()
-> Result<()> {
    let cluster = Cluster::start("--watch-cache=false").await?;
    let (client, resource) = (|| cluster.client.clone(), ApiResource::erase::<ConfigMap>(&()));
    for (namespace, config) in
        [("one", Config::default().page_size(2)), ("two", Config::default().streaming_lists())]
    {
        for name in ["a", "b", "c"] {
            cluster.put(&format!("{namespace}/{name}")).await?;
        }
        let typed =
            Cache::builder().stream(watcher::watcher(cluster.maps(namespace), config.clone())).build();
        let partial = Cache::<PartialObjectMeta<ConfigMap>>::watch(
            Api::namespaced(client(), namespace),
            config.clone(),
        );
        let api: Api<DynamicObject> = Api::namespaced_with(client(), namespace, &resource);
        let dynamic = Cache::builder_with(resource.clone()).watch(api, config).build();
        tokio::try_join!(typed.ready(), partial.ready(), dynamic.ready())?;
        assert_eq!([typed.snapshot().len(), partial.snapshot().len(), dynamic.snapshot().len()], [3; 3]);

        cluster.delete(namespace, "b").await?;
        cluster.put(&format!("{namespace}/d")).await?;
        let expected = ["a", "c", "d"];
        tokio::join!(
            until_holds(&typed, &expected),
            until_holds(&partial, &expected),
            until_holds(&dynamic, &expected)
        );
        let kind = Some(TypeMeta::resource::<ConfigMap>());
        assert!(partial.snapshot().iter().all(|map| map.types == kind));
        assert!(dynamic.snapshot().iter().all(|map| map.types == kind));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn an_index_added_after_the_start_follows_the_cluster() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/a x=1").await?;
    let cache = cluster.cache("one", Config::default()).await?;
    let by_label: Index<ConfigMap, String> =
        cache.add_index(|map| Vec::from_iter(map.labels().keys().cloned()));
    let [x, y] = ["x", "y"].map(|key| Query::all().indexed(&by_label, key));
    let before = cache.snapshot();
    cache.wait_for_write(&cluster.put("one/a x=1 y=1").await?, PATIENCE).await?;
    assert_eq!(
        [before.list(&x), before.list(&y), cache.list(&x), cache.list(&y)].map(|found| found.len()),
        [1, 0, 1, 1]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn watches_come_and_go_and_a_forbidden_namespace_is_named_and_stops_nothing() -> Result<()> {
    let cluster = Cluster::start("").await?;
    for map in ["one/a x=1", "one/b x=1 y=1", "one/c y=1", "two/d"] {
        cluster.put(map).await?;
    }
    cluster.plane.grant(Some("one")).await?;
    let limited = cluster.plane.client("limited").await?;
    let api = |namespace: &str| Api::<ConfigMap>::namespaced(limited.clone(), namespace);
    let cache = Cache::builder().build();
    let with_x = cache.add_watch(api("one"), Config::default().labels("x"));
    cache.add_watch(api("one"), Config::default().labels("y"));
    cache.add_watch(api("two"), Config::default());
    cache.ready().await?;
    until_holds(&cache, &["a", "b", "c"]).await;
    eventually("only one watch fails", async || cache.health().errors().len() == 1).await;
    let Health::Degraded(errors) = cache.health() else { panic!("{}", cache.health()) };
    assert_eq!((errors[0].kind(), errors[0].origin()), (ErrorKind::Forbidden, "ConfigMap in namespace two"));

    let mut tracker = Tracker::start(cache.controller()).await;
    let reads = tracker.reads("one/a").await;
    assert!(reads.get(&cache, "one", "b").await?.is_some() && reads.get(&cache, "two", "d").await.is_err());

    cache.remove_watch(with_x);
    until_holds(&cache, &["b", "c"]).await;
    cluster.plane.grant(Some("two")).await?;
    until_holds(&cache, &["b", "c", "d"]).await;
    eventually("it is healthy", async || cache.health() == Health::Healthy).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_cache_strips_managed_fields_and_a_filter_passes_labels_and_deletes() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let written = cluster.put("one/a x=1").await?;
    let cache = Cache::builder().strip_apply_metadata().watch(cluster.maps("one"), Config::default()).build();
    cache.ready().await?;
    assert!(
        !written.managed_fields().is_empty() && cache.get("one", "a").unwrap().managed_fields().is_empty()
    );

    let mut events = cache.filtered(ChangeFilter::labels()).subscribe();
    next_ok(&mut events).await;
    let edit = serde_json::json!({ "data": { "k": "v" } });
    let edited = cluster.maps("one").patch("a", &Default::default(), &kube::api::Patch::Merge(edit)).await?;
    let relabelled = cluster.put("one/a x=2").await?;
    cluster.delete("one", "a").await?;
    cache.wait_for_delete(&relabelled, PATIENCE).await?;
    let [old, new] = [edited, relabelled].map(|map| format!("one/a@{}", map.resource_version().unwrap()));
    assert_eq!(drain(&mut events), [format!("Updated({old} -> {new})"), format!("Deleted({new})")]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_bad_selector_a_wrong_kind_and_an_unwatched_namespace_are_named_and_a_streaming_list_falls_back()
-> Result<()> {
    // With its watch cache on, this control plane cannot serve streaming lists.
    let cluster = Cluster::start("").await?;
    cluster.put("one/a").await?;
    let (maps, secrets) = (ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<Secret>(&()));
    let api = |namespace: &str, resource| {
        Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, resource)
    };
    let cache = Cache::builder_with(maps.clone())
        .watch(api("one", &maps), Config::default().streaming_lists())
        .build();
    cache.add_watch(api("two", &maps), Config::default().fields("no.such=field"));
    cache.add_watch(api("one", &secrets), Config::default());
    cache.ready_within(PATIENCE).await?;
    assert_eq!(names(cache.snapshot()), ["a"]);
    let kinds = Vec::from_iter(cache.health().errors().iter().map(|error| error.kind()));
    assert_eq!(kinds, [ErrorKind::WrongKind, ErrorKind::Rejected]);

    let mut tracker = Tracker::start(cluster.cache("one", Config::default()).await?.controller()).await;
    let reads = tracker.reads("one/a").await;
    assert!(reads.get(&cache, "one", "a").await?.is_some());
    assert_eq!(reads.get(&cache, "two", "a").await.unwrap_err().kind(), ErrorKind::Rejected);
    assert_eq!(reads.get(&cache, "three", "a").await.unwrap_err().kind(), ErrorKind::Unwatched);
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Its own namespace tells its log lines from those of the other tests.
///
/// On one thread, so that the cache cannot list before its health is first asked.
#[tokio::test]
#[ignore = "needs a control plane; run scripts/test"]
async fn logs_stats_and_health_tell_of_an_outage_and_of_the_recovery() -> Result<()> {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_env_filter("kube_lockfree=trace").with_ansi(false);
    subscriber.with_writer(move || writer.clone()).init();

    let cluster = Cluster::start("").await?;
    ControlPlane::add_namespace(&cluster.client, "logged").await?;
    cluster.put("logged/a password=hunter2").await?;
    let cache = Cache::watch(cluster.maps("logged"), Config::default());
    assert!(!cache.health().is_ready());
    cache.ready().await?;
    assert!(cache.health().is_ready());

    cluster.plane.run("stop-apiserver", &[]).await?;
    eventually("it is stale", async || matches!(cache.health(), Health::Stale(_))).await;
    let during = cache.stats();
    assert!(during.objects == 1 && cache.get("logged", "a").is_some());
    cluster.plane.run("start-apiserver", &[]).await?;
    eventually("it is healthy", async || cache.health() == Health::Healthy).await;
    assert!(cache.stats().last_contact > during.last_contact && cache.stats().errors > 0);

    let log = String::from_utf8(log.0.lock().unwrap().clone())?;
    for event in ["list complete", "watch failed", "watch recovered"] {
        assert!(log.contains(&format!("{event} source=ConfigMap in namespace logged")), "{log}");
    }
    assert!(!log.contains("hunter2"));
    Ok(())
}
