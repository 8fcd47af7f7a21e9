//! Keeps each `App`'s status listing the current version of every Secret and ConfigMap that it names.
//!
//! `--print-crd` prints the CRD. With no flag it runs on all namespaces of the current kubeconfig.

use anyhow::bail;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller, controller::Action, watcher},
};
use kube_lockfree::{Cache, Reads, Tracker, Watchable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// The inputs of an application.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
#[serde(rename_all = "camelCase")]
struct AppSpec {
    secrets: Option<Vec<Input>>,
    config_maps: Option<Vec<Input>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Input {
    name: String,
    /// Defaults to the App's namespace.
    namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AppStatus {
    observed_generation: Option<i64>,
    /// `KIND/NAMESPACE/NAME@VERSION` for each input, sorted.
    #[serde(default)]
    inputs: Vec<String>,
}

struct Context {
    client: Client,
    tracker: Tracker<App>,
    apps: Cache<App>,
    secrets: Cache<Secret>,
    config_maps: Cache<ConfigMap>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cache(#[from] kube_lockfree::Error),
    #[error(transparent)]
    Write(#[from] kube::Error),
}

async fn reconcile(app: Arc<App>, context: Arc<Context>) -> Result<Action, Error> {
    let (namespace, name) = (app.namespace().unwrap_or_default(), app.name_any());
    println!("reconciled {namespace}/{name}");

    // Reading is what subscribes: this App is reconciled again when any of these changes.
    let reads = context.tracker.begin(&app);
    let mut inputs = BTreeSet::new();
    for input in app.spec.secrets.iter().flatten() {
        inputs.insert(describe(&reads, &context.secrets, input, &namespace).await?);
    }
    for input in app.spec.config_maps.iter().flatten() {
        inputs.insert(describe(&reads, &context.config_maps, input, &namespace).await?);
    }
    reads.finish();

    let status = AppStatus { observed_generation: app.metadata.generation, inputs: Vec::from_iter(inputs) };
    if app.status.as_ref() != Some(&status) {
        let api: Api<App> = Api::namespaced(context.client.clone(), &namespace);
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        let written = api.patch_status(&name, &PatchParams::default(), &patch).await?;
        // So that the next reconcile sees this status, and does not write it again.
        context.apps.wait_for_write(&written, Duration::from_secs(10)).await?;
    }
    Ok(Action::await_change())
}

async fn describe<K: Watchable<DynamicType = ()>>(
    reads: &Reads<App>,
    cache: &Cache<K>,
    input: &Input,
    app_namespace: &str,
) -> Result<String, Error> {
    let namespace = input.namespace.as_deref().filter(|given| !given.is_empty()).unwrap_or(app_namespace);
    let version = reads.get(cache, namespace, &input.name).await?.and_then(|found| found.resource_version());
    Ok(format!("{}/{namespace}/{}@{}", K::kind(&()), input.name, version.as_deref().unwrap_or("missing")))
}

fn retry(app: Arc<App>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!(app = app.name_any(), %error, "reconcile failed");
    Action::requeue(Duration::from_secs(2))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [] => {}
        [flag] if flag == "--print-crd" => {
            println!("{}", serde_json::to_string_pretty(&App::crd())?);
            return Ok(());
        }
        _ => bail!("usage: operator [--print-crd]"),
    }
    tracing_subscriber::fmt()
        .with_env_filter("kube_lockfree=info,operator=info")
        .with_writer(std::io::stderr)
        .init();

    let client = Client::try_default().await?;
    let apps: Cache<App> = Cache::watch(Api::all(client.clone()), watcher::Config::default());
    let secrets = Cache::watch(Api::all(client.clone()), watcher::Config::default());
    let config_maps = Cache::watch(Api::all(client.clone()), watcher::Config::default());

    let controller = apps.controller();
    let context = Context { client, tracker: controller.tracker(), apps, secrets, config_maps };
    controller
        .build()
        .with_config(controller::Config::default().concurrency(16))
        .shutdown_on_signal()
        .run(reconcile, retry, Arc::new(context))
        .for_each(async |_| ())
        .await;
    Ok(())
}
