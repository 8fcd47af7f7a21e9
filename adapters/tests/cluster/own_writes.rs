//! Reading your own writes, with the answers that the real server gives.

use crate::{Cluster, PATIENCE};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams},
    client::Body,
    runtime::watcher::Config,
};
use kube_lockfree::{Action, Cache, Caches, ControllerBuilder, Query, Reads};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// A client whose watches pass each event on 400 ms late, which is after a cache has asked the server.
fn lagging(client: Client) -> Client {
    let send = move |request: http::Request<Body>| {
        let (client, is_watch) =
            (client.clone(), request.uri().query().is_some_and(|it| it.contains("watch=true")));
        async move {
            let lag = Duration::from_millis(if is_watch { 400 } else { 0 });
            let delay = move |body: Body| {
                let frames = http_body_util::BodyStream::new(body).then(move |frame| async move {
                    sleep(lag).await;
                    frame
                });
                http_body_util::StreamBody::new(frames)
            };
            client.send(request).await.map(|response| response.map(delay))
        }
    };
    Client::new(tower::service_fn(send), "one")
}

fn pod(name: &str) -> Result<Pod> {
    let spec = json!({ "containers": [{ "name": "main", "image": "example.com/main" }] });
    Ok(serde_json::from_value(
        json!({ "metadata": { "name": name, "labels": { "cached": "yes" } }, "spec": spec }),
    )?)
}

/// Makes each kind of write, and checks what the next read shows.
async fn write_and_read(_: Arc<ConfigMap>, reads: Reads, caches: Arc<Caches>) -> Result<Action> {
    let (api, pods): (Api<Pod>, Cache<Pod>) = (Api::default_namespaced(caches.client()), caches.get());
    let get = async |name: &str| reads.get(&pods, "one", name).await;
    let (post, patch) = (PostParams::default(), PatchParams::default());
    for name in ["evicted", "deleted", "left", "held", "swept"] {
        ensure!(get(name).await?.is_none());
        api.create(&post, &pod(name)?).await?;
    }
    ensure!(reads.list(&pods, &Query::all()).await?.len() == 5, "create");

    api.patch_status("left", &patch, &Patch::Merge(json!({ "status": { "message": "written" } }))).await?;
    ensure!(get("left").await?.and_then(|pod| pod.status.clone()?.message).is_some(), "status");
    let binding = json!({ "metadata": { "name": "left" }, "target": { "kind": "Node", "name": "node" } });
    api.create_subresource::<Value, Value>("binding", "left", &post, &binding).await?;
    ensure!(get("left").await?.and_then(|pod| pod.spec.clone()?.node_name).is_some(), "binding");
    api.patch("left", &patch, &Patch::Merge(json!({ "metadata": { "labels": null } }))).await?;
    ensure!(get("left").await?.is_none(), "leaving the selector");
    api.patch("left", &patch, &Patch::Merge(json!({}))).await?;
    ensure!(get("left").await?.is_none(), "no change outside the selector");

    api.delete("deleted", &DeleteParams::default().dry_run()).await?;
    api.evict(
        "deleted",
        &EvictParams { delete_options: Some(DeleteParams::default().dry_run()), ..Default::default() },
    )
    .await?;
    ensure!(get("deleted").await?.is_some(), "dry run");
    api.delete("deleted", &DeleteParams::default()).await?;
    ensure!(get("deleted").await?.is_none(), "delete");
    api.evict("evicted", &EvictParams::default()).await?;
    ensure!(get("evicted").await?.is_none(), "eviction");

    let finalizers = |all: Value| Patch::Merge(json!({ "metadata": { "finalizers": all } }));
    api.patch("held", &patch, &finalizers(json!(["example.com/hold"]))).await?;
    api.delete_collection(&DeleteParams::default(), &ListParams::default().labels("cached")).await?;
    ensure!(get("swept").await?.is_none(), "delete of a collection");
    ensure!(get("held").await?.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some()), "terminating");
    api.patch("held", &patch, &finalizers(Value::Null)).await?;
    ensure!(get("held").await?.is_none(), "the last finalizer");

    let (api, deployments): (Api<Deployment>, Cache<Deployment>) =
        (Api::default_namespaced(caches.client()), caches.get());
    let replicas = async || {
        anyhow::Ok(reads.get(&deployments, "one", "web").await?.and_then(|it| it.spec.as_ref()?.replicas))
    };
    ensure!(replicas().await?.is_none());
    let template = json!({ "metadata": { "labels": { "app": "web" } }, "spec": pod("")?.spec });
    let spec = json!({ "selector": { "matchLabels": { "app": "web" } }, "template": template });
    crate::apply(&api, "web", json!({ "apiVersion": "apps/v1", "kind": "Deployment", "spec": spec })).await?;
    api.patch_scale("web", &patch, &Patch::Merge(json!({ "spec": { "replicas": 3 } }))).await?;
    ensure!(replicas().await? == Some(3), "scale");
    api.delete("web", &DeleteParams::default()).await?;
    ensure!(replicas().await?.is_none(), "a delete that is answered with a Status");
    Ok(Action::await_change())
}

