//! Keeps each `App`'s status listing the current version of every Secret and ConfigMap that it names.
//!
//! It runs on all namespaces of the current kubeconfig. With `--secrets-on-demand` it holds only the Secrets that
//! Apps name. `--print-crd` prints the CRD instead.

use anyhow::bail;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller, controller::Action, watcher},
};
use kube_lockfree::{Cache, OnDemandCache, Tracker, Watchable};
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

impl Input {
    fn locate<'a>(&'a self, app_namespace: &'a str) -> (&'a str, &'a str) {
        (self.namespace.as_deref().filter(|given| !given.is_empty()).unwrap_or(app_namespace), &self.name)
    }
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
    secrets: Secrets,
    config_maps: Cache<ConfigMap>,
}

enum Secrets {
    All(Cache<Secret>),
    OnDemand(OnDemandCache<Secret>),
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
    for (namespace, name) in app.spec.secrets.iter().flatten().map(|input| input.locate(&namespace)) {
        let secret = match &context.secrets {
            Secrets::All(secrets) => reads.get(secrets, namespace, name).await?,
            Secrets::OnDemand(secrets) => reads.get_on_demand(secrets, namespace, name).await?,
        };
        inputs.insert(describe(namespace, name, secret));
    }
    for (namespace, name) in app.spec.config_maps.iter().flatten().map(|input| input.locate(&namespace)) {
        inputs.insert(describe(namespace, name, reads.get(&context.config_maps, namespace, name).await?));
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

fn describe<K: Watchable<DynamicType = ()>>(namespace: &str, name: &str, found: Option<Arc<K>>) -> String {
    let version = found.and_then(|found| found.resource_version());
    format!("{}/{namespace}/{name}@{}", K::kind(&()), version.as_deref().unwrap_or("missing"))
}

fn retry(app: Arc<App>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!(app = app.name_any(), %error, "reconcile failed");
    Action::requeue(Duration::from_secs(2))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let is_on_demand = match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [] => false,
        [flag] if flag == "--secrets-on-demand" => true,
        [flag] if flag == "--print-crd" => {
            println!("{}", serde_json::to_string_pretty(&App::crd())?);
            return Ok(());
        }
        _ => bail!("usage: operator [--secrets-on-demand | --print-crd]"),
    };
    tracing_subscriber::fmt()
        .with_env_filter("kube_lockfree=info,operator=info")
        .with_writer(std::io::stderr)
        .init();

    let client = Client::try_default().await?;
    let apps: Cache<App> = Cache::watch(Api::all(client.clone()), watcher::Config::default());
    let secrets = if is_on_demand {
        Secrets::OnDemand(OnDemandCache::watch(Api::all(client.clone()), watcher::Config::default()))
    } else {
        Secrets::All(Cache::watch(Api::all(client.clone()), watcher::Config::default()))
    };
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
