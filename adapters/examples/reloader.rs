//! Restarts Deployments labelled `example.com/reload=true` when a Secret or ConfigMap that they
//! mount changes, appears or goes.
//!
//! The versions of a Deployment's inputs are kept in an annotation of its pod template. Writing it
//! is what restarts the pods, and it also tells a restarted reloader what is already current. A
//! Deployment with inputs therefore restarts once when it is first labelled.
//!
//! Inputs are watched by metadata alone, so editing their labels or annotations counts as a change.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec, Secret};
use kube::api::{ObjectMeta, PartialObjectMeta, Patch};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use kube_lockfree::{Action, Cache, ChangeFilter, Reads, Watchable, track_writes};
use serde_json::json;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const OPT_IN: &str = "example.com/reload=true";
const INPUTS: &str = "example.com/inputs";

struct Context {
    /// It tracks its writes. Otherwise the next reconcile could see the old annotation, and patch again.
    client: Client,
    secrets: Cache<PartialObjectMeta<Secret>>,
    config_maps: Cache<PartialObjectMeta<ConfigMap>>,
}

/// The names of a pod's Secrets and of its ConfigMaps, sorted so that the annotation is stable.
fn mounted(pod: &PodSpec) -> (BTreeSet<&String>, BTreeSet<&String>) {
    let (mut secrets, mut config_maps) = (BTreeSet::new(), BTreeSet::new());
    for volume in pod.volumes.iter().flatten() {
        secrets.extend(volume.secret.iter().flat_map(|secret| &secret.secret_name));
        config_maps.extend(volume.config_map.iter().map(|map| &map.name));
        for source in volume.projected.iter().flat_map(|projected| &projected.sources).flatten() {
            secrets.extend(source.secret.iter().map(|secret| &secret.name));
            config_maps.extend(source.config_map.iter().map(|map| &map.name));
        }
    }
    for container in pod.containers.iter().chain(pod.init_containers.iter().flatten()) {
        for source in container.env.iter().flatten().flat_map(|variable| &variable.value_from) {
            secrets.extend(source.secret_key_ref.iter().map(|secret| &secret.name));
            config_maps.extend(source.config_map_key_ref.iter().map(|map| &map.name));
        }
        for source in container.env_from.iter().flatten() {
            secrets.extend(source.secret_ref.iter().map(|secret| &secret.name));
            config_maps.extend(source.config_map_ref.iter().map(|map| &map.name));
        }
    }
    (secrets, config_maps)
}

fn version(input: Option<Arc<impl ResourceExt>>) -> String {
    input.and_then(|input| input.resource_version()).unwrap_or_else(|| "absent".into())
}

async fn reconcile(deployment: Arc<Deployment>, reads: Reads, context: Arc<Context>) -> Result<Action> {
    let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
    let template = deployment.spec.as_ref().map(|spec| &spec.template);
    let (secrets, config_maps) = template.and_then(|it| it.spec.as_ref()).map(mounted).unwrap_or_default();

    // Each read subscribes this Deployment to that name, whether or not the object exists.
    let mut versions = Vec::new();
    for secret in secrets {
        let found = reads.get(&context.secrets, &namespace, secret).await?;
        versions.push(format!("secret/{secret}={}", version(found)));
    }
    for map in config_maps {
        let found = reads.get(&context.config_maps, &namespace, map).await?;
        versions.push(format!("configmap/{map}={}", version(found)));
    }

    let inputs = versions.join(",");
    let recorded = template.and_then(|it| it.metadata.as_ref()?.annotations.as_ref()?.get(INPUTS));
    if inputs != recorded.map_or("", String::as_str) {
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": { INPUTS: inputs } } } } });
        let api: Api<Deployment> = Api::namespaced(context.client.clone(), &namespace);
        api.patch(&name, &Default::default(), &Patch::Merge(patch)).await?;
        println!("restarted {namespace}/{name}");
    }
    Ok(Action::await_change())
}

/// Caches identities and versions alone: `kubectl apply` copies a Secret's data into an annotation.
fn watch_versions<K: Watchable<DynamicType = ()>>(client: &Client) -> Cache<K> {
    Cache::builder()
        // The cache puts the namespace, name, UID and version back.
        .transform(|input: &mut K| *input.meta_mut() = ObjectMeta::default())
        .watch(Api::all(client.clone()), Config::default())
        .build()
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter("kube_lockfree=info").with_writer(std::io::stderr).init();
    let client = Client::try_default().await?;
    let deployments: Cache<Deployment> = Cache::builder()
        .strip_apply_metadata()
        .watch(Api::all(client.clone()), Config::default().labels(OPT_IN))
        .build();
    let (secrets, config_maps) = (watch_versions(&client), watch_versions(&client));
    // A missing permission should end the program, and not be retried for ever.
    deployments.ready_within(Duration::from_secs(60)).await?;

    let context: Arc<Context> = Arc::new(Context { client: track_writes(client), secrets, config_maps });
    // A rollout updates the status many times, and none of those can change the inputs.
    let deployments: Cache<Deployment> = deployments.filtered(ChangeFilter::generation());
    Ok(deployments.controller().shutdown_on_signal().run(reconcile, context).await?)
}
