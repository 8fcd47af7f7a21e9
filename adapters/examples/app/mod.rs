//! The `App` resource and its reconciler, which the `operator` and `standby` examples both run.

mod publishing;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, CustomResource, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_lockfree::{Action, Caches, Reads, Watchable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc};

/// The inputs of an application.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
#[serde(rename_all = "camelCase")]
pub struct AppSpec {
    secrets: Option<Vec<Input>>,
    config_maps: Option<Vec<Input>>,
    /// Whether to list the inputs in a ConfigMap too, here and in `kube-public`.
    #[serde(default)]
    publish: bool,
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
pub struct AppStatus {
    observed_generation: Option<i64>,
    /// `KIND/NAMESPACE/NAME@VERSION` for each input, sorted.
    #[serde(default)]
    pub inputs: Vec<String>,
}

pub struct Context {
    pub caches: Caches,
    pub secrets_on_demand: bool,
}

pub async fn reconcile(app: Arc<App>, reads: Reads, context: Arc<Context>) -> Result<Action> {
    let (namespace, name) = (app.namespace().unwrap_or_default(), app.name_any());
    println!("reconciled {namespace}/{name}: {}", reads.causes());

    let status: AppStatus = status_of(&app, &reads, &context).await?;
    if app.metadata.deletion_timestamp.is_none() && app.status.as_ref() != Some(&status) {
        // This client notes the write, so the next reconcile sees the status and does not write it again.
        let api: Api<App> = Api::namespaced(context.caches.client(), &namespace);
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        api.patch_status(&name, &PatchParams::default(), &patch).await?;
    }
    publishing::reconcile(app, &status.inputs, &reads, &context.caches).await
}

/// Reading is what subscribes: the App is reconciled again when any of its inputs changes.
async fn status_of(
    app: &App,
    reads: &Reads,
    Context { caches, secrets_on_demand }: &Context,
) -> Result<AppStatus> {
    let namespace: String = app.namespace().unwrap_or_default();
    let mut inputs = BTreeSet::new();
    for (namespace, name) in app.spec.secrets.iter().flatten().map(|input| input.locate(&namespace)) {
        let secret = if *secrets_on_demand {
            reads.get(&caches.on_demand::<Secret>(), namespace, name).await?
        } else {
            reads.get(&caches.get::<Secret>(), namespace, name).await?
        };
        inputs.insert(describe(namespace, name, secret));
    }
    for (namespace, name) in app.spec.config_maps.iter().flatten().map(|input| input.locate(&namespace)) {
        inputs.insert(describe(
            namespace,
            name,
            reads.get(&caches.get::<ConfigMap>(), namespace, name).await?,
        ));
    }
    Ok(AppStatus { observed_generation: app.metadata.generation, inputs: Vec::from_iter(inputs) })
}

fn describe<K: Watchable<DynamicType = ()>>(namespace: &str, name: &str, found: Option<Arc<K>>) -> String {
    let version = found.and_then(|found| found.resource_version());
    format!("{}/{namespace}/{name}@{}", K::kind(&()), version.as_deref().unwrap_or("missing"))
}
