//! The cluster as a test uses it.

mod faults;
mod fixtures;
mod server;
mod settling;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_lockfree::{Action, Caches, ControllerBuilder, Reads};
use kube_lockfree_testing::{Answer, Cluster, Error, Request};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

const NOTHING: [&str; 0] = [];

const WEB: &str = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: web } }";

fn secret(value: &str) -> String {
    format!("{{ apiVersion: v1, kind: Secret, metadata: {{ name: tls }}, stringData: {{ key: '{value}' }} }}")
}

async fn set(caches: &Caches, map: &ConfigMap, value: &str) -> Result<()> {
    let api: Api<ConfigMap> = Api::default_namespaced(caches.client());
    api.patch(&map.name_any(), &PatchParams::default(), &Patch::Merge(json!({ "data": { "key": value } })))
        .await?;
    Ok(())
}

/// Copies the Secret's value into the ConfigMap.
async fn copy(map: Arc<ConfigMap>, reads: Reads, caches: Arc<Caches>) -> Result<Action> {
    let secret = reads.get(&caches.get::<Secret>(), "default", "tls").await?;
    let value = secret
        .map_or(Ok("none".into()), |it| String::from_utf8(it.data.as_ref().unwrap()["key"].0.clone()))?;
    if map.data.as_ref().and_then(|data| data.get("key")) != Some(&value) {
        set(&caches, &map, &value).await?;
    }
    Ok(Action::await_change())
}

fn start_with<Fut: Future<Output = Result<Action>> + Send + 'static>(
    cluster: &Cluster,
    configure: fn(ControllerBuilder<ConfigMap>) -> ControllerBuilder<ConfigMap>,
    reconcile: impl Fn(Arc<ConfigMap>, Reads, Arc<Caches>) -> Fut + Send + Sync + 'static,
) {
    let client = cluster.client();
    tokio::spawn(async move {
        let caches = Caches::new(client);
        configure(caches.get::<ConfigMap>().controller()).run(reconcile, Arc::new(caches)).await
    });
}

/// A cluster at rest whose operator [copies](copy), and has nothing left to take.
async fn copying() -> Result<Cluster> {
    let cluster = Cluster::from_yaml(WEB)?;
    start_with(&cluster, |builder| builder, copy);
    cluster.settle().await?;
    drop((cluster.take_writes(), cluster.take_reconciles()));
    Ok(cluster)
}

fn copied(cluster: &Cluster) -> String {
    cluster.get::<ConfigMap>("default", "web").unwrap().data.unwrap()["key"].clone()
}
