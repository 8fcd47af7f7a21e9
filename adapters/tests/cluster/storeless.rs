use crate::{Cluster, apply, next_ok};
use anyhow::Result;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    core::{ApiResource, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use kube_lockfree::{DynamicWatches, Health, News, ResourceVersionMap, Scope, Sighting, deduplicate};
use testbed::eventually;

fn summary(sighting: Sighting<PartialObjectMeta>) -> String {
    let types = sighting.object().and_then(|object| object.types.as_ref());
    assert_eq!(types.map(|types| types.kind.as_str()), Some(sighting.scope().kind()));
    sighting.to_string()
}

/// kubebuilder-declarative-pattern's `lastRV`
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn adding_a_watch_neither_resets_nor_collides_with_the_others() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/same").await?;
    let secrets: Api<Secret> = Api::namespaced(cluster.client.clone(), "one");
    apply(&secrets, "same", serde_json::json!({ "apiVersion": "v1", "kind": "Secret" })).await?;
    let (watches, mut sightings) = DynamicWatches::<PartialObjectMeta>::new("test");
    let add = |resource: ApiResource| {
        watches.add(
            Api::namespaced_with(cluster.client.clone(), "one", &resource),
            &resource,
            Default::default(),
        )
    };

    let first = add(ApiResource::erase::<ConfigMap>(&()));
    assert!(!watches.health().is_ready());
    assert_eq!(summary(next_ok(&mut sightings).await), "added ConfigMap one/same");
    let second = add(ApiResource::erase::<ConfigMap>(&()));
    let of_secrets = add(ApiResource::erase::<Secret>(&()));
    assert_eq!(summary(next_ok(&mut sightings).await), "added Secret one/same");
    eventually("every watch has listed", async || {
        let news = sightings.next().now_or_never().flatten().and_then(Result::ok);
        assert_eq!(news.map(summary), None);
        watches.health() == Health::Healthy
    })
    .await;
    for round in 0..3 {
        cluster.put(&format!("one/same round={round}")).await?;
        assert_eq!(summary(next_ok(&mut sightings).await), "changed ConfigMap one/same");
    }

    watches.remove(first);
    watches.remove(of_secrets);
    cluster.put("one/same round=last").await?;
    assert_eq!(summary(next_ok(&mut sightings).await), "changed ConfigMap one/same");
    assert_eq!((watches.stats().objects, watches.stats().watches), (1, 1));
    assert_eq!(watches.health(), Health::Healthy);

    watches.remove(second);
    drop(watches);
    assert!(sightings.next().await.is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_plain_watcher_reports_what_vanished_while_it_was_away() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let gone = cluster.put("one/gone").await?;
    cluster.put("one/kept").await?;
    let events = watcher(cluster.maps("one"), Default::default()).default_backoff();
    let scope = Scope::new("", "ConfigMap").in_namespace("one");
    let mut news = Box::pin(deduplicate(events, &ResourceVersionMap::new(), scope));
    for _ in 0..2 {
        assert_eq!(next_ok(&mut news).await.news(), News::Added);
    }
    cluster.plane.in_a_gap(cluster.delete("one", "gone")).await?;
    let vanished = next_ok(&mut news).await;
    assert_eq!((vanished.news(), vanished.namespace(), vanished.name()), (News::Vanished, "one", "gone"));
    assert_eq!(Some(vanished.uid()), gone.metadata.uid.as_deref());
    assert!(vanished.into_object().is_none());
    Ok(())
}
