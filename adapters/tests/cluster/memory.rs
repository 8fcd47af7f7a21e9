//! The caches that hold less, beside an ordinary one.

use crate::{Cluster, PATIENCE, apply, support::Running};
use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Api, ResourceExt, runtime::watcher::Config};
use kube_lockfree::{Cache, OnDemandCache};
use serde_json::json;
use std::sync::{Arc, Mutex};
use testbed::eventually;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

async fn put(cluster: &Cluster, value: &str) -> Result<ConfigMap> {
    let metadata = json!({ "annotations": { LAST_APPLIED: "{}", "kept": "yes" } });
    let map =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "value": value } });
    apply(&cluster.maps("one"), "input", map).await
}

fn stripped(mut map: ConfigMap) -> ConfigMap {
    assert!(map.metadata.managed_fields.take().is_some());
    assert!(map.annotations_mut().remove(LAST_APPLIED).is_some());
    map
}

/// One test, as each control plane costs time.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn each_kind_of_cache_gives_what_the_server_holds() -> Result<()> {
    let cluster = Cluster::start("").await?;
    #[cfg(feature = "packed")]
    packed(&cluster).await?;
    without_apply_metadata(&cluster).await?;
    on_demand(&cluster).await
}

#[cfg(feature = "packed")]
async fn packed(cluster: &Cluster) -> Result<()> {
    use k8s_openapi::api::core::v1::Pod;
    use kube_lockfree::{Packed, Query};

    testbed::pods::seed(&cluster.client, 40).await?;
    let api: Api<Pod> = Api::namespaced(cluster.client.clone(), "shops-0");
    for config in [Config::default(), Config::default().streaming_lists()] {
        let cache: Cache<Packed<Pod>> = Cache::watch(Api::all(cluster.client.clone()), config);
        let by_node = cache.add_index_unpacked(|pod| pod.spec.as_ref()?.node_name.clone());
        cache.ready().await?;
        assert_eq!(cache.list(&Query::all().indexed(&by_node, "node-0")).len(), 30);
        let pods: Vec<Pod> = api.list(&Default::default()).await?.items;
        let held = |pod: &Pod| cache.get("shops-0", &pod.name_any()).map(|packed| packed.unpack().unwrap());
        assert!(!pods.is_empty() && pods.iter().all(|pod| held(pod).as_ref() == Some(pod)));

        let mut edited = pods[0].clone();
        edited.labels_mut().entry("edits".into()).or_default().push('x');
        let written = api.replace(&edited.name_any(), &Default::default(), &edited).await?;
        cache.wait_for_write_unpacked(&written, PATIENCE).await?;
        assert_eq!(held(&written), Some(written));
    }
    Ok(())
}

async fn without_apply_metadata(cluster: &Cluster) -> Result<()> {
    let cache = Cache::builder().strip_apply_metadata().watch(cluster.maps("one"), Config::default()).build();
    for value in ["listed", "watched"] {
        let written = put(cluster, value).await?;
        cache.wait_for_write(&written, PATIENCE).await?;
        assert_eq!(cache.get("one", "input").as_deref(), Some(&stripped(written)));
    }
    Ok(())
}

async fn allow(cluster: &Cluster, verbs: &[&str]) -> Result<()> {
    let group = "rbac.authorization.k8s.io";
    let role = json!({
        "apiVersion": format!("{group}/v1"), "kind": "Role",
        "rules": [{ "apiGroups": [""], "resources": ["configmaps"], "verbs": verbs }],
    });
    let binding = json!({
        "apiVersion": format!("{group}/v1"), "kind": "RoleBinding",
        "roleRef": { "apiGroup": group, "kind": "Role", "name": "reader" },
        "subjects": [{ "kind": "User", "name": "limited" }],
    });
    apply(&Api::<Role>::namespaced(cluster.client.clone(), "one"), "reader", role).await?;
    apply(&Api::<RoleBinding>::namespaced(cluster.client.clone(), "one"), "reader", binding).await?;
    Ok(())
}

async fn on_demand(cluster: &Cluster) -> Result<()> {
    allow(cluster, &["list", "watch"]).await?;
    cluster.put("one/unread").await?;
    cluster.put("two/owner").await?;
    let api: Api<ConfigMap> = Api::namespaced(cluster.plane.client("limited").await?, "one");
    let cache = OnDemandCache::builder().keep_annotations(["kept"]).watch(api, Config::default()).build();
    type Read = Result<Option<ConfigMap>, String>;
    let saw: Arc<Mutex<Option<Read>>> = Arc::default();
    let (read_from, noted) = (cache.clone(), Arc::clone(&saw));
    let _running =
        Running::start(cluster.cache("two", Config::default()).await?.controller(), move |_, reads| {
            let (cache, noted) = (read_from.clone(), Arc::clone(&noted));
            let reconcile = async move {
                let outcome = reads.get(&cache, "one", "input").await;
                *noted.lock().unwrap() =
                    Some(outcome.map(|it| it.as_deref().cloned()).map_err(|it| it.to_string()));
                Ok(())
            };
            reconcile.boxed()
        });
    let last = || saw.lock().unwrap().clone();
    let names_the_right =
        async || last().and_then(Result::err).is_some_and(|it| it.contains("the right to `get`"));
    eventually("the read says what is missing", names_the_right).await;

    allow(cluster, &["list", "watch", "get"]).await?;
    let current = cluster.maps("one").get("input").await?;
    eventually("the reader has run again", async || last() == Some(Ok(Some(current.clone())))).await;
    let written = put(cluster, "edited").await?;
    cache.wait_for_write(&written, PATIENCE).await?;
    assert_eq!(cache.metadata().get("one", "input").unwrap().metadata, stripped(written.clone()).metadata);
    eventually("the reader has seen the edit", async || last() == Some(Ok(Some(written.clone())))).await;
    assert_eq!((cache.stats().objects, cache.stats().held), (2, Some(1)));

    cluster.delete("one", "input").await?;
    cache.wait_for_delete(&written, PATIENCE).await?;
    eventually("it is gone", async || last() == Some(Ok(None)) && cache.stats().held == Some(0)).await;
    Ok(())
}
