//! One replica of a sharded operator: `shard NAME` caches and reconciles only the ConfigMaps labelled
//! `example.com/shard=NAME`, and signs each one. Relabel an object to move it to another replica.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher,
};
use kube_lockfree::{Action, Cache, Reads, track_writes};
use std::sync::Arc;

const SIGNATURE: &str = "example.com/reconciled-by";

struct Replica {
    client: Client,
    shard: String,
}

async fn reconcile(map: Arc<ConfigMap>, _: Reads, replica: Arc<Replica>) -> Result<Action, kube::Error> {
    let (namespace, name) = (map.namespace().unwrap_or_default(), map.name_any());
    println!("reconciled {namespace}/{name}");
    if map.annotations().get(SIGNATURE) != Some(&replica.shard) {
        // With the version in it, the write fails if the object has moved on to another replica.
        let patch = serde_json::json!({
            "metadata": { "resourceVersion": map.resource_version(), "annotations": { SIGNATURE: replica.shard } },
        });
        let api: Api<ConfigMap> = Api::namespaced(replica.client.clone(), &namespace);
        api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let shard = std::env::args().nth(1).context("usage: shard NAME")?;
    tracing_subscriber::fmt().with_env_filter("kube_lockfree=info").with_writer(std::io::stderr).init();
    let client = Client::try_default().await?;
    let this_shard = watcher::Config::default().labels(&format!("example.com/shard={shard}"));
    let maps: Cache<ConfigMap> = Cache::watch(Api::all(client.clone()), this_shard);
    let replica: Arc<Replica> = Arc::new(Replica { client: track_writes(client), shard });
    Ok(maps.controller().shutdown_on_signal().run(reconcile, replica).await?)
}