/// Runs a controller, and gives the result of each reconcile.
fn results<Fut: Future<Output = Result<Action>> + Send + 'static>(
    builder: ControllerBuilder<ConfigMap>,
    reconcile: fn(Arc<ConfigMap>, Reads, Arc<Caches>) -> Fut,
    caches: &Caches,
) -> mpsc::UnboundedReceiver<Result<Action, String>> {
    let (on_result, results) = mpsc::unbounded();
    let controller = builder.run(reconcile, Arc::new(caches.clone()));
    tokio::spawn(controller.on_result(move |_, result| {
        on_result.unbounded_send(result.as_ref().cloned().map_err(ToString::to_string)).ok();
    }));
    results
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn each_kind_of_write_is_read_back_through_a_lagging_watch() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("two/owner").await?;
    let client = lagging(cluster.client.clone());
    let caches = Caches::new(client.clone());
    caches.configure(Cache::<Pod>::builder().watch(Api::all(client), Config::default().labels("cached")))?;
    let mut results =
        results(cluster.cache("two", Config::default()).await?.controller(), write_and_read, &caches);
    assert_eq!(timeout(PATIENCE, results.next()).await?, Some(Ok(Action::await_change())));
    Ok(())
}

/// Changes its object in each way that takes a precondition, and makes and deletes a child that it reads.
async fn stamp(map: Arc<ConfigMap>, reads: Reads, caches: Arc<Caches>) -> Result<Action> {
    let api: Api<ConfigMap> = Api::default_namespaced(caches.client());
    let (name, stamp) = (map.name_any(), map.resource_version().context("no version")?);
    let labels = |key: &str| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "labels": { key: stamp } } });
    api.patch(&name, &PatchParams::default(), &Patch::Merge(labels("merge"))).await?;
    api.patch(&name, &PatchParams::default(), &Patch::Strategic(labels("strategic"))).await?;
    api.patch(&name, &PatchParams::apply("stamp").force(), &Patch::Apply(labels("apply"))).await?;
    let add =
        serde_json::from_value(json!([{ "op": "add", "path": "/metadata/labels/json", "value": stamp }]))?;
    let mut written = api.patch(&name, &PatchParams::default(), &Patch::<()>::Json(add)).await?;
    written.labels_mut().insert("replace".into(), stamp.clone());
    written.metadata.resource_version = None;
    api.replace(&name, &PostParams::default(), &written).await?;

    let read_child = async || reads.get(&caches.get::<ConfigMap>(), "one", "child").await;
    let apply_child = async || crate::apply(&api, "child", labels("apply")).await;
    ensure!(read_child().await?.is_none());
    apply_child().await?;
    ensure!(read_child().await?.is_some());
    api.delete("child", &DeleteParams::default()).await?;
    // The cache still holds the old child, so this has a precondition on an object that is gone.
    apply_child().await?;
    ensure!(read_child().await?.is_some());
    api.delete("child", &DeleteParams::default()).await?;
    Ok(Action::await_change())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn every_form_of_echo_is_skipped_and_another_writers_change_is_not() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let caches = Caches::new(lagging(cluster.client.clone()));
    let owners = Cache::watch(Api::default_namespaced(caches.client()), Config::default().labels("owner"));
    let mut results = results(owners.controller().skip_own_writes(), stamp, &caches);
    for edit in 0..2 {
        cluster.put(&format!("one/a owner={edit}")).await?;
        assert_eq!(timeout(PATIENCE, results.next()).await?, Some(Ok(Action::await_change())));
        let written = cluster.maps("one").get("a").await?;
        assert_eq!(written.labels().len(), 6);
        owners.wait_for_write(&written, PATIENCE).await?;
        assert_eq!(timeout(Duration::from_secs(4), results.next()).await.ok(), None, "after edit {edit}");
    }
    Ok(())
}
