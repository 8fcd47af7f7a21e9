//! A whole test of an operator on the in-memory server, as a user would write it.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_lockfree::{Action, Caches, Reads};
use kube_lockfree_testing::Cluster;
use serde_json::json;
use std::{sync::Arc, time::Instant};

const OBJECTS: usize = 100;

/// Gives each ServiceAccount a child with the version of a Secret that they share.
async fn reconcile(account: Arc<ServiceAccount>, reads: Reads, caches: Arc<Caches>) -> Result<Action> {
    let (name, secret) = (account.name_any(), reads.get(&caches.get::<Secret>(), "default", "shared").await?);
    let data =
        secret.and_then(|it| it.resource_version()).map(|version| [("version".into(), version)].into());
    if reads.get(&caches.get::<ConfigMap>(), "default", &name).await?.is_none_or(|child| child.data != data) {
        let metadata = json!({ "name": name, "ownerReferences": [account.controller_owner_ref(&())] });
        let child = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
        let maps: Api<ConfigMap> = Api::default_namespaced(caches.client());
        maps.patch(&name, &PatchParams::apply("operator"), &Patch::Apply(child)).await?;
    }
    Ok(Action::await_change())
}

async fn test() -> Result<()> {
    let secret = |key: &str| {
        format!(
            "{{ apiVersion: v1, kind: Secret, metadata: {{ name: shared }}, stringData: {{ key: {key} }} }}"
        )
    };
    let account = |number: usize| {
        format!("\n---\n{{ apiVersion: v1, kind: ServiceAccount, metadata: {{ name: a{number} }} }}")
    };
    let cluster = Cluster::from_yaml(&(secret("first") + &String::from_iter((0..OBJECTS).map(account))))?;
    let caches = Caches::new(cluster.client());
    tokio::spawn(caches.get::<ServiceAccount>().controller().run(reconcile, Arc::new(caches)));
    cluster.settle().await?;
    cluster.apply_yaml(&secret("second"))?;
    cluster.settle().await?;
    ensure!((cluster.take_writes().len(), cluster.list::<ConfigMap>().len()) == (2 * OBJECTS, OBJECTS));
    Ok(())
}

/// Its wall time in milliseconds, from making the runtime to dropping it.
pub fn measure() -> Result<f64> {
    let began = Instant::now();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test())?;
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
