//! The adapters and the examples against a real API server. Each test starts its own.

mod caches;
mod custom_resources;
mod derived;
mod election;
mod examples;
mod fresh_reads;
mod memory;
mod operator;
mod own_writes;
mod recovery;
mod restart;
mod shared;
#[path = "../support/skew.rs"]
mod skew;
#[cfg(feature = "metrics")]
mod standby;
mod storeless;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tracker.rs"]
mod tracker;
mod triggers;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher,
};
use kube_lockfree::{Cache, Watchable};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use testbed::{ControlPlane, Process, built_example, eventually};
use tracker::Tracker;

const PATIENCE: Duration = Duration::from_secs(60);

/// A control plane with the namespaces `one` and `two`.
struct Cluster {
    client: Client,
    plane: ControlPlane,
}

impl Cluster {
    async fn start(flags: &str) -> Result<Self> {
        let plane = ControlPlane::start(flags)?;
        let client = plane.client("admin").await?;
        for namespace in ["one", "two"] {
            ControlPlane::add_namespace(&client, namespace).await?;
        }
        Ok(Self { client, plane })
    }

    fn run(&self, example: &str, arguments: &[&str]) -> Result<Process> {
        Process::start(&built_example(example)?, arguments, &self.plane.kubeconfig("admin"))
    }

    fn maps(&self, namespace: &str) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn cache(&self, namespace: &str, config: watcher::Config) -> Result<Cache<ConfigMap>> {
        let cache = Cache::watch(self.maps(namespace), config);
        cache.ready().await?;
        Ok(cache)
    }

    /// Creates or edits the ConfigMap `NAMESPACE/NAME`, with `LABEL=VALUE` words after it.
    async fn put(&self, text: &str) -> Result<ConfigMap> {
        let mut words = text.split(' ');
        let (namespace, name) = words.next().and_then(|path| path.split_once('/')).unwrap();
        let labels = BTreeMap::from_iter(words.map(|word| word.split_once('=').unwrap()));
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "labels": labels } });
        apply(&self.maps(namespace), name, map).await
    }

    async fn delete(&self, namespace: &str, name: &str) -> Result<()> {
        Ok(self.maps(namespace).delete(name, &DeleteParams::default()).await.map(drop)?)
    }
}

/// A client of the pages that an example serves.
struct Http(Client);

impl Http {
    async fn of(example: &Process) -> Result<Self> {
        let url = format!("http://127.0.0.1:{}", example.figure("port").await?);
        let mut config = Config::new(url.parse()?);
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    async fn get(&self, path: &str) -> Result<String> {
        Ok(self.0.request_text(http::Request::get(path).body(Vec::new())?).await?)
    }
}

async fn apply<K: Watchable>(api: &Api<K>, name: &str, mut object: Value) -> Result<K> {
    object["metadata"]["name"] = name.into();
    Ok(api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await?)
}

async fn until_holds<K: Watchable>(cache: &Cache<K>, expected: &[&str]) {
    eventually(&format!("{cache} holds {expected:?}"), async || support::names(cache.snapshot()) == expected)
        .await;
}

/// The next item that is not an error.
async fn next_ok<T, E>(events: &mut (impl Stream<Item = Result<T, E>> + Unpin)) -> T {
    let mut successes = events.filter_map(|event| std::future::ready(event.ok()));
    tokio::time::timeout(PATIENCE, successes.next()).await.expect("an event in time").expect("not the end")
}
